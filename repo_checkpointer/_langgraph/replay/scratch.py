"""Scratch copies of facts, blocks and documents, so that the nodes of a replay change none of the real ones.

Each is copied when a node first needs it. Caches, leases and the files of deep agents are left alone, and any other
write to a store or a checkpointer is refused.
"""

from __future__ import annotations

import copy
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from functools import partial
from itertools import count
from typing import Any

from langgraph.cache.base import BaseCache
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import BaseStore, ListNamespacesOp, Op, SearchOp
from langgraph.store.base.batch import AsyncBatchedBaseStore
from langgraph.store.memory import InMemoryStore
from msgspec.structs import replace

from ..._backends import Storage
from ..._core.process import in_worker, new_mutex
from ..._facts.log import Fact, Labels
from ..._facts.namespace import Change, Namespace
from ..._memory.blocks import MemoryBlocks
from ..._memory.document import Document
from ..._memory.location import SIDE_FOLDER, DocumentLocation, UserFolderStorage
from ..._memory.manager import StateManager
from ..._store.lease import Lease
from ..._store.log import Log
from ..._store.store import Store
from ..._threads.thread import Thread
from ..budget import Budget
from ..store import RepoStore
from .checkpointer import ReplaySaver
from .hooks import REPLAY, Replaying, by_way_of, hook, hook_family, outside
from .record import RecordedStep

_PAGE = 1000
_IS_COPYING = ContextVar("is_copying", default=False)


class _Copy(InMemoryStore):
    """The copy of a store that is no `RepoStore`. Such a one has no history, so it shows today's content."""


class Scratch:
    """The copies of one replay, in a temporary folder that is made on first use and that `close` removes."""

    _step: RecordedStep

    def __init__(self, thread_id: str) -> None:
        self._thread_id = thread_id
        self._folder: str | None = None
        self._numbers = count()
        self._mutex = new_mutex()
        self._facts_step: RecordedStep | None = None
        self._facts: dict[BaseStore, tuple[BaseStore, list[tuple[Labels, bool]]]] = {}
        """By real store: its copy, and the namespaces in that, each with whether those below it are too."""
        self._copies: dict[object, Any] = {}
        self._is_closed = False
        self.savers: list[object] = []
        """Those that nodes have made in memory, for their own use."""

    def enter(self, step: RecordedStep) -> None:
        """From now on, show the facts as they were in this step."""
        self._step = step

    def close(self) -> None:
        with self._mutex:
            self._is_closed = True
            self._drop_facts()
            if self._folder:
                shutil.rmtree(self._folder)

    def owns(self, location: str) -> bool:
        return self._folder is not None and location.startswith(self._folder + os.sep) and not self._is_closed

    def _new_folder(self) -> str:
        replay = REPLAY.get()
        if self._is_closed and replay:
            replay.refuse("store", "a use of memory after the replay's end", "It was blocked.")
        self._folder = self._folder or os.path.realpath(tempfile.mkdtemp(prefix="replay-"))
        return os.path.join(self._folder, str(next(self._numbers)))

    def _drop_facts(self) -> None:
        for twin, _ in self._facts.values():
            if isinstance(twin, RepoStore):
                twin.close()
                shutil.rmtree(twin._store.storage.location, ignore_errors=True)  # One that was only read has none.
        self._facts = {}

    # Facts.

    def facts(self, real: BaseStore, wanted: Iterable[tuple[Labels, bool]]) -> BaseStore:
        """The copy of a store, with these namespaces in it."""
        if isinstance(real, RepoStore) and self.owns(real._store.storage.location):
            return real
        with self._mutex:
            if self._facts_step is not self._step:
                self._drop_facts()
                self._facts_step = self._step
            if real not in self._facts:
                self._facts[real] = self._empty_like(real) if isinstance(real, RepoStore) else _Copy(), []
            twin, copied = self._facts[real]
            for scope in wanted:
                if scope not in copied:
                    is_new = partial(_is_new, scope, copied)
                    if isinstance(real, RepoStore) and isinstance(twin, RepoStore):
                        self._copy_as_it_was(real, twin, scope, is_new)
                    else:
                        _copy_as_it_is(real, twin, scope[0], is_new)
                    copied.append(scope)
            return twin

    def _empty_like(self, real: RepoStore) -> RepoStore:
        """A store with the same options, but for the embedder: that is a model too. A query ranks by keywords."""
        twin = copy.copy(real)
        twin._embedder = None
        twin._keep_in(Store(self._new_folder(), real._store.scanner), real._catalog.options)
        return twin

    def _copy_as_it_was(
        self, real: RepoStore, twin: RepoStore, scope: tuple[Labels, bool], is_new: Callable[[Labels], bool]
    ) -> None:
        prefix, with_those_below = scope
        for place in real._catalog.namespaces(prefix) if with_those_below else [real._open(prefix)]:
            labels, found = place.read(partial(self._facts_then, place))
            if found and is_new(labels):
                target = twin._open(labels)
                encode = partial(target.values.encode, labels, where=target.where)
                target.write(labels, [replace(new, value=encode(new.key, new.value)) for new in found])

    def _facts_then(self, place: Namespace) -> tuple[Labels, list[Change]]:
        """A namespace as the step saw it: with what others wrote until its end, and without what it wrote itself."""
        then: dict[str, Fact] = {}
        unlogged = [place.versions(edit.key)[-1] for edit in place.edits]
        for fact in (*map(Fact.of, place.log.records()), *unlogged):
            if fact.at <= (self._step.began if fact.thread_id == self._thread_id else self._step.ended):
                then[fact.key] = fact
        found = []
        for fact in then.values():
            is_old = fact.ttl is not None and (self._step.began - fact.at).total_seconds() > 60 * fact.ttl
            if fact.data and not (is_old and place.get(fact.key) != fact):
                source = fact.thread_id, fact.node, fact.source, fact.at, fact.created_at
                found.append(Change(fact.key, place.values.decode(fact), None, fact.index, *source))
        return place.log.state.labels, found

    # Blocks and documents, which start as they are today.

    def blocks(self, real: MemoryBlocks, *, to_write: bool) -> MemoryBlocks:
        source = real._storage.location
        with self._mutex:
            if self.owns(source) or not (to_write or source in self._copies):
                return real
            if source not in self._copies:
                self._copies[source] = self._new_folder()
                if os.path.isdir(source):
                    shutil.copytree(source, self._copies[source], ignore=shutil.ignore_patterns(".git", SIDE_FOLDER))
            twin = copy.copy(real)
            twin._storage = UserFolderStorage(self._copies[source])
            return twin

    def manager(self, real: StateManager, *, to_write: bool) -> StateManager:
        source = real._document.location
        with self._mutex:
            if self.owns(source.storage.location) or not (to_write or source.where in self._copies):
                return real
            if source.where not in self._copies:
                folder = self._new_folder()
                os.mkdir(folder)
                place = DocumentLocation.of_file(os.path.join(folder, os.path.basename(source.name)))
                data, lines = source.storage.read(source.name), source.storage.read_log(source.log_name).lines
                with place.storage.locked(place.log_name):
                    if data is not None:
                        place.storage.write(place.name, data)
                    if lines:
                        place.storage.write_log(place.log_name, lines)
                self._copies[source.where] = Document(place, real._document.scanner)
            twin = copy.copy(real)
            twin._document, twin._edit_grace = self._copies[source.where], 0
            return twin


