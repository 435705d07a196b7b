"""The ledger's calls, as `calls`, `show` and the report list them."""

from __future__ import annotations

from typing import TypedDict

from .._core.json import Json
from .._core.text import clip, inline
from .._ledger.call_log import call_field, checkpoints_of
from .._ledger.call_store import CallStore, StoredCall
from .words import error_text


class CallView(TypedDict):
    """The fields of a `Call`, as JSON."""

    id: str
    thread_id: str | None
    tool: str
    status: str
    args: Json
    result: Json
    error: Json
    business_key: Json
    attempts: int
    started_at: str
    updated_at: str
    settled_by: str | None
    approved_by: Json
    erased_at: str | None


def call_view(entry: StoredCall) -> CallView:
    record = entry.record
    return {
        "id": record["id"],
        "thread_id": record.get("thread_id"),
        "tool": record["tool"],
        "status": entry.status,
        "args": call_field(record, "args"),
        "result": call_field(record, "result"),
        "error": call_field(record, "error"),
        "business_key": call_field(record, "business_key"),
        "attempts": record["attempt"],
        "started_at": record["started_at"],
        "updated_at": record["at"],
        "settled_by": record.get("settled_by"),
        "approved_by": call_field(record, "approved_by"),
        "erased_at": record.get("erased_at"),
    }


def done_calls(call_store: CallStore, thread_id: str, checkpoint_id: str) -> list[CallView]:
    """The finished calls that a root checkpoint's tasks made, in their subgraphs too."""
    done = (entry for entry in call_store.entries(thread_id) if entry.status == "done")
    return [call_view(entry) for entry in done if checkpoints_of(entry.record).get("") == checkpoint_id]


def outcome(call: CallView, width: int | None = None, *, lines: bool = False) -> str:
    """How a call ended: on one line, unless an error may have its `lines`. Empty while there is nothing to tell."""
    status, error = call["status"], call["error"]
    if call["erased_at"]:
        text = "erased"
    elif status == "done":
        text = f"→ {inline(call['result'], width)}"
    elif status == "failed" and call["settled_by"]:
        text = "did not happen"
    elif type(error) is str:
        text = clip(error_text(error) if lines else error, width)
    elif error is not None:
        text = inline(error, width)
    elif status == "in_doubt":
        text = "its process died"
    else:
        text = ""
    if call["settled_by"] and status in ("done", "failed"):
        text += f" (settled by {call['settled_by']})"
    if call["approved_by"] is not None:
        text += f" (approved{by_whom(call['approved_by'])})"
    return text.lstrip()


def by_whom(approved_by: Json, width: int | None = 60) -> str:
    """The words " by maria", or none."""
    if approved_by is None:
        return ""
    return f" by {clip(approved_by, width) if type(approved_by) is str else inline(approved_by, width)}"
