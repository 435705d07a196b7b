"""Deleting a document with its history."""

from __future__ import annotations

import re

from .._store.layout import local
from .document import Document
from .location import LOG_SUFFIX, SCHEMA_SUFFIX, DocumentLocation, next_version


def erase_document(document: Document, *, dry_run: bool = False) -> list[str]:
    """Remove a document, its log and all that is kept beside them, unread. Returns where each file was."""
    location = document.location
    storage, side = location.storage, location.side.storage
    if not location.store.check():
        return []
    if dry_run:
        return [*map(side.describe, _copies(location)), *map(storage.describe, _own_files(location))]
    if location.is_in_store:
        _remove_leftovers(location)
    with document.locked():
        copies, own = _copies(location), _own_files(location)
        if own:
            side.write(location.erased_mark, b"")
        for name in copies:
            side.delete(name)
        for name in own:
            storage.delete(name)
    side.clear_locks([location.log_name])
    if location.is_in_store:
        folder = location.name.rpartition("/")[0]
        for place in (folder, local(folder), local(f"removed/{folder}")):
            storage.remove_empty(place)
    side.scrub()
    return [*map(side.describe, copies), *map(storage.describe, own)]


def _copies(location: DocumentLocation) -> list[str]:
    """What is kept of it out of git: copies that were set aside, torn ends, and writes that a kill cut short."""
    side, names = location.side, (location.name, location.log_name)
    unfinished = [] if location.is_in_store else [name for name in map(next_version, names) if side.storage.stamp(name)]
    return [copy for name in names for copy in side.copies_of(name)] + unfinished


def _own_files(location: DocumentLocation) -> list[str]:
    """A document's tracked files, the log last. Without it, what a kill leaves would pass for a sound document."""
    storage = location.storage
    names = [location.name]
    if location.is_in_store:
        folder, _, file = location.name.rpartition("/")
        is_schema = re.compile(rf"{re.escape(file.removesuffix('.json'))}\.v[0-9]+{re.escape(SCHEMA_SUFFIX)}").fullmatch
        names += (f"{folder}/{child}" for child in storage.children(folder) if is_schema(child))
    return [name for name in (*names, location.log_name) if storage.stamp(name)]


def _remove_leftovers(location: DocumentLocation) -> None:
    """Remove all the temp files in a document's folder, once its writers are done. None says whose it is."""
    storage, folder = location.storage, location.name.rpartition("/")[0]
    leftovers = storage.leftovers(folder)
    for child in storage.children(folder) if leftovers else ():
        if child.endswith(LOG_SUFFIX):
            with storage.locked(f"{folder}/{child}"):
                pass
    for name in leftovers:
        storage.delete(name)
