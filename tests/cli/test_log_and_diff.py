import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send

from repo_checkpointer import RepoSaver, SchemaError
from tests.cli import stories
from tests.cli.stories import data, out, squeezed
from tests.internals import Store, Timeline, open_thread
from tests.support import Order, config, edit_snapshot, git, line_graph, put


def story(location, *args):
    """The log's lines without their times and ids."""
    lines = out(location, "log", *args).splitlines()
    width = len(data(location, "log", *args)[0]["short_id"])
    return squeezed("\n".join(line[10 + width :] for line in lines if not line.endswith("(UTC)")))


def test_each_line_has_the_node_that_ran_and_what_changed_and_forks_are_marked(saver, location):
    stories.forked(saver)
    assert story(location, "fork") == [
        "-1 (input)",
        "0 __start__ + amount: 1",
        "1 double ~ amount: 1 → 2",
        "2 pay + paid: [2]",
        "1 (update_state) fork from step 0: ~ amount: 1 → 7",
        "2 pay + paid: [7]",
    ]
    assert [event["on_latest_branch"] for event in data(location, "log", "fork")] == [1, 1, 0, 0, 1, 1]


def test_questions_and_hand_edits_stand_between_the_checkpoints(file_saver, folder, monkeypatch):
    monkeypatch.setenv("LOGNAME", "ada")
    graph = stories.interrupted(file_saver)
    edit_snapshot(folder, "order", amount=5)
    assert story(folder, "order")[-1] == "(hand edit) not logged yet: ~ amount: 100 → 5"
    graph.invoke(Command(resume="yes"), config("order"))
    assert story(folder, "order")[1:] == [
        "0 __start__ + amount: 100",
        "approve asked: Pay 100?",
        "(hand edit) by ada: ~ amount: 100 → 5",
        "approve answered: yes",
        '1 approve + note: "yes"',
        "2 pay + paid: [5]",
    ]


def test_errors_and_refused_saves_are_marked(gallery, folder):
    assert story(gallery, "broken")[-1] == "charge failed: LookupError('no such customer')"
    with RepoSaver(folder, state_schema={"properties": {"amount": {"type": "number"}}}) as saver, suppress(SchemaError):
        line_graph(Order, saver, ("bad", lambda s: {"amount": "x"})).invoke({"amount": 1}, config(), durability="sync")
    assert story(folder, "t")[-1].startswith('state_schema failed: values.amount is "x"')


def test_subgraph_steps_are_named_by_their_graph_and_can_be_left_out(gallery):
    assert '1 legal/write ~ draft: "outer draft" → "inner draft"' in story(gallery, "nested")
    assert story(gallery, "nested", "--no-subgraphs")[1:] == [
        '0 __start__ + draft: "outer draft"',
        "legal asked: Sign it?",
    ]


def test_a_merge_is_marked_and_decides_which_branch_is_the_latest(file_saver, folder):
    def commit(text):
        graph.invoke({"messages": [text]}, config("chat"))
        git(folder.parent, "add", ".")
        git(folder.parent, "commit", "-m", text)

    git(folder.parent, "init")
    graph = stories.finished(file_saver, turns=0)
    commit("shared")
    git(folder.parent, "checkout", "-b", "side")
    commit("theirs")
    git(folder.parent, "checkout", "main")
    commit("ours")
    git(folder.parent, "merge", "side", check=False)
    assert "merge chat --keep ours" in stories.error(folder, "log", "chat")
    assert "merge chat --keep ours" in stories.error(folder, "edit", "chat", "--set", "n=1")
    out(folder, "merge", "chat", "--keep", "ours")
    events = data(folder, "log", "chat")
    said = {c["message"]["text"]: e["on_latest_branch"] for e in events if e["step"] == 3 for c in e["changes"]}
    assert said == {"ours": True, "theirs": False}
    assert [event["forked_from"]["step"] for event in events if event.get("forked_from")] == [1]
    assert story(folder, "chat")[-1].endswith("ours became the latest")
    assert ">merged</text>" in out(folder, "report", "-o", "-")


def test_last_counts_checkpoints(gallery):
    assert story(gallery, "chat", "-n", "2") == ["3 __start__ + human: question 1", "4 model + ai: reply 3"]
    assert len(story(gallery, "chat", "-n", "99")) == 6


def test_a_fan_out_counts_its_tasks(file_saver, folder):
    builder = StateGraph(Order).add_node("pay", lambda n: {"paid": [n]})
    builder.add_conditional_edges(START, lambda state: [Send("pay", n) for n in range(5)])
    builder.compile(checkpointer=file_saver).invoke({"amount": 1}, config())
    assert data(folder, "log", "t")[-1]["nodes"] == {"pay": 5}


def test_nodes_are_named_when_only_the_end_of_a_run_was_saved(file_saver, folder):
    graph = line_graph(Order, file_saver, ("a", lambda s: {"amount": 2}), ("b", lambda s: {"note": "x"}))
    graph.invoke({"amount": 1}, config(), durability="exit")
    assert list(data(folder, "log", "t")[-1]["nodes"]) == ["__start__", "a", "b"]


