"""Resolving a thread that went on differently on two git branches. It never stages or commits."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from .._core.errors import ConflictError, SchemaError
from .._core.json import Record, now, parse_edited
from .._core.process import user_name
from .._core.schema import builtin_schema
from .._ledger.call_log import CallLog
from .._ledger.call_store import CallStore
from .._store.git import Git
from .._store.layout import LEDGER, ledger_lock
from .._store.store import Store
from .._threads.edits import read_edit
from .._threads.records import fields_of
from .._threads.rewrite import LogBuilder, finish_install
from .._threads.snapshot import digests
from .._threads.thread import Thread, open_thread
from .attachments import find_artifact
from .calls import has_markers, key_file
from .findings import keep_copy
from .log_merger import LogMerger
from .merge_calls import LedgerMerge
from .sides import Sides, from_git, from_markers, lines_of

Keep = Literal["ours", "theirs"]


@dataclass
class Merged:
    files: list[str] = field(default_factory=list)
    """The names that were written."""
    latest: str | None = None
    other_latest: str | None = None
    """The checkpoint where the side that was not kept ended."""
    added: int = 0
    """How many checkpoints only that side had."""
    warnings: list[str] = field(default_factory=list)
    repeats: dict[tuple[str, str], str] = field(default_factory=dict)
    """A warning for each effect that both sides had, by our attempt. A key's file and a ledger can both hold it."""

    def take_calls(self, ledger: LedgerMerge) -> None:
        for repeat in ledger.repeats():
            self.repeats[repeat.ours["id"], repeat.ours["started_at"]] = repeat.describe()
        self.warnings += ledger.near_repeats()
        self.files += [ledger.name] if ledger.write() else []


def merge_keys(store: Store, call_ids: Iterable[str] | None = None, merged: Merged | None = None) -> Merged:
    """Resolve the conflicted files in `keys/`, or those of these calls."""
    merged, git = merged or Merged(), Git(store.storage)
    for call_id in CallStore(store).key_ids() if call_ids is None else call_ids:
        if has_markers(store.storage.read_log(name := key_file(call_id)).lines):
            with store.storage.locked(CallLog.of_key(store, call_id).lock_name):
                merged.take_calls(LedgerMerge(store, git, name, None, is_merging=False))
    return merged


def merge_thread(store: Store, thread_id: str, keep: Keep) -> Merged:
    """Keep both histories and both sides' calls. A kill half way leaves a conflict that this can resolve."""
    thread = open_thread(store, thread_id)
    with thread.locked(refresh=False):
        return _ThreadMerge(thread, keep).run()


class _ThreadMerge:
    def __init__(self, thread: Thread, keep: Keep) -> None:
        self._thread, self._keep = thread, keep
        self._store, self._storage = thread.store, thread.store.storage
        self._git = Git(self._storage)
        self._is_merging = self._git.is_unmerged(thread.folder)
        self._snapshot = self._storage.read(thread.snapshot.name) or b""
        self._working = self._storage.read_log(thread.log.name).lines
        self._merged = Merged()
        self._refusals: list[str] = []

    def run(self) -> Merged:
        thread, merged, where = self._thread, self._merged, self._thread.log.where
        sides = self._sides()
        logs = [LogBuilder.of(thread, lines, f"{where} ({name})") for name, lines in sides._asdict().items()]
        kept = Sides._fields.index(self._keep)
        if not sides[kept] and sides[1 - kept]:
            kept = 1 - kept
            merged.warnings.append(f"The side {self._keep!r} deleted the thread. The other side's history was kept.")
        with self._storage.locked(ledger_lock(thread.folder)):
            name = f"{thread.folder}/{LEDGER}"
            ledger = LedgerMerge(self._store, self._git, name, thread.id, is_merging=self._is_merging)
            self._fetch_artifacts(
                [*ledger.calls.values(), *(fields_of(line.record) for log in logs for line in log.history.lines)]
            )
            lines = None
            if has_markers([*self._working, *lines_of(self._snapshot)]) or (all(sides) and sides.ours != sides.theirs):
                self._take_edits(logs, kept)
                lines = self._merge_logs(logs[kept], logs[1 - kept], Sides._fields[kept])
            merge_keys(self._store, {r["id"] for r in ledger.calls.values() if "business_key" in r}, merged)
            merged.take_calls(ledger)
        if lines:
            self._install(lines)
        return merged

    def _sides(self) -> Sides:
        name, working = self._thread.log.name, self._working
        marked = from_markers(working, self._storage.describe(name)).without_torn_ends()
        if self._is_merging and (committed := from_git(self._git, name)):
            sides = Sides(*map(lines_of, committed)).without_torn_ends()
            # Any other log was resolved already, and may have gone on since.
            if has_markers(working) or marked.ours in sides:
                return sides
        return marked

    def _fetch_artifacts(self, records: list[Record]) -> None:
        """Where one side pruned, git has deleted artifacts that the other side needs."""
        thread = self._thread
        for name in sorted({name for record in records for name in record.get("artifacts", ())}):
            if self._storage.stamp(path := thread.log.attachments.artifact(name)) is None:
                if (data := find_artifact(self._store, self._git, thread.folder, name)) is None:
                    thread.log.attachments.read_artifact(name)  # It says what is missing.
                else:
                    self._storage.write(path, data)
                    self._merged.files.append(path)

    def _take_edits(self, logs: list[LogBuilder], kept: int) -> None:
        """A hand edit may have been committed before any run logged it."""
        snapshot = self._thread.snapshot
        if not has_markers(lines_of(self._snapshot)):
            self._take_edit(logs[kept], self._snapshot, snapshot.where)
        elif self._is_merging and (committed := from_git(self._git, snapshot.name)):
            for log, data, side in zip(logs, committed, Sides._fields, strict=True):
                self._take_edit(log, data, f"{snapshot.where} ({side})")
        else:
            # Between the markers git mixed the two files, which must not pass for somebody's edit.
            self._refusals.append(
                f"git is not merging {snapshot.where}, so a hand edit in it, if there was one, cannot be told from "
                "the other side's changes. The snapshot was rebuilt from the log."
            )

    def _take_edit(self, log: LogBuilder, data: bytes, where: str) -> None:
        if not data:
            return
        try:
            builtin_schema("snapshot").check(document := parse_edited(data, where), where)
            if "-".join(digests(document)) != document["digest"] and (
                edit := read_edit(self._thread.snapshot, log.history, document, where=where, can_discard=False)
            ):
                log.add(edit.to_line(log.history))
        except (ConflictError, SchemaError) as refusal:
            self._refusals.append(f"A hand edit was not applied. {str(refusal).splitlines()[0]}")

    def _merge_logs(self, kept: LogBuilder, other: LogBuilder, side: str) -> list[bytes]:
        merger, merged = LogMerger(kept, other), self._merged
        merged.latest = head.id if (head := kept.history.latest()) else None
        merged.other_latest, merged.added = merger.other_latest, merger.count
        return merger.appended({"at": now(), "by": user_name(), "kept": side})

    def _install(self, lines: list[bytes]) -> None:
        """Secrets all stay, so that `git merge --abort` still gives a thread that resumes."""
        thread = self._thread
        keep_copy(self._store, thread.log.name)
        copy = keep_copy(self._store, thread.snapshot.name)
        self._merged.warnings += (f"{refusal} A copy is kept: {copy}" for refusal in self._refusals)
        thread.log.replace(lines)
        self._storage.delete(thread.snapshot.name)
        finish_install(thread, only_secrets=())
        self._merged.files += [thread.log.name, thread.snapshot.name]
