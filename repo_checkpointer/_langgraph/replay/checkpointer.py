"""`ReplaySaver`: the checkpointer of a replay. It reads the record, and saves nothing.

Each checkpoint that a replay reaches has been compared with the recorded one, so that one can stand for it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver, CheckpointTuple, DeltaChannelHistory

from ..._core.errors import VersionError
from ..._threads.channels import NULL_TASK, RESUME, is_state
from ..._threads.history import Checkpoint
from ..._threads.records import fields_of
from .. import compat
from ..load import delta_history, get_transcript
from . import hooks
from .record import RecordedStep, Recording, is_half_output, saved_on
from .tasks import is_kept_as_writes


class ReplaySaver(BaseCheckpointSaver[Any]):
    """Knows where the graph and each subgraph stand in the record, and has the writes of the running step."""

    def __init__(self, recording: Recording, steering: hooks.Steering) -> None:
        super().__init__()
        self._has_loaded = False
        """Whether the graph has been started in this step before."""
        self._recording = recording
        self._steering = steering
        self._chains: dict[str, list[Checkpoint]] = {}
        self._reached: dict[str, int] = {}
        """By namespace: how many checkpoints of its chain."""
        self._writes: dict[str, dict[tuple[str, int], tuple[str, Any]]] = defaultdict(dict)
        """By checkpoint, and then by task and position."""
        self._plain_answers: list[Any] = []
        self._added: dict[str, dict[str, Any]] = {}
        """By namespace: the channels that today's code has written, and that the record lacks."""

    # For the player.

    def enter(self, step: RecordedStep) -> None:
        """Stand at the start of a step, with all that was done in it before a person's change."""
        recording = self._recording
        self._has_loaded = False
        self._chains = {"": [step.checkpoint, *filter(None, [step.child])], **step.inner}
        self._reached = {ns: sum(saved_on(one) <= step.since for one in chain) for ns, chain in step.inner.items()}
        self._reached[""] = 1
        self._writes.clear()
        self._plain_answers = []
        for task_id, task in step.tasks.items():
            for line in task.lines:
                is_before = line.number <= step.since
                writes = recording.writes(line) if is_before or task_id == NULL_TASK or is_half_output(line) else []
                if task_id == NULL_TASK:
                    self._plain_answers += [value for channel, value in writes if channel == RESUME and not is_before]
                    writes = [write for write in writes if write[0] != RESUME and is_before]
                self._keep(fields_of(line.record)["checkpoint"], task_id, writes)

    def position(self, ns: str) -> Checkpoint | None:
        """The recorded checkpoint at which a graph stands. A subgraph with a memory begins at its last."""
        chain, reached = self._chains.get(ns), self._reached.get(ns, 0)
        if chain and not reached:
            return self._recording.history.find(ns, chain[0].parent or "")
        return chain[reached - 1] if chain else None

    def following(self, ns: str) -> Checkpoint | None:
        return next(iter(self._chains.get(ns, [])[self._reached.get(ns, 0) :]), None)

    def move(self, loop: Any, recorded: Checkpoint) -> None:
        """A graph has come to the checkpoint that was `following`."""
        self._reached[recorded.ns] += 1
        known = recorded.state.graph.get("channel_versions", {})
        values = loop.checkpoint["channel_values"]
        added = (name for name in values if is_state(name) and name not in known)
        self._added[recorded.ns] = {name: values[name] for name in added if not is_kept_as_writes(loop.specs[name])}

    def keep(self, loop: Any, task_id: str, writes: Iterable[tuple[str, Any]]) -> None:
        self._keep(loop.checkpoint["id"], task_id, writes)

    def _keep(self, checkpoint_id: str, task_id: str, writes: Iterable[tuple[str, Any]]) -> None:
        for index, (channel, value) in enumerate(writes):
            self._writes[checkpoint_id][task_id, WRITES_IDX_MAP.get(channel, index)] = channel, value

    def give_plain_answer(self) -> bool:
        """Leave the next answer that came without an id for whichever task asks. False if there is none."""
        if not self._plain_answers:
            return False
        self._keep(self._chains[""][0].id, NULL_TASK, [(RESUME, self._plain_answers.pop(0))])
        return True

    # For LangGraph.

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        loop = compat.starting_loop()
        ns = config["configurable"].get("checkpoint_ns", "")
        if loop is not None:
            hooks.steer(loop, self._steering)
        elif not self._steering.has_started:
            cause = "this release starts a run in a way that a replay cannot follow. Nothing was run."
            raise VersionError(cause, where="LangGraph", fix="Upgrade repo-checkpointer.")
        with self._recording.mutex:
            checkpoint = self.position(ns)
            if checkpoint is None:
                return None
            if loop and not ns and not self._has_loaded and self._recording.source(checkpoint) == "input":
                hooks.take_as_new_input(loop)
            self._has_loaded = True
            found = self._recording.load(checkpoint)
            for name, value in self._added.get(ns, {}).items():
                if name not in found.checkpoint["channel_versions"] and checkpoint.parent:
                    found.checkpoint["channel_values"][name] = value
            writes = [(task_id, *write) for (task_id, _), write in self._writes[checkpoint.id].items()]
        return found._replace(pending_writes=writes)

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return delta_history(self._handle(config), channels)

    def get_transcript(self, *, config: RunnableConfig, ref: Any) -> Any:
        return get_transcript(self._handle(config), ref)

    def _handle(self, config: RunnableConfig) -> Any:
        where = config["configurable"]
        return self._recording.handle.at(where.get("checkpoint_ns", ""), where.get("checkpoint_id"))

    def get_next_version(self, current: Any, channel: None = None) -> Any:
        return compat.next_version(current)

    def put(self, config: RunnableConfig, *_: Any, **__: Any) -> RunnableConfig:
        return config

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.get_tuple(config)

    async def aget_delta_channel_history(self, **arguments: Any) -> Mapping[str, DeltaChannelHistory]:
        return self.get_delta_channel_history(**arguments)

    async def aget_transcript(self, **arguments: Any) -> Any:
        return self.get_transcript(**arguments)

    async def aput(self, config: RunnableConfig, *_: Any, **__: Any) -> RunnableConfig:
        return config
