"""One worker at a time on a thread."""

import asyncio
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from repo_checkpointer import LeaseError, RepoSaver, UsageError

from ..backends.children import CONTEXT, KILL, KILLED, child, needs_fork, together, wait_to_be_killed, wait_until
from ..support import ScriptedModel, config
from . import scenes
from .support import ASK, ASYNC, SYNC, refund_function, refund_tool, statuses, tool_loop


def _hold(location, holding):
    with RepoSaver(location) as saver, saver.lease("t"):
        holding.set()
        wait_to_be_killed()


def test_a_second_worker_is_told_who_holds_the_lease_and_gets_it_when_that_dies(saver, location):
    holding = CONTEXT.Event()
    with child(_hold, location, holding) as holder:
        assert holding.wait(120)
        with pytest.raises(LeaseError, match=f"'t' is leased by process {holder.pid} on "), saver.lease("t", timeout=0):
            pass
        with saver.lease("another thread", timeout=0):
            os.kill(holder.pid, KILL)
        with saver.lease("t", timeout=None):
            holder.join()
            assert holder.exitcode == KILLED


def _die_with_a_child(location, child_pid):
    saver = RepoSaver(location)

    @saver.ledger.once(key=lambda order: order)
    def publish(order):
        if not os.fork():
            child_pid.value = os.getpid()
            signal.pause()
        wait_until(lambda: child_pid.value)
        scenes.die()

    with saver.lease("t"):
        publish(17)


@needs_fork
def test_a_forked_child_keeps_neither_the_lease_nor_the_call_of_a_dead_worker(saver, location):
    child_pid = CONTEXT.Value("i", 0)
    with child(_die_with_a_child, location, child_pid):
        wait_until(lambda: child_pid.value)
        try:
            with saver.lease("t", timeout=20):
                wait_until(lambda: statuses(saver) == ["in_doubt"], 20)
        finally:
            os.kill(child_pid.value, signal.SIGKILL)


def _five_refunds(saver, effects, mode, **options):
    def script(messages):
        return [("refund", {"amount": len(messages) // 2})] if len(messages) < 11 else "Done"

    return tool_loop(saver, [saver.ledger.once(refund_tool(effects, mode))], ScriptedModel(script=script), **options)


def _resume(_number, location, effects, mode):
    async def work():
        async with saver.lease("t", timeout=120):
            await graph.ainvoke(None, config())

    with RepoSaver(location) as saver:
        graph = _five_refunds(saver, effects, mode)
        if mode.is_async:
            return asyncio.run(work())
        with saver.lease("t", timeout=120):
            graph.invoke(None, config())


def test_two_workers_that_resume_one_thread_make_every_call_once(saver, location, effects, mode):
    _five_refunds(saver, effects, SYNC, interrupt_before=["model"]).invoke(ASK, config())
    together(_resume, 2, location, effects, mode)
    assert effects.all == [0, 1, 2, 3, 4]


async def test_tasks_of_one_process_take_turns(saver):
    events = []

    async def work():
        async with saver.lease(17):
            events.append("in")
            await asyncio.sleep(0.01)
            events.append("out")

    await asyncio.gather(work(), work(), work())
    assert events == ["in", "out"] * 3


def test_an_async_waiter_times_out_and_names_the_holder(file_saver):
    async def wait():
        async with file_saver.lease("t", timeout=0.01):
            pass

    with (
        file_saver.lease("t"),
        ThreadPoolExecutor(1) as pool,
        pytest.raises(LeaseError, match=f"process {os.getpid()}"),
    ):
        pool.submit(asyncio.run, wait()).result()


async def test_a_cancelled_waiter_leaves_the_lease_free(file_saver):
    async def wait():
        async with file_saver.lease("t"):
            await asyncio.Event().wait()

    for steps in range(1, 6):
        waiter = asyncio.create_task(wait())
        for _ in range(steps):
            await asyncio.sleep(0)
        waiter.cancel()
        await asyncio.wait([waiter])
    async with file_saver.lease("t", timeout=60):
        assert waiter.cancelled()


def test_an_error_frees_the_lease_and_taking_it_twice_is_an_error(saver):
    with pytest.raises(UsageError, match="already holds"), saver.lease("t"), saver.lease("t"):
        pass
    with saver.lease("t", timeout=0):
        pass


@pytest.mark.parametrize("timeout", [-1, float("nan"), "5"])
def test_a_timeout_that_is_no_number_of_seconds_is_refused(file_saver, timeout):
    with pytest.raises(UsageError, match="number of seconds"):
        file_saver.lease("t", timeout=timeout)


loses_a_lock = pytest.mark.skipif(sys.platform == "win32", reason="Windows lets nobody remove a held lock's file")


@loses_a_lock
def test_a_worker_that_lost_its_lease_starts_no_call(file_saver, folder, effects):
    refund = file_saver.ledger.once(refund_function(effects, ASYNC))

    async def pay(state):
        shutil.rmtree(folder / ".local" / "locks")
        await refund(5)

    with file_saver.lease("t"), pytest.raises(LeaseError, match="lost its lease"):
        ASYNC.invoke(ASYNC.graph(file_saver, pay), {}, durability="sync")
    assert effects.all == []


@loses_a_lock
def test_an_attempt_that_lost_its_lock_does_not_overrule_the_next(file_saver, folder, effects):
    def lose_the_lock_and_fail():
        shutil.rmtree(folder / ".local" / "locks")
        file_saver.ledger.resolve(file_saver.ledger.current_key(), happened=False)
        with ThreadPoolExecutor(1) as pool:
            assert isinstance(pool.submit(guard(after=lambda: 1 / 0), 5).exception(), ZeroDivisionError)
        raise KeyError

    def guard(**hooks):
        return file_saver.ledger.once(refund_function(effects, **hooks), key=scenes.by_amount, retry_on=KeyError)

    with pytest.raises(KeyError):
        guard(before=lose_the_lock_and_fail)(5)
    assert [(call.status, call.attempts) for call in file_saver.ledger.calls()] == [("in_doubt", 2)]
