"""Which worked-out values stay in memory: enough to read a history quickly in either direction, and no more.

Each version of a growing text is a whole copy, so what counts is bytes and not values. A channel keeps its most
recently used values, up to a few times the size of its largest. And each of those keeps some of the values that it
came from, at distances that double:

    step 22 keeps 20, which keeps 16, which keeps 0

So going back through a chain of n changes takes n log n steps, with log n values in memory.
"""

from __future__ import annotations

import sys
from collections import OrderedDict, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from operator import is_
from weakref import WeakValueDictionary

from .._core.json import ABSENT, Json
from .._store.sharing import size_once
from .changes import ITEM_WEIGHT

_LARGEST_TIMES = 6
_LEAST_BUDGET_BYTES = 1 << 20
_LEAST_COST_BYTES = 4 << 10
_MOST_ITEMS_MEASURED = 64
_FEW_ITEMS = 4

# A value stays for good if it takes about as much memory as the lines that it saves walking through.
_SHORTEST_STRIDE = 64
_BYTES_PER_STEP = 1 << 10


@dataclass(slots=True, eq=False, weakref_slot=True)
class Known:
    """A value's JSON, which stays in memory as long as this object does."""

    json: Json
    cost: int = 0
    """The bytes that it does not share with the values that it came from."""
    depth: int = 0
    """How many changes led to it."""
    peak: int = 0
    """The highest cost since the start of its chain, or since the last value that stays for good."""
    waypoint: Known | None = None


@dataclass(slots=True)
class _Recent:
    """One channel's most recently used values. This is not cachetools, since the budget follows the values."""

    values: OrderedDict[Known, None] = field(default_factory=OrderedDict)
    cost: int = 0
    budget: int = _LEAST_BUDGET_BYTES


class KnownValues:
    """The values of one history that are in memory."""

    def __init__(self) -> None:
        self._alive: WeakValueDictionary[Hashable, Known] = WeakValueDictionary()
        self._recent: defaultdict[str, _Recent] = defaultdict(_Recent)
        self._for_good: list[Known] = []

    def get(self, key: Hashable) -> Known | None:
        return self._alive.get(key)

    def add(self, key: Hashable, channel: str, json: Json, cost: int, source: Known | None) -> Known:
        """Take in a value that was made from `source`. If it is large, it stays only once `use` is called for it."""
        known = self._alive[key] = Known(json, max(cost, _LEAST_COST_BYTES))
        if source is None:
            return known
        known.depth = source.depth + 1
        known.peak = max(source.peak, cost)
        if known.peak <= _SHORTEST_STRIDE * _BYTES_PER_STEP:
            self.use(channel, known)
        stride = known.depth & -known.depth  # The highest power of two that divides it.
        if stride >= _SHORTEST_STRIDE and known.peak <= stride * _BYTES_PER_STEP:
            known.peak = 0
            self._for_good.append(known)
            return known
        while source.waypoint and source.depth > known.depth - stride:
            source = source.waypoint
        known.waypoint = source
        return known

    def add_saved(self, key: Hashable, channel: str, json: Json, before: Json) -> Known:
        """Take in a value from the encoder, which may share objects with the one `before`."""
        size, fresh = _unshared(json, before)
        if len(fresh) > _MOST_ITEMS_MEASURED:
            # Measuring would slow each save down, so it counts as one of the channel's largest.
            return self.add(key, channel, json, self._recent[channel].budget // _LARGEST_TIMES, None)
        return self.add(key, channel, json, size + size_once(fresh, ITEM_WEIGHT), None)

    def use(self, channel: str, known: Known) -> None:
        """Make a value its channel's most recent, and let go of the oldest if they take too much."""
        recent = self._recent[channel]
        if known in recent.values:
            recent.values.move_to_end(known)
            return
        recent.values[known] = None
        recent.cost += known.cost
        recent.budget = max(recent.budget, _LARGEST_TIMES * known.cost)
        while recent.cost > recent.budget:
            oldest, _ = recent.values.popitem(last=False)
            recent.cost -= oldest.cost


def _unshared(new: Json, old: Json) -> tuple[int, list[Json]]:
    """What a value has that an earlier one lacks: the bytes of the lists and objects on the way, and the new parts."""
    size = 0
    fresh: list[Json] = []
    pairs = [(new, old)]
    while pairs and len(fresh) <= _MOST_ITEMS_MEASURED:
        new, old = pairs.pop()
        if new is old:
            continue
        if type(new) is type(old) is dict:
            size += sys.getsizeof(new)
            pairs += ((item, old.get(key, ABSENT)) for key, item in new.items())
        elif type(new) is type(old) is list:
            size += sys.getsizeof(new)
            fresh += _new_items(new, old)
        else:
            fresh.append(new)
    return size, fresh


def _new_items(new: list[Json], old: list[Json]) -> list[Json]:
    if all(map(is_, new, old)):
        return new[len(old) :]
    if len(new) <= _FEW_ITEMS < len(old):
        return new  # As a write to a long chat. Counting a few items twice costs less than searching that.
    old_ids = set(map(id, old))
    return [item for item in new if id(item) not in old_ids]
