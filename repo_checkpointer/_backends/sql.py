"""A store as one SQL table: what SQLite and PostgreSQL share.

A document is the row number 0 of its name, and a log has a row for each line. Every row gets a random `mark`
when it is written. A cursor or a stamp holds the last row's, so it notices a log that was replaced, deleted
and made again, or rolled back to a backup.
"""

from __future__ import annotations

import logging
import os
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, TypeAlias, TypeVar

from .._core.errors import ConflictError, command
from .base import ANY, LOG_START, Chunk, Cursor, Stamp, Storage, check_name, is_from_desktop

T = TypeVar("T")
Row: TypeAlias = tuple[Any, ...]
Values: TypeAlias = Mapping[str, object]

TABLE = "repo_checkpointer"

_MARK_BYTES = 8

_logger = logging.getLogger("repo_checkpointer")

# In these, {table}, {data} and {find} are the back end's words for the table, a row's bytes, and `str.find() + 1`.
# The row `:number` itself comes without its bytes: it is there so that its mark can be compared with a cursor's.
_ROWS_AFTER = """
SELECT number, mark, CASE WHEN number > :number THEN {data} END FROM {table}
WHERE name = :name AND number >= :number ORDER BY number"""
_NEXT_LINE = "SELECT number, {data} FROM {table} WHERE name = :name AND number > :number ORDER BY number LIMIT 1"
_LAST_ROW = "SELECT number, mark, written_at FROM {table} WHERE name = :name ORDER BY number DESC LIMIT 1"
_INSERT = "INSERT INTO {table} (name, number, mark, written_at, data) "
_ADD = _INSERT + "VALUES (:name, :number, :mark, :now, :data) ON CONFLICT DO NOTHING"
# Adds nothing unless the row before it still has the mark that the writer has seen.
_ADD_AFTER = f"""{_INSERT}
SELECT name, number + 1, :mark, :now, :data FROM {{table}} WHERE name = :name AND number = :number AND mark = :seen
ON CONFLICT DO NOTHING"""
_CHANGE = "SET mark = :mark, written_at = :now, data = :data"
_PUT = f"{_INSERT} VALUES (:name, 0, :mark, :now, :data) ON CONFLICT (name, number) DO UPDATE {_CHANGE}"
_PUT_IF = f"UPDATE {{table}} {_CHANGE} WHERE name = :name AND number = :number AND mark = :seen"
_DELETE_LINES = "DELETE FROM {table} WHERE name = :name AND number > 0"
_DELETE = "DELETE FROM {table} WHERE name = :name OR (name >= :start AND name < :end)"
# A line counts one byte more, for the newline that it would have in a file.
_SIZES_AND_STAMPS = """
SELECT t.name, whole.size, t.number, t.mark FROM (
    SELECT name, max(number) AS last, sum(length({data})) + count(nullif(number, 0)) AS size FROM {table}
    WHERE name >= :start AND name < :end GROUP BY name
) whole JOIN {table} t ON t.name = whole.name AND t.number = whole.last"""
# One look into the index for each child: after a folder it jumps to "folder0", since "0" follows "/".
_ONE_NAME_PER_CHILD = """
WITH RECURSIVE found (name) AS (
    SELECT min(name) FROM {table} WHERE name >= :start AND name < :end
    UNION ALL
    SELECT (
        SELECT min(t.name) FROM {table} t WHERE t.name < :end AND t.name >= CASE {find}(substr(found.name, :skip), '/')
            WHEN 0 THEN found.name || :least
            ELSE substr(found.name, 1, :skip + {find}(substr(found.name, :skip), '/') - 2) || '0'
        END
    ) FROM found WHERE found.name IS NOT NULL
)
SELECT name FROM found WHERE name IS NOT NULL"""


