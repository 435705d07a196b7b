"""A saver at either end of a copy, with what its public methods leave out: write paths, indexes, cheap listing."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Any, NamedTuple, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointMetadata, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver
from pydantic_core import to_jsonable_python

from .._core.errors import UsageError
from .._core.secrets import is_credential_name
from .._langgraph.compat import postgres_cursor, skip_sqlite_setup
from .._langgraph.saver import RepoSaver
from .._threads.thread import open_thread
from .serializer import flattened


class Key(NamedTuple):
    ns: str
    id: str


Slot = tuple[str, int, str]
"""A write's task, index and path."""


def config_for(thread_id: str, ns: str, checkpoint_id: str | None) -> RunnableConfig:
    place = {"thread_id": thread_id, "checkpoint_ns": ns}
    return {"configurable": place | ({"checkpoint_id": checkpoint_id} if checkpoint_id else {})}


def parent_of(saved: CheckpointTuple) -> str | None:
    return saved.parent_config["configurable"].get("checkpoint_id") if saved.parent_config else None


class SaverAdapter:
    """Any saver, through its public methods. Its latest checkpoint is the one with the highest id."""

    def __init__(self, saver: BaseCheckpointSaver[Any]) -> None:
        self.saver: Any = saver
        self.refusals: tuple[type[Exception], ...] = (TypeError, ValueError)
        """What it raises for a value that it cannot store."""

    @property
    def has_transcripts(self) -> bool:
        inherited = getattr(BaseCheckpointSaver, "get_transcript", None)
        return getattr(type(self.saver), "get_transcript", None) is not inherited

    def thread_ids(self) -> list[str]:
        return sorted({str(saved.config["configurable"]["thread_id"]) for saved in self.saver.list(None)})

    def keys(self, thread_id: str) -> list[Key]:
        """Oldest first."""
        places = (saved.config["configurable"] for saved in self.saver.list({"configurable": {"thread_id": thread_id}}))
        return _by_id((place.get("checkpoint_ns", ""), place["checkpoint_id"]) for place in places)

    def get(self, thread_id: str, key: Key) -> CheckpointTuple | None:
        saved: CheckpointTuple | None = self.saver.get_tuple(config_for(thread_id, *key))
        return saved

    def slots(self, thread_id: str, key: Key) -> Sequence[Slot]:
        return ()

    def storable(self, metadata: CheckpointMetadata) -> CheckpointMetadata:
        return metadata

    def writing(self, thread_id: str) -> AbstractContextManager[object]:
        return nullcontext()


class RepoSaverAdapter(SaverAdapter):
    def __init__(self, saver: RepoSaver) -> None:
        super().__init__(saver)
        self.store, self.call_store = saver._store, saver.ledger._call_store

    def thread_ids(self) -> list[str]:
        return list(self.store.thread_ids())

    def keys(self, thread_id: str) -> list[Key]:
        return open_thread(self.store, thread_id).read(
            lambda history: [Key(c.ns, c.id) for c in history.in_order], whole=True
        )

    def slots(self, thread_id: str, key: Key) -> Sequence[Slot]:
        return open_thread(self.store, thread_id).read(
            lambda history: [(w.task, w.position, w.path) for w in history.writes_at(*key).values()]
        )

    def storable(self, metadata: CheckpointMetadata) -> CheckpointMetadata:
        return cast(CheckpointMetadata, {key: item for key, item in metadata.items() if not is_credential_name(key)})

    def writing(self, thread_id: str) -> AbstractContextManager[object]:
        return cast(RepoSaver, self.saver).lease(thread_id, timeout=0)


class _MemoryAdapter(SaverAdapter):
    """It keeps an id as it was given, which need not be text, and reading one that it lacks adds it."""

    def thread_ids(self) -> list[str]:
        return sorted(str(name) for name, namespaces in self.saver.storage.items() if any(namespaces.values()))

    def keys(self, thread_id: str) -> list[Key]:
        namespaces = self.saver.storage.get(self._own(thread_id), {})
        return _by_id((ns, checkpoint_id) for ns, checkpoints in namespaces.items() for checkpoint_id in checkpoints)

    def get(self, thread_id: str, key: Key) -> CheckpointTuple | None:
        return super().get(self._own(thread_id), key)

    def slots(self, thread_id: str, key: Key) -> Sequence[Slot]:
        writes = self.saver.writes.get((self._own(thread_id), *key), {})
        return [(task, index, write[3]) for (task, index), write in writes.items()]

    def _own(self, thread_id: str) -> Any:
        storage = self.saver.storage
        return thread_id if thread_id in storage else next((n for n in storage if str(n) == thread_id), thread_id)


