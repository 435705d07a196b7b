"""`DurableRun`: one attempt at a session's run.

Every attempt starts the SDK's runner from the run's input. What the journal has is handed over in the place of the
model or the tool, and the rest is done and added to it. So no state of the runner is stored, and one that waits for
approval is simply reached again.
"""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Container
from typing import TYPE_CHECKING, Any, TypeAlias

import agents
from openai.types.responses import ResponseFunctionToolCall

from .._core.errors import ConflictError, EncodingError, RepoCheckpointerError, UsageError
from .._core.json import ABSENT, Json, Record, digest, dumps_sorted
from .._core.process import pauses
from .._ledger.adapter import runs_around
from .._ledger.encoding import Encoding
from .._ledger.pending import hash_of
from .._sessions.logs import run_status
from .._sessions.session import StoredSession
from ._approvals import question
from ._context import ContextChanges
from ._history import History, saved
from ._hooks import own_error
from ._places import PLACE, Place

if TYPE_CHECKING:
    from agents import Agent, SessionSettings

Leg: TypeAlias = Callable[..., Awaitable[Any]]
"""`Runner.run`, or its streamed form. It goes as far as the end, or the next call that needs approval."""

_ABANDON = "give the run up with `await session.abandon()`"
_NOT_RUN = "This call was not approved, and did not run."
_UNKNOWN = "The run ended before this call gave a result. It may or may not have taken effect."


class Stopped(Exception):
    """The caller has cancelled a streamed run. It can be resumed."""


