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

from .._langgraph import TOOL_CALL_ID_KEY

# A run that is cancelled reports no end.
_MOST_RUNS = 100_000


class Serving(NamedTuple):
    call_id: str | None
    run: UUID | None
    """The run of the model's tool. A middleware that retries it starts another."""
    is_direct: bool = False
    """Whether the running code is that tool's own, with no runnable between them."""


_by_run: dict[UUID | None, Serving] = {}


def serving(config: RunnableConfig) -> Serving:
    named = (config.get("metadata") or {}).get(TOOL_CALL_ID_KEY)
    found = _by_run.get(getattr(config.get("callbacks"), "parent_run_id", None))
    return found if found and named in (None, found.call_id) else Serving(named, None)


@cache
def follow_tool_calls() -> None:
    """Call this before a guarded tool can start."""
    register_configure_hook(ContextVar("tool_calls", default=_Follower()), inheritable=True)  # noqa: B039


class _Follower(BaseCallbackHandler):
    """Notes the call for each tool's run, and for the runs inside it, while they last."""

    run_inline = ignore_llm = ignore_chat_model = ignore_retriever = ignore_retry = ignore_custom_event = True

    def on_tool_start(self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **details: Any) -> None:
        # A tool that another tool invokes serves the outer call, unless a ToolNode of its own has a new one.
        if call_id := details.get("tool_call_id"):
            _by_run[run_id] = Serving(call_id, run_id, is_direct=True)
        elif outer := _by_run.get(parent_run_id):
            _by_run[run_id] = outer._replace(is_direct=False)
        if len(_by_run) > _MOST_RUNS:
            for oldest in list(_by_run)[: _MOST_RUNS // 2]:
                _by_run.pop(oldest, None)

    def on_tool_end(self, *_: Any, run_id: UUID, **details: Any) -> None:
        _by_run.pop(run_id, None)

    on_chain_start = on_tool_start
    on_tool_error = on_chain_end = on_chain_error = on_tool_end
