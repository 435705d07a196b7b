"""What can be saved to a thread, and the lines that each comes to.

An adapter encodes a save into one of the frozen records here, and hands it to its `Thread`. Under the thread's
lock, `lines_for` then compares it with the history.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from .._backends import ANY
from .._core.errors import ConflictError
from .._core.json import Json, Record, now
from .._core.process import user_name
from .._core.schema import Schema
from .._core.shared import shared_parts, with_parts
from .channels import CONTROL_WRITES, ERROR, INTERRUPT, LINEAGE, NULL_TASK, PULL_PATH, REDUCERS, RESUME, SENDS
from .footing import Footing, check_start, deltas_in, lost_footing
from .history import History
from .lineage import Arrival, next_lineage
from .lines import LineBuilder, NewWrite, PendingLine, base_for
from .log import ThreadLog
from .records import AnswerNote, EditRecord, FailureNote, MergeRecord, VoidRecord, cancel_at
from .reducers import as_seed, reducers_in
from .snapshot import channels_of
from .status import cancellation_of, outputs
from .stops import Breakpoints, breakpoint_fields, cancelled_error, last_nodes, triggered
from .transcripts import TranscriptWrite, transcript_values


class NewCheckpoint(Struct, frozen=True, kw_only=True):
    """A checkpoint with its whole values. Most fields are those of its line."""

    ns: str
    id: str
    parent: str | None
    at: str
    metadata: Json
    next: list[str]
    sends: list[str]
    state_version: int
    values: dict[str, Json]
    graph: Record
    private: frozenset[str]
    """The channels that must stay out of git."""
    transcripts: Mapping[str, TranscriptWrite]
    schema: Schema | None
    """The user's schema, to be kept in the store for checking edits."""
    arrival: Arrival
    size: int
    """About how many bytes its values take."""
    is_update: bool = False
    """Whether `update_state` made it from its parent."""
    reducers: Mapping[str, str] | None = None
    """The delta channels whose rules we know, or `None` if its graph cannot be seen. It then has its parent's."""


class NewWrites(Struct, frozen=True, kw_only=True):
    """What one task wrote. Its checkpoint may not have arrived yet."""

    ns: str
    checkpoint: str
    task: str
    path: str
    at: str
    state_version: int
    writes: Sequence[NewWrite]
    channels: set[str]
    """Those of the writes."""
    size: int
    private: frozenset[str]
    answer: AnswerNote | None = None
    questions: Sequence[str] | None = None
    is_rejection: bool = False
    failure: FailureNote | None = None


class Refusal(Struct, frozen=True, kw_only=True):
    """The user's schema refused the state after a root checkpoint, so the writes that led there are void.

    Else each resume would replay them, even once their node is mended.
    """

    checkpoint: str
    channels: frozenset[str] | None
    """The channels at fault, or `None` if no one channel is."""
    error: Json
    size: int = 0


NewRecord: TypeAlias = NewCheckpoint | NewWrites | Refusal


