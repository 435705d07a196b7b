"""What a run builds on must still be in the log. git, a prune or a repair may have taken it away meanwhile.

A checkpoint with only whole values needs nothing before it, so it is saved all the same. But a delta channel's value
is the writes of its ancestors, and past a gap it would read as if they had never been.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .._core.errors import ConflictError
from .._core.json import Json, Record
from .channels import DELTA_COUNTERS, is_state
from .history import Checkpoint, History, Write
from .lines import NewWrite
from .status import metadata_field, valueless_channels

_LANGGRAPH_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-6[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")


@dataclass
class Footing:
    """Where a run stands in one namespace: the last checkpoint that it read or saved, and the writes since."""

    checkpoint: str | None = None
    has_deltas: bool = False
    has_breakpoints: bool = False
    """A subgraph that stops at one tells the saver nothing, though the root's checkpoint is needed to go on."""
    writes: list[tuple[str, str, Sequence[NewWrite | Write]]] = field(default_factory=list)
    """Each entry has a checkpoint, a task, and writes of that task."""

    def move_to(self, history: History, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint.id
        self.has_deltas = bool(deltas_in(history, checkpoint.state.graph, checkpoint.record["metadata"]))
        self.writes = [entry for entry in self.writes if entry[0] >= checkpoint.id]  # Ids follow time.
        for write in checkpoint.writes.values():
            self.writes.append((checkpoint.id, write.task, [write]))

    def add_writes(self, checkpoint_id: str, task: str, writes: Sequence[NewWrite]) -> None:
        """Writes that land after their step has ended are not needed."""
        if checkpoint_id >= (self.checkpoint or ""):
            self.writes.append((checkpoint_id, task, writes))

    def is_gone(self, history: History, ns: str) -> bool:
        return self.checkpoint is not None and history.find(ns, self.checkpoint) is None

    def lacks_writes(self, history: History, ns: str) -> bool:
        """Whether the log has lost a write to the state."""
        for checkpoint_id, task, writes in self.writes:
            stored = history.writes_at(ns, checkpoint_id)
            for write in writes:
                if (task, write.position) not in stored and is_state(write.channel):
                    return True
        return False


def deltas_in(history: History, graph: Record, metadata: Json) -> set[str]:
    """The delta channels of a checkpoint that has this bookkeeping and metadata."""
    counters = metadata.get(DELTA_COUNTERS) if type(metadata) is dict else None
    deltas = set(counters) if type(counters) is dict else set()
    if history.delta_channels:
        deltas |= history.delta_channels.intersection(graph.get("channel_versions", ()))
    return deltas


class Gap(NamedTuple):
    """A checkpoint whose parent is not in the log, or lacks the writes that changed a delta channel."""

    checkpoint: Checkpoint
    channel: str


def gap_before(history: History, latest: Checkpoint) -> Gap | None:
    """The oldest gap among the checkpoints that this one's delta channels are rebuilt from."""
    wanted = history.delta_channels.intersection(valueless_channels(latest))
    child, gap = latest, None
    for parent, channels in history.delta_ancestors(latest, wanted):
        gap = next((Gap(child, name) for name in sorted(channels) if _is_unwritten(history, parent, child, name)), gap)
        child, wanted = parent, channels.difference(parent.state.values)
    lost = wanted.intersection(valueless_channels(child)) if child.parent else ()
    return Gap(child, min(lost)) if lost else gap


def _is_unwritten(history: History, parent: Checkpoint, child: Checkpoint, channel: str) -> bool:
    """Whether a step changed a channel with no write to show for it. A migration may have renamed the channel."""
    before, after = parent.versions.get(channel), child.versions.get(channel)
    is_step = metadata_field(history, child, "source") == "loop"
    if before == after or not is_step or parent.state.state_version != child.state.state_version:
        return False
    return all(write.channel != channel for write in parent.writes.values())


def lost_footing(thread_id: str) -> ConflictError:
    """The refusal of a save that could not be read back."""
    return ConflictError(
        f"The log of the thread {thread_id!r} has lost saves that this run builds on, as after git stash, a checkout "
        "or a prune. This save could not be read back without them, so it was refused, and the thread stays as it is.",
        where=f"thread {thread_id!r}",
        fix="Go on from where the thread stands now. Or bring the log back, as with git stash pop, and resume. If git "
        "refuses that, first drop the store's newer changes: .local/ keeps the calls. "
        "If the agent itself runs git, keep its store outside that work tree, or in SQLite.",
    )


def check_start(history: History, checkpoint_id: str) -> None:
    """Refuse to go on from a root checkpoint that is gone. LangGraph would put an empty state over the thread's."""
    # An id of another shape was made up, and never named a state.
    if _LANGGRAPH_ID.fullmatch(checkpoint_id) and not history.find("", checkpoint_id) and history.latest():
        raise ConflictError(
            f"The thread {history.thread_id!r} has no checkpoint {checkpoint_id}: a prune or git may have removed it. "
            "Nothing was changed.",
            where=f"thread {history.thread_id!r}",
            fix="Leave checkpoint_id out to go on from the latest, or take one from graph.get_state_history().",
        )
