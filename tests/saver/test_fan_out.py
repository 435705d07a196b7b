"""What thousands of Sends share is stored and held once."""

import operator
from typing import Annotated, Any, TypedDict

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from repo_checkpointer import RepoSaver
from tests.migrations.support import steps
from tests.support import cli, config, files_in, put

DOC = "some words " * 95_000


class State(TypedDict):
    note: str
    sizes: Annotated[list[Any], operator.add]


def fan_out(saver, count):
    shared = {"doc": DOC, "rows": list(range(100))}
    builder = StateGraph(State).add_node("ask", lambda arg: {"sizes": [len(arg["shared"]["doc"])]})
    builder.add_node("plan", lambda state: None).add_edge(START, "plan")
    builder.add_conditional_edges("plan", lambda state: [Send("ask", {"shared": shared, "i": i}) for i in range(count)])
    return builder.compile(checkpointer=saver, interrupt_before=["ask"])


@pytest.mark.parametrize("private", [(), ("note",)])
def test_three_gigabytes_of_sends_take_a_few_megabytes(folder, private):
    with RepoSaver(folder, private=private) as saver:
        fan_out(saver, 600 if private else 3000).invoke({"note": "a"}, config())
    assert sum(map(len, files_in(folder).values())) < 8 * len(DOC)
    latest, before, *_ = RepoSaver(folder).list(config())
    written = [value for _, channel, value in before.pending_writes if channel == "__pregel_tasks"]
    for sends in (written, latest.checkpoint["channel_values"]["__pregel_tasks"]):
        assert [send.arg["i"] for send in sends] == list(range(600 if private else 3000))
        assert len({id(send.arg["shared"]) for send in sends}) == 1 and sends[-1].arg["shared"]["doc"] == DOC
    assert cli(folder, "verify").exit_code == 0


def test_sends_that_share_a_part_resume_after_an_update_and_a_migration(folder):
    with RepoSaver(folder) as saver:
        fan_out(saver, 8).invoke({}, config())
        fan_out(saver, 8).update_state(config(), {"note": "b"}, as_node="plan")
    graph = fan_out(RepoSaver(folder, migrations=steps(lambda state: state)), 8)
    assert len(list(graph.get_state_history(config()))) == 4
    assert graph.invoke(None, config())["sizes"] == [len(DOC)] * 8


def test_a_send_keeps_a_part_that_it_shared_with_a_write_which_was_there_already(folder):
    saver = RepoSaver(folder)
    saved = put(saver, {})
    saver.put_writes(saved, [("__pregel_tasks", Send("ask", "first"))], "task")
    saver.put_writes(saved, [("__pregel_tasks", Send("ask", DOC)) for _ in range(9)], "task")
    assert [send.arg for _, _, send in RepoSaver(folder).get_tuple(saved).pending_writes] == ["first", *[DOC] * 8]
