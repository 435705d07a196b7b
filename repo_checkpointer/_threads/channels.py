"""The names that LangGraph gives its own channels and tasks, as they stand in a log."""

from __future__ import annotations

from .._core.json import Json, tag_of

ERROR = "__error__"
INTERRUPT = "__interrupt__"
RESUME = "__resume__"
RETURN = "__return__"
START = "__start__"
END = "__end__"
PREVIOUS = "__previous__"
SENDS = "__pregel_tasks"
CONTROL_WRITES = frozenset((ERROR, "__error_source_node__", INTERRUPT, RESUME))
NULL_TASK = "00000000-0000-0000-0000-000000000000"
DELTA_COUNTERS = "counters_since_delta_snapshot"

NO_WRITES = "__no_writes__"
OVERWRITE = "__overwrite__"
TOOL_CALL_WITH_STATE = {"__type": "tool_call_with_context"}

REMOVE_ALL = "__remove_all__"

PULL = "__pregel_pull"
PUSH = "__pregel_push"
BRANCH = "branch:to:"
JOIN = "join:"
PULL_PATH = "~__pregel_pull, "
PUSH_PATH = "~__pregel_push, "

_NOT_STATE = (BRANCH, JOIN, "branch:", "start:", "__pregel_", START, NO_WRITES, RETURN)


def is_state(channel: str) -> bool:
    """Whether a channel holds the user's state, and not LangGraph's routing."""
    return not channel.startswith(_NOT_STATE) and channel not in CONTROL_WRITES


def overwrite_path(json: Json) -> tuple[str, ...]:
    """Where the channel's value is in an `Overwrite`, in any of its three forms. Empty for any other write."""
    if type(json) is not dict:
        return ()
    if tag_of(json) == "dataclass" and json.get("class") == "langgraph.types:Overwrite":
        return ("fields", "value") if type(fields := json.get("fields")) is dict and "value" in fields else ()
    if "value" in json and json.get("type") == OVERWRITE:
        return ("value",)
    return (OVERWRITE,) if json.keys() == {OVERWRITE} else ()
