"""How two states differ, by the path of each value."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import zip_longest

from .._json import ABSENT, TAG, Json, Path, Record, dumps, format_path, same, tag_of
from .._plain import MESSAGE_TAGS, PAIR_TAGS, plain
from .messages import as_message, overwritten
from .state import State, shown
from .text import gist, inline

_MOST_PAIRS = 1_000_000


def changes_between(old: State, new: State) -> list[Record]:
    """Opaque and private channels cannot be compared, and are left out."""
    before, after = (state.values | state.delta_channels for state in (old, new))
    found = []
    for channel in before | after:
        if channel not in old.hidden and channel not in new.hidden:
            a, b = before.get(channel, ABSENT), after.get(channel, ABSENT)
            if a is ABSENT and type(b) is list and b and as_message(b[0], channel):
                a = []
            found += [change(*difference) for difference in _differences(a, b, (channel,))]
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


def _differences(old: Json, new: Json, path: Path) -> Iterator[tuple[Path, Json, Json]]:
    """Unlike `_json.differences`, this sees through tags, and notices items that only moved up or down."""
    if old is new:
        return
    a, b = old, new
    if type(old) is type(new) is dict and _kind(old) == _kind(new):
        a, b = _inside(old), _inside(new)
    elif tag_of(old) or tag_of(new):
        a = b = None
    if type(a) is type(b) is dict:
        for key in a | b:
            if (before := a.get(key, ABSENT)) is not (after := b.get(key, ABSENT)):
                yield from _differences(before, after, (*path, key))
    elif type(a) is type(b) is list:
        for i, before, after in _aligned(a, b):
            yield from _differences(before, after, (*path, i))
    elif not same(old, new):
        yield path, old, new


def _kind(value: Record) -> Json:
    return TAG in value and (value[TAG], value.get("class"))


def _inside(value: Record) -> Json:
    """The parts of a stored object that have paths, or `None`."""
    tag = value.get(TAG)
    if tag is None or (type(tag) is str and tag in MESSAGE_TAGS):
        return value
    if tag in PAIR_TAGS:
        return plain(value)
    return value.get("fields", value.get("items"))


def _aligned(old: list[Json], new: list[Json]) -> Iterator[tuple[int, Json, Json]]:
    """Items in pairs. One that was removed has its old index, and any other its new one."""
    start = 0
    for before, after in zip(old, new, strict=False):
        if before is not after and not same(before, after):
            break
        start += 1
    a, b = old[start:], new[start:]
    blocks = [(0, len(a), 0, len(b))]
    if a and b:
        # Skipping common items keeps long lists quick, at the price of a longer answer.
        matcher = SequenceMatcher(None, [*map(_key, a)], [*map(_key, b)], autojunk=len(a) * len(b) > _MOST_PAIRS)
        blocks = [opcode[1:] for opcode in matcher.get_opcodes()]
    for i, i_end, j, j_end in blocks:
        for k, (before, after) in enumerate(zip_longest(a[i:i_end], b[j:j_end], fillvalue=ABSENT)):
            if _id(before) and _id(after) and _id(before) != _id(after):
                yield start + i + k, before, ABSENT
                before = ABSENT
            yield start + (i if after is ABSENT else j) + k, before, after


def _id(item: Json) -> Json:
    return item.get("id") if tag_of(item) and type(item.get("id")) is str else None


def _key(item: Json) -> Json:
    return _id(item) or dumps(item)
