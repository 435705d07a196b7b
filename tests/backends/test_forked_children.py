"""A child that is forked while other threads of its parent are inside the package."""

import asyncio
import os
import signal
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

from langgraph.checkpoint.base import empty_checkpoint

from repo_checkpointer import RepoSaver
from tests.internals import Retention, Store, open_thread, verify

from ..support import Order, config, latest_values, line_graph, log_path, put, records
from .children import together, wait_until


def in_fork(work):
    """Returns the child's status, which is not 0 if it fails or hangs."""
    pid = os.fork()
    if pid:
        return os.waitpid(pid, 0)[1]
    try:
        signal.alarm(30)
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def fork_beside_busy_threads(_, location):
    saver, is_over = RepoSaver(location), threading.Event()
    pay = saver.ledger.once(lambda amount: amount, name="pay")
    graph = line_graph(Order, saver, ("pay", lambda state: {"note": pay(state["amount"])}))

    def run(name):
        put(saver, {"by": name}, "shared")
        assert graph.invoke({"amount": name}, config(name))["note"] == name

    def keep_busy(name):
        while not is_over.wait(0.001):
            run(name)

    run("first")
    with ThreadPoolExecutor() as pool:
        busy = [pool.submit(keep_busy, name) for name in "ab"]
        statuses = [in_fork(lambda n=n: run(f"child-{n}")) for n in range(4)]
        is_over.set()
    assert statuses == [0] * 4 and [future.result() for future in busy] == [None] * 2


def test_a_child_forked_during_saves_and_calls_can_run_a_graph(location, saver):
    together(fork_beside_busy_threads, 1, location)
    assert [latest_values(saver, f"child-{n}")["note"] for n in range(4)] == [f"child-{n}" for n in range(4)]
    assert [finding for finding in verify(Store(location)) if finding.is_fault] == []


def fork_while_a_save_waits(_, location):
    saver = RepoSaver(location)
    put(saver, {"n": 1})
    thread = open_thread(saver._store, "t")
    with ThreadPoolExecutor() as pool:
        with Store(location).storage.locked(thread.folder):
            saving = pool.submit(put, saver, {"n": 2})
            wait_until(lambda: thread._queue._saves)
            assert in_fork(lambda: saver.get_tuple(config())) == 0
        saving.result()


def test_a_child_forked_while_a_save_waits_can_read_that_thread(location, saver):
    together(fork_while_a_save_waits, 1, location)
    assert [found.checkpoint["channel_values"]["n"] for found in saver.list(config())] == [2, 1]


def fork_while_an_async_save_waits(_, location):
    saver = RepoSaver(location)
    put(saver, {"n": 1})
    thread = open_thread(saver._store, "t")

    def save(name):
        saving = saver.aput(config(), empty_checkpoint() | {"id": name}, {}, {})
        asyncio.run(asyncio.wait_for(saving, 20))

    with ThreadPoolExecutor() as pool:
        with thread.log.mutex:
            saving = pool.submit(save, "of-the-parent")
            wait_until(lambda: thread._queue._has_worker)
            # The thread that forks would keep the mutex.
            assert pool.submit(in_fork, lambda: save("of-the-child")).result() == 0
        saving.result()


def test_a_child_forked_while_an_async_save_waits_does_its_own_saves_and_no_others(folder):
    together(fork_while_an_async_save_waits, 1, str(folder))
    assert [record["id"] for record in records(log_path(folder))[2:]] == ["of-the-child", "of-the-parent"]


def fork_inside_a_cached_property(_):
    has_entered, is_over = threading.Event(), threading.Event()

    class Slow:
        @property
        def _store(self):
            has_entered.set()
            is_over.wait()
            return store

    store = Store("unused")
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(vars(Retention)["_call_store"].__get__, Slow())
        has_entered.wait()
        status = in_fork(lambda: Retention(store)._call_store)
        is_over.set()
    assert slow.result()
    assert status == 0


def test_a_child_forked_inside_a_cached_property_can_use_it():
    together(fork_inside_a_cached_property, 1)
