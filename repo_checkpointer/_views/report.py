"""All that a report is made from."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from .._core.errors import RepoCheckpointerError
from .._core.json import Record, now
from .._ledger.call_store import CallStore
from .._threads.thread import open_thread
from .advice import advice
from .calls import call_view
from .checkpoint import thread_view
from .threads import DAMAGED, damaged_row, newest_first, thread_rows
from .timeline import Timeline

Progress = Callable[[list[Any], str], Iterable[Any]]


def report_view(
    call_store: CallStore, names: list[str], limit: int, progress: Progress, *, whole_store: bool
) -> Record:
    """A row for each of these folders' threads, and details for the newest `limit`."""
    rows = newest_first(thread_rows(call_store, progress(names, "Reading threads")))
    details = []
    for row in progress([row for row in rows if row["status"] != DAMAGED][:limit], "Reading histories"):
        thread = open_thread(call_store.store, row["thread_id"])
        try:
            view = thread_view(call_store, thread)
            calls = [call_view(entry) for entry in call_store.entries(thread.id)]
            details.append(view | {"how_to_go_on": advice(view), "events": Timeline(thread).news(), "calls": calls})
        except RepoCheckpointerError as error:
            row.update(damaged_row(thread.id, error))
    # A business key outlives its thread, and can be used outside any. Damage would stop this search.
    is_searched = whole_store and call_store.key_ids() and not any(row["fault"] for row in rows)
    known = {row["thread_id"] for row in rows}
    others = (
        [call_view(e) for e in call_store.entries() if e.record.get("thread_id") not in known] if is_searched else []
    )
    return {"made_at": now(), "threads": rows, "details": details, "other_calls": others}
