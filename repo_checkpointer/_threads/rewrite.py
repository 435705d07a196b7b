"""Changing a thread's log as a whole: pruning, copying and deleting."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress

from .._core.errors import ConflictError
from .._core.json import BAD_JSON, Json, Record, loads
from .._core.schema import builtin_schema
from .._store.attachments import unused_attachments
from .._store.git import Git
from .._store.layout import ARTIFACTS, LEDGER, SECRETS, ledger_lock, local
from .._store.lines import CONFLICT_MARKERS, unseal
from .history import Checkpoint, History, Line, values_of
from .lines import LineBuilder, NewWrite, PendingLine, base_for, writes_of
from .log import keep_encoded
from .records import as_thread_record, fields_of
from .status import valueless_channels
from .thread import Thread

_MOST_TOMBSTONE_IDS = 512

_STORAGE_FIELDS = ("base", "uses", "values", "graph", "writes", "artifacts", "secrets", "sum")


@contextmanager
def rewriting(thread: Thread) -> Iterator[History]:
    """The thread's lock and its whole history, with any edit logged first, so that a rewrite cannot lose it."""
    with thread.locked(whole=True):
        thread.settle_edit()
        yield thread.log.history


def install(
    thread: Thread,
    lines: list[bytes],
    *,
    same_state: bool = False,
    pruning: bool = False,
    only_secrets: Collection[str] | None = None,
) -> None:
    """Under the lock: put a new log in place. Only then does what the old one needed go, as in `finish_install`.

    `same_state` promises that the latest checkpoint stays as it is.
    """
    # A kill may leave no snapshot, but never one that the log contradicts.
    if not same_state and thread.snapshot.edited() is None:
        thread.store.storage.delete(thread.snapshot.name)
    thread.log.replace(lines)
    finish_install(thread, pruning=pruning, only_secrets=only_secrets)


def finish_install(thread: Thread, *, pruning: bool = False, only_secrets: Collection[str] | None = None) -> None:
    """Bring the snapshot and the cache in step with a log that was just read whole, and remove its `orphans`.

    With `only_secrets`, no secret goes that is not among these names.
    """
    storage, secrets = thread.store.storage, local(f"{thread.folder}/{SECRETS}/")
    if thread.snapshot.edited() is None:
        thread.write_snapshot()
    with storage.locked(ledger_lock(thread.folder)):
        for name in orphans(thread, thread.log.history, pruning=pruning):
            if only_secrets is None or name in only_secrets or not name.startswith(secrets):
                storage.delete(name)
    if thread.log.cache_is_due(closing=True):
        thread.log.write_cache()


def newest(history: History, count: int) -> list[Checkpoint]:
    """The last `count` checkpoints of each namespace."""
    return [checkpoint for checkpoints in history.namespaces.values() for checkpoint in checkpoints[-count:]]


def with_delta_ancestors(history: History, wanted: Iterable[Checkpoint]) -> set[Checkpoint]:
    """The checkpoints, and those ancestors whose writes are the only record of a delta channel's value."""
    deltas = _delta_channels(history)
    kept: set[Checkpoint] = set()
    covered: dict[Checkpoint, set[str]] = {}
    for checkpoint in wanted:
        kept.add(checkpoint)
        channels = deltas.intersection(valueless_channels(checkpoint))
        for ancestor, wanted_here in history.delta_ancestors(checkpoint, channels):
            # An earlier walk has gone on from here for these channels.
            if wanted_here <= covered.setdefault(ancestor, set()):
                break
            kept.add(ancestor)
            covered[ancestor] |= wanted_here
    return kept


def _delta_channels(history: History) -> set[str]:
    """Metadata names them, but not in every release. A channel that was written and has no value is one too."""
    channels = set(history.delta_channels)
    for checkpoint in history.in_order:
        parent = history.find(checkpoint.ns, checkpoint.parent or "")
        written = {write.channel for write in parent.writes.values()} if parent else set()
        for channel in written.intersection(valueless_channels(checkpoint)) - channels:
            versions = (c.state.graph.get("channel_versions", {}).get(channel) for c in (parent, checkpoint) if c)
            if next(versions) != next(versions):
                channels.add(channel)
    return channels


def keep_only(thread: Thread, choose: Callable[[History], Collection[Checkpoint]]) -> int:
    """Drop the checkpoints that are not chosen, nor needed by those. Returns how many went."""
    if thread.store.storage.stamp(thread.log.name) is None:
        return 0
    with rewriting(thread) as history:
        kept = with_delta_ancestors(history, choose(history))
        if dropped := len(history.in_order) - len(kept):
            install(thread, lines_of_only(thread, history, kept), same_state=history.latest() in kept, pruning=True)
        return dropped


def lines_of_only(thread: Thread, history: History, kept: Collection[Checkpoint]) -> list[bytes]:
    """A log with these checkpoints of a whole history."""
    # Writes that came before their checkpoint belong to a run that may still be going.
    last = max(checkpoint.id for checkpoint in history.in_order)
    early = (c for c in history.by_id.values() if not c.record and c.id > last)
    lines = {line for checkpoint in (*kept, *early) for line in checkpoint.lines}
    builder = LogBuilder(thread)
    for line in history.lines:
        if line in lines:
            builder.copy(history, line)
    return builder.lines


def exists(thread: Thread) -> bool:
    """Whether anything of a thread is there, be it only under `.local/`."""
    storage = thread.store.storage
    return thread.store.check() and bool(storage.children(thread.folder) or storage.children(local(thread.folder)))