@dataclass(eq=False)
class Writer:
    """What one run of a graph knows of a thread, carried from each of its saves to the next."""

    is_run: bool = False
    """False for a caller that is no run, such as `update_state`."""
    seen_edit: object = ANY
    """The digest of the hand edit that the run started from, or `None`. A caller that is no run accepts `ANY`.

    Any other edit was made behind the run's back, and must not be buried under checkpoints that lack it.
    """
    is_overtaken: bool = False
    """Whether such an edit is in the log, so that this run's checkpoints are a fork."""
    last_checkpoint: str | None = None
    """The newest root checkpoint that it read or saved."""
    refused: dict[str, frozenset[str] | None] = field(default_factory=dict)
    """The channels of each `Refusal`, by its checkpoint, since more writes to them may be on their way."""
    asked_on: set[str] = field(default_factory=set)
    """The root checkpoints on which it has saved a question. Its own answer, if that lands later, is not to that."""
    footings: defaultdict[str, Footing] = field(default_factory=lambda: defaultdict(Footing))
    """By namespace. Only a run has them."""
    seen_cancels: frozenset[str] | None = None
    """The thread's `cancels` as the run began. Any other is meant for this run."""
    breakpoints: dict[str, tuple[Breakpoints, Breakpoints]] = field(default_factory=dict)
    """By namespace, if there are any: the run's, and those that its graph was compiled with."""
    reducers: dict[str, Mapping[str, str]] = field(default_factory=dict)
    """By namespace: what its checkpoints are to have as `reducers`."""
    trace: str | None = None
    """The id of the trace that the run belongs to."""
    metadata: Json = None
    """For the run's first line of writes: what its checkpoints may not say of the thread."""
    copied_fields: Record = field(default_factory=dict)
    """For a copy from another store: our own fields of the checkpoint that is being put."""

    def check_not_cancelled(self, history: History) -> None:
        if self.seen_cancels is not None and not history.cancels <= self.seen_cancels:
            raise cancelled_error(history)

    def stand_on(self, history: History, ns: str, checkpoint_id: str) -> None:
        """The run has read or saved a checkpoint."""
        checkpoint = history.by_id.get((ns, checkpoint_id))
        if checkpoint and checkpoint.record:
            self.footings[ns].move_to(history, checkpoint)

    def saved(self, record: NewRecord, history: History) -> None:
        """Under the thread's lock: a record is durable."""
        if self.is_run and type(record) is NewCheckpoint:
            self.stand_on(history, record.ns, record.id)
        elif self.is_run and type(record) is NewWrites:
            self.footings[record.ns].add_writes(record.checkpoint, record.task, record.writes)


def lines_for(record: NewRecord, writer: Writer, log: ThreadLog, history: History) -> list[PendingLine]:
    """Under the thread's lock: the lines to append for a record. A save that would undo something is refused."""
    is_adrift = _is_adrift(writer, history)
    if log.deleted_ids() or is_adrift:
        _check_not_deleted(record, writer, log, history, is_adrift=is_adrift)
    if history.cancels:
        writer.check_not_cancelled(history)
    if isinstance(record, NewCheckpoint):
        _check_checkpoint_has_footing(record, writer, log, history)
        return _checkpoint_lines(record, writer, log, history)
    if isinstance(record, NewWrites):
        _check_writes_have_footing(record, writer, log, history)
        return _writes_lines(record, writer, history)
    return _void_lines(record, writer, history)


def ends_its_step(record: NewRecord, writer: Writer, history: History) -> bool:
    """Whether a checkpoint is about to follow these writes, and could share their sync.

    Only speed depends on the answer, so this may be asked without a lock.
    """
    if not writer.is_run or type(record) is not NewWrites:
        return False
    checkpoints = history.namespaces.get(record.ns)
    if not checkpoints or checkpoints[-1].id != record.checkpoint:
        return False
    latest = checkpoints[-1].record
    if "sends" in latest or latest.get("next") != [record.path.removeprefix(PULL_PATH)]:
        return False
    # LangGraph holds a checkpoint back until the writes to a delta channel are saved.
    channels = record.channels
    is_output = ERROR not in channels and INTERRUPT not in channels and channels != {RESUME}
    return is_output and history.delta_channels.isdisjoint(channels)


