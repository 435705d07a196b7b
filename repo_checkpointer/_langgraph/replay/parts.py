"""`Parts`: the graphs, tools and guards that a graph's code refers to. Finding them runs none of it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.tools import BaseTool
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore
from pydantic import BaseModel

from ..._ledger.adapter import NamedTools
from ..._ledger.guard import Guard
from ..._ledger.ledger import Ledger

_MOST_OBJECTS = 500_000
_DEAD_ENDS = (BaseCheckpointSaver, BaseLanguageModel, BaseStore, Ledger, ModuleType, str, bytes, int, float)
_LIBRARIES = {"deepagents", "langchain", "langchain_core", "langgraph", "pydantic", "repo_checkpointer"}


class Parts:
    """What can be reached from a graph, through its nodes' variables. What a run is handed or imports cannot."""

    def __init__(self, graph: Any) -> None:
        self.graphs: list[Any] = []
        self.tools: set[str] = set()
        self.schemas: set[str] = set()
        """The names of tools that are only described to a model. A node answers those itself."""
        self.guards: set[str] = set()
        """The names under which the ledger would record calls."""
        seen: dict[int, object] = {}
        pending = [graph]
        while pending and len(seen) < _MOST_OBJECTS:
            item = pending.pop()
            if id(item) not in seen and not issubclass(type(item), _DEAD_ENDS):
                seen[id(item)] = item
                pending += self._visit(item)

    def _visit(self, item: Any) -> Iterable[object]:
        """Note what an object is, and return those that it refers to."""
        cls = type(item)  # A proxy would run code for `isinstance`.
        if cls is Guard:
            self.guards.add(item.policy.tool)
            return ()
        if cls is NamedTools:
            own_name = inspect.getclosurevars(item.guard).nonlocals.get("name")
            self.guards.update([own_name] if own_name else item.names)
            return ()
        if issubclass(cls, Pregel):
            self.graphs.append(item)
        elif issubclass(cls, BaseTool):
            self.tools.add(item.name)
        if cls is FunctionType:
            return _used_by(item)
        if cls is MethodType:
            return item.__self__, item.__func__
        if cls is partial:
            return item.func, item.args, item.keywords
        if issubclass(cls, dict):
            if type(dict.get(item, "name")) is str and not dict.keys(item).isdisjoint(("parameters", "input_schema")):
                self.schemas.add(dict.__getitem__(item, "name"))
            return list(dict.values(item))
        if issubclass(cls, list | tuple | set | frozenset):
            return list(item)
        if issubclass(cls, type):
            if not _is_users(item.__module__):
                return ()
            if BaseModel in item.__mro__:
                self.schemas.add(item.__name__)
            return [*vars(item).values(), *item.__bases__]
        with suppress(AttributeError):
            return [cls, *object.__getattribute__(item, "__dict__").values()]
        return [cls]


def _is_users(module: object) -> bool:
    package = str(module).partition(".")[0]
    return package not in _LIBRARIES and package not in sys.stdlib_module_names


def _used_by(function: FunctionType) -> list[object]:
    """What a function has in its closure and its defaults, and for a user's, the globals that it names."""
    found: list[object] = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            found.append(cell.cell_contents)
    if _is_users(function.__globals__.get("__name__")):
        names = _names_in(function.__code__)
        named = [function.__globals__[name] for name in names if name in function.__globals__]
        for value in named:  # It grows, for `package.module.function`.
            if type(value) is ModuleType and _is_users(value.__name__):
                inside = (vars(value)[name] for name in names if name in vars(value))
                named += [new for new in inside if not any(new is known for known in named)]
        found += named
    return found


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
