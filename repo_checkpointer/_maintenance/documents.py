"""The kind for `StateManager`'s documents, and mending one of them, which `memory repair` does."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from .._core.errors import CorruptionError, MissingError, RepoCheckpointerError, StorageError, UsageError, VersionError
from .._core.json import Json, Record, copy_of, pretty
from .._core.process import user_name
from .._memory import catalog
from .._memory.document import Document, own_version
from .._memory.events import PATCH_ERRORS, EventLog, apply_patch, new_event
from .._memory.location import DOCUMENTS, LOG_SUFFIX, SCHEMA_SUFFIX, SIDE_FOLDER, DocumentLocation, is_stored_name
from .._memory.values import NO_DOCUMENT, digest_of
from .._store.lines import CONFLICT_MARKERS, unseal
from .._store.store import Store
from .base import Inspection, Kind, Part
from .conflicts import without_blanks
from .findings import Finding, fault

# What a document's event log and its kept schemas have in the place of its `.json`.
_COMPANION_SUFFIX = re.compile(rf"(?:{re.escape(LOG_SUFFIX)}|\.v[0-9]+{re.escape(SCHEMA_SUFFIX)})\Z")
_SCHEMA_VERSION = re.compile(rb'"schema_version":([1-9][0-9]{0,8}),"base"')
_MISFIT = object()


class DocumentKind(Kind):
    """The documents in the store, and those of the project that it lists.

    The file is the truth and a person must choose its content, so `repair` and `merge` leave them alone.
    """

    def owns(self, name: str) -> bool:
        # The side folder stands beside a document that is given by its path, which may lie in the store's folder.
        if name == catalog.LIST or f"/{SIDE_FOLDER}/" in f"/{name}":
            return True
        return _is_document(_COMPANION_SUFFIX.sub(".json", name))

    def recognises(self, store: Store, name: str) -> bool:
        """A document that a program keeps by its path, in the store's folder, has a document's log beside it."""
        if name.startswith(f"{DOCUMENTS}/"):
            return False
        log = name if name.endswith(LOG_SUFFIX) else name.removesuffix(".json") + LOG_SUFFIX
        try:
            unseal(store.storage.first_line(log) or b"", EventLog.schema, log)
        except (CorruptionError, StorageError, VersionError):
            return False
        return True

    def parts(self, inspection: Inspection) -> list[Part]:
        def check() -> Iterator[Finding]:
            # A document that was added by its path may lie in the store's folder, under any name.
            for message in check_documents(inspection.store, inspection.survey.vouch_for):
                yield fault("document", message)

        return [Part(check)]

    def is_derived(self, store: Store, name: str) -> bool:
        """A document is, unless it has an edit that is not logged."""
        if not _is_document(name):
            return False
        location = DocumentLocation.in_store(store, name.removeprefix(f"{DOCUMENTS}/"))
        return not Document(location, store.scanner).read().is_edited

    def copy_order(self, store: Store, name: str) -> float:
        """Oldest first, since a document tells an edit from an unfinished write by whether it is newer than its log."""
        if not name.startswith(f"{DOCUMENTS}/"):
            return 0
        return store.storage.modified(name) or 0


def _is_document(name: str) -> bool:
    folder, _, inner = name.partition("/")
    return folder == DOCUMENTS and is_stored_name(inner)


def check_documents(store: Store, on_file: Callable[[str], None] = lambda path: None) -> Iterator[str]:
    """One message for each fault. An edit that is valid and not logged yet is none, and neither is a crash.

    `on_file` hears the path of each file that is checked.
    """
    try:
        names = catalog.names(store)
    except RepoCheckpointerError as error:
        yield str(error)
        return
    for name in names:
        messages: list[str] = []
        for check in (partial(_check_file, store), _check_log):
            try:
                entry = catalog.entry(store, name)
                for path in (entry.document.where, entry.document.log.where, str(entry.schema)):
                    on_file(path)
                messages += check(entry)
            except RepoCheckpointerError as error:
                messages.append(str(error))
        # A damaged log stops both checks with the same error.
        yield from dict.fromkeys(messages)


def _check_file(store: Store, entry: catalog.CatalogEntry) -> list[str]:
    """Whether the document is there, at its schema's version, and valid."""
    document = entry.document
    view = document.read()
    if view.state is None:
        if view.logged_digest != NO_DOCUMENT:
            raise document.missing(view)
        if document.location.storage.stamp(document.location.log_name) is not None:
            return []  # An empty log is what a crash in the first write leaves.
        return [f"{document.where} is missing. Restore it, or run: {store.command('memory', 'forget', entry.name)}"]
    # A built-in schema knows only version 1. Later ones are the program's, so they need a schema file.
    schema = entry.schema_for(1 if isinstance(entry.schema, str) else view.schema_version)
    if schema is None:
        return []
    if schema.version is not None and schema.version != view.schema_version:
        is_older = view.schema_version < schema.version
        fix = f"Run: {store.command('migrate')}" if is_older else "Update the schema; init makes a copy to edit."
        return [
            f"{document.where} has schema_version {view.schema_version}, but its schema ({entry.schema}) "
            f"describes {schema.version}. {fix}"
        ]
    return [
        f"{document.where}: {found.describe()}. Mend the file, or migrate it if the schema has changed."
        for found in schema.faults(view.state)
    ]


