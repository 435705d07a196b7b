import asyncio
import json
import shutil
import subprocess
import sys
import threading
import time
from contextlib import aclosing, closing, nullcontext
from datetime import datetime, timedelta, timezone

import jsonschema
import pytest
from langgraph.errors import GraphRecursionError
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from repo_checkpointer import RepoSaver, SchemaError
from tests.backends.children import wait_until
from tests.internals import open_storage, open_thread, schedule
from tests.saver.test_graphs import Notes, delta_graph
from tests.support import (
    ROOT,
    Order,
    approval_graph,
    cli,
    config,
    files_in,
    line_graph,
    log_path,
    put,
    read_snapshot,
    records,
    snapshot_path,
)


def test_the_snapshot_says_where_the_thread_stands_and_points_to_its_schema(file_saver, folder):
    approval_graph(file_saver).invoke({"amount": 100, "note": "für Zoë"}, config())
    document = read_snapshot(folder)
    assert (document["status"], document["next"], document["step"]) == ("interrupted", ["approve"], 0)
    assert [(question["node"], question["value"]) for question in document["interrupts"]] == [("approve", "Pay 100?")]
    assert '\n  "values": {\n    "amount": 100,\n    "note": "für Zoë"\n  },\n' in snapshot_path(folder).read_text()
    jsonschema.validate(document, json.loads((snapshot_path(folder).parent / document["$schema"]).read_bytes()))


def test_a_failed_node_shows_its_error_until_it_is_mended(file_saver, folder):
    with pytest.raises(ZeroDivisionError):
        line_graph(Order, file_saver, ("node", lambda state: 1 / 0)).invoke({}, config())
    document = read_snapshot(folder)
    assert (document["status"], document["error"]["node"]) == ("failed", "node")
    assert "ZeroDivisionError" in document["error"]["message"]
    line_graph(Order, file_saver, ("node", lambda state: interrupt("?"))).invoke(None, config())
    assert (read_snapshot(folder)["status"], "error" in read_snapshot(folder)) == ("interrupted", False)


def test_next_nodes_agree_with_langgraph_at_every_step(file_saver, folder):
    builder = StateGraph(Notes)
    for name in ("a", "b", "b+2", "join", "sent"):
        builder.add_node(name, lambda state, name=name: {"notes": [name]})
    builder.add_node("last", lambda state: None, defer=True).add_node("last_join", lambda state: None, defer=True)
    builder.add_edge(START, "a").add_edge(START, "b").add_edge("b", "b+2").add_edge(["a", "b+2"], "join")
    builder.add_edge("a", "last").add_edge(["a", "b"], "last_join")
    builder.add_conditional_edges("join", lambda state: [Send("sent", {}), Send("sent", {})])
    graph = builder.compile(checkpointer=file_saver, interrupt_before="*")
    seen, start = [], {"notes": []}
    while not seen or seen[-1]:
        graph.invoke(start, config())
        file_saver.close()
        seen.append(sorted(read_snapshot(folder)["next"]))
        assert seen[-1] == sorted(graph.get_state(config()).next)
        start = None
    assert seen == [["a", "b"], ["b+2"], ["join"], ["last", "last_join", "sent", "sent"], []]


def test_a_delta_channel_is_shown_as_seed_and_writes(file_saver, folder):
    graph = delta_graph(file_saver, 3)
    for word in "ab":
        graph.invoke({"notes": [word]}, config())
    document = read_snapshot(folder)
    assert (document["values"], document["delta_channels"]) == ({}, {"notes": {"seed": ["a", 1, "b"], "writes": [[3]]}})


def test_a_long_run_keeps_the_snapshot_moving(file_saver, folder, monkeypatch):
    monkeypatch.setattr(schedule, "SNAPSHOT_EVERY", 0)
    nodes = [("a", lambda state: {"amount": 1}), ("b", lambda state: {"note": read_snapshot(folder)["values"]})]
    assert line_graph(Order, file_saver, *nodes).invoke({}, config(), durability="sync")["note"] == {"amount": 1}


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_the_snapshot_catches_up_during_a_slow_node(saver, location, monkeypatch, durability):
    monkeypatch.setattr(schedule, "SNAPSHOT_EVERY", 0.2)
    storage = open_storage(location)

    def shown():
        document = json.loads(storage.read("threads/t/state.json") or "{}")
        return document.get("next"), document.get("values")

    quick = [(name, lambda state: {"amount": state["amount"] + 1}) for name in "abcde"]

    def slow(state):
        wait_until(lambda: shown() == (["slow"], {"amount": 5}), 10)

    line_graph(Order, saver, *quick, slow).invoke({"amount": 0}, config(), durability=durability)
    storage.close()


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("stop", [{"interrupt_before": ["c"]}, {"interrupt_after": ["b"]}, {}])
def test_the_snapshot_is_current_when_a_run_returns_from_a_breakpoint_or_its_limit(
    file_saver, folder, monkeypatch, stop, is_async
):
    monkeypatch.setattr(schedule, "SNAPSHOT_EVERY", 1e9)
    graph = line_graph(Order, file_saver, *((name, lambda state, name=name: {"note": name}) for name in "abc"), **stop)
    limited = config() | {"recursion_limit": 10 if stop else 2}
    with nullcontext() if stop else pytest.raises(GraphRecursionError):
        asyncio.run(graph.ainvoke({}, limited)) if is_async else graph.invoke({}, limited)
    assert (read_snapshot(folder)["next"], read_snapshot(folder)["values"]) == (["c"], {"note": "b"})


