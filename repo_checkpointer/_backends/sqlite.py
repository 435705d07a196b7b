"""A store in a SQLite file, for the processes of one machine."""

from __future__ import annotations

import functools
import logging
import os
import sqlite3
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from .._core.errors import CorruptionError, StorageError
from .._core.process import new_mutex, on_fork
from . import locks
from .base import Lock, check_may_make, check_name, sqlite_url
from .disk import Disk
from .sql import TABLE, Row, Statements, TableStorage, Values

T = TypeVar("T")

_logger = logging.getLogger("repo_checkpointer")

_BUSY_SECONDS = 60.0
_CHECKPOINT_SECONDS = 0.2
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

    One connection serves all threads and savers of a process: SQLite has one writer at a time anyway.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._lock_folder = f"{path}-locks"
        self.location = sqlite_url(path)
        self._attached: _SqliteFile | None = None
        self._file: os.stat_result | None = None
        """The file that has been in use since the last `close`."""

    @property
    def _database(self) -> _SqliteFile:
        database = self._attached
        if database is None:
            with _all_mutex:
                database = self._attached = _all.setdefault(self._path, _SqliteFile(self._path))
        return database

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

    def survey_locks(self) -> Callable[[str], bool]:
        with self._reporting("locks"):
            found = locks.names_in(self._lock_folder)
        return lambda name: name.replace("/", ".") in found

    def clear_locks(self, names: Iterable[str] | None = None) -> None:
        with self._reporting("locks"):
            locks.clear(self._lock_folder, None if names is None else map(self._lock_path, names))

    def scrub(self) -> None:
        # `secure_delete` misses the copies that a row leaves behind when it moves to another page.
        self._change("", lambda database: database.rows("VACUUM", {}))
        deadline = time.monotonic() + _BUSY_SECONDS
        while not self._change("", _empty_wal):
            if time.monotonic() > deadline:
                raise StorageError(
                    f"it still holds deleted rows, since another program has been reading for {_BUSY_SECONDS:g} s.",
                    where=f"{self._path}-wal",
                    fix="End its transaction, then erase again.",
                )
            time.sleep(_CHECKPOINT_SECONDS)

    def close(self) -> None:
        self._file = None
        self._database.close()

    def detach(self) -> None:
        self._attached = None

    def _select(self, name: str, statement: str, values: Values) -> Sequence[Row]:
        database = self._database
        with database.mutex, self._reporting(name, database):
            connection = self._current(database, create=False)
            if not connection:
                return []
            try:
                return connection.rows(statement, values)
            except sqlite3.OperationalError as error:
                if not _lacks_table(error):
                    raise
                return []

    def _change(self, name: str, work: Callable[[Statements], T], *, several: bool = False) -> T:
        database = self._database
        with database.mutex, self._reporting(name, database):
            connection = self._current(database, create=True)
            assert connection
            try:
                return connection.write(work, several)
            except sqlite3.OperationalError as error:
                if not _lacks_table(error):
                    raise
            connection.raw.executescript(_MAKE_TABLE)
            tables = [table for (table,) in connection.rows("SELECT name FROM sqlite_master", {})]
            self._notice_other_saver(tables)
            return connection.write(work, several)

    def _current(self, database: _SqliteFile, *, create: bool) -> _SqliteConnection | None:
        """A connection to the file that is there now, unless that has taken the place of the one in use."""
        status = database.look()
        if status and self._file and not os.path.samestat(status, self._file):
            raise StorageError(
                "the file was replaced while it was open, so the new one was not used.",
                where=self._path,
                fix=f"Put the old file back. Or stop every program that uses it, remove {self._path}-wal and -shm "
                "if they are the old file's, and start again.",
            )
        if not status:
            self._file = None
            if not create:
                return None
            check_may_make(self._path)
            _make_folder(os.path.dirname(self._path))
        if not database.connection:
            database.connection = _SqliteConnection(self._path, create=not status)
        self._file = database.connection.file
        return database.connection

    @contextmanager
    def _reporting(self, name: str, database: _SqliteFile | None = None) -> Iterator[None]:
        """Turn the errors of SQLite and of the system into ours. The next use of `database` connects anew."""
        try:
            yield
        except StorageError:
            raise
        except (sqlite3.Error, OSError) as error:
            if database:
                database.close()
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
        return os.path.join(self._lock_folder, check_name(name, self.location).replace("/", "."))

    def _make_lock_folder(self) -> None:
        _make_folder(self._lock_folder)


