"""A checkpoint's lineage: the turn that it is in, and for a fork or an update, the step that it goes on with.

LangGraph gives each fork and update a new id, and with it new ids for its tasks. The ledger must know them for the same
tasks, also once the checkpoints before them are pruned. So this is written down as each checkpoint is saved. It is kept
among LangGraph's bookkeeping, where a line stores only what has changed.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NotRequired, TypedDict, cast

from msgspec import Struct

from .._core.json import Json, Record
from .answers import Dialogue, has_dialogue, question_ids
from .channels import INTERRUPT, LINEAGE, SENDS
from .history import Checkpoint, History, value_on
from .records import ApprovalRecord
from .send_pairs import pair_sends
from .status import dialogue_of, has_triggers, metadata_field, step_of
from .stops import triggered


class TaskOrigin(TypedDict):
    """The checkpoint at which a task first was due, with that one's step and, for a `Send`, its index there."""

    checkpoint: str
    step: int
    send: NotRequired[int]


class Lineage(TypedDict, total=False):
    """`schemas/event.schema.json` explains each field. Format 1 stored none."""

    turn: str
    given: list[str]
    approval: ApprovalRecord
    answered: list[str]

    # Until the next step has run.
    origin: TaskOrigin
    nodes: dict[str, TaskOrigin]
    sends: dict[str, TaskOrigin]
    changed: dict[str, list[TaskOrigin]]
    update: str


_LASTING = ("turn", "given", "approval", "answered")


@dataclass(frozen=True, kw_only=True)
class Branching:
    """How a checkpoint came from another without a step between them."""

    base: str | None
    """That other checkpoint, which for a copy is not its parent."""
    is_update: bool
    as_nodes: Collection[str] | None
    """The nodes that an update was said to stand in for, or `None` if that is not known."""
    decode_opaque: Callable[[Json], Json]


class Arrival(Struct, frozen=True, kw_only=True):
    """What the lineage of a new checkpoint depends on."""

    ns: str
    id: str
    parent: str | None
    source: str | None
    step: int
    next: list[str]
    sends: list[str]
    payloads: Json
    """Its `Send`s, encoded."""
    branching: Branching | None
    is_from_run: bool = False
    approval: ApprovalRecord | None = None
    """For a run's checkpoint: the last answer in its turn. The line with that answer may be still to come."""


def lineage_of(checkpoint: Checkpoint | None) -> Lineage:
    lineage: Lineage = checkpoint.state.graph.get(LINEAGE, {}) if checkpoint else {}
    return lineage


def step_id(checkpoint: Checkpoint) -> str:
    """The id of the checkpoint with which this one's step began: its own, unless it is a fork or an update."""
    origin = lineage_of(checkpoint).get("origin")
    return origin["checkpoint"] if origin else checkpoint.id


def task_origin(lineage: Lineage, node: str, send: int | None) -> TaskOrigin | None:
    """Where a task of a fork or an update comes from. `None` on any other checkpoint."""
    origin = lineage.get("origin")
    if origin is None:
        return None
    if send is None:
        return lineage.get("nodes", {}).get(node, origin)
    return lineage.get("sends", {}).get(str(send), {**origin, "send": send})


def has_passed(history: History, checkpoint: Checkpoint, steps: Collection[str]) -> bool:
    """Whether any of these steps was finished on the way to a checkpoint, or may have been before a prune."""
    oldest = min(steps)  # Ids follow time.
    child = checkpoint
    for ancestor in history.ancestors(checkpoint):
        if step_id(ancestor) in steps and metadata_field(history, child, "source") == "loop":
            return True
        if ancestor.id < oldest:
            return False
        child = ancestor
    return child.parent is not None and step_id(child) > oldest


