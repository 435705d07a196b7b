"""Checkpoints that releases before LangGraph 0.5 wrote: where their `Send`s are, and what follows their last nodes.

Those of 0.2 and early 0.3 record no plain edge until it is taken (see `_threads/routing.py`). So a copy reads all of
the source's old threads once, and notes in each checkpoint what they show of its graph.
"""

from __future__ import annotations

from base64 import b64decode
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from langgraph.checkpoint.base import Checkpoint, CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol

from .._langgraph.triggers import triggers
from .._threads.channels import AFTER, OLD_SENDS, OLD_START, SENDS
from .._threads.routing import last_nodes, subscriptions


def with_sends_in_channel(saved: CheckpointTuple, serde: SerializerProtocol) -> CheckpointTuple:
    """A checkpoint with its `Send`s where LangGraph moves them when it resumes, so that they count as values."""
    checkpoint: dict[str, Any] = dict(saved.checkpoint)
    sends = checkpoint.pop(OLD_SENDS, None)
    if sends is None:
        return saved
    if sends and type(sends[0]) is str:
        # The first `PostgresSaver` kept them serialized, as a format and base64.
        sends = serde.loads_typed((sends[0], b64decode(sends[1])))
    if not sends:
        return saved._replace(checkpoint=cast(Checkpoint, {**checkpoint, OLD_SENDS: []}))
    versions = checkpoint["channel_versions"]
    checkpoint["channel_values"] = checkpoint["channel_values"] | {SENDS: sends}
    checkpoint["channel_versions"] = versions | {SENDS: max(versions.values(), default=1)}
    return saved._replace(checkpoint=cast(Checkpoint, checkpoint))


@dataclass
class _Graph:
    """What the threads of one graph show of its plain edges."""

    targets: dict[str, set[str]] = field(default_factory=dict)
    """By channel: the nodes that it has triggered."""
    passed: dict[str, set[str]] = field(default_factory=dict)
    """By node: the threads that went on after it. That takes each of its edges, so `targets` has them all."""
    paused: set[str] = field(default_factory=set)
    """The nodes after which somebody updated the state, or a task began. Something may follow them."""
    stops: list[tuple[list[str], list[str]]] = field(default_factory=list)
    """For each place where threads stand: the nodes that have just run, and those that are known to be due."""

    def waits_before(self) -> set[str]:
        """The nodes that threads are known to stand before."""
        due = {node for _, nodes in self.stops for node in nodes}
        return due.union(*(self.targets.get(node, ()) for nodes, _ in self.stops for node in nodes))


class OldGraphs:
    """The graphs that wrote a source's old threads. They are told apart by their namespaces and first nodes."""

    def __init__(self) -> None:
        self._graphs: dict[object, _Graph] = {}

    def learn(self, thread: Iterable[CheckpointTuple]) -> None:
        """Take in a thread's checkpoints, oldest first."""
        last_by_id: dict[str, tuple[_Graph, list[str]]] = {}
        stops = {}
        for saved in thread:
            checkpoint = saved.checkpoint
            graph = self._graph_of(saved)
            for channel, node in subscriptions(checkpoint):
                graph.targets.setdefault(channel, set()).add(node)
            parent_id = (saved.parent_config or {}).get("configurable", {}).get("checkpoint_id", "")
            # New input drops the tasks that were due, but notes their triggers as seen.
            went_on = saved.metadata.get("source") in ("loop", "input")
            for node in last_by_id[parent_id][1] if parent_id in last_by_id else ():
                if went_on:
                    graph.passed.setdefault(node, set()).add(_thread_id(saved))
                else:
                    graph.paused.add(node)
            for outer_id in saved.metadata.get("parents", {}).values():
                if outer_id in last_by_id:
                    outer_graph, outer_last = last_by_id[outer_id]
                    outer_graph.paused.update(outer_last)
            last = last_nodes(checkpoint, checkpoint["channel_values"])
            last_by_id[checkpoint["id"]] = graph, last
            if saved.pending_writes:
                graph.paused.update(last)
            due = triggers(checkpoint)
            stops[_namespace(saved)] = graph, (last, due.next + due.sends)
        for graph, stop in stops.values():
            if stop not in graph.stops:
                graph.stops.append(stop)

    def after(self, saved: CheckpointTuple) -> dict[str, list[str] | None]:
        """What a checkpoint is to have under `AFTER`. A node of which nothing is known is left out."""
        checkpoint = saved.checkpoint
        graph = self._graph_of(saved)
        after: dict[str, list[str] | None] = {}
        for node in last_nodes(checkpoint, checkpoint["channel_values"]):
            if node in graph.targets or _thread_id(saved) in graph.passed.get(node, ()):
                after[node] = sorted(graph.targets.get(node, ()))
            elif node in graph.passed:
                # The threads that ended here may be of another graph that begins alike, or of an earlier version.
                after[node] = None
            elif node not in graph.paused and not graph.waits_before().isdisjoint(checkpoint["versions_seen"]):
                # The graph's breakpoints are elsewhere, this thread is past one, and none has gone further.
                after[node] = None
        return after

    def _graph_of(self, saved: CheckpointTuple) -> _Graph:
        nodes = tuple(part.partition(":")[0] for part in _namespace(saved).split("|"))
        first = frozenset(name for name in saved.checkpoint["channel_versions"] if name.startswith(OLD_START))
        return self._graphs.setdefault((nodes, first), _Graph())


def lacks_edges(checkpoint: Mapping[str, Any]) -> bool:
    """Whether only other checkpoints can tell what follows this one."""
    return bool(last_nodes(checkpoint, checkpoint["channel_values"]))


def with_after(checkpoint: Checkpoint, after: Mapping[str, list[str] | None]) -> Checkpoint:
    """A checkpoint that also knows this of what follows it. One from a store of ours may know some already."""
    fields: dict[str, Any] = dict(checkpoint)
    return cast(Checkpoint, fields | {AFTER: {**fields.get(AFTER, {}), **after}}) if after else checkpoint


def _thread_id(saved: CheckpointTuple) -> str:
    return str(saved.config["configurable"]["thread_id"])


def _namespace(saved: CheckpointTuple) -> str:
    return str(saved.config["configurable"].get("checkpoint_ns", ""))
