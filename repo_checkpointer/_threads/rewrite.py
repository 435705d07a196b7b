"""Changing a thread's log as a whole: pruning, copying and deleting, and the steps that other rewrites share.

A line is a change to earlier ones, so none can simply be dropped or altered. A rewrite builds a new log:

    with rewriting(thread) as history:
        builder = LogBuilder(thread)
        for line in history.lines:
            builder.copy(history, line)
        install(thread, builder.lines)
"""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from .._backends.disk import is_disk_full
from .._core.errors import ConflictError, CorruptionError, StorageError, UsageError, reworded
from .._core.json import BAD_JSON, Json, Record, loads
from .._core.schema import builtin_schema
from .._store.attachments import unused_attachments
from .._store.git import Git
from .._store.layout import ARTIFACTS, LEDGER, SECRETS, THREADS, call_lock, lease_lock, ledger_lock, local
from .._store.lease import check_lease
from .._store.lines import CONFLICT_MARKERS, unseal
from .history import Checkpoint, History, Line, values_of
from .lines import LineBuilder, NewWrite, PendingLine, base_for, without_usual, writes_of
from .log import keep_encoded
from .metadata import metadata_to_keep
from .owners import keep_owners
from .records import as_thread_record, fields_of
from .status import valueless_channels
from .thread import Thread

if TYPE_CHECKING:
    from .model_calls import ModelCallLog

_REBUILT_FIELDS = ("base", "uses", "values", "graph", "writes", "artifacts", "secrets", "sum")
"""The fields of a line that depend on the lines before it, and so are worked out anew for a copy."""

_MOST_TOMBSTONE_IDS = 512
_logger = logging.getLogger("repo_checkpointer")


# Building a new log, and putting it in place.


@contextmanager
def rewriting(thread: Thread) -> Iterator[History]:
    """The thread's lock and its whole history, with any edit logged first, so that a rewrite cannot lose it."""
    with thread.locked(whole=True):
        thread.settle_edit()
        yield thread.log.history


class LogBuilder:
    """A log in memory, as its `lines` and as the `history` that they fold to. Only its attachments are stored."""

    def __init__(self, thread: Thread) -> None:
        self._log = thread.log
        self.history = thread.log.start()
        header, data = thread.log.header()
        self.history.add(as_thread_record(header), 1)
        self.lines = [data]

    @classmethod
    def of(cls, thread: Thread, lines: Iterable[bytes], where: str) -> LogBuilder:
        """Start from a whole log of the thread, byte for byte. `where` names that log in errors."""
        builder = cls(thread)
        kept = [line.strip() for line in lines if line.strip()]
        if kept:
            builder.lines = kept
            builder.history = thread.log.start()
            thread.log.fold_lines(builder.history, kept, where=where)
        return builder

    def add(self, pending: PendingLine) -> None:
        """Validate a new line, and add it."""
        record, data = self._log.pack(fields_of(pending.record), pending.private)
        self.lines.append(data)
        line = self.history.add(as_thread_record(record), len(self.lines), len(data))
        keep_encoded(self.history, line, pending)

    def copy(
        self,
        source: History,
        line: Line,
        fields: Record | None = None,
        *,
        state: tuple[dict[str, Json], Record] | None = None,
        writes: list[NewWrite] | None = None,
        private: Collection[str] = (),
    ) -> None:
        """Add a line of another history, compared anew with the lines that are here.

        Args:
            fields: Fields to replace. `None` removes one.
            state: Values and LangGraph's bookkeeping, in the place of a checkpoint's or an edit's own.
            writes: Writes in the place of the line's own.
            private: More channels that must stay out of git.
        """
        if line.record["kind"] == "thread":
            return
        own = {key: source.literal(line.record, key) for key in line.record if key not in _REBUILT_FIELDS}
        kept = {key: value for key, value in (own | (fields or {})).items() if value is not None}
        head = as_thread_record(without_usual(kept))
        private = {*source.private_channels, *private}
        if head["kind"] == "writes":
            # An answer may be private before any channel that makes it so has been written.
            private |= {write.channel for write in line.writes if write.value.private}
            builder = self._line_after(head.get("ns", ""), head["checkpoint"], private)
            self.add(builder.writes(head, writes_of(source, line) if writes is None else writes))
        elif head["kind"] == "checkpoint" or head["kind"] == "edit":
            follows = head.get("parent") if head["kind"] == "checkpoint" else head["checkpoint"]
            builder = self._line_after(kept.get("ns", ""), follows, private)
            values, graph = state or (values_of(source, line), line.graph)
            self.add(builder.state(head, values, graph))
        else:
            self.add(PendingLine(head))

    def take(self, source: LogBuilder, line: Line, fields: Record) -> None:
        """As `copy`, but a line that needs no change keeps its bytes, so its private values need not be here."""
        if fields or any(checksum not in self.history.by_sum for checksum in line.bases):
            self.copy(source.history, line, fields)
            return
        data = source.lines[line.number - 1]
        self.lines.append(data)
        self.history.add(line.record, len(self.lines), len(data))

    def _line_after(self, ns: str, checkpoint_id: str | None, private: Collection[str]) -> LineBuilder:
        return LineBuilder(self.history, base_for(self.history, ns, checkpoint_id), private)


