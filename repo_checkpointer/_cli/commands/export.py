"""`export`: threads to an official saver's database."""

from __future__ import annotations

from functools import partial

import click

from ..context import Context, pass_context
from ..copying import copy_and_report, thread_option
from ..output import json_option


@click.command("export")
@click.argument("target")
@thread_option
@json_option
@pass_context
def command(context: Context, target: str, thread_ids: tuple[str, ...], as_json: bool) -> None:
    """Copy threads out to an official saver.

    TARGET is a file for SqliteSaver, or a database for PostgresSaver as postgresql://... Secrets and private channels
    are written there in clear, and the ledger stays here. To stay with RepoSaver on a database, use `move`.
    """
    from ..._transfer.ends import end_for
    from ..._transfer.official import export_thread, open_official

    names = list(dict.fromkeys(context.thread(name).id for name in thread_ids)) or list(context.store.thread_ids())
    with open_official(target, is_source=False) as theirs:
        export = partial(export_thread, context.store, end_for(theirs, is_source=False))
        copy_and_report(names, export, "Export", as_json=as_json)