def _scope_of(op: Op) -> tuple[Labels, bool]:
    if isinstance(op, ListNamespacesOp):
        return (), True
    return (tuple(op.namespace_prefix), True) if isinstance(op, SearchOp) else (tuple(op.namespace), False)


def _is_new(scope: tuple[Labels, bool], copied: list[tuple[Labels, bool]], labels: Labels) -> bool:
    """Whether a namespace is in a scope, and in none of those that were copied before."""

    def is_in(prefix: Labels, with_those_below: bool) -> bool:
        return labels[: len(prefix)] == prefix if with_those_below else labels == prefix

    return is_in(*scope) and not any(is_in(*earlier) for earlier in copied)


def _copy_as_it_is(real: BaseStore, twin: BaseStore, prefix: Labels, is_new: Callable[[Labels], bool]) -> None:
    def pages() -> Iterator[Any]:
        for offset in count(0, _PAGE):
            page = real.search(prefix, limit=_PAGE, offset=offset, refresh_ttl=False)
            yield from page
            if len(page) < _PAGE:
                return

    token = _IS_COPYING.set(True)
    try:
        items = list(pages())
    finally:
        _IS_COPYING.reset(token)
    for item in items:
        if is_new(item.namespace):
            twin.put(item.namespace, item.key, copy.deepcopy(item.value))


