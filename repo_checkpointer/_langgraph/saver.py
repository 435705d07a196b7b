"""The checkpointer that users plug into a graph."""

from __future__ import annotations

import asyncio
import builtins
import os
import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from .._backends import FileStorage
from .._codec import Serializer
from .._core.errors import UsageError
from .._core.migrations import Migrations, check_migrations
from .._core.process import Closing, in_worker, interruptible, running_loop, working_folder
from .._core.secrets import Scanner
from .._core.tags import plain
from .._core.text import listed
from .._ledger.adapter import catch_up
from .._ledger.encoding import Encoding
from .._ledger.ledger import Ledger
from .._maintenance.removal import delete_thread
from .._maintenance.retention import Retention
from .._store.lease import Lease
from .._store.store import Store
from .._threads import rewrite
from .._threads.history import Checkpoint as Stored
from .._threads.history import History
from .._threads.status import metadata_field
from .._threads.thread import open_thread
from .compat import next_version, starting_loop
from .handle import Settings, ThreadHandle, serialization_of
from .listing import list_all
from .load import Query, delta_history, get_checkpoint, get_transcript, list_checkpoints
from .save import check_state, encode_checkpoint, encode_writes, save, save_async
from .state_schema import SchemaSource, StateSchema

if TYPE_CHECKING:
    from langchain_core.callbacks import BaseCallbackHandler

    from .threads import Threads

_LISTED_AT_ONCE = 8
"""How many checkpoints `alist` reads for each hop to a worker thread."""


