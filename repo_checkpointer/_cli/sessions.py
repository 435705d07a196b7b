"""`sessions`, and what `show` and `log` print for a session of the Agents SDK."""

from __future__ import annotations

import time
from contextlib import suppress
from functools import partial

import click

from .._core.errors import UsageError
from .._core.text import age, clip, clock, count, inline, prose, signature
from .._ledger.call_store import SHORT_ID
from .._maintenance.session_state import SessionState
from .._threads.metadata import Where
from .._views.sessions import STATUSES, SessionRow, SessionView, session_events, session_rows, session_view
from .context import Context, pass_context, where_option
from .output import echo, echo_json, fail_on_faults, json_option, progress
from .page import Page, Part, padded, status

_POLL_SECONDS = 0.2
# What is kept without `--full`: of the conversation, of a text, and of a value inside a line.
_MOST_ITEMS = 20
_MOST_CHARACTERS = 800
_INLINE_WIDTH = 120
_ROLE_WIDTH = 11
_ROLE_STYLES = {"user": "bold cyan", "assistant": "bold green", "call": "bold magenta", "output": "bold magenta"}


@click.command()
@click.option(
    "--status", "statuses", type=click.Choice(STATUSES), multiple=True, help="Only those with this status. Repeatable."
)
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
    waits = ", ".join(signature(call["tool"], call["args"], _INLINE_WIDTH) for call in row["waiting"])
    return [row["session_id"], status(row["status"]), *figures, waits]


def show_session(context: Context, session_id: str, checkpoint: str | None, *, full: bool, as_json: bool) -> None:
    """`show` for a session."""
    if checkpoint is not None:
        fix = f"Leave that out, or see its history with: {context.command('log', session_id)}"
        raise UsageError(f"{session_id!r} is a session, which has no checkpoints.", where="CHECKPOINT", fix=fix)
    view = session_view(context.call_store, session_id, context.command)
    if as_json:
        echo_json(view)
        return
    page, items = Page(), view["conversation"]

    def cut(text: str) -> str:
        return text if full or len(text) <= _MOST_CHARACTERS else f"{clip(text, _MOST_CHARACTERS)} (see --full)"

    page.line((session_id, "bold"), "  ", status(view["status"]))
    page.line((f"session, {count(len(items), 'item')}, {clock(view['updated_at'])} UTC", "dim"))
    if view["leased_by"]:
        page.line((f"leased by {view['leased_by']}", "dim"))
    if view["metadata"]:
        page.line(("metadata: ", "dim"), cut(inline(view["metadata"])))
    if items:
        page.heading("Conversation")
    if not full and len(items) > _MOST_ITEMS:
        page.line((f"… {count(len(items) - _MOST_ITEMS, 'earlier item')} (see --full)", "dim"), indent=2)
    for item in items if full else items[-_MOST_ITEMS:]:
        page.paragraph(cut(item["text"]), label=_role(item["role"]), indent=2)
    for title, aside, paragraphs in _sections(view):
        page.heading(title, aside)
        for text in paragraphs:
            page.paragraph(cut(text), indent=2)
    if view["advice"]:
        page.heading("To go on")
    for line in view["advice"]:
        page.line((line, "cyan"), indent=2)


def _sections(view: SessionView) -> list[tuple[str, str, list[str]]]:
    """Why the session stands: each section's title, its remark and its paragraphs."""
    sections, run = [], view["run"]
    if run and view["status"] != "done":
        error = [] if run["error"] is None else [f"stopped by {prose(run['error'])}"]
        paragraphs = [f"input: {prose(run['input'])}", *run["unsaved"], *error]
        sections.append(("Run", f"of {run['agent']}, started {age(run['started_at'])} ago", paragraphs))
    for call in view["open_calls"]:
        title = "Call in doubt" if call["status"] == "in_doubt" else "Call running"
        aside = f"{call['id'][:SHORT_ID]}, started {age(call['started_at'])} ago"
        sections.append((title, aside, [signature(call["tool"], call["args"])]))
    for asked in view["waiting"]:
        aside = f"{asked['id']}, asked by {asked['agent']} {age(asked['asked_at'])} ago"
        sections.append(("Waits for approval", aside, [signature(asked["tool"], asked["args"])]))
    return sections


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
                    text = clip(" ".join(event["text"].split()), _INLINE_WIDTH)
                    page.line((clock(event["at"]), "dim"), "  ", *_role(event["role"]), text, cut=True)
            if not follow:
                return
            while stamps == [*map(storage.stamp, names)]:
                time.sleep(_POLL_SECONDS)


def _role(role: str) -> list[Part]:
    return [(padded(role, _ROLE_WIDTH), _ROLE_STYLES.get(role, "bold")), "  "]
