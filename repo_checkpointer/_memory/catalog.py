"""A project's documents as the command line knows them: which there are, their schemas, and what `init` makes.

They are of three kinds: the two built-in ones in the project's folder, other files that `memory add` has listed, and
those kept in the store.
"""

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
from .values import NO_DOCUMENT

LIST = "documents.json"
"""The file in a store that lists the added documents, each with its schema."""

MIGRATION_FILE = "state_migrations.py"
_MIGRATION_TEMPLATE = b'''"""Steps between versions of this project's state. `repo-checkpointer migrate` runs this file.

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
    """A document, and where its schema is.

    Attributes:
        name: A path from the project's folder, or `documents/...` for one that is kept in the store.
        schema: A built-in schema's name, or a path. `None` if the store keeps the schema, or none is known.
    """

    name: str
    document: Document
    schema: str | Path | None = None

    def schema_for(self, version: int) -> DocumentSchema | None:
        """The schema for a version, if one is known. A store keeps one for each; a project has only the newest."""
        if self.schema is not None:
            return DocumentSchema(self.schema, version)
        location = self.document.location
        name = location.kept_schema(version)
        data = location.storage.read(name) if location.is_in_store else None
        if data is None:
            return None
        where = location.storage.describe(name)
        schema = parse_edited(data, where)
        if type(schema) is not dict:
            raise SchemaError("a schema must be a JSON object.", where=where, fix="Restore it from git.")
        return DocumentSchema(schema)


# Finding documents.


def project_folder(store: Store) -> Path:
    """The folder that holds the store, or for a database the current one."""
    return Path(store.storage.location).parent if isinstance(store.storage, FileStorage) else Path.cwd().resolve()


def names(store: Store) -> list[str]:
    """The name of each document: the built-in ones, those that were added, then those in the store."""
    return list(dict.fromkeys([*_built_in_names(store), *_added(store), *_stored_names(store)]))


def entry(store: Store, name: str) -> CatalogEntry:
    """The document that has one of `names`."""
    project = project_folder(store)
    schema = _added(store).get(name)
    if schema is None and name.startswith(f"{DOCUMENTS}/"):
        location = DocumentLocation.in_store(store, name.removeprefix(f"{DOCUMENTS}/"))
        return CatalogEntry(name, Document(location, store.scanner))
    if schema is None:
        built_in = name.removesuffix(".json")
        copy = _editable_schema(built_in)
        schema = copy if os.path.lexists(project / copy) else built_in
    document = _file_document(store, _inside(project, name))
    return CatalogEntry(name, document, schema if schema in BUILT_IN else _inside(project, schema))


def find(store: Store, given: str) -> CatalogEntry:
    """The document that a person means by a path or a name. A file that is not in the catalog has no schema."""
    known = names(store) if store.check() else []
    path = Path(given).expanduser()
    path = path.parent.resolve() / path.name
    for name in known:
        candidate = entry(store, name)
        if candidate.document.where == str(path):
            return candidate
    if path.is_file() or (path.suffix == ".json" and path.with_suffix(LOG_SUFFIX).is_file()):
        return CatalogEntry(given, _file_document(store, path))
    for name in (given, f"{given}.json", f"{DOCUMENTS}/{given}", f"{DOCUMENTS}/{given}.json"):
        if name in known:
            return entry(store, name)
    where = f"document {given!r}"
    fix = f"Give its path, or one of: {', '.join(known)}." if known else "Give its path."
    raise UsageError(f"There is no {where}.", where=where, fix=fix)


def schema_copy(path: str | os.PathLike[str], name: str) -> Path | None:
    """The copy of a built-in schema that `verify` holds this file to, if `init` made one."""
    file = Path(path).expanduser()
    copy = file.parent / _editable_schema(name)
    return copy if file.name == f"{name}.json" and os.path.lexists(copy) else None


def _built_in_names(store: Store) -> Iterator[str]:
    """The built-in documents that have a file or a log in the project's folder."""
    project = project_folder(store)
    for name in BUILT_IN:
        if os.path.lexists(project / f"{name}.json") or os.path.lexists(project / f"{name}{LOG_SUFFIX}"):
            yield f"{name}.json"


def _stored_names(store: Store) -> Iterator[str]:
    """The documents in the store, each once for its file and once for its log, since either may be missing."""
    for name, _ in store.storage.walk(DOCUMENTS):
        inner = name.removeprefix(f"{DOCUMENTS}/")
        if inner.endswith(LOG_SUFFIX):
            inner = inner.removesuffix(LOG_SUFFIX) + ".json"
        if is_stored_name(inner):
            yield f"{DOCUMENTS}/{inner}"


def _editable_schema(name: str) -> str:
    """Where `init` puts its copy of a built-in schema, from the project's folder."""
    return f"schemas/{name}{SCHEMA_SUFFIX}"


def _file_document(store: Store, path: Path) -> Document:
    return Document(DocumentLocation.of_file(path), store.scanner)


def _inside(project: Path, name: str) -> Path:
    """The path for a name, which must stay in the project: the list travels through git, so anyone may write it."""
    if "\0" in name or not Path(os.path.realpath(project / name)).is_relative_to(project):
        cause = f"{name!r} leads outside the project's folder, {project}."
        raise UsageError(cause, where=repr(name), fix="Keep documents and schemas in it.")
    return project / name


# The list of added documents.


def add(store: Store, path: str, schema: str) -> str:
    """Have `verify` and `migrate` cover a file, under a built-in schema or one at a path. Returns the file's name."""
    project = project_folder(store)
    name = _name_in(project, path)
    if not _inside(project, name).is_file():
        raise UsageError(f"There is no file {path}.", where=path, fix="Check the path.")
    if schema not in BUILT_IN:
        schema = _name_in(project, schema)
        DocumentSchema(_inside(project, schema))  # Refuses a schema that cannot be used.
    _set_added(store, name, schema)
    return name


def forget(store: Store, path: str) -> str:
    """Undo `add`, given the file's path or its name. The file stays. Returns its name."""
    added = _added(store)
    for name in (_name_in(project_folder(store), path), path):
        if name in added:
            _set_added(store, name, None)
            return name
    cause = f"{path} is not among the documents that were added: {', '.join(added) or 'none'}."
    raise UsageError(cause, where=path, fix="Check the path.")


def unlist(store: Store, name: str) -> None:
    """Take a document off the list, if it is there."""
    if name in _added(store):
        _set_added(store, name, None)


def _name_in(project: Path, path: str) -> str:
    """A path as the list holds it: from the project's folder, and with forward slashes."""
    return os.path.relpath(os.path.realpath(path), project).replace(os.sep, "/")


def _added(store: Store) -> dict[str, str]:
    """The schema of each added document, by the document's name."""
    data = store.storage.read(LIST)
    if data is None:
        return {}
    where = store.storage.describe(LIST)
    content = parse_edited(data, where)
    builtin_schema("documents").check(content, where, "Mend the file, or restore it from git.")
    return dict(content["documents"])


def _set_added(store: Store, name: str, schema: str | None) -> None:
    """Put a document on the list, or without a `schema` take it off."""
    store.prepare()
    with store.storage.locked(LIST):
        changed = _added(store) | {name: schema}
        documents = {key: changed[key] for key in sorted(changed) if changed[key]}
        store.storage.write(LIST, pretty({"documents": documents}))


# A new project.


def scaffold_project(store: Store) -> Iterator[tuple[str, bool]]:
    """Make the store, the built-in documents, their schemas and a migration file. Whatever exists is kept.

    Yields where each is, and whether it was made now.
    """
    existed = store.check()
    store.prepare()
    yield store.storage.location, not existed
    project = project_folder(store)
    for name in BUILT_IN:
        schema = project / _editable_schema(name)
        yield str(schema), _make_file(schema, schema_text(name))
        document = project / f"{name}.json"
        yield str(document), _make_document(store, document, schema)
    migrations = project / MIGRATION_FILE
    yield str(migrations), _make_file(migrations, _MIGRATION_TEMPLATE)


def _make_file(path: Path, data: bytes) -> bool:
    """Write a file unless something has its name. Returns whether it was written."""
    if path.exists() or path.is_symlink():
        return False
    return FileStorage(path.parent).write(path.name, data, expect=None) is not None


def _make_document(store: Store, path: Path, schema_path: Path) -> bool:
    """Write a blank document and its log, unless something has its name. Returns whether it was written."""
    if path.exists() or path.is_symlink():
        return False
    document = _file_document(store, path)
    schema = DocumentSchema(schema_path)
    with document.locked():
        view = document.read()
        if view.state is not None:
            return False
        if view.logged_digest != NO_DOCUMENT:
            raise document.missing(view)
        version = schema.version or 1
        blank = schema.blank(version)
        schema.check(blank, document.where, f'Give {schema_path} a "default" that fits it, or make the file yourself.')
        document.write(document.settle(view), blank, version, "change", user_name(), "Made by init.")
    return True
