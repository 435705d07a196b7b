"""Where each thread of a store stands."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .._core.errors import ConflictError, CorruptionError, MissingError, RepoCheckpointerError, SchemaError
from .._core.json import Record
from .._core.text import moment
from .._ledger.call_store import CallStore
from .._store.layout import LEDGER, LOG, SNAPSHOT, THREADS, local
from .._store.lease import lease_holder
from .._threads.edits import Edit
from .._threads.history import History
from .._threads.status import status_of, step_of
from .._threads.thread import Thread, open_thread

DAMAGED = "damaged"


class HandEdit(NamedTuple):
    """What a person did to `state.json`: nothing, an edit that the next run takes, or one that it refuses."""

    edit: Edit | None = None
    refusal: str | None = None


def hand_edit(thread: Thread, history: History) -> HandEdit:
    try:
        return HandEdit(thread.pending_edit(history))
    except (ConflictError, MissingError, SchemaError) as refusal:
        return HandEdit(refusal=str(refusal))


def thread_rows(call_store: CallStore, names: Iterable[str]) -> Iterator[Record]:
    """A row for each of these folders that holds a thread. One that cannot be read is listed with its fault."""
    store = call_store.store
    for name in names:
        folder, thread_id = f"{THREADS}/{name}", None
        try:
            if (thread_id := store.thread_id_in(folder)) is not None:
                yield thread_row(call_store, open_thread(store, thread_id))
            elif store.storage.stamp(f"{folder}/{SNAPSHOT}"):
                raise CorruptionError(
                    f"{store.storage.describe(f'{folder}/{LOG}')} is missing or empty. Restore it from git."
                )
        except RepoCheckpointerError as error:
            yield damaged_row(name if thread_id is None else thread_id, error)


def thread_row(call_store: CallStore, thread: Thread) -> Record:
    def standing(history: History) -> Record:
        edit, refusal = hand_edit(thread, history)
        found: Record = {"edit": "pending" if edit else "refused" if refusal else None}
        if head := history.latest():
            status = status_of(history, head)
            found |= {"status": status.status, "step": step_of(history, head), "next": status.next}
            found |= {"checkpoint": head.id, "updated_at": history.lines[-1].record.get("at", head.record["at"])}
        return found

    storage = call_store.store.storage
    row = _blank(thread.id, "pending") | thread.read(standing)
    sizes, ledger = dict(storage.walk(thread.folder)), f"{thread.folder}/{LEDGER}"
    # Opening a ledger that is not there is a quarter of the work for a short thread.
    for entry in (
        call_store.entries(thread.id, only_open=True) if ledger in sizes or storage.stamp(local(ledger)) else ()
    ):
        row["updated_at"] = row["updated_at"] or entry.record["at"]
        if entry.status == "in_doubt":
            row["status"] = "in_doubt"
    return row | {
        "size": sum(sizes.values()),
        "leased_by": lease_holder(storage, thread.id),
    }


def damaged_row(thread_id: str, error: Exception) -> Record:
    return _blank(thread_id, DAMAGED) | {"fault": str(error)}


def newest_first(rows: Iterable[Record]) -> list[Record]:
    return sorted(rows, key=lambda row: -then.timestamp() if (then := moment(row["updated_at"])) else -float("inf"))


def remark(row: Record) -> str:
    """What else a person should know of a thread, in a word or two."""
    edit = {"pending": "edited by hand", "refused": "hand edit refused"}.get(row["edit"])
    return ", ".join(filter(None, (row["leased_by"] and "leased", edit)))


def _blank(thread_id: str, status: str) -> Record:
    unknown = dict.fromkeys(("step", "checkpoint", "updated_at", "size", "leased_by", "edit", "fault"))
    return {"thread_id": thread_id, "status": status, "next": [], **unknown}
