"""What each step changed, and which messages were taken out of a conversation on the way."""

from __future__ import annotations

from collections import defaultdict
from typing import TypedDict

from cachetools import LRUCache

from .._core.json import ABSENT, TAG, Json
from .._core.text import gist, shown
from .._threads.channels import FILES, START, SUMMARY
from .._threads.history import Checkpoint, History, Line
from .._threads.reducers import Items, is_seed
from .._threads.status import metadata_field, outputs, step_of
from .history import caller_of
from .messages import MessageView, as_turn, conversation, is_summary
from .state import (
    EMPTY_STATE,
    ChangeView,
    changes_at,
    changes_between,
    file_changes,
    state_of,
    summary_in,
    take_write,
    unless_private,
    written,
)

_BRANCHES_IN_MEMORY = 8


class StepReader:
    """Says what steps changed. It is quick if they are asked for in order.

    A write to a delta channel need not change it: middleware writes a message again, and a subagent hands back every
    file. So this carries those channels' items from each step to the next, since replaying them each time is slow.
    """

    def __init__(self, history: History) -> None:
        self._history = history
        self._items: LRUCache[Line, dict[str, Items | None]] = LRUCache(_BRANCHES_IN_MEMORY)
        """By a checkpoint's line and by channel. `None` stands for a channel whose rules are not known."""

    def changes(self, checkpoint: Checkpoint) -> list[ChangeView]:
        """How a checkpoint as it was saved, before any edit, differs from its parent."""
        history, line = self._history, own_line(checkpoint)
        parent = history.find(checkpoint.ns, checkpoint.parent or "")
        is_plain = is_plain_step(history, parent, checkpoint)
        before = state_of(history, parent, deltas=not is_plain) if parent else EMPTY_STATE
        after = state_of(history, checkpoint, line, deltas=not is_plain)
        # A channel can be a delta channel in one graph, and an ordinary one in its subgraph.
        deltas = {channel for channel in history.delta_channels if is_plain and self._is_delta(line, channel)}
        for channel in deltas:
            before.values.pop(channel, None)
            after.values.pop(channel, None)
        for channel in history.delta_channels - before.values.keys():
            if after.values.get(channel) in ([], {}):
                del after.values[channel]  # A delta channel starts empty, which no step did.
        changes = changes_between(before, after)
        if parent and is_plain:
            changes += self._delta_changes(parent, line, deltas - after.hidden.keys())
        # A hidden channel cannot be compared, but its version says whether it was written.
        old_versions = parent.state.graph.get("channel_versions", {}) if parent else {}
        new_versions = line.graph.get("channel_versions", {})
        for channel, mark in after.hidden.items():
            if old_versions.get(channel) != new_versions.get(channel):
                changes += written(channel, {TAG: mark.strip("[]")})
        if parent and parent.ns and START in parent.state.values:
            changes = self._without_inherited_files(parent, changes)
        # Middleware's own bookkeeping goes last.
        return sorted(changes, key=lambda change: change["path"].startswith("_"))

    def _is_delta(self, line: Line, channel: str) -> bool:
        return channel not in line.values or is_seed(unless_private(self._history, line.values[channel]))

    def _delta_changes(self, parent: Checkpoint, line: Line, channels: set[str]) -> list[ChangeView]:
        held = self._items.pop(parent.state, {})
        # What this checkpoint holds as an ordinary value is not followed here.
        held = {channel: items for channel, items in held.items() if channel in channels}
        changes: list[ChangeView] = []
        for write in outputs(parent):
            channel = write.channel
            if channel not in channels:
                continue
            if channel not in held:
                held[channel] = self._items_at(parent, channel)
            items, stored = held[channel], unless_private(self._history, write.value)
            earlier = None if items is None else take_write(items, stored, channel)
            if items is None or earlier is None:
                held[channel] = None
                changes += written(channel, stored)
            elif channel != FILES and all(old is ABSENT for old in earlier.values()):
                changes += written(channel, stored)
            else:
                changes += _item_changes(channel, earlier, items)
        self._items[line] = held
        return changes

    def _items_at(self, checkpoint: Checkpoint, channel: str) -> Items | None:
        state = state_of(self._history, checkpoint)
        if channel not in state.values and (channel in state.hidden or _has_content(state.delta_channels.get(channel))):
            return None
        items: Items = {}
        value = state.values.get(channel)
        return None if value and take_write(items, value, channel) is None else items

    def _without_inherited_files(self, start: Checkpoint, changes: list[ChangeView]) -> list[ChangeView]:
        """A subagent is handed its caller's files, which is no change to them."""
        caller = caller_of(self._history, start) if any("file" in change for change in changes) else None
        if caller is None:
            return changes
        files = self._items.get(caller.state, {}).get(FILES) or self._items_at(caller, FILES) or {}
        return [
            change
            for change in changes
            if "file" not in change or changes_at((), shown(files.get(change["file"])), change.get("new"))
        ]


