"""What happened in a thread, as events in the order of its log, with a subgraph's under the step that started it."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from .._core.text import inline, shown
from .._operations.listing import hand_edit
from .._threads.answers import Answer, Dialogue, has_dialogue, questions_in, shown_value
from .._threads.channels import CONTROL_WRITES, FILES, INTERRUPT, NULL_TASK, PULL_PATH, START
from .._threads.history import Checkpoint, History, Line
from .._threads.records import ThreadRecord, checkpoint_key
from .._threads.status import error_on, inner_checkpoints, metadata_field, node_of, outputs, root_id, step_of
from .._threads.thread import Thread
from .answers import answer_view
from .events import CheckpointEvent, EventBase, ThreadEvent
from .history import caller_of, callers_of, graph_label, graph_name, latest_branch, short_id_length, step_pointer
from .state import ChangeView, changes_between, edit_changes, state_of
from .steps import StepReader, is_plain_step, own_line

_LINES_AT_ONCE = 8


class _NewLine(NamedTuple):
    """A line whose events have not been given yet, with the checkpoint that they are shown on."""

    checkpoint: Checkpoint
    line: Line
    is_fork: bool


class _Backlog(NamedTuple):
    """The lines of one history whose events are due, and what those events need to know of the whole."""

    history: History
    lines: deque[_NewLine]
    answers: dict[Line, list[Answer]]
    id_length: int
    latest_branch: set[str]


class Timeline:
    """Follows a thread. It gives each event once, also if the log is rewritten or checked out anew between reads.

    `abridge` is for people. Each change passes through it, so it can drop what will not be shown. A change to a file
    that a subagent's step has shown is then left out of the step that takes the file over.
    """

    def __init__(
        self, thread: Thread, *, subgraphs: bool = True, abridge: Callable[[ChangeView], ChangeView] | None = None
    ) -> None:
        self._thread = thread
        self._with_subgraphs = subgraphs
        self._abridge = abridge
        self._history: History | None = None
        self._steps: StepReader
        self._lines_read = 0
        self._backlog: _Backlog | None = None
        self._seen: set[tuple[str | None, ...]] = set()
        self._parents: set[tuple[str, str | None]] = set()
        """The namespace and id of each checkpoint that has a child, so that another child is a fork."""
        self._handed_back: dict[tuple[str, str | None, str], int] = {}
        """A hash of what a subgraph last made of a file, by its caller's namespace and id and the change's path."""
        self._hand_edit: str | None = None
        """The digest of the pending edit, or why it was refused, as of the last read."""
        self.latest: str | None = None
        """The id of the latest checkpoint, as of the last read."""

    def news(self, last: int | None = None) -> list[ThreadEvent]:
        """The events since the last call, from the `last` so many checkpoints on."""
        return list(self.stream(last))

    def stream(self, last: int | None = None) -> Iterator[ThreadEvent]:
        """As `news`, but with only a few events in memory at a time."""
        while True:
            yield from self._thread.read(partial(self._next_events, last=last), whole=True)
            if self._backlog is None:
                return

    def _next_events(self, history: History, last: int | None) -> list[ThreadEvent]:
        """The events of a few more lines. Those count as given only at the end, since a read may start again."""
        if self._backlog is None or self._backlog.history is not history:
            self._backlog = self._take_stock(history, last)
        backlog = self._backlog
        batch = list(islice(backlog.lines, _LINES_AT_ONCE))
        events = [self._abridged(history, event) for new in batch for event in self._logged(backlog, new)]
        if len(batch) == len(backlog.lines):
            events += [self._abridged(history, event) for event in self._unlogged(history)]
            self._backlog = None
        for _ in batch:
            self._seen.add(_key(backlog.lines.popleft()))
        return events

    def _take_stock(self, history: History, last: int | None) -> _Backlog:
        """Find the new lines, and pass over those that are not asked for."""
        unseen: dict[tuple[str | None, ...], _NewLine] = {}
        for new in self._new_lines(history):
            if _key(new) not in self._seen:
                unseen.setdefault(_key(new), new)
        due = list(unseen.values())
        answers = _answers_by_line(history, {root_id(history, new.checkpoint) for new in due})
        if not self._with_subgraphs:
            due = [new for new in due if not new.checkpoint.ns or new.line in answers]
        if last is not None:
            due = _newest(due, last)
        head = history.latest()
        self.latest = head.id if head else None
        self._seen.update(unseen.keys() - set(map(_key, due)))
        if not due:
            return _Backlog(history, deque(), answers, 0, set())
        branch = {checkpoint.id for checkpoint in latest_branch(history)}
        return _Backlog(history, deque(_nested(history, due)), answers, short_id_length(history), branch)

    def _logged(self, backlog: _Backlog, new: _NewLine) -> Iterator[ThreadEvent]:
        """The events of one line."""
        history, record = backlog.history, new.line.record
        assert record["kind"] != "thread"
        on_latest_branch = root_id(history, new.checkpoint) in backlog.latest_branch
        base = _event_base(history, new.checkpoint, record["at"], backlog.id_length, on_latest_branch=on_latest_branch)
        for answer in backlog.answers.get(new.line, ()):
            yield {"kind": "answer", **base, **answer_view(history, answer), "at": answer.approval["at"]}
        if self._with_subgraphs or not new.checkpoint.ns:
            yield from _events(history, new, base, self._steps)

    def _abridged(self, history: History, event: ThreadEvent) -> ThreadEvent:
        if not self._abridge:
            return event
        if event["kind"] == "checkpoint":
            event["changes"] = [*map(self._abridge, self._not_shown_yet(history, event))]
        elif event["kind"] == "edit" or event["kind"] == "pending_edit":
            event["changes"] = [*map(self._abridge, event["changes"])]
        return event

    def _not_shown_yet(self, history: History, event: CheckpointEvent) -> Iterator[ChangeView]:
        """A step's changes, less what it took over from a subgraph. If several wrote a file, their order counts."""
        checkpoint = history.find(event["ns"], event["checkpoint"])
        writes = Counter(change["path"] for change in event["changes"] if _is_about_file(change))
        caller = caller_of(history, checkpoint) if checkpoint and writes else None
        for change in event["changes"]:
            path = change["path"]
            if path in writes:
                new = hash(inline(change.get("new")))
                if caller:
                    self._handed_back[caller.ns, caller.id, path] = new
                if writes[path] == 1 and self._handed_back.get((event["ns"], event["parent"], path)) == new:
                    continue
            yield change

    def _new_lines(self, history: History) -> Iterator[_NewLine]:
        """The lines that were not read before, each no sooner than its checkpoint."""
        if history is not self._history:
            # The log was read anew, so only `_seen` still tells what has been given.
            self._history = history
            self._steps = StepReader(history)
            self._lines_read = 0
            self._parents = set()
        lines = history.lines[self._lines_read :]
        self._lines_read = len(history.lines)
        for line in lines:
            checkpoint = _checkpoint_of(history, line.record)
            if checkpoint is None:
                continue
            if line.record["kind"] == "checkpoint":
                parent = (checkpoint.ns, checkpoint.parent)
                is_fork = bool(checkpoint.parent) and parent in self._parents
                self._parents.add(parent)
                # A task's writes can reach the log before the checkpoint that it ran on.
                early = [other for other in checkpoint.lines if other.number < line.number and other.writes]
                yield from (_NewLine(checkpoint, each, is_fork) for each in (line, *early))
            elif line.number >= _arrival(checkpoint):
                yield _NewLine(checkpoint, line, is_fork=False)

    def _unlogged(self, history: History) -> list[ThreadEvent]:
        """The event of a hand edit that is only in `state.json`, if it is new since the last read."""
        edit, refusal = hand_edit(self._thread, history)
        found = edit.digest if edit else refusal
        head = history.latest()
        events: list[ThreadEvent] = []
        if head and found and found != self._hand_edit:
            base = _event_base(history, head, None, short_id_length(history), on_latest_branch=True)
            if edit:
                events.append({"kind": "pending_edit", **base, "changes": edit_changes(history, edit)})
            else:
                events.append({"kind": "refused_edit", **base, "message": found})
        self._hand_edit = found
        return events


