"""What a check finds, and what can be done about it."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from .._backends import LOCAL, Storage
from .._store.store import Store

Track = Callable[[Sequence[str]], Iterable[str]]
"""Goes through the threads of a long job, and may show progress."""

DISCARD_EDIT = "--discard-edit"
ACCEPT_LOSS = "--accept-loss"
_ABANDONED_AFTER = 60.0


class Remedy(NamedTuple):
    """`apply` runs under the locks that its finding was made under, and returns where it kept what it removed."""

    plan: str
    apply: Callable[[], str | None]
    flag: str | None = None
    """The option that a person must give for it."""
    instead: Remedy | None = None
    """Takes its place when that one's option is given."""


@dataclass(frozen=True)
class Finding:
    """A fault is damage. Anything else is a note, such as what a crash leaves behind."""

    kind: str
    message: str
    is_fault: bool
    thread_id: str | None = None
    remedy: Remedy | None = field(default=None, compare=False, repr=False)


def fault(kind: str, message: object, remedy: Remedy | None = None) -> Finding:
    return Finding(kind, str(message), True, remedy=remedy)


def note(kind: str, message: object, remedy: Remedy | None = None) -> Finding:
    return Finding(kind, str(message), False, remedy=remedy)


def keep_copy(store: Store, name: str) -> str | None:
    """Set a copy of a document or a log aside."""
    if name.endswith(".jsonl"):
        chunk = store.storage.read_log(name)
        data: bytes | None = b"".join(line + b"\n" for line in chunk.lines) + chunk.torn
    else:
        data = store.storage.read(name)
    return store.set_aside(name.replace(f"{LOCAL}/", "local/", 1), data) if data else None


def remove(store: Store, name: str) -> str | None:
    kept = keep_copy(store, name)
    store.storage.delete(name)
    return kept


def replace_log(store: Store, name: str, lines: Collection[bytes]) -> str | None:
    kept = keep_copy(store, name)
    if lines:
        store.storage.write_log(name, lines)
    else:
        store.storage.delete(name)
    return kept


def torn_tail(store: Store, name: str, lines: list[bytes]) -> Finding:
    where = f"{store.storage.describe(name)}, line {len(lines) + 1}"
    return note(
        "torn",
        f"{where} is cut short: a save that was never acknowledged. Readers skip it.",
        Remedy(f"Remove the torn last line of {name}.", partial(replace_log, store, name, lines)),
    )


def leftover(storage: Storage, name: str) -> Finding:
    return note(
        "leftover",
        f"{storage.describe(name)} is left from a write or a deletion that did not finish.",
        Remedy(f"Remove {name}.", partial(storage.delete, name)),
    )


def is_abandoned(storage: Storage, name: str) -> bool:
    """For places that no one lock covers: a young file there may be part of a save that is under way."""
    written = storage.modified(name)
    return written is not None and time.time() - written > _ABANDONED_AFTER
