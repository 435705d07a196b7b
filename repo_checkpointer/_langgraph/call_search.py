"""Finding the recorded call that an attempt without a business key repeats."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import chain
from typing import NamedTuple

from .._core.json import Json, Record, dumps
from .._ledger.attempt import Attempt
from .._ledger.call_log import checkpoints_of, rank
from .._threads.channels import START
from .._threads.history import Checkpoint, History
from .._threads.status import metadata_field
from .._threads.thread import open_thread
from .._threads.values import Value
from .call_site import GraphTask, Request

_PLACE = ("checkpoint", "ns", "parents")


class Untraced(Exception):
    """The log must be asked about these calls. That cannot be done under the ledger's lock, which comes second."""

    def __init__(self, records: list[Record]) -> None:
        self.records = records


class Search:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._call_store, self._home = attempt, attempt.call_store, attempt.call_logs[0]
        self._origins: dict[str, CallOrigin] = {}

    def by_place(self) -> Record | None:
        """With the call_log locked."""
        identity, home = self._attempt.identity, self._home
        assert identity
        if identity.claims.earlier is None:
            identity.claims.earlier = {r["id"]: r["keys"] for r in home.in_scope(identity.scope)}
        found = home.find(identity.keys)
        by_message = [record for record in found if identity.keys[0] not in record["keys"]]
        others = {record["id"] for record in self._traced(by_message) if self._origins[record["id"]].is_other_request}
        found = [record for record in found if record["id"] not in others]
        # A fork from an earlier turn also finds the calls of later ones.
        done = [record for record in found if record["status"] == "done"]
        record = min(done, key=lambda r: str(r["started_at"])) if done else max(found, key=rank, default=None)
        if not record:
            return self._adopt()
        record = self._with_same_secrets(record, identity.scope)
        return self._claim(record, {}) if "unclaimed" in record else record

    def trace(self, untraced: Untraced) -> None:
        """With no call_log locked."""
        task = self._attempt.task
        assert task

        def origins(history: History) -> dict[str, CallOrigin]:
            lineage = Lineage(history, task, self._attempt.decode_opaque)
            return {record["id"]: lineage.origin_of(record) for record in untraced.records}

        self._origins |= open_thread(self._call_store.store, task.thread_id).read(origins)

    def _traced(self, records: list[Record]) -> list[Record]:
        if untraced := [record for record in records if record["id"] not in self._origins]:
            raise Untraced(untraced)
        return records

    def _with_same_secrets(self, record: Record, scope: str) -> Record:
        """Calls that differ only in a secret are numbered as identical ones, and may come in another order."""
        attempt = self._attempt
        if not attempt.has_secrets or attempt.has_args_of(record):
            return record
        alike = (other for other in self._home.in_scope(scope) if other["tool"] == record["tool"])
        return next(filter(attempt.has_args_of, alike), record)

    def _adopt(self) -> Record | None:
        """A later step that repeats a call whose outcome the graph never had is retrying it."""
        fields = self._attempt.fields
        for record in list(self._home.state.awaited.values()):
            is_same = record["args_hash"] == fields["args_hash"] and record["tool"] == self._attempt.policy.tool
            if is_same and "scope" in record and self._follows(record) and self._awaits_retry(record):
                change = {name: fields[name] for name in _PLACE if name in fields}
                change["keys"] = [*record["keys"], *fields["keys"]]
                return self._claim(record, change, without=_PLACE)
        return None

    def _awaits_retry(self, record: Record) -> bool:
        if "unclaimed" not in record:
            return self._call_store.status(record) == "in_doubt"
        self._traced([record])
        return not self._origins[record["id"]].is_left_behind

    def _follows(self, record: Record) -> bool:
        """Whether a graph has moved on from the step that made a call. A call on a parallel branch is another call."""
        assert self._attempt.task
        here = self._attempt.task.checkpoints
        return any(here.get(ns, checkpoint_id) != checkpoint_id for ns, checkpoint_id in checkpoints_of(record).items())

    def _claim(self, record: Record, change: Record, without: tuple[str, ...] = ()) -> Record:
        before = {key: value for key, value in self._home.whole(record).items() if key not in (*without, "unclaimed")}
        # A verdict keeps its time.
        standing = {"status": "done", "at": record["at"]} if record["status"] == "done" else {"status": "in_doubt"}
        self._call_store.record(self._attempt.call_logs, before, change | standing)
        return self._home.state.calls[record["id"]]


class CallOrigin(NamedTuple):
    is_left_behind: bool
    """Whether a person has since started a new turn, or given the result of the call's node."""
    is_other_request: bool
    """Whether the model has been asked anew since."""


class Lineage:
    """`decode_opaque` opens a value that a user's serializer made."""

    def __init__(self, history: History, task: GraphTask, decode_opaque: Callable[[Json], Json]) -> None:
        self._history, self._decode_opaque, self._request = history, decode_opaque, task.request
        self._runs = {ns: self._back_to_input(ns, checkpoint_id) for ns, checkpoint_id in task.checkpoints.items()}
        self._asked_in = {ns for ns, run in self._runs.items() if task.request and self._brought(run, task.request)}

    def origin_of(self, record: Record) -> CallOrigin:
        there, is_earlier = checkpoints_of(record), False
        if turn := self._runs[""]:
            made = self._history.find("", root := there.get("", ""))
            is_earlier = made.order < turn[-1].order if made else root < turn[-1].id
        was_updated = any(
            step.parent == there.get(ns) and metadata_field(self._history, step, "source") == "update"
            for ns, run in self._runs.items()
            for step in run
        )
        was_put_aside = self._request and self._request.was_put_aside(self._decode_opaque(record.get("tool_call_id")))
        is_other = any(ns not in there if ns else is_earlier for ns in self._asked_in)
        return CallOrigin(bool(is_earlier or was_updated or was_put_aside), is_other)

    def _back_to_input(self, ns: str, checkpoint_id: str) -> list[Checkpoint]:
        history, run = self._history, []
        checkpoint = history.find(ns, checkpoint_id)
        for found in chain([checkpoint], history.ancestors(checkpoint)) if checkpoint else ():
            run.append(found)
            if metadata_field(history, found, "source") == "input":
                return run
        return []

    def _brought(self, run: list[Checkpoint], request: Request) -> bool:
        """Whether a message came about in this run of a graph, and was not there once its input was taken in."""
        if len(run) < 2:
            return False
        if request.channel not in self._history.delta_channels:
            return not self._has(run[-2].state.values.values(), request)
        given = [value for channel, value in run[-1].state.values.items() if channel == START]
        written = (w.value for step in run[1:-1] for w in step.writes.values() if w.channel == request.channel)
        return not self._has(given, request) and self._has(written, request)

    def _has(self, values: Iterable[Value], request: Request) -> bool:
        return any(dumps(request.message_id) in dumps(self._decode_opaque(self._history.values.get(v))) for v in values)
