"""Saves that arrive together share one lock and one sync: whoever gets the thread's mutex first makes them all."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeAlias

from .._errors import StorageError

if TYPE_CHECKING:
    from .._history.compose import Draft
    from .._history.fold import History
    from .thread import Vet

_LARGEST_BATCH = 64
_LINGER = 0.002

Take: TypeAlias = Callable[["Save | None"], Iterator["Save"]]
"""Hands out the waiting saves, oldest first, or only the one that it is given."""


class Save:
    """One line to come.

    A run passes as `seen` the digest of the edit that it started from, or `None`, and other callers pass `ANY`.
    Any other edit was made behind the run's back: logging it would bury it under checkpoints that lack it.
    """

    def __init__(self, compose: Callable[[History], Draft | None], seen: object, vet: Vet | None) -> None:
        self.compose, self.seen, self.vet = compose, seen, vet
        self.context = contextvars.copy_context()
        self.error: Exception | None = None
        self.over = threading.Lock()
        self.over.acquire()


class SaveQueue:
    def __init__(self, mutex: threading.RLock) -> None:
        self._mutex = mutex
        self._waiting: list[Save] = []

    def make(self, save: Save, lead: Callable[[Save, Take], None], *, linger: bool) -> None:
        """Return once `save` is durable, through another caller's `lead` or this one's."""
        self._waiting.append(save)
        try:
            if not (linger and save.over.acquire(timeout=_LINGER)):
                with self._mutex:
                    while save.over.locked():
                        self._lead(save, lead)
        except BaseException:
            with self._mutex:
                if save in self._waiting:
                    self._waiting.remove(save)
            raise
        if save.error:
            raise save.error

    def _lead(self, own: Save, lead: Callable[[Save, Take], None]) -> None:
        taken: list[Save] = []

        def take(only: Save | None) -> Iterator[Save]:
            while self._waiting and len(taken) < (1 if only else _LARGEST_BATCH):
                taken.append(self._waiting.pop(self._waiting.index(only) if only else 0))
                yield taken[-1]

        try:
            lead(own, take)
        except BaseException as error:
            for save in taken:
                save.error = save.error or StorageError(f"A save that shared its sync with this one failed: {error}")
            raise
        finally:
            for save in taken:
                save.over.release()