def _checkpoint_lines(new: NewCheckpoint, writer: Writer, log: ThreadLog, history: History) -> list[PendingLine]:
    history.find(new.ns, new.id)  # An id that is put twice keeps its place, so that place must be in memory.
    # A line does without a field that has its usual value.
    record: Any = {"kind": "checkpoint", "id": new.id}
    if new.ns:
        record["ns"] = new.ns
    if new.parent:
        record["parent"] = new.parent
    record["at"], record["metadata"] = new.at, new.metadata
    if new.next:
        record["next"] = new.next
    if new.sends:
        record["sends"] = new.sends
    inherited = _add_stops(record, new, writer, history) if writer.breakpoints or new.arrival.branching else []
    if writer.copied_fields:
        record |= writer.copied_fields
    if new.state_version != 1:
        record["state_version"] = new.state_version
    values = new.values
    if new.transcripts:
        entries, record["transcripts"] = transcript_values(history, new.ns, new.id, new.parent, new.transcripts)
        values = values | entries
    if new.schema:
        record["schema"] = log.store.keep_schema(new.schema)
    if writer.trace and not new.ns:
        record["trace"] = writer.trace
    lineage = next_lineage(history, new.arrival)
    graph = new.graph | {LINEAGE: lineage} if lineage else new.graph
    base = base_for(history, new.ns, new.parent)
    reducers = base.graph.get(REDUCERS) if new.reducers is None and base and new.parent else new.reducers
    if reducers:
        graph = graph | {REDUCERS: reducers}
    is_late = not new.ns and (writer.is_overtaken or (history.has_edits and _unseen_edits(new.parent, writer, history)))
    if is_late and reducers and new.parent:
        values = _seeds_as_read(history, new.parent, writer) | values
    line = LineBuilder(history, base, new.private).state(record, values, graph)

    edited = history.latest() if is_late else None
    if edited is None:
        return [*inherited, line]
    # Nothing stops a run that saves in the background or at its exit, so its work is kept, but behind the edit.
    writer.is_overtaken = True
    merge = MergeRecord(kind="merge", at=now(), by=user_name(), kept="edit", latest=[{"id": edited.id}])
    return [*inherited, line, PendingLine(merge)]


def _seeds_as_read(history: History, checkpoint_id: str, writer: Writer) -> dict[str, Json]:
    """The delta channels that were edited behind a run's back, as it has them. Else its fork would read the edit."""
    edits = _unseen_edits(checkpoint_id, writer, history)
    checkpoint = history.find("", checkpoint_id)
    if not checkpoint or not edits:
        return {}
    as_read = replace(checkpoint, state=checkpoint.states[-len(edits) - 1])
    read = channels_of(history, as_read, with_unwritten=True).values
    edited = _edited_channels(edits).intersection(reducers_in(checkpoint.state.graph), read)
    return {channel: as_seed(read[channel]) for channel in sorted(edited)}


def _add_stops(record: Record, new: NewCheckpoint, writer: Writer, history: History) -> list[PendingLine]:
    """Note a breakpoint on a checkpoint's line. An update or a copy keeps that of its original, and any cancel.

    Returns the cancel's line. It goes first, so that no crash leaves the checkpoint without it.
    """
    arrival, upcoming = new.arrival, [*new.next, *new.sends]
    if arrival.branching and not writer.is_run:
        base = history.find(new.ns, arrival.branching.base or "")
        # An update that gives the waiting node's result has taken the run past the breakpoint.
        if base and not set(upcoming).isdisjoint(triggered(base)):
            record |= breakpoint_fields(base)
        cancel = cancellation_of(history, base) if base and history.cancels else None
        return [PendingLine(cancel_at(cancel, new.id))] if cancel else []
    if new.ns in writer.breakpoints:
        last = last_nodes(history, history.find(new.ns, new.parent or ""), arrival.source, arrival.step)
        stops, own = writer.breakpoints[new.ns]
        node = stops.met(upcoming, last)
        if node:
            record["breakpoint"] = node
        if node and not own.met(upcoming, last):
            record["breakpoint_given"] = True
    return []


