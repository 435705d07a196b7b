"""A document and its event log, kept in step.

The file is the truth, since people and other programs read and edit it. A write appends its line first, and counts
once the file is replaced. A last line that never reached the file is left out by readers, and undone by the next write.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import NamedTuple

from .._backends import Stamp
from .._core.errors import ConflictError, MissingError, RepoCheckpointerError, SchemaError, UsageError
from .._core.json import Json, Record, parse_edited, pretty
from .._core.process import user_name
from .._core.secrets import Scanner
from .._store.lines import CONFLICT_MARKERS
from .events import EventLog, event
from .location import DocumentLocation
from .values import NOTHING, check_size, clean, digest_of

UNTOUCHED = "Nothing was written."

_WRITING: set[tuple[int, str]] = set()


class DocumentView(NamedTuple):
    """A document at one moment. `state` is `None` if there is no file, and is shared: never change it."""

    state: Json
    digest: str
    stamp: Stamp | None
    modified: float | None
    records: tuple[Record, ...]
    unfinished: Record | None = None
    """A last line that has not reached the file. It is not among `records`."""

    @property
    def logged(self) -> str:
        return self.records[-1]["digest"] if self.records else NOTHING

    @property
    def is_edited(self) -> bool:
        return self.state is not None and self.digest != self.logged

    @property
    def schema_version(self) -> int:
        """The file's own, or else the log's. git may have brought back an earlier version of the file alone."""
        same = (record for record in reversed(self.records) if record["digest"] == self.digest)
        record = next(same, self.records[-1] if self.records else None)
        return own_version(self.state) or (record["schema_version"] if record else 1)


def own_version(state: Json) -> int | None:
    version = state.get("schema_version") if type(state) is dict else None
    return version if type(version) is int and version >= 1 else None


class Document:
    """Knows nothing of the schema. Safe for threads."""

    def __init__(self, place: DocumentLocation, scanner: Scanner) -> None:
        self.place, self.scanner, self.where = place, scanner, place.where
        self.log = EventLog(place)
        self._parsed: tuple[bytes | None, Json, str] = (None, None, NOTHING)

    @property
    def way_out(self) -> str:
        return f"Mend the file, or go back to its last logged version: {self.place.command('repair', '--discard-edit')}"

    def read(self) -> DocumentView:
        """Takes no lock, and writes nothing."""
        storage, name = self.place.storage, self.place.name
        if self.place.store:
            self.place.store.check()
        while True:
            stamp, modified = storage.stamp(name), storage.modified(name)
            state, digest = self.parse(storage.read(name))
            view = DocumentView(state, digest, stamp, modified, self.log.records())
            if digest == view.logged:
                return view
            if self._is_unfinished(view):
                view = view._replace(records=view.records[:-1], unfinished=view.records[-1])
            # File and log may differ only because a writer got between the two reads.
            if storage.stamp(name) == stamp:
                return view

    def parse(self, data: bytes | None) -> tuple[Json, str]:
        """The state in a file's bytes, and its digest."""
        if data is None:
            return None, NOTHING
        if (parsed := self._parsed)[0] != data:
            check_size(len(data), self.where, self.way_out)
            for number, line in enumerate(data.split(b"\n"), 1):
                if line.startswith(CONFLICT_MARKERS[0]):
                    raise self.log.conflict(f"{self.where}, line {number}")
            try:
                state = parse_edited(data, self.where)
            except SchemaError as error:
                raise SchemaError(f"{error}\n{self.way_out}") from None
            state = clean(state, self.scanner, self.where, self.way_out)
            self._parsed = parsed = (data, state, digest_of(state))
        return parsed[1:]

    def missing(self, view: DocumentView) -> MissingError:
        if view.logged == NOTHING:
            return MissingError(f"{self.where} does not exist. Check the path, or make it with commit() or update().")
        return MissingError(
            f"{self.where} is missing, though it has an event log. "
            f"Bring back its last logged version with: {self.place.command('repair', '--discard-edit')}"
        )

    def history(self, view: DocumentView) -> Sequence[Record]:
        """The lines that lead to the file, with one for an edit that is not logged yet."""
        return (*view.records, self._noticed(view, by_hand=bool(view.records))) if view.is_edited else view.records

    def past(self, view: DocumentView, version: int) -> tuple[Json, int]:
        """A version of the document as it was stored, and its schema version."""
        records = self.history(view)
        if type(version) is not int or not 1 <= version <= len(records):
            has = f"Its versions are 1 to {len(records)}" if records else "It has none yet"
            raise UsageError(f"{self.where} has no version {version!r}. {has}.")
        if (state := self.log.replay(records[:version])) is None:
            raise MissingError(f"{self.where} did not exist at version {version}. Choose another.")
        return state, records[version - 1]["schema_version"]

    @contextmanager
    def locked(self) -> Iterator[None]:
        if (key := (threading.get_ident(), self.where)) in _WRITING:
            raise UsageError(f"{self.where} is written from inside its own update(). Return the new state instead.")
        if self.place.store:
            self.place.store.prepare(again=True)
        _WRITING.add(key)
        try:
            with self.place.side.locked(self.place.log):
                yield
        finally:
            _WRITING.remove(key)

    def settle(self, view: DocumentView, *, by_hand: bool = False) -> DocumentView:
        """Under the lock: bring the log up to the file, which the caller has found valid.

        A file without a log is nobody's edit, unless the caller saw it change and says so with `by_hand`.
        """
        if view.unfinished:
            self._undo(view, view.unfinished)
        elif view.is_edited:
            self.log.add(self._noticed(view, by_hand=by_hand or bool(view.records)))
        else:
            return view
        return view._replace(records=self.log.records(), unfinished=None)

    def write(self, view: DocumentView, state: Json, schema_version: int, kind: str, actor: str, reason: str) -> None:
        """Under the lock, after `settle`: make a valid state the next version."""
        storage, name = self.place.storage, self.place.name
        check_size(len(data := pretty(state)), self.where, UNTOUCHED)
        old = view.state if view.state is not None else self.log.replay(view.records)
        record = event(len(view.records) + 1, kind, old, state, schema_version, actor, reason)
        if view.state is None and not view.records and schema_version == 1:
            # The file alone says all here, so it can go first. A log without its file then proves a deletion.
            if storage.write(name, data, expect=None) is None:
                raise self._overtaken()
            self.log.add(record)
            return
        self.log.add(record)
        if record["digest"] == view.digest:
            return
        try:
            written = storage.write(name, data, expect=view.stamp)
        except BaseException as error:
            try:
                if storage.stamp(name) == view.stamp:
                    self._undo(view, record)
            except RepoCheckpointerError as second:
                error.add_note(f"The next write will mark this one as undone in the log, which failed now: {second}")
            raise
        if written is None:
            self._undo(view, record)
            raise self._overtaken()

    def _overtaken(self) -> ConflictError:
        return ConflictError(f"{self.where} was edited during this write. {UNTOUCHED} Read it again, then retry.")

    def _is_unfinished(self, view: DocumentView) -> bool:
        last = view.records[-1] if view.records else None
        if not last or last["base"] != view.digest or last["kind"] not in ("change", "migration"):
            return False
        if view.state is None:
            return bool(last["schema_version"] > 1)
        # A file saved after the line is a person taking the change back.
        appended = self.place.storage.modified(self.place.log)
        return view.modified is None or appended is None or view.modified < appended

    def _undo(self, view: DocumentView, record: Record) -> None:
        version, reason = record["version"], f"Version {record['version']} never reached the file."
        new, old = (self.log.replay(records) for records in ((*view.records, record), view.records))
        self.log.add(event(version + 1, "undo", new, old, view.schema_version, record["actor"], reason))

    def _noticed(self, view: DocumentView, *, by_hand: bool) -> Record:
        if by_hand and not self.place.is_as_committed():
            kind, actor, reason = "edit", user_name(), "Edited by hand."
        else:
            kind, actor, reason = "found", "unknown", "Came through git." if view.records else "Was there already."
        old = self.log.replay(view.records)
        record = event(len(view.records) + 1, kind, old, view.state, view.schema_version, actor, reason)
        if view.modified is not None:
            record["at"] = datetime.fromtimestamp(view.modified, UTC).isoformat(timespec="milliseconds")
        return record
