"""Guarded calls that ask with `interrupt()`. LangGraph hands a task its answers by position, so the order must hold."""

from __future__ import annotations

import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from .._core.errors import ConflictError, UsageError
from .._core.process import new_mutex, running_loop
from .._core.text import PRIVATE
from .._ledger.call_log import Consumed
from .._ledger.pending import PendingCall, quoted
from .._ledger.policy import Policy
from . import compat
from .task import GraphTask
from .tool_runs import running_in

# A call that was started together with this one has shown itself by then.
_SECONDS_TO_SET_OUT = 0.4

_mutex = new_mutex()


def consume(task: GraphTask, used: Consumed, answers: list[Any], call: PendingCall) -> None:
    """For a replay, take from a task what the body took. Else its "yes" would answer the node's next question."""
    tool = call.policy.tool

    def shown(answer: Any) -> str:
        # The error is saved in the thread.
        return PRIVATE if call.encoding.private else quoted(call.encode(answer, "answers"))

    for number in range(used.get("interrupts", 0)):
        recorded = answers[number] if number < len(answers) else None
        given = compat.consume_interrupt(task.configurable, recorded)
        if recorded is not None and given != recorded:
            raise ConflictError(
                f"The retry diverged: {tool} has already acted on the answer {shown(recorded)}, and is now given "
                f"{shown(given)}.",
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
    arrived: set[int] = field(default_factory=set)
    """The positions, in the model's message, of the calls that have come so far."""
    holder: InterruptOrder | None = None
    has_paused: bool = False
    """Whether one of them has asked, and so ended the task."""
    asked_by: dict[int, int] = field(default_factory=dict)
    """By a question's number in the task: the position of the call that asked it."""


class InterruptOrder:
    """One call's place among those that ask in its task. They take turns, so that each answer finds its question.

    The order is that of the model's message, or else that of arrival. Making one joins the queue, and `end` leaves it.
    """

    def __init__(self, task: GraphTask, policy: Policy, outer_notes: dict[Hashable, Any] | None) -> None:
        self._task = task
        self._tool = policy.tool
        # A call that another one makes has that one's turn already.
        request = task.request if outer_notes is None else None
        self._calls = request.calls if request else []
        self._position = request.position if request else 0
        asks = [call["name"] in policy.askers for call in self._calls]
        self._may_be_overtaken = not request or not all(asks[self._position + 1 :])
        self._due_first = {position for position in range(self._position) if asks[position]}
        self._grace = policy.grace
        self._since = time.monotonic()
        self._event_loop = running_loop()
        with _mutex:
            notes = task.notes if outer_notes is None else outer_notes
            self._queue: _AskerQueue = notes.setdefault(_AskerQueue, _AskerQueue())
            self._queue.waiting.append(self)
            if request:
                self._queue.arrived.add(self._position)

    def take_turn(self) -> bool:
        """Whether it is this call's turn, which then lasts until `end`."""
        queue = self._queue
        with _mutex:
            is_next = queue.holder is None and min(queue.waiting, key=lambda other: other._position) is self
            if is_next and not self._may_come(self._due_first - queue.arrived):
                queue.holder = self
            return queue.holder is self

    @property
    def follows_a_question(self) -> bool:
        return self._queue.has_paused

    def _may_come(self, positions: set[int]) -> bool:
        """Whether any of these calls is still on its way. One with bad arguments, or that was left out, is not."""
        waited = time.monotonic() - self._since
        if not positions or waited > self._grace:
            return False
        if waited < _SECONDS_TO_SET_OUT:
            return True
        task, due = self._task, [self._calls[position] for position in positions]
        if any(
            (run.call_id, run.name) == (call["id"], call["name"])
            for run in running_in(task.ns)
            for call in due
            if run is not task.serving.run
        ):
            return True
        in_flight = compat.tool_calls_in_flight(compat.execution_of(task.configurable), self._event_loop)
        is_hidden = not in_flight and compat.TOOL_CALL_ID_KEY in task.metadata
        return is_hidden or any(call in in_flight for call in due)

    def end(self, questions: list[int], *, is_asking: bool) -> None:
        """Leave the queue. `questions` are the numbers of those that the call asked.

        If it `is_asking` the last of them now, and another question would get the answer, this raises `UsageError`.
        """
        queue = self._queue
        with _mutex:
            queue.asked_by.update(dict.fromkeys(questions, self._position))
            queue.has_paused |= is_asking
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
