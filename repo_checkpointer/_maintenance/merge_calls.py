"""Merging two sides of a ledger: every line of both stays."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from .._core.errors import CorruptionError
from .._core.json import Record
from .._core.text import count, inline
from .._ledger.call_log import OPEN_STATUSES, CallLog, call_field, rank
from .._store.git import Git
from .._store.layout import local
from .._store.store import Store
from .calls import Calls, in_doubt, read_ledger, standing
from .findings import replace_log
from .sides import Sides, from_git, from_markers, lines_of

_UNSETTLED = "It was in doubt on one of two branches that were merged."
_MOST_ARGUMENTS = 3


class Repeat(NamedTuple):
    """An effect that both sides had, or may have had."""

    ours: Record
    theirs: Record

    def describe(self) -> str:
        ours, theirs = self
        is_certain = ours["status"] == theirs["status"] == "done"
        key = f"for the business key {inline(call_field(ours, 'business_key'), 60)}" if "business_key" in ours else ""
        if ours["args_hash"] == theirs["args_hash"]:
            what = key or f"with {_arguments([ours])}"
        else:
            what = f"{key} with {_arguments([ours])} (ours) and {_arguments([theirs])} (theirs)".lstrip()
        calls = " and ".join(dict.fromkeys(record["id"][:12] for record in self))
        return (
            f"Both sides called {ours['tool']} {what}, at {ours['started_at']} and at {theirs['started_at']}, so it "
            f"{'happened' if is_certain else 'may have happened'} twice (call {calls}). Check the outside world."
        )


class LedgerMerge:
    """Reads when it is made, under the ledger's lock. `is_merging` says that git's index has the two sides."""

    def __init__(self, store: Store, git: Git, name: str, thread_id: str | None, *, is_merging: bool) -> None:
        self._store, self.name = store, name
        storage, where = store.storage, store.storage.describe(name)
        self._lines = storage.read_log(name).lines
        # The commits count too: where one side deleted the thread, git dropped its calls without a conflict.
        committed = from_git(git, name) if is_merging else None
        marked = from_markers(self._lines, where).without_torn_ends()
        sides = Sides(*map(lines_of, committed)).without_torn_ends() if committed else marked

        log = CallLog(store, name, thread_id)

        def read(lines: list[bytes], side: str) -> Calls:
            return {lines[number - 1]: record for number, record in log.parse(lines, where=f"{where} ({side})")}

        self._ours, self._theirs = read(sides.ours, "ours"), read(sides.theirs, "theirs")
        self.calls = read(marked.ours, "ours") | read(marked.theirs, "theirs") | self._ours | self._theirs
        twin = read_ledger(log, local(name))
        if isinstance(twin.error, CorruptionError):
            raise twin.error
        self._known = [*self.calls.values(), *twin.calls.values()]

    def repeats(self) -> Iterator[Repeat]:
        ours, theirs = self._since_split()
        alike = {name: record for record in theirs for name in _likenesses(record)}
        for record in ours:
            if other := next(filter(None, map(alike.get, _likenesses(record))), None):
                yield Repeat(record, other)

    def near_repeats(self) -> Iterator[str]:
        """A warning for each tool that both sides called differently: it may be one refund with two amounts."""
        ours, theirs = self._since_split()
        our_tools, their_tools = _unmatched(ours, theirs), _unmatched(theirs, ours)
        for tool, records in our_tools.items():
            if tool in their_tools:
                yield (
                    f"Both sides called {tool} with different arguments: ours with {_arguments(records)}, and theirs "
                    f"with {_arguments(their_tools[tool])}. If those were meant as one effect, check the outside world."
                )

    def _since_split(self) -> tuple[list[Record], list[Record]]:
        ours, theirs = _effects(self._ours), _effects(self._theirs)
        return [r for key, r in ours.items() if key not in theirs], [r for key, r in theirs.items() if key not in ours]

    def write(self) -> bool:
        """Whether there was anything to change."""
        lines = [*self.calls, *self._doubts()]
        if is_changed := lines != [line.strip() for line in self._lines if line.strip()]:
            replace_log(self._store, self.name, lines)
        return is_changed

    def _doubts(self) -> Iterator[bytes]:
        """One side's "nothing happened" says nothing of the other side's attempt, though it may outrank it."""
        winners, outcomes = standing(self._known), _attempts(self._known)
        unsettled = {
            record["id"]: record
            for side in (self._ours, self._theirs)
            for record in standing(side.values()).values()
            if outcomes[record["id"], record["started_at"]]["status"] in OPEN_STATUSES
        }
        for call_id, record in unsettled.items():
            winner = winners[call_id]
            # A side that knew of the attempt and made another has dealt with it.
            sides = [side for side in (self._ours, self._theirs) if winner in side.values()]
            is_known = any((call_id, record["started_at"]) in _attempts(list(side.values())) for side in sides)
            if winner["status"] not in ("done", *OPEN_STATUSES) and not is_known:
                yield in_doubt(record, winner["event"] + 1, _UNSETTLED)


def _attempts(records: list[Record]) -> dict[tuple[str, str], Record]:
    """How each entry into a tool's body ended."""
    return {(record["id"], record["started_at"]): record for record in sorted(records, key=rank)}


def _effects(calls: Calls) -> dict[tuple[str, str], Record]:
    return {key: r for key, r in _attempts(list(calls.values())).items() if r["status"] in ("done", *OPEN_STATUSES)}


def _likenesses(record: Record) -> tuple[str, ...]:
    return record["id"], f"{record['args_hash']} {record['tool']}"


def _unmatched(records: list[Record], others: list[Record]) -> dict[str, list[Record]]:
    """By tool, oldest first: the effects that are part of no `Repeat`."""
    known = {name for record in others for name in _likenesses(record)}
    tools: dict[str, list[Record]] = {}
    for record in sorted(records, key=lambda record: record["started_at"]):
        if known.isdisjoint(_likenesses(record)):
            tools.setdefault(record["tool"], []).append(record)
    return tools


def _arguments(records: list[Record]) -> str:
    text = ", ".join(inline(call_field(record, "args"), 200) for record in records[:_MOST_ARGUMENTS])
    return f"{text} and {count(rest, 'more call')}" if (rest := len(records[_MOST_ARGUMENTS:])) else text
