"""Nothing waits for a disk or a database on an event loop."""

import asyncio
import os
import subprocess
import sys

import pytest
from blockbuster import BlockBusterFunction, blockbuster_ctx
from langgraph.types import Command, interrupt

from repo_checkpointer import Ledger, RepoSaver, UsageError

from ..postgres import find_programs
from ..support import ROOT, Order, config, line_graph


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
