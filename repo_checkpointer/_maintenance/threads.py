"""The kind for `threads/`: a folder for each thread, with its log, its snapshot, its ledger and their artifacts."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from .._core.errors import CorruptionError
from .._core.json import BAD_JSON, loads
from .._store.attachments import ARTIFACT_NAME
from .._store.layout import ARTIFACTS, LEDGER, LOG, SNAPSHOT, THREADS, ledger_lock, local, thread_folder
from .._store.lease import lease_holder
from .._store.store import Store
from .._threads.owners import DELETED
from .._threads.thread import Thread, open_thread
from .base import Inspection, Kind, Part
from .conflicts import Keep, Merged
from .findings import Finding
from .merge_threads import ThreadMerge
from .survey import NOT_OURS
from .thread_check import ThreadCheck

_FILES = (LOG, SNAPSHOT, LEDGER)
_OWN_NAME = re.compile(
    rf"{THREADS}/[^./][^/]*/(?:{'|'.join(map(re.escape, _FILES))}|{ARTIFACTS}/(?:{ARTIFACT_NAME.pattern}))"
)


class ThreadKind(Kind):
    """Each thread is one part. `ThreadCheck` checks it, and `ThreadMerge` resolves its conflicts."""

    def owns(self, name: str) -> bool:
        return bool(_OWN_NAME.fullmatch(name))

    def parts(self, inspection: Inspection) -> Iterator[Part]:
        storage = inspection.store.storage
        # A thread that a checkout took away still has its calls and secrets under .local/.
        local_names = set(storage.children(local(THREADS)))
        names = local_names.union(storage.children(THREADS)).difference(NOT_OURS)
        for name in inspection.track(sorted(name for name in names if not name.startswith("."))):
            folder = f"{THREADS}/{name}"
            if name in local_names or not _is_loose_file(inspection, folder):
                yield _part(inspection, folder, None)

    def parts_of_thread(self, inspection: Inspection, thread_id: str) -> list[Part]:
        return [_part(inspection, thread_folder(thread_id), thread_id)]

    def shared_folders(self) -> list[str]:
        return [DELETED]

    def merge_thread(self, store: Store, merged: Merged, thread_id: str, keep: Keep) -> None:
        thread = open_thread(store, thread_id)
        with thread.locked(refresh=False):
            ThreadMerge(thread, merged).run(keep)

    def activity(self, store: Store) -> str | None:
        for thread_id in {*store.thread_ids(with_sessions=True), *store.storage.children(local(THREADS))}:
            holder = lease_holder(store.storage, thread_id)
            if holder:
                return f"the thread {thread_id!r} is leased by {holder}"
        return None

    def check_sound(self, store: Store) -> None:
        for thread_id in store.thread_ids():
            open_thread(store, thread_id).read(lambda history: None, whole=True)

    def is_derived(self, store: Store, name: str) -> bool:
        """A snapshot is, unless a person has edited it."""
        folder, _, file = name.rpartition("/")
        if file != SNAPSHOT:
            return False
        thread_id = store.thread_id_in(folder)
        return thread_id is not None and open_thread(store, thread_id).snapshot.edited() is None


def _is_loose_file(inspection: Inspection, name: str) -> bool:
    """Whether a name in `threads/` is a file, and so no thread's. It is then reported as unknown."""
    try:
        return inspection.survey.is_file(name)
    except (CorruptionError, OSError):
        return False  # The thread's check reports it.


def _part(inspection: Inspection, folder: str, thread_id: str | None) -> Part:
    locks = (folder, ledger_lock(folder))
    return Part(
        partial(_check, inspection, folder, thread_id),
        locks,
        watched=(*(f"{folder}/{name}" for name in _FILES), local(f"{folder}/{LEDGER}")),
        renew_caches=partial(_renew_caches, inspection.store, folder),
    )


def _check(inspection: Inspection, folder: str, thread_id: str | None) -> list[Finding]:
    """All the findings of one folder, each marked with its thread if that can be told."""
    links = inspection.survey.look_through(folder)

    def check() -> Iterator[Finding]:
        nonlocal thread_id
        yield from links
        for _ in inspection.store.storage.walk(local(folder)):
            pass  # It refuses links.
        if thread_id is None:
            thread_id = identify(inspection.store, folder)
        for finding in ThreadCheck(inspection, folder, thread_id).run():
            # Nothing is mended beside a link, which may stand for any of the thread's files.
            yield dataclasses.replace(finding, remedy=None) if links else finding

    # A part of its own, so that the fault which ends a check is marked too.
    found = Part(check, where=inspection.store.storage.describe(f"{folder}/{LOG}")).findings()
    return [dataclasses.replace(finding, thread_id=thread_id) for finding in found]


def identify(store: Store, folder: str) -> str | None:
    """A folder's thread, by whichever of its files still says so."""
    name = folder.rpartition("/")[2]
    if thread_folder(name) == folder:
        return name
    for file in (f"{folder}/{LOG}", f"{folder}/{LEDGER}", local(f"{folder}/{LEDGER}"), f"{folder}/{SNAPSHOT}"):
        data = store.storage.first_line(file) if file.endswith(".jsonl") else store.storage.read(file)
        with suppress(AttributeError, KeyError, TypeError, *BAD_JSON):
            thread_id = loads(data or b"")["thread_id"]
            if thread_folder(thread_id) == folder:
                return str(thread_id)
    return store.thread_id_in(folder)


def _renew_caches(store: Store, folder: str) -> None:
    """A cache is checked against its log only by size and sums, so one that is wrong inside would stay wrong."""
    storage = store.storage
    caches = [name for name in storage.children(local(folder)) if name.endswith(".cache")]
    if not caches:
        return
    with storage.locked(folder), storage.locked(ledger_lock(folder)):
        for name in caches:
            storage.delete(local(f"{folder}/{name}"))
        thread_id = identify(store, folder)
        if thread_id is not None:
            log = Thread(store, thread_id).log
            log.refresh(whole=True)
            if log.cache_is_due(closing=True):
                log.write_cache()
