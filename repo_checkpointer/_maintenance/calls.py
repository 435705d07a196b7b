"""Checking a ledger file and its twin under `.local/`."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

from .._core.errors import ConflictError, CorruptionError, SchemaError, VersionError
from .._core.json import BAD_JSON, Record, loads, now
from .._core.schema import builtin_schema
from .._core.text import count
from .._ledger.call_log import OPEN_STATUSES, CallLog, rank
from .._store.git import Git
from .._store.layout import KEYS, local
from .._store.lines import CONFLICT_MARKERS, seal, unseal
from .._store.store import Store
from .attachments import References
from .findings import ACCEPT_LOSS, Finding, Remedy, fault, note, replace_log, torn_tail
from .values import TagChecker

Calls: TypeAlias = dict[bytes, Record]
"""Ledger lines in order, each with its record."""

_LINE_START = re.compile(rb'(?=\{"kind":"call","id":")')
_TRACE = re.compile(rb'[0-9a-f]{16}|"(?:kind|tool|status|args|event)"')
_HASH = re.compile(rb'"([0-9a-f]{32})"')
_SUM = re.compile(rb'"sum":"([0-9a-f]{16})"')
_DAMAGED = "A line of the ledger was damaged, so what became of this call is not known."


class LedgerFile(NamedTuple):
    """`calls` has the sound lines. `error` is about the first of the others."""

    name: str
    lines: list[bytes]
    torn: bytes
    calls: Calls
    error: CorruptionError | ConflictError | VersionError | None


def read_ledger(log: CallLog, name: str) -> LedgerFile:
    """One of a ledger's two copies."""
    storage = log.store.storage
    chunk, where = storage.read_log(name), storage.describe(name)
    calls: Calls = {}
    errors: list[CorruptionError | ConflictError | VersionError] = []
    for number, line in enumerate(chunk.lines, 1):
        try:
            for _, record in log.parse([line], number, where):
                calls[line.strip()] = record
        except (CorruptionError, ConflictError, VersionError) as error:
            errors.append(error)
    # Conflicts and newer lines must not be mistaken for damage, and salvaged.
    errors.sort(key=lambda error: isinstance(error, CorruptionError))
    return LedgerFile(name, chunk.lines, chunk.torn, calls, errors[0] if errors else None)


def standing(records: Iterable[Record]) -> dict[str, Record]:
    """The line that counts for each call."""
    return {record["id"]: record for record in sorted(records, key=rank)}


def has_markers(lines: Iterable[bytes]) -> bool:
    return any(line.startswith(CONFLICT_MARKERS[0]) for line in lines)


def key_file(call_id: str) -> str:
    return f"{KEYS}/{call_id}.jsonl"


def restore_key(source: CallLog, record: Record) -> None:
    """Write a business key's tracked file from a thread's copy of its call."""
    home = CallLog.of_key(source.store, record["id"])
    with home.locked(whole=True):
        home.take_over(record, source)


class LedgerCheck:
    def __init__(self, store: Store, git: Git, name: str, thread_id: str | None) -> None:
        self._store, self._storage, self._git, self._thread_id = store, store.storage, git, thread_id
        # The twin is written first, so read in this order it is never behind.
        self._log = CallLog(store, name, thread_id)
        self.tracked = read_ledger(self._log, name)
        self.twin = read_ledger(self._log, local(name))
        self.is_sound = not (self.tracked.error or self.twin.error)

    def refer(self, references: References) -> None:
        references.add(self.tracked.calls.values())
        references.add(self.twin.calls.values(), tracked=False)

    def lines(self, checkpoints: Collection[str] = ()) -> Iterator[Finding]:
        """`checkpoints` are the thread's on this branch. Their calls belong in the tracked file."""
        for file, other in ((self.tracked, self.twin), (self.twin, self.tracked)):
            if isinstance(file.error, CorruptionError):
                committed = self._git.read(self.tracked.name, ["HEAD"])[0] or b""
                witnesses = [*other.calls, *committed.splitlines()]
                yield fault("ledger", file.error, salvage(self._store, file.name, file.lines, witnesses))
            elif file.error:
                yield fault("conflict" if isinstance(file.error, ConflictError) else "version", file.error)
            elif file.torn:
                yield torn_tail(self._store, file.name, file.lines)
        if self.is_sound and not self.tracked.torn:
            yield from self._behind(checkpoints)

    def values(self, tags: TagChecker) -> Iterator[Finding]:
        """Once the artifacts are known to be sound."""
        call_log = self._log
        for record in standing(self.tracked.calls.values()).values():
            where = f"{call_log.attachments.where}, call {record['id'][:12]}"
            try:
                whole = call_log.whole(record)
                for name in whole.keys() & {"args", "result", "error", "business_key", "tool_call_id"}:
                    tags.check(whole[name], where, (name,))
            except (CorruptionError, SchemaError) as error:
                yield fault("ledger", f"{error}\nRestore the file from git.")
                continue
            name = key_file(record["id"])
            if self._thread_id is None and name != self.tracked.name:
                yield fault("ledger", f"{where}: it belongs in {name}. Give the file its name back.")
            elif self._thread_id is not None and "business_key" in record and self._storage.stamp(name) is None:
                # A call's start reaches its thread first. A crash here before keys/ had it means that it never ran.
                is_crash = record["event"] == 1 and record["id"] in {r["id"] for r in self.twin.calls.values()}
                yield (note if is_crash else fault)(
                    "ledger",
                    f"{self._storage.describe(name)} is missing, so another thread could repeat {record['tool']}. "
                    "Commit it where the thread ran, or write it again with: "
                    + call_log.attachments.command("repair", self._thread_id),
                    Remedy(f"Write {name} from the thread's ledger.", partial(restore_key, call_log, record)),
                )

    def _behind(self, checkpoints: Collection[str]) -> Iterator[Finding]:
        known = standing(self.tracked.calls.values())
        newer = {
            line: record
            for line, record in self.twin.calls.items()
            if line not in self.tracked.calls
            and (
                rank(record) > rank(known[record["id"]])
                if record["id"] in known
                else record.get("checkpoint") in checkpoints
            )
        }
        if newer:
            name, calls = self.tracked.name, count(len({record["id"] for record in newer.values()}), "call")
            yield note(
                "ledger",
                f"{self._storage.describe(name)} is behind on {calls}. This machine remembers; a clone would not.",
                Remedy(
                    f"Bring {name} up to date on {calls}.",
                    partial(self._storage.write_log, name, [*self.tracked.calls, *newer]),
                ),
            )