def install(
    thread: Thread,
    lines: list[bytes],
    *,
    same_state: bool = False,
    pruning: bool = False,
    only_secrets: Collection[str] | None = None,
) -> None:
    """Under the lock: put a new log in place, and only then `finish_install`.

    `same_state` promises that the latest checkpoint stays as it is.
    """
    if pruning:
        model_calls_of(thread).drop()  # They quote what is pruned, and a pruned thread cannot be replayed.
    # A kill may leave no snapshot, but never one that the log contradicts.
    if not same_state and thread.snapshot.edited() is None:
        thread.store.storage.delete(thread.snapshot.name)
    thread.log.replace(lines)
    finish_install(thread, pruning=pruning, only_secrets=only_secrets)


def model_calls_of(thread: Thread) -> ModelCallLog:
    """The log of a thread's recorded model calls, which need not exist."""
    from .model_calls import ModelCallLog  # Every saver loads this module, and few need that one.

    return ModelCallLog.of_thread(thread.store, thread.id)


def finish_install(thread: Thread, *, pruning: bool = False, only_secrets: Collection[str] | None = None) -> None:
    """Bring the snapshot and the cache in step with a log that was just read whole, and remove its `unused_files`.

    With `only_secrets`, no secret goes that is not among these names.
    """
    storage = thread.store.storage
    secrets_folder = local(f"{thread.folder}/{SECRETS}/")
    if thread.snapshot.edited() is None:
        thread.write_snapshot()
    with storage.locked(ledger_lock(thread.folder)):
        for name in unused_files(thread, thread.log.history, pruning=pruning):
            if only_secrets is None or name in only_secrets or not name.startswith(secrets_folder):
                storage.delete(name)
    if thread.log.cache_is_due(closing=True):
        thread.log.write_cache()


def unused_files(thread: Thread, history: History, *, pruning: bool = False) -> list[str]:
    """The artifacts and secrets that neither a thread's whole history nor its ledger needs.

    `pruning` is as for `unused_attachments`.
    """
    storage = thread.store.storage
    ledger = f"{thread.folder}/{LEDGER}"
    fix = f"See: {thread.store.command('verify')}"
    records = [fields_of(line.record) for line in history.lines]
    for name in (ledger, local(ledger)):
        where = storage.describe(name)
        for number, line in enumerate(storage.read_log(name).lines, 1):
            if line.strip() and not line.startswith(CONFLICT_MARKERS):
                try:
                    records.append(unseal(line, builtin_schema("call"), f"{where}, line {number}"))
                except CorruptionError as damage:
                    raise reworded(damage, fix=fix) from None
    return unused_attachments(storage, Git(storage), thread.folder, records, pruning=pruning)


# Pruning.


def keep_only(thread: Thread, choose: Callable[[History], Collection[Checkpoint]]) -> int:
    """Drop the checkpoints that are not chosen, nor needed by those. Returns how many went."""
    if thread.store.storage.stamp(thread.log.name) is None:
        return 0
    with rewriting(thread) as history:
        kept = with_delta_ancestors(history, choose(history))
        dropped = len(history.in_order) - len(kept)
        if dropped:
            install(thread, lines_of_only(thread, history, kept), same_state=history.latest() in kept, pruning=True)
        return dropped


