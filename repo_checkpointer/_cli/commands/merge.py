from __future__ import annotations

import dataclasses
import shlex
from typing import TYPE_CHECKING

import click

from ..._core.text import count, safe
from ..._store.git import Git
from ..context import Context, pass_context
from ..output import echo, echo_json, json_option

if TYPE_CHECKING:
    from ..._maintenance.merge import Keep, Merged

_MOST_REPEATS = 10


@click.command("merge")
@click.argument("thread", required=False)
@click.option(
    "--keep",
    type=click.Choice(["ours", "theirs"]),
    help='The side that becomes the latest, in git\'s words. In a rebase, "theirs" is your own work.',
)
@click.option("--keys", is_flag=True, help="Resolve every conflicted file in keys/.")
@json_option
@pass_context
def command(context: Context, thread: str | None, keep: Keep | None, keys: bool, as_json: bool) -> None:
    """Resolve a git conflict in THREAD, or in keys/.

    Both histories and both sides' calls are kept, and an effect that both sides had gets a warning. It never
    stages or commits.
    """
    from ..._maintenance.merge import Merged, merge_keys, merge_thread

    if (thread is None) != (keep is None) or not (keep or keys):
        raise click.UsageError(
            "Give THREAD with --keep ours or --keep theirs, or give --keys. verify lists the conflicts."
        )
    store, merged, thread_id = context.store, Merged(), None
    if thread is not None and keep:
        merged = merge_thread(store, thread_id := context.thread(thread).id, keep)
    if keys:
        merge_keys(store, None, merged)
    repeats = list(merged.repeats.values())
    if as_json:
        fields = {name: value for name, value in dataclasses.asdict(merged).items() if name != "repeats"}
        echo_json({"thread_id": thread_id, "kept": keep, **fields, "warnings": repeats + merged.warnings})
        return
    if thread_id is not None and keep and merged.latest:
        _describe(context, thread_id, keep, merged)
        if Git(store.storage).is_rebasing:
            echo('This is a rebase: "ours" is the branch that you rebase onto, and "theirs" is your own work.')
    if rest := len(repeats[_MOST_REPEATS:]):
        calls = context.command("calls", *([] if thread_id is None or keys else [thread_id]))
        repeats[_MOST_REPEATS:] = [f"Both sides share {count(rest, 'more effect')}. List the calls with: {calls}"]
    for warning in repeats + merged.warnings:
        echo(f"warning: {safe(warning)}", err=True)
    if merged.files:
        add = shlex.join(("git", "add", store.storage.location))
        echo(f"Wrote {count(len(merged.files), 'file')}, and staged nothing. When no conflict is left, run: {add}")
    else:
        echo("No conflict is left there, so nothing was changed.")


def _describe(context: Context, thread_id: str, keep: Keep, merged: Merged) -> None:
    echo(f"Merged {safe(thread_id)}: {keep} is the latest, at checkpoint {merged.latest}.")
    if merged.added and merged.other_latest:
        show = context.command("show", thread_id, merged.other_latest)
        echo(f"The other side's {count(merged.added, 'checkpoint')} stay in the history: {safe(show)}")
