"""One entry into a guarded function: deciding whether its body runs, and recording how it ended."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import GraphInterrupt

from .. import _langgraph
from .._errors import ConflictError, InDoubtError, UsageError, command
from .._json import Json, Record, brief, dumps, now
from .._plain import plain
from .._secrets import SECRET
from .._storage import Lock
from .._store.lease import check_lease
from .book import Entry, call_lock
from .calls import Call, Outcome
from .identity import Identity, hash_of, key_hash, scope_of
from .journal import Journal
from .replay import consume, readdress
from .task import Task

if TYPE_CHECKING:
    from .ledger import Ledger

RUNNING: ContextVar[tuple[str, ...]] = ContextVar("guarded_calls", default=())
"""The ids of the guarded calls that this code runs inside, outermost first."""

# Calls that a node makes side by side may come in another order on a retry.
_SIBLING_GRACE = 1.0


@dataclass(frozen=True)
class Policy:
    tool: str
    key: Callable[..., object] | None
    retry_on: tuple[type[BaseException], ...]
    in_doubt: Literal["raise", "retry"] | Callable[[Call], Any]
    asks_first: bool
    timeout: float


class Run:
    """`started` is durable, and the call's lock is held."""


class Wait:
    """Another attempt at the call is running, or a sibling call has yet to come."""


class Replay(NamedTuple):
    result: Any
    used: Record
    answers: list[Any]
    tool_call_id: str | None


class Ask(NamedTuple):
    """The user's `in_doubt` function is to be asked about this call."""

    call: Call
    record: Record


Decision = Run | Wait | Replay | Ask


