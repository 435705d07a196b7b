"""Saving a checkpoint or a task's writes: encode it to a frozen record, then append that to its thread.

Encoding is done on the caller's thread, with no lock and no I/O, since nodes may change the values while a save waits.
"""

from __future__ import annotations

from collections.abc import Awaitable, Iterable, Sequence
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, ChannelVersions, Checkpoint, CheckpointMetadata
from msgspec import Struct

from .._codec import Total
from .._codec.langchain import channel_types
from .._core.errors import ConflictError, EncodingError, SchemaError, UsageError
from .._core.json import Json, Path, Record, now, untagged_copy
from .._core.schema import SchemaFault
from .._threads.channels import CONTROL_WRITES, ERROR, HANDLED_ERROR, RESUME, RETURN, SENDS, is_state
from .._threads.lineage import Arrival, Branching
from .._threads.lines import NewWrite, holds_key
from .._threads.save import NewCheckpoint, NewWrites, Refusal, Writer
from .._threads.transcripts import TranscriptConflict, TranscriptWrite, require_rule
from .compat import Update, update_in_progress
from .edit_check import check_edit
from .handle import ThreadHandle
from .metadata import encode_metadata
from .nesting import note_new_input
from .run_answers import answers_as_given, answers_of, with_answer_notes
from .run_facts import failure_note
from .triggers import triggers

_NAMES_AND_VERSIONS = frozenset({"v", "channel_versions", "versions_seen", "updated_channels"})


class EncodedCheckpoint(Struct, frozen=True):
    """A checkpoint that is ready to be saved, with what the user's `state_schema` needs to check it."""

    record: NewCheckpoint
    state: dict[str, Json] | None
    """The state without the user's serializer, or `None` if there is nothing to check."""
    is_done: bool


def encode_checkpoint(
    handle: ThreadHandle,
    config: RunnableConfig,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
    new_versions: ChannelVersions,
) -> EncodedCheckpoint:
    """Turn the arguments of `put` into JSON that no node can change any more. Secrets become references here."""
    settings, codec, where, ns = handle.settings, handle.codec, handle.where, handle.ns
    schema = None if ns else settings.load_state_schema()
    source, step = metadata.get("source"), metadata.get("step")
    values: dict[str, Json] = {}
    transcripts: dict[str, TranscriptWrite] = {}
    # The checkpoint of an input does not have that input among its values yet.
    state: dict[str, Json] | None = {} if schema and source not in ("input", None) else None
    total = Total()
    types = channel_types()
    answers = answers_of(handle.run, handle.namespace)
    if answers and source == "input" and not ns:
        answers.last = None
    try:
        given = list(checkpoint["channel_values"].items())
        for channel, value in given:
            path = ("values", channel)
            if type(value) in (types.TranscriptRef, types.TranscriptWrite):
                transcripts[channel] = _encode_transcript(handle, value, path, total, channel in new_versions)
                continue
            values[channel] = codec.encode(value, where, path, total)
            if state is not None and is_state(channel):
                state[channel] = codec.encode_clear(value, where, path) if codec.serde else values[channel]
        private = settings.encoding.private
        if private and codec.serde:
            private = _with_opaque_private(handle, [item for item in given if item[0] in values])
        next_nodes, sends = triggers(checkpoint)
        update = update_in_progress() if source in ("input", "update", "fork") else None
        record = NewCheckpoint(
            ns=ns,
            id=checkpoint["id"],
            parent=handle.checkpoint_id,
            at=checkpoint["ts"],
            graph=_encode_bookkeeping(handle, checkpoint),
            metadata=encode_metadata(codec, config, metadata, where),
            next=next_nodes,
            sends=sends,
            state_version=settings.migrations.version,
            values=values,
            private=private,
            transcripts=transcripts,
            schema=schema.kept if schema else None,
            arrival=Arrival(
                ns=ns,
                id=checkpoint["id"],
                parent=handle.checkpoint_id,
                source=source,
                step=step if type(step) is int else 0,
                next=next_nodes,
                sends=sends,
                payloads=values.get(SENDS),
                branching=_branching(handle, source, update) if source in ("fork", "update") else None,
                is_from_run=answers is not None,
                approval=answers.last if answers else None,
            ),
            size=total.size,
            is_update=update is not None and source != "fork",
            reducers=update.reducers if update else handle.writer.reducers.get(ns),
        )
    except BaseException as error:
        _report_failure(handle, error)
        raise
    return EncodedCheckpoint(record, state, is_done=source == "loop" and not next_nodes and not sends)


