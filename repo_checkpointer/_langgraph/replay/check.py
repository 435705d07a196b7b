"""Whether today's graph and saver could resume each unfinished thread. No node runs, and nothing is written."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.base import CheckpointTuple
from pydantic import ValidationError

from ..._core.errors import UNREADABLE, MissingError, RepoCheckpointerError, SchemaError, VersionError, summary
from ..._core.json import format_path
from ..._core.text import suggestion
from ..._ledger.call_log import NOT_HAPPENED, checkpoints_of
from ..._ledger.call_store import CallStore
from ..._operations.listing import FINISHED
from ..._threads.channels import JOIN, PULL_PATH, SENDS, START, is_state
from ..._threads.history import Checkpoint, History
from ..._threads.lineage import step_id
from ..._threads.routing import UNKNOWN_NODE
from ..._threads.status import open_subgraphs, outputs, status_of, valueless_channels
from ..._threads.stops import triggered
from ..handle import Saver, ThreadHandle
from ..load import delta_history, get_checkpoint
from ..task import node_names
from .api import check_graph
from .parts import Parts
from .results import CheckFinding
from .tasks import is_kept_as_writes, messages_in, schema_faults


class _WaitingGraph(NamedTuple):
    """Where the root graph, or a subgraph that has not finished, waits."""

    ns: str
    id: str
    nodes: list[str]
    deltas: list[str]


class _OpenStep(NamedTuple):
    levels: list[_WaitingGraph]
    checkpoints: set[str]
    """The root checkpoints at which its step has been tried."""
    finished_tasks: set[str]


class _Problem(NamedTuple):
    kind: str
    cause: str
    fix: str
    is_certain: bool = True


def findings(saver: Saver, graph: Any, thread_ids: Iterable[str]) -> Iterator[CheckFinding]:
    """The first problem of each of these threads, a certain one first."""
    check_graph(graph)
    checker = _Checker(graph, CallStore(saver._store))
    for thread_id in thread_ids:
        handle = saver._handle({"configurable": {"thread_id": thread_id}})
        try:
            problem = max(checker.problems(handle), key=lambda found: found.is_certain, default=None)
        except UNREADABLE as error:
            problem = _Problem(_kind_of(error), summary(error), error.fix)
        if problem:
            yield CheckFinding(thread_id=thread_id, **problem._asdict())


def _kind_of(error: RepoCheckpointerError) -> str:
    if isinstance(error, VersionError):
        return "migration"
    if isinstance(error, MissingError) and "types=" in error.fix:
        return "class"
    return "schema" if isinstance(error, SchemaError) else "unreadable"


def _doubted(problem: _Problem) -> _Problem:
    return problem._replace(cause=f"Unless its subgraph is made at run time: {problem.cause}", is_certain=False)


def _waiting(history: History) -> _OpenStep | None:
    head = history.latest()
    if head is None or not _is_unfinished(history):
        return None
    checkpoints = [head, *open_subgraphs(history, head)]
    levels = [_WaitingGraph(one.ns, one.id, _nodes_at(one), valueless_channels(one)) for one in checkpoints]
    # A subgraph that has ended may still be listed, since its task goes on.
    levels = [level for level in levels if level.nodes or not level.ns]
    tried = {other.id for other in history.namespaces[""] if step_id(other) == step_id(head)}
    return _OpenStep(levels, tried, {write.task for write in outputs(head)})


def _nodes_at(checkpoint: Checkpoint) -> list[str]:
    """The nodes of a checkpoint's step. Only the paths of its writes name an entrypoint."""
    paths = (write.path.partition(PULL_PATH)[2] for write in checkpoint.writes.values())
    wrote = (path.partition(", ")[0] for path in paths if path)
    nodes = dict.fromkeys([*triggered(checkpoint), *wrote])
    return [node for node in nodes if node not in (START, UNKNOWN_NODE)]


