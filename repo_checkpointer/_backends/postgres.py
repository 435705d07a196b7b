"""A store in PostgreSQL, for workers on many machines. Importing this needs psycopg."""

from __future__ import annotations

import functools
import hashlib
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

import psycopg
from msgspec import Struct
from psycopg import errors

from .._core.errors import StorageError
from .._core.process import reset_after_fork
from .base import ANY, Changed, Cursor, Lock, Stamp, check_name
from .postgres_pool import AdvisoryLock, Pool, pool_for
from .postgres_session import Connection, behind_pooler, cause_of
from .postgres_url import parse_address
from .sql import TABLE, Row, Statements, TableStorage, Values, new_mark

T = TypeVar("T")

_NO_TABLE = (errors.UndefinedTable, errors.InvalidSchemaName)
_OTHER_SESSION = (errors.DuplicatePreparedStatement, errors.InvalidSqlStatementName)
# The trigger gives a new mark to a row that someone edits by hand, so that readers notice.
_MAKE_TABLE = """
CREATE TABLE {table} (
    name text COLLATE "C" NOT NULL, number integer NOT NULL, mark bigint NOT NULL,
    written_at double precision NOT NULL, data bytea NOT NULL,
    PRIMARY KEY (name, number)
);
CREATE OR REPLACE FUNCTION {table}() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN new.mark = random() * 9e18; RETURN new; END';
CREATE TRIGGER edited BEFORE UPDATE OF data ON {table}
    FOR EACH ROW WHEN (new.mark = old.mark) EXECUTE FUNCTION {table}()"""
# A lazy section's writes. Each takes the lock for the length of its own statement, which may have begun before the
# last holder was done. FOR SHARE still sees that the log was replaced, and the primary key that it has grown.
_ADD_LINES = """
INSERT INTO {{table}} (name, number, mark, written_at, data)
SELECT :log, :number + place, :mark, :now, line FROM (VALUES {rows}) AS lines (place, line) WHERE true"""
_REPLACE = "UPDATE {table} SET mark = :mark, written_at = :now, data = :data WHERE name = :name AND mark = :seen"
_ADD_DOCUMENT = (
    "INSERT INTO {table} (name, number, mark, written_at, data) SELECT :name, 0, :mark, :now, :data WHERE true"
)
_IS_AT_END = """
AND EXISTS (
    SELECT FROM {table} WHERE (SELECT pg_advisory_xact_lock(CAST(:key AS bigint))) IS NOT NULL
    AND name = :log AND number = :number AND mark = :last FOR SHARE
)
AND NOT EXISTS (SELECT FROM {table} WHERE name = :log AND number > :number)"""
_HAS_MARK = """
AND (SELECT mark FROM {{table}} WHERE name = :document_{i} AND number = 0) IS NOT DISTINCT FROM :mark_{i}"""
_HELD_KEYS = """
SELECT classid::bigint << 32 | objid::bigint FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 1
AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


class _ThreadState(threading.local):
    """The connection that this thread has borrowed. It holds the thread's locks from `locked`."""

    connection: Connection | None = None
    lazy: _LazyLock | None = None


class _LazyLock(Struct):
    """A lock from `locked_lazily` that has not been taken, with the answers that were given without a look."""

    name: str
    log: tuple[str, Cursor] | None = None
    documents: dict[str, Stamp | None] = {}
    is_unchecked: bool = False
    taken: AbstractContextManager[None] | None = None


