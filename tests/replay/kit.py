"""What the tests of replay share: a model and tools that count their real calls, and small graphs."""

import json
from importlib.metadata import version
from itertools import pairwise
from typing import Any

from langchain_core.messages import AIMessageChunk, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph import START, StateGraph

from tests.support import ScriptedModel

REPLACES_MIDDLEWARE = not version("deepagents").startswith("0.6.")
"""Before 0.7, a deep agent always has a list of todos, and refuses a second middleware of one name."""
REAL: list[str] = []
"""What has really happened: each call of a model, a tool or a guarded function."""


class Model(ScriptedModel):
    """Like a provider's, it is sent its tools' schemas, streams, and is never cached."""

    cache: Any = False

    def bind_tools(self, tools, **options):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages, stop=None, run_manager=None, **options):
        REAL.append("model")
        return super()._generate(messages)

    def _stream(self, messages, stop=None, run_manager=None, **options):
        reply = self._generate(messages).generations[0].message
        calls = [call | {"args": json.dumps(call["args"]), "index": i} for i, call in enumerate(reply.tool_calls)]
        chunks = [{key: call[key] for key in ("name", "args", "id", "index")} for call in calls]
        yield ChatGenerationChunk(message=AIMessageChunk(reply.text[:2], tool_call_chunks=chunks))
        yield ChatGenerationChunk(message=AIMessageChunk(reply.text[2:]))


def obeying():
    """A model that makes the calls which the user's message lists, a round at a time, and then repeats the result."""

    def script(messages):
        turn = max(i for i, message in enumerate(messages) if isinstance(message, HumanMessage))
        rounds = json.loads(messages[turn].text) if messages[turn].text.startswith("[") else []
        done = sum(message.type == "ai" for message in messages[turn:])
        if done < len(rounds):
            return [tuple(call) for call in rounds[done]]
        return f"Done: {messages[-1].text}" if isinstance(messages[-1], ToolMessage) else f"Reply {len(REAL)}"

    return Model(script=script)


def orders(*rounds):
    """The text that makes `obeying` call tools. A round is one (tool, args), or a list of them."""
    return json.dumps([calls if isinstance(calls, list) else [calls] for calls in rounds])


def ask(*rounds):
    return {"messages": [("user", orders(*rounds) if rounds else "Hello")]}


@tool
def look_up(order: str) -> str:
    """Find an order."""
    REAL.append("look_up")
    return f"{order} costs {len(REAL)}"


def refund_tool(ledger, **options):
    @ledger.once(**options)
    @tool
    def refund(order: str, amount: int) -> str:
        """Pay money back."""
        REAL.append("refund")
        return f"Refund {len(REAL)} of {amount}"

    return refund


def chain(state, saver=None, compiled=None, **nodes):
    """A graph that runs these nodes in a row."""
    builder = StateGraph(state)
    for name, node in nodes.items():
        builder.add_node(name, node)
    for source, target in pairwise([START, *nodes]):
        builder.add_edge(source, target)
    return builder.compile(checkpointer=saver, **compiled or {})


def differences(saver, graph, thread_id="t", **options):
    """Replay a thread, in which nothing real may happen."""
    before = list(REAL)
    result = saver.threads.replay(graph, thread_id, **options)
    assert before == REAL
    return result.differences


def first(saver, graph, thread_id="t", **options):
    """The node, the path and the two values of the first difference."""
    found = differences(saver, graph, thread_id, **options)[0]
    return found.node, found.path, found.recorded, found.happened
