"""One entry into a guarded function: what identifies it, and the lines that it adds to the ledger."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolRuntime

from .._backends import Lock
from .._core.errors import EncodingError, MissingError, UsageError
from .._core.json import ABSENT, Json, Record, dumps, dumps_sorted, now
from .._core.process import running_loop
from .._core.secrets import SECRET
from .._langgraph import compat
from .._langgraph.call_keys import Identity, hash_of, key_hash, scope_of
from .._langgraph.call_site import RUNNING, Frame, GraphTask, InterruptOrder
from .._langgraph.compat import is_config
from .._store.layout import LOG, SECRETS, local, thread_folder
from .call_log import OPEN_STATUSES, conceal, reveal
from .call_store import call_lock
from .policy import Arguments, Policy
from .replay import Replay, consume, readdress

if TYPE_CHECKING:
    from .ledger import Ledger

_IN_THREADS = (
    " If a node runs it in a thread, use LangChain's ContextThreadPoolExecutor or asyncio.to_thread(), "
    "which take the graph along."
)


class Attempt:
    """Use it with `with`. Only `start`, `replay`, `has_args_of`, `finish` and `abandon` do I/O."""

    def __init__(self, ledger: Ledger, policy: Policy, arguments: Arguments) -> None:
        self.ledger, self.call_store, self.policy = ledger, ledger._call_store, policy
        self._storage, tool = self.call_store.store.storage, policy.tool
        self.task = task = GraphTask.current(self._storage.location, tool)
        if policy.key is None and not (task and task.saves_in_time):
            cause = 'durability="exit" saves nothing in time' if task else "it is outside a graph with a checkpointer"
            raise UsageError(
                f"{tool} did not run: {cause}, so a retry could not be told from a new call. "
                f"Give it a business key, as in once(key=lambda order_id, **_: order_id).{'' if task else _IN_THREADS}"
            )
        self.key_id = None if policy.key is None else ledger._key_id(tool, arguments.key)
        if any(frame.id == self.key_id for frame in RUNNING.get()):
            raise UsageError(f"{tool} calls itself with its own business key, and would wait for ever.")
        self.call_logs = self.call_store.call_logs(task.thread_id if task else None, self.key_id)
        self.saver = task.configurable[compat.CHECKPOINTER_KEY] if task else None
        self._attachments = self.call_logs[0].attachments
        self._codec, self._where = ledger._codec(self._attachments, self.saver), f"The call of {tool}"
        self._tool_call_id = (task and task.tool_call_id) or arguments.tool_call_id
        self.fields = self._describe(arguments)

        self.identity = None
        if task and not self.key_id:
            self.identity = Identity(task, policy, self._args, self.fields["args_hash"])
            self._scope = self.identity.scope
            self.fields |= {"keys": self.identity.keys, "scope": self._scope}
        else:
            self._scope = scope_of(task, task.tool_call_id) if task else ""
        self.turn = InterruptOrder(task, ledger._askers, policy) if task and policy.asks_first else None
        self._record: Record = {}
        self._lock: Lock | None = None
        self._taken: dict[str, list[int]] = {}
        self._was_in_doubt = False
        self.loop = running_loop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if error is not None and self.identity:
            self.identity.give_back()
        if self.turn:
            self.turn.end(self._taken.get("interrupts", []), is_asking=isinstance(error, GraphInterrupt))

    def start(self, before: Record) -> bool:
        """With the call_logs locked: take the call's lock and make `started` durable. False if another has it."""
        call_id = before.get("id") or self.key_id or key_hash(self.fields["thread_id"], self.fields["keys"][0])
        if not (lock := self._storage.try_lock(call_lock(call_id))):
            return False
        self._was_in_doubt = before.get("status") in OPEN_STATUSES
        head = {"kind": "call", "id": call_id, "tool": self.policy.tool, "status": "started"}
        kept = {name: before[name] for name in ("event", "used") if name in before}
        keys = list(dict.fromkeys([*before.get("keys", ()), *self.fields["keys"]]))
        fields = head | self.fields | {"keys": keys, "started_at": now(), "attempt": before.get("attempt", 0) + 1}
        try:
            self._record = self.call_store.record(self.call_logs, fields | kept, {"status": "started"})
        except BaseException:
            lock.release()
            raise
        self._lock, self.call_store.held[call_id] = lock, self
        return True

    def replay(self, record: Record) -> Replay:
        if (result := reveal(record, "result", self._attachments.vault)) is ABSENT:
            raise MissingError(
                f"{self.policy.tool} has already run, and did not run again. Its result concerns a private channel, "
                f"so it was kept out of git, and it is not on this machine. Resume where the call ran, or copy "
                f"{local(self._attachments.folder)}/{SECRETS}/ from there."
            )
        by_scope: dict[str, Record] = record.get("used", {})
        # A fork has a new scope, but its task numbers its questions as the first did.
        used = by_scope.get(self._scope) or (next(reversed(by_scope.values()), {}) if self.identity else {})
        return Replay(
            self._decode(result, "result"),
            used,
            self._decode(used.get("answers", []), "answers"),
            self._decode(record.get("tool_call_id"), "tool_call_id"),
        )

    def replayed(self, replay: Replay) -> Any:
        if self.task and replay.used:
            consume(self.task, replay.used, replay.answers, self.policy.tool)
        if self._tool_call_id:
            readdress(replay.result, replay.tool_call_id, self._tool_call_id)
        return replay.result

    def decode_opaque(self, json: Json) -> Json:
        return self._codec.decode_opaque(json, self._where)

    @property
    def has_secrets(self) -> bool:
        return SECRET.encode() in dumps(self._args)

    def has_args_of(self, record: Record) -> bool:
        if record["args_hash"] != self.fields["args_hash"]:
            return False
        if not self.has_secrets:
            return True
        # The hash leaves secrets out, so those are compared where this machine has them.
        stored = reveal(self.call_logs[0].whole(record), "args", self._attachments.vault)
        args = None if stored is ABSENT else self._decode(stored, "args")
        again = self._codec.encode_clear(args, self._where, ("args",))
        return bool(self._attachments.vault.missing) or dumps_sorted(again) == dumps_sorted(self._args)

    @contextmanager
    def running(self) -> Iterator[Callable[[Any], Any]]:
        """Around the body: it can read its key, and what it takes from its task is noted.

        Each argument goes through the function that this yields, since a config that is passed on wins over ours.
        """
        task = self.task

        def watched(value: Any) -> Any:
            if isinstance(value, ToolRuntime):
                return dataclasses.replace(value, config=watched(value.config))
            if not task or not is_config(value) or value["configurable"].get("checkpoint_ns") != task.ns:
                return value
            return {**value, "configurable": compat.with_counters_watched(value["configurable"], self._taken)}

        running = RUNNING.set((*RUNNING.get(), Frame(self._record["id"], task.ns if task else None, {})))
        config = var_child_runnable_config.set(watched(task.config)) if task else None
        try:
            yield watched
        finally:
            RUNNING.reset(running)
            if config:
                var_child_runnable_config.reset(config)

    def returned(self, result: Any) -> Record:
        return {"status": "done", "result": self._encode(result, "result"), **self._used()}

    def raised(self, error: BaseException) -> Record:
        if not isinstance(error, GraphInterrupt):
            status, text = "failed" if isinstance(error, self.policy.retry_on) else "in_doubt", repr(error)
        elif self.policy.asks_first:
            return {"status": "suspended", **self._used()}
        else:
            status = "in_doubt"
            text = "It called interrupt(). If it always asks before it acts, guard it with once(asks_first=True)."
        return {"status": status, "error": self._encode(text, "error"), **self._used()}

    def unstorable(self, failure: BaseException) -> Record:
        return {"status": "in_doubt", "error": self._encode(repr(failure), "error")}

    def finish(self, change: Record) -> None:
        """Record the outcome, even without a lease: what happened is true whoever has the thread now."""
        assert self._lock
        # That this attempt did nothing says nothing about the one before it.
        if self._was_in_doubt and change["status"] != "done":
            change = change | {"status": "in_doubt"}
        try:
            with self.call_store.locked(self.call_logs):
                if not self.key_id and self.is_thread_gone():
                    return
                stored = self.call_logs[0].get(self._record["id"]) or self._record
                # If this attempt lost its lock and another began, only an effect is news.
                if change["status"] == "done" or stored["attempt"] == self._record["attempt"]:
                    self.call_store.record(
                        self.call_logs, self._record | {k: stored[k] for k in ("keys", "event")}, change
                    )
        finally:
            self.call_store.held.pop(self._record["id"], None)
            self._lock.release()

    def abandon(self, _decision: object) -> None:
        """The caller was cancelled before the body began, so nothing new happened."""
        if self._lock:
            self.finish({"status": "failed"})

    def is_thread_gone(self) -> bool:
        if not self.call_logs[-1].is_empty or not self.task or not self.task.saves_in_time:
            return False
        return self._storage.stamp(f"{thread_folder(self.task.thread_id)}/{LOG}") is None

    def _describe(self, arguments: Arguments) -> Record:
        try:
            self._args = self._codec.encode_clear(arguments.visible, self._where, ("args",))
        except EncodingError as error:
            raise EncodingError(
                f"{error}\n{self.policy.tool} did not run. If that argument is no part of the request, as a client "
                "is not, annotate it with Annotated[..., InjectedToolArg].",
                error.path,
            ) from None
        task, private = self.task, self.call_store.private
        args = self._encode(arguments.visible, "args") if self._codec.serde else self._args
        # A model's tool call and its answer are part of the conversation.
        channel = task.request.channel if task and task.request else "messages" if self._tool_call_id else None
        fields = conceal({}, {"args": args}, self._attachments.vault, private, all_of=channel in private)
        fields["args_hash"] = hash_of(self._args)
        if self.key_id:
            fields |= {"business_key": self._encode(arguments.key, "key"), "keys": [self.key_id]}
        if task:
            *parents, (ns, checkpoint_id) = task.checkpoints.items()
            fields |= {"thread_id": task.thread_id, "checkpoint": checkpoint_id}
            fields |= {"ns": ns, "parents": dict(parents)} if ns else {}
        if self._tool_call_id:
            fields["tool_call_id"] = self._encode(self._tool_call_id, "tool_call_id")
        return fields

    def _used(self) -> Record:
        if not self._taken or not self.task:
            return {}
        used: Record = {name: len(numbers) for name, numbers in self._taken.items()}
        given = compat.answers_given(self.task.configurable)
        if answers := [given[i] for i in self._taken.get("interrupts", ()) if i < len(given)]:
            used["answers"] = self._encode(answers, "answers")
        others = {scope: taken for scope, taken in self._record.get("used", {}).items() if scope != self._scope}
        return {"used": others | {self._scope: used}}

    def _encode(self, value: Any, name: str) -> Json:
        return self._codec.encode(value, self._where, (name,))

    def _decode(self, json: Json, name: str) -> Any:
        return self._codec.decode(json, self._where, (name,))
