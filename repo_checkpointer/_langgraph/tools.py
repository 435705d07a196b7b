"""The ledger's adapter for LangChain: guarding its tools, and following a model's call into one. It needs no LangGraph.

Only LangChain's callbacks tell in which run of its tool the code is. They also tell which call it serves where no
`ToolNode` has put that in the config.
"""

from __future__ import annotations

from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.callbacks.manager import BaseRunManager
from langchain_core.messages.tool import ToolMessage, ToolOutputMixin
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langchain_core.tracers.context import register_configure_hook

from .._ledger.adapter import Adapter, GuardFunction
from .compat import TASK_KEY, TOOL_CALL_ID_KEY, is_injected, is_injected_call_id

# A run that is cancelled reports no end.
_MOST_RUNS = 100_000


class LangChainAdapter(Adapter):
    """Guards a `BaseTool`, and knows the arguments that LangChain injects and the messages that answer a model."""

    def __init__(self) -> None:
        # From here on, each run in the process has the follower among its callbacks.
        register_configure_hook(ContextVar("tool_calls", default=_FOLLOWER), inheritable=True)

    def tool_name(self, target: object) -> str | None:
        return target.name if isinstance(target, BaseTool) else None

    def guard_tool(self, tool: BaseTool, guard: GuardFunction) -> BaseTool:
        reshape = _as_pair if tool.response_format == "content_and_artifact" else None
        wrap = partial(guard, hidden=_hidden_fields(tool), reshape=reshape)
        cls = type(tool)
        if cls._run in (StructuredTool._run, Tool._run) and cls._arun in (StructuredTool._arun, Tool._arun):
            functions = {name: getattr(tool, name) for name in ("func", "coroutine")}
            return tool.model_copy(update={name: wrap(function) for name, function in functions.items() if function})
        # These are bound to the original, so an `_arun` that calls `_run` does not meet the guard twice.
        copy = tool.model_copy()
        vars(copy)["_run"] = wrap(tool._run)
        if cls._arun is not BaseTool._arun:
            vars(copy)["_arun"] = wrap(tool._arun)
        return copy

    def is_injected_hint(self, hint: Any) -> bool:
        return hint is RunnableConfig or is_injected(hint)

    def is_call_id_hint(self, hint: Any) -> bool:
        return is_injected_call_id(hint)

    def is_injected_value(self, value: object) -> bool:
        return isinstance(value, (BaseCallbackManager, BaseRunManager))

    def readdress(self, result: Any, old_id: str | None, new_id: str) -> None:
        if isinstance(result, ToolMessage):
            if old_id in (None, result.tool_call_id) and result.tool_call_id != new_id:
                result.tool_call_id = new_id
                # With its old id, a reducer would replace the earlier answer instead of adding this one.
                result.id = None
        elif isinstance(result, ToolOutputMixin):  # LangGraph's Command.
            self.readdress(getattr(result, "update", None), old_id, new_id)
        elif isinstance(result, list | tuple):
            for item in result:
                self.readdress(item, old_id, new_id)
        elif isinstance(result, dict):
            answers_old = old_id is not None and result.get("tool_call_id") == old_id
            if answers_old and "tool" in (result.get("role"), result.get("type")):
                result["tool_call_id"] = new_id
            self.readdress(list(result.values()), old_id, new_id)


def _hidden_fields(tool: BaseTool) -> set[str]:
    """The fields of a tool's schema that the model is not shown."""
    if isinstance(tool.args_schema, dict) or isinstance(tool, Tool):
        return set()
    return _field_names(tool.get_input_schema()) - _field_names(tool.tool_call_schema)


def _field_names(model: Any) -> set[str]:
    return set(model.model_fields if hasattr(model, "model_fields") else model.__fields__)


def _as_pair(result: Any) -> Any:
    """A result as the (content, artifact) that its tool must return. One that was given by hand may be no such pair."""
    if type(result) is tuple:
        return result
    if type(result) is list and len(result) == 2:
        return tuple(result)
    return result, None


class Serving(NamedTuple):
    """The model's tool call that some code serves."""

    call_id: str | None
    run: UUID | None
    """The run of the model's tool. A middleware that retries it starts another."""
    task: str | None = None
    """The namespace of the graph's task that runs the tool."""
    given: frozenset[str] | None = None
    """For that tool's own code, with no runnable between them: the names of the arguments that it was given."""


# A plain dict, since every run in the process writes here, from any thread, and takes no lock.
_by_run: dict[UUID | None, Serving] = {}


def serving(config: RunnableConfig) -> Serving:
    """Which call the code with this config serves. Its fields are `None` if it serves none."""
    metadata = config.get("metadata") or {}
    named = metadata.get(TOOL_CALL_ID_KEY)
    task = metadata.get(TASK_KEY)
    found = _by_run.get(getattr(config.get("callbacks"), "parent_run_id", None))
    if named is None or (found and found.call_id == named):
        return found or Serving(None, None)
    # A runnable that is given callbacks of its own has no parent.
    runs = (other.run for other in reversed(list(_by_run.values())) if (other.call_id, other.task) == (named, task))
    return Serving(named, next(runs, None))


class _Follower(BaseCallbackHandler):
    """Notes the call for each tool's run, and for the runs inside it, while they last."""

    run_inline = ignore_llm = ignore_chat_model = ignore_retriever = ignore_retry = ignore_custom_event = True

    def on_tool_start(self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **details: Any) -> None:
        outer = _by_run.get(parent_run_id)
        call_id = details.get("tool_call_id")
        task = (details.get("metadata") or {}).get(TASK_KEY)
        inputs = details.get("inputs")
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


_FOLLOWER = _Follower()
