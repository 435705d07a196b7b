"""Which nodes a checkpoint triggers. It is worked out as the checkpoint is saved, since stored values may be opaque."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._threads.channels import SENDS
from .._threads.routing import UNKNOWN_NODE, due_nodes


class Triggers(NamedTuple):
    """The nodes that run next: those that edges lead to, and the target of each `Send`."""

    next: list[str]
    sends: list[str]


def triggers(checkpoint: Mapping[str, Any]) -> Triggers:
    """What a checkpoint that LangGraph hands to a saver says of its next step."""
    values = checkpoint["channel_values"]
    sends = values.get(SENDS)
    targets = [str(getattr(send, "node", UNKNOWN_NODE)) for send in sends] if isinstance(sends, list) else []
    return Triggers(due_nodes(checkpoint, values), targets)
