"""`Decisions`: a run's side of approvals. It stores the questions, and hands the answers to the SDK."""

from __future__ import annotations

from typing import Any

from .._core.errors import ConflictError
from .._core.json import Record, digest, dumps_sorted
from .._ledger.pending import hash_of
from ._abandon import ABANDON
from ._approvals import ID_ATTRIBUTE, question
from ._history import saved
from ._model import plain
from ._places import RunPlace

_WHAT_IS_ASKED = ("arguments", "action", "operation", "input")


class Decisions:
    """Those of one attempt. `run` is its `DurableRun`, which imports this module."""

    def __init__(self, run: Any) -> None:
        self._run = run
        self._calls: dict[tuple[str, str], list[RunPlace]] = {}
        """By agent and call id, which inner runs may share: how an interruption finds its call."""
        self._asked: set[str] = set()
        self._decided: dict[str, Record] = {}
        self._applied: set[str] = set()

    def read(self) -> None:
        """Inside `locked`: take in the stored questions and decisions."""
        stored = self._run.stored
        self._asked = set(stored.run_log.state.approvals)
        for name in self._asked.difference(self._decided):
            line = stored.item_log.state.decisions.get(name)
            if line:
                self._decided[name] = stored.decode(stored.item_log, line["decision"]) | {"approved": line["approved"]}

    def add_call(self, agent_name: str, call: RunPlace) -> None:
        assert call.call_id
        self._calls.setdefault((agent_name, call.call_id), []).append(call)

    def was_asked(self, call: RunPlace) -> bool:
        return bool(self._asked) and self._id_at(call) in self._asked

    def approver(self, place: RunPlace) -> str | None:
        """Who approved the call at a place, or the nearest one around it that needed approval."""
        decisions = (self._decided.get(self._id_at(around), {}) for around in place.around())
        return next((decision["by"] for decision in decisions if "by" in decision), None)

    def check_may_run(self, call: RunPlace, tool: str) -> None:
        """Refuse a call that an earlier attempt held back, and that the SDK now lets through."""
        assert call.outer
        was_held_back = self.was_asked(call) or self._run.has_step(call.outer.next_turn)
        if was_held_back and not self._decided.get(self._id_at(call), {}).get("approved"):
            cause = f"{tool} did not run. An earlier attempt held this call back, and nobody has approved it."
            fix = f"Resume with needs_approval as it was, or {ABANDON}."
            raise ConflictError(cause, where=self._run.where, fix=fix)

    async def apply_to(self, result: Any) -> Any:
        """The state from which an interrupted result goes on, or `None` if no new decision has come for it."""
        asking = {self._id_of(item): item for item in result.interruptions}
        await saved(lambda: self._ask(asking))
        due = [name for name in asking if name in self._decided and name not in self._applied]
        if not due:
            for name, item in asking.items():
                setattr(item, ID_ATTRIBUTE, name)
            return None
        self._applied.update(due)
        state = result.to_state()
        for name in due:
            if self._decided[name]["approved"]:
                state.approve(asking[name])
            else:
                state.reject(asking[name], rejection_message=self._decided[name].get("message"))
        return state

    def _ask(self, asking: dict[str, Any]) -> None:
        """Store the questions that are new, and take in the decisions that have come meanwhile."""
        stored, log = self._run.stored, self._run.stored.run_log
        with stored.locked():
            lines = [
                {"kind": "approval", "agent": item.agent.name, "value": stored.encode(log, question(item)), "id": name}
                for name, item in asking.items()
                if name not in self._asked and name not in self._decided
            ]
            if lines:
                stored.append(log, *lines)
            self.read()

    def _id_of(self, item: Any) -> str:
        calls, asked = self._calls[item.agent.name, item.call_id], plain(item.raw_item)
        alike = [call for call in calls if all(call.request.get(key) == asked.get(key) for key in _WHAT_IS_ASKED)]
        call = (alike or calls)[-1]
        name = self._id_at(call)
        if self._run.has_step(call.path):  # It has run, so there is nothing left to ask.
            self._decided.setdefault(name, {"approved": True})
        return name

    def _id_at(self, call: RunPlace) -> str:
        """It covers the request as it is stored, so that no decision passes for another call's."""
        return digest(dumps_sorted([self._run.id, call.path, hash_of(self._run.comparable(call.request))]), 12)
