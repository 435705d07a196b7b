"""The graph's task that a guarded call runs in, and the tasks around that one, whatever saves the graph."""

from __future__ import annotations

import re
from collections.abc import Hashable
from functools import lru_cache
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig

from .._core.process import cached_property, new_mutex
from .._ledger.plain_values import leaves
from .._threads.channels import is_state
from . import compat
from .requests import ToolRequest, find_request
from .tool_runs import ToolRun, caller_of_task, serving

_STATE_DEPTH = 5
_MOST_STATE_VALUES = 600

_mutex = new_mutex()


class OuterCall(NamedTuple):
    """The innermost guarded call whose body is running."""

    id: str
    task: GraphTask | None
    """The task that made it, if one did."""
    notes: dict[Hashable, Any]
    """What the calls that its body makes share."""


def _position_for(run: ToolRun | None, candidates: list[int], served: dict[ToolRun | None, int]) -> int:
    """Which of some identical requests with one id a tool's run serves. `served` has those of the earlier runs.

    Each run serves the next request. Any further run is a retry: of one that failed, or else of the last.
    """
    if run not in served:
        unserved = (position for position in candidates if position not in served.values())
        last_runs = {position: earlier for earlier, position in served.items()}
        failed = (position for position, earlier in last_runs.items() if earlier and earlier.has_failed)
        served[run] = next(unserved, next(failed, candidates[-1]))
    return served[run]


class GraphTask:
    """One attempt at a node or a `@task`, as some code inside it sees it.

    Attributes:
        ns: The task's own namespace, which ends in its node and its id.
        graph_ns: That of its graph, or for a `@task`, of its caller.
        attempt: Its number under a `RetryPolicy`, from 1.
        notes: What all code in this attempt shares.
    """

    def __init__(self, config: RunnableConfig, loop: Any = None) -> None:
        self.config = config
        self.configurable = config["configurable"]
        self.metadata = config.get("metadata") or {}
        info = compat.execution_of(self.configurable)
        # An error handler has the execution of the task that failed, and a namespace below that task's.
        self.ns: str = self.metadata.get(compat.TASK_KEY) or info.checkpoint_ns
        self.graph_ns, _, last = self.ns.rpartition("|")
        self.node, _, self.id = last.rpartition(":")
        self.is_handler = compat.is_error_handler(self.metadata)
        if self.is_handler:
            self.graph_ns = self.graph_ns.rpartition("|")[0]
        self.checkpoint_id: str = info.checkpoint_id
        self.attempt: int = info.node_attempt
        self.is_called = compat.is_called_task(self.metadata)
        self.send_index = compat.send_index(self.metadata)
        self.loop = loop or compat.loop_of(self.configurable)
        self.notes = compat.notes_of(self.configurable)
        self.serving = serving(config)

    @cached_property
    def request(self) -> ToolRequest | None:
        """The model's call that the code serves, if the state has it."""
        call_id, run, _ = self.serving
        if call_id is None:
            return None
        key = ("request", call_id, run)
        with _mutex:
            if key not in self.notes:
                channels = compat.channel_values(self.configurable)
                request = find_request(channels, call_id, run, compat.input_of(self.loop, self.id))
                if request and len(request.positions) > 1:
                    served = self.notes.setdefault(("served", *request.positions), {})
                    request.position = _position_for(run, request.positions, served)
                self.notes[key] = request
            found: ToolRequest | None = self.notes[key]
        return found

    def state_texts(self) -> set[str]:
        """The texts and numbers that the task was given: in its input, its graph's state and the model's request."""
        key = ("texts", self.request)
        if key not in self.notes:
            asked = self.request.calls[self.request.position]["args"] if self.request else None
            state = {name: value for name, value in compat.channel_values(self.configurable) if is_state(name)}
            given = (asked, compat.input_of(self.loop, self.id), state)
            found = (leaf for value in given for leaf in leaves(value, _STATE_DEPTH, _MOST_STATE_VALUES))
            self.notes[key] = {leaf.text for leaf in found if leaf.kind not in ("message", "other")}
        texts: set[str] = self.notes[key]
        return texts

    def caller(self) -> GraphTask | None:
        """The task that started this one's graph as a subgraph, or that called this `@task`."""
        if not self.is_called:
            config = compat.enclosing_config(self.loop)
            return GraphTask(config) if config else None
        config = caller_of_task(self.configurable.get("thread_id"), self.ns)
        return GraphTask(config, self.loop) if config else self.task_above()

    def task_above(self) -> GraphTask | None:
        """For a `@task` or an error handler: the first attempt at the task whose namespace this one's is below."""
        config = compat.config_of_task(self.loop, self.ns.rpartition("|")[0].rpartition(":")[2])
        return GraphTask(config, self.loop) if config else None


@lru_cache(1024)
def node_names(ns: str) -> str:
    """A namespace without its task ids and counters."""
    return "|".join(part.partition(":")[0] for part in ns.split("|") if not part.isdigit())


def task_of(ns: str) -> str:
    """The namespace of the task that started a subgraph."""
    return re.sub(r"(\|\d+)+$", "", ns)
