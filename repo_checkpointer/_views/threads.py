"""Where each thread of a store stands: its row in the list, and any hand edit that waits in its `state.json`."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Literal, NamedTuple, TypedDict

from .._backends import LOCAL, Stamp
from .._core.errors import ConflictError, CorruptionError, MissingError, RepoCheckpointerError, SchemaError
from .._core.json import Json
from .._core.text import PREDATES, inline, moment, shown, signature
from .._ledger.call_store import CallStore
from .._store.layout import LEDGER, LOG, SNAPSHOT, THREADS, lease_lock, local, safe_name
from .._store.lease import lease_holder
from .._store.store import Store
from .._threads.edit_warnings import edit_warnings
from .._threads.edits import Edit
from .._threads.history import History
from .._threads.index import Standing, ThreadIndex, index_key
from .._threads.status import status_of, step_of, updated_at
from .._threads.thread import Thread, open_thread
from .calls import CallView

DAMAGED = "damaged"
"""The status of a thread that cannot be read."""

_QUOTE_WIDTH = 80
_NO_FILE = (0, None)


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


def thread_rows(
    call_store: CallStore, folder_names: Iterable[str], statuses: Collection[str] = ()
) -> Iterator[ThreadRow]:
    """A row for each thread that has one of the statuses, or any. `folder_names` are all of the store's.

    One that cannot be read is listed with its fault, whatever its status.
    """
    store = call_store.store
    index = store.shared(ThreadIndex)
    known, parts = index.read()
    # Taken before any thread is read, so that no entry is older than its key.
    files = store.storage.survey(THREADS) | store.storage.survey(local(THREADS))
    may_be_locked = store.storage.survey_locks()
    sizes: Counter[str] = Counter()
    other_files: defaultdict[str, dict[str, Stamp]] = defaultdict(dict)
    for file, (size, stamp) in files.items():
        if file.startswith(THREADS):
            name, _, inside = file.partition("/")[2].partition("/")
            sizes[name] += size
            if inside not in (LOG, SNAPSHOT, LEDGER):
                other_files[name][inside] = stamp

    current: dict[str, Json] = {}
    for name in folder_names:
        folder = f"{THREADS}/{name}"
        names = f"{folder}/{LOG}", f"{folder}/{SNAPSHOT}", f"{folder}/{LEDGER}", f"{LOCAL}/{folder}/{LEDGER}"
        log, snapshot, ledger, twin = [files.get(file, _NO_FILE)[1] for file in names]
        key = index_key(folder, log, snapshot, ledger, twin, other_files.get(name))
        if key in known:
            standing = current[key] = Standing._make(known[key])
            if not statuses or standing.status in statuses:
                yield _indexed_row(store, name, standing, sizes[name], may_be_locked)
            continue
        row, is_settled = _read_row(call_store, name)
        if row and is_settled:
            current[key] = Standing(row["status"], row["next"], row["step"], row["checkpoint"], row["updated_at"])
        if row and (not statuses or row["status"] in (*statuses, DAMAGED)):
            yield row
    index.renew_if_due(current, len(current.keys() - known.keys()), parts)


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


def _indexed_row(
    store: Store, name: str, standing: Standing, size: int, may_be_locked: Callable[[str], bool]
) -> ThreadRow:
    folder = f"{THREADS}/{name}"
    try:
        # A plain id is its folder's name.
        thread_id = name if safe_name(name) == name else store.thread_id_in(folder) or name
        leased_by = lease_holder(store.storage, thread_id) if may_be_locked(lease_lock(thread_id)) else None
    except RepoCheckpointerError as error:
        return damaged_row(name, error)
    row = _blank_row(thread_id, standing.status)
    _, row["next"], row["step"], row["checkpoint"], row["updated_at"] = standing
    row["size"], row["leased_by"] = size, leased_by
    return row


def _read_row(call_store: CallStore, name: str) -> tuple[ThreadRow | None, bool]:
    """The row of the thread in a folder, if there is one, and whether it holds for as long as its files stay."""
    store, folder = call_store.store, f"{THREADS}/{name}"
    thread_id = None
    try:
        thread_id = store.thread_id_in(folder)
        if thread_id is not None:
            return _thread_row(call_store, open_thread(store, thread_id))
        if store.storage.stamp(f"{folder}/{SNAPSHOT}"):
            log = store.storage.describe(f"{folder}/{LOG}")
            raise CorruptionError(f"{log} is missing or empty.", where=log, fix="Restore it from git.")
    except RepoCheckpointerError as error:
        return damaged_row(name if thread_id is None else thread_id, error), False
    return None, False


def _thread_row(call_store: CallStore, thread: Thread) -> tuple[ThreadRow, bool]:
    """What the log says, and with it the thread's open calls, its size and its lease. And as for `_read_row`."""
    storage = call_store.store.storage
    row = thread.read(lambda history: _row_from_log(thread, history))
    sizes = dict(storage.walk(thread.folder))
    ledger = f"{thread.folder}/{LEDGER}"
    has_open_calls = False
    # Opening a ledger that is not there is a quarter of the work for a short thread.
    if ledger in sizes or storage.stamp(local(ledger)):
        has_open_calls = call_store.of_thread(thread.id).read(lambda calls: bool(calls.open))
    for entry in call_store.entries(thread.id, only_open=True) if has_open_calls else ():
        row["updated_at"] = row["updated_at"] or entry.record["at"]
        if entry.status == "in_doubt":
            row["status"] = "in_doubt"
    row["size"] = sum(sizes.values())
    row["leased_by"] = lease_holder(storage, thread.id)
    return row, not has_open_calls and not row["edit"]


def _row_from_log(thread: Thread, history: History) -> ThreadRow:
    row = _blank_row(thread.id, "pending")
    edit, refusal = hand_edit(thread, history)
    if edit or refusal:
        row["edit"] = "pending" if edit else "refused"
    head = history.latest()
    if head:
        status = status_of(history, head)
        row["status"] = status.status
        row["next"] = status.next
        row["step"] = step_of(history, head)
        row["checkpoint"] = head.id
        row["updated_at"] = updated_at(history)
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
