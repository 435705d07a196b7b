"""The ledger's calls."""

from __future__ import annotations

from .._core.json import Record
from .._core.text import inline
from .._ledger.call_log import call_field, checkpoints_of
from .._ledger.call_store import CallStore, StoredCall

SHORT_ID = 12


def call_view(entry: StoredCall) -> Record:
    """It has the fields of a `Call`."""
    record = entry.record
    return {
        "id": record["id"],
        "thread_id": record.get("thread_id"),
        "tool": record["tool"],
        "status": entry.status,
        **{name: call_field(record, name) for name in ("args", "result", "error", "business_key")},
        "attempts": record["attempt"],
        "started_at": record["started_at"],
        "updated_at": record["at"],
        "settled_by": record.get("settled_by"),
    }


def done_calls(call_store: CallStore, thread_id: str, checkpoint_id: str) -> list[Record]:
    """The finished calls that a root checkpoint's tasks made, in their subgraphs too."""
    done = (entry for entry in call_store.entries(thread_id) if entry.status == "done")
    return [call_view(entry) for entry in done if checkpoints_of(entry.record).get("") == checkpoint_id]


def outcome(call: Record, width: int | None = None) -> str:
    """How a call ended, on one line."""
    if call["status"] == "done":
        text = f"→ {inline(call['result'], width)}"
    elif call["status"] == "failed" and call["settled_by"]:
        text = "did not happen"
    elif call["error"] is not None:
        text = inline(call["error"], width) if type(call["error"]) is not str else call["error"][:width]
    else:
        text = "its process died" if call["status"] == "in_doubt" else ""
    is_settled = call["settled_by"] and call["status"] in ("done", "failed")
    return f"{text} (settled by {call['settled_by']})" if is_settled else text
