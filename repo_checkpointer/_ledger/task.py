"""The graph's task that a guarded call runs in, and the barrier that waits for its checkpoints."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from .._errors import StorageError, UsageError
from .._langgraph import CHECKPOINTER_KEY, DURABILITY_KEY, RUNTIME_KEY, TOOL_CALL_ID_KEY, channel_values
from .._runs import Level, Place, level_at, run_of
from .._workers import running_loop


class Request(NamedTuple):
    """A model's tool call, as the graph's state has it."""

    message_id: str | None
    call_id: str
    tool: str
    answers: int


class Task:
    def __init__(self, config: RunnableConfig, location: str, tool: str) -> None:
        self.config, self._tool = config, tool
        self.configurable = configurable = config["configurable"]
        self.thread_id = str(configurable.get("thread_id"))
        self.ns: str = configurable["checkpoint_ns"]
        self.saves_in_time = configurable.get(DURABILITY_KEY) != "exit"
        self.tool_call_id: str | None = (config.get("metadata") or {}).get(TOOL_CALL_ID_KEY)
        info = configurable[RUNTIME_KEY].execution_info
        self.execution = (self.ns, info.node_attempt, info.node_first_attempt_time)
        """Tells this attempt at the task from any other."""

        self._barrier: list[tuple[Level, str]] = []
        self.unsaved: str | None = None
        """The outermost namespace under `checkpointer=False`. Its ids are new after each crash."""
        levels: Mapping[str, str] = configurable.get("checkpoint_map") or {}
        for ns, checkpoint_id in sorted(levels.items(), key=lambda level: len(level[0])):
            # A @task repeats its entrypoint's checkpoint, and time travel can leave other subgraphs in the map.
            if any(checkpoint_id == known for _, known in self._barrier) or not _encloses(ns, self.ns):
                continue
            if level := level_at(Place(location, self.thread_id, ns)):
                self._barrier.append((level, checkpoint_id))
                if self.unsaved is None:
                    self.level, self.checkpoint_id = level, checkpoint_id
            elif self.unsaved is None and (not ns or self.ns.startswith(ns + "|")):
                self.unsaved = ns
        self._check_saver(location, len(levels))

    @classmethod
    def current(cls, location: str, tool: str) -> Task | None:
        """`None` outside a graph, and in a graph with no checkpointer."""
        config = var_child_runnable_config.get() or {}
        configurable = config.get("configurable") or {}
        in_task = getattr(configurable.get(RUNTIME_KEY), "execution_info", None) and "checkpoint_ns" in configurable
        return cls(config, location, tool) if in_task and configurable.get(CHECKPOINTER_KEY) else None

    def request(self) -> Request | None:
        """The tool call being served, if the newest `AIMessage` in the state has exactly one with its id."""
        for value in channel_values(self.configurable) if self.tool_call_id else ():
            answers = 0
            for message in reversed(value) if isinstance(value, list) else ():
                if isinstance(message, AIMessage):
                    calls = [call for call in message.tool_calls if call["id"] == self.tool_call_id]
                    if len(calls) == 1:
                        return Request(message.id, str(self.tool_call_id), calls[0]["name"], answers)
                    break
                answers += isinstance(message, ToolMessage) and message.tool_call_id == self.tool_call_id
        return None

    def wait(self, timeout: float) -> None:
        """Until the decision to call is durable. Else a crash would ask the model again, with new ids."""
        deadline = time.monotonic() + timeout
        while level := self._pending(deadline, timeout):
            if level.loop is not None and level.loop is running_loop():
                raise UsageError(
                    f"{self._tool} is sync and was called on the event loop, where it would block the very save that "
                    "it waits for. It did not run. Make it async, or call it with `await asyncio.to_thread(...)`."
                )
            with level.changed:
                if self._pending(deadline, timeout) is level:
                    level.changed.wait(0.05)

    async def await_(self, timeout: float) -> None:
        deadline, pause = time.monotonic() + timeout, 0.0002
        while self._pending(deadline, timeout):
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, 0.02)

    def _pending(self, deadline: float, timeout: float) -> Level | None:
        waiting = [level for level, checkpoint_id in self._barrier if checkpoint_id not in level.durable]
        if not waiting or not self.saves_in_time:
            return None
        for level in waiting:
            if level.failure:
                raise StorageError(f"{self._tool} did not run, because a save before it failed. {level.failure}")
        if time.monotonic() > deadline:
            raise StorageError(
                f"{self._tool} did not run: the checkpoint before it was not saved in {timeout:g} s. "
                "Look for a failed or stuck save and resume, or raise once(timeout=...)."
            )
        return waiting[0]

    def _check_saver(self, location: str, depth: int) -> None:
        saver = self.configurable[CHECKPOINTER_KEY]
        if store := getattr(saver, "_store", None):
            is_ours = getattr(getattr(store, "storage", None), "location", location) == location
        else:
            # It may be a wrapper around ours, as under `langgraph dev`. Then this run has read through us.
            run = run_of(self.configurable)
            is_ours = any(place.location == location for place in run.levels) if run else depth > 1
        if not is_ours or not self._barrier or self.unsaved == "":
            raise UsageError(
                f"{self._tool} did not run: it is guarded by the ledger of {location}, but this graph saves to "
                f"{saver!r}. Compile the graph with the saver whose ledger guards its tools."
            )


def node_names(ns: str) -> str:
    """A namespace without its task ids and counters."""
    return "|".join(part.partition(":")[0] for part in ns.split("|") if not part.isdigit())


def task_of(ns: str) -> str:
    """The namespace of the task that started a subgraph."""
    return re.sub(r"(\|\d+)+$", "", ns)


def _encloses(outer: str, inner: str) -> bool:
    return not outer or node_names(inner).startswith(node_names(outer) + "|")


def is_config(value: Any) -> bool:
    return type(value) is dict and type(inner := value.get("configurable")) is dict and RUNTIME_KEY in inner
