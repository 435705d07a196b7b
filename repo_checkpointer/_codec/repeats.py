"""Measuring a value while it is encoded, and finding the parts that stand in it more than once.

A repeated part is encoded once, and its JSON is used again. That costs nothing until the JSON is written out. So if
most of a value turns out to be repeats, they become references: see `_core/shared.py`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import Any

from msgspec import Struct

from .._core.json import TAG, Json, digest, dumps, tag_of
from .._core.limits import MAX_EXPANDED_BYTES, MAX_JSON_NESTING, MAX_TOTAL_BYTES
from .._core.shared import SHARED, with_parts
from .base import PastLimitFault

MIN_PART_BYTES = 256
"""A smaller part is not worth a reference."""
# References make a file harder to read and to edit, so a value gets them only if they save this much, and three
# quarters of its size.
_MIN_SAVING_BYTES = 1 << 20
_MIN_REPEATS = 3
# The keys of these tags are no values.
_LEAF_TAGS = ("str", "bytes", "secret")


class Total(Struct):
    """The size of the values that one save has so far."""

    size: int = 0


class EncodedPart(Struct, frozen=True):
    """A part that was encoded. It holds the value, so that no other takes its `id`."""

    value: Any
    json: Json
    size: int
    height: int
    """How many levels of JSON it takes."""


class Repeats:
    """What is known of one value so far. Without `may_share`, its JSON will be written out in full.

    Attributes:
        size: Its size written out in full.
        repeated: How much of that is repeats.
        parts: Its larger parts. A text is under itself, and anything else under its `id`.
    """

    def __init__(self, total: Total, *, may_share: bool) -> None:
        self.size = 0
        self.repeated = 0
        self.parts: dict[Hashable, EncodedPart] = {}
        self._met_again: dict[Hashable, None] = {}
        self._total = total
        self._room = MAX_TOTAL_BYTES - total.size
        self._may_share = may_share

    def grow(self, size: int) -> None:
        """Count what is about to be encoded, or refuse it."""
        self.size += size
        if self.size <= self._room:
            return
        if not self._may_share or self.size - self.repeated > self._room:
            cause = f"is past the limit of {MAX_TOTAL_BYTES >> 20} MB for all the values of one save"
            raise PastLimitFault(cause, "Keep large content in files of its own, and store their paths.")
        if self.size > MAX_EXPANDED_BYTES:
            cause = (
                f"repeats its parts so often that, written out, it is past the limit of {MAX_EXPANDED_BYTES >> 30} GB"
            )
            raise PastLimitFault(cause, "Store each part once, and refer to it by a key.")

    def again(self, key: Hashable) -> Json:
        """The JSON of a part that stands in one more place."""
        part = self.parts[key]
        self._met_again[key] = None
        self.repeated += part.size
        self.grow(part.size)
        return part.json

    def mark(self) -> tuple[int, int, int, int]:
        """A point to `rewind` to."""
        return self.size, self.repeated, len(self.parts), len(self._met_again)

    def rewind(self, mark: tuple[int, int, int, int]) -> None:
        """Forget what was encoded since `mark`, because its JSON is not used."""
        self.size, self.repeated, parts, met_again = mark
        while len(self.parts) > parts:
            self.parts.popitem()
        while len(self._met_again) > met_again:
            self._met_again.popitem()

    @property
    def are_many(self) -> bool:
        """Whether the repeats so far call for references."""
        if not self.repeated:
            return False
        is_worth_it = self.repeated > max(_MIN_SAVING_BYTES, _MIN_REPEATS * (self.size - self.repeated))
        return self._may_share and (is_worth_it or self.size > self._room)

    def finish(self, json: Json) -> Json:
        """The whole value's JSON as it is stored. It now counts towards the save's total."""
        if not self.are_many:
            self._total.size += self.size
            return json
        self._total.size += self.size - self.repeated
        json = _with_references(json, {_key_of(self.parts[key].json) for key in self._met_again})
        if _height(json) > MAX_JSON_NESTING:
            raise RecursionError
        return json


def _key_of(json: Json) -> Hashable:
    return json if type(json) is str else id(json)


def _with_references(json: Json, repeated: set[Hashable]) -> Json:
    """JSON in which the `repeated` parts stand once. Ids come from content, so the next save has the same ones."""
    ids: dict[Hashable, str] = {}
    parts: dict[str, Json] = {}
    equals: Counter[str] = Counter()

    def visit(item: Json) -> Json:
        if type(item) not in (str, list, dict):
            return item
        key = _key_of(item)
        if key not in ids:
            if type(item) is list:
                item = list(map(visit, item))
            elif type(item) is dict and tag_of(item) not in _LEAF_TAGS:
                item = dict(zip(item, map(visit, item.values()), strict=True))
            if key not in repeated:
                return item
            # Two lists that are only equal must not come back as one.
            content = digest(dumps(item))
            equals[content] += 1
            ids[key] = content if equals[content] == 1 else f"{content}-{equals[content]}"
            parts[ids[key]] = item
        return {TAG: SHARED, "id": ids[key]}

    return with_parts(visit(json), parts)


def _height(json: Json) -> int:
    height = 0
    level = [json]
    while level:
        height += 1
        inner = (item.values() if type(item) is dict else item for item in level)
        level = [item for items in inner for item in items if type(item) in (list, dict)]
    return height
