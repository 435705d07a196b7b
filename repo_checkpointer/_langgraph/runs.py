"""What this process knows of the graphs that are running in it. It is forgotten when they end.

This is shared by all savers on a store, because `langgraph dev` makes one for each OS thread.
"""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import Hashable, Iterable, Mapping
from itertools import takewhile
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary, ref

from .._threads.channels import RETURN
from .compat import run_token


class Namespace(NamedTuple):
    location: str
    thread_id: str
    ns: str = ""


class NamespaceProgress:
    """One graph or subgraph that reads and saves through us."""

    def __init__(self) -> None:
        self.durable: dict[Hashable, None] = {}
        """The ids of the checkpoints that are saved, and of the @tasks whose results are."""
        self.failure: str | None = None
        self.changed = threading.Condition()
        self.loop: asyncio.AbstractEventLoop | None = None
        """The event loop that its saves need, if it runs async."""
        self.runs = 0
        self.seen_edit: str | None = None
        """The edit that the newest run here started from, for subgraphs that cannot tell which run is theirs."""
        self.notes: dict[Hashable, Any] = {}
        """The ledger's counts of calls."""
        self._joined: deque[tuple[int, ref[Run]]] = deque()

    def join(self, run: Run, loop: asyncio.AbstractEventLoop | None) -> None:
        """On a busy thread a level never ends, since runs linger until collected. So it drops what predates them all.

        A run's number, as a key, marks where its entries begin.
        """
        self.runs += 1
        self._joined.append((self.runs, ref(run)))
        self.durable[self.runs] = self.notes[self.runs] = None
        if self._joined[0][1]() is None:
            while self._joined[0][1]() is None:
                self._joined.popleft()
            for entries in (self.durable, self.notes):
                for key in takewhile(lambda key: key != self._joined[0][0], list(entries)):
                    del entries[key]
        self.failure, self.loop = None, loop

    def saved(self, checkpoint_id: str) -> None:
        with self.changed:
            self.durable.pop(checkpoint_id, None)
            self.durable[checkpoint_id] = None
            self.changed.notify_all()

    def wrote(self, writes: Iterable[tuple[str, str]]) -> None:
        """These writes, by task and channel, are saved."""
        for task_id, channel in writes:
            if channel == RETURN:
                self.saved(task_id)

    def failed(self, error: BaseException) -> None:
        # Only the text: a traceback would keep the run alive.
        with self.changed:
            self.failure = f"{type(error).__name__}: {error}"
            self.changed.notify_all()


class Run:
    """One call of `invoke` or `stream`."""

    def __init__(self) -> None:
        self.levels: dict[Namespace, NamespaceProgress] = {}
        self.last_saved: dict[Namespace, str] = {}
        self.seen_edit: dict[Namespace, str | None] = {}
        """The digest of the edit that it started from."""
        self.overtaken: set[Namespace] = set()
        """Where an edit was logged behind its back."""
        self.threads: set[object] = set()
        """Held, so that a store does not forget which placeholders of secrets it gave this run."""
        self.refused: dict[tuple[Namespace, str], frozenset[str] | None] = {}
        """By checkpoint: the channels whose writes the user's schema refused, or `None` for all."""


_mutex = threading.Lock()
_runs: WeakKeyDictionary[Any, Run] = WeakKeyDictionary()
_levels: WeakValueDictionary[Namespace, NamespaceProgress] = WeakValueDictionary()


def run_of(configurable: Mapping[str, Any]) -> Run | None:
    token = run_token(configurable)
    return None if token is None else _runs.get(token)


def progress_of(place: Namespace) -> NamespaceProgress | None:
    return _levels.get(place)


def open_namespace(
    configurable: Mapping[str, Any], place: Namespace, loop: asyncio.AbstractEventLoop | None
) -> NamespaceProgress | None:
    """A run reads each namespace before it saves there, and never reads one under `checkpointer=False`."""
    if (token := run_token(configurable)) is None:
        return None
    with _mutex:
        run = _runs.setdefault(token, Run())
        if (level := run.levels.get(place)) is None:
            level = run.levels[place] = _levels.setdefault(place, NamespaceProgress())
            with level.changed:
                level.join(run, loop)
    return level
