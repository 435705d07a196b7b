"""`Stage`: where a replay stands, its running tasks, and the differences that it has found."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

from langgraph.errors import GraphInterrupt

from ..._core.errors import UNREADABLE, EncodingError, UsageError
from ..._core.json import ABSENT, Json, Path, format_path
from ..._threads.channels import ERROR
from .. import compat
from . import hooks
from .compare import Comparer, Ignored, Mismatch
from .record import RecordedStep, RecordedTask, Recording
from .results import Difference
from .tasks import LiveTask, Taken


class Stage:
    """What the parts of one replay share. Tasks run side by side, so use it under the recording's mutex."""

    step: RecordedStep

    def __init__(self, recording: Recording, ignored: Ignored, comparer: Comparer) -> None:
        self.recording = recording
        self.comparer = comparer
        self.differences: list[Difference] = []
        self.refusal: Exception | None = None
        """Why the thread cannot be replayed, if that came to light on the way."""
        self.is_over = False
        self.loops: dict[str, Any] = {}
        """By namespace: the graphs that the running call has started."""
        self.answered: set[str] = set()
        """The ids of the recorded questions that have had their answer."""
        self._tasks: dict[str, LiveTask] = {}
        self._ignored = ignored

    def begin_call(self) -> None:
        """The graph is about to be invoked."""
        self.loops, self._tasks = {}, {}

    # Tasks.

    @contextmanager
    def answering(self, config: Mapping[str, Any]) -> Iterator[LiveTask]:
        """Around the search for a call's answer. It gives the innermost task that the record can know of."""
        if self.is_over:
            raise UsageError(
                "This thread or task was started inside a replay, so its call was blocked, though the replay is over.",
                where="replay",
                fix="If it is a worker that also serves real runs, start it before the replay.",
            )
        ns = hooks.task_namespace(config)
        with self.recording.mutex:
            task = self.task_at(ns) or LiveTask(self.recording, RecordedTask(), ns, self.loops.get(""), None, True)
            attempt = compat.execution_of(config["configurable"]).node_attempt if ns and task.ns == ns else 0
            if attempt > task.taken.number:
                task.taken = Taken(attempt)
            try:
                yield task
            except EncodingError as error:
                self.block(task, [Mismatch(("error",), ABSENT, error.cause)], "It was blocked.")
            except UNREADABLE as error:
                self.stop(error)

    def task_at(self, ns: str) -> LiveTask | None:
        """The task with this namespace, or the nearest around it, in a graph that saves its steps."""
        while ns:
            outside, _, last = ns.rpartition("|")
            task_id = last.rpartition(":")[2]
            loop = next((loop for loop in self.loops.values() if task_id in loop.tasks), None)
            if loop and task_id not in self._tasks:
                recorded = self.step.tasks.get(task_id) or RecordedTask()
                outer = self.task_at(outside)
                self._tasks[task_id] = LiveTask(self.recording, recorded, ns, loop, outer, bool(self.step.child))
            if task_id in self._tasks:
                return self._tasks[task_id]
            ns = outside
        return None

    def live(self, task: Any) -> LiveTask:
        """For one of LangGraph's own task objects."""
        found = self.task_at(hooks.task_namespace(task.config))
        assert found
        return found

    # Differences.

    def mismatches(self, task: LiveTask, recorded: Json, happened: Json, path: Path) -> list[Mismatch]:
        return self.counted(self.comparer.mismatches(recorded, happened, path, task.is_old))

    def counted(self, mismatches: Iterable[Mismatch]) -> list[Mismatch]:
        """Those that `ignore=` does not cover."""
        return [mismatch for mismatch in mismatches if mismatch.path not in self._ignored]

    def report(self, node: str, mismatches: Iterable[Mismatch], note: str = "") -> None:
        for path, recorded, happened in mismatches:
            found = Difference(
                turn=self.step.turn,
                step=self.recording.number(self.step),
                node=node,
                path=format_path(path),
                recorded=None if recorded is ABSENT else recorded,
                happened=None if happened is ABSENT else happened,
                note=note,
            )
            if found not in self.differences[-1:]:
                self.differences.append(found)

    def stop(self, refusal: Exception | None = None) -> NoReturn:
        self.refusal = self.refusal or refusal
        raise hooks.Stop

    def stop_if_settled(self) -> None:
        if self.differences or self.refusal:
            self.stop()

    def block(self, task: LiveTask, mismatches: list[Mismatch], note: str) -> NoReturn:
        """Report a call before it is stopped, so that even code which catches everything cannot hide it."""
        self.report(task.node, mismatches, note)
        self.stop()

    def unanswered(self, task: LiveTask, mismatch: Mismatch, note: str, *, may_ask: bool = False) -> NoReturn:
        """For a call that the record lacks. It is no difference if the recorded task failed or stopped about here.

        Args:
            may_ask: The question that the task waits at may have come from inside this call.
        """
        if task.recorded.has_failed:
            raise rebuilt_error(str(self.recording.last_write(task.recorded, ERROR)))
        if task.is_open and (may_ask or not task.recorded.waits):
            task.taken.has_ended = True
            raise GraphInterrupt()
        self.block(task, [mismatch], f"It was blocked. {note}")


class ReplayedError(Exception):
    """Stands for a recorded exception whose class this program lacks."""


def rebuilt_error(text: str) -> Exception:
    """An exception with this `repr`, so that the code which handled it does so again. Nothing is imported or run."""
    name, _, arguments = text.partition("(")
    try:
        args = ast.literal_eval(f"[{arguments[:-1]}]")
    except (ValueError, SyntaxError, MemoryError, RecursionError):
        args = [text]
    # Ours would pass for faults of the replay itself.
    known = (cls for cls in hooks.family(Exception) if not issubclass(cls, (BaseExceptionGroup, *UNREADABLE)))
    named = sorted((cls for cls in known if cls.__name__ == name), key=lambda cls: cls.__module__ != "builtins")
    cls = named[0] if named else ReplayedError
    builtin: Any = next(base for base in cls.__mro__ if base.__module__ == "builtins")
    error: Exception = builtin.__new__(cls)
    error.args = tuple(args)
    return error
