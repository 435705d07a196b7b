"""Kill running graphs and agents at random moments, resume them, and count the effects that repeat or go missing.

python -m benchmarks.kills --kills 1000 [--saver NAME] [--back-end files|sqlite|postgres]

Each run has a store of its own and a file that stands for the outside world. Its worker is killed with SIGKILL up
to three times, and then left to finish. A worker settles calls in doubt by looking for their keys in that file.
The seed fixes the shapes and the planned moments. Where a kill falls also depends on the scheduler.
"""

import argparse
import asyncio
import functools
import gc
import itertools
import json
import multiprocessing
import operator
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, NamedTuple, TypedDict

from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from repo_checkpointer import Ledger, RepoSaver
from tests.backends.children import wait_until
from tests.ledger.support import ASK, ASYNC, SYNC, Effects, done, tool_loop
from tests.support import ScriptedModel, config

from . import sdk_shapes

SESSIONS = ("our-session", "official-session")
"""These run the shapes of the OpenAI Agents SDK, with `RepoSession` and with `SQLiteSession`."""
SAVERS = ("ours", "official-sqlite", *SESSIONS)
COLUMNS = ("runs", "kills", "after an effect", "in doubt", "effects", "repeated", "missing", "failed runs")
KILLS_A_RUN = 3
TURNS = [[1], [2, 3], [1], [4, 4]]
"""The amounts that every shape pays: some side by side, and some twice on purpose."""
EXPECTED = Counter(amount for turn in TURNS for amount in turn)


class Paid(TypedDict):
    receipts: Annotated[list, operator.add]


def model():
    def script(messages):
        turn = sum(message.type == "ai" for message in messages)
        return [("refund", {"amount": amount}) for amount in TURNS[turn]] if turn < len(TURNS) else "Done"

    return ScriptedModel(script=script)


def agent(saver, mode, refund):
    return create_agent(model(), [tool(refund)], checkpointer=saver)


def tool_node(saver, mode, refund):
    return tool_loop(saver, [tool(refund)], model())


def fan_out(saver, mode, refund):
    async def pay(amount):
        return {"receipts": [await done(refund(amount))]}

    builder = StateGraph(Paid).add_node("pay", mode.node(pay))
    builder.add_conditional_edges(START, lambda _: [Send("pay", amount) for amount in EXPECTED.elements()])
    return builder.compile(checkpointer=saver)


def subgraph(saver, mode, refund, checkpointer=None):
    inner = agent(checkpointer, mode, refund)

    async def delegate(state):
        await done(mode.run(inner, ASK))

    return mode.graph(saver, delegate)


def unsaved_subgraph(saver, mode, refund):
    return subgraph(saver, mode, refund, checkpointer=False)


def tasks(saver, mode, refund):
    pay = task(refund)

    @entrypoint(checkpointer=saver)
    @mode.node
    async def flow(_):
        return [await done(started) for turn in TURNS for started in [pay(amount) for amount in turn]]

    return flow


def approvals(saver, mode, refund):
    async def pay(state):
        for turn in TURNS:
            interrupt(f"Pay {turn}?")
            for amount in turn:
                await done(refund(amount))

    return mode.graph(saver, pay)


SHAPES = (agent, tool_node, fan_out, subgraph, unsaved_subgraph, tasks, approvals)


def refund_function(mode, bank, key):
    """The request and the answer each take a moment on the wire."""

    async def refund(amount: int) -> str:
        """Pay money back."""
        await done((asyncio if mode.is_async else time).sleep(0.001))
        receipt = bank.add({"amount": amount, "key": key()})
        await done((asyncio if mode.is_async else time).sleep(0.001))
        return receipt

    return mode.node(refund)


async def finish(saver, shape, mode, refund, started):
    """Start or resume the thread, and say yes to every question."""
    graph = shape(saver, mode, refund)
    invoke, read = (graph.ainvoke, saver.aget_tuple) if mode.is_async else (graph.invoke, saver.get_tuple)
    inputs = None if await done(read(config())) else ASK
    started()
    while isinstance(result := await done(invoke(inputs, config())), dict) and "__interrupt__" in result:
        inputs = Command(resume={question.id: "yes" for question in result["__interrupt__"]})


def work(name, shape, mode, folder, location, report):
    bank, started = Effects(folder / "bank"), functools.partial(report, "started")

    def guarded_refund(ledger):
        paid = {payment["key"] for payment in bank.all}
        for call in ledger.calls():
            if call.status == "in_doubt":
                ledger.resolve(call.id, happened=call.id in paid, result="found" if call.id in paid else None)
                report("in doubt")
        return ledger.once(refund_function(mode, bank, ledger.current_key))

    async def ours():
        saver = RepoSaver(location)
        await finish(saver, shape, mode, guarded_refund(saver.ledger), started)
        report("finished")

    async def session():
        if name == "our-session":
            await sdk_shapes.finish_ours(location, shape(guarded_refund(Ledger(location)), TURNS), started)
        else:
            await sdk_shapes.finish_official(folder, shape(refund_function(mode, bank, lambda: None), TURNS), started)
        report("finished")

    async def official():
        refund, path = refund_function(mode, bank, lambda: None), str(folder / "store.db")
        if mode.is_async:
            async with AsyncSqliteSaver.from_conn_string(path) as saver:
                await finish(saver, shape, mode, refund, started)
                report("finished")
        else:
            with SqliteSaver.from_conn_string(path) as saver:
                await finish(saver, shape, mode, refund, started)
                report("finished")

    if name in SESSIONS:
        asyncio.run(session())
    else:
        mode.call(mode.node(ours if name == "ours" else official))


