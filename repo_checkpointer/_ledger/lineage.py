"""What the log says of how a recorded call stands to the running task.

A message's ids alone cannot tell, since a cached reply has the same ones each time. Where the log does not say, as
after a prune, the answer is the one that repeats no effect.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

from .._history.fold import Checkpoint, History
from .._history.status import metadata_field
from .._json import Json, Record, dumps
from .task import Request, Task


class Origin(NamedTuple):
    is_earlier_turn: bool
    is_other_request: bool
    """Whether the model has been asked anew since."""


def checkpoints_of(record: Record) -> dict[str, str]:
    """By namespace: the checkpoints that a call's task ran on."""
    return {**record.get("parents", {}), record.get("ns", ""): record.get("checkpoint", "")}


class Lineage:
    """`unveil` opens a value that a user's serializer made."""

    def __init__(self, history: History, task: Task, unveil: Callable[[Json], Json]) -> None:
        self._history, self._unveil = history, unveil
        self._runs = {ns: self._back_to_input(ns, checkpoint_id) for ns, checkpoint_id in task.checkpoints.items()}
        self._asked_in = {ns for ns, run in self._runs.items() if task.request and self._brought(run, task.request)}

    def origin_of(self, record: Record) -> Origin:
        there, is_earlier = checkpoints_of(record), False
        if turn := self._runs[""]:
            made = self._history.find("", root := there.get("", ""))
            is_earlier = made.order < turn[-1].order if made else root < turn[-1].id
        return Origin(is_earlier, any(ns not in there if ns else is_earlier for ns in self._asked_in))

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
        steps, first = run[1:-1], run[-2]
        if request.channel in self._history.delta_channels:
            written = (write for step in steps for write in step.writes.values() if write.channel == request.channel)
            return any(self._names(self._history.values.get(write.value), request) for write in written)
        return not any(self._names(self._history.values.get(value), request) for value in first.state.values.values())

    def _names(self, json: Json, request: Request) -> bool:
        return dumps(request.message_id) in dumps(self._unveil(json))
