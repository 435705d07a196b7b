"""A checkpoint's state as a person would describe it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from .._history import status
from .._history.fold import Checkpoint, History, Line
from .._history.values import Value
from .._json import Json, Record, tag_of
from .._plain import plain
from .._store.edits import Edit
from .._store.snapshot import channels_of
from .messages import conversation, replay
from .text import OPAQUE, PRIVATE


class State(NamedTuple):
    """`values` are as stored, and have transcripts and replayed messages among them."""

    values: dict[str, Json]
    delta_channels: dict[str, Record]
    """Those whose reducer is unknown, as seed and writes."""
    hidden: dict[str, str]
    """`OPAQUE` or `PRIVATE`, by channel."""


def state_of(
    history: History, checkpoint: Checkpoint, line: Line | None = None, *, edit: Edit | None = None, deltas: bool = True
) -> State:
    """As of one of the checkpoint's lines, or with an edit that is pending. `deltas` cost a walk to their seed."""
    line = line or checkpoint.state
    channels = channels_of(history, replace(checkpoint, state=line if deltas else replace(line, graph={})))
    state = State(
        channels.values, {}, dict.fromkeys(channels.opaque, OPAQUE) | dict.fromkeys(channels.private, PRIVATE)
    )
    if edit and edit.checkpoint.id == checkpoint.id and not checkpoint.ns:
        for channel in edit.channels:
            if channel in edit.values:
                state.values[channel] = edit.values[channel]
            else:
                del state.values[channel]
    for channel, entries in channels.transcripts.items():
        if entries and tag_of(entries[0]) == "opaque":
            state.hidden[channel] = OPAQUE
        else:
            state.values[channel] = entries
    for channel, parts in channels.delta_channels.items() if deltas else ():
        if (messages := replay(parts.get("seed"), parts["writes"], channel)) is None:
            state.delta_channels[channel] = parts
        else:
            state.values[channel] = messages
    return state


def state_view(state: State) -> Record:
    talks = {channel: conversation(value, channel) for channel, value in state.values.items()}
    return {
        "values": {channel: shown(value) for channel, value in state.values.items()} | state.hidden,
        "conversations": {channel: messages for channel, messages in talks.items() if messages},
        "delta_channels": {channel: plain(parts) for channel, parts in state.delta_channels.items()},
    }


def shown(stored: Json) -> Json:
    """A value without its tags."""
    tag = tag_of(stored)
    return OPAQUE if tag == "opaque" else PRIVATE if tag == "private" else plain(stored)


def unless_private(history: History, value: Value) -> Json:
    """What is kept out of git is kept out of views, which get pasted and passed on."""
    return status.PRIVATE if value.private else history.values.get(value)
