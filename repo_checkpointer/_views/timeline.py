"""What happened in a thread, in the order of its log."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from .._core.json import TAG, Record
from .._core.text import clip, names, prose, shown
from .._threads.channels import NULL_TASK, PULL_PATH, START
from .._threads.history import Checkpoint, History, Line
from .._threads.records import fields_of
from .._threads.status import metadata_field, node_of, outputs, status_of, step_of
from .._threads.thread import Thread
from .changes import changes_between, summary, written
from .checkpoint import edit_changes
from .places import graph_name, latest_branch, short_length
from .state import State, state_of, unless_private
from .threads import hand_edit

_NO_STATE = State({}, {}, {})
_SOURCES = {"input": "(input)", "update": "(update_state)", "fork": "(copy)"}


class Timeline:
    """Gives each event once, also if the log is rewritten or checked out anew between two looks.

    An event's `kind` is checkpoint, interrupt, error, edit, merge, pending_edit or refused_edit.
    """

    def __init__(self, thread: Thread, *, subgraphs: bool = True) -> None:
        self._thread, self._subgraphs = thread, subgraphs
        self._history: History | None = None
        self._position = 0
        self._seen: set[tuple[object, ...]] = set()
        self._continued: set[tuple[str, str | None]] = set()
        self._hand_edit: object = None
        self.latest: str | None = None
        """The id of the latest checkpoint, as of the last look."""

    def news(self, last: int | None = None) -> list[Record]:
        """The events since the last look, from the `last` so many checkpoints on."""
        return self._thread.read(lambda history: self._logged(history, last) + self._unlogged(history), whole=True)

    def _logged(self, history: History, last: int | None) -> list[Record]:
        if history is not self._history:
            self._history, self._position, self._continued = history, 0, set()
        lines, self._position = history.lines[self._position :], len(history.lines)
        found = [item for item in self._unseen(history, lines) if self._subgraphs or not item[0].ns]
        self.latest = head.id if (head := history.latest()) else None
        if last is not None:
            found = _newest(found, last)
        if not found:
            return []
        length, branch = short_length(history), {checkpoint.id for checkpoint in latest_branch(history)}
        events = []
        for checkpoint, line, is_fork in found:
            parents = metadata_field(history, checkpoint, "parents")
            root = parents.get("") if checkpoint.ns and type(parents) is dict else checkpoint.id
            place = _place(history, checkpoint, length) | {"on_latest_branch": type(root) is str and root in branch}
            for event in _events(history, checkpoint, line, is_fork):
                events.append({"kind": event["kind"], "at": fields_of(line.record)["at"]} | place | event)
        return events

    def _unseen(self, history: History, lines: list[Line]) -> Iterator[tuple[Checkpoint, Line, bool]]:
        for line in lines:
            record, kind = fields_of(line.record), line.record["kind"]
            if kind in ("thread", "merge"):
                latest = (history.find("", item["id"]) for item in record.get("latest", ()) if "ns" not in item)
                checkpoint = next(latest, None) or (history.latest() if kind == "merge" else None)
            else:
                checkpoint = history.find(record.get("ns", ""), record["id" if kind == "checkpoint" else "checkpoint"])
            if not checkpoint or (kind != "checkpoint" and line.number < _arrival(checkpoint)):
                continue
            is_fork, batch = False, [line]
            if kind == "checkpoint":
                is_fork = bool(checkpoint.parent) and (checkpoint.ns, checkpoint.parent) in self._continued
                self._continued.add((checkpoint.ns, checkpoint.parent))
                # A task's writes can reach the log before the checkpoint that it ran on.
                batch += [early for early in checkpoint.lines if early.number < line.number and early.writes]
            for item in batch:
                when = (
                    ()
                    if item.record["kind"] == "checkpoint"
                    else (fields_of(item.record)["at"], fields_of(item.record).get("task"))
                )
                key = (item.record["kind"], checkpoint.ns, checkpoint.id, fields_of(item.record).get("digest"), *when)
                if key not in self._seen:
                    self._seen.add(key)
                    yield checkpoint, item, is_fork

    def _unlogged(self, history: History) -> list[Record]:
        edit, refusal = hand_edit(self._thread, history)
        known, self._hand_edit = self._hand_edit, edit.digest if edit else refusal
        if known == self._hand_edit or not self._hand_edit or not (head := history.latest()):
            return []
        place = {"at": None} | _place(history, head, short_length(history)) | {"on_latest_branch": True}
        if edit:
            return [{"kind": "pending_edit"} | place | {"changes": edit_changes(history, edit)}]
        return [{"kind": "refused_edit"} | place | {"message": refusal}]


def actor(event: Record) -> str:
    """Who or what an event is the work of."""
    if event["kind"] == "checkpoint":
        name = names(event["nodes"]) or _SOURCES.get(str(event["source"]), "(step)")
    elif "node" in event:
        name = event["node"]
    else:
        name = "(merge)" if event["kind"] == "merge" else "(hand edit)"
    return f"{event['graph']}/{name}" if event["graph"] else name


def headline(event: Record, width: int = 60) -> tuple[str, str]:
    """What sets an event apart, if anything does, and what it did."""
    kind, did = event["kind"], summary(event.get("changes", []), width)
    if kind == "checkpoint":
        fork = event["forked_from"]
        return f"fork from step {fork['step']}" if fork else "", did
    if kind in ("edit", "pending_edit"):
        return f"by {event['by']}" if kind == "edit" else "not logged yet", did
    if kind == "merge":
        return f"by {event['by']}", f"{event['kept']} became the latest"
    text = prose(event["value" if kind == "interrupt" else "message"])
    mark = {"interrupt": "asked", "error": "failed", "refused_edit": "refused"}[kind]
    return mark, clip(" ".join(text.split()), 4 * width)


def _newest(found: list[tuple[Checkpoint, Line, bool]], last: int) -> list[tuple[Checkpoint, Line, bool]]:
    """By the history's order: a merge appends the side that was not kept, so the log does not end with the latest."""
    starts = {checkpoint: i for i, (checkpoint, line, _) in enumerate(found) if line.record["kind"] == "checkpoint"}
    if last >= len(starts):
        return found
    newest = set(sorted(starts, key=lambda checkpoint: checkpoint.order)[-last:])
    start = min(starts[checkpoint] for checkpoint in newest)
    return [
        (checkpoint, line, is_fork)
        for checkpoint, line, is_fork in found[start:]
        if checkpoint in newest or starts.get(checkpoint, -1) < start or line.record["kind"] == "merge"
    ]


