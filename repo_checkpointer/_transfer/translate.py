"""Putting a checkpoint in another saver's terms: its channel versions, its transcripts and its pending writes.

Our channel versions are integers, which two forks share and a hand edit leaves alone. The official savers make text,
a padded number and a suffix, and some keep one value for each channel and version. The two cannot be compared.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple
from uuid import NAMESPACE_OID, uuid5

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, Checkpoint, CheckpointTuple

from .._codec.langchain import channel_types
from .._core.errors import UsageError, command
from .._core.json import digest, dumps_sorted
from .._langgraph.compat import task_id
from .._langgraph.triggers import triggers
from .._threads.channels import BRANCH, CONTROL_WRITES, JOIN, NULL_TASK, PULL, PULL_PATH, PUSH, PUSH_PATH, RESUME, START
from .._threads.routing import has_node_channels
from .adapters import SaverAdapter, WriteSlot
from .serializer import value_digest

_SUFFIX_DIGITS = 16
_UUID_DIGITS = 32


class TextVersions(NamedTuple):
    """A checkpoint's versions in a target that spells them as text, and a digest of each value, by channel."""

    versions: Mapping[str, Any]
    digests: Mapping[str, str]

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> TextVersions:
        return cls(checkpoint["channel_versions"], _digests(checkpoint))


NO_VERSIONS = TextVersions({}, {})


def with_number_versions(checkpoint: Checkpoint) -> Checkpoint:
    return _respelled(checkpoint, lambda number: number)


def with_text_versions(checkpoint: Checkpoint, parent: TextVersions, width: int) -> tuple[Checkpoint, TextVersions]:
    """A checkpoint with its versions as text, whose numbers are padded to `width`.

    A number keeps the parent's text as long as it stands for the same values, so those are stored once.
    Equal numbers get equal text: LangGraph tells from a tie that two nodes ran in one step.
    """
    digests = _digests(checkpoint)
    # For each number, the parent's text for each of its channels, or `None` for one that has changed.
    inherited: dict[int, set[str | None]] = {}
    for channel, version in checkpoint["channel_versions"].items():
        number = int(_number_of(version))
        before = parent.versions.get(channel)
        is_same = (
            type(before) is str and _number_of(before) == number and parent.digests.get(channel) == digests.get(channel)
        )
        inherited.setdefault(number, set()).add(before if is_same else None)
    suffix = int(digest(dumps_sorted([checkpoint["id"], digests])), 16) % 10**_SUFFIX_DIGITS

    def spell(version: Any) -> str:
        number = int(version)
        plain = f"{number:0{width}}.0"
        if number not in inherited:
            return plain  # A node saw this version, but no channel is at it any more.
        text, *others = inherited[number]
        return text if text and not others else f"{plain}.{suffix:0{_SUFFIX_DIGITS}}"

    respelled = _respelled(checkpoint, spell)
    return respelled, TextVersions(respelled["channel_versions"], digests)


def _number_of(version: Any) -> Any:
    if not isinstance(version, str):
        return version
    number = version.partition(".")[0]
    if not number.isdecimal():
        raise UsageError(
            f"the channel version {version!r} does not start with a number, so it cannot be converted.",
            where=f"channel version {version!r}",
            fix="Finish the thread on the saver that wrote it.",
        )
    return int(number)


def _digests(checkpoint: Checkpoint) -> dict[str, str]:
    return {channel: value_digest(value) for channel, value in checkpoint["channel_values"].items()}


def _respelled(checkpoint: Checkpoint, spell: Callable[[Any], Any]) -> Checkpoint:
    """A checkpoint with each of its versions replaced by what `spell` makes of that version's number."""

    def respell(versions: Mapping[str, Any]) -> dict[str, Any]:
        return {channel: spell(_number_of(version)) for channel, version in versions.items()}

    return {
        **checkpoint,
        "channel_versions": respell(checkpoint["channel_versions"]),
        "versions_seen": {node: respell(seen) for node, seen in checkpoint["versions_seen"].items()},
    }


class PointerPair(NamedTuple):
    """One checkpoint's pointers to a transcript in the source, and to its copy in the target."""

    source: Any
    target: Any


def transcript_pointers(saved: CheckpointTuple | None) -> dict[str, Any]:
    """By channel. For a transcript, a checkpoint holds only a pointer, and the saver keeps the entries beside it."""
    values = saved.checkpoint["channel_values"] if saved else {}
    return {channel: value for channel, value in values.items() if type(value) is channel_types().TranscriptRef}


def check_transcripts_fit(saved: CheckpointTuple, target: SaverAdapter) -> None:
    """Refuse a checkpoint with a transcript, if the target cannot store one."""
    pointers = transcript_pointers(saved)
    if pointers and not target.has_transcripts:
        where = f"channel {min(pointers)!r}"
        raise UsageError(
            f"its {where} is a TranscriptChannel, which {type(target.saver).__name__} cannot store.",
            where=where,
            fix=f"To take the thread to a database, use: {command('move')}",
        )