def _has_content(parts: Json) -> bool:
    return bool(parts and (parts.get("seed") or any(parts["writes"])))


def _item_changes(channel: str, earlier: Items, items: Items) -> list[ChangeView]:
    """What became of the items that a write touched."""
    changes: list[ChangeView] = []
    named = set() if channel == FILES else _only_named(channel, earlier, items)
    for key, old in earlier.items():
        new = items.get(key, ABSENT)
        if key in named:
            continue
        if channel == FILES:
            changes += file_changes(str(key), old, new)
        elif old is ABSENT or new is ABSENT:
            changes += changes_at((channel,), old, new)
        elif changes_at((), old, new):
            changes += changes_at((channel, list(items).index(key)), old, new)
    return changes


def _only_named(channel: str, earlier: Items, items: Items) -> set[object]:
    """The old and new keys of messages that had no id, such as ("user", "Hi"), and were written back with one."""

    def content(stored: Json) -> str:
        message = as_turn(stored, channel)
        return gist(dict(message)) if message else ""

    gone = defaultdict(list)
    for key, old in earlier.items():
        if type(key) is not str and old is not ABSENT and key not in items:
            gone[content(old)].append(key)
    keys: set[object] = set()
    for key, old in earlier.items() if gone else ():
        same = gone.get(content(items[key])) if old is ABSENT and key in items else None
        if same:
            keys |= {key, same.pop()}
    return keys


def own_line(checkpoint: Checkpoint) -> Line:
    """The line that saved a checkpoint, and not one that edited it."""
    return next(line for line in checkpoint.lines if line.record is checkpoint.record)


def is_plain_step(history: History, parent: Checkpoint | None, checkpoint: Checkpoint) -> bool:
    """Whether a checkpoint is one step after its parent, and the parent's writes are all that happened between."""
    parent_step = step_of(history, parent) if parent else None
    if parent is None or parent_step is None or step_of(history, checkpoint) != parent_step + 1:
        return False
    source = metadata_field(history, checkpoint, "source")
    return bool(source == "loop" or (source == "input" and not outputs(parent)))


class ReplacedView(TypedDict):
    """The messages that one step took from the model's sight, and the text that it put in their place."""

    step: int | None
    summary: str | None
    messages: list[MessageView]


def replaced_messages(history: History, last: Checkpoint) -> list[ReplacedView]:
    """What summaries replaced, and what was removed in any other way, on the way to a checkpoint. Oldest first."""
    reader = StepReader(history)
    found: list[ReplacedView] = []
    hidden = 0
    for checkpoint in reversed([last, *history.ancestors(last)]):
        changes = reader.changes(checkpoint)
        gone = [change["message"] for change in changes if change["kind"] == "removed" and "message" in change]
        is_summed_up = any(change["path"].startswith(SUMMARY) or is_summary(change.get("new")) for change in changes)
        summary = None
        if is_summed_up:
            state = state_of(history, checkpoint)
            summary = summary_in(state)
            hides = summary["hides"] if summary else 0
            gone += (conversation(state.values.get("messages"), "messages") or [])[hidden:hides]
            hidden = hides
        if gone:
            text = summary["text"] if summary else None
            found.append({"step": step_of(history, checkpoint), "summary": text, "messages": gone})
    return found
