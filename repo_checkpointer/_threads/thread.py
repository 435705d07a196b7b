"""One thread: its log, its snapshot, and the lock around both."""

from __future__ import annotations

import contextvars
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from .._backends import ANY, LOCAL
from .._core.errors import ConflictError, CorruptionError, MissingError, SchemaError, StorageError, UsageError
from .._core.json import BAD_JSON, dumps, loads
from .._store.layout import safe_name, thread_folder
from .._store.lease import check_lease
from .channels import ERROR, INTERRUPT, PULL_PATH, START
from .edit_warnings import edit_warnings
from .edits import Edit, read_edit
from .history import Checkpoint, History, Line
from .log import ThreadLog
from .snapshot import SnapshotFile, render
from .status import has_triggers, metadata_field

if TYPE_CHECKING:
    from .._codec import EncodeCache
    from .._store.store import Store
    from .lines import PendingLine

T = TypeVar("T")
Vet = Callable[[Edit], None]
"""A program's own check of an edit, with its classes and its schema."""

SNAPSHOT_EVERY = 1.0
_MOST_DELETED_IDS = 2048
_REFUSALS = (ConflictError, MissingError, SchemaError)
_logger = logging.getLogger("repo_checkpointer")

_LARGEST_BATCH = 64
_BATCH_WAIT = 0.002

Take: TypeAlias = Callable[["Save | None"], Iterator["Save"]]
"""Hands out the waiting saves, oldest first, or only the one that it is given."""


