"""Listing a store's threads: `ThreadInfo`, the filters, and reading no more logs than those need."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Literal, NamedTuple

from .._backends import LOCAL, Stamp
from .._core.errors import ConflictError, CorruptionError, MissingError, RepoCheckpointerError, SchemaError
from .._core.json import Json, Record
from .._core.text import moment, seconds_since
from .._ledger.call_store import CallStore
from .._maintenance.session_state import SessionState
from .._maintenance.usage import Usage, usage_of
from .._store.layout import ITEMS, LEDGER, LOG, SESSION, SNAPSHOT, THREADS, lease_lock, local, safe_name
from .._store.lease import Holder, LeaseState, lease_state
from .._threads.edits import Edit
from .._threads.history import History
from .._threads.index import Standing, ThreadIndex, index_key
from .._threads.metadata import ThreadMetadata, Where
from .._threads.status import status_of, step_of, updated_at
from .._threads.summary import Cancellation, Failure, summary_of
from .._threads.thread import Thread, open_thread

if TYPE_CHECKING:
    from .._codec import Serializer

DAMAGED = "damaged"
"""The status of a thread that cannot be read."""
FINISHED = ("done", "cancelled")

_NO_FILE = (0, None)
_NO_USAGE = Usage()


@dataclass
class ThreadInfo:
    """Where a thread stands. Times are in ISO 8601. One that is damaged has only its id and its `fault`.

    Attributes:
        status: `done`, `pending`, `interrupted`, `failed`, `cancelled`, `in_doubt` or `damaged`.
        next: The nodes that run when it resumes.
        updated_at: When it was last saved to.
        size: The bytes that its tracked files take.
        leased_by: Who holds its lease now, in words.
        edit: Whether its `state.json` has a hand edit that is `pending` or `refused`.
        holder: Whether its last lease's holder is `alive`, `died`, was `cut_off` by an exception, or `released` it.
            It is `None` for a run with no lease, and for a finished thread that nobody holds.
        silent_seconds: For one that has steps left or is held: since its last save, call or taking of the lease.
        waiting_since: When its oldest open question was asked.
        breakpoint: The node whose breakpoint its run has met.
        calls_in_doubt: The ids that `Ledger.resolve` takes.
        trace_id: That of its last run, if that was traced.
        metadata: The last value of each key that a run's config gave. A secret is `[secret]`.
        recoveries: For each time that `recover` resumed it: how many seconds it had been silent.
        usage: What its model calls have used.
        is_session: Whether it is a conversation of the Agents SDK. That has no checkpoints, and is `interrupted`
            while it waits for approval.
    """

    thread_id: str
    status: str
    next: list[str] = field(default_factory=list)
    step: int | None = None
    checkpoint: str | None = None
    updated_at: str | None = None
    size: int | None = None
    leased_by: str | None = None
    edit: Literal["pending", "refused"] | None = None
    fault: str | None = None
    holder: Holder | None = None
    silent_seconds: int | None = None
    waiting_since: str | None = None
    breakpoint: str | None = None
    failure: Failure | None = None
    cancellation: Cancellation | None = None
    calls_in_doubt: list[str] = field(default_factory=list)
    trace_id: str | None = None
    metadata: dict[str, Json] = field(default_factory=dict)
    recoveries: list[float] = field(default_factory=list)
    usage: Usage = _NO_USAGE
    is_session: bool = False

    def as_json(self) -> Record:
        """What `threads --json` prints of it."""
        parts = {"failure": self.failure, "cancellation": self.cancellation}
        json = vars(self) | {name: asdict(part) for name, part in parts.items() if part}
        return json | {"usage": self.usage.to_json()}


class ThreadFilter(NamedTuple):
    """Which threads to list. An empty part lets all pass, and a thread with no time passes no bound on it."""

    statuses: Collection[str] = ()
    holders: Collection[str] = ()
    where: Where = Where(None)
    saved_before: datetime | None = None
    saved_since: datetime | None = None
    limit: int | None = None

    def passes(self, info: ThreadInfo) -> bool:
        """By all but `where` and `limit`."""
        if (self.statuses and info.status not in self.statuses) or (self.holders and info.holder not in self.holders):
            return False
        if not (self.saved_before or self.saved_since):
            return True
        saved = moment(info.updated_at)
        if saved is None or (self.saved_before and saved >= self.saved_before):
            return False
        return not (self.saved_since and saved < self.saved_since)


class HandEdit(NamedTuple):
    """What a person did to `state.json`: nothing, an edit that the next run takes, or one that it refuses."""

    edit: Edit | None = None
    refusal: str | None = None


def hand_edit(thread: Thread, history: History) -> HandEdit:
    """Look at a thread's `state.json`. A refusal is something to show here, and no error."""
    try:
        return HandEdit(thread.pending_edit(history))
    except (ConflictError, MissingError, SchemaError) as refusal:
        return HandEdit(refusal=str(refusal))