# Which lines to show.


def _checkpoint_of(history: History, record: ThreadRecord) -> Checkpoint | None:
    """The checkpoint that a line is shown on. For a merge, that is the first root checkpoint that it moved."""
    if record["kind"] == "thread":
        return None
    if record["kind"] == "merge":
        moved = (history.find("", pointer["id"]) for pointer in record["latest"] if "ns" not in pointer)
        return next(moved, None) or history.latest()
    return history.find(*checkpoint_key(record))


def _arrival(checkpoint: Checkpoint) -> int:
    """The number of the line that first saved a checkpoint."""
    return next(line.number for line in checkpoint.lines if line.record["kind"] == "checkpoint")


def _key(new: _NewLine) -> tuple[str | None, ...]:
    return new.checkpoint.ns, new.checkpoint.id, *_identity(new.line.record)


def _identity(record: ThreadRecord) -> tuple[str, ...]:
    """What tells a line from the others of its checkpoint, and stays when the log is rewritten."""
    if record["kind"] == "writes":
        # A pin and its task's own line can fall in one millisecond.
        return record["kind"], record["at"], record["task"], *(write["channel"] for write in record["writes"])
    if record["kind"] == "edit":
        return record["kind"], record["at"], record["digest"]
    if record["kind"] == "checkpoint" or record["kind"] == "thread":
        return (record["kind"],)
    return record["kind"], record["at"]


