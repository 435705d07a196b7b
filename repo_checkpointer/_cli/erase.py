"""`erase`: removing all that the store holds on a user."""

from __future__ import annotations

import dataclasses
from functools import partial
from typing import TYPE_CHECKING

import click

from .._core.text import count, safe
from .context import Context, parse_labels, parse_where, pass_context
from .output import dry_run_option, echo, echo_json, json_option, progress

if TYPE_CHECKING:
    from .._maintenance.erasure_log import ErasureResult


@click.command("erase")
@click.argument("threads", metavar="[THREAD]...", nargs=-1)
@click.option(
    "--where",
    metavar="KEY=VALUE",
    multiple=True,
    callback=parse_where,
    help="The threads whose metadata has this value, and has had no other. If repeated, all of them.",
)
@click.option(
    "--namespace",
    "namespaces",
    metavar="NAMESPACE",
    multiple=True,
    help="The facts in this namespace and below it, as in users.ann. Repeatable.",
)
@click.option(
    "--force",
    is_flag=True,
    help="Take threads with a call in doubt or a damaged ledger, and accept related ones as not the user's.",
)
@dry_run_option
@json_option
@pass_context
def erase_command(
    context: Context,
    threads: tuple[str, ...],
    where: dict[str, str],
    namespaces: tuple[str, ...],
    force: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Remove all that the store holds on a user, for good.

    Each THREAD, the threads that fit --where and the facts in each --namespace go, with their history and every
    local copy. A business key keeps only what stops it from running again. It exits with 1 if anything is left, and is
    safe to run again.
    """
    from .._maintenance.retention import Retention

    if not (threads or where or namespaces):
        raise click.UsageError("Say what to erase: --where KEY=VALUE, --namespace NAMESPACE, or THREAD.")
    prefixes = [parse_labels(text, is_required=True) for text in namespaces]
    retention = Retention(context.store, partial(progress, label="Erasing"))
    result = retention.erase(where=where or None, namespaces=prefixes, threads=threads, force=force, dry_run=dry_run)
    if as_json:
        echo_json({"dry_run": dry_run, **dataclasses.asdict(result)})
    else:
        _print_result(result, dry_run=dry_run)
    if not result.complete:
        raise click.exceptions.Exit(1)


def _print_result(result: ErasureResult, *, dry_run: bool) -> None:
    did = "would erase" if dry_run else "erased"
    for thread_id, number in result.threads.items():
        if thread_id in result.sessions:
            echo(f"{did} session {safe(thread_id)}: {count(result.sessions[thread_id], 'item')}")
        if number or thread_id not in result.sessions:
            echo(f"{did} thread {safe(thread_id)}: {count(number, 'checkpoint')}")
    for namespace, number in result.namespaces.items():
        echo(f"{did} namespace {safe(namespace)}: {count(number, 'fact')}")
    for thread_id, reason in result.spared.items():
        echo(f"spared {safe(thread_id)}: {safe(reason)}")
    for name, error in result.failed.items():
        echo(f"could not check {safe(name)}: " + error.replace("\n", "\n  "), err=True)
    for namespace, keys in result.other_facts.items():
        echo(f"left in {safe(namespace)}, which was not named: {safe(', '.join(keys))}")
    if result.other_facts:
        echo("These threads wrote those facts. Remove them with facts forget, and then facts prune.")
        echo("Name such a namespace only if all that it holds is this user's.")
    for thread_id in result.other_threads:
        echo(
            f"note: The thread {safe(thread_id)} stays. It wrote one of the facts, or one of these threads started it."
        )
    for note in result.notes:
        echo(f"note: {safe(note)}")
    totals = f"{count(len(result.threads), 'thread')}, {count(sum(result.namespaces.values()), 'fact')}"
    echo(f"{did.capitalize()} {totals} and the values of {count(result.business_keys, 'business key')}.")
    if result.record:
        echo(f"The record is {result.record}.")
    echo("Out of reach:")
    for place in result.out_of_reach:
        echo(f"  {place}")
    if not result.complete:
        echo(f"The erasure {'would not be' if dry_run else 'is not'} complete.", err=True)
