"""The earlier calls of graphs that a task starts on threads of their own.

Such a graph has its calls in its own thread's ledger, so that it can be resumed without its caller. A retry of the
caller may pick yet another thread. So a line in the caller's ledger says which threads each place has used.
"""

from __future__ import annotations

from .._core.json import now
from .._ledger.call_log import CallRecord
from .._ledger.call_store import CallStore
from .._ledger.pending import key_hash
from .._store.layout import LOG, thread_folder
from .earlier_calls import EarlierCalls, made_inside
from .places import Place
from .position import CallPosition

_NOTE = (EarlierCalls, "other threads")


def read_other_threads(call_store: CallStore, position: CallPosition) -> bool:
    """With no lock held: find what `on_other_threads` gives. False while one of those calls is still running."""
    places = [place for place in position.places[:-1] if position.crosses_threads(place)]
    for place in places:
        if _NOTE not in place.notes:
            earlier = _read(call_store, position, place)
            if any(call_store.status(record) == "running" for record in earlier.unmade.values()):
                return False
            place.notes.setdefault(_NOTE, earlier)
    if places:
        _link(call_store, position, [place.key for place in places])
    return True


def on_other_threads(position: CallPosition, place: Place) -> EarlierCalls | None:
    """The calls that earlier attempts at a place made on the threads that they picked."""
    return place.notes.get(_NOTE) if position.crosses_threads(place) else None


def _read(call_store: CallStore, position: CallPosition, place: Place) -> EarlierCalls:
    links = call_store.of_thread(position.frames[0].barrier.thread_id)
    with links.reading():
        thread_ids = [record["see_thread"] for record in links.in_scope(place.key) if "see_thread" in record]
    earlier = EarlierCalls()
    for thread_id in thread_ids:
        if thread_id == position.thread_id:
            break  # It has been used before, so it stands in for none that came after it.
        if not position.has_opened(place, thread_id):
            log = call_store.of_thread(thread_id)
            with log.reading():
                for record in made_inside(place, log):
                    earlier.add(record)
                    earlier.sources[record["id"]] = log
    return earlier


def _link(call_store: CallStore, position: CallPosition, places: list[str]) -> None:
    """Record that these places have started a graph on the call's thread."""
    outer_thread = position.frames[0].barrier.thread_id
    log, link_id, at = call_store.of_thread(outer_thread), key_hash("link", places, position.thread_id), now()
    with log.locked():
        # A line would bring a deleted thread back.
        if log.get(link_id) or not call_store.store.storage.stamp(f"{thread_folder(outer_thread)}/{LOG}"):
            return
        # In the shape of a call that did nothing, so that merging and repairing need no rule for it.
        link: CallRecord = {"kind": "call", "id": link_id, "tool": "", "status": "suspended", "args": None}
        link |= {"see_thread": position.thread_id, "thread_id": outer_thread, "keys": places, "args_hash": "0" * 16}
        log.append(link | {"started_at": at, "at": at, "attempt": 1, "event": 1})
