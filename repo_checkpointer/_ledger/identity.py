"""What makes two calls the same call."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field

from .._json import TAG, Json, digest, dumps, dumps_sorted, tag_of
from .._secrets import SECRET
from .task import Task, node_names, task_of

_mutex = threading.Lock()


@dataclass
class Claims:
    """The calls that one attempt at a task has made, set against those of its earlier attempts."""

    keys: set[str] = field(default_factory=set)
    earlier: dict[str, list[str]] | None = None
    """The keys, by call id, of earlier calls that this attempt has not made again so far."""


class Identity:
    """The keys of a call without a business key. A stored call that has either one is this call.

    The task key says where in a run the call stands. The message key names the model's request, and survives forks.
    Neither has the thread's id, so a copied thread knows its calls.
    """

    def __init__(self, task: Task, tool: str, args_hash: str, outer: str | None) -> None:
        request = task.request()
        # Under an unsaved level the model is asked again after a crash, so its ids tell nothing.
        call_id = request.call_id if request and task.unsaved is None else None
        self.scope = scope_of(task, call_id, outer)
        is_own = request is not None and request.tool == tool and outer is None
        notes = task.level.notes
        what = (self.scope, tool, args_hash)
        with _mutex:
            self._taken: set[int] = notes.setdefault((*task.execution, what), set())
            # A request is one call, however often a middleware tries it. Elsewhere, a second call is meant.
            self._count = 0 if is_own and call_id else _first_free(self._taken)
            self._taken.add(self._count)
            place: list[Json] = []
            attempt: tuple[object, ...] = task.execution
            if task.unsaved is not None:
                # Inner tasks get new ids, so they are numbered in the order in which they make this very call.
                attempt, names = (task.level.runs,), node_names(task.ns)
                makers = notes.setdefault((*attempt, names, what), {})
                place = [names, makers.setdefault(task.ns, len(makers))]
            self.claims: Claims = notes.setdefault((*attempt, self.scope), Claims())
            self.keys = [key_hash("task", *what, self._count, place)]
            self.claims.keys.add(self.keys[0])
        if is_own and request and request.message_id:
            self.keys.append(key_hash("message", request.message_id, request.call_id, tool, args_hash, request.answers))

    def give_back(self) -> None:
        """The call raised, so the next one like it in this attempt is a retry of it."""
        with _mutex:
            self._taken.discard(self._count)


def _first_free(taken: set[int]) -> int:
    return len(taken) if max(taken, default=-1) < len(taken) else min(set(range(len(taken))) - taken)


def scope_of(task: Task, call_id: str | None, outer: str | None) -> str:
    """A replay skips the calls inside a guarded call, so those count in a scope of their own."""
    where = [task.ns] if task.unsaved is None else [task_of(task.unsaved), "unsaved"]
    return key_hash("scope", where, call_id, outer)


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
