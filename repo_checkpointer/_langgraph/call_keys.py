"""The hashes that a call in a graph is recorded under, if it has no business key. They must never change.

The task key makes a new call's id, and the message keys find a model's request on another branch. Format 1 recorded no
visits, so its calls are found by their scope and these keys alone. None has the thread's id, so a copy knows its calls.
"""

from __future__ import annotations

from .._ledger.pending import PendingCall, hash_of, key_hash
from . import compat
from .task import GraphTask


def scope_of(task_ns: str, call_id: str | None, outer_id: str | None) -> str:
    """A hash of a task, the model's call that it serves, and the guarded call that its graph runs in."""
    return key_hash("scope", [task_ns, call_id], outer_id)


def unsaved_scope(task_ns: str, outer_id: str | None) -> str:
    """The scope of all calls in the subgraphs that a task runs under `checkpointer=False`."""
    return key_hash("scope", [task_ns], outer_id)


def inner_scope(outer_id: str) -> str:
    """The scope of the calls that a guarded call's body makes itself."""
    return key_hash("scope", outer_id)


def task_key(call: PendingCall, scope: str, number: int, nodes: str) -> str:
    """The key of the call that follows so many like it in a scope. `nodes` are those of an unsaved subgraph."""
    return key_hash("task", scope, call.policy.tool, call.args_hash, number, nodes)


def given_hash(call: PendingCall, task: GraphTask) -> str | None:
    """For a model's tool with defaults: the hash of the arguments without them, as an id or a time is new each time."""
    _, run, is_own_code = task.serving
    if run is None or run.inputs is None or not is_own_code or not run.inputs.keys() < call.args.keys():
        return None
    if call.policy.is_tool or compat.is_called_by_tool():
        return hash_of({name: call.args[name] for name in run.inputs})
    return None


def message_keys(call: PendingCall, task: GraphTask, hashes: list[str], number: int) -> list[str]:
    """The keys of a call that serves a request, one for each hash of its arguments."""
    request = task.request
    if request is None or not request.message_id:
        return []
    # A subgraph inherits the id of the tool call that started it, and may make any number of calls under it.
    if request.tool not in call.policy.names and (request.answers or task.graph_ns):
        return []
    asked = (request.message_id, request.repeats, request.name, request.answers)
    return [key_hash("message", *asked, call.policy.tool, args_hash, number) for args_hash in hashes]