class DurableRun:
    """It is used under the session's lease, by the hooks in `_hooks.py`.

    Attributes:
        id: The same in every attempt.
        is_failing: Whether a tool has raised an error that ends this attempt.
        call_keys: The ledger's keys of the guarded calls that this attempt has come to.
        async_calls: The sites of the guarded async calls whose bodies have begun and not ended.
    """

    def __init__(
        self,
        stored: StoredSession,
        encoding: Encoding,
        agent: Agent[Any],
        options: dict[str, Any],
        settings: SessionSettings | None,
    ) -> None:
        self.stored = stored
        self.encoding = encoding
        self.id = uuid.uuid4().hex
        self.is_over = False
        self.is_failing = False
        self.call_keys: set[str] = set()
        self.async_calls: set[object] = set()
        self.runs_around = runs_around()
        self._agent = agent
        self._options = options
        self._where = f"session {stored.id!r}"
        self._root = Place(self, "")
        self._launch = Place(self, "", agent=agent)
        self._history = History(stored, settings)
        self._context = ContextChanges(None, self._comparable, ())
        self._had_ended = False
        self._steps: dict[str, tuple[int, Record, Any]] = {}
        """By place: what earlier attempts did, each with its number, its line and its value."""
        self._inner_runs: set[str] = set()
        self._unanswered: set[Place] = set()
        """The conversations whose model has been asked, and has not replied."""
        self._calls: dict[tuple[str, str], list[Place]] = {}
        """By agent and call id, which inner runs may share: how an interruption finds its call."""
        self._asked: set[str] = set()
        self._decisions: dict[str, Record] = {}
        self._unsaved: list[Record] = []
        """The starts of inner runs, which go out with the next line."""

    async def drive(self, given: Any, leg: Leg) -> Any:
        """Run to the end, or until only undecided calls are left. Returns the last leg's result."""
        token = PLACE.set(self._launch)
        try:
            run_input = await saved(lambda: self._begin(given))
            try:
                return await self._run_legs(run_input, leg)
            except (Exception, asyncio.CancelledError) as error:
                await self._stop(error)
                ours = own_error(error)
                if ours is None or ours is error:
                    raise
            raise ours
        finally:
            self.is_over = True
            PLACE.reset(token)

    # From start to end.

    def _begin(self, given: Any) -> Any:
        """Start a run, or take up the stored one. Returns its input."""
        stored, log = self.stored, self.stored.run_log
        context, changes = self._options.get("context"), []
        with stored.locked() as conversation:
            start, status = log.state.start, run_status(conversation, log.state)
            if start and (given is None or (status != "done" and given == self._value(start))):
                self._check_resume(start)
                self._had_ended = self._history.is_fixed = status == "done"
                for number, (path, line) in enumerate(log.state.steps.items()):
                    self._steps[path] = number, line, self._value(line)
                    if "context" in line:
                        changes.append((number, stored.decode(log, line["context"], "context")))
                self._read_decisions()
                if log.state.last and log.state.last["kind"] == "stop":
                    stored.append(log, {"kind": "resume"})
            elif given is None:
                raise UsageError("it has no run to go on with.", where=self._where, fix="Pass the user's input.")
            else:
                start = {"kind": "start", "agent": self._agent.name, "value": stored.encode(log, given, "input")}
                start |= {"id": self.id, "after": len(conversation.items), "has_context": context is not None}
                stored.make_way()
                stored.append(log, start)
            self.id, self._history.length = start["id"], start["after"]
            self._context = ContextChanges(context, self._comparable, changes)
            return self._value(start) if given is None else given

    def _check_resume(self, start: Record) -> None:
        if start["agent"] != self._agent.name:
            cause = f"its run started with the agent {start['agent']!r}, not with {self._agent.name!r}."
            raise UsageError(cause, where=self._where, fix=f"Pass that one, also after a handoff, or {_ABANDON}.")
        if start["has_context"] and self._options.get("context") is None:
            cause = "its run started with a context, which is not stored."
            raise UsageError(cause, where=self._where, fix="Pass it again as context=, as it was at the start.")

    async def _run_legs(self, run_input: Any, leg: Leg) -> Any:
        applied: set[str] = set()
        while True:
            self._launch.agent = self._agent
            result = await leg(self._agent, run_input, **self._options | {"session": self._history})
            if result.interruptions:
                asking = {self._approval_id(item): item for item in result.interruptions}
                await saved(lambda: self._ask(asking))  # noqa: B023 (it is awaited at once)
                due = [name for name in asking if name in self._decisions and name not in applied]
                if not due:
                    return result
                applied.update(due)
                run_input = result.to_state()
                for name in due:
                    if self._decisions[name]["approved"]:
                        run_input.approve(asking[name])
                    else:
                        run_input.reject(asking[name], rejection_message=self._decisions[name].get("message"))
            elif result.checkpoint_reason:
                # The model has paused. The caller hears of that once, and its next resume goes past it.
                if self._root.below(str(self._root.turns)) not in self._steps:
                    return result
                run_input = result.to_state()
            else:
                await saved(self._finish)
                return result

    def _finish(self) -> None:
        if not self._had_ended:
            with self.stored.locked():
                self.stored.put(self._history.length, [], is_end=True)
                self.stored.append(self.stored.run_log, {"kind": "done"})

    async def _stop(self, error: BaseException) -> None:
        """Record that an error has stopped the run. Should that fail, the run counts as cut off."""
        # The SDK's verdict on a stored reply would be the same in every attempt, and a guardrail's must stand.
        is_verdict = isinstance(error, agents.AgentsException) and not isinstance(error, agents.UserError)
        is_final = is_verdict and (not self._unanswered or type(error).__name__.endswith("TripwireTriggered"))
        stored = self.stored

        def record() -> None:
            if is_final:
                give_up(stored, only={call.path for call in self._root.calls.values() if call.was_entered})
                return
            with stored.locked():
                value = stored.encode(stored.run_log, repr(own_error(error) or error), "error")
                line = {"kind": "stop", "value": value, "has_open_calls": bool(_open_calls(stored))}
                stored.append(stored.run_log, line)

        # The SDK has cancelled them, and does not wait for one that is finishing.
        for pause in pauses(0.002, 0.05):
            if not self.async_calls:
                break
            await asyncio.sleep(pause)
        self.is_over = True
        if not self._had_ended:
            try:
                await saved(record)
            except RepoCheckpointerError as failure:
                error.add_note(f"That the run has stopped was not recorded: {failure}")

    # Conversations and replies.

    def conversation_for(self, place: Place, agent: Agent[Any], run_input: Any) -> Place:
        """The place of a run that the code at a place is starting."""
        if place.agent is agent:
            place.agent = None  # Any further run from there, such as a guardrail's, is one of its own.
            return self._root if place is self._launch else place
        is_input = isinstance(run_input, str | list)
        name = digest(repr((agent.name, run_input if is_input else None)).encode(), 8)
        place.inner_runs[name] += 1
        path = place.below(f"{name}-{place.inner_runs[name]}")
        if path not in self._steps:
            self._check_is_new(place, agent.name)
            self._unsaved.append({"kind": "inner", "place": path, "agent": agent.name})
        self._inner_runs.add(path)
        return Place(self, path, place)

    def _check_is_new(self, place: Place, agent_name: str) -> None:
        """Refuse what may be an earlier attempt's inner run with other input, if that one has called tools."""
        for path, (_, line, _) in self._steps.items():
            is_here = line["kind"] == "inner" and path.rpartition("/")[0] == place.path
            if is_here and line["agent"] == agent_name and path not in self._inner_runs:
                first_reply = self._steps.get(f"{path}/1")
                if first_reply and any("call_id" in item for item in first_reply[2]["output"]):
                    cause = f"a run of {agent_name!r} is started with other input than before, when it called tools."
                    fix = f"Build that input so that it is the same in each attempt, or {_ABANDON}."
                    raise ConflictError(cause, where=self._where, fix=fix)

    def recall_reply(self, conversation: Place, agent_name: str) -> Record | None:
        """The stored reply for a conversation's next turn, which then begins. If there is none, the model is asked."""
        if conversation.next_turn not in self._steps:
            self._go_live()
            self._unanswered.add(conversation)
            return None
        _, line, reply = self._steps[conversation.next_turn]
        if line["agent"] != agent_name:
            cause = f"turn {conversation.next_turn} was that of {line['agent']!r}, and now {agent_name!r} has it."
            raise ConflictError(cause, where=self._where, fix=f"Resume with the agents as they were, or {_ABANDON}.")
        self._begin_turn(conversation, agent_name, reply)
        return dict(reply)

    async def keep_reply(self, conversation: Place, agent_name: str, reply: Record) -> None:
        line = {"kind": "reply", "place": conversation.next_turn, "agent": agent_name}
        line["value"] = self.stored.encode(self.stored.run_log, reply, "reply")
        try:
            await self._keep(line)
        except BaseException as error:
            if not isinstance(error, Exception):  # It was stored, and after a timeout the SDK may ask again.
                self._steps[conversation.next_turn] = len(self._steps), line, reply
            raise
        self._begin_turn(conversation, agent_name, reply)

    def _begin_turn(self, conversation: Place, agent_name: str, reply: Record) -> None:
        turn = conversation.next_turn
        conversation.turns += 1
        self._unanswered.discard(conversation)
        conversation.calls = {}
        for path, item in _calls_in(turn, reply):
            call_id = item.get("call_id") or item["id"]
            call = Place(self, path, conversation, call_id=call_id, request=item)
            self._calls.setdefault((agent_name, call_id), []).append(conversation.calls.setdefault(call_id, call))

    # Calls and outputs.

    def call_in(self, conversation: Place, call_id: str) -> Place:
        if call_id not in conversation.calls:
            cause = f"the call {call_id} did not run, since it is in no reply that was stored."
            raise ConflictError(cause, where=self._where, fix="Leave a model's reply as it is in hooks.")
        return conversation.calls[call_id]

    def recall_output(self, call: Place) -> Any:
        """The stored output of a call, or `ABSENT` if its tool is to run."""
        if call.path not in self._steps:
            self._go_live()
            return ABSENT
        number, _, output = self._steps[call.path]
        self._context.put_back(number)
        return output

    def check_may_run(self, call: Place, tool: str) -> None:
        """Refuse a call that an earlier attempt held back, and that the SDK now lets through."""
        assert call.outer
        approval_id = self._approval_id_at(call)
        was_held_back = approval_id in self._asked or call.outer.next_turn in self._steps
        if was_held_back and not self._decisions.get(approval_id, {}).get("approved"):
            cause = f"{tool} did not run. An earlier attempt held this call back, and nobody has approved it."
            raise ConflictError(cause, where=self._where, fix=f"Resume with needs_approval as it was, or {_ABANDON}.")

    async def keep_output(self, call: Place, output: Any) -> None:
        stored, log = self.stored, self.stored.run_log
        try:
            value = stored.encode(log, output, "output")
        except EncodingError:
            value = stored.encode(log, str(output), "output")  # This is all that the model sees of it.
        line = {"kind": "output", "place": call.path, "value": value}
        changes = self._context.take()
        if changes:
            line["context"] = stored.encode(log, changes, "context")
        await self._keep(line)

    def _go_live(self) -> None:
        """Something is about to happen that no earlier attempt has finished."""
        if self._had_ended:
            cause = "its run has ended, and these agents would not go the same way, so its result is not given again."
            raise ConflictError(cause, where=self._where, fix="Read it with get_items(), or pass new input.")
        self._context.put_back()

    async def _keep(self, line: Record) -> None:
        def write() -> None:
            with self.stored.locked():
                if self.is_over:
                    return  # The SDK left this behind, and the journal may be another worker's by now.
                earlier = self._unsaved.copy()
                self.stored.append(self.stored.run_log, *earlier, line)
                del self._unsaved[: len(earlier)]

        await saved(write)

    # Approvals.

    def approver(self, place: Place) -> str | None:
        """Who approved the call at a place, or the nearest one around it that needed approval."""
        decisions = (self._decisions.get(self._approval_id_at(around), {}) for around in place.around())
        return next((decision["by"] for decision in decisions if "by" in decision), None)

    def _approval_id(self, item: Any) -> str:
        calls = self._calls[item.agent.name, item.call_id]
        call = next((call for call in reversed(calls) if call.request.get("arguments") == item.arguments), calls[-1])
        if call.path in self._steps:  # It has run, so there is nothing left to ask.
            self._decisions.setdefault(self._approval_id_at(call), {"approved": True})
        return self._approval_id_at(call)

    def _approval_id_at(self, call: Place) -> str:
        """It covers the request as it is stored, so that no decision passes for another call's."""
        return digest(dumps_sorted([self.id, call.path, hash_of(self._comparable(call.request))]), 12)

    def _ask(self, asking: dict[str, Any]) -> None:
        """Store the questions that are new, and take in the decisions that have come meanwhile."""
        stored, log = self.stored, self.stored.run_log
        with stored.locked():
            lines = [
                {"kind": "approval", "agent": item.agent.name, "value": stored.encode(log, question(item)), "id": name}
                for name, item in asking.items()
                if name not in self._asked and name not in self._decisions
            ]
            if lines:
                stored.append(log, *lines)
            self._read_decisions()

    def _read_decisions(self) -> None:
        stored = self.stored
        self._asked = set(stored.run_log.state.approvals)
        for name in self._asked & stored.item_log.state.decisions.keys():
            line = stored.item_log.state.decisions[name]
            self._decisions[name] = stored.decode(stored.item_log, line["decision"]) | {"approved": line["approved"]}

    def _value(self, line: Record) -> Any:
        return self.stored.decode(self.stored.run_log, line.get("value"), line["kind"])

    def _comparable(self, value: Any) -> Json:
        return self.stored.codecs[self.stored.run_log].encode_clear(value, self._where, ("context",))


