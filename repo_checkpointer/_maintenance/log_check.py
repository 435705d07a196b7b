"""Checking and mending one log and its twin, with no knowledge of what its lines mean.

Nothing is known of a fold but that it once accepted each prefix of its log. So a damaged line is either replaced by
an exact copy of itself, or the log is cut before it. Dropping it alone could give a state that never was.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, TypeAlias

from .._core.errors import (
    UNREADABLE,
    ConflictError,
    CorruptionError,
    MissingError,
    RepoCheckpointerError,
    SchemaError,
    VersionError,
    reworded,
)
from .._core.json import Record
from .._core.text import count
from .._store.log import TRACKED, Log, Position
from .attachments import References
from .base import Inspection
from .conflicts import has_markers, without_blanks
from .findings import ACCEPT_LOSS, Finding, Remedy, fault, note, replace_log, torn_tail

RecordsByLine: TypeAlias = dict[bytes, Record]
"""A log's distinct lines in order, each with its record."""

REFUSALS = (ConflictError, CorruptionError, SchemaError, VersionError)
"""What reading a log raises for a line that is unsound, or that its fold does not accept."""

SUM_KEY = b',"sum":'
SUM = re.compile(rb'"sum":"([0-9a-f]{16})"')
# Less than the shortest line, so that no second line can hide in a damaged one that passes for a known line.
_MOST_ADDED_BYTES = 16


@dataclass
class LogCopy:
    """The tracked file of a log, or its twin, read to the end whatever is wrong with it."""

    name: str
    lines: list[bytes]
    torn: bytes
    records: dict[int, Record] = field(default_factory=dict)
    """The sound lines, by number."""
    errors: dict[int, RepoCheckpointerError] = field(default_factory=dict)
    """What is wrong with the others."""

    @classmethod
    def read(cls, log: Log[Any], name: str) -> LogCopy:
        """Read one of `log.names`."""
        storage = log.store.storage
        chunk = storage.read_log(name)
        where = storage.describe(name)
        copy = cls(name, chunk.lines, chunk.torn)
        for number, line in enumerate(chunk.lines, 1):
            try:
                copy.records.update(log.parse([line], number, where))
            except (ConflictError, CorruptionError, VersionError) as error:
                copy.errors[number] = error
        return copy

    @property
    def error(self) -> RepoCheckpointerError | None:
        """The one to report. A conflict or a newer line goes first, so that it is not salvaged as if it were damage."""
        return min(self.errors.values(), key=lambda error: isinstance(error, CorruptionError), default=None)

    def by_line(self) -> RecordsByLine:
        return {self.lines[number - 1].strip(): record for number, record in self.records.items()}


