"""Working out a small change that leads from earlier values to a new one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from itertools import islice
from operator import is_
from typing import NamedTuple

from .._core.json import ABSENT, TAG, Json, Record, dumps, same

_MAX_DEPTH = 8
_WORTH_A_CHANGE = 48
_WORTH_A_SEARCH = 200
_GOOD_ENOUGH = 1024
_MOST_ITEMS_SEARCHED = 256
_FEW_SEARCHES = 16


class Earlier(NamedTuple):
    """A value that a change may start from: `base` is its line's sum, or `None` for the line's own base."""

    base: str | None
    path: tuple[str, ...]
    value: Json


class Differ:
    """`earlier` gives whole channels. It is called only if something large finds no match in its own place."""

    def __init__(self, earlier: Callable[[], Iterable[Earlier]] = tuple) -> None:
        self._earlier = earlier

    def change(self, old: Json, new: Json, name: str = "", depth: int = 0) -> Record | None:
        """`None` if `new` is best stored whole."""
        if depth > _MAX_DEPTH or not weighs(new, _WORTH_A_CHANGE):
            return None
        best = self._against(old, new, depth) if type(old) is type(new) else None
        size = len(dumps(best)) if best is not None else 0
        if (best is not None and size < _GOOD_ENOUGH) or not weighs(new, _WORTH_A_SEARCH):
            return best
        for base, path, value in islice(self._related(new, name, old), 4):
            if (change := self._against(value, new, depth)) is not None:
                change = {**({"base": base} if base else {}), "from": list(path), **change}
                cost = len(dumps(change))
                if cost < size if best is not None else weighs(new, cost + 64):
                    best, size = change, cost
        if best is None and old is ABSENT and self._places:
            return self._against(type(new)(), new, depth)
        return best

    def keys(self, old: Record, new: Record, depth: int = 0) -> tuple[Record, bool]:
        """The change between two objects, and whether it takes anything from an earlier value."""
        whole: Record = {}
        derived: Record = {}
        shared = False
        for key, value in new.items():
            before = old.get(key, ABSENT)
            if before is value or same(before, value):
                shared = shared or key != TAG
            elif (inner := self.change(before, value, key, depth + 1)) is None:
                whole[key] = value
            else:
                derived[key] = inner
        removed = [key for key in old if key not in new]
        change: Record = {
            name: part for name, part in (("set", whole), ("change", derived), ("remove", removed)) if part
        }
        order = [key for key in old if key in new] + [key for key in (*whole, *derived) if key not in old]
        if order != list(new):
            change["order"] = _ranges(order, new)
        return change, shared or bool(derived)

    def _against(self, old: Json, new: Json, depth: int) -> Record | None:
        if type(new) is dict:
            change, shared = self.keys(old, new, depth)
            return change if shared else None
        keep = _common_start(old, new)
        if keep == len(old) == len(new):
            return {}
        if type(new) is str:
            return _text_change(old, new, keep)
        if keep and keep in (len(old), len(new)):
            return {"keep": keep, "add": new[keep:]} if keep < len(new) else {"keep": keep}
        pieces = self._pieces(old, new, keep, depth)
        return {"items": pieces} if any("add" not in piece for piece in pieces) else None

    def _pieces(self, old: list[Json], new: list[Json], keep: int, depth: int) -> list[Record]:
        # A list that is far shorter is a few new items, or the old one's end. Searching the rest would be in vain.
        find = _finder(old, max(keep, len(old) - 8 * len(new) - 16), len(new) - keep)
        pieces: list[Record] = [{"copy": [0, keep]}] if keep else []
        searches, at = 0, keep
        for item in new[keep:]:
            last = pieces[-1] if pieces else {}
            in_place = at < len(old) and same(old[at], item)
            if in_place and "copy" in last and last["copy"][1] == at:
                last["copy"][1] = at = at + 1
                continue
            # A copy of a short item pays only if a long run may follow it.
            found = at if in_place else find(item)
            if found is not None and (len(old) - found > 16 or weighs(item, _WORTH_A_CHANGE)):
                pieces.append({"copy": [found, at := found + 1]})
                continue
            searches += 1
            before = old[at] if at < len(old) and _kin(old[at], item) else ABSENT
            change = self.change(before, item, "", depth + 1) if searches <= _MOST_ITEMS_SEARCHED else None
            if change is not None:
                pieces.append({"change": change} | ({} if before is ABSENT else {"at": at}))
            elif "add" in last:
                last["add"].append(item)
            else:
                pieces.append({"add": [item]})
            at += 1
        return pieces

    def _related(self, new: Json, name: str, old: Json) -> Iterator[Earlier]:
        """Earlier values of the same name, or with the same beginning."""
        for place in self._places:
            value = place.value
            if type(value) is type(new) and value is not old and (place.path[-1] == name or _start_alike(value, new)):
                yield place

    @cached_property
    def _places(self) -> list[Earlier]:
        places = [place for place in self._earlier() if type(place.value) in (list, dict, str) and place.value]
        for base, path, value in places:
            if type(value) is dict and len(path) < 4 and len(places) < 256:
                places += (
                    Earlier(base, (*path, key), inner)
                    for key, inner in islice(value.items(), 32)
                    if type(inner) in (list, dict, str) and inner and key != TAG
                )
        return places


def weighs(value: Json, size: int) -> bool:
    """Whether a value takes about `size` bytes or more. It stops looking once it knows."""
    stack = [value]
    while stack and size > 0:
        item = stack.pop()
        if type(item) is str:
            size -= len(item) + 3
        elif type(item) in (list, dict):
            size -= 2 * len(item) + 2
            if size > 0:
                stack += item
                if type(item) is dict:
                    stack += item.values()
        else:
            size -= 3
    return size <= 0


def _ranges(keys: list[str], wanted: Iterable[str]) -> list[Json]:
    """The wanted order, with a range for each run of keys that stand together already."""
    places = {key: i for i, key in enumerate(keys)}
    runs: list[list[int]] = []
    for place in map(places.__getitem__, wanted):
        if runs and runs[-1][1] == place:
            runs[-1][1] += 1
        else:
            runs.append([place, place + 1])
    return [keys[start] if stop - start == 1 else [start, stop] for start, stop in runs]


def _text_change(old: str, new: str, keep: int) -> Record | None:
    """Beside their common start, it finds one more common part: the end, or what lies around the old middle."""
    start = at = size = 0
    if min(len(old), len(new)) - keep >= _WORTH_A_SEARCH:
        middle = (keep + len(old)) // 2
        # In text that repeats itself, only a long sample is found in the right place.
        at_middle = new.find(old[middle : (middle + len(old)) // 2], keep)
        if at_middle < 0:
            at_middle = new.find(old[middle : middle + 64], keep)
        for i, j in ((len(old), len(new)), (middle, at_middle)):
            if j >= 0 and old[i - 1] == new[j - 1]:
                back = _common_start(old[keep:i][::-1], new[keep:j][::-1])
                if (length := back + _common_start(old[i:], new[j:])) > size:
                    start, at, size = i - back, j - back, length
    if size < _WORTH_A_SEARCH:
        return {"keep": keep, "add": new[keep:]} if keep >= max(_WORTH_A_SEARCH, len(new) // 4) else None
    if keep + size < len(new) // 4:
        return None
    pieces: list[Record] = [
        {"copy": [0, keep]},
        {"add": new[keep:at]},
        {"copy": [start, start + size]},
        {"add": new[at + size :]},
    ]
    return {"items": [piece for piece in pieces if piece not in ({"copy": [0, 0]}, {"add": ""})]}


def _finder(items: list[Json], start: int, searches: int) -> Callable[[Json], int | None]:
    """Gives the first place of an item in a list. An index pays only if there are many searches."""
    if searches > _FEW_SEARCHES:
        index = cache(lambda: {dumps(items[i]): i for i in reversed(range(start, len(items)))})
        return lambda item: index().get(dumps(item)) if len(items) > start else None

    def find(item: Json) -> int | None:
        try:
            found = items.index(item, start)
        except ValueError:
            return None
        return found if same(items[found], item) else None

    return find


def _kin(old: Json, new: Json) -> bool:
    """Whether one list item may be a changed form of another. Two messages with other ids are not."""
    if type(old) is type(new) is dict:
        return old.get(TAG) == new.get(TAG) and old.get("id") in (None, new.get("id"))
    return type(old) is type(new)


def _start_alike(old: Json, new: Json) -> bool:
    if type(new) is dict:
        return bool(old.get(TAG) == new.get(TAG) and list(islice(old, 2)) == list(islice(new, 2)))
    return bool(old[:64] == new[:64] if type(new) is str else old[0] == new[0])


def _common_start(old: Json, new: Json) -> int:
    """How many items or characters two lists or two texts begin with alike."""
    shortest = min(len(old), len(new))
    if type(new) is list and all(map(is_, old, new)):
        return shortest
    if same(old[:shortest], new[:shortest]):
        return shortest
    low, high = 0, shortest - 1
    while low < high:
        middle = (low + high + 1) // 2
        if same(old[low:middle], new[low:middle]):
            low = middle
        else:
            high = middle - 1
    return low
