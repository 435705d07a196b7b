"""`StepJudge`: follows the steps of a replayed graph and its subgraphs, and compares each with the record.

Each new checkpoint takes the id of the recorded one, and so its tasks and questions have the recorded ids. A value that
matches the record is replaced by the recorded one, so no new id or time reaches the next step.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from langgraph.channels import UntrackedValue
from langgraph.errors import GraphInterrupt

from ..._core.errors import EncodingError
from ..._core.json import ABSENT
from ..._threads.channels import ERROR, INTERRUPT, RESUME, SENDS, START
from ..._threads.history import Checkpoint
from ..._threads.status import has_triggers
from ..._threads.stops import Breakpoints
from .. import compat
from ..task import node_names
from ..triggers import triggers
from . import hooks
from .checkpointer import ReplaySaver
from .compare import Mismatch, is_rewritten_again
from .record import CLOCK_STEP, Writes, due_at, time_of
from .stage import Stage, rebuilt_error
from .stand_ins import StandIns
from .tasks import LiveTask, by_channel, is_compared, is_kept_as_writes, path_of, routing, schema_faults


class LiveQuestion(NamedTuple):
    task: LiveTask
    interrupt: Any
    number: int
    """How many answers its task has had."""


@dataclass
class Invocation:
    """What one call of the graph came to."""

    asked: dict[str, LiveQuestion] = field(default_factory=dict)
    has_moved: bool = False
    """Some graph reached a new checkpoint."""
    failed: LiveTask | None = None
    """The first task that raised, where the record has no error that was handled."""


class StepJudge:
    """`go_on` is called when the root graph has ended a step, and says whether the recorded run went on."""

    def __init__(self, stage: Stage, stand_ins: StandIns, go_on: Callable[[], bool]) -> None:
        self.invocation = Invocation()
        self.saver = ReplaySaver(stage.recording, self)
        self.has_started = False
        self._stage = stage
        self._recording = stage.recording
        self._stand_ins = stand_ins
        self._go_on = go_on
        self._run_whole: set[str] = set()

    # Before a step.

    def step_begins(self, loop: Any) -> None:
        stage, ns = self._stage, hooks.namespace_of(loop)
        with self._recording.mutex:
            stage.stop_if_settled()
            stage.loops[ns], self.has_started = loop, True
            checkpoint = self.saver.position(ns)
            assert checkpoint
            due = triggers(loop.checkpoint)
            gone = [node for node in (*due.next, *due.sends) if node not in loop.nodes and node != START]
            if gone:
                happened = sorted(task.name for task in loop.tasks.values())
                mismatch = Mismatch(("next",), due_at(checkpoint), happened)
                stage.report(_named(loop, gone), [mismatch], "The graph has no such node.")
                stage.stop()
            # The node at which an unfinished thread stands has done nothing to compare with, and does not run.
            for task in list(loop.tasks.values()):
                live = stage.live(task)
                if live.is_open and not task.writes and not self._has_begun(live):
                    del loop.tasks[task.id]

    def task_called(self, task: Any) -> BaseException | None:
        """What a `@task` is to raise without running, if the record has no result of it."""
        with self._recording.mutex:
            live = self._stage.live(task)
            if live.recorded.end or self._has_begun(live):
                return None
            if live.is_open:
                return GraphInterrupt()
            error = self._recording.last_write(live.recorded, ERROR)
            return None if error is None else rebuilt_error(str(error))

    def _has_begun(self, task: LiveTask) -> bool:
        """Whether a task that never ended left anything behind: a question, a subgraph's steps or a `@task`."""
        step = self._stage.step
        has_called = any(other.caller_path == task.path for other in step.tasks.values() if other.end)
        return has_called or bool(step.inner_of(task.ns)) or task.recorded.last_with(INTERRUPT) is not None

    # After each task.

    def task_wrote(self, loop: Any, task: Any, writes: Any) -> None:
        """This runs in a future's callback, which cannot raise."""
        stage = self._stage
        with self._recording.mutex:
            live, by_name = stage.live(task), dict(writes)
            try:
                if INTERRUPT in by_name:
                    self._note_questions(live, by_name)
                elif ERROR in by_name:
                    if isinstance(by_name[ERROR], Exception) and not live.recorded.has_failed:
                        self.invocation.failed = self.invocation.failed or live
                elif not live.taken.has_ended and not stage.differences:
                    self._judge_task(live, task)
            except EncodingError as error:
                stage.report(live.node, [Mismatch(("error",), ABSENT, error.cause)])
            except Exception as error:
                stage.refusal = stage.refusal or error
            self.saver.keep(loop, task.id, writes)

    def _note_questions(self, task: LiveTask, writes: dict[str, Any]) -> None:
        asked = self.invocation.asked
        for found in writes[INTERRUPT]:
            # Each task around the one that asks repeats its question.
            if found.id not in asked or len(task.ns) > len(asked[found.id].task.ns):
                asked[found.id] = LiveQuestion(task, found, max(len(writes.get(RESUME, ())), task.answers_given))

    def _judge_task(self, live: LiveTask, task: Any) -> None:
        stage, recorded, recording = self._stage, live.recorded, self._recording
        questions = recording.last_write(recorded, INTERRUPT)
        unasked = Mismatch(("question",), recording.comparable(questions[0].value) if questions else "one", ABSENT)
        if recorded.waits:
            stage.report(live.node, [unasked], "The recorded run waits here for an answer.")
        elif recorded.has_failed:
            stage.report(live.node, [Mismatch(("error",), recording.last_write(recorded, ERROR), ABSENT)])
        elif recorded.end is None and not live.is_open:
            stage.report(live.node, [Mismatch(("next",), ABSENT, task.name)], "The recorded run ended no such task.")
        elif recorded.end:
            if not live.taken.skipped_code:
                self._run_whole.add(live.id)
                answers = len(recording.last_write(recorded, RESUME) or ())
                if answers > len(dict(task.writes).get(RESUME, ())):
                    stage.report(live.node, stage.counted([unasked]), "Today's code does not ask this.")
                self._judge_subgraphs(live, may_retry=bool(task.retry_policy))
            stage.report(live.node, stage.counted(self._stand_ins.missed(live)), "Today's code does not make it.")
            writes = self._judged_writes(live, list(task.writes))
            task.writes.clear()
            task.writes.extend(writes)

    def _judge_subgraphs(self, task: LiveTask, *, may_retry: bool) -> None:
        """Each graph that a task ran itself, and not through a call that was answered, must have been started."""
        own = [chain[0] for chain in self._stage.step.started_by(task.ns)]
        # A retry starts its graphs anew, and the record does not tell those from further ones.
        for first in own[:1] if may_retry else own:
            is_left_out = self.saver.following(first.ns) is first
            is_due = task.recorded.spans(time_of(first.state), CLOCK_STEP)
            if is_left_out and is_due and not self._stand_ins.guarded_calls.covers(task, dict(first.record)):
                mismatch = Mismatch(("next",), "a subgraph", ABSENT)
                self._stage.report(task.node, [mismatch], "Today's code does not run it.")

    def _judged_writes(self, task: LiveTask, writes: Writes) -> Writes:
        """Compare a task's writes. Returns them with the recorded ones in the place of those that match."""
        writes = _without_doubles(writes, task)
        if task.taken.may_steer:
            lacking = routing(task.outputs) - routing(writes)
            writes += [write for write in task.outputs if routing([write]) & lacking]
        before, after = by_channel(self._recording.outputs(task.recorded)), by_channel(writes)
        for channel in before | after:
            if isinstance(task.loop.specs.get(channel), UntrackedValue):
                continue
            if channel == SENDS and routing(task.outputs) != routing(writes):
                continue  # That is reported with the next step's nodes.
            values = (task.encoded(channel, side.get(channel, [])) for side in (before, after))
            found = self._stage.comparer.mismatches(next(values), next(values), path_of(channel), task.is_old)
            real = [mismatch for mismatch in found if not (task.taken.is_from_state and is_rewritten_again(mismatch))]
            siblings = map(self._stage.live, list(task.loop.tasks.values()) if real else ())
            earlier = [other for other in siblings if other.path < task.path]
            placed = (one._replace(path=task.place_in_state(channel, one.path, earlier)) for one in real)
            self._stage.report(task.node, self._stage.counted(placed))
            if not real:
                writes = [write for write in writes if write[0] != channel]
                writes += [(channel, value) for value in before[channel]]
        return writes

    # After a step.

    def checkpoint_made(self, loop: Any) -> None:
        stage, ns = self._stage, hooks.namespace_of(loop)
        with self._recording.mutex:
            recorded = self.saver.following(ns)
            if recorded is None or self._recording.source(recorded) != loop.checkpoint_metadata["source"]:
                self._past_the_record(ns)
            tasks = list(getattr(loop, "tasks", {}).values())
            nodes = [task for task in tasks if not compat.is_called_task(task.config["metadata"])]
            names = _named(loop, (task.name for task in nodes)) or node_names(ns)
            for task, mismatch in self._stand_ins.guarded_calls.missed(list(map(stage.live, tasks)), self._run_whole):
                stage.report(task.node, stage.counted([mismatch]), "Today's code does not make this call.")
            self._judge_called(loop, nodes)
            is_state_due = not stage.differences
            self._judge_next(loop, recorded, nodes)
            if is_state_due and not stage.differences:
                self._judge_state(loop, recorded, names)
                self._judge_by_schema(loop, recorded, names)
            stage.stop_if_settled()

            hooks.rename_checkpoint(loop, recorded.id)
            self.saver.move(loop, recorded)
            self.invocation.has_moved = True
            if not ns and not self._go_on():
                raise GraphInterrupt()

    def _past_the_record(self, ns: str) -> NoReturn:
        around = self._stage.task_at(ns)
        if around and not around.is_open:
            happened = "another step" if ns in self._stage.step.inner else "a subgraph"
            self._stage.block(around, [Mismatch(("next",), ABSENT, happened)], "The recorded run has no such step.")
        self._stage.stop_if_settled()
        raise GraphInterrupt()

    def _judge_next(self, loop: Any, recorded: Checkpoint, nodes: list[Any]) -> None:
        due = triggers(loop.checkpoint)
        happened = sorted([*due.next, *due.sends])
        if happened != due_at(recorded):
            routers = [task for task in nodes if routing(task.writes) != routing(self._stage.live(task).outputs)]
            names = _named(loop, (task.name for task in routers or nodes))
            self._stage.report(names, [Mismatch(("next",), due_at(recorded), happened)])
        elif "breakpoint" in recorded.record and "breakpoint_given" not in recorded.record:
            stops = Breakpoints(loop.interrupt_before, loop.interrupt_after)
            if not stops.met(happened, [task.name for task in nodes]):
                gone = self._stage.counted([Mismatch(("status",), "it paused", "it went on")])
                note = "The graph has no breakpoint here any more."
                self._stage.report(_named(loop, [recorded.record["breakpoint"]]), gone, note)

    def _judge_called(self, loop: Any, nodes: list[Any]) -> None:
        """Each `@task` that a node had a result from must have been called."""
        for caller in map(self._stage.live, nodes):
            for task_id, task in self._stage.step.tasks.items() if caller.id in self._run_whole else ():
                is_its_own = task.checkpoint_id == caller.checkpoint_id and task.caller_path == caller.path
                if is_its_own and task.end and task_id not in loop.tasks:
                    result = self._recording.comparable(self._recording.outputs(task)[0][1])
                    mismatch = Mismatch(("next",), {"result": result}, ABSENT)
                    self._stage.report(caller.node, [mismatch], "Today's code does not call this @task.")

    def _judge_state(self, loop: Any, recorded: Checkpoint, node: str) -> None:
        """What the reducers made of the writes. Those writes have passed, so any id may be new here."""
        recording = self._recording
        for channel in sorted(loop.updated_channels or ()):
            if not (is_compared(channel) or channel == START) or channel in recorded.record.get("transcripts", ()):
                continue
            after = loop.checkpoint["channel_values"].get(channel, ABSENT)
            before = recording.value_at(recorded, channel, after)
            is_delta = is_kept_as_writes(loop.specs.get(channel))
            if is_delta:
                if before is ABSENT:
                    continue  # Only a snapshot has its value.
                before, after = getattr(before, "value", before), loop.channels[channel].get()
            path = ("values",) if channel == START else path_of(channel)
            values = recording.encoded(before), recording.encoded(after)
            found = list(self._stage.comparer.mismatches(*values, path, lambda _: False))
            self._stage.report(node, self._stage.counted(found))
            if not found and before is not ABSENT and not is_delta:
                hooks.set_channel(loop, channel, before)

    def _judge_by_schema(self, loop: Any, recorded: Checkpoint, node: str) -> None:
        if not recorded.ns:
            for fault in schema_faults(self._recording.handle, loop.checkpoint, loop.specs, not has_triggers(recorded)):
                mismatch = Mismatch(("error",), ABSENT, fault)
                self._stage.report(node, [mismatch], "The saver's state_schema would refuse this step.")


def _named(loop: Any, nodes: Iterable[str]) -> str:
    around = node_names(hooks.namespace_of(loop))
    return ", ".join(f"{around}|{node}" if around else node for node in dict.fromkeys(nodes))


def _without_doubles(writes: Writes, task: LiveTask) -> Writes:
    """A task's writes without those made for its tools that turn out to be its own, or its middleware's."""
    spare = Counter(channel for channel, _ in writes) - Counter(channel for channel, _ in task.outputs)
    for channel, value in reversed(task.taken.side_writes or ()):
        if spare[channel] > 0:
            spare[channel] -= 1
            del writes[next(i for i, write in enumerate(writes) if write[0] == channel and write[1] is value)]
    return writes
