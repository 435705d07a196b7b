from __future__ import annotations

import click

from ..context import Context, pass_context
from ..output import dry_run_option, json_option
from ..retention import report, retention_of


@click.command("restore")
@click.argument("archive")
@dry_run_option
@json_option
@pass_context
def command(context: Context, archive: str, dry_run: bool, as_json: bool) -> None:
    """Bring back what prune or delete saved in ARCHIVE.

    A thread that has gone on since keeps its state, and gets its older history back. It is safe to run again.
    """
    result = retention_of(context.open() if context.given else context.store, "Restoring").restore(
        archive, dry_run=dry_run
    )
    report(result, "restore", dry_run=dry_run, as_json=as_json)
