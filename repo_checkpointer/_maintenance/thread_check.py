"""Checking one thread's folder, from its bytes and with no cache.

The remedies of one pass do not depend on each other. What rests on a broken part waits for the next pass.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial

from .._core.errors import (
    ConflictError,
    CorruptionError,
    MissingError,
    RepoCheckpointerError,
    SchemaError,
    UsageError,
    VersionError,
    reworded,
)
from .._core.json import Record
from .._core.text import count
from .._ledger.call_log import CallLog
from .._store.layout import ARTIFACTS, LEDGER, LOG, SECRETS, SNAPSHOT, USAGE, local, user_schema_name
from .._threads.footing import gap_before
from .._threads.history import Line
from .._threads.records import fields_of
from .._threads.thread import Thread
from .attachments import References
from .base import Inspection
from .calls import LedgerCheck
from .conflicts import has_markers, without_blanks
from .findings import ACCEPT_LOSS, Finding, Remedy, fault, leftover, note, replace_log, torn_tail
from .log_check import stray_marker
from .snapshot_check import SnapshotCheck
from .values import TagChecker

# A first line that is longer than the header by more than this holds something else too.
_HEADER_SLACK_BYTES = 40


class ThreadCheck:
    """The check of a whole folder. `thread_id` is `None` where no file says whose it is."""

    def __init__(self, inspection: Inspection, folder: str, thread_id: str | None) -> None:
        self._inspection = inspection
        self._store = inspection.store
        self._storage = inspection.store.storage
        self._folder = folder
        self._thread_id = thread_id

    def run(self) -> Iterator[Finding]:
        """Temp files, the lines of the log and the ledger, attachments, values, the snapshot, and last orphans."""
        inspection, folder = self._inspection, self._folder
        yield from self._leftovers()
        snapshot = log = None
        if self._thread_id is not None:
            # Not the store's own object, which may remember what the files no longer say.
            thread = Thread(self._store, self._thread_id)
            # The snapshot is written last, so read first it is never ahead of the log.
            snapshot = SnapshotCheck(thread)
            log = _HistoryCheck(thread, inspection.tags)
        chunk = log.chunk if log else self._storage.read_log(f"{folder}/{LOG}")
        damage = log.fold() if log else None
        if damage:
            yield damage
        else:
            yield from self._unfinished(chunk.lines, chunk.torn)

        call_log = CallLog(self._store, f"{folder}/{LEDGER}", self._thread_id)
        ledger = LedgerCheck(call_log, inspection, log.history.order_of if log else ())
        yield from ledger.lines()
        if damage and damage.kind == "conflict":
            return

        references = References(self._store, inspection.git, folder)
        references.add(log.records() if log else ())
        ledger.add_references(references)
        missing = list(references.missing())
        yield from missing
        if any(finding.remedy for finding in missing):
            return
        if any(finding.is_fault for finding in missing):
            if log and not damage:
                yield from log.unresumable(references.lost)
            return

        yield from ledger.contents()
        if damage:
            return
        if log and snapshot:
            damage = log.check_values()
            if damage:
                yield damage
                return
            yield from log.gaps()
            yield from snapshot.against(log.history)
            yield from snapshot.their_edit(log.history, inspection.git)
        # A log that is gone may come back from git, and will need its artifacts then.
        is_log_gone = not chunk.lines and self._storage.stamp(f"{folder}/{SNAPSHOT}")
        if ledger.is_sound and not is_log_gone and not inspection.survey.has_unknown_log(folder):
            yield from map(references.orphan, references.unused())

    def _leftovers(self) -> Iterator[Finding]:
        folder, artifacts = self._folder, f"{self._folder}/{ARTIFACTS}"
        for place in (folder, local(folder), artifacts, local(artifacts), local(f"{folder}/{SECRETS}")):
            for name in self._storage.leftovers(place):
                yield leftover(self._storage, name)

    def _unfinished(self, lines: list[bytes], torn: bytes) -> Iterator[Finding]:
        """What a crash leaves in a log that is otherwise sound: a header alone, or a torn last line."""
        name = f"{self._folder}/{LOG}"
        count = len(without_blanks(lines))
        # A header alone is of use beside a usage log, whose thread nothing else names.
        is_empty = count == 0 or (count == 1 and not self._storage.stamp(f"{self._folder}/{USAGE}"))
        if is_empty and self._storage.stamp(name):
            remedy = Remedy(f"Remove {name}.", partial(replace_log, self._store, name, []))
            yield note("empty", f"{self._storage.describe(name)} holds no checkpoint.", remedy)
        elif torn:
            yield torn_tail(self._store, name, lines)


class _HistoryCheck:
    """The check of a thread's log. It reads the file when it is made, and `fold` fills `history` from that."""

    def __init__(self, thread: Thread, tags: TagChecker) -> None:
        self._thread = thread
        self._tags = tags
        self._log = thread.log
        self._storage = thread.store.storage
        self.chunk = self._storage.read_log(thread.log.name)
        self.history = thread.log.start()

    def records(self) -> Iterator[Record]:
        return (fields_of(line.record) for line in self.history.lines)

    def fold(self) -> Finding | None:
        """Fold the lines up to the first that is refused. Returns that one's fault."""
        for number, line in enumerate(self.chunk.lines, 1):
            try:
                self._log.fold_lines(self.history, [line], number)
            except VersionError as error:
                return fault("version", error)
            except (ConflictError, CorruptionError) as error:
                return self._bad_line(number, error)
        return None

    def check_values(self) -> Finding | None:
        """Work out every value, and look at the kept schema. Returns the first fault."""
        head = self.history.latest()
        for line in self.history.lines:
            try:
                self._tags.check_line(self.history, line)
                if head and line is head.state:
                    self._tags.check_whole(self.history, line)
            except (CorruptionError, SchemaError) as error:
                return self._bad_value(line, error)
        if head and "schema" in head.record:
            checksum = head.record["schema"]
            try:
                self._thread.store.user_schema(checksum)
            except (SchemaError, UsageError) as error:
                return fault("store", reworded(error, fix=f"Restore {user_schema_name(checksum)} from git."))
        return None

    def unresumable(self, lost: Collection[str]) -> Iterator[Finding]:
        """A fault if the thread cannot go on without the `lost` artifacts. Only then do they cost the log's end."""
        users = [line for line in self.history.lines if any(name in lost for name in line.artifacts)]
        head = self.history.latest()
        if not users or not head:
            return
        try:
            self._thread.snapshot.current(self.history)
            with suppress(MissingError):
                for write in head.writes.values():
                    self.history.values.get(write.value)
        except CorruptionError:
            number = users[0].number
            yield fault(
                "log",
                f"{self._log.attachments.place(number)}: the thread cannot resume without the artifact named here.",
                self._cut(number)._replace(flag=ACCEPT_LOSS),
            )

    def gaps(self) -> Iterator[Finding]:
        """A fault if a namespace's latest checkpoint lacks part of a delta channel's value."""
        for checkpoints in self.history.namespaces.values():
            gap = gap_before(self.history, checkpoints[-1])
            if gap:
                number = gap.checkpoint.lines[0].number
                yield fault(
                    "chain",
                    f"{self._log.attachments.place(number)}: checkpoint {gap.checkpoint.id} builds on saves that are "
                    f"not in the log, so the delta channel {gap.channel!r} reads without them. Restore the log from "
                    f"git or a stash, or go back to before the gap with: "
                    f"{self._thread.store.command('repair', self._thread.id, ACCEPT_LOSS)}",
                    self._cut(number)._replace(flag=ACCEPT_LOSS),
                )
                return  # Another cut would undo this one.

    def _bad_line(self, number: int, error: ConflictError | CorruptionError) -> Finding:
        if has_markers(self.chunk.lines):
            # Damage above the markers may be git's doing, and a cut would lose both sides.
            conflict = error if isinstance(error, ConflictError) else self._log.conflict(self._log.where)
            return fault("conflict", conflict)
        if self.history.thread_id not in (None, self._thread.id):
            return fault("log", error)  # It is another thread's log, and may well be sound.
        if isinstance(error, ConflictError):
            return fault("log", stray_marker(error))
        return fault("log", error, self._cut(number) if self.history.lines else self._new_header(number))

    def _bad_value(self, line: Line, error: RepoCheckpointerError) -> Finding:
        cut = self._cut(line.number)
        if any(value.private for value in line.values.values()):
            # No checksum covers a private value, so the log itself may well be sound.
            secrets = self._storage.describe(local(f"{self._thread.folder}/{SECRETS}"))
            fix = f"The line has private values, and those may be what is damaged. Restore {secrets} from a backup."
            return fault("secret", reworded(error, fix=fix), cut._replace(flag=ACCEPT_LOSS))
        return fault("log", reworded(error, fix=self._log.repair_advice()), cut)

    def _cut(self, number: int) -> Remedy:
        """Drop a line, and the sound ones after it too: a delta channel would silently lack the lost line's writes."""
        lines = self.chunk.lines
        plan = (
            f"Cut {self._log.name} before line {number}: keep {count(number - 1, 'line')}, "
            f"remove {len(lines) - number + 1:,}, and rebuild the snapshot."
        )
        if self._storage.stamp(f"{self._thread.folder}/{LEDGER}"):
            plan += " The ledger stays, but steps that run again may make new calls: look at it before you resume."
        return Remedy(plan, partial(self._replace, lines[: number - 1]))

    def _new_header(self, number: int) -> Remedy:
        """Start the log with a sound header, where line `number` is the first that holds anything, and is damaged."""
        header = self._log.header()[1]
        damaged, *rest = self.chunk.lines[number - 1 :]
        # The line goes only if it is no more than a header. Else the next pass decides about it.
        if len(damaged) > len(header) + _HEADER_SLACK_BYTES:
            rest.insert(0, damaged)
        return Remedy(f"Write the first line of {self._log.name} again.", partial(self._replace, [header, *rest]))

    def _replace(self, lines: list[bytes]) -> str | None:
        if self._log.cache_name:
            self._storage.delete(self._log.cache_name)
        return replace_log(self._thread.store, self._log.name, lines)
