"""Which of a model's tool calls the running code serves.

From langgraph-prebuilt 1.2 on, a `ToolNode` says so in the config. Before that, only LangChain's callbacks tell.
"""

from __future__ import annotations

from contextvars import ContextVar
from functools import cache
from importlib.metadata import version
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langchain_core.tracers.context import register_configure_hook

from .._langgraph import TOOL_CALL_ID_KEY

_by_run: dict[UUID | None, str] = {}


def tool_call_id(config: RunnableConfig) -> str | None:
    named: str | None = (config.get("metadata") or {}).get(TOOL_CALL_ID_KEY)
    return named or _by_run.get(getattr(config.get("callbacks"), "parent_run_id", None))


@cache
def follow_tool_calls() -> None:
    """Call this before a guarded tool can start."""
    if version("langgraph-prebuilt").startswith(("1.0.", "1.1.")):
        register_configure_hook(ContextVar("tool_calls", default=_Follower()), inheritable=True)  # noqa: B039


class _Follower(BaseCallbackHandler):
    """Notes the call's id for each tool's run, and for the runs inside it, while they last."""

    run_inline = ignore_llm = ignore_chat_model = ignore_retriever = ignore_retry = ignore_custom_event = True

    def on_tool_start(self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **details: Any) -> None:
        # A tool that another tool invokes serves the outer call, unless a ToolNode of its own has a new one.
        if call_id := details.get("tool_call_id") or _by_run.get(parent_run_id):
            _by_run[run_id] = call_id

    def on_tool_end(self, *_: Any, run_id: UUID, **details: Any) -> None:
        _by_run.pop(run_id, None)

    on_chain_start = on_tool_start
    on_tool_error = on_chain_end = on_chain_error = on_tool_end
