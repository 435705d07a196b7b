"""Checking and salvaging a ledger file: a thread's, or a business key's.

A ledger is never cut, since it would forget effects. Its sound lines stay, and a call whose line is lost is in doubt.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from functools import partial

from .._core.errors import ConflictError, CorruptionError, SchemaError, VersionError
from .._core.json import BAD_JSON, Record, loads, now
from .._core.text import count
from .._ledger.call_log import OPEN_STATUSES, CallLog, rank
from .._ledger.call_store import SHORT_ID
from .._store.layout import KEYS
from .._store.lines import seal, unseal
from .base import Inspection
from .findings import ACCEPT_LOSS, Finding, Remedy, fault, note, replace_log
from .log_check import SUM, SUM_KEY, LogCheck, LogCopy, RecordsByLine

_ENCODED_FIELDS = ("args", "result", "error", "writes", "business_key", "approved_by", "tool_call_id")
_LINE_START = re.compile(rb'(?=\{"kind":"call","id":")')
_TRACE_OF_A_CALL = re.compile(rb'[0-9a-f]{16}|"(?:kind|tool|status|args|event)"')
_HASH = re.compile(rb'"([0-9a-f]{32})"')
# Less than the shortest ledger line, so that no second one can hide in a damaged line that passes for a known one.
_MOST_ADDED_BYTES = 200
_DAMAGED = "A line of the ledger was damaged, so what became of this call is not known."


def standing(records: Iterable[Record]) -> dict[str, Record]:
    """The line that counts for each call, by its id."""
    return {record["id"]: record for record in sorted(records, key=rank)}


def key_file(call_id: str) -> str:
    return f"{KEYS}/{call_id}.jsonl"


def restore_key(source: CallLog, record: Record) -> None:
    """Write a business key's tracked file from a thread's copy of its call."""
    home = CallLog.of_key(source.store, record["id"])
    with home.locked(whole=True):
        home.take_over(record, source)


def in_doubt(record: Record, event: int, reason: str) -> bytes:
    """A line that puts a call in doubt. `event` must be above that of its other lines."""
    dropped = ("sum", "result", "writes", "settled_by", "private")
    fields = {key: value for key, value in record.items() if key not in dropped}
    if "args" in record.get("private", ()):
        fields["private"] = ["args"]
    fields |= {"status": "in_doubt", "error": reason, "at": now(), "event": event}
    return seal(fields, CallLog.schema, f"The call {record['id'][:SHORT_ID]}")


class LedgerCheck(LogCheck):
    """The check of a ledger file and its twin.

    Args:
        checkpoints: The thread's on this branch. The calls that were made at them belong in the tracked file.
    """

    subject = "ledger"
    log: CallLog

    def __init__(self, log: CallLog, inspection: Inspection, checkpoints: Collection[str] = ()) -> None:
        super().__init__(log, inspection)
        self._checkpoints = checkpoints
        self._tracked, self._twin = self.copies

    def lines(self) -> Iterator[Finding]:
        yield from super().lines()
        if self.is_sound and not self._tracked.torn:
            yield from self._behind()

    def contents(self) -> Iterator[Finding]:
        """Each call's values, and whether it is in the file where other threads look for it."""
        for record in standing(self._tracked.records.values()).values():
            where = f"{self.log.where}, call {record['id'][:SHORT_ID]}"
            try:
                self.check_values(record, where, _ENCODED_FIELDS)
            except (CorruptionError, SchemaError) as error:
                yield self._bad_value(error)
                continue
            home = key_file(record["id"])
            if self.log.thread_id is None:
                if home != self.log.name:
                    yield fault("ledger", f"{where}: it belongs in {home}. Give the file its name back.")
            elif "business_key" in record and self._storage.stamp(home) is None:
                yield self._missing_key(record, self.log.thread_id)

    def _missing_key(self, record: Record, thread_id: str) -> Finding:
        name = key_file(record["id"])
        message = (
            f"{self._storage.describe(name)} is missing, so another thread could repeat {record['tool']}. "
            f"Commit it where the thread ran, or write it again with: {self._store.command('repair', thread_id)}"
        )
        remedy = Remedy(f"Write {name} from the thread's ledger.", partial(restore_key, self.log, record))
        # A call's start reaches its thread first. A crash here before keys/ had it means that it never ran.
        if record["event"] == 1 and any(other["id"] == record["id"] for other in self._twin.records.values()):
            return note("ledger", message, remedy)
        return fault("ledger", message, remedy)

    def _conflict(self, copy: LogCopy, error: ConflictError) -> Finding:
        return fault("conflict", error)

    def _behind(self) -> Iterator[Finding]:
        """The note for lines that only the twin has. Those of other branches' calls are no concern of this one."""
        tracked = self._tracked.by_line()
        known = standing(tracked.values())

        def belongs_here(record: Record) -> bool:
            if record["id"] in known:
                return rank(record) > rank(known[record["id"]])
            return record.get("checkpoint") in self._checkpoints

        newer = {line: record for line, record in self._twin.by_line().items() if line not in tracked}
        newer = {line: record for line, record in newer.items() if belongs_here(record)}
        if newer:
            calls = count(len({record["id"] for record in newer.values()}), "call")
            yield note(
                "ledger",
                f"{self.log.where} is behind on {calls}. This machine remembers; a clone would not.",
                Remedy(f"Bring {self.log.name} up to date on {calls}.", partial(self._catch_up, [*tracked, *newer])),
            )

    def _salvage(self, copy: LogCopy) -> Remedy:
        """Keep each sound line of every copy. Only a damaged line that names no call needs a person's consent."""
        own, damaged = _sort_out(copy.lines)
        others = {line.strip(): record for line in self._witnesses(copy) if (record := _sound_record(line))}
        calls = own | others
        # Another copy has all that this one does, so what bears no trace of a call was none.
        is_vouched_for = bool(others) and own.keys() <= others.keys()
        doubted: dict[str, Record] = {}
        unexplained: list[int] = []
        for number, piece in damaged:
            if _has_copy(piece, others) or (is_vouched_for and not _TRACE_OF_A_CALL.search(piece)):
                continue
            suspects = _suspects(piece, calls.values())
            if not suspects and number not in unexplained[-1:]:
                unexplained.append(number)
            doubted |= {record["id"]: record for record in suspects if record["status"] != "done"}
        last_event = max((record["event"] for record in calls.values()), default=0)
        added = [in_doubt(record, max(record["event"], last_event) + 1, _DAMAGED) for record in doubted.values()]

        plan = f"Remove {count(len(damaged), 'damaged line')} from {copy.name}, and keep the {len(own):,} sound ones."
        if len(calls) > len(own):
            plan += f" Take {count(len(calls) - len(own), 'line')} from its other copies."
        for record in doubted.values():
            plan += f" The call {record['id'][:SHORT_ID]} of {record['tool']} is then in doubt."
        if unexplained:
            plan += (
                f" Nothing tells which call line {', '.join(map(str, unexplained))} recorded. If it happened, "
                "the ledger forgets it, and a retry would repeat it. Look for a sound copy of the file first."
            )
        apply = partial(replace_log, self._store, copy.name, [*calls, *added])
        return Remedy(plan, apply, ACCEPT_LOSS if unexplained else None)


