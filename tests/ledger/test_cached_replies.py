"""A cached reply has the same ids each time, and is a new request all the same."""

import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES, add_messages
from langgraph.prebuilt import ToolNode

from repo_checkpointer import RepoSaver

from ..support import ScriptedModel, config, line_graph
from .support import ASK, Fails, State, before_tools, refund_tool, tool_loop

REPLY = AIMessage("", id="cached", tool_calls=[{"name": "refund", "args": {"amount": 5}, "id": "call_0"}])
MODEL = ScriptedModel(script=lambda messages: "Done" if isinstance(messages[-1], ToolMessage) else REPLY.model_copy())


class Appending(TypedDict):
    messages: Annotated[list, operator.add]


def add_batches(messages, batches):
    for batch in batches:
        messages = add_messages(messages, batch)
    return messages


class Delta(TypedDict):
    messages: Annotated[list, DeltaChannel(add_batches)]


@pytest.fixture(params=["clear", "encrypted"])
def saver(request, folder):
    serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16) if request.param == "encrypted" else None
    with RepoSaver(folder, serde=serde) as saver:
        yield saver


def test_in_a_history_that_holds_the_first(saver, effects):
    graph = tool_loop(saver, [saver.ledger.once(refund_tool(effects))], MODEL, state=Appending)
    for _ in range(2):
        graph.invoke({"messages": [HumanMessage("Again.")]}, config())
    assert effects.all == [5, 5]


@pytest.mark.parametrize("state", [MessagesState, Delta])
def test_in_turns_that_clear_the_history_and_time_travel_finds_each_turns_own(saver, effects, state):
    graph = tool_loop(saver, [saver.ledger.once(refund_tool(effects))], MODEL, state=state)
    for _ in range(3):
        graph.invoke({"messages": [RemoveMessage(id=REMOVE_ALL_MESSAGES), HumanMessage("Again.")]}, config())
    steps = [snapshot.config for snapshot in graph.get_state_history(config()) if "tools" in snapshot.next]
    assert [graph.invoke(None, step)["messages"][-2].text for step in steps] == ["receipt 3", "receipt 2", "receipt 1"]
    assert effects.all == [5] * 3


@pytest.mark.parametrize(("checkpointer", "steps"), [(None, "ab"), (False, "a")])
def test_in_a_subagent_that_starts_anew(saver, effects, checkpointer, steps):
    agent = tool_loop(checkpointer, [saver.ledger.once(refund_tool(effects))], MODEL)
    graph = line_graph(State, saver, *[(name, lambda _: agent.invoke(ASK) and {}) for name in steps])
    for _ in range(2):
        graph.invoke({}, config())
    assert effects.all == [5] * 2 * len(steps)


@pytest.mark.parametrize("state", [MessagesState, Delta])
def test_but_a_request_that_a_new_turn_finds_unanswered_is_the_old_one(saver, effects, state):
    tools, fails = ToolNode([saver.ledger.once(refund_tool(effects))]), Fails()
    builder = StateGraph(state).add_node("check", lambda _: {}).add_edge(START, "check").add_edge("check", "tools")
    graph = builder.add_node("tools", lambda state: (tools.invoke(state), fails())[0]).compile(checkpointer=saver)
    with pytest.raises(ConnectionError):
        graph.invoke({"messages": [REPLY]}, config())
    assert (graph.invoke({"messages": []}, config())["messages"][-1].text, effects.all) == ("receipt 1", [5])


@pytest.mark.parametrize("state", [MessagesState, Delta])
def test_and_so_is_one_that_is_handed_to_a_subgraph_again(saver, effects, state):
    review = ("review", lambda state: {"messages": state["messages"][-1:]})
    tools = line_graph(state, None, review, ("run", ToolNode([saver.ledger.once(refund_tool(effects))])))
    graph = line_graph(state, saver, ("model", lambda _: {"messages": [REPLY]}), ("tools", tools))
    graph.invoke(ASK, config())
    assert (graph.invoke(None, before_tools(graph))["messages"][-1].text, effects.all) == ("receipt 1", [5])