class PostgresStorage(TableStorage):
    """The back end for `postgresql://`. Its locks are advisory locks, which the server frees when a session ends."""

    def __init__(self, url: str, environment: Mapping[str, str]) -> None:
        self._address = parse_address(url, environment)
        self.location = self._address.location
        self._schema = self._address.schema
        self._attached: Pool | None = None
        self._hold_nothing()
        reset_after_fork(self, PostgresStorage._hold_nothing)

    def _hold_nothing(self) -> None:
        self._section = _ThreadState()
        self._long_locks: dict[int, None] = {}

    @property
    def _pool(self) -> Pool:
        pool = self._attached
        if pool is None:
            pool = self._attached = pool_for(self._address)
        return pool

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        key = self._key("section", name)
        self.stop_being_lazy()
        # The section's statements use the connection that has the lock, so none outlives it.
        with self._borrowed() as connection:
            connection.sections += 1
            with self._reporting(name, connection):
                try:
                    connection.ask("SELECT pg_advisory_lock(%s::bigint)", key)
                except psycopg.Error:
                    _unlock(connection, key)  # It may have been granted just as the wait was cut short.
                    raise
            try:
                yield
            except (Exception, Changed):
                _unlock(connection, key)
                raise
            if not _unlock(connection, key):
                raise behind_pooler("the session did not keep its lock", self.describe(name))

    @contextmanager
    def locked_lazily(self, name: str) -> Iterator[None]:
        section = self._section
        if section.lazy or section.connection:
            with self.locked(name):
                yield
            return
        lazy = _LazyLock(name)
        try:
            section.lazy = lazy
            yield
            if lazy.is_unchecked:
                self.stop_being_lazy()
        except BaseException as error:
            section.lazy = None
            if lazy.taken:
                lazy.taken.__exit__(type(error), error, error.__traceback__)
            raise
        section.lazy = None
        if lazy.taken:
            lazy.taken.__exit__(None, None, None)

    def is_at_end(self, name: str, at: Cursor) -> bool:
        lazy = self._section.lazy
        if not lazy or lazy.log or not at.lines:
            return False
        lazy.log = name, at
        lazy.is_unchecked = True
        return True

    def has_stamp(self, name: str, stamp: Stamp | None) -> bool:
        lazy = self._section.lazy
        if not (lazy and lazy.log):
            return super().has_stamp(name, stamp)
        lazy.documents[name] = stamp
        lazy.is_unchecked = True
        return True

    def append_all(self, name: str, lines: Sequence[bytes], at: Cursor) -> Cursor:
        lazy = self._section.lazy
        if not (lazy and lines and lazy.log == (name, at)):
            return super().append_all(name, lines, at)
        mark = new_mark()
        values: dict[str, object] = {f"line_{i}": line for i, line in enumerate(lines, 1)}
        rows = ", ".join([f"({i}, :line_{i})" for i in range(1, len(lines) + 1)])
        self._write_if_unchanged(lazy, name, _ADD_LINES.format(rows=rows), values | {"mark": mark})
        lazy.log = name, Cursor(at.lines + len(lines), (mark,))
        return lazy.log[1]

    def write(self, name: str, data: bytes, *, expect: Stamp | None = ANY, sync: bool = True) -> Stamp | None:
        lazy = self._section.lazy
        if not (lazy and name in lazy.documents and lazy.documents[name] == expect):
            return super().write(name, data, expect=expect, sync=sync)
        mark = new_mark()
        values = {"name": name, "data": data, "mark": mark, "seen": expect[-1] if expect else None}
        self._write_if_unchanged(lazy, name, _REPLACE if expect else _ADD_DOCUMENT, values)
        stamp = lazy.documents[name] = (0, mark)
        return stamp

    def _write_if_unchanged(self, lazy: _LazyLock, name: str, statement: str, values: dict[str, object]) -> None:
        """Lock, check the answers, write and unlock, all in one statement."""
        assert lazy.log
        log, at = lazy.log
        values |= {"key": self._key("section", lazy.name), "now": time.time()}
        values |= {"log": log, "number": at.lines, "last": at.mark[0]}
        statement += _IS_AT_END
        for i, (document, stamp) in enumerate(lazy.documents.items()):
            values[f"document_{i}"] = document
            values[f"mark_{i}"] = stamp[-1] if stamp else None
            statement += _HAS_MARK.format(i=i)
        with self._borrowed() as connection, self._reporting(name, connection):
            try:
                changed = _PostgresStatements(connection, self._schema).change(statement, values)
            except (errors.UniqueViolation, *_NO_TABLE):
                changed = 0
        if not changed:
            raise Changed
        lazy.is_unchecked = False

    def stop_being_lazy(self) -> None:
        lazy = self._section.lazy
        if not lazy:
            return
        self._section.lazy = None
        lock = self.locked(lazy.name)
        lock.__enter__()
        lazy.taken = lock
        stamps = lazy.documents | ({lazy.log[0]: self.stamp_at(lazy.log[1])} if lazy.log else {})
        if any(self.stamp(name) != stamp for name, stamp in stamps.items()):
            raise Changed

    def try_lock(self, name: str) -> Lock | None:
        lock = AdvisoryLock(self._pool, self._key("hold", name), self._long_locks)
        with self._reporting(name):
            return lock if lock.take() else None

    def is_locked(self, name: str) -> bool:
        key = self._key("hold", name)
        if key in self._long_locks:
            return True
        with self._connection(name) as connection:
            return bool(connection.ask(f"SELECT %s::bigint IN ({_HELD_KEYS})", key))

    def survey_locks(self) -> Callable[[str], bool]:
        with self._connection("") as connection:
            keys = set(connection.ask(f"SELECT ARRAY({_HELD_KEYS})"))
        return lambda name: self._key("hold", name) in keys

    def close(self) -> None:
        self._pool.close()

    def detach(self) -> None:
        self._attached = None

    def _select(self, name: str, statement: str, values: Values) -> Sequence[Row]:
        with self._connection(name) as connection:
            try:
                return _PostgresStatements(connection, self._schema).rows(statement, values)
            except _NO_TABLE:
                return []

    def _change(self, name: str, work: Callable[[Statements], T], *, several: bool = False) -> T:
        def attempt(connection: Connection) -> T:
            statements = _PostgresStatements(connection, self._schema)
            if not several:
                return work(statements)
            with connection.raw.transaction():
                return work(statements)

        with self._connection(name) as connection:
            try:
                return attempt(connection)
            except _NO_TABLE:
                pass
            self._make_table(connection)
            return attempt(connection)

    def _make_table(self, connection: Connection) -> None:
        """Make the schema and the table, if they are missing, under a lock.

        `IF NOT EXISTS` fails under a race, and needs the right to create even where there is nothing to do.
        """
        schema = self._schema
        with connection.raw.transaction():
            connection.ask("SELECT pg_advisory_xact_lock(%s::bigint)", self._key("make", TABLE))
            if not connection.ask("SELECT count(*) FROM pg_namespace WHERE nspname = %s", schema):
                connection.raw.execute(f'CREATE SCHEMA "{schema}"')
            tables = connection.ask("SELECT ARRAY(SELECT tablename::text FROM pg_tables WHERE schemaname = %s)", schema)
            if TABLE not in tables:
                connection.raw.execute(_spelled(_MAKE_TABLE, schema))
                self._notice_other_saver(tables)

    @contextmanager
    def _connection(self, name: str) -> Iterator[Connection]:
        """A connection for statements about a name."""
        self.stop_being_lazy()
        with self._borrowed() as connection, self._reporting(name, connection):
            yield connection

    @contextmanager
    def _borrowed(self) -> Iterator[Connection]:
        """The connection of this thread's locked section, or else one from the pool."""
        section = self._section
        if section.connection:
            yield section.connection
            return
        pool = self._pool
        connection = pool.take()
        try:
            section.connection = connection
            yield connection
        except BaseException as error:
            # Ctrl-C may have come between a lock and its unlock. Ending the session frees whatever it holds.
            if connection.sections or not isinstance(error, Exception | Changed):
                connection.close()
            raise
        finally:
            section.connection = None
            pool.give_back(connection)

    @contextmanager
    def _reporting(self, name: str, connection: Connection | None = None) -> Iterator[None]:
        """Turn psycopg's errors into ours."""
        handled = sys.exception()
        try:
            yield
        except psycopg.Error as error:
            interrupt = _interrupt_behind(error, handled)
            if interrupt:
                if connection:
                    connection.close()
                raise interrupt from None
            cause = cause_of(error)
            if isinstance(error, _OTHER_SESSION):
                raise behind_pooler(cause, self.describe(name)) from None
            # An error that the server sent has a state.
            is_lost = connection.raw.closed if connection else not error.sqlstate
            if is_lost:
                cause = f"the connection to the server was lost ({cause})"
                fix = "Resume when the server is back: the saver reconnects by itself."
            elif isinstance(error, errors.InsufficientPrivilege):
                fix = f"Grant this user the schema {self._schema}, or name another in the URL with ?schema=NAME."
            else:
                fix = "Mend the cause on the server, then try again."
            raise StorageError(
                f"{cause}. What was saved before is intact.", where=self.describe(name), fix=fix
            ) from None

    def _key(self, kind: str, name: str) -> int:
        """The number of an advisory lock. Those belong to the whole database, so the schema is part of it."""
        text = f"{TABLE}:{self._schema}:{kind}:{check_name(name, self.location)}"
        return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) >> 1