def _check_log(entry: catalog.CatalogEntry) -> list[str]:
    """Raise unless each patch gives the version that its line names."""
    log = entry.document.log
    log.replay(log.records(), check_each=True)
    return []


class _Salvage(NamedTuple):
    """What can be kept of a document's log."""

    records: list[Record]
    """A whole log, which leads to `state`."""
    state: Json
    lost: int
    """How many lines were left out."""
    schema_versions: set[int]
    """Those that the log's branches ended at."""


def repair_document(
    document: Document, *, discard_edit: bool = False, schema_version: int | None = None
) -> Iterator[str]:
    """Make the log lead to the file, or with `discard_edit` the file follow the log. Says what it did.

    All that it replaces is set aside first, and running it again after a kill finishes the work.
    `schema_version` is the file's, where neither it nor its log tells.
    """
    location = document.location
    storage = location.storage
    with document.locked():
        stamp = storage.stamp(location.name)
        data = storage.read(location.name)
        lines = storage.read_log(location.log_name).lines
        found = _salvage(document, lines)
        state = _logged_state(document, lines, found) if discard_edit else _file_state(document, data)
        version = own_version(state) or schema_version or _schema_version(document, found, state)
        records = found.records
        is_whole = without_blanks(lines) == [document.log.line_of(record) for record in records]
        is_version_known = bool(records) and (version == records[-1]["schema_version"] or own_version(state))
        if not is_whole or (schema_version and not is_version_known):
            reason = f"{found.lost} damaged or unusable lines were left out." if found.lost else "The log was mended."
            records = [
                *records,
                new_event(len(records) + 1, "repair", found.state, state, version, user_name(), reason),
            ]
            kept = location.set_aside(location.log_name, b"".join(line + b"\n" for line in lines))
            storage.write_log(location.log_name, [document.log.line_of(record) for record in records])
            yield f"Rebuilt {document.log.where}: {len(records)} versions, {found.lost} lines left out."
            yield f"The old log is kept in {kept}"
        if discard_edit and data != pretty(state):
            edited = None if data is None else location.set_aside(location.name, data)
            if storage.write(location.name, pretty(state), expect=stamp) is None:
                cause = f"{document.where} was saved again just now, so it was left alone."
                raise UsageError(cause, where=document.where, fix="Run this again.")
            yield f"Restored {document.where} to version {len(records)}."
            if edited:
                yield f"The edited file is kept in {edited}"


