import json
import logging
import shlex

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from repo_checkpointer import ConflictError, RepoSaver, SchemaError
from tests.codec.kinds import Cents, Point
from tests.saver.test_graphs import delta_graph
from tests.support import (
    Order,
    approval_graph,
    calls_then_answers,
    chat_graph,
    cli,
    config,
    edit_snapshot,
    files_in,
    latest_values,
    line_graph,
    log_path,
    put,
    read_snapshot,
    records,
    snapshot_path,
)

YES = Command(resume="yes")


@pytest.fixture
def waiting(file_saver):
    graph = approval_graph(file_saver)
    graph.invoke({"amount": 100, "note": {"z": 1.0, "a": "é"}}, config())
    return graph


def replace_text(folder, old, new):
    text = snapshot_path(folder).read_text()
    assert old in text
    snapshot_path(folder).write_text(text.replace(old, new))


def run_the_command_in(error):
    result = cli(None, *shlex.split(str(error).rpartition("repo-checkpointer ")[2]))
    assert result.exit_code == 0, result.output
    return result.stdout


def assert_refused(folder, graph, error, said):
    """Reading and resuming both say why, and neither touches a file."""
    before = files_in(folder)
    for action in (lambda: graph.get_state(config()), lambda: graph.invoke(YES, config())):
        with pytest.raises(error, match=said) as raised:
            action()
        assert "state.json" in str(raised.value) and "repair t --discard-edit" in str(raised.value)
    assert files_in(folder) == before


def test_a_run_goes_on_with_an_edit_and_the_log_keeps_the_old_value(waiting, folder):
    checkpoint = read_snapshot(folder)["checkpoint"]
    replace_text(folder, '"amount": 100', '"amount": 555')
    before = files_in(folder)
    state = waiting.get_state(config())
    assert (state.values["amount"], state.interrupts[0].value) == (555, "Pay 100?")
    assert state.config["configurable"]["checkpoint_id"] == checkpoint
    assert files_in(folder) == before
    assert waiting.invoke(YES, config())["paid"] == [555]
    amounts = [(r["kind"], r.get("values", {}).get("set", {}).get("amount")) for r in records(log_path(folder))]
    assert [pair for pair in amounts if pair[1]] == [("checkpoint", 100), ("edit", 555)]
    assert read_snapshot(folder)["status"] == "done"


SAVED_BY_EDITORS = {
    "CRLF": lambda d: json.dumps(d, indent=2).replace("\n", "\r\n").encode(),
    "BOM": lambda d: json.dumps(d, indent=2, ensure_ascii=False).encode("utf-8-sig"),
    "UTF-16": lambda d: json.dumps(d, indent=4, ensure_ascii=False).encode("utf-16"),
    "tabs and sorted keys": lambda d: json.dumps(d, indent="\t", sort_keys=True).encode(),
    "one line, 1.0 as 1": lambda d: json.dumps(d).replace('"z": 1.0', '"z": 1').encode(),
}


@pytest.mark.parametrize("amount", [100, 5])
@pytest.mark.parametrize("style", SAVED_BY_EDITORS)
def test_how_an_editor_saves_makes_no_difference(waiting, folder, style, amount):
    document = read_snapshot(folder)
    document["values"]["amount"] = amount
    snapshot_path(folder).write_bytes(SAVED_BY_EDITORS[style](document))
    assert repr(waiting.get_state(config()).values["note"]) == "{'z': 1.0, 'a': 'é'}"
    assert waiting.invoke(YES, config())["paid"] == [amount]
    assert sum(record["kind"] == "edit" for record in records(log_path(folder))) == (amount != 100)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"a": "é"', '"a": "é",', "line 21, column 15: trailing comma"),
        ('"amount": 100,', '"amount": 5, // less', "line 18, column 18: JSON has no comments"),
        ('"amount": 100,', '"amount": 5,\n"amount": 100,', 'line 19, column 1: duplicate key "amount"'),
        ('{\n  "$schema"', '```json\n{\n  "$schema"', "line 1, column 1: a Markdown code fence"),
        ('"amount": 100', '"amount": NaN', "line 18.*NaN is not a number"),
        ('"amount": 100', "'amount': 5", "line 18.*double quotes"),
        ('"amount": 100', '"amount": "\\ud83e"', "line 18.*surrogate"),
        ('"amount": 100', '"amount": {"$type": "decimal", "value": "12,50"}', r"values\.amount is not a valid"),
        ('"amount": 100', '"amount": 100, "branch:to:pay": null', "never re-routes"),
        ('"status": "interrupted"', '"status": "done"', 'status was changed, but only "values"'),
        ("Pay 100?", "Pay 5?", r"interrupts\[0\]\.value was changed"),
        ('"step": 0', '"step": "0"', "step is .0., but the schema wants an integer"),
        ('"values": {', '"amount": 5, "values": {', "amount is not a field"),
    ],
)
def test_a_faulty_edit_is_refused_with_its_place_and_cause(waiting, folder, old, new, said):
    replace_text(folder, old, new)
    assert_refused(folder, waiting, SchemaError, said)