def install() -> None:
    """Hook whatever keeps data. Our own async methods come to the sync ones on a worker, with the caller's context."""
    names = [prefix + name for name in ("get", "search", "put", "delete", "list_namespaces") for prefix in ("", "a")]
    hook_family(BaseStore, by_way_of(BaseStore, *names) | {"batch": _batch, "abatch": _batch_async})
    hook(AsyncBatchedBaseStore, "_ensure_task", outside)
    for name in ("update", "history", "_newest"):
        hook(RepoStore, name, _in_namespace)
    hook(RepoStore, "_version_of", _version_of)
    for name in ("labels", "read", "get", "write", "replace"):
        hook(MemoryBlocks, name, partial(_on_copy, "blocks", name in ("write", "replace")))
    for name in ("load", "history", "commit", "update", "erase"):
        hook(StateManager, name, partial(_on_copy, "manager", name not in ("load", "history")))

    saves = ("put", "put_writes", "delete_thread", "delete_for_runs", "copy_thread", "prune")
    hook_family(BaseCheckpointSaver, {prefix + name: _save for name in saves for prefix in ("", "a")})
    hook(InMemorySaver, "__init__", _new_saver)
    # A save may be done by another run's thread, so it is stopped before it joins the queue.
    for name in ("append", "append_async"):
        hook(Thread, name, lambda replay, original, thread, *_, **__: _refuse(replay, thread.log.where))
    hook(Log, "locked", _locked)
    hook_family(Storage, dict.fromkeys(("write", "write_log", "append", "append_all", "delete"), _write))

    for name in ("__enter__", "__aenter__"):
        hook(Lease, name, lambda replay, original, lease: lease)
    for name in ("__exit__", "__aexit__"):
        hook(Lease, name, _skip)
    hook(Budget, "_start", _skip)  # A recorded reply costs nothing.
    misses: dict[str, Any] = dict.fromkeys(("get", "aget"), lambda *_, **__: {})
    hook_family(BaseCache, misses | dict.fromkeys(("set", "aset", "clear", "aclear"), _skip))
    protocol = sys.modules.get("deepagents.backends.protocol")
    if protocol:
        names = [prefix + name for name in ("write", "edit", "delete", "upload_files") for prefix in ("", "a")]
        hook_family(protocol.BackendProtocol, {name: partial(_write_file, name) for name in names})


def _skip(*_: Any, **__: Any) -> None:
    pass


def _batch(replay: Replaying, original: Any, store: BaseStore, ops: Iterable[Op]) -> Any:
    if isinstance(store, _Copy) or _IS_COPYING.get():
        return original(store, ops)
    ops = list(ops)
    twin = replay.scratch.facts(store, map(_scope_of, ops))
    return twin._batch(ops) if isinstance(twin, RepoStore) else twin.batch(ops)


def _batch_async(replay: Replaying, original: Any, store: BaseStore, ops: Iterable[Op]) -> Any:
    if _IS_COPYING.get():
        return original(store, ops)
    return in_worker(partial(_batch, replay, None, store, list(ops)))


def _in_namespace(replay: Replaying, original: Any, store: RepoStore, namespace: Labels, *args: Any, **kw: Any) -> Any:
    return original(replay.scratch.facts(store, [(tuple(namespace), False)]), namespace, *args, **kw)


def _version_of(replay: Replaying, original: Any, store: RepoStore, item: Any) -> Any:
    return original(replay.scratch.facts(store, [(item.namespace, False)]), item)


def _on_copy(kind: str, to_write: bool, replay: Replaying, original: Any, real: Any, /, *args: Any, **kw: Any) -> Any:
    return original(getattr(replay.scratch, kind)(real, to_write=to_write), *args, **kw)


def _locked(replay: Replaying, original: Any, log: Log[Any], **options: Any) -> Any:
    if not replay.scratch.owns(log.store.storage.location):
        _refuse(replay, log.where)
    return original(log, **options)


def _write(replay: Replaying, original: Any, storage: Storage, name: str, *args: Any, **options: Any) -> Any:
    """Whatever has come past all the other hooks ends here. A reader may renew a cache, which nothing needs."""
    if replay.scratch.owns(storage.location):
        return original(storage, name, *args, **options)
    if not name.endswith(".cache"):
        _refuse(replay, storage.describe(name))
    return None


def _save(replay: Replaying, original: Any, saver: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(saver, ReplaySaver) and saver not in replay.scratch.savers:
        _refuse(replay, f"a {type(saver).__name__}")
    return original(saver, *args, **kwargs)


def _new_saver(replay: Replaying, original: Any, saver: Any, /, *args: Any, **kwargs: Any) -> None:
    replay.scratch.savers.append(saver)
    original(saver, *args, **kwargs)


def _write_file(name: str, replay: Replaying, original: Any, backend: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The middleware of deepagents moves long messages to files. On a disk or in a sandbox, it is only told it has."""
    from deepagents.backends import CompositeBackend, StateBackend, StoreBackend, protocol

    if isinstance(backend, CompositeBackend | StateBackend | StoreBackend):
        return original(backend, *args, **kwargs)
    target: Any = args[0] if args else kwargs.get("file_path", kwargs.get("files"))
    if name.endswith("upload_files"):
        return [protocol.FileUploadResponse(path=path) for path, _ in target]
    return getattr(protocol, f"{name.removeprefix('a').title()}Result")(path=target)


def _refuse(replay: Replaying, where: str) -> None:
    replay.refuse("store", f"a write to {where}", "It was blocked, since a replay changes no store.")
