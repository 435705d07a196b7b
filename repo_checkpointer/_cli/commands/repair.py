from __future__ import annotations

import sys
from functools import partial

import click

from ..context import Context, pass_context
from ..output import dry_run_option, echo, echo_json, json_option, progress


@click.command("repair")
@click.argument("thread", required=False)
@dry_run_option
@click.option("--discard-edit", is_flag=True, help="Drop the hand edit of THREAD's state.json. A copy is kept.")
@click.option("--accept-loss", is_flag=True, help="Go on without an artifact or a ledger line that has no other copy.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first. It asks only on a terminal.")
@json_option
@pass_context
def command(
    context: Context, thread: str | None, dry_run: bool, discard_edit: bool, accept_loss: bool, yes: bool, as_json: bool
) -> None:
    """Mend the store, or one THREAD, and exit with 1 if a fault is left.

    It rebuilds snapshots and caches, tidies up after a crash, and salvages what precedes damage. What it removes
    is kept under .local/removed/.
    """
    from ..._maintenance.verify import repair

    if discard_edit and thread is None:
        raise click.UsageError("--discard-edit needs the THREAD whose edit is to go.")
    run = partial(
        repair,
        context.store,
        None if thread is None else context.thread(thread).id,
        discard_edit=discard_edit,
        accept_loss=accept_loss,
        track=partial(progress, label="Checking"),
    )
    asks = not (dry_run or yes or as_json) and sys.stdin.isatty() and sys.stdout.isatty()
    if asks and (planned := run(dry_run=True).steps):
        for step in planned:
            echo(f"will do: {step.plan}")
        click.confirm("Go on?", abort=True)
    done = run(dry_run=dry_run)
    if as_json:
        left = [{"kind": f.kind, "thread_id": f.thread_id, "message": f.message} for f in done.left]
        echo_json({"dry_run": dry_run, "steps": [step._asdict() for step in done.steps], "left": left})
    else:
        for step in done.steps:
            echo(f"{'would do' if dry_run else 'done'}: {step.plan}" + (f"\n  kept: {step.kept}" if step.kept else ""))
        for finding in done.left:
            remedy = finding.remedy
            offer = f"\nWith {remedy.flag}: {remedy.plan}" if remedy and remedy.flag else ""
            echo(f"left: {finding.message}{offer}".replace("\n", "\n  "))
        if not done.steps and not done.left:
            echo("Nothing to repair.")
    if done.left:
        raise click.exceptions.Exit(1)
