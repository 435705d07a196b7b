"""Picking checkpoints out of a thread's history by the names that people give them, and comparing two."""

from __future__ import annotations

import re
from itertools import pairwise
from typing import TypedDict

from .._core.errors import UsageError
from .._operations.listing import HandEdit, hand_edit
from .._threads.history import Checkpoint, History
from .._threads.status import metadata_field, step_of
from .._threads.thread import Thread
from .state import EMPTY_STATE, ChangeView, changes_between, state_of

# LangGraph's ids start with the time, so a whole run can share the first eight characters.
_SHORTEST_ID = 13
_STEP_PATTERN = r"-?[0-9]{1,7}"
_MOST_EXAMPLES = 4
_AGENT_NAME = "lc_agent_name"


# Names.


def short_id_length(history: History) -> int:
    """How many characters tell all the thread's checkpoints apart."""
    ids = sorted({checkpoint.id for checkpoint in history.in_order})
    length = _SHORTEST_ID
    for one, other in pairwise(ids):
        while one[:length] == other[:length]:
            length += 1
    return length


def graph_name(ns: str) -> str:
    """A subgraph's namespace without its task ids, as in `legal/review`."""
    return "/".join(part.partition(":")[0] for part in ns.split("|"))


def callers_of(history: History, checkpoint: Checkpoint) -> dict[str, str]:
    """By namespace: the id of each checkpoint that a subgraph's runs under."""
    parents = metadata_field(history, checkpoint, "parents") if checkpoint.ns else None
    pairs = parents.items() if type(parents) is dict else ()
    return {ns: found for ns, found in pairs if type(found) is str and checkpoint.ns.startswith(f"{ns}|" if ns else "")}


def caller_of(history: History, checkpoint: Checkpoint) -> Checkpoint | None:
    """The checkpoint whose task started a subgraph, or else the latest of that graph."""
    callers = callers_of(history, checkpoint)
    ns = max(callers, key=len, default=None)
    return None if ns is None else history.find(ns, callers[ns]) or history.latest(ns)


def agent_name(history: History, checkpoint: Checkpoint) -> str | None:
    """The name of the subagent that saved a checkpoint. A plain subgraph only inherits its caller's."""
    name = metadata_field(history, checkpoint, _AGENT_NAME) if checkpoint.ns else None
    if type(name) is not str or not name:
        return None
    caller = caller_of(history, checkpoint)
    return None if caller and metadata_field(history, caller, _AGENT_NAME) == name else name


def graph_label(history: History, checkpoint: Checkpoint) -> str:
    """As `graph_name`, but a subagent goes by its name, and not by the node that ran it."""
    caller = caller_of(history, checkpoint)
    outer = caller.ns if caller else ""
    own = agent_name(history, checkpoint) or graph_name(checkpoint.ns.removeprefix(outer).lstrip("|"))
    return f"{graph_label(history, caller)}/{own}" if caller and outer else own


def latest_branch(history: History) -> list[Checkpoint]:
    """The latest root checkpoint and its ancestors, newest first."""
    head = history.latest()
    return [head, *history.ancestors(head)] if head else []


def find_checkpoint(thread: Thread, history: History, name: str | None) -> Checkpoint:
    """The checkpoint that a step or the start of an id names, or else the latest. `history` must be whole."""
    where = f"thread {thread.id!r}"
    if name is None:
        head = history.latest()
        if head is None:
            fix = f"See how to go on with: {thread.store.command('show', thread.id)}"
            raise UsageError(f"The {where} has no checkpoint yet.", where=where, fix=fix)
        return head
    is_step = bool(re.fullmatch(_STEP_PATTERN, name))
    found = _at_step(history, int(name)) if is_step else []
    if not found:
        found = [checkpoint for checkpoint in history.in_order if checkpoint.id == name]
    # A step that does not exist must not pass for the start of an id.
    if not found and name and not is_step:
        found = [checkpoint for checkpoint in history.in_order if checkpoint.id.startswith(name)]
    if len(found) > 1:
        raise _ambiguous(thread, history, name, found)
    if not found:
        what = f"step {name}" if is_step else f"checkpoint {name!r}"
        log = thread.store.command("log", thread.id)
        raise UsageError(f"The {where} has no {what}.", where=where, fix=f"List them with: {log}")
    return found[0]


def _at_step(history: History, step: int) -> list[Checkpoint]:
    """The root checkpoints with this step. Where it was forked, the latest branch's is meant."""
    for candidates in (latest_branch(history), history.namespaces.get("", [])):
        found = [checkpoint for checkpoint in candidates if step_of(history, checkpoint) == step]
        if found:
            return found
    return []


def _ambiguous(thread: Thread, history: History, name: str, found: list[Checkpoint]) -> UsageError:
    length = short_id_length(history)
    examples = [checkpoint.id[:length] for checkpoint in found[:_MOST_EXAMPLES]]
    if len(found) > _MOST_EXAMPLES:
        examples.append("…")
    return UsageError(
        f"{name!r} could be {len(found)} checkpoints of {thread.id!r}: {', '.join(examples)}.",
        where=repr(name),
        fix="Name one of them.",
    )


# Comparing.


class StepPointer(TypedDict):
    """A checkpoint, by both of its names."""

    checkpoint: str
    step: int | None


# `from` is a keyword, so this cannot be a class. It is `None` for the empty state before the first checkpoint.
DiffView = TypedDict(
    "DiffView",
    {
        "thread_id": str,
        "from": StepPointer | None,
        "to": StepPointer,
        "changes": list[ChangeView],
        "not_compared": list[str],
        "includes_pending_edit": bool,
        "refused_edit": str | None,
    },
)


def step_pointer(history: History, checkpoint: Checkpoint) -> StepPointer:
    return {"checkpoint": checkpoint.id, "step": step_of(history, checkpoint)}


def diff_view(thread: Thread, first: str | None, second: str | None) -> DiffView:
    """The changes from `first` to `second`. The second is by default the latest, and the first that one's parent."""

    def compare(history: History) -> DiffView:
        new = find_checkpoint(thread, history, second)
        old = history.find(new.ns, new.parent or "") if first is None else find_checkpoint(thread, history, first)
        edit, refusal = hand_edit(thread, history) if history.latest() in (old, new) else HandEdit()
        before = state_of(history, old, edit=edit) if old else EMPTY_STATE
        after = state_of(history, new, edit=edit)
        return {
            "thread_id": thread.id,
            "from": step_pointer(history, old) if old else None,
            "to": step_pointer(history, new),
            "changes": changes_between(before, after),
            "not_compared": [] if old is new else list(before.hidden | after.hidden),
            "includes_pending_edit": bool(edit),
            "refused_edit": refusal,
        }

    return thread.read(compare, whole=True)
