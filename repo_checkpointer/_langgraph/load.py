"""Reading checkpoints for LangGraph. JSON is gathered under the thread's mutex, and decoded outside it."""

from __future__ import annotations

import asyncio
import marshal
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias, cast

from langgraph.checkpoint.base import Checkpoint as GraphCheckpoint
from langgraph.checkpoint.base import CheckpointMetadata, CheckpointTuple, DeltaChannelHistory

from .._codec.langchain import channel_types
from .._core.errors import ConflictError, MissingError, SchemaError
from .._core.json import Json, Record, tag_of
from .._store.attachments import Outdated
from .._store.log import NeedsFullLog
from .._store.rereading import read_and_finish, read_steadily, restart_if_behind
from .._threads.channels import LINEAGE, NULL_TASK, REDUCERS, RESUME, SENDS
from .._threads.edits import Edit
from .._threads.history import Checkpoint, History, values_of
from .._threads.lines import NewWrite
from .._threads.records import CheckpointRecord, TranscriptPointer
from .._threads.status import valueless_channels
from .._threads.thread import Thread
from .._threads.transcripts import entries_of, last_entry
from .compat import is_under_server, text_version
from .edit_check import blame_logged_edit, check_edit
from .handle import ThreadHandle
from .metadata import as_dict, decode_metadata, matches
from .nesting import note_start
from .resuming import start_run
from .runs import open_namespace

_MOST_ORIGINS = 16_384
_TASK_AND_VERSION = attrgetter("task", "state_version")

_Write: TypeAlias = tuple[str, str, Json]
"""A task, a channel and a value."""
_Seeds: TypeAlias = dict[str, tuple[Json, TranscriptPointer | None]]
"""By channel: the whole value that its writes build on."""


class Query(NamedTuple):
    """Which checkpoints `list` is to give."""

    metadata: Mapping[str, Any] | None
    before: str | None
    limit: int | None


class _Gathered(NamedTuple):
    """All of a checkpoint as JSON, in this program's version of the state."""

    ns: str
    record: CheckpointRecord
    values: dict[str, Json]
    graph: Record
    metadata: Json
    writes: list[_Write]
    edit: str | None
    """The digest of the hand edit that the values include."""


class _Origins:
    """The histories from which checkpoints with delta channels were handed out.

    LangGraph asks for those channels in a second call. A prune in between must not make them read as empty.
    """

    def __init__(self) -> None:
        self.by_checkpoint: dict[tuple[str, str | None], weakref.ref[History]] = {}
        self._kept: deque[History] = deque(maxlen=2)

    @classmethod
    def of(cls, thread: Thread) -> _Origins:
        found: _Origins = thread.kept_by.get(cls) or thread.kept_by.setdefault(cls, cls())
        return found

    def note(self, history: History, checkpoint: Checkpoint) -> None:
        self.by_checkpoint.pop((checkpoint.ns, checkpoint.id), None)
        self.by_checkpoint[checkpoint.ns, checkpoint.id] = weakref.ref(history)
        if len(self.by_checkpoint) > _MOST_ORIGINS:
            del self.by_checkpoint[next(iter(self.by_checkpoint))]
        if history not in self._kept:
            self._kept.append(history)


def get_checkpoint(
    handle: ThreadHandle, graph_loop: Any, loop: asyncio.AbstractEventLoop | None = None
) -> CheckpointTuple | None:
    """The checkpoint that a config names, or else the latest.

    A run starts here, on `loop` if it is async. `graph_loop` is then LangGraph's object for it, if that can be seen.
    """
    handle.direct_writer.refused.clear()
    found, decoded = _load(handle, lambda history: _gather(handle, history, _target(handle, history)))
    run = open_namespace(handle.configurable, handle.namespace, handle.encoding, loop)
    if run:
        run.threads.add(handle.thread)
        note_start(run, handle.namespace, found.graph if found else None, graph_loop)
        if not handle.ns:
            run.read_root(handle.namespace, found.record["id"] if found else None, found.edit if found else None)
        start = start_run(handle, run, found.record["id"] if found else None, graph_loop)
        if found and start.has_changed:
            checkpoint_id = found.record["id"]
            found, decoded = _load(handle, lambda history: _gather(handle, history, history.find("", checkpoint_id)))
        if decoded and start.hides_plain_answer:
            writes = [write for write in decoded.pending_writes or () if write[:2] != (NULL_TASK, RESUME)]
            decoded = decoded._replace(pending_writes=writes)
    if found is None or decoded is None:
        return None
    if run:
        if not handle.ns:
            handle.thread.run_started()
        # Guarded calls will count on this checkpoint, whose writer may have died before its sync.
        handle.settings.store.storage.sync_log(handle.thread.log.name)
        run.namespaces[handle.namespace].loaded(found.record["id"], decoded.pending_writes)
    return decoded


