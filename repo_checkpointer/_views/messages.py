"""Reading stored values as a conversation, in whichever form LangGraph accepts a message."""

from __future__ import annotations

from contextlib import suppress
from typing import NotRequired, TypedDict

from .._core.json import BAD_JSON, Json, Record, loads, tag_of
from .._core.tags import plain
from .._core.text import inline
from .._threads.reducers import is_text

# LangChain's word for each role that we know.
_ROLES = {"user": "human", "assistant": "ai"} | {
    role: role for role in ("human", "ai", "system", "developer", "tool", "function", "remove")
}


class ToolCallView(TypedDict):
    """A tool call that a model asked for."""

    name: str
    args: Json
    id: Json


class MessageView(TypedDict):
    """A message in one shape, whatever its stored form. The role `remove` asks to drop the message with that `id`."""

    role: str
    text: str
    tool_calls: list[ToolCallView]
    name: NotRequired[str]
    id: NotRequired[str]
    tool_call_id: NotRequired[str]
    status: NotRequired[str]


def as_message(stored: Json, channel: str = "") -> MessageView | None:
    """Read a LangChain message, a dict with a role, or a (role, text) tuple. `None` for anything else."""
    if type(stored) not in (dict, list):
        return None
    value = plain(stored)
    # A pair that is a mere list could be any data, so there the channel's name must vouch for it.
    if type(value) is list and len(value) == 2 and (tag_of(stored) == "tuple" or "messages" in channel):
        value = {"role": value[0], "content": value[1]}
    if type(value) is not dict:
        return None
    role = _role(value)
    has_body = "content" in value or "tool_calls" in value
    if not role or not (has_body or role == "remove"):
        return None
    calls = [*_items(value.get("tool_calls")), *_items(value.get("invalid_tool_calls"))]
    message: MessageView = {
        "role": role,
        "text": _text(value.get("content"), has_calls=bool(calls)),
        "tool_calls": [_tool_call(call) for call in calls],
    }
    for key in ("name", "id", "tool_call_id", "status"):
        if type(value.get(key)) is str:
            message[key] = value[key]
    return message


def conversation(stored: Json, channel: str = "") -> list[MessageView] | None:
    """A channel's value as messages. `None` unless it is a list of them, and more than a list of texts."""
    if type(stored) is not list:
        return None
    messages = []
    for item in stored:
        message = as_turn(item, channel)
        if message is None:
            return None
        messages.append(message)
    return None if all(map(is_text, stored)) else messages


def is_summary(stored: Json) -> bool:
    """Whether summarization wrote a message, in the place of earlier ones."""
    message = plain(stored)
    marks = message.get("additional_kwargs") if type(message) is dict else None
    return type(marks) is dict and marks.get("lc_source") == "summarization"


def as_turn(stored: Json, channel: str) -> MessageView | None:
    """Read an item of a list of messages. There, bare text is the human's."""
    return as_message({"role": "user", "content": stored} if is_text(stored) else stored, channel)


def _role(value: Record) -> str | None:
    """The role that a message's `type` or `role` names. Only a `ChatMessage` may have one of its own making."""
    kind = str(value.get("type")).removesuffix("_chunk")
    role = value.get("role")
    if kind == "chat" and type(role) is str:
        return _ROLES.get(role, role)
    return _ROLES.get(kind) or _ROLES.get(str(role))


def _items(value: Json) -> list[Json]:
    return value if type(value) is list else []


def _text(content: Json, *, has_calls: bool) -> str:
    """A message's content as text. A block that has none is named by its type, as in `[image]`."""
    parts = []
    for part in content if type(content) is list else [content or ""]:
        if type(part) is str:
            parts.append(part)
        elif type(part) is not dict or "type" not in part:
            parts.append(inline(part))
        elif type(part.get("text")) is str:
            parts.append(part["text"])
        # Providers repeat their tool calls in the content.
        elif not (has_calls and part["type"] in ("tool_use", "tool_call", "function_call")):
            parts.append(f"[{part['type']}]")
    return "\n".join(parts)


def _tool_call(call: Json) -> ToolCallView:
    """Read a tool call in LangChain's form, or in OpenAI's, whose arguments are JSON text."""
    if type(call) is not dict:
        return {"name": "?", "args": call, "id": None}
    function = call.get("function")
    if type(function) is not dict:
        return {"name": str(call.get("name")), "args": call.get("args", {}), "id": call.get("id")}
    args = function.get("arguments", {})
    if type(args) is str:
        with suppress(*BAD_JSON):
            args = loads(args)
    return {"name": str(function.get("name")), "args": args, "id": call.get("id")}
