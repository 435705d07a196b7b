"""The long-term memory that users pass to a graph as `store=`."""

from __future__ import annotations

import heapq
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from datetime import datetime, timedelta
from functools import partial
from itertools import groupby, islice
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import (
    BaseStore,
    GetOp,
    IndexConfig,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
)

from .._backends import FileStorage
from .._core.errors import UsageError, raise_first
from .._core.process import Closing, in_worker, interruptible, running_loop
from .._core.text import check_number, cutoff
from .._facts import pruning
from .._facts.catalog import Catalog
from .._facts.filters import compile_filter
from .._facts.log import Fact, Labels, folder_of
from .._facts.namespace import Change, Namespace
from .._facts.search import FactSearch, Hit, Selection
from .._facts.values import Options, starts_with
from .._ledger.encoding import Encoding
from .._store.git import Git
from .._store.store import InMemory, Store
from .embedder import Embedder, texts_at
from .handle import serialization_of
from .store_options import (
    INDEX_KEYS,
    TTL_KEYS,
    NamespaceError,
    Schemas,
    check_labels,
    check_options,
    check_paths,
    check_ttl,
    rule_loader,
)

if TYPE_CHECKING:
    from .._facts.vectors import Matrix

Update = Callable[[dict[str, Any] | None], Mapping[str, Any] | None]

_is_updating: ContextVar[bool] = ContextVar("is_updating", default=False)


class Version(NamedTuple):
    """One entry of a fact's history."""

    value: dict[str, Any] | None
    """`None` where the fact was deleted."""
    updated_at: datetime
    thread_id: str | None
    node: str | None
    source: str
    """`program`, `edit`, `command`, `import`, `expiry` or `eviction`."""


class _Put(NamedTuple):
    labels: Labels
    change: Change