@dataclass
class Row:
    """A thread's record while it is being filled in, with what the record does not show."""

    info: ThreadInfo
    key: str | None = None
    """Its key in the index, if the row holds for as long as its files stay."""
    summary: Record | None = None
    """Once it was read."""
    shows_summary: bool = False
    """Whether `info` has been filled in from that."""
    lease: LeaseState = field(default_factory=LeaseState)
    last_call_at: str | None = None
    has_running_call: bool = False

    @property
    def heard_of(self) -> str | None:
        """The time of its last sign of life."""
        times = [at for at in (self.info.updated_at, self.last_call_at, self.lease.since) if moment(at)]
        return max(times, key=_timestamp, default=None)


class Listing:
    """Reads threads for people and for `recover`. `serde` is the user's serializer, which opens their metadata."""

    def __init__(self, call_store: CallStore, serde: Serializer | None = None) -> None:
        self.call_store = call_store
        self._store = call_store.store
        self._serde = serde

    def one(self, thread_id: str, lease: LeaseState | None = None) -> Row:
        """A thread as it is now, which need not exist. Whoever holds its lease passes the `lease` before that."""
        row = self._read(open_thread(self._store, thread_id))
        self._add_lease(row, lease)
        self._add_summary(row)
        return row

    def find(self, wanted: ThreadFilter, track: Callable[[list[str]], Iterable[str]] = iter) -> list[ThreadInfo]:
        """The threads that pass, newest first. Before them come the damaged ones, which no filter can judge."""
        if not self._store.check():
            return []
        index = self._store.shared(ThreadIndex)
        known, parts = index.read()
        rows = dict(self._all_rows(known, wanted, track))
        passing = [row for row in rows.values() if row.info.status != DAMAGED and wanted.passes(row.info)]
        found: list[ThreadInfo] = []
        for row in sorted(passing, key=lambda row: _timestamp(row.info.updated_at), reverse=True):
            if len(found) == wanted.limit:
                break
            try:
                self._add_summary(row)
            except RepoCheckpointerError as error:
                row.info, row.key = damaged(row.info.thread_id, error), None
                continue
            if self.matches(row, wanted.where):
                found.append(row.info)
        entries = {folder: (row.key, _standing(row)) for folder, row in rows.items() if row.key}
        index.renew_if_due(entries, known, parts)
        return [row.info for row in rows.values() if row.info.status == DAMAGED] + found

    def _all_rows(
        self, known: dict[str, Json], wanted: ThreadFilter, track: Callable[[list[str]], Iterable[str]]
    ) -> Iterator[tuple[str, Row]]:
        """Each folder with its row. Only those with a wanted status are sure to have their id and their lease."""
        storage = self._store.storage
        folder_names = self._store.folder_names()
        # Taken before any thread is read, so that no entry is older than its key.
        keys, sizes = _survey(storage.survey(THREADS) | storage.survey(local(THREADS)), folder_names)
        may_be_locked = storage.survey_locks()
        for name in track(folder_names):
            folder, key = f"{THREADS}/{name}", keys[name]
            thread_id = None
            try:
                if key in known:
                    status, upcoming, step, checkpoint, saved, summary = known[key]
                    row = Row(ThreadInfo(name, status, upcoming, step, checkpoint, saved, sizes[name]), key, summary)
                elif (thread_id := self._store.thread_id_in(folder)) is not None:
                    row = self._read(open_thread(self._store, thread_id), key)
                else:
                    self._check_has_no_snapshot(folder)
                    continue
                if not wanted.statuses or row.info.status in wanted.statuses:
                    # A plain id is its folder's name.
                    if thread_id is None and safe_name(name) != name:
                        stored_id = self._store.thread_id_in(folder)
                        row.info.thread_id = name if stored_id is None else stored_id
                    if row.info.status not in FINISHED or may_be_locked(lease_lock(row.info.thread_id)):
                        self._add_lease(row)
                    if thread_id is not None and wanted.limit is None:
                        self._add_summary(row)  # Now, while its log is in memory.
                yield folder, row
            except RepoCheckpointerError as error:
                yield folder, Row(damaged(name if thread_id is None else thread_id, error))

    def _check_has_no_snapshot(self, folder: str) -> None:
        storage = self._store.storage
        if storage.stamp(f"{folder}/{SNAPSHOT}"):
            log = storage.describe(f"{folder}/{LOG}")
            raise CorruptionError(f"{log} is missing or empty.", where=log, fix="Restore it from git.")

    def _read(self, thread: Thread, key: str | None = None) -> Row:
        """What the end of a thread's log says, and with it its open calls and its size."""
        storage = self._store.storage
        row = Row(thread.read(lambda history: _from_log(thread, history)))
        info = row.info
        sizes = dict(storage.walk(thread.folder))
        info.size = sum(sizes.values())
        if not info.checkpoint and f"{thread.folder}/{SESSION}/{ITEMS}" in sizes:
            session = SessionState(self._store, thread.id)
            info.status, info.updated_at = session.thread_status, session.updated_at
            row.summary = session.summary(None)
        ledger = f"{thread.folder}/{LEDGER}"
        has_open_calls = False
        # Opening a ledger that is not there is a quarter of the work for a short thread.
        if ledger in sizes or storage.stamp(local(ledger)):
            has_open_calls = self.call_store.of_thread(thread.id).read(lambda calls: bool(calls.open))
        for entry in self.call_store.entries(thread.id, only_open=True) if has_open_calls else ():
            info.updated_at = info.updated_at or entry.record["at"]
            row.last_call_at = entry.record["at"]
            row.has_running_call |= entry.status == "running"
            if entry.status == "in_doubt":
                info.status = "in_doubt"
                info.calls_in_doubt.append(entry.record["id"])
        row.key = None if has_open_calls or info.edit else key
        return row

    def _add_lease(self, row: Row, lease: LeaseState | None = None) -> None:
        info = row.info
        lease = lease or lease_state(self._store.storage, info.thread_id)
        is_mid_run = lease.holder != "alive" and "is_mid_run" in (row.summary or ())
        # A session runs only under its lease. It is read again, since the run may have ended just now.
        if is_mid_run and SessionState(self._store, info.thread_id).updated_at == info.updated_at:
            lease = LeaseState("died")
        if lease.holder == "alive" or info.status not in FINISHED:
            row.lease = lease
            info.holder, info.leased_by = lease.holder, lease.who
        if lease.holder == "alive" or info.status == "pending":
            seconds = seconds_since(row.heard_of)
            info.silent_seconds = None if seconds is None else max(int(seconds), 0)

    def _add_summary(self, row: Row) -> None:
        if row.shows_summary:
            return
        info = row.info
        if row.summary is None or ("usage" in row.summary and row.summary["priced_by"] != _price_table()):
            row.summary = self._summary_of(info.thread_id, None)
        summary = row.summary
        # What the serializer opens is kept out of the index, since it may have been encrypted.
        if self._serde and "is_metadata_hidden" in summary and "is_session" in summary:
            summary = SessionState(self._store, info.thread_id).summary(self._serde)
        elif self._serde and "is_metadata_hidden" in summary:
            summary = self._summary_of(info.thread_id, self._serde)
        info.failure = Failure(**summary["failure"]) if "failure" in summary else None
        info.cancellation = Cancellation(**summary["cancellation"]) if "cancellation" in summary else None
        info.waiting_since, info.trace_id = summary.get("waiting_since"), summary.get("trace_id")
        info.breakpoint, info.is_session = summary.get("breakpoint"), "is_session" in summary
        info.metadata, info.recoveries = summary.get("metadata", {}), summary.get("recoveries", [])
        info.usage = Usage.from_json(summary["usage"]) if "usage" in summary else _NO_USAGE
        row.shows_summary = True

    def _summary_of(self, thread_id: str, serde: Serializer | None) -> Record:
        thread = open_thread(self._store, thread_id)

        def summarize(history: History) -> Record:
            summary, usage = summary_of(thread.log, history, serde), usage_of(thread, history)
            return summary if usage == _NO_USAGE else summary | {"usage": usage.to_json(), "priced_by": _price_table()}

        return thread.read(summarize, whole=True)

    def matches(self, row: Row, where: Where) -> bool:
        """For a row that has its summary. Raises `MissingError` if only a serializer that is not here could tell."""
        if not where.wanted:
            return True
        is_hidden = not self._serde and "is_metadata_hidden" in (row.summary or ())
        is_match = None if is_hidden else where.matches_shown(row.info.metadata)
        if is_match is not None:
            return is_match
        if row.info.is_session:
            return SessionState(self._store, row.info.thread_id).metadata(self._serde).matches(where)
        thread = open_thread(self._store, row.info.thread_id)
        return thread.read(lambda history: ThreadMetadata(thread.log, history, self._serde).matches(where), whole=True)


