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
_LONG_RUN_ITEMS = 16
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
        if depth > _MAX_DEPTH or not _takes_at_least(new, _WORTH_A_CHANGE):
            return None
        best = self._compare(old, new, depth) if type(old) is type(new) else None
        best_size = len(dumps(best)) if best is not None else 0
        if (best is not None and best_size < _GOOD_ENOUGH) or not _takes_at_least(new, _WORTH_A_SEARCH):
            return best

        for source in islice(self._likely_sources(old, new, name), _MOST_SOURCES_TRIED):
            change = self._compare(source.value, new, depth)
            if change is None:
                continue
            change = _starting_from(source, change)
            size = len(dumps(change))
            is_better = _takes_at_least(new, size + _LEAST_SAVING) if best is None else size < best_size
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
        searched_items = 8 * len(new) + 16
        find = _finder(old, max(keep, len(old) - searched_items), len(new) - keep)
        pieces: list[Record] = [{"copy": [0, keep]}] if keep else []
        searches = 0
        at = keep  # Where in `old` the next item is expected.
        for item in new[keep:]:
            last = pieces[-1] if pieces else {}
            is_in_place = at < len(old) and same(old[at], item)
            if is_in_place and "copy" in last and last["copy"][1] == at:
                at += 1
                last["copy"][1] = at
                continue

            found = at if is_in_place else find(item)
            # A copy of a short item pays only if a long run may follow it.
            if found is not None and (len(old) - found > _LONG_RUN_ITEMS or _takes_at_least(item, _WORTH_A_CHANGE)):
                at = found + 1
                pieces.append({"copy": [found, at]})
                continue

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


def _takes_at_least(value: Json, size: int) -> bool:
    """Whether a value takes about `size` bytes of JSON or more. It stops looking once it knows."""
    stack = [value]
    while stack and size > 0:
        item = stack.pop()
        if type(item) is str:
            size -= len(item) + 3  # Its quotes and a comma.
        elif type(item) in (list, dict):
            size -= 2 * len(item) + 2
            if size > 0:
                stack += item
                if type(item) is dict:
                    stack += item.values()
        else:
            size -= 3
    return size <= 0


def _common_start(old: Json, new: Json) -> int:
    """How many items or characters two lists or two texts begin with alike."""
    shortest = min(len(old), len(new))
    # The encoder gives an item that has not changed the very same JSON again.
    if type(new) is list and all(map(is_, old, new)):
        return shortest
    if same(old[:shortest], new[:shortest]):
        return shortest
    # Bisect, since comparing slices is far quicker than a loop over their items.
    low = 0
    high = shortest - 1
    while low < high:
        middle = (low + high + 1) // 2
        if same(old[low:middle], new[low:middle]):
            low = middle
        else:
            high = middle - 1
    return low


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


def _finder(items: list[Json], start: int, searches: int) -> Callable[[Json], int | None]:
    """A function that finds an item's first index from `start` on. A table pays only if there are many searches."""
    if searches > _FEW_SEARCHES:
        table = cache(lambda: {dumps(items[i]): i for i in reversed(range(start, len(items)))})
        return lambda item: table().get(dumps(item)) if len(items) > start else None

    def find(item: Json) -> int | None:
        try:
            found = items.index(item, start)
        except ValueError:
            return None
        return found if same(items[found], item) else None

    return find


def _may_have_become(old: Json, new: Json) -> bool:
    """Whether one list item may be a changed form of another. Two messages with different ids are not."""
    if type(old) is type(new) is dict:
        return old.get(TAG) == new.get(TAG) and old.get("id") in (None, new.get("id"))
    return type(old) is type(new)


# Texts.


class _CommonText(NamedTuple):
    """A stretch that two texts share."""

    old_start: int
    new_start: int
    length: int


def _text_change(old: str, new: str, keep: int) -> Record | None:
    """Copy the first `keep` characters and one later stretch, if those make up a quarter of the new text."""
    common = _common_text(old, new, keep)
    least_copied = len(new) // 4
    if common is None:
        return {"keep": keep, "add": new[keep:]} if keep >= max(_WORTH_A_SEARCH, least_copied) else None
    if keep + common.length < least_copied:
        return None
    pieces: list[Record] = [
        {"copy": [0, keep]},
        {"add": new[keep : common.new_start]},
        {"copy": [common.old_start, common.old_start + common.length]},
        {"add": new[common.new_start + common.length :]},
    ]
    return {"items": [piece for piece in pieces if piece not in ({"copy": [0, 0]}, {"add": ""})]}


def _common_text(old: str, new: str, keep: int) -> _CommonText | None:
    """A long stretch after `keep` that two texts share: their end, or what lies around the old one's middle."""
    if min(len(old), len(new)) - keep < _WORTH_A_SEARCH:
        return None
    middle = (keep + len(old)) // 2
    # In text that repeats itself, only a long sample is found in the right place.
    middle_in_new = new.find(old[middle : (middle + len(old)) // 2], keep)
    if middle_in_new < 0:
        middle_in_new = new.find(old[middle : middle + _SAMPLE_CHARACTERS], keep)

    longest = None
    for in_old, in_new in ((len(old), len(new)), (middle, middle_in_new)):
        if in_new < 0 or old[in_old - 1] != new[in_new - 1]:
            continue
        backward = _common_start(old[keep:in_old][::-1], new[keep:in_new][::-1])
        length = backward + _common_start(old[in_old:], new[in_new:])
        if length >= _WORTH_A_SEARCH and (longest is None or length > longest.length):
            longest = _CommonText(in_old - backward, in_new - backward, length)
    return longest