def _newest(lines: list[_NewLine], last: int) -> list[_NewLine]:
    """The lines from the `last` so many checkpoints on.

    They go by the history's order: a merge appends the side that was not kept, so the log does not end with the latest.
    """
    starts = {new.checkpoint: i for i, new in enumerate(lines) if new.line.record["kind"] == "checkpoint"}
    if last >= len(starts):
        return lines
    newest = set(sorted(starts, key=lambda checkpoint: checkpoint.order)[-last:])
    start = min(starts[checkpoint] for checkpoint in newest)
    return [
        new
        for new in lines[start:]
        if new.checkpoint in newest or starts.get(new.checkpoint, -1) < start or new.line.record["kind"] == "merge"
    ]


def _nested(history: History, lines: list[_NewLine], depth: int = 0) -> list[_NewLine]:
    """The lines of one graph, with those of each subgraph together, after the checkpoint that started it.

    Subgraphs run side by side, and can save before their caller has. A question or an edit between keeps its place.
    """
    parts = [new.checkpoint.ns.split("|") if new.checkpoint.ns else [] for new in lines]
    own = {i: new for i, new in enumerate(lines) if len(parts[i]) == depth}
    arrivals = {new.checkpoint.id: i for i, new in own.items() if new.line.record["kind"] == "checkpoint"}
    below: defaultdict[int, dict[str, list[_NewLine]]] = defaultdict(dict)
    last_event = -1
    for i, new in enumerate(lines):
        if i not in own:
            caller = callers_of(history, new.checkpoint).get("|".join(parts[i][:depth]), "")
            below[max(last_event, arrivals.get(caller, -1))].setdefault(parts[i][depth], []).append(new)
        elif new.line.record["kind"] != "writes" or not CONTROL_WRITES.isdisjoint(new.line.values):
            last_event = i
    ordered = []
    for i in (-1, *own):
        ordered += [own[i]] if i in own else []
        for inner in below.get(i, {}).values():
            ordered += _nested(history, inner, depth + 1)
    return ordered


# From lines to events.


def _answers_by_line(history: History, root_ids: set[str | None]) -> dict[Line, list[Answer]]:
    """The answers in these steps of the root graph, by the line that first has each."""
    found_roots = (history.find("", checkpoint_id) for checkpoint_id in root_ids if checkpoint_id)
    roots = [root for root in found_roots if root and has_dialogue(root)]
    inner = inner_checkpoints(history) if roots else {}
    found: dict[Line, list[Answer]] = {}
    for root in roots:
        for answer in Dialogue(history, root, inner.get(root.id, ())).answers:
            if answer.line:
                found.setdefault(answer.line, []).append(answer)
    return found


