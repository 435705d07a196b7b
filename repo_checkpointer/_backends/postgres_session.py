"""One session on a PostgreSQL server, and the proof that it is our own and not shared by a pooler."""

from __future__ import annotations

import os
import select
import weakref
from contextlib import closing
from typing import Any

import psycopg
from psycopg.pq import ExecStatus, TransactionStatus

from .._core.errors import StorageError
from .._core.process import reset_after_fork
from .postgres_url import Address
from .sql import Row

_POOLER_SECONDS = 1.0
"""How long a pooler may take to give a session that we can do without."""
_POOLER_ROUNDS = 3
_WHICH_SESSION = "SELECT pg_backend_pid()"

# The keepalives free the locks of a worker whose machine vanished. Going by pg_settings skips what a server lacks.
_SET_UP = """
SELECT set_config(name, wanted, false) FROM pg_settings JOIN (VALUES
    ('tcp_keepalives_idle', '10'), ('tcp_keepalives_interval', '5'), ('tcp_keepalives_count', '3'),
    ('tcp_user_timeout', '25000'), ('idle_session_timeout', '0'), ('synchronous_commit', 'on'),
    ('default_transaction_isolation', 'read committed'), ('enable_seqscan', 'off'), ('jit', 'off')
) AS ours (name, wanted) USING (name)
WHERE name <> 'synchronous_commit' OR setting = 'off'"""


class Connection:
    """One session on the server, for one thread at a time. It ends when it is dropped."""

    def __init__(self, address: Address) -> None:
        self._address = address
        settings: dict[str, Any] = address.settings
        self.raw: psycopg.Connection[Row] = psycopg.connect(autocommit=True, **settings)
        self._process = os.getpid()
        self._finish = weakref.finalize(self, _end, self.raw, self._process)
        self._finish.atexit = False  # Snapshots are still written at exit.
        reset_after_fork(self, Connection.close)
        self.cursor = self.raw.cursor(binary=True)
        self.sections = 0
        """How many locks of sections it may hold."""
        self.long_locks: dict[int, None] = {}
        """The keys of those that it holds. A session may take its own lock twice, so the server cannot tell us."""

    def set_up(self, *, is_first: bool) -> None:
        """Make the session ready. The first to an address is also checked for a pooler in transaction mode."""
        session = self._session(None if is_first else _POOLER_SECONDS)
        if session is None:
            raise psycopg.OperationalError("the pooler has no free session")
        # A pooler makes up the number that it gives at the login. Settings must not reach its other clients.
        if is_first and session != self.raw.info.backend_pid and self._is_shared(session):
            raise behind_pooler("its connections share their sessions", self._address.database)
        self.cursor.execute(_SET_UP)

    def ask(self, statement: str, *values: object) -> Any:
        """Run a query that gives one value."""
        return self.cursor.execute(statement, values).fetchall()[0][0]

    def ask_whole(self, statement: str) -> bool:
        """Run a quick query that gives yes or no. It is one call into libpq, so Ctrl-C cannot spoil the session."""
        result = self.raw.pgconn.exec_(statement.encode())
        if result.status != ExecStatus.TUPLES_OK:
            raise psycopg.errors.error_from_result(result)
        return result.get_value(0, 0) == b"t"

    def answers(self) -> bool:
        """Whether the session lives. It has its locks for as long as it does."""
        try:
            return self.ask_whole("SELECT true")
        except psycopg.Error:
            self.close()
            return False

    def close(self) -> None:
        self._finish()

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked child, and the session its parent's."""
        return self._process != os.getpid()

    @property
    def is_idle(self) -> bool:
        """Whether the session is open, with no statement or transaction under way."""
        return self.raw.pgconn.transaction_status == TransactionStatus.IDLE

    def is_fit(self) -> bool:
        """Whether the session can be used again. It takes no round trip: a server speaks unasked when it ends one."""
        return self.is_idle and not self._has_input(0)

    def _has_input(self, seconds: float) -> bool:
        if not hasattr(select, "poll"):
            return bool(select.select([self.raw], [], [], seconds)[0])
        poll = select.poll()
        poll.register(self.raw, select.POLLIN)
        return bool(poll.poll(seconds * 1000))

    def _session(self, seconds: float | None) -> int | None:
        """The number of the session that serves this connection, or `None` if that took too long. Then discard it."""
        if seconds is None:
            return int(self.raw.execute(_WHICH_SESSION, prepare=False).fetchall()[0][0])
        pgconn = self.raw.pgconn
        pgconn.send_query(_WHICH_SESSION.encode())
        while pgconn.is_busy():
            if not self._has_input(seconds):
                return None
            pgconn.consume_input()
        result, *_ = iter(pgconn.get_result, None)
        if result.status != ExecStatus.TUPLES_OK:
            raise psycopg.errors.error_from_result(result)
        return int(result.get_value(0, 0) or 0)

    def _is_shared(self, session: int) -> bool:
        """Whether a second connection is given this one's session, or this one is given another."""
        try:
            with closing(Connection(self._address)) as other:
                for _ in range(_POOLER_ROUNDS):
                    others = other._session(_POOLER_SECONDS)
                    if others is None:
                        return False  # It would have been given ours, which is idle.
                    if others == session or self._session(None) != session:
                        return True
        except psycopg.OperationalError:
            return False  # There is no room for a second. Each locked section still checks that it kept its lock.
        return False


def _end(raw: psycopg.Connection[Row], process: int) -> None:
    """Close a connection. A forked child must neither end its parent's session, nor keep it and its locks alive."""
    if process != os.getpid() and not raw.closed:
        nothing = os.open(os.devnull, os.O_RDWR)
        os.dup2(nothing, raw.fileno(), inheritable=False)
        os.close(nothing)
    raw.close()


def behind_pooler(sign: str, where: str) -> StorageError:
    """The error for a sign that statements do not stay on one session."""
    return StorageError(
        f"{sign}, as happens behind a pooler in transaction mode, such as PgBouncer. Locks do not hold there.",
        where=where,
        fix="Connect to the server itself, or use the pooler's session mode.",
    )


def cause_of(error: psycopg.Error) -> str:
    """The server's words, without the detail that may quote stored values."""
    return " ".join((error.diag.message_primary or str(error)).split()).rstrip(".")
