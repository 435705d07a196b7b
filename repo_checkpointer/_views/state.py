"""A checkpoint's state as a person would describe it, and how two states differ."""

from __future__ import annotations

from typing import Literal, NamedTuple, NotRequired, TypedDict

from msgspec.structs import replace

from .._core.json import ABSENT, Json, Path, Record, format_path, same, tag_of
from .._core.paths import changed_paths
from .._core.tags import plain
from .._core.text import OPAQUE, PRIVATE, gist, inline, shown
from .._threads.answers import PRIVATE_VALUE
from .._threads.edits import Edit
from .._threads.history import Checkpoint, History, Line
from .._threads.matching import common_start
from .._threads.snapshot import channels_of
from .._threads.values import Value
from .messages import MessageView, as_message, conversation, overwritten, reduce_messages

_CHANGES_IN_SUMMARY = 3


class State(NamedTuple):
    """The channels of a checkpoint, sorted by how much of each can be shown."""

    values: dict[str, Json]
    """As stored, with transcripts and the messages of delta channels among them."""
    delta_channels: dict[str, Record]
    """Those whose reducer is unknown, as seed and writes."""
    hidden: dict[str, str]
    """`OPAQUE` or `PRIVATE`, by channel."""


EMPTY_STATE = State({}, {}, {})


class StateView(TypedDict):
    """A state without its tags. A channel that holds messages is in `conversations` as well as in `values`."""

    values: dict[str, Json]
    conversations: dict[str, list[MessageView]]
    delta_channels: dict[str, Record]


class ChangeView(TypedDict):
    """What became of the value at one path. `message` is there if that value is a message."""

    path: str
    kind: Literal["added", "removed", "changed", "written", "overwritten"]
    old: NotRequired[Json]
    new: NotRequired[Json]
    message: NotRequired[MessageView]
    described: NotRequired[str]
    """In the place of `old` and `new`, once the change is `abridged`."""


# States.


def state_of(
    history: History, checkpoint: Checkpoint, line: Line | None = None, *, edit: Edit | None = None, deltas: bool = True
) -> State:
    """A checkpoint's state: as it stands, as of one of its lines, or with an `edit` that is pending.

    Delta channels cost a walk to their seed, so `deltas=False` leaves them out.
    """
    line = line or checkpoint.state
    if not deltas:
        line = replace(line, graph={})  # They are found by their versions, which are in `graph`.
    channels = channels_of(history, replace(checkpoint, state=line))
    hidden = dict.fromkeys(channels.opaque, OPAQUE) | dict.fromkeys(channels.private, PRIVATE)
    state = State(channels.values, {}, hidden)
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
    if deltas:
        for channel, parts in channels.delta_channels.items():
            messages = reduce_messages(parts.get("seed"), parts["writes"], channel)
            if messages is None:
                state.delta_channels[channel] = parts
            else:
                state.values[channel] = messages
    return state


def state_view(state: State) -> StateView:
    conversations = {channel: conversation(value, channel) for channel, value in state.values.items()}
    return {
        "values": {channel: shown(value) for channel, value in state.values.items()} | state.hidden,
        "conversations": {channel: messages for channel, messages in conversations.items() if messages},
        "delta_channels": {channel: plain(parts) for channel, parts in state.delta_channels.items()},
    }


def unless_private(history: History, value: Value) -> Json:
    """A stored value, or a mark in place of a private one: views get pasted and passed on, as git's files do."""
    return PRIVATE_VALUE if value.private else history.values.get(value)


# Changes.


def changes_between(old: State, new: State) -> list[ChangeView]:
    """How two states differ, by path. Opaque and private channels cannot be compared, and are left out."""
    old_values = old.values | old.delta_channels
    new_values = new.values | new.delta_channels
    changes = []
    for channel in old_values | new_values:
        if channel in old.hidden or channel in new.hidden:
            continue
        before = old_values.get(channel, ABSENT)
        after = new_values.get(channel, ABSENT)
        if before is ABSENT and type(after) is list and after and as_message(after[0], channel):
            before = []  # So that a new conversation is listed message by message.
        changes += [_change(*difference) for difference in changed_paths(before, after, (channel,))]
    return changes


