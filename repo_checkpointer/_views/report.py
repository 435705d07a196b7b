"""The report: all that its page is made from."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypedDict

from .._core.errors import RepoCheckpointerError, command
from .._core.json import Record, now
from .._core.text import clip
from .._ledger.call_store import CallStore
from .._maintenance.session_state import SessionState, has_session
from .._operations.listing import DAMAGED, Listing, ThreadFilter, damaged
from .._store.layout import FACTS
from .._store.store import Store
from .._threads.thread import open_thread
from .calls import CallView, call_view
from .checkpoint import ThreadView, thread_view
from .events import ThreadEvent
from .files import start_of_diff
from .sessions import SessionView, first_words, session_view
from .state import ChangeView, abridged, text_diff
from .threads import needs_person, opening, urgency, user_of
from .timeline import Timeline

Progress: TypeAlias = Callable[[list[Any], str], Iterable[Any]]
"""Goes through a list, and may show how far it is under a label."""

_CHANGE_WIDTH = 160
_DIFF_LINES = 60
_OPENING_WIDTH = 200


class ThreadDetails(ThreadView):
    """A thread that the report shows in full."""

    events: list[ThreadEvent]
    calls: list[CallView]


class SessionDetails(SessionView):
    """A session that the report shows in full."""

    calls: list[CallView]


class ReportView(TypedDict):
    """All that a page is made from. `threads` has a row for each session too.

    `other_calls` belong to none of those rows. `faults` are those of facts.
    """

    made_at: str
    threads: list[Record]
    details: list[ThreadDetails]
    sessions: list[SessionDetails]
    other_calls: list[CallView]
    facts: list[Record]
    faults: list[str]


def report_view(
    call_store: CallStore, thread_id: str | None, limit: int, progress: Progress, *, for_page: bool
) -> ReportView:
    """A row for one thread or for each, newest first, and details for the first `limit`.

    `for_page` puts the threads that need a person first, and keeps only as much of each change as the page shows.
    """
    listing = Listing(call_store)
    if thread_id is None:
        found = listing.find(ThreadFilter(), lambda folder_names: progress(folder_names, "Reading threads"))
    else:
        try:
            found = [listing.one(thread_id).info]
        except RepoCheckpointerError as error:
            found = [damaged(thread_id, error)]
    rows: list[Record] = [info.as_json() | {"opening": None} for info in found]
    for row in progress([row for row in rows if row["status"] != DAMAGED], "Reading openings"):
        try:
            row["opening"] = _opening(call_store.store, row)
        except RepoCheckpointerError as error:
            row.update(damaged(row["thread_id"], error).as_json())
    if for_page:
        rows.sort(key=urgency)
    readable = [row for row in rows if row["status"] != DAMAGED]
    view = ReportView(made_at=now(), threads=rows, details=[], sessions=[], other_calls=[], facts=[], faults=[])
    for row in progress(readable[:limit], "Reading histories"):
        try:
            _add_details(view, call_store, row, for_page=for_page)
        except RepoCheckpointerError as error:
            row.update(damaged(row["thread_id"], error).as_json())
    if for_page:
        rows.sort(key=urgency)  # Again, since a history may have shown damage.
    for row in rows:
        row.update(user=user_of(row["metadata"]), needs_person=needs_person(row))
    if thread_id is None:
        view["other_calls"] = _calls_without_thread(call_store, rows)
    if thread_id is None and call_store.store.storage.children(FACTS):
        from .facts import fact_rows  # It loads pydantic, which a store without facts can do without.

        view["facts"] = list(fact_rows(call_store.store, (), view["faults"]))
    return view


def _opening(store: Store, row: Record) -> str | None:
    if row["is_session"]:
        text = first_words(SessionState(store, row["thread_id"]))
    else:
        text = open_thread(store, row["thread_id"]).read(opening, whole=True)
    return text and clip(" ".join(text.split()), _OPENING_WIDTH)


def _add_details(view: ReportView, call_store: CallStore, row: Record, *, for_page: bool) -> None:
    """One id can be both a thread's and a session's. They then share a row and a ledger."""
    thread = open_thread(call_store.store, row["thread_id"])
    calls = [call_view(entry) for entry in call_store.entries(thread.id)]
    if not row["is_session"]:
        events = Timeline(thread, abridge=_for_page if for_page else None).news()
        view["details"].append({**thread_view(call_store, thread), "events": events, "calls": calls})
    if has_session(thread.store, thread.folder):
        view["sessions"].append({**session_view(call_store, thread.id, command), "calls": calls})


def _for_page(change: ChangeView) -> ChangeView:
    """A change in brief, with the start of its diff."""
    diff = start_of_diff(text_diff(change), _DIFF_LINES, 2 * _CHANGE_WIDTH)
    return {**abridged(change, _CHANGE_WIDTH), "diff": diff}


def _calls_without_thread(call_store: CallStore, rows: list[Record]) -> list[CallView]:
    """The calls that only a business key holds: a key outlives its thread, and can be used outside any."""
    # Damage would stop this search.
    if not call_store.key_ids() or any(row["fault"] for row in rows):
        return []
    known = {row["thread_id"] for row in rows}
    return [call_view(entry) for entry in call_store.entries() if entry.record.get("thread_id") not in known]
