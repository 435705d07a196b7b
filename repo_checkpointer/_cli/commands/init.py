from __future__ import annotations

import os

import click

from ..._backends import FileStorage
from ..._memory.catalog import project_folder, scaffold_project
from ..._memory.checks import BUILT_IN
from ..._store.git import Git
from ..context import Context, pass_context
from ..output import echo


@click.command("init")
@pass_context
def command(context: Context) -> None:
    """Make the store, the two documents, their schemas and a migration file.

    They go in the folder that holds the store, or with a database in this one. What is there already is kept.
    """
    here = os.getcwd() + os.sep
    for place, is_new in scaffold_project(context.open()):
        echo(f"{'made' if is_new else 'kept'}  {place.removeprefix(here)}")
    git = Git(FileStorage(project_folder(context.open())))
    for name in git.ignored([f"{name}.events.jsonl" for name in BUILT_IN]):
        echo(f"git ignores {name}, which must travel with its document. Add !*.events.jsonl to .gitignore.", err=True)
