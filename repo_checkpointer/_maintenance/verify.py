"""Checking a whole store. It takes no lock and writes nothing."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from .._backends import LOCAL, Storage
from .._core.errors import CorruptionError, RepoCheckpointerError, StorageError, VersionError
from .._ledger.call_log import CallLog
from .._ledger.call_store import CallStore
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
from .._threads.thread import Thread
from .attachments import References
from .calls import LedgerCheck, key_file
from .documents import check_documents
from .findings import ACCEPT_LOSS, DISCARD_EDIT, Finding, Remedy, Track, fault, is_abandoned, leftover, note
from .threads import check_thread, identify
from .values import TagChecker

_TRIES = 3

# Each pass mends one layer: the header, the lines, the artifacts, the values, the snapshot.
_MOST_PASSES = 12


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
        key_ids = CallStore(store).key_ids()
    except (CorruptionError, StorageError) as error:
        yield Part(partial(list, [fault("store", error)]))
        return
    for call_id in key_ids:
        yield Part(partial(_reported, partial(keys.check, call_id)), (CallLog.of_key(store, call_id).lock_name,))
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


class RepairStep(NamedTuple):
    thread_id: str | None
    plan: str
    kept: str | None = None
    """Where a copy of what was removed is."""


@dataclass
class Repairs:
    steps: list[RepairStep] = field(default_factory=list)
    """What was done or, in a dry run, would be done first."""
    left: list[Finding] = field(default_factory=list)
    """The faults that need a person, a merge or another option."""


def repair(
    store: Store,
    thread_id: str | None = None,
    *,
    discard_edit: bool = False,
    accept_loss: bool = False,
    dry_run: bool = False,
    track: Track = iter,
) -> Repairs:
    """Mend a store or one thread. It is safe beside a running graph, and a kill half way loses nothing."""
    flags = [None, *([DISCARD_EDIT] if discard_edit else ()), *([ACCEPT_LOSS] if accept_loss else ())]
    done = Repairs()
    for part in parts(store, thread_id, track):
        found = part.check()
        if dry_run:
            done.steps += (RepairStep(f.thread_id, remedy.plan) for f in found if (remedy := _chosen(f, flags)))
            done.left += (f for f in found if f.is_fault and not _chosen(f, flags))
            continue
        if any(_chosen(finding, flags) for finding in found):
            found = _mend(store, part, flags, done.steps)
        done.left += (faults := [finding for finding in found if finding.is_fault])
        if part.folder and not faults:
            _rebuild_caches(store, part, part.folder)
    return done


def _chosen(finding: Finding, flags: Collection[str | None]) -> Remedy | None:
    remedies = (finding.remedy.instead, finding.remedy) if finding.remedy else ()
    return next((remedy for remedy in remedies if remedy and remedy.flag in flags), None)


def _locked(store: Store, part: Part) -> ExitStack:
    with ExitStack() as stack:
        for name in part.locks:
            stack.enter_context(store.storage.locked(name))
        return stack.pop_all()


def _mend(store: Store, part: Part, flags: Collection[str | None], steps: list[RepairStep]) -> list[Finding]:
    with _locked(store, part):
        for _ in range(_MOST_PASSES):
            found = part.check()
            if not (due := [(f.thread_id, remedy) for f in found if (remedy := _chosen(f, flags))]):
                return found
            for thread_id, remedy in due:
                steps.append(RepairStep(thread_id, remedy.plan, remedy.apply()))
        return part.check()


def _rebuild_caches(store: Store, part: Part, folder: str) -> None:
    """A cache is checked against its log only by size and sums, so one that is wrong inside would stay wrong."""
    storage = store.storage
    if not (caches := [name for name in storage.children(local(folder)) if name.endswith(".cache")]):
        return
    with _locked(store, part):
        for name in caches:
            storage.delete(local(f"{folder}/{name}"))
        if (thread_id := identify(store, folder)) is not None:
            log = Thread(store, thread_id).log
            log.refresh(whole=True)
            if log.cache_is_due(closing=True):
                log.write_cache()
