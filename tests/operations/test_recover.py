"""`recover` resumes the runs whose workers died, and no others."""

import asyncio
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import timedelta
from uuid import uuid4

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.config import get_config
from langgraph.errors import GraphDrained
from langgraph.func import entrypoint, task
from langgraph.runtime import RunControl, get_runtime

from repo_checkpointer import RepoSaver, UsageError, copy_store, copy_threads

from ..backends.children import together, wait_until
from ..support import ROOT, cli, config, files_in, line_graph, log_path
from .support import Job, crash, die, dying_at, failing_at, in_dying_process, job_graph, outcomes, paid

RESUMED = ("resumed", "done")


def recover(saver, graph, mode="sync", **options):
    # A database frees a dead worker's locks a moment after its death.
    wait_until(lambda: not saver.threads.list(holder="alive"))
    if mode == "async":
        return asyncio.run(saver.threads.arecover(graph, **options))
    return saver.threads.recover(graph, **options)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_each_dead_run_is_finished_and_pays_once(saver, location, effects, mode):
    for place in ("plan", "paid", "mail"):
        crash(location, effects, place, place)
    graph = job_graph(saver, effects)
    assert {outcome for outcome, _ in outcomes(recover(saver, graph, mode, dry_run=True)).values()} == {"would_resume"}
    assert [thread.holder for thread in saver.threads.list()] == ["died"] * 3

    assert outcomes(recover(saver, graph, mode)) == dict.fromkeys(("plan", "paid", "mail"), RESUMED)
    assert paid(effects) == ["mail", "paid", "plan"]
    assert graph.get_state(config("paid")).values["steps"] == ["plan", "pay", "mail"]
    assert graph.get_state(config("paid")).metadata["user_id"] == "owner of paid"
    assert recover(saver, graph, mode) == []
    stats = saver.threads.stats()
    assert (stats.recoveries, stats.died, stats.problems) == (3, [], [])
    assert 0 < stats.mean_recovery_seconds < 120
    assert "(recovery)" in cli(location, "log", "paid").stdout
    assert cli(location, "verify").exit_code == 0


def test_a_call_in_doubt_or_a_question_keeps_a_dead_run_from_being_resumed(saver, location, effects):
    crash(location, effects, "doubt", "payment")
    crash(location, effects, "asking", None, asks=True)
    graph = job_graph(saver, effects)
    for options in ({}, {"threads": ["doubt", "asking"]}):
        found = outcomes(recover(saver, graph, **options))
        assert found == {"doubt": ("skipped", "in_doubt"), "asking": ("skipped", "interrupted")}
    saver.ledger.resolve(*saver.threads.get("doubt").calls_in_doubt, happened=True)
    assert outcomes(recover(saver, graph))["doubt"] == RESUMED
    assert paid(effects) == ["doubt"]


@pytest.mark.parametrize("is_leased", [True, False])
def test_a_live_run_is_left_alone_whatever_the_filter(saver, effects, is_leased):
    inside, go_on = threading.Event(), threading.Event()
    graph = job_graph(saver, effects, lambda place, _: place == "payment" and (inside.set(), go_on.wait(60)))

    def work():
        with saver.lease("t" if is_leased else "another"):
            graph.invoke({"name": "t"}, config())

    with ThreadPoolExecutor() as pool:
        running = pool.submit(work)
        assert inside.wait(60)
        results = [saver.threads.recover(graph, **options) for options in ({}, {"status": "pending"}, {"threads": "t"})]
        go_on.set()
    running.result()
    assert [outcomes(result) for result in results] == [{"t": ("skipped", "pending")}] * 3
    assert paid(effects) == ["t"]


@pytest.mark.parametrize(
    "stops", [{"interrupt_before": ["pay"]}, {"interrupt_after": ["plan"]}, {"interrupt_after": "*"}]
)
def test_a_dead_run_at_a_breakpoint_of_the_graph_is_skipped_and_stays_dead(file_saver, folder, effects, stops):
    crash(folder, effects, "t", None, **stops)
    (result,) = recover(file_saver, job_graph(file_saver, effects, **stops), status="pending")
    assert (result.outcome, paid(effects)) == ("skipped", []) and "breakpoint" in result.reason
    assert file_saver.threads.get("t").holder == "died"


