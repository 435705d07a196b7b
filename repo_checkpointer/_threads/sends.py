"""The Sends that wait on a checkpoint. Their arguments were made before an edit, which does not reach them."""

from __future__ import annotations

import re
from typing import NamedTuple

from .._core.json import ABSENT, Json, Path, same, tag_of, walk
from .channels import SENDS
from .history import Checkpoint, History
from .status import node_of, open_sends, outputs


class WaitingSend(NamedTuple):
    """`name` is for messages. `arg` is `ABSENT` if it is opaque."""

    name: str
    arg: Json

    @property
    def is_tool_call(self) -> bool:
        """An agent's Send has a model's tool calls and nothing else. Its tools read the state when they run."""
        calls = self.arg if type(self.arg) is list else ()
        return bool(calls) and all(type(call) is dict and call.get("type") == "tool_call" for call in calls)

    def holds_copy(self, path: Path, before: Json, old: dict[str, Json]) -> bool:
        """A Send may have renamed what it copied, so any equal value counts, unless it is too common to tell."""
        if self.arg is ABSENT:
            return True
        if before is not ABSENT:
            return self._has(path[-1], before) or (not self.is_tool_call and self._quotes(before))
        if not (path := path[:-1]):
            return False
        holder: Json = old
        for step in path:
            holder = holder[step]
        # A list that was fanned out is there item by item, and a new item would get no Send.
        may_fan_out = type(holder) is list and (not self.is_tool_call or path[-1] == "tool_calls")
        return any(self._has(path[-1], value) for value in (holder, *(holder if may_fan_out else ())))

    def _has(self, key: str | int, value: Json) -> bool:
        if not value or value is True:
            return any(type(item) is dict and same(item.get(key, ABSENT), value) for item in walk(self.arg))
        return any(same(item, value) for item in walk(self.arg))

    def _quotes(self, value: Json) -> bool:
        """Whether it stands in a text as whole words, as in a prompt. One character is too common to tell."""
        if type(value) not in (str, int, float) or len(words := str(value).strip()) < 2:
            return False
        texts = (item for item in walk(self.arg) if type(item) is str and words in item)
        return any(re.search(rf"(?<![\w-]){re.escape(words)}(?![\w-])", text) for text in texts)


def waiting_sends(history: History, checkpoint: Checkpoint) -> list[WaitingSend]:
    """Those whose task has no output, and those that finished tasks have written for the next step."""
    found = []
    if places := open_sends(checkpoint):
        value = checkpoint.state.values.get(SENDS)
        sends = history.values.get(value) if value else None
        for i in places:
            send = sends[i] if type(sends) is list and i < len(sends) else None
            found.append(WaitingSend(f"the pending Send to {checkpoint.record['sends'][i]!r}", _arg(send)))
    for write in outputs(checkpoint):
        if write.channel == SENDS:
            name = f"a Send from {node_of(checkpoint, write.path)!r}"
            found.append(WaitingSend(name, _arg(history.values.get(write.value))))
    return found


def _arg(send: Json) -> Json:
    return send.get("arg") if tag_of(send) == "send" else ABSENT
