"""What the reducers of messages and of files make of a delta channel's writes."""

from __future__ import annotations

from typing import TypeAlias

from .._core.json import ABSENT, Json, Record
from .._threads.channels import REMOVE_ALL
from .files import FILES, are_files
from .messages import as_turn, is_text, overwritten

Items: TypeAlias = dict[object, Json]
"""A channel's messages by their ids, or its files by their paths, in order."""


def reduced(parts: Record, channel: str) -> Json:
    """The value that a `seed` and `writes` come to. `None` if they hold anything but messages or files."""
    items: Items = {}
    writes = [parts["seed"], *parts["writes"]] if parts.get("seed") else parts["writes"]
    if any(apply_write(items, write, channel) is None for write in writes):
        return None
    if channel == FILES:
        return items
    # Bare text is the human's only beside other messages.
    has_messages = any(not is_text(item) for write in writes for item in (write if type(write) is list else [write]))
    return list(items.values()) if has_messages else None


def apply_write(items: Items, write: Json, channel: str) -> Items | None:
    """Take in one write. Returns what each key that it touched held before, or `None` if it follows other rules."""
    replacement = overwritten(write)
    updates = _updates(write if replacement is ABSENT else replacement or ({} if channel == FILES else []), channel)
    if updates is None:
        return None
    earlier: Items = {}
    for key, item in updates if replacement is ABSENT else [(REMOVE_ALL, ABSENT), *updates]:
        if key == REMOVE_ALL and item is ABSENT:
            earlier = items | earlier
            items.clear()
            continue
        earlier.setdefault(key, items.get(key, ABSENT))
        if item is ABSENT:
            items.pop(key, None)
        else:
            items[key] = item
    return earlier


def _updates(write: Json, channel: str) -> list[tuple[object, Json]] | None:
    """Each key of a write with its new item, or with `ABSENT` to remove it."""
    if channel == FILES:
        is_known = are_files(write, channel)
        return [(path, ABSENT if data is None else data) for path, data in write.items()] if is_known else None
    updates = []
    for item in write if type(write) is list else [write]:
        message = as_turn(item, channel)
        if message is None:
            return None
        # One without an id replaces no other.
        updates.append((message.get("id") or object(), ABSENT if message["role"] == "remove" else item))
    return updates