def transcript_writes(
    source: SaverAdapter,
    target: SaverAdapter,
    saved: CheckpointTuple,
    parent: RunnableConfig,
    parent_pointers: Mapping[str, PointerPair],
) -> dict[str, Any]:
    """What to put in the target for each of a checkpoint's transcripts.

    A transcript that does not simply go on from the parent's is put whole, under an id of its own.
    """

    def goes_on(pointer: Any, before: PointerPair) -> bool:
        head = before.target.head
        if before.source.transcript_id != pointer.transcript_id or before.source.head != head or head > pointer.head:
            return False
        if head == pointer.head:
            return True
        return not target.saver.get_transcript(config=parent, ref=before.target).has_later_entries

    check_transcripts_fit(saved, target)
    new_write = channel_types().TranscriptWrite
    writes = {}
    for channel, pointer in transcript_pointers(saved).items():
        entries = source.saver.get_transcript(config=saved.config, ref=pointer).entries
        before = parent_pointers.get(channel)
        if before and goes_on(pointer, before):
            start = before.target.head
            writes[channel] = new_write(before.target.transcript_id, start, pointer.head, entries[start:])
        else:
            new_id = str(uuid5(NAMESPACE_OID, f"{saved.checkpoint['id']}:{channel}"))
            writes[channel] = new_write(new_id, 0, pointer.head, entries)
    return writes


ChannelWrite = tuple[str, Any]
"""A channel and a value, as `put_writes` takes them."""


class TaskWrites(NamedTuple):
    """One task's pending writes."""

    special: dict[str, Any]
    """Its error, interrupt and the like. These are by channel, since a later write there replaces an earlier one."""
    regular: list[ChannelWrite]


NO_WRITES = TaskWrites({}, [])


def writes_by_task(saved: CheckpointTuple) -> dict[str, TaskWrites]:
    """A checkpoint's pending writes, with the tasks in the saver's order."""
    tasks: dict[str, TaskWrites] = {}
    for task, channel, value in saved.pending_writes or ():
        writes = tasks.setdefault(task, TaskWrites({}, []))
        if channel in WRITES_IDX_MAP:
            writes.special[channel] = value
        else:
            writes.regular.append((channel, value))
    return tasks


def task_paths(saved: CheckpointTuple, tasks: Sequence[str], slots: Sequence[WriteSlot]) -> dict[str, str]:
    """A path for each task, under which any saver gives the tasks back in this order.

    The true paths are best, even if some must be recovered. Numbers are made up only if the source stored none.
    """
    stored = {slot.task: slot.path for slot in sorted(slots) if slot.path}
    lacks_some = any(task not in stored and task != NULL_TASK for task in tasks)
    recovered = _recovered_paths(saved) if lacks_some else {}
    for known in (recovered | stored, stored):
        paths = {task: known.get(task, "") for task in tasks}
        if sorted(tasks, key=lambda task: (paths[task], task)) == list(tasks):
            return paths
    if stored:
        return stored | {task: "" for task in tasks if task not in stored and task != NULL_TASK}
    return {task: f"{i:010}" for i, task in enumerate(tasks)}


def _recovered_paths(saved: CheckpointTuple) -> dict[str, str]:
    """Paths by task id. An id is a hash of the task's node and step, so trying the nodes that were due finds them."""
    checkpoint = saved.checkpoint
    step = saved.metadata.get("step")
    if type(step) is not int or not _is_uuid(checkpoint["id"]):
        return {}
    ns = saved.config["configurable"].get("checkpoint_ns", "")
    due = triggers(checkpoint)
    paths = {}
    tasks = writes_by_task(saved).keys() - {NULL_TASK}
    if has_node_channels(checkpoint) and len(tasks) == len(due.next) == 1 and not due.sends:
        # Old releases hashed other things, and each in its own way. But a lone task is that of the lone node.
        return {tasks.pop(): PULL_PATH + due.next[0]}
    for node in due.next:
        joins = [c for c in checkpoint["channel_versions"] if c.startswith(JOIN) and c.endswith(f":{node}")]
        channels = [START] if node == START else sorted([BRANCH + node, *joins])
        paths[task_id(checkpoint, ns, step + 1, node, PULL, *channels)] = PULL_PATH + node
    for i, node in enumerate(due.sends):
        paths[task_id(checkpoint, ns, step + 1, node, PUSH, str(i))] = f"{PUSH_PATH}{i:010}, {False:010}"
    return paths


def _is_uuid(text: str) -> bool:
    digits = text.replace("-", "")
    return len(digits) == _UUID_DIGITS and not digits.strip("0123456789abcdef")


def write_batches(task: TaskWrites, indexes: Sequence[int]) -> list[list[ChannelWrite]]:
    """Calls of `put_writes` that store each regular write under its index, and end with how the task ended.

    An index is a position in a call. Special writes take up positions but have indexes of their own, so one of them
    fills each gap.
    """
    special = list(task.special.items())
    filler = min(special, key=lambda write: write[0] != RESUME, default=None)
    regular: list[ChannelWrite] = []
    for i, write in enumerate(task.regular):
        if filler and len(indexes) == len(task.regular):
            regular += [filler] * (indexes[i] - len(regular))
        regular.append(write)
    has_output = any(channel not in CONTROL_WRITES for channel, _ in task.regular)
    batches = (special, regular) if has_output else (regular, special)
    return [batch for batch in batches if batch]
