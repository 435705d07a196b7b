"""What a thread's log says of its steps and tasks, in the form that a replay needs.

A *step* leads from a root checkpoint to the next. A person may have changed the state in the middle of one: by a hand
edit, a `Command`'s update or an update of a subgraph. That cuts the step in two, and only the last part has an end.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import pairwise, takewhile
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from msgspec.structs import replace

from ..._core.errors import MissingError, UsageError, reworded
from ..._core.json import ABSENT, Json, Record, same
from ..._core.text import suggestion
from ..._ledger.call_store import CallStore
from ..._threads.answers import question_ids
from ..._threads.channels import (
    BUDGET_QUESTION,
    CONTROL_WRITES,
    ERROR,
    HANDLED_ERROR,
    INTERRUPT,
    NULL_TASK,
    PUSH_PATH,
    RESUME,
)
from ..._threads.history import Checkpoint, History, Line, values_of
from ..._threads.lines import NewWrite
from ..._threads.metadata import BOOKKEEPING
from ..._threads.model_calls import ModelCallLog
from ..._threads.records import WritesRecord, fields_of
from ..._threads.status import has_triggers, metadata_field, root_id, step_of
from ..._threads.stops import triggered
from ..handle import Saver
from ..load import checkpoint_as_given, decode_writes
from ..metadata import decode_metadata
from ..task import node_names
from .compare import comparable

Writes = list[tuple[str, Any]]
_UPDATE_PATH = f"~{INTERRUPT}"
"""Begins the path under which `update_state` saves its writes. They take the ids of tasks that never ran."""
_CALLED_PATH = re.compile(rf"{PUSH_PATH}(.*), \d+, (?:True|0*1)")
CLOCK_STEP = timedelta(milliseconds=1)
"""Most stored times are cut to this."""


def time_in(record: Record, name: str = "at") -> datetime:
    return datetime.fromisoformat(record[name])


def time_of(line: Line) -> datetime:
    return time_in(fields_of(line.record))


def due_at(checkpoint: Checkpoint) -> list[str]:
    """The nodes of the step after a checkpoint."""
    return sorted(triggered(checkpoint))


def _channels(line: Line) -> set[str]:
    return {write.channel for write in line.writes}


@dataclass(eq=False)
class RecordedTask:
    """The lines of one task, from all its attempts."""

    checkpoint_id: str = ""
    lines: list[Line] = field(default_factory=list)
    end: Line | None = None
    """The line with its output, or with the error that went to its error handler."""
    after: datetime | None = None
    """What it did before this time belongs to an earlier part of the step."""

    @property
    def has_failed(self) -> bool:
        """Whether it ended with an error, after which the run went on."""
        return self.end is not None and ERROR in _channels(self.end)

    @property
    def waits(self) -> bool:
        """Whether the last that it did was to ask."""
        return self.end is None and bool(self.lines) and INTERRUPT in _channels(self.lines[-1])

    @property
    def caller_path(self) -> str | None:
        """For a `@task`: the path of the task that called it."""
        found = _CALLED_PATH.fullmatch(fields_of(self.lines[0].record).get("path", "")) if self.lines else None
        return found[1] if found else None

    def spans(self, moment: datetime, slack: timedelta) -> bool:
        """Whether something may have been done on the way to its end."""
        return self.end is not None and (self.after or moment) <= moment < time_of(self.end) + slack

    def last_with(self, channel: str) -> Line | None:
        return next((line for line in reversed(self.lines) if channel in _channels(line)), None)


@dataclass(eq=False, kw_only=True)
class RecordedStep:
    """One step of the root graph, or one part of it."""

    checkpoint: Checkpoint
    """Where it starts, with the state that it had then."""
    child: Checkpoint | None
    """Where it ends, as that was saved. `None` if the record stops before."""
    turn: int
    since: int
    """The number of the line with a person's change, or 0. What came before is taken as it was recorded."""
    is_restart: bool
    """Whether a run began here, and did not arrive here."""
    is_resumed: bool
    inner: dict[str, list[Checkpoint]]
    """By namespace: the checkpoints of each subgraph that ran in it, oldest first."""
    tasks: dict[str, RecordedTask]
    began: datetime
    ended: datetime

    def spans(self) -> list[tuple[float, float]]:
        """When it was at work, in seconds since the epoch: from its start to its end, less each wait for an answer."""
        spans = []
        began = last = self.began
        for line in sorted((line for task in self.tasks.values() for line in task.lines), key=time_of):
            if _channels(line) == {RESUME}:
                spans.append((began.timestamp(), last.timestamp()))
                began = time_of(line)
            last = time_of(line)
        return [*spans, (began.timestamp(), self.ended.timestamp())]

    def inner_of(self, task_ns: str) -> list[list[Checkpoint]]:
        """The chains of the subgraphs that a task ran. One with a memory has no task ids in its namespace."""
        with_memory = node_names(task_ns)
        return [chain for ns, chain in self.inner.items() if ns.startswith(task_ns) or ns == with_memory]

    def started_by(self, task_ns: str) -> list[list[Checkpoint]]:
        """Of those, the ones that it started itself, and not through another subgraph."""
        return [chain for chain in self.inner_of(task_ns) if ":" not in chain[0].ns.removeprefix(task_ns)]


