"""`move`: a whole store to another back end."""

from __future__ import annotations

import click

from ..._backends import open_storage
from ..._core.text import count
from ..._transfer.stores import copy_store
from ..context import Context, pass_context
from ..output import echo, echo_json, json_option, progress


@click.command("move")
@click.argument("target")
@json_option
@pass_context
def command(context: Context, target: str, as_json: bool) -> None:
    """Copy the whole store to a folder, SQLite or PostgreSQL.

    TARGET is a folder, sqlite:///FILE or postgresql://... The ledger, secrets and documents go too, and the copy is
    checked. Stop the workers first. The old store is left for you to remove. Run it again after a kill.
    """
    old, new = context.store.storage, open_storage(target)
    written = copy_store(old, new, progress=lambda names: progress(names, "Copying", len(names)))
    if as_json:
        echo_json({"source": old.location, "target": new.location, "written": written})
        return
    echo(f"Copied and checked {count(written, 'file')}." if written else "The target already holds this store.")
    echo(f"Point every worker at {new.location}")
    echo(f"Then remove {old.location}: a worker that still used it would not see the new store's calls.")