class LogCheck:
    """The check of one log, which making one reads. Ask for `lines`, check the attachments, then ask for `contents`."""

    subject: ClassVar[str] = "log"
    """The `kind` of its findings about damage."""

    def __init__(self, log: Log[Any], inspection: Inspection) -> None:
        self.log = log
        self._git = inspection.git
        self._tags = inspection.tags
        self._store = log.store
        self._storage = log.store.storage
        # The twin is written first, so read in this order it is never behind.
        self.copies = [LogCopy.read(log, name) for name in log.names]
        self.is_sound = not any(copy.errors for copy in self.copies)

    def add_references(self, references: References) -> None:
        """Tell which artifacts and secrets the sound lines need."""
        if self.log.value_fields:
            for index, copy in enumerate(self.copies):
                references.add(copy.records.values(), tracked=index == TRACKED)

    def lines(self) -> Iterator[Finding]:
        """What is wrong with each copy, line by line: a checksum, the schema, markers, a torn end."""
        for copy in self.copies:
            error = copy.error
            if isinstance(error, CorruptionError):
                yield fault(self.subject, error, self._salvage(copy))
            elif isinstance(error, ConflictError):
                yield self._conflict(copy, error)
            elif error:
                yield fault("version", error)
            elif copy.torn:
                yield torn_tail(self._store, copy.name, copy.lines)

    def contents(self) -> Iterator[Finding]:
        """What is wrong with what the lines say. The artifacts are known to be sound, since a fold may read them."""
        if not self.is_sound:
            return
        refusal = self._fold()
        if refusal:
            yield refusal
            return
        tracked = self.copies[TRACKED]
        for number, record in tracked.records.items():
            try:
                self.check_values(record, self.log.attachments.place(number), self.log.value_fields)
            except (CorruptionError, SchemaError) as error:
                yield self._bad_value(error)
        if self.log.has_twin and not tracked.torn:
            yield from self._behind()

    def without(self, lost: set[str]) -> Iterable[Finding]:
        """In the place of `contents`: a fault with a way on, if the log is of no use without these artifacts."""
        return ()

    def check_values(self, record: Record, where: str, fields: Iterable[str]) -> None:
        """Raise if one of these fields of a record holds a value that could not be decoded."""
        for name in fields:
            if name in record:
                value = record[name]
                if "artifacts" in record:
                    value = self.log.attachments.resolve(value)[0]
                self._tags.check(value, where, (name,))

    def _bad_value(self, error: RepoCheckpointerError) -> Finding:
        return fault(self.subject, reworded(error, fix="Restore the file from git."))

    def _conflict(self, copy: LogCopy, error: ConflictError) -> Finding:
        if has_markers(copy.lines):
            return fault("conflict", error)
        return fault(self.subject, stray_marker(error))

    def _fold(self) -> Finding | None:
        """Fold the copies in the order that a reader does. Returns the fault of the first line that is refused."""
        state = self.log.start()
        for index, copy in enumerate(self.copies):
            for number, record in copy.records.items():
                try:
                    self.log.fold(state, record, Position(number, len(copy.lines[number - 1]), index))
                except MissingError:
                    return None  # It needs a secret that is on another machine.
                except VersionError as error:
                    return fault("version", error)
                except REFUSALS as error:
                    return fault(self.subject, error, self._cut(copy, number))
        return None

    def _behind(self) -> Iterator[Finding]:
        """The note for lines that only the twin has, as after a checkout, or a crash between the two appends."""
        tracked, twin = (without_blanks(copy.lines) for copy in self.copies)
        lines = union(tracked, twin)
        if len(lines) == len(tracked):
            return
        lacking = count(len(lines) - len(tracked), "line")
        remedy = None
        with suppress(*UNREADABLE):
            fold_copies(self.log, [lines, twin])
            remedy = Remedy(f"Add {lacking} to {self.log.name} from its twin.", partial(self._catch_up, lines))
        message = f"{self.log.where} is behind by {lacking}. This machine remembers; a clone would not."
        yield note(self.subject, message, remedy)

    def _catch_up(self, lines: list[bytes]) -> None:
        # The next pass brings the lines' artifacts out of .local/.
        self._storage.write_log(self.log.name, lines)

    def _witnesses(self, damaged: LogCopy) -> list[bytes]:
        """The lines of the log's other copy and of its last commit, which may hold a damaged line as it was."""
        others = [line for copy in self.copies if copy is not damaged for line in copy.by_line()]
        committed = self._git.read(self.log.name, ["HEAD"])[0] or b""
        return others + committed.splitlines()

    def _salvage(self, copy: LogCopy) -> Remedy:
        """Put back the damaged lines that have a sound copy. Only where none has one is the log cut."""
        originals = _Originals(self.log, self._witnesses(copy))
        restored = {number: line for number in copy.errors if (line := originals.find(copy.lines[number - 1]))}
        if not restored:
            return self._cut(copy, min(copy.errors))
        lines = [restored.get(number, line) for number, line in enumerate(copy.lines, 1)]
        plan = f"Restore {count(len(restored), 'damaged line')} of {copy.name} from its other copies."
        return Remedy(plan, partial(replace_log, self._store, copy.name, lines))

    def _cut(self, copy: LogCopy, number: int) -> Remedy:
        removed = len(copy.lines) - number + 1
        plan = f"Cut {copy.name} before line {number}: keep {count(number - 1, 'line')}, and remove {removed:,}."
        return Remedy(plan, partial(replace_log, self._store, copy.name, copy.lines[: number - 1]), ACCEPT_LOSS)


class _Originals:
    """Sound lines, indexed so that a damaged one leads to what it was."""

    def __init__(self, log: Log[Any], lines: Iterable[bytes]) -> None:
        self._by_sum: dict[bytes, bytes] = {}
        self._by_body: dict[bytes, bytes] = {}
        for line in without_blanks(lines):
            with suppress(*REFUSALS):
                [(_, record)] = log.parse([line])
                self._by_sum[record["sum"].encode()] = line
                self._by_body[line.rpartition(SUM_KEY)[0]] = line

    def find(self, damaged: bytes) -> bytes | None:
        """Its sum names the line. If the sum is what was hit, the bytes before it do."""
        sums = SUM.findall(damaged)
        line = self._by_body.get(damaged.strip().rpartition(SUM_KEY)[0])
        if line is None and len(sums) == 1:
            line = self._by_sum.get(sums[0])
        return line if line and len(damaged) <= len(line) + _MOST_ADDED_BYTES else None


def parse_by_line(log: Log[Any], lines: Sequence[bytes], where: str) -> RecordsByLine:
    """Check lines that are not the stored ones, such as one side's of a merge."""
    return {lines[number - 1]: record for number, record in log.parse(lines, where=where)}


def stray_marker(error: ConflictError) -> CorruptionError:
    """The error for a marker in a log where no conflict starts, so that `merge` has nothing to resolve."""
    return CorruptionError("a stray conflict marker.", where=error.where, fix="Remove that line.")


def fold_copies(log: Log[Any], copies: Sequence[Sequence[bytes]]) -> None:
    """Raise what a reader would, if the tracked file and the twin held these lines."""
    state = log.start()
    for index, lines in enumerate(copies):
        log.fold_lines(state, lines, where=log.store.storage.describe(log.names[index]), copy=index)


def union(first: Sequence[bytes], second: Iterable[bytes]) -> list[bytes]:
    """All of `first`, then the lines of `second` that it lacks. What one of them holds twice stays twice."""
    lines = list(first)
    unmatched = Counter(first)
    for line in second:
        if unmatched[line]:
            unmatched[line] -= 1
        else:
            lines.append(line)
    return lines
