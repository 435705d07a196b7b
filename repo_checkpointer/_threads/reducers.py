"""The delta channels whose rules we know: lists of messages, and a deep agent's files.

A delta channel is stored as a seed and the writes since, and only its reducer can make a value of those. A run notes
under `REDUCERS`, in each checkpoint's bookkeeping, which channels have one of the reducers that are repeated here. A
channel's name or content proves nothing, since a program may keep its messages by rules of its own.

Where nothing was noted, the views guess. They bring their own reading of a write to the same `apply_write`.

These rules only show a value. An edit is stored as a new seed, which LangGraph takes as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import reduce
from operator import getitem
from typing import TypeAlias

from .._core.errors import PastLimitError
from .._core.json import ABSENT, TAG, Json, Record, dumps, tag_of
from .._core.schema import SchemaFault
from .._core.shared import SHARED, expanded
from .._core.tags import inside, is_message, plain
from .channels import FILES, MESSAGES, OVERWRITE, REDUCERS, REMOVE_ALL, SUMMARY, overwrite_path
from .history import Checkpoint, History
from .values import Value

_SEED = "delta_snapshot"
_TAG_OF_ROLE = {"human": "human", "user": "human", "ai": "ai", "assistant": "ai", "system": "system"}
_SHARED_MARK = dumps({TAG: SHARED})[1:-1]

Items: TypeAlias = dict[object, Json]
"""A channel's messages by their ids, or its files by their paths, in order."""
Updates: TypeAlias = list[tuple[object, Json]]
"""Each key of a write with its new item, or with `ABSENT` to remove it."""


def reducers_in(graph: Record) -> dict[str, str]:
    """By channel: `MESSAGES` or `FILES`."""
    noted = graph.get(REDUCERS)
    return {name: kind for name, kind in noted.items() if kind in (MESSAGES, FILES)} if type(noted) is dict else {}


def as_seed(json: Json) -> Record:
    """A delta channel's whole value, as a checkpoint holds it."""
    return {TAG: _SEED, "value": json}


def is_seed(json: Json) -> bool:
    return bool(tag_of(json) == _SEED)


def unseeded(json: Json) -> Json:
    """The value inside a seed. Any other stays as it is."""
    return json.get("value") if is_seed(json) else json


def reduced(history: History, checkpoint: Checkpoint, channel: str, seed: Value | None, writes: list[Value]) -> Json:
    """What a delta channel's seed and writes come to, or `ABSENT` if its reducer alone can tell. Never change it."""
    kind = reducers_in(checkpoint.state.graph).get(channel)
    if kind is None:
        return ABSENT
    parts = [kind, seed, *writes]
    # Going on from the last result keeps its items the same objects, which `GrowingWriter` need not write again.
    done, items = history.reduced.pop(channel, ([], {}))
    read = _message_updates if kind == MESSAGES else file_updates
    try:
        if not done or parts[: len(done)] != done:
            json = unshared(history.values.get(seed)) if seed else None
            done, items = parts[:2], {}
            if apply_write(items, {OVERWRITE: unseeded(json)}, read) is None:
                return ABSENT
        for write in writes[len(done) - 2 :]:
            if apply_write(items, unshared(history.values.get(write)), read) is None:
                return ABSENT
    except PastLimitError:
        return ABSENT
    history.reduced[channel] = parts, items
    return list(items.values()) if kind == MESSAGES else items.copy()


def apply_write(items: Items, write: Json, read: Callable[[Json], Updates | None]) -> Items | None:
    """Take in one write. Returns what each key that it touched held before, or `None` if `read` cannot make it out."""
    whole = overwritten(write)
    updates = [] if whole is None else read(write if whole is ABSENT else whole)
    if updates is None:
        return None
    if whole is not ABSENT:
        # No reducer sees this value, so it is not made a list, and a removal in it stays as an item.
        if tag_of(whole) or is_text(whole) or any(item is ABSENT for _, item in updates):
            return None
        # It keeps a repeated id too. A later write reaches the last one that has it.
        last = {key: i for i, (key, _) in enumerate(updates)}
        kept = [(key if last[key] == i else object(), item) for i, (key, item) in enumerate(updates)]
        updates = [(REMOVE_ALL, ABSENT), *kept]
    earlier: Items = {}
    for key, item in updates:
        if key == REMOVE_ALL and item is ABSENT:
            earlier = items | earlier
            items.clear()
            continue
        earlier.setdefault(key, items.get(key, ABSENT))
        if item is ABSENT:
            items.pop(key, None)
        else:
            items[key] = item
    return earlier


def overwritten(write: Json) -> Json:
    """The value inside an `Overwrite`, or `ABSENT`."""
    path = overwrite_path(write)
    return reduce(getitem, path, write) if path else ABSENT


