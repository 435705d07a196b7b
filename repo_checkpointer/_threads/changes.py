"""Applying a change to an earlier value. docs/format.md defines the language."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TypeAlias

from .._core.json import ABSENT, Json, Record
from .._core.limits import MAX_ITEMS, MAX_VALUE_BYTES

Source: TypeAlias = tuple[str | None, str]
"""A line's sum (`None` for the base) and a channel in it."""

CHANGE_ERRORS = (AttributeError, IndexError, KeyError, TypeError, ValueError, RecursionError)
"""What `apply_change` raises for a change that does not fit its base."""

ITEM_WEIGHT = 64
MAX_WEIGHT = 8 * MAX_VALUE_BYTES
"""A value weighs its characters, and `ITEM_WEIGHT` for each item of a list or an object."""

_MAX_REPEATED_WEIGHT = 1 << 20


class TooLarge(ValueError):
    """A change can use an earlier value twice, so a few lines can describe more than any memory holds."""

    def __init__(self) -> None:
        super().__init__("the result is past the limit for one value")


def apply_change(change: Record, old: Json, lookup: Callable[[Source], Json]) -> Json:
    """For small values, such as LangGraph's bookkeeping, which are worked out as soon as their line is read."""
    applier = Applier(lookup)
    new = applier.apply(change, old)
    if applier.repeats:
        weigh(new, _MAX_REPEATED_WEIGHT)
    return new


class Applier:
    """Applies one change. `repeats` tells afterwards whether it took an item of a list twice."""

    __slots__ = ("_lookup", "_made", "repeats")

    def __init__(self, lookup: Callable[[Source], Json]) -> None:
        self._lookup, self._made, self.repeats = lookup, 0, False

    def apply(self, change: Record, old: Json) -> Json:
        """The new value. It shares parts with `old`, and neither may be changed afterwards."""
        if "from" in change:
            channel, *keys = change["from"]
            old = self._lookup((change.get("base"), channel))
            for key in keys:
                old = old[key]
        if "keep" in change:
            if type(old) not in (list, str) or not 0 <= change["keep"] <= len(old):
                raise ValueError("it keeps more than there is")
            self._make(change["keep"] * (1 if type(old) is str else ITEM_WEIGHT))
            return old[: change["keep"]] + change.get("add", old[:0])
        if "items" in change and type(old) is str:
            return self._text(change["items"], old)
        if "items" in change:
            return self._items(change["items"], [] if old is ABSENT else old)
        if change.keys() - {"from", "base"}:
            return self._keys(change, {} if old is ABSENT else old)
        if old is ABSENT:
            raise ValueError("there is no earlier value")
        return old

    def _make(self, weight: int) -> None:
        self._made += weight
        if self._made > MAX_WEIGHT:
            raise TooLarge

    def _text(self, pieces: list[Record], old: str) -> str:
        parts, copied = [], 0
        for piece in pieces:
            if "copy" in piece:
                start, stop = piece["copy"]
                if not 0 <= start <= stop <= len(old):
                    raise ValueError("it copies text that is not there")
                self._make(stop - start)
                copied += stop - start
                parts.append(old[start:stop])
            else:
                parts.append(piece["add"])
        if copied > len(old):
            raise ValueError("it copies more text than there is")
        return "".join(parts)

    def _items(self, pieces: list[Record], old: Json) -> list[Json]:
        new: list[Json] = []
        taken: list[tuple[int, int]] = []
        for piece in pieces:
            if "copy" in piece:
                start, stop = piece["copy"]
                if type(old) is not list or not 0 <= start <= stop <= len(old):
                    raise ValueError("it copies items that are not there")
                if len(new) + stop - start > MAX_ITEMS:
                    raise TooLarge
                self._make((stop - start) * ITEM_WEIGHT)
                taken.append((start, stop))
                new += old[start:stop]
            elif "add" in piece:
                new += list.copy(piece["add"])
            elif "at" in piece:
                taken.append((at := piece["at"], at + 1))
                new.append(self.apply(piece["change"], old[at]))
            else:
                new.append(self.apply(piece["change"], ABSENT))
        if len(taken) > 1 and any(before[1] > after[0] for before, after in pairwise(sorted(taken))):
            self.repeats = True
        return new

    def _keys(self, change: Record, old: Json) -> Record:
        new = dict.copy(old)
        self._make(len(new) * ITEM_WEIGHT)
        for key in change.get("remove", ()):
            del new[key]
        new.update(change.get("set", ()))
        for key, inner in change.get("change", {}).items():
            new[key] = self.apply(inner, old.get(key, ABSENT))
        if "order" in change:
            keys = list(new)
            order: list[str] = []
            for entry in change["order"]:
                if type(entry) is not str and not 0 <= entry[0] <= entry[1] <= len(keys):
                    raise ValueError("its order has a range of keys that are not there")
                order += [entry] if type(entry) is str else keys[entry[0] : entry[1]]
                if len(order) > len(keys):
                    break
            if len(order) != len(keys) or set(order) != new.keys():
                raise ValueError("its order does not name the keys")
            return {key: new[key] for key in order}
        return new


def weigh(value: Json, limit: int = MAX_WEIGHT) -> int:
    """What a value would weigh written out. A part that stands in it many times is walked once."""
    known: dict[int, int] = {}
    stack: list[Json] = [top := [value]]
    while stack:
        if id(container := stack[-1]) in known:
            stack.pop()
            continue
        items = container.values() if type(container) is dict else container
        # In bulk, since a list of millions may hold one thing over and over.
        distinct = dict(zip(map(id, items), items, strict=True))
        if inner := [item for key, item in distinct.items() if type(item) in (list, dict) and key not in known]:
            stack += inner
            continue
        weights = {key: len(item) if type(item) is str else known.get(key, 0) for key, item in distinct.items()}
        weight = ITEM_WEIGHT * len(container) + sum(map(weights.__getitem__, map(id, items)))
        known[id(container)] = weight = weight + (sum(map(len, container)) if type(container) is dict else 0)
        if weight > limit:
            raise TooLarge
    return known[id(top)]


def sources_of(change: Record) -> Iterator[Source]:
    """The values that a change names with `from`."""
    if "from" in change:
        yield change.get("base"), change["from"][0]
    for inner in inner_changes(change):
        yield from sources_of(inner)


def inner_changes(change: Record) -> Iterator[Record]:
    yield from change.get("change", {}).values()
    yield from (piece["change"] for piece in change.get("items", ()) if "change" in piece)
