"""Copying a whole store from one back end to another, line for line."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import NoReturn

from .._backends import LOCAL, FileStorage, Stamp, Storage
from .._core.errors import ConflictError, CorruptionError, LeaseError, SchemaError, UsageError
from .._ledger.call_store import CallStore
from .._memory.document import Document
from .._memory.location import DOCUMENTS, DocumentLocation, is_stored_name
from .._store.layout import SNAPSHOT, STORE_FILE, THREADS, local, scaffold
from .._store.lease import lease_holder
from .._store.store import Store
from .._threads.thread import open_thread

Location = str | os.PathLike[str] | Storage
Content = bytes | list[bytes] | None

UNFINISHED = "MOVE-NOT-FINISHED.txt"
"""Stands in a target in place of `store.json`, so that no saver uses a store that lacks part of its ledger."""

_LEFT_BEHIND = re.compile(
    rf"{re.escape(LOCAL)}/(?:locks/.*|\.gitignore|(?!removed/).*(?:\.cache|\.torn|/lease\.json))"
    rf"|(?:.*/)?(?:\.DS_Store|\.gitkeep)|{re.escape(UNFINISHED)}"
)
_NOT_OURS = (".git", "lost+found")


def copy_store(source: Location, target: Location, *, progress: Callable[[Sequence[str]], Iterable[str]] = iter) -> int:
    """Copy a store with its ledger, secrets and documents, and check the copy. Returns how many files were written.

    Stop the source's workers first. The source is only read, and nobody can use the target until the copy is whole.
    Run it again after a kill.

    Args:
        source: A folder, `sqlite:///FILE` or `postgresql://...`.
        target: Another, which is new, or holds only an earlier copy of the source.
        progress: Wraps the list of files, as `tqdm` does.
    """
    old, new = Store(source), Store(target)
    with ExitStack() as stack:
        stack.callback(old.close)
        stack.callback(new.close)
        _check_places(old, new)
        stamps = _stamps(old.storage)
        _check_source(old)
        if new.storage.stamp(UNFINISHED) is None:
            new.check()
        if (lock := new.storage.try_lock("move")) is None:
            raise LeaseError(f"Another move into {new.storage.location} is running. Wait for it to end.")
        stack.callback(lock.release)
        return _copy(old, new, stamps, progress)


def _copy(
    old: Store, new: Store, stamps: dict[str, Stamp | None], progress: Callable[[Sequence[str]], Iterable[str]]
) -> int:
    source, target = old.storage, new.storage
    notice = f"A copy of {source.location} that is not finished. Run the same move again.\n".encode()
    is_open, found = target.stamp(STORE_FILE) is not None, target.read(UNFINISHED)
    if is_open:
        _check_idle(new)
        _check_only_a_copy(old, new, stamps)
    elif found not in (None, notice):
        _refuse(new, "an unfinished copy of another store")
    if not is_open:
        target.write(UNFINISHED, notice)
        for name in _stamps(target).keys() - stamps.keys():
            target.delete(name)
    written = 0
    # A document tells an edit from an unfinished write by whether it is newer than its log, so their order is kept.
    names = sorted(stamps.keys() - {STORE_FILE}, key=lambda name: (_age(source, name), name))
    for name in progress(names):
        if (content := _content(source, name)) is None or content == _content(target, name):
            continue
        if is_open:
            target.write(UNFINISHED, notice)
            target.delete(STORE_FILE)
            is_open = False
        _write(target, name, content)
        written += 1
    _check_idle(old)
    for name, _ in sorted(_stamps(source).items() ^ stamps.items(), key=lambda item: item[0]):
        raise ConflictError(
            f"{source.describe(name)} changed during the move, so something is still using the store. "
            "Stop it, then run the same move again."
        )
    if not is_open:
        _write(target, STORE_FILE, source.read(STORE_FILE) or b"")
        written += 1
    target.delete(UNFINISHED)
    return written


def _check_places(old: Store, new: Store) -> None:
    source, target = old.storage.location, new.storage.location
    if not old.check():
        raise UsageError(f"There is no store at {source}. Check the location.")
    if source == target:
        raise UsageError(f"The source and the target are both {source}. Name another target.")
    if isinstance(old.storage, FileStorage) and target.removeprefix("sqlite:///").startswith(source + os.sep):
        raise UsageError(f"{target} is inside the store, and would be removed with it. Name a place outside.")


def _check_source(store: Store) -> None:
    """Damage and git's conflict markers are mended where the files and their history are."""
    _check_idle(store)
    for thread_id in store.thread_ids():
        open_thread(store, thread_id).read(lambda history: None, whole=True)


def _check_idle(store: Store) -> None:
    storage = store.storage
    for thread_id in {*store.thread_ids(), *storage.children(local(THREADS))}:
        if holder := lease_holder(storage, thread_id):
            _busy(storage, f"the thread {thread_id!r} is leased by {holder}")
    for entry in CallStore(store).entries(only_open=True):
        if entry.status == "running":
            _busy(storage, f"a call of {entry.record['tool']} is running")


def _busy(storage: Storage, cause: str) -> NoReturn:
    raise LeaseError(f"{storage.location} is in use: {cause}. Stop its workers, then run the move again.")


def _check_only_a_copy(old: Store, new: Store, names: Iterable[str]) -> None:
    """A store that was open for use must hold nothing that the source lacks."""
    known, stock = set(names), scaffold()
    for name in _stamps(new.storage):
        here = _content(new.storage, name)
        there = _content(old.storage, name) if name in known else None
        if here in (there, stock.get(name)):
            continue
        is_earlier = there[: len(here)] == here if type(here) is type(there) is list else _follows_a_log(new, name)
        if there is None or not is_earlier:
            _refuse(new, f"{name}, which is not from {old.storage.location}")


def _follows_a_log(store: Store, name: str) -> bool:
    """Whether a document holds nothing of its own, such as a person's edit."""
    folder, _, last = name.rpartition("/")
    with suppress(ConflictError, SchemaError):
        if last == SNAPSHOT and name.startswith(f"{THREADS}/"):
            thread_id = store.thread_id_in(folder)
            return thread_id is not None and open_thread(store, thread_id).snapshot.edited() is None
        if name.startswith(f"{DOCUMENTS}/") and is_stored_name(inner := name.partition("/")[2]):
            return not Document(DocumentLocation.in_store(store, inner), store.scanner).read().is_edited
    return False


def _refuse(store: Store, what: str) -> NoReturn:
    raise ConflictError(f"{store.storage.location} holds {what}. Nothing was changed. Name a new or an empty target.")


def _stamps(storage: Storage) -> dict[str, Stamp | None]:
    return {
        name: storage.stamp(name)
        for name, _ in storage.walk("")
        if name.partition("/")[0] not in _NOT_OURS and not _LEFT_BEHIND.fullmatch(name)
    }


def _age(storage: Storage, name: str) -> float:
    return (name.startswith(f"{DOCUMENTS}/") and storage.modified(name)) or 0


def _content(storage: Storage, name: str) -> Content:
    """A log's torn last line was never acknowledged, so it is no part of this."""
    if name.endswith(".jsonl"):
        return [line for line in storage.read_log(name).lines if line.strip()] or None
    return storage.read(name)


def _write(storage: Storage, name: str, content: bytes | list[bytes]) -> None:
    if isinstance(content, list):
        storage.write_log(name, content)
    else:
        storage.write(name, content)
    if _content(storage, name) != content:
        raise CorruptionError(
            f"{storage.describe(name)} does not read back as it was written. Check the target, then move again."
        )
