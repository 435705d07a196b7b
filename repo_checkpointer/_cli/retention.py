"""What the commands `prune`, `delete` and `restore` share."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import click

from .._core.text import count, safe
from .._store.store import Store
from .._threads.status import STATUSES
from .output import dry_run_option, echo, echo_json, json_option, progress

if TYPE_CHECKING:
    from .._maintenance.retention import Retention, RetentionResult

F = TypeVar("F", bound=Callable[..., Any])


def removal_options(function: F) -> F:
    options = (
        click.argument("threads", metavar="[THREAD]...", nargs=-1),
        click.option(
            "--status", type=click.Choice(STATUSES), multiple=True, help="Only threads with this status. Repeatable."
        ),
        click.option("--archive", metavar="FILE", help="Save the threads in this new ZIP file first, for restore."),
        click.option("--force", is_flag=True, help="Do not spare threads that wait, have steps left or are in doubt."),
        dry_run_option,
        json_option,
    )
    for option in reversed(options):
        function = option(function)
    return function


def retention_of(store: Store, label: str) -> Retention:
    from .._maintenance.retention import Retention

    return Retention(store, partial(progress, label=label), _note_kept)


def _note_kept(thread_id: str, number: int) -> None:
    why = "a DeltaChannel, such as a deep agent's messages, is rebuilt from them"
    echo(f"note: {safe(thread_id)} keeps {count(number, 'older checkpoint')}: {why}.", err=True)


def report(result: RetentionResult, verb: str, *, dry_run: bool, as_json: bool, named: bool = False) -> None:
    """Exits with 1 if a thread could not be read, or one that was `named` was spared."""
    if as_json:
        echo_json({"dry_run": dry_run, **dataclasses.asdict(result), "archive": result.archive and str(result.archive)})
    else:
        did = f"would {verb}" if dry_run else f"{verb}d"
        for thread_id, number in result.checkpoints.items():
            echo(f"{did} {safe(thread_id)}: {count(number, 'checkpoint')}")
        for thread_id, reason in result.spared.items():
            echo(f"spared {safe(thread_id)}: {safe(reason)}")
        for thread_id, error in result.failed.items():
            echo(f"could not {verb} {safe(thread_id)}: " + error.replace("\n", "\n  "), err=True)
        if result.failed and named and verb == "delete":
            echo("To delete a thread that cannot be read, name it with --force and no other option.", err=True)
        total = f"{count(sum(result.checkpoints.values()), 'checkpoint')} in {count(len(result.checkpoints), 'thread')}"
        echo(f"{did.capitalize()} {total}." if result.checkpoints else f"Nothing was {verb}d.")
        if result.archive:
            echo(f"The archive is {result.archive}.")
    if result.archive_has_secrets:
        echo(
            f"warning: {result.archive} holds secrets or private channels. Only you can read it. Never commit it.",
            err=True,
        )
    if result.failed or (named and result.spared):
        raise click.exceptions.Exit(1)
