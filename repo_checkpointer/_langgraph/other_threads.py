"""The earlier calls of graphs that a task starts on threads of their own.

Such a graph has its calls in its own thread's ledger, so that it can be resumed without its caller. A retry of the
caller may pick yet another thread. So a line in the caller's ledger says which threads each place has used, and a call
that is made again moves to the thread that makes it.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from .._core.json import digest, now
from .._ledger.call_log import CallLog, CallRecord
from .._ledger.call_store import CallStore
from .._ledger.pending import key_hash
from .._ledger.plain_values import leaves
from .._store.layout import LOG, thread_folder
from . import compat
from .call_keys import place_key
from .earlier_calls import EarlierCalls, made_inside
from .places import Place
from .position import CallPosition

_INPUT_DEPTH = 5
_MOST_INPUT_VALUES = 600
_GENERATED_ID = re.compile(r"[0-9a-f]{6,}(?:-[0-9a-f]{4,})*", re.IGNORECASE)


class _Used(NamedTuple):
    """The threads that earlier attempts at a place used."""

    inputs: dict[str, str]
    """By thread: a hash of the input that it was given."""
    calls: dict[str, EarlierCalls]
    """By the `_pattern` of their threads' ids."""


def read_other_threads(call_store: CallStore, position: CallPosition) -> None:
    """With no lock held: find what `on_other_threads` gives, and record that the call's thread is used too."""
    places = [place for place in position.places[:-1] if position.crosses_threads(place)]
    for place in places:
        place.threads.add(position.thread_id)
        if _Used not in place.lookups:
            place.lookups.setdefault(_Used, _read(call_store, position, place))
    if places:
        _link(call_store, position, [place.key for place in places])


def on_other_threads(position: CallPosition, place: Place) -> EarlierCalls | None:
    """The calls that earlier attempts at a place made on the threads that the call's thread may stand in for."""
    used: _Used | None = place.lookups.get(_Used) if position.crosses_threads(place) else None
    if used is None or position.thread_id in used.inputs:
        return None
    pattern = _pattern(position.thread_id, place)
    return None if pattern is None else used.calls.get(pattern)


def has_same_input(position: CallPosition, place: Place, thread_id: str) -> bool:
    """Whether one of those threads was given the input that the call's thread is."""
    used: _Used = place.lookups[_Used]
    return used.inputs.get(thread_id) == _input_hash(position)


def _pattern(thread_id: str, place: Place) -> str | None:
    """A thread's id without the part that was generated for it. `None` if it has none, and so names something."""
    texts = place.frames[0].task.state_texts()
    pattern = _GENERATED_ID.sub(lambda found: found[0] if found[0] in texts else "*", thread_id)
    return None if pattern == thread_id or thread_id in texts else pattern


def _input_hash(position: CallPosition) -> str:
    task = position.home[0].task
    if "input" not in task.notes:
        found = leaves(compat.graph_input(task.loop), _INPUT_DEPTH, _MOST_INPUT_VALUES)
        # LangGraph gives the messages of an input ids, and may turn them into objects.
        task.notes["input"] = digest(
            ascii([leaf.text for leaf in found if leaf.path[-1:] != ("id",) or len(leaf.path) < 3]).encode()
        )
    found_hash: str = task.notes["input"]
    return found_hash


def move_call(call_store: CallStore, call_id: str, source_id: str, target: CallLog) -> bool:
    """With no lock held: bring a call, with those inside it, from the thread that has it now. False while it runs."""
    source, records = _newest_copy(call_store, call_id, source_id, target)
    if any(call_store.status(record) == "running" for record in records):
        return False
    with target.locked():
        for record in records:
            moved = record | {"thread_id": str(target.thread_id)}
            moved["event"] = max(record["event"], (target.get(record["id"]) or record)["event"]) + 1
            moved.pop("see_thread", None)
            target.take_over(moved, source)
    if source is not target:
        with source.locked():
            for record in records:
                if source.get(record["id"]):
                    source.append(source.whole(record) | {"see_thread": target.thread_id, "event": record["event"] + 1})
    return True


def _newest_copy(
    call_store: CallStore, call_id: str, thread_id: str, fallback: CallLog
) -> tuple[CallLog, list[CallRecord]]:
    """Follow a call from thread to thread. Should one have been deleted, the copy before it is the newest."""
    seen, found = {fallback.thread_id}, None
    while thread_id not in seen:
        seen.add(thread_id)
        log = call_store.of_thread(thread_id)
        records = _with_inner_calls(log, call_id)
        if records:
            found = log, records
            thread_id = records[0].get("see_thread", thread_id)
    return found or (fallback, _with_inner_calls(fallback, call_id))


def _with_inner_calls(log: CallLog, call_id: str) -> list[CallRecord]:
    with log.reading():
        record = log.get(call_id)
        records = [record] if record else []
        for outer in records:
            records += [inner for inner in log.in_scope(place_key(outer["id"])) if "visits" in inner]
    return records


def _read(call_store: CallStore, position: CallPosition, place: Place) -> _Used:
    links = call_store.of_thread(position.frames[0].barrier.thread_id)
    with links.reading():
        inputs = {
            record["see_thread"]: record["args_hash"] for record in links.in_scope(place.key) if not record["tool"]
        }
    calls: dict[str, EarlierCalls] = {}
    for thread_id in list(inputs):
        pattern = _pattern(thread_id, place)
        if pattern is not None and not place.has_opened(thread_id):
            log = call_store.of_thread(thread_id)
            with log.reading():
                records = made_inside(place, log)
            # A call that has moved keeps its place in the order, and the thread that has it now says the rest.
            for record in records:
                calls.setdefault(pattern, EarlierCalls()).add(record, record.get("see_thread", thread_id))
                inputs.setdefault(record.get("see_thread", thread_id), inputs[thread_id])
    return _Used(inputs, calls)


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
        link |= {
            "see_thread": position.thread_id,
            "thread_id": outer_thread,
            "keys": places,
            "args_hash": _input_hash(position),
        }
        log.append(link | {"started_at": at, "at": at, "attempt": 1, "event": 1})
