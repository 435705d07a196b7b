"""One interface to the source and the target of a copy, whatever saver each is.

It adds what a saver's public methods leave out: the paths and indexes of writes, and listing without loading values.

A SQLite file without the `task_path` column does not say which node made a write, so that is worked out from the task's
id. Where that disagrees with the source's order of parallel tasks, the order is kept, and `show` cannot name the nodes.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from itertools import takewhile
from typing import Any, NamedTuple, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointMetadata, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver
from pydantic_core import to_jsonable_python

from .._core.errors import ConflictError, CorruptionError, MissingError, UsageError
from .._core.process import cached_property
from .._langgraph.compat import postgres_cursor, skip_sqlite_setup
from .._langgraph.saver import RepoSaver
from .._store.lease import Lease
from .._threads.history import History
from .._threads.routing import has_node_channels
from .._threads.thread import open_thread
from .old_layouts import OldGraphs, lacks_edges, with_after, with_sends_in_channel
from .serializer import flattened, holds_secret_object


class CheckpointKey(NamedTuple):
    """Names a checkpoint within its thread."""

    ns: str
    id: str


class WriteSlot(NamedTuple):
    """What a saver keeps beside a pending write, to give the writes back in order."""

    task: str
    position: int
    """Its index in its task's writes."""
    path: str


def thread_place(thread_id: str) -> str:
    """How an error or a note about a copy names its thread."""
    return f"Thread {thread_id!r}"


def config_for(thread_id: str, ns: str, checkpoint_id: str | None) -> RunnableConfig:
    configurable = {"thread_id": thread_id, "checkpoint_ns": ns}
    if checkpoint_id:
        configurable["checkpoint_id"] = checkpoint_id
    return {"configurable": configurable}


def parent_of(saved: CheckpointTuple) -> str | None:
    return saved.parent_config["configurable"].get("checkpoint_id") if saved.parent_config else None


class SaverAdapter:
    """Any saver, through its public methods. Its latest checkpoint is the one with the highest id."""

    def __init__(self, saver: BaseCheckpointSaver[Any]) -> None:
        self.saver: Any = saver
        self.refusals: tuple[type[Exception], ...] = (TypeError, ValueError)
        """What it raises for a value that it cannot store."""

    @property
    def identity(self) -> object:
        """Equal for two adapters that are known to reach the same data."""
        return id(self.saver)

    @property
    def has_transcripts(self) -> bool:
        """Whether it can store a `TranscriptChannel`."""
        inherited = getattr(BaseCheckpointSaver, "get_transcript", None)
        return getattr(type(self.saver), "get_transcript", None) is not inherited

    def thread_ids(self) -> list[str]:
        return sorted({str(saved.config["configurable"]["thread_id"]) for saved in self.saver.list(None)})

    def keys(self, thread_id: str) -> list[CheckpointKey]:
        """A thread's checkpoints, oldest first."""
        listed = self.saver.list({"configurable": {"thread_id": thread_id}})
        configs = (saved.config["configurable"] for saved in listed)
        return _by_id((config.get("checkpoint_ns", ""), config["checkpoint_id"]) for config in configs)

    def get(self, thread_id: str, key: CheckpointKey) -> CheckpointTuple | None:
        saved: CheckpointTuple | None = self.saver.get_tuple(config_for(thread_id, *key))
        return with_sends_in_channel(saved, self.saver.serde) if saved else None

    def fetch(self, thread_id: str, key: CheckpointKey) -> CheckpointTuple:
        """As `get`, for a checkpoint that `keys` has listed."""
        saved = self.get(thread_id, key)
        if saved is None:
            raise ConflictError(
                f"its checkpoint {key.id} was deleted during the copy.",
                where=thread_place(thread_id),
                fix="Run the copy again.",
            )
        return saved

    def with_edges(self, saved: CheckpointTuple) -> CheckpointTuple:
        """A checkpoint for a store of ours. One of an old release gets what this saver's threads show to follow it."""
        if not lacks_edges(saved.checkpoint):
            return saved
        return saved._replace(checkpoint=with_after(saved.checkpoint, self._old_graphs.after(saved)))

    @cached_property
    def _old_graphs(self) -> OldGraphs:
        graphs = OldGraphs()
        for thread_id in self.thread_ids():
            # A thread that cannot be read shows nothing. Its own copy reports why.
            with suppress(ConflictError, CorruptionError, MissingError):
                thread = (self.fetch(thread_id, key) for key in self.keys(thread_id))
                graphs.learn(takewhile(lambda saved: has_node_channels(saved.checkpoint), thread))
        return graphs

    def write_slots(self, thread_id: str, key: CheckpointKey) -> Sequence[WriteSlot]:
        """The slots of a checkpoint's pending writes, or none if this saver does not tell."""
        return ()

    def is_edited(self, thread_id: str, key: CheckpointKey) -> bool:
        """Whether a checkpoint was edited by hand."""
        return False

    def storable(self, metadata: CheckpointMetadata) -> CheckpointMetadata:
        """Metadata as this saver can take it."""
        return metadata

    def writing(self, thread_id: str) -> AbstractContextManager[object]:
        """Keeps other writers off a thread, if this saver can."""
        return nullcontext()


