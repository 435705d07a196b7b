"""Which facts have expired, and which were least recently used. Reads count for both, and have a log of their own."""

from __future__ import annotations

import heapq
import math
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from .._core.json import Record
from .._core.process import cached_property
from .._core.schema import builtin_schema
from .._store.layout import local
from .._store.log import Log, Position
from .._store.store import Store
from .log import Fact, FactState, has_files, lock_of

_SPARE_USES = 256
_SHARE_LINED_UP = 8
"""One look at all the facts finds the eighth of them that are the next to be evicted."""


@dataclass
class Uses:
    """By key: when a fact was last read, and when a read last refreshed its TTL."""

    read: dict[str, float] = field(default_factory=dict)
    refreshed: dict[str, float] = field(default_factory=dict)
    entries: int = 0


class UseLog(Log[Uses]):
    """`uses.jsonl`. It is under `.local/`, so a read changes no tracked file."""

    schema = builtin_schema("fact_use")

    def __init__(self, store: Store, folder: str) -> None:
        super().__init__(store, local(f"{folder}/uses.jsonl"), lock=f"{lock_of(folder)}/uses")
        self._folder = folder

    def start(self) -> Uses:
        return Uses()

    def fold(self, state: Uses, record: Record, position: Position) -> None:
        times = dict.fromkeys(record["keys"], record["time"])
        state.read.update(times)
        if record["refresh"]:
            state.refreshed.update(times)
        state.entries += len(times)

    def add(self, keys: list[str], time: float, *, refresh: bool) -> None:
        with self.locked(prepare=False):
            if self.state.entries or has_files(self.store.storage, self._folder):
                self.append({"keys": keys, "time": time, "refresh": refresh})

    def keep_only(self, known: Collection[str]) -> None:
        """Cut the log down to the last reads of these keys."""
        with self.locked(prepare=False):
            lines = [
                self.pack({"keys": [key], "time": time, "refresh": times is self.state.refreshed})[1]
                for times in (self.state.refreshed, self.state.read)
                for key, time in times.items()
                if key in known
            ]
            if lines:
                self.replace(lines)
            else:
                self.store.storage.delete(self.name)


class Lifetimes:
    """Decides which facts of one namespace expire or are evicted. Use it with the mutex of their log."""

    def __init__(self, store: Store, folder: str, max_items: int | None) -> None:
        self._store = store
        self._folder = folder
        self._max_items = max_items
        self.are_uses_read = False
        """Clear it before each operation: other processes may have read facts since the last."""
        self._lined_up: list[tuple[float, str]] = []
        """The least recently used facts with their last uses, the oldest last. A use since only takes one out."""

    @cached_property
    def log(self) -> UseLog:
        return UseLog(self._store, self._folder)

    def is_expired(self, fact: Fact) -> bool:
        if fact.ttl is None:
            return False
        now = time.time()
        return fact.at.timestamp() + 60 * fact.ttl <= now and self._deadline(fact) <= now

    def note_use(self, facts: Sequence[Fact], known: Collection[str], *, refresh: bool) -> None:
        """Note that these facts were handed out, which may keep them from eviction and from expiry."""
        keys = [fact.key for fact in facts if self._max_items or (refresh and fact.ttl is not None)]
        if keys:
            self.log.add(keys, time.time(), refresh=refresh)
            if self.log.state.entries > 4 * len(known) + _SPARE_USES:
                self.log.keep_only(known)

    def expired(self, state: FactState) -> list[str]:
        """The keys to delete for their TTL."""
        now = time.time()
        if now < state.first_expiry:
            return []
        deadlines = {key: self._deadline(fact) for key, fact in state.facts.items()}
        state.first_expiry = min((deadline for deadline in deadlines.values() if deadline > now), default=math.inf)
        return [key for key, deadline in deadlines.items() if deadline <= now]

    def evicted(self, facts: dict[str, Fact], just_saved: Collection[str]) -> list[str]:
        """The keys to delete for `max_items`."""

        def last_use(key: str) -> float:
            # Another machine's clock may be ahead.
            written = math.inf if key in just_saved else facts[key].at.timestamp()
            return max(written, self._uses().read.get(key, 0))

        excess = len(facts) - (self._max_items or len(facts))
        keys: set[str] = set()
        while len(keys) < excess:
            if not self._lined_up:
                rest = (key for key in facts if key not in keys)
                oldest = heapq.nsmallest(excess + len(facts) // _SHARE_LINED_UP, rest, last_use)
                self._lined_up = [(last_use(key), key) for key in reversed(oldest)]
            used, key = self._lined_up.pop()
            if key in facts and last_use(key) == used:
                keys.add(key)
        return sorted(keys)

    def _deadline(self, fact: Fact) -> float:
        if fact.ttl is None:
            return math.inf
        return max(fact.at.timestamp(), self._uses().refreshed.get(fact.key, 0)) + 60 * fact.ttl

    def _uses(self) -> Uses:
        if not self.are_uses_read:
            self.log.refresh()
            self.are_uses_read = True
        return self.log.state
