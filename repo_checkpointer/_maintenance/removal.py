"""What `prune` and `delete` do to one thread, and when they leave it alone."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import ClassVar

from .._core.text import moment
from .._ledger.call_store import CallStore
from .._store.lease import lease_holder
from .._threads.history import Checkpoint, History
from .._threads.rewrite import erase, finish_install, install, lines_of_only, orphans, with_delta_ancestors
from .._threads.status import metadata_field, status_of
from .._threads.thread import Thread


class Spared(Exception):
    """The thread was asked for, and is left as it is. The message says why."""


def _unless_forced(reason: str) -> Spared:
    return Spared(f"{reason} To go ahead anyway, use --force (in code, force=True).")


@dataclass
class Removal(ABC):
    call_store: CallStore
    cutoff: datetime | None
    statuses: Collection[str]
    force: bool

    takes_calls: ClassVar[bool] = False

    def judge(self, thread: Thread, history: History) -> int | None:
        """How many checkpoints are to go, or `None` if there is nothing to do. Only under the locks is that final."""
        head = history.latest()
        state = status_of(history, head) if head else None
        calls = {entry.status: entry.record for entry in self.call_store.entries(thread.id, only_open=True)}
        # With no log there is nothing to resume: only what a killed deletion or another branch left in .local/.
        status = (
            "in_doubt" if "in_doubt" in calls else state.status if state else "pending" if history.lines else "done"
        )
        if (self.statuses and status not in self.statuses) or (count := self._count(thread, history)) is None:
            return None
        self.spare_if_busy(thread)
        if call := calls.get("running"):
            raise Spared(f"Its call of {call['tool']} is running.")
        is_edited = thread.pending_edit(history)
        if self.force:
            return count
        if call := calls.get("in_doubt"):
            raise _unless_forced(f"Its call {call['id'][:12]} of {call['tool']} is in doubt.")
        if state and state.interrupts:
            raise _unless_forced("It waits for a person's answer.")
        if status == "pending":
            raise _unless_forced("It has steps left: it may be running, or stand at a breakpoint.")
        if is_edited:
            raise _unless_forced("It has a hand edit that no run has taken yet.")
        return count

    def spare_if_busy(self, thread: Thread) -> None:
        # Whoever takes the lease after this look waits for the thread's lock.
        if holder := lease_holder(thread.store.storage, thread.id):
            raise Spared(f"It is leased by {holder}.")

    @abstractmethod
    def _count(self, thread: Thread, history: History) -> int | None: ...

    @abstractmethod
    def apply(self, thread: Thread, history: History) -> None:
        """Under the thread's lock, and for a deletion its ledger's."""

    def _is_old(self, at: str | None) -> bool:
        """What has no time has no age."""
        return self.cutoff is None or ((then := moment(at)) is not None and then < self.cutoff)


class Deletion(Removal):
    takes_calls = True

    def _count(self, thread: Thread, history: History) -> int | None:
        if self.cutoff:
            times = [line.record["at"] for line in history.lines if line.record["kind"] != "thread"]
            times += (entry.record["at"] for entry in self.call_store.entries(thread.id))
            if not times or not all(map(self._is_old, times)):
                return None
        return len(history.in_order)

    def apply(self, thread: Thread, history: History) -> None:
        erase(thread)


@dataclass
class Pruning(Removal):
    keep: int
    for_deltas: dict[str, int] = field(default_factory=dict)
    """By thread: how many checkpoints stay only because a delta channel needs them."""

    def _count(self, thread: Thread, history: History) -> int | None:
        kept = with_delta_ancestors(history, wanted := self._wanted(history))
        self.for_deltas[thread.id] = len(kept) - len(wanted)
        count = len(history.in_order) - len(kept)
        # A prune that was killed has left only orphans to remove.
        return count if count or orphans(thread, history, pruning=True) else None

    def apply(self, thread: Thread, history: History) -> None:
        if len(kept := with_delta_ancestors(history, self._wanted(history))) < len(history.in_order):
            install(thread, lines_of_only(thread, history, kept), same_state=True, pruning=True)
        else:
            finish_install(thread, pruning=True)

    def _wanted(self, history: History) -> set[Checkpoint]:
        """A subgraph's run goes with the root checkpoint that started it, else a thread would still grow for ever."""
        root = self._recent(history.namespaces.get("", []))
        kept, root_ids = list(root), {checkpoint.id for checkpoint in root}
        for ns, inner in history.namespaces.items():
            parents = metadata_field(history, inner[-1], "parents")
            parent = parents.get("") if type(parents) is dict else None
            if type(parent) is str and history.find("", parent):
                is_needed = parent in root_ids
            else:
                is_needed = not root or inner[-1].order > root[0].order
            # A subgraph with its own memory has no task id in its namespace, and is read again on each call.
            if ns and (is_needed or ":" not in ns):
                kept += self._recent(inner)
        return set(kept)

    def _recent(self, checkpoints: list[Checkpoint]) -> list[Checkpoint]:
        young = [c for c in checkpoints[: -self.keep] if not self._is_old(c.record["at"])]
        return young + checkpoints[-self.keep :]
