"""The places around a guarded call: the tasks, models' requests and guarded calls that it is inside.

    root task  >  request  >  task of a subagent  >  request  >  the call
               ^          ^
               "through" that request, and "through" that run of the subagent

A place has a key, which is the same in each attempt at it, and in forks. A call is recorded with a visit to each of its
places. What a retry starts anew has new keys, but the place that started it is as it was. So the retry's calls find the
earlier ones there, among those made through a run that is not going on in this attempt.
"""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from .._core.process import cached_property
from .._ledger.call_log import Visit
from .._ledger.pending import key_hash
from .._store.store import Store
from .._threads.history import History
from .._threads.lineage import Lineage, TaskOrigin, lineage_of, step_id, task_origin
from .._threads.thread import open_thread
from . import compat
from .barrier import Barrier, barrier_of
from .call_keys import place_key
from .nesting import CHILDREN, ChildGraph, Restarts, caller_of, run_id
from .requests import last_said
from .runs import run_of_loop
from .task import GraphTask, OuterCall
from .tool_runs import ToolRun, parent_run_id

_REQUEST = "request:"

_unsaved_runs: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
"""By LangGraph's loop: a name for the run of a subgraph that saves nothing."""


class TaskStep(NamedTuple):
    """Where a task stands in its graph's history."""

    ns: str
    """The task's namespace as it was when the task was first due. In a fork, that is not its own."""
    id: str
    """The checkpoint with which its step began."""
    run: str
    """Its graph's run, or for a `@task` its own id."""
    said: str
    lineage: Lineage


@dataclass(eq=False)
class Frame:
    """A task around a call, with the barrier of its thread."""

    task: GraphTask
    barrier: Barrier

    @property
    def is_saved(self) -> bool:
        return self.task.checkpoint_id in self.barrier.checkpoints.values()

    @property
    def step(self) -> TaskStep:
        """Known once `locate` has run."""
        step: TaskStep = self.task.notes[TaskStep]
        return step

    def locate(self, store: Store) -> None:
        """Look up the task's step, once for each attempt. Its checkpoint must have been saved."""
        task = self.task
        if TaskStep in task.notes:
            return
        if task.is_called:
            task.notes[TaskStep] = TaskStep(task.ns, task.checkpoint_id, task.id, "", {})
            return
        said = last_said(compat.channel_values(task.configurable))
        if not self.is_saved:
            run = _unsaved_runs.setdefault(task.loop, os.urandom(8).hex())
            task.notes[TaskStep] = TaskStep(task.ns, task.checkpoint_id, run, said, {})
            return

        def find(history: History) -> tuple[str, Lineage]:
            checkpoint = history.find(task.graph_ns, task.checkpoint_id)
            return step_id(checkpoint) if checkpoint else task.checkpoint_id, lineage_of(checkpoint)

        step, lineage = open_thread(store, self.barrier.thread_id).read(find)
        ns = _first_ns(task, lineage)
        task.notes[TaskStep] = TaskStep(ns, step, run_id(task.graph_ns, lineage.get("turn", "")), said, lineage)

    def changed_sends(self) -> list[str]:
        """For a `Send` that an update brought or changed: the keys of the others that it changed or dropped."""
        lineage, task = self.step.lineage, self.task
        origin = task_origin(lineage, task.node, task.send_index)
        changed = lineage.get("changed", {}).get(task.node, [])
        if origin is None or "send" not in origin or (origin["checkpoint"] == self.step.id and origin not in changed):
            return []
        return [place_key(_ns_at(task, other)) for other in changed if other != origin]


def _through_request(name: str) -> str:
    return _REQUEST + key_hash(name)[:12]  # A model's id is encrypted where it is stored.


def _call_number(caller: GraphTask, task: GraphTask) -> int | None:
    """For a `@task`: how many its caller's attempt has started before it. LangGraph counts on through a retry."""
    own = compat.config_of_task(task.loop, task.id) if task.is_called else None
    if own is None:
        return None
    key = ("first call", parent_run_id(own))
    if key not in caller.notes:
        siblings = (config for config in compat.called_tasks(task.loop) if parent_run_id(config) == key[1])
        caller.notes[key] = min(compat.call_index(config["metadata"]) for config in siblings)
    first: int = caller.notes[key]
    return compat.call_index(task.metadata) - first


def _first_ns(task: GraphTask, lineage: Lineage) -> str:
    """The namespace that a task had when it was first due."""
    if "origin" not in lineage:
        return task.ns
    cause = (task.task_above() if task.is_handler else None) or task
    origin = task_origin(lineage, cause.node, cause.send_index)
    assert origin
    ns = _ns_at(cause, origin)
    if cause is task:
        return ns
    handler_id = compat.handler_id_at(origin["checkpoint"], origin["step"], ns, task.node, ns.rpartition(":")[2])
    return f"{ns}|{task.node}:{handler_id}"


def _ns_at(task: GraphTask, origin: TaskOrigin) -> str:
    """The namespace that a task of this node had at another checkpoint."""
    task_id = compat.id_at(origin["checkpoint"], origin["step"], task.graph_ns, task.metadata, origin.get("send"))
    return task.ns.removesuffix(task.id) + task_id