def _writes_lines(new: NewWrites, writer: Writer, history: History) -> list[PendingLine]:
    # At a position from 0 up the first write wins. LangGraph's own channels, at those below, are overwritten.
    stored = history.writes_at(new.ns, new.checkpoint)
    writes = new.writes
    for write in new.writes:
        if write.position >= 0 and (new.task, write.position) in stored:
            writes = _unstored(new, stored)
            break
    answer = new.answer
    if answer and not _may_store_answers(new, answer, history):
        writes = [write for write in writes if write.channel != RESUME]
        answer = None
    if not new.ns:
        if new.checkpoint in writer.refused and _is_refused(_channels(writes), writer.refused[new.checkpoint]):
            writes = [write for write in writes if write.channel in CONTROL_WRITES]
        if history.has_edits:
            _check_buries_no_edit(writes, _unseen_edits(new.checkpoint, writer, history), history)
    if not writes:
        return []
    record: Any = {"kind": "writes", "checkpoint": new.checkpoint}
    if new.ns:
        record["ns"] = new.ns
    record["task"] = new.task
    if new.path:
        record["path"] = new.path
    record["at"] = new.at
    if new.state_version != 1:
        record["state_version"] = new.state_version
    if answer:
        is_late = new.task == NULL_TASK and new.checkpoint in writer.asked_on
        record["answer"] = answer | {"late": True} if is_late else answer
    if new.questions is not None:
        record["questions"] = list(new.questions)
    if new.is_rejection:
        record["rejected"] = True
    if writer.metadata and not new.ns:
        record["metadata"], writer.metadata = writer.metadata, None
    if new.failure:
        record["failure"] = new.failure
    if writer.trace and not new.ns and (ERROR in new.channels or INTERRUPT in new.channels):
        record["trace"] = writer.trace
    if not new.ns and (new.is_rejection or INTERRUPT in new.channels):
        writer.asked_on.add(new.checkpoint)
    return [LineBuilder(history, base_for(history, new.ns, new.checkpoint), new.private).writes(record, writes)]


def _channels(writes: Sequence[NewWrite]) -> set[str]:
    return {write.channel for write in writes}


def _unstored(new: NewWrites, stored: Collection[tuple[str, int]]) -> list[NewWrite]:
    """The writes that no earlier one wins over. Their Sends get the parts that they shared with the others."""
    kept = [write for write in new.writes if write.position < 0 or (new.task, write.position) not in stored]
    parts = shared_parts([write.json for write in new.writes if write.channel == SENDS])
    sends = iter(with_parts([write.json for write in kept if write.channel == SENDS], parts))
    return [replace(write, json=next(sends)) if write.channel == SENDS else write for write in kept]


def _may_store_answers(new: NewWrites, answer: AnswerNote, history: History) -> bool:
    """False for a pin that LangGraph's own line has overtaken, and for a list that would drop a pinned answer."""
    checkpoint = history.by_id.get((new.ns, new.checkpoint))
    records = [line.record for line in checkpoint.lines] if checkpoint else []
    notes = [
        record.get("answer", {}) for record in records if record["kind"] == "writes" and record["task"] == new.task
    ]
    if "pinned" in answer and any(note | {"pinned": True} == answer for note in notes):
        return False
    # A retry that fails early saves only the answers that it came to.
    pinned = 0
    for note in notes:
        if "pinned" in note or "withdrawn" in note:
            pinned = note.get("count", 0)
    return "withdrawn" in answer or answer.get("count", 0) >= pinned


def _void_lines(refusal: Refusal, writer: Writer, history: History) -> list[PendingLine]:
    checkpoint = history.find("", refusal.checkpoint)
    if checkpoint is None:
        return []
    writer.refused[refusal.checkpoint] = refusal.channels
    tasks = sorted({write.task for write in outputs(checkpoint) if _is_refused([write.channel], refusal.channels)})
    return [PendingLine(VoidRecord(kind="void", checkpoint=checkpoint.id, at=now(), tasks=tasks, error=refusal.error))]


def _is_refused(written: Collection[str], refused: frozenset[str] | None) -> bool:
    return refused is None or not refused.isdisjoint(written)


def _unseen_edits(checkpoint_id: str | None, writer: Writer, history: History) -> list[EditRecord]:
    """The edits of a root checkpoint that were logged after the writer's run read it, newest first."""
    if writer.seen_edit is ANY or not checkpoint_id:
        return []
    checkpoint = history.find("", checkpoint_id)
    if not checkpoint or checkpoint.state.record["kind"] != "edit":
        return []
    edits = (line.record for line in reversed(checkpoint.lines) if line.record["kind"] == "edit")
    return list(takewhile(lambda edit: edit["digest"] != writer.seen_edit, edits))


