"""The ledger's adapter for the Agents SDK: guarding its tools, and knowing a call by its place in a durable run."""

from __future__ import annotations

import copy
import inspect
import json
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any, cast

import agents

from .._core.errors import ConflictError, UsageError, VersionError
from .._ledger.adapter import Adapter, GuardFunction, runs_around
from .._ledger.call_log import NOT_HAPPENED, CallRecord
from .._ledger.call_site import RUNNING, CallIdentity, CallSite, PlainSite, needs_key
from .._ledger.pending import PendingCall, key_hash, quoted
from .._ledger.policy import Policy
from .._store.store import Store
from . import _hooks
from ._abandon import ABANDON
from ._places import RunPlace, current_place, is_later


class OutsideRun(PlainSite):
    """A run of the SDK that is not durable, or that saves to another store than the ledger's."""

    def identify(self, call: PendingCall) -> CallIdentity:
        session = f"RepoSession(session_id, {call.call_store.store.storage.location!r})"
        advice = f"Or run its agent with `await session.run(agent, ...)` of a {session}."
        raise needs_key(call.policy.tool, "it is outside a durable run on the ledger's store", advice)


class RunSite(PlainSite):
    """A tool or a hook of a durable run. The reply that led here is durable, so there is nothing to wait for."""

    def __init__(self, place: RunPlace) -> None:
        self._place = place
        self.thread_id = place.run.stored.id
        self.tool_call_id = place.call_id
        self.encoding = place.run.encoding

    def describe(self) -> CallRecord:
        return {"thread_id": self._place.run.stored.id, "task": f"{self._place.run.id}:{self._place.path}"}

    def identify(self, call: PendingCall) -> CallIdentity:
        return PlaceIdentity(call, self._place)

    def approval(self, call: PendingCall) -> CallRecord:
        person = self._place.run.decisions.approver(self._place)
        return {} if person is None else {"approved_by": call.encode(person, "approved_by")}

    def must_finish(self) -> Callable[[], bool] | None:
        self._place.run.async_calls.add(self)
        # The SDK cancels the calls beside one that fails, which would leave each of them in doubt.
        return lambda: bool(self._place.run.is_failing)

    def end(self, error: BaseException | None) -> None:
        self._place.run.async_calls.discard(self)

    def skip_advice(self) -> str:
        return ABANDON


class PlaceIdentity:
    """A call is the n-th with its arguments at its place, or else a later turn's retry of one whose end is unknown."""

    def __init__(self, call: PendingCall, place: RunPlace) -> None:
        self._call = call
        self._place = place
        self._taken: set[str] = place.run.call_keys
        outer_calls = [running.id for running in RUNNING.get()]
        self._scope = key_hash("session", place.run.id, place.path, outer_calls, call.policy.tool)
        keys = (key_hash(self._scope, call.args_hash, number) for number in count())
        self._key = next(key for key in keys if key not in self._taken)
        self._taken.add(self._key)
        self._patience = time.monotonic() + call.policy.grace

    def find(self) -> CallRecord | None:
        log = self._call.home
        record = next(iter(log.find([self._key])), None) or next(filter(self._retries, log.awaited_calls()), None)
        if record is None or (self._key in record["keys"] and "unclaimed" not in record):
            return record
        if self._call.call_store.status(record) == "running":
            return record
        # From now on it is this call's, whatever the verdict, and no later one takes it too.
        before = {name: value for name, value in log.whole(record).items() if name != "unclaimed"}
        change: CallRecord = {"keys": list(dict.fromkeys([*record["keys"], self._key])), "at": record["at"]}
        change["status"] = "in_doubt" if record["status"] == "started" else record["status"]
        self._call.record(cast(CallRecord, before), change)
        return log.get(record["id"])

    def _retries(self, record: CallRecord) -> bool:
        """Whether the model is asking again for a call whose result it never saw."""
        call = self._call
        if record["tool"] != call.policy.tool or "scope" not in record or not call.has_args_of(record):
            return False
        run_id, _, path = record.get("task", "").partition(":")
        if run_id == self._place.run.id:
            return is_later(self._place.path, path)
        return call.call_store.status(record) == "in_doubt"

    def may_be_new(self, fields: CallRecord) -> bool:
        """Not while an earlier attempt's call from here is unaccounted for. A call beside this one may yet take it."""
        left = [
            record
            for record in self._call.home.in_scope(self._scope)
            if record["status"] not in NOT_HAPPENED and self._taken.isdisjoint(record["keys"])
        ]
        if not left or time.monotonic() < self._patience:
            return not left
        tool, before = self._call.policy.tool, quoted(self._call.home.whole(left[0])["args"])
        raise ConflictError(
            f"{tool}({quoted(fields['args'])}) did not run: an earlier attempt called {tool}({before}) from there.",
            where=tool,
            fix=f"Build its arguments so that they are the same in each attempt, or {ABANDON}.",
        )

    def start(self, before: CallRecord) -> CallRecord:
        return {"id": before.get("id", self._key), "keys": before.get("keys", [self._key]), "scope": self._scope}

    def finish(self, stored: CallRecord) -> CallRecord:
        return {"keys": stored["keys"], "unclaimed": True} if "unclaimed" in stored else {"keys": stored["keys"]}

    def give_back(self) -> None:
        self._taken.discard(self._key)