def _nested(saver, effects):
    """The graph cannot name this subgraph."""
    inner = {"job": job_graph(saver, effects, interrupt_before=["pay"]).copy({"checkpointer": None})}
    return line_graph(Job, saver, ("inner", lambda state: inner["job"].invoke(state)))


def _die_in_subgraph(location, effects):
    saver = RepoSaver(location)
    with saver.lease("t"):
        _nested(saver, effects).invoke({"name": "t"}, config())
        die()


def test_a_breakpoint_of_a_subgraph_holds_too(file_saver, folder, effects):
    in_dying_process(_die_in_subgraph, folder, effects)
    (result,) = recover(file_saver, _nested(file_saver, effects))
    assert (result.outcome, paid(effects)) == ("skipped", []) and "breakpoint on 'pay'" in result.reason


def test_a_breakpoint_given_to_invoke_is_known_by_the_released_lease(saver, effects):
    graph = job_graph(saver, effects)
    with saver.lease("t"):
        graph.invoke({"name": "t"}, config(), interrupt_before=["pay"])
    for options in ({}, {"status": "pending"}, {"threads": ["t"]}):
        (result,) = recover(saver, graph, **options)
        assert result.outcome == "skipped" and "breakpoint" in result.reason
    assert (paid(effects), saver.threads.get("t").holder) == ([], "released")


def test_runs_with_no_lease_and_failed_ones_are_resumed_only_when_asked_for(saver, location, effects):
    crash(location, effects, "bare", "pay", is_leased=False)
    with suppress(TimeoutError), saver.lease("failed"):
        job_graph(saver, effects, failing_at("mail", TimeoutError())).invoke({"name": "failed"}, config("failed"))
    graph = job_graph(saver, effects)
    skipped = {"bare": ("skipped", "pending"), "failed": ("skipped", "failed")}
    assert outcomes(recover(saver, graph)) == skipped
    assert outcomes(recover(saver, graph, where={"user_id": "owner of bare"})) == {"bare": skipped["bare"]}
    assert recover(saver, graph, status="pending", older_than=timedelta(hours=1)) == []
    assert outcomes(recover(saver, graph, status="pending")) == {"bare": RESUMED}
    assert outcomes(recover(saver, graph, threads=["failed", "typo"]))["failed"] == RESUMED
    assert paid(effects) == ["bare", "failed"]
    assert saver.threads.get("typo") is None


def _with_fallback(saver, fall_back):
    @task
    def primary():
        raise ConnectionError

    @entrypoint(checkpointer=saver)
    def workflow(_):
        with suppress(ConnectionError):
            return primary().result()
        return fall_back()

    return workflow


def _die_in_fallback(location):
    saver = RepoSaver(location)
    with saver.lease("t"):
        _with_fallback(saver, lambda: wait_until(lambda: saver.threads.list(status="failed")) and die()).invoke(
            1, config()
        )


def test_a_run_that_died_is_resumed_though_an_error_is_on_record(file_saver, folder, effects):
    in_dying_process(_die_in_fallback, folder)
    assert outcomes(recover(file_saver, _with_fallback(file_saver, lambda: "Done"))) == {"t": RESUMED}


def _die_with(location, effects, place, run_config, options, compile_options):
    saver = RepoSaver(location)
    graph = job_graph(saver, effects, dying_at(place), **compile_options)
    with saver.lease("t"):
        graph.invoke({"name": "t"}, run_config, **{"durability": "sync", **options})
        die()


