"""What a target still lacks of a thread, and whether adding it would mix two histories. This writes nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from langgraph.checkpoint.base import CheckpointTuple

from .._core.errors import ConflictError
from .._threads.channels import AFTER, RESUME
from .adapters import CheckpointKey, RepoSaverAdapter, SaverAdapter, parent_of, thread_place
from .serializer import alike
from .translate import NO_WRITES, TaskWrites, transcript_pointers, writes_by_task

_DIVERGED = "it has gone on differently in the source and in the target."


@dataclass
class CopyPlan:
    """What to copy of one thread."""

    missing: set[CheckpointKey] = field(default_factory=set)
    amended: set[CheckpointKey] = field(default_factory=set)
    """Checkpoints that were edited in the source since they were copied, or of whose next step it now shows more."""
    tasks: dict[CheckpointKey, set[str]] = field(default_factory=dict)
    """Tasks with new writes, in checkpoints that the target has."""
    is_target_ahead: bool = False
    """Whether the target has gone on by itself."""
    left_out: int = 0
    """How many checkpoints the target lacks that are too old to be added."""


def plan_copy(source: SaverAdapter, target: SaverAdapter, thread_id: str, keys: list[CheckpointKey]) -> CopyPlan:
    """Compare a thread in two savers, given the source's `keys`. Raises `ConflictError` if they have diverged."""
    target_keys = target.keys(thread_id)
    if not target_keys:
        return CopyPlan(missing=set(keys))
    return _Planner(source, target, thread_id).plan(keys, target_keys)


class _Planner:
    """Compares a thread that both savers have."""

    def __init__(self, source: SaverAdapter, target: SaverAdapter, thread_id: str) -> None:
        self._source = source
        self._target = target
        self._id = thread_id
        self._plan = CopyPlan()
        # A task that fails or asks again replaces its error or its question. Nothing tells which side's is newer.
        self._replaced: dict[CheckpointKey, set[str]] = {}

    def plan(self, keys: list[CheckpointKey], target_keys: list[CheckpointKey]) -> CopyPlan:
        plan = self._plan
        in_target = set(target_keys)
        shared = [key for key in keys if key in in_target]
        if not shared:
            raise self._conflict("the target has another thread with this id.")
        plan.is_target_ahead = _has_later_checkpoints(target_keys, shared)

        last_shared = {key.ns: key for key in shared}
        for key in shared:
            self._compare(key, is_last=key == last_shared[key.ns])
        self._find_missing(keys, in_target)

        if plan.is_target_ahead:
            if plan.missing or plan.amended or plan.tasks:
                raise self._conflict(_DIVERGED)
            return plan
        for key, names in self._replaced.items():
            plan.tasks.setdefault(key, set()).update(names)
        if "" in last_shared and self._knows_more_of(last_shared[""]):
            plan.amended.add(last_shared[""])
        return plan

    def _knows_more_of(self, key: CheckpointKey) -> bool:
        """Whether the source now tells otherwise than our copy does of what follows an old checkpoint."""
        if not isinstance(self._target, RepoSaverAdapter):
            return False
        in_source = self._source.with_edges(self._source.fetch(self._id, key))
        return in_source.checkpoint.get(AFTER) != self._target.fetch(self._id, key).checkpoint.get(AFTER)

    def _compare(self, key: CheckpointKey, *, is_last: bool) -> None:
        """Compare a checkpoint that both have. Contents are compared only in each namespace's last."""
        in_source = self._source.fetch(self._id, key)
        in_target = self._target.fetch(self._id, key)
        source_tasks = writes_by_task(in_source)
        target_tasks = writes_by_task(in_target)
        for name in source_tasks | target_tasks:
            source_task = source_tasks.get(name, NO_WRITES)
            target_task = target_tasks.get(name, NO_WRITES)
            if is_last and not _start_alike(source_task, target_task):
                raise self._conflict(_DIVERGED)
            if is_last and _is_replaced(source_task, target_task):
                self._replaced.setdefault(key, set()).add(name)
            if _has_more(target_task, source_task):
                self._plan.is_target_ahead = True
            if _has_more(source_task, target_task):
                self._plan.tasks.setdefault(key, set()).add(name)
        if is_last and not _same_values(in_source, in_target):
            self._find_edited_side(key)

    def _find_edited_side(self, key: CheckpointKey) -> None:
        """A checkpoint has other values on each side. Only a hand edit changes one and keeps its id."""
        if self._target.is_edited(self._id, key):
            self._plan.is_target_ahead = True
        elif not isinstance(self._target, RepoSaverAdapter) or self._source.is_edited(self._id, key):
            self._plan.amended.add(key)
        else:
            raise self._conflict(f"its checkpoint {key.id} has other values in the target.")
        if self._plan.is_target_ahead and self._source.is_edited(self._id, key):
            raise self._conflict(_DIVERGED)

    def _find_missing(self, keys: list[CheckpointKey], in_target: set[CheckpointKey]) -> None:
        """Find the checkpoints to add. A log would take an older one for the latest, so those stay out of ours."""
        left_out = set()
        namespaces_with_later = set()
        for key in reversed(keys):
            if key in in_target:
                namespaces_with_later.add(key.ns)
            elif key.ns in namespaces_with_later and isinstance(self._target, RepoSaverAdapter):
                left_out.add(key)
            else:
                self._plan.missing.add(key)
        self._plan.left_out = len(left_out)
        if not left_out:
            return
        parents = ((key.ns, parent_of(self._source.fetch(self._id, key))) for key in self._plan.missing)
        if any(parent in left_out for parent in parents):
            raise self._conflict("it went on from an older checkpoint, which the target lacks.")

    def _conflict(self, cause: str) -> ConflictError:
        return ConflictError(
            cause,
            where=thread_place(self._id),
            fix="Nothing of it was copied. Delete the one that you do not want, or copy into another store.",
        )


