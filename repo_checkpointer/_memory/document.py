"""A document and its event log, kept in step.

The file is the truth, since people and other programs read and edit it. A write appends its line first, and counts
once the file is replaced. A last line that never reached the file is left out by readers, and undone by the next write.

Every writer takes the same steps:

    with document.locked():
        view = document.settle(document.read())
        document.write(view, state, schema_version, "change", actor, reason)
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import NamedTuple, cast

from .._backends import Stamp
from .._core.errors import (
    ConflictError,
    CorruptionError,
    MissingError,
    RepoCheckpointerError,
    SchemaError,
    UsageError,
    reworded,
)
from .._core.json import Json, parse_edited, pretty
from .._core.process import on_fork, user_name
from .._core.secrets import Scanner
from .events import EventLog, EventRecord, new_event
from .location import DocumentLocation
from .values import NO_DOCUMENT, check_size, clean, digest_of

UNTOUCHED = "Nothing was written."

_HELD_LOCKS: set[tuple[int, str]] = set()
"""The thread and the document of each lock that this process holds. A thread would wait for its own for ever."""
on_fork(in_child=_HELD_LOCKS.clear)


class DocumentView(NamedTuple):
    """A document and its log at one moment.

    Attributes:
        state: What the file holds, or `None` if there is no file. It is shared: never change it.
        digest: The digest of `state`.
        stamp: The file's stamp, by which a write tells whether it has been saved since.
        modified: When the file was last saved.
        records: The lines of the log, less `unfinished`.
        unfinished: A last line that has not reached the file.
    """

    state: Json
    digest: str
    stamp: Stamp | None
    modified: float | None
    records: tuple[EventRecord, ...]
    unfinished: EventRecord | None = None

    @property
    def logged_digest(self) -> str:
        """The digest of the last version in the log."""
        return self.records[-1]["digest"] if self.records else NO_DOCUMENT

    @property
    def is_edited(self) -> bool:
        """Whether the file holds something other than the last version in the log."""
        return self.state is not None and self.digest != self.logged_digest

    @property
    def schema_version(self) -> int:
        """The version of the schema that the file follows: by its own field, or else by the log."""
        stated = own_version(self.state)
        if stated:
            return stated
        # git may have brought back an earlier version of the file alone.
        for record in reversed(self.records):
            if record["digest"] == self.digest:
                return record["schema_version"]
        return self.records[-1]["schema_version"] if self.records else 1


def own_version(state: Json) -> int | None:
    """A document's `schema_version` field, if it has a sound one. An array never has."""
    version = state.get("schema_version") if type(state) is dict else None
    return version if type(version) is int and version >= 1 else None


