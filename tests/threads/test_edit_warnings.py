"""Edits that a saver cannot be sure of: it refuses what it can tell is lost, and speaks up about the rest."""

from dataclasses import dataclass

import pytest
from langchain.agents import AgentState, create_agent
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

from repo_checkpointer import ConflictError, MissingError, RepoSaver, SchemaError
from tests.cli.stories import error, out, squeezed
from tests.support import Order, approval_graph, calls_then_answers, config, edit_snapshot, latest_values, put
from tests.threads.test_edits import YES, assert_refused, replace_text, run_the_command_in


def sending(saver, args):
    builder = StateGraph(Order).add_node("pay", lambda sent: interrupt("?") and {"paid": [sent]})
    builder.add_conditional_edges(START, lambda state: [Send("pay", arg) for arg in args(state)])
    graph = builder.compile(checkpointer=saver)
    graph.invoke({"amount": 100, "note": ["ann", "bob"]}, config())
    return graph


def in_cents(state):
    return [{"cents": state["amount"] * 100}]


@pytest.mark.parametrize(
    ("args", "edit"),
    [
        (lambda state: [f"Refund {state['amount']} EUR"], {"amount": 5}),
        (lambda state: [{"prompt": f"Greet {state['note'][0]}."}], {"note": ["cy", "bob"]}),
        (lambda state: [{"to": name} for name in state["note"]], {"note": ["ann", "bob", "cy"]}),
    ],
)
def test_an_edit_of_what_a_send_quotes_or_fanned_out_is_refused(file_saver, folder, args, edit):
    graph = sending(file_saver, args)
    edit_snapshot(folder, **edit)
    assert_refused(folder, graph, ConflictError, "Send to 'pay' holds a copy")


def test_the_command_says_that_an_edit_misses_a_send_and_its_advice_works(saver, location):
    graph = sending(saver, in_cents)
    assert "Note: The edit does not reach the pending Send to 'pay'" in out(location, "edit", "t", "--set=amount=5")
    assert 'pay {"cents": 10000}' in squeezed(out(location, "show", "t"))
    graph.update_state(config(), {"amount": 5}, as_node=START)
    assert graph.invoke(YES, config())["paid"] == [{"cents": 500}]


def test_an_edit_in_the_file_that_misses_a_send_is_warned_of_before_the_node_runs(file_saver, folder, caplog):
    graph = sending(file_saver, in_cents)
    edit_snapshot(folder, amount=5)
    assert "does not reach the pending Send" in out(folder, "show", "t")
    graph.get_state(config())
    assert "does not reach the pending Send to 'pay'" in caplog.text


def test_the_send_of_a_finished_task_counts_too(file_saver, folder):
    builder = StateGraph(Order).add_node("pay", lambda sent: None).add_node("ask", lambda state: interrupt("?"))
    builder.add_node("plan", lambda state: Command(goto=Send("pay", in_cents(state))))
    graph = builder.add_edge(START, "plan").add_edge(START, "ask").compile(checkpointer=file_saver)
    graph.invoke({"amount": 100}, config())
    assert "does not reach a Send from 'plan'" in out(folder, "edit", "t", "--set=amount=5")


def test_an_agents_tool_calls_leave_the_rest_of_its_state_free_to_edit(file_saver, folder):
    class State(AgentState):
        tags: list

    @tool
    def pay(memo: str) -> str:
        """Pay."""
        return interrupt("?")

    model = calls_then_answers(("pay", {"memo": "the lamp"}), ("pay", {"memo": "the desk"}))
    agent = create_agent(model, [pay], state_schema=State, checkpointer=file_saver)
    agent.invoke({"messages": [("user", "lamp")], "tags": ["pay"]}, config())
    assert "Send" not in out(folder, "edit", "t", "--set=messages[0].content=sofa", "--set=tags[1]=late")
    call = '{"name": "pay", "args": {"memo": "more"}, "id": "3", "type": "tool_call"}'
    assert "would be lost" in error(folder, "edit", "t", f"--set=messages[1].tool_calls[2]={call}")


