"""A checkpoint's state as a person would describe it, and how two states differ."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from typing import Literal, NamedTuple, NotRequired, TypedDict

from msgspec.structs import replace

from .._core.json import ABSENT, Json, Path, Record, format_path, same, tag_of
from .._core.paths import changed_paths
from .._core.tags import plain
from .._core.text import OPAQUE, PRIVATE, gist, inline, shown
from .._threads.answers import PRIVATE_VALUE
from .._threads.channels import FILES, SUMMARY
from .._threads.edits import Edit
from .._threads.history import Checkpoint, History, Line
from .._threads.matching import common_start
from .._threads.reducers import Items, Updates, apply_write, file_updates, is_text, overwritten
from .._threads.snapshot import channels_of
from .._threads.values import Value
from .files import are_files, diff_lines, file_text
from .messages import MessageView, as_message, as_turn, conversation, is_summary

_CHANGES_IN_SUMMARY = 3
_ESCAPE = re.compile(r"\\.")


class State(NamedTuple):
    """The channels of a checkpoint, sorted by how much of each can be shown."""

    values: dict[str, Json]
    """As stored, with transcripts and the messages and files of delta channels among them."""
    delta_channels: dict[str, Record]
    """Those that hold no messages, as seed and writes."""
    hidden: dict[str, str]
    """`OPAQUE` or `PRIVATE`, by channel."""


EMPTY_STATE = State({}, {}, {})


class SummaryView(TypedDict):
    """What the model is shown in the place of earlier messages. The first `hides` of the conversation are those."""

    text: str
    hides: int


class StateView(TypedDict):
    """A state without its tags. Messages are in `conversations` as well as in `values`, and files in `files`."""

    values: dict[str, Json]
    conversations: dict[str, list[MessageView]]
    files: dict[str, str]
    summary: SummaryView | None
    delta_channels: dict[str, Record]


class ChangeView(TypedDict):
    """What became of the value at one path. `message` is there if that value is a message, and `file` if a file."""

    path: str
    kind: Literal["added", "removed", "changed", "written", "overwritten"]
    old: NotRequired[Json]
    new: NotRequired[Json]
    message: NotRequired[MessageView]
    file: NotRequired[str]
    described: NotRequired[str]
    """In the place of `old` and `new`, once the change is `abridged`."""
    diff: NotRequired[list[str]]
    """Beside that in the report, for a file or a text of many lines."""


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
    for channel, entries in channels.transcripts.items():
        if entries and tag_of(entries[0]) == "opaque":
            state.hidden[channel] = OPAQUE
        else:
            state.values[channel] = entries
    if deltas:
        for channel, parts in channels.delta_channels.items():
            value = state.values[channel] if channel in state.values else _guessed_value(parts, channel)
            if value is not None:
                state.values[channel] = value
            if type(value) is not list:
                state.delta_channels[channel] = parts
    if edit and edit.checkpoint.id == checkpoint.id and not checkpoint.ns:
        for channel in edit.channels:
            if channel in edit.values:
                state.values[channel] = edit.values[channel]
            else:
                del state.values[channel]
    return state


def _guessed_value(parts: Record, channel: str) -> Json:
    """The value of a delta channel whose reducer is not known. `None` unless it looks like messages or files."""
    items: Items = {}
    writes = [parts["seed"], *parts["writes"]] if parts.get("seed") else parts["writes"]
    if any(take_write(items, write, channel) is None for write in writes):
        return None
    if channel == FILES:
        return items
    # Bare text is the human's only beside other messages.
    has_messages = any(not is_text(item) for write in writes for item in (write if type(write) is list else [write]))
    return list(items.values()) if has_messages else None


def take_write(items: Items, write: Json, channel: str) -> Items | None:
    """As `apply_write`, for whatever looks like messages or files."""
    return apply_write(items, write, partial(_guessed_updates, channel))


def _guessed_updates(channel: str, write: Json) -> Updates | None:
    if channel == FILES:
        return file_updates(write) if are_files(write, channel) else None
    updates: Updates = []
    for item in write if type(write) is list else [write]:
        message = as_turn(item, channel)
        if message is None:
            return None
        updates.append((message.get("id") or object(), ABSENT if message["role"] == "remove" else item))
    return updates


def state_view(state: State) -> StateView:
    conversations = {channel: conversation(value, channel) for channel, value in state.values.items()}
    files = state.values[FILES] if are_files(state.values.get(FILES), FILES) else {}
    return {
        "values": {channel: shown(value) for channel, value in state.values.items()} | state.hidden,
        "conversations": {channel: messages for channel, messages in conversations.items() if messages},
        "files": {path: text for path, data in files.items() if (text := file_text(data)) is not None},
        "summary": summary_in(state),
        "delta_channels": {channel: plain(parts) for channel, parts in state.delta_channels.items()},
    }


def summary_in(state: State) -> SummaryView | None:
    """The summary of deepagents, or that of LangChain's middleware, which removes the messages that it replaces."""
    event, messages = shown(state.values.get(SUMMARY)), state.values.get("messages")
    stored, hides = None, 0
    if type(event) is dict and type(event.get("cutoff_index")) is int:
        stored, hides = event.get("summary_message"), event["cutoff_index"]
    elif type(messages) is list and messages and is_summary(messages[0]):
        stored = messages[0]
    message = as_message(stored)
    return {"text": message["text"], "hides": hides} if message else None


