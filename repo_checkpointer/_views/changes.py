"""How two states differ, by the path of each value."""

from __future__ import annotations

from itertools import zip_longest

from .._core.json import ABSENT, Json, Path, Record, format_path, same, tag_of
from .._core.paths import changed_paths
from .._core.tags import plain
from .._core.text import gist, inline, shown
from .messages import as_message, overwritten
from .state import State


def changes_between(old: State, new: State) -> list[Record]:
    """Opaque and private channels cannot be compared, and are left out."""
    before, after = (state.values | state.delta_channels for state in (old, new))
    found = []
    for channel in before | after:
        if channel not in old.hidden and channel not in new.hidden:
            a, b = before.get(channel, ABSENT), after.get(channel, ABSENT)
            if a is ABSENT and type(b) is list and b and as_message(b[0], channel):
                a = []
            found += [change(*difference) for difference in changed_paths(a, b, (channel,))]
    return found


def change(path: Path, old: Json, new: Json) -> Record:
    kind = "added" if old is ABSENT else "removed" if new is ABSENT else "changed"
    record: Record = {"path": format_path(path), "kind": kind}
    record |= {side: shown(value) for side, value in (("old", old), ("new", new)) if value is not ABSENT}
    if kind != "changed" and (message := as_message(old if new is ABSENT else new, str(path[0]))):
        record["message"] = message
    elif kind == "changed" and same(record["old"], record["new"]) and tag_of(old) != tag_of(new):
        record |= {"old": old, "new": new}  # Only the tags tell them apart.
    return record


def written(channel: str, stored: Json) -> list[Record]:
    """A write that a reducer has yet to take in, or whose outcome cannot be seen."""
    head = {"path": format_path((channel,)), "kind": "written"}
    if (whole := overwritten(stored)) is not ABSENT:
        return [head | {"kind": "overwritten", "new": shown(whole)}]
    items = stored if type(stored) is list else [stored]
    messages = [as_message(item, channel) for item in items]
    if items and all(messages):
        return [head | {"new": plain(item), "message": message} for item, message in zip(items, messages, strict=True)]
    return [head | {"new": shown(stored)}]


def sign(record: Record) -> str:
    if record["kind"] == "removed" or record.get("message", {}).get("role") == "remove":
        return "-"
    return "+" if record["kind"] in ("added", "written") else "~"


def describe(record: Record, width: int | None = None) -> str:
    """What a change put at its path, on one line."""
    if message := record.get("message"):
        return f"the message {message.get('id')}" if message["role"] == "remove" else gist(message, width)
    old, new = record.get("old"), record.get("new")
    if type(old) is type(new) is str and width and max(len(old), len(new)) > width:
        # Two long texts may differ only far from their start.
        shared = next((i for i, (a, b) in enumerate(zip_longest(old, new)) if a != b), 0)
        if shared > width // 2:
            record = record | {"old": "…" + old[shared - width // 4 :], "new": "…" + new[shared - width // 4 :]}
    return " → ".join(inline(record[side], width) for side in ("old", "new") if side in record)


def summary(changes: list[Record], width: int = 60, most: int = 3) -> str:
    """A step's changes on one line."""
    parts = [
        f"{sign(record)} {describe(record, width)}"
        if "message" in record and record["path"].partition("[")[0] == "messages"
        else f"{sign(record)} {record['path']}: {describe(record, width)}"
        for record in changes[:most]
    ]
    return "  ".join(parts + ([f"(and {len(changes) - most:,} more)"] if len(changes) > most else []))
