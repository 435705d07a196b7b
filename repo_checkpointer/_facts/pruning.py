"""Removing old versions of facts, with the artifacts, secrets and traces that only they had."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from .._core.errors import RepoCheckpointerError
from .._core.json import Record, dumps, now
from .._store.attachments import unused_attachments
from .._store.git import Git
from .._store.layout import VECTORS, local
from .log import Fact
from .namespace import Namespace


def prune_all(
    namespaces: Iterable[Namespace], git: Git, keep: int, before: datetime | None, *, dry_run: bool = False
) -> tuple[int, list[RepoCheckpointerError]]:
    """Keep each fact's last versions, and those from `before` on.

    Returns how many went, or would, and the error of each namespace that could not be pruned.
    """
    removed, errors = 0, []
    for namespace in namespaces:
        try:
            removed += _prune(namespace, git, keep, before, dry_run)
        except RepoCheckpointerError as error:
            errors.append(error)
    return removed, errors


def _prune(namespace: Namespace, git: Git, keep: int, before: datetime | None, dry_run: bool) -> int:
    log = namespace.log
    if dry_run:
        records = namespace.read(lambda: log.records() + _unsaved(namespace))
        return len(records) - len(_kept(records, keep, before))
    storage = namespace.store.storage
    with namespace.locked():
        namespace.save(namespace.labels, (), sweep=True)
        records = log.records()
        kept = _kept(records, keep, before)
        if len(kept) < len(records):
            # The traces go first: after a kill, the next prune would not know of them.
            _remove_traces(namespace, has_lost_key={r["key"] for r in records} != {r["key"] for r in kept})
            _rewrite(namespace, kept)
        for name in unused_attachments(storage, git, log.folder, kept, pruning=True):
            storage.delete(name)
    return len(records) - len(kept)


def _unsaved(namespace: Namespace) -> list[Record]:
    """Stand-ins for the lines that a prune first adds: those of a hand edit, and the deletions of expired facts."""
    edited: list[Record] = [
        {"key": change.key} | ({} if change.value is None else {"value": {}}) for change in namespace.edits
    ]
    expired = [{"key": key} for key in namespace.facts if not namespace.get(key)]
    return [record | {"at": now()} for record in edited + expired]


def _remove_traces(namespace: Namespace, *, has_lost_key: bool) -> None:
    """Remove what `.local/` holds of old versions."""
    storage, uses = namespace.store.storage, namespace.lifetimes.log
    for name in (namespace.log.name, namespace.snapshot_name):
        for copy in namespace.store.copies_of(name):
            storage.delete(copy)
    if has_lost_key:
        # A vector gives much of its text away, and only the program knows which texts the other facts have.
        storage.delete(local(f"{namespace.folder}/{VECTORS}"))
    if storage.stamp(uses.name):
        uses.keep_only(namespace.facts)


def _rewrite(namespace: Namespace, records: list[Record]) -> None:
    log = namespace.log
    # A kill after the next step leaves this snapshot with the new log, so the two must show the same.
    namespace.write_snapshot()
    if records:
        log.replace(map(dumps, records))
    else:
        for name in (str(log.cache_name), namespace.snapshot_name, log.name):
            namespace.store.storage.delete(name)
    namespace.refresh()
    namespace.write_snapshot()


def _kept(records: list[Record], keep: int, before: datetime | None) -> list[Record]:
    """The lines that stay, in the order of their facts, on which paging rests."""
    by_key: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        versions = by_key[record["key"]]
        if versions and "value" not in versions[-1]:
            by_key[record["key"]] = by_key.pop(record["key"])  # It was deleted, so it is made anew, at the end.
        versions.append(record)
    kept = []
    for versions in by_key.values():
        first = max(0, len(versions) - keep)
        while first and before and Fact.of(versions[first - 1]).at >= before:
            first -= 1
        # A deletion with nothing before it says nothing, and its key may be what was to be forgotten.
        while first < len(versions) and "value" not in versions[first]:
            first += 1
        kept += versions[first:]
    return kept
