"""The answers on which guarded calls act: saving them before a call starts, and naming who gave them.

LangGraph saves a task's answers when the task ends, which is after its calls. So a call first *pins* them: it writes
that line early. In each function, `levels` are what `levels_around` gives for the call.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from msgspec.structs import replace

from .._core.errors import VersionError
from .._threads.channels import NULL_TASK, RESUME
from .._threads.records import AnswerNote
from . import compat
from .edit_check import check_edit
from .run_answers import APPROVED_BY, Pin, RunAnswers, TaskKey, answers_of
from .runs import NamespaceProgress, run_of
from .save import encode_writes


class Level(NamedTuple):
    """One of the graphs around a call, if it saves to a `RepoSaver`."""

    answers: RunAnswers
    loop: Any
    ns: str
    progress: NamespaceProgress
    task: str | None
    """The id of its task that is around the call."""


def pin_answers(levels: Sequence[Level]) -> Callable[[], None] | None:
    """The work that makes the answers before a call durable, or `None` if they are. This does no I/O."""
    levels = [level for level in levels if level.answers.may_take]
    if not levels:
        return None
    missing = {(level.answers, pin.key): pin for level in levels for pin in _pins(level)}
    missing = {(answers, key): pin for (answers, key), pin in missing.items() if not answers.is_durable(pin)}

    def save_all() -> None:
        for (answers, _), pin in missing.items():
            _save(answers, pin, answers.note_for(pin.key, pin.value) | {"pinned": True})

    if missing:
        return save_all
    for level in levels:
        # Unless another question has taken it by now.
        if level.answers.second and level.answers.last is not level.answers.own:
            return partial(_settle_second, level)
    return None


def approver(levels: Sequence[Level]) -> Any:
    """The `approved_by` of the answer that came last before a call in its turn. Ask once its answers are pinned."""
    newest, name = "", None
    for answers in dict.fromkeys(level.answers for level in levels):
        last, handle = answers.last, answers.handle
        # A subagent on a thread of its own is passed its answer by a tool, which need not pass the name too.
        if last and last["at"] >= newest and ("by" in last or not newest):
            newest = last["at"]
            name = handle.codec.decode(last.get("by"), handle.where, (APPROVED_BY,))
    return name


def withdraw(answers: RunAnswers, before: Pin) -> None:
    """Take back an answer, so that its question waits again. `before` is the answer's write without it."""
    _save(answers, before, {"count": before.length, "withdrawn": True})


def _settle_second(level: Level) -> None:
    """A call is about to start in a run whose own answer LangGraph has passed over."""
    answers, second = level.answers, level.answers.second
    if second and second.refusal:
        if second.withdrawal:
            answers.withdrawn.add(second.withdrawal.key)
            withdraw(answers, second.withdrawal)
        raise second.refusal()
    _drop_plain_answer(level)
    answers.second = None


def _save(answers: RunAnswers, pin: Pin, note: AnswerNote) -> None:
    """Write a task's line of answers in LangGraph's place."""
    handle = answers.handle.at(pin.key.ns, pin.key.checkpoint)
    writes = [(RESUME, answers.as_given(pin.value))]
    record = replace(encode_writes(handle, writes, pin.key.task, pin.path), answer=note)
    handle.thread.append(record, answers.writer, partial(check_edit, handle))
    if "pinned" in note:
        answers.saved(record)


def _pins(level: Level) -> Iterator[Pin]:
    """The answers that one graph's tasks have taken in this run, or that the call's own body is about to."""
    checkpoint_id = _checkpoint_id(level.loop)
    for pin in level.answers.due:
        # The loop has forgotten the tasks of its earlier steps, whose lines may still be on their way.
        if pin.key.ns == level.ns and (pin.key.task == NULL_TASK or pin.key.checkpoint != checkpoint_id):
            yield pin
    # Under durability="exit" a later checkpoint is never saved, and has nothing to pin an answer to.
    if checkpoint_id in level.progress.durable:
        for task_id, path, taken in _taken(level.loop, level.task):
            yield Pin(TaskKey(level.ns, checkpoint_id, task_id), path, taken)


# LangGraph's private names. Without one of them answers are saved as late as with any saver, and nothing else breaks.

_MISSING_NAME = (AttributeError, LookupError, VersionError)


def levels_around(configs: Sequence[RunnableConfig]) -> Iterator[Level]:
    """The graphs around a call. `configs` are those of its tasks, outermost first."""
    for config in configs:
        try:
            loop = compat.loop_of(config["configurable"])
            own = loop.config["configurable"]
            task_id = config["configurable"].get(compat.TASK_ID_KEY)
        except _MISSING_NAME:
            continue
        run = run_of(own)
        place = (str(own.get("thread_id")), own.get("checkpoint_ns") or "")
        for namespace, progress in list(run.namespaces.items()) if run else ():
            answers = answers_of(run, namespace) if (namespace.thread_id, namespace.ns) == place else None
            if answers:
                yield Level(answers, loop, namespace.ns, progress, task_id)


def _drop_plain_answer(level: Level) -> None:
    with suppress(*_MISSING_NAME):
        level.loop.tasks[level.task].config["configurable"]["__pregel_scratchpad"].get_null_resume(True)


def _checkpoint_id(loop: Any) -> str:
    return str(getattr(loop, "checkpoint", {}).get("id"))


def _taken(loop: Any, own_task: str | None) -> list[tuple[str, str, list[Any]]]:
    """The id, the path and the answers of each task of a loop's step that has any."""
    found = []
    try:
        for task in list(loop.tasks.values()):
            lists = [list(value) for channel, value in list(task.writes) if channel == RESUME]
            if task.id == own_task:
                # A body that asks first takes its answer only after the call has started.
                lists.append(compat.answers_given(task.config["configurable"]))
            if any(lists):
                found.append((task.id, compat.path_of_task(task), max(lists, key=len)))
    except _MISSING_NAME:
        return []
    return found
