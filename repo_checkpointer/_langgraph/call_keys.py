"""The keys of a call in a graph that has no business key. They are stored, so what goes into them must not change."""

from __future__ import annotations

import heapq
import threading
from collections.abc import Hashable
from dataclasses import dataclass, field

from .._ledger.pending import PendingCall, hash_of, key_hash
from .barrier import Barrier
from .task import GraphTask, Request, node_names, task_of

_mutex = threading.Lock()


def scope_of(task: GraphTask, unsaved: str | None, call_id: str | None) -> str:
    """A hash of the place in which calls are counted: a task, and the model's call that it serves.

    `unsaved` is the outermost namespace around the task that is under `checkpointer=False`.
    """
    outer_id = task.outer.id if task.outer else None
    # A replay skips the calls inside a guarded call, so those count in a scope of their own.
    if task.is_inside:
        return key_hash("scope", outer_id)
    # In an unsaved subgraph the model is asked again after a crash, so its ids tell nothing.
    place = [task.ns, call_id] if unsaved is None else [task_of(unsaved)]
    return key_hash("scope", place, outer_id)


@dataclass
class Claims:
    """The calls that one attempt at a task has made, set against those of its earlier attempts."""

    keys: set[str] = field(default_factory=set)
    """The task keys of this attempt's calls."""
    earlier: dict[str, list[str]] | None = None
    """The keys, by call id, of earlier calls that this attempt has not made again so far. `None` until looked up."""


class _Tally:
    """Numbers identical calls. A number that was given back is the next to be taken."""

    def __init__(self) -> None:
        self._next = 0
        self._free: list[int] = []
        self._by_holder: dict[Hashable, int] = {}

    def take(self) -> int:
        if self._free:
            return heapq.heappop(self._free)
        self._next += 1
        return self._next - 1

    def give_back(self, number: int) -> None:
        heapq.heappush(self._free, number)

    def take_for(self, holder: Hashable) -> int:
        """As `take`, but one holder always gets the same number."""
        if holder not in self._by_holder:
            self._by_holder[holder] = self.take()
        return self._by_holder[holder]

    def give_back_for(self, holder: Hashable) -> None:
        if holder in self._by_holder:
            self.give_back(self._by_holder.pop(holder))


class CallKeys:
    """Counts a call among those like it, and makes its keys. A stored call that has any of them is this call.

    The task key, which comes first, says where in a run the call stands. A message key names the model's request, and
    survives forks. Neither has the thread's id, so a copied thread knows its calls.
    """

    def __init__(self, call: PendingCall, task: GraphTask, barrier: Barrier, scope: str) -> None:
        request = task.request if task.outer is None else None
        # However often a middleware runs the tool for one unanswered request, each run makes the same calls.
        tool_run = task.serving.run if request and not request.answers else None
        alike = (scope, call.policy.tool, call.args_hash)
        notes = task.notes
        self._subgraph_tally: _Tally | None = None
        with _mutex:
            self._tally: _Tally = notes.setdefault((*task.execution, tool_run, alike), _Tally())
            self._count = self._tally.take()
            if barrier.unsaved is None or task.is_inside:
                nodes = ""
                execution = task.execution
                number = self._count
            else:
                # An unsaved subgraph's tasks get new ids after a crash, so identical calls are numbered across them.
                nodes = node_names(task.ns)
                execution = (barrier.progress.runs,)
                self._holder = (task.ns, task.tool_call_id if tool_run else None, self._count)
                self._subgraph_tally = notes.setdefault((*execution, nodes, alike), _Tally())
                number = self._subgraph_tally.take_for(self._holder)
            task_key = key_hash("task", *alike, number, nodes)
            self.claims: Claims = notes.setdefault((*execution, scope), Claims())
            self.claims.keys.add(task_key)
        self.keys = [task_key]
        if request:
            self.keys += self._message_keys(call, task, request)

    def give_back(self) -> None:
        """Free the call's number, so that the next one like it in this attempt gets the same keys."""
        with _mutex:
            self._tally.give_back(self._count)
            if self._subgraph_tally:
                self._subgraph_tally.give_back_for(self._holder)

    def _message_keys(self, call: PendingCall, task: GraphTask, request: Request) -> list[str]:
        policy = call.policy
        is_requested_tool = request.tool in policy.names
        # A subgraph inherits the id of the tool call that started it, and may make any number of calls under it.
        serves_request = not request.answers and "|" not in task.ns
        if not request.message_id or not (is_requested_tool or serves_request):
            return []
        hashes = [call.args_hash]
        given = task.serving.given
        if policy.is_tool and given is not None and given < call.args.keys():
            # A default may be new each time, as an id or a time is.
            hashes.append(hash_of({name: call.args[name] for name in given}))
        asked = (request.message_id, request.repeats, request.call_id, request.answers)
        return [key_hash("message", *asked, policy.tool, args_hash, self._count) for args_hash in hashes]