def delete_thread(thread: Thread) -> None:
    """Its calls, artifacts and secrets go too. A damaged thread can be deleted."""
    if exists(thread):
        with thread.locked(refresh=False), thread.store.storage.locked(ledger_lock(thread.folder)):
            erase(thread)


def erase(thread: Thread) -> None:
    """`delete_thread` for a caller who holds the thread's lock and its ledger's."""
    storage = thread.store.storage
    ids: dict[str, None] = {}
    for line in reversed(storage.read_log(thread.log.name).lines):
        with suppress(AttributeError, *BAD_JSON):
            record = loads(line)
            ids[str(record.get("id") or record.get("checkpoint"))] = None
        if len(ids) >= _MOST_TOMBSTONE_IDS:
            break
    if ids:
        thread.log.mark_deleted(list(ids))
    thread.log.forget()
    # What repairs set aside goes first, so that after a kill the thread is still there to be deleted again.
    for folder in (local(f"removed/{thread.folder}"), local(f"removed/local/{thread.folder}"), thread.folder):
        storage.delete(folder)
    storage.delete(local(thread.folder))
    thread.schedule.settled()


def copy_thread(source: Thread, target: Thread, copy_calls: Callable[[], None]) -> None:
    """The target's log is written last, so a kill leaves no thread that lacks its calls or artifacts."""
    storage = source.store.storage
    if source is target or storage.stamp(source.log.name) is None:
        return
    first, second = sorted((source, target), key=lambda thread: thread.id)
    with first.locked(whole=True), second.locked(whole=True):
        if target.log.history.in_order:
            raise ConflictError(
                f"The thread {target.id!r} already exists, so {source.id!r} was not copied. "
                "Delete it first, or choose another id."
            )
        source.settle_edit()
        copied = set()
        for part in (f"{{}}/{ARTIFACTS}", local(f"{{}}/{SECRETS}")):
            old, new = part.format(source.folder), part.format(target.folder)
            for name in storage.children(old):
                if (data := storage.read(f"{old}/{name}")) is not None:
                    storage.write(f"{new}/{name}", data)
                    copied.add(f"{new}/{name}")
        copy_calls()
        lines = [line for line in storage.read_log(source.log.name).lines if line.strip()]
        target.log.replace([target.log.header()[1], *lines[1:]])
        finish_install(target, only_secrets=copied)


class LogBuilder:
    """Each line is compared anew with those before it."""

    def __init__(self, thread: Thread) -> None:
        self._log = thread.log
        self.history = thread.log.start()
        header, line = thread.log.header()
        self.history.add(as_thread_record(header), 1)
        self.lines = [line]

    @classmethod
    def of(cls, thread: Thread, lines: Iterable[bytes], where: str) -> LogBuilder:
        """Starts from a whole log of the thread, byte for byte. `where` names that log in errors."""
        builder = cls(thread)
        if kept := [line.strip() for line in lines if line.strip()]:
            builder.history, builder.lines = thread.log.start(), kept
            thread.log.fold_lines(builder.history, kept, where=where)
        return builder

    def take(self, source: LogBuilder, line: Line, fields: Record) -> None:
        """As `copy`, but a line that needs no change keeps its bytes, so its private values need not be here."""
        if fields or any(checksum not in self.history.by_sum for checksum in line.bases):
            self.copy(source.history, line, fields)
        else:
            self.lines.append(data := source.lines[line.number - 1])
            self.history.add(line.record, len(self.lines), len(data))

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
        """Add a line. Other `fields` (`None` removes one), `state` (values, graph) or `writes` may replace its own."""
        record, kind = line.record, line.record["kind"]
        if kind == "thread":
            return
        own = {key: source.literal(record, key) for key in record if key not in _STORAGE_FIELDS}
        kept = {key: value for key, value in (own | (fields or {})).items() if value is not None}
        follows = kept.get("parent" if kind == "checkpoint" else "checkpoint")
        base = base_for(self.history, kept.get("ns", ""), follows)
        line_builder = LineBuilder(self.history, base, {*source.private_channels, *private})
        head = as_thread_record(kept)
        if head["kind"] == "writes":
            self.add(line_builder.writes(head, writes_of(source, line) if writes is None else writes))
        elif head["kind"] == "checkpoint" or head["kind"] == "edit":
            self.add(line_builder.state(head, *(state or (values_of(source, line), line.graph))))
        else:
            self.add(PendingLine(head))

    def add(self, pending: PendingLine) -> None:
        record, line = self._log.pack(fields_of(pending.record), pending.private)
        self.lines.append(line)
        keep_encoded(self.history, self.history.add(as_thread_record(record), len(self.lines), len(line)), pending)


def orphans(thread: Thread, history: History, *, pruning: bool = False) -> list[str]:
    """What is `unused` by a thread's whole history and its ledger."""
    storage, folder = thread.store.storage, thread.folder
    records = [fields_of(line.record) for line in history.lines]
    for name in (f"{folder}/{LEDGER}", local(f"{folder}/{LEDGER}")):
        where, way_out = storage.describe(name), f"See: {thread.store.command('verify')}"
        for number, line in enumerate(storage.read_log(name).lines, 1):
            if line.strip() and not line.startswith(CONFLICT_MARKERS):
                records.append(unseal(line, builtin_schema("call"), f"{where}, line {number}", way_out))
    return unused_attachments(storage, Git(storage), folder, records, pruning=pruning)
