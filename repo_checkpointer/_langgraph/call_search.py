"""Recognising a call in a graph that has no business key: which recorded call does it repeat, if any?"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import NamedTuple, cast

from .._core.errors import ConflictError
from .._core.json import Json, dumps
from .._ledger.call_log import CallRecord, checkpoints_of, rank
from .._ledger.call_site import CallIdentity, CallSite, NeedsUnlock
from .._ledger.pending import PendingCall, key_hash, quoted
from .._threads.channels import START
from .._threads.history import Checkpoint, History
from .._threads.status import metadata_field
from .._threads.thread import open_thread
from .._threads.values import Value
from .barrier import Barrier
from .call_keys import CallKeys
from .task import GraphTask, Request

_PLACE_FIELDS = ("checkpoint", "ns", "parents")


class GraphIdentity(CallIdentity):
    """Finds a call by its keys, or else as the retry, in a later step, of one whose outcome the graph never had."""

    def __init__(self, call: PendingCall, site: CallSite, task: GraphTask, barrier: Barrier, scope: str) -> None:
        self._call = call
        self._log = call.home
        self._site = site
        self._request = task.request
        self._barrier = barrier
        self._call_keys = CallKeys(call, task, barrier, scope)
        self._claims = self._call_keys.claims
        self.keys = self._call_keys.keys
        self.scope = scope
        self._origins: dict[str, CallOrigin] = {}
        self._grace_ends: float | None = None

    def find(self) -> CallRecord | None:
        if self._claims.earlier is None:
            self._claims.earlier = {record["id"]: record["keys"] for record in self._log.in_scope(self.scope)}
        record = self._find_by_keys()
        if not record:
            return self._adopt()
        record = self._with_same_secrets(record)
        return self._claim(record, {}) if "unclaimed" in record else record

    def may_be_new(self, fields: CallRecord) -> bool:
        """A retry must make its earlier attempts' calls again before a new one, or the new one replaces them."""
        missed = self._missed_call()
        if missed is None:
            return True
        if self._grace_ends is None:
            self._grace_ends = time.monotonic() + self._call.policy.grace
        if time.monotonic() < self._grace_ends:
            return False
        tool = self._call.policy.tool
        raise ConflictError(
            f"The retry diverged: this task called {missed['tool']}({quoted(self._log.whole(missed)['args'])}) "
            f"before, and now calls {tool}({quoted(fields['args'])}) instead, which did not run.",
            where=tool,
            fix="If a value was edited, put it back. If the first call is only slow to come, raise once(grace=...). "
            "Else make the decision in an earlier node or @task, or use a business key. To move this thread on, "
            f"{self._site.skip_advice()}. Any other update runs the node anew, and repeats its calls.",
        )

    def start(self, before: CallRecord) -> CallRecord:
        call_id = before.get("id") or key_hash(self._barrier.thread_id, self.keys[0])
        return {"id": call_id, "keys": list(dict.fromkeys([*before.get("keys", ()), *self.keys])), "scope": self.scope}

    def finish(self, stored: CallRecord) -> CallRecord:
        return {"keys": stored["keys"]}

    def give_back(self) -> None:
        self._call_keys.give_back()

    def _find_by_keys(self) -> CallRecord | None:
        found = self._log.find(self.keys)
        # A message's id may come again, so a call that only a message key finds must be of the same request.
        by_message = [record for record in found if self.keys[0] not in record["keys"]]
        self._need_origins(by_message)
        others = {record["id"] for record in by_message if self._origins[record["id"]].is_other_request}
        found = [record for record in found if record["id"] not in others]
        # A fork from an earlier turn also finds the calls of later ones.
        done = [record for record in found if record["status"] == "done"]
        if done:
            return min(done, key=lambda record: record["started_at"])
        return max(found, key=rank, default=None)

    def _with_same_secrets(self, record: CallRecord) -> CallRecord:
        """Calls that differ only in a secret are numbered as identical ones, and may come in another order."""
        call = self._call
        if not call.has_secrets or call.has_args_of(record):
            return record
        alike = (other for other in self._log.in_scope(self.scope) if other["tool"] == record["tool"])
        return next(filter(call.has_args_of, alike), record)

    def _adopt(self) -> CallRecord | None:
        """A later step that repeats a call whose outcome the graph never had is retrying it. The call moves there."""
        call = self._call
        for record in self._log.awaited_calls():
            is_same = record["args_hash"] == call.args_hash and record["tool"] == call.policy.tool
            if is_same and "scope" in record and self._follows(record) and self._awaits_retry(record):
                change = self._site.describe()
                change["keys"] = [*record["keys"], *self.keys]
                return self._claim(record, change, without=_PLACE_FIELDS)
        return None

    def _follows(self, record: CallRecord) -> bool:
        """Whether a graph has moved on from the step that made a call. A call on a parallel branch is another call."""
        here = self._barrier.checkpoints
        return any(here.get(ns, checkpoint_id) != checkpoint_id for ns, checkpoint_id in checkpoints_of(record).items())

    def _awaits_retry(self, record: CallRecord) -> bool:
        """Whether a call is in doubt, or was settled and its turn is not over."""
        if "unclaimed" not in record:
            return self._call.call_store.status(record) == "in_doubt"
        self._need_origins([record])
        return not self._origins[record["id"]].is_left_behind

    def _claim(self, record: CallRecord, change: CallRecord, without: tuple[str, ...] = ()) -> CallRecord:
        """Record that a retry has come for a call, so that no later one takes it too."""
        dropped = (*without, "unclaimed")
        before = cast(
            CallRecord, {name: value for name, value in self._log.whole(record).items() if name not in dropped}
        )
        if record["status"] == "done":
            change = change | {"status": "done", "at": record["at"]}  # A verdict keeps its time.
        else:
            change = change | {"status": "in_doubt"}
        self._call.record(before, change)
        claimed = self._log.get(record["id"])
        assert claimed
        return claimed

    def _missed_call(self) -> CallRecord | None:
        """A call in which an earlier attempt at the task may have acted, and which this attempt has not made again."""
        earlier = self._claims.earlier or {}
        for call_id, keys in list(earlier.items()):
            record = None if self._claims.keys.intersection(keys) else self._log.get(call_id)
            if record and record["status"] not in ("failed", "suspended"):
                return record
            del earlier[call_id]
        return None

    def _need_origins(self, records: list[CallRecord]) -> None:
        """See that `_origins` has these calls. That takes the thread's log, whose lock comes before the ledger's."""
        unknown = [record for record in records if record["id"] not in self._origins]
        if unknown:
            raise NeedsUnlock(partial(self._trace, unknown))

    def _trace(self, records: list[CallRecord]) -> None:
        def origins(history: History) -> dict[str, CallOrigin]:
            lineage = Lineage(history, self._barrier.checkpoints, self._request, self._call.decode_opaque)
            return {record["id"]: lineage.origin_of(record) for record in records}

        self._origins |= open_thread(self._call.call_store.store, self._barrier.thread_id).read(origins)


