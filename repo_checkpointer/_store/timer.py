"""Snapshots that were put off: the timer that starts their writes, and how those spare a store that is being removed.

The program does not know of such a write, so it may remove its store at that very moment.
"""

from __future__ import annotations

import errno
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .._backends.base import ONLY_EXISTING, STORE_FILE
from .._core.errors import RepoCheckpointerError
from .._core.process import new_mutex, on_fork
from .log import Log

_TICKS = 0.1
"""The seconds between the timer's looks."""
_logger = logging.getLogger("repo_checkpointer")


class _Timer:
    """Starts jobs when they are due, from a thread that lives only while any wait. It is safe for threads."""

    def __init__(self) -> None:
        self._mutex = new_mutex()
        self._jobs: dict[object, tuple[float, Callable[[], None]]] = {}
        self._thread: threading.Thread | None = None
        on_fork(in_child=self._jobs.clear)

    def add(self, key: object, seconds: float, job: Callable[[], None]) -> None:
        """A key that waits already keeps its time."""
        with self._mutex:
            if key in self._jobs:
                return
            self._jobs[key] = time.monotonic() + seconds, job
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._work, name="repo-checkpointer-timer", daemon=True)
                with suppress(RuntimeError):  # No thread can start at the exit, which writes the snapshots itself.
                    self._thread.start()

    def discard(self, key: object) -> None:
        with self._mutex:
            self._jobs.pop(key, None)

    def _work(self) -> None:
        while True:
            time.sleep(_TICKS)
            while self._do_one():
                pass
            with self._mutex:
                if not self._jobs:
                    self._thread = None
                    return

    def _do_one(self) -> bool:
        with self._mutex:
            now = time.monotonic()
            key = next((key for key, (due, _) in self._jobs.items() if due <= now), None)
            if key is None:
                return False
            _, job = self._jobs.pop(key)
        # A job may wait long for a lock or a server, or fail. The others go on all the same.
        worker = threading.Thread(target=job, name="repo-checkpointer-snapshot", daemon=True)
        with suppress(RuntimeError):
            worker.start()
            worker.join(_TICKS)
        return True


timer = _Timer()


def write_unless_removed(log: Log[Any], write: Callable[[], None]) -> None:
    """Write a log's snapshot, but make no folder, lock or store for it. The log has it all, so a failure only warns."""
    storage = log.store.storage

    def is_there() -> bool:
        return bool(storage.stamp(log.name) and storage.stamp(STORE_FILE))

    token = ONLY_EXISTING.set(True)
    try:
        with log.mutex:
            try:
                if is_there():
                    write()
            except RepoCheckpointerError as error:
                log.forget()
                if getattr(error, "errno", None) != errno.ENOENT and is_there():
                    raise
    except RepoCheckpointerError as error:
        _logger.warning("The snapshot of %s is behind its log: %s", log.where, error)
    finally:
        ONLY_EXISTING.reset(token)
    if log.store.was_dropped:
        storage.detach()