class RepoSaverAdapter(SaverAdapter):
    """One of our own savers. Its latest checkpoint is the last in its log, and it has a ledger."""

    def __init__(self, saver: RepoSaver) -> None:
        super().__init__(saver)
        self.store = saver._store
        self.call_store = saver.ledger._call_store

    @property
    def identity(self) -> object:
        return self.store.storage.location

    def thread_ids(self) -> list[str]:
        return list(self.store.thread_ids())

    def keys(self, thread_id: str) -> list[CheckpointKey]:
        return open_thread(self.store, thread_id).read(
            lambda history: [CheckpointKey(c.ns, c.id) for c in history.in_order], whole=True
        )

    def write_slots(self, thread_id: str, key: CheckpointKey) -> Sequence[WriteSlot]:
        return open_thread(self.store, thread_id).read(
            lambda history: [WriteSlot(w.task, w.position, w.path) for w in history.writes_at(*key).values()]
        )

    def is_edited(self, thread_id: str, key: CheckpointKey) -> bool:
        thread = open_thread(self.store, thread_id)

        def has_edit(history: History) -> bool:
            checkpoint = history.find(*key)
            if checkpoint is history.latest() and thread.pending_edit(history):
                return True
            return checkpoint is not None and checkpoint.state.record["kind"] == "edit"

        return thread.read(has_edit)

    def storable(self, metadata: CheckpointMetadata) -> CheckpointMetadata:
        # Old releases repeat each step's writes here, where nothing would keep these out of git.
        if self.saver._settings.encoding.private or holds_secret_object(metadata.get("writes")):
            return cast(CheckpointMetadata, {key: item for key, item in metadata.items() if key != "writes"})
        return metadata

    def writing(self, thread_id: str) -> AbstractContextManager[object]:
        return Lease(self.store, thread_id, 0, is_for_runs=False)


class _MemoryAdapter(SaverAdapter):
    """`InMemorySaver`, read from its dicts.

    It keeps a thread's id as it was given, which need not be text, and reading one that it lacks adds it.
    """

    def thread_ids(self) -> list[str]:
        return sorted(str(name) for name, namespaces in self.saver.storage.items() if any(namespaces.values()))

    def keys(self, thread_id: str) -> list[CheckpointKey]:
        namespaces = self.saver.storage.get(self._stored_id(thread_id), {})
        return _by_id((ns, checkpoint_id) for ns, checkpoints in namespaces.items() for checkpoint_id in checkpoints)

    def get(self, thread_id: str, key: CheckpointKey) -> CheckpointTuple | None:
        return super().get(self._stored_id(thread_id), key)

    def write_slots(self, thread_id: str, key: CheckpointKey) -> Sequence[WriteSlot]:
        writes = self.saver.writes.get((self._stored_id(thread_id), *key), {})
        return [WriteSlot(task, index, path) for (task, index), (_, _, _, path) in writes.items()]

    def _stored_id(self, thread_id: str) -> Any:
        storage = self.saver.storage
        if thread_id in storage:
            return thread_id
        return next((stored for stored in storage if str(stored) == thread_id), thread_id)


