"""Whose memory a run has: its blocks, its store and its namespace. None of that comes from the model."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from langchain_core.runnables import ensure_config
from langgraph.runtime import Runtime, get_runtime
from langgraph.store.base import BaseStore

from .._core.errors import UsageError, reworded
from .._facts.values import RECEIPTS
from .._memory.blocks import MemoryBlocks
from . import compat
from .memory_facts import NamespaceFacts, RunMode
from .store_options import check_labels

BlocksSource: TypeAlias = MemoryBlocks | str | os.PathLike[str]
BlocksOption: TypeAlias = BlocksSource | Callable[[Runtime[Any]], BlocksSource]
NamespaceOption: TypeAlias = Sequence[str] | Callable[[Runtime[Any]], Sequence[str]]

_DEFAULT_NAMESPACE = ("memories",)
_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")


class MemoryScope:
    """The options of a `WorkingMemory` that may depend on the run, and what they come to in the one that is calling."""

    def __init__(self, blocks: BlocksOption | None, store: BaseStore | None, namespace: NamespaceOption | None) -> None:
        if store is not None and not isinstance(store, BaseStore):
            cause = f"store takes a LangGraph store, not a {type(store).__name__}."
            raise UsageError(cause, where="store", fix="Pass RepoStore(), or leave it out for the graph's own.")
        self._blocks = blocks if blocks is None or callable(blocks) else _opened(blocks)
        if isinstance(blocks, str | os.PathLike) and _PLACEHOLDER.search(os.fspath(blocks)):
            cause = "blocks has a name in braces, but only namespace fills those in. All users would share the folder."
            raise UsageError(cause, where="blocks", fix="Pass a function from the run's Runtime to its folder.")
        self._store = store
        self._namespace = namespace if namespace is None or callable(namespace) else _checked(namespace)
        self.has_blocks = blocks is not None

    def blocks(self) -> MemoryBlocks | None:
        """The run's blocks. This may touch the disk."""
        if self._blocks is None or isinstance(self._blocks, MemoryBlocks):
            return self._blocks
        return _opened(self._blocks(_runtime_for("blocks", "Call view() in a node.")))

    def facts(self, mode: RunMode, namespace: Sequence[str] | None = None) -> NamespaceFacts | None:
        """The run's facts, or those of the namespace given. `None` if there is no store, and none was asked for."""
        store = self.store()
        if store is not None:
            return NamespaceFacts(store, _checked(self._labels() if namespace is None else namespace), mode)
        if self._namespace is None and namespace is None:
            return None
        fix = "Pass store=RepoStore() to the agent, or to WorkingMemory."
        raise UsageError("WorkingMemory has a namespace, but no store.", where="WorkingMemory", fix=fix)

    def store(self) -> BaseStore | None:
        runtime = _runtime()
        return runtime.store if self._store is None and runtime else self._store

    def _labels(self) -> Sequence[str]:
        if callable(self._namespace):
            return self._namespace(_runtime_for("namespace", "Call view() in a node, or pass it namespace=."))
        return [_PLACEHOLDER.sub(_value_of, label) for label in self._namespace or _DEFAULT_NAMESPACE]


def _runtime() -> Runtime[Any] | None:
    return get_runtime() if compat.is_in_task(ensure_config()) else None


def _runtime_for(option: str, fix: str) -> Runtime[Any]:
    runtime = _runtime()
    if runtime is None:
        raise UsageError(f"{option} depends on the run, and no graph is running.", where=option, fix=fix)
    return runtime


def _value_of(placeholder: re.Match[str]) -> str:
    """What a run has for `{name}`: in its context, or else in its config."""
    name = placeholder[1]
    runtime = _runtime()
    context = runtime.context if runtime else None
    value = context.get(name) if isinstance(context, Mapping) else getattr(context, name, None)
    if value is None:
        value = ensure_config().get("configurable", {}).get(name)
    if value is None or value == "":
        raise UsageError(
            f"namespace has {placeholder[0]}, but this run has no {name}.",
            where="namespace",
            fix=f"Give {name} in the run's context, or in config['configurable']. "
            "Outside a graph, pass namespace= to view().",
        )
    return str(value)


def _checked(namespace: object) -> tuple[str, ...]:
    """A namespace that every store takes. An empty one, or one with a dot, could match another user's."""
    if not isinstance(namespace, tuple | list) or not namespace:
        cause = f"namespace is a tuple of labels, not {namespace!r}."
        raise UsageError(cause, where="namespace", fix="Give one such as ('memories', '{user_id}').")
    try:
        check_labels(namespace)
    except UsageError as error:
        fix = "Use the user's id as text, with no dot. In an email address, escape % as %25 and then . as %2E."
        raise reworded(error, fix=fix) from None
    if namespace[0] in ("langgraph", RECEIPTS):
        raise UsageError(
            f"namespace begins with {namespace[0]!r}, which is taken.", where="namespace", fix="Rename it."
        )
    return tuple(namespace)


def _opened(blocks: object) -> MemoryBlocks:
    if isinstance(blocks, MemoryBlocks):
        return blocks
    if isinstance(blocks, str | os.PathLike):
        return MemoryBlocks(blocks)
    cause = f"blocks takes a MemoryBlocks or a folder, not a {type(blocks).__name__}."
    raise UsageError(cause, where="blocks", fix="Pass one such as MemoryBlocks('memory').")
