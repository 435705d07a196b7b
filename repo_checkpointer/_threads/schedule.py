"""When a thread's snapshot is written.

Writing it at every save would cost more than the save. So it is written when the run stops, and otherwise about
once a second. One that was put off waits in the store's `SnapshotBacklog`: for a later save, the end of its run, or the
store's closing. If none of those comes within that second, as in a slow node, a timer writes it.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from itertools import takewhile

from .._core.process import new_mutex, on_fork
from .._store.store import Store
from .._store.timer import timer
from .channels import ERROR, INTERRUPT, PULL_PATH, RESUME, START
from .history import Checkpoint, History, Line
from .log import ThreadLog
from .snapshot import SnapshotFile
from .status import has_triggers, metadata_field, outputs

SNAPSHOT_EVERY = 1.0

_mutex = new_mutex()
_behind: dict[str, dict[str, None]] = {}
"""By location: the threads whose snapshots are behind. It outlives the saver, which may serve just one request."""
on_fork(in_child=_behind.clear)


class SnapshotBacklog:
    """The threads at a store's location whose snapshots are behind their logs, oldest first. It is safe for threads."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._location = store.storage.location

    def add(self, thread_id: str) -> None:
        with _mutex:
            if thread_id not in _behind.get(self._location, ()):
                self._store.pin()
                _behind.setdefault(self._location, {})[thread_id] = None

    def discard(self, thread_id: str) -> None:
        with _mutex:
            thread_ids = _behind.get(self._location, {})
            thread_ids.pop(thread_id, None)
            if not thread_ids:
                _behind.pop(self._location, None)
                self._store.unpin()

    def thread_ids(self) -> list[str]:
        with _mutex:
            return list(_behind.get(self._location, ()))

    def has(self, thread_id: str) -> bool:
        return thread_id in _behind.get(self._location, ())


class SnapshotSchedule:
    """Decides whether a save is followed by the snapshot, for one thread. Use it under the log's mutex."""

    def __init__(self, log: ThreadLog) -> None:
        self._log = log
        self.backlog = log.store.shared(SnapshotBacklog)
        self._key = log.store.storage.location, log.thread_id
        self._written_at = time.monotonic()
        self._run_started = (log.restarts, 0)
        self._checked: dict[tuple[int, str], int] = {}
        """For the latest checkpoint: up to which line nothing stops a run."""

    def run_started(self) -> None:
        """A run starts, so the questions and errors in the log so far no longer mean that one is about to end."""
        lines = self._log.history.lines
        self._run_started = (self._log.restarts, lines[-1].number if lines else 0)

    def is_due(self, first_new: Line, snapshot: SnapshotFile, history: History) -> bool:
        """Whether to write the snapshot now that `first_new` and the lines after it are saved."""
        head = history.latest()
        if head is None:
            return False
        is_time = not snapshot.stamp or time.monotonic() - self._written_at >= SNAPSHOT_EVERY
        # A snapshot from just before the next checkpoint would stand for a second, or after a kill.
        if is_time and not (_is_taking_input(head) or _is_step_over(head)):
            return True
        # Else the file would go on asking a question that is settled, and after a kill for good.
        if snapshot.is_asking:
            new_lines = takewhile(lambda line: line.number >= first_new.number, reversed(history.lines))
            if any(_settles_a_question(line, head) for line in new_lines):
                return True
        has_changed = head.lines[-1].number >= first_new.number
        return has_changed and self._has_stopped(history, head)

    def writing(self) -> None:
        """The snapshot is being written, so its second starts anew."""
        self._written_at = time.monotonic()

    def put_off(self, catch_up: Callable[[], None] | None = None) -> None:
        """The snapshot is behind the log. If it still is after a second, the timer calls `catch_up`."""
        self.backlog.add(self._log.thread_id)
        if catch_up:
            timer.add(self._key, SNAPSHOT_EVERY, catch_up)

    def settled(self) -> None:
        """Nothing is left to do for the snapshot."""
        self.backlog.discard(self._log.thread_id)
        timer.discard(self._key)

    def _has_stopped(self, history: History, head: Checkpoint) -> bool:
        """Whether no save is likely to follow: the run is done, asks or has failed, or this was `update_state`."""
        if not has_triggers(head) or metadata_field(history, head, "source") == "update":
            return True
        restarts, number = self._run_started
        started_after = number if restarts == self._log.restarts else 0
        # A fan-out adds many lines to one checkpoint, so each is looked at once.
        key = self._log.restarts, head.id
        checked = max(started_after, self._checked.get(key, 0))
        for line in reversed(head.lines):
            if line.number <= checked:
                break
            if line.record["kind"] == "void" or ERROR in line.values or INTERRUPT in line.values:
                return True
        self._checked = {key: head.lines[-1].number}
        return False


def _settles_a_question(line: Line, head: Checkpoint) -> bool:
    """An answer by id is saved only with its task's output, and the next checkpoint may come before both."""
    is_head = line.record["kind"] == "checkpoint" and line.record["id"] == head.id
    return RESUME in line.values or (is_head and not _is_taking_input(head))


def _is_taking_input(head: Checkpoint) -> bool:
    """The functional API runs its tasks on the input checkpoint, and is past this once one of them has written."""
    if head.record.get("next") != [START]:
        return False
    return all(write.path in ("", PULL_PATH + START) for write in head.writes.values())


def _is_step_over(head: Checkpoint) -> bool:
    """Whether each node that was due has written its output, as when the saves lag behind the run."""
    finished = {write.path for write in outputs(head)}
    due = head.record.get("next")
    return bool(due and "sends" not in head.record and all(PULL_PATH + node in finished for node in due))
