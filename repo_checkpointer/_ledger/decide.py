"""Deciding whether a guarded call's body runs."""

from __future__ import annotations

import asyncio
import inspect
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from .._core.errors import ConflictError, InDoubtError, UsageError, command
from .._core.json import Json, Record, brief, tag_of
from .._core.process import in_worker, in_worker_or_undo, running_loop, submit
from .._core.tags import plain
from .._langgraph.call_search import Search, Untraced
from .._langgraph.call_site import node_names
from .._store.lease import check_lease
from .attempt import Attempt
from .call_log import CallLog
from .call_store import StoredCall
from .calls import Call, Outcome
from .replay import Replay


class _Wait:
    """Another attempt at the call is running, or a sibling call has yet to come."""


class _Ask(NamedTuple):
    """The user's `in_doubt` function is to be asked about this call."""

    function: Callable[[Call], Any]
    call: Call
    record: Record
    is_own: bool
    """Whether the call that waits is a retry of that one."""


def decide(attempt: Attempt) -> Replay | None:
    """`None` if the body is to run: then `started` is durable, and the call's lock is held."""
    if attempt.task:
        attempt.task.wait(attempt.policy.timeout)
    judge, pauses = _Judge(attempt), _pauses()
    while isinstance(decision := judge.look(), _Wait | _Ask):
        if isinstance(decision, _Ask):
            outcome = decision.function(decision.call)
            if inspect.iscoroutine(outcome):
                run = partial(asyncio.run, outcome)
                outcome = submit(run).result() if running_loop() else run()
            judge.settle(decision, outcome)
        else:
            time.sleep(next(pauses))
    return decision


async def decide_async(attempt: Attempt) -> Replay | None:
    if attempt.task:
        await attempt.task.await_(attempt.policy.timeout)
    judge, pauses = _Judge(attempt), _pauses()
    while isinstance(decision := await in_worker_or_undo(judge.look, attempt.abandon), _Wait | _Ask):
        if isinstance(decision, _Ask):
            outcome = await asyncio.to_thread(decision.function, decision.call)
            outcome = await outcome if inspect.isawaitable(outcome) else outcome
            await in_worker(partial(judge.settle, decision, outcome))
        else:
            await asyncio.sleep(next(pauses))
    return decision


def _pauses() -> Iterator[float]:
    pause = 0.001
    while True:
        yield (pause := min(pause * 2, 0.1))