def _edited_channels(edits: list[EditRecord]) -> set[str]:
    return {channel for edit in edits for part in edit.get("values", {}).values() for channel in part}


def _check_buries_no_edit(writes: Sequence[NewWrite], edits: list[EditRecord], history: History) -> None:
    if not edits:
        return
    # A Send may hold a copy of the old value, and a question may ask for its approval.
    buried = _channels(writes) & _edited_channels(edits)
    if buried or not _channels(writes).isdisjoint((SENDS, INTERRUPT)):
        what = f"a write to {min(buried)!r}" if buried else "a Send" if SENDS in _channels(writes) else "a question"
        raise ConflictError(
            f"The thread {history.thread_id!r} was edited while this run was going. A task finished with {what}, "
            "which could undo the edit, so its result was not applied.",
            where=f"thread {history.thread_id!r}",
            fix="Resuming goes on from the edit, and runs that task again, but for guarded calls.",
        )


def _check_checkpoint_has_footing(new: NewCheckpoint, writer: Writer, log: ThreadLog, history: History) -> None:
    """Any caller but a graph may put checkpoints in any order, or copy a thread that was pruned."""
    if not new.parent or not (writer.is_run or new.is_update):
        return
    if new.is_update and not new.ns:
        check_start(history, new.parent)
    if new.ns:
        _check_root_stands(new.ns, writer, log, history)
    deltas = deltas_in(history, new.graph, new.metadata)
    is_rebuilt = bool(deltas and deltas.intersection(new.graph.get("channel_versions", ())).difference(new.values))
    if is_rebuilt or (new.transcripts and any(added.base for added in new.transcripts.values())):
        footing = writer.footings.get(new.ns)
        if history.find(new.ns, new.parent) is None or (footing and footing.lacks_writes(history, new.ns)):
            raise lost_footing(log.thread_id)


def _check_writes_have_footing(new: NewWrites, writer: Writer, log: ThreadLog, history: History) -> None:
    """Most writes are taken up by the next checkpoint. A question is not, so it would be lost with its own."""
    if new.ns:
        _check_root_stands(new.ns, writer, log, history)
    footing = writer.footings.get(new.ns)
    is_needed = footing and (footing.has_deltas or (INTERRUPT in new.channels and new.checkpoint == footing.checkpoint))
    if footing and is_needed and footing.is_gone(history, new.ns):
        raise lost_footing(log.thread_id)


def _check_root_stands(ns: str, writer: Writer, log: ThreadLog, history: History) -> None:
    """A subgraph adds no line if its root graph cannot do without a checkpoint that is gone."""
    root = writer.footings.get("")
    if root and (root.has_deltas or writer.footings[ns].has_breakpoints) and root.is_gone(history, ""):
        raise lost_footing(log.thread_id)


def _is_adrift(writer: Writer, history: History) -> bool:
    """Whether a writer may build on what is gone. Only then is the list read that all erased threads share."""
    if writer.last_checkpoint:
        return ("", writer.last_checkpoint) not in history.by_id
    return not history.lines and (bool(writer.footings) or not writer.is_run)


def _check_not_deleted(record: NewRecord, writer: Writer, log: ThreadLog, history: History, *, is_adrift: bool) -> None:
    """Refuse a save that follows a checkpoint which went with its thread, or whose run had saved such a one."""
    ns = "" if isinstance(record, Refusal) else record.ns
    follows = record.parent if isinstance(record, NewCheckpoint) else record.checkpoint
    gone = log.deleted_ids()
    if is_adrift:
        gone |= log.erased_among([*filter(None, (follows, writer.last_checkpoint))])
    for namespace, checkpoint_id in ((ns, follows), ("", writer.last_checkpoint)):
        if checkpoint_id and checkpoint_id in gone and not history.find(namespace, checkpoint_id):
            raise ConflictError(
                f"The thread {log.thread_id!r} was deleted while this run was going, so its save was refused "
                "and the thread stays deleted.",
                where=f"thread {log.thread_id!r}",
                fix="To use the id again, start a new run.",
            )
