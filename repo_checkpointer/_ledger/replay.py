"""Making a skipped call look to its task as if it had run."""

from __future__ import annotations

from typing import Any, NamedTuple

from langchain_core.messages import ToolMessage
from langgraph.types import Command

from .._core.errors import ConflictError
from .._core.json import brief
from .._langgraph import compat
from .._langgraph.call_site import GraphTask


class Replay(NamedTuple):
    """A finished call, decoded."""

    result: Any
    used: dict[str, int]
    answers: list[Any]
    tool_call_id: str | None


def consume(task: GraphTask, used: dict[str, int], answers: list[Any], tool: str) -> None:
    """Take what the body took. Else its "yes" would answer the node's next question."""
    for i in range(used.get("interrupts", 0)):
        recorded = answers[i] if i < len(answers) else None
        given = compat.consume_interrupt(task.configurable, recorded)
        if recorded is not None and given != recorded:
            raise ConflictError(
                f"The retry diverged: {tool} has already acted on the answer {brief(recorded)}, and is now given "
                f"{brief(given)}. Resume with the first answer, and undo the effect yourself if it was wrong."
            )
    for counter in ("subgraphs", "tasks"):
        for _ in range(used.get(counter, 0)):
            compat.draw(task.configurable, counter)


def readdress(result: Any, old: str | None, new: str) -> Any:
    """Point a freshly decoded result's answers at the model's current call. `old` is `None` if unknown."""
    if isinstance(result, ToolMessage):
        if old in (None, result.tool_call_id) and result.tool_call_id != new:
            # With its old id, a reducer would replace the earlier answer instead of adding this one.
            result.tool_call_id, result.id = new, None
    elif isinstance(result, Command):
        readdress(result.update, old, new)
    elif isinstance(result, list | tuple):
        for item in result:
            readdress(item, old, new)
    elif isinstance(result, dict):
        if old is not None and result.get("tool_call_id") == old and "tool" in (result.get("role"), result.get("type")):
            result["tool_call_id"] = new
        readdress(list(result.values()), old, new)
    return result
