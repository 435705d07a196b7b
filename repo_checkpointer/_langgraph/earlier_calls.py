"""The calls that earlier attempts recorded at a place, and that this attempt has yet to make again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from .._ledger.call_log import CallLog, CallRecord, Visit, awaits_decision
from .._ledger.receiver import Receiver
from .places import Place

_MOST_OFFERED = 64
"""Of many like calls, none of them for the very receiver, only the oldest are worth comparing."""

_Group = dict[str, CallRecord]


class EarlierCalls:
    """What one attempt at a place found in the ledger when it made its first call, oldest first."""

    def __init__(self, records: Iterable[CallRecord] = ()) -> None:
        self.ids: set[str] = set()
        self.unmade: _Group = {}
        """By id: those that may still show that this attempt has diverged."""
        self.verdicts: dict[str, list[CallRecord]] = {}
        """By id: the calls that were stopped over one of them, and that a person has settled."""
        self.threads: dict[str, str] = {}
        """By id: the thread of each call that is not in the caller's ledger."""
        self.waited_since: float | None = None
        """Since when a call that fits one of them badly waits for the call that fits it well."""
        self.waiting: set[object] = set()
        """The new calls that wait for one of them to be made again."""
        self._alike: dict[tuple[str, str], _Group] = {}
        self._by_receiver: dict[tuple[str, str], dict[tuple[str, ...], dict[tuple[str | None, ...], _Group]]] = {}
        """The same, by the names of the receiver's parts and by their digests."""
        for record in records:
            self.add(record)

    def add(self, record: CallRecord, thread_id: str | None = None) -> None:
        if awaits_decision(record):
            return
        call_id, receiver = record["id"], record.get("receiver", {})
        self.ids.add(call_id)
        self.unmade[call_id] = record
        for other_id in record.get("stopped_over", ()):
            self.verdicts.setdefault(other_id, []).append(record)
        if thread_id is not None:
            self.threads[call_id] = thread_id
        for args_hash in hashes_of(record):
            self._alike.setdefault((record["tool"], args_hash), {})[call_id] = record
            by_digests = self._by_receiver.setdefault((record["tool"], args_hash), {}).setdefault(tuple(receiver), {})
            by_digests.setdefault(tuple(receiver.values()), {})[call_id] = record

    def alike(
        self, tool: str, hashes: list[str], receiver: Mapping[str, str], is_gone: Callable[[CallRecord], bool]
    ) -> Iterator[CallRecord]:
        """Those with this tool and any of these hashes of arguments. One that `is_gone` is not offered again."""
        for args_hash in hashes:
            for names, by_digests in self._by_receiver.get((tool, args_hash), {}).items():
                yield from _offer(by_digests.get(tuple(map(receiver.get, names)), {}), is_gone)
            yield from _offer(self._alike.get((tool, args_hash), {}), is_gone)


def _offer(group: _Group, is_gone: Callable[[CallRecord], bool]) -> list[CallRecord]:
    offered, gone = [], []
    for record in group.values():
        if is_gone(record):
            gone.append(record["id"])
            continue
        offered.append(record)
        if len(offered) == _MOST_OFFERED:
            break
    for call_id in gone:
        del group[call_id]
    return offered


def hashes_of(record: CallRecord) -> list[str]:
    """The hashes by which a call is like another."""
    return [record["args_hash"], *([record["given_hash"]] if "given_hash" in record else ())]


def visits_to(place: Place, record: CallRecord) -> list[Visit]:
    return [visit for visit in record.get("visits", ()) if visit["place"] == place.key]


def made_by(place: Place, log: CallLog) -> list[CallRecord]:
    """The calls that a place has made itself."""
    return [record for record in log.in_scope(place.key) if any("number" in v for v in visits_to(place, record))]


def made_inside(place: Place, log: CallLog) -> list[CallRecord]:
    """The calls that were made by what a place has started. Of format 1, those in a root task's subgraphs."""
    records = log.in_scope(place.key)
    return [r for r in records if "visits" not in r or any("through" in visit for visit in visits_to(place, r))]


class Raised(NamedTuple):
    """A call that raised, and whose retry may follow in the same attempt."""

    number: int
    call_id: str | None
    receiver: Receiver
    changed_parts: set[str]


@dataclass
class CallCounter:
    """Numbers the calls that one attempt at a place makes with one tool and the same arguments."""

    _count: int = 0
    _raised: list[Raised] = field(default_factory=list)

    def take(self, receiver: Receiver) -> tuple[int, Raised | None]:
        """A call's number, and the call that it retries, if any: one for its receiver, or for that one renewed."""
        if self._raised:
            recent = list(enumerate(self._raised))[-_MOST_OFFERED:]
            compared = [(receiver.is_again(raised.receiver, raised.changed_parts), index) for index, raised in recent]
            best = min(((likeness, index) for likeness, index in compared if likeness is not None), default=None)
            if best:
                raised = self._raised.pop(best[1])
                return raised.number, raised
        self._count += 1
        return self._count - 1, None

    def unrecorded(self, most: int) -> list[Receiver]:
        """The receivers of the latest calls that raised before they had a record, as when a doubt blocked them."""
        return [raised.receiver for raised in self._raised[-most:] if raised.call_id is None]

    def give_back(self, raised: Raised) -> None:
        self._raised.append(raised)
