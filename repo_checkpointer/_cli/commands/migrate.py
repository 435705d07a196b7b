from __future__ import annotations

from pathlib import Path

import click

from ..._core.errors import RepoCheckpointerError, UsageError
from ..._core.text import safe
from ..._maintenance.migrate import Job, plan, run_file
from ..._memory import catalog
from ..._memory.catalog import MIGRATION_FILE
from ..context import Context, pass_context
from ..output import echo, echo_json, json_option, progress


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
def command(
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
