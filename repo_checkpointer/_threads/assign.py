"""Setting and removing one value of a snapshot by its path, as `edit --set` and `--unset` do."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from .._core.errors import SchemaError, UsageError
from .._core.json import (
    ABSENT,
    Json,
    Path,
    Record,
    brief,
    copy_of,
    dumps,
    dumps_sorted,
    format_path,
    loads,
    parse_edited,
    tag_of,
)
from .._core.paths import changed_paths
from .._core.shared import SHARED, shared_parts, with_parts
from .._core.tags import inside, pairs_of
from .._core.text import suggestion
from .snapshot import READ_ONLY

_INDEX = r"-?[0-9]{1,9}"
# One step of a path: `.name`, `[0]` or `["any key"]`.
_STEP = re.compile(rf'(?:^|\.)([^.\[\]="\s]+)|\[({_INDEX})\]|\[("(?:[^"\\]|\\.)*")\]')
_LONGEST_OPTIONS = 400


def set_value(document: Record, assignment: str) -> None:
    """Apply `path=value` to a snapshot. The value is JSON, or else text. It may be a new key, or a list's next item."""
    path, rest = _parse_path(assignment, document)
    if not rest.lstrip().startswith("="):
        raise UsageError(
            f"{assignment!r} is not PATH=VALUE, as in amount=5 or 'order.items[0].name=Lamp'.",
            where=repr(assignment),
            fix=_path_advice(rest) if "=" in rest else "Put = and the value after the path.",
        )
    typed = rest.lstrip().removeprefix("=")
    value = _parse_value(typed, f"The value for {format_path(path)}")
    with _changing(document, path, may_add=True) as (container, key):
        if type(container) is list and key == len(container):
            container.append(value)
        else:
            container[key] = _with_tag_of(_held(container, key), value, typed)


def unset_value(document: Record, text: str) -> None:
    """Remove the channel, the key or the item at a path from a snapshot."""
    path, rest = _parse_path(text, document)
    if rest:
        raise UsageError(
            f"{text!r} is not a path, as in amount or 'order.items[0]'.",
            where=repr(text),
            fix=_path_advice(rest),
        )
    with _changing(document, path, may_add=False, whole_pair=True) as (container, key):
        del container[key]


def options_for(channel: str, old: Json, new: Json) -> list[str] | None:
    """The options of `edit` that make a channel's old value the new one, if a few short ones do."""
    changes = [(format_path(path), after) for path, _, after in changed_paths(old, new, (channel,))]
    sets = [f"{path}={dumps(after).decode()}" for path, after in changes if after is not ABSENT]
    unsets = [path for path, after in reversed(changes) if after is ABSENT]
    if sum(map(len, sets + unsets)) > _LONGEST_OPTIONS:
        return None

    # Paths cannot say everything, such as an item put back between two others, so the options are tried out.
    trial = _document_with(channel, old)
    options = []
    try:
        for assignment in sets:
            set_value(trial, assignment)
            options += ["--set", assignment]
        for path in unsets:
            unset_value(trial, path)
            options += ["--unset", path]
    except (SchemaError, UsageError):
        return None
    return options if dumps_sorted(trial) == dumps_sorted(_document_with(channel, new)) else None


def _path_advice(rest: str) -> str:
    return f'Mend the path from {rest!r} on. Write an index as [0], and an odd key as ["a key"].'


def _document_with(channel: str, value: Json) -> Record:
    return {"values": {} if value is ABSENT else {channel: loads(dumps(value))}}


def _with_tag_of(old: Json, value: Json, typed: str) -> Json:
    """A decimal, a date or an enum stays one, unless a whole object or null takes its place."""
    scalars = (str, int, float)
    is_tagged_scalar = tag_of(old) not in (None, "int", "float") and type(old.get("value")) in scalars
    if not is_tagged_scalar or type(value) not in scalars:
        return value
    if type(old["value"]) is str and type(value) is not str:
        return old | {"value": typed.strip()}  # As a number, 12.50 has lost its zero.
    return old | {"value": value}


