"""What `prune` and `delete` do to one thread, and when they leave it alone."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from .._core.errors import UNREADABLE
from .._core.text import moment
from .._ledger.call_store import SHORT_ID, CallStore
from .._store.lease import lease_holder
from .._threads.history import Checkpoint, History
from .._threads.owners import keep_owners
from .._threads.rewrite import (
    erase,
    exists,
    finish_install,
    install,
    lines_of_only,
    locked_for_deleting,
    unused_files,
    with_delta_ancestors,
)
from .._threads.routing import is_end_presumed
from .._threads.status import metadata_field, status_of
from .._threads.thread import Thread
from .session_state import SessionState, session_of


class Spared(Exception):
    """The thread was asked for, and is left as it is. The message says why."""


class _Result(Protocol):
    spared: dict[str, str]
    failed: dict[str, str]


@contextmanager
def noting(result: _Result, name: str) -> Iterator[None]:
    """Put one thread's or file's trouble into a result, so that it does not stop the others."""
    try:
        yield
    except Spared as reason:
        result.spared[name] = str(reason)
    except UNREADABLE as error:
        result.failed[name] = str(error)


def unless_forced(reason: str) -> Spared:
    return Spared(f"{reason} To go ahead anyway, use --force (in code, force=True).")


def delete_thread(thread: Thread) -> None:
    """Delete a thread or a session with its calls, artifacts and secrets. It may be damaged."""
    if exists(thread):
        with locked_for_deleting(thread):
            delete_held(thread)


def delete_held(thread: Thread) -> None:
    """`delete_thread`, inside `locked_for_deleting`."""
    keep_owners(thread, lambda: SessionState(thread.store, thread.id).metadata())
    erase(thread)


@dataclass
class Removal(ABC):
    """One run of `prune` or `delete`, with its filters. `judge` each thread, then `apply` under the locks."""

    call_store: CallStore
    cutoff: datetime | None
    """Only what is older goes."""
    statuses: Collection[str]
    """If there are any, only threads with one of them are touched."""
    force: bool
    sessions: dict[str, tuple[str, int]] = field(default_factory=dict, kw_only=True)
    """By session that fits the filters: its status, and how many items it has."""

    def judge(self, thread: Thread, history: History) -> int | None:
        """How many checkpoints are to go, or `None` if there is nothing to do. Only under the locks is that final.

        Raises:
            Spared: The thread fits the filters, but is in use or has unfinished business.
        """
        head = history.latest()
        state = status_of(history, head) if head else None
        calls = {entry.status: entry.record for entry in self.call_store.entries(thread.id, only_open=True)}
        session = self.session(thread)
        if "in_doubt" in calls:
            status = "in_doubt"
        elif session and (not state or state.status == "done"):
            status = session.thread_status
        elif state:
            status = state.status
        else:
            # With no log there is nothing to resume: only what a killed deletion or another branch left in .local/.
            status = "pending" if history.lines else "done"
        if self.statuses and status not in self.statuses:
            return None
        count = self._count(thread, history, session)
        if count is None:
            return None
        self.spare_if_busy(thread)
        if "running" in calls:
            raise Spared(f"Its call of {calls['running']['tool']} is running.")
        # Before `force` is looked at, since an edit that cannot apply is an error even then.
        is_edited = thread.pending_edit(history)
        if self.force:
            return count
        if "in_doubt" in calls:
            call = calls["in_doubt"]
            raise unless_forced(f"Its call {call['id'][:SHORT_ID]} of {call['tool']} is in doubt.")
        if state and state.interrupts:
            raise unless_forced("It waits for a person's answer.")
        if session and session.status == "waiting":
            raise unless_forced("Its run waits for approval.")
        if session and session.status == "unfinished":
            raise unless_forced("Its run has not ended, and can be resumed.")
        if status == "pending":
            raise unless_forced("It has steps left: it may be running, or stand at a breakpoint.")
        if is_edited:
            raise unless_forced("It has a hand edit that no run has taken yet.")
        return count

    @contextmanager
    def holding(self, thread: Thread) -> Iterator[History]:
        """Hold the locks that `apply` needs. Gives the thread's whole history."""
        with thread.locked(whole=True):
            yield thread.log.history

    def session(self, thread: Thread) -> SessionState | None:
        """The session that would go with a thread."""
        return None

    def spare_if_busy(self, thread: Thread) -> None:
        """Raise `Spared` if the thread is leased. Whoever takes the lease after this waits for the thread's lock."""
        holder = lease_holder(thread.store.storage, thread.id)
        if holder:
            raise Spared(f"It is leased by {holder}.")

    @abstractmethod
    def _count(self, thread: Thread, history: History, session: SessionState | None) -> int | None:
        """What `judge` returns for a thread that is not spared."""

    @abstractmethod
    def apply(self, thread: Thread, history: History) -> None:
        """Do the removal, inside `holding`."""

    def _is_old(self, at: str | None) -> bool:
        """Whether a time is before the cutoff, if there is one. What has no time has no age."""
        if self.cutoff is None:
            return True
        then = moment(at)
        return then is not None and then < self.cutoff


