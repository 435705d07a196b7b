"""Checking a whole store. It takes no lock and writes nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from .._errors import CorruptionError, RepoCheckpointerError, StorageError, VersionError
from .._ledger.book import Book
from .._memory.check import check_documents
from .._storage import LOCAL, Storage
from .._store.git import Git
from .._store.layout import (
    ARTIFACTS,
    KEYS,
    LEDGER,
    LOG,
    SCHEMAS,
    SECRETS,
    SNAPSHOT,
    THREADS,
    local,
    scaffold,
    thread_folder,
)
from .._store.store import Store
from .findings import Finding, Remedy, Track, fault, is_abandoned, leftover, note
from .ledgers import LedgerCheck, key_file, key_lock
from .shelves import References
from .threads import check_thread
from .values import TagChecker

_TRIES = 3


class Part(NamedTuple):
    """What is checked, and mended, in one go."""

    check: Callable[[], list[Finding]]
    locks: tuple[str, ...] = ()
    folder: str | None = None
    """Of a thread."""


def verify(store: Store, thread_id: str | None = None, *, track: Track = iter) -> Iterator[Finding]:
    """Everything that is wrong or untidy in a store, or in one thread of it."""
    for part in parts(store, thread_id, track):
        # A prune or a checkout half way through a check looks like damage.
        for _ in range(_TRIES):
            before = _stamps(store.storage, part.folder)
            found = part.check()
            if not any(finding.is_fault for finding in found) or _stamps(store.storage, part.folder) == before:
                break
        yield from found


def parts(store: Store, thread_id: str | None, track: Track) -> Iterator[Part]:
    storage, git, tags = store.storage, Git(store.storage), TagChecker()

    def thread(folder: str, known_id: str | None = None) -> Part:
        return Part(partial(check_thread, store, git, tags, folder, known_id), (folder, f"{folder}/calls"), folder)

    try:
        if not store.check():
            return
        names = {*storage.children(THREADS), *storage.children(local(THREADS))} if thread_id is None else ()
    except (CorruptionError, VersionError) as error:
        yield Part(partial(list, [fault("version" if isinstance(error, VersionError) else "store", error)]))
        return
    if thread_id is not None:
        yield thread(thread_folder(thread_id), thread_id)
        return
    yield Part(partial(_reported, partial(_check_top, store)))
    yield Part(partial(_reported, lambda: (fault("document", message) for message in check_documents(store))))
    for name in track(sorted(name for name in names if not name.startswith("."))):
        yield thread(f"{THREADS}/{name}")
    keys = _Keys(store, git, tags)
    try:
        key_ids = Book(store).key_ids()
    except (CorruptionError, StorageError) as error:
        yield Part(partial(list, [fault("store", error)]))
        return
    for call_id in key_ids:
        yield Part(partial(_reported, partial(keys.check, call_id)), (key_lock(call_id),))
    yield Part(partial(_reported, keys.check_unused))


def _reported(check: Callable[[], Iterator[Finding]]) -> list[Finding]:
    """A link or an unreadable file ends the check of its own part only."""
    found = []
    try:
        for finding in check():
            found.append(finding)
    except (CorruptionError, StorageError) as error:
        found.append(fault("store", error))
    return found


def _check_top(store: Store) -> Iterator[Finding]:
    storage = store.storage
    for name, data in scaffold().items():
        if storage.stamp(name) is None:
            remedy = Remedy(f"Write {name}.", partial(_write, storage, name, data))
            yield note("scaffold", f"{storage.describe(name)} is missing.", remedy)
    for name in set(storage.children("")) - {KEYS}:
        storage.stamp(name)  # It refuses a link.
    sum(1 for _ in storage.walk(SCHEMAS))
    shelves = (f"{KEYS}/{ARTIFACTS}", local(f"{KEYS}/{ARTIFACTS}"), local(f"{KEYS}/{SECRETS}"))
    for folder in ("", SCHEMAS, LOCAL, local("deleted"), KEYS, local(KEYS), *shelves):
        yield from (leftover(storage, name) for name in storage.leftovers(folder) if is_abandoned(storage, name))


def _write(storage: Storage, name: str, data: bytes) -> None:
    storage.write(name, data)


class _Keys:
    """The files in `keys/` share one folder of artifacts."""

    def __init__(self, store: Store, git: Git, tags: TagChecker) -> None:
        self._store, self._git, self._tags = store, git, tags
        self._all = References(store, git, KEYS)
        self._unread: set[str] = set()

    def check(self, call_id: str) -> Iterator[Finding]:
        self._unread.add(call_id)
        ledger = LedgerCheck(self._store, self._git, key_file(call_id), None)
        if ledger.is_sound:
            self._unread.remove(call_id)
        yield from ledger.lines()
        ledger.refer(self._all)
        ledger.refer(own := References(self._store, self._git, KEYS))
        yield from (missing := list(own.missing()))
        if not any(finding.is_fault for finding in missing):
            yield from ledger.values(self._tags)

    def check_unused(self) -> Iterator[Finding]:
        for name in () if self._unread else self._all.unused():
            if is_abandoned(self._store.storage, name):
                yield self._all.orphan(name)


def _stamps(storage: Storage, folder: str | None) -> object:
    try:
        return folder and [storage.stamp(f"{folder}/{name}") for name in (LOG, SNAPSHOT, LEDGER)]
    except RepoCheckpointerError:
        return None  # The check reports it.
