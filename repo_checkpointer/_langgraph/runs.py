"""What this process knows of the graphs that are running in it. It is forgotten when they end.

Saves and reads report here, and guarded calls wait here for the checkpoint before them. It is shared by all savers on
a store, because `langgraph dev` makes one for each OS thread.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Hashable, Iterable, Mapping
from itertools import takewhile
from queue import SimpleQueue
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary, ref

from .._backends import ANY
from .._core.process import new_mutex
from .._ledger.encoding import Encoding
from .._threads.channels import RETURN
from .._threads.save import Writer
from .compat import configurable_of, run_token


class GraphNamespace(NamedTuple):
    """Where one graph or subgraph saves. The root graph's `ns` is empty."""

    location: str
    thread_id: str
    ns: str = ""

    @property
    def root(self) -> GraphNamespace:
        return GraphNamespace(self.location, self.thread_id) if self.ns else self


class NamespaceProgress:
    """How far the saves of one namespace have come, over all the runs that are going there."""

    def __init__(self) -> None:
        self.durable: dict[Hashable, None] = {}
        """The ids of the checkpoints that are saved, and of the @tasks whose results are."""
        self.failure: str | None = None
        """Why the last save failed, if it did."""
        self.mutex = new_mutex()
        self._listeners: list[SimpleQueue[None]] = []
        self.loop: asyncio.AbstractEventLoop | None = None
        """The event loop that its saves need, if it runs async."""
        self.runs = 0
        self.seen_edit: str | None = None
        """The hand edit that the newest run here started from."""
        self.notes: dict[Hashable, Any] = {}
        """The ledger's counts of calls."""
        self.encoding: Encoding | None = None
        """The options of the saver that read here last. A wrapper around that saver does not show them."""
        self._joined: deque[tuple[int, ref[Run]]] = deque()

    def join(self, run: Run, loop: asyncio.AbstractEventLoop | None) -> None:
        """Count a new run, and drop the entries from before every run that is still alive.

        On a busy thread this object never goes, since runs linger until they are collected.
        """
        self.runs += 1
        self._joined.append((self.runs, ref(run)))
        # A run's number, as a key, marks where its entries begin.
        self.durable[self.runs] = self.notes[self.runs] = None
        if self._joined[0][1]() is None:
            while self._joined[0][1]() is None:
                self._joined.popleft()
            oldest_alive = self._joined[0][0]
            for entries in (self.durable, self.notes):
                for key in takewhile(lambda key: key != oldest_alive, list(entries)):
                    del entries[key]
        self.failure = None
        self.loop = loop

    def saved(self, checkpoint_id: str) -> None:
        """This checkpoint is durable."""
        with self.mutex:
            # To the end, so that it counts among the entries of the newest run.
            self.durable.pop(checkpoint_id, None)
            self.durable[checkpoint_id] = None
            if self._listeners:
                self._wake_listeners()

    def loaded(self, checkpoint_id: str, writes: Iterable[tuple[str, str, Any]] | None) -> None:
        """This checkpoint was read from the log, with these pending writes. So they are durable."""
        self.saved(checkpoint_id)
        for task_id, channel, _ in writes or ():
            if channel == RETURN:
                self.saved(task_id)

    def failed(self, error: BaseException) -> None:
        # Only the text: a traceback would keep the run alive.
        with self.mutex:
            self.failure = f"{type(error).__name__}: {error}"
            self._wake_listeners()

    def listen(self) -> SimpleQueue[None]:
        """A queue that gets an item at the next save or failure. Ctrl-C could leave a `Condition` locked."""
        listener: SimpleQueue[None] = SimpleQueue()
        with self.mutex:
            self._listeners.append(listener)
        return listener

    def _wake_listeners(self) -> None:
        while self._listeners:
            self._listeners.pop().put(None)


class Run:
    """One call of `invoke` or `stream`. It alone knows which hand edit its saves may build on."""

    def __init__(self) -> None:
        self.namespaces: dict[GraphNamespace, NamespaceProgress] = {}
        """Those that it has read."""
        self.threads: set[object] = set()
        """Held, so that a store does not forget which placeholders of secrets it gave this run."""
        self.calling_tasks: set[str] = set()
        """The ids of its tasks that have come to a guarded call."""
        self._writers: dict[GraphNamespace, Writer] = {}
        self._has_read: set[GraphNamespace] = set()

    def writer(self, namespace: GraphNamespace) -> Writer:
        """What this run's saves carry to a namespace's thread."""
        root = namespace.root
        writer = self._writers.get(root) or self._writers.setdefault(root, Writer(is_run=True))
        if root not in self._has_read:
            # A subgraph may look like a run of its own. It goes by the newest run of its root graph.
            progress = progress_of(root)
            writer.seen_edit = progress.seen_edit if progress else ANY
        return writer

    def read_root(self, root: GraphNamespace, checkpoint_id: str | None, edit: str | None) -> None:
        """The run has read a root checkpoint, or found none. `edit` is the digest of the hand edit in its values."""
        self._has_read.add(root)
        writer = self.writer(root)
        writer.seen_edit = self.namespaces[root].seen_edit = edit
        writer.last_checkpoint = writer.last_checkpoint or checkpoint_id

    def saved_checkpoint(self, namespace: GraphNamespace, checkpoint_id: str) -> None:
        if namespace in self.namespaces:
            if not namespace.ns:
                self._writers[namespace].last_checkpoint = checkpoint_id
            self.namespaces[namespace].saved(checkpoint_id)

    def saved_result(self, namespace: GraphNamespace, task_id: str) -> None:
        """What a `@task` returned is durable."""
        if namespace in self.namespaces:
            self.namespaces[namespace].saved(task_id)

    def save_failed(self, namespace: GraphNamespace, error: BaseException) -> None:
        if namespace in self.namespaces:
            self.namespaces[namespace].failed(error)


_mutex = new_mutex()
_runs: WeakKeyDictionary[Any, Run] = WeakKeyDictionary()
_progress: WeakValueDictionary[GraphNamespace, NamespaceProgress] = WeakValueDictionary()


def run_of(configurable: Mapping[str, Any]) -> Run | None:
    """The run that a config belongs to, once that has read through us."""
    token = run_token(configurable)
    return None if token is None else _runs.get(token)


def run_of_loop(graph_loop: Any) -> Run | None:
    return run_of(configurable_of(graph_loop))


def progress_of(namespace: GraphNamespace) -> NamespaceProgress | None:
    """`None` unless a run that is still alive has read this namespace."""
    return _progress.get(namespace)


def open_namespace(
    configurable: Mapping[str, Any],
    namespace: GraphNamespace,
    encoding: Encoding,
    loop: asyncio.AbstractEventLoop | None,
) -> Run | None:
    """Note that a config's run reads a namespace. Returns that run, or `None` if the caller is no run.

    A run reads each namespace before it saves there, and never reads one under `checkpointer=False`.
    """
    token = run_token(configurable)
    if token is None:
        return None
    with _mutex:
        run = _runs.get(token) or _runs.setdefault(token, Run())
        if namespace not in run.namespaces:
            progress = _progress.get(namespace) or _progress.setdefault(namespace, NamespaceProgress())
            run.namespaces[namespace] = progress
            with progress.mutex:
                progress.join(run, loop)
                progress.encoding = encoding
    return run
