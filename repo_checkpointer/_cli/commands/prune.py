from __future__ import annotations

from typing import Any

import click

from ..ages import parse_age
from ..context import Context, pass_context
from ..retention import removal_options, report, retention_of


@click.command("prune")
@click.option("--keep", metavar="N", type=click.IntRange(min=1), help="Keep each thread's last N checkpoints.")
@click.option(
    "--older-than", metavar="AGE", callback=parse_age, help="Drop only checkpoints older than this, as in 30d."
)
@removal_options
@pass_context
def command(context: Context, /, threads: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Drop old checkpoints, of every thread or of each THREAD.

    A thread keeps its latest state and its calls. Threads that wait for a person, have steps left, are leased or
    have a call in doubt are spared.
    """
    if options["keep"] is None and options["older_than"] is None:
        raise click.UsageError("Say what to keep: --keep N, --older-than AGE, or both.")
    named = [context.thread(name).id for name in threads]
    result = retention_of(context.store, "Pruning").prune(threads=named or None, **options)
    report(result, "prune", dry_run=options["dry_run"], as_json=as_json, named=bool(named))
