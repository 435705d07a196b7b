"""`import`, `export` and `move`: copying to and from other savers and stores."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import click

from .._backends import open_storage
from .._core.text import count
from .._transfer.stores import copy_store
from .context import Context, pass_context
from .output import echo, echo_json, json_option, progress

if TYPE_CHECKING:
    from .._transfer.threads import CopyResult

thread_option = click.option(
    "--thread", "thread_ids", metavar="ID", multiple=True, help="Only this thread. Can be given more than once."
)


def copy_and_report(thread_ids: Sequence[str], copy: Callable[[str], CopyResult], verb: str, *, as_json: bool) -> None:
    """Exits with 1 if a thread could not be copied."""
    outcomes = [copy(thread_id) for thread_id in progress(thread_ids, f"{verb}ing", len(thread_ids))]
    failed = [outcome for outcome in outcomes if outcome.error]
    if as_json:
        echo_json(
            [
                {
                    "thread_id": name,
                    "checkpoints": added,
                    "changed": changed,
                    "notes": notes,
                    "error": error and str(error),
                }
                for name, added, changed, notes, error in outcomes
            ]
        )
    else:
        for outcome in outcomes:
            for note in outcome.notes:
                echo(f"Thread {outcome.thread_id!r}: {note}", err=True)
            if outcome.error:
                echo(str(outcome.error), err=True)
        copied = [outcome for outcome in outcomes if outcome.is_changed and not outcome.error]
        added = count(sum(outcome.checkpoints for outcome in copied), "checkpoint")
        rest = {"already there": len(outcomes) - len(copied) - len(failed), "failed": len(failed)}
        others = "".join(f" {number:,} {what}." for what, number in rest.items() if number)
        echo(f"{verb}ed {count(len(copied), 'thread')} ({added}).{others}")
    if failed:
        raise SystemExit(1)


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
def import_command(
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
    from .._transfer.ends import RepoSaverAdapter, end_for
    from .._transfer.official import open_official, standin_saver
    from .._transfer.threads import chosen, copy_one

    with (
        open_official(source, is_source=True) as theirs,
        standin_saver(context.open(), private=private, state_version=state_version) as ours,
    ):
        ends = end_for(theirs, is_source=True), RepoSaverAdapter(ours)
        copy_and_report(chosen(*ends, thread_ids or None), partial(copy_one, *ends), "Import", as_json=as_json)


@click.command("export")
@click.argument("target")
@thread_option
@json_option
@pass_context
def export_command(context: Context, target: str, thread_ids: tuple[str, ...], as_json: bool) -> None:
    """Copy threads out to an official saver.

    TARGET is a file for SqliteSaver, or a database for PostgresSaver as postgresql://... Secrets and private channels
    are written there in clear, and the ledger stays here. To stay with RepoSaver on a database, use `move`.
    """
    from .._transfer.ends import end_for
    from .._transfer.official import export_thread, open_official

    names = list(dict.fromkeys(context.thread(name).id for name in thread_ids)) or list(context.store.thread_ids())
    with open_official(target, is_source=False) as theirs:
        export = partial(export_thread, context.store, end_for(theirs, is_source=False))
        copy_and_report(names, export, "Export", as_json=as_json)


@click.command("move")
@click.argument("target")
@json_option
@pass_context
def move_command(context: Context, target: str, as_json: bool) -> None:
    """Copy the whole store to a folder, SQLite or PostgreSQL.

    TARGET is a folder, sqlite:///FILE or postgresql://... The ledger, secrets and documents go too, and the copy is
    checked. Stop the workers first. The old store is left for you to remove. Run it again after a kill.
    """
    old, new = context.store.storage, open_storage(target)
    written = copy_store(old, new, progress=lambda names: progress(names, "Copying", len(names)))
    if as_json:
        echo_json({"source": old.location, "target": new.location, "written": written})
        return
    echo(f"Copied and checked {count(written, 'file')}." if written else "The target already holds this store.")
    echo(f"Point every worker at {new.location}")
    echo(f"Then remove {old.location}: a worker that still used it would not see the new store's calls.")
