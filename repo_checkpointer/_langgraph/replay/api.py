"""`replay` and `areplay`: checking the arguments, and calling the graph as the player says."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel
from langsmith import tracing_context

from ..._backends import Storage
from ..._core.errors import UsageError
from ..._core.process import in_worker, running_loop
from ..._store.layout import ARTIFACTS, SECRETS, local, thread_folder
from ..._store.store import Store
from ..handle import Saver
from .compare import Ignored
from .hooks import REPLAY
from .player import NeedsAsync, Player
from .record import Recording
from .results import ReplayResult

S = TypeVar("S", bound=Saver)


def check_graph(graph: object) -> None:
    if not isinstance(graph, Pregel):
        cause = f"graph takes a compiled graph, and not a {type(graph).__name__}."
        raise UsageError(cause, where="graph", fix="Pass what builder.compile() or create_agent() returned.")


def with_storage(saver: S, storage: Storage) -> S:
    """A saver with the same options that shares no memory with this one, so that no live run is disturbed."""
    twin = copy.copy(saver)
    twin._store = Store(storage, saver._store.scanner)
    twin._settings = replace(saver._settings, store=twin._store)
    return twin


class ReplayCall:
    """The arguments of one call of `replay` or `areplay`."""

    def __init__(
        self,
        saver: Saver,
        graph: Any,
        thread_id: object,
        config: RunnableConfig | None,
        context: Any,
        ignore: Iterable[str],
    ) -> None:
        check_graph(graph)
        if thread_id is None or isinstance(thread_id, Mapping):
            raise UsageError("thread_id takes a thread's id.", where="thread_id", fix='Pass one such as "order-17".')
        if not isinstance(config, Mapping | None):
            fix = 'Pass one such as {"configurable": {"api_key": "test"}}.'
            raise UsageError(f"config takes a dict, and not a {type(config).__name__}.", where="config", fix=fix)
        if REPLAY.get():
            raise UsageError("It was called inside a replay.", where="replay", fix="Call it outside the graph.")
        self._saver, self._thread_id = saver, str(thread_id)
        # The graph's own callbacks would report this run, and its recorded costs, as real. Those in `config` do run.
        graph = graph.copy(
            {"config": {key: value for key, value in (graph.config or {}).items() if key != "callbacks"}}
        )
        self._player = partial(
            Player, graph=graph, config=_with_configurable(config or {}), ignored=Ignored(ignore), new_ids=set()
        )
        # Under "exit", LangGraph would make no checkpoint to compare.
        self._options = {"context": context, "durability": "async"}

    def _read(self) -> Recording:
        storage: Any = _AsItWas(self._saver._store.storage, thread_folder(self._thread_id))
        recording = Recording(with_storage(self._saver, storage), self._thread_id)
        storage.read_attachments()  # After the logs, so that all which they name is there.
        return recording

    def run(self) -> ReplayResult:
        player = self._player(self._read())
        with closing(player.scratch), tracing_context(enabled=False), player.playing():
            for config in player.calls():
                with player.calling():
                    player.graph.invoke(None, config, **self._options)
        try:
            return player.result() or self.run()
        except NeedsAsync:
            if running_loop():
                raise
        return asyncio.run(self.run_async())

    async def run_async(self) -> ReplayResult:
        player = await in_worker(lambda: self._player(self._read()))
        try:
            with tracing_context(enabled=False), player.playing():
                for config in player.calls():
                    with player.calling():
                        await player.graph.ainvoke(None, config, **self._options)
        finally:
            await asyncio.shield(in_worker(player.scratch.close))
        return player.result() or await self.run_async()


@Storage.register
class _AsItWas:
    """A back end on which one thread stays as it was first read, so that playing it waits for no disk."""

    def __init__(self, real: Storage, folder: str) -> None:
        self._real = real
        self._folders = tuple(f"{place}/{kind}/" for place in (folder, local(folder)) for kind in (ARTIFACTS, SECRETS))
        self._files: dict[str, bytes | None] = {}

    def read_attachments(self) -> None:
        names = (name for folder in self._folders for name, _ in self._real.walk(folder[:-1]))
        self._files = {name: self._real.read(name) for name in names}
        self.read = lambda name: self._files.get(name) if name.startswith(self._folders) else self._real.read(name)

    def is_at_end(self, *_: object) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


def _with_configurable(config: Any) -> Any:
    """As in LangChain, a key that no config has belongs under `configurable`."""
    known = {key: value for key, value in config.items() if key in RunnableConfig.__annotations__}
    others = {key: value for key, value in config.items() if key not in known}
    return known | {"configurable": others | dict(config.get("configurable") or {})}
