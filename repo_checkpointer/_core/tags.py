"""Stored values without their tags: what a user's schema checks, and what a person is shown."""

from __future__ import annotations

import re

from .errors import SchemaError
from .json import ABSENT, TAG, Json, Record, brief
from .secrets import SECRET

PAIR_TAGS = ("dict", "ordered_dict", "defaultdict", "counter")
MESSAGE_TAGS = frozenset(
    {"remove"}
    | {f"{role}{end}" for role in ("human", "ai", "system", "tool", "chat", "function") for end in ("", "_chunk")}
)
_DECIMAL = re.compile(r"-?[0-9]{1,640}")


def plain(value: Json) -> Json:
    """Collections become lists, objects their fields, and secrets `[secret]`. Needs no classes."""
    try:
        return _plain(value)
    except RecursionError:
        raise SchemaError("A stored value is nested past the limit. Restore its file from git.") from None


def _plain(value: Json) -> Json:
    # map() takes no frame of its own, so whatever could be saved can be shown.
    if type(value) is list:
        return list(map(_plain, value))
    if type(value) is not dict:
        return value
    # A malformed tag is shown as it stands; decoding it is what reports the fault.
    if TAG in value and (untagged := _untag(value)) is not ABSENT:
        return untagged
    return dict(zip(value, map(_plain, value.values()), strict=True))


def _untag(value: Record) -> Json:
    tag, parts, items = value[TAG], value.get("parts"), value.get("items")
    if type(tag) is not str:
        return ABSENT
    if tag in MESSAGE_TAGS:
        return {"type": tag, **_fields(value)}
    if tag == "str":
        if type(parts) is not list:
            return ABSENT
        return "".join(p if type(p) is str else "\ufffd" if type(p) is int else "[secret]" for p in parts)
    if SECRET in value:
        return "[secret]"
    if tag in PAIR_TAGS:
        if type(items) is not list or any(type(pair) is not list or len(pair) != 2 for pair in items):
            return ABSENT
        return {key if type(key) is str else brief(key, 1000): item for key, item in map(_plain, items)}
    if tag == "int" and type(digits := value.get("value")) is str and _DECIMAL.fullmatch(digits):
        return int(digits)
    if tag == "bytes":
        return text if type(text := value.get("base64")) is str else ABSENT
    for inner in ("value", "fields", "items"):
        if inner in value and tag != "interrupt":
            return _plain(value[inner])
    return _fields(value)


def _fields(value: Record) -> Record:
    return {key: _plain(item) for key, item in value.items() if key != TAG}