def frames_around(task: GraphTask, barrier: Barrier, location: str) -> list[Frame]:
    """A task and those around it, outermost first, as far as their graphs save to the store at `location`."""
    frames = [Frame(task, barrier)]
    while True:
        caller = task.caller()
        if caller is None:
            config = caller_of(run_of_loop(task.loop))
            outer = barrier_of(config["configurable"], location) if config else None
            if not config or not outer or not outer.saves_in_time:
                return frames[::-1]
            caller, barrier = GraphTask(config), outer
        task = caller
        frames.append(Frame(task, barrier))


@dataclass(eq=False)
class Place:
    """One place around a call.

    Attributes:
        frames: Its task, and the tasks inside it that are around the call.
        notes: What the calls in this attempt at the place share.
        is_first: Whether it is the first attempt since its task began. Only then does LangGraph number the subgraphs
            and `@task`s as it will on a resume.
        request: For a model's request, its name.
        outer_id: For a guarded call, its id.
        serves: For a task that makes the call for a request, that request's name.
    """

    frames: list[Frame]
    notes: dict[Hashable, Any]
    is_first: bool
    request: str | None = None
    outer_id: str | None = None
    serves: str | None = None
    earlier_runs: dict[ToolRun | None, dict[Hashable, Any]] = field(default_factory=dict)
    """For a request: the notes of each run of its tool in this attempt at the task."""

    @property
    def is_task(self) -> bool:
        return self.request is None and self.outer_id is None

    @cached_property
    def key(self) -> str:
        if self.outer_id:
            return place_key(self.outer_id)
        ns = self.frames[0].step.ns
        return place_key(ns) if self.request is None else place_key(ns, self.request)

    @property
    def through(self) -> str | None:
        """The request, the run or the `@task` through which the call is made. `None` if the place makes it itself."""
        if self.serves is not None:
            return _through_request(self.serves)
        return self.frames[1].step.run if len(self.frames) > 1 else None

    @property
    def live(self) -> set[str]:
        """Each `through` that a call of this attempt has come by."""
        found: set[str] = self.notes.setdefault("live", set())
        return found

    @property
    def restarts(self) -> Restarts:
        return Restarts.of(self.frames[0].task.notes)

    def go_through(self) -> None:
        """Note that a call of this attempt comes by `through`."""
        through = self.through
        if through and through not in self.live:
            if self.serves is None and not self.frames[1].task.is_called:
                self.restarts.watch(self.frames[1].task.loop, lambda: through)
            self.live.add(through)

    @cached_property
    def lookups(self) -> dict[Hashable, Any]:
        """What this attempt has found of the calls inside it. It starts afresh when `with_retry()` replaces a run."""
        found: dict[Hashable, Any] = self.notes.setdefault(("lookups", len(self.restarts.replaced)), {})
        return found

    @property
    def threads(self) -> set[str]:
        """The other threads on which this attempt has made calls."""
        found: set[str] = self.lookups.setdefault("threads", set())
        return found

    @cached_property
    def path(self) -> str | None:
        """A hash of the names of the nodes between this place and the call, if there are any."""
        nodes = [frame.task.node for frame in self.frames[1:]]
        return key_hash("path", nodes)[:12] if nodes else None

    @cached_property
    def branch(self) -> str | None:
        """A hash of which `Send`s, `@task`s and requests led to them. A retry most likely makes those as they were."""
        turns = [
            (
                frame.task.send_index,
                _call_number(caller.task, frame.task),
                frame.task.request and frame.task.request.position,
            )
            for caller, frame in pairwise(self.frames)
        ]
        return key_hash("branch", turns)[:12] if turns else None

    @cached_property
    def is_cached(self) -> bool:
        """Whether one of those nodes has a `CachePolicy`."""
        return any(compat.is_cached(frame.task.loop, frame.task.id) for frame in self.frames[1:])

    @property
    def held_up(self) -> set[str | None]:
        """The branches of this attempt whose last call has raised, and which may so never come to their later ones."""
        found: set[str | None] = self.lookups.setdefault("held up", set())
        return found

    def has_opened(self, thread_id: str) -> bool:
        """Whether this attempt has started a graph on a thread, which then makes that thread's calls itself."""
        return thread_id in self.threads or any(child.thread_id == thread_id for child in self.children())

    def visit(self, number: int) -> Visit:
        """The record of a call's visit here. `number` is how many like it the innermost place has made."""
        visit = Visit(place=self.key)
        if self.is_task:
            visit["step"] = self.frames[0].step.id
        through = self.through
        if through is None:
            visit["number"] = number
            return visit
        visit["through"] = through
        if self.path and self.branch:
            visit["path"], visit["branch"] = self.path, self.branch
        if self.is_cached:
            visit["cached"] = True
        if self._resumable:
            visit["resumable"] = self._resumable
        return visit

    def is_on_path_of(self, visit: Visit) -> bool:
        """Whether a visit here came by the same nodes. Two subgraphs may have the same names for theirs."""
        return visit.get("path") == self.path and ("cached" in visit) == self.is_cached

    def is_beside(self, visit: Visit) -> bool:
        """Whether a visit here came by something that is going on in this attempt, and that no retry has replaced."""
        through = visit.get("through")
        if through is None or through == self.through or through.startswith(_REQUEST) != (self.serves is not None):
            return True
        if self.serves is not None:
            return through in self._requests
        if through in self.restarts.replaced:
            return False
        if through in self.live or any(child.resumes == through for child in self.children()):
            return True
        task, _, child = visit.get("resumable", "").partition("/")
        own_task, _, own_child = (self._resumable or "").partition("/")
        if task and task == own_task:
            return child != own_child  # LangGraph will resume it, if it has not yet.
        return self._has_called(through)

    def children(self) -> Iterator[ChildGraph]:
        """The graphs with a saver of ours that this attempt has started."""
        task = self.frames[0].task
        for child in task.notes.get(CHILDREN, ()):
            if self.outer_id:
                is_ours = getattr(child.outer_site, "inner_notes", None) is self.notes
            else:
                is_ours = self.request is None or child.tool_run is task.serving.run
            if is_ours:
                yield child

    def has_replaced_subgraphs(self, innermost: GraphTask) -> bool:
        """Whether a call is in a subgraph that a fork or a retry of the task has started anew."""
        frame = self.frames[0]
        return bool(innermost.graph_ns) and (frame.step.ns != frame.task.ns or frame.task.attempt > 1)

    def is_given_up(self) -> bool:
        """Whether a retry has started anew what the call is made through, as it does a `@task` that is still going."""
        if self.serves is not None:
            return False
        task = self.frames[0].task
        run = task.serving.run if self.request else None
        others = filter(None, list(self.earlier_runs))
        is_rerun = run is not None and run.has_failed and any(other.number > run.number for other in others)
        is_retried = self.outer_id is None and compat.has_later_attempt(task.configurable)
        return is_rerun or is_retried or self.through in self.restarts.replaced

    def others_running(self) -> int:
        """How many tasks and graphs inside this place run beside the call, as far as can be seen."""
        inside = self.frames[1:]
        loops = {frame.task.loop for frame in inside}
        own = {frame.task.id for frame in self.frames}
        tasks = sum(task_id not in own for loop in loops for task_id in compat.unfinished_tasks(loop))
        graphs = (child.graph_loop() for child in self.children())
        return tasks + sum(loop not in loops and compat.is_running(loop) for loop in graphs if loop)

    @property
    def _requests(self) -> set[str]:
        """The `through` of each request that the task serves now."""
        if _REQUEST not in self.notes:
            request = self.frames[0].task.request
            self.notes[_REQUEST] = set(map(_through_request, request.names if request else ()))
        found: set[str] = self.notes[_REQUEST]
        return found

    @cached_property
    def _resumable(self) -> str | None:
        """For a child that a resume of the task would go on with: hashes of the task's namespace, and the child's."""
        if self.serves is not None or len(self.frames) < 2 or not self.is_first:
            return None
        own, child = self.frames[:2]
        if not child.is_saved or child.barrier is not own.barrier or self.restarts.has_any:
            return None
        child_ns = child.task.ns if child.task.is_called else child.task.graph_ns
        return f"{key_hash(own.task.ns)[:12]}/{key_hash(child_ns)[:12]}"

    def _has_called(self, task_id: str) -> bool:
        """Whether this attempt has called a `@task`, whose result LangGraph may have had already."""
        own, child = self.frames[0].task, self.frames[1].task
        config = compat.config_of_task(own.loop, task_id)
        if config is None:
            return False
        sibling = compat.config_of_task(own.loop, child.id)
        return self.is_first or (sibling is not None and parent_run_id(sibling) == parent_run_id(config))


