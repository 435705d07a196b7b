"""What `verify` says about documents. It runs no migration, and writes nothing."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from .._errors import RepoCheckpointerError, command
from .._store.store import Store
from . import catalog
from .values import NOTHING


def check_documents(store: Store) -> Iterator[str]:
    """One message for each fault. An edit that is valid and not logged yet is none, and neither is a crash."""
    try:
        names = catalog.names(store)
    except RepoCheckpointerError as error:
        yield str(error)
        return
    for name in names:
        said = set()
        for check in (partial(_check_file, location=store.storage.location), _check_log):
            try:
                faults = list(check(catalog.entry(store, name)))
            except RepoCheckpointerError as error:
                faults = [str(error)]
            yield from (fault for fault in faults if fault not in said)
            said.update(faults)


def _check_file(entry: catalog.Entry, location: str) -> Iterator[str]:
    document = entry.document
    view = document.read()
    if view.state is None:
        if view.logged != NOTHING:
            raise document.missing(view)
        # An empty log is what a crash in the first write leaves.
        if document.place.storage.stamp(document.place.log) is None:
            forget = command("memory", "forget", entry.name, store=location)
            yield f"{document.where} is missing. Restore it, or run: {forget}"
        return
    # A built-in schema knows only version 1. Later ones are the program's, so they need a schema file.
    if (shape := entry.shape(1 if isinstance(entry.schema, str) else view.schema_version)) is None:
        return
    if shape.version not in (None, view.schema_version):
        is_older = view.schema_version < shape.version
        migrate = command("migrate", store=location)
        way_out = f"Run: {migrate}" if is_older else "Update the schema; init makes a copy to edit."
        yield (
            f"{document.where} has schema_version {view.schema_version}, but its schema ({entry.schema}) "
            f"describes {shape.version}. {way_out}"
        )
        return
    for fault in dict.fromkeys(shape.faults(view.state)):
        yield f"{document.where}: {fault.describe()}. Mend the file, or migrate it if the schema has changed."


def _check_log(entry: catalog.Entry) -> Iterator[str]:
    log = entry.document.log
    log.replay(log.read(), check_each=True)
    yield from ()
