"""`init` and `memory`: setting a project up, and reading and mending its documents."""

from __future__ import annotations

import dataclasses
import os

import click

from .._backends import FileStorage
from .._core.errors import UsageError
from .._core.json import Record, brief
from .._core.text import safe
from .._memory import catalog
from .._memory.catalog import project_folder, scaffold_project
from .._memory.checks import BUILT_IN
from .._memory.events import Event
from .._store.git import Git
from .context import Context, pass_context
from .output import dry_run_option, echo, echo_json, json_option


@click.command("init")
@pass_context
def init_command(context: Context) -> None:
    """Make the store, the two documents, their schemas and a migration file.

    They go in the folder that holds the store, or with a database in this one. What is there already is kept.
    """
    here = os.getcwd() + os.sep
    for path, is_new in scaffold_project(context.open()):
        echo(f"{'made' if is_new else 'kept'}  {path.removeprefix(here)}")
    git = Git(FileStorage(project_folder(context.open())))
    for name in git.ignored([f"{name}.events.jsonl" for name in BUILT_IN]):
        echo(f"git ignores {name}, which must travel with its document. Add !*.events.jsonl to .gitignore.", err=True)


@click.group("memory")
def memory_command() -> None:
    """Read and mend the documents of StateManager."""


@memory_command.command("list")
@json_option
@pass_context
def memory_list(context: Context, as_json: bool) -> None:
    """List the documents that verify and migrate cover."""
    entries = [catalog.entry(context.store, name) for name in catalog.names(context.store)]
    if as_json:
        echo_json(
            [
                {"name": entry.name, "location": entry.document.where, "schema": entry.schema and str(entry.schema)}
                for entry in entries
            ]
        )
        return
    for entry in entries:
        echo(safe(entry.name))


@memory_command.command("show")
@click.argument("document")
@click.option("--version", type=int, metavar="N", help="A past version, as `memory log` numbers them.")
@json_option
@pass_context
def memory_show(context: Context, document: str, version: int | None, as_json: bool) -> None:
    """Print a document as it is stored. The output is JSON either way."""
    found = catalog.find(context.open(), document).document
    view = found.read()
    if version is None and view.state is None:
        raise found.missing(view)
    echo_json(view.state if version is None else found.past(view, version)[0])


@memory_command.command("log")
@click.argument("document")
@json_option
@pass_context
def memory_log(context: Context, document: str, as_json: bool) -> None:
    """Show who changed what and why, oldest first."""
    found = catalog.find(context.open(), document).document
    events = [Event.of(record) for record in found.history(found.read())]
    if as_json:
        echo_json([dataclasses.asdict(event) for event in events])
        return
    for event in events:
        echo(safe(f"{event.version}  {event.at}  {event.kind} by {event.actor}  {event.reason}".rstrip()))
        for operation in event.patch:
            echo(safe(f"    {operation['op']} {operation['path'] or '(all)'} {_operand(operation)}".rstrip()))


def _operand(operation: Record) -> str:
    """What an operation of a JSON Patch puts at its path, if anything."""
    if "value" in operation:
        return brief(operation["value"])
    return f"from {operation['from']}" if "from" in operation else ""


@memory_command.command("repair")
@click.argument("document")
@click.option("--discard-edit", is_flag=True, help="Put the last logged version back in the file.")
@click.option(
    "--schema-version", type=click.IntRange(1), metavar="N", help="The version of a file that has no field for it."
)
@pass_context
def memory_repair(context: Context, document: str, discard_edit: bool, schema_version: int | None) -> None:
    """Mend an event log after a git merge or damage. What is replaced is kept, out of git."""
    from .._maintenance.documents import repair_document

    entry = catalog.find(context.open(), document)
    steps = list(repair_document(entry.document, discard_edit=discard_edit, schema_version=schema_version))
    echo("\n".join(steps) or "Nothing to repair.")


@memory_command.command("erase")
@click.argument("document")
@dry_run_option
@pass_context
def memory_erase(context: Context, document: str, dry_run: bool) -> None:
    """Delete a document for good, with its event log and the copies that repairs kept."""
    from .._memory.erasing import erase_document

    entry = catalog.find(context.open(), document)
    location = entry.document.location
    # `find` takes any file, and a slip must not delete one that is no document.
    if entry.name not in catalog.names(context.open()) and not location.storage.stamp(location.log_name):
        cause = f"{location.where} has no event log, and is not among the documents."
        raise UsageError(cause, where=location.where, fix="Check the path. Nothing was erased.")
    for path in erase_document(entry.document, dry_run=dry_run):
        echo(f"{'would erase' if dry_run else 'erased'} {safe(path)}")
    if not dry_run:
        catalog.unlist(context.open(), entry.name)
    echo("Out of reach: git's history, other clones and backups.")


@memory_command.command("add")
@click.argument("path")
@click.option("--schema", required=True, help="A JSON Schema file, or agent_state or task_board.")
@pass_context
def memory_add(context: Context, path: str, schema: str) -> None:
    """Have verify and migrate cover a document of your own."""
    echo(f"Added {safe(catalog.add(context.store, path, schema))}.")


@memory_command.command("forget")
@click.argument("path")
@pass_context
def memory_forget(context: Context, path: str) -> None:
    """Undo `memory add`. The file stays."""
    echo(f"Forgot {safe(catalog.forget(context.store, path))}.")
