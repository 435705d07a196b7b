"""What an edit is allowed to do, but is often a slip. Only the program could tell for sure."""

from __future__ import annotations

from collections.abc import Iterator

from .._core.json import ABSENT, Json, Path, format_path, tag_of
from .._core.paths import changed_paths
from .._core.tags import MESSAGE_TAGS, inside
from .._core.text import suggestion
from .edits import Edit
from .history import History, value_on
from .sends import waiting_sends

_JSON_TYPES = {str: "text", int: "a number", float: "a number", bool: "a boolean", list: "a list", dict: "an object"}


def edit_warnings(history: History, edit: Edit) -> Iterator[str]:
    """They name paths and quote no value, since they go to a program's log too."""
    head = edit.checkpoint
    saved = next((line for line in reversed(head.lines) if line.record["kind"] == "checkpoint"), head.state)
    for channel in edit.channels:
        old, new = value_on(history, head.state, channel), edit.values.get(channel, ABSENT)
        if old is ABSENT:
            where, hint = format_path([channel]), suggestion(channel, edit.values)
            yield f"{where} is a new channel. The graph ignores it unless its state has that key.{hint}"
        for path, before, after in changed_paths(old, new, (channel,)):
            if before is not ABSENT and after is not ABSENT and _kind(before) != _kind(after):
                yield f"{format_path(path)} was {_kind(before)}, and is now {_kind(after)}."
        yield from _odd_fields([old, value_on(history, saved, channel)], new, channel)
    for name in dict.fromkeys(send.name for send in waiting_sends(history, head) if not send.is_tool_call):
        edited = " or ".join(format_path([channel]) for channel in edit.channels)
        yield (
            f"The edit does not reach {name}. If its argument was worked out from {edited}, the node still gets the "
            "old value. To have Sends made anew, use graph.update_state(config, values, as_node=<the sender>)."
        )


def _odd_fields(earlier: list[Json], new: Json, channel: str) -> Iterator[str]:
    """The class is not here, but its earlier instances show which fields it has."""
    known: dict[str, list[set[str]]] = {}
    for _, name, fields in _instances(earlier, ()):
        if fields not in known.setdefault(name, []):
            known[name].append(fields)
    for path, name, fields in _instances(new, (channel,)):
        if name not in known or fields in known[name]:
            continue
        for field in sorted(fields - (possible := set.union(*known[name]))):
            where, hint = format_path((*path, field)), suggestion(field, possible)
            yield f"{where} is a new field. The thread cannot resume unless {name!r} takes it.{hint}"
        for field in sorted(set.intersection(*known[name]) - fields):
            where = format_path((*path, field))
            yield f"{where} is missing. The thread cannot resume unless {name!r} has a default for it."


def _instances(value: Json, path: Path) -> Iterator[tuple[Path, str, set[str]]]:
    """The path, the class and the field names of each object of a user's class."""
    if tag_of(value) and type(value.get("class")) is str and type(value.get("fields")) is dict:
        yield path, value["class"], set(value["fields"])
    # What has no parts on a path, such as an enum or a Send, may still hold an object.
    parts = value if inside(value) is None else inside(value)
    for step, item in parts.items() if type(parts) is dict else enumerate(parts) if type(parts) is list else ():
        yield from _instances(item, (*path, step))


def _kind(value: Json) -> str:
    tag = tag_of(value)
    if type(tag) is not str:
        return _JSON_TYPES.get(type(value), "null")
    if tag in MESSAGE_TAGS:
        return "a message"
    words = {"str": "text", "int": "a number", "float": "a number"}
    return words.get(tag) or f"of the type {value.get('class', tag)!r}"
