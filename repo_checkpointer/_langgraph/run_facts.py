"""What only a running program can tell an operator of a run: its trace, and what kind of error it met."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any

from langgraph.types import RetryPolicy

from .._core.secrets import Scanner
from .._threads.records import FailureNote

_LONGEST_TRACE_ID = 200


def failure_note(error: object) -> FailureNote | None:
    """For what LangGraph saves as a task's error. A copy from another saver has only its text."""
    if not isinstance(error, BaseException):
        return None
    note = FailureNote(type=type(error).__name__)
    retry_on: Any = RetryPolicy().retry_on
    with suppress(ImportError):  # It imports two HTTP clients. Without them the answer stays unknown.
        note["retryable"] = isinstance(error, Exception) and bool(retry_on(error))
    return note


def trace_id(scanner: Scanner, graph_loop: Any) -> str | None:
    """As a run starts: the `trace_id` in its metadata, OpenTelemetry's, LangSmith's, or the `run_id` it was given."""
    config = getattr(graph_loop, "config", None) or {}
    metadata = config.get("metadata") or {}
    found = metadata.get("trace_id") or _of_open_telemetry() or _of_langsmith(graph_loop)
    found = found or config.get("run_id") or metadata.get("run_id")
    return scanner.hide(str(found))[:_LONGEST_TRACE_ID] if found else None


def _of_open_telemetry() -> str | None:
    tracing: Any = sys.modules.get("opentelemetry.trace")
    context = tracing.get_current_span().get_span_context() if hasattr(tracing, "get_current_span") else None
    return f"{context.trace_id:032x}" if context and context.is_valid else None


def _of_langsmith(graph_loop: Any) -> object:
    """Each of LangChain's tracers keeps the runs that are going. Only LangSmith's has a project to send them to."""
    manager: Any = getattr(graph_loop, "manager", None)
    for handler in manager.handlers if manager else ():
        if hasattr(handler, "project_name"):
            return getattr(getattr(handler, "run_map", {}).get(str(manager.run_id)), "trace_id", None)
    return None