def _arrival(checkpoint: Checkpoint) -> int:
    return next(line.number for line in checkpoint.lines if line.record["kind"] == "checkpoint")


def _place(history: History, checkpoint: Checkpoint, length: int) -> Record:
    return {
        "step": step_of(history, checkpoint),
        "checkpoint": checkpoint.id,
        "short_id": checkpoint.id[:length],
        "ns": checkpoint.ns,
        "graph": graph_name(checkpoint.ns),
    }


def _events(history: History, checkpoint: Checkpoint, line: Line, is_fork: bool) -> Iterator[Record]:
    record = fields_of(line.record)
    if record["kind"] == "checkpoint":
        yield _step(history, checkpoint, is_fork)
    elif record["kind"] == "merge":
        yield {"kind": "merge", "by": record["by"], "kept": record["kept"]}
    elif record["kind"] == "edit":
        earlier = [other for other in checkpoint.lines if other.graph and other.number < line.number]
        old, new = (state_of(history, checkpoint, side, deltas=False) for side in ((earlier or [line])[-1], line))
        yield {"kind": "edit", "by": record["by"], "changes": changes_between(old, new)}
    else:
        # The status that this line alone would give.
        status = status_of(history, replace(checkpoint, lines=[line], writes={}))
        if status.error:
            yield {"kind": "error", "node": status.error["node"], "message": shown(status.error["message"])}
        for question in status.interrupts:
            yield {"kind": "interrupt", "node": question["node"], "value": shown(question["value"])}


def _step(history: History, checkpoint: Checkpoint, is_fork: bool) -> Record:
    line = next(line for line in checkpoint.lines if line.record is checkpoint.record)
    parent = history.find(checkpoint.ns, checkpoint.parent or "")
    source = shown(metadata_field(history, checkpoint, "source"))
    done = outputs(parent) if parent else []
    step, parent_step = step_of(history, checkpoint), step_of(history, parent) if parent else None
    follows = parent_step is not None and step == parent_step + 1
    # After a plain step, the writes say what became of the delta channels, and replaying them all is slow.
    by_writes = follows and (source == "loop" or (source == "input" and not done))
    old = state_of(history, parent, deltas=not by_writes) if parent else _NO_STATE
    new = state_of(history, checkpoint, line, deltas=not by_writes)
    changes = changes_between(old, new)
    for write in done if by_writes else ():
        if write.channel in history.delta_channels and write.channel not in new.hidden:
            changes += written(write.channel, unless_private(history, write.value))
    before, after = (graph.get("channel_versions", {}) for graph in (parent.state.graph if parent else {}, line.graph))
    for channel, mark in new.hidden.items():
        if before.get(channel) != after.get(channel):
            changes += written(channel, {TAG: mark.strip("[]")})
    return {
        "kind": "checkpoint",
        "parent": checkpoint.parent,
        "source": source,
        "nodes": _nodes(parent, line, by_writes) if source == "loop" else {},
        "forked_from": {"checkpoint": parent.id, "step": parent_step} if parent and is_fork else None,
        "changes": changes,
    }


def _nodes(parent: Checkpoint | None, line: Line, by_writes: bool) -> dict[str, int]:
    """How often each node ran between a checkpoint and its child."""
    nodes: dict[str, int] = {}
    if parent and by_writes:
        for task, path in {write.task: write.path for write in outputs(parent)}.items():
            # A task without a path is an update, and one below another task is a @task.
            if task != NULL_TASK and path and (path.startswith(PULL_PATH) or PULL_PATH not in path):
                name = node_of(parent, path)
                nodes[name] = nodes.get(name, 0) + 1
    # Writes are not always kept, but LangGraph notes what each node has seen.
    before = parent.state.graph.get("versions_seen", {}) if parent else {}
    for name, seen in (
        line.graph.get("versions_seen", {}).items() if parent or not fields_of(line.record).get("parent") else ()
    ):
        if seen and seen != before.get(name) and (name == START or not name.startswith("__")):
            nodes.setdefault(name, 1)
    return nodes
