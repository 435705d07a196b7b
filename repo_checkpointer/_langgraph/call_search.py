"""Recognising a call in a graph that has no business key: is it the same as a recorded one, or new, or can nobody tell?

A call is the same as one with its tool and arguments that is

1. from an earlier attempt at one of its places, and not yet made again in this one (retry_search.py);
2. for the same request of a model, on a branch that the thread has left;
3. from an earlier step, with an outcome that the graph never had.

Their receivers may rule that out, or leave it unclear. Any other call is new, unless an earlier attempt acted in a call
that this one does not make again. Where nobody can tell, the call is stopped until a person decides.

The facts that are compared come from `_threads/lineage.py` (turns and forks), `places.py`, `earlier_calls.py`,
`other_threads.py`, `nesting.py`, `tool_runs.py`, `requests.py` and `_ledger/receiver.py`. `position.py` joins them.
"""

from __future__ import annotations

import time
from functools import partial
from typing import cast

from .._core.errors import ConflictError, command
from .._core.json import ABSENT, now
from .._core.process import cached_property, new_mutex
from .._ledger.call_log import NOT_HAPPENED, CallRecord, Visit, awaits_decision, reveal
from .._ledger.call_site import CallIdentity, CallSite, NeedsUnlock
from .._ledger.call_store import SHORT_ID
from .._ledger.pending import PendingCall, key_hash, quoted
from .._ledger.receiver import Likeness, Receiver
from .call_keys import ArgumentHashes, message_keys, task_keys
from .earlier_calls import CallCounter, Raised, visits_to
from .other_threads import move_call, read_other_threads
from .position import CallPosition
from .retry_search import NotYet, RetrySearch, Unclear

_POSITION_FIELDS = ("checkpoint", "ns", "parents", "task")
_PAUSE_SECONDS = 0.005
_MOST_REFUSED = 8

_mutex = new_mutex()


class Superseded(BaseException):
    """Ends a task that has outlived its attempt. No `except Exception` may turn this into a result for a resume."""


