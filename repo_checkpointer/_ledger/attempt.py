"""`Attempt`: one entry into a guarded function. It decides whether the body runs, and records how that ended."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Self, TypeAlias, cast

from .._core.errors import ConflictError, InDoubtError, MissingError, RepoCheckpointerError, UsageError, command
from .._core.json import ABSENT, Record, now
from .._core.process import running_loop
from .._store.lease import check_lease
from . import prevention
from .call_log import NOT_HAPPENED, OPEN_STATUSES, CallLog, CallRecord, reveal
from .call_site import RUNNING, CallSite, NeedsUnlock, RunningCall
from .call_store import SHORT_ID, HeldCall, StoredCall
from .calls import Call, Outcome
from .pending import PendingCall, quoted

_ASKED_UNANNOUNCED = "It called interrupt(). If it always asks before it acts, guard it with once(asks_first=True)."


class RunBody:
    """The body is to run: `started` is durable, and the call's lock is held."""


class Replay(NamedTuple):
    """The call is done already, and this is what it returned."""

    result: Any
    tool_call_id: str | None
    """The model's id for the call that made the result."""
    consume: Callable[[], None]
    """Takes from the run what the body took."""
    was_raised: bool
    """Whether the body passed its result on in an exception."""


class Wait:
    """Another attempt at the call is running, or a call beside it is due first. Decide again after a pause."""


class Ask(NamedTuple):
    """The user's `in_doubt` function is to be asked about a call. Pass its answer to `settle`, and decide again."""

    function: Callable[[Call], Any]
    call: Call
    record: CallRecord
    is_own: bool
    """Whether the attempt is a retry of that call, and not just blocked by it."""
    may_quote: bool
    """Whether an error may show that call's values."""


Decision: TypeAlias = RunBody | Replay | Wait | Ask


