"""Working out a small change that leads from earlier values to a new one. `changes` applies it.

A step of a graph mostly keeps what was there: a list grows, a text gets longer, one key of an object changes. So a new
value is first compared with the old one in the same place:

    Differ().change([hello, reply], [hello, reply, thanks]) == {"keep": 2, "add": [thanks]}

Only if that fails, and the value is large, are other channels searched, since a node may have copied from them. Every
search is bounded, because this runs on each save. A missed match costs bytes, and never correctness.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from itertools import islice
from operator import is_
from typing import NamedTuple

from .._core.json import ABSENT, TAG, Json, Record, dumps, same
from .._store.sharing import size_once, takes_at_least
from .matching import Match, common_start, list_matches, text_matches

# Sizes in bytes.
_WORTH_A_CHANGE = 48
_WORTH_A_SEARCH = 200
_GOOD_ENOUGH = 1024
_LEAST_SAVING = 64

# How far a search goes.
_MAX_DEPTH = 8
_MOST_ITEMS_SEARCHED = 256
_MOST_SOURCES_TRIED = 4
_MOST_SOURCES = 256
_MAX_SOURCE_DEPTH = 4
_MOST_SOURCES_PER_OBJECT = 32

_FEW_SEARCHES = 16
_SAMPLE_CHARACTERS = 64


class Earlier(NamedTuple):
    """A value that a change may start from."""

    base: str | None
    """Its line's sum, or `None` for the new line's own base."""
    path: tuple[str, ...]
    """Its channel, and then the keys that lead to it."""
    value: Json


class Differ:
    """Describes new values as changes.

    `earlier` gives the channels to search. It is called only if something large finds no match in its own place.
    """

    def __init__(self, earlier: Callable[[], Iterable[Earlier]] = tuple) -> None:
        self._earlier = earlier

    def change(self, old: Json, new: Json, name: str = "", depth: int = 0) -> Record | None:
        """The change from `old`, which may be `ABSENT`, or `None` if `new` is best stored whole.

        `name` is the channel or the key that holds the value.
        """
        if depth > _MAX_DEPTH or not takes_at_least(new, _WORTH_A_CHANGE):
            return None
        best = self._compare(old, new, depth) if type(old) is type(new) else None
        best_size = size_once(best) if best is not None else 0
        if (best is not None and best_size < _GOOD_ENOUGH) or not takes_at_least(new, _WORTH_A_SEARCH):
            return best

        for source in islice(self._likely_sources(old, new, name), _MOST_SOURCES_TRIED):
            change = self._compare(source.value, new, depth)
            if change is None:
                continue
            change = _starting_from(source, change)
            size = size_once(change)
            is_better = takes_at_least(new, size + _LEAST_SAVING) if best is None else size < best_size
            if is_better:
                best = change
                best_size = size
        if best is None and old is ABSENT and self._sources:
            # The whole is new, but its parts may not be.
            return self._compare(type(new)(), new, depth)
        return best

    def keys(self, old: Record, new: Record, depth: int = 0) -> tuple[Record, bool]:
        """The change between two objects, and whether it takes anything from an earlier value."""
        whole: Record = {}
        derived: Record = {}
        keeps_a_key = False
        for key, value in new.items():
            before = old.get(key, ABSENT)
            if before is value or same(before, value):
                keeps_a_key = keeps_a_key or key != TAG
                continue
            inner = self.change(before, value, key, depth + 1)
            if inner is None:
                whole[key] = value
            else:
                derived[key] = inner
        removed = [key for key in old if key not in new]

        change: Record = {}
        if whole:
            change["set"] = whole
        if derived:
            change["change"] = derived
        if removed:
            change["remove"] = removed
        order_once_applied = [key for key in old if key in new] + [key for key in (*whole, *derived) if key not in old]
        if order_once_applied != list(new):
            change["order"] = _order(order_once_applied, new)
        return change, keeps_a_key or bool(derived)

    def _compare(self, old: Json, new: Json, depth: int) -> Record | None:
        """The change between two objects, two lists or two texts, or `None` if they share too little."""
        if type(new) is dict:
            change, is_shared = self.keys(old, new, depth)
            return change if is_shared else None
        keep = _common_start(old, new)
        if keep == len(old) == len(new):
            return {}
        if type(new) is str:
            return _text_change(old, new, keep)
        if keep and keep == len(new):
            return {"keep": keep}
        if keep and keep == len(old):
            return {"keep": keep, "add": new[keep:]}
        pieces = self._list_pieces(old, new, keep, depth)
        return {"items": pieces} if any("add" not in piece for piece in pieces) else None

    def _list_pieces(self, old: list[Json], new: list[Json], keep: int, depth: int) -> list[Record]:
        """A list as runs of old items, changed items and new ones. Both lists begin with the same `keep` items."""
        # A list that is far shorter is a few new items, or the old one's end. Searching the rest would be in vain.
        first_searched = max(keep, len(old) - 8 * len(new) - 16)
        find = _finder(old, first_searched, len(new) - keep)
        runs = _runs(old, first_searched, new, keep)
        pieces: list[Record] = [{"copy": [0, keep]}] if keep else []
        searches = 0
        at = keep  # Where in `old` the next item is expected.
        index = keep
        while index < len(new):
            item = new[index]
            last = pieces[-1] if pieces else {}
            goes_on = "copy" in last and last["copy"][1] == at
            is_in_place = at < len(old) and same(old[at], item)
            run = runs.get(index)
            if run is None and (takes_at_least(item, _WORTH_A_CHANGE) or (goes_on and is_in_place)):
                found = at if is_in_place else find(item)
                run = None if found is None else Match(found, index, 1)
            if run:
                if goes_on and run.old_start == at:
                    last["copy"][1] += run.length
                else:
                    pieces.append({"copy": [run.old_start, run.old_start + run.length]})
                at = run.old_start + run.length
                index += run.length
                continue

            index += 1
            searches += 1
            before = old[at] if at < len(old) and _may_have_become(old[at], item) else ABSENT
            change = self.change(before, item, "", depth + 1) if searches <= _MOST_ITEMS_SEARCHED else None
            if change is not None:
                pieces.append({"change": change} if before is ABSENT else {"change": change, "at": at})
            elif "add" in last:
                last["add"].append(item)
            else:
                pieces.append({"add": [item]})
            at += 1
        return pieces

    def _likely_sources(self, old: Json, new: Json, name: str) -> Iterator[Earlier]:
        """The earlier values, but for `old`, that have the new one's name or its beginning."""
        for source in self._sources:
            value = source.value
            if type(value) is type(new) and value is not old and (source.path[-1] == name or _start_alike(value, new)):
                yield source

    @cached_property
    def _sources(self) -> list[Earlier]:
        """The earlier channels that are not empty, and then what their objects hold, level by level."""
        sources = [source for source in self._earlier() if type(source.value) in (list, dict, str) and source.value]
        for base, path, value in sources:  # It grows as we go.
            if type(value) is dict and len(path) < _MAX_SOURCE_DEPTH and len(sources) < _MOST_SOURCES:
                sources += (
                    Earlier(base, (*path, key), inner)
                    for key, inner in islice(value.items(), _MOST_SOURCES_PER_OBJECT)
                    if type(inner) in (list, dict, str) and inner and key != TAG
                )
        return sources


