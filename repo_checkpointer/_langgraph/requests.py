"""The model's tool call that a task is serving, as the graph's state has it. Its id may be empty, or not its alone."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, ToolCall, ToolMessage
from langchain_core.messages.tool import ToolOutputMixin

from .._core.json import digest
from .._core.process import cached_property
from .._threads.channels import TOOL_CALL_WITH_STATE
from .tool_runs import ToolRun


@dataclass(eq=False)
class ToolRequest:
    """One call in the newest message of the model in some channel."""

    channel: str
    message_id: str | None
    repeats: int
    """How many earlier messages have that id, as when a cached reply comes twice."""
    answers: int
    """How many messages answer its id already."""
    has_own_id: bool
    calls: Sequence[ToolCall]
    """All that the task serves: the message's calls, or the one that a `Send` gave it."""
    positions: list[int]
    """Where among those it may be. There are several only for identical calls with one id."""
    position: int = field(init=False, default=0)

    @property
    def tool(self) -> str:
        return self.calls[self.position]["name"]

    @property
    def name(self) -> str:
        """What tells it from the other calls in its message, also once a person has removed some."""
        return str(self.calls[self.position]["id"]) if self.has_own_id else self.names[self.position]

    @cached_property
    def names(self) -> list[str]:
        """The `name` of each of `calls`."""
        ids = Counter(call["id"] for call in self.calls)
        seen: Counter[str] = Counter()
        names = []
        for call in self.calls:
            if self.has_own_id and ids[call["id"]] == 1:
                names.append(str(call["id"]))
                continue
            content = digest(ascii((call["name"], _in_order(call["args"]))).encode())
            names.append(f"{call['id']}/{content}/{seen[content]}")
            seen[content] += 1
        return names


def find_request(
    channels: Iterable[tuple[str, Any]], call_id: str, run: ToolRun | None, task_input: Any
) -> ToolRequest | None:
    """The request with an id. Of several channels that have one, the one that fits the running tool counts."""
    found = [
        request
        for channel, value in channels
        if isinstance(value, list | tuple)
        for request in _request_in(channel, value, call_id, run, task_input)
    ]
    return min(
        found, key=lambda request: (_misfit(request.calls[request.position], run), request.answers), default=None
    )


def last_said(channels: Iterable[tuple[str, Any]]) -> str:
    """What tells the user's last message in a graph's state from any other. Empty if there is none."""
    marks = []
    for _, value in channels:
        if isinstance(value, list | tuple) and value and _role(value[-1]):
            for position in reversed(range(len(value))):
                message = value[position]
                if _role(message) in ("human", "user") and not _is_summary(message):
                    marks.append(getattr(message, "id", None) or position)
                    break
    return digest(ascii(marks).encode()) if marks else ""


def spoke_after(channels: Iterable[tuple[str, Any]], call_id: object) -> bool:
    """Whether a user has spoken since the newest answer to a call."""
    for _, value in channels:
        spoke = False
        for message in reversed(value) if isinstance(value, list | tuple) else ():
            if isinstance(message, ToolMessage) and message.tool_call_id == call_id:
                return spoke
            spoke = spoke or isinstance(message, HumanMessage)
    return False


def was_answered(channels: Iterable[tuple[str, Any]], call_id: object, result: Any) -> bool:
    """Whether the newest answer to a call is this result.

    Only the content tells, since a middleware may pass on an error in any words and with any status.
    """
    for _, value in channels:
        for message in reversed(value) if isinstance(value, list | tuple) else ():
            if isinstance(message, ToolMessage) and message.tool_call_id == call_id:
                return message.content in _contents_for(result)
    return False


def _contents_for(result: Any) -> list[Any]:
    """Each content that LangChain may give the message which has a tool's result."""
    contents = list(_message_contents(result))
    # A pair may be the content and an artifact.
    for value in (result, result[0]) if type(result) is tuple and len(result) == 2 else (result,):
        contents.append(value if isinstance(value, str | list) else str(value))
        with suppress(TypeError, ValueError):
            contents.append(json.dumps(value, ensure_ascii=False))
    return [*contents, str(result)]


def _message_contents(value: Any) -> Iterator[Any]:
    """The contents of the messages that a tool made itself, alone or in a `Command`."""
    if _role(value) == "tool" and type(value) is not tuple:
        yield value.get("content") if type(value) is dict else getattr(value, "content", None)
    elif isinstance(value, ToolOutputMixin):
        yield from _message_contents(getattr(value, "update", None))
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _message_contents(item)


def _request_in(
    channel: str, conversation: Sequence[Any], call_id: str, run: ToolRun | None, task_input: Any
) -> Iterator[ToolRequest]:
    answers = 0
    newest_first = reversed(conversation)
    for message in newest_first:
        if isinstance(message, AIMessage):
            break
        if isinstance(message, ToolMessage) and message.tool_call_id == call_id:
            answers += 1
    else:
        return
    with_id = sum(call["id"] == call_id for call in message.tool_calls)
    calls = _sent_calls(task_input) or message.tool_calls
    positions = [position for position, call in enumerate(calls) if call["id"] == call_id]
    if not with_id or not positions or (len(positions) > 1 and run is None):
        return
    best = min(_misfit(calls[position], run) for position in positions)
    request = ToolRequest(
        channel=channel,
        message_id=message.id,
        repeats=sum(getattr(older, "id", None) == message.id for older in newest_first),
        answers=answers,
        has_own_id=bool(call_id) and with_id == 1,
        calls=calls,
        positions=[position for position in positions if _misfit(calls[position], run) == best],
    )
    request.position = request.positions[0]
    yield request


def _sent_calls(task_input: Any) -> list[ToolCall]:
    """The calls in a task's input, if it was sent some calls and not the state."""
    if type(task_input) is dict and TOOL_CALL_WITH_STATE.items() <= task_input.items():
        return [task_input["tool_call"]]
    if type(task_input) is list and all(type(item) is dict and item.get("type") == "tool_call" for item in task_input):
        return task_input
    return []


def _misfit(call: ToolCall, run: ToolRun | None) -> tuple[bool, int]:
    """How far a call is from what a tool was given. A middleware may have changed some of it."""
    if run is None:
        return False, 0
    given, asked = run.inputs or {}, call["args"]
    differing = sum(name not in given or name not in asked or given[name] != asked[name] for name in {*given, *asked})
    return call["name"] != run.name, differing


def _in_order(value: Any) -> Any:
    return sorted((str(key), _in_order(item)) for key, item in value.items()) if type(value) is dict else value


def _role(message: Any) -> str | None:
    """Who wrote a message, in any of the forms that LangChain takes."""
    if isinstance(message, AIMessage | HumanMessage | ToolMessage):
        return message.type
    if type(message) is dict:
        role = message.get("role")
    else:
        role = message[0] if type(message) is tuple and len(message) == 2 else getattr(message, "type", None)
    return role if type(role) is str else None


def _is_summary(message: Any) -> bool:
    """A middleware's summary of the conversation is written as a user's message."""
    return "lc_source" in getattr(message, "additional_kwargs", ())