def _encode_bookkeeping(handle: ThreadHandle, checkpoint: Checkpoint) -> Record:
    """LangGraph's own fields. Mostly they are only names, which every line shows anyway, and their versions."""
    fields: Record = dict(checkpoint)
    del fields["id"], fields["ts"], fields["channel_values"]
    copy: Record | None = untagged_copy(fields) if fields.keys() <= _NAMES_AND_VERSIONS else None
    return copy or handle.codec.encode_clear(fields, handle.where, ("graph",))


def _branching(handle: ThreadHandle, source: str, update: Update | None) -> Branching:
    """Where a fork or an update comes from. A copy names its original nowhere but in `update_state`'s variables."""
    is_time_travel = source == "fork" and handle.run is not None and update is None
    base = handle.checkpoint_id if source == "update" or is_time_travel else None
    if update:
        base = update.checkpoint_id
    return Branching(
        base=base,
        is_update=source == "update",
        as_nodes=update.as_nodes if update else None,
        decode_opaque=partial(handle.codec.decode_opaque, where=handle.where),
    )


def check_state(handle: ThreadHandle, encoded: EncodedCheckpoint) -> None:
    """Refuse a checkpoint whose `state` does not fit the user's schema. This may read and write the store."""
    assert encoded.state is not None
    try:
        faults = handle.schema_faults(encoded.state, encoded.record.graph, done=encoded.is_done)
        if faults:
            raise _refuse(handle, faults)
    except BaseException as error:
        _report_failure(handle, error)
        raise


def encode_writes(handle: ThreadHandle, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str) -> NewWrites:
    """Turn the arguments of `put_writes` into JSON that no node can change any more."""
    codec, private = handle.codec, handle.settings.encoding.private
    try:
        if not handle.checkpoint_id:
            cause = "put_writes needs a config that names a checkpoint_id."
            raise UsageError(cause, where="put_writes", fix="Pass the config that put returned.")
        writes = list(writes)
        channels = set(dict(writes))
        if ERROR in channels and _has_half_output(handle, channels, str(task_id)):
            writes = [write for write in writes if write[0] in CONTROL_WRITES]
            channels &= CONTROL_WRITES
        total = Total()
        sends = None
        if SENDS in channels and not codec.serde:
            # As one value, so that they may share parts. Opaque ones cannot.
            together = [value for channel, value in writes if channel == SENDS]
            sends = iter(codec.encode(together, handle.where, ("writes", SENDS), total))
        encoded = []
        for i, (channel, value) in enumerate(writes):
            stored = answers_as_given(handle, value) if channel == RESUME else value
            path = ("writes", channel)
            json = next(sends) if sends and channel == SENDS else codec.encode(stored, handle.where, path, total)
            encoded.append(NewWrite(WRITES_IDX_MAP.get(channel, i), channel, json))
        if private and codec.serde:
            private = _with_opaque_private(handle, writes)
    except BaseException as error:
        _report_failure(handle, error)
        raise
    record = NewWrites(
        ns=handle.ns,
        checkpoint=handle.checkpoint_id,
        task=str(task_id),
        path=task_path or "",
        at=now(),
        state_version=handle.settings.migrations.version,
        writes=encoded,
        channels=channels,
        size=total.size,
        private=private,
        failure=failure_note(dict(writes)[ERROR]) if ERROR in channels else None,
    )
    return record if channels.isdisjoint(CONTROL_WRITES) else with_answer_notes(handle, record, writes)


def _has_half_output(handle: ThreadHandle, channels: set[str], task_id: str) -> bool:
    """Whether a task failed in or after a guarded call. Only its error and its answers are then saved.

    LangGraph takes a failed task for finished if it had written to the state, so its calls would never be retried.
    """
    return handle.run is not None and task_id in handle.run.calling_tasks and HANDLED_ERROR not in channels


def save(handle: ThreadHandle, record: NewCheckpoint | NewWrites) -> None:
    """Make a checkpoint or a task's writes durable."""
    writer = handle.writer
    try:
        handle.thread.append(record, writer, partial(check_edit, handle))
    except BaseException as error:
        _conclude(handle, record, writer, error)
    _conclude(handle, record, writer, None)


def save_async(handle: ThreadHandle, record: NewCheckpoint | NewWrites) -> Awaitable[None]:
    """As `save`, with no I/O on the event loop."""
    writer = handle.writer
    return handle.thread.append_async(
        record, writer, partial(check_edit, handle), partial(_conclude, handle, record, writer)
    )


