"""Finding what is large or repeated in a save, without writing it out first.

One text can stand in thousands of `Send`s. In memory that costs a pointer each, but as JSON it may be gigabytes. So
nothing here takes more time or memory for a part that recurs.
"""

from __future__ import annotations

import base64
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from .._core.json import ABSENT, TAG, Json, Record, dumps, tag_of
from .._core.limits import ARTIFACT_TEXT_BYTES

SMALLEST_PART_BYTES = 256
"""Anything smaller is hardly larger than a reference to it."""


def size_up_to(value: Json, limit: int) -> int:
    """About how many bytes a value takes as JSON. It stops counting once it is at the limit."""
    size = 0
    stack = [value]
    while stack and size < limit:
        item = stack.pop()
        kind = type(item)
        if kind is str:
            size += len(item) + 1
        elif kind is dict:
            size += 5 * len(item) + 1  # Quotes, a colon, a comma, and at least a character.
            if size < limit:
                size += sum(map(len, item))
                stack += item.values()
        elif kind is list:
            size += 2 * len(item) + 1
            if size < limit:
                stack += item
    return size


def takes_at_least(value: Json, size: int) -> bool:
    """Whether a value takes about `size` bytes of JSON or more."""
    return size_up_to(value, size) >= size


def size_once(value: Json, item_bytes: int = 3) -> int:
    """About how many bytes a value takes, if an object that stands in it many times counts once.

    `item_bytes` is what a key or an item takes beside its characters. The default is for JSON.
    """
    size = 0
    seen: set[int] = set()
    stack = [value]
    while stack:
        item = stack.pop()
        size += item_bytes
        kind = type(item)
        if kind is str and len(item) < SMALLEST_PART_BYTES:
            size += len(item)
        elif kind in (str, list, dict) and id(item) not in seen:
            seen.add(id(item))
            if kind is str:
                size += len(item)
            else:
                stack += item
            if kind is dict:
                stack += item.values()
    return size


def reference(name: str) -> Record:
    """What stands in a value for a part that was moved out."""
    return {TAG: "artifact", "name": name}


def with_references(value: Json, name_of: Callable[[bytes, str], str | None]) -> Json:
    """A value with references in the place of the large text and bytes that `name_of` has a name for."""
    done: dict[int, Json] = {}

    def visit(item: Json) -> Json:
        kind = type(item)
        if kind is not dict and kind is not list and (kind is not str or len(item) < ARTIFACT_TEXT_BYTES):
            return item
        result = done.get(id(item))
        if result is not None:
            return result
        if kind is list:
            result = [visit(inner) for inner in item]
        elif kind is dict and not _is_bytes(item):
            result = {key: visit(inner) for key, inner in item.items()}
        else:
            name = name_of(*_file_of(item)) if len(_text_of(item)) >= ARTIFACT_TEXT_BYTES else None
            result = reference(name) if name else item
        done[id(item)] = result
        return result

    shrunk = visit(value)
    done.clear()  # `visit` refers to itself, so these would else wait for the garbage collector.
    return shrunk


@dataclass(slots=True, eq=False)
class _SurveyedPart:
    """A text, a list or an object of some size. Equal ones have one of these between them."""

    size: int
    uses: int = 0
    """In how many places it stands. Those inside a larger part count once, however often that one recurs."""
    stored: Json = ABSENT


class PartMover:
    """Puts references in the place of large text and bytes, and of any part whose repeats would take as much room.

    `put` gets each one's bytes and extension once, and gives its name. The values must live as long as this object,
    since it knows them by their ids.
    """

    def __init__(self, put: Callable[[bytes, str], str]) -> None:
        self._put = put
        self._by_id: dict[int, _SurveyedPart] = {}
        self._by_content: dict[Hashable, _SurveyedPart] = {}

    def survey(self, value: Json) -> Json:
        """Count the repeats in a value, and return it. Give it all of a save's values before the first `move`."""
        self._measure(value)
        if id(value) in self._by_id:
            self._by_id[id(value)].uses += 1
        return value

    def move(self, value: Json) -> Json:
        """A value that was surveyed, with references in the place of its large and its repeated parts."""
        part = self._by_id.get(id(value))
        if part is None:
            return value
        if part.stored is ABSENT:
            part.stored = self._moved(value, part)
        return part.stored

    def _moved(self, value: Json, part: _SurveyedPart) -> Json:
        if type(value) is str or _is_bytes(value):
            size = len(_text_of(value))
            is_worth_a_file = size >= ARTIFACT_TEXT_BYTES or _repeats_much(size, part.uses)
            return reference(self._put(*_file_of(value))) if is_worth_a_file else value
        # map() takes no frame of its own, so whatever could be encoded can be moved.
        moved: Json
        if type(value) is list:
            moved = list(map(self.move, value))
        else:
            moved = dict(zip(value, map(self.move, value.values()), strict=True))
        if not _repeats_much(part.size, part.uses):
            return moved
        # It may have become small, now that its own parts are gone.
        data = dumps(moved)
        return reference(self._put(data, "json")) if _repeats_much(len(data), part.uses) else moved

    def _measure(self, value: Json) -> int:
        """About how many bytes a value takes written out. One that is not small gets its `_SurveyedPart`."""
        kind = type(value)
        if kind not in (str, list, dict):
            return 4
        if id(value) in self._by_id:
            return self._by_id[id(value)].size
        if kind is str:
            if len(value) >= SMALLEST_PART_BYTES:
                self._by_id[id(value)] = self._by_content.setdefault(value, _SurveyedPart(len(value)))
            return len(value) + 3
        keys = tuple(value) if kind is dict else None
        items = value.values() if kind is dict else value
        size = 2 + sum(map(self._measure, items)) + sum(map(len, keys or ()))
        if size >= SMALLEST_PART_BYTES:
            self._by_id[id(value)] = self._part_for(keys, items, size)
        return size

    def _part_for(self, keys: tuple[str, ...] | None, items: Iterable[Json], size: int) -> _SurveyedPart:
        """The part for a list or an object whose items have been measured."""
        inner = tuple(map(self._by_id.get, map(id, items)))
        small_items = dumps([item for item, part in zip(items, inner, strict=True) if part is None])
        content = (keys, inner, small_items)
        if content not in self._by_content:
            self._by_content[content] = _SurveyedPart(size)
            for part in filter(None, inner):
                part.uses += 1
        return self._by_content[content]


def _is_bytes(value: Json) -> bool:
    return tag_of(value) == "bytes" and type(value.get("base64")) is str


def _text_of(leaf: Json) -> str:
    """A text itself, or the base64 of bytes."""
    return leaf if type(leaf) is str else str(leaf["base64"])


def _file_of(leaf: Json) -> tuple[bytes, str]:
    """The content and the extension of the file for a text or for bytes."""
    return (leaf.encode(), "txt") if type(leaf) is str else (base64.b64decode(leaf["base64"]), "bin")


def _repeats_much(size: int, uses: int) -> bool:
    return size >= SMALLEST_PART_BYTES and size * (uses - 1) >= ARTIFACT_TEXT_BYTES
