"""Naming a checkpoint in few characters, and finding it by them."""

from __future__ import annotations

import re
from itertools import pairwise

from .._core.errors import UsageError
from .._threads.history import Checkpoint, History
from .._threads.status import step_of

# LangGraph's ids start with the time, so a whole run can share the first eight characters.
_LEAST_LENGTH = 13


def short_length(history: History) -> int:
    """How many characters tell all the thread's checkpoints apart."""
    ids = sorted({checkpoint.id for checkpoint in history.in_order})
    length = _LEAST_LENGTH
    for one, other in pairwise(ids):
        while one[:length] == other[:length]:
            length += 1
    return length


def graph_name(ns: str) -> str:
    """A subgraph's namespace without its task ids."""
    return "/".join(part.partition(":")[0] for part in ns.split("|"))


def latest_branch(history: History) -> list[Checkpoint]:
    """Newest first."""
    head = history.latest()
    return [head, *history.ancestors(head)] if head else []


def find_checkpoint(history: History, thread_id: str, name: str | None) -> Checkpoint:
    """By step or by the start of its id, in a whole history. A step that was forked means the latest branch's."""
    if name is None:
        if (head := history.latest()) is None:
            raise UsageError(f"The thread {thread_id!r} has no checkpoint yet.")
        return head
    found: list[Checkpoint] = []
    is_step = bool(re.fullmatch(r"-?[0-9]{1,7}", name))
    if is_step:
        for among in (latest_branch(history), history.namespaces.get("", [])):
            found = found or [checkpoint for checkpoint in among if step_of(history, checkpoint) == int(name)]
    found = found or [checkpoint for checkpoint in history.in_order if checkpoint.id == name]
    # A step that does not exist must not pass for the start of an id.
    if not found and name and not is_step:
        found = [checkpoint for checkpoint in history.in_order if checkpoint.id.startswith(name)]
    if len(found) == 1:
        return found[0]
    if found:
        length = short_length(history)
        examples = ", ".join(checkpoint.id[:length] for checkpoint in found[:4]) + (", …" if len(found) > 4 else "")
        raise UsageError(f"{name!r} could be {len(found)} checkpoints of {thread_id!r}: {examples}. Name one of them.")
    what = f"step {name}" if is_step else f"checkpoint {name!r}"
    log = history.attachments.command("log", thread_id)
    raise UsageError(f"The thread {thread_id!r} has no {what}. List them with: {log}")