def _conclude(
    handle: ThreadHandle, record: NewCheckpoint | NewWrites, writer: Writer, error: BaseException | None
) -> None:
    """Tell the run how a save went, and raise its error."""
    if writer.is_overtaken and not error and type(record) is NewCheckpoint and not record.ns:
        error = _overtaken(handle, record)
    if error:
        if isinstance(error, TranscriptConflict):
            error = channel_types().TranscriptConflictError(*error.args)
        _report_failure(handle, error)
        raise error
    run = handle.run
    if run is None:
        return
    if isinstance(record, NewCheckpoint):
        if record.arrival.source == "input":
            note_new_input(run, handle.namespace)
        run.saved_checkpoint(handle.namespace, record.id)
        return
    if RETURN in record.channels:
        run.saved_result(handle.namespace, record.task)
    answers = answers_of(run, handle.namespace) if record.answer else None
    if answers:
        answers.saved(record)


def _report_failure(handle: ThreadHandle, error: BaseException) -> None:
    """Tell the run of a failed save. No later checkpoint will come, so its guarded calls must stop waiting for one."""
    if handle.run:
        handle.run.save_failed(handle.namespace, error)
    if isinstance(error, UnicodeEncodeError):
        cause = f"a name or an id holds half a surrogate pair: {error}"
        raise UsageError(cause, where=handle.where, fix="Use whole characters.") from None


def _with_opaque_private(handle: ThreadHandle, values: Iterable[tuple[str, Any]]) -> frozenset[str]:
    """The private channels, and those of these in which the user's serializer would hide a private part."""
    names = handle.settings.encoding.private

    def has_private_part(channel: str, value: Any) -> bool:
        try:
            return holds_key(handle.codec.encode_clear(value, handle.where, (channel,)), names)
        except EncodingError:
            return True  # Only that serializer can look inside.

    others = ((channel, value) for channel, value in values if is_state(channel) and channel not in names)
    return names.union(channel for channel, value in others if has_private_part(channel, value))


def _encode_transcript(
    handle: ThreadHandle, value: Any, path: Path, total: Total, is_versioned: bool
) -> TranscriptWrite:
    """What a transcript channel hands to a saver in place of a value."""
    if type(value) is channel_types().TranscriptRef:
        return TranscriptWrite(value.transcript_id, value.head, value.head, [], [], is_versioned)
    for entry in value.entries:
        has_id = isinstance(entry.message_id, str) and entry.message_id
        require_rule(has_id, value.transcript_id, "an entry has no message_id")
    return TranscriptWrite(
        id=value.transcript_id,
        base=value.base,
        head=value.head,
        seqs=[entry.seq for entry in value.entries],
        entries=[
            {"id": entry.message_id, "value": handle.codec.encode(entry.value, handle.where, path, total)}
            for entry in value.entries
        ],
        is_versioned=is_versioned,
        parent=value.parent_transcript_id,
        fork_seq=value.fork_seq,
    )


def _refuse(handle: ThreadHandle, faults: list[SchemaFault]) -> SchemaError:
    """Void the writes that led to a state which the user's schema refuses. Returns the error for it."""
    cause = faults[0].describe(("values",))
    is_general = any(not fault.path or (fault.keyword == "required" and len(fault.path) == 1) for fault in faults)
    if handle.checkpoint_id:
        # The cause quotes a value, which a private channel must not put in git.
        stored_as_private = handle.thread.read(lambda history: bool(history.private_channels))
        is_private = stored_as_private or handle.settings.encoding.private
        error = handle.codec.encode("state_schema refused a value" if is_private else cause, handle.where, ("error",))
        channels = None if is_general else frozenset(str(fault.path[0]) for fault in faults)
        refusal = Refusal(checkpoint=handle.checkpoint_id, channels=channels, error=error)
        handle.thread.append(refusal, handle.writer, partial(check_edit, handle))
    fix = (
        "The last good checkpoint is kept. Mend the node that wrote this, then resume with "
        "graph.invoke(None, config); if it was the input, send that again."
    )
    if is_general:
        fix += " No one task is at fault, so every task of the last step will run again."
    return SchemaError(f"{cause}.", ("values", *faults[0].path), where=f"Thread {handle.thread.id!r}", fix=fix)


def _overtaken(handle: ThreadHandle, record: NewCheckpoint) -> ConflictError:
    return ConflictError(
        f"The thread {handle.thread.id!r} was edited while this run was going, and the run did not see the edit. The "
        f"edited checkpoint stays the latest, and the run's work so far is kept as a fork, at checkpoint {record.id}.",
        where=f"thread {handle.thread.id!r}",
        fix="Resuming goes on from the edit, and does again any later step of this run, but for guarded calls. "
        "To go on without the edit, resume with that checkpoint_id.",
    )
