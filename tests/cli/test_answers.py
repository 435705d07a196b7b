"""`log`, `show`, `calls` and the report give each answer with its question, who gave it and when."""

from datetime import UTC, datetime

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from repo_checkpointer import copy_threads
from tests.cli.stories import data, out, squeezed
from tests.internals import Timeline, open_thread
from tests.support import Order, config, line_graph


def settling(saver, *, nested=False):
    pay = saver.ledger.once(lambda amount: "receipt", name="pay")

    def approve(state):
        return {"note": [interrupt("Pay 5?"), pay(5), interrupt("Close it?")]}

    return line_graph(Order, saver, ("desk", line_graph(Order, None, approve)) if nested else approve)


def answer_both(graph, first="yes", name="maria"):
    graph.invoke({"amount": 5}, config())
    [question] = graph.invoke(Command(resume=first), config(approved_by=name))["__interrupt__"]
    graph.invoke(Command(resume={question.id: {"close": True}}), config())


@pytest.mark.parametrize("nested", [False, True])
def test_each_answer_is_given_once_with_its_question(saver, location, nested):
    began = datetime.now(UTC).replace(microsecond=0)
    answer_both(settling(saver, nested=nested))
    node = "desk/approve" if nested else "approve"
    expected = [(node, "Pay 5?", "yes", "maria"), (node, "Close it?", {"close": True}, None)]
    logs = [data(location, "log", "t"), data(location, "log", "t", "--no-subgraphs")]
    views = [[event for event in log if event["kind"] == "answer"] for log in logs]
    for answers in (*views, data(location, "show", "t", "0")["answers"]):
        assert [(one["node"], one["question"], one["value"], one["approved_by"]) for one in answers] == expected
        assert all(began <= datetime.fromisoformat(one["answered_at"]) <= datetime.now(UTC) for one in answers)
    assert data(location, "show", "t")["answers"] == []


def test_the_commands_and_the_report_name_who_answered(file_saver, folder):
    answer_both(settling(file_saver))
    assert any(line.endswith("approve answered by maria: yes") for line in squeezed(out(folder, "log", "t")))
    shown = "\n".join(squeezed(out(folder, "show", "t", "0")))
    assert "Answer to approve by maria, " in shown
    assert "asked Pay 5?\nanswered yes" in shown
    assert out(folder, "calls").rstrip().endswith('→ "receipt" (approved by maria)')
    page = out(folder, "report", "-o", "-")
    assert "<em>answered by maria</em>" in page
    assert "(approved by maria)" in page


def test_an_answer_and_a_name_stay_text(file_saver, folder):
    text = "<script>\x1b[2J\u202e[bold]"
    answer_both(settling(file_saver), text, text)
    for words in (["log", "t"], ["show", "t", "0"], ["calls"], ["report", "-o", "-"]):
        printed = out(folder, *words)
        assert "[bold]" in printed
        assert not {"\x1b", "\u202e"} & set(printed)
    assert "<script>" not in printed


def test_following_gives_each_answer_once(file_saver):
    graph, timeline = settling(file_saver), Timeline(open_thread(file_saver._store, "t"))
    kinds = []
    for inputs in ({"amount": 5}, Command(resume="yes"), None, Command(resume="no")):
        graph.invoke(inputs, config())
        kinds += [event["kind"] for event in timeline.news() if event["kind"] != "checkpoint"]
    assert kinds == ["interrupt", "answer", "interrupt", "interrupt", "answer"]


@pytest.mark.parametrize("nested", [False, True])
def test_an_imported_thread_has_its_answers_and_still_waits_for_the_next(file_saver, folder, nested):
    def build(saver):
        def approve(state):
            return {"note": [interrupt("Pay 5?"), interrupt("Close it?")]}

        return line_graph(Order, saver, ("desk", line_graph(Order, None, approve)) if nested else approve)

    source = InMemorySaver()
    for thread_id, words in (("waits", ["yes"]), ("over", ["yes", "no"])):
        for inputs in ({"amount": 5}, *(Command(resume=word) for word in words)):
            build(source).invoke(inputs, config(thread_id))
    copy_threads(source, file_saver)
    waits, over = data(folder, "show", "waits"), data(folder, "show", "over", "0")
    assert (waits["status"], [answer["value"] for answer in waits["answers"]]) == ("interrupted", ["yes"])
    assert [(answer["question"], answer["value"]) for answer in over["answers"]] == [(None, "yes"), ("Close it?", "no")]
    assert build(file_saver).invoke(None, config("waits"))["__interrupt__"][0].value == "Close it?"
