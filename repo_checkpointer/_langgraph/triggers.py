"""Which nodes a checkpoint triggers. It is worked out as the checkpoint is saved, since stored values may be opaque."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._threads.channels import BRANCH, INTERRUPT, JOIN, SENDS, START


class Triggers(NamedTuple):
    """The nodes that run next: those that edges lead to, and the target of each `Send`."""

    next: list[str]
    sends: list[str]


def triggers(checkpoint: Mapping[str, Any]) -> Triggers:
    """A node is due when one of its routing channels is ready, at a version that the node has not seen."""
    values = checkpoint["channel_values"]
    versions = checkpoint.get("channel_versions", {})
    seen = checkpoint.get("versions_seen", {})
    nodes: list[str] = []
    for channel, value in values.items():
        node = _ready_node(channel, value)
        if node is None:
            continue
        # In the functional API the entrypoint reads the input, under a name that we do not know.
        readers = [name for name in seen if name != INTERRUPT] if channel == START else [node]
        if not any(_has_seen(seen.get(reader, {}), channel, versions) for reader in readers):
            nodes.append(node)
    sends = values.get(SENDS)
    targets = [str(getattr(send, "node", "?")) for send in sends] if isinstance(sends, list) else []
    return Triggers(list(dict.fromkeys(nodes)), targets)


def _ready_node(channel: str, value: Any) -> str | None:
    """The node that a routing channel would start with this value, if any."""
    if channel == START:
        return START
    if channel.startswith(BRANCH):
        is_due = value[1] if _is_deferred(value) else True
        return channel.removeprefix(BRANCH) if is_due else None
    if channel.startswith(JOIN):
        sources, _, node = channel.removeprefix(JOIN).rpartition(":")
        arrived, is_due = value if _is_deferred(value) else (value, True)
        return node if is_due and _has_all(arrived, sources) else None
    return None


def _has_seen(seen: Mapping[str, Any], channel: str, versions: Mapping[str, Any]) -> bool:
    return channel in seen and seen[channel] == versions.get(channel)


def _is_deferred(value: Any) -> bool:
    """A deferred node's channel holds its value and whether the rest of the graph has finished."""
    return isinstance(value, tuple | list) and len(value) == 2 and type(value[1]) is bool


def _has_all(arrived: Any, sources: str) -> bool:
    # Node names may hold a "+" themselves.
    return isinstance(arrived, set | list) and set("+".join(map(str, arrived)).split("+")) == set(sources.split("+"))
