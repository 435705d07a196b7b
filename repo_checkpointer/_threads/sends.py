"""The Sends that wait on a checkpoint. Their arguments were made before an edit, which does not reach them."""

from __future__ import annotations

import re
from itertools import zip_longest
from typing import NamedTuple

from .._core.errors import PastLimitError
from .._core.json import ABSENT, Json, Path, same, tag_of, walk
from .._core.shared import expanded
from .channels import SENDS
from .history import Checkpoint, History, value_on
from .status import node_of, open_sends, outputs


class WaitingSend(NamedTuple):
    """A Send whose node has yet to run."""

    name: str
    """What a message calls it."""
    arg: Json
    """`ABSENT` if it is opaque, or too large to look through."""

    @property
    def is_tool_call(self) -> bool:
        """Whether it has a model's tool calls and nothing else. An agent's tools read the state when they run."""
        if type(self.arg) is not list or not self.arg:
            return False
        return all(type(call) is dict and call.get("type") == "tool_call" for call in self.arg)

    def holds_copy(self, path: Path, before: Json, old: dict[str, Json]) -> bool:
        """Whether the argument seems to hold what an edit changed: the value `before`, at a path in the `old` state.

        A Send may have renamed what it copied, so any equal value counts, unless it is too common to tell.
        """
        if self.arg is ABSENT:
            return True
        if before is ABSENT:
            return self._holds_container(path[:-1], old)
        return self._holds(path[-1], before) or (not self.is_tool_call and self._quotes(before))

    def is_left_behind(self, old: Json, new: Json) -> bool:
        """Whether an edit of a channel changed or removed the list of tool calls that its own came from."""
        if not self.is_tool_call:
            return False
        ids = [call.get("id") for call in self.arg]

        def lists_in(value: Json) -> list[Json]:
            lists = (item.get("tool_calls") for item in walk(value) if type(item) is dict)
            return [
                calls
                for calls in lists
                if type(calls) is list and any(type(call) is dict and call.get("id") in ids for call in calls)
            ]

        after = lists_in(new)
        return any(calls not in after for calls in lists_in(old))

    def _holds_container(self, path: Path, old: dict[str, Json]) -> bool:
        """Whether it holds the list or the object that an edit added to."""
        if not path:
            return False
        container: Json = old
        for step in path:
            container = container[step]
        key = path[-1]
        if self._holds(key, container):
            return True
        # A list that was fanned out is there item by item, and a new item would get no Send.
        may_fan_out = type(container) is list and (not self.is_tool_call or key == "tool_calls")
        return may_fan_out and any(self._holds(key, item) for item in container)

    def _holds(self, key: str | int, value: Json) -> bool:
        """Whether a value stands anywhere in it. A boolean, a zero or an empty one counts only under its own key."""
        if not value or value is True:
            return any(type(item) is dict and same(item.get(key, ABSENT), value) for item in walk(self.arg))
        return any(same(item, value) for item in walk(self.arg))

    def _quotes(self, value: Json) -> bool:
        """Whether a value stands in a text as whole words, as in a prompt."""
        if type(value) not in (str, int, float):
            return False
        words = str(value).strip()
        if len(words) < 2:
            return False  # One character is too common to tell.
        texts = (item for item in walk(self.arg) if type(item) is str and words in item)
        return any(re.search(rf"(?<![\w-]){re.escape(words)}(?![\w-])", text) for text in texts)


def waiting_sends(history: History, checkpoint: Checkpoint) -> list[WaitingSend]:
    """The Sends whose task has no output, and those that finished tasks have written for the next step."""
    indexes = open_sends(checkpoint)
    sends = _whole(value_on(history, checkpoint.state, SENDS)) if indexes else []
    found = []
    for index in indexes:
        send = sends[index] if index < len(sends) else None
        found.append(WaitingSend(f"the pending Send to {checkpoint.record['sends'][index]!r}", _arg(send)))
    writes = [write for write in outputs(checkpoint) if write.channel == SENDS]
    for write, send in zip_longest(writes, _whole([history.values.get(write.value) for write in writes])):
        found.append(WaitingSend(f"a Send from {node_of(checkpoint, write.path)!r}", _arg(send)))
    return found


def _whole(sends: Json) -> list[Json]:
    """Sends with the parts that they share, or none if they are opaque or too large to look through."""
    try:
        return expanded(sends, SENDS) if type(sends) is list else []
    except PastLimitError:
        return []


def _arg(send: Json) -> Json:
    return send.get("arg") if tag_of(send) == "send" else ABSENT