def _file_state(document: Document, data: bytes | None) -> Json:
    state = document.parse(data)[0]
    if state is None:
        fix = f"Bring it back: {document.location.command('repair', '--discard-edit')}"
        raise MissingError(f"{document.where} is missing.", where=document.where, fix=fix)
    return state


def _logged_state(document: Document, lines: list[bytes], found: _Salvage) -> Json:
    """The last logged version, if there is no doubt about which that is."""
    if found.state is None:
        cause = f"{document.where} has no logged version to go back to."
        raise MissingError(cause, where=document.where, fix="Restore it from git.")
    if found.lost or any(line.startswith(CONFLICT_MARKERS) for line in lines):
        raise UsageError(
            f"{document.log.where} is damaged or in conflict, so its last version is in doubt. Nothing was changed.",
            where=document.log.where,
            fix=f"Mend the document or restore it from git, then run: {document.location.command('repair')}",
        )
    return found.state


def _schema_version(document: Document, found: _Salvage, state: Json) -> int:
    """The schema version of a state that does not say: that of its line in the log, or else of the log's ends."""
    digest = digest_of(state)
    versions: set[int] = {record["schema_version"] for record in found.records if record["digest"] == digest}
    if len(versions) != 1:
        versions = found.schema_versions or {1}
    if len(versions) > 1:
        raise UsageError(
            f"{document.where} could have schema version {' or '.join(map(str, sorted(versions)))}, and has no field "
            "that says. Nothing was changed.",
            where=document.where,
            fix=f"Say which: {document.location.command('repair', '--schema-version', 'N')}",
        )
    return min(versions)


def _salvage(document: Document, lines: list[bytes]) -> _Salvage:
    """Keep each line whose base is known. Where a second branch starts, a line leads back to where it forked."""
    readable, damaged = _sort_out(document, lines)
    lost = len(damaged)
    versions = {int(found) for line in damaged for found in _SCHEMA_VERSION.findall(line)}
    forks = {
        record["base"]
        for before, record in zip([{}, *readable], readable, strict=False)
        if before.get("digest") != record["base"]
    }
    # The state and the schema version at each fork, by digest.
    at_forks: dict[str, tuple[Json, int]] = {NO_DOCUMENT: (None, 1)}
    records: list[Record] = []
    state: Json = None
    for record, following in zip(readable, [*readable[1:], {}], strict=False):
        if following.get("base") != record["digest"]:
            versions.add(record["schema_version"])
        follows = record["base"] == (records[-1]["digest"] if records else NO_DOCUMENT)
        base, version = (state, 1) if follows else at_forks.get(record["base"], (None, 1))
        new = _applied(base, record)
        if new is _MISFIT:
            lost += 1
            continue
        if not follows:
            reason = "Back to where another branch began."
            records.append(new_event(len(records) + 1, "repair", state, base, version, user_name(), reason))
        records.append(record | {"version": len(records) + 1, "base": digest_of(base)})
        state = new
        if record["digest"] in forks:
            at_forks[record["digest"]] = (state, record["schema_version"])
    return _Salvage(records, state, lost, versions)


def _sort_out(document: Document, lines: list[bytes]) -> tuple[list[Record], list[bytes]]:
    """A log's distinct sound records, and its damaged lines. Conflict markers are neither."""
    by_sum: dict[str, Record] = {}
    damaged = []
    for number, line in enumerate(lines, 1):
        if line.startswith(CONFLICT_MARKERS):
            continue
        try:
            for _, record in document.log.parse([line], number):
                by_sum.setdefault(record["sum"], record)
        except CorruptionError:
            damaged.append(line)
    return list(by_sum.values()), damaged


def _applied(base: Json, record: Record) -> Json:
    """What a line's patch makes of `base`, or `_MISFIT` if that is not the version which the line names."""
    try:
        new = apply_patch(copy_of(base), record["patch"])
        return new if digest_of(new) == record["digest"] else _MISFIT
    except (*PATCH_ERRORS, RecursionError):
        return _MISFIT
