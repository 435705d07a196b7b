"""Connections, made by the thread that needs one.

`psycopg_pool` connects in the background. While a server is down its callers wait for a timeout that does not
name the cause, and afterwards for its next retry. Nor do its threads survive a fork.
"""

from __future__ import annotations

import os
import select
import threading
import time
import weakref
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from .._core.errors import StorageError
from .base import Lock
from .postgres_url import Address
from .sql import Row

SIZE = 8
_STUCK_SECONDS = 1.0
_SLOW_SECONDS = 1.0

# The keepalives free the locks of a worker whose machine vanished. Going by pg_settings skips what a server lacks.
_SET_UP = """
SELECT set_config(name, wanted, false) FROM pg_settings JOIN (VALUES
    ('tcp_keepalives_idle', '10'), ('tcp_keepalives_interval', '5'), ('tcp_keepalives_count', '3'),
    ('tcp_user_timeout', '25000'), ('idle_session_timeout', '0'), ('synchronous_commit', 'on'),
    ('default_transaction_isolation', 'read committed'), ('enable_seqscan', 'off'), ('jit', 'off')
) AS ours (name, wanted) USING (name)
WHERE name <> 'synchronous_commit' OR setting = 'off'"""


class Connection:
    """One session on the server, for one thread at a time."""

    def __init__(self, address: Address) -> None:
        settings: dict[str, Any] = address.settings
        self.raw: psycopg.Connection[Row] = psycopg.connect(autocommit=True, **settings)
        self._finish = weakref.finalize(self, self.raw.close)
        self._finish.atexit = False  # Snapshots are still written at exit.
        _connections.add(self)
        self.cursor = self.raw.cursor(binary=True)
        self.cursor.execute(_SET_UP)

    def ask(self, statement: str, *values: object) -> Any:
        return self.cursor.execute(statement, values).fetchall()[0][0]

    def close(self) -> None:
        self._finish()

    @property
    def is_idle(self) -> bool:
        return self.raw.pgconn.transaction_status == TransactionStatus.IDLE

    def is_fit(self) -> bool:
        """Costs no round trip: a server speaks unasked when it ends a session."""
        if not self.is_idle:
            return False
        if not hasattr(select, "poll"):
            return not select.select([self.raw], [], [], 0)[0]
        poll = select.poll()
        poll.register(self.raw, select.POLLIN)
        return not poll.poll(0)

    def disown(self) -> None:
        """In a forked child: neither end the parent's session, nor keep it and its locks alive."""
        if not self.raw.closed:
            nothing = os.open(os.devnull, os.O_RDWR)
            os.dup2(nothing, self.raw.fileno(), inheritable=False)
            os.close(nothing)
        self.close()


class Pool:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._changed = threading.Condition()
        self._idle: list[Connection] = []
        self._lent = 0
        self._moved_at = 0.0
        self._outage = (0.0, "")

    def connect(self) -> Connection:
        """A connection that is not the pool's."""
        start = time.monotonic()
        until, cause = self._outage
        if start >= until:
            try:
                return Connection(self._address)
            except psycopg.Error as error:
                # The error holds the connection's settings, so ours is raised outside this block.
                cause = cause_of(error)
            if time.monotonic() - start > _SLOW_SECONDS:
                # Closing a store touches many threads, and must not wait for a silent host once for each.
                self._outage = (time.monotonic() + _SLOW_SECONDS, cause)
        raise StorageError(
            f"Cannot connect to {self._address.location}: {cause}\n"
            "What was saved before is intact. Check the server and the URL, then try again."
        )

    def take(self) -> Connection:
        with self._changed:
            # If none comes back for a while, those who have one may be waiting for this thread: make one more.
            while self._lent >= SIZE and (patience := self._moved_at + _STUCK_SECONDS - time.monotonic()) > 0:
                self._changed.wait(patience)
            self._lent += 1
            self._moved_at = time.monotonic()
            while self._idle:
                if (connection := self._idle.pop()).is_fit():
                    return connection
                connection.close()
        try:
            return self.connect()
        except BaseException:
            self.give_back(None)
            raise

    def give_back(self, connection: Connection | None) -> None:
        with self._changed:
            self._lent -= 1
            if connection and connection.is_idle and self._lent + len(self._idle) < SIZE:
                self._idle.append(connection)
            elif connection:
                if connection.raw.broken:
                    self.close()  # What cut one has most likely cut them all.
                connection.close()
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            while self._idle:
                self._idle.pop().close()


def cause_of(error: psycopg.Error) -> str:
    """The server's words, without the detail that may quote stored values."""
    return " ".join((error.diag.message_primary or str(error)).split()).rstrip(".")


_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


def _disown_all() -> None:
    for connection in list(_connections):
        connection.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)


class AdvisoryLocks:
    def __init__(self, pool: Pool) -> None:
        self.start_over(pool)

    def start_over(self, pool: Pool) -> None:
        """A forked child holds none of the locks that it inherited."""
        self._pool = pool
        self._mutex = threading.RLock()
        self._connection: Connection | None = None
        # A session may take its own lock twice, so the server cannot keep our threads apart. A lost lock stays
        # here until it is released, since its holder is still at work.
        self._held: dict[int, AdvisoryLock] = {}

    def try_lock(self, key: int) -> Lock | None:
        with self._mutex:
            if key in self._held:
                return None
            if not (connection := self._connection) or not (connection.is_fit() or self._answers(connection)):
                connection = self._connection = self._pool.connect()
            try:
                if not connection.ask("SELECT pg_try_advisory_lock(%s::bigint)", key):
                    return None
            except BaseException as error:
                # After a refusal the other locks stand. After anything else, nobody knows if this one was taken.
                if not (isinstance(error, psycopg.Error) and connection.is_idle):
                    connection.close()
                raise
            lock = self._held[key] = AdvisoryLock(self, connection, key)
            return lock

    def has(self, key: int) -> bool:
        return key in self._held

    def confirm(self, lock: AdvisoryLock) -> bool:
        with self._mutex:
            return self._held.get(lock.key) is lock and self._answers(lock.connection)

    def release(self, lock: AdvisoryLock) -> None:
        with self._mutex:
            if self._held.get(lock.key) is lock:
                del self._held[lock.key]
                unlock(lock.connection, lock.key)

    def close(self) -> None:
        with self._mutex:
            if self._connection and not self._held:
                self._connection.close()

    def _answers(self, connection: Connection) -> bool:
        """A session has its locks for as long as it lives."""
        try:
            return bool(connection.ask("SELECT true"))
        except psycopg.Error:
            connection.close()
            return False


class AdvisoryLock(Lock):
    def __init__(self, locks: AdvisoryLocks, connection: Connection, key: int) -> None:
        self._advisory_locks, self.connection, self.key = locks, connection, key

    def is_held(self) -> bool:
        return self._advisory_locks.confirm(self)

    def release(self) -> None:
        self._advisory_locks.release(self)


def unlock(connection: Connection, key: int) -> bool:
    """False if the session did not have the lock. If the server does not answer, ending the session frees it."""
    try:
        return bool(connection.ask("SELECT pg_advisory_unlock(%s::bigint)", key))
    except psycopg.Error:
        connection.close()
        return True
    except BaseException:
        connection.close()
        raise
