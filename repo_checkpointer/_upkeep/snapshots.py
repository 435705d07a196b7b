"""Checking a snapshot against a replay of its log."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from functools import partial

from .._errors import ConflictError, CorruptionError, MissingError, SchemaError
from .._history.fold import History
from .._json import Record, dumps_sorted, parse_edited, pretty, walk
from .._store.edits import read_edit
from .._store.snapshot import channels_of, render
from .._store.thread import Thread
from .findings import DISCARD_EDIT, Finding, Remedy, fault, keep_copy, note


class SnapshotCheck:
    """Reads the file when it is made."""

    def __init__(self, thread: Thread) -> None:
        self._thread, self._storage = thread, thread.store.storage
        self._name, self._where = thread.snapshot.name, thread.snapshot.where
        self._repair = thread.log.shelf.command("repair", thread.id)
        self._stamp = self._storage.stamp(self._name)
        self._data = self._storage.read(self._name)
        self._error: ConflictError | SchemaError | None = None
        self._edited: Record | None = None
        try:
            self._edited = thread.snapshot.edited()
        except (ConflictError, SchemaError) as error:
            self._error = error

    @staticmethod
    def render(thread: Thread, history: History) -> Record | None:
        return render(history, head, thread.log.shelf) if (head := history.latest()) else None

    def against(self, history: History) -> Iterator[Finding]:
        current = self.render(self._thread, history)
        rebuild = Remedy(f"Rebuild {self._name} from the log.", partial(self._rebuild, current, keep=False))
        discard = Remedy(
            f"Drop the edit of {self._name}, and rebuild it from the log.",
            partial(self._rebuild, current, keep=True),
            DISCARD_EDIT,
        )
        if self._data is None:
            if current:
                yield note("snapshot", f"{self._where} is missing.", rebuild)
            return
        if self._storage.stamp(self._thread.log.name) is None:
            yield fault(
                "log",
                f"{self._thread.log.shelf.where} is missing, though the thread has a snapshot. "
                "Restore it from git, or remove the thread's folder to start anew.",
            )
        elif isinstance(self._error, ConflictError):
            yield fault("conflict", self._error)
        elif self._error:
            # An empty file holds nobody's work.
            yield fault("edit", self._error, discard if self._data.strip(b"\0 \r\n") else rebuild)
        elif self._edited:
            yield self._edit(history, self._edited, rebuild, discard)
        elif current and self._thread.snapshot.shows(current):
            return
        elif self._was_true(history, parse_edited(self._data, self._where)):
            yield note("snapshot", f"{self._where} is behind the log.", rebuild)
        else:
            yield fault(
                "mismatch",
                f"{self._where} shows a state that is not in the log, which may have lost its end. "
                f"Restore the log from git, or rebuild the snapshot with: {self._repair}",
                rebuild._replace(apply=discard.apply),
            )

    def _edit(self, history: History, document: Record, rebuild: Remedy, discard: Remedy) -> Finding:
        try:
            edit = read_edit(self._thread, history, document)
        except (ConflictError, SchemaError) as error:
            return fault("edit", error, discard)
        except MissingError:
            return note(
                "edit", f"{self._where} has an edit that only the machine where the thread ran can check.", discard
            )
        if edit is None:
            return note("snapshot", f"{self._where} is behind the log.", rebuild)
        texts = (item for item in walk(document["values"]) if type(item) is str)
        if found := next(filter(None, map(self._thread.store.scanner.find, texts)), None):
            return fault(
                "edit",
                f"{self._where}: the edit holds {found[0].what}, which must not go into git. "
                f"Log the edit, which moves the secret to .local/, with: {self._repair}",
                Remedy(f"Log the edit of {self._name}, and move its secret.", self._settle, instead=discard),
            )
        channels = ", ".join(edit.channels)
        return note("edit", f"{self._where} has an edit of {channels}. The thread's next save logs it.", discard)

    def _was_true(self, history: History, document: Record) -> bool:
        """Whether its checkpoint has, or once had, these values."""
        checkpoint = history.find("", document["checkpoint"])
        if not checkpoint or document["thread_id"] != history.thread_id:
            return False
        try:
            shown = dumps_sorted(history.outside.resolve(document["values"])[0])
        except CorruptionError:
            return False
        states = (line for line in checkpoint.lines if line.record["kind"] in ("checkpoint", "edit"))
        return any(
            dumps_sorted(channels_of(history, dataclasses.replace(checkpoint, state=state)).values) == shown
            for state in states
        )

    def _rebuild(self, current: Record | None, *, keep: bool) -> str | None:
        kept = keep_copy(self._thread.store, self._name) if keep else None
        if current is None:
            self._storage.delete(self._name)
        elif self._storage.write(self._name, pretty(current), expect=self._stamp) is None:
            raise ConflictError(f"{self._where} was saved during the repair, and is as you left it. Run it again.")
        return kept

    def _settle(self) -> None:
        self._thread.log.refresh(whole=True)
        self._thread.settle_edit()
