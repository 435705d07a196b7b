from __future__ import annotations

from typing import Any

import click

from ..ages import parse_age
from ..context import Context, pass_context
from ..retention import removal_options, report, retention_of


@click.command("delete")
@click.option("--older-than", metavar="AGE", callback=parse_age, help="Only threads last used before then, as in 90d.")
@removal_options
@pass_context
def command(context: Context, /, threads: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Delete whole threads, by name, age or status.

    Their calls, artifacts and secrets go too, and their business keys stay. Threads that wait for a person, have
    steps left, are leased or have a call in doubt are spared.
    """
    if not threads and options["older_than"] is None and not options["status"]:
        raise click.UsageError("Say which threads to delete: THREAD, --older-than AGE, or --status.")
    named = [context.thread(name).id for name in threads]
    result = retention_of(context.store, "Deleting").delete(threads=named or None, **options)
    report(result, "delete", dry_run=options["dry_run"], as_json=as_json, named=bool(named))