class _SqlAdapter(SaverAdapter):
    """Listing through the saver would load every value of every checkpoint."""

    writes_table: str

    def rows(self, statement: str, *values: str) -> list[tuple[Any, ...]]:
        raise NotImplementedError

    def path_column(self) -> str:
        return "task_path"

    def thread_ids(self) -> list[str]:
        return sorted(row[0] for row in self.rows("SELECT DISTINCT thread_id FROM checkpoints"))

    def keys(self, thread_id: str) -> list[Key]:
        return _by_id(self.rows("SELECT checkpoint_ns, checkpoint_id FROM checkpoints WHERE thread_id = ?", thread_id))

    def slots(self, thread_id: str, key: Key) -> Sequence[Slot]:
        return self.rows(
            f"SELECT task_id, idx, {self.path_column()} FROM {self.writes_table} "
            "WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?",
            thread_id,
            *key,
        )

    def storable(self, metadata: CheckpointMetadata) -> CheckpointMetadata:
        """These savers keep it as plain JSON."""
        return cast(CheckpointMetadata, to_jsonable_python(flattened(metadata), fallback=str))


class _SqliteAdapter(_SqlAdapter):
    writes_table = "writes"

    def __init__(self, saver: Any, *, is_source: bool) -> None:
        if not is_source:
            saver.setup()
        super().__init__(copy.copy(saver))
        columns = {row[1] for row in self.rows("PRAGMA table_info(writes)")}
        self._is_empty, self._has_paths = not columns, "task_path" in columns
        skip_sqlite_setup(self.saver, has_task_path=self._has_paths)

    def rows(self, statement: str, *values: str) -> list[tuple[Any, ...]]:
        if statement.startswith("SELECT") and self._is_empty:
            return []
        with self.saver.lock, closing(self.saver.conn.execute(statement, values)) as cursor:
            return list(map(tuple, cursor))

    def path_column(self) -> str:
        return "task_path" if self._has_paths else "''"


class _PostgresAdapter(_SqlAdapter):
    writes_table = "checkpoint_writes"

    def __init__(self, saver: Any) -> None:
        from psycopg import DataError

        super().__init__(saver)
        self.refusals += (DataError,)

    def rows(self, statement: str, *values: str) -> list[tuple[Any, ...]]:
        with postgres_cursor(self.saver) as cursor:
            cursor.execute(statement.replace("?", "%s"), values)
            return [tuple(row.values()) for row in cursor.fetchall()]


def end_for(saver: object, *, is_source: bool) -> SaverAdapter:
    if not isinstance(saver, BaseCheckpointSaver):
        raise UsageError(
            f"The {'source' if is_source else 'target'} must be a checkpointer, not a {type(saver).__name__}. "
            "Pass RepoSaver(...), or what `with SqliteSaver.from_conn_string(...) as saver` gives."
        )
    if isinstance(saver, RepoSaver):
        return RepoSaverAdapter(saver)
    # A subclass may keep its data elsewhere.
    if type(saver) is InMemorySaver:
        return _MemoryAdapter(saver)
    if type(saver) is _loaded("sqlite", "SqliteSaver"):
        return _SqliteAdapter(saver, is_source=is_source)
    return _PostgresAdapter(saver) if type(saver) is _loaded("postgres", "PostgresSaver") else SaverAdapter(saver)


def _loaded(package: str, name: str) -> object:
    return getattr(sys.modules.get(f"langgraph.checkpoint.{package}"), name, None)


def _by_id(rows: Iterable[tuple[Any, ...]]) -> list[Key]:
    return sorted(map(Key._make, rows), key=lambda key: (key.id, key.ns))
