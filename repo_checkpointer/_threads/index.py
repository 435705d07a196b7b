"""The index: where each thread stood when its files had certain stamps, so that a listing need not read them all.

It is a disposable cache under `.local/`. An entry is found by a hash of those stamps, so one that is out of date is
simply never found. A saver adds a part now and then, and a listing joins the parts and drops what is out of date.
"""

from __future__ import annotations

import logging
import os
from typing import NamedTuple, TypeAlias

from .._backends import Stamp
from .._core.errors import StorageError
from .._core.json import Json, Record, digest, dumps_sorted
from .._store.cache import read_cache, write_cache
from .._store.layout import THREADS, local
from .._store.store import Store

_FOLDER = local("index")
_FEW_THREADS = 64
"""So many are quickly read without an index."""
_ENTRIES_IN_A_PART = 512
_FEW_PARTS = 8
_MOST_PARTS = 256
"""Savers add no more, since nobody seems to list this store."""

_logger = logging.getLogger("repo_checkpointer")


class Standing(NamedTuple):
    """Where a thread stands that has no hand edit and no open call. In a part it is a list."""

    status: str
    next: list[str]
    step: int | None
    checkpoint: str | None
    updated_at: str | None
    summary: Record | None
    """What only its whole log tells, if someone has read that."""


Entries: TypeAlias = dict[str, tuple[str, Standing]]
"""By a thread's folder: its key, and where it stands."""


def index_key(
    folder: str,
    log: Stamp | None,
    snapshot: Stamp | None,
    ledger: Stamp | None = None,
    twin: Stamp | None = None,
    others: dict[str, Stamp] | None = None,
) -> str:
    """The key of a thread whose files have these stamps. `others` has those of all else in its folder, by name."""
    return digest(dumps_sorted((folder, log, snapshot, ledger, twin, others)), 24)


class ThreadIndex:
    """A store's index. It takes no lock: a race costs entries, which the next listing works out again."""

    def __init__(self, store: Store) -> None:
        self._storage = store.storage
        self._noted: Entries = {}
        """Those that wait for the next part."""

    # For a saver.

    def note(self, folder: str, key: str, standing: Standing) -> None:
        self._noted[folder] = key, standing

    def add_part_if_due(self, *, closing: bool = False) -> None:
        if len(self._noted) >= (_FEW_THREADS if closing else _ENTRIES_IN_A_PART):
            noted, self._noted = self._noted, {}
            self._write(noted.copy(), replaced=[])

    # For a listing.

    def read(self) -> tuple[dict[str, Json], list[str]]:
        """All entries, and the names of the parts that have them."""
        parts = self._parts()
        entries: dict[str, Json] = {}
        for name in parts:
            entries |= read_cache(self._storage, name) or {}
        return entries, parts

    def renew_if_due(self, entries: Entries, known: dict[str, Json], parts: list[str]) -> None:
        """Put the entries that hold now in the place of those that were read, if that is worth it."""
        current = dict(entries.values())
        changed = sum(known.get(key) != list(standing) for key, standing in current.items())
        if changed + len(known.keys() - current.keys()) >= _FEW_THREADS or len(parts) > _FEW_PARTS:
            self._write(entries, replaced=parts)

    def _parts(self) -> list[str]:
        return [f"{_FOLDER}/{name}" for name in self._storage.children(_FOLDER) if name.endswith(".cache")]

    def _write(self, entries: Entries, replaced: list[str]) -> None:
        try:
            if replaced or len(self._parts()) < _MOST_PARTS:
                part = f"{_FOLDER}/{os.urandom(8).hex()}.cache"
                entries = self._without_deleted(entries)
                write_cache(self._storage, part, dict(entries.values()))
                # An erasure removes its threads and then the index, so either it or this look takes the part away.
                if len(self._without_deleted(entries)) < len(entries):
                    self._storage.delete(part)
            for name in replaced:
                self._storage.delete(name)
        except StorageError as error:
            # The store may be read-only for this user. Only speed depends on the index.
            _logger.info("The index of threads was not written: %s", error)

    def _without_deleted(self, entries: Entries) -> Entries:
        """A summary has its thread's metadata, which must not come back once that is erased."""
        if not any(standing.summary for _, standing in entries.values()):
            return entries
        folders = {f"{THREADS}/{name}" for name in self._storage.children(THREADS)}
        return {folder: entry for folder, entry in entries.items() if folder in folders}