def _is_about_file(change: ChangeView) -> bool:
    """Whether it is a change to a file's text, or to one of its fields, such as its time."""
    return "file" in change or change["path"].startswith(f'{FILES}["/')


def _event_base(
    history: History, checkpoint: Checkpoint, at: str | None, id_length: int, *, on_latest_branch: bool
) -> EventBase:
    return {
        "at": at,
        "step": step_of(history, checkpoint),
        "checkpoint": checkpoint.id,
        "short_id": checkpoint.id[:id_length],
        "ns": checkpoint.ns,
        "graph": graph_name(checkpoint.ns),
        "label": graph_label(history, checkpoint),
        "on_latest_branch": on_latest_branch,
    }


def _events(history: History, new: _NewLine, base: EventBase, steps: StepReader) -> Iterator[ThreadEvent]:
    """The events in one line. A task's ordinary writes are none: they show in the next checkpoint's changes."""
    checkpoint, line, is_fork = new
    record = line.record
    if record["kind"] == "checkpoint":
        yield _checkpoint_event(history, checkpoint, base, steps.changes(checkpoint), is_fork=is_fork)
    elif record["kind"] == "merge":
        yield {"kind": "merge", **base, "by": record["by"], "kept": record["kept"]}
    elif record["kind"] == "cancel":
        yield {"kind": "cancel", **base, "by": record["by"], "reason": record.get("reason")}
    elif record["kind"] == "recovery":
        yield {"kind": "recovery", **base, "by": record["by"], "since": record["since"]}
    elif record["kind"] == "edit":
        earlier = [other for other in checkpoint.lines if other.graph and other.number < line.number]
        before = state_of(history, checkpoint, earlier[-1] if earlier else line)
        after = state_of(history, checkpoint, line)
        yield {"kind": "edit", **base, "by": record["by"], "changes": changes_between(before, after)}
    # A line with no questions only withdraws a budget's.
    elif record.get("questions") != []:
        error = error_on(history, checkpoint, line)
        if error:
            yield {"kind": "error", **base, "node": error["node"], "message": shown(error["message"])}
        for write in line.writes:
            for question in questions_in(shown_value(history, write)) if write.channel == INTERRUPT else ():
                node = node_of(checkpoint, write.path)
                yield {"kind": "interrupt", **base, "node": node, "value": shown(question["value"])}


def _checkpoint_event(
    history: History, checkpoint: Checkpoint, base: EventBase, changes: list[ChangeView], *, is_fork: bool
) -> CheckpointEvent:
    """A checkpoint as it was saved, before any edit, beside its parent."""
    parent = history.find(checkpoint.ns, checkpoint.parent or "")
    source = shown(metadata_field(history, checkpoint, "source"))
    nodes: dict[str, int] = {}
    if source == "loop":
        if parent and is_plain_step(history, parent, checkpoint):
            nodes.update(_nodes_that_wrote(parent))
        # Writes are not always kept, but LangGraph notes what each node has seen.
        if parent or not checkpoint.parent:
            for name in _nodes_that_read(parent, own_line(checkpoint)):
                nodes.setdefault(name, 1)
    return {
        "kind": "checkpoint",
        **base,
        "parent": checkpoint.parent,
        "source": source,
        "nodes": nodes,
        "forked_from": step_pointer(history, parent) if parent and is_fork else None,
        "changes": changes,
    }


def _nodes_that_wrote(checkpoint: Checkpoint) -> Counter[str]:
    """How many tasks of each node finished on a checkpoint."""
    paths = {write.task: write.path for write in outputs(checkpoint)}
    # A task without a path is an update, and one below another task is a @task.
    return Counter(
        node_of(checkpoint, path)
        for task, path in paths.items()
        if task != NULL_TASK and path and (path.startswith(PULL_PATH) or PULL_PATH not in path)
    )


def _nodes_that_read(parent: Checkpoint | None, line: Line) -> Iterator[str]:
    """The nodes that have seen newer versions by a checkpoint's `line` than by its parent."""
    before = parent.state.graph.get("versions_seen", {}) if parent else {}
    for name, seen in line.graph.get("versions_seen", {}).items():
        if seen and seen != before.get(name) and (name == START or not name.startswith("__")):
            yield name
