"""`verify`, `repair`, `merge` and `migrate`: checking and mending a store."""

from __future__ import annotations

import dataclasses
import shlex
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .._core.errors import CorruptionError, RepoCheckpointerError, UsageError, VersionError
from .._core.text import count, safe
from .._maintenance.findings import Finding
from .._maintenance.migrate import Job, plan, run_file
from .._memory import catalog
from .._memory.catalog import MIGRATION_FILE
from .._store.git import Git
from .context import Context, pass_context
from .output import dry_run_option, echo, echo_json, json_option, progress

if TYPE_CHECKING:
    from .._maintenance.merge import Keep, Merged

_MOST_REPEATS = 10


@click.command("verify")
@click.argument("thread", required=False)
@click.option("--quiet", "-q", is_flag=True, help="Print only the faults.")
@json_option
@pass_context
def verify_command(context: Context, thread: str | None, quiet: bool, as_json: bool) -> None:
    """Check the store, or one THREAD, and exit with 1 on a fault.

    It checks schemas, checksums, bases, artifacts, ledgers, documents and hand edits, and each snapshot against a
    replay of its log. What a crash leaves behind is a note, not a fault. It writes nothing.
    """
    from .._maintenance.verify import verify

    try:
        store = context.store
    except (CorruptionError, VersionError):
        store = context.open()  # That is the first finding.
    thread_id = None if thread is None else context.thread(thread).id
    found: list[Finding] = []
    for finding in verify(store, thread_id, track=partial(progress, label="Verifying")):
        if finding.is_fault or not quiet:
            found.append(finding)
    faults = sum(finding.is_fault for finding in found)
    if as_json:
        fields = ("kind", "is_fault", "thread_id", "message")
        echo_json({"ok": not faults, "findings": [{name: getattr(f, name) for name in fields} for f in found]})
    else:
        for finding in found:
            echo(f"{'fault' if finding.is_fault else 'note'}: " + finding.message.replace("\n", "\n  "))
        if not quiet:
            notes = f", {count(len(found) - faults, 'note')}" if len(found) > faults else ""
            can_tidy = not faults and any(f.remedy and not f.remedy.flag for f in found)
            hint = f" To tidy up, run: {context.command('repair')}" if can_tidy else ""
            echo(f"{count(faults, 'fault') if faults else 'No faults'}{notes}.{hint}")
    if faults:
        raise click.exceptions.Exit(1)


@click.command("repair")
@click.argument("thread", required=False)
@dry_run_option
@click.option("--discard-edit", is_flag=True, help="Drop the hand edit of THREAD's state.json. A copy is kept.")
@click.option("--accept-loss", is_flag=True, help="Go on without an artifact or a ledger line that has no other copy.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first. It asks only on a terminal.")
@json_option
@pass_context
def repair_command(
    context: Context, thread: str | None, dry_run: bool, discard_edit: bool, accept_loss: bool, yes: bool, as_json: bool
) -> None:
    """Mend the store, or one THREAD, and exit with 1 if a fault is left.

    It rebuilds snapshots and caches, tidies up after a crash, and salvages what precedes damage. What it removes
    is kept under .local/removed/.
    """
    from .._maintenance.verify import repair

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
def merge_command(context: Context, thread: str | None, keep: Keep | None, keys: bool, as_json: bool) -> None:
    """Resolve a git conflict in THREAD, or in keys/.

    Both histories and both sides' calls are kept, and an effect that both sides had gets a warning. It never
    stages or commits.
    """
    from .._maintenance.merge import Merged, merge_keys, merge_thread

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


@click.command("migrate")
@click.option("--dry-run", is_flag=True, help="Run the steps and say what would change, but write nothing.")
@click.option("--to", "target", type=click.IntRange(1), metavar="N", help="A version other than the newest.")
@click.option(
    "--file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help=f"The Python file with the steps. By default, {MIGRATION_FILE} beside the store.",
)
@click.option("--thread", "thread_ids", multiple=True, metavar="THREAD", help="Only this thread. May be repeated.")
@click.option("--document", "documents", multiple=True, metavar="PATH", help="Only this document. May be repeated.")
@json_option
@pass_context
def migrate_command(
    context: Context,
    dry_run: bool,
    target: int | None,
    file: Path | None,
    thread_ids: tuple[str, ...],
    documents: tuple[str, ...],
    as_json: bool,
) -> None:
    """Rewrite threads and documents at another version, for good.

    This runs the migration file, which is code. All is tried before anything is written. After a kill, run it again.
    """
    store = context.open() if documents and not thread_ids else context.store
    file = file or catalog.project_folder(store) / MIGRATION_FILE
    if not file.is_file():
        raise UsageError(f"There is no {file}. Name a file with --file, or make one with: {context.command('init')}")
    threads, entries = [context.thread(t).id for t in thread_ids], [catalog.find(store, d) for d in documents]
    jobs = plan(store, run_file(file), target, threads, entries)
    due = _try_all(jobs)
    for job in () if dry_run else progress(jobs, "Migrating", len(jobs)):
        job.run(dry_run=False)
    if as_json:
        migrated = [{"kind": job.kind, "name": job.name, "version": job.target} for job in due]
        echo_json({"dry_run": dry_run, "migrated": migrated, "unchanged": len(jobs) - len(due)})
        return
    for job in due:
        echo(f"{'Would migrate' if dry_run else 'Migrated'} {job.kind} {safe(job.name)} to version {job.target}.")
    if not due:
        echo(f"Nothing to migrate ({len(jobs)} checked).")


def _try_all(jobs: list[Job]) -> list[Job]:
    due, failures = [], []
    for job in progress(jobs, "Trying the steps", len(jobs)):
        try:
            if job.run(dry_run=True):
                due.append(job)
        except RepoCheckpointerError as error:
            failures.append(str(error))
    if failures:
        summary = f"{len(failures)} of {len(jobs)} cannot be migrated, so none was."
        hint = " Choose the others with --thread and --document." if len(failures) < len(jobs) else ""
        raise UsageError("\n".join([*failures[:10], summary + hint]))
    return due
