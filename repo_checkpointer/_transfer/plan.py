"""What a target still lacks of a thread, and whether adding it would mix two histories. This writes nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from langgraph.checkpoint.base import CheckpointTuple

from .._core.errors import ConflictError
from .._threads.channels import RESUME
from .._threads.history import History
from .._threads.thread import open_thread
from .ends import Key, RepoSaverAdapter, SaverAdapter, parent_of
from .likeness import alike
from .transcripts import pointers_of
from .writes import NO_WRITES, TaskWrites, tasks_of

_WAY_OUT = "Nothing of it was copied. Delete the one that you do not want, or copy into another store."


class Plan(NamedTuple):
    missing: set[Key]
    amended: set[Key]
    """Checkpoints that were edited in the source since they were copied."""
    tasks: dict[Key, set[str]]
    """Tasks with new writes, in checkpoints that the target has."""
    is_ahead: bool
    """Whether the target has gone on by itself."""
    left_out: int = 0


def fetch(end: SaverAdapter, thread_id: str, key: Key) -> CheckpointTuple:
    if (saved := end.get(thread_id, key)) is None:
        raise ConflictError(f"its checkpoint {key.id} was deleted during the copy. Run the copy again.")
    return saved


def plan_for(source: SaverAdapter, target: SaverAdapter, thread_id: str, keys: list[Key]) -> Plan:
    if not (held := target.keys(thread_id)):
        return Plan(set(keys), set(), {}, False)
    known, present = set(keys), set(held)
    if not (shared := [key for key in keys if key in present]):
        raise ConflictError(f"the target has another thread with this id. {_WAY_OUT}")
    newest = max(key.id for key in shared)
    latest = [key for key in held if not key.ns][-1:]
    is_ahead = any(key not in known for key in latest) or any(key.id > newest for key in present - known)

    last = {key.ns: key for key in shared}
    amended, tasks, asked_anew = set(), {}, {}
    for key in shared:
        theirs, ours = fetch(source, thread_id, key), fetch(target, thread_id, key)
        is_last = key == last[key.ns]
        there, here = tasks_of(theirs), tasks_of(ours)
        newer, older = _newer_tasks(there, here, compare=is_last)
        is_ahead |= older
        if newer:
            tasks[key] = newer
        if is_last:
            # A task that fails or asks again replaces its error or its question.
            asked_anew[key] = {name for name in there.keys() & here.keys() if _is_replaced(there[name], here[name])}
        if is_last and not _same_values(theirs, ours):
            # Only a hand edit changes a checkpoint and keeps its id.
            if _is_edited(target, thread_id, key):
                is_ahead = True
            elif not isinstance(target, RepoSaverAdapter) or _is_edited(source, thread_id, key):
                amended.add(key)
            else:
                raise ConflictError(f"its checkpoint {key.id} has other values in the target. {_WAY_OUT}")
            if is_ahead and _is_edited(source, thread_id, key):
                _diverged()

    missing, left_out = _missing(source, target, thread_id, keys, present)
    if is_ahead and (missing or amended or tasks):
        _diverged()
    if not is_ahead:
        tasks |= {key: names | tasks.get(key, set()) for key, names in asked_anew.items() if names}
    return Plan(missing, amended, tasks, is_ahead, left_out)


def _missing(
    source: SaverAdapter, target: SaverAdapter, thread_id: str, keys: list[Key], present: set[Key]
) -> tuple[set[Key], int]:
    """A log would take an older checkpoint for the latest, so those stay out, as after a prune."""
    missing, left_out, passed = set(), set(), set()
    for key in reversed(keys):
        if key in present:
            passed.add(key.ns)
        elif key.ns in passed and isinstance(target, RepoSaverAdapter):
            left_out.add(key)
        else:
            missing.add(key)
    for key in missing if left_out else ():
        if (key.ns, parent_of(fetch(source, thread_id, key))) in left_out:
            raise ConflictError(f"it went on from an older checkpoint, which the target lacks. {_WAY_OUT}")
    return missing, len(left_out)


def _newer_tasks(theirs: dict[str, TaskWrites], ours: dict[str, TaskWrites], *, compare: bool) -> tuple[set[str], bool]:
    """The tasks of which the source has more, and whether the target has more of any."""
    newer, is_ahead = set(), False
    for name in theirs | ours:
        there, here = theirs.get(name, NO_WRITES), ours.get(name, NO_WRITES)
        sides: list[tuple[Sequence[object], ...]] = [(there.regular, here.regular), (_answers(there), _answers(here))]
        if compare and not all(alike(a, b) for first, second in sides for a, b in zip(first, second, strict=False)):
            _diverged()
        if any(len(a) < len(b) for a, b in sides) or here.special.keys() - there.special.keys():
            is_ahead = True
        if any(len(a) > len(b) for a, b in sides) or there.special.keys() - here.special.keys():
            newer.add(name)
    return newer, is_ahead


def _is_replaced(there: TaskWrites, here: TaskWrites) -> bool:
    return not all(alike(there.special[c], here.special[c]) for c in there.special.keys() & here.special.keys())


def _answers(task: TaskWrites) -> list[object]:
    """Each answer to a task's questions is added to one list."""
    answers = task.special.get(RESUME)
    return answers if type(answers) is list else []


def _same_values(theirs: CheckpointTuple, ours: CheckpointTuple) -> bool:
    # A copied transcript has an id of its own.
    there, here = (
        saved.checkpoint["channel_values"] | {channel: ref.head for channel, ref in pointers_of(saved).items()}
        for saved in (theirs, ours)
    )
    return there.keys() == here.keys() and all(alike(value, here[channel]) for channel, value in there.items())


def _is_edited(end: SaverAdapter, thread_id: str, key: Key) -> bool:
    if not isinstance(end, RepoSaverAdapter):
        return False
    thread = open_thread(end.store, thread_id)

    def is_edited(history: History) -> bool:
        checkpoint = history.find(*key)
        is_pending = checkpoint is history.latest() and thread.pending_edit(history)
        return bool(is_pending or (checkpoint and checkpoint.state.record["kind"] == "edit"))

    return thread.read(is_edited)


def _diverged() -> NoReturn:
    raise ConflictError(f"it has gone on differently in the source and in the target. {_WAY_OUT}")
