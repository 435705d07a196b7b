"""Where each thread of a store stands: its row in the list, and any hand edit that waits in its `state.json`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, TypedDict

from .._core.errors import ConflictError, CorruptionError, MissingError, RepoCheckpointerError, SchemaError
from .._core.text import PREDATES, inline, moment, shown, signature
from .._ledger.call_store import CallStore
from .._store.layout import LEDGER, LOG, SNAPSHOT, THREADS, local
from .._store.lease import lease_holder
from .._threads.edit_warnings import edit_warnings
from .._threads.edits import Edit
from .._threads.history import History
from .._threads.status import status_of, step_of
from .._threads.thread import Thread, open_thread
from .calls import CallView

DAMAGED = "damaged"
"""The status of a thread that cannot be read."""

_QUOTE_WIDTH = 80


# Hand edits.


class HandEdit(NamedTuple):
    """What a person did to `state.json`: nothing, an edit that the next run takes, or one that it refuses."""

    edit: Edit | None = None
    refusal: str | None = None


def hand_edit(thread: Thread, history: History) -> HandEdit:
    """Look at a thread's `state.json`. A refusal is something to show here, and no error."""
    try:
        return HandEdit(thread.pending_edit(history))
    except (ConflictError, MissingError, SchemaError) as refusal:
        return HandEdit(refusal=str(refusal))


def edit_notes(history: History, edit: Edit, done_calls: list[CallView]) -> Iterator[str]:
    """What a person should know about their edit: likely slips, and what still has the old values."""
    yield from edit_warnings(history, edit)
    for question in status_of(history, edit.checkpoint).interrupts:
        asked = inline(shown(question["value"]), _QUOTE_WIDTH)
        yield f"{question['node']} is waiting for an answer to {asked}. {PREDATES}"
    for call in done_calls:
        made = signature(call["tool"], call["args"], _QUOTE_WIDTH)
        yield (
            f"{made} is already done in this step, and keeps those arguments. "
            "If its task runs again, it must make the same call."
        )


# Rows.


class ThreadRow(TypedDict):
    """A thread in the list of all. One that is `DAMAGED` has only its id and its `fault`."""

    thread_id: str
    status: str
    next: list[str]
    step: int | None
    checkpoint: str | None
    updated_at: str | None
    size: int | None
    leased_by: str | None
    edit: Literal["pending", "refused"] | None
    fault: str | None


def thread_rows(call_store: CallStore, folder_names: Iterable[str]) -> Iterator[ThreadRow]:
    """A row for each of these folders that holds a thread. One that cannot be read is listed with its fault."""
    store = call_store.store
    for name in folder_names:
        folder = f"{THREADS}/{name}"
        thread_id = None
        try:
            thread_id = store.thread_id_in(folder)
            if thread_id is not None:
                yield _thread_row(call_store, open_thread(store, thread_id))
            elif store.storage.stamp(f"{folder}/{SNAPSHOT}"):
                log = store.storage.describe(f"{folder}/{LOG}")
                raise CorruptionError(f"{log} is missing or empty.", where=log, fix="Restore it from git.")
        except RepoCheckpointerError as error:
            yield damaged_row(name if thread_id is None else thread_id, error)


def damaged_row(thread_id: str, error: RepoCheckpointerError) -> ThreadRow:
    return _blank_row(thread_id, DAMAGED) | {"fault": str(error)}


def newest_first(rows: Iterable[ThreadRow]) -> list[ThreadRow]:
    """Sort by the last save. Rows that have no time, such as the damaged ones, come before all others."""

    def saved_at(row: ThreadRow) -> float:
        then = moment(row["updated_at"])
        return then.timestamp() if then else math.inf

    return sorted(rows, key=saved_at, reverse=True)


def remark(row: ThreadRow) -> str:
    """What else a person should know of a thread, in a word or two."""
    remarks = []
    if row["leased_by"]:
        remarks.append("leased")
    if row["edit"]:
        remarks.append("edited by hand" if row["edit"] == "pending" else "hand edit refused")
    return ", ".join(remarks)


def _thread_row(call_store: CallStore, thread: Thread) -> ThreadRow:
    """What the log says, and with it the thread's open calls, its size and its lease."""
    storage = call_store.store.storage
    row = thread.read(lambda history: _row_from_log(thread, history))
    sizes = dict(storage.walk(thread.folder))
    ledger = f"{thread.folder}/{LEDGER}"
    # Opening a ledger that is not there is a quarter of the work for a short thread.
    if ledger in sizes or storage.stamp(local(ledger)):
        for entry in call_store.entries(thread.id, only_open=True):
            row["updated_at"] = row["updated_at"] or entry.record["at"]
            if entry.status == "in_doubt":
                row["status"] = "in_doubt"
    row["size"] = sum(sizes.values())
    row["leased_by"] = lease_holder(storage, thread.id)
    return row


def _row_from_log(thread: Thread, history: History) -> ThreadRow:
    row = _blank_row(thread.id, "pending")
    edit, refusal = hand_edit(thread, history)
    if edit or refusal:
        row["edit"] = "pending" if edit else "refused"
    head = history.latest()
    if head:
        status = status_of(history, head)
        last = history.lines[-1].record
        row["status"] = status.status
        row["next"] = status.next
        row["step"] = step_of(history, head)
        row["checkpoint"] = head.id
        row["updated_at"] = head.record["at"] if last["kind"] == "thread" else last["at"]
    return row


def _blank_row(thread_id: str, status: str) -> ThreadRow:
    return {
        "thread_id": thread_id,
        "status": status,
        "next": [],
        "step": None,
        "checkpoint": None,
        "updated_at": None,
        "size": None,
        "leased_by": None,
        "edit": None,
        "fault": None,
    }