def test_an_edited_message_must_still_be_one(file_saver, folder):
    graph = chat_graph(file_saver)
    graph.invoke({"messages": [("user", "hello")]}, config())
    replace_text(folder, '"content": "hello"', '"content": 5')
    assert_refused(folder, graph, SchemaError, r"values\.messages\[0\]\.content is 5")
    replace_text(folder, '"content": 5', '"content": "mended"')
    assert graph.invoke({"messages": [("user", "more")]}, config())["messages"][0].text == "mended"


def test_objects_and_large_values_can_be_edited(file_saver, folder):
    saved = put(file_saver, {"price": Cents(amount=1), "at": Point(1), "text": "x" * 20_000})
    replace_text(folder, '"amount": 100', '"amount": 250')
    file_saver.put_writes(saved, [("c", 1)], "task")
    values = latest_values(RepoSaver(folder))
    assert (values["price"].amount, values["at"], values["text"]) == (250, Point(1), "x" * 20_000)


def test_channels_can_be_added_and_removed(file_saver, folder):
    graph = approval_graph(file_saver)
    graph.invoke({"amount": 1, "paid": [7]}, config())
    document = read_snapshot(folder)
    document["values"] = {"amount": 1, "note": "new"}
    snapshot_path(folder).write_text(json.dumps(document))
    assert file_saver.get_tuple(config()).checkpoint["channel_versions"]["note"]
    assert graph.get_state(config()).values == {"amount": 1, "note": "new", "paid": []}
    assert graph.invoke(YES, config())["paid"] == [1]


@pytest.fixture
def siblings(file_saver):
    ran = []
    builder = StateGraph(Order).add_node("quick", lambda state: ran.append(1) or {"note": "quick"})
    builder.add_node("ask", lambda state: interrupt("?") and {"paid": [state["amount"]]})
    graph = builder.add_edge(START, "quick").add_edge(START, "ask").compile(checkpointer=file_saver)
    graph.invoke({"amount": 100, "note": "first"}, config())
    return graph, ran


def test_a_finished_sibling_survives_an_edit(siblings, folder):
    graph, ran = siblings
    edit_snapshot(folder, amount=5)
    assert (graph.invoke(YES, config()), ran) == ({"amount": 5, "note": "quick", "paid": [5]}, [1])


def test_an_edit_that_a_pending_write_would_bury_is_refused_whole(siblings, folder):
    edit_snapshot(folder, amount=5, note="mine")
    assert_refused(folder, siblings[0], ConflictError, r"values\.note would be lost, because 'quick' has already")


def test_an_edit_is_refused_while_a_subgraph_is_open(file_saver, folder):
    graph = line_graph(Order, file_saver, ("inner", approval_graph(None)))
    graph.invoke({"amount": 100}, config())
    edit_snapshot(folder, amount=5)
    assert_refused(folder, graph, ConflictError, "subgraph 'inner' is open")


def test_a_subgraph_that_starts_after_an_edit_gets_it(file_saver, folder):
    inner = line_graph(Order, None, ("pay", lambda state: {"paid": [state["amount"]]}))
    graph = line_graph(Order, file_saver, ("inner", inner), interrupt_before=["inner"])
    graph.invoke({"amount": 100}, config())
    file_saver.close()
    edit_snapshot(folder, amount=5)
    assert graph.invoke(None, config())["paid"] == [5]


def test_an_edit_of_a_tool_call_that_is_already_sent_is_refused(file_saver, folder):
    @tool
    def pay(amount: int) -> str:
        """Pay."""
        return f"{interrupt('?')}: paid {amount}"

    graph = create_agent(calls_then_answers(("pay", {"amount": 100})), [pay], checkpointer=file_saver)
    graph.invoke({"messages": [("user", "pay")]}, config())
    replace_text(folder, '"amount": 100', '"amount": 5')
    assert_refused(folder, graph, ConflictError, r"tool_calls\[0\]\.args\.amount would be lost.*Send to 'tools'")


