"""`LiveTask`: one task of a replay beside its record, and the comparison of what the two wrote."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.channels import BinaryOperatorAggregate
from langgraph.types import Command, Overwrite

from ..._codec.base import is_made_up
from ..._core.json import ABSENT, Json, Path, Record
from ..._core.process import cached_property
from ..._threads.channels import BRANCH, END, JOIN, PREVIOUS, RETURN, SENDS, is_state
from ..compat import path_of_task
from ..handle import ThreadHandle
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
    left_to_guards: set[str] = field(default_factory=set)
    """The ids of the recorder's lines for tools that are answered from the ledger instead."""
    model_calls: list[Record] | None = None
    skipped_code: bool = False
    """A tool was answered from the task's writes. Whatever that asked or called does not happen now."""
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
        self.path = path_of_task(loop.tasks[self.id]) if is_running else ""
        self.answers_given = hooks.answers_before(loop, self.id) if is_running else 0
        self.is_open: bool = recorded.end is None and (outer.is_open if outer else not has_end)
        """Whether the record stops inside it. One that handed over to a parent graph has its end in that one's task."""
        self._recording = recording
        # Taken now, since LangGraph gives an id to a message of the state that has none when a task writes it again.
        self._held_ids = {name: list(map(_message_id, held)) for name, held in self._lists()} if is_running else {}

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

    def encoded(self, channel: str, values: list[Any]) -> Json:
        """A task's writes to one channel as one value. Messages are the same however they were grouped."""
        if not values:
            return ABSENT
        items = _items(values)
        if channel in _ELSEWHERE or not self._has_reducer(channel) or not any(messages_in(items)):
            return self._recording.encoded(values[0] if len(values) == 1 and channel != SENDS else values)
        # A message's id is not compared, but that of an earlier one makes it take that one's place.
        pairs = zip(self._recording.encoded(items), self._replaced(channel, items), strict=True)
        return [json if index is None else {**json, "replaces": index} for json, index in pairs]

    def place_in_state(self, channel: str, path: Path, earlier: Iterable[LiveTask]) -> Path:
        """The path of an item in a write, with the index that it gets when a reducer adds it to a list.

        Args:
            earlier: The tasks whose writes the reducer gets first.
        """
        held = self._held_ids.get(channel)
        if held is None or len(path) < 3 or type(path[2]) is not int:
            return path
        own, ahead = (
            self._replaced(channel, _items(value for task in tasks for name, value in task.outputs if name == channel))
            for tasks in ([self], earlier)
        )
        position = path[2]
        index = own[position] if position < len(own) else None
        if index is None:
            index = len(held) + ahead.count(None) + position - sum(old is not None for old in own[:position])
        return (*path[:2], index, *path[3:])

    def _lists(self) -> Iterator[tuple[str, list[Any]]]:
        """By channel: the lists that reducers add to."""
        for name, channel in self.loop.channels.items():
            if self._has_reducer(name) and channel.is_available() and type(channel.get()) is list:
                yield name, channel.get()

    def _replaced(self, channel: str, items: list[Any]) -> list[int | None]:
        """For each item: the index of the channel's message that has its id."""
        places = {held: index for index, held in enumerate(self._held_ids.get(channel, ()))}
        places.pop(None, None)
        return [places.get(_message_id(item)) for item in items]

    def _has_reducer(self, channel: str) -> bool:
        spec = self.loop.specs.get(channel)
        return isinstance(spec, BinaryOperatorAggregate) or is_kept_as_writes(spec)


def _items(values: Iterable[Any]) -> list[Any]:
    return [item for value in values for item in (value if type(value) is list else [value])]


def _message_id(item: object) -> str | None:
    """A message that was stored without an id has another one at each read, which tells nothing."""
    return item.id if isinstance(item, BaseMessage) and not is_made_up(item.id) else None


def schema_faults(handle: ThreadHandle, checkpoint: Any, specs: Mapping[str, Any], is_done: bool) -> list[str]:
    """What the saver's `state_schema` refuses in a root checkpoint of a graph with these channels."""
    if not handle.settings.state_schema:
        return []
    values = checkpoint["channel_values"]
    whole = (name for name in values if is_state(name) and not is_kept_as_writes(specs.get(name)))
    state = {name: handle.codec.encode_clear(values[name], handle.where, ("values", name)) for name in whole}
    return [fault.describe(("values",)) for fault in handle.schema_faults(state, checkpoint, done=is_done)]


def is_kept_as_writes(spec: object) -> bool:
    """Whether a channel's checkpoints lack its whole value. Older releases of LangGraph have neither class."""
    return any(cls.__name__ in ("DeltaChannel", "TranscriptChannel") for cls in type(spec).__mro__)
