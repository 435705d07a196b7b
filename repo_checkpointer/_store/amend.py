"""Editing a copy of a thread's snapshot, so that nothing changes unless the edit is good."""

from __future__ import annotations

from contextlib import suppress

from .._errors import ConflictError, CorruptionError, LeaseError, MissingError, SchemaError, UsageError
from .._history.fold import History
from .._json import Path, Record, parse_edited, pretty
from .._validation import builtin
from .edits import Edit, read_edit
from .lease import lease_holder
from .snapshot import render
from .thread import Thread


class Amendment:
    """`start` is the text to edit: the latest checkpoint, or `state.json` if a person has begun there."""

    def __init__(self, thread: Thread) -> None:
        self._thread, self._storage = thread, thread.store.storage
        self._check_not_leased()
        self._file: bytes | None = None
        self._file_is_refused = False
        self.start = thread.read(self._begin)

    def parse(self, data: bytes, where: str) -> Record:
        document: Record = parse_edited(data, where)
        builtin("snapshot").check(document, where)
        if document["thread_id"] != self._thread.id:
            raise UsageError(f"{where} is a copy of the thread {document['thread_id']!r}, not of {self._thread.id!r}.")
        return document

    def parse_other(self, data: bytes, where: str) -> Record:
        """A copy that may not have been made from `start`, so that it could overwrite an edit in `state.json`."""
        thread, document = self._thread, self.parse(data, where)
        if self._file not in (None, data):
            pending = None if self._file_is_refused else thread.read(thread.pending_edit)
            if not pending or _paths(pending) - _paths(self.check(document, where)):
                raise ConflictError(
                    f"{thread.snapshot.where} has a hand edit that {where} would overwrite. Nothing was changed.\n"
                    f"Make both edits in one file, or drop that one: {thread.snapshot.discard}"
                )
        return document

    def check(self, document: Record, where: str) -> Edit | None:
        """What `commit` would log. This writes nothing."""
        return self._thread.read(lambda history: self._read(history, document, where))

    def commit(self, document: Record, where: str) -> Edit | None:
        thread = self._thread
        with thread.locked():
            self._check_not_leased()
            stamp = self._storage.stamp(thread.snapshot.name)
            if thread.log.ask(self._edited_file) not in (None, self._file):
                raise ConflictError(f"{thread.snapshot.where} was edited meanwhile, so this edit was not applied.")
            if edit := thread.log.ask(lambda history: self._read(history, document, where)):
                thread.log.append(edit.draft(thread.log.history))
            # Whatever the file held is part of this edit, even if it could not be parsed.
            thread.snapshot.stamp = stamp
            thread.write_snapshot()
        return edit

    def _begin(self, history: History) -> bytes:
        if (head := history.latest()) is None:
            raise UsageError(f"The thread {self._thread.id!r} has no checkpoint to edit.")
        self._file = self._edited_file(history)
        if self._file is None:
            return pretty(self._inline(render(history, head, self._thread.log.shelf)))
        # A file that is no JSON is opened as it is, to be mended. Only git's conflict markers stop this.
        with suppress(CorruptionError, SchemaError):
            if (document := self._thread.snapshot.edited()) and (whole := self._inline(document)) != document:
                return pretty(whole)
        return self._file

    def _inline(self, document: Record) -> Record:
        """Large values in place of their references, since an artifact's own file cannot be edited."""
        return document | {"values": self._thread.log.shelf.resolve(document["values"])[0]}

    def _edited_file(self, history: History) -> bytes | None:
        data = self._storage.read(self._thread.snapshot.name)
        try:
            return data if self._thread.pending_edit(history) else None
        except (ConflictError, MissingError, SchemaError):
            self._file_is_refused = True
            return data

    def _read(self, history: History, document: Record, where: str) -> Edit | None:
        if self._file is None and pretty(document) == self.start:
            return None  # Even if the thread has moved on.
        return read_edit(self._thread, history, document, where=where, can_discard=self._file_is_refused)

    def _check_not_leased(self) -> None:
        if holder := lease_holder(self._storage, self._thread.id):
            raise LeaseError(f"The thread {self._thread.id!r} is leased by {holder}. Edit it when that worker is done.")


def _paths(edit: Edit | None) -> set[Path]:
    return {path for path, _, _ in edit.changes} if edit else set()