@pytest.mark.parametrize("afterwards", ["nothing", "prune", "update"])
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_breakpoint_holds_though_the_checkpoint_before_it_is_not_there(
    file_saver, folder, effects, durability, afterwards
):
    options = {"durability": durability, "interrupt_after": ["plan"]}
    in_dying_process(_die_with, folder, effects, None, config(), options, {})
    graph = job_graph(file_saver, effects)
    if afterwards == "update":
        graph.update_state(config(), {"steps": ["mended"]})
    if afterwards != "nothing":
        file_saver.prune(["t"])
    (result,) = recover(file_saver, graph, threads=["t"])
    assert (result.outcome, paid(effects)) == ("skipped", []) and "breakpoint on 'plan'" in result.reason
    assert "graph.invoke(None, config)" in cli(folder, "show", "t").stdout


@pytest.mark.parametrize("is_encrypted", [False, True])
def test_a_run_goes_on_as_it_was_started(folder, effects, is_encrypted):
    values = {"is_trial": True, "user_id": uuid4(), "source": ["gift card"], "limit": float("inf"), "none": None}
    started = config(**values) | {"recursion_limit": 25, "metadata": {"prompt_version": 2, "agent_version": 1}}
    in_dying_process(_die_as_started, folder, effects, started, is_encrypted)
    assert (b"gift card" in (folder / ".local/threads/t/lease.json").read_bytes()) != is_encrypted
    seen = []
    with _saver(folder, is_encrypted) as saver:
        graph = job_graph(saver, effects, lambda *_: seen.append(get_config()))
        graph = graph.with_config(configurable={"is_trial": False}, metadata={"agent_version": 2})
        assert outcomes(recover(saver, graph)) == {"t": ("resumed", "pending")}
        assert saver.threads.get("t").breakpoint == "mail"
    assert ({key: seen[0]["configurable"][key] for key in values}, seen[0]["recursion_limit"]) == (values, 25)
    assert (seen[0]["metadata"]["prompt_version"], seen[0]["metadata"]["agent_version"]) == (2, 2)


class Name(str):
    pass


def _saver(location, is_encrypted):
    return RepoSaver(location, serde=EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16) if is_encrypted else None)


def _die_as_started(location, effects, started, is_encrypted):
    """The lease is taken in another context than the run's, as by a web framework's dependency."""
    saver = _saver(location, is_encrypted)
    graph = job_graph(saver, effects, dying_at("plan"))
    with saver.lease("t"), ThreadPoolExecutor() as pool:
        pool.submit(graph.invoke, {"name": "t"}, started, durability="sync", interrupt_before=[Name("mail")]).result()


@pytest.mark.parametrize("value", [{"api_key": "hunter2"}, {"client": object()}, {"text": "x" * 5000}], ids=list)
def test_a_value_of_the_config_that_is_not_kept_is_not_done_without(file_saver, folder, effects, value):
    in_dying_process(_die_with, folder, effects, "pay", config(**value), {}, {})
    assert not any(b"hunter2" in data for data in files_in(folder).values())
    graph = job_graph(file_saver, effects)
    for options in ({"dry_run": True}, {}, {"config": lambda thread: {}}):
        (result,) = recover(file_saver, graph, **options)
        assert (result.outcome, paid(effects)) == ("skipped", []) and repr(*value) in result.reason
    assert outcomes(recover(file_saver, graph, config={"configurable": value})) == {"t": RESUMED}


@pytest.mark.parametrize("way", ["resume", "update"])
def test_a_run_that_died_after_a_person_passed_its_breakpoint_is_resumed(file_saver, folder, effects, way):
    graph = job_graph(file_saver, effects, interrupt_before=["pay"])
    graph.invoke({"name": "t"}, config())
    if way == "update":
        graph.update_state(config(), {"steps": ["paid by hand"]}, as_node="pay")
        assert file_saver.threads.get("t").breakpoint is None
    crash(folder, effects, "t", "mail" if way == "update" else "paid", resumes=True, interrupt_before=["pay"])
    assert (outcomes(recover(file_saver, graph)), paid(effects)) == ({"t": RESUMED}, ["t"] * (way == "resume"))


