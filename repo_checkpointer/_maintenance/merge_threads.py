"""Resolving a thread that went on differently on two git branches: its log, its snapshot, its calls and their keys."""

from __future__ import annotations

from collections.abc import Iterable

from .._core.errors import ConflictError, SchemaError, summary
from .._core.json import Record, now
from .._core.process import user_name
from .._ledger.call_log import CallLog
from .._store.git import Git
from .._threads.edits import read_edit
from .._threads.records import fields_of
from .._threads.rewrite import LogBuilder, finish_install
from .._threads.thread import Thread
from .attachments import fetch_artifacts
from .conflicts import Keep, Merged, Sides, from_git, from_markers, has_markers, lines_of, log_from_git
from .findings import keep_copy
from .keys import BusinessKeyKind
from .log_merger import LogMerger
from .merge_calls import LedgerMerge
from .snapshot_check import edited_snapshot, holds_unlogged_edit


class ThreadMerge:
    """Keeps both histories and both sides' calls. Make it and run it under the thread's lock.

    The log and the snapshot are written last, so a kill half way leaves a conflict that can be resolved again.
    """

    def __init__(self, thread: Thread, merged: Merged) -> None:
        self._thread = thread
        self._merged = merged
        self._store = thread.store
        self._storage = thread.store.storage
        self._git = Git(self._storage)
        self._is_merging = self._git.is_unmerged(thread.folder)
        self._snapshot = self._storage.read(thread.snapshot.name) or b""
        self._working = self._storage.read_log(thread.log.name).lines
        # git merges no snapshot by lines: it leaves ours. Markers come from a store's earlier attributes.
        self._is_snapshot_ours = self._is_merging and self._git.read(thread.snapshot.name, [":2"]) == [self._snapshot]

    def run(self, keep: Keep) -> None:
        """Make the side `keep` the latest."""
        thread = self._thread
        sides, is_untouched = self._sides()
        is_snapshot_open = has_markers(lines_of(self._snapshot)) or (self._is_snapshot_ours and is_untouched)
        lines_by_side = sides._asdict()
        logs = {
            side: LogBuilder.of(thread, lines, f"{thread.log.where} ({side})") for side, lines in lines_by_side.items()
        }
        if not lines_by_side[keep] and lines_by_side[_other(keep)]:
            self._merged.warnings.append(f"The side {keep!r} deleted the thread. The other side's history was kept.")
            keep = _other(keep)
        call_log = CallLog.of_thread(self._store, thread.id)
        lines = None
        with self._storage.locked(call_log.lock_name):
            ledger = LedgerMerge(call_log, self._git, is_merging=self._is_merging)
            records = [fields_of(line.record) for log in logs.values() for line in log.history.lines]
            records += ledger.calls.values()
            self._merged.files += fetch_artifacts(self._store, self._git, thread.log.attachments, records)
            if is_snapshot_open or has_markers(self._working) or (all(sides) and sides.ours != sides.theirs):
                self._take_edits(logs, keep, is_snapshot_open=is_snapshot_open)
                lines = self._merge_logs(logs[keep], logs[_other(keep)], keep)
            elif self._is_merging:
                self._warn_of_their_edit(logs[keep])
            self._merge_keys(ledger.calls.values())
            ledger.apply(self._merged)
        if lines:
            self._install(lines)

    def _sides(self) -> tuple[Sides, bool]:
        """The log as each branch has it, and whether it is as git left it. If git is not merging, markers tell."""
        log = self._thread.log
        marked = from_markers(self._working, log.where).without_torn_ends()
        committed = log_from_git(self._git, log.name) if self._is_merging else None
        # Any other log was resolved already, and may have gone on since.
        if committed and (has_markers(self._working) or marked.ours in committed):
            return committed, True
        # A conflict that git stash pop left in the snapshot alone names no commit to compare with.
        return marked, committed is None

    def _take_edits(self, logs: dict[str, LogBuilder], keep: Keep, *, is_snapshot_open: bool) -> None:
        """Log each hand edit that was committed before any run logged it, on its own side."""
        snapshot = self._thread.snapshot
        if not is_snapshot_open:
            self._take_edit(logs[keep], self._snapshot, snapshot.where)
            if has_markers(self._working) and not self._is_merging:
                self._merged.warnings.append(
                    f"git is not merging {snapshot.where}, and has left only one side's. If the other side had a "
                    "hand edit that no run had logged, make it again."
                )
            return
        committed = from_git(self._git, snapshot.name) if self._is_merging else None
        if committed:
            for side, data in zip(Sides._fields, committed, strict=True):
                self._take_edit(logs[side], data, f"{snapshot.where} ({side})")
        else:
            # Between the markers git mixed the two files, which must not pass for somebody's edit.
            self._merged.warnings.append(
                f"git is not merging {snapshot.where}, so a hand edit in it, if there was one, cannot be told from "
                "the other side's changes. The snapshot was rebuilt from the log. "
                f"A copy is kept: {keep_copy(self._store, snapshot.name)}"
            )

    def _take_edit(self, log: LogBuilder, data: bytes, where: str) -> None:
        if not data:
            return
        try:
            document = edited_snapshot(data, where)
            if document is None:
                return
            edit = read_edit(self._thread.snapshot, log.history, document, where=where, can_discard=False)
            if edit:
                log.add(edit.to_line(log.history))
        except (ConflictError, SchemaError) as refusal:
            self._refuse_edit(data, summary(refusal))

    def _warn_of_their_edit(self, log: LogBuilder) -> None:
        """The thread has gone on with our snapshot while git still had a conflict in it."""
        [theirs] = self._git.read(self._thread.snapshot.name, [":3"])
        if theirs and holds_unlogged_edit(theirs, log.history):
            self._refuse_edit(theirs, "It is theirs, and the thread has gone on without it.")

    def _refuse_edit(self, data: bytes, reason: str) -> None:
        copy = self._store.set_aside(self._thread.snapshot.name, data)
        self._merged.warnings.append(f"A hand edit was not applied. {reason} A copy is kept: {copy}")

    def _merge_logs(self, kept: LogBuilder, other: LogBuilder, keep: Keep) -> list[bytes]:
        merger = LogMerger(kept, other)
        head = kept.history.latest()
        self._merged.latest = head.id if head else None
        self._merged.other_latest = merger.other_latest
        self._merged.added = merger.count
        return merger.appended({"at": now(), "by": user_name(), "kept": keep})

    def _merge_keys(self, calls: Iterable[Record]) -> None:
        """Resolve the files in `keys/` that belong to these calls."""
        for call_id in sorted({record["id"] for record in calls if "business_key" in record}):
            BusinessKeyKind().merge_log(CallLog.of_key(self._store, call_id), self._merged)

    def _install(self, lines: list[bytes]) -> None:
        """Write the log and a new snapshot. Every secret stays, so that `git merge --abort` loses none."""
        thread = self._thread
        keep_copy(self._store, thread.log.name)
        keep_copy(self._store, thread.snapshot.name)
        thread.log.replace(lines)
        self._storage.delete(thread.snapshot.name)
        finish_install(thread, only_secrets=())
        self._merged.files += [thread.log.name, thread.snapshot.name]


def _other(side: Keep) -> Keep:
    return "theirs" if side == "ours" else "ours"