@pytest.mark.parametrize("ending", ["Ctrl-C", "cancel", "closed stream", "closed async stream"])
def test_a_run_that_is_cut_short_leaves_the_timer_nothing_to_write(file_saver, folder, monkeypatch, ending):
    monkeypatch.setattr(schedule, "SNAPSHOT_EVERY", 1e9)

    def press(state):
        raise KeyboardInterrupt

    async def hang(state):
        runs[0].cancel()
        await asyncio.sleep(60)

    async def run_async():
        if ending == "cancel":
            runs.append(asyncio.create_task(graph.ainvoke({}, config(), durability="sync")))
            await asyncio.wait(runs)
            return
        async with aclosing(graph.astream({}, config(), durability="sync")) as stream:
            await anext(stream), await anext(stream)

    runs = []
    last = {"Ctrl-C": press, "cancel": hang}.get(ending, lambda state: None)
    graph = line_graph(Order, file_saver, ("a", lambda state: {"amount": 1}), ("b", last), ("c", last))
    if ending == "Ctrl-C":
        with pytest.raises(KeyboardInterrupt):
            graph.invoke({}, config(), durability="sync")
    elif ending == "closed stream":
        with closing(graph.stream({}, config(), durability="sync")) as stream:
            next(stream), next(stream)
    else:
        asyncio.run(run_async())
    assert read_snapshot(folder)["values"] == {"amount": 1}
    assert not open_thread(file_saver._store, "t").is_behind()


def test_a_run_does_not_return_while_the_timer_writes(file_saver, folder, monkeypatch):
    monkeypatch.setattr(schedule, "SNAPSHOT_EVERY", 0.5)
    snapshot, is_writing = open_thread(file_saver._store, "t").snapshot, threading.Event()

    def slowly(document, replace=snapshot.replace):
        if document["next"] == ["b"]:
            is_writing.set()
            time.sleep(0.2)
        return replace(document)

    monkeypatch.setattr(snapshot, "replace", slowly)
    graph = line_graph(Order, file_saver, ("a", lambda state: {"amount": 1}), ("b", lambda state: None))
    put(file_saver, {})
    with closing(graph.stream({}, config(), stream_mode="tasks", durability="sync")) as stream:
        next(task for task in stream if task["name"] == "b")
        assert is_writing.wait(10)
    assert read_snapshot(folder)["next"] == ["b"]


def test_a_thread_that_another_process_has_locked_holds_up_no_other_snapshot(file_saver, folder, monkeypatch):
    monkeypatch.setattr(schedule, "SNAPSHOT_EVERY", 0.3)
    put(file_saver, {"amount": 1, "branch:to:b": None}, parent=put(file_saver, {}))
    with open_storage(folder).locked("threads/t"):
        put(file_saver, {"amount": 1, "branch:to:b": None}, "u", parent=put(file_saver, {}, "u"))
        wait_until(lambda: read_snapshot(folder, "u")["values"] == {"amount": 1}, 3)
    wait_until(lambda: read_snapshot(folder)["values"] == {"amount": 1}, 10)


def test_the_timer_leaves_a_hand_edit_in_the_file(file_saver, folder, monkeypatch):
    monkeypatch.setattr(schedule, "SNAPSHOT_EVERY", 1e9)
    put(file_saver, {"amount": 1, "branch:to:b": None}, parent=put(file_saver, {}))
    respell(folder, values={"amount": 5})
    open_thread(file_saver._store, "t").catch_up()
    assert read_snapshot(folder)["values"] == {"amount": 5}


@pytest.mark.parametrize(
    "gone", ["", ".local", ".local/locks/threads.t", "store.json", "threads/t", "threads/t/state.json"]
)
def test_the_timer_writes_nothing_into_a_store_that_is_being_removed(file_saver, folder, monkeypatch, caplog, gone):
    monkeypatch.setattr(schedule, "SNAPSHOT_EVERY", 1e9)
    put(file_saver, {"amount": 1, "branch:to:b": None}, parent=put(file_saver, {}))
    thread = open_thread(file_saver._store, "t")
    assert thread.is_behind()
    shutil.rmtree(folder / gone) if (folder / gone).is_dir() else (folder / gone).unlink()
    before = sorted(folder.parent.rglob("*")), files_in(folder)
    thread.catch_up()
    assert (sorted(folder.parent.rglob("*")), files_in(folder)) == before
    assert not caplog.records


