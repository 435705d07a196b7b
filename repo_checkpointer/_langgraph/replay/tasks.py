"""`LiveTask`: one task of a replay beside its record, and the comparison of what the two wrote."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.channels import BinaryOperatorAggregate
from langgraph.types import Command, Overwrite

from ..._core.json import ABSENT, Json, Path, Record
from ..._core.process import cached_property
from ..._threads.channels import BRANCH, END, JOIN, PREVIOUS, RETURN, SENDS, is_state
from ..task import node_names
from . import hooks
from .record import RecordedTask, Recording, Writes

_ELSEWHERE: dict[str, Path] = {RETURN: ("result",), END: ("result",), PREVIOUS: ("previous",), SENDS: ("sends",)}


def path_of(channel: str) -> Path:
    """The path by which differences and `ignore=` know a channel."""
    return _ELSEWHERE.get(channel, ("values", channel))


def is_compared(channel: str) -> bool:
    """Whether a channel holds values, and not just which node is next."""
    return is_state(channel) or channel in _ELSEWHERE


def routing(writes: Iterable[tuple[str, Any]]) -> Counter[str]:
    """The nodes that some writes lead to."""
    edges = {channel.rpartition(":")[2] for channel, _ in writes if channel.startswith(JOIN)}
    edges |= {channel.removeprefix(BRANCH) for channel, _ in writes if channel.startswith(BRANCH)}
    return Counter([*edges, *(str(getattr(send, "node", "")) for channel, send in writes if channel == SENDS)])


def messages_in(value: Any) -> Iterator[BaseMessage]:
    """The messages anywhere in a value, in order."""
    if isinstance(value, BaseMessage):
        yield value
    elif isinstance(value, Command | Overwrite):
        yield from messages_in(value.update if isinstance(value, Command) else value.value)
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from messages_in(item)


def by_channel(writes: Iterable[tuple[str, Any]]) -> dict[str, list[Any]]:
    found = defaultdict(list)
    for channel, value in writes:
        if is_compared(channel):
            found[channel].append(value)
    return dict(found)


@dataclass
class Taken:
    """What one attempt at a task has had from the record."""

    number: int = 1
    used: set[object] = field(default_factory=set)
    """The ids of ledger lines and recorded calls, and the places of messages."""
    tool_calls: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By the model's id and the tool's name."""
    model_calls: list[Record] | None = None
    skipped_code: bool = False
    """A tool was answered for. Whatever that asked or called in the recorded run does not happen now."""
    is_from_state: bool = False
    """A message was taken from the task's writes, where it stands as the task left it."""
    side_writes: Writes | None = None
    """What was written to the state for its tools."""
    may_steer: bool = False
    """One of those tools can say which node is next."""
    has_ended: bool = False
    """It came to the end of an unfinished record."""


class LiveTask:
    """A task that a replay runs. `ns` is its own namespace, which ends in its node and its id."""

    def __init__(
        self, recording: Recording, recorded: RecordedTask, ns: str, loop: Any, outer: LiveTask | None, has_end: bool
    ) -> None:
        self.recorded = recorded
        self.ns = ns
        self.id = ns.rpartition(":")[2]
        self.node = node_names(ns)
        self.loop = loop
        self.outer = outer
        """The task around it."""
        self.taken = Taken()
        is_running = loop is not None and self.id in loop.tasks
        self.checkpoint_id: str = loop.checkpoint["id"] if is_running else ""
        self.path = hooks.path_of_task(loop, self.id) if is_running else ""
        self.answers_given = hooks.answers_before(loop, self.id) if is_running else 0
        self.is_open: bool = recorded.end is None and (outer.is_open if outer else not has_end)
        """Whether the record stops inside it. One that handed over to a parent graph has its end in that one's task."""
        self._recording = recording

    @property
    def has_siblings(self) -> bool:
        return len(self.loop.tasks) > 1

    @cached_property
    def outputs(self) -> Writes:
        """What it wrote in the recorded run. Only copies of these are handed to the graph."""
        return self._recording.outputs(self.recorded)

    @cached_property
    def state(self) -> list[Any]:
        """The values of its graph's channels as it began."""
        return [channel.get() for channel in self.loop.channels.values() if channel.is_available()]

    @cached_property
    def _state_text(self) -> str:
        return str(self.state)

    def is_old(self, text: str) -> bool:
        """Whether an id was in the state before this task."""
        return text in self._state_text

    def comparable(self, channel: str, values: list[Any]) -> Json:
        """A task's writes to one channel as one value. Messages are the same however they were grouped."""
        if not values:
            return ABSENT
        items = [item for value in values for item in (value if type(value) is list else [value])]
        is_chat = channel not in _ELSEWHERE and self._has_reducer(channel) and any(messages_in(items))
        is_one = len(values) == 1 and channel != SENDS
        return self._recording.comparable(items if is_chat else values[0] if is_one else values)

    def place_in_state(self, channel: str, path: Path) -> Path:
        """The path of an item in a write, with the index that it gets when a reducer adds it to a list."""
        held = self.loop.channels[channel] if self._has_reducer(channel) else None
        value = held.get() if held and held.is_available() else None
        if type(value) is list and len(path) > 2 and type(path[2]) is int:
            return (*path[:2], len(value) + path[2], *path[3:])
        return path

    def _has_reducer(self, channel: str) -> bool:
        spec = self.loop.specs.get(channel)
        return isinstance(spec, BinaryOperatorAggregate) or is_kept_as_writes(spec)


def is_kept_as_writes(spec: object) -> bool:
    """Whether a channel's checkpoints lack its whole value. Older releases of LangGraph have neither class."""
    return any(cls.__name__ in ("DeltaChannel", "TranscriptChannel") for cls in type(spec).__mro__)