def test_a_send_blocks_only_edits_of_what_it_copied(file_saver, folder):
    builder = StateGraph(Order).add_node("pay", lambda sent: interrupt("?") and {"paid": [sent["total"]]})
    builder.add_conditional_edges(START, lambda state: Send("pay", {"total": state["amount"]}))
    graph = builder.compile(checkpointer=file_saver)
    graph.invoke({"amount": 100, "note": "old"}, config())
    edit_snapshot(folder, amount=5)
    assert_refused(folder, graph, ConflictError, "holds a copy")
    edit_snapshot(folder, amount=100, note="new")
    assert graph.invoke(YES, config()) == {"amount": 100, "note": "new", "paid": [100]}


def test_a_delta_channel_is_read_only(file_saver, folder):
    graph = delta_graph(file_saver, 100)
    graph.invoke({"notes": ["a"]}, config())
    edit_snapshot(folder, notes=[])
    assert_refused(folder, graph, SchemaError, "read-only")


def test_an_edit_of_a_stale_snapshot_is_refused_but_a_stale_one_alone_is_harmless(waiting, folder):
    stale = snapshot_path(folder).read_bytes()
    waiting.invoke(YES, config())
    snapshot_path(folder).write_bytes(stale.replace(b"\n", b"\r\n"))
    assert waiting.get_state(config()).values["paid"] == [100]
    edit_snapshot(folder, amount=5)
    assert_refused(folder, waiting, ConflictError, "made on step 0.*step 2")


@pytest.mark.parametrize("text", ['"amount": 5', '"amount": 5,'])
def test_an_edit_made_while_the_graph_runs_stays_in_the_file(file_saver, folder, caplog, text):
    def meddle(state):
        file_saver.close()
        replace_text(folder, '"amount": 100', text)

    graph = line_graph(Order, file_saver, meddle, ("pay", lambda state: {"paid": [state["amount"]]}))
    with caplog.at_level(logging.WARNING):
        assert graph.invoke({"amount": 100}, config(), durability="sync")["paid"] == [100]
    file_saver.close()
    assert text in snapshot_path(folder).read_text()
    assert len(caplog.records) == 1 and "state.json" in caplog.text
    assert_refused(folder, graph, (ConflictError, SchemaError), "moved on|trailing comma")


def test_a_run_stops_if_an_edit_is_logged_behind_its_back(file_saver, folder):
    def meddle(state):
        if state["amount"] == 100:
            file_saver.close()
            edit_snapshot(folder, amount=5)
            RepoSaver(folder).prune(["t"])
        return {"paid": ["before"]}

    graph = line_graph(Order, file_saver, meddle, ("pay", lambda state: {"paid": [state["amount"]]}))
    with pytest.raises(ConflictError, match="edited while this run was going"):
        graph.invoke({"amount": 100}, config(), durability="sync")
    assert graph.invoke(None, config())["paid"] == ["before", 5]


def test_update_state_pruning_and_copying_keep_a_pending_edit(waiting, file_saver, folder):
    edit_snapshot(folder, amount=5)
    file_saver.copy_thread("t", "copy")
    edit_snapshot(folder, amount=6)
    file_saver.prune(["t"])
    assert waiting.get_state(config()).values["amount"] == 6
    edit_snapshot(folder, amount=7)
    waiting.update_state(config(), {"note": "x"})
    assert [waiting.get_state(config(name)).values["amount"] for name in ("copy", "t")] == [5, 7]


@pytest.mark.parametrize("name", ["runs", ".checkpoints"])
@pytest.mark.parametrize("text", ['"amount": 5,,', '"amount": 5, "branch:to:pay": null'])
def test_the_command_in_a_refusal_finds_the_store(tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    graph = approval_graph(RepoSaver(name))
    graph.invoke({"amount": 100}, config())
    replace_text(tmp_path / name, '"amount": 100', text)
    with pytest.raises(SchemaError) as raised:
        graph.invoke(YES, config())
    assert ("--store" in str(raised.value)) == (name == "runs")
    run_the_command_in(raised.value)
    assert graph.invoke(YES, config())["paid"] == [100]


def test_an_old_copy_of_the_same_step_is_refused_for_what_changed(waiting, folder):
    old = snapshot_path(folder).read_text()
    cli(folder, "edit", "t", "--set", "amount=2")
    snapshot_path(folder).write_text(old.replace('"amount": 100', '"amount": 3'))
    assert_refused(folder, waiting, ConflictError, "values were changed after this copy was made")
