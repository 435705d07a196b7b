"""Which call of an earlier attempt a call repeats, and whether this attempt has left any of those out."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from .._core.errors import ConflictError
from .._core.process import cached_property
from .._ledger.call_log import NOT_HAPPENED, CallRecord
from .._ledger.pending import PendingCall
from .._ledger.receiver import Likeness, Receiver
from .call_keys import ArgumentHashes, task_keys
from .earlier_calls import EarlierCalls, hashes_of, made_by, made_inside, visits_to
from .other_threads import has_same_input, on_other_threads
from .places import Place
from .position import CallPosition

_SECONDS_FOR_A_BETTER_FIT = 0.25


class NotYet(Exception):
    """A call beside this one may fit the recorded call better, and is given a moment to come."""


class Unclear(Exception):
    """Nothing tells whether the call is this recorded one. The text follows "it was called so before, but"."""

    def __init__(self, record: CallRecord, reason: str) -> None:
        super().__init__(reason)
        self.record = record


class _Fit(NamedTuple):
    """How well a recorded call fits the one that is being made. The least is the best."""

    is_unclear: bool
    """Nothing tells whether it is this call. That matters only if it may have acted."""
    has_other_defaults: bool
    likeness: Likeness
    differing_parts: int
    is_on_other_branch: bool
    is_second_choice: bool
    """It had another number. Or, where only its order tells, it did nothing."""


class _Given(NamedTuple):
    """A recorded call that passed for one with another receiver, and how much that one differed."""

    record: CallRecord
    likeness: Likeness


def _is_open_question(fit: _Fit, record: CallRecord) -> bool:
    return fit.is_unclear and record["status"] not in NOT_HAPPENED


class RetrySearch:
    """The earlier calls of the places around one call. Use it with the thread's ledger locked.

    Args:
        hashes: Those of the call's arguments, with and without defaults.
        number: How many like it the innermost place has made in this attempt.
    """

    def __init__(
        self, call: PendingCall, position: CallPosition, receiver: Receiver, hashes: ArgumentHashes, number: int
    ) -> None:
        self.moves: dict[str, str] = {}
        """By id: the thread from which a call that was found has to be brought."""
        self._call = call
        self._tool = call.policy.tool
        self._log = call.home
        self._position = position
        self._places = position.places
        self._own = position.places[-1]
        self._receiver = receiver
        self._hashes = hashes
        self._number = number
        self._taken: set[str] = self._own.notes.setdefault("taken", set())
        self._waits_since: float | None = None
        self._waits_at: EarlierCalls | None = None

    # One recorded call.

    def is_alike(self, record: CallRecord) -> bool:
        if record["tool"] != self._tool or set(self._hashes.known).isdisjoint(hashes_of(record)):
            return False
        return not self._is_ruled_out(record)

    def _is_ruled_out(self, record: CallRecord) -> bool:
        # Another thread's call has its secrets there.
        return self._log.get(record["id"]) is not None and self._hashes.rule_out(record)

    def is_free(self, record: CallRecord) -> bool:
        """Whether this attempt at the innermost place has not made a call."""
        return record["id"] not in self._taken and "see_thread" not in record

    def is_news(self, record: CallRecord) -> bool:
        """Whether a call is free, and was recorded after this attempt had looked."""
        return self.is_free(record) and record["id"] not in self._own_earlier().ids

    def likeness(self, record: CallRecord) -> Likeness:
        """How the receiver compares with a recorded call's."""
        compared = self._receiver.compare(record.get("receiver", {}))
        return compared[0] if compared else Likeness.UNCLEAR

    def difference(self, record: CallRecord) -> str:
        """What sets a like call apart from this one, as a clause for a message."""
        compared = self._receiver.compare(record.get("receiver", {}))
        if compared is None:
            return "this clone lacks the key that tells receivers apart"
        return f"with another {', '.join(compared[1])}" if compared[1] else "by a release that recorded no receiver"

    def take(self, call_id: str) -> None:
        """This call is that one, so no other call of this attempt is."""
        self._taken.add(call_id)
        for place, earlier in self._earlier_calls():
            if call_id in earlier.threads:
                self.moves[call_id] = earlier.threads[call_id]
                place.lookups.setdefault("moved", set()).add(call_id)

    # The same call.

    def find(self, note: Callable[[CallRecord, CallRecord], object]) -> CallRecord | None:
        """The call that this one repeats. It may raise `NotYet` or `Unclear`. `note` adds facts to a call's record."""
        best = None
        for match in self._matches():
            if best is None or (match[0], match[1]["started_at"]) < (best[0], best[1]["started_at"]):
                best = match
            if not any(best[0]):
                break
        given_away: list[_Given] = self._own.notes.setdefault(("given away", self._tool, self._hashes.own[-1]), [])
        is_renewed = best is not None and self._is_renewed(best[1])
        if best is None or is_renewed:
            self._check_is_not_among(given_away, note)
        if best is None:
            return self._from_changed_send()
        fit, record, place, earlier = best
        is_unclear = _is_open_question(fit, record)
        if is_unclear or is_renewed or fit.is_on_other_branch:
            patience = min(_SECONDS_FOR_A_BETTER_FIT, self._call.policy.grace)
            earlier.waited_since = earlier.waited_since or time.monotonic()
            # Of two that wait for one call, the one whose client is only renewed goes first.
            if time.monotonic() < earlier.waited_since + (
                patience if fit.likeness > Likeness.RENEWED else patience / 2
            ):
                raise NotYet
        if is_unclear:
            is_off_path = "visits" in record and self._is_off_path(place, record)
            raise Unclear(record, "in a node with another cache policy" if is_off_path else self.difference(record))
        if record["id"] in earlier.threads and not self._has_same_input(place, earlier, record):
            raise Unclear(record, "on another thread, which was given another input")
        if is_renewed:
            given_away.append(_Given(record, fit.likeness))
        return record

    def _is_renewed(self, record: CallRecord) -> bool:
        """Whether the receiver is known not to be the very one on record."""
        compared = self._receiver.compare(record.get("receiver", {}))
        return compared is not None and bool(compared[1])

    def _matches(self) -> Iterator[tuple[_Fit, CallRecord, Place, EarlierCalls]]:
        for place, earlier in self._earlier_calls():
            if not earlier.ids:
                continue
            is_gone = partial(self._is_accounted_for, place, earlier)
            for listed in earlier.alike(self._tool, self._hashes.known, self._receiver.digests(), is_gone):
                record = self._log.get(listed["id"]) or listed
                if self._is_ruled_out(record):
                    continue
                fit = self._fit(place, record) if "visits" in record else self._format_1_fit(place, record)
                if fit is None:
                    continue
                is_decided = record["id"] in earlier.verdicts and (
                    _is_open_question(fit, record) or self._is_renewed(record) or record["id"] in earlier.threads
                )
                if not is_decided:
                    yield fit, record, place, earlier

    def _fit(self, place: Place, record: CallRecord) -> _Fit | None:
        """`None` if the recorded call is another one."""
        visits = visits_to(place, record)
        is_off_path = self._is_off_path(place, record)
        if is_off_path and not self._may_have_new_cache_policy(place, record):
            return None
        compared = self._receiver.compare(record.get("receiver", {}))
        is_updated = self._position.was_changed_since(record, "update")
        likeness, parts = compared or (Likeness.UNCLEAR if is_updated else Likeness.SAME, [])
        was_refused = bool(parts) and self._was_refused(record)
        # A loop may have counted its tries in the receiver, and then this is the first try of that very call.
        if was_refused and (likeness is not Likeness.UNCLEAR or not self._receiver.digests().keys() >= {*parts}):
            return None
        limit = self._most_change(record)
        is_idle = record["status"] in NOT_HAPPENED
        # Just past the limit, a person's update may or may not be what changed the receiver.
        if likeness > limit + is_updated:
            return None
        is_unclear = likeness > limit or was_refused or is_off_path
        if place is self._own:
            is_elsewhere, is_second = False, all(visit.get("number") != self._number for visit in visits)
            is_second = is_idle if parts else is_second
        else:
            is_elsewhere, is_second = all(visit.get("branch") != place.branch for visit in visits), is_idle
        has_other_defaults = record["args_hash"] not in self._call.args_hashes
        # A record lacks the parts that its body changed, so those that it lacks only break a tie with a renewal.
        beyond = self._receiver.parts_beyond(record.get("receiver", {}))
        likeness = max(likeness, Likeness.RENEWED) if beyond else likeness
        return _Fit(is_unclear, has_other_defaults, likeness, len(parts) + beyond, is_elsewhere, is_second)

    def _is_off_path(self, place: Place, record: CallRecord) -> bool:
        return place is not self._own and not any(map(place.is_on_path_of, visits_to(place, record)))

    def _may_have_new_cache_policy(self, place: Place, record: CallRecord) -> bool:
        """Nodes of one name that differ in being cached are two, unless the program has changed between attempts."""
        is_retry = any(not around.is_first or around.restarts.has_any for around in self._places)
        return not is_retry and any(visit.get("path") == place.path for visit in visits_to(place, record))

    def _most_change(self, record: CallRecord) -> Likeness:
        """How far the receiver may differ from a recorded call's, for this call to be a retry of it."""
        if "receiver_counts" in record:
            return Likeness.SAME if record["receiver_counts"] is True else Likeness.RENEWED
        if "same_as" in record and "scope" not in record:
            # A verdict on a call that never ran is for that call's receiver, in as much doubt as stopped it.
            return Likeness.CHANGED if self._is_requested else Likeness.UNCLEAR
        for run, notes in self._own.earlier_runs.items():
            # A tool that is run again though nothing failed serves its request for someone else.
            if record["id"] in notes.get("taken", ()) and not (record["status"] == "done" and run and run.has_failed):
                return Likeness.RENEWED
        if self._position.was_changed_since(record, "update"):
            return Likeness.UNCLEAR if self._is_requested else Likeness.MOVED_ON
        return Likeness.UNCLEAR if self._position.was_changed_since(record, "edit") else Likeness.CHANGED

    def _was_refused(self, record: CallRecord) -> bool:
        """Whether this receiver is one that was refused in the attempt in which another made a call."""
        compared = filter(None, map(self._receiver.compare, record.get("refused", ())))
        return any(likeness <= Likeness.RENEWED and likeness < self.likeness(record) for likeness, _ in compared)

    def _format_1_fit(self, place: Place, record: CallRecord) -> _Fit:
        """Format 1 recorded no receiver. But a call has its secrets, and its number is in its keys."""
        has_other_secrets = self._call.has_secrets and not self._call.has_args_of(record)
        is_numbered = place is self._own and not self._position.unsaved_nodes
        is_second = self._format_1_keys.isdisjoint(record["keys"]) if is_numbered else record["status"] in NOT_HAPPENED
        likeness = Likeness.RENEWED if has_other_secrets else Likeness.SAME
        is_updated = self._position.was_changed_since(record, "update") and not self._is_requested
        is_unclear = is_updated and self._receiver.is_from_state and record["status"] not in NOT_HAPPENED
        has_other_defaults = record["args_hash"] not in self._call.args_hashes
        return _Fit(is_unclear, has_other_defaults, likeness, 0, place is not self._own, is_second)

    @property
    def _is_requested(self) -> bool:
        """Whether the call serves a model's request, which a change of the state leaves as it is."""
        return any(place.request is not None for place in self._places)

    @cached_property
    def _format_1_keys(self) -> set[str]:
        return {task_keys(self._call, scope, self._number, "")[-1] for scope in self._position.format_1_scopes}

    def _check_is_not_among(self, given_away: list[_Given], note: Callable[[CallRecord, CallRecord], object]) -> None:
        """A call for another receiver may have had this one's result, in the belief that it was its own retry."""
        digests = self._receiver.digests().items()
        for given, likeness in given_away:
            is_exact = "receiver" in given and given["receiver"].items() <= digests
            if is_exact or self.likeness(given) <= Likeness.RENEWED < likeness:
                record = self._log.get(given["id"])
                if record and record["attempt"] == given["attempt"]:
                    note(record, {"receiver_counts": True if is_exact else "unless renewed"})
                    raise ConflictError(
                        f"{self._tool} did not run: this retry called it for another receiver first, and that call "
                        "was given this one's result.",
                        where=self._tool,
                        fix="They are now known to be two calls. Resume, and each gets its own.",
                    )

    def _from_changed_send(self) -> CallRecord | None:
        """The call of another `Send`, if an update changed both that one and this task's."""
        for place in self._places:
            task = place.frames[0].task
            for key in place.frames[0].changed_sends() if place.is_task else ():
                for record in filter(self.is_alike, self._log.in_scope(key)):
                    is_left = self.is_free(record) and self._position.was_changed_since(record, "update")
                    is_there = any(v["place"] == key and v.get("path") == place.path for v in record.get("visits", ()))
                    has_acted = record["status"] not in NOT_HAPPENED
                    if is_left and is_there and has_acted and self.likeness(record) <= Likeness.UNCLEAR:
                        if task.request:
                            return record  # The request has a new id, and nothing else has changed.
                        raise Unclear(record, f"by one of the Sends to {task.node!r} that an update has changed")
        return None

    # The earlier calls.

    def _earlier_calls(self) -> Iterator[tuple[Place, EarlierCalls]]:
        """Those of each place, innermost first."""
        yield self._own, self._own_earlier()
        for place in reversed(self._places[:-1]):
            key = (EarlierCalls, self._log.name, place.serves is None)
            if key not in place.lookups:
                place.lookups[key] = EarlierCalls(made_inside(place, self._log))
            yield place, place.lookups[key]
            elsewhere = on_other_threads(self._position, place)
            if elsewhere:
                yield place, elsewhere

    def _own_earlier(self) -> EarlierCalls:
        notes = self._own.notes
        if EarlierCalls not in notes:
            notes[EarlierCalls] = EarlierCalls([*self._of_format_1(), *made_by(self._own, self._log)])
        earlier: EarlierCalls = notes[EarlierCalls]
        return earlier

    def _of_format_1(self) -> Iterator[CallRecord]:
        # All the unsaved subgraphs of a task share a scope, so it is looked up once.
        notes = self._position.frames[0].task.notes if self._position.unsaved_nodes else {}
        for scope in self._position.format_1_scopes:
            if scope not in notes:
                notes[scope] = [record for record in self._log.in_scope(scope) if "visits" not in record]
            yield from notes[scope]

    def _is_accounted_for(self, place: Place, earlier: EarlierCalls, listed: CallRecord) -> bool:
        """Whether a recorded call is that of some other call in this attempt at a place."""
        call_id = listed["id"]
        if call_id in earlier.threads:
            if call_id in place.lookups.get("moved", ()) or place.has_opened(earlier.threads[call_id]):
                return True
            return any(map(place.is_beside, visits_to(place, listed)))
        record = self._log.get(call_id)
        if record is None or call_id in self._taken:
            return True
        if "see_thread" in record and any(around.has_opened(record["see_thread"]) for around in self._places):
            return True
        if "visits" not in record:
            return place is not self._own and not place.has_replaced_subgraphs(self._position.task)
        visits = visits_to(place, record)
        # With none here, it is a call of format 1 that another place has claimed.
        return not visits or (place is not self._own and any(map(place.is_beside, visits)))

    def _has_same_input(self, place: Place, earlier: EarlierCalls, record: CallRecord) -> bool:
        """A person's verdict on a stopped call holds whatever the input."""
        return "stopped_over" in record or has_same_input(self._position, place, earlier.threads[record["id"]])

    # Calls that are left out.

    def missed_calls(self) -> list[CallRecord] | None:
        """The calls that this attempt leaves out. `None` while they may still come."""
        found = next(self._missed(), None)
        if found is None:
            return []
        place, earlier, _ = found
        earlier.waiting.add(self)
        self._waits_at = earlier
        self._waits_since = self._waits_since or time.monotonic()
        # A subgraph's other branches may have a model to ask first. Those that wait here too will not come.
        policy = self._call.policy
        may_be_slow = place is not self._own and place.others_running() >= len(earlier.waiting)
        seconds = max(policy.timeout, policy.grace) if may_be_slow else policy.grace
        if time.monotonic() < self._waits_since + seconds:
            return None
        return [record for _, _, record in self._missed()]

    def stop_waiting(self) -> None:
        if self._waits_at:
            self._waits_at.waiting.discard(self)
            self._waits_at = None

    def _missed(self) -> Iterator[tuple[Place, EarlierCalls, CallRecord]]:
        """The calls in which an earlier attempt may have acted, and which this attempt has not made again."""
        for place, earlier in self._earlier_calls():
            if place.serves is not None:
                continue  # A request is gone only if a person took it out.
            for call_id, listed in list(earlier.unmade.items()):
                if not self._is_missed(place, earlier, listed):
                    del earlier.unmade[call_id]
                elif not self._is_known_to_be_another(place, self._log.get(call_id) or listed):
                    yield place, earlier, listed

    def _is_missed(self, place: Place, earlier: EarlierCalls, listed: CallRecord) -> bool:
        if self._is_accounted_for(place, earlier, listed):
            return False
        for stopped in earlier.verdicts.get(listed["id"], ()):
            # That a call has happened already says nothing of one that comes in its place, in other words again.
            if stopped["status"] != "done" or "scope" in stopped or self._is_accounted_for(place, earlier, stopped):
                return False
        record = self._log.get(listed["id"]) or listed
        if record["status"] in NOT_HAPPENED or self._position.was_changed_since(record, "update"):
            return False
        if "stopped_over" in record and "scope" not in record:
            return False  # It never ran.
        # A middleware may run a tool several times on purpose, with other arguments.
        through = {visit.get("through") for visit in visits_to(place, record)}
        return not any(
            record["id"] in notes.get("taken", ())
            or (not (run and run.has_failed) and through & notes.get("live", set()))
            for run, notes in place.earlier_runs.items()
        )

    def _is_known_to_be_another(self, place: Place, record: CallRecord) -> bool:
        """Whether this call surely does not come in the place of a missed one."""
        if self.is_alike(record) and (record.get("receiver_counts") or self._was_refused(record)):
            return True
        if place is self._own:
            return False
        visits = visits_to(place, record)
        branches = {visit.get("branch") for visit in visits}
        if place.branch not in branches and branches <= place.held_up:
            return True
        # A node whose result comes from a cache does not run, and so makes no call.
        return all("cached" in visit and not place.is_on_path_of(visit) for visit in visits)