class AgentsAdapter(Adapter):
    """Guards a `FunctionTool`, and finds the durable run that a guarded call is in."""

    def __init__(self) -> None:
        # A program with another release of the SDK may only be guarding other things.
        with suppress(VersionError):
            _hooks.let_errors_through()

    def check_target(self, target: object) -> None:
        if getattr(target, "_is_agent_tool", False):
            name = self.tool_name(target) or ""
            cause = f"{name} is an agent, which may stop halfway for an approval, so it has no one result."
            raise UsageError(cause, where=name, fix="Guard that agent's own tools.")

    def tool_name(self, target: object) -> str | None:
        if not isinstance(target, agents.FunctionTool):
            return None
        _hooks.check_release()
        return target.qualified_name

    def guard_tool(self, tool: Any, guard: GuardFunction) -> Any:
        _hooks.let_errors_through()
        guarded = copy.copy(tool)
        if inspect.isroutine(getattr(tool, "__wrapped__", None)):
            # Made anew around the guarded function, so that arguments are checked before the call is recorded.
            function = guard(tool.__wrapped__, hidden=(), reshape=None)
            output_type = getattr(tool._output_type_adapter, "_type", None)
            remade = agents.function_tool(function, name_override=tool.name, strict_mode=False, output_type=output_type)
            guarded.on_invoke_tool = remade.on_invoke_tool
        elif hasattr(guarded.on_invoke_tool, "_invoke_tool_impl"):  # As for an MCP tool: below its error handler.
            guarded.on_invoke_tool._invoke_tool_impl = _guarded(tool.on_invoke_tool._invoke_tool_impl, guard)
        else:
            guarded.on_invoke_tool = _guarded(guarded.on_invoke_tool, guard)
        return copy.copy(guarded)  # A copy binds the handler to the tool's own way with errors.

    def is_injected_value(self, value: object) -> bool:
        return isinstance(value, agents.RunContextWrapper)

    def call_site(self, policy: Policy, store: Store) -> CallSite | None:
        place = current_place()
        # A graph that a tool has started knows its own calls better.
        if place is None or place.run.runs_around != runs_around():
            return None
        return RunSite(place) if place.run.stored.store.storage.location == store.storage.location else None

    def outside(self) -> CallSite | None:
        # A run has a span even with tracing off.
        return OutsideRun() if agents.get_current_span() else None


def _guarded(invoke: Callable[..., Any], guard: GuardFunction) -> Callable[..., Any]:
    """Guard a function of a context and JSON text, so that the ledger and `key=` have its arguments by name."""

    async def call(_context: Any, _text: str, /, **arguments: Any) -> Any:
        return await invoke(_context, _text)

    guarded_call = guard(call, hidden=("_context", "_text"), reshape=None)

    async def on_invoke_tool(context: Any, text: str) -> Any:
        try:
            arguments = json.loads(text or "{}")
        except ValueError:
            arguments = text
        is_by_name = isinstance(arguments, dict) and arguments.keys().isdisjoint(("_context", "_text"))
        return await guarded_call(context, text, **(arguments if is_by_name else {"input": arguments}))

    return on_invoke_tool
