"""`report`: writing the HTML page about a store."""

from __future__ import annotations

from pathlib import Path

import click

from .._core.errors import StorageError, UsageError
from .._core.text import size
from .._views.report import ReportView, report_view
from .._views.threads import tally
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
    help="Show N threads in full: first those that need a person, then the newest. --json takes the newest.",
)
@json_option
@pass_context
def report_command(context: Context, thread_id: str | None, output: str | None, limit: int, as_json: bool) -> None:
    """Write one self-contained HTML page about a thread or a session, or about all.

    It has each thread's steps, conversation, files, answers and calls, and the store's facts. --json prints its data
    instead.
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
        click.echo(_page(view), nl=False)
    else:
        _write_page(view, output)
    fail_on_faults([*(row["fault"] for row in view["threads"]), *view["faults"]])


def _page(view: ReportView) -> bytes:
    from .._views.page import render_report  # It loads Jinja, and `--help` loads this module.

    return render_report(view).encode()


def _write_page(view: ReportView, output: str) -> None:
    try:
        written = Path(output).write_bytes(_page(view))
    except OSError as error:
        cause = f"{output}: {error.strerror}."
        raise StorageError(cause, where=output, fix="Name a file that can be written.") from error
    echo(f"Wrote {output} ({tally(view['threads'])}, {size(written)}).")