def _sort_out(lines: Iterable[bytes]) -> tuple[RecordsByLine, list[tuple[int, bytes]]]:
    """The sound lines of a damaged file, and each damaged piece with the number of its line."""
    sound: RecordsByLine = {}
    damaged = []
    for number, line in enumerate(lines, 1):
        # Damage to a line's end joins it to the next.
        pieces = [line] if _sound_record(line) else _LINE_START.split(line)
        for piece in pieces:
            record = _sound_record(piece)
            if record:
                sound[piece.strip()] = record
            elif piece.strip():
                damaged.append((number, piece.strip()))
    return sound, damaged


def _sound_record(line: bytes) -> Record | None:
    try:
        return unseal(line, CallLog.schema, "")
    except (CorruptionError, VersionError):
        return None


def _has_copy(piece: bytes, others: RecordsByLine) -> bool:
    """Whether a damaged line is one of `others`. Its sum tells. If the sum is what was hit, the bytes before it do."""
    sums = {found.decode() for found in SUM.findall(piece)}
    for line, record in others.items():
        if record["sum"] in sums and len(piece) < len(line) + _MOST_ADDED_BYTES:
            return True
        if piece.startswith(line.rpartition(SUM_KEY)[0]):
            return True
    return False


def _suspects(piece: bytes, records: Iterable[Record]) -> list[Record]:
    """The calls that a damaged line may have been about, as they stand without it."""
    hashes = {found.decode() for found in _HASH.findall(piece)}
    named = standing(record for record in records if record["id"] in hashes or hashes.intersection(record["keys"]))
    if named:
        return list(named.values())
    try:
        record = loads(piece)
    except BAD_JSON:
        return []
    if CallLog.schema.faults(record):
        return []
    return [record | {"status": OPEN_STATUSES[0]}]  # No sum vouches for its outcome.
