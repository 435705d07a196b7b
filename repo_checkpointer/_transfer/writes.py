"""A checkpoint's pending writes, with the paths and indexes that decide their order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple

from .._langgraph.compat import task_id
from .._langgraph.triggers import triggers
from .._threads.channels import BRANCH, CONTROL_WRITES, JOIN, NULL_TASK, PULL, PULL_PATH, PUSH, PUSH_PATH, RESUME, START
from .ends import Slot

Write = tuple[str, Any]


class TaskWrites(NamedTuple):
    """One task's writes. `special` is by channel, since a later write there replaces an earlier one."""

    special: dict[str, Any]
    regular: list[Write]


NO_WRITES = TaskWrites({}, [])


def tasks_of(saved: CheckpointTuple) -> dict[str, TaskWrites]:
    """In the saver's order."""
    tasks: dict[str, TaskWrites] = {}
    for task, channel, value in saved.pending_writes or ():
        special, regular = tasks.setdefault(task, TaskWrites({}, []))
        if channel in WRITES_IDX_MAP:
            special[channel] = value
        else:
            regular.append((channel, value))
    return tasks


def paths_of(saved: CheckpointTuple, tasks: Sequence[str], slots: Sequence[Slot]) -> dict[str, str]:
    """A path for each task, under which any saver gives the tasks back in this order."""
    stored = {task: path for task, _, path in sorted(slots) if path}
    unnamed = [task for task in tasks if task not in stored and task != NULL_TASK]
    for known in ((_recovered(saved) if unnamed else {}) | stored, stored):
        paths = {task: known.get(task, "") for task in tasks}
        if sorted(tasks, key=lambda task: (paths[task], task)) == list(tasks):
            return paths
    return stored | dict.fromkeys(unnamed, "") if stored else {task: f"{i:010}" for i, task in enumerate(tasks)}


def batches(task: TaskWrites, indexes: Sequence[int]) -> Iterator[list[Write]]:
    """Calls of `put_writes` that store each write under its index, and end with the task's last word.

    An index is a place in a call. Special writes take up places but have indexes of their own, so one fills each gap.
    """
    special = list(task.special.items())
    filler = min(special, key=lambda write: write[0] != RESUME, default=None)
    regular: list[Write] = []
    for place, write in enumerate(task.regular):
        if filler and len(indexes) == len(task.regular):
            regular += [filler] * (indexes[place] - len(regular))
        regular.append(write)
    has_output = any(channel not in CONTROL_WRITES for channel, _ in task.regular)
    return filter(None, (special, regular) if has_output else (regular, special))


def _recovered(saved: CheckpointTuple) -> dict[str, str]:
    """A task's id is a hash of its node and its step, so trying the nodes that were due finds its path."""
    checkpoint, step = saved.checkpoint, saved.metadata.get("step")
    if type(step) is not int or not _is_uuid(checkpoint["id"]):
        return {}
    due, ns = triggers(checkpoint), saved.config["configurable"].get("checkpoint_ns", "")
    paths = {}
    for node in due.next:
        joins = [c for c in checkpoint["channel_versions"] if c.startswith(JOIN) and c.endswith(f":{node}")]
        channels = [START] if node == START else sorted([BRANCH + node, *joins])
        paths[task_id(checkpoint, ns, step + 1, node, PULL, *channels)] = PULL_PATH + node
    for i, node in enumerate(due.sends):
        paths[task_id(checkpoint, ns, step + 1, node, PUSH, str(i))] = f"{PUSH_PATH}{i:010}, {False:010}"
    return paths


def _is_uuid(text: str) -> bool:
    digits = text.replace("-", "")
    return len(digits) == 32 and not digits.strip("0123456789abcdef")
