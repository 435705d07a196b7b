"""`Player`: runs today's graph through a thread's recorded steps, and compares as it goes.

Each recorded run is resumed from the checkpoint with which it began, so inputs, updates, forks and edits are all as
they were. Each new checkpoint takes the id of the recorded one, and so its tasks and questions have the recorded ids.
A value that matches the record is replaced by the recorded one, so no new id or time reaches the next step.

Nothing is saved. The graph's checkpointer reads the record, and keeps the writes of the running step in memory.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

from langchain_core.runnables import RunnableConfig
from langgraph.channels import UntrackedValue
from langgraph.errors import GraphInterrupt

from ..._core.errors import EncodingError, RepoCheckpointerError, UsageError
from ..._core.json import ABSENT, Json, Path, format_path
from ..._ledger.guard import STAND_IN
from ..._threads.channels import ERROR, INTERRUPT, RESUME, SENDS, START, is_state
from ..._threads.history import Checkpoint
from ..._threads.status import has_triggers
from .. import compat
from ..store import RepoStore
from ..task import node_names
from ..triggers import triggers
from . import hooks, scratch
from .checkpointer import ReplaySaver
from .compare import Comparer, Ignored, Mismatch, is_rewritten_again
from .record import RecordedTask, Recording, Step
from .results import Difference, ReplayResult
from .stand_ins import StandIns
from .tasks import LiveTask, Taken, by_channel, is_compared, is_kept_as_writes, path_of, routing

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
    """One replay. Inside `with player.playing():`, invoke `graph` once for each config that `runs` gives."""

    step: Step

    def __init__(self, recording: Recording, graph: Any, config: RunnableConfig, ignored: Ignored) -> None:
        self.recording = recording
        self._config = config
        self._ignored = ignored
        self._scratch = scratch.Scratch(recording.thread_id)
        self._stand_ins = StandIns(self, self._scratch)
        self._saver = ReplaySaver(recording, self)
        is_foreign = graph.store is not None and not isinstance(graph.store, RepoStore)
        store = scratch.ScratchStore(graph.store, self._scratch) if is_foreign else graph.store
        self.graph = graph.copy({"checkpointer": self._saver, "store": store})

        self._differences: list[Difference] = []
        self._refusal: Exception | None = None
        self._steps_run = 0
        self._played: set[Step] = set()
        self._first_parts = {step.checkpoint.id: step for step in reversed(recording.steps)}
        self._comparer = Comparer(0)
        # These hold for one call of the graph.
        self._loops: dict[str, Any] = {}
        self._tasks: dict[str, LiveTask] = {}
        self._asked: dict[str, tuple[LiveTask, Any, int]] = {}
        self._has_moved = self._is_run_over = False
        self._failed_node = ""
        self._failed_again = False
        self.has_started = False

    # The runs.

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
            self._stand_ins.is_over = True
            hooks.REPLAY.reset(tokens[0])
            STAND_IN.reset(tokens[1])
            self._scratch.close()

    @contextmanager
    def one_run(self) -> Iterator[None]:
        """Around each call of the graph. An error is a difference, unless the recorded run ended with one here too."""
        try:
            yield
        except Exception as error:
            if self._failed_again and not any(text in str(error) for text in _NEEDS_ASYNC):
                self._is_run_over = True
            else:
                self._raised(error)

    def runs(self) -> Iterator[RunnableConfig]:
        for first in self.recording.steps:
            if first in self._played:
                continue
            self._comparer = Comparer(first.began.timestamp())
            self._enter(first)
            self._is_run_over = False
            # A run's config shows on the checkpoints that it saved, and an update has a config of its own.
            is_input = self.recording.source(first.checkpoint) == "input"
            configured = first.checkpoint if is_input and not first.is_restart else first.child or first.checkpoint
            while True:
                self._loops, self._tasks, self._asked, self._has_moved = {}, {}, {}, False
                self._failed_node, self._failed_again = "", False
                yield self._config_like(configured)
                with self.recording.mutex:
                    goes_on = self._after_pause()
                self._stop_if_over()
                if not goes_on:
                    break
                configured = self.step.child or configured

    def result(self) -> ReplayResult:
        if self._refusal:
            raise self._refusal
        return ReplayResult(self.recording.thread_id, list(self._differences), self._steps_run)

    def _enter(self, step: Step) -> None:
        self.step = step
        self._played.add(step)
        self._comparer.ended = step.ended.timestamp()
        self._scratch.enter(step)
        self._saver.enter(step)

    def _config_like(self, checkpoint: Checkpoint) -> RunnableConfig:
        recorded, given = self.recording.options(checkpoint), self._config
        configurable = recorded | dict(given.get("configurable") or {}) | {"thread_id": self.recording.thread_id}
        for key in ("checkpoint_id", "checkpoint_ns"):
            configurable.pop(key, None)
        metadata = {key: configurable[key] for key in recorded.keys() & configurable} | (given.get("metadata") or {})
        return {**given, "configurable": configurable, "metadata": metadata}

    def _after_pause(self) -> bool:
        """Give the recorded answers to what was asked. Returns whether the graph is to be resumed."""
        answered = [self._answer(*asked) for asked in self._asked.values()]
        if self._differences or self._is_run_over:
            return False
        step = self.step
        # A breakpoint in a subgraph.
        if any(answered) or (self._has_moved and not self._asked and (step.is_resumed or not step.child)):
            return True
        if step.child:
            waiting = [task.node for task, _, _ in self._asked.values()] or _due(step.checkpoint)
            self.report(", ".join(waiting), [Mismatch(("status",), "it went on", "it paused")])
        return False

    def _answer(self, task: LiveTask, question: Any, given: int) -> bool:
        """Compare a question, and hand its task the next answer. Returns whether there is one."""
        recording = self.recording
        asked = [found for line in task.recorded.lines for found in dict(recording.writes(line)).get(INTERRUPT, ())]
        answers = recording.last_write(task.recorded, RESUME) or []
        same_id = [found for found in asked if getattr(found, "id", None) == question.id]
        happened = recording.comparable(question.value)
        if len(answers) <= given and not asked:
            self.report(task.node, [Mismatch(("question",), ABSENT, happened)], "The recorded run did not ask here.")
            return False
        # One that was asked before a person's change may quote an old value.
        if asked and (same_id or len(answers) <= given) and not self.step.since:
            values = (recording.comparable(getattr(found, "value", found)) for found in same_id or asked)
            self.report(task.node, min((self.mismatches(task, v, happened, ("question",)) for v in values), key=len))
        if len(answers) > given:
            self._saver.keep(task.loop, task.id, [(RESUME, answers[: given + 1])])
            return True
        # A subgraph that saves nothing asks under a new id each time, and its answers are only on the root.
        return not same_id and self._saver.give_plain_answer()

    def _raised(self, error: Exception) -> None:
        if self._differences or self._refusal:
            return
        if any(text in str(error) for text in _NEEDS_ASYNC):
            fix = "Use `await saver.threads.areplay(...)`."
            self._refusal = NeedsAsync("The graph has a part that is only async.", where="graph", fix=fix)
        elif _NEEDS_SYNC in str(error):
            fix = "Use saver.threads.replay(...)."
            self._refusal = UsageError("The graph has middleware that is only sync.", where="graph", fix=fix)
        elif self._failed_node or isinstance(error, EncodingError) or not isinstance(error, RepoCheckpointerError):
            happened = self.recording.comparable(repr(error))
            self.report(
                self._failed_node or ", ".join(_due(self.step.checkpoint)), [Mismatch(("error",), ABSENT, happened)]
            )
        else:
            self._refusal = error

    # What the stand-ins use.

    def task_of(self, config: Mapping[str, Any]) -> LiveTask:
        """The innermost task around some code that the record could know of."""
        if self._stand_ins.is_over:
            raise hooks.Stop
        ns = (config.get("metadata") or {}).get(compat.TASK_KEY, "")
        with self.recording.mutex:
            task = self._task_at(ns) or LiveTask(self.recording, RecordedTask(), ns, self._loops.get(""), None, True)
            if task.ns == ns and compat.is_in_task(config):
                attempt = compat.execution_of(config["configurable"]).node_attempt
                if attempt > task.taken.number:
                    task.taken = Taken(attempt)
            return task

    def _task_at(self, ns: str) -> LiveTask | None:
        while ns:
            task_id = ns.rpartition("|")[2].rpartition(":")[2]
            if task_id not in self._tasks:
                loop = next((loop for loop in self._loops.values() if task_id in loop.tasks), None)
                if loop:
                    recorded = self.step.tasks.get(task_id) or RecordedTask()
                    outer = self._task_at(ns.rpartition("|")[0])
                    task = self._tasks[task_id] = LiveTask(
                        self.recording, recorded, ns, loop, outer, bool(self.step.child)
                    )
                    task.answers_given = self._saver.count_answers(loop, task_id)
            if task_id in self._tasks:
                return self._tasks[task_id]
            ns = ns.rpartition("|")[0]
        return None

    def mismatches(self, task: LiveTask, recorded: Json, happened: Json, path: Path) -> list[Mismatch]:
        return self._counted(self._comparer.mismatches(recorded, happened, path, task.is_old))

    def _counted(self, mismatches: Iterable[Mismatch]) -> list[Mismatch]:
        return [mismatch for mismatch in mismatches if mismatch.path not in self._ignored]

    def report(self, node: str, mismatches: list[Mismatch], note: str = "") -> None:
        place = {"turn": self.step.turn, "step": self.recording.number(self.step), "node": node}
        for path, *values in mismatches:
            recorded, happened = (None if value is ABSENT else value for value in values)
            found = Difference(**place, path=format_path(path), recorded=recorded, happened=happened, note=note)  # type: ignore[arg-type]
            if found not in self._differences:
                self._differences.append(found)

    def stop(self, error: Exception | None = None) -> NoReturn:
        self._refusal = self._refusal or error
        raise hooks.Stop

    def _stop_if_over(self) -> None:
        if self._differences or self._refusal:
            self.stop()

    # The steps of the graph and its subgraphs.

    def step_begins(self, loop: Any) -> None:
        with self.recording.mutex:
            self._stop_if_over()
            ns = hooks.namespace_of(loop)
            self._loops[ns] = loop
            self.has_started = True
            checkpoint = self._saver.position(ns)
            assert checkpoint
            if not ns and self.recording.source(checkpoint) == "input" and not self._saver.has_paused:
                hooks.take_as_new_input(loop)
            self._check_nodes(loop, checkpoint)
            for task in list(loop.tasks.values()):
                live = self._live(task)
                has_begun = any(inner.startswith(live.ns) for inner in self.step.inner) or self._has_lines(live)
                if live.is_open and not has_begun and not task.writes:
                    del loop.tasks[task.id]

    def _live(self, task: Any) -> LiveTask:
        live = self._task_at(task.config["metadata"][compat.TASK_KEY])
        assert live
        return live

    def _has_lines(self, task: LiveTask) -> bool:
        """Whether a task that never ended left anything to compare: a question, or the results of its `@task`s."""
        is_entrypoint = START in task.loop.checkpoint["channel_values"] and len(self.step.tasks) > 1
        return is_entrypoint or task.recorded.last_with(INTERRUPT) is not None

    def _check_nodes(self, loop: Any, checkpoint: Checkpoint) -> None:
        """Before any runs: the step must have the recorded nodes. One that has gone is silently left out."""
        due = triggers(loop.checkpoint)
        gone = Counter([*due.next, *due.sends]) - hooks.nodes_of(loop) - Counter([START])
        gone = Counter(node for node in gone if node not in loop.nodes)
        if gone:
            mismatch = Mismatch(("next",), _due(checkpoint), sorted(hooks.nodes_of(loop).elements()))
            self.report(self._named(loop, gone), [mismatch], "The graph has no such node.")
            self.stop()

    def _named(self, loop: Any, nodes: Iterable[str]) -> str:
        around = node_names(hooks.namespace_of(loop))
        return ", ".join(f"{around}|{node}" if around else node for node in dict.fromkeys(nodes))

    def task_wrote(self, loop: Any, task: Any, writes: Any) -> None:
        """This runs in a future's callback, which cannot raise."""
        with self.recording.mutex:
            live, by_name = self._live(task), dict(writes)
            try:
                if INTERRUPT in by_name:
                    self._note_questions(live, by_name)
                elif ERROR in by_name:
                    self._note_error(live, by_name[ERROR])
                elif not live.taken.has_ended and not self._differences:
                    self._compare_task(live, task)
            except EncodingError as error:
                self.report(live.node, [Mismatch(("error",), ABSENT, error.cause)])
            except Exception as error:
                self._refusal = self._refusal or error
            self._saver.keep(loop, task.id, writes)

    def _note_questions(self, task: LiveTask, writes: dict[str, Any]) -> None:
        for question in writes[INTERRUPT]:
            # Each task around the one that asks repeats its question.
            if question.id not in self._asked or len(task.ns) > len(self._asked[question.id][0].ns):
                self._asked[question.id] = task, question, max(len(writes.get(RESUME, ())), task.answers_given)

    def _note_error(self, task: LiveTask, error: BaseException) -> None:
        if isinstance(error, Exception) and not (task.recorded.end and task.recorded.last_with(ERROR)):
            self._failed_node = self._failed_node or task.node
            self._failed_again = self._failed_again or (task.is_open and task.recorded.last_with(ERROR) is not None)

    def _compare_task(self, live: LiveTask, task: Any) -> None:
        recorded, taken, recording = live.recorded, live.taken, self.recording
        if recorded.end is None:
            question = recording.last_write(recorded, INTERRUPT)
            if question and recorded.lines[-1] is recorded.last_with(INTERRUPT):
                waiting = Mismatch(("question",), recording.comparable(question[0].value), ABSENT)
                self.report(live.node, [waiting], "The recorded run waits here for an answer.")
            elif not live.is_open:
                self.report(live.node, [Mismatch(("next",), ABSENT, task.name)], "The recorded run has no such task.")
            return
        if recorded.end is recorded.last_with(ERROR):
            self.report(live.node, [Mismatch(("error",), recording.last_write(recorded, ERROR), ABSENT)])
            return
        self.report(live.node, self._counted(self._stand_ins.missed(live)), "Today's code does not make this call.")
        if not taken.skipped_code and recorded.last_with(RESUME) and RESUME not in dict(task.writes):
            question = recording.last_write(recorded, INTERRUPT)
            asked = Mismatch(("question",), recording.comparable(question[0].value) if question else "one", ABSENT)
            self.report(live.node, self._counted([asked]), "Today's code does not ask this.")

        writes = _without_doubles(list(task.writes), live)
        if taken.may_steer:
            lacking = routing(live.outputs) - routing(writes)
            writes += [write for write in live.outputs if routing([write]) & lacking]
        before, after = by_channel(recording.outputs(recorded)), by_channel(writes)
        for channel in before | after:
            if isinstance(live.loop.specs.get(channel), UntrackedValue):
                continue
            if channel == SENDS and routing(live.outputs) != routing(writes):
                continue  # That is reported with the next step's nodes.
            if self._is_same_write(live, channel, before.get(channel, []), after.get(channel, [])):
                writes = [write for write in writes if write[0] != channel]
                writes += [(channel, value) for value in before[channel]]
        task.writes.clear()
        task.writes.extend(writes)

    def _is_same_write(self, task: LiveTask, channel: str, recorded: list[Any], happened: list[Any]) -> bool:
        values = task.comparable(channel, recorded), task.comparable(channel, happened)
        found = self._comparer.mismatches(*values, path_of(channel), task.is_old)
        real = [mismatch for mismatch in found if not (task.taken.is_from_state and is_rewritten_again(mismatch))]
        placed = (mismatch._replace(path=task.place_in_state(channel, mismatch.path)) for mismatch in real)
        self.report(task.node, self._counted(placed))
        return not real

    def checkpoint_made(self, loop: Any) -> None:
        with self.recording.mutex:
            ns = hooks.namespace_of(loop)
            tasks = [
                task
                for task in getattr(loop, "tasks", {}).values()
                if not compat.is_called_task(task.config["metadata"])
            ]
            recorded = self._saver.following(ns)
            if recorded is None or self.recording.source(recorded) != loop.checkpoint_metadata["source"]:
                self._past_the_record(loop, ns)
            self._compare_next(loop, recorded, tasks)
            self._compare_called(loop, ns)
            if not self._differences:
                self._compare_state(loop, recorded, self._named(loop, (task.name for task in tasks)) or node_names(ns))
            self._stop_if_over()
            hooks.rename_checkpoint(loop, recorded.id)
            self._saver.move(loop, recorded)
            self._has_moved = self._has_moved or bool(ns)
            if ns:
                return
            self._steps_run += 1
            self._has_moved = False
            following = self._first_parts.get(recorded.id)
            if following is None or following.is_restart or following in self._played:
                self._is_run_over = True
                raise GraphInterrupt()
            self._enter(following)

    def _past_the_record(self, loop: Any, ns: str) -> NoReturn:
        around = self._task_at(ns)
        if around and not around.is_open:
            happened = "a subgraph" if ns not in self.step.inner else "another step"
            self.report(around.node, [Mismatch(("next",), ABSENT, happened)], "The recorded run has no such step.")
        self._stop_if_over()
        raise GraphInterrupt()

    def _compare_next(self, loop: Any, recorded: Checkpoint, tasks: list[Any]) -> None:
        due = triggers(loop.checkpoint)
        happened = sorted([*due.next, *due.sends])
        if happened != _due(recorded):
            routers = [task for task in tasks if routing(task.writes) != routing(self._live(task).outputs)]
            node = self._named(loop, (task.name for task in routers or tasks))
            self.report(node, [Mismatch(("next",), _due(recorded), happened)])

    def _compare_called(self, loop: Any, ns: str) -> None:
        """Each `@task` that finished in the recorded step must have been called."""
        began = self._saver.position(ns)
        for task_id, task in self.step.tasks.items():
            is_here = began and task.checkpoint and task.checkpoint.id == began.id
            if is_here and task.end and task.is_called_by_node and task_id not in loop.tasks:
                result = self.recording.comparable(self.recording.outputs(task)[0][1])
                node = self._named(loop, (task.name for task in list(loop.tasks.values())[:1]))
                self.report(node, [Mismatch(("next",), {"task_result": result}, ABSENT)], "A @task was not called.")

    def _compare_state(self, loop: Any, recorded: Checkpoint, node: str) -> None:
        """What the reducers made of the writes. Those writes have passed, so any id may be new here."""
        before = self.recording.load(recorded).checkpoint["channel_values"]
        after = loop.checkpoint["channel_values"]
        for channel in before | after:
            is_new_or_gone = channel not in loop.specs or channel not in before
            if not (is_compared(channel) or channel == START) or is_kept_as_writes(loop.specs.get(channel)):
                continue
            values = [
                self.recording.comparable(side[channel]) if channel in side else ABSENT for side in (before, after)
            ]
            # A channel that nothing wrote to may have been added or dropped, but no node did anything different.
            if is_new_or_gone and channel not in (loop.updated_channels or ()):
                continue
            path = ("values",) if channel == START else path_of(channel)
            found = list(self._comparer.mismatches(values[0], values[1], path, lambda _: False))
            self.report(node, self._counted(found))
            if not found and channel in (loop.updated_channels or ()):
                hooks.set_channel(loop, channel, before[channel])
        handle = self.recording.handle
        if handle.settings.state_schema and not recorded.ns:
            kept = (name for name in after if is_state(name) and not is_kept_as_writes(loop.specs.get(name)))
            state = {name: handle.codec.encode_clear(after[name], handle.where, ()) for name in kept}
            for fault in handle.schema_faults(state, loop.checkpoint, done=not has_triggers(recorded)):
                self.report(
                    node, [Mismatch(("error",), ABSENT, fault.describe(("values",)))], "state_schema refuses it."
                )


def _due(checkpoint: Checkpoint) -> list[str]:
    return sorted([*checkpoint.record.get("next", ()), *checkpoint.record.get("sends", ())])


def _without_doubles(writes: list[tuple[str, Any]], task: LiveTask) -> list[tuple[str, Any]]:
    """A task's writes without those made for its tools that turn out to be its own, or its middleware's."""
    spare = Counter(channel for channel, _ in writes) - Counter(channel for channel, _ in task.outputs)
    for channel, value in reversed(task.taken.side_writes or ()):
        if spare[channel] > 0:
            spare[channel] -= 1
            del writes[next(i for i, write in enumerate(writes) if write[0] == channel and write[1] is value)]
    return writes
