"""Opening the official savers' databases, and our own store, without the user's program."""

from __future__ import annotations

import dataclasses
import os
import re
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from langgraph.checkpoint.base import BaseCheckpointSaver

from .._backends import open_storage, real_path
from .._backends.sql import TABLE
from .._core.errors import (
    ConflictError,
    CorruptionError,
    StorageError,
    UsageError,
    VersionError,
    command,
    install_advice,
)
from .._core.migrations import Migrations
from .._langgraph.saver import RepoSaver
from .._store.store import Store
from .._threads.thread import open_thread
from .adapters import RepoSaverAdapter, SaverAdapter
from .serializer import StandinSerializer
from .sessions import session_tables
from .threads import CopyResult, copy_one

Saver = BaseCheckpointSaver[Any]

_SQLITE_TIMEOUT_SECONDS = 60
# A SQLite file's header has 2 at this offset if it is in WAL mode.
_WAL_OFFSET = 18
_TRY_AGAIN = "Mend the cause, then run the command again."


class _PinnedVersion(Migrations):
    """A state version with no steps: state is copied as it is, and never passed off as another version."""

    def __init__(self, version: int) -> None:
        super().__init__()
        self._version = version

    @property
    def version(self) -> int:
        return self._version


def standin_saver(store: Store, *, private: Iterable[str] = (), state_version: int = 1) -> RepoSaver:
    """A saver that needs none of the user's classes or migrations, and takes all state to be of `state_version`."""
    saver = RepoSaver(store.storage, private=private, migrations=_PinnedVersion(state_version))  # type: ignore[arg-type]
    saver._settings = dataclasses.replace(saver._settings, standins=True)
    return saver


def export_thread(store: Store, target: SaverAdapter, thread_id: str) -> CopyResult:
    """Copy one of our threads to another saver, in the state version of its latest checkpoint."""
    try:
        head = open_thread(store, thread_id).read(lambda history: history.latest())
    except (ConflictError, CorruptionError, VersionError) as error:
        return CopyResult(thread_id, error=error)
    saver = standin_saver(store, state_version=head.state.state_version if head else 1)
    return copy_one(RepoSaverAdapter(saver), target, thread_id)


class Database(NamedTuple):
    """An open database of the official savers and stores."""

    connection: Any
    where: str
    is_sqlite: bool
    is_source: bool
    tables: Collection[str]
    """At least those that tell what it holds."""

    @property
    def has_threads(self) -> bool:
        return {"checkpoints", "writes" if self.is_sqlite else "checkpoint_writes"} <= set(self.tables)

    @property
    def has_facts(self) -> bool:
        return {"store", "store_migrations"} <= set(self.tables)

    @property
    def has_sessions(self) -> bool:
        return self.is_sqlite and bool(session_tables(self.connection))


def official_saver(database: Database) -> Saver:
    """The official saver in a database. A target is set up."""
    is_ours = TABLE in database.tables
    if not database.has_threads and (database.is_source or (is_ours and database.is_sqlite)):
        raise _not_official(database.where, "SqliteSaver" if database.is_sqlite else "PostgresSaver", is_ours=is_ours)
    if database.is_sqlite:
        from langgraph.checkpoint.sqlite import SqliteSaver

        return SqliteSaver(database.connection, serde=StandinSerializer())
    from langgraph.checkpoint.postgres import PostgresSaver

    saver = PostgresSaver(database.connection, serde=StandinSerializer())
    if not database.is_source:
        saver.setup()
    return saver


def open_database(location: str, *, is_source: bool, store: Store | None = None) -> AbstractContextManager[Database]:
    """Connect to a file's path or a URL. A source is opened so that it cannot be written.

    `store` is where the copy goes. It may be in the very same file.
    """
    ours = _sqlite_path(store.storage.location) if store else None
    if re.match(r"postgres(?:ql)?(?:\+\w+)?://", location, re.IGNORECASE):
        return _postgres(location, is_source)
    if re.match(r"sqlite(?:\+\w+)?://", location, re.IGNORECASE):
        return _sqlite(_sqlite_path(open_storage(location).location), is_source, ours)
    if not location or re.search(r"://|(?:^|\s)(?:host|dbname|password)\s*=", location):
        # The location is not shown, since it may hold a password.
        raise UsageError(
            "This is neither a file nor a URL of SQLite or PostgreSQL.",
            where="The source" if is_source else "The target",
            fix="Name SqliteSaver's file, or PostgresSaver's database as postgresql://HOST/DATABASE.",
        )
    return _sqlite(real_path(location), is_source, ours)


def _sqlite_path(location: str) -> str:
    return unquote(location.removeprefix("sqlite:///"))


def _needs_extra(extra: str, error: ImportError) -> UsageError:
    return UsageError(
        f"This needs the {extra} extra ({error}).",
        where=f"the {extra} extra",
        fix=install_advice(extra),
    )


def _not_official(where: str, saver: str, *, is_ours: bool) -> UsageError:
    fix = f"It is a store of ours. Copy it with: {command('move')}" if is_ours else "Check the location."
    return UsageError(f"{where} does not hold the tables of {saver}.", where=where, fix=fix)


