"""The calls that earlier attempts recorded at a place, and that this attempt has yet to make again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from .._ledger.call_log import CallLog, CallRecord, Visit
from .._ledger.receiver import Receiver
from .places import Place


class EarlierCalls:
    """What one attempt at a place found in the ledger when it made its first call, oldest first."""

    def __init__(self, records: Iterable[CallRecord] = ()) -> None:
        self.unmade: dict[str, CallRecord] = {}
        """By id: those that may still show that this attempt has diverged."""
        self.threads: dict[str, str] = {}
        """By id: the thread of each call that is not in the caller's ledger."""
        self.patience_ends: float | None = None
        """Until when a call that fits one of them badly waits for the call that fits it well."""
        self.waiting: set[object] = set()
        """The new calls that wait for one of them to be made again."""
        self._alike: dict[tuple[str, str], dict[str, CallRecord]] = {}
        for record in records:
            self.add(record)

    def add(self, record: CallRecord, thread_id: str | None = None) -> None:
        if thread_id is not None:
            self.threads[record["id"]] = thread_id
        self.unmade[record["id"]] = record
        for args_hash in hashes_of(record):
            self._alike.setdefault((record["tool"], args_hash), {})[record["id"]] = record

    def alike(self, tool: str, hashes: list[str], is_gone: Callable[[CallRecord], bool]) -> Iterator[CallRecord]:
        """Those with this tool and any of these hashes of arguments. One that `is_gone` is not offered again."""
        for args_hash in hashes:
            group = self._alike.get((tool, args_hash), {})
            gone = []
            try:
                for record in group.values():
                    if is_gone(record):
                        gone.append(record["id"])
                    else:
                        yield record
            finally:
                for call_id in gone:
                    del group[call_id]


def hashes_of(record: CallRecord) -> list[str]:
    """The hashes by which a call is like another."""
    return [record["args_hash"], *([record["given_hash"]] if "given_hash" in record else ())]


def visits_to(place: Place, record: CallRecord) -> list[Visit]:
    return [visit for visit in record.get("visits", ()) if visit["place"] == place.key]


def made_by(place: Place, log: CallLog) -> list[CallRecord]:
    """The calls that a place has made itself."""
    return [record for record in log.in_scope(place.key) if any("number" in v for v in visits_to(place, record))]


def made_inside(place: Place, log: CallLog) -> list[CallRecord]:
    """The calls that were made by what a place has started."""
    return [record for record in log.in_scope(place.key) if any("through" in v for v in visits_to(place, record))]


@dataclass
class Tally:
    """Numbers the calls that one attempt at a place makes with one tool and the same arguments."""

    _count: int = 0
    _returned: dict[int, tuple[str | None, dict[str, str]]] = field(default_factory=dict)
    """By number, for each call that raised: its id, and its receiver."""

    def take(self, receiver: Receiver) -> tuple[int, str | None]:
        """A call's number. If it retries one that raised, it also gets that one's id."""
        for number, (call_id, parts) in self._returned.items():
            if receiver.has(parts):
                del self._returned[number]
                return number, call_id
        self._count += 1
        return self._count - 1, None

    def give_back(self, number: int, call_id: str | None, receiver: Receiver) -> None:
        self._returned[number] = call_id, receiver.lasting_parts()
