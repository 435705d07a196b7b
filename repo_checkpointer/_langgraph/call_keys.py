"""What makes two calls the same call."""

from __future__ import annotations

import heapq
import threading
from collections.abc import Hashable
from dataclasses import dataclass, field

from .._core.json import TAG, Json, Record, digest, dumps, dumps_sorted, tag_of
from .._core.secrets import SECRET
from .._ledger.policy import Policy
from .call_site import GraphTask, node_names, task_of

_mutex = threading.Lock()


@dataclass
class Claims:
    """The calls that one attempt at a task has made, set against those of its earlier attempts."""

    keys: set[str] = field(default_factory=set)
    earlier: dict[str, list[str]] | None = None
    """The keys, by call id, of earlier calls that this attempt has not made again so far."""


class _Tally:
    """Numbers identical calls. A number that was given back is the next to be taken."""

    def __init__(self) -> None:
        self._next = 0
        self._free: list[int] = []
        self.slots: dict[Hashable, int] = {}

    def take(self) -> int:
        if self._free:
            return heapq.heappop(self._free)
        self._next += 1
        return self._next - 1

    def give_back(self, number: int) -> None:
        heapq.heappush(self._free, number)


class Identity:
    """The keys of a call without a business key. A stored call that has any of them is this call.

    The task key says where in a run the call stands. The message key names the model's request, and survives forks.
    Neither has the thread's id, so a copied thread knows its calls.
    """

    def __init__(self, task: GraphTask, policy: Policy, args: Record, args_hash: str) -> None:
        request = task.request if task.outer is None else None
        is_own = request is not None and request.tool in policy.names
        is_open = request is not None and not request.answers
        # However often a middleware runs the tool for one request, each run makes the same calls.
        run = task.serving.run if is_open else None
        self.scope = scope_of(task, task.request.call_id if task.request else None)
        notes, what = task.notes, (self.scope, policy.tool, args_hash)
        self._shared: _Tally | None = None
        with _mutex:
            self._tally: _Tally = notes.setdefault((*task.execution, run, what), _Tally())
            self._count = number = self._tally.take()
            place, attempt = "", task.execution
            if task.unsaved is not None and not task.is_inside:
                # Inner tasks get new ids after a crash, so identical calls are numbered across all of them.
                place, attempt = node_names(task.ns), (task.level.runs,)
                self._shared = shared = notes.setdefault((*attempt, place, what), _Tally())
                self._slot = (task.ns, task.tool_call_id if run else None, self._count)
                if self._slot not in shared.slots:
                    shared.slots[self._slot] = shared.take()
                number = shared.slots[self._slot]
            self.claims: Claims = notes.setdefault((*attempt, self.scope), Claims())
            self.keys = [key_hash("task", *what, number, place)]
            self.claims.keys.add(self.keys[0])
        # A subgraph inherits the id of the tool call that started it, and may make any number of calls under it.
        if request and request.message_id and (is_own or (is_open and "|" not in task.ns)):
            asked = (request.message_id, request.repeats, request.call_id, request.answers)
            hashes = [args_hash]
            if policy.is_tool and (given := task.serving.given) is not None and given < args.keys():
                # A default may be new each time, as an id or a time is.
                hashes.append(hash_of({name: args[name] for name in given}))
            self.keys += [key_hash("message", *asked, policy.tool, hashed, self._count) for hashed in hashes]

    def give_back(self) -> None:
        """The call raised, so the next one like it in this attempt is a retry of it."""
        with _mutex:
            self._tally.give_back(self._count)
            if self._shared and self._slot in self._shared.slots:
                self._shared.give_back(self._shared.slots.pop(self._slot))


def scope_of(task: GraphTask, call_id: str | None) -> str:
    """A replay skips the calls inside a guarded call, so those count in a scope of their own."""
    outer = task.outer.id if task.outer else None
    if task.is_inside:
        return key_hash("scope", outer)
    # Under an unsaved level the model is asked again after a crash, so its ids tell nothing.
    where = [task.ns, call_id] if task.unsaved is None else [task_of(task.unsaved)]
    return key_hash("scope", where, outer)


def key_hash(*parts: Json) -> str:
    return digest(dumps_sorted(parts), 32)


def hash_of(json: Json) -> str:
    """A secret adds nothing to a hash: the hash goes into git, and a retry may have a fresh credential."""
    return digest(dumps_sorted(_canonical(json)))


def _canonical(json: Json) -> Json:
    if type(json) is list:
        return [_canonical(item) for item in json]
    if type(json) is not dict:
        return json
    if tag_of(json) == "secret":
        return {TAG: "secret"}
    if tag_of(json) == "str":
        return {TAG: "str", "parts": [SECRET if type(part) is dict else part for part in json["parts"]]}
    fields = {key: _canonical(item) for key, item in json.items()}
    if tag_of(json) in ("dict", "set", "frozenset"):
        fields["items"].sort(key=dumps)
    elif tag_of(json) == "model":
        fields.pop("unset", None)
    return fields
