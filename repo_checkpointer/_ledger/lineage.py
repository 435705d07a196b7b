"""What the log says of how a recorded call stands to the running task.

A message's ids alone cannot tell, since a cached reply has the same ones each time. Where the log does not say, as
after a prune, the answer is the one that repeats no effect.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import chain
from typing import NamedTuple

from .._history.fold import Checkpoint, History
from .._history.status import metadata_field
from .._history.values import Value
from .._json import Json, Record, dumps
from .._langgraph import START
from .journal import checkpoints_of
from .task import Request, Task


class Origin(NamedTuple):
    is_left_behind: bool
    """Whether a person has since started a new turn, or given the result of the call's node."""
    is_other_request: bool
    """Whether the model has been asked anew since."""


class Lineage:
    """`unveil` opens a value that a user's serializer made."""

    def __init__(self, history: History, task: Task, unveil: Callable[[Json], Json]) -> None:
        self._history, self._unveil, self._request = history, unveil, task.request
        self._runs = {ns: self._back_to_input(ns, checkpoint_id) for ns, checkpoint_id in task.checkpoints.items()}
        self._asked_in = {ns for ns, run in self._runs.items() if task.request and self._brought(run, task.request)}

    def origin_of(self, record: Record) -> Origin:
        there, is_earlier = checkpoints_of(record), False
        if turn := self._runs[""]:
            made = self._history.find("", root := there.get("", ""))
            is_earlier = made.order < turn[-1].order if made else root < turn[-1].id
        was_updated = any(
            step.parent == there.get(ns) and metadata_field(self._history, step, "source") == "update"
            for ns, run in self._runs.items()
            for step in run
        )
        was_put_aside = self._request and self._request.was_put_aside(self._unveil(record.get("tool_call_id")))
        is_other = any(ns not in there if ns else is_earlier for ns in self._asked_in)
        return Origin(bool(is_earlier or was_updated or was_put_aside), is_other)

    def _back_to_input(self, ns: str, checkpoint_id: str) -> list[Checkpoint]:
        history, run = self._history, []
        checkpoint = history.find(ns, checkpoint_id)
        for found in chain([checkpoint], history.ancestors(checkpoint)) if checkpoint else ():
            run.append(found)
            if metadata_field(history, found, "source") == "input":
                return run
        return []

    def _brought(self, run: list[Checkpoint], request: Request) -> bool:
        """Whether a message came about in this run of a graph, and was not there once its input was taken in."""
        if len(run) < 2:
            return False
        if request.channel not in self._history.delta_channels:
            return not self._has(run[-2].state.values.values(), request)
        given = [value for channel, value in run[-1].state.values.items() if channel == START]
        written = (w.value for step in run[1:-1] for w in step.writes.values() if w.channel == request.channel)
        return not self._has(given, request) and self._has(written, request)

    def _has(self, values: Iterable[Value], request: Request) -> bool:
        return any(dumps(request.message_id) in dumps(self._unveil(self._history.values.get(v))) for v in values)
