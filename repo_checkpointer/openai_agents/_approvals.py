"""Calls that wait for a person: listing them, and deciding on each once.

The question is in the run's journal. The decision goes into the conversation's log, where it outlasts the run.
"""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from .._core.errors import ConflictError, UsageError
from .._core.json import Record
from .._core.process import user_name
from .._sessions.logs import waiting
from .._sessions.session import StoredSession

ID_ATTRIBUTE = "_repo_checkpointer_id"
"""On one of a result's `interruptions`: the id of its `Approval`. Some providers use a call id again."""


@dataclass(frozen=True, kw_only=True)
class Approval:
    """A call that waits for `RepoSession.approve` or `reject`.

    Attributes:
        id: Names it in any process.
        agent: The name of the agent that asks.
        tool: The tool's name.
        arguments: What the model wants to call it with: by name, or as the model's text if that is no JSON.
        call_id: The model's id for the call.
        asked_at: When the run stopped for it.
    """

    id: str
    agent: str
    tool: str
    arguments: Any
    call_id: str
    asked_at: datetime


def question(item: Any) -> Record:
    """What is stored of one of a result's `interruptions`."""
    arguments = item.arguments
    with suppress(TypeError, ValueError):
        arguments = json.loads(arguments)
    return {"tool": item.qualified_name, "arguments": arguments, "call_id": item.call_id}


def listed(stored: StoredSession) -> list[Approval]:
    with stored.reading():
        return [_approval(stored, line) for line in waiting(stored.item_log.state, stored.run_log.state)]


def decide(stored: StoredSession, *, named: Any, approved: bool, by: str | None, message: str | None) -> None:
    """Record a decision, unless there is one."""
    for option, text in (("by=", by), ("message=", message)):
        if not isinstance(text, str | None):
            raise UsageError(f"{option} is text, not {text!r}.", where=option, fix="Nothing was decided.")
    name = named.id if isinstance(named, Approval) else getattr(named, ID_ATTRIBUTE, getattr(named, "call_id", named))
    with stored.reading():
        _undecided(stored, name)  # Before the lock, so that a typo makes no store.
    with stored.locked():
        approval = _undecided(stored, name)
        decision = {"tool": approval.tool, "call_id": approval.call_id, "by": by or user_name()}
        if message is not None:
            decision["message"] = message
        value = stored.encode(stored.item_log, decision, "decision")
        stored.append(stored.item_log, {"kind": "decision", "approved": approved, "decision": value, "id": approval.id})


def _undecided(stored: StoredSession, name: object) -> Approval:
    """The one waiting call with this id or call id."""
    conversation, where = stored.item_log.state, f"session {stored.id!r}"
    asked = (_approval(stored, line) for line in waiting(conversation, stored.run_log.state))
    found = [approval for approval in asked if name in (approval.id, approval.call_id)]
    lines = conversation.decisions.values()
    decisions = [line | stored.decode(stored.item_log, line["decision"], "decision") for line in lines]
    earlier = [decision for decision in decisions if name in (decision["id"], decision["call_id"])]
    if len(found) == 1 and not earlier:
        return found[0]
    if earlier and not found:
        last = earlier[-1]
        verdict = "approved" if last["approved"] else "rejected"
        cause = f"the call of {last['tool']} was {verdict} by {last['by']} at {last['at']}."
        raise ConflictError(cause, where=where, fix="A call is decided once. Nothing was changed.")
    cause = f"{len(found) + len(earlier)} calls have the call id" if found else "no waiting calls have the id"
    raise UsageError(f"{cause} {name!r}.", where=where, fix="Pass one of `await session.approvals()`, or its id.")


def _approval(stored: StoredSession, line: Record) -> Approval:
    asked = stored.decode(stored.run_log, line["value"], "value")
    return Approval(id=line["id"], agent=line["agent"], asked_at=datetime.fromisoformat(line["at"]), **asked)
