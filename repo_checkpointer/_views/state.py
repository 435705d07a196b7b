"""A checkpoint's state as a person would describe it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from .._core.json import Json, Record, tag_of
from .._core.tags import plain
from .._core.text import OPAQUE, PRIVATE, shown
from .._threads.edits import Edit
from .._threads.history import Checkpoint, History, Line
from .._threads.snapshot import channels_of
from .._threads.status import PRIVATE_VALUE
from .._threads.values import Value
from .messages import conversation, replay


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


def unless_private(history: History, value: Value) -> Json:
    """What is kept out of git is kept out of views, which get pasted and passed on."""
    return PRIVATE_VALUE if value.private else history.values.get(value)