@pytest.mark.parametrize("take_in", [lambda graph: graph.get_state(config()), lambda g: g.checkpointer.prune(["t"])])
def test_a_changed_type_in_the_file_is_warned_of_once(file_saver, folder, caplog, take_in):
    graph = approval_graph(file_saver)
    graph.invoke({"amount": 100}, config())
    edit_snapshot(folder, amount="12,50")
    take_in(graph)
    assert graph.invoke(YES, config())["paid"] == ["12,50"]
    [record] = caplog.records
    assert "state.json" in record.message and "amount was a number, and is now text" in record.message


def test_a_plain_edit_is_taken_without_a_warning(file_saver, folder, caplog):
    graph = approval_graph(file_saver)
    graph.invoke({"amount": 100, "note": [{"a": 1}, 2]}, config())
    edit_snapshot(folder, amount=5, note=[2])
    assert (graph.invoke(YES, config())["paid"], caplog.text) == ([5], "")


class Model(BaseModel):
    name: str
    qty: int


@dataclass
class Data:
    name: str
    qty: int


@pytest.mark.parametrize("cls", [Model, Data])
@pytest.mark.parametrize(
    ("option", "note"),
    [("--set=note[0].qtty=3", "note[0].qtty is a new field"), ("--unset=note[0].qty", "note[0].qty is missing")],
)
def test_a_field_that_breaks_its_class_is_pointed_out_and_the_error_undoes_it(file_saver, folder, cls, option, note):
    graph = approval_graph(file_saver)
    graph.invoke({"amount": 100, "note": [cls(name="a", qty=1)]}, config())
    text = out(folder, "edit", "t", option)
    assert note in text and ("Did you mean 'qty'?" in text) == ("qtty" in option)
    out(folder, "edit", "t", "--set=amount=5")
    with pytest.raises(SchemaError, match=r"values\.note\[0\] .* comes from the edit on line \d") as raised:
        graph.invoke(YES, config())
    assert "migrate" not in str(raised.value)
    assert "field" not in run_the_command_in(raised.value)
    assert graph.get_state(config()).values["note"] == [cls(name="a", qty=1)]
    assert graph.invoke(YES, config())["paid"] == [5]


def test_an_edit_too_long_to_undo_in_a_line_points_to_the_log(file_saver, folder):
    put(file_saver, {"item": Data("long " * 200, 1)})
    out(folder, "edit", "t", "--unset=item.name")
    with pytest.raises(SchemaError, match=r"log t\nMend it with: .* edit t$"):
        latest_values(file_saver)


def test_a_mistyped_field_in_the_file_is_refused_as_an_edit(file_saver, folder):
    graph = approval_graph(file_saver)
    graph.invoke({"amount": 100, "note": Model(name="a", qty=1)}, config())
    replace_text(folder, '"qty"', '"qtty"')
    assert_refused(folder, graph, SchemaError, r"has a field 'qtty' that \S+ lacks\.\nMend the file")


@pytest.mark.parametrize("logged", [False, True])
def test_an_edit_is_not_blamed_for_a_class_that_has_changed(file_saver, folder, monkeypatch, logged):
    put(file_saver, {"item": Data("a", 1)})
    replace_text(folder, '"name": "a"', '"name": "b"')
    if logged:
        out(folder, "edit", "t", "--set=item.name=c")
    monkeypatch.delitem(Data.__dataclass_fields__, "qty")
    with pytest.raises(MissingError, match="migrate the value"):
        latest_values(RepoSaver(folder))


def test_a_note_has_the_path_that_the_change_has(file_saver, folder):
    put(file_saver, {"item": Model(name="a", qty=1)})
    assert "Note: item.qty was a number, and is now text." in out(folder, "edit", "t", "--set=item.qty=many")
