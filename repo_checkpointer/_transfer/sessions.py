"""Copying conversations in from the file of the Agents SDK's `SQLiteSession`, without the SDK."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from .._codec import Classes, Codec
from .._core.errors import ConflictError, CorruptionError, RepoCheckpointerError, StorageError, UsageError
from .._core.json import Record, now
from .._core.text import count, moment
from .._maintenance.session_state import BRANCH_OF
from .._sessions.logs import is_envelope
from .._sessions.session import StoredSession
from .._store.lease import lease_holder
from .._store.store import Store
from .threads import CopyResult

_STRUCTURE = "message_structure"
"""The table in which `AdvancedSQLiteSession` says which branches have a row."""
_MAIN = "main"
_BY_HAND = "copy it in Python: await RepoSession(session_id).add_items(await old_session.get_items())"


class SourceSession(NamedTuple):
    """A session, or one branch of it, in a table of the source."""

    table: str
    id: str
    branch: str | None

    @property
    def new_id(self) -> str:
        return self.id if self.branch in (None, _MAIN) else f"{self.id}@{self.branch}"


def session_tables(connection: sqlite3.Connection) -> list[str]:
    """The tables that hold items. A program may have named them, so they are known by their columns."""
    query = """
        SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c
        WHERE t.type = 'table' AND t.sql LIKE '%message_data%'
        AND c.name IN ('id', 'session_id', 'message_data', 'created_at') GROUP BY t.name HAVING count(*) = 4
    """
    return [name for (name,) in connection.execute(query)]


def sessions_in(connection: sqlite3.Connection) -> Iterator[SourceSession]:
    """Each session that has items, and each of its branches."""
    query = 'SELECT lower("table") FROM pragma_foreign_key_list(?)'
    branched = {name for (name,) in connection.execute(query, [_STRUCTURE])}
    for table in session_tables(connection):
        branches: dict[str, list[str | None]] = {}
        if table.lower() in branched:
            for session_id, branch in connection.execute(f"SELECT DISTINCT session_id, branch_id FROM {_STRUCTURE}"):
                branches.setdefault(session_id, []).append(branch)
        for (session_id,) in connection.execute(f"SELECT DISTINCT session_id FROM {_quoted(table)}").fetchall():
            yield from (SourceSession(table, session_id, branch) for branch in branches.get(session_id, [None]))


def import_session(connection: sqlite3.Connection, store: Store, source: SourceSession) -> tuple[CopyResult, int]:
    """Copy all that the store lacks of a session, or nothing. Returns how it went, and how many items came.

    A failure of the disk or the database is raised.
    """
    where = f"session {source.new_id!r}"
    try:
        rows = _read(connection, source, where)
        notes = [] if source.id == source.new_id else [f"it is the branch {source.branch!r} of {source.id!r}."]
        if any(is_envelope(item) for item, _ in rows):
            if notes:
                cause = f"it is an encrypted branch, whose key goes with the id {source.id!r}."
                raise UsageError(cause, where=where, fix=f"To keep it, {_BY_HAND}")
            notes.append(
                "its items are still encrypted. Wrap the RepoSession in the same EncryptedSession, and pass that to "
                "the SDK's Runner. RepoSession.run cannot read them."
            )
        added = _write(store, source, rows, where)
    except StorageError:
        raise
    except RepoCheckpointerError as error:
        return CopyResult(source.new_id, error=error), 0
    if added < 0:
        return CopyResult(source.new_id, notes=("it has gone on here, and was left as it is.",)), 0
    return CopyResult(source.new_id, 0, added > 0, tuple(notes) if added else ()), added


def _read(connection: sqlite3.Connection, source: SourceSession, where: str) -> list[tuple[Record, str]]:
    """Its items in order, each with its time. The SDK skips a row that it cannot read, and this refuses it."""
    table = _quoted(source.table)
    columns = f"SELECT m.id, CAST(m.message_data AS BLOB), m.created_at FROM {table} m"
    if source.branch is None:
        rows = connection.execute(f"{columns} WHERE session_id = ? ORDER BY m.id", [source.id])
    else:
        listed = f"SELECT message_id FROM {_STRUCTURE} WHERE session_id = ?1"
        query = f"SELECT count(*) FROM {table} WHERE session_id = ?1 AND id NOT IN ({listed})"
        [(strays,)] = connection.execute(query, [source.id])
        if strays:
            cause = f"no branch has {count(strays, 'row')} of it, so two kinds of session would read it differently."
            raise ConflictError(cause, where=where, fix=f"With the kind that your program uses, {_BY_HAND}")
        query = f"{columns} JOIN {_STRUCTURE} s ON m.id = s.message_id WHERE m.session_id = ? AND s.branch_id = ?"
        rows = connection.execute(f"{query} ORDER BY s.sequence_number", [source.id, source.branch])
    found = []
    for row_id, data, created_at in rows:
        try:
            item = json.loads(data)
        except (RecursionError, TypeError, ValueError):
            item = None
        if type(item) is not dict:
            cause = f"the row with the id {row_id} in the table {source.table} holds no JSON object."
            raise CorruptionError(cause, where=where, fix="Mend or delete that row, then import again.")
        found.append((item, _time(created_at)))
    return found


def _write(store: Store, source: SourceSession, rows: list[tuple[Record, str]], where: str) -> int:
    """Returns how many more items the source had. The log is replaced whole, so a kill leaves it as it was."""
    session_id = source.new_id
    stored = StoredSession(store, session_id, lambda vault: Codec(vault, store.scanner, Classes(standins=True)))
    log = stored.item_log
    with stored.locked() as conversation:
        present = stored.decode_items(0)
        lines = store.storage.read_log(log.name).lines
        is_same = all(repr(here) == repr(item) for here, (item, _) in zip(present, rows, strict=False))
        if is_same and len(present) >= len(rows):
            return len(rows) - len(present)
        is_in_use = stored.run_log.state.start or lease_holder(store.storage, session_id)
        if not is_same or is_in_use or any(line["kind"] == "pop" for _, line in log.parse(lines)):
            fix = f"To replace it, first run: {store.command('delete', session_id)}"
            raise ConflictError("the store has another conversation under this id.", where=where, fix=fix)
        if not conversation.header:
            origin = {} if source.id == session_id else {"metadata": stored.encode(log, {BRANCH_OF: source.id})}
            lines = [log.pack({"kind": "session", "session_id": session_id, **origin, "at": rows[0][1]})[1]]
        length = len(present)
        for at, batch in groupby(rows[length:], key=lambda row: row[1]):
            items = [stored.encode(log, item, "items", index) for index, (item, _) in enumerate(batch, length)]
            lines.append(log.pack({"kind": "items", "items": items, "after": length, "at": at})[1])
            length += len(items)
        log.replace(lines)
        return length - len(present)


def _time(created_at: Any) -> str:
    """SQLite's times are in UTC, and do not say so."""
    then = moment(created_at) if isinstance(created_at, str) else None
    return then.isoformat("T", "milliseconds") if then else now()  # So that it never passes for older than it is.


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
