"""`calls` and `resolve`: listing the ledger's calls, and settling one that is in doubt."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from .._core.errors import SchemaError, UsageError, reworded
from .._core.json import Json, parse_edited, tag_of
from .._core.process import user_name
from .._core.text import age, inline, safe, signature
from .._ledger.call_log import STATUSES
from .._ledger.call_store import SHORT_ID
from .._store.attachments import Attachments
from .._store.store import Store
from .._views.calls import CallView, call_view, outcome
from .context import Context, pass_context, status_option
from .output import echo, echo_json, json_option, spinner
from .page import Page, Part, status

if TYPE_CHECKING:
    from .._codec import Codec

_VALUE_WIDTH = 80


@click.command()
@click.argument("thread_id", metavar="[THREAD]", required=False)
@status_option(STATUSES, "calls")
@json_option
@pass_context
def calls_command(context: Context, thread_id: str | None, statuses: tuple[str, ...], as_json: bool) -> None:
    """List the ledger's calls, oldest first."""
    thread_id = None if thread_id is None else context.thread(thread_id).id
    with spinner("Reading the ledger"):
        entries = context.call_store.entries(thread_id)
    calls = [call_view(entry) for entry in entries if not statuses or entry.status in statuses]
    if as_json:
        echo_json(calls)
    elif calls:
        _print_calls(context, calls)
    else:
        echo("No call matches." if entries else "No call is recorded.", err=True)


def _print_calls(context: Context, calls: list[CallView]) -> None:
    """The table and, for a person at a terminal, how to settle what is in doubt."""
    page = Page()
    page.table(("CALL", "STATUS", "AGE", "THREAD", "TOOL AND OUTCOME"), [*map(_cells, calls)], right=("AGE",))
    if sys.stdout.isatty() and any(call["status"] == "in_doubt" for call in calls):
        page.heading("Settle a call in doubt")
        for verdict in ("--happened [--result JSON]", "--did-not-happen"):
            page.line((f"{context.command('resolve', 'CALL')} {verdict}", "cyan"), indent=2)


def _cells(call: CallView) -> list[Part]:
    what = f"{signature(call['tool'], call['args'], _VALUE_WIDTH)}  {outcome(call, _VALUE_WIDTH)}"
    return [
        (call["id"][:SHORT_ID], "yellow"),
        status(call["status"]),
        age(call["started_at"]),
        call["thread_id"] or "",
        what,
    ]


@click.command()
@click.argument("prefix", metavar="CALL")
@click.option("--happened", is_flag=True, help="The effect took place. A retry skips the tool.")
@click.option("--did-not-happen", is_flag=True, help="Nothing took place. A retry runs the tool.")
@click.option("--result", metavar="JSON", help="With --happened: what the skipped tool returns. By default, null.")
@click.option("--by", metavar="NAME", help="Who is recorded as having settled it. By default, your user name.")
@pass_context
def resolve_command(
    context: Context, prefix: str, happened: bool, did_not_happen: bool, result: str | None, by: str | None
) -> None:
    """Settle a call that is in doubt or was stopped, once you know what happened.

    CALL is the start of the call's id.
    """
    if happened == did_not_happen:
        raise click.UsageError("Pass either --happened or --did-not-happen.")
    if result is not None and not happened:
        raise click.UsageError("A call that did not happen has no --result.")
    if by is not None and (not by or safe(by) != by):
        raise click.UsageError("--by takes a name, in printable characters.")
    value = None if result is None else _parse_result(result)
    found = context.call_store.matching(prefix)
    record = found[0].record
    if value is not None and tag_of(record["args"]) == "opaque":
        raise UsageError(
            "This call was stored with the program's own serializer, and --result would be stored in clear.",
            where="--result",
            fix=f"Settle it from the program: saver.ledger.resolve({record['id']!r}, happened=True, result=...)",
        )

    def encode(attachments: Attachments) -> Json:
        return None if value is None else _codec(context.store, attachments).encode(value, "--result", ("result",))

    settled = context.call_store.resolve(found, happened=happened, result=encode, by=by or user_name())
    call = call_view(settled)
    name = safe(f"{call['id'][:SHORT_ID]}  {signature(call['tool'], call['args'], _VALUE_WIDTH)}")
    if happened:
        returned = safe(inline(call["result"], _VALUE_WIDTH))
        echo(f"{name} happened.\nA retry will not run it, and gets the result {returned}.")
    else:
        echo(f"{name} did not happen.\nA retry will run it.")


def _parse_result(result: str) -> Json:
    try:
        return parse_edited(result.encode(errors="surrogateescape"), "--result")
    except SchemaError as error:
        raise reworded(error, fix="""Text needs JSON's quotes inside the shell's: --result '"refunded"'""") from None


def _codec(store: Store, attachments: Attachments) -> Codec:
    """A codec that needs none of the user's classes."""
    from .._codec import Classes, Codec

    return Codec(attachments.vault, store.scanner, Classes(standins=True))