def test_a_deep_agents_steps_show_what_they_wrote(file_saver, folder):
    stories.deep(file_saver)
    lines = story(folder, "deep")
    assert "0 __start__ + human: Make a plan." in lines
    assert any("tools + /plan.md: +1 -0 lines" in line and "+ tool: Updated file /plan.md" in line for line in lines)


def test_a_question_that_reaches_the_log_before_its_checkpoint_comes_after_it(file_saver, folder):
    first = put(file_saver, {"n": 1}, id="a")
    timeline = Timeline(open_thread(Store(folder), "t"))
    file_saver.put_writes(config(checkpoint_id="b"), [("__interrupt__", ["Sure?"])], "task", "~__pregel_pull, ask")
    assert [event["checkpoint"] for event in timeline.news()] == ["a"]
    put(file_saver, {"n": 2}, id="b", parent=first)
    assert [(event["kind"], event["checkpoint"]) for event in timeline.news()] == [
        ("checkpoint", "b"),
        ("interrupt", "b"),
    ]
    assert timeline.news() == []


def test_following_prints_each_new_checkpoint_once_even_across_a_prune(saver, location):
    graph = stories.finished(saver, turns=1)
    words = [sys.executable, "-m", "repo_checkpointer", "--store", location, "log", "chat", "--follow", "--json"]
    # A job in a shell's background inherits an ignored Ctrl-C.
    heed_ctrl_c = (lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) if os.name == "posix" else None
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=heed_ctrl_c) as process:
        try:

            def next_steps():
                return [json.loads(process.stdout.readline())["step"] for _ in range(3)]

            assert next_steps() == [-1, 0, 1]
            graph.invoke({"messages": ["more"]}, config("chat"))
            assert next_steps() == [2, 3, 4]
            saver.prune(["chat"])
            graph.invoke({"messages": ["again"]}, config("chat"))
            assert next_steps() == [5, 6, 7]
            if heed_ctrl_c:  # Windows cannot send Ctrl-C to one process alone.
                process.send_signal(signal.SIGINT)
                assert (process.communicate(timeout=60), process.returncode) == ((b"", b""), 0)
        finally:
            process.kill()


def test_diff_compares_with_the_parent_with_the_latest_or_with_another(gallery):
    assert squeezed(out(gallery, "diff", "fork"))[3:] == ["+ paid [7]"]
    assert squeezed(out(gallery, "diff", "fork", "0"))[3:] == ["~ amount 1 → 7", "+ paid [7]"]
    assert squeezed(out(gallery, "diff", "fork", "0", "-1"))[3:] == ["- amount 1"]
    assert squeezed(out(gallery, "diff", "fork", "2", "2"))[3:] == ["No value differs."]


@dataclass
class Item:
    name: str
    price: Decimal


def said(*numbers):
    return [HumanMessage(f"m{n}", id=str(n)) for n in numbers]


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        ({"a": {"b": [1, 2]}, "c": 1}, {"c": 1, "a": {"b": [1, 3]}}, ["~ v.a.b[1] 2 → 3"]),
        ({"odd key": 1}, {"other": None}, ['- v["odd key"] 1', "+ v.other null"]),
        ([1, 2, 3, 4], [0, 1, 2, 4], ["+ v[0] 0", "- v[2] 3"]),
        (1, True, ["~ v 1 → true"]),
        ([1], [1.0], ["~ v[0] 1 → 1.0"]),
        ((1,), [1], ['~ v {"$type": "tuple", "items": [1]} → [1]']),
        ({1: "x", 2: "y"}, {1: "x", 2: "z"}, ['~ v["2"] "y" → "z"']),
        (Item("lamp", Decimal("1.5")), Item("lamp", Decimal("2")), ['~ v.price "1.5" → "2"']),
        (said(1, 2, 3), said(2, 3, 4), ["- v[0] human: m1", "+ v[2] human: m4"]),
        (said(1), said(2), ["- v[0] human: m1", "+ v[0] human: m2"]),
        ([AIMessage("a", id="1")], [AIMessage("b", id="1")], ['~ v[0].content "a" → "b"']),
        ("x" * 999 + "a", "x" * 999 + "b", [f'~ v "…{"x" * 75}a" → "…{"x" * 75}b"']),
    ],
)
def test_diff_goes_by_value_path(file_saver, folder, old, new, lines):
    put(file_saver, {"v": new}, parent=put(file_saver, {"v": old}))
    assert squeezed(out(folder, "diff", "t"))[3:] == lines


def test_diff_has_whole_values_in_json_and_includes_a_pending_edit(file_saver, folder):
    stories.interrupted(file_saver)
    edit_snapshot(folder, "order", note="x" * 1000)
    view = data(folder, "diff", "order")
    assert view["changes"] == [
        {"path": "amount", "kind": "added", "new": 100},
        {"path": "note", "kind": "added", "new": "x" * 1000},
    ]
    assert view["includes_pending_edit"] is True


def test_diff_does_not_claim_that_private_channels_are_the_same(folder):
    with RepoSaver(folder, private=["note"]) as saver:
        put(saver, {"note": "b"}, parent=put(saver, {"note": "a"}))
    assert squeezed(out(folder, "diff", "t"))[3:] == [
        "No other value differs.",
        "Opaque or private, and so not compared: note",
    ]
