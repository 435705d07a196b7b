"""The saves that a guarded call waits for. Without the wait, a crash would ask the model again, with new ids."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from queue import Empty
from typing import Any, NamedTuple

from .._core.errors import StorageError
from .._core.process import in_worker, pauses, running_loop
from .._ledger.attempt import blocks_the_loop
from . import compat
from .runs import GraphNamespace, NamespaceProgress, progress_of, run_of
from .task import node_names

_SECONDS_BETWEEN_LOOKS = 0.05
# A coroutine cannot wait on a thread's condition, so it polls. Most saves take less than a millisecond.
_FIRST_PAUSE = 0.0002
_LONGEST_PAUSE = 0.02
_PAUSE_FACTOR = 1.5


class _AwaitedSave(NamedTuple):
    """The save of a checkpoint, or of a `@task`'s result."""

    progress: NamespaceProgress
    id: str
    do_now: Callable[[], None] | None = None
    """For a `@task`'s result: saves it on the caller's thread."""


class Barrier(NamedTuple):
    """The checkpoints that a task runs on, in a graph that saves to the ledger's store."""

    thread_id: str
    checkpoints: dict[str, str]
    """By namespace, outermost first: the checkpoints around the task, as far as `unsaved`."""
    unsaved: str | None
    """The outermost namespace under `checkpointer=False`. Its ids are new after each crash."""
    progress: NamespaceProgress
    """That of the innermost namespace in `checkpoints`."""
    saves: list[_AwaitedSave]
    saves_in_time: bool
    """False under `durability="exit"`, where there is nothing to wait for."""

    def wait(self, tool: str, timeout: float) -> None:
        """Until all the saves are durable. Raises `StorageError` if one fails, or after `timeout` seconds."""
        deadline = time.monotonic() + timeout
        if running_loop() is None:
            self._save_results()
        while progress := self._pending(tool, timeout, deadline):
            if progress.loop is not None and progress.loop is running_loop():
                raise blocks_the_loop(tool, "the very save that it waits for")
            listener = progress.listen()
            if self._pending(tool, timeout, deadline) is progress:
                with suppress(Empty):
                    listener.get(timeout=_SECONDS_BETWEEN_LOOKS)

    async def wait_async(self, tool: str, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        if any(save.do_now for save in self.saves):
            await in_worker(self._save_results)
        back_off = pauses(_FIRST_PAUSE, _LONGEST_PAUSE, _PAUSE_FACTOR)
        while self._pending(tool, timeout, deadline):
            await asyncio.sleep(next(back_off))

    def _save_results(self) -> None:
        """LangGraph queues the save of a `@task`'s result behind the other tasks, which may all be waiting for it."""
        for save in self.saves if self.saves_in_time else ():
            if save.do_now and save.id not in save.progress.durable:
                save.do_now()

    def _pending(self, tool: str, timeout: float, deadline: float) -> NamespaceProgress | None:
        """The outermost namespace with a save that is still to come."""
        waiting = [save.progress for save in self.saves if save.id not in save.progress.durable]
        if not waiting or not self.saves_in_time:
            return None
        failure = next(filter(None, (progress.failure for progress in waiting)), None)
        if failure:
            cause = f"{tool} did not run, because a save before it failed. {failure}"
            raise StorageError(cause, where=tool, fix="Resume once that save can succeed.")
        if time.monotonic() > deadline:
            raise StorageError(
                f"{tool} did not run: the checkpoint before it was not saved in {timeout:g} s.",
                where=tool,
                fix="Look for a failed or stuck save and resume, or raise once(timeout=...).",
            )
        return waiting[0]


def barrier_of(configurable: Mapping[str, Any], location: str) -> Barrier | None:
    """The barrier of the task with this config. `None` unless its root graph saves to the store at `location`."""
    checkpoint_map: Mapping[str, str] = configurable.get("checkpoint_map") or {}
    if not _saves_to(configurable, location, is_subgraph=len(checkpoint_map) > 1):
        return None
    thread_id = str(configurable.get("thread_id"))
    task_ns = configurable["checkpoint_ns"]
    saves: list[_AwaitedSave] = []
    checkpoints: dict[str, str] = {}
    unsaved = None
    innermost = None
    seen = set()
    for ns, checkpoint_id in _enclosing(checkpoint_map, task_ns):
        # A @task repeats its caller's checkpoint.
        if checkpoint_id in seen:
            continue
        seen.add(checkpoint_id)
        progress = progress_of(GraphNamespace(location, thread_id, ns))
        if progress:
            saves.append(_AwaitedSave(progress, checkpoint_id))
            if unsaved is None:
                checkpoints[ns] = checkpoint_id
                innermost = progress
        elif unsaved is None and _contains(ns, task_ns):
            unsaved = ns
    if innermost is None or unsaved == "":
        return None
    # What an earlier @task returned is part of the decision, and is in no checkpoint.
    if unsaved is None:
        # A wrapper in an async graph may have no sync methods.
        can_save = innermost.loop is None or hasattr(configurable[compat.CHECKPOINTER_KEY], "_store")
        for task_id in compat.returned_tasks(configurable):
            if task_id not in innermost.durable:
                do_now = partial(compat.save_result, configurable, task_id) if can_save else None
                saves.append(_AwaitedSave(innermost, task_id, do_now))
    return Barrier(thread_id, checkpoints, unsaved, innermost, saves, compat.saves_in_time(configurable))


def _saves_to(configurable: Mapping[str, Any], location: str, *, is_subgraph: bool) -> bool:
    """False if the task's saver is known to save elsewhere."""
    saver = configurable[compat.CHECKPOINTER_KEY]
    if type(saver).__module__.startswith("langgraph.checkpoint."):
        return False
    store = getattr(saver, "_store", None)
    if store:
        return getattr(getattr(store, "storage", None), "location", location) == location
    # It may be a wrapper around ours, as under `langgraph dev`. Then this run has read through us.
    run = run_of(configurable)
    if run is None:
        return is_subgraph  # One under `checkpointer=False` reads nothing.
    return any(namespace.location == location for namespace in run.namespaces)


def _enclosing(checkpoint_map: Mapping[str, str], task_ns: str) -> Iterator[tuple[str, str]]:
    """The namespaces around a task with their checkpoints, outermost first. Time travel can leave others in the map.

    One that matches only by its node names counts, unless another of those names matches by its task ids too.
    """
    exact = {ns for ns in checkpoint_map if _contains(ns, task_ns)}
    taken = {node_names(ns) for ns in exact}
    for ns in sorted(checkpoint_map, key=len):
        names = node_names(ns)
        if ns in exact or (names not in taken and node_names(task_ns).startswith(names + "|")):
            yield ns, checkpoint_map[ns]


def _contains(ns: str, task_ns: str) -> bool:
    return not ns or task_ns.startswith(ns + "|")