def _parse_path(text: str, document: Record) -> tuple[Path, str]:
    """The path that a text begins with, from the channel on, and the rest of the text."""
    steps: list[str | int] = []
    position = 0
    while match := _STEP.match(text, position):
        name, index, quoted = match.groups()
        if name:
            steps.append(name)
        elif index:
            steps.append(int(index))
        else:
            steps.append(_parse_value(quoted, f"The key in {text!r}"))
        position = match.end()
    # Messages about the file name paths from its top.
    if len(steps) > 1 and steps[0] == "values" and "values" not in document["values"]:
        del steps[0]
    if not steps or type(steps[0]) is not str:
        raise UsageError(
            f"{text!r} does not start with a channel's name, as amount=5 does.",
            where=repr(text),
            fix="Put the channel first.",
        )
    return tuple(steps), text[position:]


def _parse_value(text: str, where: str) -> Json:
    """What was typed as JSON, or else as text."""
    try:
        return parse_edited(text.encode(errors="surrogateescape"), where)
    except SchemaError:
        # What starts like JSON is more likely a slip than text.
        if text.lstrip().startswith(("{", "[", '"')):
            raise
    return parse_edited(json.dumps(text, ensure_ascii=False).encode(errors="surrogateescape"), where)


class _Slot(NamedTuple):
    """Where a value stands, or is to stand: a list or a dict of the document, and the index or the key in it."""

    container: Json
    key: Json


def _held(container: Json, key: Json) -> Json:
    """What stands in a slot, or `None` if it is new."""
    if type(container) is list:
        return container[key] if key < len(container) else None
    return container.get(key)


@contextmanager
def _changing(document: Record, path: Path, *, may_add: bool, whole_pair: bool = False) -> Iterator[_Slot]:
    """The slot at a path, to be changed. With `whole_pair`, that of a tagged mapping's item is its `[key, item]` pair.

    A path names one place. So it gets its own copy of each shared part on the way, and the other places keep theirs.
    """
    if any(path[0] in document.get(part, ()) for part in READ_ONLY):
        where = f"channel {path[0]!r}"
        raise UsageError(f"The {where} is read-only here.", where=where, fix="Change it with graph.update_state().")
    values, channel = document["values"], path[0]
    shared = shared_parts(values.get(channel))
    slot = _Slot(document, "values")
    for depth, step in enumerate(path, 1):
        value = slot.container[slot.key]
        is_last = depth == len(path)
        found = _step_into(value, step, may_add=may_add and is_last, whole_pair=whole_pair and is_last)
        if found is None:
            raise _no_value(path[:depth], value)
        slot = found
        mark = _held(*slot)
        if tag_of(mark) == SHARED and str(mark.get("id")) in shared:
            slot.container[slot.key] = copy_of(shared[mark["id"]])
    yield slot
    if channel in values:
        values[channel] = with_parts(values[channel], shared)


def _step_into(value: Json, step: str | int, *, may_add: bool, whole_pair: bool) -> _Slot | None:
    """The slot that one step of a path names in a value, if it has one."""
    pairs = pairs_of(value)
    if pairs is not None:
        for index, pair in enumerate(pairs):
            if str(pair[0]) == str(step):
                return _Slot(pairs, index) if whole_pair else _Slot(pair, 1)
        if step != "items":
            if not may_add:
                return None
            pairs.append([step, None])
            return _Slot(pairs[-1], 1)

    parts = _parts(value, step)
    if type(parts) is dict and (may_add or str(step) in parts):
        return _Slot(parts, str(step))
    if type(parts) is list and re.fullmatch(_INDEX, str(step)):
        index = int(step)
        if index < 0:
            index += len(parts)
        if 0 <= index < len(parts) or (may_add and index == len(parts)):
            return _Slot(parts, index)
    return None


def _parts(value: Json, step: str | int) -> Json:
    """What a step looks in. Paths go as `show` prints values: straight to an object's fields and a tuple's items."""
    parts = inside(value)
    if parts is None:
        return value
    # A path that was copied from the file spells those out, unless the object has a field of that very name.
    if tag_of(value) and step in ("fields", "items") and step in value:
        is_own_field = type(value[step]) is dict and step in value[step]
        return parts if is_own_field else value
    return parts


def _no_value(path: Path, value: Json) -> UsageError:
    """The error for a path whose last step finds nothing in `value`."""
    where = format_path(path)
    cause = f"There is no value at {where}."
    fix = "Check the path."
    parts = _parts(value, path[-1])
    if type(parts) is dict:
        fix = suggestion(str(path[-1]), parts).strip() or fix
    elif type(parts) is list:
        cause += f" The list has {len(parts)} items."
    else:
        cause += f" It is in {brief(value)}."
    return UsageError(cause, where=where, fix=fix)
