"""A LangGraph checkpointer that keeps runs in readable, validated files, and never repeats a side effect.

`RepoSaver` is the checkpointer. Its `Ledger`, which guards the side effects, also works alone in any program.
Only the names in `__all__` are public.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from ._core.errors import (
    ConflictError,
    CorruptionError,
    EncodingError,
    InDoubtError,
    LeaseError,
    MissingError,
    RepoCheckpointerError,
    SchemaError,
    StorageError,
    UsageError,
    VersionError,
)
from ._ledger import ADAPTERS as _ADAPTERS
from ._ledger import OF_EXTRAS as _OF_EXTRAS

if TYPE_CHECKING:
    from ._core.migrations import Migrations
    from ._langgraph.budget import BudgetError
    from ._langgraph.memory_tools import memory_tools
    from ._langgraph.saver import RepoSaver
    from ._langgraph.store import RepoStore
    from ._langgraph.working_memory import WorkingMemory
    from ._ledger.calls import Call, Outcome
    from ._ledger.ledger import Ledger
    from ._memory.blocks import MemoryBlocks
    from ._memory.manager import StateManager
    from ._transfer.stores import copy_store
    from ._transfer.threads import copy_threads

__all__ = [
    "BudgetError",
    "Call",
    "ConflictError",
    "CorruptionError",
    "EncodingError",
    "InDoubtError",
    "LeaseError",
    "Ledger",
    "MemoryBlocks",
    "Migrations",
    "MissingError",
    "Outcome",
    "RepoCheckpointerError",
    "RepoSaver",
    "RepoStore",
    "SchemaError",
    "StateManager",
    "StorageError",
    "UsageError",
    "VersionError",
    "WorkingMemory",
    "copy_store",
    "copy_threads",
    "memory_tools",
]

# Imported on first use: LangGraph takes most of a second to load, and the command line does without it.
_HOMES = {
    "BudgetError": "_langgraph.budget",
    "Call": "_ledger.calls",
    "Ledger": "_ledger.ledger",
    "MemoryBlocks": "_memory.blocks",
    "Migrations": "_core.migrations",
    "Outcome": "_ledger.calls",
    "RepoSaver": "_langgraph.saver",
    "RepoStore": "_langgraph.store",
    "StateManager": "_memory.manager",
    "WorkingMemory": "_langgraph.working_memory",
    "copy_store": "_transfer.stores",
    "copy_threads": "_transfer.threads",
    "memory_tools": "_langgraph.memory_tools",
}

# The ledger loads a framework's adapter once the program has imported that framework, and never before.
# The Agents SDK goes by an inner module, since many programs have an `agents` of their own.
_ADAPTERS["agents.run_internal"] = f"{__name__}.openai_agents._guard:AgentsAdapter"
_OF_EXTRAS.add("agents.run_internal")
_ADAPTERS["langchain_core"] = f"{__name__}._langgraph.tools:LangChainAdapter"
_ADAPTERS["langgraph"] = f"{__name__}._langgraph.call_site:LangGraphAdapter"

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        found = getattr(import_module(f".{_HOMES[name]}", __name__), name)
        globals()[name] = found
        return found

    def __dir__() -> list[str]:
        return __all__
