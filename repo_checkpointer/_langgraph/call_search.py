"""Recognising a call in a graph that has no business key: is it the same as a recorded one, or new, or can nobody tell?

A call is the same as one with its tool and arguments that is

1. from an earlier attempt at one of its places (places.py), and not yet made again in this one;
2. for the same request of a model, on a branch that the thread has left;
3. from an earlier step, with an outcome that the graph never had.

Their receivers choose among several, and may rule one out. Any other call is new, unless an earlier attempt acted in a
call that this one does not make again.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from functools import cached_property, partial
from typing import NamedTuple, cast

from .._core.errors import ConflictError
from .._ledger.call_log import NOT_HAPPENED, CallRecord, Visit
from .._ledger.call_site import CallIdentity, CallSite, NeedsUnlock
from .._ledger.pending import PendingCall, key_hash, quoted
from .._ledger.receiver import SECRET_ARGUMENTS, Receiver, is_context, is_credential, is_injected_scalar
from .call_keys import given_hash, message_keys, task_key
from .earlier_calls import EarlierCalls, Tally, hashes_of, made_by, made_inside, visits_to
from .other_threads import move_call, on_other_threads, read_other_threads
from .places import Place
from .position import CallPosition

_POSITION_FIELDS = ("checkpoint", "ns", "parents", "task")
_SECONDS_FOR_A_BETTER_FIT = 0.25
_CONFIRM = 'graph.update_state(config, None, as_node="__copy__")'

_mutex = threading.Lock()


class _Fit(NamedTuple):
    """How well a recorded call fits the one that is being made. The least is the best."""

    is_unclear: bool
    """Nothing tells whether it was for this receiver."""
    has_other_arguments: bool
    differences: int
    is_elsewhere: bool
    is_out_of_turn: bool
    """Another call was made in its turn, or where calls are not counted, it did nothing."""

    @property
    def may_be_anothers(self) -> bool:
        return bool(self.is_unclear or self.differences or self.is_elsewhere)


class _Match(NamedTuple):
    fit: _Fit
    record: CallRecord
    earlier: EarlierCalls


class GraphIdentity(CallIdentity):
    """One entry into a guarded function, set against the calls that its thread has recorded."""

    def __init__(self, call: PendingCall, site: CallSite, position: CallPosition) -> None:
        self._call = call
        self._tool = call.policy.tool
        self._log = call.home
        self._site = site
        self._position = position
        self._places = position.places
        self._own = position.places[-1]
        self._receiver = Receiver(call)
        self._given_hash = given_hash(call, position.task)
        self._hashes = [call.args_hash, *filter(None, [self._given_hash])]
        with _mutex:
            self._tally: Tally = self._own.notes.setdefault((Tally, self._tool, self._hashes[-1]), Tally())
            self._number, self._id = self._tally.take(self._receiver)
        self._taken: set[str] = self._own.notes.setdefault("taken", set())
        """The ids of the calls that this attempt at the innermost place has made."""
        self._comes_from: str | None = None
        self._is_prepared = False
        self._not_before = 0.0
        self._passed: dict[str, bool] = {}
        self._waits_since: float | None = None
        self._waits_at: EarlierCalls | None = None

    def is_ready(self) -> bool:
        """With no lock held: look up what `find` needs from other logs. False if it is too early to decide."""
        if not self._is_prepared:
            self._receiver.digests()
            for place in self._places[:-1]:
                place.live.add(cast(str, place.through))
            read_other_threads(self._call.call_store, self._position)
            self._is_prepared = True
        return time.monotonic() >= self._not_before

    def find(self) -> CallRecord | None:
        self._stop_waiting()
        if self._id is None:
            record = self._from_earlier_attempt() or self._from_changed_send()
            record = record or self._from_other_branch() or self._from_earlier_step()
            if record is None:
                return None
            self._id = record["id"]
            self._taken.add(self._id)
        record = self._log.get(self._id)
        elsewhere = record.get("see_thread") if record else self._comes_from
        if elsewhere is not None:
            raise NeedsUnlock(partial(self._bring, self._id, elsewhere))
        return self._visited(record) if record else None

    def may_be_new(self, fields: CallRecord) -> bool:
        """A retry must make its earlier attempts' calls again before a new one, or the new one replaces them."""
        found = self._missed_call()
        if found is None:
            return True
        place, earlier, missed = found
        self._waits_at = earlier
        earlier.waiting.add(self)
        self._waits_since = self._waits_since or time.monotonic()
        # A subgraph's other branches may have a model to ask first. Those that wait here too will not come.
        policy = self._call.policy
        may_be_slow = place is not self._own and place.others_running() >= len(earlier.waiting)
        if time.monotonic() < self._waits_since + (max(policy.timeout, policy.grace) if may_be_slow else policy.grace):
            return False
        is_here = missed["id"] not in earlier.threads
        arguments = quoted(self._log.whole(missed)["args"]) if is_here else "…"
        raise ConflictError(
            f"The retry diverged: this task called {missed['tool']}({arguments}) "
            f"before, and now calls {self._tool}({quoted(fields['args'])}) instead, which did not run.",
            where=self._tool,
            fix=f"If both are wanted, say so with {_CONFIRM}, and resume: new calls then run, and none is repeated. "
            f"If not, put back any value that was edited, or {self._site.skip_advice()}. "
            "If the first call is only slow to come, raise once(grace=...).",
        )

    def start(self, before: CallRecord) -> CallRecord:
        keys = [] if before else [self._free_key()]
        self._id = before.get("id") or key_hash(self._position.thread_id, keys[0])
        self._taken.add(self._id)
        fields: CallRecord = {"id": self._id, "scope": self._position.scope}
        fields |= self._facts(before)
        fields["keys"] = keys + fields["keys"]
        if self._given_hash:
            fields["given_hash"] = self._given_hash
        if self._receiver.digests():
            fields["receiver"] = self._receiver.digests()
        return fields

    def finish(self, stored: CallRecord) -> CallRecord:
        facts: CallRecord = {"keys": stored["keys"], "visits": stored.get("visits", [])}
        if self._receiver.digests():
            facts["receiver"] = self._receiver.digests(only_lasting=True)
        return facts

    def give_back(self) -> None:
        self._stop_waiting()
        with _mutex:
            self._tally.give_back(self._number, self._id, self._receiver)

    # 1. An earlier attempt at one of the call's places.

    def _from_earlier_attempt(self) -> CallRecord | None:
        best = None
        for match in self._matches():
            if best is None or match.fit < best.fit:
                best = match
            if not any(best.fit):
                break
        if best is None or best.fit.differences:
            self._check_was_not_given_away()
        if best is None:
            return self._from_another_worker()
        fit, record, earlier = best
        if fit.may_be_anothers:
            if earlier.patience_ends is None:
                earlier.patience_ends = time.monotonic() + min(_SECONDS_FOR_A_BETTER_FIT, self._call.policy.grace)
            if time.monotonic() < earlier.patience_ends:
                raise NeedsUnlock(self._pause)
        if fit.is_unclear:
            raise self._unclear_receiver(record)
        if fit.differences:
            self._own.notes.setdefault(("given away", self._tool, self._hashes[-1]), []).append(record)
        self._comes_from = earlier.threads.get(record["id"])
        if self._comes_from is not None:
            for place in self._places:
                place.notes.setdefault("moved", set()).add(record["id"])
        return record

    def _matches(self) -> Iterator[_Match]:
        for place, earlier in self._earlier_calls():
            for listed in earlier.alike(self._tool, self._hashes, partial(self._is_accounted_for, place, earlier)):
                record = self._log.get(listed["id"]) or listed
                if place is self._own or any(visit.get("path") == place.path for visit in visits_to(place, record)):
                    fit = self._fit(place, record)
                    if fit:
                        yield _Match(fit, record, earlier)

    def _earlier_calls(self) -> Iterator[tuple[Place, EarlierCalls]]:
        """The earlier calls of each place, innermost first."""
        log, own = self._log, self._own
        if (EarlierCalls, "own") not in own.notes:
            in_scope = [record for scope in self._position.format_1_scopes for record in log.in_scope(scope)]
            of_format_1 = [record for record in in_scope if "visits" not in record]
            own.notes[EarlierCalls, "own"] = EarlierCalls(of_format_1 + made_by(own, log))
        yield own, own.notes[EarlierCalls, "own"]
        for place in reversed(self._places[:-1]):
            key = (EarlierCalls, log.name, place.serves is None)
            if key not in place.notes:
                place.notes[key] = EarlierCalls(made_inside(place, log))
            yield place, place.notes[key]
            elsewhere = on_other_threads(self._position, place)
            if elsewhere:
                yield place, elsewhere

    def _is_accounted_for(self, place: Place, earlier: EarlierCalls, listed: CallRecord) -> bool:
        """Whether a recorded call is that of some other call in this attempt at a place."""
        call_id = listed["id"]
        if call_id in earlier.threads:
            if call_id in place.notes.get("moved", ()) or place.has_opened(earlier.threads[call_id]):
                return True
            return any(map(place.is_beside, visits_to(place, listed)))
        record = self._log.get(call_id)
        if record is None or call_id in self._taken:
            return True
        if "see_thread" in record and any(around.has_opened(record["see_thread"]) for around in self._places):
            return True
        if place is self._own:
            # Another place may have claimed a call of format 1, whose scopes are wider.
            return "visits" in record and not visits_to(place, record)
        return any(map(place.is_beside, visits_to(place, record)))

    def _fit(self, place: Place, record: CallRecord) -> _Fit | None:
        """`None` if the recorded call was for another receiver."""
        has_other_arguments = record["args_hash"] != self._call.args_hash
        is_idle = record["status"] in NOT_HAPPENED
        if "visits" not in record:
            has_other_secrets = self._call.has_secrets and not self._call.has_args_of(record)
            is_out_of_turn = is_idle if self._position.unsaved_nodes else self._format_1_keys.isdisjoint(record["keys"])
            return _Fit(False, has_other_arguments, has_other_secrets, False, is_out_of_turn)

        telling = self._differences(record)
        if telling and (record.get("receiver_counts") or self._was_made_for_this_request(record)):
            return None
        is_unclear = False
        if telling != [] and self._position.was_changed_since(record, "update", "edit"):
            # A person has not changed a model's request by changing the state, so a new client or key leaves it as is.
            is_requested = any(around.request is not None for around in self._places)
            if is_idle or (telling and (not is_requested or any(map(is_injected_scalar, telling)))):
                return None
            is_unclear = telling is None or not all(map(is_credential, telling))
            is_unclear = is_unclear and not self._position.was_changed_since(record, "confirmed")
        visits = visits_to(place, record)
        is_elsewhere = all(visit.get("branch") != place.branch for visit in visits) and place is not self._own
        is_out_of_turn = all(visit.get("number") != self._number for visit in visits) if place is self._own else is_idle
        return _Fit(is_unclear, has_other_arguments, len(telling or ()), is_elsewhere, is_out_of_turn)

    def _differences(self, record: CallRecord) -> list[str] | None:
        """The parts of the receiver that are not as recorded, but for its context. `None` if that cannot be told."""
        differences = self._receiver.differences(record.get("receiver", {}))
        return None if differences is None else [name for name in differences if not is_context(name)]

    def _bring(self, call_id: str, thread_id: str) -> None:
        if move_call(self._call.call_store, call_id, thread_id, self._log):
            self._comes_from = None
        else:
            self._pause()

    def _pause(self) -> None:
        self._not_before = time.monotonic() + 0.005

    def _was_made_for_this_request(self, record: CallRecord) -> bool:
        """Whether an earlier run of the tool in this very attempt made a call, and this run is no retry of it."""
        for run, notes in self._own.earlier_runs.items():
            if record["id"] in notes.get("taken", ()):
                return record["status"] != "done" or not (run and run.has_failed)
        return False

    def _check_was_not_given_away(self) -> None:
        """A call for another receiver may have had this one's record, in the belief that it was its own retry."""
        for given in self._own.notes.get(("given away", self._tool, self._hashes[-1]), ()):
            record = self._log.get(given["id"])
            if record and record["attempt"] == given["attempt"] and self._differences(record) == []:
                self._note(record, {"receiver_counts": True})
                raise ConflictError(
                    f"{self._tool} did not run: this retry called it for another receiver first, and that call was "
                    "given this one's result.",
                    where=self._tool,
                    fix="They are now known to be two calls. Resume, and each gets its own.",
                )

    def _from_another_worker(self) -> CallRecord | None:
        """A call that was recorded here after this attempt began. Or one that format 1 moved here from another step."""
        for record in self._log.find([self._task_key(self._number)]):
            is_here = "visits" not in record or any("number" in visit for visit in visits_to(self._own, record))
            fit = self._fit(self._own, record) if is_here and record["id"] not in self._taken else None
            if fit and not fit.may_be_anothers and "see_thread" not in record:
                return record
        return None

    def _from_changed_send(self) -> CallRecord | None:
        """The call of a `Send` that an update dropped, if this task's `Send` came in its place."""
        for place in self._places:
            task = place.frames[0].task
            for key in place.frames[0].replaced_sends() if place.is_task else ():
                for record in filter(self._is_alike, self._log.in_scope(key)):
                    is_free = record["id"] not in self._taken and self._position.was_changed_since(record, "update")
                    is_there = any(v["place"] == key and v.get("path") == place.path for v in record.get("visits", ()))
                    if is_free and is_there and record["status"] not in NOT_HAPPENED and self._has_receiver_of(record):
                        if task.request:
                            return record  # The request has a new id, and nothing else has changed.
                        raise self._unclear_send(task.node)
        return None

    # 2. The same request on another branch.

    def _from_other_branch(self) -> CallRecord | None:
        keys = self._message_keys
        found = [record for key in keys for record in self._log.find([key]) if record["id"] not in self._taken]
        path = self._position.path
        found = [record for record in found if record.get("path", path) == path and self._has_receiver_of(record)]
        found = [record for record in found if not self._position.is_beside(record)]
        unknown = [record for record in found if record["id"] not in self._passed]
        if unknown:
            # That takes the thread's log, whose lock comes before the ledger's.
            raise NeedsUnlock(lambda: self._passed.update(self._position.passed(unknown)))
        left = [record for record in found if not self._passed[record["id"]]]
        return min(left, key=lambda record: (record["status"] in NOT_HAPPENED, record["started_at"]), default=None)

    # 3. An earlier step's doubt or verdict.

    def _from_earlier_step(self) -> CallRecord | None:
        call, position = self._call, self._position
        for record in self._log.awaited_calls():
            if "scope" not in record or not self._is_alike(record) or not position.is_later_than(record):
                continue
            is_doubt = call.call_store.status(record) == "in_doubt"
            if is_doubt and call.policy.in_doubt != "retry":
                is_retry = self._has_receiver_of(record, despite=SECRET_ARGUMENTS)
            else:
                is_open = is_doubt or "unclaimed" in record
                is_retry = is_open and self._has_receiver_of(record) and position.is_in_turn_of(record, call)
            if is_retry:
                return self._note(record, self._site.describe() | self._facts(record), without=_POSITION_FIELDS)
        return None

    def _is_alike(self, record: CallRecord) -> bool:
        return record["tool"] == self._tool and not set(self._hashes).isdisjoint(hashes_of(record))

    def _has_receiver_of(self, record: CallRecord, despite: str = "") -> bool:
        """Whether a call in another step was for this receiver. Its credentials and context may have moved on."""
        differences = self._receiver.differences(record.get("receiver", {})) or ()
        return all(
            name == despite or (name != SECRET_ARGUMENTS and (is_context(name) or is_credential(name)))
            for name in differences
        )

    # New calls.

    def _missed_call(self) -> tuple[Place, EarlierCalls, CallRecord] | None:
        """A call in which an earlier attempt may have acted, and which this attempt has not made again."""
        for place, earlier in self._earlier_calls():
            # A request is gone only if a person took it out.
            for call_id, listed in list(earlier.unmade.items()) if place.serves is None else ():
                if self._is_missed(place, earlier, listed):
                    return place, earlier, listed
                del earlier.unmade[call_id]
        return None

    def _is_missed(self, place: Place, earlier: EarlierCalls, listed: CallRecord) -> bool:
        if self._is_accounted_for(place, earlier, listed):
            return False
        record = self._log.get(listed["id"]) or listed
        if record["status"] in NOT_HAPPENED or self._position.was_changed_since(record, "update", "confirmed"):
            return False
        # A middleware may run a tool several times on purpose, with other arguments.
        through = {visit.get("through") for visit in visits_to(place, record)}
        return not any(
            record["id"] in notes.get("taken", ())
            or (not (run and run.has_failed) and through & notes.get("live", set()))
            for run, notes in place.earlier_runs.items()
        )

    def _stop_waiting(self) -> None:
        if self._waits_at:
            self._waits_at.waiting.discard(self)

    def _free_key(self) -> str:
        """The first task key from this call's number on that no call has."""
        counted = (self._position.scope, self._tool, self._call.args_hash, self._position.unsaved_nodes)
        last_used = self._position.frames[0].task.notes
        number = max(self._number, last_used.get(counted, 0) if self._position.unsaved_nodes else 0)
        while self._log.find([self._task_key(number)]):
            number += 1
        if self._position.unsaved_nodes:
            last_used[counted] = number
        return self._task_key(number)

    def _task_key(self, number: int) -> str:
        return task_key(self._call, self._position.scope, number, self._position.unsaved_nodes)

    @cached_property
    def _format_1_keys(self) -> set[str]:
        return {task_key(self._call, scope, self._number, "") for scope in self._position.format_1_scopes}

    @cached_property
    def _message_keys(self) -> list[str]:
        if self._places[0].outer_id:
            return []
        return message_keys(self._call, self._position.task, self._hashes, self._number)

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

    @cached_property
    def _visits(self) -> list[Visit]:
        return [place.visit(self._number) for place in self._places]

    def _visited(self, record: CallRecord) -> CallRecord:
        """Record that this attempt has come for a call, if that is news, so that no other call takes it too."""
        facts = self._facts(record)
        is_news = facts["visits"] != record.get("visits") or facts.get("changed") != record.get("changed")
        if (is_news or "unclaimed" in record) and self._call.call_store.status(record) in ("done", "in_doubt"):
            return self._note(record, facts)
        return record

    def _note(self, record: CallRecord, facts: CallRecord, without: tuple[str, ...] = ()) -> CallRecord:
        """Add facts to a call that is not running."""
        dropped = (*without, "unclaimed")
        before = {name: value for name, value in self._log.whole(record).items() if name not in dropped}
        status = "in_doubt" if record["status"] == "started" else record["status"]
        self._call.record(cast(CallRecord, before), facts | {"status": status, "at": record["at"]})
        noted = self._log.get(record["id"])
        assert noted
        return noted

    # Stops.

    def _unclear_receiver(self, record: CallRecord) -> ConflictError:
        differences = self._differences(record)
        if differences is None:
            reason = "the key that tells its receivers apart is in another copy's .local/"
        else:
            reason = f"its {', '.join(name.lstrip('$') for name in differences)} is different now"
        return ConflictError(
            f"{self._tool} did not run: it was called with these arguments before the state was changed, and {reason}. "
            "Nothing tells whether this is the same call.",
            where=self._tool,
            fix=f"If it is, say so with {_CONFIRM}, and resume. If not, {self._site.skip_advice()}.",
        )

    def _unclear_send(self, node: str) -> ConflictError:
        return ConflictError(
            f"{self._tool} did not run: an update has changed the Sends to {node!r}, and one that is gone made a call "
            "just like this one. Nothing tells whether they are the same.",
            where=self._tool,
            fix=f"If this is another call, say so with {_CONFIRM}, and resume. If it is the same, resume from the "
            f"checkpoint before the update, or {self._site.skip_advice()}.",
        )


def _visit_key(visit: Visit) -> tuple[str | None, ...]:
    return visit["place"], visit.get("through"), visit.get("path")
