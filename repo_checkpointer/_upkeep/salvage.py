"""Mending a damaged ledger without forgetting a call that may have happened."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import partial
from typing import TypeAlias

from .._errors import CorruptionError, VersionError
from .._json import BAD_JSON, Record, loads, now
from .._ledger.journal import OPEN, rank
from .._lines import seal, unseal
from .._store.store import Store
from .._validation import builtin
from .._views.text import count
from .findings import ACCEPT_LOSS, Remedy, replace_log

Calls: TypeAlias = dict[bytes, Record]
"""Ledger lines in order, each with its record."""

_LINE_START = re.compile(rb'(?=\{"kind":"call","id":")')
_TRACE = re.compile(rb'[0-9a-f]{16}|"(?:kind|tool|status|args|event)"')
_HASH = re.compile(rb'"([0-9a-f]{32})"')
_SUM = re.compile(rb'"sum":"([0-9a-f]{16})"')
_DAMAGED = "A line of the ledger was damaged, so what became of this call is not known."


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
    return seal(fields, builtin("call"), f"The call {record['id'][:12]}")


def _record(line: bytes) -> Record | None:
    try:
        return unseal(line, builtin("call"), "", 0, "")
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
    return [] if builtin("call").faults(record) else [record | {"status": OPEN[0]}]
