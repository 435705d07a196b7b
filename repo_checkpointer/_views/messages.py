"""Reading stored values as a conversation."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import getitem

from .._core.json import ABSENT, BAD_JSON, Json, Record, loads, tag_of
from .._core.tags import plain
from .._core.text import inline
from .._threads.channels import REMOVE_ALL, overwrite_path

_ROLES = {"user": "human", "assistant": "ai"} | {
    role: role for role in ("human", "ai", "system", "developer", "tool", "function", "remove")
}


def as_message(stored: Json, channel: str = "") -> Record | None:
    """A LangChain message, a dict with a role, or a (role, text) tuple. `None` for anything else."""
    if type(stored) not in (dict, list):
        return None
    value = plain(stored)
    # A pair that is a mere list could be any data, so there the channel's name must vouch for it.
    if type(value) is list and len(value) == 2 and (tag_of(stored) == "tuple" or "messages" in channel):
        value = {"role": value[0], "content": value[1]}
    if type(value) is not dict or not (role := _role(value)):
        return None
    if value.keys().isdisjoint(("content", "tool_calls")) and role != "remove":
        return None
    calls = [*_items(value.get("tool_calls")), *_items(value.get("invalid_tool_calls"))]
    details = {key: value[key] for key in ("name", "id", "tool_call_id", "status") if type(value.get(key)) is str}
    return {
        "role": role,
        "text": _text(value.get("content"), has_calls=bool(calls)),
        "tool_calls": [_tool_call(call) for call in calls],
        **details,
    }


def conversation(stored: Json, channel: str = "") -> list[Record] | None:
    """`None` unless the value is a list of messages. Among messages, bare text is the human's."""
    if type(stored) is not list:
        return None
    messages = []
    for item in stored:
        if (message := as_message(_spoken(item), channel)) is None:
            return None
        messages.append(message)
    return messages if any(not _is_text(item) for item in stored) else None


def replay(seed: Json, writes: Sequence[Json], channel: str) -> list[Json] | None:
    """What LangGraph's message reducers make of a delta channel. `None` if it holds anything but messages."""
    kept: dict[object, Json] = {}
    has_messages = False
    for write in (seed or [], *writes):
        if (whole := overwritten(write)) is not ABSENT:
            kept, write = {}, whole or []
        for item in write if type(write) is list else [write]:
            if (message := as_message(_spoken(item), channel)) is None:
                return None
            has_messages = has_messages or not _is_text(item)
            if message["role"] != "remove":
                kept[message.get("id") or object()] = item
            elif message.get("id") == REMOVE_ALL:
                kept = {}
            else:
                kept.pop(message.get("id"), None)
    return list(kept.values()) if has_messages else None


def overwritten(write: Json) -> Json:
    """The value inside an `Overwrite`, or `ABSENT`."""
    return reduce(getitem, path, write) if (path := overwrite_path(write)) else ABSENT


def _is_text(stored: Json) -> bool:
    return type(stored) is str or tag_of(stored) == "str"


def _spoken(stored: Json) -> Json:
    return {"role": "user", "content": stored} if _is_text(stored) else stored


def _role(value: Record) -> str | None:
    kind, role = str(value.get("type")).removesuffix("_chunk"), value.get("role")
    if kind == "chat" and type(role) is str:
        return _ROLES.get(role, role)
    return _ROLES.get(kind) or _ROLES.get(str(role))


def _items(value: Json) -> list[Json]:
    return value if type(value) is list else []


def _text(content: Json, *, has_calls: bool) -> str:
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


def _tool_call(call: Json) -> Record:
    if type(call) is not dict:
        return {"name": "?", "args": call, "id": None}
    name, args = call.get("name"), call.get("args", {})
    if type(function := call.get("function")) is dict:
        name, args = function.get("name"), function.get("arguments", {})
        try:
            args = loads(args) if type(args) is str else args
        except BAD_JSON:
            args = str(args)
    return {"name": str(name), "args": args, "id": call.get("id")}
