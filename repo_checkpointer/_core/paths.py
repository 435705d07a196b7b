"""Where two values differ, by the paths that a person reads and types."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import zip_longest

from .json import ABSENT, TAG, Json, Path, Record, dumps, same, tag_of
from .tags import inside

# Past this many pairs of items, matching skips common items. That keeps it quick, at the price of a longer answer.
_MOST_PAIRS = 1_000_000


def changed_paths(old: Json, new: Json, path: Path) -> Iterator[tuple[Path, Json, Json]]:
    """Each path at which two stored values differ, with what it held before and after, or `ABSENT`.

    Unlike `json.differences`, this sees through tags, and notices items that only moved up or down.
    """
    if old is new:
        return
    old_parts, new_parts = _comparable_parts(old, new)
    if type(old_parts) is type(new_parts) is dict:
        for key in old_parts | new_parts:
            before = old_parts.get(key, ABSENT)
            after = new_parts.get(key, ABSENT)
            if before is not after:
                yield from changed_paths(before, after, (*path, key))
    elif type(old_parts) is type(new_parts) is list:
        for index, before, after in _aligned(old_parts, new_parts):
            yield from changed_paths(before, after, (*path, index))
    elif not same(old, new):
        yield path, old, new


def _comparable_parts(old: Json, new: Json) -> tuple[Json, Json]:
    """What is inside two values of one kind. Values with different tags or classes have no parts to compare."""
    if type(old) is type(new) is dict and _kind(old) == _kind(new):
        return inside(old), inside(new)
    if tag_of(old) or tag_of(new):
        return None, None
    return old, new


def _kind(value: Record) -> tuple[Json, Json] | None:
    return (value[TAG], value.get("class")) if TAG in value else None


def _aligned(old: list[Json], new: list[Json]) -> Iterator[tuple[int, Json, Json]]:
    """Two lists' items in pairs, each with an index: the old one for an item that was removed, else the new one."""
    start = _common_start(old, new)
    old, new = old[start:], new[start:]
    for old_start, old_end, new_start, new_end in _matching_spans(old, new):
        pairs = zip_longest(old[old_start:old_end], new[new_start:new_end], fillvalue=ABSENT)
        for offset, (before, after) in enumerate(pairs, start):
            if after is ABSENT:
                yield old_start + offset, before, ABSENT
            elif _id(before) and _id(after) and _id(before) != _id(after):
                # Another message is not an edit of this one.
                yield old_start + offset, before, ABSENT
                yield new_start + offset, ABSENT, after
            else:
                yield new_start + offset, before, after


def _common_start(old: list[Json], new: list[Json]) -> int:
    """How many items two lists share at their start."""
    count = 0
    for before, after in zip(old, new, strict=False):
        if before is not after and not same(before, after):
            break
        count += 1
    return count


def _matching_spans(old: list[Json], new: list[Json]) -> list[tuple[int, int, int, int]]:
    """Both lists cut into spans that correspond, as the start and the end in `old` and then in `new`."""
    if not old or not new:
        return [(0, len(old), 0, len(new))]
    old_keys = [_id(item) or dumps(item) for item in old]
    new_keys = [_id(item) or dumps(item) for item in new]
    matcher = SequenceMatcher(None, old_keys, new_keys, autojunk=len(old) * len(new) > _MOST_PAIRS)
    return [opcode[1:] for opcode in matcher.get_opcodes()]


def _id(item: Json) -> Json:
    """The id of a message or another tagged item, by which it is known however its content changes."""
    return item.get("id") if tag_of(item) and type(item.get("id")) is str else None


def with_value_at(json: Json, keys: tuple[str, ...], value: Json) -> Json:
    """A copy of nested objects with another value under these keys."""
    return json | {keys[0]: with_value_at(json[keys[0]], keys[1:], value)} if keys else value