def test_a_copy_keeps_its_breakpoint(file_saver, tmp_path, effects):
    job_graph(file_saver, effects).invoke({"name": "t"}, config(), interrupt_before=["pay"])
    with RepoSaver(tmp_path / "copy") as other:
        copy_threads(file_saver, other)
        assert "breakpoint" in recover(other, job_graph(other, effects), status="pending")[0].reason


def test_a_recovery_that_cannot_start_or_is_shut_down_leaves_the_death_on_record(file_saver, folder, effects):
    crash(folder, effects, "t", "plan")
    graph = job_graph(file_saver, effects)
    assert outcomes(recover(file_saver, graph, config={"recursion_limit": -1})) == {"t": ("failed", "pending")}

    async def shut_down():
        async def plan(state):
            recovering.cancel()
            await asyncio.sleep(60)

        recovering = asyncio.create_task(file_saver.threads.arecover(line_graph(Job, file_saver, plan)))
        with pytest.raises(asyncio.CancelledError):
            await recovering

    asyncio.run(shut_down())
    assert outcomes(recover(file_saver, graph)) == {"t": RESUMED}


def _recover_a_subgraph(location, effects, place):
    saver = RepoSaver(location)
    inner = job_graph(saver, effects, dying_at(place)).copy({"checkpointer": None})
    graph = line_graph(Job, saver, ("inner", inner))
    if not saver.threads.recover(graph, max_attempts=1):
        with saver.lease("t"):
            graph.invoke({"name": "t"}, config(), durability="sync")


def test_a_subgraph_that_gets_further_does_not_use_up_the_attempts(file_saver, folder, effects):
    for place in ("plan", "pay", "mail"):
        in_dying_process(_recover_a_subgraph, folder, effects, place)
    _recover_a_subgraph(folder, effects, None)
    assert (file_saver.threads.get("t").status, paid(effects)) == ("done", ["t"])


def test_a_stream_that_was_left_is_resumed_by_name(file_saver, effects):
    graph = job_graph(file_saver, effects)
    with file_saver.lease("t"), closing(graph.stream({"name": "t"}, config(), durability="sync")) as stream:
        next(stream)
    assert file_saver.threads.stats(hangs_after=timedelta(0)).hanging == ["t"]
    assert outcomes(recover(file_saver, graph, status="pending")) == {"t": ("skipped", "pending")}
    assert outcomes(recover(file_saver, graph, threads=["t"])) == {"t": RESUMED}


def test_looking_under_a_lease_hides_no_death_and_a_later_run_with_none_is_not_dead(saver, location, effects):
    crash(location, effects, "t", "plan")
    graph = job_graph(saver, effects)
    with saver.lease("t"):
        graph.get_state(config())
    assert saver.threads.get("t").holder == "died"
    with closing(graph.stream(None, config(), durability="sync")) as stream:
        next(stream)
    assert (outcomes(recover(saver, graph)), paid(effects)) == ({"t": ("skipped", "pending")}, [])


def test_a_lease_that_format_1_noted_proves_no_death(file_saver, folder, effects):
    graph = job_graph(file_saver, effects)
    with closing(graph.stream({"name": "t"}, config(), durability="sync")) as stream:
        next(stream)
    note = folder / ".local/threads/t/lease.json"
    note.parent.mkdir(parents=True, exist_ok=True)
    note.write_text('{"host":"web-1","pid":7,"since":"2026-01-05T10:00:00.000+00:00"}')
    assert outcomes(recover(file_saver, graph)) == {"t": ("skipped", "pending")}