def run_worker(name, shape, mode, folder, location, kill_after=None):
    """What the worker reported, and how long its graph ran. It is forked, so that it imports nothing."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    worker = context.Process(target=work, args=(name, shape, mode, folder, location, writer.send))
    worker.start()
    writer.close()
    reports, start = Counter(), time.monotonic()
    with reader:
        try:
            while not reports["finished"]:
                if reports["started"] and kill_after is not None and not reader.poll(kill_after):
                    os.kill(worker.pid, signal.SIGKILL)
                    worker.join()
                reports[report := reader.recv()] += 1
                start = time.monotonic() if report == "started" else start
        except EOFError:
            pass
    seconds = time.monotonic() - start
    worker.join()
    reports["kills"] = int(worker.exitcode == -signal.SIGKILL and not reports["finished"])
    return reports, seconds


def trial(name, shape, mode, moments, back_end):
    """One run, from its input to its end. Also gives the time that its last worker took."""
    counts = Counter(runs=1)
    with tempfile.TemporaryDirectory() as folder:
        bank = Effects(Path(folder) / "bank")
        location = back_end.location_in(folder)
        for moment in [*moments, None]:
            reports, seconds = run_worker(name, shape, mode, Path(folder), location, moment)
            counts.update({column: reports[column] for column in ("kills", "in doubt")})
            if not reports["kills"]:
                break
            back_end.wait_for_the_dead()
            counts["after an effect"] += bool(bank.all)
        paid = Counter(payment["amount"] for payment in bank.all)
    counts.update(effects=paid.total(), repeated=(paid - EXPECTED).total(), missing=(EXPECTED - paid).total())
    counts["failed runs"] = 1 - reports["finished"]
    return counts, seconds


def campaign(name, kills, seed, back_end):
    """Counts by shape. Only kills that land between a graph's start and its end count towards `kills`."""
    randomness = random.Random(seed)
    shapes = sdk_shapes.SHAPES if name in SESSIONS else SHAPES
    counts = {shape.__name__: Counter() for shape in shapes}
    with tempfile.TemporaryDirectory() as folder:  # Loads what is imported on first use.
        for mode, shape in zip((SYNC, ASYNC), shapes, strict=False):
            work(name, shape, mode, Path(tempfile.mkdtemp(dir=folder)), f"{folder}/{shape.__name__}", lambda _: None)
    gc.freeze()  # Else each worker copies the pages that its collector walks.
    lengths = {}
    for number in itertools.count():
        if (landed := sum(row["kills"] for row in counts.values())) >= kills:
            return counts
        if sys.stderr.isatty():
            print(f"{name}: {landed} of {kills} kills", end="\r", file=sys.stderr)
        shape, mode = case = shapes[number % len(shapes)], (SYNC, ASYNC)[number % 2]
        # Timed anew now and then, since the machine's load changes.
        if case not in lengths or randomness.random() < 0.1:
            lengths[case] = trial(name, shape, mode, [], back_end)[1]
        moments = [randomness.uniform(0, lengths[case] / (attempt + 1)) for attempt in range(KILLS_A_RUN)]
        counts[shape.__name__].update(trial(name, shape, mode, moments, back_end)[0])


class BackEnd(NamedTuple):
    location_in: Callable[[str], str]
    """From a run's folder to the location of its new store."""
    wait_for_the_dead: Callable[[], object] = lambda: None


@contextmanager
def opened(name):
    if name != "postgres":
        yield BackEnd({"files": "{}/store", "sqlite": "sqlite:///{}/ours.db"}[name].format)
        return
    from tests.postgres import Server

    # Until the server has ended a killed worker's sessions, its calls are running, and cannot be settled.
    sessions = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
    with Server(fsync=True) as server:
        yield BackEnd(lambda _: server.new_store(), lambda: wait_until(lambda: not server.sql(sessions)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=1000, help="for each saver")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--saver", choices=SAVERS, action="append", help="default: all")
    parser.add_argument("--back-end", choices=("files", "sqlite", "postgres"), default="files", help="of this saver")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    results = {}
    for name in options.saver or SAVERS:
        with opened(options.back_end) as back_end:
            rows = campaign(name, options.kills, options.seed, back_end)
        rows["all"] = sum(rows.values(), Counter())
        results[name] = {shape: {column: row[column] for column in COLUMNS} for shape, row in rows.items()}
        if not options.json:
            print(f"{name:<18}" + "  ".join(COLUMNS))
            for shape, row in rows.items():
                print(f"  {shape:<16}" + "  ".join(f"{row[column]:>{len(column)}}" for column in COLUMNS), flush=True)
    if options.json:
        print(json.dumps(results, indent=2))
    totals = [rows["all"] for name, rows in results.items() if name.startswith("our")]
    return int(any(total[column] for total in totals for column in COLUMNS[-3:]))


if __name__ == "__main__":
    sys.exit(main())
