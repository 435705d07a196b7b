"""`edit`: changing a thread's values."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import click

from .._core.errors import RepoCheckpointerError
from .._core.json import Record
from .._core.text import safe
from .._threads.amend import Amendment, set_value, unset_value
from .._threads.edits import Edit
from .._views.calls import done_calls
from .._views.checkpoint import edit_changes
from .._views.edit import notes_on
from .context import Context, pass_context
from .output import echo
from .page import Page


@click.command()
@click.argument("thread_id", metavar="THREAD")
@click.option("--set", "sets", metavar="PATH=VALUE", multiple=True, help="Set a value: JSON, or else text. Repeatable.")
@click.option(
    "--unset", "unsets", metavar="PATH", multiple=True, help="Remove a key, an item or a channel. Repeatable."
)
@click.option(
    "--file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Take the edit from this copy of state.json.",
)
@click.option("--dry-run", is_flag=True, help="Check the edit and show it, but change nothing.")
@pass_context
def edit_command(
    context: Context, thread_id: str, sets: tuple[str, ...], unsets: tuple[str, ...], file: Path | None, dry_run: bool
) -> None:
    """Change values in a thread's latest checkpoint.

    Without --set, --unset or --file, this opens $VISUAL or $EDITOR. The edit is checked before anything changes,
    and the log keeps the old values. A PATH looks like amount, or order.items[0].name.
    """
    thread = context.thread(thread_id)
    amendment = Amendment(thread)

    def finish(document: Record, where: str) -> None:
        def describe(edit: Edit | None) -> tuple[list[Record], list[str]]:
            if not edit:
                return [], []
            done = done_calls(context.call_store, thread.id, edit.checkpoint.id)
            return thread.read(lambda h: (edit_changes(h, edit), [*notes_on(h, edit, done)]))

        # Described first, since afterwards the checkpoint has the new values.
        changes, notes = describe(amendment.check(document, where))
        if not dry_run:
            amendment.commit(document, where)
        _print(changes, notes, dry_run)

    if sets or unsets or file:
        where = str(file) if file else f"Thread {thread.id!r}"
        if file:
            document = amendment.parse_other(file.read_bytes(), where)
        else:
            document = amendment.parse(amendment.start, thread.snapshot.where)
        for assignment in sets:
            set_value(document, assignment)
        for path in unsets:
            unset_value(document, path)
        finish(document, where)
    else:
        _in_editor(amendment, finish, lambda copy: context.command("edit", thread.id, "--file", copy), dry_run)


def _in_editor(
    amendment: Amendment, finish: Callable[[Record, str], None], retry: Callable[[str], str], dry_run: bool
) -> None:
    is_interactive = sys.stdin.isatty() and sys.stderr.isatty()
    if not is_interactive and not (os.environ.get("VISUAL") or os.environ.get("EDITOR")):
        raise click.UsageError("There is no terminal for an editor. Pass --set PATH=VALUE, or set $EDITOR.")
    descriptor, name = tempfile.mkstemp(prefix="state-", suffix=".json")
    with open(descriptor, "wb") as file:
        file.write(amendment.start)
    copy, is_done = Path(name), False
    try:
        while not is_done:
            click.edit(filename=name)
            try:
                if not copy.is_file():
                    raise click.ClickException(f"The editor removed {name}. Nothing was changed.")
                finish(amendment.parse(copy.read_bytes(), name), name)
                is_done = True
            except RepoCheckpointerError as error:
                if not is_interactive:
                    raise
                echo(f"Error: {error}", err=True)
                if not click.confirm("Edit it again?", default=True, err=True):
                    raise click.exceptions.Exit(1) from None
    finally:
        if copy.is_file() and copy.read_bytes() != amendment.start and (dry_run or not is_done):
            echo(f"What you typed is kept. When it is right, apply it with:\n  {safe(retry(name))}", err=True)
        else:
            copy.unlink(missing_ok=True)


def _print(changes: list[Record], notes: list[str], dry_run: bool) -> None:
    page = Page()
    page.changes(changes, 200)
    for note in notes:
        page.paragraph(note, label=[("Note: ", "bold yellow")])
    if not changes:
        page.line("Nothing differs, so nothing was logged.")
    else:
        page.line("The edit would apply. Nothing was changed." if dry_run else "Saved. The log keeps the old values.")
