"""What `init` makes. It never overwrites."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from .._storage import FileStorage
from .._store.edits import user_name
from .._store.store import Store
from .._validation import schema_text
from . import catalog
from .document import Document
from .place import Place
from .shape import BUILT_IN, Shape
from .values import NOTHING

MIGRATION_FILE = "state_migrations.py"
_MIGRATIONS = b'''"""Steps between versions of this project's state. `repo-checkpointer migrate` runs this file.

Pass the same objects to your program, which then upgrades older state as it reads:

    RepoSaver(migrations=migrations)
    StateManager("agent_state.json", "schemas/agent_state.schema.json", migrations=agent_state)
"""

from repo_checkpointer import Migrations

migrations = Migrations()  # For the state of graphs.
agent_state = Migrations()  # A document's steps go under the name of its file.
task_board = Migrations()

# Versions start at 1. A step takes the state as JSON and returns it. Any key may be absent.
#
# @migrations.up(2)
# @agent_state.up(2)
# def rename_blockers(state):
#     if "blockers" in state:
#         state["risks"] = state.pop("blockers")
#     return state
'''


def scaffold_project(store: Store) -> Iterator[tuple[str, bool]]:
    """Each place, and whether it was made now."""
    existed = store.check()
    store.prepare()
    yield store.storage.location, not existed
    project = catalog.project_folder(store)
    for name in BUILT_IN:
        yield _make_file(project / (schema := catalog.editable_schema(name)), schema_text(name))
        yield _make_document(store, project / f"{name}.json", project / schema)
    yield _make_file(project / MIGRATION_FILE, _MIGRATIONS)


def _make_file(path: Path, data: bytes) -> tuple[str, bool]:
    is_there = path.exists() or path.is_symlink()
    return str(path), not is_there and FileStorage(path.parent).write(path.name, data, expect=None) is not None


def _make_document(store: Store, path: Path, schema: Path) -> tuple[str, bool]:
    if path.exists() or path.is_symlink():
        return str(path), False
    document, shape = Document(Place.of_file(path), store.scanner), Shape(schema)
    with document.locked():
        if (view := document.read()).state is not None:
            return str(path), False
        if view.logged != NOTHING:
            raise document.missing(view)
        blank = shape.blank(version := shape.version or 1)
        shape.check(blank, document.where, f'Give {schema} a "default" that fits it, or make the file yourself.')
        document.write(document.settle(view), blank, version, "change", user_name(), "Made by init.")
    return str(path), True