class _Checker:
    def __init__(self, graph: Any, call_store: CallStore) -> None:
        self._graph = graph
        self._call_store = call_store
        self._parts_of = cache(Parts)

    @property
    def _parts(self) -> Parts:
        return self._parts_of(self._graph)

    def problems(self, handle: ThreadHandle) -> Iterator[_Problem]:
        if not handle.thread.read(_is_unfinished):
            return
        waiting = handle.thread.read(_waiting, whole=True)
        agents: dict[str, object] = {}
        for level in sorted(waiting.levels, key=lambda level: len(level.ns)) if waiting else ():
            here = handle.at(level.ns, level.id)
            # This reads as a resume does: with a hand edit, the migrations and the program's classes.
            found = get_checkpoint(here, None)
            if found is None:
                continue  # It was pruned or deleted meanwhile.
            earlier = delta_history(here, level.deltas).values()
            conversation = [[past.get("seed"), [write[2] for write in past["writes"]]] for past in earlier]
            # A graph without a name inherits that of the agent around it.
            around = [name for ns, name in agents.items() if level.ns.startswith(ns)]
            agents[level.ns] = found.metadata.get("lc_agent_name")
            own_name = None if agents[level.ns] in around else agents[level.ns]
            graphs, is_known = self._graphs_at(level.ns, own_name)
            problems = chain(
                self._gone_nodes(handle, level, found, graphs), self._refused_state(handle, level, found, graphs)
            )
            yield from problems if is_known else map(_doubted, problems)
            # A deep agent picks a subagent by its name, and answers with an error if there is none.
            if own_name and not is_known and "task" in self._parts.tools:
                cause = f"It waits in the subagent {own_name!r}, which is gone. A resume would drop its work."
                yield _doubted(_Problem("node", cause, "Keep a subagent of that name until the thread has finished."))
            # A subagent cannot call a tool that only its caller has.
            has_own_tools = is_known and "tools" in graphs[0].nodes
            yield from _gone_tools(self._parts_of(graphs[0]) if has_own_tools else self._parts, found, conversation)
        if waiting:
            yield from self._renamed_guards(handle, waiting)

    def _graphs_at(self, ns: str, name: object) -> tuple[list[Any], bool]:
        """The graphs that may be the one of a namespace, and whether it is surely among them."""
        if not ns:
            return [self._graph], True
        declared = [graph for _, graph in self._graph.get_subgraphs(namespace=node_names(ns), recurse=True)]
        others = [graph for graph in self._parts.graphs if graph is not self._graph]
        known = declared or [graph for graph in others if name in _names_of(graph)]
        return known or others, bool(known)

    def _gone_nodes(
        self, handle: ThreadHandle, level: _WaitingGraph, found: CheckpointTuple, graphs: list[Any]
    ) -> Iterator[_Problem]:
        known = {node for graph in graphs for node in graph.nodes}
        inside = f" of the subgraph {node_names(level.ns)!r}" if level.ns else ""
        cancel = handle.settings.store.command("cancel", handle.thread.id)
        for node in level.nodes if graphs else ():
            if node not in known:
                yield _Problem(
                    "node",
                    f"It waits at the node {node!r}{inside}, which is gone. A resume would skip it without an error.",
                    f"Keep a node of that name until the thread has finished.{suggestion(node, known)}\n"
                    f"Or give up the run with: {cancel}",
                )
        for channel, arrived in found.checkpoint["channel_values"].items():
            is_half_full = channel.startswith(JOIN) and (arrived[0] if isinstance(arrived, tuple | list) else arrived)
            if is_half_full and graphs and not any(channel in graph.channels for graph in graphs):
                sources, _, node = channel.removeprefix(JOIN).rpartition(":")
                yield _Problem(
                    "node",
                    f"Its node {node!r}{inside} waits for all of {sources}, and that edge is gone. It would never run.",
                    f"Keep that edge until the thread has finished.\nOr give up the run with: {cancel}",
                )

    def _refused_state(
        self, handle: ThreadHandle, level: _WaitingGraph, found: CheckpointTuple, graphs: list[Any]
    ) -> Iterator[_Problem]:
        values = found.checkpoint["channel_values"]
        edit = handle.settings.store.command("edit", handle.thread.id)
        fix = f"Write a migration, and pass it as RepoSaver(migrations=...).\nOr mend this thread with: {edit}"
        if not level.ns and found.metadata.get("source") != "input":
            for fault in schema_faults(handle, found.checkpoint, self._graph.channels, is_done=False):
                yield _Problem("schema", f"state_schema refuses it: {fault}.", fix)
        # A graph whose state is a class makes one for each node.
        sent = {getattr(send, "node", None) for send in values.get(SENDS) or ()}
        for name in level.nodes if len(graphs) == 1 else ():
            node, channels = graphs[0].nodes.get(name), graphs[0].channels
            if (
                not node
                or not node.mapper
                or name in sent
                or any(is_kept_as_writes(channels.get(c)) for c in node.channels)
            ):
                continue
            empty = {c: channels[c].get() for c in node.channels if c in channels and channels[c].is_available()}
            try:
                node.mapper(empty | {c: values[c] for c in node.channels if c in values})
            except ValidationError as error:
                first = error.errors()[0]
                place = format_path(("values", *first["loc"]))
                yield _Problem("schema", f"The state of the node {name!r} refuses {place}: {first['msg']}.", fix)
            except Exception as error:
                yield _Problem("schema", f"The state of the node {name!r} cannot be made: {error!r}.", fix)

    def _renamed_guards(self, handle: ThreadHandle, waiting: _OpenStep) -> Iterator[_Problem]:
        """A call that the resume has to recognise, or that blocks its tool, is known by its name."""
        for record, status, _ in self._call_store.entries(handle.thread.id):
            is_in_step = checkpoints_of(record).get("") in waiting.checkpoints
            will_be_retried = is_in_step and record.get("task") not in waiting.finished_tasks
            if status in NOT_HAPPENED or (status == "done" and not will_be_retried):
                continue
            tool = record["tool"]
            if tool not in self._parts.guards:
                state = "has happened" if status == "done" else "may have happened"
                yield _Problem(
                    "tool",
                    f"Its call of {tool} {state}, and no guard of that name was found. Unless it is made at run time, "
                    "a resume under another name would make the call again.",
                    f"If it was renamed, keep its name in the ledger: once(name={tool!r}).",
                    is_certain=False,
                )


