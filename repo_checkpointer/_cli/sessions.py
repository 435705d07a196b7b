"""`sessions`, and what `show` and `log` print for a session of the Agents SDK."""

from __future__ import annotations

import time
from contextlib import suppress
from functools import partial

import click

from .._core.text import age, clip, clock, count, inline, signature
from .._maintenance.session_state import SessionState
from .._threads.metadata import Where
from .._views.calls import by_whom
from .._views.sessions import (
    STATUSES,
    SessionRow,
    SessionView,
    run_in_words,
    session_events,
    session_rows,
    session_view,
)
from .._views.words import call_text, outline
from .context import Context, pass_context, status_option, where_option
from .output import POLL_SECONDS, echo, echo_json, fail_on_faults, json_option, progress
from .page import INLINE_WIDTH, Page, Part, role, status


@click.command()
@status_option(STATUSES, "sessions")
@where_option
@json_option
@pass_context
def sessions_command(context: Context, statuses: tuple[str, ...], where: dict[str, str], as_json: bool) -> None:
    """List the sessions of the OpenAI Agents SDK, newest first.

    One that cannot be read is listed as damaged, whatever the filters, and the exit status is 1.
    """
    rows = session_rows(context.call_store, statuses, Where(where), partial(progress, label="Reading sessions"))
    if as_json:
        echo_json(rows)
    elif rows:
        header = ("SESSION", "STATUS", "ITEMS", "AGE", "WAITS FOR APPROVAL")
        Page().table(header, [*map(_cells, rows)], right=("ITEMS", "AGE"))
    else:
        echo("No session matches." if statuses or where else "The store has no sessions yet.", err=True)
    fail_on_faults(row["fault"] for row in rows)


def _cells(row: SessionRow) -> list[Part]:
    figures = ["", ""] if row["fault"] else [f"{row['items']:,}", age(row["updated_at"])]
    waits = ", ".join(signature(call["tool"], call["args"], INLINE_WIDTH) for call in row["waiting"])
    return [row["session_id"], status(row["status"]), *figures, waits]


def show_session(context: Context, session_id: str, *, full: bool, as_json: bool) -> None:
    """`show` for a session."""
    view = session_view(context.call_store, session_id, context.command)
    if as_json:
        echo_json(view)
    else:
        _print_session(Page(full=full), view)


def _print_session(page: Page, view: SessionView) -> None:
    items, run = view["conversation"], view["run"]
    page.line((view["session_id"], "bold"), "  ", status(view["status"]))
    page.line((f"session, {count(len(items), 'item')}, {clock(view['updated_at'])} UTC", "dim"))
    if view["leased_by"]:
        page.line((f"leased by {view['leased_by']}", "dim"))
    if view["metadata"]:
        page.paragraph(page.cut(inline(view["metadata"])), label=[("metadata: ", "dim")])
    if items:
        page.heading("Conversation")
    for item in page.last(items, "item", 2):
        page.paragraph(page.cut(item["text"]), label=role(item["role"]), indent=2)
    if view["decisions"]:
        page.heading("Decisions")
    for decision in page.last(view["decisions"], "decision", 2):
        verdict = f"{'approved' if decision['approved'] else 'rejected'}{by_whom(decision['by'])}"
        reason = f"\n{outline(decision['message'])}" if decision["message"] else ""
        page.paragraph(page.cut(decision["call"] + reason), label=[(verdict, "bold"), "  "], indent=2)
    if run and view["status"] != "done":
        page.heading("Run", f"of {run['agent']}, started {age(run['started_at'])} ago")
        for text in run_in_words(run):
            page.paragraph(page.cut(text), indent=2)
    page.open_calls(view["open_calls"])
    for asked in view["waiting"]:
        page.heading("Waits for approval", f"{asked['id']}, asked by {asked['agent']} {age(asked['asked_at'])} ago")
        page.paragraph(page.cut(call_text(asked["tool"], asked["args"]), room=4), indent=2)
    if view["advice"]:
        page.heading("How to go on")
    for line in view["advice"]:
        page.line((line, "cyan"), indent=2)


def log_session(context: Context, session_id: str, *, follow: bool, last: int | None, as_json: bool) -> None:
    """`log` for a session. `last` counts events."""
    page, storage = Page(), context.store.storage
    names = SessionState.log_names(session_id)
    seen: set[str] = set()
    with suppress(KeyboardInterrupt):
        while True:
            stamps = [*map(storage.stamp, names)]
            events = dict(session_events(SessionState(context.store, session_id)))
            new = [event for key, event in events.items() if key not in seen][-last if last else 0 :]
            seen, last = set(events), None
            if as_json and not follow:
                echo_json(new)
                return
            for event in new:
                if as_json:
                    echo_json(event, one_line=True)
                else:
                    text = clip(" ".join(event["text"].split()), INLINE_WIDTH)
                    page.line((clock(event["at"]), "dim"), "  ", *role(event["role"]), text, cut=True)
            if not follow:
                return
            while stamps == [*map(storage.stamp, names)]:
                time.sleep(POLL_SECONDS)