class _SqliteFile:
    """A process's connection to the file at one path. Use it under `mutex`."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.mutex = new_mutex()
        self.connection: _SqliteConnection | None = None

    def look(self) -> os.stat_result | None:
        """The file that is there now. A connection to another is closed: a save to that one would vanish."""
        status = _status_of(self._path)
        if self.connection and not (status and os.path.samestat(status, self.connection.file)):
            self.close()
        return status

    def close(self) -> None:
        with self.mutex:
            connection = self.connection
            self.connection = None
            if connection:
                connection.close()


class _SqliteConnection:
    """`Statements` on one SQLite file. Until its first write, it leaves the file as it is."""

    def __init__(self, path: str, *, create: bool) -> None:
        uri = f"{Path(path).as_uri()}?mode={'rwc' if create else 'rw'}"
        self.raw = sqlite3.connect(uri, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
        self.file = os.stat(path)
        self._wal = _WriteAheadLog(self.raw, path, self.file)
        self.close = weakref.finalize(self, self._wal.close)
        self.close.atexit = False  # Snapshots are still written at exit.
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
        self._wal.note_write()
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


class _WriteAheadLog:
    """Closes a connection so that its commits stay with their file, also one that was moved away.

    SQLite finds the newest commits by a name, FILE-wal. It would apply them to any file that is put at that path.
    """

    def __init__(self, raw: sqlite3.Connection, path: str, file: os.stat_result) -> None:
        self._raw = raw
        self._path = path
        self._file = file
        self._version_at_write: int | None = None

    def note_write(self) -> None:
        self._version_at_write = self._version()

    def _version(self) -> int:
        """A number that changes when another connection commits."""
        return int(self._raw.execute("PRAGMA data_version").fetchall()[0][0])

    def close(self) -> None:
        with _closing_mutex:
            try:
                status = _status_of(self._path)
                is_moved = not (status and os.path.samestat(status, self._file))
                # A later commit may be the new file's.
                if is_moved and self._version() == self._version_at_write:
                    self._raw.executescript("PRAGMA busy_timeout = 1000; PRAGMA wal_checkpoint(TRUNCATE)")
            except (sqlite3.Error, OSError) as error:
                _logger.warning("The last saves may be only in %s-wal: %s", self._path, error)
            finally:
                self._raw.close()


def _empty_wal(database: Statements) -> bool:
    """Try to empty the write-ahead log. The try is short, since it keeps writers out while it waits for a reader."""
    database.rows(f"PRAGMA busy_timeout = {_CHECKPOINT_SECONDS * 1000:.0f}", {})
    try:
        [(is_busy, _, _)] = database.rows("PRAGMA wal_checkpoint(TRUNCATE)", {})
    finally:
        database.rows(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000:.0f}", {})
    return not is_busy


def _status_of(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except FileNotFoundError:
        return None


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
        if parent != path:  # A drive that is missing is its own parent.
            _make_folder(parent)
        os.makedirs(path, exist_ok=True)
        Disk().sync_folder(parent)


_all: weakref.WeakValueDictionary[str, _SqliteFile] = weakref.WeakValueDictionary()
_all_mutex = new_mutex()
_closing_mutex = new_mutex()
"""Held while a connection closes, which the collector can make one do on any thread."""
_paused = ExitStack()


def _before_fork() -> None:
    """Close every connection, and keep it closed until the fork is over.

    A child that inherits a connection believes that it holds the parent's locks, and can lose writes.
    """
    _all_mutex.acquire()
    for database in list(_all.values()):
        _paused.enter_context(database.mutex)
        database.close()
    _paused.enter_context(_closing_mutex)


def _after_fork() -> None:
    _paused.close()
    _all_mutex.release()


on_fork(before=_before_fork, in_parent=_after_fork, in_child=_after_fork)
