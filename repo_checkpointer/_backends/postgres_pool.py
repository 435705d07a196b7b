"""Sessions on a PostgreSQL server: a pool for statements, and one more session that holds the long locks.

The pool is our own, and a connection is made by the thread that needs it. `psycopg_pool` connects in the background.
While a server is down its callers wait for a timeout that does not name the cause, and afterwards for its next retry.
Nor do its threads survive a fork.
"""

from __future__ import annotations

import os
import select
import threading
import time
import weakref
from typing import Any, NamedTuple

import psycopg
from psycopg.pq import TransactionStatus

from .._core.errors import StorageError
from .._core.process import on_fork
from .base import Lock
from .postgres_url import Address
from .sql import Row

SIZE = 8
_STUCK_SECONDS = 1.0
"""How long a thread waits at a full pool that lends nothing, before it makes one connection more."""
_SLOW_SECONDS = 1.0
"""A failure to connect that took this long is given as the answer for as long again."""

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
        """Run a query that gives one value."""
        return self.cursor.execute(statement, values).fetchall()[0][0]

    def close(self) -> None:
        self._finish()

    @property
    def is_idle(self) -> bool:
        """Whether the session is open, with no statement or transaction under way."""
        return self.raw.pgconn.transaction_status == TransactionStatus.IDLE

    def is_fit(self) -> bool:
        """Whether the session can be used again. It takes no round trip: a server speaks unasked when it ends one."""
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


class _Outage(NamedTuple):
    """Why the last try to connect failed, and the monotonic time until which there is no other."""

    until: float = 0.0
    cause: str = ""


class Pool:
    """Lends connections to threads. It has `SIZE` at most, unless keeping to that could be a deadlock."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._changed = threading.Condition()
        self._idle: list[Connection] = []
        self._lent = 0
        self._last_lent_at = 0.0
        self._outage = _Outage()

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
                self._outage = _Outage(time.monotonic() + _SLOW_SECONDS, cause)
        raise StorageError(
            f"Cannot connect to {self._address.location}: {cause}\nWhat was saved before is intact.",
            where=self._address.location,
            fix="Check the server and the URL, then try again.",
        )

    def take(self) -> Connection:
        """Borrow a connection, which must go to `give_back`."""
        with self._changed:
            # If none comes back for a while, those who have one may be waiting for this thread: make one more.
            while self._lent >= SIZE and (patience := self._last_lent_at + _STUCK_SECONDS - time.monotonic()) > 0:
                self._changed.wait(patience)
            self._lent += 1
            self._last_lent_at = time.monotonic()
            while self._idle:
                connection = self._idle.pop()
                if connection.is_fit():
                    return connection
                connection.close()
        try:
            return self.connect()
        except BaseException:
            self.give_back(None)
            raise

    def give_back(self, connection: Connection | None) -> None:
        """End a loan. `None` ends one for which no connection could be made."""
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
        """Close the connections that are not lent."""
        with self._changed:
            while self._idle:
                self._idle.pop().close()


class AdvisoryLocks:
    """The long locks of one storage. They all share one session, so that hundreds need no more than one does."""

    def __init__(self, pool: Pool) -> None:
        self.start_over(pool)

    def start_over(self, pool: Pool) -> None:
        """Forget every lock. A forked child holds none of those that it inherited."""
        self._pool = pool
        self._mutex = threading.RLock()
        self._connection: Connection | None = None
        # A session may take its own lock twice, so the server cannot keep our threads apart. A lost lock stays
        # here until it is released, since its holder is still at work.
        self._held: dict[int, AdvisoryLock] = {}

    def try_lock(self, key: int) -> Lock | None:
        """Take a lock, or return `None` if this process or another holds it."""
        with self._mutex:
            if key in self._held:
                return None
            connection = self._live_connection()
            try:
                if not connection.ask("SELECT pg_try_advisory_lock(%s::bigint)", key):
                    return None
            except BaseException as error:
                # After a refusal the other locks stand. After anything else, nobody knows if this one was taken.
                was_refused = isinstance(error, psycopg.Error) and connection.is_idle
                if not was_refused:
                    connection.close()
                raise
            lock = self._held[key] = AdvisoryLock(self, connection, key)
            return lock

    def has(self, key: int) -> bool:
        """Whether a lock was taken here and not yet released, even if it was lost since."""
        return key in self._held

    def confirm(self, lock: AdvisoryLock) -> bool:
        """Ask the server whether a lock still stands."""
        with self._mutex:
            return self._held.get(lock.key) is lock and self._answers(lock.connection)

    def release(self, lock: AdvisoryLock) -> None:
        with self._mutex:
            if self._held.get(lock.key) is lock:
                del self._held[lock.key]
                unlock(lock.connection, lock.key)

    def close(self) -> None:
        """End the session, unless it holds a lock."""
        with self._mutex:
            if self._connection and not self._held:
                self._connection.close()

    def _live_connection(self) -> Connection:
        connection = self._connection
        if not connection or not (connection.is_fit() or self._answers(connection)):
            connection = self._connection = self._pool.connect()
        return connection

    def _answers(self, connection: Connection) -> bool:
        """Whether a session lives. It has its locks for as long as it does."""
        try:
            return bool(connection.ask("SELECT true"))
        except psycopg.Error:
            connection.close()
            return False


class AdvisoryLock(Lock):
    """One long lock, and the session that took it."""

    def __init__(self, locks: AdvisoryLocks, connection: Connection, key: int) -> None:
        self._advisory_locks = locks
        self.connection = connection
        self.key = key

    def is_held(self) -> bool:
        return self._advisory_locks.confirm(self)

    def release(self) -> None:
        self._advisory_locks.release(self)


def unlock(connection: Connection, key: int) -> bool:
    """Free a lock, and tell whether the session had it. If the server does not answer, ending the session frees it."""
    try:
        return bool(connection.ask("SELECT pg_advisory_unlock(%s::bigint)", key))
    except psycopg.Error:
        connection.close()
        return True
    except BaseException:
        connection.close()
        raise


def cause_of(error: psycopg.Error) -> str:
    """The server's words, without the detail that may quote stored values."""
    return " ".join((error.diag.message_primary or str(error)).split()).rstrip(".")


_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


def _disown_all() -> None:
    for connection in list(_connections):
        connection.disown()


on_fork(in_child=_disown_all)