def other_values(view: StateView) -> dict[str, Json]:
    """The values that are not shown as a conversation, as files or as the summary."""
    taken = {*view["conversations"], FILES if view["files"] else None, SUMMARY if view["summary"] else None}
    return {name: value for name, value in view["values"].items() if name not in taken}


def unless_private(history: History, value: Value) -> Json:
    """A stored value, or a mark in place of a private one: views get pasted and passed on, as git's files do."""
    return PRIVATE_VALUE if value.private else history.values.get(value)


# Changes.


def changes_between(old: State, new: State) -> list[ChangeView]:
    """How two states differ, by path. Opaque and private channels cannot be compared, and are left out."""
    old_values = old.delta_channels | old.values
    new_values = new.delta_channels | new.values
    changes: list[ChangeView] = []
    for channel in old_values | new_values:
        if channel in old.hidden or channel in new.hidden:
            continue
        before = old_values.get(channel, ABSENT)
        after = new_values.get(channel, ABSENT)
        if before is ABSENT and type(after) is list and after and as_message(after[0], channel):
            before = []  # So that a new conversation is listed message by message.
        sides = [side for side in (before, after) if side is not ABSENT]
        if all(are_files(side, channel) for side in sides) and any(sides):
            before, after = ({} if side is ABSENT else side for side in (before, after))
            for path in before | after:
                changes += file_changes(path, before.get(path, ABSENT), after.get(path, ABSENT))
        else:
            changes += changes_at((channel,), before, after)
    return changes


def changes_at(path: Path, old: Json, new: Json) -> list[ChangeView]:
    """How two stored values differ. Either may be `ABSENT`."""
    return [_change(*difference) for difference in changed_paths(old, new, path)]


def file_changes(path: str, old: Json, new: Json) -> Iterator[ChangeView]:
    """One change if a file's text is another, and else one for each field that differs, such as its time."""
    if old is new or file_text(old) == file_text(new):
        yield from changes_at((FILES, path), old, new)
    else:
        yield {**_change((FILES, path), old, new), "file": path}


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
    if "file" in change:
        signs = [line[0] for line in text_diff(change)]
        return f"+{signs.count('+'):,} -{signs.count('-'):,} lines"
    if "message" in change:
        message = change["message"]
        return f"the message {message.get('id')}" if message["role"] == "remove" else gist(dict(message), width)
    sides = [side for side in (change.get("old", ABSENT), change.get("new", ABSENT)) if side is not ABSENT]
    if width and [type(side) for side in sides] == [str, str]:
        sides = _near_difference(sides[0], sides[1], width)
    return " → ".join(inline(side, width) for side in sides)


def text_diff(change: ChangeView) -> list[str]:
    """The diff of a file, or of a text that has lines. For any other change it is empty."""
    old, new = change.get("old", ""), change.get("new", "")
    if "file" in change:
        return diff_lines(file_text(old) or "", file_text(new) or "")
    return diff_lines(old, new) if type(old) is type(new) is str and ("\n" in old or "\n" in new) else []


def abridged(change: ChangeView, width: int) -> ChangeView:
    """A change with only what is shown of it. A long history would otherwise hold every version of every value."""
    described = describe(change, width)
    short: ChangeView = {"path": change["path"], "kind": change["kind"], "described": _unescaped(described)}
    if "file" in change:
        short["file"] = change["file"]
    if "message" in change:
        message = change["message"]
        short["message"] = {"role": message["role"], "text": "", "tool_calls": []}
        # Only its calls are JSON. A backslash in its text is one.
        start = len(gist({**message, "tool_calls": []}))
        short["described"] = described[:start] + _unescaped(described[start:])
    return short


def _unescaped(json_text: str) -> str:
    """JSON on one line, with a sign in the place of each escaped line feed."""
    return _ESCAPE.sub(lambda match: "↵" if match[0] == "\\n" else match[0], json_text)


def summarize(changes: list[ChangeView], width: int) -> str:
    """A step's first few changes on one line."""
    parts = []
    for change in changes[:_CHANGES_IN_SUMMARY]:
        needs_no_path = "message" in change and change["path"].partition("[")[0] == "messages"
        label = sign(change) if needs_no_path else f"{sign(change)} {change.get('file', change['path'])}:"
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
