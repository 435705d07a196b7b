"""Checking a thread's `state.json` against its log: is it up to date, behind, edited by hand, or at odds with it?"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from .._core.errors import ConflictError, CorruptionError, MissingError, SchemaError
from .._core.json import Record, dumps_sorted, parse_edited, pretty, walk
from .._store.git import Git
from .._store.layout import SNAPSHOT
from .._threads.edits import read_edit
from .._threads.history import History
from .._threads.snapshot import channels_of, digests, parse_snapshot, stated_digests
from .._threads.thread import Thread
from .findings import DISCARD_EDIT, Finding, Remedy, fault, keep_copy, note


def edited_snapshot(data: bytes, where: str) -> Record | None:
    """One side's snapshot, or `None` if nobody edited it. Raises `SchemaError` if it is no longer a snapshot."""
    document = parse_snapshot(data, where)
    return None if digests(document) == stated_digests(document) else document


def holds_unlogged_edit(data: bytes, history: History) -> bool:
    """Whether one side's snapshot was edited, be it into nonsense, in a way that the history does not have."""
    try:
        document = edited_snapshot(data, SNAPSHOT)
    except SchemaError:
        return True
    if document is None:
        return False
    edit_digest = digests(document).values
    return all(line.edit_digest != edit_digest for line in history.lines)


class SnapshotCheck:
    """The check of one `state.json`. Making one reads the file, and `against` compares that with the history."""

    def __init__(self, thread: Thread) -> None:
        self._thread = thread
        self._storage = thread.store.storage
        self._name = thread.snapshot.name
        self._where = thread.snapshot.where
        self._repair = thread.store.command("repair", thread.id)
        self._stamp = self._storage.stamp(self._name)
        self._data = self._storage.read(self._name)
        self._error: ConflictError | SchemaError | None = None
        self._edited: Record | None = None
        try:
            self._edited = thread.snapshot.edited(recheck=True)
        except (ConflictError, SchemaError) as error:
            self._error = error

    def against(self, history: History) -> Iterator[Finding]:
        """At most one finding. The history is whole and sound."""
        current = self._thread.snapshot.current(history)
        rebuild = Remedy(f"Rebuild {self._name} from the log.", partial(self._rebuild, current, keep=False))
        discard = Remedy(
            f"Drop the edit of {self._name}, and rebuild it from the log.",
            partial(self._rebuild, current, keep=True),
            DISCARD_EDIT,
        )
        if self._data is None:
            if current:
                yield note("snapshot", f"{self._where} is missing.", rebuild)
        elif self._storage.stamp(self._thread.log.name) is None:
            yield fault("log", self._thread.missing_log())
        elif isinstance(self._error, ConflictError):
            yield fault("conflict", self._error)
        elif self._error:
            # An empty file holds nobody's work.
            yield fault("edit", self._error, discard if self._data.strip(b"\0 \r\n") else rebuild)
        elif self._edited:
            yield self._check_edit(history, self._edited, rebuild, discard)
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

    def their_edit(self, history: History, git: Git) -> Iterator[Finding]:
        """A note for a hand edit that only git's index has, since a merge has left our snapshot in place."""
        if self._name in git.unmerged and not self._error:
            ours, theirs = git.read(self._name, [":2", ":3"])
            if ours == self._data and theirs and holds_unlogged_edit(theirs, history):
                merge = self._thread.store.command("merge", self._thread.id, "--keep", "ours")
                message = f"git has a conflict in {self._where}, which lacks their hand edit. See to it with: {merge}"
                yield note("conflict", f"{message} (or theirs)")

    def _check_edit(self, history: History, document: Record, rebuild: Remedy, discard: Remedy) -> Finding:
        try:
            edit = read_edit(self._thread.snapshot, history, document)
        except (ConflictError, SchemaError) as error:
            return fault("edit", error, discard)
        except MissingError:
            message = f"{self._where} has an edit that only the machine where the thread ran can check."
            return note("edit", message, discard)
        if edit is None:
            return note("snapshot", f"{self._where} is behind the log.", rebuild)
        secret = self._secret_in(document)
        if secret:
            return fault(
                "edit",
                f"{self._where}: the edit holds {secret}, which must not go into git. "
                f"Log the edit, which moves the secret to .local/, with: {self._repair}",
                Remedy(f"Log the edit of {self._name}, and move its secret.", self._log_edit, instead=discard),
            )
        channels = ", ".join(edit.channels)
        return note("edit", f"{self._where} has an edit of {channels}. The thread's next save logs it.", discard)

    def _secret_in(self, document: Record) -> str | None:
        """What sort of secret the values hold, such as "a GitHub token"."""
        for item in walk(document["values"]):
            found = self._thread.store.scanner.find(item) if type(item) is str else None
            if found:
                return found[0].what
        return None

    def _was_true(self, history: History, document: Record) -> bool:
        """Whether a snapshot's checkpoint has, or once had, its values."""
        checkpoint = history.find("", document["checkpoint"])
        if not checkpoint or document["thread_id"] != history.thread_id:
            return False
        try:
            shown = dumps_sorted(history.attachments.resolve(document["values"])[0])
        except CorruptionError:
            return False
        states = (line for line in checkpoint.lines if line.record["kind"] in ("checkpoint", "edit"))
        channels = (channels_of(history, replace(checkpoint, state=state), with_unwritten=True) for state in states)
        return any(dumps_sorted(then.values) == shown for then in channels)

    def _rebuild(self, current: Record | None, *, keep: bool) -> str | None:
        """Make the file show `current`. With `keep`, set the old one aside, and return where it is."""
        kept = keep_copy(self._thread.store, self._name) if keep else None
        if current is None:
            self._storage.delete(self._name)
        elif self._storage.write(self._name, pretty(current), expect=self._stamp) is None:
            cause = f"{self._where} was saved during the repair, and is as you left it."
            raise ConflictError(cause, where=self._where, fix="Run it again.")
        return kept

    def _log_edit(self) -> None:
        self._thread.log.refresh(whole=True)
        self._thread.settle_edit()
