"""Removing old versions of facts, with the artifacts, secrets and traces that only they had."""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime

from .._core.json import Record, dumps
from .._store.attachments import unused_attachments
from .._store.git import Git
from .._store.layout import local
from .log import Fact
from .namespace import Namespace

VECTORS = "vectors.d"
"""The folder of a namespace's vectors, under `.local/`. No label has a dot."""


def prune(namespace: Namespace, git: Git, keep: int, before: datetime | None, *, dry_run: bool = False) -> int:
    """Keep each fact's last versions, and those from `before` on. Returns how many went, or would."""
    log = namespace.log
    if dry_run:
        records = namespace.read(log.records)
        return len(records) - len(_kept(records, keep, before))
    storage = namespace.store.storage
    with namespace.locked():
        namespace.save(namespace.labels, (), sweep=True)
        records = log.records()
        kept = _kept(records, keep, before)
        if len(kept) < len(records):
            # A kill after the next step leaves this snapshot with the new log, so the two must show the same.
            namespace.write_snapshot()
            if kept:
                log.replace(map(dumps, kept))
                namespace.refresh()
                namespace.write_snapshot()
            else:
                for name in (log.cache_name, namespace.snapshot_name, log.name):
                    storage.delete(str(name))
                namespace.refresh()
            # A vector gives much of its text away, and only the program knows which texts the facts have.
            storage.delete(local(f"{log.folder}/{VECTORS}"))
            if storage.stamp(namespace.uses.name):
                namespace.uses.keep_only(namespace.facts)
        for name in unused_attachments(storage, git, log.folder, kept, pruning=True):
            storage.delete(name)
    return len(records) - len(kept)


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
