"""What the ledger's tests share: a record of real effects, and one way to write a test for sync and async graphs."""

import asyncio
import functools
import inspect
import json
import operator
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import RetryPolicy

from ..support import ScriptedModel, calls_then_answers, config, line_graph

ASK = {"messages": [("user", "Refund order 17.")]}
REFUND = ("refund", {"amount": 5})
RETRY = RetryPolicy(initial_interval=0.001, jitter=False)


class State(TypedDict, total=False):
    value: Any
    results: Annotated[list, operator.add]


@dataclass(frozen=True)
class Effects:
    """The outside world. It is a file, so it outlives a killed process, and knows nothing of the ledger."""

    path: Path

    def add(self, effect):
        fd = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(fd, json.dumps(effect).encode() + b"\n")
        end = os.lseek(fd, 0, os.SEEK_CUR)
        os.close(fd)
        # By its own line, since another call may have added one meanwhile.
        return f"receipt {len(self.path.read_bytes()[:end].splitlines())}"

    @property
    def all(self):
        return [json.loads(line) for line in self.path.read_bytes().splitlines()] if self.path.exists() else []


@dataclass(frozen=True)
class Mode:
    is_async: bool

    def invoke(self, graph, inputs, cfg=None, **options):
        cfg = cfg or config()
        return (
            asyncio.run(graph.ainvoke(inputs, cfg, **options))
            if self.is_async
            else graph.invoke(inputs, cfg, **options)
        )

    def body(self, function):
        """A sync function, made async if this mode is."""
        if not self.is_async:
            return function

        @functools.wraps(function)
        async def body(*args, **kwargs):
            await asyncio.sleep(0)
            return function(*args, **kwargs)

        return body

    def node(self, function):
        """An async function that awaits only `done(...)`, made sync if this mode is."""
        if self.is_async:
            return function

        @functools.wraps(function)
        def node(*args, **kwargs):
            try:
                function(*args, **kwargs).send(None)
            except StopIteration as stop:
                return stop.value
            raise AssertionError("A sync node waited for the event loop.")

        return node

    def call(self, function, *args, **kwargs):
        """Call a guarded function outside any graph."""
        return asyncio.run(function(*args, **kwargs)) if self.is_async else function(*args, **kwargs)

    def graph(self, saver, *nodes, **options):
        return line_graph(State, saver, *[(node.__name__, self.node(node)) for node in nodes], **options)

    def retrying(self, saver, node):
        builder = StateGraph(State).add_node("node", self.node(node), retry_policy=RETRY)
        return builder.add_edge(START, "node").compile(checkpointer=saver)

    def run(self, runnable, inputs):
        return runnable.ainvoke(inputs) if self.is_async else runnable.invoke(inputs)


SYNC, ASYNC = Mode(False), Mode(True)


async def done(result):
    """What a call, a coroutine or a @task comes to."""
    if inspect.isawaitable(result):
        return await result
    return result.result() if hasattr(result, "add_done_callback") else result


class Fails:
    """Raises the first few times that it is called."""

    def __init__(self, times=1, error=ConnectionError):
        self.left, self.error = times, error

    def __call__(self):
        self.left -= 1
        if self.left >= 0:
            raise self.error("the line dropped")


def refund_function(effects, mode=SYNC, *, before=lambda: None, after=lambda: None):
    def refund(amount: int) -> str:
        """Pay money back."""
        before()
        receipt = effects.add(amount)
        after()
        return receipt

    return mode.body(refund)


def refund_tool(effects, mode=SYNC, **hooks):
    return tool(refund_function(effects, mode, **hooks))


def tool_loop(saver, tools, model=None, *, state=MessagesState, retry=None, interrupt_before=None, **node_options):
    """A model and one ToolNode, which runs all of a message's calls in a single task."""
    model = model or calls_then_answers(REFUND)
    builder = StateGraph(state)
    builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("tools", ToolNode(tools, **node_options), retry_policy=retry)
    builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return builder.compile(checkpointer=saver, interrupt_before=interrupt_before)


def asks_for(*calls):
    """A model that makes these (tool, args, id) calls, and then repeats the last result."""

    def script(messages):
        if messages[-1].type == "tool":
            return f"Done: {messages[-1].text}"
        return AIMessage("", tool_calls=[{"name": name, "args": args, "id": id} for name, args, id in calls])

    return ScriptedModel(script=script)


def before_tools(graph):
    """The config of the first checkpoint whose next step runs tools."""
    return [state for state in graph.get_state_history(config()) if "tools" in state.next][-1].config


def statuses(saver, thread_id=None):
    return [call.status for call in saver.ledger.calls(thread_id)]
