"""`copy_store`, which `move` runs: copying a whole store from one back end to another, line for line.

It copies every file, known or not. What it must know about them, it asks the kinds in `_maintenance/kinds.py`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack
from typing import TypeAlias

from .._backends import LOCAL, FileStorage, Stamp, Storage
from .._core.errors import ConflictError, CorruptionError, LeaseError, SchemaError, UsageError
from .._maintenance.kinds import KINDS, kind_of
from .._maintenance.store_files import UNFINISHED_MOVE
from .._maintenance.survey import NOT_OURS, PLACEHOLDER
from .._store.layout import STORE_FILE, scaffold
from .._store.store import Store

Location = str | os.PathLike[str] | Storage
_Content: TypeAlias = bytes | list[bytes]
"""A document's bytes, or a log's lines."""
_Stamps: TypeAlias = dict[str, Stamp | None]

# Locks, caches and torn ends mean something only where they were made.
_LEFT_BEHIND = re.compile(
    rf"{re.escape(LOCAL)}/(?:locks/.*|\.gitignore|(?!removed/).*(?:\.cache|\.torn))"
    rf"|(?:.*/)?{re.escape(PLACEHOLDER)}|{re.escape(UNFINISHED_MOVE)}"
)


def copy_store(source: Location, target: Location, *, progress: Callable[[Sequence[str]], Iterable[str]] = iter) -> int:
    """Copy a store with its ledger, secrets and documents, and check the copy. Returns how many files were written.

    Stop the source's workers first. The source is only read, and nobody can use the target until the copy is whole.
    Run it again after a kill.

        copy_store(".checkpoints", "sqlite:///checkpoints.db")

    Args:
        source: A folder, `sqlite:///FILE` or `postgresql://...`.
        target: Another, which is new, or holds only an earlier copy of the source.
        progress: Wraps the list of files, as `tqdm` does.

    Raises:
        UsageError: There is no store at `source`, or `target` is no place for one.
        LeaseError: A thread is leased, a call is running, or another copy into `target` is under way.
        ConflictError: The source has git's conflict markers or changed meanwhile, or the target holds something else.
        CorruptionError: The source is damaged, or the copy does not read back.
    """
    old, new = Store(source), Store(target)
    with ExitStack() as stack:
        stack.callback(old.close)
        stack.callback(new.close)
        _check_locations(old, new)
        stamps = _stamps(old.storage)
        _check_idle(old)
        for kind in KINDS:
            kind.check_sound(old)
        if new.storage.stamp(UNFINISHED_MOVE) is None:
            new.check()
        lock = new.storage.try_lock("move")
        if lock is None:
            where = new.storage.location
            raise LeaseError(f"Another move into {where} is running.", where=where, fix="Wait for it to end.")
        stack.callback(lock.release)
        return _copy(old, new, stamps, progress)


def _copy(old: Store, new: Store, stamps: _Stamps, progress: Callable[[Sequence[str]], Iterable[str]]) -> int:
    """Write what the target lacks. It has no `store.json` from the first write to the last."""
    source, target = old.storage, new.storage
    notice = f"A copy of {source.location} that is not finished. Run the same move again.\n".encode()
    is_usable = target.stamp(STORE_FILE) is not None
    spent = set()
    if is_usable:
        _check_idle(new)
        present = _stamps(target).keys()
        spent = {name for name in present if any(kind.is_spent(new, name) for kind in KINDS)}
        _check_only_a_copy(old, new, stamps, [name for name in present if name not in spent])
    elif target.read(UNFINISHED_MOVE) not in (None, notice):
        raise _occupied(new, "an unfinished copy of another store")
    else:
        target.write(UNFINISHED_MOVE, notice)
        for name in _stamps(target).keys() - stamps.keys():
            target.delete(name)
    written = 0
    names = sorted((stamps.keys() | spent) - {STORE_FILE}, key=lambda name: (_copy_order(old, name), name))
    for name in progress(names):
        content = _content(source, name)
        if (content is None and name not in spent) or content == _content(target, name):
            continue
        if is_usable:
            target.write(UNFINISHED_MOVE, notice)
            target.delete(STORE_FILE)
            is_usable = False
        _write(target, name, content)
        written += 1
    _check_idle(old)
    _check_unchanged(source, stamps)
    if not is_usable:
        _write(target, STORE_FILE, source.read(STORE_FILE) or b"")
        written += 1
    target.delete(UNFINISHED_MOVE)
    return written


def _check_locations(old: Store, new: Store) -> None:
    source, target = old.storage.location, new.storage.location
    if not old.check():
        raise UsageError(f"There is no store at {source}.", where=source, fix="Check the location.")
    if source == target:
        raise UsageError(f"The source and the target are both {source}.", where=target, fix="Name another target.")
    if isinstance(old.storage, FileStorage) and target.removeprefix("sqlite:///").startswith(source + os.sep):
        cause = f"{target} is inside the store, and would be removed with it."
        raise UsageError(cause, where=target, fix="Name a place outside.")


def _check_idle(store: Store) -> None:
    where = store.storage.location
    for kind in KINDS:
        activity = kind.activity(store)
        if activity:
            fix = "Stop its workers, then run the move again."
            raise LeaseError(f"{where} is in use: {activity}.", where=where, fix=fix)


def _check_unchanged(source: Storage, before: _Stamps) -> None:
    changed = [name for name, _ in _stamps(source).items() ^ before.items()]
    if changed:
        where = source.describe(min(changed))
        raise ConflictError(
            f"{where} changed during the move, so something is still using the store.",
            where=where,
            fix="Stop it, then run the same move again.",
        )


def _check_only_a_copy(old: Store, new: Store, source_names: Collection[str], names: Iterable[str]) -> None:
    """Refuse a target that was open for use, if one of these files holds anything that the source lacks."""
    stock = scaffold()
    for name in names:
        here = _content(new.storage, name)
        there = _content(old.storage, name) if name in source_names else None
        if here in (there, stock.get(name)):
            continue
        if isinstance(here, list) and isinstance(there, list):
            is_earlier = there[: len(here)] == here
        else:
            is_earlier = there is not None and _is_derived(new, name)
        if not is_earlier:
            raise _occupied(new, f"{name}, which is not from {old.storage.location}")


def _is_derived(store: Store, name: str) -> bool:
    """Whether a file holds nothing of its own, such as a person's edit."""
    kind = kind_of(name)
    try:
        return kind is not None and kind.is_derived(store, name)
    except (ConflictError, SchemaError):
        return False


