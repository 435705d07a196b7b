"""`verify` and `repair`: checking each part that the kinds give, and applying the remedies of what is found."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from .._backends import Cursor, Stamp, Storage
from .._core.errors import CorruptionError, RepoCheckpointerError, StorageError, VersionError
from .._store.rereading import was_replaced
from .._store.store import Store
from .base import Inspection, Part
from .findings import ACCEPT_LOSS, DISCARD_EDIT, Finding, Remedy, Track, fault, has_fault, note
from .kinds import KINDS

_MOST_TRIES = 12

# Each pass mends one layer: the header, the lines, the artifacts, the values, the snapshot.
_MOST_PASSES = 12


class RepairStep(NamedTuple):
    """One remedy that was applied, or would be."""

    thread_id: str | None
    plan: str
    kept: str | None = None
    """Where a copy of what was removed is."""


@dataclass
class Repairs:
    """The outcome of `repair`."""

    steps: list[RepairStep] = field(default_factory=list)
    """What was done or, in a dry run, would be done first."""
    left: list[Finding] = field(default_factory=list)
    """The faults that need a person, a merge or another option."""


def verify(store: Store, thread_id: str | None = None, *, track: Track = iter) -> Iterator[Finding]:
    """Everything that is wrong or untidy in a store, or in one thread of it. It takes no lock and writes nothing."""
    parts = _parts(store, thread_id, track)
    return _without_repeats(finding for part in parts for finding in _check_at_rest(store.storage, part))


def repair(
    store: Store,
    thread_id: str | None = None,
    *,
    discard_edit: bool = False,
    accept_loss: bool = False,
    dry_run: bool = False,
    track: Track = iter,
) -> Repairs:
    """Mend a store or one thread. It is safe beside a running graph, and a kill half way loses nothing.

    Args:
        discard_edit: Also drop a hand edit.
        accept_loss: Also apply the remedies that lose lines.
        dry_run: Change nothing.
    """
    flags = [flag for flag, is_given in {DISCARD_EDIT: discard_edit, ACCEPT_LOSS: accept_loss}.items() if is_given]
    steps: list[RepairStep] = []
    left: list[Finding] = []
    for part in _parts(store, thread_id, track):
        found = part.findings()
        due = _remedies(found, flags)
        if dry_run:
            steps += (RepairStep(finding.thread_id, remedy.plan) for finding, remedy in due)
            left += (finding for finding in found if finding.is_fault and not _allowed_remedy(finding, flags))
            continue
        if due:
            found = _mend(store.storage, part, flags, steps)
        left += (finding for finding in found if finding.is_fault)
        if part.renew_caches and not has_fault(found):
            part.renew_caches()
    if thread_id is None and not dry_run and not left:
        store.storage.clear_locks()
    return Repairs(steps, list(_without_repeats(left)))


def _parts(store: Store, thread_id: str | None, track: Track) -> Iterator[Part]:
    """The parts of each kind in turn, and last the files that belong to none."""
    try:
        if not store.check():
            return
    except (CorruptionError, VersionError) as error:
        yield _failed("version" if isinstance(error, VersionError) else "store", error)
        return
    inspection = Inspection(store, KINDS, track)
    for kind in KINDS:
        try:
            yield from kind.parts(inspection) if thread_id is None else kind.parts_of_thread(inspection, thread_id)
        except (CorruptionError, StorageError) as error:
            yield _failed("store", error)  # Its folder cannot be listed, but those of the other kinds may be.
    if thread_id is None:
        yield Part(partial(inspection.survey.look_through, ""))
    yield Part(inspection.survey.unknown_files)


def _failed(kind: str, error: RepoCheckpointerError) -> Part:
    return Part(lambda: [fault(kind, error)])


def _without_repeats(findings: Iterable[Finding]) -> Iterator[Finding]:
    """Report a link or an unreadable folder once, though several checks run into it."""
    seen = set()
    for finding in findings:
        key = (finding.thread_id, finding.message)
        if finding.kind != "store" or key not in seen:
            yield finding
        seen.add(key)


def _check_at_rest(storage: Storage, part: Part) -> list[Finding]:
    """Check a part, and again if it changed meanwhile: a prune or a checkout half way through looks like damage.

    A check during which a log was replaced counts for nothing. Where logs only grow, what is found twice counts.
    """
    earlier: list[Finding] | None = None
    for attempt in range(_MOST_TRIES):
        cursors = _cursors(storage, part.watched) if attempt else {}
        before = _stamps(storage, part.watched)
        found = part.findings()
        if not found or _stamps(storage, part.watched) == before:
            return found
        if attempt and not was_replaced(storage, cursors):
            if earlier is not None:
                return [finding for finding in found if finding in earlier]
            earlier = found
    where = storage.describe(part.watched[0])
    return [note("store", f"{where} was rewritten during each check, so it is unchecked. Run this again.")]


def _cursors(storage: Storage, names: Iterable[str]) -> dict[str, Cursor]:
    try:
        return {name: storage.read_log(name).cursor for name in names if name.endswith(".jsonl")}
    except RepoCheckpointerError:
        return {}  # The check reports it.


def _stamps(storage: Storage, names: Iterable[str]) -> list[Stamp | None]:
    try:
        return [storage.stamp(name) for name in names]
    except RepoCheckpointerError:
        return []  # The check reports it.


def _mend(storage: Storage, part: Part, flags: Collection[str], steps: list[RepairStep]) -> list[Finding]:
    """Under the part's locks, check and mend in turns, and add what was done to `steps`. Returns what is left."""
    with ExitStack() as locks:
        for name in part.locks:
            locks.enter_context(storage.locked(name))
        for _ in range(_MOST_PASSES):
            found = part.findings()
            due = _remedies(found, flags)
            if not due:
                return found
            for finding, remedy in due:
                kept = remedy.apply()
                steps.append(RepairStep(finding.thread_id, remedy.plan, kept))
        return part.findings()


def _remedies(findings: Iterable[Finding], flags: Collection[str]) -> list[tuple[Finding, Remedy]]:
    return [(finding, remedy) for finding in findings if (remedy := _allowed_remedy(finding, flags))]


def _allowed_remedy(finding: Finding, flags: Collection[str]) -> Remedy | None:
    """The remedy to apply when these options are given, if there is one."""
    if finding.remedy is None:
        return None
    for remedy in (finding.remedy.instead, finding.remedy):
        if remedy and (remedy.flag is None or remedy.flag in flags):
            return remedy
    return None
