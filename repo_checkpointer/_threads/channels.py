"""The names that LangGraph gives its own channels and tasks, as they stand in a log.

They are spelled out here, so that a store can be read without importing LangGraph.
"""

from __future__ import annotations

from .._core.json import Json, tag_of

# What a task writes about itself.

ERROR = "__error__"
"""The exception that the task raised."""
INTERRUPT = "__interrupt__"
"""The questions that it asked with `interrupt()`."""
RESUME = "__resume__"
"""The answers to those questions."""
HANDLED_ERROR = "__error_source_node__"
"""Marks a task whose error has gone to its node's error handler."""
BUDGET_QUESTION = "0af96a8ed622a394e8b2a239284ee46e"
"""The id of a budget's question. It is the same in every task, so calls that are refused side by side ask once."""
CONTROL_WRITES = frozenset((ERROR, HANDLED_ERROR, INTERRUPT, RESUME))
"""The writes that are no output: a task that has only these has not finished."""
RETURN = "__return__"
"""What a `@task` of the functional API returned."""
NO_WRITES = "__no_writes__"
"""Marks a task that finished with nothing to write."""

# The channels that carry a run's input and output, and route it.

START = "__start__"
"""The run's input, and also the node that writes it to the state."""
END = "__end__"
"""What an `@entrypoint` returned."""
PREVIOUS = "__previous__"
"""What an `@entrypoint` keeps for its next run."""
SENDS = "__pregel_tasks"
"""The `Send`s for the next step."""
BRANCH = "branch:to:"
"""Followed by a node's name: the channel that triggers that node."""
JOIN = "join:"
"""Begins the name of a channel that waits for several nodes before it triggers another."""

# Routing before LangGraph 0.5: see routing.py.

OLD_START = "start:"
"""Followed by a node's name: the channel of the edge from `START` to that node."""
OLD_BRANCH = "branch:"
"""Begins `branch:SOURCE:CONDITION:NODE`, the channel of a conditional edge."""
THEN = "::then"
"""Ends the name of a conditional edge's channel that waits for the chosen nodes, and then triggers another."""
OLD_SENDS = "pending_sends"
"""The key in a checkpoint's bookkeeping that had what `SENDS` has now."""
AFTER = "$after"
"""Our own key in such a checkpoint's bookkeeping: for each node that has just run, those that its plain edges lead to.

It has `None` for a node that is only presumed to have no such edge.
"""

_NOT_STATE = (BRANCH, JOIN, OLD_BRANCH, OLD_START, "__pregel_", START, NO_WRITES, RETURN)

# Tasks.

NULL_TASK = "00000000-0000-0000-0000-000000000000"
"""The task id of writes that come from the caller, such as those of a `Command`."""
PULL = "__pregel_pull"
"""The kind of task that an edge triggers."""
PUSH = "__pregel_push"
"""The kind of task that a `Send` or a call of a `@task` starts."""
PULL_PATH = "~__pregel_pull, "
"""Begins the path of a `PULL` task. Its node's name follows."""
PUSH_PATH = "~__pregel_push, "
"""Begins the path of a `PUSH` task. For a `Send`, its index in `SENDS` follows."""

# Markers inside metadata and values.

DELTA_COUNTERS = "counters_since_delta_snapshot"
"""The key in a checkpoint's metadata under which each delta channel is named."""
LINEAGE = "$lineage"
"""Our own key in a checkpoint's bookkeeping: see lineage.py. LangGraph is not shown it."""
REDUCERS = "$reducers"
"""Another such key, under which a delta channel is said to hold `MESSAGES` or `FILES`: see reducers.py."""
MESSAGES = "messages"
FILES = "files"
SUMMARY = "_summarization_event"
"""The channel with the summary that a deep agent's model reads in the place of the first messages."""
OVERWRITE = "__overwrite__"
"""Marks a write that replaces a channel's value, and bypasses its reducer."""
REMOVE_ALL = "__remove_all__"
"""The id of a `RemoveMessage` that clears the whole list."""
TOOL_CALL_WITH_STATE = {"__type": "tool_call_with_context"}
"""Marks a `Send` to a tool node that has a copy of the graph's state, under `state`."""


def is_state(channel: str) -> bool:
    """Whether a channel holds the user's state, and not LangGraph's routing."""
    return not channel.startswith(_NOT_STATE) and channel not in CONTROL_WRITES


def overwrite_path(json: Json) -> tuple[str, ...]:
    """Where the channel's value is in an `Overwrite`, in any of its three forms. Empty for any other write."""
    if type(json) is not dict:
        return ()
    if tag_of(json) == "dataclass" and json.get("class") == "langgraph.types:Overwrite":
        fields = json.get("fields")
        return ("fields", "value") if type(fields) is dict and "value" in fields else ()
    if "value" in json and json.get("type") == OVERWRITE:
        return ("value",)
    return (OVERWRITE,) if json.keys() == {OVERWRITE} else ()
