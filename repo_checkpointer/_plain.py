"""Stored values without their tags: what a user's schema checks, and what a person is shown."""

from __future__ import annotations

from ._json import TAG, Json, Record, brief
from ._secrets import SECRET

MESSAGE_TAGS = frozenset(
    {"remove"}
    | {f"{role}{end}" for role in ("human", "ai", "system", "tool", "chat", "function") for end in ("", "_chunk")}
)


def plain(value: Json) -> Json:
    """Collections become lists, objects their fields, and secrets `[secret]`. Needs no classes."""
    if type(value) is list:
        return [plain(item) for item in value]
    if type(value) is not dict:
        return value
    if TAG in value:
        try:
            return _untag(value)
        except (AttributeError, KeyError, TypeError, ValueError):
            pass  # A malformed tag is shown as it stands; decoding it is what reports the fault.
    return {key: plain(item) for key, item in value.items()}


def _untag(value: Record) -> Json:
    tag = value[TAG]
    if tag in MESSAGE_TAGS:
        return {"type": tag, **plain({key: item for key, item in value.items() if key != TAG})}
    if tag == "str":
        return "".join(p if type(p) is str else "\ufffd" if type(p) is int else "[secret]" for p in value["parts"])
    if SECRET in value:
        return "[secret]"
    if tag in ("dict", "ordered_dict", "defaultdict", "counter"):
        pairs = [(plain(key), plain(item)) for key, item in value["items"]]
        return {key if type(key) is str else brief(key, 1000): item for key, item in pairs}
    if tag == "int" and "x" not in value["value"]:
        return int(value["value"])
    if tag == "bytes":
        return value["base64"]
    for inner in ("value", "fields", "items"):
        if inner in value and tag != "interrupt":
            return plain(value[inner])
    return {key: plain(item) for key, item in value.items() if key != TAG}
