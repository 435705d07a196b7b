"""`saver.retention`: keeping a store from growing without end."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path

from .._codec import Serializer, added_field
from .._core.errors import UNREADABLE, UsageError
from .._core.process import cached_property, interruptible
from .._core.text import choices, cutoff, listed
from .._ledger.call_store import CallStore
from .._store.layout import LEDGER, THREADS, USAGE, ledger_lock, local
from .._store.store import Store
from .._threads.history import History
from .._threads.rewrite import exists, locked_for_deleting
from .._threads.status import STATUSES
from .._threads.thread import Thread, open_thread
from .archive import ArchiveReader, check_target, writing
from .erasure_log import ErasureResult
from .findings import Track
from .removal import CautiousDeletion, Deletion, Pruning, Removal, Spared, delete_held, noting
from .restore import Restoration
from .session_state import SessionState
from .values import TagChecker


@dataclass
class RetentionResult:
    """What `prune`, `delete` or `restore` did or, in a dry run, would do."""

    checkpoints: dict[str, int] = field(default_factory=dict)
    """By thread: how many checkpoints went, or came back."""
    spared: dict[str, str] = field(default_factory=dict)
    """By thread: why it was left alone, though it was asked for."""
    failed: dict[str, str] = field(default_factory=dict)
    """By thread: the error that reading it gave. It was left alone too."""
    archive: Path | None = None
    """The archive, if one was written."""
    archive_has_secrets: bool = False
    """Whether it holds secrets or private channels, and so must stay out of git."""
    sessions: dict[str, int] = added_field(dict)  # noqa: RUF009 (it returns a dataclasses.field)
    """By each of `checkpoints` that is a session: how many items went, or the archive has."""


class Retention:
    """Removes old checkpoints and threads, and brings them back from an archive. Get it as `saver.retention`.

    Nothing is ever deleted but by these methods, and by LangGraph's own on the saver.

    Args:
        track: Wraps each pass over the threads, to show progress.
        kept: Hears how many of a pruned thread's checkpoints stay only for a delta channel.
        serde: Gives the saver's own serializer, without which `erase` cannot read metadata that went through it.
    """

    def __init__(
        self,
        store: Store,
        track: Track = iter,
        kept: Callable[[str, int], None] | None = None,
        serde: Callable[[], Serializer | None] = lambda: None,
    ) -> None:
        self._serde = serde
        self._store = store
        self._track = track
        self._kept = kept

    @interruptible
    def prune(
        self,
        *,
        keep: int | None = None,
        older_than: timedelta | None = None,
        threads: Iterable[object] | None = None,
        status: str | Iterable[str] = (),
        archive: str | os.PathLike[str] | None = None,
        force: bool = False,
        dry_run: bool = False,
    ) -> RetentionResult:
        """Drop old checkpoints, with the artifacts and secrets that only they used. States and calls stay.

            saver.retention.prune(keep=20, older_than=timedelta(days=30))

        Args:
            keep: How many of each thread's last checkpoints stay. The latest always does.
            older_than: Only checkpoints older than this go.
            threads: The ids of the threads to prune. By default, all.
            status: Only threads with this status, or one of these.
            archive: A new file to save the threads in first, for `restore`.
            force: Do not spare threads that wait, have steps left, or have a call in doubt.
            dry_run: Change nothing.

        Raises:
            UsageError: An argument cannot work. A thread that cannot be read is listed in `failed` instead.
        """
        if keep is None and older_than is None:
            fix = "Pass keep=N, older_than=timedelta(...), or both."
            raise UsageError("Say what prune is to keep.", where="prune", fix=fix)
        if keep is not None and (type(keep) is not int or keep < 1):
            cause = f"keep= is a whole number from 1 up, not {keep!r}."
            raise UsageError(cause, where="keep=", fix="To keep nothing, use delete.")
        statuses = choices(status, STATUSES, "status")
        job = Pruning(self._call_store, cutoff(older_than), statuses, force, keep or 1)
        result = self._remove(job, threads, archive, dry_run)
        for thread_id, number in job.for_deltas.items():
            if self._kept and number and thread_id not in result.spared and thread_id not in result.failed:
                self._kept(thread_id, number)
        return result

    @interruptible
    def delete(
        self,
        *,
        threads: Iterable[object] | None = None,
        older_than: timedelta | None = None,
        status: str | Iterable[str] = (),
        archive: str | os.PathLike[str] | None = None,
        force: bool = False,
        dry_run: bool = False,
    ) -> RetentionResult:
        """Delete the threads that fit every filter given, with their calls, artifacts and secrets.

        Business keys stay. A thread that has failed goes only if `threads` or `status` asks for it.

            saver.retention.delete(status="done", older_than=timedelta(days=90), archive="2025.zip")

        Args:
            threads: The ids of the threads to delete.
            older_than: Only threads whose last save or call is longer ago than this.
            status: Only threads with this status, or one of these.
            archive: A new file to save the threads in first, for `restore`.
            force: Do not spare threads that wait, have steps left, or have a call in doubt.
            dry_run: Change nothing.

        Raises:
            UsageError: No filter is given, or an argument cannot work.
        """
        statuses = choices(status, STATUSES, "status")
        job = CautiousDeletion(self._call_store, cutoff(older_than), statuses, force, threads is not None)
        if threads is None and job.cutoff is None and not job.statuses:
            fix = "Pass threads=[...], older_than=timedelta(...), or status=."
            raise UsageError("Say which threads to delete.", where="delete", fix=fix)
        result = self._remove(job, threads, archive, dry_run)
        result.sessions = {name: items for name, (_, items) in job.sessions.items() if name in result.checkpoints}
        return result

    @interruptible
    def restore(self, archive: str | os.PathLike[str], *, dry_run: bool = False) -> RetentionResult:
        """Bring back what an archive holds. A thread that has gone on since keeps its state. It can be run again.

            saver.retention.restore("2025.zip")

        Args:
            archive: A file that `prune` or `delete` wrote.
            dry_run: Change nothing.

        Raises:
            UsageError: The file cannot be opened.
            CorruptionError: The archive is damaged.
            VersionError: A newer release made it.
        """
        result = RetentionResult()
        tags = TagChecker()
        self._store.check()
        with closing(ArchiveReader(Path(archive).expanduser())) as reader:
            thread_ids = reader.thread_ids()
            if not dry_run:
                # A trial first, so that a damaged archive is refused before anything is written.
                for thread_id in self._track(thread_ids):
                    Restoration(reader, open_thread(self._store, thread_id))
            for thread_id in self._track(thread_ids):
                restoration = Restoration(reader, open_thread(self._store, thread_id))
                with noting(result, thread_id):
                    result.checkpoints[thread_id] = restoration.count() if dry_run else restoration.apply(tags)
                    if restoration.session.conversation.header:
                        result.sessions[thread_id] = len(restoration.session.conversation.items)
        return result

    @interruptible
    def erase(
        self,
        *,
        where: Mapping[str, object] | None = None,
        namespaces: Iterable[Sequence[str]] = (),
        threads: Iterable[object] = (),
        force: bool = False,
        dry_run: bool = False,
    ) -> ErasureResult:
        """Remove all that the store holds on a user: threads and facts, with their history and every local copy.

        Whatever any of the first three arguments names goes. A business key keeps only what stops it from running
        again. Look at the result's `complete`. After a kill, or once what was in the way is gone, call it again.

            result = saver.retention.erase(where={"user_id": "ann"}, namespaces=[("users", "ann")])
            assert result.complete, result

        Args:
            where: The threads whose metadata has each of these values. One that has also had others is spared.
            namespaces: These namespaces of facts, and all below them.
            threads: The threads with these ids, also damaged ones, and what deleted ones have left.
            force: Do not spare a thread that has a call in doubt, or whose ledger cannot be read. And accept
                that a thread which only wrote one of the facts, or was started by one of these, is not the user's.
            dry_run: Change nothing.

        Raises:
            UsageError: Nothing is named, `where` or a namespace is empty, or an argument cannot work.
            StorageError: The disk or the database failed, so the erasure is not finished.
        """
        from .erasure import Erasure, ErasureRequest

        request = ErasureRequest.checked(where, namespaces, threads)
        return Erasure(self._store, request, self._serde(), self._track, force=force, dry_run=dry_run).run()

    async def aerase(
        self,
        *,
        where: Mapping[str, object] | None = None,
        namespaces: Iterable[Sequence[str]] = (),
        threads: Iterable[object] = (),
        force: bool = False,
        dry_run: bool = False,
    ) -> ErasureResult:
        """As `erase`, for async code. Once it has begun, a cancellation does not stop the erasure.

        result = await saver.retention.aerase(where={"user_id": "ann"})
        """
        # Not on the pool that saves: this waits for locks that those saves hold.
        return await asyncio.to_thread(
            self.erase, where=where, namespaces=namespaces, threads=threads, force=force, dry_run=dry_run
        )

    @cached_property
    def _call_store(self) -> CallStore:
        # Not the ledger's own: a call that waits for a lock of ours holds that one's mutex.
        return CallStore(self._store)

    def _remove(
        self, job: Removal, threads: Iterable[object] | None, archive: str | os.PathLike[str] | None, dry_run: bool
    ) -> RetentionResult:
        """Plan without locks, write the archive if there is to be one, then judge and remove under the locks."""
        result = RetentionResult()
        path = None if archive is None else Path(archive).expanduser()
        if path:
            check_target(path, self._store.storage)
        # A thread that cannot be read can be neither filtered nor archived.
        takes_unreadable = isinstance(job, Deletion) and job.force and not (path or job.cutoff or job.statuses)
        planned: dict[str, int] = {}
        for thread in self._threads(threads, result):
            with noting(result, thread.id):
                try:
                    count = thread.read(partial(job.judge, thread), whole=True)
                except UNREADABLE:
                    if not takes_unreadable:
                        raise
                    self._delete_unreadable(job, thread, dry_run)
                    result.checkpoints[thread.id] = 0
                    continue
                if count is not None:
                    planned[thread.id] = count
        if dry_run:
            result.checkpoints |= planned
            return result
        archived = self._archive(job, list(planned), path, result) if path and planned else None
        for thread_id in self._track(list(planned if archived is None else archived)):
            thread = open_thread(self._store, thread_id)
            with noting(result, thread_id), job.holding(thread) as history:
                count = job.judge(thread, history)
                if count is None:
                    continue
                # An edit that is about to be deleted need not be saved, and the disk may be full.
                if archived is not None or not isinstance(job, Deletion):
                    thread.settle_edit()
                if archived is not None and archived[thread_id] != _stamps(thread):
                    raise Spared("It went on while the archive was written.")
                job.apply(thread, history)
                result.checkpoints[thread_id] = count
        return result

    def _archive(self, job: Removal, thread_ids: list[str], path: Path, result: RetentionResult) -> dict[str, object]:
        """Write the archive. Returns the stamps that each thread's files had as they went in."""
        archived = {}
        with writing(path) as writer:
            for thread in map(partial(open_thread, self._store), self._track(thread_ids)):
                with noting(result, thread.id), _held(thread) as history:
                    if job.judge(thread, history) is not None:
                        thread.settle_edit()
                        writer.add(thread, history)
                        archived[thread.id] = _stamps(thread)
        result.archive = path if writer.thread_ids else None
        result.archive_has_secrets = writer.has_secrets
        return archived

    def _delete_unreadable(self, job: Removal, thread: Thread, dry_run: bool) -> None:
        job.spare_if_busy(thread)
        if not dry_run:
            with locked_for_deleting(thread):
                job.spare_if_busy(thread)
                delete_held(thread)

    def _threads(self, named: Iterable[object] | None, result: RetentionResult) -> Iterator[Thread]:
        """The threads that were named and exist, or else all. The others are noted in `result`."""
        store = self._store
        if named is None:
            for name in self._track(store.folder_names() if store.check() else []):
                thread_id = None
                with noting(result, name):
                    thread_id = store.thread_id_in(f"{THREADS}/{name}")
                if thread_id is not None:
                    yield open_thread(store, thread_id)
            return
        thread_ids = list(dict.fromkeys(map(str, listed(named))))
        for thread in map(partial(open_thread, store), self._track(thread_ids)):
            if exists(thread):
                yield thread
            else:
                result.spared[thread.id] = "There is no such thread."


@contextmanager
def _held(thread: Thread) -> Iterator[History]:
    """Hold a thread's lock and its ledger's. Gives its whole history."""
    with thread.locked(whole=True), thread.store.storage.locked(ledger_lock(thread.folder)):
        yield thread.log.history


def _stamps(thread: Thread) -> object:
    """Something that changes with each save and each call of a thread."""
    ledger = f"{thread.folder}/{LEDGER}"
    names = (thread.log.name, ledger, local(ledger), f"{thread.folder}/{USAGE}", *SessionState.log_names(thread.id))
    return [thread.store.storage.stamp(name) for name in names]