class Attempt:
    """Making one does no I/O. `decide`, `settle`, `finish` and `abandon` do, and never wait for another call."""

    def __init__(self, ledger: Ledger, policy: Policy, args: dict[str, Any], key: object, call_id: str | None) -> None:
        self._ledger, self._book, self.policy = ledger, ledger._book, policy
        self._storage = self._book.store.storage
        tool = policy.tool
        self.task = task = Task.current(self._storage.location, tool)
        if policy.key is None and not (task and task.saves_in_time):
            cause = 'durability="exit" saves nothing in time' if task else "outside a graph with a checkpointer"
            raise UsageError(
                f"{tool} did not run: {cause}, so a retry could not be told from a new call. "
                "Give it a business key, as in once(key=lambda order_id, **_: order_id)."
            )
        self._thread_id = task.thread_id if task else None
        self._tool_call_id = (task and task.tool_call_id) or call_id
        outer = RUNNING.get()[-1] if RUNNING.get() else None
        self._saver = task.configurable[_langgraph.CHECKPOINTER_KEY] if task else None
        self._key_id = None if policy.key is None else ledger._key_id(tool, key)
        home = self._book.of_key(self._key_id) if self._key_id else self._book.of_thread(str(self._thread_id))
        self._vault = home.shelf.vault
        self._codec, self._where, self._args = (ledger._codec(home.shelf, self._saver), f"The call of {tool}", args)
        clear = self._codec.encode_clear(args, self._where, ("args",))
        self._fields: Record = {
            "args": self._encode(args, "args") if self._codec.serde else clear,
            "args_hash": hash_of(clear),
        }
        self._identity = None
        if self._key_id:
            if self._key_id in RUNNING.get():
                raise UsageError(
                    f"{tool} calls itself with its own business key {brief(key)}, and would wait for ever."
                )
            self._fields |= {"business_key": self._encode(key, "key"), "keys": [self._key_id]}
        elif task:
            self._identity = Identity(task, tool, self._fields["args_hash"], outer)
            self._fields |= {"keys": self._identity.keys, "scope": self._identity.scope}
        if task:
            self._fields |= {"thread_id": task.thread_id, "checkpoint": task.checkpoint_id}
        if self._tool_call_id:
            self._fields["tool_call_id"] = self._encode(self._tool_call_id, "tool_call_id")
        self._scope = self._identity.scope if self._identity else task and scope_of(task, task.tool_call_id, outer)
        self._record: Record = {}
        self._lock: Lock | None = None
        self._taken: dict[str, list[int]] = {}
        self._grace_ends: float | None = None
        self._was_in_doubt = False

    def decide(self) -> Decision:
        self._book.store.prepare()
        with self._locked() as journals:
            if self._thread_id is not None:
                check_lease(self._storage, self._thread_id)
                if self._thread_is_gone(journals[-1]):
                    raise ConflictError(f"{self.policy.tool} did not run: the thread {self._thread_id!r} was deleted.")
            home = journals[0]
            self._note_earlier(home)
            record = home.find(self._fields["keys"]) or self._adopt(journals)
            if record and self._key_id:
                self._check_same_args(home, record)
            status = self._book.status(record) if record else None
            if record and status == "done":
                home.heal(record)
                return self._replay(home.whole(record))
            if status == "running":
                return Wait()
            if self.policy.in_doubt != "retry":
                doubted = (home, record) if record and status == "in_doubt" else self._other_in_doubt(journals[-1])
                if doubted:
                    return self._doubt(*doubted)
            if not record and not self._has_caught_up(home):
                return Wait()
            return self._start(journals, home.whole(record) if record else {})

    def settle(self, ask: Ask, outcome: object) -> None:
        if outcome is not None and not isinstance(outcome, Outcome):
            raise UsageError(
                f"The in_doubt function of {self.policy.tool} returned {outcome!r}. It must return "
                "Outcome(happened=..., result=...), or None if it cannot tell. The call stays in doubt."
            )
        if outcome is not None:
            name = getattr(self.policy.in_doubt, "__name__", type(self.policy.in_doubt).__name__)
            self._book.settle(ask.record, outcome.happened, self._ledger._encoder(outcome.result), f"{name}()")
            return
        # The function may have called ledger.resolve() itself.
        for entry in self._book.entries(ask.record.get("thread_id"), only_open=True):
            if entry.record["id"] == ask.record["id"] and entry.record["event"] == ask.record["event"]:
                raise self._in_doubt_error(ask.record)

    def replayed(self, replay: Replay) -> Any:
        if self.task and replay.used:
            consume(self.task, replay.used, replay.answers, self.policy.tool)
        if self._tool_call_id:
            readdress(replay.result, replay.tool_call_id, self._tool_call_id)
        return replay.result

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around the body: it can read its key, and what it takes from its task is noted."""
        running, config = RUNNING.set((*RUNNING.get(), self._record["id"])), None
        if task := self.task:
            watched = _langgraph.with_counters_watched(task.configurable, self._taken)
            config = var_child_runnable_config.set({**task.config, "configurable": watched})
        try:
            yield
        finally:
            RUNNING.reset(running)
            if config:
                var_child_runnable_config.reset(config)

    def returned(self, result: Any) -> Record:
        return {"status": "done", "result": self._encode(result, "result"), **self._used()}

    def raised(self, error: BaseException) -> Record:
        policy = self.policy
        if isinstance(error, GraphInterrupt):
            if policy.asks_first:
                return {"status": "suspended", **self._used()}
            text = "It called interrupt(). If it always asks before it acts, guard it with once(asks_first=True)."
            return {"status": "in_doubt", "error": self._encode(text, "error"), **self._used()}
        is_harmless = isinstance(error, policy.retry_on)
        return {
            "status": "failed" if is_harmless else "in_doubt",
            "error": self._encode(repr(error), "error"),
            **self._used(),
        }

    def unstorable(self, failure: BaseException) -> Record:
        return {"status": "in_doubt", "error": self._encode(repr(failure), "error")}

    def finish(self, change: Record) -> None:
        """Record the outcome, even without a lease: what happened is true whoever has the thread now."""
        assert self._lock
        try:
            with self._locked() as journals:
                if not self._key_id and self._thread_is_gone(journals[0]):
                    return
                # Retries may have added their keys meanwhile.
                stored = journals[0].get(self._record["id"]) or {}
                self._book.record(
                    journals, self._record | {k: stored[k] for k in ("keys", "event") if k in stored}, change
                )
        finally:
            self._lock.release()

    def abandon(self, decision: Decision) -> None:
        """The caller was cancelled before the body began, so nothing new happened."""
        if isinstance(decision, Run):
            self.finish({"status": "in_doubt" if self._was_in_doubt else "failed"})

    def give_back(self) -> None:
        if self._identity:
            self._identity.give_back()

    @contextmanager
    def _locked(self) -> Iterator[list[Journal]]:
        with self._book.locked(self._thread_id, self._key_id) as journals:
            journals[0].shelf.vault.known.update(self._vault.known)
            yield journals

    def _encode(self, value: Any, name: str) -> Json:
        return self._codec.encode(value, self._where, (name,))

    def _thread_is_gone(self, journal: Journal) -> bool:
        if not journal.is_empty or not self.task or not self.task.saves_in_time:
            return False
        return self._storage.stamp(self._book.store.thread(self.task.thread_id).log.name) is None

    def _start(self, journals: list[Journal], before: Record) -> Decision:
        call_id = before.get("id") or self._key_id or key_hash(self._thread_id, self._fields["keys"][0])
        if not (lock := self._storage.try_lock(call_lock(call_id))):
            return Wait()
        self._was_in_doubt = before.get("status") in ("started", "in_doubt")
        head = {"kind": "call", "id": call_id, "tool": self.policy.tool, "status": "started"}
        kept = {name: before[name] for name in ("event", "used") if name in before}
        keys = list(dict.fromkeys([*before.get("keys", ()), *self._fields["keys"]]))
        fields = head | self._fields | {"keys": keys, "started_at": now(), "attempt": before.get("attempt", 0) + 1}
        try:
            self._record = self._book.record(journals, fields | kept, {"status": "started"})
        except BaseException:
            lock.release()
            raise
        self._lock = lock
        return Run()

    def _replay(self, record: Record) -> Replay:
        used = record.get("used", {}).get(self._scope, {})
        result, answers, call_id = (
            self._codec.decode(json, self._where, (name,))
            for name, json in (
                ("result", record.get("result")),
                ("answers", used.get("answers", [])),
                ("tool_call_id", record.get("tool_call_id")),
            )
        )
        return Replay(result, used, answers, call_id)

    def _used(self) -> Record:
        if not self._taken or not self.task:
            return {}
        used: Record = {name: len(numbers) for name, numbers in self._taken.items()}
        given = _langgraph.answers_given(self.task.configurable)
        if answers := [given[i] for i in self._taken.get("interrupts", ()) if i < len(given)]:
            used["answers"] = self._encode(answers, "answers")
        return {"used": self._record.get("used", {}) | {self._scope: used}}

    def _check_same_args(self, home: Journal, record: Record) -> None:
        stored = home.whole(record)["args"]
        is_same = record["args_hash"] == self._fields["args_hash"]
        # The hash leaves secrets out, so those are compared where this machine has them.
        if is_same and "secrets" in record and SECRET.encode() in dumps(stored):
            args = self._codec.decode(stored, self._where, ("args",))
            is_same = bool(self._vault.missing) or args == self._args
        if not is_same:
            raise ConflictError(
                f"{self.policy.tool} did not run: its business key {brief(plain(self._fields['business_key']))} was "
                f"used with the arguments {brief(plain(stored), 200)}, and now with "
                f"{brief(plain(self._fields['args']), 200)}. Send the same arguments, or use a new key."
            )

    def _doubted(self, journal: Journal) -> Iterator[tuple[Journal, Record]]:
        for listed in list(journal.open.values()):
            if listed["tool"] == self.policy.tool and listed["id"] != self._key_id:
                home, record = self._book.current(journal, listed)
                if self._book.status(record) == "in_doubt":
                    yield home, record

    def _other_in_doubt(self, journal: Journal) -> tuple[Journal, Record] | None:
        """A model retries with new ids and arguments, so a doubt blocks its tool on the whole thread."""
        return next(self._doubted(journal), None)

    def _adopt(self, journals: list[Journal]) -> Record | None:
        """A later step that repeats a call which raised is retrying it, and must follow how that is settled."""
        for _, record in self._doubted(journals[0]) if self._identity else ():
            is_repeat = record["args_hash"] == self._fields["args_hash"] and "business_key" not in record
            if is_repeat and "error" in record and record.get("checkpoint") != self._fields["checkpoint"]:
                change = {"keys": [*record["keys"], *self._fields["keys"]], "checkpoint": self._fields["checkpoint"]}
                self._book.record(journals, journals[0].whole(record), {"status": "in_doubt", **change})
                return journals[0].get(record["id"])
        return None

    def _doubt(self, home: Journal, record: Record) -> Ask:
        record = home.whole(record)
        if self.policy.in_doubt == "raise":
            raise self._in_doubt_error(record)
        return Ask(self._ledger._call(Entry(record, "in_doubt", home.shelf), self._saver), record)

    def _in_doubt_error(self, record: Record) -> InDoubtError:
        ending = f"ended with {brief(plain(record['error']), 200)}" if "error" in record else "its process died"
        resolve = command("--store", self._storage.location, "resolve", record["id"][:12])
        return InDoubtError(
            f"{_written(record['tool'], record)} started at {record['started_at']} and {ending}, so "
            "nobody knows whether it happened. Find out, settle it with one of these, and resume:\n"
            f"  {resolve} --happened [--result JSON]\n  {resolve} --did-not-happen",
            record["id"],
        )

    def _note_earlier(self, journal: Journal) -> None:
        if self._identity and self._identity.claims.earlier is None:
            self._identity.claims.earlier = {r["id"]: r["keys"] for r in journal.in_scope(self._identity.scope)}

    def _has_caught_up(self, journal: Journal) -> bool:
        """A retry must make its earlier attempts' calls again before a new one, or the new one replaces them."""
        if not self._identity or not (earlier := self._identity.claims.earlier):
            return True
        for call_id, keys in list(earlier.items()):
            record = None if self._identity.claims.keys.intersection(keys) else journal.get(call_id)
            if record is None or record["status"] in ("failed", "suspended"):
                del earlier[call_id]
                continue
            self._grace_ends = self._grace_ends or time.monotonic() + _SIBLING_GRACE
            if time.monotonic() < self._grace_ends:
                return False
            raise ConflictError(
                f"The retry diverged: this task called {_written(record['tool'], journal.whole(record))} before, "
                f"and now calls {_written(self.policy.tool, self._fields)} instead, which did not run. "
                "Make the decision in an earlier node or @task, so that a retry repeats it, or use a business key. "
                "To move this thread on, use graph.update_state()."
            )
        return True


def _written(tool: str, fields: Record) -> str:
    return f"{tool}({brief(plain(fields['args']), 200)})"