class _PostgresStatements:
    """`Statements` on one session, for the table in one schema."""

    def __init__(self, connection: Connection, schema: str) -> None:
        self._cursor = connection.cursor
        self._schema = schema

    def rows(self, statement: str, values: Values) -> Sequence[Row]:
        return self._cursor.execute(_spelled(statement, self._schema), values).fetchall()

    def change(self, statement: str, values: Values) -> int:
        return self._cursor.execute(_spelled(statement, self._schema), values).rowcount

    def change_many(self, statement: str, values: Iterable[Values]) -> None:
        self._cursor.executemany(_spelled(statement, self._schema), values)


@functools.lru_cache(maxsize=256)
def _spelled(statement: str, schema: str) -> str:
    """A statement in PostgreSQL's words, with its parameters as psycopg wants them."""
    return re.sub(r":(\w+)", r"%(\1)s", statement).format(table=f'"{schema}".{TABLE}', data="data", find="strpos")


def _interrupt_behind(error: BaseException, handled: BaseException | None) -> BaseException | None:
    """The Ctrl-C after which psycopg failed to tidy up, if any. `handled` and all before it are the caller's."""
    earlier = error.__context__
    while earlier is not handled and isinstance(earlier, Exception):
        earlier = earlier.__context__
    return None if earlier is handled else earlier


def _unlock(connection: Connection, key: int) -> bool:
    """Free a lock, and tell whether the session had it. If the server does not answer, ending the session frees it."""
    try:
        was_held = bool(connection.ask("SELECT pg_advisory_unlock(%s::bigint)", key))
    except psycopg.Error:
        connection.close()
        was_held = True
    connection.sections -= 1
    return was_held