class RepoSaver(Closing, BaseCheckpointSaver[Any]):
    """Keeps a graph's checkpoints in readable, validated files, for sync and async graphs.

    LangGraph calls most of its methods. Each `a...` method is the async form of the one without that letter. Any of
    them raises `StorageError` if the disk or the database fails, and `CorruptionError` or `ConflictError` for a
    thread that is damaged or in a git conflict.

    Example:
        ```python
        saver = RepoSaver(".checkpoints")
        graph = builder.compile(checkpointer=saver)
        graph.invoke({"amount": 40}, {"configurable": {"thread_id": "order-17"}})
        ```

    Args:
        location: A folder, `sqlite:///FILE` or `postgresql://...`. It is made on the first save.
        state_schema: A JSON Schema, as a dict or a path, or a pydantic model, that root state must fit.
        types: Classes to rebuild even if they have moved, or are not on a strict allowlist.
        serde: A serializer of your own, such as an encrypting one. It makes values opaque.
        private: Channels to keep out of git.
        secret_patterns: Regular expressions for secrets, beside the well-known token shapes.
        migrations: Steps that upgrade older state as it is read.

    Raises:
        UsageError: An argument cannot be used, or the folder holds other files and no store.
        VersionError: A newer release wrote the store. On an event loop, making a saver does no I/O, so any error that
            needs a look at the disk comes with its first use.
    """

    ledger: Ledger
    """Guards side effects, so that a retry does not repeat them."""

    retention: Retention
    """Prunes, deletes, archives and restores threads, and erases a user."""

    def __init__(
        self,
        location: str | os.PathLike[str] = ".checkpoints",
        *,
        state_schema: SchemaSource | None = None,
        types: type | Iterable[type] = (),
        serde: SerializerProtocol | None = None,
        private: Iterable[str] = (),
        secret_patterns: Iterable[str | re.Pattern[str]] = (),
        migrations: Migrations | None = None,
    ) -> None:
        super().__init__(serde=serde)
        encoding = Encoding.from_options(types, private, secret_patterns)
        store = Store(location, encoding.scanner)
        self._store = store
        self._settings = Settings(
            store=store,
            encoding=encoding,
            load_state_schema=_schema_loader(state_schema, store.scanner),
            migrations=check_migrations(migrations),
        )
        # Given our attributes and not `self`, which would be a cycle and keep a dropped saver's connections open.
        self.ledger = Ledger._of_saver(store, partial(_ledger_encoding, vars(self)))
        store.detach_with(self)
        self.retention = Retention(store, serde=partial(_own_serde, vars(self)))
        # A standalone ledger may have guarded this graph's tools before LangChain was imported.
        catch_up()
        # On an event loop, which must not wait for a disk, the first use checks instead.
        self._is_open = not running_loop()
        if self._is_open and isinstance(store.storage, FileStorage):
            store.check()

    def __repr__(self) -> str:
        return f"RepoSaver({str(self._store)!r})"

    async def __aenter__(self) -> Self:
        await self._opened()
        return self

    @interruptible
    def close(self) -> None:
        """Bring every snapshot up to date, and free connections. A normal exit does so too. It stays usable."""
        self._store.close()

    @property
    def threads(self) -> Threads:
        """Lists, recovers, cancels and replays threads, and counts what they have used."""
        from .threads import Threads

        return Threads(self)

    def lease(self, thread_id: object, *, timeout: float | None = 30.0) -> Lease:
        """Have a thread to oneself for a `with` or an `async with` block. A lease ends with its holder's process.

        Example:
            ```python
            with saver.lease("order-17"):
                graph.invoke(None, config)
            ```

        Args:
            thread_id: The thread, which need not exist yet.
            timeout: How many seconds to wait for another worker, or `None` for ever.

        Raises:
            LeaseError: On entering, if the thread was not freed in time. It names the holder.
        """
        return Lease(self._store, str(thread_id), timeout)

    def budget(
        self,
        *,
        tokens: int | None = None,
        cost: float | None = None,
        calls: int | None = None,
        seconds: float | None = None,
        prices: Mapping[str, Mapping[str, float]] | None = None,
        ask: bool = False,
    ) -> BaseCallbackHandler:
        """A callback that records each model call, and stops a thread at a limit. With no limit it only counts.

        A limit is for a thread's whole life, with its subagents, forks and restarts. Once one is reached, the next
        model call or guarded call raises `BudgetError` and does not start. One budget can serve any number of threads.

        Example:
            ```python
            config = {"configurable": {"thread_id": "order-17"}, "callbacks": [saver.budget(cost=0.50, calls=20)]}
            agent.invoke({"messages": "Refund order 17."}, config)
            ```

        Args:
            tokens: Input and output tokens.
            cost: US dollars.
            calls: Model calls, failed ones included.
            seconds: Time on the clock since the thread's first checkpoint, pauses included.
            prices: By model, US dollars for a million tokens, as in `{"my-model": {"input": 3, "output": 15}}`, and
                perhaps `cache_read` and `cache_write`. Other models are priced by the extra `prices`.
            ask: Interrupt the run instead. Answer with `Command(resume={"raise_limits": {"calls": 40}})`, or pass
                a higher budget and resume with any answer.

        Raises:
            UsageError: A limit or a price cannot be used.
        """
        from .budget import Budget

        return Budget(self._store, {"calls": calls, "tokens": tokens, "cost": cost, "seconds": seconds}, prices, ask)

    def get_next_version(self, current: Any, channel: None = None) -> Any:
        """The version that follows a channel's current one."""
        return next_version(current)

    @interruptible
    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """The checkpoint that a config names, or else its thread's latest, with any hand edit of `state.json`.

        Raises:
            SchemaError: The hand edit is not valid.
            MissingError: A value needs a class, a serializer or a private channel that is not here.
        """
        return get_checkpoint(self._handle(config), starting_loop())

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Checkpoints, newest first.

        Args:
            config: A thread, and perhaps a namespace or one checkpoint. `None` stands for every thread.
            filter: Values that a checkpoint's metadata must have.
            before: Only checkpoints older than the one that this config names.
            limit: At most this many.
        """
        found = self._list(config, filter, before, limit, None)
        yield from iter(interruptible(lambda: next(found, None)), None)

    @interruptible
    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Save a checkpoint after the one that `config` names. It is durable when this returns its own config.

        Raises:
            EncodingError: A value cannot be stored, or is past a limit.
            SchemaError: The state does not fit `state_schema`. The last good checkpoint is kept.
            ConflictError: The thread was deleted or edited while this run was going.
        """
        handle = self._handle(config)
        encoded = encode_checkpoint(handle, config, checkpoint, metadata, new_versions)
        if encoded.state is not None:
            check_state(handle, encoded)
        save(handle, encoded.record)
        return handle.config_of(handle.ns, encoded.record.id)

    @interruptible
    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        """Save what a task wrote after the checkpoint that `config` names. It raises as `put` does."""
        handle = self._handle(config)
        record = encode_writes(handle, writes, task_id, task_path)
        if record.writes:
            save(handle, record)

    @interruptible
    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """For each of these delta channels: its last whole value before a checkpoint, and the writes since."""
        return delta_history(self._handle(config), channels)

    @interruptible
    def get_transcript(self, *, config: RunnableConfig, ref: Any) -> Any:
        """The entries of a transcript channel, up to the one that `ref` points at."""
        return get_transcript(self._handle(config), ref)

    @interruptible
    def delete_thread(self, thread_id: str) -> None:
        """Delete a thread with its calls, artifacts and secrets. Its business keys stay."""
        delete_thread(open_thread(self._store, str(thread_id)))

    @interruptible
    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Delete the checkpoints that these runs made, but for those that a delta channel still needs."""
        doomed = set(_ids("run_ids", run_ids))
        if not doomed:
            return

        def spared(history: History) -> builtins.list[Stored]:
            runs = ((one, plain(metadata_field(history, one, "run_id"))) for one in history.in_order)
            return [checkpoint for checkpoint, run_id in runs if run_id is None or str(run_id) not in doomed]

        for thread_id in self._store.thread_ids():
            thread = open_thread(self._store, thread_id)
            if thread.read(lambda history: len(spared(history)) < len(history.in_order), whole=True):
                rewrite.keep_only(thread, spared)

    @interruptible
    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread with its usage and its calls, so that the copy repeats none of them.

        Raises:
            ConflictError: The target exists already.
        """
        from .._usage.log import copy_usage, open_usage

        source = open_thread(self._store, str(source_thread_id))
        target = open_thread(self._store, str(target_thread_id))

        def copy_calls() -> None:
            self.ledger._call_store.copy(source.id, target.id)
            copy_usage(open_usage(self._store, source.id), open_usage(self._store, target.id))

        rewrite.copy_thread(source, target, copy_calls)

    @interruptible
    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Keep each namespace's latest checkpoint and what a delta channel needs, or `"delete"` the threads."""
        if strategy not in ("keep_latest", "delete", "delete_all"):
            cause = f'The strategy for prune is "keep_latest" or "delete", not {strategy!r}.'
            raise UsageError(cause, where="strategy", fix="Pass one of those.")
        for thread_id in _ids("thread_ids", thread_ids):
            thread = open_thread(self._store, thread_id)
            if strategy == "keep_latest":
                rewrite.keep_only(thread, lambda history: rewrite.newest(history, 1))
            else:
                delete_thread(thread)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        await self._opened()
        return await in_worker(
            partial(get_checkpoint, self._handle(config), starting_loop(), asyncio.get_running_loop())
        )

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = self._list(config, filter, before, limit, asyncio.get_running_loop())
        while batch := await in_worker(lambda: tuple(islice(found, _LISTED_AT_ONCE))):
            for item in batch:
                yield item

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        await self._opened()
        handle = self._handle(config)
        encoded = encode_checkpoint(handle, config, checkpoint, metadata, new_versions)
        if encoded.state is not None:
            await in_worker(partial(check_state, handle, encoded))
        await save_async(handle, encoded.record)
        return handle.config_of(handle.ns, encoded.record.id)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await self._opened()
        handle = self._handle(config)
        record = encode_writes(handle, writes, task_id, task_path)
        if record.writes:
            await save_async(handle, record)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await in_worker(lambda: self.get_delta_channel_history(config=config, channels=channels))

    async def aget_transcript(self, *, config: RunnableConfig, ref: Any) -> Any:
        return await in_worker(lambda: self.get_transcript(config=config, ref=ref))

    async def adelete_thread(self, thread_id: str) -> None:
        await in_worker(lambda: self.delete_thread(thread_id))

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await in_worker(lambda: self.delete_for_runs(run_ids))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await in_worker(lambda: self.copy_thread(source_thread_id, target_thread_id))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await in_worker(lambda: self.prune(thread_ids, strategy=strategy))

    async def _opened(self) -> None:
        """Do on a worker what the constructor put off. After the first time this does not give way to other tasks."""
        if not self._is_open:
            await self._store.opened()
            await in_worker(self._settings.load_state_schema)
            self._is_open = True

    def _handle(self, config: RunnableConfig) -> ThreadHandle:
        return ThreadHandle(self._settings, self.serde, config)

    def _list(
        self,
        config: RunnableConfig | None,
        wanted: dict[str, Any] | None,
        before: RunnableConfig | None,
        limit: int | None,
        loop: asyncio.AbstractEventLoop | None,
    ) -> Iterator[CheckpointTuple]:
        configurable = (config or {}).get("configurable") or {}
        query = Query(wanted, ((before or {}).get("configurable") or {}).get("checkpoint_id"), limit)
        if config and configurable.get("thread_id") is not None:
            yield from list_checkpoints(self._handle(config), query, loop)
            return

        def handle(thread_id: str) -> ThreadHandle:
            return self._handle({"configurable": {**configurable, "thread_id": thread_id}})

        yield from list_all(self._store.thread_ids(), handle, query)

    def _ledger_encoding(self) -> Encoding:
        """The options for the values of the calls that this saver's runs make."""
        return self._settings.encoding_with(self.serde)


def _ledger_encoding(saver: Mapping[str, Any], run: Encoding | None) -> Encoding:
    """The options for a call's values. A graph runs with a copy of its saver that has the graph's own allowlist."""
    settings: Settings = saver["_settings"]
    if run is None:
        return settings.encoding_with(saver["serde"])
    return settings.encoding._replace(serialization=run.serialization)


def _own_serde(saver: Mapping[str, Any]) -> Serializer | None:
    return serialization_of(saver["serde"]).serde


def _schema_loader(source: SchemaSource | None, scanner: Scanner) -> Callable[[], StateSchema | None]:
    """What gives the option `state_schema=`, checked. That is done now, unless an event loop would wait for a file."""
    if isinstance(source, str | os.PathLike) and running_loop():
        return cache(partial(StateSchema, os.path.join(working_folder(), source), scanner))
    schema = None if source is None else StateSchema(source, scanner)
    return lambda: schema


def _ids(name: str, given: object) -> list[str]:
    """An argument with the ids of what is to be deleted. One will do in the place of a list."""
    ids = listed(given)
    if None in ids:
        raise UsageError(f"{name} has None for an id, so nothing was deleted.", where=name, fix="Leave that out.")
    return list(map(str, ids))
