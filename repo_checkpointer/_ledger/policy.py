"""What a guard was told about the thing that it guards."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.callbacks.manager import BaseRunManager
from langchain_core.runnables import RunnableConfig
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore
from langgraph.types import StreamWriter

from .._core.errors import UsageError
from .._langgraph.compat import is_config, is_injected, is_injected_call_id
from .calls import Call

_INJECTED = (BaseCallbackManager, BaseRunManager, BaseStore, Runtime, ToolRuntime)


@dataclass(frozen=True)
class Policy:
    tool: str
    """Its name in the ledger."""
    names: frozenset[str]
    """What a model may call it: that, or its own name."""
    is_tool: bool
    """Whether it is a LangChain tool, and so a run of its own each time it is called."""
    key: Callable[..., object] | None
    retry_on: tuple[type[BaseException], ...]
    in_doubt: Literal["raise", "retry"] | Callable[[Call], Any]
    asks_first: bool
    timeout: float
    grace: float


class Arguments(NamedTuple):
    visible: dict[str, Any]
    key: object
    tool_call_id: str | None


class Parameters:
    """Sorts a call's arguments into those that the model sees and those that are injected."""

    def __init__(self, function: Callable[..., Any], policy: Policy, hidden: Collection[str]) -> None:
        self._policy = policy
        self._signature = inspect.signature(function)
        hints = _hints(function, self._signature)
        self._hidden = {*hidden} | {
            name for name, hint in hints.items() if hint is RunnableConfig or hint == StreamWriter or is_injected(hint)
        }
        is_method = "." in getattr(function, "__qualname__", "").rpartition("<locals>.")[2]
        if is_method and (first := next(iter(self._signature.parameters), None)) in ("self", "cls"):
            self._hidden.add(str(first))
        self._call_id = next((name for name, hint in hints.items() if is_injected_call_id(hint)), "")
        self._rest = next((p.name for p in self._signature.parameters.values() if p.kind is p.VAR_KEYWORD), "")
        self._key_takes = None
        if policy.key:
            wanted = inspect.signature(policy.key).parameters.values()
            if all(p.kind is not p.VAR_KEYWORD for p in wanted):
                self._key_takes = {p.name for p in wanted}

    def sort(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given = bound.arguments
        given.update(given.pop(self._rest, ()))
        visible = {
            name: value
            for name, value in given.items()
            if name not in self._hidden and not isinstance(value, _INJECTED) and not is_config(value)
        }
        return Arguments(visible, self._key(given), given.get(self._call_id))

    def _key(self, given: dict[str, Any]) -> object:
        if (key := self._policy.key) is None:
            return None
        try:
            value = key(**{n: v for n, v in given.items() if self._key_takes is None or n in self._key_takes})
        except TypeError as error:
            raise UsageError(
                f"{self._policy.tool} did not run: its key function failed ({error}). "
                f"It is called with the tool's arguments by name: {', '.join(given)}."
            ) from error
        if value is None or value == "":
            raise UsageError(
                f"{self._policy.tool} did not run: its key function returned {value!r}, which names nothing."
            )
        return value


def _hints(function: Callable[..., Any], signature: inspect.Signature) -> dict[str, Any]:
    """Resolved one by one, since a name that exists only for type checkers must not hide the others."""
    scope = getattr(inspect.unwrap(getattr(function, "func", function)), "__globals__", {})
    hints = {}
    for name, parameter in signature.parameters.items():
        holder = type("Holder", (), {"__annotations__": {name: parameter.annotation}})
        try:
            hints[name] = typing.get_type_hints(holder, scope, {}, include_extras=True)[name]
        except (NameError, TypeError, SyntaxError):
            hints[name] = parameter.annotation
    return hints
