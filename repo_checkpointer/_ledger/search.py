"""Finding the recorded call that an attempt without a business key repeats."""

from __future__ import annotations

from .._history.fold import History
from .._json import Record
from .attempt import Attempt
from .journal import checkpoints_of, rank
from .lineage import Lineage, Origin

_PLACE = ("checkpoint", "ns", "parents")


class Untraced(Exception):
    """The log must be asked about these calls. That cannot be done under the ledger's lock, which comes second."""

    def __init__(self, records: list[Record]) -> None:
        self.records = records


class Search:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._book, self._home = attempt, attempt.book, attempt.journals[0]
        self._origins: dict[str, Origin] = {}

    def by_place(self) -> Record | None:
        """With the journal locked."""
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
        """With no journal locked."""
        task = self._attempt.task
        assert task

        def origins(history: History) -> dict[str, Origin]:
            lineage = Lineage(history, task, self._attempt.unveil)
            return {record["id"]: lineage.origin_of(record) for record in untraced.records}

        self._origins |= self._book.store.thread(task.thread_id).read(origins)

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
        for record in list(self._home.awaited.values()):
            is_same = record["args_hash"] == fields["args_hash"] and record["tool"] == self._attempt.policy.tool
            if is_same and "scope" in record and self._follows(record) and self._awaits_retry(record):
                change = {name: fields[name] for name in _PLACE if name in fields}
                change["keys"] = [*record["keys"], *fields["keys"]]
                return self._claim(record, change, without=_PLACE)
        return None

    def _awaits_retry(self, record: Record) -> bool:
        if "unclaimed" not in record:
            return self._book.status(record) == "in_doubt"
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
        self._book.record(self._attempt.journals, before, change | standing)
        return self._home.calls[record["id"]]