def test_a_drained_run_is_handed_over_and_a_cancelled_task_is_not(file_saver, effects):
    control = RunControl()
    graph = job_graph(file_saver, effects, lambda place, _: control.request_drain())
    with pytest.raises(GraphDrained), file_saver.lease("drained"):
        graph.invoke({"name": "drained"}, config("drained"), control=control)
    with pytest.raises(KeyboardInterrupt), file_saver.lease("stopped"):
        for _ in graph.stream({"name": "stopped"}, config("stopped"), durability="sync"):
            raise KeyboardInterrupt
    assert file_saver.threads.get("stopped").holder == "cut_off"
    assert outcomes(recover(file_saver, graph)) == {"drained": RESUMED, "stopped": ("skipped", "pending")}
    assert outcomes(recover(file_saver, graph, status="pending")) == {"stopped": RESUMED}


def _recover_and_die(location, effects):
    saver = RepoSaver(location)
    saver.threads.recover(job_graph(saver, effects, dying_at("mail")))


def test_a_run_that_kills_its_workers_is_given_up_after_some_attempts(file_saver, folder, effects):
    crash(folder, effects, "t", "mail")
    for _ in range(3):
        in_dying_process(_recover_and_die, folder, effects)
    graph = job_graph(file_saver, effects)
    (result,) = recover(file_saver, graph)
    assert result.outcome == "skipped" and "3 times" in result.reason
    assert (outcomes(recover(file_saver, graph, max_attempts=4)), paid(effects)) == ({"t": RESUMED}, ["t"])


def _recover_beside_others(number, location, effects, mails):
    def visit(place, state):
        if place == "mail":
            with open(mails, "a") as file:
                file.write(f"{state['name']}\n")

    with RepoSaver(location) as saver:
        results = saver.threads.recover(job_graph(saver, effects, visit))
    assert {result.outcome for result in results} <= {"resumed", "skipped"}


def test_workers_that_recover_at_once_run_each_thread_once(saver, location, effects, tmp_path):
    names = [f"t{n}" for n in range(5)]
    for name in names:
        crash(location, effects, name, "pay")
    wait_until(lambda: not saver.threads.list(holder="alive"))
    together(_recover_beside_others, 3, location, effects, tmp_path / "mails")
    assert paid(effects) == paid(tmp_path / "mails") == names
    assert saver.threads.stats().recoveries == len(names)


@dataclass
class User:
    name: str


class Starts(BaseCallbackHandler):
    def __init__(self):
        self.threads = set()

    def on_chain_start(self, *_, metadata, **__):
        self.threads.add(metadata["user_id"])


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_each_thread_gets_its_config_and_context_and_few_run_at_once(file_saver, folder, effects, mode, caplog):
    for name in "abcde":
        crash(folder, effects, name, "mail")
    seen, running, most, starts = {}, set(), [], Starts()

    def visit(place, state):
        running.add(state["name"])
        time.sleep(0.1)
        most.append(len(running))
        running.remove(state["name"])
        seen[state["name"]] = get_runtime().context.name
        if state["name"] == "c":
            raise ConnectionError("no mail server")

    def user_of(thread):
        user = User(thread.metadata["user_id"])
        return asyncio.sleep(0, user) if mode == "async" else user

    options = {"config": lambda thread: {"callbacks": [starts]}, "context": user_of, "concurrency": 2}
    results = recover(file_saver, job_graph(file_saver, effects, visit), mode, **options)
    assert outcomes(results) == dict.fromkeys("abde", RESUMED) | {"c": ("failed", "failed")}
    assert type(results[2].error) is ConnectionError and "no mail server" in caplog.text
    assert seen == {name: f"owner of {name}" for name in "abcde"}
    assert (starts.threads, max(most)) == (set(seen.values()), 2)


def test_a_breakpoint_that_the_graph_has_gained_holds(file_saver, folder, effects):
    crash(folder, effects, "t", "pay")
    for stops in ({"interrupt_before": ["pay"]}, {"interrupt_after": ["plan"]}):
        assert "breakpoint" in recover(file_saver, job_graph(file_saver, effects, **stops))[0].reason


def test_a_graph_that_lacks_the_next_node_does_not_end_the_run(file_saver, folder, effects):
    crash(folder, effects, "t", "pay")
    (result,) = recover(file_saver, line_graph(Job, file_saver, ("plan", lambda _: {}), ("settle", lambda _: {})))
    assert (result.outcome, result.status) == ("skipped", "pending") and "'pay'" in result.reason