def newest(history: History, count: int) -> list[Checkpoint]:
    """The last `count` checkpoints of each namespace."""
    return [checkpoint for checkpoints in history.namespaces.values() for checkpoint in checkpoints[-count:]]


def with_delta_ancestors(history: History, wanted: Iterable[Checkpoint]) -> set[Checkpoint]:
    """The checkpoints, and those ancestors whose writes are the only record of a delta channel's value."""
    deltas = _delta_channels(history)
    kept: set[Checkpoint] = set()
    walked_for: dict[Checkpoint, set[str]] = {}
    for checkpoint in wanted:
        kept.add(checkpoint)
        valueless = deltas.intersection(valueless_channels(checkpoint))
        for ancestor, channels in history.delta_ancestors(checkpoint, valueless):
            if channels <= walked_for.setdefault(ancestor, set()):
                break  # An earlier walk has gone on from here for these channels.
            kept.add(ancestor)
            walked_for[ancestor] |= channels
    return kept


def lines_of_only(thread: Thread, history: History, kept: Collection[Checkpoint]) -> list[bytes]:
    """A log with these checkpoints of a whole history."""
    last_id = max(checkpoint.id for checkpoint in history.in_order)
    # Writes that came before their checkpoint belong to a run that may still be going.
    awaited = [checkpoint for checkpoint in history.by_id.values() if not checkpoint.record and checkpoint.id > last_id]
    lines = {line for checkpoint in (*kept, *awaited) for line in checkpoint.lines}
    root = history.namespaces.get("", [])
    dropped = [checkpoint for checkpoint in root if checkpoint not in kept]
    first = next((checkpoint for checkpoint in root if checkpoint in kept), None)
    earlier = metadata_to_keep(history, dropped, first) if first and dropped else None
    builder = LogBuilder(thread)
    for line in history.lines:
        if line in lines:
            is_first = first is not None and line.record is first.record
            builder.copy(history, line, {"earlier_metadata": earlier} if earlier and is_first else None)
    return builder.lines


def _delta_channels(history: History) -> set[str]:
    """A thread's delta channels. Metadata names them, but not in every release of LangGraph.

    So a channel counts too if a write gave it a new version and no value.
    """
    channels = set(history.delta_channels)
    for checkpoint in history.in_order:
        parent = history.find(checkpoint.ns, checkpoint.parent or "")
        if parent is None:
            continue
        written = {write.channel for write in parent.writes.values()}
        for channel in written.intersection(valueless_channels(checkpoint)) - channels:
            if parent.versions.get(channel) != checkpoint.versions.get(channel):
                channels.add(channel)
    return channels


# Copying.


def copy_thread(source: Thread, target: Thread, copy_calls: Callable[[], None]) -> None:
    """Copy a thread to an id that has no checkpoints. `copy_calls` copies its ledger.

    The target's log is written last, so a kill leaves no thread that lacks its calls or artifacts.
    """
    storage = source.store.storage
    for thread in (source, target):
        # A copy of a run that waits could be approved twice, and a session's ledger must not get a graph's calls.
        if source.store.is_session(thread.id):
            cause = f"{thread.id!r} is a session of the Agents SDK, and no graph's thread. Nothing was copied."
            fix = "Copy a conversation with: await new_session.add_items(await session.get_items())"
            raise UsageError(cause, where=f"session {thread.id!r}", fix=fix)
    if source is target or storage.stamp(source.log.name) is None:
        return
    # Always in one order, so that two copies in opposite directions cannot deadlock.
    first, second = sorted((source, target), key=lambda thread: thread.id)
    with first.locked(whole=True), second.locked(whole=True):
        if target.log.history.in_order:
            raise ConflictError(
                f"The thread {target.id!r} already exists, so {source.id!r} was not copied.",
                where=f"thread {target.id!r}",
                fix="Delete it first, or choose another id.",
            )
        source.settle_edit()
        copied = _copy_attachments(source, target)
        copy_calls()
        model_calls_of(source).copy_to(model_calls_of(target))
        lines = [line for line in storage.read_log(source.log.name).lines if line.strip()]
        _, header = target.log.header()
        target.log.replace([header, *lines[1:]])
        finish_install(target, only_secrets=copied)