def _gone_tools(parts: Parts, found: CheckpointTuple, conversation: list[Any]) -> Iterator[_Problem]:
    """A model's call that waits, as for an approval, is answered with an error if its tool is gone."""
    values = [value for name, value in found.checkpoint["channel_values"].items() if is_state(name)]
    pending = [value for _, channel, value in found.pending_writes or () if is_state(channel)]
    messages = list(messages_in([conversation, values]))
    answered = {m.tool_call_id for m in [*messages, *messages_in(pending)] if isinstance(m, ToolMessage)}
    last = next((message for message in reversed(messages) if not isinstance(message, ToolMessage)), None)
    for call in last.tool_calls if isinstance(last, AIMessage) and parts.tools else ():
        name = call["name"]
        if call["id"] not in answered and name not in parts.tools | parts.schemas:
            yield _Problem(
                "tool",
                f"It waits to call the tool {name!r}, and none of that name was found. Unless it is made at run "
                "time, the call would fail.",
                f"Keep a tool of that name until the thread has finished.{suggestion(name, parts.tools)}",
                is_certain=False,
            )


def _names_of(graph: Any) -> set[str]:
    """A graph's own name, and the one that a deep agent knows it by."""
    metadata = (graph.config or {}).get("metadata") or {}
    return {graph.name, metadata.get("lc_agent_name") or graph.name}


def _is_unfinished(history: History) -> bool:
    head = history.latest()
    return head is not None and status_of(history, head).status not in FINISHED
