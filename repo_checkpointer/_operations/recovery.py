"""Which unfinished runs may be resumed, going by recorded facts alone, and the record of resuming or cancelling one."""

from __future__ import annotations

import os
import socket
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

from .._core.errors import UsageError
from .._core.json import now
from .._store.lease import lease_holder
from .._threads.history import History
from .._threads.records import CancelRecord, RecoveryRecord
from .._threads.status import status_of
from .._threads.thread import Thread
from .listing import FINISHED, Row

RESUMABLE = ("pending", "failed")
"""The statuses that a filter can ask `recover` for."""
_LONGEST_NOTE = 2000
_SUBGRAPH_FACTOR = 10


@dataclass(frozen=True)
class Recovery:
    """What became of one thread in `recover`.

    Attributes:
        outcome: `resumed` if the graph ran to its next stop, `failed` if that or reading the thread raised, and else
            `skipped`. A dry run says `would_resume`.
        status: The thread's status afterwards.
        reason: Why it was skipped, or the error.
        error: The exception, if it failed.
    """

    thread_id: str
    outcome: Literal["resumed", "failed", "skipped", "would_resume"]
    status: str
    reason: str | None = None
    error: Exception | None = None


class Request(NamedTuple):
    """Which runs the caller wants beside the dead ones."""

    statuses: Collection[str]
    is_by_name: bool
    max_attempts: int

    def obstacle(self, row: Row) -> str | None:
        """Why a thread is not to be resumed, if it is not. Only under its lease is that final."""
        info, holder = row.info, row.lease.holder
        if holder == "alive":
            return f"It is leased by {row.lease.who}."
        if row.has_running_call:
            return "One of its calls is running, so its worker is alive."
        if info.status == "in_doubt":
            return "It has a call in doubt. Settle that, then recover again."
        if info.status in FINISHED:
            return f"It is {info.status}."
        if info.is_session:
            return "It is a session of the Agents SDK. Go on with it by `await session.run(agent)`."
        if info.waiting_since:
            return "It waits for a person's answer."
        if info.checkpoint is None:
            return "Nothing of it was saved. Send its input again."
        if info.breakpoint and holder != "died":
            return at_breakpoint(info.breakpoint)
        if self.is_by_name or holder == "died":
            return None
        if info.usage.stopped_by:
            return f"It is at its limit of {info.usage.stopped_by}. To resume it, name it and give it a higher budget."
        if info.status == "pending" and holder == "released":
            return "Its lease was given up with steps left, as at a breakpoint. To resume it, name it."
        if info.status in self.statuses:
            return None
        if info.status == "failed":
            return "It has failed. To resume it, name it or ask for the status failed."
        how = "Its run left its lease by an exception" if holder else "It has no lease, so it may still be running"
        return f"{how}. To resume it, name it or ask for the status pending."

    def cap(self, history: History) -> str | None:
        """The obstacle for a run that has been resumed too often without getting a step further."""
        head = history.latest()
        attempts = [line.number for line in head.lines if line.record["kind"] == "recovery"] if head else []
        # A subgraph's step counts as getting further, but not for ever: one that starts anew saves its steps again.
        in_vain = [number for number in attempts if number > history.in_order[-1].order]
        if len(in_vain) < self.max_attempts and len(attempts) < _SUBGRAPH_FACTOR * self.max_attempts:
            return None
        return f"It was resumed {len(attempts)} times at this step already. Mend the cause, then allow more attempts."


def at_breakpoint(node: str) -> str:
    return f"It stands at the breakpoint on {node!r}. To pass that, run graph.invoke(None, config)."


def note_recovery(thread: Thread, row: Row) -> None:
    """Count an attempt before it starts, since it may kill this worker too."""
    assert row.info.checkpoint
    worker = f"process {os.getpid()} on {socket.gethostname()}"
    record = RecoveryRecord(
        kind="recovery", checkpoint=row.info.checkpoint, at=now(), by=worker, since=row.heard_of or now()
    )
    thread.append_note(lambda history: record)


def cancel_run(thread: Thread, by: str, reason: str | None) -> bool:
    """End a thread's run for good. Returns whether it had one that was unfinished or leased."""
    for name, text in {"by=": by, "reason=": "" if reason is None else reason}.items():
        if type(text) is not str or len(text) > _LONGEST_NOTE:
            cause = f"{name} takes a text of up to {_LONGEST_NOTE:,} characters."
            raise UsageError(cause, where=name, fix="Pass such a text.")
    if thread.store.is_session(thread.id):
        cause = f"{thread.id!r} is a session of the Agents SDK, whose open calls must each get an output."
        fix = "Stop any worker that runs it, and give the run up with `await session.abandon()`."
        raise UsageError(cause, where=f"session {thread.id!r}", fix=fix)
    if thread.read(lambda history: history.latest()) is None:
        where = f"thread {thread.id!r}"
        fix = 'Check its id. A first run under durability="exit" has none until it ends, so end its worker instead.'
        raise UsageError(f"The {where} has no checkpoint.", where=where, fix=fix)
    was_unfinished = False

    def line(history: History) -> CancelRecord | None:
        nonlocal was_unfinished
        head = history.latest()
        if head is None:
            return None
        is_leased = lease_holder(thread.store.storage, thread.id) is not None
        was_unfinished = is_leased or status_of(history, head).status not in FINISHED
        # One that looks finished gets the line too: its next run may not have saved anything yet.
        hide = thread.store.scanner.hide
        record = CancelRecord(kind="cancel", checkpoint=head.id, at=now(), by=hide(by))
        if reason:
            record["reason"] = hide(reason)
        return record

    thread.append_note(line)
    return was_unfinished
