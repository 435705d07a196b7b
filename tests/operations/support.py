"""A graph with one guarded payment, and workers that die in it."""

import operator
import os
from pathlib import Path
from typing import Annotated, TypedDict

from langgraph.types import interrupt

from repo_checkpointer import RepoSaver

from ..backends.children import CONTEXT, KILL, KILLED
from ..support import config, line_graph


class Job(TypedDict, total=False):
    name: str
    asks: bool
    steps: Annotated[list, operator.add]


def job_graph(saver, effects, visit=lambda place, state: None, **compile_options):
    """plan, pay, mail. `visit` is called in each node and inside the payment, and may fail, wait or die there."""

    @saver.ledger.once
    def send(name):
        with open(effects, "a") as file:
            file.write(f"{name}\n")
        visit("payment", {"name": name})

    def plan(state):
        if state.get("asks"):
            interrupt("Pay?")
        visit("plan", state)
        return {"steps": ["plan"]}

    def pay(state):
        visit("pay", state)
        send(state["name"])
        visit("paid", state)
        return {"steps": ["pay"]}

    def mail(state):
        visit("mail", state)
        return {"steps": ["mail"]}

    return line_graph(Job, saver, plan, pay, mail, **compile_options)


def paid(effects):
    return sorted(Path(effects).read_text().split()) if Path(effects).exists() else []


def die():
    os.kill(os.getpid(), KILL)


def dying_at(doomed):
    return lambda place, state: die() if place == doomed else None


def failing_at(doomed, error):
    def visit(place, state):
        if place == doomed:
            raise error

    return visit


def in_dying_process(function, *args):
    process = CONTEXT.Process(target=function, args=args)
    process.start()
    process.join()
    assert process.exitcode == KILLED


def _run_and_die(location, effects, name, place, given, is_leased, compile_options):
    saver = RepoSaver(location)
    graph = job_graph(saver, effects, dying_at(place), **compile_options)
    lease = saver.lease(name if is_leased else "another")
    with lease:
        graph.invoke(given, config(name) | {"metadata": {"user_id": f"owner of {name}"}}, durability="sync")
        die()


def crash(location, effects, name, place, *, is_leased=True, resumes=False, asks=False, **compile_options):
    """Run a thread in a worker that is killed at a place in the graph, or else once the run has stopped."""
    given = None if resumes else {"name": name, "asks": asks}
    in_dying_process(_run_and_die, location, effects, name, place, given, is_leased, compile_options)


def outcomes(results):
    return {result.thread_id: (result.outcome, result.status) for result in results}
