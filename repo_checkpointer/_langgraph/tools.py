"""Which of a model's tool calls the running code serves, and in which run of its tool.

Only LangChain's callbacks tell the run. They also tell the call where no `ToolNode` has put that in the config.
"""

from __future__ import annotations

from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langchain_core.tracers.context import register_configure_hook

from .compat import TASK_KEY, TOOL_CALL_ID_KEY

# A run that is cancelled reports no end.
_MOST_RUNS = 100_000


class Serving(NamedTuple):
    call_id: str | None
    run: UUID | None
    """The run of the model's tool. A middleware that retries it starts another."""
    task: str | None = None
    given: frozenset[str] | None = None
    """For that tool's own code, with no runnable between them: the names of the arguments that it was given."""


_by_run: dict[UUID | None, Serving] = {}


def serving(config: RunnableConfig) -> Serving:
    metadata = config.get("metadata") or {}
    named, task = metadata.get(TOOL_CALL_ID_KEY), metadata.get(TASK_KEY)
    found = _by_run.get(getattr(config.get("callbacks"), "parent_run_id", None))
    if named is None or (found and found.call_id == named):
        return found or Serving(None, None)
    # A runnable that is given callbacks of its own has no parent.
    runs = (other.run for other in reversed(list(_by_run.values())) if (other.call_id, other.task) == (named, task))
    return Serving(named, next(runs, None))


@cache
def follow_tool_calls() -> None:
    """Call this before a guarded tool can start."""
    register_configure_hook(ContextVar("tool_calls", default=_Follower()), inheritable=True)  # noqa: B039


class _Follower(BaseCallbackHandler):
    """Notes the call for each tool's run, and for the runs inside it, while they last."""

    run_inline = ignore_llm = ignore_chat_model = ignore_retriever = ignore_retry = ignore_custom_event = True

    def on_tool_start(self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **details: Any) -> None:
        outer, call_id = _by_run.get(parent_run_id), details.get("tool_call_id")
        task, inputs = (details.get("metadata") or {}).get(TASK_KEY), details.get("inputs")
        # A tool that another tool invokes serves the outer call, unless a ToolNode of its own has a new one.
        if call_id and not (outer and (outer.call_id, outer.task) == (call_id, task)):
            _by_run[run_id] = Serving(call_id, run_id, task, frozenset(inputs) if type(inputs) is dict else None)
        elif outer:
            _by_run[run_id] = outer._replace(given=None)
        if len(_by_run) > _MOST_RUNS:
            for oldest in list(_by_run)[: _MOST_RUNS // 2]:
                _by_run.pop(oldest, None)

    def on_tool_end(self, *_: Any, run_id: UUID, **details: Any) -> None:
        _by_run.pop(run_id, None)

    on_chain_start = on_tool_start
    on_tool_error = on_chain_end = on_chain_error = on_tool_end
