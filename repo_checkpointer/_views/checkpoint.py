"""One checkpoint in full: why the run stopped there, and what it holds."""

from __future__ import annotations

from .._core.errors import MissingError
from .._core.json import Json, Record, tag_of
from .._core.text import shown
from .._ledger.call_store import CallStore
from .._store.lease import lease_holder
from .._threads.channels import INTERRUPT, PULL_PATH, RETURN, SENDS, START, is_state
from .._threads.edit_warnings import edit_warnings
from .._threads.edits import Edit
from .._threads.history import Checkpoint, History
from .._threads.records import fields_of
from .._threads.status import (
    delta_histories,
    metadata_field,
    node_of,
    open_sends,
    open_subgraphs,
    outputs,
    status_of,
    step_of,
    valueless_channels,
)
from .._threads.thread import Thread
from .calls import call_view, done_calls
from .changes import changes_between, written
from .places import find_checkpoint, graph_name
from .state import State, state_of, state_view, unless_private
from .threads import HandEdit, hand_edit


def thread_view(call_store: CallStore, thread: Thread, name: str | None = None) -> Record:
    """The checkpoint that `name` stands for, or the latest."""

    def look(history: History) -> Record:
        head = history.latest()
        checkpoint = head if name is None else find_checkpoint(history, thread.id, name)
        edit, refusal = hand_edit(thread, history) if checkpoint is head else HandEdit()
        view = checkpoint_view(history, checkpoint, edit) if checkpoint else _no_checkpoint()
        inner = open_subgraphs(history, head) if head and checkpoint is head else []
        subgraphs = [checkpoint_view(history, found) for found in inner]
        return view | {
            "latest": checkpoint is head,
            "subgraphs": [found for found in subgraphs if found["status"] != "done"],
            "pending_edit": edit_changes(history, edit) if edit else None,
            "edit_notes": list(edit_warnings(history, edit)) if edit else [],
            "refused_edit": refusal,
            "missing": _missing(history, [checkpoint, *inner]) if checkpoint else None,
        }

    view: Record = {"thread_id": thread.id} | thread.read(look, whole=name is not None)
    calls = [call_view(entry) for entry in call_store.entries(thread.id, only_open=True)] if view["latest"] else []
    is_open = view["latest"] and view["checkpoint"] and view["status"] != "done"
    view["done_calls"] = done_calls(call_store, thread.id, view["checkpoint"]) if is_open else []
    if any(call["status"] == "in_doubt" for call in calls):
        view["status"] = "in_doubt"
    return view | {"open_calls": calls, "leased_by": lease_holder(call_store.store.storage, thread.id)}


def checkpoint_view(history: History, checkpoint: Checkpoint, edit: Edit | None = None) -> Record:
    status, record = status_of(history, checkpoint), checkpoint.record
    edits = [line for line in checkpoint.lines if line.record["kind"] == "edit"]
    asked_on = {
        node_of(checkpoint, write.path): line.number
        for line in checkpoint.lines
        for write in line.writes
        if write.channel == INTERRUPT
    }
    interrupts = [
        question
        | {
            "value": shown(question["value"]),
            "predates_edit": bool(edit or (edits and edits[-1].number > asked_on[question["node"]])),
        }
        for question in status.interrupts
    ]
    waiting = checkpoint.state.values.get(START)
    return {
        "status": status.status,
        "step": step_of(history, checkpoint),
        "checkpoint": checkpoint.id,
        "parent": checkpoint.parent,
        "ns": checkpoint.ns,
        "graph": graph_name(checkpoint.ns),
        "saved_at": record["at"],
        "source": shown(metadata_field(history, checkpoint, "source")),
        "next": [_entrypoint(checkpoint) if node == START else node for node in status.next],
        "sends": _sends(history, checkpoint),
        "task_results": [
            shown(unless_private(history, write.value)) for write in outputs(checkpoint) if write.channel == RETURN
        ],
        "interrupts": interrupts,
        "error": status.error and status.error | {"message": shown(status.error["message"])},
        "input": shown(unless_private(history, waiting)) if waiting else None,
        **state_view(state_of(history, checkpoint, edit=edit)),
        "writes": [
            {"node": node_of(checkpoint, write.path), **change}
            for write in outputs(checkpoint)
            if is_state(write.channel)
            for change in written(write.channel, unless_private(history, write.value))
        ],
        "edits": [{name: fields_of(line.record)[name] for name in ("by", "at")} for line in edits],
    }


def edit_changes(history: History, edit: Edit) -> list[Record]:
    before, after = (state_of(history, edit.checkpoint, edit=side, deltas=False) for side in (None, edit))
    return changes_between(before, after)


def diff_view(thread: Thread, first: str | None, second: str | None) -> Record:
    """From `first` to `second`. The second is by default the latest, and the first that one's parent."""

    def look(history: History) -> Record:
        new = find_checkpoint(history, thread.id, second)
        old = history.find(new.ns, new.parent or "") if first is None else find_checkpoint(history, thread.id, first)
        edit, refusal = hand_edit(thread, history) if history.latest() in (old, new) else HandEdit()
        before, after = (state_of(history, side, edit=edit) if side else State({}, {}, {}) for side in (old, new))
        return {
            "thread_id": thread.id,
            "from": old and {"checkpoint": old.id, "step": step_of(history, old)},
            "to": {"checkpoint": new.id, "step": step_of(history, new)},
            "changes": changes_between(before, after),
            "not_compared": list(before.hidden | after.hidden) if old is not new else [],
            "includes_pending_edit": bool(edit),
            "refused_edit": refusal,
        }

    return thread.read(look, whole=True)


def _entrypoint(checkpoint: Checkpoint) -> str:
    """The functional API runs on the input checkpoint, and only the paths of its writes have the function's name."""
    paths = (write.path for write in checkpoint.sorted_writes() if PULL_PATH in write.path)
    return next((path.partition(PULL_PATH)[2].partition(", ")[0] for path in paths), START)


def _sends(history: History, checkpoint: Checkpoint) -> list[Record]:
    value = checkpoint.state.values.get(SENDS)
    stored = unless_private(history, value) if value else None
    found = []
    for i in open_sends(checkpoint):
        send: Json = stored[i] if type(stored) is list and i < len(stored) else stored
        arg = send.get("arg") if tag_of(send) == "send" else send
        found.append({"node": checkpoint.record["sends"][i], "arg": shown(arg)})
    return found


def _missing(history: History, checkpoints: list[Checkpoint]) -> str | None:
    """Why a resume would fail on this machine for want of a private value."""
    values = []
    for checkpoint in checkpoints:
        values += [*checkpoint.state.values.values(), *(write.value for write in checkpoint.writes.values())]
        deltas = history.delta_channels.intersection(valueless_channels(checkpoint))
        for channel, (seed, writes) in delta_histories(history, checkpoint, deltas).items():
            values += [write.value for write in writes] + ([seed.state.values[channel]] if seed else [])
    try:
        for value in values:
            if value.private:
                history.values.get(value)
    except MissingError as error:
        return str(error)
    return None


def _no_checkpoint() -> Record:
    """A thread can have calls and no checkpoint, after a kill under `durability="exit"`."""
    return {
        "status": "pending",
        **dict.fromkeys(("step", "checkpoint", "parent", "saved_at", "source", "error", "input")),
        **dict.fromkeys(("ns", "graph"), ""),
        **{name: [] for name in ("next", "sends", "task_results", "interrupts", "writes", "edits")},
        **state_view(State({}, {}, {})),
    }
