"""The kinds of line in a thread's log, with the field names of the file.

`schemas/event.schema.json` is what a line is checked against, and describes each field.
"""

from __future__ import annotations

from typing import Literal, NotRequired, TypeAlias, TypedDict, cast

from .._core.json import Json, Record


class _Sealed(TypedDict, total=False):
    """A line has its `sum` from the moment that it is validated."""

    sum: str


class _WithAttachments(_Sealed, total=False):
    artifacts: list[str]
    secrets: list[str]


class _WithValues(_WithAttachments, total=False):
    """A line whose values may be stored as changes: to those of the line `base`, or of the lines that it `uses`."""

    state_version: int
    base: str
    uses: list[str]


class HeaderRecord(_Sealed):
    """The first line, which has the thread's true id."""

    kind: Literal["thread"]
    thread_id: str


class TranscriptPointer(TypedDict):
    """How far a checkpoint reaches into a transcript, and where that transcript forked from another."""

    id: str
    head: int
    parent: NotRequired[str]
    fork_seq: NotRequired[int]


class CheckpointRecord(_WithValues):
    """A checkpoint. `graph` is LangGraph's bookkeeping, and `next` and `sends` name the nodes that it triggers."""

    kind: Literal["checkpoint"]
    id: str
    ns: NotRequired[str]
    parent: NotRequired[str]
    at: str
    metadata: Json
    earlier_metadata: NotRequired[Json]
    next: NotRequired[list[str]]
    sends: NotRequired[list[str]]
    breakpoint: NotRequired[str]
    breakpoint_given: NotRequired[Literal[True]]
    transcripts: NotRequired[dict[str, TranscriptPointer]]
    schema: NotRequired[str]
    trace: NotRequired[str]
    values: NotRequired[Record]
    graph: NotRequired[Record]


class ApprovalRecord(TypedDict):
    """One run's act of answering: when it was, and the run's `approved_by`, encoded."""

    id: str
    at: str
    by: NotRequired[Json]


class AnswerNote(TypedDict, total=False):
    """What a line with answers says beside them, since their value may be opaque or private."""

    approval: ApprovalRecord
    count: int
    pinned: Literal[True]
    late: Literal[True]
    withdrawn: Literal[True]


class FailureNote(TypedDict):
    """What a line with an error says beside it, which only the exception itself could tell."""

    type: str
    retryable: NotRequired[bool]


class WritesRecord(_WithValues):
    """What one task wrote after a checkpoint. `writes` is filled in by `LineBuilder`."""

    kind: Literal["writes"]
    checkpoint: str
    ns: NotRequired[str]
    task: str
    path: NotRequired[str]
    at: str
    answer: NotRequired[AnswerNote]
    questions: NotRequired[list[str]]
    rejected: NotRequired[Literal[True]]
    failure: NotRequired[FailureNote]
    metadata: NotRequired[Json]
    trace: NotRequired[str]
    writes: NotRequired[list[Record]]


class EditRecord(_WithValues):
    """A person's change to the values of a root checkpoint. `digest` is that of the values as they were typed."""

    kind: Literal["edit"]
    checkpoint: str
    at: str
    by: str
    digest: str
    values: NotRequired[Record]
    graph: NotRequired[Record]


class VoidRecord(_WithAttachments):
    """The outputs of these tasks no longer count, because the user's schema refused what they led to."""

    kind: Literal["void"]
    checkpoint: str
    at: str
    tasks: list[str]
    error: Json


class CancelRecord(_Sealed):
    """The run that stood at a root checkpoint was ended for good."""

    kind: Literal["cancel"]
    checkpoint: str
    at: str
    by: str
    reason: NotRequired[str]


class RecoveryRecord(_Sealed):
    """A worker is about to resume the run that stood at a root checkpoint, and was last heard of at `since`."""

    kind: Literal["recovery"]
    checkpoint: str
    at: str
    by: str
    since: str


class CheckpointPointer(TypedDict):
    id: str
    ns: NotRequired[str]


class MergeRecord(_Sealed):
    """Two histories meet. The checkpoints in `latest` move to the end, in that order."""

    kind: Literal["merge"]
    at: str
    by: str
    kept: Literal["ours", "theirs", "edit"]
    latest: list[CheckpointPointer]


StateRecord: TypeAlias = CheckpointRecord | EditRecord
"""A line that gives every channel a value."""

NoteRecord: TypeAlias = CancelRecord | RecoveryRecord
"""A line on what an operator did to a run. It changes no value."""

ThreadRecord: TypeAlias = HeaderRecord | StateRecord | WritesRecord | VoidRecord | MergeRecord | NoteRecord


def as_thread_record(record: Record) -> ThreadRecord:
    """Type a record that the schema has passed, or is about to check."""
    return cast(ThreadRecord, record)


def fields_of(record: ThreadRecord) -> Record:
    """A record without its type, for code that treats every kind of line alike. It is no copy."""
    return cast(Record, record)


def cancel_at(cancel: CancelRecord, checkpoint_id: str) -> CancelRecord:
    """A new line that has a cancel hold for another checkpoint too."""
    moved = cancel.copy()
    moved["checkpoint"] = checkpoint_id
    moved.pop("sum", None)
    return moved


def checkpoint_key(record: StateRecord | WritesRecord | VoidRecord | NoteRecord) -> tuple[str, str]:
    """The namespace and the id of the checkpoint that a line belongs to."""
    if record["kind"] == "checkpoint":
        return record.get("ns", ""), record["id"]
    if record["kind"] == "writes":
        return record.get("ns", ""), record["checkpoint"]
    return "", record["checkpoint"]
