"""`Driver`: takes one attempt at a session's run from its start to its end.

Every attempt starts the SDK's runner from the run's input, and `DurableRun` hands it what the journal has. So no state
of the runner is stored, and one that waits for approval is simply reached again.
"""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import agents

from .._core.errors import RepoCheckpointerError, UsageError
from .._core.json import Record
from .._core.process import pauses
from .._ledger.encoding import Encoding
from .._sessions.logs import is_envelope, run_status
from .._sessions.session import StoredSession
from ._abandon import ABANDON, give_up, open_calls
from ._calls import own_error
from ._history import RunHistory, saved
from ._places import entered
from ._run import DurableRun

if TYPE_CHECKING:
    from agents import Agent, SessionSettings

Leg: TypeAlias = Callable[..., Awaitable[Any]]
"""`Runner.run`, or its streamed form. It goes as far as the end, or the next call that needs approval."""


class Driver:
    """It is used once, under the session's lease."""

    def __init__(
        self,
        stored: StoredSession,
        encoding: Encoding,
        agent: Agent[Any],
        options: dict[str, Any],
        settings: SessionSettings | None,
    ) -> None:
        self._stored = stored
        self._agent = agent
        self._options = options
        self._history = RunHistory(stored, settings)
        self._run = DurableRun(stored, encoding)

    async def drive(self, given: Any, leg: Leg) -> Any:
        """Run to the end, or until only undecided calls are left. Returns the last leg's result."""
        try:
            run_input = await saved(lambda: self._begin(given))
            try:
                with entered(self._run.launch):
                    return await self._run_legs(run_input, leg)
            except (Exception, asyncio.CancelledError) as error:
                await self._stop(error)
                ours = own_error(error)
                if ours is None or ours is error:
                    raise
            raise ours
        finally:
            self._run.is_over = True

    def _begin(self, given: Any) -> Any:
        """Start a run, or take up the stored one. Returns its input."""
        stored, log, context = self._stored, self._stored.run_log, self._options.get("context")
        with stored.locked() as conversation:
            start, has_ended = log.state.start, run_status(conversation, log.state) == "done"
            stored_input = stored.decode(log, start["value"], "input") if start else None
            if start and (given is None or (not has_ended and given == stored_input)):
                self._check_resume(start)
                self._history.is_fixed = self._run.had_ended = has_ended
            elif given is None:
                raise UsageError("it has no run to go on with.", where=self._run.where, fix="Pass the user's input.")
            else:
                _refuse_envelopes(stored)
                start = {"kind": "start", "agent": self._agent.name, "value": stored.encode(log, given, "input")}
                start |= {"id": uuid.uuid4().hex, "after": len(conversation.items), "has_context": context is not None}
                stored.make_way()
                stored.append(log, start)
            self._run.read_journal(context)
            if log.state.last and log.state.last["kind"] == "stop":
                stored.append(log, {"kind": "resume"})
            self._history.length = start["after"]
            return stored_input if given is None else given

    def _check_resume(self, start: Record) -> None:
        where = self._run.where
        if start["agent"] != self._agent.name:
            cause = f"its run started with the agent {start['agent']!r}, not with {self._agent.name!r}."
            raise UsageError(cause, where=where, fix=f"Pass that one, also after a handoff, or {ABANDON}.")
        if start["has_context"] and self._options.get("context") is None:
            cause = "its run started with a context, which is not stored."
            raise UsageError(cause, where=where, fix="Pass it again as context=, as it was at the start.")

    async def _run_legs(self, run_input: Any, leg: Leg) -> Any:
        run = self._run
        while True:
            run.launch.agent = self._agent
            result = await leg(self._agent, run_input, **self._options | {"session": self._history})
            if result.interruptions:
                run_input = await run.decisions.apply_to(result)
                if run_input is None:
                    return result
            elif result.checkpoint_reason:
                # The model has paused. The caller hears of that once, and its next resume goes past it.
                if not run.has_step(str(run.root.turns)):
                    return result
                run_input = result.to_state()
            else:
                await saved(self._finish)
                return result

    def _finish(self) -> None:
        if not self._run.had_ended:
            with self._stored.locked():
                self._stored.put(self._history.length, [], is_end=True)
                self._stored.append(self._stored.run_log, {"kind": "done"})

    async def _stop(self, error: BaseException) -> None:
        """Record that an error has stopped the run. Should that fail, the run counts as cut off."""
        run = self._run
        # The SDK has cancelled them, and does not wait for one that is finishing.
        for pause in pauses(0.002, 0.05):
            if not run.async_calls:
                break
            await asyncio.sleep(pause)
        run.is_over = True
        if not run.had_ended:
            try:
                await saved(lambda: self._record_stop(error))
            except RepoCheckpointerError as failure:
                error.add_note(f"That the run has stopped was not recorded: {failure}")

    def _record_stop(self, error: BaseException) -> None:
        stored, run = self._stored, self._run
        is_tripwire = type(error).__name__.endswith("TripwireTriggered")
        # The SDK's verdict on a stored reply would be the same in every attempt, and a guardrail's must stand.
        is_verdict = isinstance(error, agents.MaxTurnsExceeded | agents.ModelBehaviorError | agents.ModelRefusalError)
        is_verdict = is_verdict and not run.unanswered
        if is_tripwire or (is_verdict and run.has_gone_live):
            is_new_reply = not run.has_step(str(run.root.turns))
            not_begun = {call.path for call in run.root.calls.values() if is_new_reply and not call.was_entered}
            give_up(stored, not_begun, withhold=isinstance(error, agents.OutputGuardrailTripwireTriggered))
            return
        if is_verdict:
            error.add_note(f"An earlier attempt got this far. Resume with its agents and options, or {ABANDON}.")
        with stored.locked():
            value = stored.encode(stored.run_log, repr(own_error(error) or error), "error")
            stored.append(stored.run_log, {"kind": "stop", "value": value, "has_open_calls": bool(open_calls(stored))})


def _refuse_envelopes(stored: StoredSession) -> None:
    """A durable run reads the session without its wrapper, and would add to it in clear."""
    if any(map(is_envelope, stored.decode_items(0, 1))):
        cause = "its items were written through the SDK's EncryptedSession, which a durable run would go around."
        fix = "Run it with Runner.run and that wrapper, or copy its items to a RepoSession that has a serde=."
        raise UsageError(cause, where=f"session {stored.id!r}", fix=fix)
