"""A process's connections to one PostgreSQL address: a pool for statements, and one more for the long locks.

The pool is our own, and a connection is made by the thread that needs it. `psycopg_pool` connects in the background.
While a server is down its callers wait for a timeout that does not name the cause, and afterwards for its next retry.
Nor do its threads survive a fork.
"""

from __future__ import annotations

import re
import sys
import time
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple
from weakref import WeakValueDictionary, ref

import psycopg

from .._core.errors import StorageError
from .._core.process import new_mutex, on_fork, pauses, reset_after_fork
from .base import Lock
from .postgres_session import Connection, cause_of
from .postgres_url import Address

SIZE = 8
_STUCK_SECONDS = 1.0
"""How long a full pool may lend nothing, before it makes one connection more."""
_REFUSED_SECONDS = 5.0
"""How long a pool makes do with what it has, after the server has refused it more."""
_STARVED_SECONDS = 30.0
"""How long such a pool may lend nothing, before those who wait get that refusal."""
_SLOW_SECONDS = 1.0
"""A failure to connect that took this long is given as the answer for as long again."""
_FULL_SECONDS = 2.0
"""How long to try a full server for a connection that we cannot do without. One that was just closed still counts."""
_IS_FULL = re.compile("too many (?:clients|connections)|connection slots|no more connections")
_SECONDS_BETWEEN_LOOKS = 0.05
_TRIES_BESIDE_FORKS = 3

_pools: WeakValueDictionary[object, Pool] = WeakValueDictionary()
_pools_mutex = new_mutex()
_forks = 0


def pool_for(address: Address) -> Pool:
    """The pool that all users of an address share.

    LangGraph leaves a run's saver to the cycle collector, so one that is dropped must have no connection of its own.
    """
    with _pools_mutex:
        return _pools.setdefault((address.pool_size, *sorted(address.settings.items())), Pool(address))


class _Outage(NamedTuple):
    """Why the last try to connect failed, and the monotonic time until which there is no other."""

    until: float = 0.0
    cause: str = ""