def damaged(thread_id: str, error: RepoCheckpointerError) -> ThreadInfo:
    return ThreadInfo(thread_id, DAMAGED, fault=str(error))


@cache
def _price_table() -> str | None:
    """The release of genai-prices, on which the cost in an index's entry depends."""
    from importlib.metadata import distributions

    return next((found.version for found in distributions(name="genai-prices")), None)


def _survey(files: dict[str, tuple[int, Stamp]], folder_names: list[str]) -> tuple[dict[str, str], Counter[str]]:
    """By folder: its key in the index, and the size of its tracked files."""
    sizes: Counter[str] = Counter()
    other_files: defaultdict[str, dict[str, Stamp]] = defaultdict(dict)
    for file, (size, stamp) in files.items():
        if file.startswith(THREADS):
            name, _, inside = file.partition("/")[2].partition("/")
            sizes[name] += size
            if inside not in (LOG, SNAPSHOT, LEDGER):
                other_files[name][inside] = stamp
    keys = {}
    for name in folder_names:
        folder = f"{THREADS}/{name}"
        names = f"{folder}/{LOG}", f"{folder}/{SNAPSHOT}", f"{folder}/{LEDGER}", f"{LOCAL}/{folder}/{LEDGER}"
        log, snapshot, ledger, twin = [files.get(file, _NO_FILE)[1] for file in names]
        keys[name] = index_key(folder, log, snapshot, ledger, twin, other_files.get(name))
    return keys, sizes


def _from_log(thread: Thread, history: History) -> ThreadInfo:
    info = ThreadInfo(thread.id, "pending")
    edit, refusal = hand_edit(thread, history)
    if edit or refusal:
        info.edit = "pending" if edit else "refused"
    head = history.latest()
    if head:
        status = status_of(history, head)
        info.status, info.next = status.status, status.next
        info.step, info.checkpoint, info.updated_at = step_of(history, head), head.id, updated_at(history)
    return info


def _standing(row: Row) -> Standing:
    info = row.info
    return Standing(info.status, info.next, info.step, info.checkpoint, info.updated_at, row.summary)


def _timestamp(at: str | None) -> float:
    """What has no time counts as the newest."""
    then = moment(at)
    return then.timestamp() if then else math.inf
