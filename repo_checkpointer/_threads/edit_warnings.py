"""Warnings of what an edit is allowed to do, but is often a slip. Only the program could tell for sure."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from .._core.json import ABSENT, Json, Path, format_path, tag_of
from .._core.paths import changed_paths
from .._core.tags import MESSAGE_TAGS, inside
from .._core.text import suggestion
from .channels import MESSAGES, SUMMARY
from .edits import Edit
from .history import History, value_on
from .reducers import summarized_count
from .sends import waiting_sends

_KIND_OF_TYPE = {str: "text", int: "a number", float: "a number", bool: "a boolean", list: "a list", dict: "an object"}
_KIND_OF_TAG = {"str": "text", "int": "a number", "float": "a number"} | dict.fromkeys(MESSAGE_TAGS, "a message")


class _Instance(NamedTuple):
    """An object of a user's class, inside a stored value."""

    path: Path
    class_name: str
    fields: frozenset[str]


def edit_warnings(history: History, edit: Edit) -> Iterator[str]:
    """A sentence for each likely slip. They name paths and quote no value, since they go to a program's log too."""
    head = edit.checkpoint
    unedited = next((line for line in reversed(head.lines) if line.record["kind"] == "checkpoint"), head.state)
    for channel in edit.channels:
        old = edit.old.get(channel, ABSENT)
        new = edit.values.get(channel, ABSENT)
        if old is ABSENT:
            where = format_path([channel])
            hint = suggestion(channel, edit.values)
            yield f"{where} is a new channel. The graph ignores it unless its state has that key.{hint}"
        yield from _changed_kinds(old, new, channel)
        yield from _odd_fields([old, value_on(history, unedited, channel)], new, channel)
    yield from _summarized(edit)
    yield from _unreached_sends(history, edit)


def _summarized(edit: Edit) -> Iterator[str]:
    count = summarized_count(edit.old)
    old, new = edit.old.get(MESSAGES, ABSENT), edit.values.get(MESSAGES, ABSENT)
    if count == summarized_count(edit.values) and type(old) is type(new) is list and old[:count] != new[:count]:
        yield (
            f"The model reads {SUMMARY}.summary_message in the place of the first {count} messages, so it does not "
            "see this edit of them."
        )


def _changed_kinds(old: Json, new: Json, channel: str) -> Iterator[str]:
    for path, before, after in changed_paths(old, new, (channel,)):
        if before is not ABSENT and after is not ABSENT and _kind(before) != _kind(after):
            yield f"{format_path(path)} was {_kind(before)}, and is now {_kind(after)}."


def _kind(value: Json) -> str:
    """A value's type, in words."""
    tag = tag_of(value)
    if type(tag) is not str:
        return _KIND_OF_TYPE.get(type(value), "null")
    return _KIND_OF_TAG.get(tag) or f"of the type {value.get('class', tag)!r}"


def _odd_fields(earlier: list[Json], new: Json, channel: str) -> Iterator[str]:
    """Fields that an object gained or lost. Its class is not here, but earlier instances show which fields it has."""
    known: dict[str, set[frozenset[str]]] = {}
    for instance in _instances(earlier, ()):
        known.setdefault(instance.class_name, set()).add(instance.fields)
    for path, name, fields in _instances(new, (channel,)):
        if name not in known or fields in known[name]:
            continue
        in_any = frozenset.union(*known[name])
        in_all = frozenset.intersection(*known[name])
        for field in sorted(fields - in_any):
            where = format_path((*path, field))
            hint = suggestion(field, in_any)
            yield f"{where} is a new field. The thread cannot resume unless {name!r} takes it.{hint}"
        for field in sorted(in_all - fields):
            where = format_path((*path, field))
            yield f"{where} is missing. The thread cannot resume unless {name!r} has a default for it."


def _instances(value: Json, path: Path) -> Iterator[_Instance]:
    if tag_of(value) and type(value.get("class")) is str and type(value.get("fields")) is dict:
        yield _Instance(path, value["class"], frozenset(value["fields"]))
    parts = inside(value)
    if parts is None:
        parts = value  # What has no parts on a path, such as an enum or a Send, may still hold an object.
    if type(parts) in (dict, list):
        for step, item in parts.items() if type(parts) is dict else enumerate(parts):
            yield from _instances(item, (*path, step))


def _unreached_sends(history: History, edit: Edit) -> Iterator[str]:
    sends = waiting_sends(history, edit.checkpoint)
    edited = " or ".join(format_path([channel]) for channel in edit.channels)
    for name in dict.fromkeys(send.name for send in sends if not send.is_tool_call):
        yield (
            f"The edit does not reach {name}. If its argument was worked out from {edited}, the node still gets the "
            "old value. To have Sends made anew, use graph.update_state(config, values, as_node=<the sender>)."
        )