class Pool:
    """Lends connections to threads. It keeps to its size, unless that could be a deadlock.

    It counts no loans, which Ctrl-C could leave wrong: a connection that is closed or dropped makes room.
    """

    def __init__(self, address: Address) -> None:
        self._address = address
        self._size = address.pool_size or SIZE
        self._growing = new_mutex()
        self.lock_mutex = new_mutex()
        """For any use of `lock_session`."""
        self._last_lent_at = 0.0
        self._refused_until = 0.0
        self._outage = _Outage()
        self._start_empty()
        reset_after_fork(self, Pool._start_empty)

    def _start_empty(self) -> None:
        self._idle: SimpleQueue[Connection] = SimpleQueue()
        self._made: list[ref[Connection]] = []
        self._lock_session: Connection | None = None

    def take(self) -> Connection:
        """Borrow a connection, for `give_back` or to be closed."""
        asked_at = time.monotonic()
        connection = self._take_idle(0)
        while not connection:
            connection = self._grow(asked_at) or self._take_idle(_SECONDS_BETWEEN_LOOKS)
        self._last_lent_at = time.monotonic()
        return connection

    def give_back(self, connection: Connection) -> None:
        """End a loan."""
        if connection.is_idle and self._count() <= self._size:
            self._idle.put(connection)
            return
        if connection.raw.broken:
            self._close_idle()  # What cut one has most likely cut them all.
        connection.close()

    def lock_session(self, *, is_needed: bool = True) -> Connection:
        """The session that holds all long locks, so that hundreds need no more than one does."""
        with self.lock_mutex:
            connection = self._lock_session
            if not connection or not (connection.is_fit() or connection.answers()):
                connection = self._lock_session = self._connect(is_needed)
            return connection

    def close(self) -> None:
        """Close the connections that are not lent and hold no lock."""
        self._close_idle()
        with self.lock_mutex:
            if self._lock_session and not self._lock_session.long_locks:
                self._lock_session.close()

    def _close_idle(self) -> None:
        with suppress(Empty):
            while True:
                self._idle.get_nowait().close()

    def _take_idle(self, seconds: float) -> Connection | None:
        with suppress(Empty):
            while not (connection := self._idle.get(timeout=seconds)).is_fit():
                connection.close()
            return connection
        return None

    def _count(self) -> int:
        """How many connections are idle or lent."""
        return sum(map(_is_open, self._made))

    def _may_grow(self) -> bool:
        count, now = self._count(), time.monotonic()
        # If none comes back for a while, those who have one may be waiting for this thread.
        is_stuck = now - self._last_lent_at > _STUCK_SECONDS
        return not count or (now >= self._refused_until and (count < self._size or is_stuck))

    def _grow(self, asked_at: float) -> Connection | None:
        """One more connection, or `None` if the caller is to wait for one that is lent."""
        if not self._may_grow():
            return None
        with self._growing:
            if not self._idle.empty() or not self._may_grow():
                return None
            try:
                # This first: calls need it while they have a loan, so loans must not use up what the server allows.
                if self._count():
                    self.lock_session(is_needed=False)
                connection = self._connect(is_needed=not self._count())
            except StorageError:
                # Whatever the cause, which may be in any language. If the server is down, the lent ones break too.
                now = time.monotonic()
                if not self._count() or now - max(asked_at, self._last_lent_at) > _STARVED_SECONDS:
                    raise
                self._refused_until = now + _REFUSED_SECONDS
                return None
            self._made = [*filter(_is_open, self._made), ref(connection)]
            self._last_lent_at = time.monotonic()
            return connection

    def _connect(self, is_needed: bool) -> Connection:
        deadline = time.monotonic() + (_FULL_SECONDS if is_needed else 0)
        until, cause = self._outage
        for pause in pauses(0.01, 0.5):
            start = time.monotonic()
            if start < until:
                break
            try:
                return self._new_session()
            except psycopg.Error as error:
                # The error holds the connection's settings, so ours is raised outside this block.
                cause = cause_of(error)
            if time.monotonic() - start > _SLOW_SECONDS:
                # Closing a store touches many threads, and must not wait for a silent host once for each.
                self._outage = _Outage(time.monotonic() + _SLOW_SECONDS, cause)
            if time.monotonic() >= deadline or not _IS_FULL.search(cause):
                break
            time.sleep(pause)
        advice = " Smaller pools leave room for more workers: add ?pool_size=N." if _IS_FULL.search(cause) else ""
        raise StorageError(
            f"Cannot connect to {self._address.database}: {cause}\nWhat was saved before is intact.",
            where=self._address.database,
            fix=f"Check the server and the URL, then try again.{advice}",
        )

    def _new_session(self) -> Connection:
        # A child that is forked meanwhile cannot know the socket, and would keep its locks past this process's death.
        for _ in range(_TRIES_BESIDE_FORKS):
            forks = _forks
            connection = Connection(self._address)
            if forks == _forks:
                break
        connection.set_up(is_first=not self._count())
        return connection


def _is_open(made: ref[Connection]) -> bool:
    connection = made()
    return connection is not None and not connection.raw.closed


class AdvisoryLock(Lock):
    """One long lock, on a pool's lock session.

    `held` has the keys that its storage holds. A lost lock stays there until it is released, since its holder is
    still at work.
    """

    _session: Connection | None = None

    def __init__(self, pool: Pool, key: int, held: dict[int, None]) -> None:
        self._pool = pool
        self._key = key
        self._held = held

    def take(self) -> bool:
        """Take the lock. False if this process or another holds it."""
        key = self._key
        with self._pool.lock_mutex:
            if key in self._held:
                return False
            session = self._pool.lock_session()
            if key in session.long_locks:
                return False
            # Before the server is asked, so that `release` frees the lock whatever cuts this short.
            self._session = session
            self._held[key] = session.long_locks[key] = None
            try:
                if session.ask_whole(f"SELECT pg_try_advisory_lock({key})"):
                    return True
            except psycopg.Error:
                self.release()  # Now, since the error keeps this object for as long as the program keeps the error.
                raise
            self._forget(session)
            return False

    def is_held(self) -> bool:
        with self._pool.lock_mutex:
            return self._session is not None and self._session.answers()

    def release(self) -> None:
        session = self._session
        if not session or session.is_inherited:
            return
        with self._pool.lock_mutex:
            if self._session:
                try:
                    session.ask_whole(f"SELECT pg_advisory_unlock({self._key})")
                except psycopg.Error:
                    session.close()  # That frees it too.
                self._forget(session)

    def _forget(self, session: Connection) -> None:
        # No call here, so Ctrl-C cannot come between these.
        self._session = None
        del self._held[self._key], session.long_locks[self._key]

    def __del__(self) -> None:
        if self._session and not sys.is_finalizing():
            self.release()


def _count_fork() -> None:
    global _forks
    _forks += 1


on_fork(in_parent=_count_fork, in_child=_count_fork)
