"""Saving a checkpoint or a task's writes: encode it to a frozen record, then append that to its thread.

Encoding is done on the caller's thread, with no lock and no I/O, since nodes may change the values while a save waits.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, ChannelVersions, Checkpoint, CheckpointMetadata

from .._codec import Total
from .._codec.langchain import channel_types
from .._core.errors import ConflictError, EncodingError, SchemaError, UsageError
from .._core.json import Json, Path, now
from .._core.schema import SchemaFault
from .._threads.channels import CONTROL_WRITES, ERROR, HANDLED_ERROR, RESUME, SENDS, is_state
from .._threads.lineage import Arrival, Branching
from .._threads.lines import NewWrite, holds_key
from .._threads.save import NewCheckpoint, NewRecord, NewWrites, Refusal, Writer
from .._threads.transcripts import TranscriptConflict, TranscriptWrite, require_rule
from .compat import update_in_progress
from .edit_check import check_edit
from .handle import ThreadHandle
from .metadata import encode_metadata
from .nesting import note_new_input
from .run_answers import answers_as_given, answers_of, with_answer_notes
from .runs import run_of
from .triggers import triggers


class EncodedCheckpoint(NamedTuple):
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
    settings, codec, where = handle.settings, handle.codec, handle.where
    schema = None if handle.ns else settings.state_schema
    source, step = metadata.get("source"), metadata.get("step")
    values: dict[str, Json] = {}
    transcripts: dict[str, TranscriptWrite] = {}
    # The checkpoint of an input does not have that input among its values yet.
    state: dict[str, Json] | None = {} if schema and source not in ("input", None) else None
    private = set(settings.encoding.private)
    total = Total()
    answers = answers_of(run_of(handle.configurable), handle.namespace)
    if answers and source == "input" and not handle.ns:
        answers.last = None
    with _reporting_failure(handle):
        for channel, value in list(checkpoint["channel_values"].items()):
            path = ("values", channel)
            transcript = _encode_transcript(handle, value, path, total, is_versioned=channel in new_versions)
            if transcript:
                transcripts[channel] = transcript
                continue
            values[channel] = _encode_value(handle, channel, value, path, private, total)
            if state is not None and is_state(channel):
                state[channel] = codec.encode_clear(value, where, path) if codec.serde else values[channel]
        bookkeeping = {key: value for key, value in checkpoint.items() if key not in ("id", "ts", "channel_values")}
        next_nodes, sends = triggers(checkpoint)
        record = NewCheckpoint(
            ns=handle.ns,
            id=checkpoint["id"],
            parent=handle.checkpoint_id,
            at=checkpoint["ts"],
            graph=codec.encode_clear(bookkeeping, where, ("graph",)),
            metadata=encode_metadata(codec, config, metadata, where),
            next=next_nodes,
            sends=sends,
            state_version=settings.migrations.version,
            values=values,
            private=frozenset(private),
            transcripts=transcripts,
            schema=schema.kept if schema else None,
            arrival=Arrival(
                ns=handle.ns,
                id=checkpoint["id"],
                parent=handle.checkpoint_id,
                source=source,
                step=step if type(step) is int else 0,
                next=next_nodes,
                sends=sends,
                payloads=values.get(SENDS),
                branching=_branching(handle, source) if source in ("fork", "update") else None,
                is_from_run=answers is not None,
                approval=answers.last if answers else None,
            ),
            is_update=source in ("update", "input") and update_in_progress() is not None,
        )
    return EncodedCheckpoint(record, state, is_done=source == "loop" and not next_nodes and not sends)


def _branching(handle: ThreadHandle, source: str) -> Branching:
    """Where a fork or an update comes from. A copy names its original nowhere but in `update_state`'s variables."""
    update = update_in_progress()
    is_time_travel = source == "fork" and run_of(handle.configurable) is not None and update is None
    base = handle.checkpoint_id if source == "update" or is_time_travel else None
    if update:
        base = update.checkpoint_id
    return Branching(
        base=base,
        is_update=source == "update",
        as_nodes=update.as_nodes if update else None,
        decode_opaque=partial(handle.codec.decode_opaque, where=handle.where),
    )


def save_checkpoint(handle: ThreadHandle, encoded: EncodedCheckpoint) -> RunnableConfig:
    """Check a checkpoint against the user's schema, and make it durable. Returns the config that names it."""
    record, run = encoded.record, run_of(handle.configurable)
    writer = run.writer(handle.namespace) if run else handle.direct_writer
    with _reporting_failure(handle):
        if encoded.state is not None:
            faults = handle.schema_faults(encoded.state, record.graph, done=encoded.is_done)
            if faults:
                raise _refuse(handle, writer, faults)
        _append(handle, record, writer)
        if writer.is_overtaken and not record.ns:
            raise _overtaken(handle, record)
    if run:
        if record.arrival.source == "input":
            note_new_input(run, handle.namespace)
        run.saved_checkpoint(handle.namespace, record.id)
    return handle.config_of(record.ns, record.id)


