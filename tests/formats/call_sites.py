"""Graphs that stop just before the code that a test gives them, for test_call_keys.py.

A call's keys depend on the ids of checkpoints and tasks, which are random. So each graph was run up to its stop once,
by write_samples.py, and the tests resume those threads. The names of the nodes are part of the keys: keep them.
"""

import operator
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.func import entrypoint
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Send, interrupt

from tests.support import ScriptedModel, config, line_graph


class Chat(TypedDict):
    messages: Annotated[list, operator.add]  # Unlike add_messages, this keeps two messages with one id.


def request(name="email", message_id="message-1", call_id="call-1"):
    """A model's reply that calls one tool."""
    return AIMessage("", id=message_id, tool_calls=[{"name": name, "args": {"to": "ann"}, "id": call_id}])


def as_node(act):
    def node(state):
        act()

    return node


def node_graph(saver, act):
    return line_graph(Chat, saver, ("act", as_node(act)), interrupt_before=["act"])


def subgraph_graph(saver, act):
    return line_graph(Chat, saver, ("inner", node_graph(None, act)))


def two_subgraphs_graph(saver, act):
    return line_graph(Chat, saver, ("middle", subgraph_graph(None, act)))


def fan_out_graph(saver, act):
    builder = StateGraph(Chat).add_node("act", as_node(act))
    builder.add_conditional_edges(START, lambda state: [Send("act", {}), Send("act", {})])
    return builder.compile(checkpointer=saver, interrupt_before=["act"])


def entrypoint_graph(saver, act):
    @entrypoint(checkpointer=saver)
    def workflow(state):
        interrupt("Go on?")
        act()

    return workflow


def tools_graph(saver, tools):
    """`tools` is a list of tools, or a node of your own."""
    node = ToolNode(tools) if isinstance(tools, list) else tools
    return line_graph(Chat, saver, ("tools", node), interrupt_before=["tools"])


def agent_graph(saver, tools, reply=None):
    def script(messages):
        return "Done" if isinstance(messages[-1], ToolMessage) else reply or request()

    return create_agent(ScriptedModel(script=script), tools, checkpointer=saver, interrupt_before=["tools"])


def subagent_graph(saver, tools):
    subagent = agent_graph(None, tools)

    @tool
    def delegate(to: str) -> str:
        """Have another agent write to someone."""
        return subagent.invoke({"messages": [("user", to)]})["messages"][-1].text

    return line_graph(Chat, saver, ("tools", ToolNode([delegate])))


def write_threads(saver):
    """Run each graph up to its stop."""

    @tool
    def email(to: str) -> str:
        """Write to someone."""
        raise AssertionError("The graph did not stop before its tools.")

    answer = ToolMessage("sent", tool_call_id="call-1", id="answer-1")
    threads = {
        "node": (node_graph(saver, None), []),
        "subgraph": (subgraph_graph(saver, None), []),
        "two-subgraphs": (two_subgraphs_graph(saver, None), []),
        "fan-out": (fan_out_graph(saver, None), []),
        "entrypoint": (entrypoint_graph(saver, None), []),
        "agent": (agent_graph(saver, [email]), [("user", "Write to Ann")]),
        "subagent": (subagent_graph(saver, [email]), [request("delegate", "message-0", "call-0")]),
        "request": (tools_graph(saver, [email]), [request()]),
        "request-without-id": (tools_graph(saver, [email]), [request(message_id=None)]),
        "repeated-request": (tools_graph(saver, [email]), [request(), answer, request()]),
        "answered-request": (tools_graph(saver, [email]), [request(), answer]),
    }
    for thread_id, (graph, messages) in threads.items():
        graph.invoke({"messages": messages}, config(thread_id))