class GraphIdentity(CallIdentity):
    """One entry into a guarded function, set against the calls that its thread has recorded."""

    def __init__(self, call: PendingCall, site: CallSite, position: CallPosition) -> None:
        self._call = call
        self._tool = call.policy.tool
        self._log = call.home
        self._site = site
        self._position = position
        self._receiver = Receiver(call, position.task.state_texts)
        self._hashes = ArgumentHashes(call, position.task)
        with _mutex:
            self._counter: CallCounter = position.places[-1].notes.setdefault(
                (CallCounter, self._tool, self._hashes.own[-1]), CallCounter()
            )
            self._number, self._raised = self._counter.take(self._receiver)
        self._retries = RetrySearch(call, position, self._receiver, self._hashes, self._number)
        self._id: str | None = None
        self._unclear: Unclear | None = None
        self._passed: dict[str, bool] = {}
        self._is_prepared = False
        self._is_stopped = False
        self._not_before = 0.0

    def is_ready(self) -> bool:
        """With no lock held: look up what `find` needs from other logs. False if it is too early to decide."""
        if not self._is_prepared:
            self._receiver.digests()
            for place in self._position.places[:-1]:
                place.go_through()
                place.held_up.discard(place.branch)
            read_other_threads(self._call.call_store, self._position)
            self._is_prepared = True
        return time.monotonic() >= self._not_before

    def find(self) -> CallRecord | None:
        self._retries.stop_waiting()
        self._unclear = None
        if self._id is None:
            try:
                found = self._search()
            except NotYet:
                raise NeedsUnlock(self._pause) from None
            except Unclear as unclear:
                self._unclear = unclear
                return None
            if found is None:
                return None
            self._id = found["id"]
            self._retries.take(self._id)
        record = self._log.get(self._id)
        elsewhere = record.get("see_thread") if record else self._retries.moves.get(self._id)
        if elsewhere is not None:
            raise NeedsUnlock(partial(self._bring, self._id, elsewhere))
        if record and "same_as" in record and self._has_no_result(record):
            # A person has said that the stopped call is that other one.
            self._id = record["same_as"]
            self._retries.take(self._id)
            return self.find()
        return self._visited(record) if record else None

    def may_be_new(self, fields: CallRecord) -> bool:
        # The retry has looked at the ledger already, so it would not see this call, and would make it too.
        if any(place.is_given_up() for place in self._position.places[:-1]):
            raise Superseded(f"{self._tool} did not run: this attempt has failed, and its retry makes the call.")
        if self._unclear:
            like = self._unclear.record
            cause = f"{self._tool}({quoted(fields['args'])}) did not run: it was called so before, but {self._unclear}"
            raise self._stop(fields | {"same_as": like["id"]}, [like], f"{cause}. Nothing tells if that was this call.")
        missed = self._retries.missed_calls()
        if not missed:
            return missed is not None
        first = self._log.get(missed[0]["id"])  # Another thread's arguments must not come into this one.
        before = f"{missed[0]['tool']}({quoted(self._log.whole(first)['args']) if first else '…'})"
        difference = (
            f", {self._retries.difference(missed[0])}"
            if self._retries.is_alike(missed[0]) and "receiver" in missed[0]
            else ""
        )
        raise self._stop(
            fields,
            missed,
            f"The retry diverged: this task called {before} before, and now calls "
            f"{self._tool}({quoted(fields['args'])}) instead{difference}, which did not run.",
            "If a value was edited, put it back. If the first call is only slow to come, raise once(grace=...). ",
        )

    def start(self, before: CallRecord) -> CallRecord:
        keys = [] if before else [self._free_key()]
        self._id = before.get("id") or key_hash(self._position.thread_id, keys[0])
        self._retries.take(self._id)
        fields: CallRecord = {"id": self._id, "scope": self._position.scope}
        fields |= self._facts(before) | self._likeness_facts()
        fields["keys"] = keys + fields["keys"]
        if "stopped_over" in before:
            fields["stopped_over"] = before["stopped_over"]
        refused = before.get("refused", [])
        is_own_retry = self._raised and self._id == self._raised.call_id and before.get("status") in NOT_HAPPENED
        if is_own_retry and self._retries.likeness(before) is Likeness.RENEWED:
            # Should a retry come with that very receiver again, it is another one after all, and no renewal.
            refused = [*refused, before["receiver"]]
        return fields | self._refused(refused)

    def finish(self, stored: CallRecord) -> CallRecord:
        facts: CallRecord = {"keys": stored["keys"], "visits": stored.get("visits", [])}
        if "unclaimed" in stored:
            facts["unclaimed"] = True
        if self._receiver.digests():
            changed = self._receiver.changed_parts()
            facts["receiver"] = {name: part for name, part in self._receiver.digests().items() if name not in changed}
        return facts | self._refused(stored.get("refused", []))

    def give_back(self) -> None:
        self._retries.stop_waiting()
        # A stop is a sign that the retry has diverged, which the other branches must see too.
        for place in () if self._is_stopped else self._position.places[:-1]:
            place.held_up.add(place.branch)
        call_id = self._id or (self._raised.call_id if self._raised else None)
        raised = Raised(self._number, call_id, self._receiver, self._receiver.changed_parts())
        with _mutex:
            self._counter.give_back(raised)

    # The search.

    def _search(self) -> CallRecord | None:
        retried = self._log.get(self._raised.call_id) if self._raised and self._raised.call_id else None
        if retried and (retried["status"] not in NOT_HAPPENED or self._retries.likeness(retried) is Likeness.SAME):
            return retried
        found = self._retries.find(self._note)
        if retried:
            return found if found and found["status"] not in NOT_HAPPENED else retried
        return found or self._from_another_worker() or self._from_other_branch() or self._from_earlier_step()

    def _from_another_worker(self) -> CallRecord | None:
        """A call that was recorded here after this attempt began. Or one that format 1 moved here from another step."""
        if self._position.unsaved_nodes:
            return None  # Its tasks have ids that nobody else knows.
        own = self._position.places[-1]
        for record in self._found_by(self._task_keys):
            is_here = "visits" not in record or any("number" in visit for visit in visits_to(own, record))
            if is_here and self._retries.is_news(record) and self._retries.likeness(record) <= Likeness.UNCLEAR:
                return record
        return None

    def _from_other_branch(self) -> CallRecord | None:
        position = self._position
        if position.task.request is None:
            return None
        found = [
            record
            for record in self._found_by(self._message_keys_of(self._hashes.known))
            if record.get("path", position.path) == position.path
            and self._retries.is_free(record)
            and self._retries.likeness(record) <= Likeness.UNCLEAR
            and (self._is_own_of_format_1(record) or not position.is_beside(record))
        ]
        unknown = [record for record in found if record["id"] not in self._passed]
        if unknown:
            # That takes the thread's log, whose lock comes before the ledger's.
            raise NeedsUnlock(lambda: self._passed.update(position.passed(unknown)))

        def order(record: CallRecord) -> tuple[Likeness, bool, str]:
            return self._retries.likeness(record), record["status"] in NOT_HAPPENED, record["started_at"]

        return min((record for record in found if not self._passed[record["id"]]), key=order, default=None)

    def _is_own_of_format_1(self, record: CallRecord) -> bool:
        """Whether this very task made a call then. If its defaults are new each time, only its message key tells."""
        return "visits" not in record and record.get("scope") in self._position.format_1_scopes

    def _from_earlier_step(self) -> CallRecord | None:
        call, position = self._call, self._position
        own_key = position.places[-1].key
        awaited = []
        for record in self._log.awaited_calls():
            if "scope" in record and self._retries.is_alike(record) and position.is_later_than(record):
                is_doubt = call.call_store.status(record) == "in_doubt"
                blocks = is_doubt and call.policy.in_doubt != "retry"
                is_open = is_doubt or ("unclaimed" in record and not position.has_result_of(record, call))
                if blocks or (
                    is_open and (own_key in record.get("blocked", ()) or position.is_in_turn_of(record, call))
                ):
                    awaited.append(record)
        likeness = self._retries.likeness
        best = min(awaited, key=likeness, default=None)
        if best is None or likeness(best) > Likeness.UNCLEAR:
            return None
        if likeness(best) is Likeness.UNCLEAR:
            # The stop may have become a message to a model, whose next try is in yet another step.
            verdicts = [stop for stop in self._log.find([_stop_key(best["id"])]) if not awaits_decision(stop)]
            if verdicts and (verdicts[-1]["status"] != "done" or "scope" in verdicts[-1]):
                return None
            if not verdicts:
                if best["status"] != "done" and own_key not in best.get("blocked", ()):
                    self._note(best, {"blocked": [*best.get("blocked", ()), own_key]})
                raise Unclear(best, self._retries.difference(best))
        return self._note(best, self._site.describe() | self._facts(best), without=_POSITION_FIELDS)

    def _found_by(self, keys: list[str]) -> list[CallRecord]:
        return [record for key in keys for record in self._log.find([key]) if not self._hashes.rule_out(record)]

    def _bring(self, call_id: str, thread_id: str) -> None:
        if move_call(self._call.call_store, call_id, thread_id, self._log):
            self._retries.moves.pop(call_id, None)
        else:
            self._pause()

    def _pause(self) -> None:
        self._not_before = time.monotonic() + _PAUSE_SECONDS

    def _has_no_result(self, record: CallRecord) -> bool:
        result = reveal(self._log.whole(record), "result", self._log.attachments.vault)
        return record["status"] == "done" and result is not ABSENT and self._call.decode(result, "result") is None

    # Keys.

    def _free_key(self) -> str:
        """The first task key from this call's number on that no call has."""
        number, unsaved = self._number, self._position.unsaved_nodes
        # The calls of all the unsaved subgraphs that a task starts are numbered together.
        counted = (self._position.scope, self._tool, self._call.args_hash, unsaved)
        next_numbers = self._position.frames[0].task.notes if unsaved else {}
        number = max(number, next_numbers.get(counted, 0))
        keys = self._task_keys if number == self._number else self._task_keys_at(number)
        while self._log.find([keys[0]]):
            number += 1
            keys = self._task_keys_at(number)
        next_numbers[counted] = number + 1
        return keys[0]

    @cached_property
    def _task_keys(self) -> list[str]:
        return self._task_keys_at(self._number)

    def _task_keys_at(self, number: int) -> list[str]:
        return task_keys(self._call, self._position.scope, number, self._position.unsaved_nodes)

    @cached_property
    def _message_keys(self) -> list[str]:
        return self._message_keys_of(self._hashes.own)

    def _message_keys_of(self, hashes: list[str]) -> list[str]:
        if self._position.places[0].outer_id:
            return []
        return message_keys(self._call, self._position.task, hashes, self._number)

    # Recording.

    def _facts(self, before: CallRecord) -> CallRecord:
        """What a call's line says of its places, now that it is made from these too."""
        position = self._position
        visits = list(before.get("visits", ()))
        known = set(map(_visit_key, visits))
        visits += [visit for visit in self._visits if _visit_key(visit) not in known]
        facts: CallRecord = {"keys": list(dict.fromkeys([*before.get("keys", ()), *self._message_keys]))}
        facts |= {"visits": visits, "path": position.path, "runs": position.runs}
        if position.changed or "changed" in before:
            facts["changed"] = position.changed
        return facts

    def _likeness_facts(self) -> CallRecord:
        facts: CallRecord = {"given_hash": self._hashes.given} if self._hashes.given else {}
        if self._receiver.digests():
            facts["receiver"] = self._receiver.digests()
        return facts

    def _refused(self, known: list[dict[str, str]]) -> CallRecord:
        """The receivers that came for a like call in this attempt, and that have no record of their own to find."""
        refused = known
        if self._receiver.digests():
            with _mutex:
                others = self._counter.unrecorded(_MOST_REFUSED)
            refused = known + [other.digests() for other in others if other.digests() not in known]
        return {"refused": refused[-_MOST_REFUSED:]} if refused else {}

    @cached_property
    def _visits(self) -> list[Visit]:
        return [place.visit(self._number) for place in self._position.places]

    def _visited(self, record: CallRecord) -> CallRecord:
        """Record that this attempt has come for a call, if that is news, so that no other call takes it too."""
        facts = self._facts(record)
        is_news = facts["visits"] != record.get("visits") or facts.get("changed") != record.get("changed")
        if (is_news or "unclaimed" in record) and self._call.call_store.status(record) in ("done", "in_doubt"):
            return self._note(record, facts)
        return record

    def _note(self, record: CallRecord, facts: CallRecord, without: tuple[str, ...] = ()) -> CallRecord:
        """Add facts to a call, unless it is running."""
        if self._call.call_store.status(record) == "running":
            return record
        dropped = (*without, "unclaimed")
        before = {name: value for name, value in self._log.whole(record).items() if name not in dropped}
        status = "in_doubt" if record["status"] == "started" else record["status"]
        self._call.record(cast(CallRecord, before), facts | {"status": status, "at": record["at"]})
        noted = self._log.get(record["id"])
        assert noted
        return noted

    def _stop(self, fields: CallRecord, over: list[CallRecord], cause: str, advice: str = "") -> ConflictError:
        """Record a call that cannot go on, so that a person can give a verdict on it. Returns the error to raise."""
        self._is_stopped = True
        ids = [record["id"] for record in over]
        call_id = key_hash("stop", self._position.places[0].key, self._tool, self._hashes.own[-1], self._number, ids[0])
        stopped: CallRecord = {"kind": "call", "id": call_id, "tool": self._tool, "status": "suspended"}
        stopped |= fields | self._facts({}) | self._likeness_facts()
        stopped |= {
            "keys": [_stop_key(ids[0])],
            "stopped_over": ids,
            "is_stopped": True,
            "started_at": now(),
            "attempt": 1,
        }
        earlier = self._log.get(call_id)
        if earlier is None or earlier.get("visits") != stopped["visits"]:
            self._call.record(stopped | {"event": earlier["event"] if earlier else 0}, {"status": "suspended"})
        resolve = command("--store", self._call.call_store.store.storage.location, "resolve", call_id[:SHORT_ID])
        result = "" if "same_as" in fields else " [--result JSON]"
        error = ConflictError(
            cause,
            where=self._tool,
            fix=f"{advice}Say whether this call's effect has happened already, and resume:\n"
            f"  {resolve} --did-not-happen  (it runs)\n"
            f"  {resolve} --happened{result}  (it is skipped)\n"
            f"Or, as for a call whose arguments are new each time, {self._site.skip_advice()}.",
        )
        error.call_id = call_id
        return error


def _stop_key(call_id: str) -> str:
    """The key of the calls that were stopped over a call."""
    return key_hash("stopped over", call_id)


def _visit_key(visit: Visit) -> tuple[str | None, ...]:
    return visit["place"], visit.get("through"), visit.get("path")