class RepoStore(Closing, BaseStore):
    """Keeps what agents remember across threads in readable files, for sync and async graphs.

    It has all the methods of LangGraph's `BaseStore`. Each `a...` method is the async form of the one without that
    letter. Any of them raises `StorageError` if the disk or the database fails, `SchemaError` for a value or a hand
    edit that is not valid, and `CorruptionError` or `ConflictError` for files that are damaged or in a git conflict.

    Example:
        ```python
        store = RepoStore(".checkpoints")
        graph = builder.compile(checkpointer=RepoSaver(".checkpoints"), store=store)

        store.put(("users", "ann"), "drink", {"text": "Ann prefers green tea."})
        store.search(("users", "ann"), query="preferred teas")
        ```

    Args:
        location: A folder, `sqlite:///FILE` or `postgresql://...`, which a saver may share. It needs no `setup()`.
        index: `embed`, `dims` and `fields`, as for LangGraph's stores. Without `embed`, a query ranks by keywords.
        ttl: `default_ttl`, `refresh_on_read` and `sweep_interval_minutes`. An expired fact is never returned.
        schemas: By namespace prefix, a JSON Schema as a dict or a path. In a prefix, `*` stands for any label.
        max_items: How many facts each namespace keeps. The least recently used go first.
        types: Classes to rebuild even if they have moved, or are not on a strict allowlist.
        serde: A serializer of your own, such as an encrypting one. It makes values opaque.
        secret_patterns: Regular expressions for secrets, beside the well-known token shapes.

    Raises:
        UsageError: An argument cannot be used, or the folder holds other files and no store.
    """

    supports_ttl = True

    def __init__(
        self,
        location: str | os.PathLike[str] = ".checkpoints",
        *,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        schemas: Schemas | None = None,
        max_items: int | None = None,
        types: type | Iterable[type] = (),
        serde: SerializerProtocol | None = None,
        secret_patterns: Iterable[str | re.Pattern[str]] = (),
    ) -> None:
        serialization = serialization_of(serde or JsonPlusSerializer())
        encoding = Encoding.from_options(types, (), secret_patterns)._replace(serialization=serialization)
        self.ttl_config = cast(TTLConfig, check_options("ttl=", ttl, TTL_KEYS)) or None
        self._default_ttl = check_ttl((ttl or {}).get("default_ttl"))
        self.index_config = index
        wanted = check_options("index=", index, INDEX_KEYS)
        self._fields = check_paths("fields", wanted.get("fields") or wanted.get("text_fields")) or None
        self._embedder = (
            None if wanted.get("embed") is None else Embedder(wanted, encoding.scanner, serialization.serde)
        )
        if max_items is not None:
            check_number("max_items=", max_items, least=1)
        sweep_minutes = check_ttl((ttl or {}).get("sweep_interval_minutes"))
        options = Options(encoding.codec, rule_loader(schemas, encoding.scanner), max_items, sweep_minutes)

        self._keep_in(Store(location, encoding.scanner), options)
        self._store.detach_with(self)
        # On an event loop, which must not wait for a disk, the first use checks instead.
        if not running_loop() and isinstance(self._store.storage, FileStorage):
            self._store.check()

    def _keep_in(self, store: Store, options: Options) -> None:
        """Set where the facts are. A replay does so again, for its scratch copy."""
        self._store = store
        self._catalog = Catalog(store, options)
        self._selections = InMemory(partial(Selection, self._catalog, texts=partial(texts_at, self._fields)))

    def __repr__(self) -> str:
        return f"RepoStore({str(self._store)!r})"

    @interruptible
    def close(self) -> None:
        """Bring every `facts.json` up to date, and free connections. A normal exit does so too. It stays usable."""
        self._store.close()

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Do operations in order, so that each sees the puts before it. If a put is not valid, none is made."""
        return self._batch(ops)

    @interruptible
    def _batch(self, ops: Iterable[Op]) -> list[Result]:
        results: list[Result] = []
        for step in self._plan(ops):
            if self._embedder and isinstance(step, SearchOp) and step.query:
                results += self._embedder.search(self._selection(step), step.query, partial(self._do, step))
            else:
                results += self._do(step)
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        ops = list(ops)
        if not (self._embedder and any(isinstance(op, SearchOp) and op.query for op in ops)):
            return await in_worker(partial(self._batch, ops))
        results: list[Result] = []
        for step in await in_worker(partial(self._plan, ops)):
            if isinstance(step, SearchOp) and step.query:
                results += await self._embedder.asearch(self._selection(step), step.query, partial(self._do, step))
            else:
                results += await in_worker(partial(self._do, step))
        return results

    @interruptible
    def update(self, namespace: tuple[str, ...], key: str, function: Update) -> dict[str, Any] | None:
        """Change a fact atomically, also across processes. It keeps its TTL and its index. Returns the new value.

            store.update(("users", "ann"), "visits", lambda old: {"count": (old or {"count": 0})["count"] + 1})

        Args:
            function: Takes the value, or `None` if there is none. Returns the new one, or `None` to delete the fact.
                It runs once, while the namespace's other writers wait, and must not use the store.
        """
        _refuse_inside_update()
        labels, key = _check_namespace(namespace), str(key)
        place = self._open(labels)
        with place.locked():
            fact = place.get(key)
            token = _is_updating.set(True)
            try:
                value = function(place.values.decode(fact) if fact else None)
            finally:
                _is_updating.reset(token)
            index, ttl = (fact.index, fact.ttl) if fact else (None, self._default_ttl)
            place.save(labels, [self._encode(PutOp(labels, key, value, index, ttl)).change])
        return None if value is None else dict(value)

    async def aupdate(self, namespace: tuple[str, ...], key: str, function: Update) -> dict[str, Any] | None:
        """`function` is a plain one here too, and runs on a worker thread."""
        return await in_worker(partial(self.update, namespace, key, function))

    @interruptible
    def history(self, namespace: tuple[str, ...], key: str) -> list[Version]:
        """A fact's versions and deletions, oldest first, but for those that were pruned.

        Each has `value`, which is `None` for a deletion, `updated_at`, `thread_id`, `node` and `source`.
        """
        _refuse_inside_update()
        place = self._open(check_labels(namespace))

        def version(fact: Fact) -> Version:
            value = place.values.decode(fact) if fact.data else None
            return Version(value, fact.at, fact.thread_id, fact.node, fact.source or "program")

        return place.read(lambda: list(map(version, place.versions(str(key)))))

    async def ahistory(self, namespace: tuple[str, ...], key: str) -> list[Version]:
        return await in_worker(partial(self.history, namespace, key))

    @interruptible
    def prune(self, prefix: tuple[str, ...] = (), *, keep: int = 1, older_than: timedelta | None = None) -> int:
        """Remove old versions for good, and the facts that are deleted or expired. Returns how many versions went.

        Args:
            prefix: Only in the namespaces that start so.
            keep: How many of each fact's last versions stay. A deletion counts as one.
            older_than: Only versions older than this go.

        Raises:
            RepoCheckpointerError: A namespace cannot be read. The others have been pruned.
        """
        _refuse_inside_update()
        check_number("keep=", keep, least=1)
        before = cutoff(older_than)
        git = Git(self._store.storage)
        removed, errors = pruning.prune_all(self._catalog.namespaces(check_labels(prefix)), git, keep, before)
        raise_first(errors)
        return removed

    async def aprune(self, prefix: tuple[str, ...] = (), *, keep: int = 1, older_than: timedelta | None = None) -> int:
        return await in_worker(partial(self.prune, prefix, keep=keep, older_than=older_than))

    def _newest(self, namespace: Labels, limit: int) -> tuple[list[SearchItem], int]:
        """The latest facts of this very namespace, and how many it has. That is no use which keeps them alive."""
        place = self._open(check_labels(namespace))

        def newest() -> tuple[list[SearchItem], int]:
            facts = place.live_facts()
            latest = heapq.nlargest(limit, facts, attrgetter("at"))
            return [_found_item(Hit(place, fact)) for fact in latest], len(facts)

        return place.read(newest)

    def _version_of(self, item: Item) -> Fact | None:
        """The version that an item was read from, unless that has been pruned."""
        place = self._open(item.namespace)

        def find() -> Fact | None:
            latest = place.facts.get(item.key)
            versions = [latest] if latest and latest.at == item.updated_at else place.versions(item.key)
            return next((fact for fact in versions if fact.at == item.updated_at), None)

        return place.read(find)

    def _open(self, labels: Labels) -> Namespace:
        return self._catalog.open(folder_of(labels))

    def _selection(self, op: SearchOp) -> Selection:
        return self._selections.get(folder_of(op.namespace_prefix))

    def _plan(self, ops: Iterable[Op]) -> list[Op | list[_Put]]:
        """Check and encode a batch. Puts that follow each other become one step, to share their syncs."""
        _refuse_inside_update()
        steps: list[Op | list[_Put]] = []
        for op in ops:
            if not isinstance(op, PutOp):
                steps.append(_checked(op))
            elif steps and isinstance(steps[-1], list):
                steps[-1].append(self._encode(op))
            else:
                steps.append([self._encode(op)])
        return steps

    def _encode(self, op: PutOp) -> _Put:
        key = str(op.key)
        thread_id, node = _writer()
        if op.value is None:
            return _Put(check_labels(op.namespace), Change(key, thread_id=thread_id, node=node))
        labels = _check_namespace(op.namespace)
        place = self._open(labels)
        if not isinstance(op.value, Mapping):
            cause = f"the value of {key!r} is a {type(op.value).__name__}, and a fact is a dict."
            raise UsageError(cause, where=place.where, fix='Wrap it, as in {"text": ...}. Nothing was saved.')
        value = place.values.encode(labels, key, dict(op.value), place.where)
        return _Put(labels, Change(key, value, check_ttl(op.ttl), check_paths("index=", op.index), thread_id, node))

    def _do(self, step: Op | list[_Put], vector: Matrix | None = None) -> Sequence[Result]:
        if isinstance(step, GetOp):
            return [self._get(step)]
        if isinstance(step, SearchOp):
            test = compile_filter(step.filter) if step.filter else None
            search = FactSearch(step.query, test, step.limit, step.offset, step.refresh_ttl)
            return [self._selection(step).search(search, _found_item, vector)]
        if isinstance(step, ListNamespacesOp):
            return [self._list_namespaces(step)]
        assert isinstance(step, list)
        by_namespace = defaultdict(list)
        for labels, change in step:
            by_namespace[labels].append(change)
        for labels, changes in by_namespace.items():
            self._open(labels).write(labels, changes)
        return [None] * len(step)

    def _get(self, op: GetOp) -> Item | None:
        place = self._open(op.namespace)

        def get() -> Item | None:
            fact = place.get(op.key)
            if fact is None:
                return None
            value = place.values.decode(fact)
            place.note_use([fact], refresh=op.refresh_ttl)
            return Item(value=value, key=op.key, namespace=op.namespace, created_at=fact.created_at, updated_at=fact.at)

        return place.read(get)

    def _list_namespaces(self, op: ListNamespacesOp) -> list[Labels]:
        conditions = op.match_conditions or ()
        prefix = next((tuple(path) for kind, path in conditions if kind == "prefix"), ())
        fixed = prefix[: prefix.index("*")] if "*" in prefix else prefix
        listed = [
            (labels[: op.max_depth], has_facts)
            for labels, has_facts in self._catalog.listing(fixed)
            if all(_matches(labels, kind, path) for kind, path in conditions)
        ]
        groups = groupby(listed, lambda pair: pair[0])
        found = (labels for labels, group in groups if any(has_facts() for _, has_facts in group))
        return list(islice(found, op.offset, op.offset + op.limit))


def _checked(op: Op) -> Op:
    """A read whose arguments are sound."""
    if isinstance(op, GetOp):
        return GetOp(check_labels(op.namespace), str(op.key), op.refresh_ttl)
    if not isinstance(op, SearchOp | ListNamespacesOp):
        raise UsageError(f"{op!r} is no operation of a store.", where="batch", fix="Pass GetOp, PutOp or the like.")
    check_number("limit=", op.limit, least=0)
    check_number("offset=", op.offset, least=0)
    if isinstance(op, SearchOp):
        if not isinstance(op.filter, Mapping | None) or not isinstance(op.query, str | None):
            raise UsageError("filter= takes a dict, and query= text.", where="search()", fix="Pass those, or None.")
        query = op.query if op.query and op.query.strip() else None
        return op._replace(namespace_prefix=check_labels(op.namespace_prefix), query=query)
    if op.max_depth is not None:
        check_number("max_depth=", op.max_depth, least=0)
    for kind, path in op.match_conditions or ():
        check_labels(path)
        if kind not in ("prefix", "suffix"):
            raise UsageError(f"Unsupported match type: {kind!r}.", where="batch", fix='Use "prefix" or "suffix".')
    return op


def _check_namespace(namespace: Sequence[str]) -> Labels:
    labels = check_labels(namespace)
    if not labels:
        raise NamespaceError("Namespace cannot be empty.", where="Namespace", fix='Pass one such as ("users", "ann").')
    return labels


def _matches(labels: Labels, kind: str, path: Sequence[str]) -> bool:
    return starts_with(labels, path) if kind == "prefix" else starts_with(labels[::-1], path[::-1])


def _found_item(hit: Hit) -> SearchItem:
    place, fact, score = hit
    # No subclass that tells the writer: a graph may keep an item in its state, and serializers know only this class.
    return SearchItem(place.labels, fact.key, place.values.decode(fact), fact.created_at, fact.at, score)


def _writer() -> tuple[str | None, str | None]:
    """The thread and the node that this code runs in."""
    config = var_child_runnable_config.get() or {}
    thread_id = config.get("configurable", {}).get("thread_id")
    return None if thread_id is None else str(thread_id), config.get("metadata", {}).get("langgraph_node")


def _refuse_inside_update() -> None:
    if _is_updating.get():
        cause = "its function used the store, which could wait for ever for the lock that the update holds."
        raise UsageError(cause, where="update()", fix="Read what it needs before the update.")
