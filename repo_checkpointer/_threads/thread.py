"""`Thread`: one thread's log and snapshot, kept in step under one lock. Every save goes through its queue."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from .._backends import ANY, Changed
from .._core.errors import (
    ConflictError,
    CorruptionError,
    InUseError,
    LeaseError,
    MissingError,
    SchemaError,
    StorageError,
    UsageError,
)
from .._store.layout import STORE_FILE, ledger_lock, thread_folder
from .._store.lease import check_lease, held_lease, lease_holder
from .._store.rereading import read_steadily
from .._store.store import InMemory, Store
from .._store.timer import write_unless_removed
from .edit_warnings import edit_warnings
from .edits import Edit, read_edit
from .history import History, Line
from .index import ThreadIndex
from .lines import PendingLine
from .log import ThreadLog
from .queue import Conclude, EditCheck, Save, SaveQueue
from .records import NoteRecord
from .save import NewRecord, NewWrites, Writer, ends_its_step, lines_for
from .schedule import SnapshotBacklog, SnapshotSchedule
from .snapshot import SnapshotFile

T = TypeVar("T")

_MODEST_BYTES = 1 << 20
_CAREFUL_BATCHES = 64
"""How many batches take the lock first, once another writer has come between a look and a save."""
_logger = logging.getLogger("repo_checkpointer")


def open_thread(store: Store, thread_id: str) -> Thread:
    """The store's one object for a thread, which need not exist. This does no I/O."""
    return store.shared(_OpenThreads).get(thread_id)


