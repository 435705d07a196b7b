"""Which unfinished runs may be resumed, going by recorded facts alone, and the record of resuming or cancelling one."""

from __future__ import annotations

import os
import socket
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

from .._core.errors import UsageError
from .._core.json import now
from .._core.text import moment
from .._threads.history import History
from .._threads.records import CancelRecord, RecoveryRecord
from .._threads.status import status_of
from .._threads.thread import Thread
from .listing import FINISHED, Row

RESUMABLE = ("pending", "failed")
"""The statuses that a filter can ask `recover` for."""
_LONGEST_NOTE = 2000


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
        if info.waiting_since:
            return "It waits for a person's answer."
        if info.checkpoint is None:
            return "Nothing of it was saved. Send its input again."
        if info.status == "pending" and holder == "released":
            return "Its lease was given up with steps left, so it stands at a breakpoint."
        if self.is_by_name or info.status in self.statuses or (holder == "died" and not _failed_under_lease(row)):
            return None
        if info.status == "failed":
            return "It has failed. To resume it, name it or ask for the status failed."
        how = "Its run left its lease by an exception" if holder else "It has no lease, so it may still be running"
        return f"{how}. To resume it, name it or ask for the status pending."

    def cap(self, history: History) -> str | None:
        """The obstacle for a run that has been resumed too often without getting a step further."""
        head = history.latest()
        attempts = sum(line.record["kind"] == "recovery" for line in head.lines) if head else 0
        if attempts < self.max_attempts:
            return None
        return f"It was resumed {attempts} times at this step already. Mend the cause, then allow more attempts."


def _failed_under_lease(row: Row) -> bool:
    """If a thread failed before the lease was taken, the run that died was a retry."""
    if row.info.failure is None:
        return False
    failed, taken = moment(row.info.failure.at), moment(row.lease.since)
    return not (failed and taken and failed < taken)


def note_recovery(thread: Thread, row: Row) -> None:
    """Count an attempt before it starts, since it may kill this worker too."""
    assert row.info.checkpoint
    worker = f"process {os.getpid()} on {socket.gethostname()}"
    record = RecoveryRecord(
        kind="recovery", checkpoint=row.info.checkpoint, at=now(), by=worker, since=row.heard_of or now()
    )
    thread.append_note(lambda history: record)


def cancel_run(thread: Thread, by: str, reason: str | None) -> bool:
    """End a thread's run for good. Returns whether the log showed one that was unfinished."""
    for name, text in {"by=": by, "reason=": "" if reason is None else reason}.items():
        if type(text) is not str or len(text) > _LONGEST_NOTE:
            cause = f"{name} takes a text of up to {_LONGEST_NOTE:,} characters."
            raise UsageError(cause, where=name, fix="Pass such a text.")
    if thread.read(lambda history: history.latest()) is None:
        where = f"thread {thread.id!r}"
        raise UsageError(f"The {where} has no checkpoint.", where=where, fix="Check its id.")
    was_unfinished = False

    def line(history: History) -> CancelRecord | None:
        nonlocal was_unfinished
        head = history.latest()
        if head is None:
            return None
        was_unfinished = status_of(history, head).status not in FINISHED
        # One that looks finished gets the line too: its next run may not have saved anything yet.
        hide = thread.store.scanner.hide
        record = CancelRecord(kind="cancel", checkpoint=head.id, at=now(), by=hide(by))
        if reason:
            record["reason"] = hide(reason)
        return record

    thread.append_note(line)
    return was_unfinished
