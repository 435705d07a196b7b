"""Questions about one checkpoint that need no graph: where the run stands, and what its channels are rebuilt from."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from .._core.errors import CorruptionError
from .._core.json import TAG, Json, Record, tag_of
from .._core.tags import pairs_of, plain
from .answers import Dialogue, has_dialogue, questions_in, shown_value
from .channels import CONTROL_WRITES, ERROR, INTERRUPT, NULL_TASK, OLD_SENDS, PULL_PATH, PUSH_PATH, is_state
from .history import Checkpoint, History, Line, Write
from .records import CancelRecord, VoidRecord
from .routing import UNKNOWN_NODE, due_nodes, is_old_layout, is_understood

STATUSES = ("done", "pending", "interrupted", "failed", "cancelled", "in_doubt")
"""`status_of` gives all but the last, which only the ledger knows of."""

_MOST_INDEX_DIGITS = 19


class ThreadStatus(NamedTuple):
    """Where a run stands at a checkpoint, as the snapshot shows it."""

    status: str
    next: list[str]
    """The nodes that run when the thread resumes. It is `["?"]` if the checkpoint does not say whether any do."""
    interrupts: list[Record]
    """The questions that wait for an answer, each with its `node`, its `value` and usually an `id`."""
    error: Record | None
    """The `node` that failed, and its `message`."""


class DeltaHistory(NamedTuple):
    """What a delta channel's reducer needs: the checkpoint with its last full value, and the writes since."""

    seed: Checkpoint | None
    writes: list[Write]


# Metadata.


def metadata_field(history: History, checkpoint: Checkpoint, name: str) -> Json:
    """One field of a checkpoint's metadata as it is stored, or `None`."""
    metadata = history.metadata(checkpoint) if "artifacts" in checkpoint.record else checkpoint.record["metadata"]
    if type(metadata) is not dict:
        return None
    pairs = pairs_of(metadata) if TAG in metadata else None
    if pairs is None:
        return metadata.get(name)
    return next((item for key, item in pairs if key == name), None)


def step_of(history: History, checkpoint: Checkpoint) -> int | None:
    step = metadata_field(history, checkpoint, "step")
    return step if type(step) is int else None


def updated_at(history: History) -> str | None:
    """When a thread was last saved to, or `None` if it has no checkpoint."""
    head = history.latest()
    if head is None:
        return None
    last = history.lines[-1].record
    return head.record["at"] if last["kind"] == "thread" else last["at"]


# Tasks.


def has_triggers(checkpoint: Checkpoint) -> bool:
    """Whether any node is to run after a checkpoint."""
    return "next" in checkpoint.record or "sends" in checkpoint.record


def outputs(checkpoint: Checkpoint) -> list[Write]:
    """The writes of the tasks that have finished, without errors, questions and answers."""
    return [write for write in checkpoint.sorted_writes() if write.channel not in CONTROL_WRITES]


def open_sends(checkpoint: Checkpoint) -> list[int]:
    """The indexes of the Sends whose task has no output."""
    done = {_send_index(write.path) for write in outputs(checkpoint)}
    return [index for index in range(len(checkpoint.record.get("sends", ()))) if index not in done]


def node_of(checkpoint: Checkpoint, task_path: str) -> str:
    """The name of the node that a task ran. A `@task` is just "task", and the caller's own writes are "input"."""
    if task_path.startswith(PULL_PATH):
        return task_path.removeprefix(PULL_PATH)
    index = _send_index(task_path)
    sends = checkpoint.record.get("sends", ())
    if index is not None and index < len(sends):
        return str(sends[index])
    return "task" if task_path else "input"


def _send_index(task_path: str) -> int | None:
    """The index of the Send that started a task, if one did. The path of a `@task` has more parts."""
    if not task_path.startswith(PUSH_PATH):
        return None
    index, *rest = task_path.removeprefix(PUSH_PATH).split(", ")
    is_send = len(rest) <= 1 and index.isdecimal() and len(index) <= _MOST_INDEX_DIGITS
    return int(index) if is_send else None


# The status.


