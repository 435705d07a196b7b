"""The calls that earlier attempts recorded at a place, and that this attempt has yet to make again."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from .._core.json import now
from .._ledger.call_log import CallLog, CallRecord
from .._ledger.call_store import CallStore
from .._ledger.pending import key_hash
from .._ledger.receiver import Receiver
from .._store.layout import LOG, thread_folder


class EarlierCalls:
    """What one attempt at a place found in the ledger when it made its first call, oldest first."""

    def __init__(self, records: Iterable[CallRecord] = ()) -> None:
        self.unmade: dict[str, CallRecord] = {}
        """By id: those that may still show that this attempt has diverged."""
        self.sources: dict[str, CallLog] = {}
        """By id: the ledger of each call that is on another thread."""
        self.patience_ends: float | None = None
        """Until when a call that fits one of them badly waits for the call that fits it well."""
        self.waiting: set[object] = set()
        """The new calls that wait for one of them to be made again."""
        self._alike: dict[tuple[str, str], dict[str, CallRecord]] = {}
        for record in records:
            self.add(record)

    def add(self, record: CallRecord) -> None:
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


@dataclass
class Tally:
    """Numbers the calls that one attempt at a place makes with one tool and the same arguments."""

    count: int = 0
    _returned: list[tuple[int, str | None, dict[str, str]]] = field(default_factory=list)

    def take(self, receiver: Receiver) -> tuple[int, str | None]:
        """A call's number. If it retries one that raised, it also gets that one's id."""
        for position, (number, call_id, parts) in enumerate(self._returned):
            if receiver.has(parts):
                del self._returned[position]
                return number, call_id
        self.count += 1
        return self.count - 1, None

    def give_back(self, number: int, call_id: str | None, receiver: Receiver) -> None:
        self._returned = list(heapq.merge(self._returned, [(number, call_id, receiver.lasting_parts())], key=_number))


def _number(returned: tuple[int, object, object]) -> int:
    return returned[0]


# A graph that a task starts on another thread has its calls in that thread's ledger. A retry may pick yet another
# thread, so the ledger of the task's own thread says which ones were used.


def link_thread(call_store: CallStore, outer_thread: str, places: list[str], thread_id: str) -> None:
    """Record that these places have started a graph on a thread."""
    log, link_id, at = call_store.of_thread(outer_thread), key_hash("link", places, thread_id), now()
    with log.locked():
        # A line would bring a deleted thread back.
        if log.get(link_id) or not call_store.store.storage.stamp(f"{thread_folder(outer_thread)}/{LOG}"):
            return
        link: CallRecord = {"kind": "call", "id": link_id, "tool": "", "status": "suspended", "args": None}
        link |= {"see_thread": thread_id, "thread_id": outer_thread, "keys": places, "args_hash": "0" * 16}
        log.append(link | {"started_at": at, "at": at, "attempt": 1, "event": 1})


def linked_threads(call_store: CallStore, outer_thread: str, place: str) -> list[str]:
    """The other threads on which a place has started graphs, oldest first."""
    log = call_store.of_thread(outer_thread)
    with log.reading():
        return [record["see_thread"] for record in log.in_scope(place) if "see_thread" in record]
