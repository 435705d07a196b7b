"""Locks that are held for long: leases and running calls. There may be hundreds, so they share one connection."""

from __future__ import annotations

import threading

import psycopg

from ..base import Lock
from .connections import Connection, Pool


class Keeper:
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
    def __init__(self, keeper: Keeper, connection: Connection, key: int) -> None:
        self._keeper, self.connection, self.key = keeper, connection, key

    def is_held(self) -> bool:
        return self._keeper.confirm(self)

    def release(self) -> None:
        self._keeper.release(self)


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
