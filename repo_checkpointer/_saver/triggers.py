"""Which nodes a checkpoint triggers, worked out as it is saved, since later the values may be opaque."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._json import Record
from .._langgraph import BRANCH, INTERRUPT, JOIN, SENDS, START


def triggers(checkpoint: Mapping[str, Any]) -> Record:
    """The `next` and `sends` fields of its line."""
    values, versions = checkpoint["channel_values"], checkpoint.get("channel_versions", {})
    seen = checkpoint.get("versions_seen", {})
    nodes: list[str] = []
    for channel, value in values.items():
        if channel == START:
            # In the functional API the entrypoint reads this channel, under a name that we do not know.
            readers = [read for name, read in seen.items() if name != INTERRUPT]
            node, is_ready = START, True
        elif channel.startswith(BRANCH):
            node = channel.removeprefix(BRANCH)
            readers, is_ready = [seen.get(node, {})], not _is_deferred(value) or value[1]
        elif channel.startswith(JOIN):
            sources, _, node = channel.removeprefix(JOIN).rpartition(":")
            arrived, is_due = value if _is_deferred(value) else (value, True)
            readers, is_ready = [seen.get(node, {})], is_due and _has_all(arrived, sources)
        else:
            continue
        if is_ready and all(channel not in read or read[channel] != versions.get(channel) for read in readers):
            nodes.append(node)
    sends = values.get(SENDS)
    fields = {
        "next": list(dict.fromkeys(nodes)),
        "sends": [str(getattr(send, "node", "?")) for send in sends] if isinstance(sends, list) else [],
    }
    return {name: found for name, found in fields.items() if found}


def _is_deferred(value: Any) -> bool:
    """A deferred node's channel holds its value and whether the rest of the graph has finished."""
    return isinstance(value, tuple | list) and len(value) == 2 and type(value[1]) is bool


def _has_all(arrived: Any, sources: str) -> bool:
    # Node names may hold a "+" themselves.
    return isinstance(arrived, set | list) and set("+".join(map(str, arrived)).split("+")) == set(sources.split("+"))