class _Judge:
    """Its methods never wait for another call, so they cannot starve the threads that do the saves."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._call_store, self._tool = attempt, attempt.call_store, attempt.policy.tool
        self._fields, self._call_logs, self._home = attempt.fields, attempt.call_logs, attempt.call_logs[0]
        self._search = Search(attempt)
        self._grace_ends: float | None = None

    def look(self) -> Replay | _Wait | _Ask | None:
        while True:
            try:
                return self._look()
            except Untraced as untraced:
                self._search.trace(untraced)

    def _look(self) -> Replay | _Wait | _Ask | None:
        attempt, home, store = self._attempt, self._home, self._call_store.store
        if attempt.turn and not attempt.turn.take():
            return _Wait()
        with self._call_store.locked(self._call_logs):
            if attempt.task:
                check_lease(store.storage, attempt.task.thread_id)
                if attempt.is_thread_gone():
                    raise ConflictError(f"{self._tool} did not run: the thread {attempt.task.thread_id!r} was deleted.")
            record = self._by_business_key(attempt.key_id) if attempt.key_id else self._search.by_place()
            status = self._call_store.status(record) if record else None
            if record and status == "done":
                home.heal(record)
                return attempt.replay(home.whole(record))
            if record and status == "running":
                self._check_may_wait(record)
                return _Wait()
            if (ask := attempt.policy.in_doubt) != "retry":
                # A model retries with new ids and arguments, so a doubt blocks its tool on the whole thread.
                doubted = (home, record) if record and status == "in_doubt" else next(self._doubted(), None)
                if doubted:
                    return self._ask(ask, *doubted, is_own=status == "in_doubt")
            if not record and not self._has_caught_up():
                return _Wait()
            return None if attempt.start(record or {}) else _Wait()

    def settle(self, ask: _Ask, outcome: object) -> None:
        if isinstance(outcome, Outcome):
            name = getattr(ask.function, "__name__", type(ask.function).__name__)
            self._call_store.settle(
                ask.record, outcome.happened, self._attempt.ledger._encoder(outcome.result), f"{name}()"
            )
            return
        if outcome is not None:
            raise UsageError(
                f"The in_doubt function of {self._tool} returned a {type(outcome).__name__}. It must return "
                "Outcome(happened=..., result=...), or None if it cannot tell. The call stays in doubt."
            )
        # The function may have called ledger.resolve() itself.
        for entry in self._call_store.entries(ask.record.get("thread_id"), only_open=True):
            if entry.record["id"] == ask.record["id"] and entry.record["event"] == ask.record["event"]:
                raise self._in_doubt_error(ask.record, is_own=ask.is_own)

    def _by_business_key(self, key_id: str) -> Record | None:
        record = self._call_store.recover(self._call_logs, key_id)
        if record and not self._attempt.has_args_of(record):
            raise ConflictError(
                f"{self._tool} did not run: its business key {_shown(self._fields['business_key'])} was used with the "
                f"arguments {_shown(self._home.whole(record)['args'])}, and now with {_shown(self._fields['args'])}. "
                "Send the same arguments, or use a new key."
            )
        return record

    def _check_may_wait(self, record: Record) -> None:
        holder = self._call_store.held.get(record["id"])
        if holder and holder.loop and holder.loop is running_loop():
            raise UsageError(
                f"{self._tool} is sync and was called on the event loop, where it would block the running call that "
                "it must wait for. It did not run. Make it async, or call it with `await asyncio.to_thread(...)`."
            )

    def _doubted(self) -> Iterator[tuple[CallLog, Record]]:
        call_log = self._call_logs[-1]
        for listed in list(call_log.state.open.values()):
            is_other = listed["tool"] == self._tool and listed["id"] != self._attempt.key_id
            if is_other and listed["id"] not in self._call_store.held:
                home, record, status = self._call_store.standing(call_log, listed)
                if status == "in_doubt":
                    yield home, record

    def _ask(self, function: str | Callable[[Call], Any], home: CallLog, record: Record, *, is_own: bool) -> _Ask:
        record = home.whole(record)
        if isinstance(function, str):
            raise self._in_doubt_error(record, is_own=is_own)
        call = self._attempt.ledger._call(StoredCall(record, "in_doubt", home.attachments), self._attempt.saver)
        return _Ask(function, call, record, is_own)

    def _in_doubt_error(self, record: Record, *, is_own: bool) -> InDoubtError:
        other = (
            f"\nThat blocks {self._tool}({_shown(self._fields['args'])}), which counts as another call, and runs on "
            "resume whatever the verdict. If it only retries the first, and that happened, take it out before: "
            f"{self._skip_step()}."
        )
        ending = f"ended with {_shown(record['error'])}" if "error" in record else "its outcome was never recorded"
        resolve = command("--store", self._call_store.store.storage.location, "resolve", record["id"][:12])
        return InDoubtError(
            f"{record['tool']}({_shown(record['args'])}) started at {record['started_at']} and {ending}, so "
            "nobody knows whether it happened. Find out, settle it with one of these, and resume:\n"
            f"  {resolve} --happened [--result JSON]\n  {resolve} --did-not-happen{'' if is_own else other}",
            record["id"],
        )

    def _has_caught_up(self) -> bool:
        """A retry must make its earlier attempts' calls again before a new one, or the new one replaces them."""
        identity = self._attempt.identity
        if not identity or not (earlier := identity.claims.earlier):
            return True
        for call_id, keys in list(earlier.items()):
            record = None if identity.claims.keys.intersection(keys) else self._home.get(call_id)
            if record is None or record["status"] in ("failed", "suspended"):
                del earlier[call_id]
                continue
            self._grace_ends = self._grace_ends or time.monotonic() + self._attempt.policy.grace
            if time.monotonic() < self._grace_ends:
                return False
            raise ConflictError(
                f"The retry diverged: this task called {record['tool']}({_shown(self._home.whole(record)['args'])}) "
                f"before, and now calls {self._tool}({_shown(self._fields['args'])}) instead, which did not run. "
                "If a value was edited, put it back. If the first call is only slow to come, raise once(grace=...). "
                "Else make the decision in an earlier node or @task, or use a business key. To move this thread on, "
                f"{self._skip_step()}. Any other update runs the node anew, and repeats its calls."
            )
        return True

    def _skip_step(self) -> str:
        node = node_names(self._attempt.task.ns).partition("|")[0] if self._attempt.task else "..."
        return f"give the node's result yourself, with graph.update_state(config, values, as_node={node!r})"


def _shown(json: Json) -> str:
    return "[opaque]" if tag_of(json) == "opaque" else brief(plain(json), 200)
