"""`report`: writing the HTML page about a store."""

from __future__ import annotations

from pathlib import Path

import click

from .._core.errors import StorageError, UsageError
from .._core.text import count, size
from .._views.report import ReportView, render_report, report_view
from .context import Context, pass_context
from .output import echo, echo_json, fail_on_faults, json_option, progress


@click.command()
@click.argument("thread_id", metavar="[THREAD]", required=False)
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, allow_dash=True), help="Where to write the page. - prints it."
)
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    default=50,
    show_default=True,
    metavar="N",
    help="Show the N newest threads in full. The others are only listed.",
)
@json_option
@pass_context
def report_command(context: Context, thread_id: str | None, output: str | None, limit: int, as_json: bool) -> None:
    """Write one self-contained HTML page about a thread, or about all.

    It has the timeline, each step's changes, the conversation and the ledger. --json prints its data instead.
    """
    if as_json == (output is not None):
        raise click.UsageError("Pass either -o FILE or --json.")
    location = context.store.storage.location
    if output and output != "-" and Path(output).resolve().is_relative_to(location):
        raise UsageError(f"{output} is inside the store.", where=output, fix="Write the report somewhere else.")
    named = None if thread_id is None else context.thread(thread_id).id
    view = report_view(context.call_store, named, limit, progress, for_page=not as_json)
    if output is None:
        echo_json(view)
    elif output == "-":
        click.echo(render_report(view).encode(), nl=False)
    else:
        _write_page(view, output)
    fail_on_faults(row["fault"] for row in view["threads"])


def _write_page(view: ReportView, output: str) -> None:
    try:
        written = Path(output).write_bytes(render_report(view).encode())
    except OSError as error:
        cause = f"{output}: {error.strerror}."
        raise StorageError(cause, where=output, fix="Name a file that can be written.") from error
    echo(f"Wrote {output} ({count(len(view['threads']), 'thread')}, {size(written)}).")
