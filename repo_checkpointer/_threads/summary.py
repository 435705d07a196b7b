"""What an operator asks of a thread beside its status: whose it is, why and since when it stands, what was done."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from .._core.json import Record, dumps
from .._core.text import moment
from .answers import shown_value
from .channels import INTERRUPT
from .history import Checkpoint, History
from .log import ThreadLog
from .metadata import ThreadMetadata
from .records import fields_of
from .status import ThreadStatus, cancellation_of, error_on, node_of, status_of
from .stops import recorded_breakpoint

if TYPE_CHECKING:
    from .._codec import Serializer

# LangGraph stores an error as its repr().
_CLASS_NAME = re.compile(r"[A-Za-z_][\w.]*(?=\()")
_FEW_LINES = 24


@dataclass(frozen=True)
class Failure:
    """Why a run stopped.

    Attributes:
        node: The root graph's node that raised.
        type: The name of the exception's class, if that is known.
        retryable: Whether LangGraph's default `RetryPolicy` would retry it, or `None` if that was not recorded.
        at: When it was saved, in ISO 8601.
    """

    node: str
    type: str | None
    retryable: bool | None
    at: str


@dataclass(frozen=True)
class Cancellation:
    """Who cancelled a run, why, and when."""

    by: str
    reason: str | None
    at: str


def summary_of(log: ThreadLog, history: History, serde: Serializer | None = None) -> Record:
    """Of a whole history, as JSON for the index. A field that has nothing to say is left out."""
    head = history.latest()
    if head is None:
        return {}
    metadata = ThreadMetadata(log, history, serde)
    status = status_of(history, head)
    cancel = cancellation_of(history, head) if status.status == "cancelled" else None
    failure = _failure(history, head, status)
    summary = {
        "metadata": metadata.shown(),
        "is_metadata_hidden": metadata.is_hidden,
        "failure": asdict(failure) if failure else None,
        "cancellation": asdict(Cancellation(cancel["by"], cancel.get("reason"), cancel["at"])) if cancel else None,
        "waiting_since": _waiting_since(history, head, status),
        "breakpoint": recorded_breakpoint(history, head) if status.status == "pending" else None,
        "trace_id": _trace_id(head),
        "recoveries": _recoveries(history),
    }
    return {name: value for name, value in summary.items() if value}


def summary_if_quick(log: ThreadLog, history: History) -> Record | None:
    """For a saver: the summary of a short thread that has no model's replies to count. A listing does the others."""
    if history.unread or len(history.lines) > _FEW_LINES:
        return None
    stored = (dumps(line.record) for line in reversed(history.lines))
    return None if any(b'"$type":"ai' in data or b'"secrets":' in data for data in stored) else summary_of(log, history)


def _failure(history: History, head: Checkpoint, status: ThreadStatus) -> Failure | None:
    if status.status != "failed" or status.error is None:
        return None
    line = next(line for line in reversed(head.lines) if error_on(history, head, line) == status.error)
    record = fields_of(line.record)
    if record["kind"] == "void":
        return Failure(status.error["node"], "SchemaError", False, record["at"])
    named = _CLASS_NAME.match(str(status.error["message"]))
    note = record.get("failure") or {"type": named[0] if named else None}
    return Failure(status.error["node"], note["type"], note.get("retryable"), record["at"])


def _waiting_since(history: History, head: Checkpoint, status: ThreadStatus) -> str | None:
    """When the oldest open question was asked. A task that asks the same again has been waiting all along."""
    nodes = {question["node"] for question in status.interrupts}
    asked: dict[str, tuple[object, str]] = {}
    for line in head.lines if nodes else ():
        record = fields_of(line.record)
        for write in line.writes:
            if write.channel == INTERRUPT and node_of(head, write.path) in nodes:
                question = shown_value(history, write)
                if write.task not in asked or asked[write.task][0] != question:
                    asked[write.task] = question, record["at"]
    return min((at for _, at in asked.values()), default=None)


def _trace_id(head: Checkpoint) -> str | None:
    """That of the run which saved a checkpoint, or has since failed or asked there."""
    for line in reversed(head.lines):
        record = fields_of(line.record)
        if record["kind"] == "checkpoint" or "failure" in record or INTERRUPT in line.values:
            return record.get("trace")
    return None


def _recoveries(history: History) -> list[float]:
    """For each time that the thread was recovered: how many seconds it had been silent."""
    seconds = []
    for line in history.lines:
        if line.record["kind"] == "recovery":
            at, since = moment(line.record["at"]), moment(line.record["since"])
            seconds.append(max((at - since).total_seconds(), 0.0) if at and since else 0.0)
    return seconds