def file_updates(write: Json) -> Updates | None:
    """A file replaces the one at its path, and `None` deletes that."""
    if type(write) is not dict or tag_of(write):
        return None
    return [(path, ABSENT if file is None else file) for path, file in write.items()]


def _message_updates(write: Json) -> Updates | None:
    """A message replaces the one with its id, or else is added. A `RemoveMessage` drops one, or all."""
    updates: Updates = []
    for message in map(as_message, write if type(write) is list else [write]):
        own = _fields(message).get("id") if message else ABSENT
        if own is None:
            updates.append((object(), message))
        elif type(own) is str:
            updates.append((own, ABSENT if tag_of(message) == "remove" else message))
        else:
            return None
    return updates


def unshared(json: Json) -> Json:
    """A value with its shared parts in all their places, so that each message and each file stands by itself."""
    return expanded(json, "A delta channel") if _SHARED_MARK in dumps(json) else json


def as_message(json: Json) -> Record | None:
    """The message that LangChain makes of text, of a role with its text, or of a simple dict. Else `None`."""
    if is_message(json) or (
        tag_of(json) == "model" and type(json.get("fields")) is dict and "content" in json["fields"]
    ):
        message: Record = json  # A model is of a subclass. The reducers take no other.
        return message
    pair = json.get("items") if tag_of(json) == "tuple" else json
    if is_text(json):
        json = {"role": "human", "content": json}
    elif type(pair) is list and len(pair) == 2:
        json = {"role": pair[0], "content": pair[1]}
    if type(json) is not dict or json.keys() - {"id"} not in ({"role", "content"}, {"type", "content"}):
        return None
    tag = _TAG_OF_ROLE.get(str(json.get("role", json.get("type"))))
    content = "" if json["content"] is None else json["content"]
    return {TAG: tag, "content": content, "id": json.get("id")} if tag and (content or content == "") else None


def edit_faults(kind: str, old: Json, new: Json) -> Iterator[SchemaFault]:
    """What an edit brings into such a channel that its reducer or an agent's tools would trip over."""
    empty: Json = [] if kind == MESSAGES else {}
    if type(new) is not type(empty) or tag_of(new):
        yield SchemaFault((), f"must stay, and hold {kind}. To have none, write {empty}", "type")
    elif kind == FILES:
        for name, file in new.items():
            content = plain(file.get("content")) if type(file) is dict else None
            lines = content if type(content) is list else [content]  # Older releases of deepagents kept lines.
            if file != old.get(name, ABSENT) and not all(type(line) is str for line in lines):
                yield SchemaFault((name,), 'is no file. Write one as {"content": "…", "encoding": "utf-8"}', "type")
    else:
        yield from _message_faults(old, new)


def _message_faults(old: list[Json], new: list[Json]) -> Iterator[SchemaFault]:
    old_ids = message_ids(old)
    first_with: dict[str, int] = {}
    for i, item in enumerate(new):
        message = as_message(item)
        if message is None or tag_of(message) == "remove":
            yield SchemaFault((i,), 'is no message. Write one as {"$type": "human", "content": "…"}', "type")
            continue
        own = _fields(message).get("id")
        if type(own) is str and first_with.setdefault(own, i) != i and old_ids.count(own) < 2:
            cause = f"is also that of message {first_with[own]}, and a reducer would keep only one. Change or remove it"
            yield SchemaFault((i, "id"), cause, "uniqueItems")


def message_ids(json: Json) -> list[Json]:
    """The id of each message in a list."""
    return [message.get("id") for message in _messages_in(json)]


def waiting_calls(json: Json) -> list[Json]:
    """The tool calls of the last message in a list that has any, unless each has its result."""
    messages = _messages_in(json)
    calls: Json = next((one["tool_calls"] for one in reversed(messages) if one.get("tool_calls")), [])
    answered = [message["tool_call_id"] for message in messages if "tool_call_id" in message]
    is_waiting = type(calls) is list and any(type(call) is dict and call.get("id") not in answered for call in calls)
    return calls if is_waiting else []


def summarized_count(values: Record) -> int:
    """For how many of its first messages a deep agent's model reads a summary."""
    event = values.get(SUMMARY)
    count = event.get("cutoff_index") if type(event) is dict else None
    return count if type(count) is int else 0


def _messages_in(json: Json) -> list[Record]:
    """The fields of each item in a list. One that is no object has none."""
    return [parts if type(parts) is dict else {} for parts in map(inside, json)] if type(json) is list else []


def _fields(message: Record) -> Record:
    return message["fields"] if message[TAG] == "model" else message


def is_text(json: Json) -> bool:
    return type(json) is str or tag_of(json) == "str"
