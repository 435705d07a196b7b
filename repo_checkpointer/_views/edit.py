"""What a person should know about an edit that they have made."""

from __future__ import annotations

from collections.abc import Iterator

from .._history.fold import History
from .._history.status import status_of
from .._json import ABSENT, Json, format_path, tag_of
from .._plain import MESSAGE_TAGS
from .._store.assign import suggestion
from .._store.edits import Edit
from .state import shown
from .text import PREDATES, inline

_JSON_TYPES = {str: "text", int: "a number", float: "a number", bool: "a boolean", list: "a list", dict: "an object"}


def cautions(history: History, edit: Edit) -> Iterator[str]:
    """What is allowed, but often a slip."""
    for path, old, new in edit.changes:
        if old is ABSENT and len(path) == 1:
            hint = suggestion(str(path[0]), edit.values)
            yield f"{format_path(path)} is a new channel. The graph ignores it unless its state has that key.{hint}"
        elif old is not ABSENT and new is not ABSENT and _kind(old) != _kind(new):
            yield f"{format_path(path)} was {_kind(old)}, and is now {_kind(new)}."
    for question in status_of(history, edit.checkpoint).interrupts:
        yield f"{question['node']} is waiting for an answer to {inline(shown(question['value']), 80)}. {PREDATES}"


def _kind(value: Json) -> str:
    tag = tag_of(value)
    if tag is None:
        return _JSON_TYPES.get(type(value), "null")
    if tag in MESSAGE_TAGS:
        return "a message"
    return {"str": "text", "int": "a number", "float": "a number"}.get(tag) or f"of the type {value.get('class', tag)}"
