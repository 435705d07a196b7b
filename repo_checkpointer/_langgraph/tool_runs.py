"""Which run of a model's tool, and which caller of a `@task`, some code is inside. Only LangChain's callbacks tell.

The first guard adds `FOLLOWER` to every run in the process. `CallbackHook` passes our other callbacks on.
"""

from __future__ import annotations

import itertools
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast
from uuid import UUID
from weakref import WeakValueDictionary

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.context import register_configure_hook

from . import compat

# A run that is cancelled reports no end.
_MOST_RUNS = 100_000


@dataclass(eq=False)
class ToolRun:
    """One run of a tool for a model's call. A middleware that retries the tool starts another."""

    call_id: str
    name: str
    description: str
    inputs: dict[str, Any] | None
    """The arguments that the model or a middleware gave."""
    task: str | None
    """The namespace of the graph's task that runs the tool."""
    is_first: bool = True
    """Whether this attempt at the task has not run the tool for that id before."""
    has_failed: bool = False
    number: int = field(default_factory=itertools.count().__next__)
    """Later runs have higher ones."""


class Serving(NamedTuple):
    """The model's tool call that some code serves."""

    call_id: str | None
    run: ToolRun | None
    is_own_code: bool = False
    """Whether it is the tool's own code, with no runnable between them."""


@dataclass(eq=False)
class _Caller:
    """The code that started a `@task`."""

    config: RunnableConfig


# Every run in the process writes here, from any thread, and takes no lock.
_by_run: dict[UUID | None, Serving] = {}
_callers: WeakValueDictionary[tuple[object, str], _Caller] = WeakValueDictionary()
"""By the thread and the namespace of a `@task`. Its caller's notes hold each, since its code may outlive it."""


def serving(config: RunnableConfig) -> Serving:
    """Which call the code with this config serves. Its fields are `None` if it serves none."""
    metadata = config.get("metadata") or {}
    named = metadata.get(compat.TOOL_CALL_ID_KEY)
    found = _serving_in(config)
    if named is None or (found and found.call_id == named):
        return found or Serving(None, None)
    # The callbacks may have been replaced on the way.
    runs = (run for run in reversed(running_in(metadata.get(compat.TASK_KEY))) if run.call_id == named)
    return Serving(named, next(runs, None))


def running_in(task_ns: str | None) -> list[ToolRun]:
    """The tools that a task is running, oldest first."""
    return [found.run for found in list(_by_run.values()) if found.run and found.run.task == task_ns]


def caller_of_task(thread_id: object, task_ns: str) -> RunnableConfig | None:
    """The config of the code that started a `@task`, unless that was before the first guard was made."""
    caller = _callers.get((thread_id, task_ns))
    return caller.config if caller else None


def parent_run_id(config: RunnableConfig) -> UUID | None:
    """The run of a runnable that the code with this config is inside."""
    return getattr(config.get("callbacks"), "parent_run_id", None)


def handlers_in(config: RunnableConfig) -> list[Any]:
    """A config's callbacks, which it has as a list or in a manager."""
    callbacks: Any = config.get("callbacks")
    return getattr(callbacks, "handlers", callbacks) or []


class CallbackHook:
    """Hands a task's callbacks of one class to a call that lacks them: `generate()`, or one with its own `callbacks`.

    LangChain asks each hook for one handler whenever it sets up a call's callbacks, and adds that if it is missing. So
    a hook stands for the handler at one `position`, and registers the next hook once there are more.
    """

    def __init__(self, kind: type[BaseCallbackHandler], position: int = 0) -> None:
        self._kind = kind
        self._position = position
        self._next: CallbackHook | None = None
        register_configure_hook(cast("ContextVar[Any]", self), inheritable=True)

    def get(self) -> BaseCallbackHandler | None:
        handlers = handlers_in(var_child_runnable_config.get() or {})
        found = [handler for handler in handlers if isinstance(handler, self._kind)][self._position :]
        if len(found) > 1 and self._next is None:
            self._next = CallbackHook(self._kind, self._position + 1)
        return found[0] if found else None


class _Follower(BaseCallbackHandler):
    """Notes the call for each tool's run, and for the runs inside it, while they last."""

    run_inline = ignore_llm = ignore_chat_model = ignore_retriever = ignore_retry = ignore_custom_event = True

    def on_tool_start(
        self, serialized: Any, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **details: Any
    ) -> None:
        outer = _enclosing(parent_run_id)
        call_id = details.get("tool_call_id")
        task = (details.get("metadata") or {}).get(compat.TASK_KEY)
        # A tool that another tool invokes serves the outer call, unless a ToolNode of its own has a new one.
        if call_id is None or (outer and outer.run and (outer.call_id, outer.run.task) == (call_id, task)):
            _inherit(run_id, outer)
            return
        inputs, described = details.get("inputs"), serialized or {}
        run = ToolRun(
            call_id=call_id,
            name=described.get("name", ""),
            description=described.get("description", ""),
            inputs=inputs if type(inputs) is dict else None,
            task=task,
        )
        _by_run[run_id] = Serving(call_id, run, is_own_code=True)
        notes = compat.notes_if_in_task(var_child_runnable_config.get())
        if notes is not None:
            notes[run_id] = _by_run[run_id]
            token = object()
            run.is_first = notes.setdefault(("tool", call_id, run.name), token) is token
        if len(_by_run) > _MOST_RUNS:
            for oldest in list(_by_run)[: _MOST_RUNS // 2]:
                _by_run.pop(oldest, None)

    def on_chain_start(self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **details: Any) -> None:
        _inherit(run_id, _enclosing(parent_run_id))
        metadata = details.get("metadata") or {}
        if compat.is_called_task(metadata):
            caller = var_child_runnable_config.get() or {}
            task = metadata.get(compat.TASK_KEY, "")
            configurable = caller.get("configurable") or {}
            notes = compat.notes_if_in_task(caller)
            if notes is not None and task.rpartition("|")[0] == configurable.get("checkpoint_ns"):
                notes[_Caller, task] = _callers[configurable.get("thread_id"), task] = _Caller(caller)

    def on_tool_error(self, *_: Any, run_id: UUID, **details: Any) -> None:
        ended = _by_run.pop(run_id, None)
        if ended and ended.run and ended.is_own_code:
            ended.run.has_failed = True

    def on_tool_end(self, *_: Any, run_id: UUID, **details: Any) -> None:
        _by_run.pop(run_id, None)

    on_chain_end = on_chain_error = on_tool_end


def _enclosing(parent: UUID | None) -> Serving | None:
    # A runnable that is given callbacks of its own has no parent, but it runs in its caller's context.
    return _by_run.get(parent) or _serving_in(var_child_runnable_config.get() or {})


def _serving_in(config: RunnableConfig) -> Serving | None:
    # Code may outlive its tool's run, as the rest of a gather() does once one part has failed.
    run_id = parent_run_id(config)
    found: Serving | None = _by_run.get(run_id) or (compat.notes_if_in_task(config) or {}).get(run_id)
    metadata = config.get("metadata") or {}
    if found or not compat.is_called_task(metadata):
        return found
    # And it may outlive its @task, which serves what its caller does.
    caller = caller_of_task(config.get("configurable", {}).get("thread_id"), metadata.get(compat.TASK_KEY, ""))
    outer = _serving_in(caller) if caller else None
    return outer._replace(is_own_code=False) if outer else None


def _inherit(run_id: UUID, outer: Serving | None) -> None:
    if outer:
        _by_run[run_id] = outer._replace(is_own_code=False)


FOLLOWER = _Follower()
