"""The graphs that a task starts. The saver sees each one read its checkpoint, in the context of that task.

It is the only sign that ties a graph on a thread of its own to its caller, and that a subgraph is being resumed.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary, ref

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from .._core.errors import VersionError
from .._core.json import Record
from .._ledger.call_site import RUNNING, CallSite
from .._ledger.pending import key_hash
from .._threads.channels import LINEAGE
from . import compat
from .runs import GraphNamespace, Run, run_of
from .tool_runs import ToolRun, serving

CHILDREN = "children"
"""The key, in a task's notes, of the list of its `ChildGraph`s."""


@dataclass(eq=False)
class ChildGraph:
    """A graph that saves to one of our stores, and that an attempt at a task has started."""

    thread_id: str
    tool_run: ToolRun | None
    """The run of a model's tool that started it."""
    outer_site: CallSite | None
    """That of the innermost guarded call that it was started in."""
    resumes: str | None
    """The `run_id` of the earlier run that it goes on with."""
    graph_loop: Callable[[], Any]
    """Gives LangGraph's loop for it, while that is alive."""


@dataclass
class Restarts:
    """Which graphs `with_retry()` has started anew in one attempt at a task.

    Attributes:
        replaced: The `run_id`s of the runs that raised, and whose very input it has passed again.
        has_any: Whether it has started one anew. A resume then numbers the task's subgraphs differently.
    """

    replaced: set[str] = field(default_factory=set)
    has_any: bool = False
    _failed: dict[object, dict[str, Any]] = field(default_factory=dict)
    """By what started it, and by its `run_id`: the input of each run that raised. A batch starts several."""

    @classmethod
    def of(cls, notes: dict[Hashable, Any]) -> Restarts:
        found: Restarts = notes.get("restarts") or notes.setdefault("restarts", cls())
        return found

    def watch(self, graph_loop: Any, get_run: Callable[[], str | None]) -> None:
        """The task has started a graph. `get_run` is asked for its `run_id` if it raises."""
        given = compat.graph_input(graph_loop)
        starter, is_retry = compat.starter_of(graph_loop)

        def note_failure() -> None:
            run = get_run()
            if run:
                self._failed.setdefault(starter, {})[run] = given

        compat.on_error(graph_loop, note_failure)
        if is_retry:
            self.has_any = True
            self.replaced.update(run for run, other in list(self._failed.get(starter, {}).items()) if other is given)


_children: WeakKeyDictionary[Run, dict[GraphNamespace, ChildGraph]] = WeakKeyDictionary()
_callers: WeakKeyDictionary[Run, RunnableConfig] = WeakKeyDictionary()


def run_id(ns: str, turn: str) -> str:
    """What tells one run of a graph, from its input on and over all its resumes, from any other."""
    return key_hash("run", ns, turn)[:16]


def note_start(run: Run, namespace: GraphNamespace, bookkeeping: Record | None, graph_loop: Any) -> None:
    """A run has read the checkpoint that has this bookkeeping, or found none."""
    caller = var_child_runnable_config.get()
    notes = compat.notes_if_in_task(caller)
    if caller is None or notes is None:
        return
    if not namespace.ns:
        if run_of(caller["configurable"]) is run:
            return  # The task only looks at its own thread.
        _callers[run] = caller
    running = RUNNING.get()
    child = ChildGraph(
        thread_id=namespace.thread_id,
        tool_run=serving(caller).run,
        outer_site=running[-1].site if running else None,
        resumes=None if bookkeeping is None else run_id(namespace.ns, bookkeeping.get(LINEAGE, {}).get("turn", "")),
        graph_loop=ref(graph_loop) if graph_loop else lambda: None,
    )
    if graph_loop:
        with suppress(VersionError):  # A guard says so itself.
            Restarts.of(notes).watch(graph_loop, lambda: child.resumes)
    notes.setdefault(CHILDREN, []).append(child)
    _children.setdefault(run, {})[namespace] = child


def note_new_input(run: Run, namespace: GraphNamespace) -> None:
    """The run has taken an input, so it does not go on with the checkpoint that it read."""
    child = _children.get(run, {}).get(namespace)
    if child:
        child.resumes = None


def caller_of(run: Run | None) -> RunnableConfig | None:
    """For a root graph that a task has started: that task's config."""
    return _callers.get(run) if run else None
