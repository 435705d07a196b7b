"""`replay` and `areplay`: checking the arguments, and calling the graph as the player says."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel

from ..._core.errors import UsageError
from ..._core.process import in_worker, running_loop
from .compare import Ignored
from .hooks import REPLAY
from .player import NeedsAsync, Player
from .record import Recording
from .results import ReplayResult


def check_graph(graph: object) -> None:
    if not isinstance(graph, Pregel):
        cause = f"graph takes a compiled graph, and not a {type(graph).__name__}."
        raise UsageError(cause, where="graph", fix="Pass what builder.compile() or create_agent() returned.")


class Replay:
    """The arguments of one call of `replay` or `areplay`. `saver` has a saver's attributes."""

    def __init__(
        self,
        saver: Mapping[str, Any],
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
        self._read = partial(Recording, saver["_settings"], saver["serde"], str(thread_id))
        self._player = partial(
            Player, graph=graph, config=_with_configurable(config or {}), ignored=Ignored(ignore), new_ids=set()
        )
        # Under "exit", LangGraph would make no checkpoint to compare.
        self._options = {"context": context, "durability": "async"}

    def run(self) -> ReplayResult:
        player = self._player(self._read())
        with player.playing():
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
        player = self._player(await in_worker(self._read))
        with player.playing():
            for config in player.calls():
                with player.calling():
                    await player.graph.ainvoke(None, config, **self._options)
        return player.result() or await self.run_async()


def _with_configurable(config: Any) -> Any:
    """As in LangChain, a key that no config has belongs under `configurable`."""
    known = {key: value for key, value in config.items() if key in RunnableConfig.__annotations__}
    others = {key: value for key, value in config.items() if key not in known}
    return known | {"configurable": others | dict(config.get("configurable") or {})}