def salvage(store: Store, name: str, lines: list[bytes], witnesses: Iterable[bytes]) -> Remedy:
    """`witnesses` are the lines of the file's other copies."""
    own: Calls = {}
    damaged: list[tuple[int, bytes]] = []
    for number, line in enumerate(lines, 1):
        # Damage to a line's end joins it to the next.
        for piece in [line] if _record(line) else _LINE_START.split(line):
            if record := _record(piece):
                own[piece.strip()] = record
            elif piece.strip():
                damaged.append((number, piece.strip()))
    others = {line.strip(): record for line in witnesses if (record := _record(line))}
    calls = own | others
    is_vouched_for = bool(others) and own.keys() <= others.keys()
    doubted: dict[str, Record] = {}
    unknown = []
    for number, piece in damaged:
        if _has_copy(piece, others) or (is_vouched_for and not _TRACE.search(piece)):
            continue
        if not (suspects := _suspects(piece, calls.values())):
            unknown.append(number)
        doubted |= {record["id"]: record for record in suspects if record["status"] != "done"}
    events = [record["event"] for record in calls.values()]
    added = [in_doubt(record, max([record["event"], *events]) + 1, _DAMAGED) for record in doubted.values()]

    plan = f"Remove {count(len(damaged), 'damaged line')} from {name}, and keep the {len(own):,} sound ones."
    if taken := len(calls) - len(own):
        plan += f" Take {count(taken, 'line')} from its other copies."
    for record in doubted.values():
        plan += f" The call {record['id'][:12]} of {record['tool']} is then in doubt."
    if unknown:
        plan += (
            f" Nothing tells which call line {', '.join(map(str, dict.fromkeys(unknown)))} recorded. If it happened, "
            "the ledger forgets it, and a retry would repeat it. Look for a sound copy of the file first."
        )
    return Remedy(plan, partial(replace_log, store, name, [*calls, *added]), ACCEPT_LOSS if unknown else None)


def in_doubt(record: Record, event: int, reason: str) -> bytes:
    """A line that puts a call in doubt. `event` must be above that of its other lines."""
    fields = {key: value for key, value in record.items() if key not in ("sum", "result", "settled_by", "private")}
    fields |= {"private": ["args"]} if "args" in record.get("private", ()) else {}
    fields |= {"status": "in_doubt", "error": reason, "at": now(), "event": event}
    return seal(fields, builtin_schema("call"), f"The call {record['id'][:12]}")


def _record(line: bytes) -> Record | None:
    try:
        return unseal(line, builtin_schema("call"), "", "")
    except (CorruptionError, VersionError):
        return None


def _has_copy(piece: bytes, others: Calls) -> bool:
    """Its sum names the line. If the sum is what was hit, the bytes before it do."""
    sums = {found.decode() for found in _SUM.findall(piece)}
    return any(
        (record["sum"] in sums and len(piece) < len(line) + 200) or piece.startswith(line.rpartition(b',"sum":')[0])
        for line, record in others.items()
    )


def _suspects(piece: bytes, records: Iterable[Record]) -> list[Record]:
    """The calls that a damaged line may have been about, as they stand without it."""
    hashes = {found.decode() for found in _HASH.findall(piece)}
    named = (record for record in records if record["id"] in hashes or hashes.intersection(record["keys"]))
    if known := {record["id"]: record for record in sorted(named, key=rank)}:
        return list(known.values())
    try:
        record = loads(piece)
    except BAD_JSON:
        return []
    # No sum vouches for its outcome.
    return [] if builtin_schema("call").faults(record) else [record | {"status": OPEN_STATUSES[0]}]
