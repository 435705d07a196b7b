"""The graph's task that a guarded call runs in, and the barrier that waits for its checkpoints."""

from __future__ import annotations

import asyncio
import re
import threading
import time
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, HumanMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from .._core.errors import StorageError, UsageError
from .._core.process import running_loop
from .._ledger.policy import Policy
from . import compat
from .compat import CHECKPOINTER_KEY, DURABILITY_KEY, RUNTIME_KEY
from .runs import Namespace, NamespaceProgress, progress_of, run_of
from .tools import serving

_mutex = threading.Lock()


class Frame(NamedTuple):
    """A guarded call whose body is running. The calls that it makes itself are counted in its `notes`."""

    id: str
    ns: str | None
    notes: dict[Hashable, Any]


RUNNING: ContextVar[tuple[Frame, ...]] = ContextVar("guarded_calls", default=())
"""The guarded calls that this code runs inside, outermost first."""


class Request(NamedTuple):
    """A model's tool call, as the graph's state has it."""

    channel: str
    message_id: str | None
    repeats: int
    """How many earlier messages have that id, as when a cached reply comes twice."""
    call_id: str
    tool: str
    answers: int
    before: list[ToolCall]
    after: list[ToolCall]
    conversation: Sequence[Any]

    def was_put_aside(self, call_id: object) -> bool:
        """Whether a person has spoken since the newest answer to another call."""
        spoke = False
        for message in reversed(self.conversation):
            if isinstance(message, ToolMessage) and message.tool_call_id == call_id:
                return spoke
            spoke = spoke or isinstance(message, HumanMessage)
        return False


class GraphTask:
    def __init__(self, config: RunnableConfig, location: str, tool: str) -> None:
        self.config, self._tool = config, tool
        self.configurable = configurable = config["configurable"]
        self.thread_id = str(configurable.get("thread_id"))
        self.ns: str = configurable["checkpoint_ns"]
        self.saves_in_time = configurable.get(DURABILITY_KEY) != "exit"
        self.serving = serving(config)
        self.tool_call_id = self.serving.call_id
        info = configurable[RUNTIME_KEY].execution_info
        self.execution: tuple[Hashable, ...] = (self.ns, info.node_attempt, info.node_first_attempt_time)
        """Tells this attempt at the task from any other."""

        self._barrier: list[tuple[NamespaceProgress, str]] = []
        self.unsaved: str | None = None
        """The outermost namespace under `checkpointer=False`. Its ids are new after each crash."""
        self.checkpoints: dict[str, str] = {}
        """By namespace: the saved checkpoints that this task runs on, outermost first."""
        levels: Mapping[str, str] = configurable.get("checkpoint_map") or {}
        for ns, checkpoint_id in _enclosing(levels, self.ns):
            # A @task repeats its entrypoint's checkpoint.
            if any(checkpoint_id == known for _, known in self._barrier):
                continue
            if level := progress_of(Namespace(location, self.thread_id, ns)):
                self._barrier.append((level, checkpoint_id))
                if self.unsaved is None:
                    self.level, self.checkpoints[ns] = level, checkpoint_id
            elif self.unsaved is None and (not ns or self.ns.startswith(ns + "|")):
                self.unsaved = ns
        self._check_saver(location, len(levels))
        # What an earlier @task returned is part of the decision, and is in no checkpoint.
        if self.unsaved is None:
            self._barrier += [(self.level, task_id) for task_id in compat.returned_tasks(configurable)]

        self.outer = RUNNING.get()[-1] if RUNNING.get() else None
        self.is_inside = self.outer is not None and self.outer.ns == self.ns
        """Whether a guarded call's body makes this call, with no task between them."""
        self.notes = self.outer.notes if self.outer and self.is_inside else self.level.notes
        self.request = self._request() if self.tool_call_id else None

    @classmethod
    def current(cls, location: str, tool: str) -> GraphTask | None:
        """`None` outside a graph, and in a graph with no checkpointer."""
        config = var_child_runnable_config.get() or {}
        configurable = config.get("configurable") or {}
        in_task = getattr(configurable.get(RUNTIME_KEY), "execution_info", None) and "checkpoint_ns" in configurable
        return cls(config, location, tool) if in_task and configurable.get(CHECKPOINTER_KEY) else None

    @property
    def is_sent(self) -> bool:
        return compat.is_sent(self.config)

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

    def _request(self) -> Request | None:
        """The tool call being served, if the newest `AIMessage` in the state has exactly one with its id."""
        call_id = str(self.tool_call_id)
        for channel, value in compat.channel_values(self.configurable):
            answers, older = 0, reversed(value if isinstance(value, list | tuple) else ())
            for message in older:
                if isinstance(message, AIMessage):
                    calls = message.tool_calls
                    found = [i for i, call in enumerate(calls) if call["id"] == call_id]
                    if len(found) != 1:
                        break
                    repeats = sum(getattr(other, "id", None) == message.id for other in older)
                    before, (call, *after) = calls[: found[0]], calls[found[0] :]
                    return Request(channel, message.id, repeats, call_id, call["name"], answers, before, after, value)
                answers += isinstance(message, ToolMessage) and message.tool_call_id == call_id
        return None

    def _pending(self, deadline: float, timeout: float) -> NamespaceProgress | None:
        waiting = [level for level, needed in self._barrier if needed not in level.durable]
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
            is_ours = any(place.location == location for place in run.namespaces) if run else depth > 1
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


