"""Giving a run up. The conversation gets each call that it lacks, so that no model asks for one again unaware."""

from __future__ import annotations

from collections.abc import Container
from typing import Any, NamedTuple

import agents
from agents.run_internal import items as sdk_items
from openai.types.responses import ResponseFunctionToolCall

from .._core.errors import MissingError
from .._core.json import Record
from .._sessions.logs import calls_in, run_status
from .._sessions.session import StoredSession

ABANDON = "give the run up with `await session.abandon()`"

_NOT_RUN = "This call was not approved, and did not run."
_UNKNOWN = "The run ended before this call gave a result. It may or may not have taken effect."
_WITHHELD = "This call has run, but its result cannot be shown."


class OpenCall(NamedTuple):
    """A call that the model asked for, and that has no output in the conversation."""

    path: str
    request: Record
    is_listed: bool
    """Whether the call itself is in the conversation."""


def give_up(stored: StoredSession, not_begun: Container[str] = (), *, withhold: bool = False) -> None:
    """End a run for good.

    Args:
        not_begun: The places of calls that are known not to have begun.
        withhold: Whether a guardrail has refused the outputs that the conversation lacks.
    """
    with stored.locked() as conversation:
        journal, log = stored.run_log.state, stored.run_log
        if journal.start is None or run_status(conversation, journal) == "done":
            return
        held_back = {
            stored.decode(log, line["value"])["call_id"]
            for name, line in journal.approvals.items()
            if not conversation.decisions.get(name, {}).get("approved")
        }
        calls, outputs = [], []
        for path, request, is_listed in open_calls(stored):
            if path in not_begun and not is_listed:
                continue
            if path in journal.steps:
                output = _answer(request, _WITHHELD) if withhold else _stored_output(stored, path, request)
            else:
                output = _answer(request, _NOT_RUN if _id_of(request) in held_back else _UNKNOWN)
            if output and not is_listed:
                # With its id, a provider would also want the reasoning that came before it.
                calls.append({key: value for key, value in request.items() if key != "id"})
            if output:
                outputs.append(output)
        stored.put(len(conversation.items), [*calls, *outputs])
        stored.drop_run()


def open_calls(stored: StoredSession) -> list[OpenCall]:
    """Those of the run's last reply, and any earlier one that has run and that the conversation has lost since."""
    journal = stored.run_log.state
    if journal.start is None:
        return []
    items = [item for item in stored.decode_items(journal.start["after"]) if isinstance(item, dict)]
    listed, answered = set(map(_id_of, items)), _answered(items)
    turns = journal.turns
    found = []
    for turn in turns:
        reply = stored.decode(stored.run_log, journal.steps[turn]["value"], "reply")
        answered |= _answered(reply["output"])  # The provider has run these itself.
        for path, request in calls_in(turn, reply):
            call_id = _id_of(request)
            is_only_a_question = request["type"] == "mcp_approval_request" and call_id not in listed
            if call_id not in answered and not is_only_a_question and (turn == turns[-1] or path in journal.steps):
                found.append(OpenCall(path, request, call_id in listed))
    return found


def _id_of(item: Record) -> Any:
    return item.get("call_id") or item.get("approval_request_id") or item.get("id")


def _answered(items: list[Record]) -> set[str]:
    return {_id_of(item) for item in items if str(item.get("type")).endswith(("_output", "_response"))}


def _stored_output(stored: StoredSession, path: str, request: Record) -> Any:
    try:
        output = stored.decode(stored.run_log, stored.run_log.state.steps[path]["value"], "output")
    except MissingError:  # That may be why the run is given up.
        return _answer(request, _WITHHELD)
    if request["type"] == "function_call":
        return _answer(request, output)
    if request["type"] == "mcp_approval_request":
        return _answer(request, _UNKNOWN)
    return agents.ToolCallOutputItem(agent=agents.Agent(name=""), **output).to_input_item()


def _answer(request: Record, output: Any) -> Any:
    """The item that gives a call this output. `None` for a kind of call that text cannot answer, as a computer's."""
    call_id, nobody = _id_of(request), agents.Agent(name="")
    match request["type"]:
        case "function_call":
            return agents.ItemHelpers.tool_call_output_item(ResponseFunctionToolCall.construct(**request), output)
        case "shell_call":
            return sdk_items.shell_rejection_item(nobody, call_id, tool_call=request, rejection_message=output).raw_item
        case "apply_patch_call":
            return {"type": "apply_patch_call_output", "call_id": call_id, "status": "failed", "output": output}
        case "custom_tool_call" | "local_shell_call":
            return {"type": f"{request['type']}_output", "call_id": call_id, "output": output}
        case "mcp_approval_request":
            return {"type": "mcp_approval_response", "approval_request_id": call_id, "approve": False, "reason": output}
    return None