def status_of(history: History, checkpoint: Checkpoint) -> ThreadStatus:
    """Whether the run is done at a checkpoint, can go on, asks or has failed, going by each task's last attempt."""
    if history.cancels and cancellation_of(history, checkpoint):
        return ThreadStatus("cancelled", [], [], None)
    finished = {write.task: write.path for write in outputs(checkpoint)}
    writes, refusal, rejecting = _last_attempts(checkpoint)
    error = _first_error(history, checkpoint, [write for write in writes if write.task not in rejecting], refusal)
    asked = [write for write in writes if write.channel == INTERRUPT and write.task not in finished]
    interrupts = _interrupts(history, checkpoint, asked, dialogue_of(history, checkpoint)) if asked else []

    finished_nodes = {path.removeprefix(PULL_PATH) for path in finished.values()}
    nodes = [checkpoint.record["sends"][index] for index in open_sends(checkpoint)]
    due = checkpoint.record.get("next", []) + _unrecorded_triggers(history, checkpoint)
    nodes += [node for node in due if node not in finished_nodes]

    if error:
        status = "failed"
    elif interrupts:
        status = "interrupted"
        error = _first_error(history, checkpoint, writes, None)  # Why an answer was rejected.
    elif due or has_triggers(checkpoint):
        status = "pending"
    else:
        status = "done"
    return ThreadStatus(status, nodes, interrupts, error)


def cancellation_of(history: History, checkpoint: Checkpoint) -> CancelRecord | None:
    """The line that cancelled the run at a root checkpoint, if it has steps left."""
    for line in checkpoint.lines:
        if line.record["kind"] == "cancel" and (has_triggers(checkpoint) or _unrecorded_triggers(history, checkpoint)):
            return line.record
    return None


def _unrecorded_triggers(history: History, checkpoint: Checkpoint) -> list[str]:
    """The nodes that may run next though the checkpoint's line does not name them. Unknown is never read as done."""
    graph, values = checkpoint.state.graph, checkpoint.state.values
    nodes = []
    if is_old_layout(graph):
        # Format 1 knew only today's routing when it imported such a checkpoint.
        routing = dict.fromkeys(values)
        for channel, value in values.items():
            if not is_state(channel) and not value.private:
                routing[channel] = plain(history.values.get(value))
        nodes = [node for node in due_nodes(graph, routing) if node not in checkpoint.record.get("next", ())]
        sends = graph.get(OLD_SENDS)
        for send in sends if type(sends) is list else ():
            nodes.append(str(send.get("node")) if tag_of(send) == "send" else UNKNOWN_NODE)
    if nodes or has_triggers(checkpoint):
        return nodes
    # An input is there to be read, whatever its channel is called.
    is_input = metadata_field(history, checkpoint, "source") == "input" and bool(graph.get("versions_seen"))
    return [] if is_understood(graph, values) and not is_input else [UNKNOWN_NODE]


def error_on(history: History, checkpoint: Checkpoint, line: Line) -> Record | None:
    """The `node` and the `message` of the error that one line records, if it does."""
    refusal = line.record if line.record["kind"] == "void" else None
    return _first_error(history, checkpoint, [write for write in line.writes if write.task != NULL_TASK], refusal)


def _last_attempts(checkpoint: Checkpoint) -> tuple[list[Write], VoidRecord | None, set[str]]:
    """The errors and questions on each task's newest line, and the schema's refusal if no task has written since.

    Last, the tasks that rejected an answer. Each of them still has the question that it asked before.
    """
    by_task: dict[str, tuple[Write, ...]] = {}
    asked: dict[str, Write] = {}
    rejecting: set[str] = set()
    refusal = None
    for line in checkpoint.lines:
        if line.record["kind"] == "void":
            refusal = line.record
            by_task.update(dict.fromkeys(refusal["tasks"], ()))
        elif line.record["kind"] == "writes" and line.writes and line.record["task"] != NULL_TASK:
            task = line.record["task"]
            refusal = None
            by_task[task] = line.writes
            asked.update((task, write) for write in line.writes if write.channel == INTERRUPT)
            rejecting.discard(task)
            if "rejected" in line.record and task in asked:
                by_task[task] += (asked[task],)
                rejecting.add(task)
    found = [write for writes in by_task.values() for write in writes if write.channel in (ERROR, INTERRUPT)]
    return sorted(found, key=lambda write: (write.path, write.task, write.position)), refusal, rejecting


def _first_error(
    history: History, checkpoint: Checkpoint, writes: list[Write], refusal: VoidRecord | None
) -> Record | None:
    errors = [{"node": "state_schema", "message": history.literal(refusal, "error")}] if refusal else []
    for write in writes:
        if write.channel == ERROR:
            errors.append({"node": node_of(checkpoint, write.path), "message": shown_value(history, write)})
    # When one task fails its siblings are cancelled, which explains nothing.
    errors.sort(key=lambda error: str(error["message"]).startswith("CancelledError"))
    return errors[0] if errors else None


