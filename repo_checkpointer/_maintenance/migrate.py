"""Rewriting a store's threads and documents at another version, by the steps in a migration file."""

from __future__ import annotations

import re
import runpy
import sys
import traceback
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

from .._core.errors import UsageError, VersionError
from .._core.json import Json
from .._core.migrations import Migrations, refuse_newer
from .._core.process import user_name
from .._memory import catalog
from .._memory.checks import converted
from .._memory.document import UNTOUCHED, DocumentView
from .._memory.values import NO_DOCUMENT, clean
from .._store.store import Store
from .._threads.migrate import migrate_thread
from .._threads.thread import open_thread

FOR_THREADS = "migrations"
"""The variable of the migration file that has the steps for threads."""


class Job(NamedTuple):
    """The migration of one thread or document to the version `target`."""

    kind: Literal["thread", "document"]
    name: str
    target: int
    run: Callable[..., int]
    """Takes `dry_run=`. Returns how much was not at `target`: lines of a thread, or 1 for a document."""


def run_file(path: Path) -> Mapping[str, Any]:
    """Run the user's migration file, which may import its neighbours as a script would. Returns its variables."""
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)
    try:
        return runpy.run_path(str(path), run_name=path.stem)
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else str(path)
        cause = f"{where}: {type(error).__name__}: {error}\nNothing was changed."
        raise UsageError(cause, where=where, fix="Mend the file.") from error
    finally:
        sys.path.remove(folder)


def variable_for(document: str) -> str:
    """The variable of the migration file that has a document's steps: `task_board` for `task-board.json`."""
    return re.sub(r"\W", "_", PurePosixPath(document).name.removesuffix(".json"))


def plan(
    store: Store,
    variables: Mapping[str, Any],
    target: int | None,
    thread_ids: Collection[str] = (),
    documents: Collection[catalog.CatalogEntry] = (),
) -> list[Job]:
    """A job for each thread and document given, or else for all that the migration file has steps for.

    Args:
        variables: Those of the migration file.
        target: The highest version to go to. By default, the newest of each.
    """
    steps = {name: value for name, value in variables.items() if isinstance(value, Migrations)}
    if not thread_ids and not documents:
        thread_ids = list(store.thread_ids()) if FOR_THREADS in steps else ()
        documents = [catalog.entry(store, name) for name in catalog.names(store) if variable_for(name) in steps]
    needed = [variable_for(entry.name) for entry in documents]
    if thread_ids:
        needed.insert(0, FOR_THREADS)
    lacking = [name for name in needed or [FOR_THREADS] if name not in steps]
    if lacking:
        cause = f"The migration file has no `{lacking[0]} = Migrations()`."
        raise UsageError(cause, where="migration file", fix="Add it, with its steps.")
    newest = max(steps[name].version for name in needed or steps)
    if target and target > newest:
        raise VersionError(
            f"No step leads up to version {target}: the newest is {newest}. Nothing was changed.",
            where=f"version {target}",
            fix="Add the steps to the migration file, or choose a lower version.",
        )

    def run_thread(thread_id: str, version: int, *, dry_run: bool) -> int:
        thread = open_thread(store, thread_id)
        return migrate_thread(thread, steps[FOR_THREADS], version, dry_run=dry_run, serde=variables.get("serde"))

    jobs = []
    for entry in documents:
        migrations = steps[variable_for(entry.name)]
        version = min(target or newest, migrations.version)
        jobs.append(Job("document", entry.name, version, partial(migrate_document, entry, migrations, version)))
    for thread_id in thread_ids:
        version = min(target or newest, steps[FOR_THREADS].version)
        jobs.append(Job("thread", thread_id, version, partial(run_thread, thread_id, version)))
    return jobs


def migrate_document(entry: catalog.CatalogEntry, migrations: Migrations, target: int, *, dry_run: bool = False) -> int:
    """Write a document's next version, at the schema version `target`. Returns 1, or 0 if it is there already."""
    document = entry.document
    if _migrated(entry, document.read(), migrations, target) is None:
        return 0
    if not dry_run:
        with document.locked():
            view = document.read()
            state = _migrated(entry, view, migrations, target)
            if state is not None:
                reason = f"From schema version {view.schema_version} to {target}."
                document.write(document.settle(view), state, target, "migration", user_name(), reason)
    return 1


def _migrated(entry: catalog.CatalogEntry, view: DocumentView, migrations: Migrations, target: int) -> Json:
    """A document's state at `target`, checked against its schema, or `None` if there is nothing to migrate."""
    document = entry.document
    if view.state is None and view.logged_digest != NO_DOCUMENT:
        raise document.missing(view)
    if view.state is None or view.schema_version == target:
        return None
    where = document.where
    refuse_newer(view.schema_version, migrations.version, where)
    state = converted(view.state, migrations, view.schema_version, target, where)
    state = clean(state, document.scanner, where, f"{UNTOUCHED} Mend the steps.")
    # A project's schema file describes the newest version, and says nothing of the ones on the way.
    schema = entry.schema_for(target)
    if schema and (entry.schema is None or target in (migrations.version, schema.version)):
        file = entry.schema or document.location.kept_schema(target)
        schema.check(state, where, f"That is at version {target}. Mend the steps, or the schema: {file}")
    return state
