"""Why a run may not simply go on from a checkpoint: it stands at a breakpoint, or it was cancelled."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from .._core.errors import ConflictError
from .._core.json import Record
from .channels import START
from .history import Checkpoint, History
from .routing import UNKNOWN_NODE
from .status import metadata_field, open_subgraphs, step_of


class Breakpoints(NamedTuple):
    """The nodes that a graph stops before, and after. `*` stands for all."""

    before: Collection[str] = ()
    after: Collection[str] = ()

    def met(self, upcoming: Collection[str], last: Iterable[str] | None) -> str | None:
        """The node whose breakpoint lies between these, if any. If the `last` are unknown, it may be any of `after`."""
        if not upcoming:
            return None
        for stops, nodes in ((self.before, upcoming), (self.after, self.after if last is None else last)):
            for node in nodes:
                if node != START and ("*" in stops or node in stops):
                    return UNKNOWN_NODE if node == "*" else node
        return None


def last_nodes(history: History, parent: Checkpoint | None, source: object, step: int | None) -> list[str] | None:
    """The nodes that ran to make a checkpoint, or `None` if its parent does not tell, as after a prune."""
    if source == "input":
        return []
    if source != "loop" or parent is None or step is None or step_of(history, parent) != step - 1:
        return None
    return triggered(parent)


def triggered(checkpoint: Checkpoint) -> list[str]:
    return [*checkpoint.record.get("next", ()), *checkpoint.record.get("sends", ())]


def nodes_before(history: History, checkpoint: Checkpoint) -> list[str] | None:
    """`last_nodes` for a checkpoint that is stored."""
    parent = history.find(checkpoint.ns, checkpoint.parent or "")
    return last_nodes(history, parent, metadata_field(history, checkpoint, "source"), step_of(history, checkpoint))


def breakpoint_for(history: History, checkpoint: Checkpoint, stops: Breakpoints) -> str | None:
    """Where a graph with these breakpoints would have stopped at a checkpoint."""
    return stops.met(triggered(checkpoint), nodes_before(history, checkpoint))


def breakpoint_fields(checkpoint: Checkpoint) -> Record:
    """What a checkpoint's line says of a breakpoint, for a copy of it."""
    return {name: value for name, value in checkpoint.record.items() if name in ("breakpoint", "breakpoint_given")}


def recorded_breakpoint(history: History, head: Checkpoint, passed: Collection[str] = ()) -> str | None:
    """The breakpoint that the run met at a root checkpoint or in its open subgraphs, but for `passed` ones."""
    standing = (head, *open_subgraphs(history, head))
    found = (checkpoint.record.get("breakpoint") for checkpoint in standing if checkpoint.id not in passed)
    return next(filter(None, found), None)


def cancelled_error(history: History) -> ConflictError:
    """What a run gets that was cancelled, or that would resume a cancelled one."""
    records = (line.record for line in reversed(history.lines))
    cancel = next((record for record in records if record["kind"] == "cancel"), None)
    who = f" by {cancel['by']!r} at {cancel['at']}" if cancel else ""
    why = f": {cancel['reason']!r}" if cancel and "reason" in cancel else ""
    return ConflictError(
        f"The run of the thread {history.thread_id!r} was cancelled{who}{why}.",
        where=f"thread {history.thread_id!r}",
        fix="It cannot be resumed. New input starts another run, from the state that was saved.",
    )