def _interrupts(history: History, checkpoint: Checkpoint, writes: list[Write], dialogue: Dialogue) -> list[Record]:
    by_id: dict[str, Record] = {}
    for write in writes:
        node = node_of(checkpoint, write.path)
        stored = shown_value(history, write)
        is_hidden = tag_of(stored) in ("opaque", "private")
        hidden_ids = " ".join(dialogue.asked_by(checkpoint, write.task)) if is_hidden else ""
        for question in questions_in(stored):
            if dialogue.is_open(checkpoint, write.task, question.get("id")):
                # A @task's question is raised again by its entrypoint.
                by_id.setdefault(question.get("id") or hidden_ids or str(len(by_id)), {"node": node, **question})
    return list(by_id.values())


# Questions and answers.


def dialogue_of(history: History, checkpoint: Checkpoint) -> Dialogue:
    """The dialogue of the root graph's step that a checkpoint is in."""
    root = history.find("", root_id(history, checkpoint) or "") or checkpoint
    if not has_dialogue(root):
        return Dialogue(history, root, [] if root is checkpoint else [checkpoint])
    return Dialogue(history, root, inner_checkpoints(history).get(root.id, ()))


def root_id(history: History, checkpoint: Checkpoint) -> str | None:
    """The id of the root checkpoint that a subgraph's checkpoint ran under, or else its own."""
    parents = metadata_field(history, checkpoint, "parents") if checkpoint.ns else None
    if type(parents) is not dict:
        return checkpoint.id
    root = parents.get("")
    return root if type(root) is str else None


def inner_checkpoints(history: History) -> dict[str | None, list[Checkpoint]]:
    """By the id of a root checkpoint: those that subgraphs saved under it, as far as they are in memory."""
    found: dict[str | None, list[Checkpoint]] = {}
    for ns, checkpoints in history.namespaces.items():
        for checkpoint in checkpoints if ns else ():
            found.setdefault(root_id(history, checkpoint), []).append(checkpoint)
    return found


# Subgraphs.


def subgraphs(history: History, checkpoint: Checkpoint) -> list[Checkpoint]:
    """The latest checkpoint of each subgraph that last ran under a root checkpoint."""
    found = []
    for ns, checkpoints in history.namespaces.items():
        parents = metadata_field(history, checkpoints[-1], "parents") if ns else None
        if type(parents) is dict and parents.get("") == checkpoint.id:
            found.append(checkpoints[-1])
    return found


def open_subgraphs(history: History, checkpoint: Checkpoint) -> list[Checkpoint]:
    """Those `subgraphs` whose task has not finished."""
    finished = {write.task for write in outputs(checkpoint)}
    found = []
    for inner in subgraphs(history, checkpoint):
        # A namespace begins with `node:task id`, or for a subgraph with its own memory with the node alone.
        _, has_task_id, task_or_node = inner.ns.partition("|")[0].rpartition(":")
        if task_or_node not in finished and (has_task_id or task_or_node in status_of(history, checkpoint).next):
            found.append(inner)
    return found


# Channels whose value is not simply on the checkpoint's line.


def valueless_channels(checkpoint: Checkpoint) -> list[str]:
    """State channels with a version and no value: delta channels, and those that last one step."""
    return [name for name in checkpoint.versions if name not in checkpoint.state.values and is_state(name)]


def delta_histories(history: History, checkpoint: Checkpoint, channels: Iterable[str]) -> dict[str, DeltaHistory]:
    """What each of these delta channels is rebuilt from. It walks the ancestors once for all of them."""
    newest_first: dict[str, list[Write]] = {channel: [] for channel in channels}
    seeds: dict[str, Checkpoint] = {}
    for ancestor, wanted in history.delta_ancestors(checkpoint, newest_first):
        for write in reversed(ancestor.sorted_writes()):
            if write.channel in wanted:
                newest_first[write.channel].append(write)
        for channel in wanted.intersection(ancestor.state.values):
            seeds[channel] = ancestor
    return {channel: DeltaHistory(seeds.get(channel), writes[::-1]) for channel, writes in newest_first.items()}


def transcript_in(history: History, checkpoint: Checkpoint, channel: str) -> list[Record]:
    """The entries of a channel that the checkpoint names as a transcript."""
    entries = history.values.get(checkpoint.state.values[channel])
    if type(entries) is list and all(type(entry) is dict and "id" in entry and "value" in entry for entry in entries):
        return entries
    raise CorruptionError(
        f"the transcript {channel!r} is not a list of entries.",
        where=history.attachments.place(checkpoint.state.number),
        fix="Restore the file from git.",
    )
