"""Nothing waits for a disk or a database on an event loop."""

import asyncio
import itertools
import linecache
import os
import subprocess
import sys
import threading
from contextlib import suppress

import pytest
from blockbuster import BlockBusterFunction, blockbuster_ctx
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.types import Command, interrupt

from repo_checkpointer import Ledger, RepoSaver, UsageError

from ..backends.children import wait_until
from ..internals import open_thread
from ..postgres import find_programs
from ..support import ROOT, Order, config, latest_values, line_graph, log_path, put, records


async def use_everything(location, schema):
    effects = []

    class Bank:
        name = "first"

        async def pay(self, amount):
            effects.append(amount)
            return interrupt("Sure?") if amount == "ask" else amount

    async with RepoSaver(location, state_schema=schema) as saver:
        pay = saver.ledger.once(Bank().pay, on_cancel="finish")
        ask = saver.ledger.once(Bank().pay, name="ask", asks_first=True)

        async def node(state):
            return {"paid": [await pay(state["amount"]), await ask("ask")]}

        graph = line_graph(Order, saver, node)
        async with saver.lease("t"):
            await graph.ainvoke({"amount": 5, "note": "x" * 200_000}, config())
        assert (await graph.ainvoke(Command(resume="yes"), config()))["paid"] == [5, "yes"]
        await graph.aupdate_state(config(), {"amount": 6})

    # Each of these is the first use of its saver.
    found = [found async for found in RepoSaver(location).alist(None)][0]  # noqa: RUF015
    await RepoSaver(location, state_schema=schema).aput(found.parent_config, found.checkpoint, found.metadata, {})
    await RepoSaver(location).aput_writes(found.config, [("amount", 1)], "task")
    await RepoSaver(location).aget_delta_channel_history(config=found.config, channels=["paid"])
    await RepoSaver(location).acopy_thread("t", "copy")
    await RepoSaver(location).aprune(["copy"])
    await RepoSaver(location).adelete_for_runs(["run"])
    await RepoSaver(location).adelete_thread("copy")
    async with RepoSaver(location).lease("t"), Ledger(location) as ledger:
        refund = ledger.once(Bank().pay, key=lambda amount: str(amount))
        assert await asyncio.gather(refund(7), refund(7)) == [7, 7]
    assert effects == [5, "ask", "ask", 7] and repr(RepoSaver(location)) and repr(Ledger(location))


def use_everything_under_watch(schema, *locations):
    with blockbuster_ctx():
        for name in ("lstat", "open"):
            BlockBusterFunction(os, name, scanned_modules="repo_checkpointer").activate()
        for location in locations:
            asyncio.run(use_everything(location, schema))


def test_a_new_process_makes_and_uses_savers_and_ledgers_without_blocking_its_loop(new_location, tmp_path):
    # One process for all, since starting it takes most of the time.
    back_ends = ["files", "sqlite", "postgres"] if find_programs() else ["files", "sqlite"]
    (tmp_path / "schema.json").write_text('{"type": "object"}')
    program = f"import sys, {__name__} as test; test.use_everything_under_watch(*sys.argv[1:])"
    locations = map(new_location, back_ends)
    subprocess.run([sys.executable, "-c", program, tmp_path / "schema.json", *locations], cwd=ROOT, check=True)


@pytest.mark.parametrize(("location", "made"), [("store", "store"), ("sqlite:///store.db", "store.db")])
async def test_a_relative_path_means_the_folder_in_which_the_saver_was_made(location, made, tmp_path, monkeypatch):
    (tmp_path / "schema.json").write_text('{"type": "object"}')
    (tmp_path / "later").mkdir()
    monkeypatch.chdir(tmp_path)
    saver = RepoSaver(location, state_schema="schema.json")
    monkeypatch.chdir("later")
    await line_graph(Order, saver, ("node", lambda state: None)).ainvoke({"amount": 1}, config())
    assert (tmp_path / made).exists() and os.listdir() == []


async def test_a_ledger_made_on_a_loop_knows_its_savers_store_through_a_link(folder, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    if not (tmp_path / "link").is_symlink():
        pytest.skip("Wine reports success, but makes no symbolic link")

    @Ledger(tmp_path / "link" / folder.name).once
    async def pay(amount):
        return amount

    async def node(state):
        return {"note": await pay(1)}

    assert (await line_graph(Order, RepoSaver(folder), node).ainvoke({}, config()))["note"] == 1


async def test_on_a_loop_a_bad_location_is_refused_at_each_use(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saver = RepoSaver("host=localhost password=hunter2")
    for _ in range(2):
        with pytest.raises(UsageError, match="key=value"):
            await saver.aget_tuple(config())
    assert "hunter2" not in repr(saver) and os.listdir() == []


OUTLIVES_THE_MAIN_THREAD = """
import asyncio, sys, threading
from repo_checkpointer import RepoSaver
from tests.support import Order, config, line_graph

is_paying = threading.Event()

async def pay(state):
    await asyncio.sleep(0.2)
    is_paying.set()
    while threading.main_thread().is_alive():
        await asyncio.sleep(0.01)
    return {"note": "paid"}

graph = line_graph(Order, RepoSaver(sys.argv[1]), pay)
threading.Thread(target=asyncio.run, args=[graph.ainvoke({"amount": 5}, config())]).start()
is_paying.wait()
"""


def test_a_run_that_outlives_the_main_thread_is_saved_and_ends(folder):
    subprocess.run([sys.executable, "-c", OUTLIVES_THE_MAIN_THREAD, folder], cwd=ROOT, check=True, timeout=30)
    with RepoSaver(folder) as saver:
        assert latest_values(saver)["note"] == "paid"


def put_with_ctrl_c(saver, line_count):
    """Put a checkpoint, with Ctrl-C at one of the lines that the queue runs. Returns whether it came to that."""
    lines = itertools.count()

    def trace(frame, event, _):
        if not frame.f_globals["__name__"].endswith("_threads.queue"):
            return None
        # No signal is handled between the end of a `with` block and the release of its lock.
        is_with = linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip().startswith("with ")
        if event == "line" and not is_with and next(lines) == line_count:
            raise KeyboardInterrupt
        return trace

    earlier = sys.gettrace()
    with suppress(KeyboardInterrupt):
        try:
            sys.settrace(trace)
            put(saver, {})
            return False
        finally:
            sys.settrace(earlier)
    return True


def test_ctrl_c_in_a_sync_save_leaves_no_async_save_waiting_or_saved_twice(file_saver, folder):
    put(file_saver, {})
    thread = open_thread(file_saver._store, "t")
    loop = asyncio.new_event_loop()
    runner = threading.Thread(target=loop.run_forever)
    runner.start()
    try:
        for count in itertools.count():
            with thread.log.mutex:
                saving = file_saver.aput(config(), empty_checkpoint() | {"id": f"async-{count}"}, {}, {})
                saved = asyncio.run_coroutine_threadsafe(saving, loop)
                wait_until(lambda: thread._queue._saves)
                was_interrupted = put_with_ctrl_c(file_saver, count)
            saved.result(timeout=10)
            wait_until(lambda: not thread._queue._has_worker, seconds=10)
            if not was_interrupted:
                break
    finally:
        thread._queue._saves.clear()
        loop.call_soon_threadsafe(loop.stop)
        runner.join()
        loop.close()
    ids = [record["id"] for record in records(log_path(folder))[1:]]
    assert count > 10 and len(ids) == len(set(ids))
    assert {f"async-{n}" for n in range(count + 1)} <= set(ids)
