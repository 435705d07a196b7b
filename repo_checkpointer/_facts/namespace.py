"""`Namespace`: reading and changing the facts in one folder, with hand edits, expiry and eviction."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from msgspec import Struct

from .._backends import Stamp
from .._core.errors import (
    ConflictError,
    CorruptionError,
    EncodingError,
    RepoCheckpointerError,
    SchemaError,
    UsageError,
    reworded,
)
from .._core.json import Json, Record, dumps
from .._core.limits import MAX_FACTS, MAX_VALUE_BYTES
from .._store.attachments import Outdated
from .._store.layout import FACTS_SNAPSHOT
from .._store.rereading import reread
from .._store.store import Store
from .._store.timer import timer, write_unless_removed
from . import snapshot
from .lifetimes import Lifetimes
from .log import Fact, FactLog, Labels, Paths
from .values import FactValues, Options

T = TypeVar("T")

_SMALL_SNAPSHOT_BYTES = 64 << 10
_BYTES_BESIDE_A_VALUE = 100
_SNAPSHOT_DELAY = 1.0
_SNAPSHOT_BYTES_A_SECOND = 4 << 20

_logger = logging.getLogger("repo_checkpointer")


class Change(Struct, frozen=True):
    """A put, or without a value a deletion."""

    key: str
    value: Json = None
    """Encoded by `FactValues.encode`."""
    ttl: float | None = None
    index: Paths = None
    thread_id: str | None = None
    node: str | None = None
    source: str | None = None
    at: datetime | None = None
    """By default, when it is saved."""
    created_at: datetime | None = None


class Namespace:
    """The facts in one folder, as other processes, git and people change them. Making one does no I/O.

    Use `facts`, `labels` and the methods that say so only inside `read` or `locked`.
    """

    def __init__(self, store: Store, folder: str, options: Options) -> None:
        options = options.for_folder(folder)
        self.store = store
        self.folder = folder
        self.log = FactLog(store, folder)
        self.values = FactValues(self.log, options)
        self.lifetimes = Lifetimes(store, folder, options.max_items)
        self.snapshot_name = f"{folder}/{FACTS_SNAPSHOT}"
        self.where = store.storage.describe(self.snapshot_name)
        self.labels: Labels = ()
        """Empty until something was saved here."""
        self.facts: dict[str, Fact] = {}
        """The latest versions with any hand edit, the expired ones included."""
        self.edits: list[Change] = []
        """What a person has changed in the snapshot, and the log lacks."""
        self.revision = 0
        """Goes up whenever `facts` may have changed."""

        self._storage = store.storage
        self._options = options
        self._log_stamp: Stamp | None = None
        self._snapshot_stamp: Stamp | None = None
        self._snapshot_lines: int | None = None
        """How many lines the snapshot was made from, if it is as it was written."""
        self._is_put_off = False
        self._swept_at = float("-inf")

    # Reading.

    def read(self, question: Callable[[], T]) -> T:
        """Ask about the facts as they are now. This takes no lock in the store."""
        failed_at = None

        def attempt() -> T:
            nonlocal failed_at
            try:
                self.refresh()
                with self.watching():
                    return question()
            except (ConflictError, CorruptionError):
                # A prune half way through looks like damage, so only what is found twice counts.
                stamps = self._storage.stamp(self.snapshot_name), self._storage.stamp(self.log.name)
                if stamps == failed_at:
                    raise
                failed_at = stamps
                raise Outdated from None

        with self.log.mutex:
            return reread(attempt)

    def load(self) -> None:
        """Bring the facts up to date, for `held`."""
        self.read(lambda: None)

    def watching(self, fact: Fact | None = None) -> AbstractContextManager[None]:
        """In this block, a missing artifact or secret raises `Outdated` if a prune may have taken it since the read."""

        def is_outdated() -> bool:
            is_replaced = fact is not None and self.facts.get(fact.key) is not fact
            return is_replaced or not self._storage.has_stamp(self.log.name, self._log_stamp)

        return self.log.attachments.watching(is_outdated)

    @contextmanager
    def held(self) -> Iterator[None]:
        """As `read`, for a caller who knows that the files have not changed since one, and catches `Outdated`."""
        with self.log.mutex, self.watching():
            if not self.log.is_current:
                self.refresh()  # A save has failed, and left its facts in memory.
            yield

    def refresh(self) -> None:
        """With the log's mutex: take in what has changed in the two files."""
        self.lifetimes.are_uses_read = False
        is_same_snapshot = self.log.is_current and self._storage.has_stamp(self.snapshot_name, self._snapshot_stamp)
        if not (is_same_snapshot and self._storage.has_stamp(self.log.name, self._log_stamp)):
            try:
                self._load(is_same_snapshot)
            except BaseException:
                self.log.forget()
                raise

    def _load(self, is_same_snapshot: bool) -> None:
        # The snapshot is written last, so read in this order it is never ahead of the log.
        data = None
        if not is_same_snapshot or self._snapshot_lines is None:
            self._snapshot_stamp = self._storage.stamp(self.snapshot_name)
            data = self._storage.read(self.snapshot_name)
            self._snapshot_lines = 0 if data is None else snapshot.lines_behind(data)
        self.log.refresh()
        self._show_log()
        if self._snapshot_lines is not None and self._snapshot_lines <= self.log.state.lines:
            return
        data = self._storage.read(self.snapshot_name) if data is None else data
        if data is not None:
            document = snapshot.parse(data, self.log, self.where)
            self._show_edit(snapshot.find_edit(document, self.log, self.log.records(), self.where, self.edited_at()))

    def edited_at(self) -> datetime:
        return datetime.fromtimestamp(self._storage.modified(self.snapshot_name) or time.time(), UTC)

    def _show_log(self) -> None:
        self.revision += 1
        self.labels, self.facts, self.edits = self.log.state.labels, self.log.state.facts, []
        self._log_stamp = self.log.stamp

    def _show_edit(self, edit: snapshot.FactEdit) -> None:
        """Lay an edit over the log's facts. The next write takes it into the log."""
        self.labels = edit.labels
        self.edits = self.changes_of(edit, self.facts)
        facts = dict(self.facts)
        for change in self.edits:
            if change.value is None:
                del facts[change.key]
            else:
                facts[change.key] = self._version(change, facts.get(change.key), dumps(change.value))
        self.facts = facts

    def changes_of(self, edit: snapshot.FactEdit, facts: dict[str, Fact]) -> list[Change]:
        """An edit of these facts as checked changes. An edited fact keeps its TTL and its index."""
        at = edit.at
        changes = []
        for key, stored in edit.values.items():
            earlier = facts.get(key)
            if stored is None:
                changes.append(Change(key, source="edit", at=at))
                continue
            try:
                # Encoding it anew takes out any secret that was typed in.
                value = self.values.decode_json(stored, key, self.where)
                stored = self.values.encode(edit.labels, key, value, self.where)
            except (SchemaError, UsageError) as error:
                raise reworded(error, fix=snapshot.edit_advice(self.log)) from None
            ttl, index = (earlier.ttl, earlier.index) if earlier else (None, None)
            changes.append(Change(key, stored, ttl, index, source="edit", at=at))
        return changes

    def get(self, key: str) -> Fact | None:
        """Inside `read` or `locked`: a fact that is neither deleted nor expired."""
        fact = self.facts.get(key)
        return fact if fact and not self.lifetimes.is_expired(fact) else None

    def live_facts(self) -> list[Fact]:
        """Inside `read` or `locked`: all that `get` gives."""
        return [fact for fact in self.facts.values() if fact.ttl is None or not self.lifetimes.is_expired(fact)]

    def note_use(self, facts: Sequence[Fact], *, refresh: bool) -> None:
        """Inside `read`: note that these facts were handed out."""
        self.lifetimes.note_use(facts, self.facts, refresh=refresh)

    def versions(self, key: str) -> list[Fact]:
        """Inside `read`: each version of a fact, oldest first, with its deletions and a hand edit."""
        found = list(map(Fact.of, self.log.records(key)))
        edit = next((change for change in self.edits if change.key == key), None)
        if edit:
            found.append(self.facts.get(key) or self._version(edit, None, None))
        return found

    # Writing.

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the right to `save`, with the facts up to date."""
        with self.log.locked(refresh=False):
            self.refresh()
            if not self.log.state.lines:
                self.store.prepare(again=True)  # A checkout may have taken the whole store away.
            yield

    def write(self, labels: Labels, changes: Sequence[Change]) -> None:
        """Lock and `save`. Deleting what is not there makes no store, and no folder."""
        only_deletes = all(change.value is None for change in changes)
        if only_deletes and not self.read(lambda: self.edits or any(change.key in self.facts for change in changes)):
            return
        with self.locked():
            self.save(labels, changes)

    def save(self, labels: Labels, changes: Iterable[Change], *, sweep: bool = False) -> None:
        """Inside `locked`: make changes durable with one sync, after any hand edit. Then follow with the snapshot.

        With `sweep`, expired facts are deleted on the way. Those past `max_items` always are.
        """
        had_edit = bool(self.edits)
        changes = [*self.edits, *changes]
        state = self.log.state
        count, size = len(state.facts), state.size
        try:
            self.facts = state.facts
            self._stage(labels, changes)
            # Not at each write: a clone lacks the reads that keep a fact alive elsewhere.
            is_due = time.monotonic() - self._swept_at > 60 * (self._options.sweep_minutes or math.inf)
            if sweep or is_due or len(state.facts) > (self._options.max_items or MAX_FACTS):
                self._swept_at = time.monotonic()
                self._stage(labels, [Change(key, source="expiry") for key in self.lifetimes.expired(state)])
            evicted = self.lifetimes.evicted(state.facts, {change.key for change in changes})
            self._stage(labels, [Change(key, source="eviction") for key in evicted])
            self._check_limits(count, size)
            self.log.flush()
        except BaseException:
            self.log.forget()
            raise
        if self.log.cache_is_due():
            self.log.write_cache()
        self._show_log()
        weight = state.size + _BYTES_BESIDE_A_VALUE * len(state.facts)
        # An edit may hold a secret, and must not be laid over the facts again.
        if had_edit or weight <= _SMALL_SNAPSHOT_BYTES or not self._snapshot_stamp:
            self._try_snapshot()
        else:
            self._is_put_off = True
            delay = max(_SNAPSHOT_DELAY, weight / _SNAPSHOT_BYTES_A_SECOND)
            timer.add(self, delay, partial(write_unless_removed, self.log, self.catch_up))

    def _stage(self, labels: Labels, changes: Sequence[Change]) -> None:
        schemas = self.values.keep_schemas(labels) if changes else ()
        for change in changes:
            if change.value is None and change.key not in self.facts:
                continue
            if change.value is not None and change.source != "edit":
                self.values.check_has_serializer(self.facts.get(change.key) or next(iter(self.facts.values()), None))
            earlier = self.facts.get(change.key) if change.source == "edit" else self.get(change.key)
            self.log.stage(*self.pack(labels, change, earlier, schemas))

    def pack(
        self, labels: Labels, change: Change, earlier: Fact | None, schemas: Sequence[str]
    ) -> tuple[Record, bytes]:
        """A change's record and its line. Its artifacts and secrets are made durable."""
        if change.value is None:
            return self.log.pack(self._version(change, None, None).record(labels, None))
        return self.log.pack(self._version(change, earlier, None).record(labels, change.value, schemas))

    def _version(self, change: Change, earlier: Fact | None, data: bytes | None) -> Fact:
        at = change.at or datetime.now(UTC)
        created_at = change.created_at or (earlier.created_at if earlier else at)
        source = change.thread_id, change.node, change.source
        return Fact(change.key, data, at, created_at, *source, change.ttl, change.index)

    def _check_limits(self, count: int, size: int) -> None:
        """Refuse to grow past a limit from this count and size. What a merge has taken past one may still shrink."""
        state = self.log.state
        if len(state.facts) > max(count, MAX_FACTS) or state.size > max(size, MAX_VALUE_BYTES):
            raise EncodingError(
                f"a namespace holds at most {MAX_FACTS:,} facts and {MAX_VALUE_BYTES >> 20} MB. Nothing was saved.",
                where=self.log.where,
                fix="Delete some, set max_items=, or spread them over more namespaces.",
            )

    # The snapshot.

    def write_snapshot(self) -> None:
        """Inside `locked`, once the log has any edit. An edit that was saved since it was looked for stays."""
        timer.discard(self)
        if not self.log.state.lines:
            return
        stamp = self._storage.write(self.snapshot_name, snapshot.render(self.log.state), expect=self._snapshot_stamp)
        if stamp:
            self._snapshot_stamp, self._snapshot_lines = stamp, self.log.state.lines
        self._is_put_off = False

    def rebuild_snapshot(self) -> None:
        """With the log's lock: make the snapshot from the log alone, whatever it holds."""
        with self.log.reading():
            if self.log.state.lines:
                self._storage.write(self.snapshot_name, snapshot.render(self.log.state))
            else:
                self._storage.delete(self.snapshot_name)
            self.log.forget()

    def catch_up(self) -> None:
        """Write a snapshot that was put off."""
        with self.log.mutex:
            timer.discard(self)
            # Taking the lock would bring back a store that has been removed.
            if not self._is_put_off or self._storage.stamp(self.log.name) is None:
                return
            with self.locked():
                if self.edits:
                    self.save(self.labels, ())
                elif self._snapshot_stamp:  # Else somebody has removed it, and the rest may follow.
                    self.write_snapshot()

    def _try_snapshot(self) -> None:
        """Write the snapshot, or warn. The log has the facts, so their save has succeeded either way."""
        try:
            self.write_snapshot()
        except RepoCheckpointerError as error:
            self.log.forget()
            _logger.warning("%s is behind its log: %s", self.where, error)