class Document:
    """Reads and writes one document with its log. It leaves the schema to its caller, and is safe for threads."""

    def __init__(self, place: DocumentLocation, scanner: Scanner) -> None:
        self.location = place
        self.scanner = scanner
        self.where = place.where
        self.log = EventLog(place)
        self._last_parsed: tuple[bytes, tuple[Json, str]] | None = None
        """The bytes that `parse` last accepted, and its answer."""

    # Reading.

    def read(self) -> DocumentView:
        """The file and the log as they are now. This takes no lock, and writes nothing."""
        storage = self.location.storage
        name = self.location.name
        self.location.store.check()
        while True:
            stamp = storage.stamp(name)
            modified = storage.modified(name)
            state, digest = self.parse(storage.read(name))
            view = DocumentView(state, digest, stamp, modified, self.log.records())
            if digest == view.logged_digest:
                return view
            if self._ends_unfinished(view):
                view = view._replace(records=view.records[:-1], unfinished=view.records[-1])
            # File and log may differ only because a writer got between the two reads. If so, read again.
            if storage.stamp(name) == stamp:
                return view

    def parse(self, data: bytes | None) -> tuple[Json, str]:
        """The state in a file's bytes, and its digest. `None` stands for no file."""
        if data is None:
            return None, NO_DOCUMENT
        last = self._last_parsed
        if last and last[0] == data:
            return last[1]
        state = self._decode(data)
        parsed = (state, digest_of(state))
        self._last_parsed = (data, parsed)
        return parsed

    def history(self, view: DocumentView) -> Sequence[EventRecord]:
        """The lines that lead to the file, with one for an edit that is not logged yet."""
        if view.is_edited:
            return (*view.records, self._record_of_edit(view))
        return view.records

    def past(self, view: DocumentView, version: int) -> tuple[Json, int]:
        """A version of the document as it was stored, and its schema version."""
        records = self.history(view)
        if type(version) is not int or not 1 <= version <= len(records):
            fix = f"Its versions are 1 to {len(records)}." if records else "It has none yet."
            raise UsageError(f"{self.where} has no version {version!r}.", where=self.where, fix=fix)
        state = self.log.replay(records[:version])
        if state is None:
            cause = f"{self.where} did not exist at version {version}."
            raise MissingError(cause, where=self.where, fix="Choose another.")
        return state, records[version - 1]["schema_version"]

    def missing(self, view: DocumentView) -> MissingError:
        """The error for a view without a file."""
        if view.logged_digest == NO_DOCUMENT:
            fix = "Check the path, or make it with commit() or update()."
            return MissingError(f"{self.where} does not exist.", where=self.where, fix=fix)
        fix = f"Bring back its last logged version with: {self.location.command('repair', '--discard-edit')}"
        return MissingError(f"{self.where} is missing, though it has an event log.", where=self.where, fix=fix)

    def edit_advice(self) -> str:
        """The way out of an edit that is refused."""
        return (
            f"Mend the file, or go back to its last logged version: {self.location.command('repair', '--discard-edit')}"
        )

    def _decode(self, data: bytes) -> Json:
        """The state in a file that a person may have saved, if a document may hold it."""
        fix = self.edit_advice()
        check_size(len(data), self.where, fix)
        self.log.check_no_conflict(data, self.where)
        try:
            state = parse_edited(data, self.where)
        except SchemaError as error:
            raise reworded(error, fix=fix) from None
        try:
            return clean(state, self.scanner, self.where, fix)
        except SchemaError:
            # Format 1 let some secrets in. Such a version must still open, if only so that they can be taken out.
            state = clean(state, None, self.where, fix)
            if not self._is_logged(digest_of(state)):
                raise
            return state

    def _is_logged(self, digest: str) -> bool:
        try:
            return any(record["digest"] == digest for record in self.log.records())
        except (ConflictError, CorruptionError):
            return False  # The secret is reported first, since repairing the log would copy it there.

    def _ends_unfinished(self, view: DocumentView) -> bool:
        """Whether the last line is a write that stopped, or is still on its way, between the log and the file."""
        if not view.records:
            return False
        last = view.records[-1]
        if last["base"] != view.digest or last["kind"] not in ("change", "migration"):
            return False
        if view.state is None:
            # At schema version 1, a first write makes the file before the line. So that file was deleted.
            return last["schema_version"] > 1
        # A file saved after the line is a person taking the change back.
        appended = self.location.storage.modified(self.location.log_name)
        return view.modified is None or appended is None or view.modified < appended

    def _record_of_edit(self, view: DocumentView, *, saw_change: bool = False) -> EventRecord:
        """The line that would bring the log up to the file. It is dated when the file was saved."""
        if (view.records or saw_change) and not self.location.is_as_committed():
            kind = "edit"
            actor = user_name()
            reason = "Edited by hand."
        else:
            kind = "found"
            actor = "unknown"
            reason = "Came through git." if view.records else "Was there already."
        old = self.log.replay(view.records)
        record = new_event(len(view.records) + 1, kind, old, view.state, view.schema_version, actor, reason)
        if view.modified is not None:
            record["at"] = datetime.fromtimestamp(view.modified, UTC).isoformat(timespec="milliseconds")
        return cast(EventRecord, record)

    # Writing.

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the right to write the file and the log. It makes the store if need be, and is not re-entrant."""
        held = (threading.get_ident(), self.where)
        if held in _HELD_LOCKS:
            cause = f"{self.where} is written from inside its own update()."
            raise UsageError(cause, where=self.where, fix="Return the new state instead.")
        self.location.store.prepare(again=True)
        try:
            _HELD_LOCKS.add(held)
            with self.location.storage.locked(self.location.log_name):
                yield
        finally:
            _HELD_LOCKS.remove(held)

    def settle(self, view: DocumentView, *, by_hand: bool = False) -> DocumentView:
        """Under the lock: bring the log up to the file, which the caller has found valid. Returns the new view.

        A file without a log is nobody's edit, unless the caller saw it change and says so with `by_hand`.
        """
        if view.unfinished:
            self._undo(view, view.unfinished)
        elif view.is_edited:
            self.log.add(self._record_of_edit(view, saw_change=by_hand))
        else:
            return view
        return view._replace(records=self.log.records(), unfinished=None)

    def write(self, view: DocumentView, state: Json, schema_version: int, kind: str, actor: str, reason: str) -> None:
        """Under the lock, after `settle`: make a valid state the next version.

        People take no lock. If one has saved the file since `view`, the edit stays, and this raises `ConflictError`.
        """
        data = pretty(state)
        check_size(len(data), self.where, UNTOUCHED)
        old = view.state if view.state is not None else self.log.replay(view.records)
        record = new_event(len(view.records) + 1, kind, old, state, schema_version, actor, reason)
        if view.state is None and not view.records and schema_version == 1:
            # The file alone says all here, so it can go first. A log without its file then proves a deletion.
            if self.location.storage.write(self.location.name, data, expect=None) is None:
                raise self._edited_meanwhile()
            self.log.add(record)
            return
        logged = self.log.add(record)
        if logged["digest"] != view.digest:
            self._replace_file(view, data, logged)

    def _replace_file(self, view: DocumentView, data: bytes, record: EventRecord) -> None:
        """Finish the write that `record` began. If the file does not take it, undo the record."""
        storage = self.location.storage
        try:
            written = storage.write(self.location.name, data, expect=view.stamp)
        except BaseException as error:
            try:
                if storage.stamp(self.location.name) == view.stamp:
                    self._undo(view, record)
            except RepoCheckpointerError as second:
                error.add_note(f"The next write will mark this one as undone in the log, which failed now: {second}")
            raise
        if written is None:
            self._undo(view, record)
            raise self._edited_meanwhile()

    def _undo(self, view: DocumentView, record: EventRecord) -> None:
        """Follow a line that never reached the file with one that leads back."""
        abandoned = self.log.replay((*view.records, record))
        restored = self.log.replay(view.records)
        version = record["version"]
        reason = f"Version {version} never reached the file."
        self.log.add(new_event(version + 1, "undo", abandoned, restored, view.schema_version, record["actor"], reason))

    def _edited_meanwhile(self) -> ConflictError:
        cause = f"{self.where} was edited during this write. {UNTOUCHED}"
        return ConflictError(cause, where=self.where, fix="Read it again, then retry.")