def fetch_checkpoint(handle: ThreadHandle, ns: str, checkpoint_id: str) -> CheckpointTuple | None:
    """One checkpoint of the thread, by a key that `matching_keys` gave. It may have been pruned since."""
    _, decoded = _load(handle, lambda history: _gather(handle, history, history.find(ns, checkpoint_id)))
    return decoded


def checkpoint_as_given(handle: ThreadHandle, history: History, checkpoint: Checkpoint) -> CheckpointTuple:
    """Under the thread's mutex: a checkpoint that the caller has made up from the history's lines, as a replay does."""
    found = _gather(handle, history, checkpoint)
    assert found
    return _decode(handle, found)


def read_ahead(handle: ThreadHandle, keys: Sequence[tuple[str, str]], size: int) -> deque[bytes]:
    """The checkpoints with these keys, packed for `unpack`, until they take `size` bytes. These never reach a file."""

    def gather(history: History) -> deque[bytes]:
        packed: deque[bytes] = deque()
        room = size
        for ns, checkpoint_id in keys:
            found = _gather(handle, history, history.find(ns, checkpoint_id))
            packed.append(_pack(found) if found else b"")
            room -= len(packed[-1])
            if room <= 0:
                break
        return packed

    return read_steadily(handle.thread.log, gather)


def _pack(found: _Gathered) -> bytes:
    """Unlike JSON, marshal keeps an object that stands in many places as one. It takes only exact built-in types."""
    try:
        return marshal.dumps(found._asdict())
    except ValueError:
        return b""  # This process saved it under a name that is an enum's member, say.


def unpack(handle: ThreadHandle, packed: bytes, ns: str, checkpoint_id: str) -> CheckpointTuple | None:
    """A checkpoint that `read_ahead` gave. One that it left empty is fetched."""
    if packed:
        # If a secret is missing, only the log as it is now can tell whether it was pruned.
        with suppress(Outdated), handle.thread.log.attachments.watching(lambda: True):
            return _decode(handle, _Gathered(**marshal.loads(packed)))
    return fetch_checkpoint(handle, ns, checkpoint_id)


def list_checkpoints(
    handle: ThreadHandle, query: Query, loop: asyncio.AbstractEventLoop | None
) -> Iterator[CheckpointTuple]:
    """A thread's matching checkpoints, newest first. No lock is held between two of them."""
    # Under time travel, a subgraph finds its checkpoint with list() instead of get_tuple().
    run = open_namespace(handle.configurable, handle.namespace, handle.encoding, loop) if handle.ns else None
    for ns, checkpoint_id in matching_keys(handle, query):
        found = fetch_checkpoint(handle, ns, checkpoint_id)
        if found is None:
            continue
        if run:
            run.namespaces[handle.namespace].loaded(checkpoint_id, found.pending_writes)
        yield found


def matching_keys(handle: ThreadHandle, query: Query) -> list[tuple[str, str]]:
    """The namespace and id of each matching checkpoint, newest first. The first few need only the log's end."""
    ns = handle.configurable.get("checkpoint_ns")
    names_one = handle.checkpoint_id and ns is not None

    def is_wanted(history: History, checkpoint: Checkpoint) -> bool:
        if handle.checkpoint_id not in (None, checkpoint.id):
            return False
        if not query.metadata:
            return True
        return matches(decode_metadata(handle.codec, history.metadata(checkpoint), handle.where), query.metadata)

    def find(history: History) -> list[tuple[str, str]]:
        keys = []
        for checkpoint in history.newest_first(ns, query.before):
            if is_wanted(history, checkpoint):
                keys.append((checkpoint.ns, checkpoint.id))
                if names_one or len(keys) == query.limit:
                    break
        return keys

    return [] if query.limit is not None and query.limit <= 0 else handle.thread.read(find)


