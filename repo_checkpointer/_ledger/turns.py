"""Calls that ask a question take turns within their task.

LangGraph hands a task's answers out in the order of asking. The ledger's I/O would shuffle calls that run side by
side, and one of them could then get the "yes" that was meant for another.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from .task import SIBLING_GRACE, Task

_mutex = threading.Lock()


@dataclass
class _Queue:
    waiting: list[Turn] = field(default_factory=list)
    arrived: set[str | None] = field(default_factory=set)
    holder: Turn | None = None


class Turn:
    """The order is that of the model's message, or else that of arrival. `askers` names the tools that ask."""

    def __init__(self, task: Task, askers: Collection[str]) -> None:
        # A Send has a task, and so answers, of its own.
        before = task.request.before if task.request and not task.is_sent else []
        self._expected = {call["id"] for call in before if call["name"] in askers}
        self._position = len(before)
        self._grace_ends = time.monotonic() + SIBLING_GRACE
        with _mutex:
            self._queue: _Queue = task.notes.setdefault((*task.execution, "turns"), _Queue())
            self._queue.waiting.append(self)
            self._queue.arrived.add(task.tool_call_id)

    def take(self) -> bool:
        queue = self._queue
        with _mutex:
            is_next = queue.holder is None and min(queue.waiting, key=lambda turn: turn._position) is self
            if is_next and (self._expected <= queue.arrived or time.monotonic() > self._grace_ends):
                queue.holder = self
            return queue.holder is self

    def end(self) -> None:
        with _mutex:
            self._queue.waiting.remove(self)
            if self._queue.holder is self:
                self._queue.holder = None
