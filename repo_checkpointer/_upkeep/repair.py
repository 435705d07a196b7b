"""Mending what `verify` finds. What is removed from a file is kept under `.local/removed/`."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

from .._store.layout import local
from .._store.store import Store
from .._store.thread import Thread
from .findings import ACCEPT_LOSS, DISCARD_EDIT, Finding, Remedy, Track
from .threads import identify
from .verify import Part, parts

# Each pass mends one layer: the header, the lines, the artifacts, the values, the snapshot.
_MOST_PASSES = 12


class Step(NamedTuple):
    thread_id: str | None
    plan: str
    kept: str | None = None
    """Where a copy of what was removed is."""


@dataclass
class Repairs:
    steps: list[Step] = field(default_factory=list)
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
            done.steps += (Step(f.thread_id, remedy.plan) for f in found if (remedy := _chosen(f, flags)))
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


def _mend(store: Store, part: Part, flags: Collection[str | None], steps: list[Step]) -> list[Finding]:
    with _locked(store, part):
        for _ in range(_MOST_PASSES):
            found = part.check()
            if not (due := [(f.thread_id, remedy) for f in found if (remedy := _chosen(f, flags))]):
                return found
            for thread_id, remedy in due:
                steps.append(Step(thread_id, remedy.plan, remedy.apply()))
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
