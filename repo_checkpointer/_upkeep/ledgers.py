"""Checking a ledger file and its twin under `.local/`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from .._errors import ConflictError, CorruptionError, SchemaError, VersionError
from .._json import Record
from .._ledger.journal import Journal, rank, read_calls
from .._lines import CONFLICT_MARKERS
from .._storage import Storage
from .._store.git import Git
from .._store.layout import KEYS, local
from .._store.store import Store
from .._views.text import count
from .findings import Finding, Remedy, fault, note, torn_tail
from .salvage import Calls, salvage
from .shelves import References
from .values import TagChecker


class LedgerFile(NamedTuple):
    """`calls` has the sound lines. `error` is about the first of the others."""

    name: str
    lines: list[bytes]
    torn: bytes
    calls: Calls
    error: CorruptionError | ConflictError | VersionError | None


def read_ledger(storage: Storage, name: str, thread_id: str | None) -> LedgerFile:
    chunk, where = storage.read_log(name), storage.describe(name)
    calls: Calls = {}
    errors: list[CorruptionError | ConflictError | VersionError] = []
    for number, line in enumerate(chunk.lines, 1):
        try:
            for record in read_calls([line], number, where, thread_id, storage.location):
                calls[line.strip()] = record
        except (CorruptionError, ConflictError, VersionError) as error:
            errors.append(error)
    # Conflicts and newer lines must not be mistaken for damage, and salvaged.
    errors.sort(key=lambda error: isinstance(error, CorruptionError))
    return LedgerFile(name, chunk.lines, chunk.torn, calls, errors[0] if errors else None)


def standing(records: Iterable[Record]) -> dict[str, Record]:
    """The line that counts for each call."""
    return {record["id"]: record for record in sorted(records, key=rank)}


def has_markers(lines: Iterable[bytes]) -> bool:
    return any(line.startswith(CONFLICT_MARKERS[0]) for line in lines)


def key_file(call_id: str) -> str:
    return f"{KEYS}/{call_id}.jsonl"


def key_lock(call_id: str) -> str:
    return f"{KEYS}/{call_id[:2]}"


def journal_of(storage: Storage, name: str) -> Journal:
    """For a ledger's shelf and for appending. The caller holds the ledger's lock."""
    folder, _, file = name.rpartition("/")
    return Journal(storage, folder, file, "", None)


def restore_key(storage: Storage, source: Journal, record: Record) -> None:
    """Write a business key's tracked file from a thread's copy of its call."""
    home = journal_of(storage, key_file(record["id"]))
    with storage.locked(key_lock(record["id"])), home.reading(whole=True):
        home.take_over(record, source)


class LedgerCheck:
    def __init__(self, store: Store, git: Git, name: str, thread_id: str | None) -> None:
        self._store, self._storage, self._git, self._thread_id = store, store.storage, git, thread_id
        # The twin is written first, so read in this order it is never behind.
        self.tracked = read_ledger(store.storage, name, thread_id)
        self.twin = read_ledger(store.storage, local(name), thread_id)
        self.is_sound = not (self.tracked.error or self.twin.error)

    def refer(self, references: References) -> None:
        references.add(self.tracked.calls.values())
        references.add(self.twin.calls.values(), tracked=False)

    def lines(self, checkpoints: Collection[str] = ()) -> Iterator[Finding]:
        """`checkpoints` are the thread's on this branch. Their calls belong in the tracked file."""
        for file, other in ((self.tracked, self.twin), (self.twin, self.tracked)):
            if isinstance(file.error, CorruptionError):
                committed = self._git.read(self.tracked.name, ["HEAD"])[0] or b""
                witnesses = [*other.calls, *committed.splitlines()]
                yield fault("ledger", file.error, salvage(self._store, file.name, file.lines, witnesses))
            elif file.error:
                yield fault("conflict" if isinstance(file.error, ConflictError) else "version", file.error)
            elif file.torn:
                yield torn_tail(self._store, file.name, file.lines)
        if self.is_sound and not self.tracked.torn:
            yield from self._behind(checkpoints)

    def values(self, tags: TagChecker) -> Iterator[Finding]:
        """Once the artifacts are known to be sound."""
        journal = journal_of(self._storage, self.tracked.name)
        for record in standing(self.tracked.calls.values()).values():
            where = f"{journal.shelf.where}, call {record['id'][:12]}"
            try:
                whole = journal.whole(record)
                for name in whole.keys() & {"args", "result", "error", "business_key", "tool_call_id"}:
                    tags.check(whole[name], where, (name,))
            except (CorruptionError, SchemaError) as error:
                yield fault("ledger", f"{error}\nRestore the file from git.")
                continue
            name = key_file(record["id"])
            if self._thread_id is None and name != self.tracked.name:
                yield fault("ledger", f"{where}: it belongs in {name}. Give the file its name back.")
            elif self._thread_id is not None and "business_key" in record and self._storage.stamp(name) is None:
                # A call's start reaches its thread first. A crash here before keys/ had it means that it never ran.
                is_crash = record["event"] == 1 and record["id"] in {r["id"] for r in self.twin.calls.values()}
                yield (note if is_crash else fault)(
                    "ledger",
                    f"{self._storage.describe(name)} is missing, so another thread could repeat {record['tool']}. "
                    "Commit it where the thread ran, or write it again with: "
                    + journal.shelf.command("repair", self._thread_id),
                    Remedy(
                        f"Write {name} from the thread's ledger.", partial(restore_key, self._storage, journal, record)
                    ),
                )

    def _behind(self, checkpoints: Collection[str]) -> Iterator[Finding]:
        known = standing(self.tracked.calls.values())
        newer = {
            line: record
            for line, record in self.twin.calls.items()
            if line not in self.tracked.calls
            and (
                rank(record) > rank(known[record["id"]])
                if record["id"] in known
                else record.get("checkpoint") in checkpoints
            )
        }
        if newer:
            name, calls = self.tracked.name, count(len({record["id"] for record in newer.values()}), "call")
            yield note(
                "ledger",
                f"{self._storage.describe(name)} is behind on {calls}. This machine remembers; a clone would not.",
                Remedy(
                    f"Bring {name} up to date on {calls}.",
                    partial(self._storage.write_log, name, [*self.tracked.calls, *newer]),
                ),
            )