class Attempt:
    """Use it with `with`: `decide` until the answer is `RunBody` or `Replay`, and after the body, `finish`.

    Only `decide`, `settle`, `finish`, `abandon` and `let_go` do I/O. None of them waits for another call, so they
    cannot starve the threads that do the saves.
    """

    def __init__(self, call: PendingCall, site: CallSite) -> None:
        self.site = site
        self.tool = call.policy.tool
        self.tool_call_id = site.tool_call_id or call.tool_call_id
        self._call = call
        self._call_store = call.call_store
        self._loop = running_loop()
        if any(outer.id == call.key_id for outer in RUNNING.get()):
            cause = f"{self.tool} calls itself with its own business key, and would wait for ever."
            raise UsageError(cause, where=self.tool, fix="Give the inner call another key, or leave it unguarded.")

        self._fields = call.describe(site.conversation, self.tool_call_id) | site.describe()
        if self.tool_call_id:
            self._fields["tool_call_id"] = call.encode(self.tool_call_id, "tool_call_id")
        self._identity = None if call.key_id else site.identify(call)

        self._started: CallRecord = {}
        self._held: HeldCall | None = None
        self._was_in_doubt = False
        self._has_run = False
        self._waits_since: float | None = None

    def __enter__(self) -> Self:
        self.site.begin()
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if error is not None and self._identity:
            self._identity.give_back()
        self.site.end(error)

    # Before the body.

    def decide(self) -> Decision:
        """Look at the ledger once, and say what is to happen next."""
        while self.site.take_turn():
            try:
                with self._call_store.locked(self._call.call_logs):
                    return self._decide_locked()
            except NeedsUnlock as needed:
                needed.work()
            except Exception:
                self.let_go()  # The logs' locks may fail as they are released, once the call's own is taken.
                raise
        return Wait()

    def settle(self, ask: Ask, outcome: object) -> None:
        """Record what the `in_doubt` function answered. Raises `InDoubtError` if the doubt remains."""
        if isinstance(outcome, Outcome):
            name = getattr(ask.function, "__name__", type(ask.function).__name__)
            encoding = self._call.encoding
            result = encoding.result_encoder(outcome.result)
            self._call_store.settle(ask.record, outcome.happened, result, f"{name}()", encoding.private)
            return
        if outcome is not None:
            raise UsageError(
                f"The in_doubt function of {self.tool} returned a {type(outcome).__name__}.",
                where=self.tool,
                fix="It must return Outcome(happened=..., result=...), or None if it cannot tell. "
                "The call stays in doubt.",
            )
        # The function may have called ledger.resolve() itself.
        still_open = self._call_store.entries(ask.record.get("thread_id"), only_open=True, prefix=ask.call.id)
        if any(entry.record["event"] == ask.record["event"] for entry in still_open):
            raise self._in_doubt_error(ask.record, is_own=ask.is_own, may_quote=ask.may_quote)

    def _decide_locked(self) -> Decision:
        self._check_thread()
        record = self._identity.find() if self._identity else self._find_by_business_key()
        status = self._call_store.status(record) if record else None
        if record and status == "done":
            return self._replay(record)
        if record and status == "running":
            self._check_may_wait_for(record)
            return self._wait_for_result(record)

        if self._call.policy.in_doubt != "retry":
            if record and status == "in_doubt":
                return self._ask_about(self._call.home, record, is_own=True)
            # A model retries with new ids and arguments, so a doubt blocks its tool on the whole thread.
            other = self._other_call_in_doubt()
            if other:
                return self._ask_about(*other, is_own=False)

        if not record and self._identity and not self._identity.may_be_new(self._fields):
            return Wait()
        return self._start(record or {})

    def _check_thread(self) -> None:
        """No call starts for a worker that has lost its lease, or on a thread that was deleted."""
        thread_id = self.site.thread_id
        if thread_id is None:
            return
        check_lease(self._call_store.store.storage, thread_id)
        if self._is_thread_gone():
            cause = f"{self.tool} did not run: the thread {thread_id!r} was deleted."
            raise ConflictError(cause, where=self.tool, fix="If the call is still wanted, start a new run.")

    def _is_thread_gone(self) -> bool:
        return self._call.call_logs[-1].is_empty and self.site.is_thread_gone()

    def _find_by_business_key(self) -> CallRecord | None:
        call = self._call
        assert call.key_id
        record = self._call_store.recover(call.call_logs, call.key_id)
        if not record:
            return None
        if record["status"] in NOT_HAPPENED:
            # The key is free. What the body took from its run for other arguments is no part of this call.
            if record["args_hash"] not in call.args_hashes:
                record = record.copy()
                record.pop("used", None)
        elif "erased_at" in record:
            raise self._erased_error(record)
        elif not call.has_args_of(record):
            raise self._key_conflict(record)
        return record

    def _erased_error(self, record: CallRecord) -> RepoCheckpointerError:
        cause = f"{self.tool} did not run: its business key was used by a call that has since been erased"
        if record["status"] == "done":
            fix = "If the effect is wanted a second time, use a new key."
            return MissingError(f"{cause}. That call happened, and its result is gone.", where=self.tool, fix=fix)
        fix = f"If you find that it did not, this frees the key: {self._resolve_command(record)} --did-not-happen"
        return InDoubtError(
            f"{cause}. Nobody knows whether that call happened.", record["id"], where=self.tool, fix=fix
        )

    def _key_conflict(self, record: CallRecord) -> ConflictError:
        given = quoted(self._fields["args"])
        fix = ["Send the same arguments, or use a new key."]
        if self._may_quote(record):
            before = quoted(self._call.home.whole(record)["args"])
            hint = " They differ in a class, a type or a secret, or further on." if before == given else ""
            used = f"with the arguments {before}, and now with {given}.{hint}"
            if "task" in record and record["task"] == self._fields.get("task"):
                fix.append(
                    "This node made that call. If it only retraces a call that failed before it, which cannot run "
                    f"again now that the key is used, {self.site.skip_advice()}."
                )
        else:
            used = f"outside this thread, with other arguments than {given}."
            fix.append(self._where_to_look(record))
        if self._call_store.status(record) == "in_doubt":
            fix.append(f"That call is in doubt. This frees its key: {self._resolve_command(record)} --did-not-happen")
            fix.append(prevention.advice(record))
        return ConflictError(
            f"{self.tool} did not run: its business key {quoted(self._fields['business_key'])} was used {used}",
            where=self.tool,
            fix="\n".join(fix),
        )

    def _may_quote(self, record: CallRecord) -> bool:
        """With the logs locked: whether an error may show a call's values. It is saved in the caller's thread."""
        if self.site.thread_id is None or "business_key" not in record:
            return True
        # Not by the thread's id, which may have been deleted and then given to someone else.
        listed = self._call.call_logs[-1].get(record["id"])
        return listed is not None and listed["started_at"] == record["started_at"]

    def _where_to_look(self, record: CallRecord) -> str:
        return f"See the call {record['id'][:SHORT_ID]} with: {self._call_store.store.command('calls')}"

    def _resolve_command(self, record: CallRecord) -> str:
        return command("--store", self._call_store.store.storage.location, "resolve", record["id"][:SHORT_ID])

    def _replay(self, record: CallRecord) -> Replay:
        call = self._call
        call.home.heal(record)
        record = call.home.whole(record)
        attachments = call.home.attachments
        result = reveal(record, "result", attachments.vault)
        if result is ABSENT:
            raise call.not_on_this_machine()
        return Replay(
            result=call.decode(result, "result"),
            tool_call_id=call.decode(record.get("tool_call_id"), "tool_call_id"),
            consume=self.site.prepare_replay(call, record),
            was_raised="raised" in record,
        )

    def _check_may_wait_for(self, running: CallRecord) -> None:
        held = self._call_store.held.get(running["id"])
        if held and held.loop and held.loop is running_loop():
            raise blocks_the_loop(self.tool, "the running call that it must wait for")

    def _wait_for_result(self, running: CallRecord) -> Wait:
        """As `_wait_for`. A model may be shown the refusal and ask anew, and must then get this call's result."""
        try:
            return self._wait_for(running)
        except ConflictError:
            if self._identity and self.tool_call_id and "unclaimed" not in running:
                self._call.record(self._call.home.whole(running), {"status": "started", "unclaimed": True})
            raise

    def _wait_for(self, running: CallRecord) -> Wait:
        """Wait for another attempt at this call, unless `timeout` is over."""
        timeout = self._call.policy.timeout
        self._waits_since = self._waits_since or time.monotonic()
        if time.monotonic() - self._waits_since < timeout:
            return Wait()
        raise ConflictError(
            f"{self.tool} did not run: another attempt at the same call is running, and did not end in {timeout:g} s.",
            where=self.tool,
            fix="Resume once it has ended, to get its result, or raise once(timeout=...). If its worker is stuck, end "
            f"that: the call is then in doubt.\n{self._where_to_look(running)}",
        )

    def _other_call_in_doubt(self) -> tuple[CallLog, CallRecord] | None:
        """A call of this tool on this thread that is in doubt, with the log that counts for it."""
        call_log = self._call.call_logs[-1]
        for listed in call_log.open_calls():
            is_other = listed["tool"] == self.tool and listed["id"] != self._call.key_id
            if is_other and listed["id"] not in self._call_store.held:
                home, record, status = self._call_store.standing(call_log, listed)
                if status == "in_doubt":
                    return home, record
        return None

    def _ask_about(self, home: CallLog, doubted: CallRecord, *, is_own: bool) -> Ask:
        """Raises `InDoubtError` if there is no function to ask."""
        record = home.whole(doubted)
        function = self._call.policy.in_doubt
        may_quote = self._may_quote(record)
        if isinstance(function, str):
            raise self._in_doubt_error(record, is_own=is_own, may_quote=may_quote)
        call = self._call.encoding.decode_call(StoredCall(cast(Record, record), "in_doubt", home.attachments))
        return Ask(function, call, record, is_own, may_quote)

    def _in_doubt_error(self, record: CallRecord, *, is_own: bool, may_quote: bool) -> InDoubtError:
        what = f"{record['tool']}({quoted(record['args'])})" if may_quote else f"{record['tool']}, outside this thread,"
        ending = "its outcome was never recorded"
        if "error" in record:
            ending = f"ended with {quoted(record['error']) if may_quote else 'an error'}"
        resolve = self._resolve_command(record)
        fix = [
            "Find out, settle it with one of these, and resume:",
            f"  {resolve} --happened [--result JSON]",
            f"  {resolve} --did-not-happen",
        ]
        if not is_own:
            fix.append(
                f"That blocks {self.tool}({quoted(self._fields['args'])}), which counts as another call, and runs on "
                "resume whatever the verdict. If it only retries the first, and that happened, take it out before: "
                f"{self.site.skip_advice()}."
            )
        if not may_quote:
            fix.append(self._where_to_look(record))
        fix.append(prevention.advice(record))
        return InDoubtError(
            f"{what} started at {record['started_at']} and {ending}, so nobody knows whether it happened.",
            record["id"],
            where=record["tool"],
            fix="\n".join(fix),
        )

    def _start(self, before: CallRecord) -> RunBody | Wait:
        """Take the call's lock, and make `started` durable. `before` is the line of any earlier attempt."""
        fields = self._fields | self.site.approval(self._call)
        if self._identity:
            fields |= self._identity.start(before)
        call_id = self._call.key_id or fields["id"]
        started: CallRecord = {"kind": "call", "id": call_id, "tool": self.tool, "status": "started"}
        started |= fields
        started["started_at"] = now()
        started["attempt"] = before.get("attempt", 0) + 1
        if "event" in before:
            started["event"] = before["event"]
        if "used" in before:
            started["used"] = before["used"]

        self._held = self._call_store.try_hold(call_id, self._loop)
        if self._held is None:
            return self._wait_for(started)
        self._was_in_doubt = before.get("status") in OPEN_STATUSES
        self._started = self._call.record(started, {"status": "started"})
        return RunBody()

    # The body.

    @contextmanager
    def running(self) -> Iterator[Callable[[Any], Any]]:
        """Around the body, so that it can read its key. Each argument goes through the function that this yields."""
        self._has_run = True
        with self.site.running() as pass_on:
            token = RUNNING.set((*RUNNING.get(), RunningCall(self._started["id"], self.site)))
            try:
                yield pass_on
            finally:
                RUNNING.reset(token)

    # After the body. The first three give a change for `finish`.

    def returned(self, result: Any) -> CallRecord:
        change: CallRecord = {"status": "done", "result": self._call.encode(result, "result")}
        return change | self.site.consumed(self._call, self._started)

    def raised(self, error: BaseException) -> CallRecord:
        policy = self._call.policy
        change: CallRecord
        if not self.site.is_pause(error):
            if policy.proves_nothing_happened(error):
                change = {"status": "failed", "error": self._call.encode(repr(error), "error")}
            else:
                change = self._doubt(repr(error), prevention.option_against(error, policy))
        elif policy.asks_first:
            change = {"status": "suspended"}
        else:
            change = self._doubt(_ASKED_UNANNOUNCED, prevention.ASKS_FIRST)
        return change | self.site.consumed(self._call, self._started)

    def unstorable(self, failure: BaseException) -> CallRecord:
        """The body ran, but `returned` or `raised` failed."""
        return self._doubt(repr(failure), prevention.STORABLE_RESULT)

    def _doubt(self, error: str, prevented_by: str) -> CallRecord:
        return {"status": "in_doubt", "error": self._call.encode(error, "error"), "prevented_by": prevented_by}

    def finish(self, change: CallRecord) -> None:
        """Record the outcome, and free the call. It needs no lease: what happened is true whoever has the thread."""
        assert self._held
        call, started = self._call, self._started
        # That this attempt did nothing says nothing about the one before it.
        if self._was_in_doubt and change["status"] != "done":
            change = change | {"status": "in_doubt", "prevented_by": change.get("prevented_by", prevention.IN_DOUBT)}
        try:
            # Nor does it need the store to be in order: a checkout during the call may have taken that away.
            with self._call_store.locked(call.call_logs, prepare=False):
                if not call.key_id and self._is_thread_gone():
                    return
                stored = call.home.get(started["id"]) or started
                # If this attempt lost its lock and another began, only an effect is news.
                if change["status"] == "done" or stored["attempt"] == started["attempt"]:
                    learned = self._identity.finish(stored) if self._identity else {}
                    call.record(started | learned | {"event": stored["event"]}, change)
        finally:
            self._release()

    def abandon(self) -> None:
        """The caller was cancelled before the body began, so nothing new happened."""
        if self._held:
            self.finish({"status": "failed"})

    def let_go(self) -> None:
        """The attempt was cut short, as by Ctrl-C, and its call must not stay running. It is in doubt if it has run."""
        try:
            if self._started and not self._has_run:
                with suppress(RepoCheckpointerError):  # It stays in doubt, and the caller gets the first error.
                    self.abandon()
        finally:
            self._release()

    def _release(self) -> None:
        if self._held:
            self._call_store.release(self._held)
            self._held = None


def blocks_the_loop(tool: str, awaited: str) -> UsageError:
    """The refusal of a sync call that would wait on an event loop for something which needs that loop."""
    return UsageError(
        f"{tool} is sync and was called on the event loop, where it would block {awaited}. It did not run.",
        where=tool,
        fix="Make it async, or call it with `await asyncio.to_thread(...)`.",
    )
