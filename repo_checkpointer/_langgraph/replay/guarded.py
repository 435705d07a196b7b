"""`GuardedCalls`: answers a replay's guarded calls from the ledger, which it only reads."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig

from ..._core.json import ABSENT, Record
from ..._core.text import signature
from ..._ledger.adapter import adapters
from ..._ledger.call_log import checkpoints_of, reveal, reveal_answers
from ..._ledger.call_store import StoredCall
from ..._ledger.guard import Guard
from ..._ledger.pending import PendingCall
from ..._ledger.policy import Arguments
from .. import compat, handoff
from ..questions import consume
from ..task import GraphTask
from .compare import Mismatch
from .hooks import NODE_CALL
from .record import CLOCK_STEP, time_in
from .stage import Stage, rebuilt_error
from .tasks import LiveTask


class GuardedCalls:
    """A line of the ledger names the step of the innermost graph, and since format 2 the root graph's task."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._recording = stage.recording
        self._by_checkpoint: dict[str, list[StoredCall]] = {}
        for stored in self._recording.calls:
            self._by_checkpoint.setdefault(stored.record.get("checkpoint", ""), []).append(stored)
        self._takers: dict[str, str] = {}
        """By call: the last task that was given it."""

    def answer(
        self,
        guard: Guard,
        arguments: Arguments,
        reshape: Callable[[Any], Any] | None,
        config: RunnableConfig,
        task: LiveTask,
    ) -> Any:
        """Do to the caller what the ledger does for a call that is done: its result, answers and writes."""
        encoding = guard.encoding_in(self._recording.handle.encoding)
        call = PendingCall(guard.call_store, encoding, guard.policy, arguments, None)
        call_id = NODE_CALL.get() or arguments.tool_call_id
        stored = self._find(call, call_id, task)
        record, vault = stored.record, stored.attachments.vault
        task.taken.used.add(record["id"])
        self._takers[record["id"]] = task.id
        found = encoding.decode_call(stored)
        if stored.status != "done":
            is_own = any(own.record["id"] == record["id"] for own in self._recording.calls)
            if task.is_open or found.error is None or not is_own:
                happened = Mismatch(("calls", found.tool), stored.status, self._recording.comparable(found.args))
                self._stage.unanswered(task, happened, "The recorded call has no result.", may_ask=True)
            raise rebuilt_error(found.error)

        decode = partial(encoding.codec(vault).decode, where=stored.attachments.where, path=())
        if compat.is_in_task(config):
            for used in list(record.get("used", {}).values())[-1:]:
                consume(GraphTask(config), used, decode(reveal_answers(used.get("answers", []), vault)), call)
            compat.write(config["configurable"], decode(reveal(record, "writes", vault)) or [])
        if call_id:
            for adapter in adapters():
                adapter.readdress(found.result, decode(record.get("tool_call_id")), call_id)
        error = handoff.raising(found.result) if "raised" in record else None
        if error:
            raise error
        return reshape(found.result) if reshape else found.result

    def _find(self, call: PendingCall, call_id: str | None, task: LiveTask) -> StoredCall:
        """The task's own call, or one that the ledger gave it: from an attempt before a fork, or by a business key."""
        tool, recording = call.policy.tool, self._recording

        def is_free(stored: StoredCall) -> bool:
            record = stored.record
            return record["tool"] == tool and record["id"] not in task.taken.used

        own = [s for s in filter(is_free, self.of_step(task)) if self._takers.get(s.record["id"], task.id) == task.id]
        if len(own) > 1:
            own.sort(key=partial(self._doubt, call, call_id, task))
        if call.key_id:
            own += [stored for stored in recording.calls if stored.record["id"] == call.key_id]
            call_store = recording.call_store if call.policy.needs_own_store else call.call_store
            own += call_store.under_key(call.key_id)
        others = (s for s in recording.calls if not call.key_id and is_free(s) and self._may_repeat(s))

        happened = recording.comparable(call.arguments.visible)
        nearest: list[Mismatch] = []
        for stored in own:
            found = self._mismatches(stored, call, happened, task)
            if not found:
                return stored
            nearest = min(nearest or found, found, key=len)
        for stored in others:
            found = self._mismatches(stored, call, happened, task)
            if not found:
                return stored
            nearest = nearest or found
        if nearest:
            self._stage.block(task, nearest, "It was blocked, since the recorded call had other arguments.")
        self._stage.unanswered(task, Mismatch(("calls", tool), ABSENT, happened), "The ledger has no such call here.")

    def _mismatches(self, stored: StoredCall, call: PendingCall, args: Any, task: LiveTask) -> list[Mismatch]:
        record, comparable = stored.record, self._recording.comparable
        if any(reveal(record, name, stored.attachments.vault) is ABSENT for name in record.get("private", ())):
            raise self._recording.elsewhere(call.not_on_this_machine())
        recorded, path = call.encoding.decode_call(stored), ("calls", call.policy.tool)
        found = self._stage.mismatches(task, comparable(recorded.args), args, path)
        if found or record["id"] == call.key_id:
            return found
        keys = comparable(recorded.business_key), comparable(call.arguments.key)
        return self._stage.mismatches(task, *keys, (*path, "business_key"))

    def of_step(self, task: LiveTask) -> list[StoredCall]:
        root_task = task.ns.partition("|")[0].rpartition(":")[2]
        calls = self._by_checkpoint.get(task.checkpoint_id, ())
        return [stored for stored in calls if stored.record.get("task", root_task) == root_task]

    def _doubt(self, call: PendingCall, call_id: str | None, task: LiveTask, stored: StoredCall) -> tuple[bool, ...]:
        """Sorts first, of several calls in a step, the one that this task made. Its output may quote the result."""
        is_other_key = stored.record["id"] != call.key_id
        if not task.has_siblings:
            return is_other_key, self._call_id(stored) != call_id
        result = str(self._recording.comparable(call.encoding.decode_call(stored).result))
        output = str(self._recording.comparable([value for _, value in task.outputs]))
        return is_other_key, self._call_id(stored) != call_id, result not in output

    def _call_id(self, stored: StoredCall) -> Any:
        codec = self._recording.handle.encoding.codec(stored.attachments.vault)
        return codec.decode(stored.record.get("tool_call_id"), stored.attachments.where, ())

    def _may_repeat(self, stored: StoredCall) -> bool:
        """Whether a call was made in an earlier try at this step, which was not finished on the way here."""
        step, record = self._stage.step, stored.record
        if stored.status != "done" or time_in(record, "started_at") > step.began:
            return False
        root = checkpoints_of(record).get("", "")
        return root != step.checkpoint.id and not self._recording.has_passed(step, root)

    def has_result(self, task: LiveTask, call_id: str | None) -> bool:
        """Whether a task's step has a call that is done for this request of a model."""
        return any(stored.status == "done" and self._call_id(stored) == call_id for stored in self.of_step(task))

    def covers(self, task: LiveTask, line: Record, name: str = "at") -> bool:
        """Whether something began inside a call that was answered, and so does not happen now."""
        tools = (tool for tool in self._recording.model_calls.values() if tool["kind"] == "tool" and tool is not line)
        own = (tool for tool in tools if task.id in tool["task"] and tool["id"] not in task.taken.left_to_guards)
        if any(_is_inside(line, name, tool) for tool in own):
            return True
        answered = (stored.record for stored in self.of_step(task) if stored.record["id"] in self._takers)
        began = time_in(line, name)
        return any(time_in(call, "started_at") <= began <= time_in(call) for call in answered)

    def missed(self, tasks: list[LiveTask], run_whole: set[str]) -> Iterator[tuple[LiveTask, Mismatch]]:
        """When a graph's step has ended: the calls that it made in the recorded run, and not now.

        Args:
            run_whole: The ids of the tasks all of whose code has run.
        """
        for stored in self._by_checkpoint.get(tasks[0].checkpoint_id, ()) if tasks else ():
            record, began = stored.record, time_in(stored.record, "started_at")
            if stored.status != "done" or record["id"] in self._takers:
                continue
            makers = [task for task in tasks if any(stored is own for own in self.of_step(task))]
            if not makers or any(task.id not in run_whole for task in makers):
                continue
            in_time = [task for task in makers if task.recorded.spans(began, CLOCK_STEP)]
            if in_time and not self.covers(makers[0], record, "started_at"):
                call = self._recording.handle.encoding.decode_call(stored)
                made = signature(call.tool, self._recording.comparable(call.args))
                yield in_time[0], Mismatch(("calls", call.tool), made, ABSENT)


def _is_inside(line: Record, start: str, tool: Record) -> bool:
    """Whether something was done during a tool call that the recorder saw. `start` is the field of its start."""
    return time_in(tool) - CLOCK_STEP < time_in(line, start) and time_in(line) <= time_in(tool, "ended_at")
