"""`import`: threads from an official saver's database."""

from __future__ import annotations

from functools import partial

import click

from ..context import Context, pass_context
from ..copying import copy_and_report, thread_option
from ..output import json_option


@click.command("import")
@click.argument("source")
@thread_option
@click.option("--private", metavar="CHANNEL", multiple=True, help="Keep this channel out of git. Can be repeated.")
@click.option(
    "--state-version",
    type=click.IntRange(1),
    default=1,
    metavar="N",
    help="The version that the imported state has, if your program has migrations. By default, 1.",
)
@json_option
@pass_context
def command(
    context: Context,
    source: str,
    thread_ids: tuple[str, ...],
    private: tuple[str, ...],
    state_version: int,
    as_json: bool,
) -> None:
    """Copy threads in from an official saver.

    SOURCE is SqliteSaver's file, or PostgresSaver's database as postgresql://... It is only read, and your classes
    are not needed. Run it again after a kill, or to pick up what the source has added.
    """
    from ..._transfer.ends import RepoSaverAdapter, end_for
    from ..._transfer.official import open_official, standin_saver
    from ..._transfer.threads import chosen, copy_one

    with (
        open_official(source, is_source=True) as theirs,
        standin_saver(context.open(), private=private, state_version=state_version) as ours,
    ):
        ends = end_for(theirs, is_source=True), RepoSaverAdapter(ours)
        copy_and_report(chosen(*ends, thread_ids or None), partial(copy_one, *ends), "Import", as_json=as_json)