def delta_history(handle: ThreadHandle, channels: Sequence[str]) -> dict[str, DeltaChannelHistory]:
    """For each delta channel of a checkpoint: its last whole value, and the writes since."""
    log = handle.thread.log

    def gather(history: History) -> tuple[list[_Write], _Seeds] | None:
        target = _target(handle, history) if channels else None
        return _gather_deltas(handle, history, target, channels) if target else None

    def decode(gathered: tuple[list[_Write], _Seeds] | None) -> dict[str, DeltaChannelHistory] | None:
        return _decode_deltas(handle, channels, *gathered) if gathered else None

    found = read_and_finish(log, gather, decode)
    if found is not None:
        return found
    origin = _Origins.of(handle.thread).by_checkpoint.get((handle.ns, handle.checkpoint_id))
    if origin is None or not channels:
        return _decode_deltas(handle, channels, [], {})
    # The checkpoint has gone since it was read. What is in memory may still be enough.
    history = origin()
    with suppress(NeedsFullLog, Outdated), log.attachments.watching(lambda: True):
        with log.mutex:
            gathered = gather(history) if history else None
        if gathered:
            return _decode_deltas(handle, channels, *gathered)
    raise ConflictError(
        f"The checkpoint {handle.checkpoint_id} was pruned or deleted while it was being read.",
        where=f"thread {handle.thread.id!r}",
        fix="Read the thread again.",
    )


def get_transcript(handle: ThreadHandle, ref: Any) -> Any:
    """The entries that a `_TranscriptRef` points at."""

    def gather(history: History) -> tuple[list[Json], int]:
        entries = entries_of(history, handle.ns, ref.transcript_id, ref.head, _target(handle, history))
        return entries, last_entry(history, handle.ns, ref.transcript_id)

    def decode(gathered: tuple[list[Json], int]) -> Any:
        stored, last = gathered
        types = channel_types()
        entries = [
            types.TranscriptEntry(seq, entry["id"], handle.decode("transcript", entry["value"]))
            for seq, entry in enumerate(stored, 1)
        ]
        return types.Transcript(ref.transcript_id, entries, last > ref.head)

    return read_and_finish(handle.thread.log, gather, decode)


def _load(
    handle: ThreadHandle, gather: Callable[[History], _Gathered | None]
) -> tuple[_Gathered | None, CheckpointTuple | None]:
    """A checkpoint as JSON and decoded, both from one version of the log."""
    return read_and_finish(handle.thread.log, gather, lambda found: (found, _decode(handle, found) if found else None))


def _target(handle: ThreadHandle, history: History) -> Checkpoint | None:
    return history.find(handle.ns, handle.checkpoint_id) if handle.checkpoint_id else history.latest(handle.ns)


def _gather(handle: ThreadHandle, history: History, checkpoint: Checkpoint | None) -> _Gathered | None:
    """A checkpoint's JSON. The latest root checkpoint comes with a hand edit that is not in the log yet."""
    ns = checkpoint.ns if checkpoint else handle.ns
    is_head = checkpoint is history.latest() and not ns
    # Also asked of a thread with no checkpoint, since a snapshot without its log is an error.
    edit = _pending_edit(handle, history) if is_head else None
    if checkpoint is None:
        return None
    if valueless_channels(checkpoint):
        _Origins.of(handle.thread).note(history, checkpoint)
    if edit:
        values, graph = edit.stored, edit.graph
    else:
        values, graph = values_of(history, checkpoint.state), checkpoint.state.graph
    values, graph = handle.upgraded(history, checkpoint, values, graph)
    with history.values.sharing({name for line in checkpoint.lines for name in line.artifacts}):
        writes = _gather_writes(handle, history, checkpoint)
    return _Gathered(
        ns=checkpoint.ns,
        record=checkpoint.record,
        values=values,
        graph=graph,
        metadata=history.metadata(checkpoint),
        writes=writes,
        edit=edit.digest if edit else checkpoint.state.edit_digest,
    )


def _pending_edit(handle: ThreadHandle, history: History) -> Edit | None:
    thread = handle.thread
    stamp = thread.snapshot.stamp
    edit = thread.pending_edit(history, partial(check_edit, handle))
    if edit is None and thread.snapshot.stamp != stamp:
        # Another process may just have moved an edit from the file to the log, and then neither look saw it.
        restart_if_behind(thread.log)
    return edit


def _gather_writes(
    handle: ThreadHandle, history: History, checkpoint: Checkpoint, channels: set[str] | None = None
) -> list[_Write]:
    """A checkpoint's pending writes in LangGraph's order: all, or those to some channels."""
    found: list[_Write] = []
    for (task, version), batch in groupby(checkpoint.sorted_writes(), _TASK_AND_VERSION):
        upgrade = handle.upgrade_from(version)
        if upgrade:
            # A migration step sees a task's writes together, and may rename their channels.
            writes = [NewWrite(write.position, write.channel, history.values.get(write.value)) for write in batch]
            for new in upgrade.writes(writes):
                if channels is None or new.channel in channels:
                    found.append((task, new.channel, new.json))
            continue
        for write in batch:
            if channels is None or write.channel in channels:
                found.append((task, write.channel, history.values.get(write.value)))
    return found


