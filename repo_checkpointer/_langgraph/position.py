"""`CallPosition`: where in a thread's history a guarded call is made, and how that relates to a recorded call."""

from __future__ import annotations

from functools import partial

from .._core.json import ABSENT
from .._core.process import cached_property
from .._ledger.call_log import CallRecord, RunFacts, checkpoints_of, reveal
from .._ledger.call_site import NeedsUnlock
from .._ledger.pending import PendingCall, key_hash
from .._store.store import Store
from .._threads.history import History
from .._threads.lineage import has_passed
from .._threads.status import metadata_field
from .._threads.thread import open_thread
from . import compat
from .barrier import Barrier
from .call_keys import inner_scope, path_of, scope_of, unsaved_scope
from .places import Frame, Place, frames_around, outer_position, places_around
from .requests import spoke_after, was_answered
from .runs import GraphNamespace, progress_of, run_of_loop
from .task import GraphTask, OuterCall, node_names, task_of


class CallPosition:
    """The tasks and places around a call. Making one does no I/O, and most of it is known only after `locate`."""

    def __init__(self, task: GraphTask, barrier: Barrier, outer: OuterCall | None, store: Store, call_id: str | None):
        self.task = task
        self.thread_id = barrier.thread_id
        self.frames = frames_around(task, barrier, store.storage.location)
        self.home = [frame for frame in self.frames if frame.barrier is barrier]
        """The frames of the thread whose ledger has the call."""
        self._barrier = barrier
        self._outer = outer
        self._store = store
        self._call_id = call_id
        self._traced_turn: str | None = None
        self._outer_position = outer_position(self.frames, outer)
        self._is_inside = self._outer_position == len(self.frames) - 1

    @property
    def barriers(self) -> list[Barrier]:
        """One for each thread. A graph on a thread of its own acts on its caller's decision too."""
        return list({id(frame.barrier): frame.barrier for frame in self.frames}.values())

    def locate(self) -> None:
        """Once the checkpoints are saved, and with no lock held: look up each task's step."""
        for frame in self.frames:
            frame.locate(self._store)

    def check_not_cancelled(self) -> None:
        """With no lock held: raise if a run around the call was cancelled."""
        # Of each thread, the outermost frame: a subgraph that saves nothing has no run of its own.
        for thread_id, frame in {frame.barrier.thread_id: frame for frame in reversed(self.frames)}.items():
            run = run_of_loop(frame.task.loop)
            if run:
                writer = run.writer(GraphNamespace(self._store.storage.location, thread_id))
                open_thread(self._store, thread_id).read(writer.check_not_cancelled)

    @cached_property
    def places(self) -> list[Place]:
        return places_around(self.frames, self._outer)

    # The facts that are recorded.

    @property
    def path(self) -> str:
        """A hash of the names of the nodes around the call."""
        return path_of(node_names(self.task.ns))

    @cached_property
    def runs(self) -> dict[str, RunFacts]:
        """By run: where each graph around the call stands."""
        steps = [frame.step for frame in self.frames if not frame.task.is_called]
        return {step.run: RunFacts(step=step.id, said=step.said) for step in steps}

    @cached_property
    def changed(self) -> dict[str, str]:
        """What a person has done to the steps around the call since they began."""
        root = self.frames[0]
        progress = progress_of(GraphNamespace(self._store.storage.location, root.barrier.thread_id))
        edits = [progress.seen_edit if progress else None, compat.count_caller_writes(root.task.loop)]
        update = max(frame.step.lineage.get("update", "") for frame in self.frames)  # Ids follow time.
        changed = {"update": update} if update else {}
        if any(edits):
            changed["edit"] = key_hash(*edits)[:16]
        return changed

    @cached_property
    def scope(self) -> str:
        return self._scope(self._outer.id if self._outer and self._outer_position is not None else None)

    @cached_property
    def format_1_scopes(self) -> set[str]:
        """The scopes that format 1 may have given the call. It counted a guarded call around the whole graph too."""
        return {self.scope, self._scope(self._outer.id if self._outer else None)}

    @cached_property
    def unsaved_nodes(self) -> str:
        """In a subgraph that saves nothing, the names of the call's nodes. Their tasks have new ids each time."""
        return "" if self._barrier.unsaved is None or self._is_inside else node_names(self.task.ns)

    def _scope(self, outer_id: str | None) -> str:
        if self._is_inside and outer_id:
            return inner_scope(outer_id)
        if self._barrier.unsaved is None:
            return scope_of(self.frames[-1].step.ns, self._call_id, outer_id)
        ns = task_of(self._barrier.unsaved)
        return unsaved_scope(next((frame.step.ns for frame in self.home if frame.task.ns == ns), ns), outer_id)

    # A recorded call, seen from here.

    def was_changed_since(self, record: CallRecord, way: str) -> bool:
        """Whether a person has changed the step, by an "update" or an "edit", since the last attempt at a call."""
        return way in self.changed and self.changed[way] != record.get("changed", {}).get(way)

    def is_beside(self, record: CallRecord) -> bool:
        """Whether a call was made in one of these very steps by something else, such as a sibling task."""
        if "visits" not in record:
            return record.get("checkpoint") == self.frames[-1].step.id
        keys = {place.key for place in self.places}
        steps = {frame.step.id for frame in self.frames}
        if any(visit.get("step") in steps and visit["place"] not in keys for visit in record["visits"]):
            return True
        return any(
            visit["place"] == place.key and visit.get("through") != place.through and place.is_beside(visit)
            for place in self.places[:-1]
            for visit in record["visits"]
        ) or any(visit["place"] == self.places[-1].key for visit in record["visits"])

    def passed(self, records: list[CallRecord]) -> dict[str, bool]:
        """With no lock held, by id: whether the thread finished a call's step on its way here."""

        def is_passed(frame: Frame, steps: set[str], history: History) -> bool:
            checkpoint = history.find(frame.task.graph_ns, frame.task.checkpoint_id)
            return checkpoint is None or has_passed(history, checkpoint, steps)

        def is_behind(frame: Frame, record: CallRecord) -> bool:
            steps = _steps_of(record)
            if frame.task.is_called:
                return False
            if not frame.is_saved:
                return frame.step.run in record.get("runs", ())
            if steps.intersection(frame.step.lineage.get("given", ())):
                return True
            return open_thread(self._store, frame.barrier.thread_id).read(partial(is_passed, frame, steps))

        return {record["id"]: any(is_behind(frame, record) for frame in self.frames) for record in records}

    def is_later_than(self, record: CallRecord) -> bool:
        """Whether a graph has moved on from the step that made a call. A call on a parallel branch is another call."""
        if "runs" not in record:
            here = {frame.task.graph_ns: frame.step.id for frame in self.home if not frame.task.is_called}
            return any(here.get(ns, step) != step for ns, step in checkpoints_of(record).items())
        there = record["runs"]
        has_moved = any(run in there and there[run]["step"] != facts["step"] for run, facts in self.runs.items())
        if has_moved or there.keys().isdisjoint(self.runs):
            return True
        # A task may give its subagent's thread a second input. If a retry does so, nothing has moved on.
        return self.home[0].step.run not in there and any(
            visit["place"] == place.key and place.is_beside(visit)
            for place in self.places[:-1]
            if place.serves is None and place.frames[1] is self.home[0]
            for visit in record["visits"]
        )

    def is_in_turn_of(self, record: CallRecord, call: PendingCall) -> bool:
        """Whether nothing has come from outside since a call: an input, a user's message, or its node's result."""
        given = {step for frame in self.frames for step in frame.step.lineage.get("given", ())}
        if "runs" not in record:
            return given.isdisjoint(_steps_of(record)) and self._is_in_format_1_turn(record, call)
        there = record["runs"]
        said = [(facts["said"], there[run]["said"]) for run, facts in self.runs.items() if run in there]
        # A conversation that was trimmed may have no user's message left.
        is_quiet = bool(said) and all(now in ("", then) for now, then in said)
        return is_quiet and given.isdisjoint(facts["step"] for facts in there.values())

    def has_result_of(self, record: CallRecord, call: PendingCall) -> bool:
        """Whether this conversation has a call's result already, as that of the worker which ran it has."""
        if record["status"] != "done" or "settled_by" in record:
            return False
        result = reveal(call.home.whole(record), "result", call.home.attachments.vault)
        if result is ABSENT:
            return False
        call_id = call.decode_opaque(record.get("tool_call_id"))
        return was_answered(compat.channel_values(self.task.configurable), call_id, call.decode(result, "result"))

    def _is_in_format_1_turn(self, record: CallRecord, call: PendingCall) -> bool:
        """Format 1 recorded no turn, so the thread's history and its conversation have to tell."""
        turn = self.home[0].step.lineage.get("turn", self._traced_turn)
        if turn is None:
            raise NeedsUnlock(self._trace_turn)  # The thread's lock comes before the ledger's.
        call_id = call.decode_opaque(record.get("tool_call_id"))
        has_spoken = spoke_after(compat.channel_values(self.task.configurable), call_id)
        return turn <= checkpoints_of(record).get("", "") and not has_spoken

    def _trace_turn(self) -> None:
        root = self.home[0]

        def find(history: History) -> str:
            checkpoint = history.find("", root.task.checkpoint_id)
            steps = [checkpoint, *history.ancestors(checkpoint)] if checkpoint else []
            return next((step.id for step in steps if metadata_field(history, step, "source") == "input"), "")

        self._traced_turn = open_thread(self._store, root.barrier.thread_id).read(find)

    # Graphs on threads of their own.

    def crosses_threads(self, place: Place) -> bool:
        """Whether the call is on another thread than a place around it."""
        return place.serves is None and place.frames[0].barrier.thread_id != self.thread_id


def _steps_of(record: CallRecord) -> set[str]:
    """The steps in which a call was made or replayed."""
    return {visit["step"] for visit in record.get("visits", ()) if "step" in visit} or {
        *checkpoints_of(record).values()
    }