def _enclosing(levels: Mapping[str, str], inner: str) -> Iterator[tuple[str, str]]:
    """The levels around a task, outermost first. Time travel can leave other subgraphs in the map.

    One that matches only by its node names counts, unless another of those names matches by its task ids too.
    """
    exact = {ns for ns in levels if not ns or inner.startswith(ns + "|")}
    taken = {node_names(ns) for ns in exact}
    for ns in sorted(levels, key=len):
        names = node_names(ns)
        if ns in exact or (names not in taken and node_names(inner).startswith(names + "|")):
            yield ns, levels[ns]


@dataclass
class _Queue:
    waiting: list[InterruptOrder] = field(default_factory=list)
    arrived: set[str | None] = field(default_factory=set)
    holder: InterruptOrder | None = None
    asked_by: dict[int, int] = field(default_factory=dict)
    """By a question's number in the task: the position of the call that asked it."""


class InterruptOrder:
    """The order is that of the model's message, or else that of arrival. `askers` names the tools that ask."""

    def __init__(self, task: GraphTask, askers: Collection[str], policy: Policy) -> None:
        self._task, self._tool = task, policy.tool
        # A Send has a task, and so answers, of its own.
        request = None if task.is_sent else task.request
        before = request.before if request else []
        self._may_be_overtaken = not request or any(call["name"] not in askers for call in request.after)
        self._expected = {call["id"] for call in before if call["name"] in askers}
        self._position = len(before)
        self._grace_ends = time.monotonic() + policy.grace
        with _mutex:
            self._queue: _Queue = task.notes.setdefault((*task.execution, "turns"), _Queue())
            self._queue.waiting.append(self)
            self._queue.arrived.add(task.tool_call_id)

    def take(self) -> bool:
        queue = self._queue
        with _mutex:
            is_next = queue.holder is None and min(queue.waiting, key=lambda turn: turn._position) is self
            if is_next and (self._expected <= queue.arrived or time.monotonic() > self._grace_ends):
                queue.holder = self
            return queue.holder is self

    def end(self, numbers: list[int], *, is_asking: bool) -> None:
        """`numbers` are those of its questions. The last must not be shown if another would get its answer."""
        queue = self._queue
        with _mutex:
            queue.asked_by.update(dict.fromkeys(numbers, self._position))
            queue.waiting.remove(self)
            if queue.holder is self:
                queue.holder = None
        next_answered = len(compat.answers_given(self._task.configurable))
        if not (is_asking and numbers and next_answered < numbers[-1]):
            return
        position = queue.asked_by.get(next_answered)
        if self._may_be_overtaken if position is None else position > self._position:
            raise UsageError(
                f"{self._tool} did not act: something beside it in the same task asked a question first, and would "
                "get the answer to this one. Guard each tool that calls interrupt() with once(asks_first=True), "
                "above @tool, so that they take turns. Then resume with graph.invoke(None, config)."
            ) from None