def _gather_deltas(
    handle: ThreadHandle, history: History, target: Checkpoint, channels: Sequence[str]
) -> tuple[list[_Write], _Seeds]:
    """The writes that delta channels need, newest first, and the seed of each channel that has one."""
    writes: list[_Write] = []
    seeds: _Seeds = {}
    # A seed may have another name in the log, so it is this loop that says which channels have met theirs.
    for ancestor, wanted in history.delta_ancestors(target, channels, seeded=lambda _: seeds):
        writes += reversed(_gather_writes(handle, history, ancestor, wanted))
        state = ancestor.state
        if handle.upgrade_from(state.state_version):
            values, _ = handle.upgraded(history, ancestor, values_of(history, state), state.graph)
        elif wanted.isdisjoint(state.values):
            continue
        else:
            values = {channel: history.values.get(state.values[channel]) for channel in wanted & state.values.keys()}
        pointers = ancestor.record.get("transcripts", {})
        seeds.update({channel: (values[channel], pointers.get(channel)) for channel in wanted & values.keys()})
    return writes, seeds


def _decode_deltas(
    handle: ThreadHandle, channels: Sequence[str], writes: list[_Write], seeds: _Seeds
) -> dict[str, DeltaChannelHistory]:
    result: dict[str, DeltaChannelHistory] = {channel: {"writes": []} for channel in channels}
    for task, channel, json in reversed(writes):
        result[channel]["writes"].append((task, channel, handle.decode(channel, json)))
    for channel, (json, pointer) in seeds.items():
        result[channel]["seed"] = _decode_value(handle, channel, json, pointer)
    return result


def _decode(handle: ThreadHandle, found: _Gathered) -> CheckpointTuple:
    record, codec, where = found.record, handle.codec, handle.where
    pointers = record.get("transcripts", {})
    graph = _decode_bookkeeping(handle, found.graph)
    try:
        values = {name: _decode_value(handle, name, json, pointers.get(name)) for name, json in found.values.items()}
    except (MissingError, SchemaError):
        if found.edit:
            handle.thread.read(lambda history: blame_logged_edit(handle, history, record["id"]))
        raise
    checkpoint = {**graph, "id": record["id"], "ts": record["at"], "channel_values": values}
    return CheckpointTuple(
        handle.config_of(found.ns, record["id"]),
        cast(GraphCheckpoint, checkpoint),
        cast(CheckpointMetadata, decode_metadata(codec, found.metadata, where)),
        handle.config_of(found.ns, record["parent"]) if "parent" in record else None,
        decode_writes(handle, found.writes),
    )


def decode_writes(handle: ThreadHandle, writes: list[_Write]) -> list[tuple[str, str, Any]]:
    """Pending writes. A task's Sends are decoded as one value, since they may share parts."""
    decode = partial(handle.codec.decode, where=handle.where)
    sends: dict[str, dict[int, Json]] = {}
    for i, (task, channel, json) in enumerate(writes):
        if channel == SENDS and tag_of(json) != "opaque":
            sends.setdefault(task, {})[i] = json
    decoded: dict[int, Any] = {}
    for own in sends.values():
        decoded.update(zip(own, decode(list(own.values()), path=("writes", SENDS)), strict=True))
    return [
        (task, channel, decoded[i] if i in decoded else decode(json, path=("writes", channel)))
        for i, (task, channel, json) in enumerate(writes)
    ]


def _decode_bookkeeping(handle: ThreadHandle, json: Record) -> dict[str, Any]:
    """The fields of a checkpoint that are LangGraph's own, with versions of the type that it will compare."""
    where = handle.where
    own = {key: value for key, value in json.items() if key not in (LINEAGE, REDUCERS)}
    graph = as_dict(handle.codec.decode(own, where, ("graph",)), where, "graph")
    seen = as_dict(graph.get("versions_seen", {}), where, "versions_seen")
    for versions in (graph.get("channel_versions", {}), *seen.values()):
        as_dict(versions, where, "record of versions")
        if is_under_server():
            versions.update({channel: text_version(n) for channel, n in versions.items() if type(n) is int})
    return graph


def _decode_value(handle: ThreadHandle, channel: str, json: Json, pointer: TranscriptPointer | None) -> Any:
    if pointer:
        return channel_types().TranscriptRef(pointer["id"], pointer["head"])
    return handle.decode(channel, json)
