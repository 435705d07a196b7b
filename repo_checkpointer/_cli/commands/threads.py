from __future__ import annotations

from datetime import timedelta

import click

from ..._core.json import Record
from ..._core.text import age, names, seconds_since, size
from ..._threads.status import STATUSES
from ..._views.threads import DAMAGED, newest_first, remark, thread_rows
from ..ages import parse_age
from ..context import Context, pass_context
from ..output import echo, echo_json, fail_on_faults, json_option, progress
from ..page import Page, Part, status


@click.command()
@click.option(
    "--status",
    "statuses",
    type=click.Choice(STATUSES),
    multiple=True,
    help="Only threads with this status. Repeatable.",
)
@click.option("--older-than", metavar="AGE", callback=parse_age, help="Only threads last saved before then, as in 7d.")
@click.option("--newer-than", metavar="AGE", callback=parse_age, help="Only threads saved since then, as in 90m.")
@json_option
@pass_context
def command(
    context: Context,
    statuses: tuple[str, ...],
    older_than: timedelta | None,
    newer_than: timedelta | None,
    as_json: bool,
) -> None:
    """List the threads, newest first.

    A thread that cannot be read is listed as damaged, whatever the filters, and the exit status is 1.
    """

    def is_wanted(row: Record) -> bool:
        seconds = seconds_since(row["updated_at"])
        return row["status"] == DAMAGED or (
            (not statuses or row["status"] in statuses)
            and (older_than is None or (seconds is not None and seconds > older_than.total_seconds()))
            and (newer_than is None or (seconds is not None and seconds <= newer_than.total_seconds()))
        )

    names = context.store.folder_names()
    rows = newest_first(filter(is_wanted, thread_rows(context.call_store, progress(names, "Reading threads"))))
    if as_json:
        echo_json(rows)
    elif rows:
        Page().table(
            ("THREAD", "STATUS", "STEP", "AGE", "SIZE", "NEXT"), [*map(_cells, rows)], right=("STEP", "AGE", "SIZE")
        )
    else:
        echo("No thread matches." if names else "The store has no threads yet.", err=True)
    fail_on_faults(row["fault"] for row in rows)


def _cells(row: Record) -> list[Part]:
    if row["status"] == DAMAGED:
        return [row["thread_id"], status(DAMAGED), "", "", "", ""]
    last = " ".join(filter(None, (names(row["next"]), remark(row) and f"({remark(row)})")))
    step = "" if row["step"] is None else str(row["step"])
    return [row["thread_id"], status(row["status"]), step, age(row["updated_at"]), size(row["size"]), last]
