"""Working out a small change that leads from earlier values to a new one. `changes` applies it.

A step of a graph mostly keeps what was there: a list grows, a text gets longer, one key of an object changes. So a new
value is first compared with the old one in the same place:

    Differ().change([hello, reply], [hello, reply, thanks]) == {"keep": 2, "add": [thanks]}

Only if that fails are other channels searched, since a node may have copied from them: for a large value part by part,
and for a smaller one only as a whole. Every search is bounded, because this runs on each save. A missed match costs
bytes, and never correctness.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import islice
from operator import is_

from msgspec import Struct

from .._core.json import ABSENT, TAG, Json, Record, dumps, same
from .._core.limits import MAX_LINE_BYTES
from .._store.sharing import size_once, size_up_to, takes_at_least
from .matching import Match, common_start, list_matches, text_matches

# Sizes in bytes.
_WORTH_A_CHANGE = 48
_WORTH_A_REFERENCE = 100
_WORTH_A_SEARCH = 200
_WORTH_A_DEEP_SEARCH = 4096
_GOOD_ENOUGH = 1024
_GOOD_ENOUGH_TO_ADD = 4096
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


class Earlier(Struct, frozen=True):
    """A value that a change may start from."""

    base: str | None
    """Its line's sum, or `None` for the new line's own base."""
    path: tuple[str | int, ...]
    """Its channel, and then the keys and indexes that lead to it."""
    value: Json


def bookkeeping_change(old: Record, new: Record) -> Record:
    """The change between two objects of names and versions. Nothing in them is worth a search."""
    whole: Record = {}
    derived: Record = {}
    for key, value in new.items():
        before = old.get(key, ABSENT)
        if before == value and (type(before) is type(value) is int or dumps(before) == dumps(value)):
            continue
        if type(value) is type(before) is dict and len(value) > 1:
            inner = bookkeeping_change(before, value)
            if len(inner.get("set", ())) < len(value):
                derived[key] = inner
                continue
        whole[key] = value
    return _object_change(old, new, whole, derived)


class Differ:
    """Describes one new value as a change.

    `earlier` gives the channels to search. It is called only if something large finds no match in its own place.
    `parts` are objects that the value is expected to hold unchanged.
    """

    def __init__(self, earlier: Callable[[], Iterable[Earlier]] = tuple, parts: Iterable[Earlier] = ()) -> None:
        self._earlier = earlier
        self._parts = {dumps(part.value): part for part in parts if takes_at_least(part.value, _WORTH_A_REFERENCE)}
        self._searches_parts = False
        self._found_sources: list[Earlier] | None = None
        self.has_other_lines = False
        """Whether the change may name any line but the new one's own base."""

    def change(self, old: Json, new: Json, name: str = "") -> Record | None:
        """The change from `old`, which may be `ABSENT`, or `None` if `new` is best stored whole.

        `name` is the channel that holds the value.
        """
        is_list = type(old) is type(new) is list
        if is_list and 0 < len(old) < len(new) and all(map(is_, old, new)):
            added = new[len(old) :]
            if not takes_at_least(added, _GOOD_ENOUGH_TO_ADD) and _is_worth_a_change(new):
                return {"keep": len(old), "add": added}

        size = size_up_to(new, _WORTH_A_DEEP_SEARCH)
        if size >= _WORTH_A_DEEP_SEARCH:
            self._searches_parts = True
            change = self._change(old, new, name, 0)
            # A whole value can become an artifact, but a change's own structure stays on the line.
            return None if change is None or _is_larger(change, MAX_LINE_BYTES // 4) else change
        change = self._compare(old, new, 0) if size >= _WORTH_A_CHANGE and type(old) is type(new) else None
        return self._from_equal(new, name) if change is None and size >= _WORTH_A_SEARCH else change

    def _from_equal(self, new: Json, name: str) -> Record | None:
        """The change that takes a whole channel, or what an input has under this channel's name."""
        for source in self._earlier():
            if type(source.value) is dict and name in source.value and same(source.value[name], new):
                source = Earlier(source.base, (*source.path, name), new)
            if same(source.value, new):
                self.has_other_lines = source.base is not None
                return _starting_from(source, {})
        return None

    def _change(self, old: Json, new: Json, name: str, depth: int) -> Record | None:
        """As `change`, for a part that `_is_worth_a_change`. `name` is its key."""
        if depth > _MAX_DEPTH:
            return None
        part = self._parts.get(dumps(new)) if self._parts and depth > 1 and type(new) is dict else None
        if part:
            self.has_other_lines = True
            return _starting_from(part, {})
        if not self._searches_parts:
            return self._compare(old, new, depth) if type(old) is type(new) else None
        best = self._compare(old, new, depth) if type(old) is type(new) else None
        if best is not None and not takes_at_least(best, _GOOD_ENOUGH):
            return best
        if not takes_at_least(new, _WORTH_A_SEARCH):
            return best

        best_size = 0
        for source in self._likely_sources(old, new, name):
            change = self._compare(source.value, new, depth)
            if change is None:
                continue
            change = _starting_from(source, change)
            size = size_once(change)
            if best is not None:
                best_size = best_size or size_once(best)
            if takes_at_least(new, size + _LEAST_SAVING) if best is None else size < best_size:
                best = change
                best_size = size
                self.has_other_lines |= source.base is not None
        if best is None and old is ABSENT and type(new) is not str and (self._parts or self._sources()):
            # The whole is new, but its parts may not be.
            return self._compare(type(new)(), new, depth)
        return best

    def _keys(self, old: Record, new: Record, depth: int) -> Record | None:
        """The change between two objects, or `None` if it would take nothing from an earlier value."""
        whole: Record = {}
        derived: Record = {}
        keeps_a_key = False
        for key, value in new.items():
            before = old.get(key, ABSENT)
            if before is not ABSENT and same(before, value):
                keeps_a_key = keeps_a_key or key != TAG
                continue
            inner = self._change(before, value, key, depth + 1) if _is_worth_a_change(value) else None
            if inner is None:
                whole[key] = value
            else:
                derived[key] = inner
        return _object_change(old, new, whole, derived) if keeps_a_key or derived else None

    def _compare(self, old: Json, new: Json, depth: int) -> Record | None:
        """The change between two objects, two lists or two texts, or `None` if they share too little."""
        if type(new) is dict:
            return self._keys(old, new, depth)
        keep = _common_start(old, new)
        if keep == len(old) == len(new):
            return {}
        if type(new) is str:
            return _text_change(old, new, keep)
        if keep and keep == len(new):
            return {"keep": keep}
        if keep and keep == len(old) and not self._parts:
            return {"keep": keep, "add": new[keep:]}
        pieces = self._list_pieces(old, new, keep, depth)
        return {"items": pieces} if any("add" not in piece for piece in pieces) else None

    def _list_pieces(self, old: list[Json], new: list[Json], keep: int, depth: int) -> list[Record]:
        """A list as runs of old items, changed items and new ones. Both lists begin with the same `keep` items."""
        # A list that is far shorter is a few new items, or the old one's end. Searching the rest would be in vain.
        first_searched = max(keep, len(old) - 8 * len(new) - 16)
        table: dict[int, int] | None = None
        runs: dict[int, Match] = {}
        if len(new) - keep > _FEW_SEARCHES and first_searched < len(old):
            table = {}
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
            is_large = run is None and _is_worth_a_change(item)
            if is_large or (run is None and goes_on and is_in_place):
                found = at if is_in_place else _find(item, old, first_searched, table)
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
            change = (
                self._change(before, item, "", depth + 1) if is_large and searches <= _MOST_ITEMS_SEARCHED else None
            )
            if change is not None:
                pieces.append({"change": change} if before is ABSENT else {"change": change, "at": at})
            elif "add" in last:
                last["add"].append(item)
            else:
                pieces.append({"add": [item]})
            at += 1
        return pieces

    def _likely_sources(self, old: Json, new: Json, name: str) -> list[Earlier]:
        """The first few earlier values, but for `old`, that have the new one's name or its beginning."""
        kind = type(new)
        likely = []
        for source in self._sources():
            value = source.value
            if type(value) is kind and value is not old and (source.path[-1] == name or _start_alike(value, new)):
                likely.append(source)
                if len(likely) == _MOST_SOURCES_TRIED:
                    break
        return likely

    def _sources(self) -> list[Earlier]:
        """The earlier channels that are not empty, and then what their objects hold, level by level."""
        if self._found_sources is not None:
            return self._found_sources
        sources = [source for source in self._earlier() if type(source.value) in (list, dict, str) and source.value]
        for source in sources:  # It grows as we go.
            if type(source.value) is dict and len(source.path) < _MAX_SOURCE_DEPTH and len(sources) < _MOST_SOURCES:
                sources += (
                    Earlier(source.base, (*source.path, key), inner)
                    for key, inner in islice(source.value.items(), _MOST_SOURCES_PER_OBJECT)
                    if type(inner) in (list, dict, str) and inner and key != TAG
                )
        self._found_sources = sources
        return sources


def _is_worth_a_change(value: Json) -> bool:
    """Whether a value is so large that a change may be shorter."""
    if type(value) is str:
        return len(value) >= _WORTH_A_CHANGE
    return type(value) in (list, dict) and size_up_to(value, _WORTH_A_CHANGE) >= _WORTH_A_CHANGE


def _is_larger(json: Json, size: int) -> bool:
    """The estimate spares writing out a huge value. It cannot decide, since numbers and escapes take far more."""
    return takes_at_least(json, size) or len(dumps(json)) > size


def _starting_from(source: Earlier, change: Record) -> Record:
    if source.base:
        return {"base": source.base, "from": list(source.path), **change}
    return {"from": list(source.path), **change}


def _common_start(old: Json, new: Json) -> int:
    """How many items or characters two lists or two texts begin with alike."""
    # The encoder gives an item that has not changed the very same JSON again.
    if type(new) is list and all(map(is_, old, new)):
        return min(len(old), len(new))
    return common_start(old, new) if old[:1] == new[:1] else 0


def _start_alike(old: Json, new: Json) -> bool:
    """A quick guess at whether two values of one type, neither of them empty, are related."""
    if type(new) is dict:
        return bool(old.get(TAG) == new.get(TAG) and list(islice(old, 2)) == list(islice(new, 2)))
    if type(new) is str:
        return bool(old[:_SAMPLE_CHARACTERS] == new[:_SAMPLE_CHARACTERS])
    return bool(old[0] == new[0])


# Objects.


def _object_change(old: Record, new: Record, whole: Record, derived: Record) -> Record:
    """The change that sets some keys `whole`, changes others, and leaves the keys of `new` in their order."""
    change: Record = {}
    if whole:
        change["set"] = whole
    if derived:
        change["change"] = derived
    if list(old) == list(new):
        return change
    removed = [key for key in old if key not in new]
    if removed:
        change["remove"] = removed
    order_once_applied = [key for key in old if key in new] + [key for key in (*whole, *derived) if key not in old]
    if order_once_applied != list(new):
        change["order"] = _order(order_once_applied, new)
    return change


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
    return {
        new_start + run.new_start: Match(old_start + run.old_start, new_start + run.new_start, run.length)
        for run in list_matches(old[old_start:], new[new_start:])
    }


def _find(item: Json, items: list[Json], start: int, table: dict[int, int] | None) -> int | None:
    """An item's first index from `start` on. A `table`, which this fills, pays only if there are many searches."""
    if table is None:
        found = items.index(item, start) if item in items[start:] else None
    else:
        if not table:
            table.update((hash(dumps(items[i])), i) for i in reversed(range(start, len(items))))
        found = table.get(hash(dumps(item)))
    return found if found is not None and same(items[found], item) else None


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
