from __future__ import annotations

import sys

import click

from ..._core.json import Record
from ..._core.text import age, signature
from ..._ledger.calls import STATUSES
from ..._views.calls import SHORT_ID, call_view, outcome
from ..context import Context, pass_context
from ..output import echo, echo_json, json_option, spinner
from ..page import Page, Part, status


@click.command()
@click.argument("thread_id", metavar="[THREAD]", required=False)
@click.option(
    "--status", "statuses", type=click.Choice(STATUSES), multiple=True, help="Only calls with this status. Repeatable."
)
@json_option
@pass_context
def command(context: Context, thread_id: str | None, statuses: tuple[str, ...], as_json: bool) -> None:
    """List the ledger's calls, oldest first."""
    thread_id = None if thread_id is None else context.thread(thread_id).id
    with spinner("Reading the ledger"):
        entries = context.call_store.entries(thread_id)
    calls = [call_view(entry) for entry in entries if not statuses or entry.status in statuses]
    if as_json:
        echo_json(calls)
        return
    if not calls:
        echo("No call matches." if entries else "No call is recorded.", err=True)
        return
    page = Page()
    page.table(("CALL", "STATUS", "AGE", "THREAD", "TOOL AND OUTCOME"), [*map(_cells, calls)], right=("AGE",))
    if sys.stdout.isatty() and any(call["status"] == "in_doubt" for call in calls):
        page.heading("Settle a call in doubt")
        for verdict in ("--happened [--result JSON]", "--did-not-happen"):
            page.line((f"{context.command('resolve', 'CALL')} {verdict}", "cyan"), indent=2)


def _cells(call: Record) -> list[Part]:
    what = f"{signature(call['tool'], call['args'], 80)}  {outcome(call, 80)}"
    return [
        (call["id"][:SHORT_ID], "yellow"),
        status(call["status"]),
        age(call["started_at"]),
        call["thread_id"] or "",
        what,
    ]
