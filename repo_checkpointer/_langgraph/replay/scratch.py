"""Scratch copies of facts, blocks and documents, so that the nodes of a replay change none of the real ones.

Each is copied when a node first needs it. Any other write to a store is refused.
"""

from __future__ import annotations

import copy
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from itertools import count
from typing import Any

from langgraph.store.base import BaseStore, ListNamespacesOp, Op, Result, SearchOp
from langgraph.store.memory import InMemoryStore
from msgspec.structs import replace

from ..._core.process import in_worker, new_mutex
from ..._facts.catalog import Catalog
from ..._facts.log import Fact, Labels
from ..._facts.namespace import Change, Namespace
from ..._facts.search import Selection
from ..._memory.blocks import MemoryBlocks
from ..._memory.document import Document
from ..._memory.location import SIDE_FOLDER, DocumentLocation, UserFolderStorage
from ..._memory.manager import StateManager
from ..._store.lease import Lease
from ..._store.log import Log
from ..._store.store import InMemory, Store
from ..._threads.thread import Thread
from ..budget import Budget
from ..embedder import texts_at
from ..store import RepoStore
from .hooks import REPLAY, Replaying, hook
from .record import Step

_PAGE = 1000


class Scratch:
    """The copies of one replay, in a temporary folder that is made on first use and that `close` removes."""

    def __init__(self, thread_id: str) -> None:
        self._thread_id = thread_id
        self._folder: str | None = None
        self._numbers = count()
        self._mutex = new_mutex()
        self._began = self._ended = datetime.now(UTC)
        self._facts: dict[BaseStore, tuple[BaseStore, list[tuple[Labels, bool]]]] = {}
        """By real store: its copy, and the namespaces in that, each with whether those below it are too."""
        self._copies: dict[object, Any] = {}
        self._is_closed = False

    def enter(self, step: Step) -> None:
        """From now on, show the facts as they were in this step."""
        with self._mutex:
            self._began, self._ended = step.began, step.ended
            self._drop_facts()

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
            if real not in self._facts:
                self._facts[real] = self._empty_like(real) if isinstance(real, RepoStore) else InMemoryStore(), []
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
        twin._store = Store(self._new_folder(), real._store.scanner)
        twin._catalog = Catalog(twin._store, real._catalog.options)
        index: Any = real.index_config or {}
        fields = index.get("fields") or index.get("text_fields") or None
        twin._selections = InMemory(partial(Selection, twin._catalog, texts=partial(texts_at, fields)))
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
            if fact.at <= (self._began if fact.thread_id == self._thread_id else self._ended):
                then[fact.key] = fact
        found = []
        for fact in then.values():
            is_old = fact.ttl is not None and (self._began - fact.at).total_seconds() > 60 * fact.ttl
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


class ScratchStore(BaseStore):
    """Takes the place of a graph's store that is no `RepoStore`. Such a one has no history, so it shows today's."""

    supports_ttl = True

    def __init__(self, real: BaseStore, scratch: Scratch) -> None:
        self._real = real
        self._scratch = scratch

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        ops = list(ops)
        return self._scratch.facts(self._real, map(_scope_of, ops)).batch(ops)

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await in_worker(partial(self.batch, ops))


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

    for item in pages():
        if is_new(item.namespace):
            twin.put(item.namespace, item.key, copy.deepcopy(item.value))


def install() -> None:
    """Hook our own classes. Their async methods come to these on a worker, which has the caller's context."""
    hook(RepoStore, "_batch", _batch)
    hook(RepoStore, "abatch", lambda replay, original, store, ops: in_worker(partial(store._batch, list(ops))))
    for name in ("update", "history", "_newest"):
        hook(RepoStore, name, _in_namespace)
    hook(RepoStore, "_version_of", _version_of)
    for name in ("labels", "read", "get", "write", "replace"):
        hook(MemoryBlocks, name, partial(_on_copy, "blocks", name in ("write", "replace")))
    for name in ("load", "history", "commit", "update"):
        hook(StateManager, name, partial(_on_copy, "manager", name in ("commit", "update")))
    # A save may be done by another run's thread, so it is stopped before it joins the queue.
    for name in ("append", "append_async"):
        hook(Thread, name, lambda replay, original, thread, *_, **__: _refuse(replay, thread.log.where))
    hook(Lease, "__init__", lambda replay, original, lease, store, *_, **__: _refuse(replay, str(store)))
    hook(Log, "locked", _locked)
    hook(Budget, "_start", lambda *_: None)  # A recorded reply costs nothing.


def _batch(replay: Replaying, original: Any, store: RepoStore, ops: Iterable[Op]) -> Any:
    ops = list(ops)
    return original(replay.scratch.facts(store, map(_scope_of, ops)), ops)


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


def _refuse(replay: Replaying, where: str) -> None:
    replay.refuse("store", f"a write to {where}", "It was blocked, since a replay changes no store.")