def encode_writes(handle: ThreadHandle, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str) -> NewWrites:
    """Turn the arguments of `put_writes` into JSON that no node can change any more."""
    private = set(handle.settings.encoding.private)
    with _reporting_failure(handle):
        if not handle.checkpoint_id:
            cause = "put_writes needs a config that names a checkpoint_id."
            raise UsageError(cause, where="put_writes", fix="Pass the config that put returned.")
        encoded = []
        total = Total()
        writes = _without_half_output(handle, list(writes), str(task_id))
        sends = _encode_sends(handle, writes, total)
        for i, (channel, value) in enumerate(writes):
            stored = answers_as_given(handle, value) if channel == RESUME else value
            json = (
                sends[i] if i in sends else _encode_value(handle, channel, stored, ("writes", channel), private, total)
            )
            encoded.append(NewWrite(WRITES_IDX_MAP.get(channel, i), channel, json))
    record = NewWrites(
        ns=handle.ns,
        checkpoint=handle.checkpoint_id,
        task=str(task_id),
        path=task_path or "",
        at=now(),
        state_version=handle.settings.migrations.version,
        writes=encoded,
        private=frozenset(private),
    )
    return with_answer_notes(handle, record, writes)


def _encode_sends(handle: ThreadHandle, writes: list[tuple[str, Any]], total: Total) -> dict[int, Json]:
    """By index: a task's Sends, encoded as one value so that they may share parts. Opaque ones cannot."""
    sends = {i: value for i, (channel, value) in enumerate(writes) if channel == SENDS}
    if not sends or handle.codec.serde:
        return {}
    encoded = handle.codec.encode(list(sends.values()), handle.where, ("writes", SENDS), total)
    return dict(zip(sends, encoded, strict=True))


def _without_half_output(handle: ThreadHandle, writes: list[tuple[str, Any]], task_id: str) -> list[tuple[str, Any]]:
    """Of a task that failed in or after a guarded call, only its error and its answers.

    LangGraph takes a failed task for finished if it had written to the state, so its calls would never be retried.
    """
    run = run_of(handle.configurable)
    channels = {channel for channel, _ in writes} if run and task_id in run.calling_tasks else ()
    if ERROR in channels and HANDLED_ERROR not in channels:
        return [write for write in writes if write[0] in CONTROL_WRITES]
    return writes


def save_writes(handle: ThreadHandle, record: NewWrites) -> None:
    """Make a task's writes durable."""
    if not record.writes:
        return
    run = run_of(handle.configurable)
    with _reporting_failure(handle):
        _append(handle, record, run.writer(handle.namespace) if run else handle.direct_writer)
    if run:
        run.saved_writes(handle.namespace, [(record.task, write.channel) for write in record.writes])
    answers = answers_of(run, handle.namespace) if record.answer else None
    if answers:
        answers.saved(record)


def _append(handle: ThreadHandle, record: NewRecord, writer: Writer) -> None:
    try:
        handle.thread.append(record, writer, partial(check_edit, handle))
    except TranscriptConflict as conflict:
        raise channel_types().TranscriptConflictError(*conflict.args) from None


@contextmanager
def _reporting_failure(handle: ThreadHandle) -> Iterator[None]:
    """Tell the run of a failed save. No later checkpoint will come, so its guarded calls must stop waiting for one."""
    try:
        yield
    except BaseException as error:
        run = run_of(handle.configurable)
        if run:
            run.save_failed(handle.namespace, error)
        if isinstance(error, UnicodeEncodeError):
            cause = f"a name or an id holds half a surrogate pair: {error}"
            raise UsageError(cause, where=handle.where, fix="Use whole characters.") from None
        raise


def _encode_value(handle: ThreadHandle, channel: str, value: Any, path: Path, private: set[str], total: Total) -> Json:
    """Encode one value. Its channel is added to `private` if the user's serializer would hide a private part of it."""
    names, codec = handle.settings.encoding.private, handle.codec
    if names and codec.serde and is_state(channel) and channel not in private:
        try:
            if holds_key(codec.encode_clear(value, handle.where, path), names):
                private.add(channel)
        except EncodingError:
            private.add(channel)  # Only that serializer can look inside.
    return codec.encode(value, handle.where, path, total)


def _encode_transcript(
    handle: ThreadHandle, value: Any, path: Path, total: Total, *, is_versioned: bool
) -> TranscriptWrite | None:
    """What a transcript channel hands to a saver in place of a value, or `None` for any other value."""
    types = channel_types()
    if type(value) is types.TranscriptRef:
        return TranscriptWrite(value.transcript_id, value.head, value.head, [], [], is_versioned)
    if type(value) is not types.TranscriptWrite:
        return None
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


def _refuse(handle: ThreadHandle, writer: Writer, faults: list[SchemaFault]) -> SchemaError:
    """Void the writes that led to a state which the user's schema refuses. Returns the error for it."""
    cause = faults[0].describe(("values",))
    is_general = any(not fault.path or (fault.keyword == "required" and len(fault.path) == 1) for fault in faults)
    if handle.checkpoint_id:
        # The cause quotes a value, which a private channel must not put in git.
        stored_as_private = handle.thread.read(lambda history: bool(history.private_channels))
        is_private = stored_as_private or handle.settings.encoding.private
        error = handle.codec.encode("state_schema refused a value" if is_private else cause, handle.where, ("error",))
        channels = None if is_general else frozenset(str(fault.path[0]) for fault in faults)
        _append(handle, Refusal(checkpoint=handle.checkpoint_id, channels=channels, error=error), writer)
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