def edit_changes(history: History, edit: Edit) -> list[ChangeView]:
    """What an edit that is not logged yet does to its checkpoint."""
    before = state_of(history, edit.checkpoint)
    after = state_of(history, edit.checkpoint, edit=edit)
    return changes_between(before, after)


def written(channel: str, stored: Json) -> list[ChangeView]:
    """A write as changes, where a reducer has yet to take it in or its outcome cannot be seen."""
    path = format_path((channel,))
    replacement = overwritten(stored)
    if replacement is not ABSENT:
        return [{"path": path, "kind": "overwritten", "new": shown(replacement)}]
    items = stored if type(stored) is list else [stored]
    messages = [message for item in items if (message := as_message(item, channel))]
    if items and len(messages) == len(items):
        return [
            {"path": path, "kind": "written", "new": plain(item), "message": message}
            for item, message in zip(items, messages, strict=True)
        ]
    return [{"path": path, "kind": "written", "new": shown(stored)}]


def _change(path: Path, old: Json, new: Json) -> ChangeView:
    """The change from one value to another. One of them may be `ABSENT`."""
    where = format_path(path)
    if old is not ABSENT and new is not ABSENT:
        change: ChangeView = {"path": where, "kind": "changed", "old": shown(old), "new": shown(new)}
        if same(change["old"], change["new"]) and tag_of(old) != tag_of(new):
            change |= {"old": old, "new": new}  # Only the tags tell them apart.
        return change
    if old is ABSENT:
        change = {"path": where, "kind": "added", "new": shown(new)}
    else:
        change = {"path": where, "kind": "removed", "old": shown(old)}
    message = as_message(new if old is ABSENT else old, str(path[0]))
    if message:
        change["message"] = message
    return change


# Changes in words.


def sign(change: ChangeView) -> str:
    """`+`, `-` or `~`, as in a diff."""
    if change["kind"] == "removed" or ("message" in change and change["message"]["role"] == "remove"):
        return "-"
    return "+" if change["kind"] in ("added", "written") else "~"


def describe(change: ChangeView, width: int | None = None) -> str:
    """What a change put at its path, on one line."""
    if "described" in change:
        return change["described"]
    if "message" in change:
        message = change["message"]
        return f"the message {message.get('id')}" if message["role"] == "remove" else gist(dict(message), width)
    sides = [side for side in (change.get("old", ABSENT), change.get("new", ABSENT)) if side is not ABSENT]
    if width and [type(side) for side in sides] == [str, str]:
        sides = _near_difference(sides[0], sides[1], width)
    return " → ".join(inline(side, width) for side in sides)


def abridged(change: ChangeView, width: int) -> ChangeView:
    """A change with only what is shown of it. A long history would otherwise hold every version of every value."""
    short: ChangeView = {"path": change["path"], "kind": change["kind"], "described": describe(change, width)}
    if "message" in change:
        short["message"] = {"role": change["message"]["role"], "text": "", "tool_calls": []}
    return short


def summarize(changes: list[ChangeView], width: int) -> str:
    """A step's first few changes on one line."""
    parts = []
    for change in changes[:_CHANGES_IN_SUMMARY]:
        needs_no_path = "message" in change and change["path"].partition("[")[0] == "messages"
        label = sign(change) if needs_no_path else f"{sign(change)} {change['path']}:"
        parts.append(f"{label} {describe(change, width)}")
    if len(changes) > _CHANGES_IN_SUMMARY:
        parts.append(f"(and {len(changes) - _CHANGES_IN_SUMMARY:,} more)")
    return "  ".join(parts)


def _near_difference(old: str, new: str, width: int) -> list[str]:
    """`width` characters of two long texts: their start, unless that would leave out their first difference."""
    if max(len(old), len(new)) <= width:
        return [old, new]
    shared = 0 if old == new else common_start(old, new)
    if shared <= width // 2:
        return [old[:width], new[:width]]
    start = shared - width // 4
    return ["…" + text[start : start + width] for text in (old, new)]