def test_the_timer_does_not_bring_back_a_database_file(tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "SNAPSHOT_EVERY", 1e9)
    (tmp_path / "data").mkdir()
    with RepoSaver(f"sqlite:///{tmp_path}/data/runs.db") as saver:
        put(saver, {"amount": 1, "branch:to:b": None}, parent=put(saver, {}))
        shutil.rmtree(tmp_path / "data", ignore_errors=True)  # Windows keeps a file that is open.
        before = sorted(tmp_path.rglob("*"))
        open_thread(saver._store, "t").catch_up()
        assert sorted(tmp_path.rglob("*")) == before


def test_a_normal_exit_brings_the_snapshot_up_to_date(folder):
    program = f"""
import gc
from repo_checkpointer import RepoSaver
from tests.support import *

saver = RepoSaver({str(folder)!r})
put(saver, {{"amount": 1, "branch:to:a": None}}, parent=put(saver, {{}}))
del saver
gc.collect()
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
    document = read_snapshot(folder)
    assert (document["status"], document["next"], document["values"]) == ("pending", ["a"], {"amount": 1})


@pytest.mark.parametrize("is_new", [True, False])
def test_the_first_snapshot_of_a_run_has_its_input_among_the_values(file_saver, folder, monkeypatch, is_new):
    """What a kill in the first node leaves."""
    graph = line_graph(Order, file_saver, ("look", lambda state: {"note": read_snapshot(folder)}))
    monkeypatch.setattr(schedule, "SNAPSHOT_EVERY", 1000)
    if not is_new:
        graph.invoke({"amount": 1}, config(), durability="sync")
        open_thread(file_saver._store, "t").schedule._written_at -= 1000
    seen = graph.invoke({"amount": 40}, config(), durability="sync")["note"]
    assert (seen["values"]["amount"], seen["next"]) == (40, ["look"])


@pytest.mark.parametrize("way", ["answer", "answer by id", "new input"])
def test_the_snapshot_stops_asking_as_soon_as_the_run_has_gone_on(file_saver, folder, monkeypatch, way):
    """What a kill in the next node leaves."""
    monkeypatch.setattr(schedule, "SNAPSHOT_EVERY", 1e9)
    ask = ("ask", lambda state: {"paid": [state["amount"] or interrupt("How much?")]})
    graph = line_graph(Order, file_saver, ask, ("look", lambda state: {"note": read_snapshot(folder)["status"]}))
    [question] = graph.invoke({"amount": 0}, config())["__interrupt__"]
    ways = {"answer": Command(resume=5), "answer by id": Command(resume={question.id: 5}), "new input": {"amount": 5}}
    assert graph.invoke(ways[way], config(), durability="sync")["note"] == "pending"


def respell(folder, **fields):
    snapshot_path(folder).write_text(json.dumps(read_snapshot(folder) | fields))


@pytest.mark.parametrize("amount", [100, 5])
@pytest.mark.parametrize("hours", [0, 2, -8])
def test_another_spelling_of_the_time_or_the_step_is_no_edit(file_saver, folder, hours, amount):
    graph = approval_graph(file_saver)
    graph.invoke({"amount": 100}, config())
    moment = datetime.fromisoformat(read_snapshot(folder)["saved_at"]).astimezone(timezone(timedelta(hours=hours)))
    seven_digits = f"{moment:%Y-%m-%dT%H:%M:%S.%f}0{moment.isoformat()[-6:] if hours else 'Z'}"
    respell(folder, saved_at=seven_digits, step=0.0, values={"amount": amount})
    assert cli(folder, "verify").exit_code == 0
    assert graph.invoke(Command(resume="yes"), config())["paid"] == [amount]
    assert [record["kind"] for record in records(log_path(folder))].count("edit") == (amount != 100)


def test_a_respelled_snapshot_that_is_behind_the_log_is_only_behind(file_saver, folder):
    graph = approval_graph(file_saver)
    graph.invoke({"amount": 100}, config())
    old = read_snapshot(folder)
    graph.invoke(Command(resume="yes"), config())
    snapshot_path(folder).write_text(json.dumps(old | {"saved_at": old["saved_at"].replace("+00:00", "Z")}))
    assert graph.get_state(config()).values["paid"] == [100]


def test_a_whole_number_in_a_question_may_lose_its_point(file_saver, folder):
    graph = line_graph(Order, file_saver, ("ask", lambda state: {"note": interrupt({"euros": 12.0})}))
    graph.invoke({}, config())
    snapshot_path(folder).write_text(snapshot_path(folder).read_text().replace('"euros": 12.0', '"euros": 12'))
    assert graph.invoke(Command(resume="yes"), config())["note"] == "yes"


@pytest.mark.parametrize("fields", [{"step": 1.0}, {"saved_at": "2020-01-01T00:00:00Z"}, {"saved_at": "noon"}])
def test_another_time_or_step_is_refused_by_name(file_saver, folder, fields):
    graph = approval_graph(file_saver)
    graph.invoke({"amount": 100}, config())
    respell(folder, **fields)
    with pytest.raises(SchemaError, match=f"{next(iter(fields))} was changed"):
        graph.get_state(config())
