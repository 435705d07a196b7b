"""`edit`: changing a thread's values, by options or in an editor."""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path

import click

from .._core.errors import RepoCheckpointerError
from .._core.json import Record
from .._core.text import safe
from .._threads.amend import Amendment
from .._threads.assign import set_value, unset_value
from .._threads.thread import Thread
from .._views.calls import done_calls
from .._views.state import ChangeView, edit_changes
from .._views.threads import edit_notes
from .context import Context, pass_context
from .output import echo
from .page import Page

_VALUE_WIDTH = 200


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
    session = _EditSession(context, context.graph_thread(thread_id), dry_run=dry_run)
    if sets or unsets or file:
        session.from_options(sets, unsets, file)
    else:
        session.in_editor()


class _EditSession:
    """One run of `edit`: it gets a changed copy of `state.json` from the person, checks it, logs it and tells."""

    def __init__(self, context: Context, thread: Thread, *, dry_run: bool) -> None:
        self._context = context
        self._thread = thread
        self._dry_run = dry_run
        self._amendment = Amendment(thread)

    def from_options(self, sets: tuple[str, ...], unsets: tuple[str, ...], file: Path | None) -> None:
        """Apply `--set` and `--unset` to the copy in `--file`, or else to the thread's own snapshot."""
        if file:
            where = str(file)
            document = self._amendment.parse_other(file.read_bytes(), where)
        else:
            where = f"Thread {self._thread.id!r}"
            document = self._amendment.parse(self._amendment.start, self._thread.snapshot.where)
        for assignment in sets:
            set_value(document, assignment)
        for path in unsets:
            unset_value(document, path)
        self._apply(document, where)

    def in_editor(self) -> None:
        """Open a temporary copy in the person's editor. The copy stays if it has changes that were not logged."""
        is_interactive = sys.stdin.isatty() and sys.stderr.isatty()
        if not is_interactive and not (os.environ.get("VISUAL") or os.environ.get("EDITOR")):
            raise click.UsageError("There is no terminal for an editor. Pass --set PATH=VALUE, or set $EDITOR.")
        descriptor, name = tempfile.mkstemp(prefix="state-", suffix=".json")
        with open(descriptor, "wb") as file:
            file.write(self._amendment.start)
        copy = Path(name)
        is_logged = False
        try:
            self._edit_until_valid(copy, may_ask=is_interactive)
            is_logged = not self._dry_run
        finally:
            if not is_logged and copy.is_file() and copy.read_bytes() != self._amendment.start:
                retry = self._context.command("edit", self._thread.id, "--file", name)
                echo(f"What you typed is kept. When it is right, apply it with:\n  {safe(retry)}", err=True)
            else:
                copy.unlink(missing_ok=True)

    def _edit_until_valid(self, copy: Path, *, may_ask: bool) -> None:
        where = str(copy)
        while True:
            click.edit(filename=where)
            if not copy.is_file():
                raise click.ClickException(f"The editor removed {where}. Nothing was changed.")
            try:
                self._apply(self._amendment.parse(copy.read_bytes(), where), where)
                return
            except RepoCheckpointerError as error:
                if not may_ask:
                    raise
                echo(f"Error: {error}", err=True)
                if not click.confirm("Edit it again?", default=True, err=True):
                    raise click.exceptions.Exit(1) from None

    def _apply(self, document: Record, where: str) -> None:
        """Check the changed document, log it unless this is a dry run, and print what differs."""
        edit = self._amendment.check(document, where)
        changes: list[ChangeView] = []
        notes: list[str] = []
        if edit:
            # Described first, since afterwards the checkpoint has the new values.
            done = done_calls(self._context.call_store, self._thread.id, edit.checkpoint.id)
            changes, notes = self._thread.read(
                lambda history: (edit_changes(history, edit), list(edit_notes(history, edit, done)))
            )
        if not self._dry_run:
            self._amendment.commit(document, where)
        self._print(changes, notes)

    def _print(self, changes: list[ChangeView], notes: list[str]) -> None:
        page = Page()
        page.changes(changes, _VALUE_WIDTH)
        for note in notes:
            page.note(note)
        if not changes:
            page.line("Nothing differs, so nothing was logged.")
        elif self._dry_run:
            page.line("The edit would apply. Nothing was changed.")
        else:
            page.line("Saved. The log keeps the old values.")
