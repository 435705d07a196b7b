"""The ledger's adapter for LangChain: guarding its tools, and readdressing their answers. It needs no LangGraph."""

from __future__ import annotations

from contextvars import ContextVar
from functools import partial
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.callbacks.manager import BaseRunManager
from langchain_core.messages.tool import ToolMessage, ToolOutputMixin
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langchain_core.tracers.context import register_configure_hook

from .._ledger.adapter import Adapter, GuardFunction
from .compat import is_injected, is_injected_call_id
from .tool_runs import FOLLOWER


class LangChainAdapter(Adapter):
    """Guards a `BaseTool`, and knows the arguments that LangChain injects and the messages that answer a model."""

    def __init__(self) -> None:
        # From here on, each run in the process has the follower among its callbacks.
        register_configure_hook(ContextVar("tool_calls", default=FOLLOWER), inheritable=True)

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


def functions_of(tool: BaseTool) -> list[Any]:
    """The functions that do a tool's work."""
    given = [getattr(tool, name, None) for name in ("func", "coroutine")]
    if any(map(callable, given)):
        return list(filter(callable, given))
    return [tool._run] if type(tool)._arun is BaseTool._arun else [tool._run, tool._arun]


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