class Deletion(Removal):
    """Removes whole threads, with their calls."""

    @contextmanager
    def holding(self, thread: Thread) -> Iterator[History]:
        with locked_for_deleting(thread):
            thread.log.refresh(whole=True)
            yield thread.log.history

    def session(self, thread: Thread) -> SessionState | None:
        return session_of(thread.store, thread.id)

    def _count(self, thread: Thread, history: History, session: SessionState | None) -> int | None:
        if self.cutoff:
            times = [line.record["at"] for line in history.lines if line.record["kind"] != "thread"]
            times += (entry.record["at"] for entry in self.call_store.entries(thread.id))
            times += [session.updated_at] if session and session.updated_at else []
            if not times or not all(map(self._is_old, times)):
                return None
        if session:
            self.sessions[thread.id] = session.status, len(session.conversation.items)
        return len(history.in_order)

    def apply(self, thread: Thread, history: History) -> None:
        delete_held(thread)


@dataclass
class CautiousDeletion(Deletion):
    """Also spares the threads that a prune cannot harm, but that may yet be resumed."""

    is_by_name: bool

    def judge(self, thread: Thread, history: History) -> int | None:
        count = super().judge(thread, history)
        head = history.latest()
        if count is None or self.force:
            return count
        status = status_of(history, head).status if head else None
        session_status, _ = self.sessions.get(thread.id, (None, 0))
        if "failed" in (status, session_status) and not (self.is_by_name or self.statuses):
            raise Spared("It has failed, and can be resumed. To delete it, name it or ask for the status failed.")
        if head and status == "done" and is_end_presumed(head.state.graph) and not self.is_by_name:
            raise Spared(
                "The old LangGraph that ran it did not record that it ended: it only went as far as any thread did. "
                "To delete it, name it or use --force (in code, force=True)."
            )
        return count


@dataclass
class Pruning(Removal):
    """Removes a thread's older checkpoints. The last `keep` of each namespace that is still needed stay."""

    keep: int
    for_deltas: dict[str, int] = field(default_factory=dict)
    """By thread: how many checkpoints stay only because a delta channel needs them."""

    def _count(self, thread: Thread, history: History, session: SessionState | None) -> int | None:
        wanted = self._wanted(history)
        kept = with_delta_ancestors(history, wanted)
        self.for_deltas[thread.id] = len(kept) - len(wanted)
        count = len(history.in_order) - len(kept)
        # A prune that was killed has left only orphans to remove.
        return count if count or unused_files(thread, history, pruning=True) else None

    def apply(self, thread: Thread, history: History) -> None:
        kept = with_delta_ancestors(history, self._wanted(history))
        if len(kept) < len(history.in_order):
            install(thread, lines_of_only(thread, history, kept), same_state=True, pruning=True)
        else:
            finish_install(thread, pruning=True)

    def _wanted(self, history: History) -> set[Checkpoint]:
        """The checkpoints that are to stay.

        A subgraph's run goes with the root checkpoint that started it, else a thread would still grow for ever.
        """
        root = self._recent(history.namespaces.get("", []))
        root_ids = {checkpoint.id for checkpoint in root}
        kept = list(root)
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
        """The last few of a namespace, and any other that is not old."""
        earlier, last = checkpoints[: -self.keep], checkpoints[-self.keep :]
        return [checkpoint for checkpoint in earlier if not self._is_old(checkpoint.record["at"])] + last