def test_a_damaged_thread_is_reported_and_stops_no_other(file_saver, folder, effects):
    for name in ("bad", "good"):
        crash(folder, effects, name, "pay")
    log_path(folder, "bad").write_bytes(log_path(folder, "bad").read_bytes().replace(b"plan", b"plot", 1))
    found = outcomes(file_saver.threads.recover(job_graph(file_saver, effects)))
    assert found == {"bad": ("failed", "damaged"), "good": RESUMED}


def test_a_copied_run_has_no_lease_on_record(file_saver, effects):
    source = InMemorySaver()
    line_graph(Job, source, ("plan", lambda _: {}), interrupt_before=["plan"]).invoke({"name": "t"}, config())
    copy_threads(source, file_saver)
    assert file_saver.threads.get("t").holder is None
    assert outcomes(recover(file_saver, job_graph(file_saver, effects), status="pending")) == {"t": RESUMED}


def test_a_death_moves_with_its_store(folder, new_location, effects):
    crash(folder, effects, "t", "paid")
    copy_store(folder, target := new_location("sqlite"))
    with RepoSaver(target) as saver:
        assert (outcomes(recover(saver, job_graph(saver, effects))), paid(effects)) == ({"t": RESUMED}, ["t"])


@pytest.mark.parametrize("options", [{"status": "done"}, {"concurrency": 0}, {"max_attempts": "3"}, {"where": "ann"}])
def test_an_argument_that_cannot_work_is_refused(file_saver, effects, options):
    with pytest.raises(UsageError) as refusal:
        file_saver.threads.recover(job_graph(file_saver, effects), **options)
    assert refusal.value.where.rstrip("=") in options


def test_a_graph_that_saves_elsewhere_is_refused(file_saver):
    with pytest.raises(UsageError, match=r"saves to .*InMemorySaver"):
        file_saver.threads.recover(line_graph(Job, InMemorySaver(), ("plan", lambda _: {})))


_PROGRAM = """
import asyncio, os, sys
from langgraph.graph import START, StateGraph
from langgraph.runtime import get_runtime
from repo_checkpointer import RepoSaver

async def greet(state):
    if __name__ == "__main__":
        os._exit(9)
    return {"text": f"Hello, {get_runtime().context}"}

def context_of(thread):
    return thread.metadata["user_id"]

async def main():
    async with saver.lease("t"):
        await graph.ainvoke({}, {"configurable": {"thread_id": "t", "user_id": "ann"}}, durability="sync")

saver = RepoSaver()
graph = StateGraph(dict).add_node(greet).add_edge(START, "greet").compile(saver)
if __name__ == "__main__":
    asyncio.run(main())
"""


def test_the_command_recovers_an_async_graph_from_the_users_module(tmp_path, folder):
    (tmp_path / "desk.py").write_text(_PROGRAM)

    def run(*words):
        env = {**os.environ, "PYTHONPATH": str(ROOT)}
        return subprocess.run([sys.executable, *words], cwd=tmp_path, env=env, capture_output=True, text=True)

    assert run("desk.py").returncode == 9
    result = run(
        "-m", "repo_checkpointer", "recover", "--graph", "desk:graph", "--context", "desk:context_of", "--json"
    )
    assert json.loads(result.stdout) == [{"thread_id": "t", "outcome": "resumed", "status": "done", "reason": None}]
    assert "Hello, ann" in cli(folder, "show", "t").stdout


@pytest.mark.parametrize(
    ("name", "message"),
    [("desk", "not MODULE:NAME"), ("no_such_module:graph", "ModuleNotFoundError"), ("os:sep", "no compiled graph")],
)
def test_the_command_says_why_it_has_no_graph(folder, name, message, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    result = cli(folder, "recover", "--graph", name)
    assert result.exit_code == 1 and message in result.stderr
