"""What an earlier release stored opens whole. Each folder here was written once, by sample.py."""

import shutil
from pathlib import Path

import pytest
from langgraph.types import Command

from repo_checkpointer import ConflictError, InDoubtError, RepoSaver, StateManager
from tests.codec.kinds import assert_same
from tests.formats.sample import SAMPLE_VALUES, SCHEMA, approving_graph, paying_graph, transcript_graph
from tests.internals import FORMAT
from tests.saver.test_graphs import delta_graph, with_sends, with_subgraph
from tests.support import Order, approval_graph, chat_graph, cli, config, latest_values, line_graph, records

YES = Command(resume="yes")


@pytest.fixture(params=range(1, FORMAT + 1))
def old(request, folder):
    shutil.copytree(Path(__file__).with_name(f"format_{request.param}"), folder)
    with RepoSaver(folder) as saver:
        yield saver


def texts(state):
    return [message.text for message in state["messages"]]


def test_it_verifies_and_has_every_kind_of_line(old, folder):
    result = cli(folder, "verify")
    assert result.exit_code == 0, result.output
    lines = [record for path in folder.glob("threads/*/*.jsonl") for record in records(path)]
    assert {line["kind"] for line in lines} == {"thread", "checkpoint", "writes", "edit", "void", "merge", "call"}
    assert len(list(old.list(None))) == sum(line["kind"] == "checkpoint" for line in lines)


def test_its_values_come_back(old, folder):
    values = latest_values(old, "Values / all")
    assert_same(SAMPLE_VALUES, {name: values[name] for name in SAMPLE_VALUES})
    assert StateManager("agent_state.json", "agent_state", store=folder).load()["next_action"] == "Review"


def test_its_threads_go_on(old, folder):
    assert [approval_graph(old).invoke(YES, config(name))["paid"] for name in ("edited", "copied")] == [[5], [5]]
    for shape in (with_subgraph, with_sends):
        graph, _, is_right = shape(old)
        assert is_right(graph.invoke(YES, config(shape.__name__)))
    assert delta_graph(old, 3).invoke({"notes": []}, config("delta"))["notes"] == ["a", 1, "b", 3, 4]
    assert texts(transcript_graph(old).invoke({"messages": []}, config("transcript"))) == [
        "a",
        "hello",
        "b",
        *["hello"] * 2,
    ]
    assert texts(chat_graph(old).invoke({"messages": []}, config("merged")))[::2] == ["both", "theirs", "reply 4"]
    mended = line_graph(Order, RepoSaver(folder, state_schema=SCHEMA), ("price", lambda state: {"amount": 1}))
    assert mended.invoke(None, config("refused"))["amount"] == 1


def test_its_ledger_still_knows_its_calls(old):
    graph = paying_graph(old, effects := [])
    with pytest.raises(InDoubtError) as raised:
        graph.invoke(None, config("paying"))
    old.ledger.resolve(raised.value.call_id, happened=True, result=40)
    assert graph.invoke(None, config("paying")) == {"note": ("sent", "a@example.com"), "paid": [40]}
    assert effects == []


@pytest.mark.parametrize("old", range(2, FORMAT + 1), indirect=True)
def test_an_answer_on_which_a_call_acted_still_stands(old):
    graph = approving_graph(old, effects := [])
    with pytest.raises(ConflictError):
        graph.invoke(Command(resume="no"), config("approved"))
    assert graph.invoke(None, config("approved"))["paid"] == [40]
    assert [call.approved_by for call in old.ledger.calls("approved")] == ["maria"]
    assert effects == []