class Thread:
    """A thread of a store. Get one with `open_thread`. Use `log` and `snapshot` only inside `read` or `locked`."""

    def __init__(self, store: Store, thread_id: str) -> None:
        _check_id(thread_id)
        self.store = store
        self.id = thread_id
        self.folder = thread_folder(thread_id)
        self.log = ThreadLog(store, thread_id)
        self.snapshot = SnapshotFile(self.log)
        self.schedule = SnapshotSchedule(self.log)
        self.kept_by: dict[object, Any] = {}
        """What each user of the thread keeps of it, for as long as it is in memory."""
        self._storage = store.storage
        self._index = store.shared(ThreadIndex)
        self._queue = SaveQueue(self.log.mutex)
        self._careful_batches = 0
        self._has_reported_refusal = False
        self._warned_of_edit = ""

    def read(self, question: Callable[[History], T], *, whole: bool = False) -> T:
        """Ask about the history as it is now. This takes no lock in the store, and writes nothing."""
        return read_steadily(self.log, question, whole=whole)

    @contextmanager
    def locked(self, *, refresh: bool = True, whole: bool = False) -> Iterator[None]:
        """Hold the right to write, as `Log.locked` does. A worker that has lost its lease is refused."""
        with self.log.locked(refresh=refresh, whole=whole):
            check_lease(self.store.storage, self.id)
            yield

    def check_not_leased(self, fix: str) -> None:
        """Refuse a change by hand while a worker holds the thread's lease."""
        holder = lease_holder(self._storage, self.id)
        if holder:
            where = f"thread {self.id!r}"
            raise LeaseError(f"The {where} is leased by {holder}.", where=where, fix=fix)

    # Saving.

    def append(self, record: NewRecord, writer: Writer, check_edit: EditCheck | None = None) -> None:
        """Make a record durable."""
        save = self._new_save(record, writer, check_edit)
        did_the_work = self._queue.save(save, self._save_batch)
        if save.error:
            raise save.error
        if did_the_work:
            self._index.add_part_if_due()

    def append_async(
        self, record: NewRecord, writer: Writer, check_edit: EditCheck, conclude: Conclude
    ) -> Awaitable[None]:
        """As `append`, with no I/O on the event loop. `conclude` gets the save's error, or `None`, on a worker."""
        save = self._new_save(record, writer, check_edit)
        return self._queue.save_async(save, self._save_batch, conclude, self._index.add_part_if_due)

    def append_note(self, make: Callable[[History], NoteRecord | None]) -> bool:
        """Make the line durable that `make` gives under the lock, if it gives one. No hand edit stands in its way."""
        with self.locked():
            record = self.log.ask(make)
            if record is None:
                return False
            owns_snapshot = self._take_edit(ANY, None)
            self.log.append_line(PendingLine(record))
            if owns_snapshot:
                self._write_snapshot_unless_in_use()
        return True

    def _new_save(self, record: NewRecord, writer: Writer, check_edit: EditCheck | None) -> Save:
        may_wait = ends_its_step(record, writer, self.log.state)
        return Save(record, writer, check_edit, held_lease(self._storage, self.id), may_wait)

    def _save_batch(self, own: Save, oldest: list[Save]) -> None:
        """Append the oldest saves under one lock, or leave them for another try. A failure ends `own` too."""
        log = self.log
        batch: list[Save] = []
        lines: list[Line] = []
        is_saved = False
        try:
            try:
                with log.locked(lazily=self._may_start_over([own, *oldest])):
                    if own.lease:
                        own.lease._check()
                    owns_snapshot = self._take_edit(own.writer.seen_edit, own.check_edit)
                    # What becomes of an edit depends on who saves, so while there is one each save goes by itself.
                    batch = oldest if owns_snapshot else [own]
                    for save in batch:
                        self._stage(save, lines, is_own=save is own)
                    log.flush()
                    for save in batch:
                        if not save.error:
                            save.writer.saved(save.record, log.state)
                    if lines:
                        is_saved = True
                        self._follow_up(lines[0], own.writer, owns_snapshot)
            except Changed:
                self._careful_batches = _CAREFUL_BATCHES
                if not is_saved:
                    return
                self.flush(closing=False)  # Only the snapshot came too late.
            if own.error and not log.state.lines:
                # The thread may have been erased, and the files of its locks bear its name.
                self._storage.clear_locks([log.lock_name, ledger_lock(self.folder)])
            for save in batch:
                save.is_over = True
        except BaseException as error:
            cause = f"A save that shared its sync with this one failed: {error}"
            for save in batch:
                save.error = save.error or StorageError(cause, where=log.where, fix="Mend that, then resume.")
                save.is_over = True
            own.error, own.is_over = error, True

    def _may_start_over(self, batch: list[Save]) -> bool:
        """Whether to count on nobody else having written. Being wrong costs reading the log anew."""
        if self._careful_batches:
            self._careful_batches -= 1
            return False
        # A lease must be checked under the lock, and an answer's line depends on what was staged before it.
        return not [save for save in batch if save.lease or (type(save.record) is NewWrites and save.record.answer)]

    def _stage(self, save: Save, lines: list[Line], *, is_own: bool) -> None:
        """Work out a save's lines, validate them, fold them in, and add them to `lines`.

        A refusal is its own caller's alone.
        """
        log = self.log
        save.error = None
        try:
            if save.lease and not is_own:
                save.lease._check()
            for pending in log.ask(partial(lines_for, save.record, save.writer, log)):
                lines.append(log.stage_line(pending, is_modest=save.record.size < _MODEST_BYTES))
        except Exception as error:
            save.error = error
            if not log.is_current:
                raise  # The lines that were staged before are lost too.

    def _follow_up(self, first_new: Line, writer: Writer, owns_snapshot: bool) -> None:
        """After a save: write the snapshot and the cache if they are due."""
        is_due = owns_snapshot and self.log.ask(partial(self.schedule.is_due, first_new, self.snapshot))
        if is_due:
            self._write_snapshot_unless_in_use()
        else:
            self.schedule.put_off(self.catch_up)
        if self.log.cache_is_due(resting=is_due and writer.is_run):
            self.log.write_cache()

    # The snapshot.

    def run_started(self) -> None:
        """A run has read the latest root checkpoint, and goes on from it."""
        with self.log.mutex:
            self.schedule.run_started()

    def write_snapshot(self) -> None:
        """Under the lock, once any edit in the file has been dealt with: make the file show the latest checkpoint."""
        self.schedule.writing()
        if self.snapshot.bring_up_to_date():
            self.schedule.settled()

    def _write_snapshot_unless_in_use(self) -> None:
        """The log has it all, so no run fails because some program has the file open on Windows."""
        try:
            self.write_snapshot()
        except InUseError as error:
            _logger.warning("%s is behind its log while another program has it open.", error.where)
            self.schedule.writing()  # The wait must not count toward the next try.
            self.schedule.put_off()

    def is_behind(self) -> bool:
        """Whether this process has put the snapshot off, and not finished writing it since. This does no I/O."""
        return self.schedule.backlog.has(self.id)

    def catch_up(self) -> None:
        """Write a snapshot that was put off, now that no save has come to do so."""
        write_unless_removed(self.log, self._write_if_behind)

    def _write_if_behind(self) -> None:
        if not self.is_behind():
            return
        had_file = bool(self.snapshot.stamp)
        with self.locked():
            if not self._take_edit(None, None):
                self.schedule.settled()
            elif self.snapshot.stamp or not had_file:  # Else somebody has removed it, and the rest may follow.
                self._write_snapshot_unless_in_use()

    def flush(self, *, closing: bool) -> None:
        """Bring the snapshot up to date, unless it was edited or its store is gone. When `closing`, the cache too."""
        self.schedule.settled()
        if not (self._storage.stamp(self.log.name) and self._storage.stamp(STORE_FILE)):
            return
        with self.locked():
            if self._take_edit(None, None):
                self._write_snapshot_unless_in_use()
            if closing and self.log.cache_is_due(closing=True):
                self.log.write_cache()

    # Hand edits.

    def pending_edit(self, history: History, check: EditCheck | None = None, accepted: object = None) -> Edit | None:
        """The edit of `state.json` that is not in the log yet, if any. One that cannot apply is an error.

        `accepted` is the digest of an edit that a run has already started from, so that it is too late to object.
        """
        document = self.snapshot.edited()
        if self.snapshot.stamp and not history.lines and self.store.storage.stamp(self.log.name) is None:
            raise self.missing_log()
        edit = read_edit(self.snapshot, history, document, accepted=accepted) if document else None
        if edit and check and edit.digest != accepted:
            check(history, edit)
            self._warn_of(history, edit)
        return edit

    def settle_edit(self) -> Edit | None:
        """Under the lock: log a pending edit, and bring the snapshot up to date."""
        edit = self.log.ask(self.pending_edit)
        if edit:
            self.log.ask(lambda history: self._warn_of(history, edit))
            self.log.append_line(edit.to_line(self.log.history))
        self.write_snapshot()
        return edit

    def missing_log(self) -> CorruptionError:
        """The error for a snapshot that has no log beside it."""
        return CorruptionError(
            f"{self.log.where} is missing, though the thread has a snapshot.",
            where=self.log.where,
            fix="Restore it from git, or remove the thread's folder to start anew.",
        )

    def _take_edit(self, seen: object, check: EditCheck | None) -> bool:
        """Log a hand edit that the writer has `seen`. Returns False if the file holds another, which must stay."""
        if self.log.state.lines and self.snapshot.is_untouched():
            self._has_reported_refusal = False
            return True
        try:
            edit = self.log.ask(lambda history: self.pending_edit(history, check, seen))
        except (ConflictError, MissingError, SchemaError) as refusal:
            # The run's work must still be saved. The next read of the thread raises this.
            self._report_once(str(refusal))
            return False
        if edit and seen is not ANY and edit.digest != seen:
            self._report_once(f"{self.snapshot.where} has an edit that the running graph has not read.")
            return False
        self._has_reported_refusal = False
        if edit:
            self.log.append_line(edit.to_line(self.log.history))
        # An edit that is logged already must leave the file too, or it would pass for a stale one after this save.
        if self.snapshot.is_edited:
            self.write_snapshot()
        return True

    def _report_once(self, refusal: str) -> None:
        if not self._has_reported_refusal:
            self._has_reported_refusal = True
            _logger.warning("%s\nThe file is left as it is, and no longer follows the run.", refusal)

    def _warn_of(self, history: History, edit: Edit) -> None:
        """Log an edit's likely slips, once: whoever typed it into the file has had no other word of them."""
        if edit.digest == self._warned_of_edit:
            return
        warnings = list(edit_warnings(history, edit))
        if warnings:
            _logger.warning("%s: the edit applies, but check it.\n%s", self.snapshot.where, "\n".join(warnings))
        self._warned_of_edit = edit.digest


class _OpenThreads(InMemory[Thread]):
    """The threads that a store has in memory. When it closes, those that were saved to are flushed."""

    def __init__(self, store: Store) -> None:
        super().__init__(partial(Thread, store))
        self._store = store
        store.on_close.append(self._closing_jobs)

    def _closing_jobs(self) -> list[Callable[[], None]]:
        written = [thread.id for thread in self.all() if thread.log.was_written]
        thread_ids = dict.fromkeys(self._store.shared(SnapshotBacklog).thread_ids() + written)
        jobs: list[Callable[[], None]] = [partial(self._close, thread_id) for thread_id in thread_ids]
        return [*jobs, partial(self._store.shared(ThreadIndex).add_part_if_due, closing=True)]

    def _close(self, thread_id: str) -> None:
        thread = self.get(thread_id)
        thread.log.was_written = False
        thread.flush(closing=True)


def _check_id(thread_id: str) -> None:
    try:
        thread_id.encode()
    except UnicodeEncodeError:
        where = f"thread id {thread_id!r}"
        raise UsageError(
            f"The {where} holds half a surrogate pair.", where=where, fix="Use whole characters."
        ) from None
