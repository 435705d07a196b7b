"""`verify`, `repair`, `merge` and `migrate`: checking and mending a store."""

from __future__ import annotations

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .._core.errors import CorruptionError, RepoCheckpointerError, VersionError
from .._core.shell import join
from .._core.text import count, safe
from .._maintenance.migrate import Job, plan, run_file
from .._memory import catalog
from .._memory.catalog import MIGRATION_FILE
from .._store.git import Git
from .._store.layout import KEYS
from .context import Context, pass_context
from .output import dry_run_option, echo, echo_json, json_option, progress

# Each command imports the checks that it runs, so that the others start without them.
if TYPE_CHECKING:
    from .._maintenance.conflicts import Keep, Merged
    from .._maintenance.findings import Finding
    from .._maintenance.verify import Repairs

_MOST_REPEATS = 10
_MOST_FAILURES = 10


@click.command("verify")
@click.argument("thread", required=False)
@click.option("--quiet", "-q", is_flag=True, help="Print only the faults.")
@json_option
@pass_context
def verify_command(context: Context, thread: str | None, quiet: bool, as_json: bool) -> None:
    """Check the store, or one THREAD, and exit with 1 on a fault.

    It checks schemas, checksums, bases, artifacts, ledgers, documents and hand edits, and each snapshot against a
    replay of its log, and reports files that it does not know. What a crash leaves behind is a note, not a fault.
    It writes nothing.
    """
    from .._maintenance.verify import verify

    try:
        store = context.store
    except (CorruptionError, VersionError):
        store = context.open()  # That is the first finding.
    thread_id = None if thread is None else context.thread(thread).id
    findings = verify(store, thread_id, track=partial(progress, label="Verifying"))
    found = [finding for finding in findings if finding.is_fault or not quiet]
    is_sound = not any(finding.is_fault for finding in found)
    if as_json:
        echo_json({"ok": is_sound, "findings": _fields(found, "kind", "is_fault", "thread_id", "message")})
    else:
        for finding in found:
            _echo_item("fault" if finding.is_fault else "note", finding.message)
        if not quiet:
            echo(_verdict(context, found))
    if not is_sound:
        raise click.exceptions.Exit(1)


def _verdict(context: Context, found: list[Finding]) -> str:
    """The last line of `verify`."""
    faults = sum(finding.is_fault for finding in found)
    text = count(faults, "fault") if faults else "No faults"
    if len(found) > faults:
        text += f", {count(len(found) - faults, 'note')}"
    if not faults and any(finding.remedy and not finding.remedy.flag for finding in found):
        return f"{text}. To tidy up, run: {context.command('repair')}"
    return f"{text}."


def _fields(findings: list[Finding], *names: str) -> list[dict[str, object]]:
    return [{name: getattr(finding, name) for name in names} for finding in findings]


def _echo_item(label: str, text: str) -> None:
    """Print one entry of a list, with its further lines indented."""
    echo(f"{label}: " + text.replace("\n", "\n  "))


@click.command("repair")
@click.argument("thread", required=False)
@dry_run_option
@click.option("--discard-edit", is_flag=True, help="Drop the hand edit of THREAD's state.json. A copy is kept.")
@click.option("--accept-loss", is_flag=True, help="Go on without an artifact or a line that has no other copy.")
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
    if not (dry_run or yes or as_json) and sys.stdin.isatty() and sys.stdout.isatty():
        _confirm(run(dry_run=True))
    done = run(dry_run=dry_run)
    if as_json:
        steps = [step._asdict() for step in done.steps]
        echo_json({"dry_run": dry_run, "steps": steps, "left": _fields(done.left, "kind", "thread_id", "message")})
    else:
        _print_repairs(done, "would do" if dry_run else "done")
    if done.left:
        raise click.exceptions.Exit(1)


def _confirm(planned: Repairs) -> None:
    """List the steps, if there are any, and stop unless the person agrees."""
    if planned.steps:
        for step in planned.steps:
            _echo_item("will do", step.plan)
        click.confirm("Go on?", abort=True)


def _print_repairs(done: Repairs, label: str) -> None:
    for step in done.steps:
        _echo_item(label, f"{step.plan}\nkept: {step.kept}" if step.kept else step.plan)
    for finding in done.left:
        remedy = finding.remedy
        offer = f"\nWith {remedy.flag}: {remedy.plan}" if remedy and remedy.flag else ""
        _echo_item("left", finding.message + offer)
    if not done.steps and not done.left:
        echo("Nothing to repair.")