class Thread:
    """Making one does no I/O. Use `log` and `snapshot` only inside `read` or `locked`."""

    def __init__(self, store: Store, thread_id: str) -> None:
        try:
            thread_id.encode()
        except UnicodeEncodeError:
            raise UsageError(
                f"The thread id {thread_id!r} holds half a surrogate pair. Use whole characters."
            ) from None
        self.store, self.id = store, thread_id
        self.folder = thread_folder(thread_id)
        self.log = ThreadLog(store.storage, thread_id, self._restart)
        self.snapshot = SnapshotFile(store.storage, thread_id)
        self._mutex = threading.RLock()
        self._queue = SaveQueue(self._mutex)
        self._tombstone = f"{LOCAL}/deleted/{safe_name(thread_id)}.json"
        self._deleted: frozenset[str] | None = None
        self._snapshot_at = time.monotonic()
        self._resumed_after = 0
        self._warned = self._cautioned = ""
        self.written = False

    @cached_property
    def cache(self) -> EncodeCache:
        from .._codec import EncodeCache

        return EncodeCache()

    def read(self, question: Callable[[History], T], *, whole: bool = False) -> T:
        """Ask about the log as it is now. This takes no lock in the store, and writes nothing."""
        with self._mutex:
            self.log.refresh(whole=whole)
            return self.log.ask(question)

    def pending_edit(self, history: History, vet: Vet | None = None, accepted: object = None) -> Edit | None:
        """An edit of `state.json` that is not in the log yet. One that cannot apply is an error."""
        document = self.snapshot.edited()
        if self.snapshot.stamp and not history.lines and self.store.storage.stamp(self.log.name) is None:
            raise CorruptionError(
                f"{self.log.attachments.where} is missing, though the thread has a snapshot. "
                "Restore it from git, or remove the thread's folder to start anew."
            )
        edit = document and read_edit(self, history, document, accepted=accepted)
        if edit and vet and edit.digest != accepted:
            vet(edit)
            self._caution(history, edit)
        return edit or None

    @contextmanager
    def locked(self, *, refresh: bool = True, whole: bool = False) -> Iterator[None]:
        """The right to write. Not re-entrant. Without `refresh`, a damaged log is no obstacle."""
        store = self.store
        with self._mutex:
            store.prepare()
            with store.storage.locked(self.folder):
                check_lease(store.storage, self.id)
                if refresh:
                    self.log.refresh(whole=whole)
                    if not self.log.history.thread_id:
                        store.prepare(again=True)
                yield

    def settle_edit(self, vet: Vet | None = None) -> Edit | None:
        """Under the lock: log a pending edit, and bring the snapshot up to date."""
        edit = self.log.ask(lambda history: self.pending_edit(history, vet))
        if edit:
            self.log.ask(lambda history: self._caution(history, edit))
            self.log.append(edit.to_line(self.log.history))
        self.write_snapshot()
        return edit

    def save(self, save: Save, *, wait_for_batch: bool = False) -> None:
        """Append what a save makes of the history. `wait_for_batch` waits a moment for one to share a sync with."""
        self._queue.make(save, self._save_batch, wait_for_batch=wait_for_batch)
        self.store.catch_up()

    def write_snapshot(self) -> None:
        """Under the lock, once any edit in the file has been dealt with."""
        self._snapshot_at = time.monotonic()
        attachments = self.log.attachments
        document = self.log.ask(lambda history: (head := history.latest()) and render(history, head, attachments))
        if not document or self.snapshot.replace(document):
            self.store.caught_up(self)

    def flush(self, *, closing: bool) -> None:
        """Bring the snapshot up to date, unless it was edited. When closing, the cache too."""
        self.store.caught_up(self)
        if self.store.storage.stamp(self.log.name) is None:
            return
        with self.locked():
            if self._take_edit(None, None):
                self.write_snapshot()
            if closing and self.log.cache_is_due(closing=True):
                self.log.write_cache()

    def was_deleted(self, checkpoint_id: str) -> bool:
        """Under the lock: whether a checkpoint went with this thread when it was deleted."""
        if self._deleted is None:
            try:
                self._deleted = frozenset(loads(self.store.storage.read(self._tombstone) or b"[]"))
            except (TypeError, *BAD_JSON):
                where = self.store.storage.describe(self._tombstone)
                raise CorruptionError(f"{where} is damaged. Remove it.") from None
        return checkpoint_id in self._deleted

    def mark_deleted(self, checkpoint_ids: list[str]) -> None:
        """Runs from before an earlier deletion may still be going, so its ids stay too, after the new ones."""
        earlier: list[str] = []
        with suppress(TypeError, *BAD_JSON):
            earlier = list(map(str, loads(self.store.storage.read(self._tombstone) or b"[]")))
        ids = list(dict.fromkeys(checkpoint_ids + earlier))[:_MOST_DELETED_IDS]
        self.store.storage.write(self._tombstone, dumps(ids))
        self._deleted = None

    def resumed(self) -> None:
        """A run starts, so the questions and errors in the log no longer mean that one is about to end."""
        with self._mutex:
            lines = self.log.history.lines
            self._resumed_after = lines[-1].number if lines else 0

    def _caution(self, history: History, edit: Edit) -> None:
        """Once for each edit: whoever typed it into the file has had no other word of it."""
        if edit.digest != self._cautioned:
            if notes := list(edit_warnings(history, edit)):
                _logger.warning("%s: the edit applies, but check it.\n%s", self.snapshot.where, "\n".join(notes))
            self._cautioned = edit.digest

    def _restart(self) -> None:
        self._deleted, self._resumed_after = None, 0
        self.store.check()

    def _save_batch(self, own: Save, take: Take) -> None:
        log, lines = self.log, []
        with self.locked():
            may_replace = self._take_edit(own.seen, own.vet)
            # What becomes of an edit depends on who saves, so while there is one each goes by itself.
            for save in take(None if may_replace else own):
                try:
                    if save is not own:
                        save.context.run(check_lease, self.store.storage, self.id)
                    if pending := log.ask(save.compose):
                        lines.append(log.stage(pending))
                except Exception as error:
                    # A refusal is its caller's alone.
                    save.error = error
                    if not log.is_current:
                        raise
            log.flush()
            if lines:
                self._after_save(lines, may_replace)

    def _after_save(self, lines: list[Line], may_replace: bool) -> None:
        self.written = True
        if may_replace and self.log.ask(lambda history: self._snapshot_is_due(history, lines)):
            self.write_snapshot()
        else:
            self.store.lagging(self)
        if self.log.cache_is_due():
            self.log.write_cache()

    def _take_edit(self, seen: object, vet: Vet | None) -> bool:
        """Log an edit that the writer knows of. Returns whether the snapshot may be replaced."""
        try:
            edit = self.log.ask(lambda history: self.pending_edit(history, vet, seen))
            if edit and seen is not ANY and edit.digest != seen:
                raise ConflictError(f"{self.snapshot.where} has an edit that the running graph has not read.")
        except _REFUSALS as refusal:
            # The run's work must still be saved. The next read of the thread raises this.
            if self.snapshot.where not in self._warned:
                self._warned = str(refusal)
                _logger.warning("%s\nThe file is left as it is, and no longer follows the run.", refusal)
            return False
        self._warned = ""
        if edit:
            self.log.append(edit.to_line(self.log.history))
        # An edit that is logged already must leave the file too, or it would pass for a stale one after this save.
        if self.snapshot.is_edited:
            self.write_snapshot()
        return True

    def _snapshot_is_due(self, history: History, lines: list[Line]) -> bool:
        if (head := history.latest()) is None:
            return False
        is_time = not self.snapshot.stamp or time.monotonic() - self._snapshot_at >= SNAPSHOT_EVERY
        # The input is about to become values. A snapshot from before that would stand for a second, or after a kill.
        if is_time and not _is_taking_input(head):
            return True
        if head.lines[-1].number < lines[0].number:
            return False
        if not has_triggers(head) or metadata_field(history, head, "source") == "update":
            return True
        return any(
            earlier.record["kind"] == "void" or any(write.channel in (ERROR, INTERRUPT) for write in earlier.writes)
            for earlier in head.lines
            if earlier.number > self._resumed_after
        )


