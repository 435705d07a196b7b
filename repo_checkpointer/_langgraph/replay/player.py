"""`Player`: resumes today's graph at each place where a recorded run began, and gives it the recorded answers.

A run starts from the recorded checkpoint, so inputs, updates, forks and hand edits are all as they were.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.runnables import RunnableConfig

from ..._core.errors import UNREADABLE, EncodingError, UsageError
from ..._core.json import ABSENT
from ..._ledger.guard import STAND_IN
from ..._threads.channels import ERROR, INTERRUPT, RESUME
from ..._threads.history import Checkpoint
from . import hooks, scratch
from .compare import Comparer, Ignored, Mismatch
from .record import RecordedStep, Recording, due_at, time_in, time_of
from .results import ReplayResult
from .stage import Stage
from .stand_ins import StandIns
from .steps import Invocation, LiveQuestion, StepJudge

# LangGraph and LangChain say this only in words.
_NEEDS_ASYNC = (
    "No synchronous function provided",
    "Synchronous implementation of",
    "does not support sync invocation",
    "only supported for async",
)
_NEEDS_SYNC = "Asynchronous implementation of"


class NeedsAsync(UsageError):
    """The graph has a part that only `ainvoke` can run."""


class Player:
    """One replay. Inside `playing`, invoke `graph` inside `calling` with each config that `calls` gives.

    `new_ids` is empty for a thread's first replay, which fills it for the second.
    """

    def __init__(
        self, recording: Recording, graph: Any, config: RunnableConfig, ignored: Ignored, new_ids: set[str]
    ) -> None:
        self._new_ids = new_ids
        self._recording = recording
        self._config = config
        self._stage = Stage(recording, ignored, Comparer(new_ids))
        self.scratch = scratch.Scratch(recording.thread_id)
        self._stand_ins = StandIns(self._stage, self.scratch)
        self._judge = StepJudge(self._stage, self._stand_ins, self._go_on)
        self._saver = self._judge.saver
        self.graph = graph.copy({"checkpointer": self._saver})

        self._first_parts = {step.checkpoint.id: step for step in reversed(recording.steps)}
        self._played: set[RecordedStep] = set()
        self._steps_ended = 0
        self._is_run_over = False

    @contextmanager
    def playing(self) -> Iterator[None]:
        hooks.install()
        scratch.install()
        tokens = hooks.REPLAY.set(self._stand_ins), STAND_IN.set(self._stand_ins)
        try:
            yield
        except hooks.Stop:
            pass
        finally:
            self._stage.is_over = True
            hooks.REPLAY.reset(tokens[0])
            STAND_IN.reset(tokens[1])

    def calls(self) -> Iterator[RunnableConfig]:
        stage = self._stage
        for first in self._recording.steps:
            if first in self._played:
                continue
            stage.answered.clear()
            self._enter(first)
            self._is_run_over = False
            # A run's config shows on the checkpoints that it saved, and an update has a config of its own.
            is_input = self._recording.source(first.checkpoint) == "input" and not first.is_restart
            configured = first.checkpoint if is_input else first.child or first.checkpoint
            while not self._is_run_over:
                stage.begin_call()
                self._judge.invocation = Invocation()
                yield self._config_like(configured)
                with self._recording.mutex:
                    self._is_run_over = not self._after_pause()
                stage.stop_if_settled()
                configured = stage.step.child or configured

    @contextmanager
    def calling(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._is_run_over = True
            if not self._stage.differences and not self._stage.refusal:
                self._raised(error)

    def result(self) -> ReplayResult | None:
        """`None` if it takes a second replay to tell whether the ids that differed are new in each run."""
        if self._stage.refusal:
            raise self._stage.refusal
        if self._stage.comparer.new_ids and not self._new_ids:
            self._new_ids |= self._stage.comparer.new_ids
            return None
        return ReplayResult(self._recording.thread_id, list(self._stage.differences), self._steps_ended)

    def _enter(self, step: RecordedStep) -> None:
        self._stage.step = step
        self._stage.comparer.enter(step.spans())
        self._played.add(step)
        self.scratch.enter(step)
        self._saver.enter(step)

    def _go_on(self) -> bool:
        """A step has ended. Enter the next, if the recorded run went on to it."""
        self._steps_ended += 1
        assert self._stage.step.child
        following = self._first_parts.get(self._stage.step.child.id)
        if following is None or following.is_restart or following in self._played:
            self._is_run_over = True
            return False
        self._enter(following)
        return True

    def _config_like(self, checkpoint: Checkpoint) -> RunnableConfig:
        recorded, given = self._recording.options(checkpoint), self._config
        configurable = recorded | given["configurable"] | {"thread_id": self._recording.thread_id}
        for key in ("checkpoint_id", "checkpoint_ns"):
            configurable.pop(key, None)
        metadata = {key: configurable[key] for key in recorded.keys() & configurable} | (given.get("metadata") or {})
        return {**given, "configurable": configurable, "metadata": metadata}

    # When the graph has stopped.

    def _after_pause(self) -> bool:
        """Give the recorded answers to what was asked. Returns whether the graph is to be resumed."""
        stage, invocation = self._stage, self._judge.invocation
        if self._is_run_over:
            return False
        answered = list(map(self._answer, invocation.asked.values()))
        if any(answered) or stage.differences:
            return True
        step = stage.step
        paused = [Mismatch(("status",), "it went on", "it paused")]
        is_stop_allowed = step.is_resumed or not step.child or not stage.counted(paused)
        if invocation.has_moved and not invocation.asked and is_stop_allowed:
            return True  # It is at a breakpoint. The recorded run may have been too, or that is ignored.
        if step.child:
            waiting = [question.task.node for question in invocation.asked.values()] or due_at(step.checkpoint)
            stage.report(", ".join(waiting), paused)
        return False

    def _answer(self, question: LiveQuestion) -> bool:
        """Compare a question, and hand its task the next answer. Returns whether there is one."""
        stage, recording = self._stage, self._recording
        task, interrupt, number = question
        asked = [found for line in task.recorded.lines for found in dict(recording.writes(line)).get(INTERRUPT, ())]
        same_id = [found for found in asked if found.id == interrupt.id]
        # Older releases give all the questions of a task one id, so the answers before each tell them apart.
        lines = (dict(recording.writes(line)) for line in task.recorded.lines if same_id)
        due = [found for line in lines if len(line.get(RESUME, ())) == number for found in line.get(INTERRUPT, ())]
        same_id = [found for found in due if found.id == interrupt.id] or due or same_id
        answers = recording.last_write(task.recorded, RESUME) or []
        has_answer = len(answers) > number
        happened = recording.comparable(interrupt.value)
        # A subgraph that saves nothing asks under a new id each time, and its answers are only on the root.
        is_from_unsaved = bool(asked) and not same_id and not answers and self._saver.give_plain_answer()
        if not same_id and not has_answer and (answers or not asked):
            stage.report(task.node, [Mismatch(("question",), ABSENT, happened)], "The recorded run did not ask this.")
        # One that was asked before a person's change may quote an old value.
        elif (same_id or not has_answer) and not stage.step.since:
            values = (recording.comparable(found.value) for found in same_id or asked)
            each = (stage.mismatches(task, value, happened, ("question",)) for value in values)
            nearest = min(each, key=len)
            stage.report(task.node, nearest)
            self._judge_calls_before(question)
        if has_answer:
            self._saver.keep(task.loop, task.id, [(RESUME, answers[: number + 1])])
        if has_answer or is_from_unsaved:
            stage.answered.update(found.id for found in same_id or asked[:1] if has_answer == bool(same_id))
        return has_answer or is_from_unsaved

    def _judge_calls_before(self, question: LiveQuestion) -> None:
        """A guarded call that waited for an approval must still wait. One that came before the question still must."""
        stage, recording = self._stage, self._recording
        task, _, number = question
        writes = ((line, dict(recording.writes(line))) for line in task.recorded.lines)
        asked = [time_of(line) for line, own in writes if INTERRUPT in own and len(own.get(RESUME, ())) == number]
        is_last = task.recorded.waits and len(recording.last_write(task.recorded, RESUME) or ()) == number
        # In a subgraph, the ledger does not say which of a step's tasks made a call.
        has_made_all = is_last and not task.taken.skipped_code and not (task.outer and task.has_siblings)
        guarded_calls = self._stand_ins.guarded_calls
        for stored in guarded_calls.of_step(task) if asked else ():
            record = stored.record
            # One that asks from inside, or that was tried again, has no one place.
            if stored.status != "done" or "used" in record or record.get("attempt", 1) > 1:
                continue
            path = ("calls", record["tool"])
            if time_in(record, "started_at") > asked[-1]:
                if record["id"] in task.taken.used:
                    stage.report(task.node, stage.counted([Mismatch(path, "after the answer", "before the question")]))
            elif has_made_all and not guarded_calls.covers(task, record, "started_at"):
                stage.report(task.node, stage.counted([Mismatch(path, "before the question", ABSENT)]))

    def _raised(self, error: Exception) -> None:
        """An error is a difference, unless it is about the replay, or the record ends with one in that task too."""
        stage, failed = self._stage, self._judge.invocation.failed
        if any(text in str(error) for text in _NEEDS_ASYNC):
            fix = "Use `await saver.threads.areplay(...)`."
            stage.refusal = NeedsAsync("The graph has a part that is only async.", where="graph", fix=fix)
        elif _NEEDS_SYNC in str(error):
            fix = "Use saver.threads.replay(...), outside an event loop or in asyncio.to_thread()."
            stage.refusal = UsageError("The graph has middleware that is only sync.", where="graph", fix=fix)
        elif not failed and isinstance(error, UNREADABLE) and not isinstance(error, EncodingError):
            stage.refusal = error
        elif not (failed and failed.is_open and failed.recorded.last_with(ERROR)):
            node = failed.node if failed else ", ".join(due_at(stage.step.checkpoint))
            stage.report(node, [Mismatch(("error",), ABSENT, self._recording.comparable(repr(error)))])
