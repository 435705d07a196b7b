"""The delta channels whose rules we know: lists of messages, and a deep agent's files.

A delta channel is stored as a seed and the writes since, and only its reducer can make a value of those. A run notes
under `REDUCERS`, in each checkpoint's bookkeeping, which channels have one of the reducers that are repeated here. A
channel's name or content proves nothing, since a program may keep its messages by rules of its own.

These rules only show a value. An edit is stored as a new seed, which LangGraph takes as it is.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from operator import getitem

from .._core.errors import PastLimitError
from .._core.json import ABSENT, TAG, Json, Record, dumps, tag_of
from .._core.schema import SchemaFault
from .._core.shared import SHARED, expanded
from .._core.tags import is_message, plain
from .channels import FILES, MESSAGES, REDUCERS, REMOVE_ALL, overwrite_path
from .history import Checkpoint, History
from .values import Value

_SEED = "delta_snapshot"
_TAG_OF_ROLE = {"human": "human", "user": "human", "ai": "ai", "assistant": "ai", "system": "system"}
_SHARED_MARK = dumps({TAG: SHARED})[1:-1]


class _UnknownForm(Exception):
    """A seed or a write has a form that only the real reducer can judge."""


def reducers_in(graph: Record) -> dict[str, str]:
    """By channel: `MESSAGES` or `FILES`."""
    noted = graph.get(REDUCERS)
    return {name: kind for name, kind in noted.items() if kind in (MESSAGES, FILES)} if type(noted) is dict else {}


def as_seed(json: Json) -> Record:
    """A delta channel's whole value, as a checkpoint holds it."""
    return {TAG: _SEED, "value": json}


def is_seed(json: Json) -> bool:
    return bool(tag_of(json) == _SEED)


def reduced(history: History, checkpoint: Checkpoint, channel: str, seed: Value | None, writes: list[Value]) -> Json:
    """What a delta channel's seed and writes come to, or `ABSENT` if its reducer alone can tell. Never change it."""
    kind = reducers_in(checkpoint.state.graph).get(channel)
    if kind is None:
        return ABSENT
    parts = [kind, seed, *writes]
    # Going on from the last result keeps its items the same objects, which `GrowingWriter` need not write again.
    done, value = history.reduced.get(channel, ([], ABSENT))
    try:
        if not done or parts[: len(done)] != done:
            json = unshared(history.values.get(seed)) if seed else None
            done, value = parts[:2], _start(kind, json.get("value") if json and is_seed(json) else json)
        batch: list[Json] = []
        for write in writes[len(done) - 2 :]:
            json = unshared(history.values.get(write))
            path = overwrite_path(json)
            if path:
                batch, value = [], _start(kind, reduce(getitem, path, json))
            else:
                batch.append(json)
        if batch:
            value = _add_messages(value, batch) if kind == MESSAGES else _add_files(value, batch)
    except (_UnknownForm, PastLimitError):
        return ABSENT
    history.reduced[channel] = parts, value
    return value


def unshared(json: Json) -> Json:
    """A value with its shared parts in all their places, so that each message and each file stands by itself."""
    return expanded(json, "A delta channel") if _SHARED_MARK in dumps(json) else json


def as_message(json: Json) -> Record | None:
    """The message that LangChain makes of text, of a role with its text, or of a simple dict. Else `None`."""
    if is_message(json) or (tag_of(json) == "model" and type(json.get("fields")) is dict):
        message: Record = json  # A model is of a subclass. The reducers take no other.
        return message
    pair = json.get("items") if tag_of(json) == "tuple" else json
    if _is_text(json):
        json = {"role": "human", "content": json}
    elif type(pair) is list and len(pair) == 2:
        json = {"role": pair[0], "content": pair[1]}
    if type(json) is not dict or json.keys() - {"id"} not in ({"role", "content"}, {"type", "content"}):
        return None
    tag = _TAG_OF_ROLE.get(str(json.get("role", json.get("type"))))
    return {TAG: tag, "content": json["content"] or "", "id": json.get("id")} if tag else None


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
    old_ids = [_fields(message).get("id") for message in old]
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


def _start(kind: str, json: Json) -> Json:
    """A seed, or the value of an `Overwrite`."""
    if json is None:
        return [] if kind == MESSAGES else {}
    if kind == FILES:
        return _untagged(json, dict)
    return [_message(item) for item in _untagged(json, list)]


def _add_messages(messages: list[Json], writes: list[Json]) -> list[Json]:
    """A message replaces the one with its id, or else is added. A `RemoveMessage` drops one, or all."""
    result = messages.copy()
    places = {_fields(message).get("id"): i for i, message in enumerate(result)}
    for write in writes:
        for message in map(_message, write if type(write) is list else [write]):
            own = _fields(message).get("id")
            if message[TAG] != "remove" and own is not None and own in places:
                result[places[own]] = message
            elif message[TAG] != "remove" or own is None:
                places[own] = len(result)
                result.append(message)
            elif own == REMOVE_ALL:
                result, places = [], {}
            elif own in places:
                result[places.pop(own)] = None
    return list(filter(None, result))


def _add_files(files: Record, writes: list[Json]) -> Record:
    """A file replaces the one at its path, and `None` deletes that."""
    result = files.copy()
    for write in writes:
        for name, file in _untagged(write, dict).items():
            if file is None:
                result.pop(name, None)
            else:
                result[name] = file
    return result


def _message(json: Json) -> Record:
    message = as_message(json)
    if message is None or type(_fields(message).get("id")) not in (str, type(None)):
        raise _UnknownForm
    return message


def _fields(message: Record) -> Record:
    return message["fields"] if message[TAG] == "model" else message


def _untagged(json: Json, wanted: type) -> Json:
    if type(json) is not wanted or tag_of(json):
        raise _UnknownForm
    return json


def _is_text(json: Json) -> bool:
    return type(json) is str or tag_of(json) == "str"