class Recording:
    """A thread as it was when this was made.

    Raises:
        UsageError: There is no such thread.
        MissingError: Steps or private values are not here.
    """

    def __init__(self, saver: Saver, thread_id: str) -> None:
        store = self.store = saver._store
        handle = self.handle = saver._handle({"configurable": {"thread_id": thread_id}})
        self.thread_id = thread_id
        self.mutex = handle.thread.log.mutex
        self.history = handle.thread.read(lambda history: history, whole=True)
        self._where = f"thread {thread_id!r}"
        if not self.history.latest():
            fix = suggestion(thread_id, list(store.thread_ids())) or f"List them with: {store.command('threads')}"
            raise UsageError(f"There is no {self._where} with a checkpoint.", where=self._where, fix=fix.strip())
        self._check_whole()
        self.call_store = CallStore(store)
        self.calls = self.call_store.entries(thread_id)
        self.model_log = ModelCallLog.of_thread(store, thread_id)
        self.model_codec = saver._settings.codec(saver.serde, self.model_log.attachments)
        self.model_calls = self.model_log.read(lambda calls: calls)
        self.steps = list(self._steps())

    # Values.

    def comparable(self, value: Any) -> Json:
        with self.mutex:
            return comparable(self.handle.codec, value, self.handle.where)

    def encoded(self, value: Any) -> Json:
        """Unlike `comparable`, this keeps the classes, and takes unchanged messages from a cache."""
        codec = self.handle.codec
        if value is ABSENT:
            return ABSENT
        if codec.serde:
            return self.comparable(value)  # A user's serializer may give a value back with another class.
        with self.mutex:
            return codec.encode_clear(value, self.handle.where, ("values",))

    def value_at(self, checkpoint: Checkpoint, channel: str, like: Any) -> Any:
        """A channel's value, or `ABSENT`. As far as a list starts as `like` does, it has those very items."""
        with self.mutex:
            state = checkpoint.state
            values, _ = self.handle.upgraded(self.history, checkpoint, values_of(self.history, state), state.graph)
            stored = values.get(channel, ABSENT)
            if type(stored) is type(like) is list:
                shared = sum(takewhile(bool, map(same, stored, self.encoded(like))))
                return like[:shared] + self.handle.decode(channel, stored[shared:])
            return stored if stored is ABSENT else self.handle.decode(channel, stored)

    def writes(self, line: Line | None) -> Writes:
        """A line's writes, as new objects in this program's version of the state."""
        if line is None:
            return []
        with self.mutex:
            writes = [NewWrite(w.position, w.channel, self.history.values.get(w.value)) for w in line.writes]
            upgrade = self.handle.upgrade_from(line.state_version)
            if upgrade:
                writes = list(upgrade.writes(writes))
            decoded = decode_writes(self.handle, [("", write.channel, write.json) for write in writes])
        return [(channel, value) for _, channel, value in decoded]

    def outputs(self, task: RecordedTask) -> Writes:
        return [write for write in self.writes(task.end) if write[0] not in CONTROL_WRITES]

    def last_write(self, task: RecordedTask, channel: str) -> Any:
        """The last value that a task wrote to one of LangGraph's own channels, or `None`."""
        return dict(self.writes(task.last_with(channel))).get(channel)

    def load(self, checkpoint: Checkpoint) -> CheckpointTuple:
        """A checkpoint without its writes."""
        with self.mutex:
            return checkpoint_as_given(self.handle, self.history, replace(checkpoint, writes={}))

    def options(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """What the log kept of the config of the run that saved a checkpoint."""
        with self.mutex:
            metadata = decode_metadata(self.handle.codec, self.history.metadata(checkpoint), self.handle.where)
        return {key: value for key, value in metadata.items() if key not in BOOKKEEPING}

    def source(self, checkpoint: Checkpoint) -> Json:
        return metadata_field(self.history, checkpoint, "source")

    def number(self, step: RecordedStep) -> int:
        return (step_of(self.history, step.checkpoint) or 0) + 1

    def has_passed(self, step: RecordedStep, checkpoint_id: str) -> bool:
        """Whether the step from a root checkpoint was run to its end on the way to this one."""
        line = [step.checkpoint, *self.history.ancestors(step.checkpoint)]
        return any(parent.id == checkpoint_id and self.source(child) == "loop" for child, parent in pairwise(line))

    # The refusals.

    def _check_whole(self) -> None:
        history = self.history
        for checkpoint in history.in_order:
            parent = history.find(checkpoint.ns, checkpoint.parent) if checkpoint.parent else None
            if checkpoint.parent and not parent:
                fix = f"Restore it from git, or from an archive with: {self.store.command('restore', '--help')}"
                cause = "it was pruned, so its earlier steps are gone and it cannot be replayed."
                raise MissingError(cause, where=self._where, fix=fix)
            step = step_of(history, checkpoint) or 0
            if self.source(checkpoint) == "loop" and (not parent or step_of(history, parent) != step - 1):
                raise MissingError(
                    f'it has no checkpoint before step {step}, as after durability="exit", so it cannot be replayed.',
                    where=self._where,
                    fix='Record threads for replay with durability="async", the default, or "sync".',
                )
        for line in history.lines:
            for value in (*line.values.values(), *(write.value for write in line.writes)):
                try:
                    if value.private and value.context.number == line.number:
                        history.values.get(value)
                except MissingError as error:
                    raise self.elsewhere(error) from None

    def elsewhere(self, error: MissingError) -> MissingError:
        """The refusal for a private value that stayed where the thread ran."""
        fix = error.fix.replace("Resume where", "Replay it where")
        return reworded(error, where=self._where, cause=f"It cannot be replayed: {error.cause}", fix=fix)

    # The steps.

    def _steps(self) -> Iterator[RecordedStep]:
        history = self.history
        children: dict[str | None, list[Checkpoint]] = defaultdict(list)
        inner: dict[str | None, list[Checkpoint]] = defaultdict(list)
        for checkpoint in history.in_order:
            if checkpoint.ns:
                inner[root_id(history, checkpoint)].append(checkpoint)
            elif self.source(checkpoint) == "loop":
                children[checkpoint.parent].append(checkpoint)
        turns: dict[str | None, int] = {}
        for root in sorted(history.namespaces[""], key=saved_on):
            turns[root.id] = turns.get(root.parent, 0) + (self.source(root) == "input")
            # There are several if an old question got another answer.
            ends: list[Checkpoint | None] = [*children[root.id]] or [None]
            for index in range(len(ends)):
                if ends[index] or has_triggers(root):
                    yield from self._parts(root, inner[root.id], ends, index, max(1, turns[root.id]))

    def _parts(
        self, root: Checkpoint, inner: list[Checkpoint], ends: list[Checkpoint | None], index: int, turn: int
    ) -> Iterator[RecordedStep]:
        """The parts of the step from `root` to one of its `ends`."""
        child = ends[index]
        past_all = self.history.lines[-1].number + 1
        bounds = [0, *(saved_on(end) if end else past_all for end in ends)]
        changes = [line for line in root.lines if _is_change(line)]
        changes += [checkpoint.state for checkpoint in inner if self.source(checkpoint) in ("update", "fork")]
        changes.sort(key=lambda line: line.number)
        own = [line for line in changes if bounds[index] < line.number < bounds[index + 1]]
        for change, following in pairwise([None, *own, None]):
            since = change.number if change else 0
            until = following.number if following else past_all
            edits = [line for line in root.lines if line.record["kind"] == "edit" and line.number <= since]
            start = replace(root, state=edits[-1]) if edits else _as_saved(root)
            limit = until if index + 1 == len(ends) else min(until, bounds[index + 1])
            seen = [checkpoint for checkpoint in inner if saved_on(checkpoint) < limit]
            tasks = _tasks(self.history, [root, *seen], change, until, index)
            end = _as_saved(child) if child and not following else None
            began = time_of(change or start.state)
            last_lines = [task.lines[-1] for task in tasks.values() if task.lines] + ([end.state] if end else [])
            is_resumed = bool(end and _resumed_at(end) != _resumed_at(start))
            has_questions = any(task.last_with(INTERRUPT) for task in tasks.values())
            yield RecordedStep(
                checkpoint=start,
                child=end,
                turn=turn,
                since=since,
                # A question makes the replay pause too. A failure, a crash or a breakpoint does not.
                is_restart=bool(since or index or (is_resumed and not has_questions)),
                is_resumed=is_resumed,
                inner=self._chains(root, seen),
                tasks=tasks,
                began=began,
                ended=max([began, *map(time_of, last_lines)]),
            )

    def _chains(self, root: Checkpoint, inner: list[Checkpoint]) -> dict[str, list[Checkpoint]]:
        """By namespace: the checkpoints under `root` that lead to the last of these."""
        chains = {}
        for ns, last in {checkpoint.ns: checkpoint for checkpoint in inner}.items():
            chain = [last]
            for ancestor in self.history.ancestors(last):
                if root_id(self.history, ancestor) != root.id:
                    break
                chain.append(ancestor)
            chains[ns] = chain[::-1]
        return chains


def _tasks(
    history: History, checkpoints: list[Checkpoint], change: Line | None, until: int, index: int
) -> dict[str, RecordedTask]:
    """By id: the tasks that wrote before a line. Where one ended several times, `index` says which time counts."""
    tasks: dict[str, RecordedTask] = {}
    for checkpoint in checkpoints:
        lines_by_task: dict[str, list[Line]] = defaultdict(list)
        for line in checkpoint.lines:
            record = line.record
            if line.number >= until:
                break
            if record["kind"] == "void":
                for task_id in record["tasks"]:
                    lines_by_task[task_id] = [kept for kept in lines_by_task[task_id] if not _is_end(kept)]
            elif record["kind"] == "writes" and not _is_foreign(history, record, line):
                lines_by_task[record["task"]].append(line)
        for task_id, lines in lines_by_task.items():
            ends = [line for line in lines if _is_end(line)][: index + 1]
            earlier = [time_of(line) for line in (change, *ends[-2:-1]) if line]
            task = RecordedTask(checkpoint.id, lines, ends[-1] if ends else None, max(earlier, default=None))
            if task_id == NULL_TASK:
                task.end = None
            elif task.end:
                # A question may land after the answer's run, but no later answer belongs to this end.
                task.lines = [line for line in lines if line.number <= task.end.number or _is_question(line)]
            if task_id != NULL_TASK or not checkpoint.ns:
                tasks[task_id] = task
    return tasks


def _is_foreign(history: History, record: WritesRecord, line: Line) -> bool:
    """Whether a line has a task's id, and is not that task's own doing: an update, or a budget's question."""
    asked = [id for write in line.writes if write.channel == INTERRUPT for id in question_ids(history, record, write)]
    return record.get("path", "").startswith(_UPDATE_PATH) or set(asked) == {BUDGET_QUESTION}


def _is_end(line: Line) -> bool:
    """LangGraph takes any output for the task's end, also one that came before an error."""
    return HANDLED_ERROR in _channels(line) or not CONTROL_WRITES.issuperset(_channels(line))


def _is_question(line: Line) -> bool:
    return INTERRUPT in _channels(line) and RESUME not in _channels(line)


def is_half_output(line: Line) -> bool:
    """Whether a task failed after it had written. LangGraph went on with those writes, and never ran it again."""
    return ERROR in _channels(line) and HANDLED_ERROR not in _channels(line) and _is_end(line)


def _is_change(line: Line) -> bool:
    if line.record["kind"] == "writes":
        return line.record["task"] == NULL_TASK and bool(_channels(line) - {RESUME})
    return line.record["kind"] == "edit"


def _as_saved(checkpoint: Checkpoint) -> Checkpoint:
    """A checkpoint without its hand edits."""
    saved = next(line for line in reversed(checkpoint.lines) if line.record["kind"] == "checkpoint")
    return replace(checkpoint, state=saved)


def saved_on(checkpoint: Checkpoint) -> int:
    return next(line.number for line in checkpoint.lines if line.record["kind"] == "checkpoint")


def _resumed_at(checkpoint: Checkpoint) -> Json:
    """LangGraph notes the channels' versions here each time that it resumes a run."""
    return checkpoint.state.graph.get("versions_seen", {}).get(INTERRUPT)
