"""`DurableRun`: one attempt's use of the journal, for the hooks in `_hooks.py`.

What the journal has is handed over in the place of the model or the tool, and the rest is done and added to it.
"""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any, NamedTuple

from .._core.errors import ConflictError, EncodingError, MissingError
from .._core.json import ABSENT, Json, Record, digest
from .._ledger.adapter import runs_around
from .._ledger.encoding import Encoding
from .._sessions.logs import calls_in
from .._sessions.session import StoredSession
from ._abandon import ABANDON
from ._context import ContextChanges
from ._decisions import Decisions
from ._history import saved
from ._places import RunPlace

if TYPE_CHECKING:
    from agents import Agent, RunState


class _JournalStep(NamedTuple):
    """A line of the journal that has a place, and its decoded value."""

    number: int
    line: Record
    value: Any


class DurableRun:
    """`Driver` makes one for each attempt.

    Attributes:
        id: The same in every attempt.
        launch: The place from which the driver starts the runner.
        root: The session's own conversation.
        had_ended: Whether an earlier attempt came to the end, so that this one only gives the result again.
        context: Follows what tools change in the run's context.
        has_gone_live: Whether this attempt has come past all that the earlier ones stored.
        is_failing: Whether a tool has raised an error that ends this attempt.
        unanswered: The conversations whose model has been asked, and has not replied.
        call_keys: The ledger's keys of the guarded calls that this attempt has come to.
        async_calls: The sites of the guarded async calls whose bodies have begun and not ended.
    """

    def __init__(self, stored: StoredSession, encoding: Encoding) -> None:
        self.stored = stored
        self.encoding = encoding
        self.where = f"session {stored.id!r}"
        self.id = ""
        self.launch = RunPlace(self, "")
        self.root = RunPlace(self, "")
        self.decisions = Decisions(self)
        self.had_ended = self.has_gone_live = self.is_failing = self.is_over = False
        self.unanswered: set[RunPlace] = set()
        self.call_keys: set[str] = set()
        self.async_calls: set[object] = set()
        self.runs_around = runs_around()
        self.context = ContextChanges(None, self.comparable, ())
        self._steps: dict[str, _JournalStep] = {}
        """By place: what earlier attempts did."""
        self._below: dict[str, list[str]] = defaultdict(list)
        """By place: those of the steps directly below it."""
        self._inner_runs: dict[str, RunPlace] = {}
        self._unsaved: list[Record] = []
        """The starts of inner runs, which go out with the next line."""

    def read_journal(self, context: Any) -> None:
        """Inside `locked`: take in what the earlier attempts did."""
        stored, log = self.stored, self.stored.run_log
        assert log.state.start
        self.id, changes = log.state.start["id"], []
        for number, (path, line) in enumerate(log.state.steps.items()):
            self._steps[path] = _JournalStep(number, line, stored.decode(log, line.get("value"), line["kind"]))
            self._below[path.rpartition("/")[0]].append(path)
            if "context" in line:
                changes.append((number, stored.decode(log, line["context"], "context")))
        vault = log.attachments.vault
        needed = {name for line in (log.state.start, *log.state.steps.values()) for name in line.get("secrets", ())}
        if not self.had_ended and (needed & vault.missing).difference(vault.known):
            cause = "its run holds a secret that is not on this machine, and a tool might get a placeholder for it."
            raise MissingError(cause, where=self.where, fix=f"Resume it on the machine that started it, or {ABANDON}.")
        self.decisions.read()
        self.context = ContextChanges(context, self.comparable, changes)

    def has_step(self, path: str) -> bool:
        """Whether an earlier attempt has stored what belongs at a place."""
        return path in self._steps

    def values_below(self, path: str, kind: str) -> dict[str, Any]:
        """By place: the values of one kind that earlier attempts have stored directly below a place."""
        steps = {place: self._steps[place] for place in self._below.get(path, ())}
        return {place: step.value for place, step in steps.items() if step.line["kind"] == kind}

    def comparable(self, value: Any) -> Json:
        return self.stored.codecs[self.stored.run_log].encode_clear(value, self.where, ("context",))

    # Conversations and replies.

    def conversation_for(self, place: RunPlace, agent: Agent[Any], run_input: Any) -> RunPlace:
        """The place of a run that the code at a place is starting."""
        if place.agent is agent:
            place.agent = None  # Any further run from there, such as a guardrail's, is one of its own.
            return self.root if place is self.launch else place
        is_input = isinstance(run_input, str | list)
        paused = None if is_input else self._paused_run(place, run_input)
        if paused:
            return paused
        name = digest(repr((agent.name, run_input if is_input else None)).encode(), 8)
        place.inner_runs[name] += 1
        path = place.below(f"{name}-{place.inner_runs[name]}")
        if path not in self._steps:
            self._check_is_new(place, agent.name)
            self._unsaved.append({"kind": "inner", "place": path, "agent": agent.name})
        self._inner_runs[path] = RunPlace(self, path, place)
        return self._inner_runs[path]

    def _paused_run(self, place: RunPlace, state: RunState[Any]) -> RunPlace | None:
        """The run that a state goes on with, if the code at a place has itself decided on that one's approvals."""
        asking = {item.call_id for item in state.get_interruptions()}
        for inner in reversed(self._inner_runs.values()):
            if inner.outer is place and inner.result and asking & {item.call_id for item in inner.result.interruptions}:
                return inner
        return None

    def _check_is_new(self, place: RunPlace, agent_name: str) -> None:
        """Refuse what may be an earlier attempt's inner run with other input, if that one has called tools."""
        for path in self.values_below(place.path, "inner").keys() - self._inner_runs.keys():
            first = self._steps.get(f"{path}/1")
            if self._steps[path].line["agent"] == agent_name and first and calls_in("1", first.value):
                cause = f"a run of {agent_name!r} is started with other input than before, when it called tools."
                fix = f"Build that input so that it is the same in each attempt, or {ABANDON}."
                raise ConflictError(cause, where=self.where, fix=fix)

    def recall_reply(self, conversation: RunPlace, agent_name: str) -> Record | None:
        """The stored reply for a conversation's next turn, which then begins. If there is none, the model is asked."""
        if conversation.next_turn not in self._steps:
            self._go_live()
            self.unanswered.add(conversation)
            return None
        _, line, reply = self._steps[conversation.next_turn]
        if line["agent"] != agent_name:
            cause = f"turn {conversation.next_turn} was that of {line['agent']!r}, and now {agent_name!r} has it."
            raise ConflictError(cause, where=self.where, fix=f"Resume with the agents as they were, or {ABANDON}.")
        self._begin_turn(conversation, agent_name, reply)
        return dict(reply)

    async def keep_reply(self, conversation: RunPlace, agent_name: str, reply: Record) -> None:
        line = {"kind": "reply", "place": conversation.next_turn, "agent": agent_name}
        line["value"] = self.stored.encode(self.stored.run_log, reply, "reply")
        try:
            await self._keep(line)
        except BaseException as error:
            if not isinstance(error, Exception):  # It was stored, and after a timeout the SDK may ask again.
                self._steps[conversation.next_turn] = _JournalStep(len(self._steps), line, reply)
            raise
        self._begin_turn(conversation, agent_name, reply)

    def _begin_turn(self, conversation: RunPlace, agent_name: str, reply: Record) -> None:
        turn = conversation.next_turn
        conversation.turns += 1
        self.unanswered.discard(conversation)
        conversation.calls = {}
        for path, item in calls_in(turn, reply):
            call_id = item.get("call_id") or item["id"]
            if call_id not in conversation.calls:
                conversation.calls[call_id] = RunPlace(self, path, conversation, call_id=call_id, request=item)
                self.decisions.add_call(agent_name, conversation.calls[call_id])

    # Calls and outputs.

    def call_in(self, conversation: RunPlace, call_id: str) -> RunPlace:
        if call_id not in conversation.calls:
            cause = f"the call {call_id} did not run, since it is in no reply that was stored."
            raise ConflictError(cause, where=self.where, fix="Leave a model's reply as it is in hooks.")
        return conversation.calls[call_id]

    def recall_output(self, call: RunPlace) -> Any:
        """The stored output of a call, or `ABSENT` if its tool is to run."""
        if call.path not in self._steps:
            self._go_live()
            return ABSENT
        number, _, output = self._steps[call.path]
        self.context.put_back(number)
        return output

    async def keep_output(self, call: RunPlace, output: Any) -> None:
        stored, log = self.stored, self.stored.run_log
        self.unanswered.discard(call)  # If its agent has met an outage, the model is told of that.
        try:
            value = stored.encode(log, output, "output")
        except EncodingError:
            value = stored.encode(log, str(output), "output")  # This is all that the model sees of it.
        line = {"kind": "output", "place": call.path, "value": value}
        changes = self.context.take()
        if changes:
            line["context"] = stored.encode(log, changes, "context")
        await self._keep(line)

    def _go_live(self) -> None:
        """Something is about to happen that no earlier attempt has finished."""
        if self.had_ended:
            cause = "its run has ended, and these agents would not go the same way, so its result is not given again."
            raise ConflictError(cause, where=self.where, fix="Read it with get_items(), or pass new input.")
        if self.root.next_turn not in self._steps:  # Else this is beside the run, as a guardrail's model is.
            self.has_gone_live = True
            self.context.catch_up()

    async def _keep(self, line: Record) -> None:
        def write() -> None:
            with self.stored.locked():
                if self.is_over:
                    return  # The SDK left this behind, and the journal may be another worker's by now.
                earlier = self._unsaved.copy()
                self.stored.append(self.stored.run_log, *earlier, line)
                del self._unsaved[: len(earlier)]

        await saved(write)