class Statements(Protocol):
    """A connection that runs the statements above in its own dialect. Parameters are written `:name`."""

    def rows(self, statement: str, values: Values) -> Sequence[Row]:
        """Run a query."""

    def change(self, statement: str, values: Values) -> int:
        """Run a statement, and return how many rows it changed."""

    def change_many(self, statement: str, values: Iterable[Values]) -> None:
        """Run a statement once for each set of values."""


class TableStorage(Storage):
    """Logs and documents as rows. A subclass adds `_select`, `_change` and the locks."""

    @abstractmethod
    def _select(self, name: str, statement: str, values: Values) -> Sequence[Row]:
        """Run a query. It gives no rows if there is no table. `name` is for messages."""

    @abstractmethod
    def _change(self, name: str, work: Callable[[Statements], T], *, several: bool = False) -> T:
        """Do `work` durably, and make the table if need be. `several` statements need a transaction."""

    def describe(self, name: str) -> str:
        return f"{self.location}#{name}" if name else self.location

    def read_log(self, name: str, after: Cursor = LOG_START, *, recheck: bool = False) -> Chunk:
        rows = self._select(name, _ROWS_AFTER, self._at(name, after.lines))
        was_replaced = after.lines and _stamp_in(rows) != (after.lines, *after.mark)
        if was_replaced:
            return self.read_log(name)
        if not rows:
            return Chunk([], 1, LOG_START)
        last_number, last_mark, _ = rows[-1]
        cursor = Cursor(last_number, (last_mark,)) if last_number else LOG_START
        return Chunk(_lines(rows, after.lines), after.lines + 1, cursor)

    def first_line(self, name: str) -> bytes | None:
        number = 0
        while rows := self._select(name, _NEXT_LINE, self._at(name, number)):
            number, line = rows[0]
            if line.strip():
                return bytes(line.strip())
        return None

    def append_all(self, name: str, lines: Sequence[bytes], at: Cursor) -> Cursor:
        def add(database: Statements) -> Cursor:
            end = at
            for line in lines:
                if end.lines:
                    statement = _ADD_AFTER
                    row = self._row(name, end.lines, line, seen=end.mark[0])
                else:
                    statement = _ADD
                    row = self._row(name, 1, line)
                if not database.change(statement, row):
                    where = self.describe(name)
                    raise ConflictError(f"{where} was changed during a save.", where=where, fix="Run again.")
                end = Cursor(end.lines + 1, (row["mark"],))
            return end

        return self._change(name, add, several=len(lines) > 1)

    def write_log(self, name: str, lines: Iterable[bytes]) -> None:
        self._write_lines(name, list(lines), ANY)

    def read(self, name: str) -> bytes | None:
        rows = self._select(name, _ROWS_AFTER, self._at(name, -1))
        if not rows:
            return None
        if _is_log(name):
            return b"".join(line + b"\n" for line in _lines(rows, 0))
        _, _, data = rows[0]
        return bytes(data)

    def stamp(self, name: str) -> Stamp | None:
        return _stamp_in(self._select(name, _LAST_ROW, self._at(name)))

    def stamp_at(self, at: Cursor) -> Stamp | None:
        return (at.lines, *at.mark) if at.lines else None

    def modified(self, name: str) -> float | None:
        rows = self._select(name, _LAST_ROW, self._at(name))
        if not rows:
            return None
        _, _, written_at = rows[0]
        return float(written_at)

    def write(self, name: str, data: bytes, *, expect: Stamp | None = ANY, sync: bool = True) -> Stamp | None:
        if _is_log(name):
            lines = data.removesuffix(b"\n").split(b"\n") if data else []
            return self._write_lines(name, lines, expect)
        row = self._row(name, 0, data)
        if expect is ANY:
            statement = _PUT
        elif expect is None:
            statement = _ADD
        else:
            statement = _PUT_IF
            row["seen"] = expect[-1] if expect else None
        changed = self._change(name, lambda database: database.change(statement, row))
        return (0, row["mark"]) if changed else None

    def delete(self, name: str) -> None:
        values = self._at(name) | self._below(name)
        # Looking first keeps this from making a store.
        if self.stamp(name) or self.children(name):
            self._change(name, lambda database: database.change(_DELETE, values))

    def children(self, folder: str) -> list[str]:
        below = self._below(folder)
        skip = len(below["start"])
        rows = self._select(folder, _ONE_NAME_PER_CHILD, {**below, "skip": skip + 1, "least": "\x01"})
        return sorted({name[skip:].partition("/")[0] for (name,) in rows if not _is_in_desktop_file(name[skip:], 1)})

    def walk(self, folder: str) -> Iterator[tuple[str, int]]:
        found = self.survey(folder)
        for name in sorted(found, key=lambda name: name.split("/")):
            yield name, found[name][0]

    def survey(self, folder: str) -> dict[str, tuple[int, Stamp]]:
        rows = self._select(folder, _SIZES_AND_STAMPS, self._below(folder))
        return {name: (int(size), (number, mark)) for name, size, number, mark in rows if not _is_in_desktop_file(name)}

    def _notice_other_saver(self, tables: Sequence[str]) -> None:
        """Warn of another saver's tables: someone who only swapped the class expects their threads to go on."""
        if "checkpoints" in tables:
            _logger.warning(
                "A new store was made in %s, beside the tables of another checkpointer. Its threads are not in the "
                "store until you copy them: %s",
                self.location,
                command("--store", self.location, "import", "SOURCE"),
            )

    def _write_lines(self, name: str, lines: Sequence[bytes], expect: Stamp | None) -> Stamp | None:
        """Replace a log, as `write` does a document."""
        # An empty row 0 makes racing writers take turns, and lets a log without lines exist.
        rows = [self._row(name, number, line) for number, line in enumerate([b"", *lines])]

        def replace(database: Statements) -> Stamp | None:
            if expect is not ANY and _stamp_in(database.rows(_LAST_ROW, rows[0])) != expect:
                return None
            database.change(_PUT, rows[0])
            database.change(_DELETE_LINES, rows[0])
            database.change_many(_ADD, rows[1:])
            return len(lines), rows[-1]["mark"]

        return self._change(name, replace, several=True)

    def _at(self, name: str, number: int = 0) -> dict[str, Any]:
        """The parameters that name a row."""
        return {"name": check_name(name, self.location), "number": number}

    def _row(self, name: str, number: int, data: bytes, seen: object = None) -> dict[str, Any]:
        """The parameters that write a row, with a new mark."""
        return self._at(name, number) | {"mark": new_mark(), "now": time.time(), "data": data, "seen": seen}

    def _below(self, folder: str) -> dict[str, str]:
        """The range of the names below a folder."""
        if not folder:
            return {"start": "", "end": "\x7f"}
        return {"start": f"{check_name(folder, self.location)}/", "end": f"{folder}0"}


def new_mark() -> int:
    return int.from_bytes(os.urandom(_MARK_BYTES)) >> 1  # The column is signed.


def _is_in_desktop_file(name: str, depth: int | None = None) -> bool:
    """Whether one of a name's first parts is from Finder or Explorer. Format 1's `move` copied some of those."""
    parts = name.split("/")
    return any(is_from_desktop(part, partial(bool, parts[i + 1 :])) for i, part in enumerate(parts[:depth]))


def _is_log(name: str) -> bool:
    return name.endswith(".jsonl")


def _stamp_in(rows: Sequence[Row]) -> Stamp | None:
    """The number and the mark of the first row, if there is one."""
    return rows[0][:2] if rows else None


def _lines(rows: Iterable[Row], known: int) -> list[bytes]:
    """The lines after the number `known`. Rows that someone deleted leave a line that readers report as damage."""
    lines = []
    for number, _, line in rows:
        if number > known:
            if number > known + 1:
                lines.append(b"(the rows %d to %d are missing from the table)" % (known + 1, number - 1))
            lines.append(line)
            known = number
    return lines