def next_lineage(history: History, new: Arrival) -> Lineage:
    """The lineage of a checkpoint that is being saved."""
    if new.source == "input":
        return {"turn": new.id}
    base_id = new.branching.base if new.branching else None
    base = history.find(new.ns, base_id or new.parent or "") if base_id or new.parent else None
    lasting = lineage_of(base).copy()
    for name in lasting.keys() - _LASTING:
        del lasting[name]  # type: ignore[misc]
    lasting = _with_answers(history, lasting, base, new)
    if new.branching and base and base_id:
        return lasting | _same_step(history, base, new, new.branching)
    return lasting


def last_approval(dialogue: Dialogue) -> ApprovalRecord | None:
    """The last answer in the turn that a root checkpoint is in. A turn is over once nothing is left to run."""
    if not has_triggers(dialogue.root):
        return None
    standing = dialogue.standing
    return standing[-1].approval if standing else lineage_of(dialogue.root).get("approval")


def _with_answers(history: History, lineage: Lineage, base: Checkpoint | None, new: Arrival) -> Lineage:
    """A lineage with what has been answered since `base`."""
    if not new.ns:
        approval = new.approval
        if base and not new.is_from_run:
            approval = last_approval(dialogue_of(history, base))
        lineage.pop("approval", None)
        return lineage | {"approval": approval} if approval else lineage
    if not (base and new.approval and new.source == "loop" and has_dialogue(base)):
        return lineage
    answered = [
        question_id
        for line in base.lines
        for write in line.writes
        if line.record["kind"] == "writes" and write.channel == INTERRUPT
        for question_id in question_ids(history, line.record, write)
    ]
    return lineage | {"approval": new.approval, "answered": list(dict.fromkeys(answered))}


def _same_step(history: History, base: Checkpoint, new: Arrival, branching: Branching) -> Lineage:
    """The lineage of a fork or an update of `base`. It has the same tasks, unless a person gave their result."""
    before = lineage_of(base)
    lineage = before.copy()
    lineage.pop("approval", None)
    lineage.setdefault("origin", {"checkpoint": base.id, "step": step_of(history, base) or 0})
    if branching.is_update or base.state.edit_digest:
        lineage["update"] = new.id

    was_due = set(triggered(base))
    named = was_due - {*new.next, *new.sends} if branching.as_nodes is None else branching.as_nodes
    given = was_due.intersection(named)
    here = TaskOrigin(checkpoint=new.id, step=new.step)
    if given:
        lineage["given"] = list(dict.fromkeys([*before.get("given", ()), step_id(base)]))
        lineage["nodes"] = before.get("nodes", {}) | dict.fromkeys(sorted(given), here)

    old_payloads = _payloads(value_on(history, base.state, SENDS), base.record.get("sends", []), branching, given)
    pairs, unchanged = pair_sends(old_payloads, _payloads(new.payloads, new.sends, branching, ()))

    def old_origin(index: int) -> TaskOrigin:
        found = task_origin({"origin": lineage["origin"], **before}, "", index)
        assert found
        return found

    lineage["sends"] = {}
    for index in range(len(new.sends)):
        origin = old_origin(pairs[index]) if index in pairs else TaskOrigin(**here, send=index)
        if origin != {**lineage["origin"], "send": index}:
            lineage["sends"][str(index)] = origin
    changed = {node: list(origins) for node, origins in before.get("changed", {}).items() if node not in given}
    for index in sorted(old_payloads.keys() - unchanged):
        changed.setdefault(old_payloads[index][0], []).append(old_origin(index))
    lineage["changed"] = changed
    return cast(Lineage, {name: value for name, value in lineage.items() if value})


def _payloads(
    stored: Json, nodes: list[str], branching: Branching, without: Collection[str]
) -> dict[int, tuple[str, Record]]:
    """By index: the node and the encoded form of each `Send`."""
    sends = branching.decode_opaque(stored) if nodes else []
    if type(sends) is not list:
        return {}
    return {index: pair for index, pair in enumerate(zip(nodes, sends, strict=False)) if pair[0] not in without}
