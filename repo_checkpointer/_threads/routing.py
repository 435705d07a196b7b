"""Which nodes a checkpoint's channels trigger, in each layout that LangGraph has had, and when they cannot tell.

Since version 3 of its checkpoints, each edge writes a channel that names the node it leads to. Before that, a plain
edge wrote nothing: its target listened to a channel named after its source. So a run that has ended looks just like one
that stands at a breakpoint, and only what other checkpoints show of the graph tells them apart.

`graph` is a checkpoint's bookkeeping, and `values` are its channels' values, as Python objects or as plain JSON.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from .channels import AFTER, BRANCH, END, INTERRUPT, JOIN, OLD_BRANCH, OLD_START, START, THEN, is_state

UNKNOWN_NODE = "?"
"""Stands for whatever may run next, where a checkpoint does not say."""

_EDGES_NAMED_SINCE = 3
_NEWEST_LAYOUT = 4
_ROUTING = (START, BRANCH, JOIN)


def is_old_layout(graph: Mapping[str, Any]) -> bool:
    """Whether a release before LangGraph 0.5 wrote a checkpoint."""
    return graph.get("v") in range(_NEWEST_LAYOUT)


def has_node_channels(graph: Mapping[str, Any]) -> bool:
    """Whether a checkpoint is from the time when a plain edge wrote nothing."""
    return graph.get("v") in range(_EDGES_NAMED_SINCE)


def due_nodes(graph: Mapping[str, Any], values: Mapping[str, Any]) -> list[str]:
    """The nodes that edges lead to: each has a channel that is ready, at a version that it has not seen."""
    versions = graph.get("channel_versions", {})
    seen = graph.get("versions_seen", {})
    nodes = []
    for channel, node in _ready(graph, values):
        # In the functional API the entrypoint reads the input, under a name that we do not know.
        for reader in seen.keys() - {INTERRUPT} if channel == START else (node,):
            by_reader = seen.get(reader)
            if isinstance(by_reader, dict) and channel in by_reader and by_reader[channel] == versions.get(channel):
                break
        else:
            nodes.append(node)
    return list(dict.fromkeys(nodes))


def is_understood(graph: Mapping[str, Any], channels: Collection[str]) -> bool:
    """Whether a run is over if no node is due. `channels` are those that have a value."""
    if graph.get("v", _NEWEST_LAYOUT) not in range(_NEWEST_LAYOUT + 1):
        return False
    if any(node not in _after(graph) for node in last_nodes(graph, channels)):
        return False
    # In a graph that was built with `Pregel` itself, any channel may trigger a node that has yet to run.
    nodes = graph.get("versions_seen", {}) if has_node_channels(graph) else ()
    return not any(is_state(channel) and channel not in nodes for channel, _ in subscriptions(graph))


def is_end_presumed(graph: Mapping[str, Any]) -> bool:
    """Whether a run counts as over only because no thread was seen to go further."""
    return None in _after(graph).values()


def last_nodes(graph: Mapping[str, Any], channels: Collection[str]) -> list[str]:
    """The nodes that have just run, if they have channels of their own. Those hold a value for one step."""
    nodes = graph.get("versions_seen", {}) if has_node_channels(graph) else ()
    return [node for node in nodes if node in channels and node not in (START, END)]


def subscriptions(graph: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each channel that has triggered a node so far, with that node."""
    for node, seen in graph.get("versions_seen", {}).items():
        if node != INTERRUPT and isinstance(seen, Mapping):
            yield from ((channel, node) for channel in seen)


def _after(graph: Mapping[str, Any]) -> Mapping[str, Any]:
    after = graph.get(AFTER)
    return after if type(after) is dict else {}


def _ready(graph: Mapping[str, Any], values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each channel that would start a node with its value, and that node."""
    is_old = is_old_layout(graph)
    for channel, value in values.items():
        node = _ready_node(channel, value) if channel.startswith(_ROUTING) else None
        if node is None and is_old:
            node = _ready_old_node(graph, channel, value)
        if node is not None:
            yield channel, node
    for source in last_nodes(graph, values) if is_old else ():
        imported = _after(graph).get(source)
        yield from ((source, str(node)) for node in (imported if type(imported) is list else ()))
        yield from (pair for pair in subscriptions(graph) if pair[0] == source)


def _ready_node(channel: str, value: Any) -> str | None:
    """The node that one of today's routing channels would start with this value, if any."""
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


def _ready_old_node(graph: Mapping[str, Any], channel: str, value: Any) -> str | None:
    """As `_ready_node`, for the channels that only old releases had."""
    if channel.startswith(OLD_START):
        return channel.removeprefix(OLD_START)
    if not channel.startswith(OLD_BRANCH) or channel.startswith(BRANCH):
        return None
    if not channel.endswith(THEN):
        return channel.rpartition(":")[2]
    # It holds the nodes to wait for, which are `None` once it has fired, and those that have run.
    if isinstance(value, tuple | list) and len(value) >= 2:
        awaited, arrived = value[:2]
        if not (isinstance(awaited, Collection) and isinstance(arrived, Collection)):
            return None
        if not awaited or set(map(str, awaited)) != set(map(str, arrived)):
            return None
    return next((node for name, node in subscriptions(graph) if name == channel), UNKNOWN_NODE)


def _is_deferred(value: Any) -> bool:
    """A deferred node's channel holds its value and whether the rest of the graph has finished."""
    return isinstance(value, tuple | list) and len(value) == 2 and type(value[1]) is bool


def _has_all(arrived: Any, sources: str) -> bool:
    # Node names may hold a "+" themselves.
    return isinstance(arrived, set | list) and set("+".join(map(str, arrived)).split("+")) == set(sources.split("+"))