def _before_namespaces(where: str) -> VersionError:
    return VersionError(
        f"{where} has the tables of LangGraph 0.1 or earlier, which no official saver since 0.2 can read.",
        where=where,
        fix="Finish its threads with that release, or read each state there and pass it to graph.update_state() here.",
    )


def _check_sqlite_extra() -> None:
    try:
        import langgraph.checkpoint.sqlite  # noqa: F401
    except ImportError as error:
        raise _needs_extra("sqlite", error) from error


@contextmanager
def _sqlite(path: str, is_source: bool, ours: str | None) -> Iterator[Database]:
    """A target that is missing is made."""
    if not (is_source and os.path.exists(path)):  # Else it may hold only sessions, which need no extra.
        _check_sqlite_extra()
    if os.path.isdir(path):
        raise UsageError(
            f"{path} is a folder, not SqliteSaver's file.", where=path, fix=f"To copy a store, use: {command('move')}"
        )
    if is_source and not os.path.exists(path):
        raise UsageError(
            f"There is no file {path}.", where=path, fix="Name the file that SqliteSaver or SQLiteSession wrote."
        )
    try:
        if not os.path.exists(path):
            Path(path).touch(0o600)  # Secrets are in clear there.
        connection = _read_only(path, ours) if is_source else sqlite3.connect(path, timeout=_SQLITE_TIMEOUT_SECONDS)
        with closing(connection):
            tables = {row[0] for row in connection.execute("SELECT name FROM sqlite_master")}
            if "thread_ts" in {row[1] for row in connection.execute("PRAGMA table_info(checkpoints)")}:
                raise _before_namespaces(path)
            database = Database(connection, path, True, is_source, tables)
            if database.has_threads or database.has_facts or not database.has_sessions:
                _check_sqlite_extra()
            yield database
    except StorageError:
        raise
    except (sqlite3.Error, OSError) as error:
        raise StorageError(f"{error}.", where=path, fix=_TRY_AGAIN) from error


def _read_only(path: str, ours: str | None) -> sqlite3.Connection:
    """Connect to a SQLite file without writing in it or beside it.

    Even a read-only connection leaves -wal and -shm files beside a closed file in WAL mode, and needs to write them.
    So such a file is read as immutable, and watched: a program that opens it may make that untrue.
    The copy itself does so if `ours`, the path of its target, is the same file.
    """
    uri = Path(path).as_uri()
    stamp = _stamp(path)
    is_target = ours is not None and os.path.exists(ours) and os.path.samefile(path, ours)
    if is_target or os.path.exists(f"{path}-wal") or not _is_wal(path):
        return sqlite3.connect(f"{uri}?mode=ro", uri=True, timeout=_SQLITE_TIMEOUT_SECONDS)

    def row_if_unchanged(_: sqlite3.Cursor, row: tuple[Any, ...]) -> tuple[Any, ...]:
        if _stamp(path) != stamp:
            raise StorageError(
                f"{path} was written to during the copy.", where=path, fix="Run the command again to copy the rest."
            )
        return row

    connection = sqlite3.connect(f"{uri}?mode=ro&immutable=1", uri=True)
    connection.row_factory = row_if_unchanged
    return connection


def _is_wal(path: str) -> bool:
    with open(path, "rb") as file:
        file.seek(_WAL_OFFSET)
        return file.read(1) == b"\2"


def _stamp(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


@contextmanager
def _postgres(url: str, is_source: bool) -> Iterator[Database]:
    """A source is read in one read-only transaction."""
    try:
        import langgraph.checkpoint.postgres  # noqa: F401
        import psycopg
        from psycopg.conninfo import make_conninfo
        from psycopg.rows import dict_row

        from .._backends.postgres_url import parse_address
    except ImportError as error:
        raise _needs_extra("postgres", error) from error
    address = parse_address(url)
    settings = dict(address.settings)
    if address.schema != "public":
        settings["options"] = f'{settings.get("options", "")} -c search_path="{address.schema}"'.strip()
    try:
        with psycopg.connect(
            make_conninfo("", **settings), autocommit=not is_source, prepare_threshold=None, row_factory=dict_row
        ) as connection:
            connection.read_only = is_source or None
            telling = ["checkpoints", "checkpoint_writes", "store", "store_migrations", TABLE]
            found = connection.execute(
                "SELECT name FROM unnest(%s::text[]) AS name WHERE to_regclass(name) IS NOT NULL", [telling]
            ).fetchall()
            columns = connection.execute("SELECT attname FROM pg_attribute WHERE attrelid = to_regclass('checkpoints')")
            if {"attname": "thread_ts"} in columns.fetchall():
                raise _before_namespaces(address.location)
            yield Database(connection, address.location, False, is_source, {row["name"] for row in found})
    except psycopg.Error as error:
        raise StorageError(f"{str(error).rstrip('.')}.", where=address.location, fix=_TRY_AGAIN) from None