class _SqlAdapter(SaverAdapter):
    """An official saver on a database, listed with SQL: its own `list` would load every value of every checkpoint."""

    writes_table: str
    _has_paths: bool

    def rows(self, statement: str, *values: str) -> list[tuple[Any, ...]]:
        """Run a query, in which each `?` stands for a value."""
        raise NotImplementedError

    def thread_ids(self) -> list[str]:
        return sorted(row[0] for row in self.rows("SELECT DISTINCT thread_id FROM checkpoints"))

    def keys(self, thread_id: str) -> list[CheckpointKey]:
        return _by_id(self.rows("SELECT checkpoint_ns, checkpoint_id FROM checkpoints WHERE thread_id = ?", thread_id))

    def write_slots(self, thread_id: str, key: CheckpointKey) -> Sequence[WriteSlot]:
        path = "task_path" if self._has_paths else "''"
        rows = self.rows(
            f"SELECT task_id, idx, {path} FROM {self.writes_table} "
            "WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?",
            thread_id,
            *key,
        )
        return list(map(WriteSlot._make, rows))

    def storable(self, metadata: CheckpointMetadata) -> CheckpointMetadata:
        # These savers keep it as plain JSON.
        return cast(CheckpointMetadata, to_jsonable_python(flattened(metadata), fallback=str))


class _SqliteAdapter(_SqlAdapter):
    """`SqliteSaver`. A source is never set up, since that writes, so it may lack its tables or the column of paths."""

    writes_table = "writes"

    def __init__(self, saver: Any, *, is_source: bool) -> None:
        if not is_source:
            saver.setup()
        super().__init__(copy.copy(saver))  # So that the user's own can still set itself up.
        columns = {row[1] for row in self.rows("PRAGMA table_info(writes)")}
        self._is_empty = not columns
        self._has_paths = "task_path" in columns
        skip_sqlite_setup(self.saver, has_task_path=self._has_paths)

    def rows(self, statement: str, *values: str) -> list[tuple[Any, ...]]:
        if statement.startswith("SELECT") and self._is_empty:
            return []
        with self.saver.lock, closing(self.saver.conn.execute(statement, values)) as cursor:
            return list(map(tuple, cursor))


class _PostgresAdapter(_SqlAdapter):
    """`PostgresSaver`. A source is never set up, since that writes, so it may lack the column of paths."""

    writes_table = "checkpoint_writes"

    def __init__(self, saver: Any) -> None:
        from psycopg import DataError

        super().__init__(copy.copy(saver))
        self.refusals += (DataError,)
        columns = self.rows("SELECT attname FROM pg_attribute WHERE attrelid = to_regclass(?)", self.writes_table)
        self._has_paths = ("task_path",) in columns
        if not self._has_paths:
            self.saver.SELECT_SQL = saver.SELECT_SQL.replace("cw.task_path", "''")
            self.saver.SELECT_PENDING_SENDS_SQL = saver.SELECT_PENDING_SENDS_SQL.replace("task_path, ", "")

    def rows(self, statement: str, *values: str) -> list[tuple[Any, ...]]:
        with postgres_cursor(self.saver) as cursor:
            cursor.execute(statement.replace("?", "%s"), values)
            return [tuple(row.values()) for row in cursor.fetchall()]


def adapter_for(saver: object, *, is_source: bool) -> SaverAdapter:
    """The adapter that knows the most about a saver."""
    if not isinstance(saver, BaseCheckpointSaver):
        role = "source" if is_source else "target"
        raise UsageError(
            f"The {role} must be a checkpointer, not a {type(saver).__name__}.",
            where=role,
            fix="Pass RepoSaver(...), or what `with SqliteSaver.from_conn_string(...) as saver` gives.",
        )
    if isinstance(saver, RepoSaver):
        return RepoSaverAdapter(saver)
    # Exact types, since a subclass may keep its data elsewhere.
    if type(saver) is InMemorySaver:
        return _MemoryAdapter(saver)
    if type(saver) is _official_class("sqlite", "SqliteSaver"):
        return _SqliteAdapter(saver, is_source=is_source)
    if type(saver) is _official_class("postgres", "PostgresSaver"):
        return _PostgresAdapter(saver)
    return SaverAdapter(saver)


def _official_class(package: str, name: str) -> object:
    """An official saver's class if it is loaded, for its package may not be installed."""
    return getattr(sys.modules.get(f"langgraph.checkpoint.{package}"), name, None)


def _by_id(rows: Iterable[tuple[Any, ...]]) -> list[CheckpointKey]:
    return sorted(map(CheckpointKey._make, rows), key=lambda key: (key.id, key.ns))
