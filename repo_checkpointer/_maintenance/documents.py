"""Checking and mending documents."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from .._core.errors import CorruptionError, MissingError, RepoCheckpointerError, UsageError, command
from .._core.json import Json, Record, pretty
from .._core.process import user_name
from .._memory import catalog
from .._memory.document import Document, own_version
from .._memory.events import PATCH_ERRORS, apply_patch, copy_of, event
from .._memory.values import NOTHING, digest_of
from .._store.lines import CONFLICT_MARKERS
from .._store.store import Store

_MISFIT = object()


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


def _check_file(entry: catalog.CatalogEntry, location: str) -> Iterator[str]:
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


def _check_log(entry: catalog.CatalogEntry) -> Iterator[str]:
    log = entry.document.log
    log.replay(log.records(), check_each=True)
    yield from ()


class _Salvage(NamedTuple):
    """`records` make a whole log, which leads to `state`. `versions` are those that its branches ended at."""

    records: list[Record]
    state: Json
    lost: int
    versions: set[int]


def repair_document(
    document: Document, *, discard_edit: bool = False, schema_version: int | None = None
) -> Iterator[str]:
    """Make the log lead to the file, or with `discard_edit` the file follow the log. Says what it did.

    All that it replaces is set aside first, and running it again after a kill finishes the work.
    """
    place, storage = document.place, document.place.storage
    with document.locked():
        stamp, data, lines = storage.stamp(place.name), storage.read(place.name), storage.read_log(place.log).lines
        found = _salvage(document, lines)
        state = found.state if discard_edit else document.parse(data)[0]
        if state is None and discard_edit:
            raise MissingError(f"{document.where} has no logged version to go back to. Restore it from git.")
        if state is None:
            raise MissingError(
                f"{document.where} is missing. Bring it back: {place.command('repair', '--discard-edit')}"
            )
        if discard_edit and (found.lost or any(line.startswith(CONFLICT_MARKERS) for line in lines)):
            raise UsageError(
                f"{document.log.where} is damaged or in conflict, so its last version is in doubt. Nothing was "
                f"changed. Mend the document or restore it from git, then run: {place.command('repair')}"
            )
        version = own_version(state) or schema_version or _schema_version(document, found, state)
        records = found.records
        is_whole = [line.strip() for line in lines if line.strip()] == [document.log.line_of(r) for r in records]
        is_marked = not records or version == records[-1]["schema_version"] or own_version(state)
        if not is_whole or (schema_version and not (records and is_marked)):
            reason = f"{found.lost} damaged or unusable lines were left out." if found.lost else "The log was mended."
            records = [*records, event(len(records) + 1, "repair", found.state, state, version, user_name(), reason)]
            kept = place.set_aside(place.log, b"".join(line + b"\n" for line in lines))
            storage.write_log(place.log, [document.log.line_of(record) for record in records])
            yield f"Rebuilt {document.log.where}: {len(records)} versions, {found.lost} lines left out."
            yield f"The old log is kept in {kept}"
        if discard_edit and data != pretty(state):
            aside = None if data is None else place.set_aside(place.name, data)
            if storage.write(place.name, pretty(state), expect=stamp) is None:
                raise UsageError(f"{document.where} was saved again just now, so it was left alone. Run this again.")
            yield f"Restored {document.where} to version {len(records)}."
            yield from [f"The edited file is kept in {aside}"] if aside else []


def _schema_version(document: Document, found: _Salvage, state: Json) -> int:
    digest = digest_of(state)
    versions = {record["schema_version"] for record in found.records if record["digest"] == digest}
    if len(versions := versions if len(versions) == 1 else found.versions or {1}) > 1:
        raise UsageError(
            f"{document.where} could have schema version {' or '.join(map(str, sorted(versions)))}, and has no field "
            f"that says. Nothing was changed. Say which: {document.place.command('repair', '--schema-version', 'N')}"
        )
    return min(versions)


def _salvage(document: Document, lines: list[bytes]) -> _Salvage:
    """Keep each line whose base is known. Where a second branch starts, a line leads back to where it forked."""
    readable: dict[str, Record] = {}
    versions: set[int] = set()
    lost = 0
    for number, line in enumerate(lines, 1):
        if line.strip() and not line.startswith(CONFLICT_MARKERS):
            try:
                [(_, record)] = document.log.parse([line], number)
            except CorruptionError:
                lost += 1
                versions.update(map(int, re.findall(rb'"schema_version":([1-9][0-9]{0,8}),"base"', line)))
            else:
                readable.setdefault(record["sum"], record)
    in_order = list(readable.values())
    forks = {
        record["base"]
        for before, record in zip([{}, *in_order], in_order, strict=False)
        if before.get("digest") != record["base"]
    }
    known: dict[str, tuple[Json, int]] = {NOTHING: (None, 1)}
    records: list[Record] = []
    state: Json = None
    for record, following in zip(in_order, [*in_order[1:], {}], strict=False):
        if following.get("base") != record["digest"]:
            versions.add(record["schema_version"])
        follows = record["base"] == (records[-1]["digest"] if records else NOTHING)
        base, version = (state, 1) if follows else known.get(record["base"], (None, 1))
        if (new := _applied(base, record)) is _MISFIT:
            lost += 1
            continue
        if not follows:
            reason = "Back to where another branch began."
            records.append(event(len(records) + 1, "repair", state, base, version, user_name(), reason))
        records.append(record | {"version": len(records) + 1, "base": digest_of(base)})
        state = new
        if record["digest"] in forks:
            known[record["digest"]] = (state, record["schema_version"])
    return _Salvage(records, state, lost, versions)


def _applied(base: Json, record: Record) -> Json:
    try:
        new = apply_patch(copy_of(base), record["patch"])
        return new if digest_of(new) == record["digest"] else _MISFIT
    except (*PATCH_ERRORS, RecursionError):
        return _MISFIT