@click.command("merge")
@click.argument("thread", required=False)
@click.option(
    "--keep",
    type=click.Choice(["ours", "theirs"]),
    help='The side that becomes the latest, in git\'s words. In a rebase, "theirs" is your own work.',
)
@click.option("--keys", is_flag=True, help="Resolve every conflicted file in keys/.")
@click.option(
    "--logs", is_flag=True, help="Resolve every conflicted log that needs no choice of side, with keys/ and facts/."
)
@json_option
@pass_context
def merge_command(
    context: Context, thread: str | None, keep: Keep | None, keys: bool, logs: bool, as_json: bool
) -> None:
    """Resolve a git conflict in THREAD, in keys/, or in other logs.

    Both histories and both sides' calls are kept, and an effect that both sides had gets a warning. With --logs
    and no THREAD, --keep decides the facts that both sides changed. It never stages or commits.
    """
    from .._maintenance.merge import merge

    is_clear = keep is not None if thread is not None else logs or (keys and keep is None)
    if not is_clear:
        raise click.UsageError(
            "Give THREAD with --keep ours or --keep theirs, or give --keys or --logs. verify lists the conflicts."
        )
    store = context.store
    thread_id = None if thread is None else context.thread(thread).id
    logs_under = None
    if logs:
        logs_under = ""
    elif keys:
        logs_under = f"{KEYS}/"
    merged = merge(store, thread_id, keep, logs_under=logs_under)
    # A log that was refused must not hide the warnings of those that were written.
    if merged.files or not merged.refused:
        if as_json:
            echo_json(_merge_json(thread_id, keep, merged))
        else:
            if thread_id is not None and keep and merged.latest:
                _describe_thread(context, thread_id, keep, merged)
            _print_merge(context, merged, thread_id if logs_under is None else None)
    if merged.refused:
        raise click.ClickException(safe("\n".join(map(str, merged.refused)), lines=True))


def _merge_json(thread_id: str | None, keep: Keep | None, merged: Merged) -> dict[str, object]:
    return {
        "thread_id": thread_id,
        "kept": keep,
        "files": merged.files,
        "latest": merged.latest,
        "other_latest": merged.other_latest,
        "added": merged.added,
        "warnings": [*merged.repeats.values(), *merged.warnings],
    }


def _describe_thread(context: Context, thread_id: str, keep: Keep, merged: Merged) -> None:
    """Say where the thread stands, and where the other side's work is."""
    echo(f"Merged {safe(thread_id)}: {keep} is the latest, at checkpoint {merged.latest}.")
    if merged.added and merged.other_latest:
        show = context.command("show", thread_id, merged.other_latest)
        echo(f"The other side's {count(merged.added, 'checkpoint')} stay in the history: {safe(show)}")
    if Git(context.store.storage).is_rebasing:
        echo('This is a rebase: "ours" is the branch that you rebase onto, and "theirs" is your own work.')


def _print_merge(context: Context, merged: Merged, only_thread: str | None) -> None:
    """Print the warnings, and what to do next. `only_thread` is the thread if nothing else was asked for."""
    repeats = list(merged.repeats.values())
    if len(repeats) > _MOST_REPEATS:
        calls = context.command("calls") if only_thread is None else context.command("calls", only_thread)
        rest = count(len(repeats) - _MOST_REPEATS, "more effect")
        repeats[_MOST_REPEATS:] = [f"Both sides share {rest}. List the calls with: {calls}"]
    for note in merged.notes:
        echo(safe(note))
    for warning in repeats + merged.warnings:
        echo(f"warning: {safe(warning)}", err=True)
    if merged.files:
        add = join(["git", "add", context.store.storage.location])
        echo(f"Wrote {count(len(merged.files), 'file')}, and staged nothing. When no conflict is left, run: {add}")
    else:
        echo("No conflict is left there, so nothing was changed.")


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
        fix = f"Name a file with --file, or make one with: {context.command('init')}"
        raise click.ClickException(safe(f"There is no {file}. {fix}"))
    threads = [context.thread(name).id for name in thread_ids]
    entries = [catalog.find(store, name) for name in documents]
    jobs = plan(store, run_file(file), target, threads, entries)
    due = _try_all(jobs)
    if not dry_run:
        for job in progress(jobs, "Migrating"):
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
    """Run each job without writing, and refuse them all if one fails. Returns those that would change something."""
    due = []
    failures = []
    for job in progress(jobs, "Trying the steps"):
        try:
            if job.run(dry_run=True):
                due.append(job)
        except RepoCheckpointerError as error:
            failures.append(str(error))
    if failures:
        verdict = f"{len(failures)} of {len(jobs)} cannot be migrated, so none was."
        hint = " Choose the others with --thread and --document." if len(failures) < len(jobs) else ""
        raise click.ClickException(safe("\n".join([*failures[:_MOST_FAILURES], verdict + hint]), lines=True))
    return due
