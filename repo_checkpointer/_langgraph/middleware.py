"""`Ledger.middleware`: guards an agent's tools by name. Only this module needs the package `langchain`.

A subagent inherits no middleware, and deepagents builds its general-purpose one out of the program's reach. But every
subagent runs inside a tool call, and so in its context. The middleware notes itself there, and a hook in `ToolNode`
swaps in the guarded tools wherever it finds such a note.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from langchain.agents.middleware import AgentMiddleware
from langchain_core.runnables import RunnableBinding
from langchain_core.tools import BaseTool
from langgraph.config import get_config
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.pregel import Pregel

from .._core.errors import UsageError, VersionError
from .._core.text import suggestion
from .._ledger.adapter import NamedTools
from .._ledger.guard import is_guarded
from . import compat
from .tools import functions_of

T = TypeVar("T")

_AROUND: ContextVar[tuple[LedgerMiddleware, ...]] = ContextVar("ledger_middleware", default=())
"""The middleware of the tool calls that this code runs inside, outermost first."""
_CALLERS: ContextVar[tuple[ToolNode, ...]] = ContextVar("calling_tool_nodes", default=())
"""The nodes that make those calls, with or without middleware."""


class LedgerMiddleware(AgentMiddleware[Any, Any]):
    """Puts the guarded tool in the place of each named one, in an agent and in its subagents.

    The guard is inside the tool, so it sees the tool's own errors, whatever other middleware retries or handles them.
    """

    def __init__(self, named: NamedTools) -> None:
        _hook_tool_nodes()
        self._named = named
        self._unseen = named.required
        """The names that may still be typos."""

    @property
    def name(self) -> str:
        # An agent refuses two middleware of one name.
        return f"Ledger({', '.join(sorted(self._named.names))})"

    def wrap_model_call(self, request: Any, handler: Callable[[Any], T]) -> T:
        self._check_names()
        return handler(request)

    async def awrap_model_call(self, request: Any, handler: Callable[[Any], Awaitable[T]]) -> T:
        self._check_names()
        return await handler(request)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], T]) -> T:
        self._check_names()  # A resume may begin here.
        with _inside(_AROUND, self):
            return handler(self.swap(request))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[T]]) -> T:
        self._check_names()
        with _inside(_AROUND, self):
            return await handler(self.swap(request))

    def swap(self, request: ToolCallRequest) -> ToolCallRequest:
        """The request with its tool guarded, if that is one of ours and has no guard yet."""
        tool = request.tool
        if tool is None or tool.name not in self._named.names or all(map(is_guarded, functions_of(tool))):
            return request
        return request.override(tool=self._named.guard(tool))

    def _check_names(self) -> None:
        """Refuse a name that no agent has: neither this one, nor those that called it, nor the subagents of either."""
        if not self._unseen:
            return
        own_nodes = compat.loop_of(get_config()["configurable"]).nodes
        known = _tool_names([*own_nodes.values(), *_CALLERS.get()])
        unseen = self._unseen = self._unseen - known
        if unseen:
            name = min(unseen)
            hint = suggestion(name, known).strip() or f"Their tools are: {', '.join(sorted(known))}."
            raise UsageError(
                f"ledger.middleware is to guard {name!r}, but neither the agent nor its subagents have such a tool.",
                where="ledger.middleware",
                fix=f"{hint} If the tool is added at run time, or is another agent's, list it under optional= instead.",
            )


@contextmanager
def _inside(stack: ContextVar[tuple[T, ...]], item: T) -> Iterator[None]:
    token = stack.set((*stack.get(), item))
    try:
        yield
    finally:
        stack.reset(token)


@functools.cache
def _hook_tool_nodes() -> None:
    """Have each `ToolNode` ask the middleware around it just before it runs a tool. Without any, nothing changes."""
    try:
        execute, execute_async = ToolNode._execute_tool_sync, ToolNode._execute_tool_async
    except AttributeError as error:
        raise VersionError(
            f"ledger.middleware cannot reach subagents with this LangGraph ({error}).",
            where="ledger.middleware",
            fix="Upgrade repo-checkpointer, or guard the tools with ledger.once.",
        ) from error

    def swapped(request: ToolCallRequest) -> ToolCallRequest:
        for middleware in reversed(_AROUND.get()):
            request = middleware.swap(request)
        return request

    @functools.wraps(execute)
    def hook(node: ToolNode, request: ToolCallRequest, *args: Any, **kwargs: Any) -> Any:
        with _inside(_CALLERS, node):
            return execute(node, swapped(request), *args, **kwargs)

    @functools.wraps(execute_async)
    async def hook_async(node: ToolNode, request: ToolCallRequest, *args: Any, **kwargs: Any) -> Any:
        with _inside(_CALLERS, node):
            return await execute_async(node, swapped(request), *args, **kwargs)

    setattr(ToolNode, execute.__name__, hook)
    setattr(ToolNode, execute_async.__name__, hook_async)


def _tool_names(nodes: Iterable[object]) -> set[str]:
    """The names of the tools in some nodes, and in the graphs that those tools refer to."""
    found: dict[int, object] = {}
    pending = list(nodes)
    while pending:
        item = pending.pop()
        if id(item) not in found:
            found[id(item)] = item
            pending += _parts_of(item)
    return {name for item in found.values() if isinstance(item, ToolNode) for name in item.tools_by_name}


def _parts_of(item: Any) -> Iterable[object]:
    """What leads from a graph to its tools, and from a tool to its subagents."""
    if isinstance(item, Pregel):
        return item.nodes.values()
    if isinstance(item, ToolNode):
        return item.tools_by_name.values()
    if isinstance(item, BaseTool):
        return [graph for function in functions_of(item) for graph in _graphs_used_by(function)]
    return [item.bound] if hasattr(item, "bound") else []  # A node, or what `with_config` makes.


def _graphs_used_by(function: Any) -> list[object]:
    """The graphs in a function's variables, alone or in a dict, as the `task` tool of deepagents has them."""
    values: list[object] = []
    with suppress(TypeError, ValueError):  # It is no Python function, or a variable has no value yet.
        variables = inspect.getclosurevars(inspect.unwrap(function))
        for value in (*variables.nonlocals.values(), *variables.globals.values()):
            values += value.values() if type(value) is dict else [value]
    return [value for value in values if isinstance(value, Pregel | RunnableBinding)]
