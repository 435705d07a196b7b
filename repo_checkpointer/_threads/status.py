"""Where a thread stands, worked out without its graph."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from .._core.errors import CorruptionError
from .._core.json import TAG, Json, Record, tag_of
from .channels import CONTROL_WRITES, ERROR, INTERRUPT, NULL_TASK, PULL_PATH, PUSH_PATH, is_state
from .history import Checkpoint, History, Write

PRIVATE_VALUE = {TAG: "private"}

STATUSES = ("done", "pending", "interrupted", "failed", "in_doubt")


class ThreadStatus(NamedTuple):
    status: str
    next: list[str]
    interrupts: list[Record]
    error: Record | None


class DeltaHistory(NamedTuple):
    """What a delta channel's reducer needs: the checkpoint with its last full value, and the writes since."""

    seed: Checkpoint | None
    writes: list[Write]


def has_triggers(checkpoint: Checkpoint) -> bool:
    return "next" in checkpoint.record or "sends" in checkpoint.record


def metadata_field(history: History, checkpoint: Checkpoint, name: str) -> Json:
    metadata = history.metadata(checkpoint)
    if tag_of(metadata) == "dict" and type(pairs := metadata.get("items")) is list:
        return next((pair[-1] for pair in pairs if type(pair) is list and pair[:1] == [name]), None)
    return metadata.get(name) if type(metadata) is dict else None


def step_of(history: History, checkpoint: Checkpoint) -> int | None:
    step = metadata_field(history, checkpoint, "step")
    return step if type(step) is int else None


def node_of(checkpoint: Checkpoint, task_path: str) -> str:
    if task_path.startswith(PULL_PATH):
        return task_path.removeprefix(PULL_PATH)
    index, sends = _send_index(task_path), checkpoint.record.get("sends", ())
    if index is not None and index < len(sends):
        return str(sends[index])
    return "task" if task_path else "input"


def outputs(checkpoint: Checkpoint) -> list[Write]:
    return [write for write in checkpoint.sorted_writes() if write.channel not in CONTROL_WRITES]


def open_sends(checkpoint: Checkpoint) -> list[int]:
    """The places of the Sends whose task has no output."""
    done = {_send_index(write.path) for write in outputs(checkpoint)}
    return [i for i in range(len(checkpoint.record.get("sends", ()))) if i not in done]


def status_of(history: History, checkpoint: Checkpoint) -> ThreadStatus:
    def shown(write: Write) -> Json:
        return PRIVATE_VALUE if write.value.private else history.values.get(write.value)

    finished = {write.task: write.path for write in outputs(checkpoint)}
    newest: dict[str, tuple[Write, ...]] = {}
    refusal = None
    for line in checkpoint.lines:
        if line.record["kind"] == "void":
            refusal = line.record
            newest.update(dict.fromkeys(refusal["tasks"], ()))
        elif line.record["kind"] == "writes" and line.writes and line.record["task"] != NULL_TASK:
            newest[line.record["task"]], refusal = line.writes, None

    interrupts: dict[str, Record] = {}
    errors = [{"node": "state_schema", "message": history.literal(refusal, "error")}] if refusal else []
    for write in sorted((write for batch in newest.values() for write in batch), key=lambda w: w[:3]):
        node = node_of(checkpoint, write.path)
        if write.channel == ERROR:
            errors.append({"node": node, "message": shown(write)})
        elif write.channel == INTERRUPT and write.task not in finished:
            for question in _questions(shown(write)):
                # A @task's question is raised again by its entrypoint.
                interrupts.setdefault(question.get("id", f"{len(interrupts)}"), {"node": node, **question})
    # When one task fails its siblings are cancelled, which explains nothing.
    errors.sort(key=lambda error: str(error["message"]).startswith("CancelledError"))

    done = {path.removeprefix(PULL_PATH) for path in finished.values()}
    nodes = [checkpoint.record["sends"][i] for i in open_sends(checkpoint)]
    nodes += [node for node in checkpoint.record.get("next", ()) if node not in done]
    status = "failed" if errors else "interrupted" if interrupts else "pending" if has_triggers(checkpoint) else "done"
    return ThreadStatus(status, nodes, list(interrupts.values()), errors[0] if errors else None)


def open_subgraphs(history: History, checkpoint: Checkpoint) -> list[Checkpoint]:
    """The latest checkpoint of each subgraph that a root checkpoint's unfinished tasks have started."""
    finished = {write.task for write in outputs(checkpoint)}
    return [
        inner
        for inner in subgraphs(history, checkpoint)
        if (task := inner.ns.partition("|")[0].rpartition(":")[2]) not in finished
        # A subgraph with its own memory has no task id in its namespace.
        and (":" in inner.ns.partition("|")[0] or task in status_of(history, checkpoint).next)
    ]


def subgraphs(history: History, checkpoint: Checkpoint) -> list[Checkpoint]:
    return [
        inner[-1]
        for ns, inner in history.namespaces.items()
        if ns
        and type(parents := metadata_field(history, inner[-1], "parents")) is dict
        and parents.get("") == checkpoint.id
    ]


def delta_histories(history: History, checkpoint: Checkpoint, channels: Iterable[str]) -> dict[str, DeltaHistory]:
    """Walks the ancestors once for all the channels."""
    newest_first: dict[str, list[Write]] = {channel: [] for channel in channels}
    seeds: dict[str, Checkpoint] = {}
    for ancestor, wanted in history.delta_ancestors(checkpoint, newest_first):
        for write in reversed(ancestor.sorted_writes()):
            if write.channel in wanted:
                newest_first[write.channel].append(write)
        seeds.update(dict.fromkeys(wanted & ancestor.state.values.keys(), ancestor))
    return {channel: DeltaHistory(seeds.get(channel), writes[::-1]) for channel, writes in newest_first.items()}


def transcript_in(history: History, checkpoint: Checkpoint, channel: str) -> list[Record]:
    """The entries of a channel that the checkpoint names as a transcript."""
    entries = history.values.get(checkpoint.state.values[channel])
    if type(entries) is list and all(type(entry) is dict and "id" in entry and "value" in entry for entry in entries):
        return entries
    raise CorruptionError(
        f"{history.attachments.place(checkpoint.state.number)}: the transcript {channel!r} is not a list of entries. "
        "Restore the file from git."
    )


def valueless_channels(checkpoint: Checkpoint) -> list[str]:
    """State channels with a version and no value: delta channels, and those that last one step."""
    versions = checkpoint.state.graph.get("channel_versions", ())
    return [channel for channel in versions if channel not in checkpoint.state.values and is_state(channel)]


def _send_index(task_path: str) -> int | None:
    index, *rest = task_path.removeprefix(PUSH_PATH).split(", ")
    is_send = task_path.startswith(PUSH_PATH) and len(rest) <= 1 and index.isdecimal() and len(index) < 20
    return int(index) if is_send else None


def _questions(stored: Json) -> list[Record]:
    items = stored.get("items") if tag_of(stored) == "tuple" else stored
    return [
        {"id": item["id"], "value": item.get("value")}
        if tag_of(item) == "interrupt" and type(item.get("id")) is str
        else {"value": item}
        for item in (items if type(items) is list else [stored])
    ]
