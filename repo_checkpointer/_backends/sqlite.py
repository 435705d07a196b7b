"""A store in a SQLite file, for the processes of one machine."""

from __future__ import annotations

import functools
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote

from .._core.errors import CorruptionError, StorageError, UsageError
from .._core.process import on_fork
from . import locks
from .base import Lock, check_name, sqlite_url
from .disk import Disk
from .sql import TABLE, Row, Statements, TableStorage, Values

T = TypeVar("T")

_BUSY_SECONDS = 60.0
_WAL_RETRY_SECONDS = 0.005
# The trigger gives a new mark to a row that someone edits by hand, so that readers notice.
_MAKE_TABLE = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS {TABLE} (
    name TEXT NOT NULL, number INTEGER NOT NULL, mark INTEGER NOT NULL, written_at REAL NOT NULL, data BLOB NOT NULL,
    PRIMARY KEY (name, number)
);
CREATE TRIGGER IF NOT EXISTS {TABLE}_edited AFTER UPDATE OF data ON {TABLE} WHEN new.mark = old.mark BEGIN
    UPDATE {TABLE} SET mark = random() WHERE name = new.name AND number = new.number;
END;
COMMIT;"""


class SqliteStorage(TableStorage):
    """The back end for `sqlite:///FILE`. Its locks are files, in a folder beside the database.

    One connection serves all threads: SQLite has one writer at a time anyway.
    """

    def __init__(self, url: str) -> None:
        self._path = _path_in(url)
        self.location = sqlite_url(self._path)
        self._mutex = threading.RLock()
        self._open: _SqliteConnection | None = None
        with _all_mutex:
            _all.add(self)

    def sync_log(self, name: str) -> None:
        # SQLite recovers a commit whose writer died before syncing it. Without a WAL file, all is synced.
        with self._reporting(name), suppress(FileNotFoundError), open(f"{self._path}-wal", "r+b") as wal:
            Disk().sync(wal.fileno())

    def locked(self, name: str) -> AbstractContextManager[None]:
        with self._reporting(name):
            return locks.wait_for_lock(self._lock_path(name), self._make_lock_folder)

    def try_lock(self, name: str) -> Lock | None:
        with self._reporting(name):
            return locks.try_lock(self._lock_path(name), self._make_lock_folder)

    def is_locked(self, name: str) -> bool:
        with self._reporting(name):
            return locks.is_locked(self._lock_path(name))

    def close(self) -> None:
        with self._mutex:
            connection = self._open
            self._open = None
            if connection:
                connection.close()

    def _select(self, name: str, statement: str, values: Values) -> Sequence[Row]:
        with self._mutex, self._reporting(name):
            connection = self._current()
            if not connection:
                return []
            try:
                return connection.rows(statement, values)
            except sqlite3.OperationalError as error:
                if not _lacks_table(error):
                    raise
                return []

    def _change(self, name: str, work: Callable[[Statements], T], *, several: bool = False) -> T:
        with self._mutex, self._reporting(name):
            connection = self._current()
            if not connection:
                _make_folder(os.path.dirname(self._path))
                connection = self._open = _SqliteConnection(self._path, create=True)
            try:
                return connection.write(work, several)
            except sqlite3.OperationalError as error:
                if not _lacks_table(error):
                    raise
            connection.raw.executescript(_MAKE_TABLE)
            tables = [table for (table,) in connection.rows("SELECT name FROM sqlite_master", {})]
            self._notice_other_saver(tables)
            return connection.write(work, several)

    def _current(self) -> _SqliteConnection | None:
        """A connection to the file that is there now: a save to one that was deleted or replaced would vanish."""
        try:
            status = os.stat(self._path)
        except FileNotFoundError:
            self.close()
            return None
        if not self._open or not os.path.samestat(status, self._open.file):
            self.close()
            self._open = _SqliteConnection(self._path, create=False)
        return self._open

    @contextmanager
    def _reporting(self, name: str) -> Iterator[None]:
        """Turn the errors of SQLite and of the system into ours. The next use connects anew."""
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            self.close()
            code = _primary_code(error)
            if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
                raise CorruptionError(
                    f"{error}.",
                    where=self._path,
                    fix="Name a SQLite database or a new file, or restore this one from a backup.",
                ) from error
            cause = f"{error}. What was saved before is intact."
            if code == sqlite3.SQLITE_BUSY:
                cause += f" Another program has been writing for {_BUSY_SECONDS:g} s."
                fix = "End its transaction, then try again."
            else:
                fix = "Mend the cause (the path, free space, permissions), then try again."
            raise StorageError(cause, where=self.describe(name), fix=fix) from error

    def _lock_path(self, name: str) -> str:
        return os.path.join(f"{self._path}-locks", check_name(name, self.location).replace("/", "."))

    def _make_lock_folder(self) -> None:
        _make_folder(f"{self._path}-locks")


class _SqliteConnection:
    """`Statements` on one SQLite file. Until its first write, it leaves the file as it is."""

    def __init__(self, path: str, *, create: bool) -> None:
        uri = f"{Path(path).as_uri()}?mode={'rwc' if create else 'rw'}"
        self.raw = sqlite3.connect(uri, _BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
        self.close = weakref.finalize(self, self.raw.close)
        self.close.atexit = False  # Snapshots are still written at exit.
        self.file = os.stat(path)
        if create and not self.file.st_size:
            os.chmod(path, 0o600)  # It will hold secrets.
        self._may_write = False

    def rows(self, statement: str, values: Values) -> Sequence[Row]:
        return self.raw.execute(_spelled(statement), values).fetchall()

    def change(self, statement: str, values: Values) -> int:
        return self.raw.execute(_spelled(statement), values).rowcount

    def change_many(self, statement: str, values: Iterable[Values]) -> None:
        self.raw.executemany(_spelled(statement), values)

    def write(self, work: Callable[[Statements], T], several: bool) -> T:
        """Do `work` durably, in a transaction if it has `several` statements."""
        if not self._may_write:
            self._prepare_to_write()
        if not several:
            return work(self)
        with self.raw:
            self.raw.execute("BEGIN IMMEDIATE")
            return work(self)

    def _prepare_to_write(self) -> None:
        """Have each commit synced and deleted data wiped, and let readers go on during a write."""
        deadline = time.monotonic() + _BUSY_SECONDS
        while not self._may_write:
            try:
                self.raw.executescript(
                    "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;"
                    "PRAGMA journal_mode = WAL"
                )
                self._may_write = True
            except sqlite3.OperationalError as error:
                # When two processes switch to WAL at once, SQLite refuses one instead of letting it wait.
                if _primary_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(_WAL_RETRY_SECONDS)


def _path_in(url: str) -> str:
    """The absolute path of the file that a `sqlite://` URL names."""
    host, _, path = url.partition("://")[2].partition("/")
    if host or not path or "?" in path or "\0" in unquote(path):
        raise UsageError(
            "A SQLite store is sqlite:///relative/path.db or sqlite:////absolute/path.db, with no host and no options.",
            where="A SQLite store",
            fix="Write a ? in the file's name as %3F.",
        )
    if path == ":memory:":
        raise UsageError(
            "sqlite:///:memory: would lose every checkpoint.",
            where="sqlite:///:memory:",
            fix="Name a file, or use InMemorySaver.",
        )
    return os.path.realpath(os.path.expanduser(unquote(path)))


@functools.cache
def _spelled(statement: str) -> str:
    # A database browser saves an edited cell as text.
    return statement.format(table=TABLE, data="CAST(data AS BLOB)", find="instr")


def _primary_code(error: Exception) -> int:
    """SQLite's result code without its extended part, or 0 for an error that has none."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _lacks_table(error: sqlite3.OperationalError) -> bool:
    # SQLite has no code of its own for this.
    return str(error).startswith("no such table")


def _make_folder(path: str) -> None:
    """Make a folder and those above it, durably."""
    if not os.path.isdir(path):
        parent = os.path.dirname(path)
        _make_folder(parent)
        os.makedirs(path, exist_ok=True)
        Disk().sync_folder(parent)


_all: weakref.WeakSet[SqliteStorage] = weakref.WeakSet()
_all_mutex = threading.Lock()
_paused: list[SqliteStorage] = []


def _before_fork() -> None:
    """Close every connection, and keep it closed until the fork is over.

    A child that inherits a connection believes that it holds the parent's locks, and can lose writes.
    """
    _all_mutex.acquire()
    for storage in list(_all):
        storage._mutex.acquire()
        _paused.append(storage)
        storage.close()


def _after_fork() -> None:
    while _paused:
        _paused.pop()._mutex.release()
    _all_mutex.release()


on_fork(before=_before_fork, in_parent=_after_fork, in_child=_after_fork)
