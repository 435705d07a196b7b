"""Editing a copy of a thread's snapshot, so that nothing changes unless the edit is good.

amendment = Amendment(thread)
document = amendment.parse(amendment.start, "copy")
set_value(document, "order.items[0].name=Lamp")
amendment.commit(document, "copy")
"""

from __future__ import annotations

from contextlib import suppress

from .._core.errors import ConflictError, CorruptionError, MissingError, SchemaError, UsageError
from .._core.json import Path, Record, pretty
from .edits import Edit, read_edit
from .history import History
from .snapshot import parse_snapshot
from .thread import Thread

_WAIT = "Edit it when that worker is done."


class Amendment:
    """One edit of a thread, from taking a copy to logging it. No lock is held in between.

    In each method, `where` names the copy in errors.
    """

    def __init__(self, thread: Thread) -> None:
        self._thread = thread
        self._storage = thread.store.storage
        thread.check_not_leased(_WAIT)
        self._begun: bytes | None = None
        """The content of `state.json`, if it held a hand edit when the copy was taken."""
        self._begun_is_refused = False
        self.start = thread.read(self._take_copy)
        """The text to edit: the latest checkpoint, or `state.json` if a person has begun there."""

    def parse(self, data: bytes, where: str) -> Record:
        """The document in an edited copy of `start`."""
        document = parse_snapshot(data, where)
        if document["thread_id"] != self._thread.id:
            raise UsageError(
                f"{where} is a copy of the thread {document['thread_id']!r}, not of {self._thread.id!r}.",
                where=where,
                fix="Name that thread, or use a copy of this one.",
            )
        return document

    def parse_other(self, data: bytes, where: str) -> Record:
        """As `parse`, for a copy that may not come from `start`. It must not overwrite an edit in `state.json`."""
        thread = self._thread
        document = self.parse(data, where)
        if self._begun is None or self._begun == data:
            return document
        pending = None if self._begun_is_refused else thread.read(thread.pending_edit)
        if pending and _paths(pending) <= _paths(self.check(document, where)):
            return document
        raise ConflictError(
            f"{thread.snapshot.where} has a hand edit that {where} would overwrite. Nothing was changed.",
            where=thread.snapshot.where,
            fix=f"Make both edits in one file, or drop that one: {thread.snapshot.discard}",
        )

    def check(self, document: Record, where: str) -> Edit | None:
        """What `commit` would log. This writes nothing."""
        return self._thread.read(lambda history: self._edit_in(history, document, where))

    def commit(self, document: Record, where: str) -> Edit | None:
        """Log the edit in a document, if it has one, and bring the snapshot up to date."""
        thread = self._thread
        with thread.locked():
            thread.check_not_leased(_WAIT)
            stamp = self._storage.stamp(thread.snapshot.name)
            if thread.log.ask(self._edited_file) not in (None, self._begun):
                raise ConflictError(
                    f"{thread.snapshot.where} was edited meanwhile, so this edit was not applied.",
                    where=thread.snapshot.where,
                    fix="Edit again, which starts from that file.",
                )
            edit = thread.log.ask(lambda history: self._edit_in(history, document, where))
            if edit:
                thread.log.append_line(edit.to_line(thread.log.history))
            # Whatever the file held is part of this edit, even if it could not be parsed.
            thread.snapshot.stamp = stamp
            thread.write_snapshot()
        return edit

    def _take_copy(self, history: History) -> bytes:
        snapshot = self._thread.snapshot
        if history.latest() is None:
            where = f"thread {self._thread.id!r}"
            raise UsageError(f"The {where} has no checkpoint to edit.", where=where, fix="Run its graph first.")
        self._begun = self._edited_file(history)
        if self._begun is None:
            current = snapshot.current(history)
            assert current
            return pretty(self._with_artifacts(current))
        # A file that is no JSON is opened as it is, to be mended. Only git's conflict markers stop this.
        with suppress(CorruptionError, SchemaError):
            document = snapshot.edited()
            whole = self._with_artifacts(document) if document else None
            if whole != document:
                return pretty(whole)
        return self._begun

    def _with_artifacts(self, document: Record) -> Record:
        """Large values in place of their references, since an artifact's own file cannot be edited."""
        values, _ = self._thread.log.attachments.resolve(document["values"])
        return document | {"values": values}

    def _edited_file(self, history: History) -> bytes | None:
        """The content of `state.json`, if it holds an edit that is pending or refused."""
        data = self._storage.read(self._thread.snapshot.name)
        try:
            return data if self._thread.pending_edit(history) else None
        except (ConflictError, MissingError, SchemaError):
            self._begun_is_refused = True
            return data

    def _edit_in(self, history: History, document: Record, where: str) -> Edit | None:
        if self._begun is None and pretty(document) == self.start:
            return None  # Even if the thread has moved on.
        return read_edit(self._thread.snapshot, history, document, where=where, can_discard=self._begun_is_refused)


def _paths(edit: Edit | None) -> set[Path]:
    return {path for path, _, _ in edit.changes} if edit else set()
