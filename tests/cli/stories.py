"""Real runs that leave a thread in each of the ways that a person may find it."""

import json
import operator
from contextlib import suppress
from typing import Annotated, Any, TypedDict

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ChatMessage
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Command, interrupt

from tests.support import Order, approval_graph, calls_then_answers, chat_graph, cli, config, line_graph

HOSTILE = (
    "\x1b[31m\x1b]0;title\x07[bold red]x[/] :smile: \u202e\r\x9b"
    '</pre></title><script>document.title="hacked"</script><img src=x onerror=document.title="hacked">'
    "\"'><b id=injected>{{ 7*7 }}"
)


def finished(saver, thread_id="chat", turns=2):
    graph = chat_graph(saver)
    for turn in range(turns):
        graph.invoke({"messages": [("user", f"question {turn}")]}, config(thread_id))
    return graph


def interrupted(saver, thread_id="order", **values):
    graph = approval_graph(saver)
    graph.invoke({"amount": 100, **values}, config(thread_id))
    return graph


def failed(saver, thread_id="broken", message="no such customer"):
    def charge(state):
        raise LookupError(message)

    with suppress(LookupError):
        line_graph(Order, saver, charge).invoke({"amount": 5}, config(thread_id))


def paused(saver, thread_id="paused"):
    graph = line_graph(Order, saver, ("ship", lambda state: {"note": "shipped"}), interrupt_before=["ship"])
    graph.invoke({"amount": 1}, config(thread_id))


def in_doubt(saver, thread_id="refund", order_id="A-17", **options):
    """The first refund times out. Returns the agent, and the list of the times that the tool ran."""
    effects = []

    @saver.ledger.once(**options)
    @tool
    def refund(order_id: str, amount: int) -> str:
        """Pay a customer back."""
        effects.append(order_id)
        if len(effects) == 1:
            raise TimeoutError("the bank did not answer")
        return "refunded"

    model = calls_then_answers(("refund", {"order_id": order_id, "amount": 100}))
    agent = create_agent(model, [refund], checkpointer=saver)
    with suppress(TimeoutError):
        agent.invoke({"messages": [("user", "Please refund my order.")]}, config(thread_id))
    return agent, effects


class Review(TypedDict, total=False):
    draft: Any
    notes: Annotated[list, operator.add]


def in_subgraph(saver, thread_id="nested"):
    inner = line_graph(
        Review,
        None,
        ("write", lambda state: {"draft": "inner draft"}),
        ("sign", lambda state: {"notes": [interrupt("Sign it?")]}),
    )
    graph = StateGraph(Review).add_node("legal", inner).add_edge(START, "legal").compile(checkpointer=saver)
    graph.invoke({"draft": "outer draft"}, config(thread_id))
    return graph


def forked(saver, thread_id="fork"):
    """Steps 1 and 2 exist twice: the latest branch has the amount 7."""
    nodes = ("double", lambda state: {"amount": state["amount"] * 2}), ("pay", lambda s: {"paid": [s["amount"]]})
    graph = line_graph(Order, saver, *nodes)
    graph.invoke({"amount": 1}, config(thread_id))
    start = next(state for state in graph.get_state_history(config(thread_id)) if state.metadata["step"] == 0)
    graph.invoke(None, graph.update_state(start.config, {"amount": 7}, as_node="double"))
    return graph


def deep(saver, thread_id="deep"):
    from deepagents import create_deep_agent

    model = calls_then_answers(("write_file", {"file_path": "/plan.md", "content": "1. Call Ada"}))
    agent = create_deep_agent(model, checkpointer=saver)
    agent.invoke({"messages": [{"role": "user", "content": "Make a plan."}]}, config(thread_id))
    return agent


def hostile(saver):
    """The thread HOSTILE has it as a key, a value, a message, a node, a question, an error and a call."""
    State = TypedDict("State", {"messages": Annotated[list, add_messages], HOSTILE: Any})

    @saver.ledger.once(name=HOSTILE)
    def send(text):
        raise RuntimeError(HOSTILE)

    def talk(state):
        reply = AIMessage(HOSTILE, name=HOSTILE, tool_calls=[{"name": HOSTILE, "args": {HOSTILE: HOSTILE}, "id": "1"}])
        return {HOSTILE: {HOSTILE: HOSTILE}, "messages": [reply, ChatMessage(HOSTILE, role=HOSTILE)]}

    node = HOSTILE.replace(":", "")
    graph = line_graph(State, saver, (node, talk), ("ask", lambda s: interrupt(HOSTILE) and send(HOSTILE)))
    graph.invoke({"messages": [("user", HOSTILE)]}, config(HOSTILE))
    with suppress(RuntimeError):
        graph.invoke(Command(resume=True), config(HOSTILE))
    graph.invoke({"messages": [("user", HOSTILE)]}, config("asks"))


def tell_all(saver):
    for story in (finished, interrupted, failed, paused, in_doubt, in_subgraph, forked):
        story(saver)


def out(location, *args, **options):
    """What a command that succeeds prints."""
    result = cli(location, *args, **options)
    assert result.exit_code == 0, result.output
    return result.stdout


def data(location, *args):
    return json.loads(out(location, *args, "--json"))


def error(location, *args, **options):
    """What a command that fails prints on standard error."""
    result = cli(location, *args, **options)
    assert result.exit_code != 0, result.output
    return result.stderr


def squeezed(text):
    """Its lines, without the spaces that align them."""
    return [" ".join(line.split()) for line in text.splitlines()]
