"""What an erasure tells its caller, and the record that it leaves in the store, which names nobody."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from .._core.json import Record, now
from .._core.schema import builtin_schema
from .._store.log import Log, Position
from .._store.store import Store

ERASURES = "erasures"


@dataclass
class ErasureResult:
    """What `erase` did or, in a dry run, would do. A namespace's labels are joined by dots."""

    complete: bool = True
    """Whether `spared`, `failed` and `other_facts` are all empty."""
    threads: dict[str, int] = field(default_factory=dict)
    """By thread that went: how many checkpoints it had. One that was deleted earlier, or is damaged, has 0."""
    namespaces: dict[str, int] = field(default_factory=dict)
    """By namespace that went: how many facts it had."""
    business_keys: int = 0
    """How many business keys lost their values."""
    spared: dict[str, str] = field(default_factory=dict)
    """By thread: why it was left alone, though it was asked for."""
    failed: dict[str, str] = field(default_factory=dict)
    """By thread or file: why nobody can tell whether it is the user's, or why it could not be erased."""
    other_facts: dict[str, list[str]] = field(default_factory=dict)
    """By namespace that was not named: the keys of the facts that these threads wrote. They stay."""
    other_threads: list[str] = field(default_factory=list)
    """Threads that were not asked for, but wrote an erased fact or came out of an erased thread. They stay."""
    notes: list[str] = field(default_factory=list)
    """What was not found, and what gave no sign of whose it is."""
    out_of_reach: list[str] = field(default_factory=list)
    """Where copies may be that no erasure of this store removes."""
    record: str | None = None
    """The name of its record in the store. Keep it with the user's request."""
    sessions: dict[str, int] = field(default_factory=dict)
    """By each of `threads` that was a sound session: how many items it had."""


class ErasureLog(Log[list[Record]]):
    """The record of one erasure. Each has a file of its own, so that branches never conflict over one."""

    schema = builtin_schema("erasure")
    time_fields = ("at",)

    def start(self) -> list[Record]:
        return []

    def fold(self, state: list[Record], record: Record, position: Position) -> None:
        state.append(record)


def write_record(store: Store, result: ErasureResult) -> str:
    """Put an erasure's time and counts on record. Returns the file's name."""
    at = now()
    log = ErasureLog(store, f"{ERASURES}/{at[:10]}-{os.urandom(6).hex()}.jsonl")
    record = {
        "at": at,
        "threads": len(result.threads),
        "checkpoints": sum(result.threads.values()),
        "business_keys": result.business_keys,
        "namespaces": len(result.namespaces),
        "facts": sum(result.namespaces.values()),
        "complete": result.complete,
    }
    _, line = log.pack(record)
    store.storage.write_log(log.name, [line])
    return log.name
