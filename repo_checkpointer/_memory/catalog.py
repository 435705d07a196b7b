"""The documents that the command line knows of."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .._backends import FileStorage
from .._core.errors import SchemaError, UsageError
from .._core.json import parse_edited, pretty
from .._core.process import user_name
from .._core.schema import builtin_schema, schema_text
from .._store.store import Store
from .checks import BUILT_IN, DocumentSchema
from .document import Document
from .location import DOCUMENTS, LOG_SUFFIX, SCHEMA_SUFFIX, DocumentLocation, is_stored_name
from .values import NOTHING

LIST = "documents.json"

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


class CatalogEntry(NamedTuple):
    """`name` is a path from the project's folder, or `documents/...` for one that is kept in the store."""

    name: str
    document: Document
    schema: str | Path | None = None

    def shape(self, version: int) -> DocumentSchema | None:
        """A project's schema file describes the newest version; a store keeps one for each."""
        if self.schema is not None:
            return DocumentSchema(self.schema, version)
        place = self.document.place
        if not place.store or (data := place.storage.read(name := place.kept_schema(version))) is None:
            return None
        if type(schema := parse_edited(data, where := place.storage.describe(name))) is not dict:
            raise SchemaError(f"{where}: a schema must be a JSON object. Restore it from git.")
        return DocumentSchema(schema)


def project_folder(store: Store) -> Path:
    """The folder that holds the store, or for a database the current one."""
    return Path(store.storage.location).parent if isinstance(store.storage, FileStorage) else Path.cwd().resolve()


def editable_schema(name: str) -> str:
    return f"schemas/{name}{SCHEMA_SUFFIX}"


def schema_copy(path: str | os.PathLike[str], name: str) -> Path | None:
    """The copy of a built-in schema that `verify` holds this file to, if `init` made one."""
    file = Path(path).expanduser()
    copy = file.parent / editable_schema(name)
    return copy if file.name == f"{name}.json" and os.path.lexists(copy) else None


def names(store: Store) -> list[str]:
    """The two built-in documents if they are there, those that were added, and those in the store."""
    project = project_folder(store)
    usual = [f"{n}.json" for n in BUILT_IN if any(os.path.lexists(project / f"{n}{e}") for e in (".json", LOG_SUFFIX))]
    inner = (name.removeprefix(f"{DOCUMENTS}/") for name, _ in store.storage.walk(DOCUMENTS))
    stored = (name.removesuffix(LOG_SUFFIX) + ".json" if name.endswith(LOG_SUFFIX) else name for name in inner)
    return list(dict.fromkeys([*usual, *_added(store), *(f"{DOCUMENTS}/{n}" for n in stored if is_stored_name(n))]))


def entry(store: Store, name: str) -> CatalogEntry:
    project, schema = project_folder(store), _added(store).get(name)
    if schema is None and name.startswith(f"{DOCUMENTS}/"):
        return CatalogEntry(
            name, Document(DocumentLocation.in_store(store, name.removeprefix(f"{DOCUMENTS}/")), store.scanner)
        )
    if schema is None:
        stem = name.removesuffix(".json")
        schema = editable_schema(stem) if os.path.lexists(project / editable_schema(stem)) else stem
    document = Document(DocumentLocation.of_file(_inside(project, name)), store.scanner)
    return CatalogEntry(name, document, schema if schema in BUILT_IN else _inside(project, schema))


def find(store: Store, given: str) -> CatalogEntry:
    """A document by a path or by its name. A file that the store does not know of comes without a schema."""
    known = names(store) if store.check() else []
    path = Path(given).expanduser()
    path = path.parent.resolve() / path.name
    for name in known:
        place = entry(store, name).document.place
        if place.where == str(path):
            return entry(store, name)
    if path.is_file() or (path.suffix == ".json" and path.with_suffix(LOG_SUFFIX).is_file()):
        return CatalogEntry(given, Document(DocumentLocation.of_file(path), store.scanner))
    for name in (given, f"{given}.json", f"{DOCUMENTS}/{given}", f"{DOCUMENTS}/{given}.json"):
        if name in known:
            return entry(store, name)
    raise UsageError(
        f"There is no document {given!r}. Give its path" + (f", or one of: {', '.join(known)}." if known else ".")
    )


def add(store: Store, path: str, schema: str) -> str:
    """Have `verify` and `migrate` cover a file. Returns its name."""
    project = project_folder(store)
    name, schema_name = (os.path.relpath(os.path.realpath(p), project).replace(os.sep, "/") for p in (path, schema))
    if not _inside(project, name).is_file():
        raise UsageError(f"There is no file {path}. Check the path.")
    DocumentSchema(schema if schema in BUILT_IN else _inside(project, schema_name))
    _set(store, name, schema if schema in BUILT_IN else schema_name)
    return name


def forget(store: Store, path: str) -> str:
    """Undo `add`. The file stays."""
    name = os.path.relpath(os.path.realpath(path), project_folder(store)).replace(os.sep, "/")
    if (name := name if name in _added(store) else path) not in _added(store):
        raise UsageError(f"{path} is not among the documents that were added: {', '.join(_added(store)) or 'none'}.")
    _set(store, name, None)
    return name


def _set(store: Store, name: str, schema: str | None) -> None:
    store.prepare()
    with store.storage.locked(LIST):
        documents = {key: value for key, value in (_added(store) | {name: schema}).items() if value}
        store.storage.write(LIST, pretty({"documents": dict(sorted(documents.items()))}))


def _added(store: Store) -> dict[str, str]:
    if (data := store.storage.read(LIST)) is None:
        return {}
    content = parse_edited(data, where := store.storage.describe(LIST))
    builtin_schema("documents").check(content, where, "Mend the file, or restore it from git.")
    return dict(content["documents"])


def _inside(project: Path, name: str) -> Path:
    """The list travels through git, so it must not be able to point at just any file."""
    if "\0" in name or not Path(os.path.realpath(project / name)).is_relative_to(project):
        raise UsageError(f"{name!r} leads outside the project's folder, {project}. Keep documents and schemas in it.")
    return project / name


def scaffold_project(store: Store) -> Iterator[tuple[str, bool]]:
    """Each place, and whether it was made now."""
    existed = store.check()
    store.prepare()
    yield store.storage.location, not existed
    project = project_folder(store)
    for name in BUILT_IN:
        yield _make_file(project / (schema := editable_schema(name)), schema_text(name))
        yield _make_document(store, project / f"{name}.json", project / schema)
    yield _make_file(project / MIGRATION_FILE, _MIGRATIONS)


def _make_file(path: Path, data: bytes) -> tuple[str, bool]:
    is_there = path.exists() or path.is_symlink()
    return str(path), not is_there and FileStorage(path.parent).write(path.name, data, expect=None) is not None


def _make_document(store: Store, path: Path, schema: Path) -> tuple[str, bool]:
    if path.exists() or path.is_symlink():
        return str(path), False
    document, shape = Document(DocumentLocation.of_file(path), store.scanner), DocumentSchema(schema)
    with document.locked():
        if (view := document.read()).state is not None:
            return str(path), False
        if view.logged != NOTHING:
            raise document.missing(view)
        blank = shape.blank(version := shape.version or 1)
        shape.check(blank, document.where, f'Give {schema} a "default" that fits it, or make the file yourself.')
        document.write(document.settle(view), blank, version, "change", user_name(), "Made by init.")
    return str(path), True