def places_around(frames: list[Frame], outer: OuterCall | None) -> list[Place]:
    """The places of a call, outermost first. A guarded call has an id of its own, so none around that one counts."""
    start = outer_position(frames, outer)
    places = []
    if outer and start is not None:
        task = frames[start].task
        is_first = task.attempt == 1 and task.notes.setdefault(("entered", outer.id), outer.notes) is outer.notes
        places.append(Place(frames[start:], outer.notes, is_first, outer_id=outer.id))
    for position in range(0 if start is None else start + 1, len(frames)):
        task = frames[position].task
        request = task.request
        is_first = task.attempt == 1
        places.append(Place(frames[position:], task.notes, is_first, serves=request.name if request else None))
        if request:
            # However often a middleware runs the tool for an unanswered request, each run is an attempt at it.
            run = task.serving.run
            runs = task.notes.setdefault(("runs", request.name), {})
            notes = runs.setdefault(None if request.answers and request.has_own_id else run, {})
            is_first = is_first and (run is None or run.is_first)
            places.append(Place(frames[position:], notes, is_first, request=request.name, earlier_runs=runs))
    return places


def outer_position(frames: list[Frame], outer: OuterCall | None) -> int | None:
    """Which frame made a guarded call. `None` for a call around the whole graph, which is no part of any place."""
    if outer is None or outer.task is None:
        return None
    notes = outer.task.notes
    return next((position for position, frame in enumerate(frames) if frame.task.notes is notes), None)