def _starting_from(source: Earlier, change: Record) -> Record:
    if source.base:
        return {"base": source.base, "from": list(source.path), **change}
    return {"from": list(source.path), **change}


def _common_start(old: Json, new: Json) -> int:
    """How many items or characters two lists or two texts begin with alike."""
    # The encoder gives an item that has not changed the very same JSON again.
    if type(new) is list and all(map(is_, old, new)):
        return min(len(old), len(new))
    return common_start(old, new)


def _start_alike(old: Json, new: Json) -> bool:
    """A quick guess at whether two values of one type, neither of them empty, are related."""
    if type(new) is dict:
        return bool(old.get(TAG) == new.get(TAG) and list(islice(old, 2)) == list(islice(new, 2)))
    if type(new) is str:
        return bool(old[:_SAMPLE_CHARACTERS] == new[:_SAMPLE_CHARACTERS])
    return bool(old[0] == new[0])


# Objects.


def _order(keys: list[str], wanted: Iterable[str]) -> list[Json]:
    """The wanted order, with a range for each run of keys that stand together already."""
    index_of = {key: index for index, key in enumerate(keys)}
    runs: list[list[int]] = []
    for key in wanted:
        index = index_of[key]
        if runs and runs[-1][1] == index:
            runs[-1][1] += 1
        else:
            runs.append([index, index + 1])
    return [keys[start] if stop - start == 1 else [start, stop] for start, stop in runs]


# Lists.


def _runs(old: list[Json], old_start: int, new: list[Json], new_start: int) -> dict[int, Match]:
    """The long runs of items that two lists share from these places on, by where each starts in `new`."""
    if old_start == len(old) or len(new) - new_start <= _FEW_SEARCHES:
        return {}
    return {
        new_start + run.new_start: Match(old_start + run.old_start, new_start + run.new_start, run.length)
        for run in list_matches(old[old_start:], new[new_start:])
    }


def _finder(items: list[Json], start: int, searches: int) -> Callable[[Json], int | None]:
    """A function that finds an item's first index from `start` on. A table pays only if there are many searches."""
    table = cache(lambda: {hash(dumps(items[i])): i for i in reversed(range(start, len(items)))})

    def find(item: Json) -> int | None:
        if start == len(items):
            return None
        try:
            found = table()[hash(dumps(item))] if searches > _FEW_SEARCHES else items.index(item, start)
        except (KeyError, ValueError):
            return None
        return found if same(items[found], item) else None

    return find


def _may_have_become(old: Json, new: Json) -> bool:
    """Whether one list item may be a changed form of another. Two messages with different ids are not."""
    if type(old) is type(new) is dict:
        return old.get(TAG) == new.get(TAG) and old.get("id") in (None, new.get("id"))
    return type(old) is type(new)


# Texts.


def _text_change(old: str, new: str, keep: int) -> Record | None:
    """Copy the first `keep` characters and the later stretches of the old text, if those make a quarter of the new."""
    pieces: list[Record] = [{"copy": [0, keep]}] if keep else []
    copied = done = keep
    for old_start, new_start, length in text_matches(old, new, keep) if keep < len(old) else ():
        # The format lets a change copy no more than there is, so that a few lines cannot describe a huge text.
        length = min(length, len(old) - copied)
        if not length:
            break
        if new_start > done:
            pieces.append({"add": new[done:new_start]})
        pieces.append({"copy": [old_start, old_start + length]})
        copied += length
        done = new_start + length
    if copied < max(_WORTH_A_SEARCH, len(new) // 4):
        return None
    if done == keep:
        return {"keep": keep, "add": new[keep:]}
    if done < len(new):
        pieces.append({"add": new[done:]})
    return {"items": pieces}
