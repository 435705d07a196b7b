"""Applying a change: a small recipe that makes a new value from the parts of earlier ones.

    old           change                                             new
    [1, 2]        {"keep": 2, "add": [3]}                            [1, 2, 3]
    [1, 2, 3]     {"items": [{"copy": [1, 3]}, {"add": [4]}]}        [2, 3, 4]
    {"a": [1]}    {"set": {"b": 2}, "change": {"a": {"keep": 0}}}    {"a": [], "b": 2}

With `from`, a change starts from another channel's value. docs/reference/format.md defines the language.
`diff` writes it.

A change can take the same part twice, so a few lines of a hostile log can describe more than any memory holds. That
is why values have a weight, and a limit on it.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TypeAlias

from .._core.json import ABSENT, Json, Record
from .._core.limits import MAX_ITEMS, MAX_VALUE_BYTES

Source: TypeAlias = tuple[str | None, str]
"""An earlier value that a change starts from: its line's sum (`None` for the base), and its channel."""

CHANGE_ERRORS = (AttributeError, IndexError, KeyError, TypeError, ValueError, RecursionError)
"""What `apply_change` raises for a change that does not fit its base."""

ITEM_WEIGHT = 64
"""A value weighs its characters, and this much for each item of a list or an object."""
MAX_WEIGHT = 8 * MAX_VALUE_BYTES

_MAX_BOOKKEEPING_WEIGHT = 1 << 20


class TooLarge(ValueError):
    """A change describes a value that weighs more than the limit."""

    def __init__(self) -> None:
        super().__init__("the result is past the limit for one value")


def _no_source(source: Source) -> Json:
    raise KeyError(source)


def apply_change(
    change: Record, old: Json, lookup: Callable[[Source], Json] = _no_source, limit: int = _MAX_BOOKKEEPING_WEIGHT
) -> Json:
    """The new value, for LangGraph's bookkeeping or a model's request. A channel's value comes from `Values`."""
    applier = Applier(lookup)
    new = applier.apply(change, old)
    if applier.repeats:
        weigh(new, limit)
    return new


class Applier:
    """Applies one change, and stops once it has copied too much. `lookup` gives the values that `from` names."""

    __slots__ = ("_copied_weight", "_lookup", "made_bytes", "repeats")

    def __init__(self, lookup: Callable[[Source], Json]) -> None:
        self._lookup = lookup
        self._copied_weight = 0
        self.made_bytes = 0
        """The memory of the texts, lists and objects that it made. All else in its result is shared."""
        self.repeats = False
        """Whether it took an item of a list twice, so that the result may outweigh all that went into it."""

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
            self._count(change["keep"] * (1 if type(old) is str else ITEM_WEIGHT))
            return self._made(old[: change["keep"]] + change.get("add", old[:0]))
        if "items" in change and type(old) is str:
            return self._made(self._text(change["items"], old))
        if "items" in change:
            return self._made(self._list(change["items"], [] if old is ABSENT else old))
        if change.keys() - {"from", "base"}:
            return self._made(self._object(change, {} if old is ABSENT else old))
        if old is ABSENT:
            raise ValueError("there is no earlier value")
        return old

    def _text(self, pieces: list[Record], old: str) -> str:
        parts = []
        copied = 0
        for piece in pieces:
            if "copy" in piece:
                start, stop = piece["copy"]
                if not 0 <= start <= stop <= len(old):
                    raise ValueError("it copies text that is not there")
                self._count(stop - start)
                copied += stop - start
                parts.append(old[start:stop])
            else:
                parts.append(piece["add"])
        if copied > len(old):
            raise ValueError("it copies more text than there is")
        return "".join(parts)

    def _list(self, pieces: list[Record], old: Json) -> list[Json]:
        new: list[Json] = []
        taken: list[tuple[int, int]] = []
        for piece in pieces:
            if "copy" in piece:
                start, stop = piece["copy"]
                if type(old) is not list or not 0 <= start <= stop <= len(old):
                    raise ValueError("it copies items that are not there")
                if len(new) + stop - start > MAX_ITEMS:
                    raise TooLarge
                self._count((stop - start) * ITEM_WEIGHT)
                taken.append((start, stop))
                new += old[start:stop]
            elif "add" in piece:
                new += list.copy(piece["add"])  # In this form, it raises for anything but a list.
            elif "at" in piece:
                index = piece["at"]
                taken.append((index, index + 1))
                new.append(self.apply(piece["change"], old[index]))
            else:
                new.append(self.apply(piece["change"], ABSENT))
        if len(taken) > 1 and any(start < stop for (_, stop), (start, _) in pairwise(sorted(taken))):
            self.repeats = True
        return new

    def _object(self, change: Record, old: Json) -> Record:
        new = dict.copy(old)  # In this form, it raises for anything but a dict.
        self._count(len(new) * ITEM_WEIGHT)
        for key in change.get("remove", ()):
            del new[key]
        new.update(change.get("set", ()))
        for key, inner in change.get("change", {}).items():
            new[key] = self.apply(inner, old.get(key, ABSENT))
        return _reordered(new, change["order"]) if "order" in change else new

    def _made(self, new: Json) -> Json:
        self.made_bytes += sys.getsizeof(new)
        return new

    def _count(self, weight: int) -> None:
        self._copied_weight += weight
        if self._copied_weight > MAX_WEIGHT:
            raise TooLarge


def _reordered(record: Record, order: list[Json]) -> Record:
    """An object with its keys in another order. Each entry of that is a key, or a range of the keys as they stand."""
    keys = list(record)
    ordered: list[str] = []
    for entry in order:
        if type(entry) is str:
            ordered.append(entry)
        elif 0 <= entry[0] <= entry[1] <= len(keys):
            ordered += keys[entry[0] : entry[1]]
        else:
            raise ValueError("its order has a range of keys that are not there")
        if len(ordered) > len(keys):
            break
    if len(ordered) != len(keys) or set(ordered) != record.keys():
        raise ValueError("its order does not name the keys")
    return {key: record[key] for key in ordered}


def weigh(value: Json, limit: int = MAX_WEIGHT) -> int:
    """What a value would weigh written out, or `TooLarge`. A part that stands in it many times is walked once."""
    weight_by_id: dict[int, int] = {}
    top = [value]
    stack: list[Json] = [top]
    while stack:
        container = stack[-1]
        if id(container) in weight_by_id:
            stack.pop()
            continue
        items = container.values() if type(container) is dict else container
        # In bulk, since a list of millions may hold one thing over and over.
        distinct = dict(zip(map(id, items), items, strict=True))
        unweighed = [item for key, item in distinct.items() if type(item) in (list, dict) and key not in weight_by_id]
        if unweighed:
            stack += unweighed
            continue
        weights = {key: len(item) if type(item) is str else weight_by_id.get(key, 0) for key, item in distinct.items()}
        weight = ITEM_WEIGHT * len(container) + sum(map(weights.__getitem__, map(id, items)))
        if type(container) is dict:
            weight += sum(map(len, container))
        if weight > limit:
            raise TooLarge
        weight_by_id[id(container)] = weight
    return weight_by_id[id(top)]


def sources_of(change: Record) -> Iterator[Source]:
    """The values that a change names with `from`, at any depth."""
    if "from" in change:
        yield change.get("base"), change["from"][0]
    for inner in change.get("change", {}).values():
        yield from sources_of(inner)
    for piece in change.get("items", ()):
        if "change" in piece:
            yield from sources_of(piece["change"])