def _copy_attachments(source: Thread, target: Thread) -> set[str]:
    """Copy the artifacts and the secrets. Returns the full names of the copies."""
    storage = source.store.storage
    folders = {
        f"{source.folder}/{ARTIFACTS}": f"{target.folder}/{ARTIFACTS}",
        local(f"{source.folder}/{SECRETS}"): local(f"{target.folder}/{SECRETS}"),
    }
    copied = set()
    for old, new in folders.items():
        for name in storage.children(old):
            data = storage.read(f"{old}/{name}")
            if data is not None:
                storage.write(f"{new}/{name}", data)
                copied.add(f"{new}/{name}")
    return copied


# Deleting.


def exists(thread: Thread) -> bool:
    """Whether anything of a thread is there, be it only under `.local/`."""
    storage = thread.store.storage
    return thread.store.check() and bool(storage.children(thread.folder) or storage.children(local(thread.folder)))


@contextmanager
def locked_for_deleting(thread: Thread) -> Iterator[None]:
    """Hold a thread's lock and its ledger's, and afterwards leave nothing of them. The log is not read.

    The store is neither upgraded nor completed, since the disk may be full.
    """
    storage = thread.store.storage
    thread.store.check()
    with thread.log.locked(refresh=False, prepare=False), storage.locked(ledger_lock(thread.folder)):
        check_lease(storage, thread.id)
        yield
    storage.clear_locks([thread.log.lock_name, ledger_lock(thread.folder), lease_lock(thread.id)])


def erase(thread: Thread) -> None:
    """Inside `locked_for_deleting`: delete a thread with its calls, artifacts and secrets. It may be damaged."""
    storage = thread.store.storage
    checkpoint_ids = _last_ids(storage.read_log(thread.log.name).lines)
    is_marked = _mark_deleted(thread, checkpoint_ids)
    keep_owners(thread)
    _clear_call_locks(thread)
    thread.log.forget()
    # What repairs set aside goes first, so that after a kill the thread is still there to be deleted again.
    storage.delete(local(f"removed/{thread.folder}"))
    storage.delete(local(f"removed/local/{thread.folder}"))
    if not checkpoint_ids:
        # An earlier deletion may have failed at its sync. A power loss must not bring a log back without its secrets.
        storage.sync_names(THREADS)
    storage.delete(thread.folder)
    storage.delete(local(thread.folder))
    thread.schedule.settled()
    # The deletion has made room, and the lock has kept every run out meanwhile.
    if not is_marked and not _mark_deleted(thread, checkpoint_ids):
        _logger.warning("The thread %r is deleted, but the disk is still full. Stop any run of it.", thread.id)


def _clear_call_locks(thread: Thread) -> None:
    """Remove the lock files that a kill has left of a thread's last calls."""
    storage = thread.store.storage
    # A ledger that cannot be read must not keep its thread from being deleted. `repair` clears those locks.
    with suppress(CorruptionError, StorageError):
        ids = _last_ids(storage.read_log(f"{thread.folder}/{LEDGER}").lines)
        storage.clear_locks(call_lock(call_id) for call_id in ids if re.fullmatch("[0-9a-f]+", call_id))


def _mark_deleted(thread: Thread, checkpoint_ids: list[str]) -> bool:
    """Keep runs that are still going from bringing the thread back. False if the disk has no room for that."""
    try:
        if checkpoint_ids:
            thread.log.mark_deleted(checkpoint_ids)
    except StorageError as error:
        if not is_disk_full(error):
            raise
        return False
    return True


def _last_ids(lines: list[bytes]) -> list[str]:
    """The ids that a log's last lines name, newest first. The lines are not checked, since they may be damaged."""
    ids: dict[str, None] = {}
    for line in reversed(lines):
        with suppress(AttributeError, *BAD_JSON):
            record = loads(line)
            ids[str(record.get("id") or record.get("checkpoint"))] = None
        if len(ids) >= _MOST_TOMBSTONE_IDS:
            break
    return list(ids)
