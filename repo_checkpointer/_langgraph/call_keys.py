"""The hashes that a call in a graph is recorded under, if it has no business key. They must never change.

The task key makes a new call's id, and the message keys find a model's request on another branch. Format 1 recorded no
visits, so its calls are found by their scope and these keys alone. None has the thread's id, so a copy knows its calls.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import lru_cache

from .._ledger.call_log import CallRecord
from .._ledger.pending import PendingCall, hash_of_some, key_hash
from . import compat
from .task import GraphTask

_remembered = lru_cache(1024, typed=True)
"""For a hash that all the calls of a task need, and that depends on nothing but its arguments."""


@_remembered
def place_key(*names: str) -> str:
    """The key of a place: a task's namespace with any request that it serves, or the id of a guarded call."""
    return key_hash("place", *names)


@_remembered
def path_of(nodes: str) -> str:
    """A hash of the names of the nodes around a call."""
    return key_hash("path", nodes)[:16]


@_remembered
def scope_of(task_ns: str, call_id: str | None, outer_id: str | None) -> str:
    """A hash of a task, the model's call that it serves, and the guarded call that its graph runs in."""
    return key_hash("scope", [task_ns, call_id], outer_id)


def unsaved_scope(task_ns: str, outer_id: str | None) -> str:
    """The scope of all calls in the subgraphs that a task runs under `checkpointer=False`."""
    return key_hash("scope", [task_ns], outer_id)


def inner_scope(outer_id: str) -> str:
    """The scope of the calls that a guarded call's body makes itself."""
    return key_hash("scope", outer_id)


def task_keys(call: PendingCall, scope: str, number: int, nodes: str) -> list[str]:
    """The key of the call that follows so many like it in a scope, and then any other that it had in format 1.

    `nodes` are those of an unsaved subgraph.
    """
    return [key_hash("task", scope, call.policy.tool, args_hash, number, nodes) for args_hash in call.args_hashes]


class ArgumentHashes:
    """The hashes by which a call is like another.

    Attributes:
        given: For a model's tool with defaults: the hash without them, as an id or a time is new each time.
        own: The hash of all its arguments, and then any `given`. These are what it is recorded under.
        known: Those, and any others that format 1 gave it, whose patterns took look-alikes for secrets.
    """

    def __init__(self, call: PendingCall, task: GraphTask) -> None:
        names = _given_names(call, task)
        self._call = call
        self._names = call.args.keys() if names is None else names
        self.given = None if names is None else hash_of_some(call.args, names)
        self.own = [call.args_hash, *filter(None, [self.given])]
        old_given = [] if names is None else [hash_of_some(call.format_1_args, names)]
        self.known = list(dict.fromkeys([*self.own, *call.args_hashes, *old_given]))

    def rule_out(self, record: CallRecord) -> bool:
        """Whether a call that was found by one of the `known` hashes is another one."""
        return self._call.differs_in_look_alike(record, self._names)


def _given_names(call: PendingCall, task: GraphTask) -> Collection[str] | None:
    """The arguments that a model gave, if its tool has defaults for others."""
    _, run, is_own_code = task.serving
    if run is None or run.inputs is None or not is_own_code or not run.inputs.keys() < call.args.keys():
        return None
    if call.policy.is_tool or compat.is_called_by_tool():
        return run.inputs.keys()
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
