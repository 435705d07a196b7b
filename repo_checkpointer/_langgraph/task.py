"""The graph's task that a guarded call runs in, and the model's request that it serves, whatever saves the graph."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, HumanMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig

from . import compat
from .tools import serving


class Request(NamedTuple):
    """A model's tool call, as the graph's state has it."""

    channel: str
    conversation: Sequence[Any]
    message_id: str | None
    repeats: int
    """How many earlier messages have that id, as when a cached reply comes twice."""
    call_id: str
    tool: str
    answers: int
    """How many messages answer it already."""
    before: list[ToolCall]
    after: list[ToolCall]
    """With `before`, the other calls in its message."""

    def was_put_aside(self, call_id: object) -> bool:
        """Whether a person has spoken since the newest answer to another call."""
        spoke = False
        for message in reversed(self.conversation):
            if isinstance(message, ToolMessage) and message.tool_call_id == call_id:
                return spoke
            spoke = spoke or isinstance(message, HumanMessage)
        return False


class OuterCall(NamedTuple):
    """The innermost guarded call whose body is running."""

    id: str
    ns: str | None
    """The namespace of its task, if it has one."""
    notes: dict[Hashable, Any]
    """Where the calls that it makes itself are counted."""


class GraphTask:
    """One attempt at a node or a `@task`, as a guarded call inside it sees it.

    Attributes:
        execution: Tells this attempt at the task from any other.
        is_inside: Whether the body of `outer` makes the call, with no task between them.
        notes: What the calls in one place share, such as their counts. It is `run_notes`, unless `is_inside`.
    """

    def __init__(
        self,
        config: RunnableConfig,
        execution: tuple[Hashable, ...],
        outer: OuterCall | None,
        run_notes: dict[Hashable, Any],
    ) -> None:
        self.config = config
        self.configurable = config["configurable"]
        self.ns: str = self.configurable["checkpoint_ns"]
        self.execution = execution
        self.outer = outer
        self.is_inside = outer is not None and outer.ns == self.ns
        self.notes = outer.notes if outer and self.is_inside else run_notes
        self.serving = serving(config)
        self.tool_call_id = self.serving.call_id
        self.request = self._find_request(str(self.tool_call_id)) if self.tool_call_id else None

    def _find_request(self, call_id: str) -> Request | None:
        for channel, value in compat.channel_values(self.configurable):
            request = _request_in(channel, value, call_id) if isinstance(value, list | tuple) else None
            if request:
                return request
        return None


def _request_in(channel: str, conversation: Sequence[Any], call_id: str) -> Request | None:
    """The tool call with an id, if the newest `AIMessage` in a channel has exactly one such."""
    answers = 0
    newest_first = reversed(conversation)
    for message in newest_first:
        if isinstance(message, AIMessage):
            break
        if isinstance(message, ToolMessage) and message.tool_call_id == call_id:
            answers += 1
    else:
        return None
    calls = message.tool_calls
    positions = [position for position, call in enumerate(calls) if call["id"] == call_id]
    if len(positions) != 1:
        return None
    [position] = positions
    return Request(
        channel=channel,
        conversation=conversation,
        message_id=message.id,
        repeats=sum(getattr(older, "id", None) == message.id for older in newest_first),
        call_id=call_id,
        tool=calls[position]["name"],
        answers=answers,
        before=calls[:position],
        after=calls[position + 1 :],
    )


def node_names(ns: str) -> str:
    """A namespace without its task ids and counters."""
    return "|".join(part.partition(":")[0] for part in ns.split("|") if not part.isdigit())


def task_of(ns: str) -> str:
    """The namespace of the task that started a subgraph."""
    return re.sub(r"(\|\d+)+$", "", ns)
