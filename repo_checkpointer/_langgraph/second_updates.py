"""A `Command` that is sent again brings its `update` and `goto` again, and LangGraph would add them to the first."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from langchain_core.messages import convert_to_messages

from .._core.errors import ConflictError
from .._threads.channels import NULL_TASK
from .._threads.history import Checkpoint, History
from .handle import ThreadHandle
from .run_input import RunInput, is_equal


def settle_updates(
    handle: ThreadHandle, history: History, root: Checkpoint, given: RunInput, first_step: str | None
) -> None:
    """Drop a run's updates if they are saved already. Raises `ConflictError` for one that would spoil the step.

    Args:
        root: The checkpoint that the run starts from.
        first_step: If the run answers a question again, the root checkpoint on which the first answer was given.
    """
    updates = given.updates()
    step = history.find("", first_step or root.id) if updates else None
    if step is None:
        return
    writes = [write for write in step.writes.values() if write.task == NULL_TASK]
    saved = [(write.channel, handle.decode_write(history, write)) for write in writes]
    in_this_step = {write.channel for write in writes} if step is root else set()
    clashes = [channel for channel, _ in updates if channel in in_this_step and given.takes_one_value(channel)]
    # For a node's next question, an equal update may be meant, unless LangGraph would fail on it.
    may_be_repeat = first_step is not None or bool(clashes)
    if may_be_repeat and all(_is_among(update, saved) for update in updates):
        given.drop_updates()
    elif clashes:
        raise ConflictError(
            f"This step has an update of {clashes[0]!r} already, and LangGraph cannot take a second.",
            where=f"thread {handle.thread.id!r}",
            fix="Send the answer without that update. To change the value, use graph.update_state first.",
        )


def _is_among(update: tuple[str, Any], saved: Sequence[tuple[str, Any]]) -> bool:
    """Whether a write is one of the saved ones, whose messages LangGraph has turned into objects with ids."""
    channel, value = update
    return any(is_equal(value, other) or _are_same_messages(value, other) for name, other in saved if name == channel)


def _are_same_messages(sent: Any, saved: Any) -> bool:
    with suppress(ValueError, TypeError, LookupError, NotImplementedError):  # They are no messages, or not as many.
        ours, theirs = (convert_to_messages(value if isinstance(value, list) else [value]) for value in (sent, saved))
        pairs = zip(ours, theirs, strict=True)
        return all(one.model_copy(update={"id": one.id or other.id}) == other for one, other in pairs)
    return False
