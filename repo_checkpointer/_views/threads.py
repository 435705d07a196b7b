"""Words on where a thread stands, and on a hand edit that waits in its `state.json`."""

from __future__ import annotations

from collections.abc import Iterator

from .._core.json import Record
from .._core.text import PREDATES, duration, inline, shown, signature
from .._maintenance.usage import Usage, dollars
from .._threads.edit_warnings import edit_warnings
from .._threads.edits import Edit
from .._threads.history import History
from .._threads.status import status_of
from .calls import CallView

ESTIMATE = "~ is counted from the replies in the log, or lacks a call's tokens, so it may be too low."
"""The key to `usage_cells`."""

_QUOTE_WIDTH = 80
_HOLDERS = {"alive": "leased", "died": "its worker died", "cut_off": "cut off"}


def edit_notes(history: History, edit: Edit, done_calls: list[CallView]) -> Iterator[str]:
    """What a person should know about their edit: likely slips, and what still has the old values."""
    yield from edit_warnings(history, edit)
    for question in status_of(history, edit.checkpoint).interrupts:
        asked = inline(shown(question["value"]), _QUOTE_WIDTH)
        yield f"{question['node']} is waiting for an answer to {asked}. {PREDATES}"
    for call in done_calls:
        made = signature(call["tool"], call["args"], _QUOTE_WIDTH)
        yield (
            f"{made} is already done in this step, and keeps those arguments. "
            "If its task runs again, it must make the same call."
        )


def remark(thread: Record) -> str:
    """What else a person should know of a thread, in a few words. It takes a `ThreadInfo` as JSON."""
    remarks = []
    holder, failure = thread["holder"], thread["failure"]
    is_unexplained = thread["status"] == "pending" and not (thread["usage"]["stopped_by"] or thread["breakpoint"])
    if holder in ("alive", "died") or (holder == "cut_off" and is_unexplained):
        remarks.append(_HOLDERS[holder])
    if thread["breakpoint"] and holder != "alive":
        remarks.append("at a breakpoint")
    if holder == "alive" and thread["silent_seconds"]:
        remarks.append(f"silent for {duration(thread['silent_seconds'])}")
    if failure and failure["type"]:
        remarks.append(failure["type"] + (", retryable" if failure["retryable"] else ""))
    if thread["usage"]["stopped_by"]:
        remarks.append(f"at its limit of {thread['usage']['stopped_by']}")
    if thread["edit"]:
        remarks.append("edited by hand" if thread["edit"] == "pending" else "hand edit refused")
    return ", ".join(remarks)


def usage_cells(usage: Record) -> list[str]:
    """The calls, the tokens and the cost, for a table. `~` marks a count from replies, which may be too low."""
    if not usage["calls"]:
        return ["", "", ""]
    mark = "~" if usage["from_replies"] or usage["unmeasured"] else ""
    cost = "?" if usage["cost"] is None else mark + dollars(usage["cost"])
    return [f"{'~' if usage['from_replies'] else ''}{usage['calls']:,}", f"{mark}{usage['tokens']:,}", cost]


def usage_in_words(usage: Record) -> str:
    return str(Usage.from_json(usage))
