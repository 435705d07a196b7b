"""Applying a change to an earlier value. docs/format.md defines the language."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeAlias

from .._json import ABSENT, Json, Record
from .._limits import MAX_ITEMS, MAX_VALUE_BYTES

Source: TypeAlias = tuple[str | None, str]
"""A line's sum (`None` for the base) and a channel in it."""

MISFIT = (AttributeError, IndexError, KeyError, TypeError, ValueError, RecursionError)
"""What `apply_change` raises for a change that does not fit its base."""


def apply_change(change: Record, old: Json, lookup: Callable[[Source], Json]) -> Json:
    """The new value. It shares parts with `old`, and neither may be changed afterwards."""
    if "from" in change:
        channel, *keys = change["from"]
        old = lookup((change.get("base"), channel))
        for key in keys:
            old = old[key]
    if "keep" in change:
        if type(old) not in (list, str) or not 0 <= change["keep"] <= len(old):
            raise ValueError("it keeps more than there is")
        new = old[: change["keep"]] + change.get("add", old[:0])
        if len(new) > MAX_VALUE_BYTES:
            raise ValueError("the result is past the limit for one value")
        return new
    if "items" in change:
        return _apply_items(change["items"], [] if old is ABSENT else old, lookup)
    if change.keys() - {"from", "base"}:
        return _apply_keys(change, {} if old is ABSENT else old, lookup)
    if old is ABSENT:
        raise ValueError("there is no earlier value")
    return old


def sources_of(change: Record) -> Iterator[Source]:
    """The values that a change names with `from`."""
    if "from" in change:
        yield change.get("base"), change["from"][0]
    for inner in inner_changes(change):
        yield from sources_of(inner)


def inner_changes(change: Record) -> Iterator[Record]:
    yield from change.get("change", {}).values()
    yield from (piece["change"] for piece in change.get("items", ()) if "change" in piece)


def _apply_items(pieces: list[Record], old: Json, lookup: Callable[[Source], Json]) -> list[Json]:
    new: list[Json] = []
    for piece in pieces:
        if "copy" in piece:
            start, stop = piece["copy"]
            if type(old) is not list or not 0 <= start <= stop <= len(old):
                raise ValueError("it copies items that are not there")
            new += old[start:stop]
        elif "add" in piece:
            new += list.copy(piece["add"])
        else:
            new.append(apply_change(piece["change"], old[piece["at"]] if "at" in piece else ABSENT, lookup))
        if len(new) > MAX_ITEMS:
            raise ValueError("the result is past the limit for one value")
    return new


def _apply_keys(change: Record, old: Json, lookup: Callable[[Source], Json]) -> Record:
    new = dict.copy(old)
    for key in change.get("remove", ()):
        del new[key]
    new.update(change.get("set", ()))
    for key, inner in change.get("change", {}).items():
        new[key] = apply_change(inner, old.get(key, ABSENT), lookup)
    if "order" in change:
        if set(change["order"]) != new.keys():
            raise ValueError("its order does not name the keys")
        return {key: new[key] for key in change["order"]}
    return new