def _has_later_checkpoints(target_keys: list[CheckpointKey], shared: list[CheckpointKey]) -> bool:
    """Whether a checkpoint that only the target has is its latest, or is newer than all that both have."""
    only_in_target = set(target_keys) - set(shared)
    roots = [key for key in target_keys if not key.ns]
    if roots and roots[-1] in only_in_target:
        return True
    newest_shared = max(key.id for key in shared)
    return any(key.id > newest_shared for key in only_in_target)


def _answers(task: TaskWrites) -> Sequence[object]:
    """The answers to a task's questions. Each is added to one list."""
    answers = task.special.get(RESUME)
    return answers if type(answers) is list else []


def _start_alike(a: TaskWrites, b: TaskWrites) -> bool:
    """Whether two copies of a task agree in their writes and their answers, as far as both go."""
    return all(map(alike, a.regular, b.regular)) and all(map(alike, _answers(a), _answers(b)))


def _has_more(a: TaskWrites, b: TaskWrites) -> bool:
    """Whether the first copy of a task has a write or an answer that the second lacks."""
    if len(a.regular) > len(b.regular) or len(_answers(a)) > len(_answers(b)):
        return True
    return bool(a.special.keys() - b.special.keys())


def _is_replaced(a: TaskWrites, b: TaskWrites) -> bool:
    """Whether two copies of a task differ in a special write that both have."""
    return not all(alike(a.special[channel], b.special[channel]) for channel in a.special.keys() & b.special.keys())


def _same_values(a: CheckpointTuple, b: CheckpointTuple) -> bool:
    first = _comparable_values(a)
    second = _comparable_values(b)
    return first.keys() == second.keys() and all(alike(value, second[channel]) for channel, value in first.items())


def _comparable_values(saved: CheckpointTuple) -> dict[str, object]:
    """A checkpoint's values, with just the length of each transcript, since a copied one has an id of its own."""
    lengths = {channel: pointer.head for channel, pointer in transcript_pointers(saved).items()}
    return saved.checkpoint["channel_values"] | lengths
