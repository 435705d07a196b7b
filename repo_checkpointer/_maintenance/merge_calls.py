"""Merging the two sides of a ledger file: every line of both stays, and an effect that both had gets a warning."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import Any, TypeAlias

from .._core.errors import CorruptionError
from .._core.json import Record
from .._core.text import count, inline
from .._ledger.call_log import OPEN_STATUSES, call_field, rank
from .._ledger.call_store import SHORT_ID
from .._store.git import Git
from .._store.log import TWIN, Log
from .calls import in_doubt, standing
from .conflicts import Merged, from_markers, log_from_git, without_blanks
from .findings import replace_log
from .log_check import LogCopy, RecordsByLine, parse_by_line

_AttemptKey: TypeAlias = tuple[str, str]
"""One entry into a tool's body: the call's id, and when it started."""

_MAY_HAVE_HAPPENED = ("done", *OPEN_STATUSES)
_UNSETTLED = "It was in doubt on one of two branches that were merged."
_MOST_CALLS_SHOWN = 3
_KEY_WIDTH = 60
_ARGUMENTS_WIDTH = 200


class LedgerMerge:
    """The merge of one ledger file. Making one reads the file, and `apply` writes it: do both under its lock.

    Args:
        is_merging: Whether git's index has the two sides.
    """

    def __init__(self, log: Log[Any], git: Git, *, is_merging: bool) -> None:
        self._log = log
        self._lines = log.store.storage.read_log(log.name).lines
        marked = from_markers(self._lines, log.where).without_torn_ends()
        # The commits count too: where one side deleted the thread, git dropped its calls without a conflict.
        sides = (is_merging and log_from_git(git, log.name)) or marked
        self._ours = self._parse(sides.ours, "ours")
        self._theirs = self._parse(sides.theirs, "theirs")
        self.calls = self._parse(marked.ours, "ours") | self._parse(marked.theirs, "theirs") | self._ours | self._theirs
        twin = LogCopy.read(log, log.names[TWIN])
        if isinstance(twin.error, CorruptionError):
            raise twin.error
        self._known = [*self.calls.values(), *twin.records.values()]

    def apply(self, merged: Merged) -> None:
        """Write the file, if that changes it, and warn of what both sides did since they split."""
        our_effects, their_effects = _effects(self._ours), _effects(self._theirs)
        ours = [record for key, record in our_effects.items() if key not in their_effects]
        theirs = [record for key, record in their_effects.items() if key not in our_effects]
        merged.repeats |= _repeats(ours, theirs)
        merged.warnings += _near_repeats(ours, theirs)
        # A branch from before an erasure must not bring the call's values back.
        erased = {call_id for call_id, record in standing(self.calls.values()).items() if "erased_at" in record}
        lines = [line for line, record in self.calls.items() if record["id"] not in erased or "erased_at" in record]
        lines += self._doubts()
        if lines != without_blanks(self._lines):
            replace_log(self._log.store, self._log.name, lines)
            merged.files.append(self._log.name)

    def _parse(self, lines: list[bytes], side: str) -> RecordsByLine:
        return parse_by_line(self._log, lines, f"{self._log.where} ({side})")

    def _doubts(self) -> Iterator[bytes]:
        """Lines that keep calls in doubt. One side's "nothing happened" says nothing of the other side's attempt."""
        winners = standing(self._known)
        outcomes = _attempts(self._known)
        unsettled = {
            record["id"]: record
            for side in (self._ours, self._theirs)
            for record in standing(side.values()).values()
            if outcomes[_attempt_of(record)]["status"] in OPEN_STATUSES
        }
        for call_id, record in unsettled.items():
            winner = winners[call_id]
            # A side that knew of the attempt and made another has dealt with it.
            sides = [side for side in (self._ours, self._theirs) if winner in side.values()]
            is_dealt_with = any(_attempt_of(record) in _attempts(side.values()) for side in sides)
            if winner["status"] not in _MAY_HAVE_HAPPENED and not is_dealt_with:
                yield in_doubt(record, winner["event"] + 1, _UNSETTLED)


def _attempt_of(record: Record) -> _AttemptKey:
    return record["id"], record["started_at"]


def _attempts(records: Iterable[Record]) -> dict[_AttemptKey, Record]:
    """How each attempt ended."""
    return {_attempt_of(record): record for record in sorted(records, key=rank)}


def _effects(calls: RecordsByLine) -> dict[_AttemptKey, Record]:
    """The attempts that had an effect, or may have."""
    attempts = _attempts(calls.values())
    return {key: record for key, record in attempts.items() if record["status"] in _MAY_HAVE_HAPPENED}


def _identities(record: Record) -> tuple[str, str]:
    """Two effects are the same if they share either: the call's id, or the tool with its arguments."""
    return record["id"], f"{record['args_hash']} {record['tool']}"


def _repeats(ours: Iterable[Record], theirs: Iterable[Record]) -> dict[_AttemptKey, str]:
    """A warning for each effect that both sides had, or may have had, by our attempt."""
    by_identity = {identity: record for record in theirs for identity in _identities(record)}
    warnings = {}
    for record in ours:
        matches = [by_identity[identity] for identity in _identities(record) if identity in by_identity]
        if matches:
            warnings[_attempt_of(record)] = _describe_repeat(record, matches[0])
    return warnings


def _describe_repeat(ours: Record, theirs: Record) -> str:
    key = ""
    if "business_key" in ours:
        key = f"for the business key {inline(call_field(ours, 'business_key'), _KEY_WIDTH)}"
    if ours["args_hash"] == theirs["args_hash"]:
        what = key or f"with {_arguments([ours])}"
    else:
        what = f"{key} with {_arguments([ours])} (ours) and {_arguments([theirs])} (theirs)".lstrip()
    happened = "happened" if ours["status"] == theirs["status"] == "done" else "may have happened"
    calls = " and ".join(dict.fromkeys(record["id"][:SHORT_ID] for record in (ours, theirs)))
    return (
        f"Both sides called {ours['tool']} {what}, at {ours['started_at']} and at {theirs['started_at']}, so it "
        f"{happened} twice (call {calls}). Check the outside world."
    )


def _near_repeats(ours: Collection[Record], theirs: Collection[Record]) -> Iterator[str]:
    """A warning for each tool that both sides called differently: it may be one refund with two amounts."""
    their_tools = _unmatched(theirs, ours)
    for tool, records in _unmatched(ours, theirs).items():
        if tool in their_tools:
            yield (
                f"Both sides called {tool} with different arguments: ours with {_arguments(records)}, and theirs "
                f"with {_arguments(their_tools[tool])}. If those were meant as one effect, check the outside world."
            )


def _unmatched(records: Iterable[Record], others: Iterable[Record]) -> dict[str, list[Record]]:
    """By tool, oldest first: the effects that are the same as none of `others`."""
    known = {identity for record in others for identity in _identities(record)}
    tools: dict[str, list[Record]] = {}
    for record in sorted(records, key=lambda record: record["started_at"]):
        if known.isdisjoint(_identities(record)):
            tools.setdefault(record["tool"], []).append(record)
    return tools


def _arguments(records: list[Record]) -> str:
    """Those of the first few calls, for a warning."""
    shown, rest = records[:_MOST_CALLS_SHOWN], records[_MOST_CALLS_SHOWN:]
    text = ", ".join(inline(call_field(record, "args"), _ARGUMENTS_WIDTH) for record in shown)
    return f"{text} and {count(len(rest), 'more call')}" if rest else text
