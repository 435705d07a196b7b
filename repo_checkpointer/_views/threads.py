"""Words on where a thread stands, and on a hand edit that waits in its `state.json`."""

from __future__ import annotations

from collections.abc import Iterator

from .._core.json import Record, tag_of
from .._core.text import PREDATES, count, duration, inline, shown, signature
from .._maintenance.usage import Usage, dollars
from .._threads.channels import START
from .._threads.edit_warnings import edit_warnings
from .._threads.edits import Edit
from .._threads.history import History
from .._threads.status import status_of
from .calls import CallView
from .messages import as_message, as_turn
from .state import state_of, unless_private

ESTIMATE = "~ is counted from the replies in the log, or lacks a call's tokens, so it may be too low."
"""The key to `usage_cells`."""

_QUOTE_WIDTH = 80
_USER_KEYS = ("user_id", "user", "langgraph_auth_user_id")
_NEEDS_PERSON = ("damaged", "in_doubt", "interrupted", "failed")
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
    remarks = ["session"] if thread["is_session"] else []
    if thread["is_session"] and thread["status"] == "interrupted":
        remarks.append("waiting for approval")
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


def needs_person(thread: Record) -> bool:
    """Whether a thread stays as it is until someone acts. It takes a `ThreadInfo` as JSON."""
    if thread["status"] in _NEEDS_PERSON or thread["edit"] == "refused":
        return True
    if thread["status"] != "pending" or thread["holder"] == "alive":
        return False
    # A session runs only under a lease. A thread may be running without one.
    is_stopped = thread["is_session"] or thread["holder"] in ("died", "cut_off")
    return bool(is_stopped or thread["breakpoint"] or thread["usage"]["stopped_by"])


def urgency(thread: Record) -> int:
    """A key that sorts the threads which need a person first, the gravest of them at the top."""
    if thread["status"] in _NEEDS_PERSON:
        return _NEEDS_PERSON.index(thread["status"])
    return len(_NEEDS_PERSON) + (not needs_person(thread))


def tally(rows: list[Record]) -> str:
    """How many rows there are, as in `3 threads and 1 session`."""
    sessions = sum(row["is_session"] for row in rows)
    threads = [count(len(rows) - sessions, "thread")] if len(rows) > sessions or not rows else []
    return " and ".join(threads + ([count(sessions, "session")] if sessions else []))


def user_of(metadata: Record) -> str | None:
    """Whose a thread is, if its metadata says so under a usual key."""
    user = next((metadata[key] for key in _USER_KEYS if metadata.get(key) is not None), None)
    return user if user is None or type(user) is str else inline(user)


def opening(history: History) -> str | None:
    """The first thing that a person said in a thread, or else its input."""
    # The first can be empty, as under `durability="exit"`.
    first = history.namespaces.get("", [])[:2]
    waiting = first[0].state.values.get(START) if first else None
    given = unless_private(history, waiting) if waiting else None
    inputs = given if type(given) is dict and not tag_of(given) else shown(given)
    states = [state_of(history, checkpoint).values for checkpoint in first]
    channels = [pair for values in (*states, inputs) if type(values) is dict for pair in values.items()]
    for channel, value in channels:
        for item in value if type(value) is list else [value]:
            message = as_turn(item, channel) if "messages" in channel else as_message(item, channel)
            if message and message["role"] == "human":
                return message["text"]
    return inline(shown(given)) if given else None


def usage_cells(usage: Record) -> list[str]:
    """The calls, the tokens and the cost, for a table. `~` marks a count from replies, which may be too low."""
    if not usage["calls"]:
        return ["", "", ""]
    mark = "~" if usage["from_replies"] or usage["unmeasured"] else ""
    cost = "?" if usage["cost"] is None else mark + dollars(usage["cost"])
    return [f"{'~' if usage['from_replies'] else ''}{usage['calls']:,}", f"{mark}{usage['tokens']:,}", cost]


def usage_in_words(usage: Record) -> str:
    return str(Usage.from_json(usage))
