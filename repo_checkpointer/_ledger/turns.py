"""Calls that ask a question take turns within their task.

LangGraph hands a task's answers out in the order of asking. The ledger's I/O would shuffle calls that run side by
side, and one of them could then get the "yes" that was meant for another.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from .. import _langgraph
from .._errors import UsageError
from .policy import Policy
from .task import Task

_mutex = threading.Lock()


@dataclass
class _Queue:
    waiting: list[Turn] = field(default_factory=list)
    arrived: set[str | None] = field(default_factory=set)
    holder: Turn | None = None
    asked_by: dict[int, int] = field(default_factory=dict)
    """By a question's number in the task: the position of the call that asked it."""


class Turn:
    """The order is that of the model's message, or else that of arrival. `askers` names the tools that ask."""

    def __init__(self, task: Task, askers: Collection[str], policy: Policy) -> None:
        self._task, self._tool = task, policy.tool
        # A Send has a task, and so answers, of its own.
        request = None if task.is_sent else task.request
        before = request.before if request else []
        self._may_be_overtaken = not request or any(call["name"] not in askers for call in request.after)
        self._expected = {call["id"] for call in before if call["name"] in askers}
        self._position = len(before)
        self._grace_ends = time.monotonic() + policy.grace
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

    def end(self, numbers: list[int], *, is_asking: bool) -> None:
        """`numbers` are those of its questions. The last must not be shown if another would get its answer."""
        queue = self._queue
        with _mutex:
            queue.asked_by.update(dict.fromkeys(numbers, self._position))
            queue.waiting.remove(self)
            if queue.holder is self:
                queue.holder = None
        next_answered = len(_langgraph.answers_given(self._task.configurable))
        if not (is_asking and numbers and next_answered < numbers[-1]):
            return
        position = queue.asked_by.get(next_answered)
        if self._may_be_overtaken if position is None else position > self._position:
            raise UsageError(
                f"{self._tool} did not act: something beside it in the same task asked a question first, and would "
                "get the answer to this one. Guard each tool that calls interrupt() with once(asks_first=True), "
                "above @tool, so that they take turns. Then resume with graph.invoke(None, config)."
            ) from None