def give_up(stored: StoredSession, only: Container[str] | None = None) -> None:
    """End a run for good. The conversation gets each call that it lacks, so that no model asks for it again unaware.

    Args:
        only: The places of the calls that may have begun, if that is known.
    """
    with stored.locked() as conversation:
        journal, log = stored.run_log.state, stored.run_log
        if journal.start is None or run_status(conversation, journal) == "done":
            return
        held_back = {
            stored.decode(log, line["value"])["call_id"]
            for name, line in journal.approvals.items()
            if not conversation.decisions.get(name, {}).get("approved")
        }
        calls, outputs = [], []
        for path, call, is_listed in _open_calls(stored):
            if call["type"] != "function_call" or not (is_listed or only is None or path in only):
                continue
            output = _NOT_RUN if call["call_id"] in held_back else _UNKNOWN
            if path in journal.steps:
                output = stored.decode(log, journal.steps[path]["value"], "output")
            if not is_listed:
                # With its id, a provider would also want the reasoning that came before it.
                calls.append({key: value for key, value in call.items() if key != "id"})
            outputs.append(agents.ItemHelpers.tool_call_output_item(ResponseFunctionToolCall.construct(**call), output))
        stored.put(len(conversation.items), [*calls, *outputs])
        stored.drop_run()


def _open_calls(stored: StoredSession) -> list[tuple[str, Record, bool]]:
    """The calls of the run's last reply that have no output in the conversation, and whether it lists each."""
    journal = stored.run_log.state
    turn = next((path for path in reversed(journal.steps) if path.isdigit()), None)
    if turn is None or journal.start is None:
        return []
    items = [item for item in stored.decode_items(journal.start["after"]) if isinstance(item, dict)]
    listed = {item.get("call_id") for item in items}
    answered = {item.get("call_id") for item in items if str(item.get("type")).endswith("_output")}
    calls = _calls_in(turn, stored.decode(stored.run_log, journal.steps[turn]["value"], "reply"))
    return [(path, call, call.get("call_id") in listed) for path, call in calls if call.get("call_id") not in answered]


def _calls_in(turn: str, reply: Record) -> list[tuple[str, Record]]:
    """The calls in a reply, each with its place. That goes by position, since a model may make up new ids."""
    calls = [item for item in reply["output"] if item.get("call_id") or item.get("type") == "mcp_approval_request"]
    return [(f"{turn}.{number}", call) for number, call in enumerate(calls, 1)]
