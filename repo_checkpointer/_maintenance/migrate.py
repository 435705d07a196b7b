"""Rewriting a store's threads and documents at another version, by the steps in a migration file."""

from __future__ import annotations

import re
import runpy
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from .._core.errors import UsageError, VersionError
from .._core.migrations import Migrations, refuse_newer
from .._core.process import user_name
from .._memory import catalog
from .._memory.checks import converted
from .._memory.document import UNTOUCHED, DocumentView
from .._memory.values import NOTHING, clean
from .._store.store import Store
from .._threads.migrate import migrate_thread
from .._threads.thread import open_thread

FOR_THREADS = "migrations"


class Job(NamedTuple):
    """`run(dry_run=...)` returns how much was not at `target`: lines of a thread, or 1 for a document."""

    kind: str
    name: str
    target: int
    run: Callable[..., int]


def run_file(path: Path) -> Mapping[str, Any]:
    """Runs the user's code, which may import its neighbours as a script would. Returns its variables."""
    sys.path.insert(0, folder := str(path.resolve().parent))
    try:
        return runpy.run_path(str(path), run_name=path.stem)
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{path}, line {lines[-1]}" if lines else str(path)
        raise UsageError(f"{place}: {type(error).__name__}: {error}\nMend the file. Nothing was changed.") from error
    finally:
        sys.path.remove(folder)


def variable_for(document: str) -> str:
    return re.sub(r"\W", "_", PurePosixPath(document).name.removesuffix(".json"))


def plan(
    store: Store,
    variables: Mapping[str, Any],
    target: int | None,
    thread_ids: Collection[str] = (),
    documents: Collection[catalog.CatalogEntry] = (),
) -> list[Job]:
    """The threads and documents given, or else all for which the file has steps."""
    sets = {name: value for name, value in variables.items() if isinstance(value, Migrations)}
    chosen = bool(thread_ids or documents)
    if not chosen:
        thread_ids = list(store.thread_ids()) if FOR_THREADS in sets else ()
        documents = [catalog.entry(store, name) for name in catalog.names(store) if variable_for(name) in sets]
    needed = [FOR_THREADS] * bool(thread_ids) + [variable_for(entry.name) for entry in documents]
    for name in needed or [FOR_THREADS]:
        if name not in sets:
            raise UsageError(f"The migration file has no `{name} = Migrations()`. Add it, with its steps.")
    newest = max((sets[name].version for name in needed or sets), default=1)
    if target and target > newest:
        raise VersionError(f"No step leads up to version {target}: the newest is {newest}. Nothing was changed.")
    return list(_jobs(store, sets, variables.get("serde"), target or newest, thread_ids, documents))


def _jobs(
    store: Store,
    sets: Mapping[str, Migrations],
    serde: Any,
    limit: int,
    thread_ids: Collection[str],
    documents: Collection[catalog.CatalogEntry],
) -> Iterator[Job]:
    def run_thread(thread_id: str, target: int, *, dry_run: bool) -> int:
        return migrate_thread(open_thread(store, thread_id), sets[FOR_THREADS], target, dry_run=dry_run, serde=serde)

    for entry in documents:
        target = min(limit, (migrations := sets[variable_for(entry.name)]).version)
        yield Job("document", entry.name, target, partial(migrate_document, entry, migrations, target))
    for thread_id in thread_ids:
        target = min(limit, sets[FOR_THREADS].version)
        yield Job("thread", thread_id, target, partial(run_thread, thread_id, target))


def migrate_document(entry: catalog.CatalogEntry, migrations: Migrations, target: int, *, dry_run: bool = False) -> int:
    document, where = entry.document, entry.document.where

    def convert(view: DocumentView) -> Any:
        if view.state is None and view.logged != NOTHING:
            raise document.missing(view)
        if view.state is None or (stored := view.schema_version) == target:
            return None
        refuse_newer(stored, migrations.version, where)
        state = clean(converted(view.state, migrations, stored, target, where), document.scanner, where, UNTOUCHED)
        # A project's schema file describes the newest version, and says nothing of the ones on the way.
        shape = entry.shape(target)
        if shape and (entry.schema is None or target in (migrations.version, shape.version)):
            schema = entry.schema or document.place.kept_schema(target)
            shape.check(state, where, f"That is at version {target}. Mend the steps, or the schema: {schema}")
        return state

    if (is_due := convert(document.read()) is not None) and not dry_run:
        with document.locked():
            if (state := convert(view := document.read())) is not None:
                reason = f"From schema version {view.schema_version} to {target}."
                document.write(document.settle(view), state, target, "migration", user_name(), reason)
    return int(is_due)
