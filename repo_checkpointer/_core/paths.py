"""Where two values differ, by the paths that a person reads and types."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import zip_longest

from .json import ABSENT, TAG, Json, Path, Record, dumps, same, tag_of
from .tags import inside

_MOST_PAIRS = 1_000_000


def changed_paths(old: Json, new: Json, path: Path) -> Iterator[tuple[Path, Json, Json]]:
    """Unlike `_json.differences`, this sees through tags, and notices items that only moved up or down."""
    if old is new:
        return
    a, b = old, new
    if type(old) is type(new) is dict and _kind(old) == _kind(new):
        a, b = inside(old), inside(new)
    elif tag_of(old) or tag_of(new):
        a = b = None
    if type(a) is type(b) is dict:
        for key in a | b:
            if (before := a.get(key, ABSENT)) is not (after := b.get(key, ABSENT)):
                yield from changed_paths(before, after, (*path, key))
    elif type(a) is type(b) is list:
        for i, before, after in _aligned(a, b):
            yield from changed_paths(before, after, (*path, i))
    elif not same(old, new):
        yield path, old, new


def _kind(value: Record) -> Json:
    return TAG in value and (value[TAG], value.get("class"))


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
