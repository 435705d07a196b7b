"""Which version of a document each caller of a `StateManager` has seen."""

from __future__ import annotations

import asyncio
import threading
from typing import NamedTuple
from weakref import WeakKeyDictionary

from .._core.process import new_mutex, running_loop


class _SeenVersion(NamedTuple):
    """A version's digest, and the very object that a caller has for it."""

    digest: str
    state: object


class SeenVersions:
    """The version that each thread or task last saw, so that those which share a manager cannot undo each other."""

    def __init__(self) -> None:
        self._mutex = new_mutex()
        self._by_caller: WeakKeyDictionary[object, _SeenVersion] = WeakKeyDictionary()
        self.latest: str | None = None
        """The digest of the last version that any caller saw."""

    def note(self, digest: str, state: object) -> None:
        """Record that the current caller has seen a version."""
        with self._mutex:
            self._by_caller[_caller()] = _SeenVersion(digest, state)
            self.latest = digest

    def base_of(self, state: object) -> str | None:
        """The digest of the version that `state` was made from, or `None` if none has been seen."""
        with self._mutex:
            own = self._by_caller.get(_caller())
            # A pool may load on one thread and commit on another, so the object says more than the caller does.
            for seen in (own, *self._by_caller.values()):
                if seen and seen.state is state:
                    return seen.digest
            return own.digest if own else self.latest


def _caller() -> object:
    """The asyncio task that is running, or else the thread."""
    return (running_loop() and asyncio.current_task()) or threading.current_thread()
