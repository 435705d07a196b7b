import json
import subprocess
import sys

import jsonschema
import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from tests.internals import open_thread, schedule
from tests.saver.test_graphs import Notes, delta_graph
from tests.support import ROOT, Order, approval_graph, config, line_graph, put, read_snapshot, snapshot_path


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


def test_a_snapshot_left_at_a_breakpoint_is_written_by_a_later_save_of_any_thread(file_saver, folder, monkeypatch):
    monkeypatch.setattr(schedule, "SNAPSHOT_EVERY", 1e9)
    nodes = ("a", lambda state: {"amount": 1}), ("b", lambda state: None)
    line_graph(Order, file_saver, *nodes, interrupt_before=["b"]).invoke({}, config(), durability="sync")
    assert read_snapshot(folder)["values"] == {}
    monkeypatch.setattr(schedule, "SNAPSHOT_EVERY", 0)
    put(file_saver, {}, "other")
    assert read_snapshot(folder)["values"] == {"amount": 1}


def test_a_normal_exit_brings_the_snapshot_up_to_date(folder):
    program = f"""
import gc
from repo_checkpointer import RepoSaver
from tests.support import *

nodes = ("first", lambda state: {{"amount": 1}}), ("a", print)
line_graph(Order, RepoSaver({str(folder)!r}), *nodes, interrupt_before=["a"]).invoke({{}}, config(), durability="sync")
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
