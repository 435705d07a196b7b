"""What a check finds, and the ways of mending that every kind shares. No remedy removes a line without a copy."""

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
_ABANDONED_AFTER_SECONDS = 60.0


class Remedy(NamedTuple):
    """What `repair` can do about a finding."""

    plan: str
    apply: Callable[[], str | None]
    """Runs under the locks that the finding was made under. Returns where it kept what it removed."""
    flag: str | None = None
    """The option that a person must give for it."""
    instead: Remedy | None = None
    """Takes its place when that one's option is given."""


@dataclass(frozen=True)
class Finding:
    """One thing that `verify` reports. A fault is damage. Anything else is a note, such as what a crash leaves."""

    kind: str
    """What it is about, in one word: `log`, `chain`, `ledger`, `artifact`, `snapshot`, `mismatch`, `edit`, `conflict`,
    `secret`, `session`, `document`, `store`, `version` or `unknown`. What a crash leaves is `torn`, `leftover`,
    `orphan`, `empty` or `scaffold`."""
    message: str
    is_fault: bool
    thread_id: str | None = None
    remedy: Remedy | None = field(default=None, compare=False, repr=False)


def fault(kind: str, message: str | Exception, remedy: Remedy | None = None) -> Finding:
    """A finding that makes `verify` exit with 1."""
    return Finding(kind, str(message), True, remedy=remedy)


def note(kind: str, message: str, remedy: Remedy | None = None) -> Finding:
    """A finding that leaves `verify` content."""
    return Finding(kind, message, False, remedy=remedy)


def has_fault(findings: Iterable[Finding]) -> bool:
    return any(finding.is_fault for finding in findings)


def keep_copy(store: Store, name: str) -> str | None:
    """Set a copy of a document or a log aside. Returns where it is, or `None` if there was nothing to keep."""
    if name.endswith(".jsonl"):
        chunk = store.storage.read_log(name)
        data: bytes | None = b"".join(line + b"\n" for line in chunk.lines) + chunk.torn
    else:
        data = store.storage.read(name)
    return store.set_aside(name.replace(f"{LOCAL}/", "local/", 1), data) if data else None


def remove(store: Store, name: str) -> str | None:
    """Delete a file. Returns where its copy is kept."""
    kept = keep_copy(store, name)
    store.storage.delete(name)
    return kept


def replace_log(store: Store, name: str, lines: Collection[bytes]) -> str | None:
    """Give a log other lines, or delete it if there are none. Returns where the old one is kept."""
    kept = keep_copy(store, name)
    if lines:
        store.storage.write_log(name, lines)
    else:
        store.storage.delete(name)
    return kept


def torn_tail(store: Store, name: str, lines: list[bytes]) -> Finding:
    """The note for a log whose whole `lines` are followed by one that a crash cut short."""
    where = f"{store.storage.describe(name)}, line {len(lines) + 1}"
    return note(
        "torn",
        f"{where} is cut short: a save that was never acknowledged. Readers skip it.",
        Remedy(f"Remove the torn last line of {name}.", partial(replace_log, store, name, lines)),
    )


def leftover(storage: Storage, name: str) -> Finding:
    """The note for a temp file."""
    return note(
        "leftover",
        f"{storage.describe(name)} is left from a write or a deletion that did not finish.",
        Remedy(f"Remove {name}.", partial(storage.delete, name)),
    )


def is_abandoned(storage: Storage, name: str) -> bool:
    """Whether a file is too old to be part of a save that is under way. It is for folders that no one lock covers."""
    written = storage.modified(name)
    return written is not None and time.time() - written > _ABANDONED_AFTER_SECONDS
