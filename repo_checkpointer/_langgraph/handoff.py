"""A subgraph's `Command(graph=PARENT)` reaches a guarded body as an exception. To the ledger it is a result."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import ParentCommand
from langgraph.types import Command

from .task import node_names


def command_in(error: BaseException) -> Command[Any] | None:
    """The command that an exception carries, with an address that holds in a fork, whose tasks have other ids."""
    if not isinstance(error, ParentCommand):
        return None
    [command] = error.args
    names = node_names(command.graph or "")
    # `None` is LangGraph's word for the current graph. With a business key, another node may replay the call.
    return replace(command, graph=None if names == node_names(_task_ns()) else names)


def raising(result: object) -> ParentCommand | None:
    """The exception that takes such a command from the running task to its graph."""
    if not isinstance(result, Command):
        return None
    return ParentCommand(replace(result, graph=_task_ns()) if result.graph is None else result)


def _task_ns() -> str:
    config = var_child_runnable_config.get() or {}
    return str(config.get("configurable", {}).get("checkpoint_ns", ""))
