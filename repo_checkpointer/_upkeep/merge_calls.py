"""Merging two sides of a ledger: every line of both stays."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from .._errors import CorruptionError
from .._json import Record, brief
from .._ledger.journal import OPEN, rank, read_calls
from .._plain import plain
from .._store.git import Git
from .._store.layout import local
from .._store.store import Store
from .findings import replace_log
from .ledgers import read_ledger, standing
from .salvage import Calls, in_doubt
from .sides import Sides, from_git, from_markers, lines_of

_UNSETTLED = "It was in doubt on one of two branches that were merged."


class Repeat(NamedTuple):
    """An effect that both sides had, or may have had."""

    ours: Record
    theirs: Record

    def describe(self) -> str:
        ours, theirs = self
        is_certain = ours["status"] == theirs["status"] == "done"
        what = (
            f"for the business key {brief(plain(ours['business_key']))}"
            if "business_key" in ours
            else f"with {brief(plain(ours['args']), 200)}"
        )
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

        def read(lines: list[bytes], side: str) -> Calls:
            return dict(zip(lines, read_calls(lines, 1, f"{where} ({side})", thread_id), strict=True))

        self._ours, self._theirs = read(sides.ours, "ours"), read(sides.theirs, "theirs")
        self.calls = read(marked.ours, "ours") | read(marked.theirs, "theirs") | self._ours | self._theirs
        twin = read_ledger(storage, local(name), thread_id)
        if isinstance(twin.error, CorruptionError):
            raise twin.error
        self._known = [*self.calls.values(), *twin.calls.values()]

    def repeats(self) -> Iterator[Repeat]:
        ours, theirs = _effects(self._ours), _effects(self._theirs)
        alike = {name: record for key, record in theirs.items() if key not in ours for name in _likenesses(record)}
        for key, record in ours.items():
            if key not in theirs and (other := next(filter(None, map(alike.get, _likenesses(record))), None)):
                yield Repeat(record, other)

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
            if outcomes[record["id"], record["started_at"]]["status"] in OPEN
        }
        for call_id, record in unsettled.items():
            winner = winners[call_id]
            # A side that knew of the attempt and made another has dealt with it.
            sides = [side for side in (self._ours, self._theirs) if winner in side.values()]
            is_known = any((call_id, record["started_at"]) in _attempts(list(side.values())) for side in sides)
            if winner["status"] not in ("done", *OPEN) and not is_known:
                yield in_doubt(record, winner["event"] + 1, _UNSETTLED)


def _attempts(records: list[Record]) -> dict[tuple[str, str], Record]:
    """How each entry into a tool's body ended."""
    return {(record["id"], record["started_at"]): record for record in sorted(records, key=rank)}


def _effects(calls: Calls) -> dict[tuple[str, str], Record]:
    return {key: r for key, r in _attempts(list(calls.values())).items() if r["status"] in ("done", *OPEN)}


def _likenesses(record: Record) -> tuple[str, ...]:
    return record["id"], f"{record['args_hash']} {record['tool']}"