def _copy_order(store: Store, name: str) -> float:
    kind = kind_of(name)
    return kind.copy_order(store, name) if kind else 0


def _occupied(target: Store, what: str) -> ConflictError:
    where = target.storage.location
    return ConflictError(
        f"{where} holds {what}. Nothing was changed.", where=where, fix="Name a new or an empty target."
    )


def _stamps(storage: Storage) -> _Stamps:
    """The stamp of each file that is to be copied."""
    return {
        name: storage.stamp(name)
        for name, _ in storage.walk("")
        if name.partition("/")[0] not in NOT_OURS and not _LEFT_BEHIND.fullmatch(name)
    }


def _content(storage: Storage, name: str) -> _Content | None:
    """What is copied of a file. A log's torn last line was never acknowledged, so it is no part of that."""
    if name.endswith(".jsonl"):
        return [line for line in storage.read_log(name).lines if line.strip()] or None
    return storage.read(name)


def _write(storage: Storage, name: str, content: _Content | None) -> None:
    """Write or delete a file, and read it back."""
    if content is None:
        storage.delete(name)
    elif isinstance(content, list):
        storage.write_log(name, content)
    else:
        storage.write(name, content)
    if _content(storage, name) != content:
        where = storage.describe(name)
        cause = f"{where} does not read back as it was written."
        raise CorruptionError(cause, where=where, fix="Check the target, then move again.")
