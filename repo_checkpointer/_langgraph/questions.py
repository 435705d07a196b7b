"""Guarded calls that ask with `interrupt()`. LangGraph hands a task its answers by position, so the order must hold."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass, field
from typing import Any

from .._core.errors import ConflictError, UsageError
from .._core.json import brief
from .._ledger.call_log import Consumed
from .._ledger.policy import Policy
from . import compat
from .task import GraphTask

_mutex = threading.Lock()


def consume(task: GraphTask, used: Consumed, answers: list[Any], tool: str) -> None:
    """For a replay, take from a task what the body took. Else its "yes" would answer the node's next question."""
    for number in range(used.get("interrupts", 0)):
        recorded = answers[number] if number < len(answers) else None
        given = compat.consume_interrupt(task.configurable, recorded)
        if recorded is not None and given != recorded:
            raise ConflictError(
                f"The retry diverged: {tool} has already acted on the answer {brief(recorded)}, and is now given "
                f"{brief(given)}.",
                where=tool,
                fix="Resume with the first answer, and undo the effect yourself if it was wrong.",
            )
    for _ in range(used.get("subgraphs", 0)):
        compat.draw(task.configurable, "subgraphs")
    for _ in range(used.get("tasks", 0)):
        compat.draw(task.configurable, "tasks")


@dataclass
class _AskerQueue:
    """The calls with `asks_first` in one attempt at a task."""

    waiting: list[InterruptOrder] = field(default_factory=list)
    arrived: set[str | None] = field(default_factory=set)
    """The model's ids for the calls that have come so far."""
    holder: InterruptOrder | None = None
    asked_by: dict[int, int] = field(default_factory=dict)
    """By a question's number in the task: the position of the call that asked it."""


class InterruptOrder:
    """One call's place among those that ask in its task. They take turns, so that each answer finds its question.

    The order is that of the model's message, or else that of arrival. Making one joins the queue, and `end` leaves it.
    """

    def __init__(self, task: GraphTask, policy: Policy) -> None:
        self._task = task
        self._tool = policy.tool
        # A Send has a task, and so answers, of its own.
        request = None if compat.is_sent(task.config) else task.request
        before = request.before if request else []
        self._may_be_overtaken = not request or any(call["name"] not in policy.askers for call in request.after)
        self._due_first = {call["id"] for call in before if call["name"] in policy.askers}
        self._position = len(before)
        self._grace_ends = time.monotonic() + policy.grace
        with _mutex:
            self._queue: _AskerQueue = task.notes.setdefault((*task.execution, "askers"), _AskerQueue())
            self._queue.waiting.append(self)
            self._queue.arrived.add(task.tool_call_id)

    def take_turn(self) -> bool:
        """Whether it is this call's turn, which then lasts until `end`."""
        queue = self._queue
        with _mutex:
            is_next = queue.holder is None and min(queue.waiting, key=lambda other: other._position) is self
            if is_next and (self._due_first <= queue.arrived or time.monotonic() > self._grace_ends):
                queue.holder = self
            return queue.holder is self

    def end(self, questions: list[int], *, is_asking: bool) -> None:
        """Leave the queue. `questions` are the numbers of those that the call asked.

        If it `is_asking` the last of them now, and another question would get the answer, this raises `UsageError`.
        """
        queue = self._queue
        with _mutex:
            queue.asked_by.update(dict.fromkeys(questions, self._position))
            queue.waiting.remove(self)
            if queue.holder is self:
                queue.holder = None
        if is_asking and questions and self._would_lose_answer_to(questions[-1]):
            raise UsageError(
                f"{self._tool} did not act: something beside it in the same task asked a question first, and would "
                "get the answer to this one.",
                where=self._tool,
                fix="Guard each tool that calls interrupt() with once(asks_first=True), above @tool, so that they "
                "take turns. Then resume with graph.invoke(None, config).",
            ) from None

    def _would_lose_answer_to(self, question: int) -> bool:
        """Whether the next answer goes to an earlier question, though this one may be the one that is shown."""
        answered_next = len(compat.answers_given(self._task.configurable))
        if answered_next >= question:
            return False
        position = self._queue.asked_by.get(answered_next)
        return self._may_be_overtaken if position is None else position > self._position
