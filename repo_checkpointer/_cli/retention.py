"""`prune`, `delete` and `restore`: keeping a store from growing without end."""

from __future__ import annotations

import dataclasses
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from .._core.text import count, safe
from .._store.store import Store
from .._threads.status import STATUSES
from .context import Context, F, parse_age, pass_context, status_option
from .output import dry_run_option, echo, echo_json, json_option, progress

if TYPE_CHECKING:
    from .._maintenance.retention import Retention, RetentionResult


def _removal_options(function: F) -> F:
    """Give a command the arguments that `prune` and `delete` share."""
    options = (
        click.argument("threads", metavar="[THREAD]...", nargs=-1),
        status_option(STATUSES, "threads", "status"),
        click.option("--archive", metavar="FILE", help="Save the threads in this new ZIP file first, for restore."),
        click.option("--force", is_flag=True, help="Do not spare threads that wait, have steps left or are in doubt."),
        dry_run_option,
        json_option,
    )
    for option in reversed(options):
        function = option(function)
    return function


@click.command("prune")
@click.option("--keep", metavar="N", type=click.IntRange(min=1), help="Keep each thread's last N checkpoints.")
@click.option(
    "--older-than", metavar="AGE", callback=parse_age, help="Drop only checkpoints older than this, as in 30d."
)
@_removal_options
@pass_context
def prune_command(context: Context, /, threads: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Drop old checkpoints, of every thread or of each THREAD.

    A thread keeps its latest state and its calls. Threads that wait for a person, are pending, are leased or
    have a call in doubt are spared.
    """
    if options["keep"] is None and options["older_than"] is None:
        raise click.UsageError("Say what to keep: --keep N, --older-than AGE, or both.")
    named = [context.thread(name).id for name in threads]
    result = _retention(context.store, "Pruning").prune(threads=named or None, **options)
    _report(result, "prune", dry_run=options["dry_run"], as_json=as_json, named=bool(named))


@click.command("delete")
@click.option("--older-than", metavar="AGE", callback=parse_age, help="Only threads last used before then, as in 90d.")
@_removal_options
@pass_context
def delete_command(context: Context, /, threads: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Delete whole threads and sessions, by name, age or status.

    Their calls, artifacts and secrets go too, and their business keys stay. Threads that wait for a person, have
    steps left, are leased or have a call in doubt are spared. One that has failed has steps left too, but goes if you
    name it or give --status failed. An imported one that is only presumed done goes if you name it.
    """
    if not threads and options["older_than"] is None and not options["status"]:
        raise click.UsageError("Say which threads to delete: THREAD, --older-than AGE, or --status.")
    named = [context.thread(name).id for name in threads]
    result = _retention(context.store, "Deleting").delete(threads=named or None, **options)
    _report(result, "delete", dry_run=options["dry_run"], as_json=as_json, named=bool(named))


@click.command("restore")
@click.argument("archive")
@dry_run_option
@json_option
@pass_context
def restore_command(context: Context, archive: str, dry_run: bool, as_json: bool) -> None:
    """Bring back what prune or delete saved in ARCHIVE.

    A thread that has gone on since keeps its state, and gets its older history back. It is safe to run again.
    """
    # A store that is named need not exist yet.
    store = context.open() if context.given else context.store
    result = _retention(store, "Restoring").restore(archive, dry_run=dry_run)
    _report(result, "restore", dry_run=dry_run, as_json=as_json)


def _retention(store: Store, label: str) -> Retention:
    """The store's retention, with a progress bar under this label."""
    from .._maintenance.retention import Retention

    return Retention(store, partial(progress, label=label), _note_kept)


def _note_kept(thread_id: str, number: int) -> None:
    why = "a DeltaChannel, such as a deep agent's messages, is rebuilt from them"
    echo(f"note: {safe(thread_id)} keeps {count(number, 'older checkpoint')}: {why}.", err=True)


def _report(result: RetentionResult, verb: str, *, dry_run: bool, as_json: bool, named: bool = False) -> None:
    """Print what was done. Exit with 1 if a thread could not be read, or one that was `named` was spared."""
    if as_json:
        echo_json({"dry_run": dry_run, **dataclasses.asdict(result), "archive": result.archive and str(result.archive)})
    else:
        _print_result(result, verb, dry_run=dry_run, named=named)
    if result.archive_has_secrets:
        echo(
            f"warning: {result.archive} holds secrets or private channels. Only you can read it. Never commit it.",
            err=True,
        )
    if result.failed or (named and result.spared):
        raise click.exceptions.Exit(1)


def _print_result(result: RetentionResult, verb: str, *, dry_run: bool, named: bool) -> None:
    """A line for each thread, and then the total."""
    did = f"would {verb}" if dry_run else f"{verb}d"
    for thread_id, number in result.checkpoints.items():
        if thread_id in result.sessions:
            echo(f"{did} {safe(thread_id)}: a session of {count(result.sessions[thread_id], 'item')}")
        if number or thread_id not in result.sessions:
            echo(f"{did} {safe(thread_id)}: {count(number, 'checkpoint')}")
    for thread_id, reason in result.spared.items():
        echo(f"spared {safe(thread_id)}: {safe(reason)}")
    for thread_id, error in result.failed.items():
        echo(f"could not {verb} {safe(thread_id)}: " + error.replace("\n", "\n  "), err=True)
    if result.failed and named and verb == "delete":
        echo("To delete a thread that cannot be read, name it with --force and no other option.", err=True)
    threads = [number for thread_id, number in result.checkpoints.items() if number or thread_id not in result.sessions]
    if threads:
        echo(f"{did.capitalize()} {count(sum(threads), 'checkpoint')} in {count(len(threads), 'thread')}.")
    if result.sessions:
        echo(f"{did.capitalize()} {count(len(result.sessions), 'session')}.")
    if not result.checkpoints:
        echo(f"Nothing was {verb}d.")
    if result.archive:
        echo(f"The archive is {result.archive}.")