class CallOrigin(NamedTuple):
    """What has happened on a thread between a recorded call and the running task."""

    is_left_behind: bool
    """Whether a person has since started a new turn, or given the result of the call's node."""
    is_other_request: bool
    """Whether the model has been asked anew since."""


class Lineage:
    """The checkpoints that led to the running task, back to the input of each graph around it.

    Args:
        checkpoints: By namespace, those that the task runs on.
        request: The model's call that the task serves.
        decode_opaque: Opens a value that a user's serializer made.
    """

    def __init__(
        self,
        history: History,
        checkpoints: dict[str, str],
        request: Request | None,
        decode_opaque: Callable[[Json], Json],
    ) -> None:
        self._history = history
        self._request = request
        self._decode_opaque = decode_opaque
        self._runs = {ns: self._back_to_input(ns, checkpoint_id) for ns, checkpoint_id in checkpoints.items()}
        self._asked_in = {ns for ns, run in self._runs.items() if request and self._brought(run, request)}

    def origin_of(self, record: CallRecord) -> CallOrigin:
        there = checkpoints_of(record)
        is_earlier = self._is_before_this_turn(there.get("", ""))
        was_updated = any(
            step.parent == there.get(ns) and metadata_field(self._history, step, "source") == "update"
            for ns, run in self._runs.items()
            for step in run
        )
        was_put_aside = self._request and self._request.was_put_aside(self._decode_opaque(record.get("tool_call_id")))
        return CallOrigin(
            is_left_behind=bool(is_earlier or was_updated or was_put_aside),
            is_other_request=any(ns not in there if ns else is_earlier for ns in self._asked_in),
        )

    def _is_before_this_turn(self, root_checkpoint_id: str) -> bool:
        turn = self._runs[""]
        if not turn:
            return False
        found = self._history.find("", root_checkpoint_id)
        # It may have been pruned. Ids follow time.
        return found.order < turn[-1].order if found else root_checkpoint_id < turn[-1].id

    def _back_to_input(self, ns: str, checkpoint_id: str) -> list[Checkpoint]:
        """A checkpoint and its ancestors as far as the graph's input, newest first. Empty if they do not reach it."""
        newest = self._history.find(ns, checkpoint_id)
        if newest is None:
            return []
        run = []
        for checkpoint in chain([newest], self._history.ancestors(newest)):
            run.append(checkpoint)
            if metadata_field(self._history, checkpoint, "source") == "input":
                return run
        return []

    def _brought(self, run: list[Checkpoint], request: Request) -> bool:
        """Whether a message came about in this run of a graph, and was not there once its input was taken in."""
        if len(run) < 2:
            return False
        if request.channel not in self._history.delta_channels:
            return not self._has_message(run[-2].state.values.values(), request)
        given = [value for channel, value in run[-1].state.values.items() if channel == START]
        written = (w.value for step in run[1:-1] for w in step.writes.values() if w.channel == request.channel)
        return not self._has_message(given, request) and self._has_message(written, request)

    def _has_message(self, values: Iterable[Value], request: Request) -> bool:
        message_id = dumps(request.message_id)
        return any(message_id in dumps(self._decode_opaque(self._history.values.get(value))) for value in values)
