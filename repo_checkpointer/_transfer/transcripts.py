"""Transcript channels. A checkpoint holds only a pointer, so the entries are read and put beside it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from uuid import NAMESPACE_OID, uuid5

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from .._codec.langchain import channel_types
from .._core.errors import UsageError
from .ends import SaverAdapter


def pointers_of(saved: CheckpointTuple | None) -> dict[str, Any]:
    values = saved.checkpoint["channel_values"] if saved else {}
    return {channel: value for channel, value in values.items() if type(value) is channel_types().TranscriptRef}


def check_target(saved: CheckpointTuple, target: SaverAdapter) -> None:
    if (pointers := pointers_of(saved)) and not target.has_transcripts:
        raise UsageError(
            f"its channel {min(pointers)!r} is a TranscriptChannel, which {type(target.saver).__name__} cannot store. "
            "To take the thread to a database, use: repo-checkpointer move"
        )


def additions(
    source: SaverAdapter,
    target: SaverAdapter,
    saved: CheckpointTuple,
    parent: RunnableConfig,
    inherited: Mapping[str, tuple[Any, Any]],
) -> dict[str, Any]:
    """What to put for each transcript. `inherited` has the parent checkpoint's pointers in the source and the target.

    A transcript that does not simply go on from the parent's is put whole, under an id of its own.
    """
    check_target(saved, target)
    write, found = channel_types().TranscriptWrite, {}
    for channel, pointer in pointers_of(saved).items():
        entries = source.saver.get_transcript(config=saved.config, ref=pointer).entries
        there, here = inherited.get(channel, (None, None))
        goes_on = there and there.transcript_id == pointer.transcript_id and there.head == here.head <= pointer.head
        if goes_on and (
            here.head == pointer.head or not target.saver.get_transcript(config=parent, ref=here).has_later_entries
        ):
            found[channel] = write(here.transcript_id, here.head, pointer.head, entries[here.head :])
        else:
            name = str(uuid5(NAMESPACE_OID, f"{saved.checkpoint['id']}:{channel}"))
            found[channel] = write(name, 0, pointer.head, entries)
    return found
