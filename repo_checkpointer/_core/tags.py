"""Stored values without their tags: what a user's schema checks, and what a person is shown."""

from __future__ import annotations

import re

from .errors import PastLimitError
from .json import ABSENT, TAG, Json, Record, brief, tag_of
from .secrets import HIDDEN, SECRET
from .shared import SHARED

PAIR_TAGS = ("dict", "ordered_dict", "defaultdict", "counter")
"""The tags of mappings that are stored as a list of `[key, item]` pairs."""
MESSAGE_TAGS = frozenset(
    {"remove"}
    | {f"{role}{end}" for role in ("human", "ai", "system", "tool", "chat", "function") for end in ("", "_chunk")}
)
# Python can be set to refuse to convert more digits than this.
_DECIMAL = re.compile(r"-?[0-9]{1,640}")
_KEY_WIDTH = 1000
_REPEATED = "[repeated]"


def plain(value: Json) -> Json:
    """A stored value as ordinary JSON, made without the user's classes.

    Collections become lists, objects their fields, and secrets `[secret]`. A shared part is `[repeated]` in all
    places but one.
    """
    try:
        return _plain(value)
    except RecursionError:
        raise PastLimitError(
            "A stored value is nested past the limit.", where="A stored value", fix="Restore its file from git."
        ) from None


def _plain(value: Json) -> Json:
    # map() takes no frame of its own, so whatever could be saved can be shown.
    if type(value) is list:
        return list(map(_plain, value))
    if type(value) is not dict:
        return value
    if TAG in value:
        untagged = _untag(value)
        # A malformed tag is shown as it stands; decoding it is what reports the fault.
        if untagged is not ABSENT:
            return untagged
    return dict(zip(value, map(_plain, value.values()), strict=True))


def inside(value: Json) -> Json:
    """The dict or the list that a path steps into, past any tag, or `None` if a value has no parts.

    That is an object's fields, a collection's items, or a message itself. A tagged mapping gives a new dict, with
    its keys as text. Any other result is part of the value, so changing it changes the value.
    """
    if type(value) is list:
        return value
    if type(value) is not dict:
        return None
    if TAG not in value or is_message(value):
        return value
    pairs = pairs_of(value)
    if pairs is not None:
        return {_key_text(key): item for key, item in pairs}
    parts = value.get("fields", value.get("items"))
    return parts if type(parts) in (list, dict) else None


def is_message(value: Json) -> bool:
    tag = tag_of(value)
    return type(tag) is str and tag in MESSAGE_TAGS


def pairs_of(value: Json) -> list[list[Json]] | None:
    """The stored `[key, item]` pairs of a mapping that needed a tag, or `None` for anything else."""
    pairs = value.get("items") if tag_of(value) in PAIR_TAGS else None
    if type(pairs) is list and all(type(pair) is list and len(pair) == 2 for pair in pairs):
        return pairs
    return None


def _key_text(key: Json) -> str:
    key = _plain(key)
    return key if type(key) is str else brief(key, _KEY_WIDTH)


def _untag(value: Record) -> Json:
    """What a tagged value stands for, or `ABSENT` if it is malformed."""
    tag = value[TAG]
    if type(tag) is not str:
        return ABSENT
    if tag in MESSAGE_TAGS:
        return {"type": tag, **_fields(value)}
    if tag == "str":
        parts = value.get("parts")
        return "".join(map(_part_text, parts)) if type(parts) is list else ABSENT
    if SECRET in value:
        return HIDDEN
    if tag == SHARED and "value" not in value:
        return _REPEATED
    if tag in PAIR_TAGS:
        if pairs_of(value) is None:
            return ABSENT
        items = inside(value)
        return dict(zip(items, map(_plain, items.values()), strict=True))
    if tag == "int":
        digits = value.get("value")
        if type(digits) is str and _DECIMAL.fullmatch(digits):
            return int(digits)
    if tag == "bytes":
        text = value.get("base64")
        return text if type(text) is str else ABSENT
    # An interrupt has a "value" too, but is more than a wrapper around it.
    if tag != "interrupt":
        for inner in ("value", "fields", "items"):
            if inner in value:
                return _plain(value[inner])
    return _fields(value)


def _part_text(part: Json) -> str:
    """One part of a tagged string: text, the number of a lone surrogate, or a reference to a secret."""
    if type(part) is str:
        return part
    return "\ufffd" if type(part) is int else HIDDEN


def _fields(value: Record) -> Record:
    return {key: _plain(item) for key, item in value.items() if key != TAG}