def _is_taking_input(head: Checkpoint) -> bool:
    """The functional API runs its tasks on the input checkpoint, and is past this once one of them has written."""
    return head.record.get("next") == [START] and all(w.path in ("", PULL_PATH + START) for w in head.writes.values())


class Save:
    """One line to come.

    A run passes as `seen` the digest of the edit that it started from, or `None`, and other callers pass `ANY`.
    Any other edit was made behind the run's back: logging it would bury it under checkpoints that lack it.
    """

    def __init__(self, compose: Callable[[History], PendingLine | None], seen: object, vet: Vet | None) -> None:
        self.compose, self.seen, self.vet = compose, seen, vet
        self.context = contextvars.copy_context()
        self.error: Exception | None = None
        self.over = threading.Lock()
        self.over.acquire()


class SaveQueue:
    def __init__(self, mutex: threading.RLock) -> None:
        self._mutex = mutex
        self._waiting: list[Save] = []

    def make(self, save: Save, lead: Callable[[Save, Take], None], *, wait_for_batch: bool) -> None:
        """Return once `save` is durable, through another caller's `lead` or this one's."""
        self._waiting.append(save)
        try:
            if not (wait_for_batch and save.over.acquire(timeout=_BATCH_WAIT)):
                with self._mutex:
                    while save.over.locked():
                        self._lead(save, lead)
        except BaseException:
            with self._mutex:
                if save in self._waiting:
                    self._waiting.remove(save)
            raise
        if save.error:
            raise save.error

    def _lead(self, own: Save, lead: Callable[[Save, Take], None]) -> None:
        taken: list[Save] = []

        def take(only: Save | None) -> Iterator[Save]:
            while self._waiting and len(taken) < (1 if only else _LARGEST_BATCH):
                taken.append(self._waiting.pop(self._waiting.index(only) if only else 0))
                yield taken[-1]

        try:
            lead(own, take)
        except BaseException as error:
            for save in taken:
                save.error = save.error or StorageError(f"A save that shared its sync with this one failed: {error}")
            raise
        finally:
            for save in taken:
                save.over.release()
