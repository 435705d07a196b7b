"""Changing one value of a snapshot by its path."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Collection

from .._errors import SchemaError, UsageError
from .._history.paths import changed_paths
from .._json import (
    ABSENT,
    TAG,
    Json,
    Path,
    Record,
    brief,
    dumps,
    dumps_sorted,
    format_path,
    loads,
    parse_edited,
    tag_of,
)
from .._plain import PAIR_TAGS
from .edits import READ_ONLY

_STEP = re.compile(r'(?:^|\.)([^.\[\]="\s]+)|\[(-?[0-9]{1,9})\]|\[("(?:[^"\\]|\\.)*")\]')
_NUMBERS = ("int", "float")
_MOST_TYPED = 400


def set_value(document: Record, assignment: str) -> None:
    """`path=value`. The value is JSON, or else text."""
    path, rest = _parse_path(assignment, document)
    if not rest.lstrip().startswith("="):
        raise UsageError(f"{assignment!r} is not PATH=VALUE, as in amount=5 or 'order.items[0].name=Lamp'.")
    typed = rest.lstrip()[1:]
    value = _parse_value(typed, f"The value for {format_path(path)}")
    holder, key = _locate(document, path, may_add=True)
    old = holder[key] if key in (holder if type(holder) is dict else range(len(holder))) else ABSENT
    # A decimal, a date or an enum stays one, unless a whole object or null takes its place.
    if _is_tagged_scalar(old) and type(value) in (str, int, float):
        value = old | {"value": typed.strip() if type(old["value"]) is str and type(value) is not str else value}
    if old is ABSENT and type(holder) is list:
        holder.append(value)
    else:
        holder[key] = value


def unset_value(document: Record, text: str) -> None:
    path, rest = _parse_path(text, document)
    if rest:
        raise UsageError(f"{text!r} is not a path, as in amount or 'order.items[0]'.")
    holder, key = _locate(document, path, may_add=False, whole_pair=True)
    del holder[key]


def options_for(channel: str, old: Json, new: Json) -> list[str] | None:
    """The options of `edit` that make a channel's old value the new one, if a few short ones do."""
    changes = [(format_path(path), after) for path, _, after in changed_paths(old, new, (channel,))]
    sets = [f"{path}={dumps(after).decode()}" for path, after in changes if after is not ABSENT]
    unsets = [path for path, after in reversed(changes) if after is ABSENT]
    if sum(map(len, sets + unsets)) > _MOST_TYPED:
        return None
    # Paths cannot say everything, such as an item put back between two others, so the options are tried out.
    trial, wanted = ({"values": {} if side is ABSENT else {channel: loads(dumps(side))}} for side in (old, new))
    options = []
    try:
        for flag, apply, texts in (("--set", set_value, sets), ("--unset", unset_value, unsets)):
            for text in texts:
                apply(trial, text)
                options += [flag, text]
    except (SchemaError, UsageError):
        return None
    return options if dumps_sorted(trial) == dumps_sorted(wanted) else None


def suggestion(name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name, [other for other in known if other != name], 1)
    return f" Did you mean {close[0]!r}?" if close else ""


def _parse_path(text: str, document: Record) -> tuple[Path, str]:
    steps: list[str | int] = []
    position = 0
    while match := _STEP.match(text, position):
        name, index, quoted = match.groups()
        steps.append(name or (int(index) if index else _parse_value(quoted, f"The key in {text!r}")))
        position = match.end()
    # Messages about the file name paths from its top.
    if len(steps) > 1 and steps[0] == "values" and "values" not in document["values"]:
        del steps[0]
    if not steps or type(steps[0]) is not str:
        raise UsageError(f"{text!r} does not start with a channel's name, as amount=5 does.")
    return tuple(steps), text[position:]


def _parse_value(text: str, where: str) -> Json:
    data = text.encode(errors="surrogateescape")
    try:
        return parse_edited(data, where)
    except SchemaError:
        # What starts like JSON is more likely a slip than text.
        if text.lstrip().startswith(("{", "[", '"')):
            raise
    return parse_edited(json.dumps(text, ensure_ascii=False).encode(errors="surrogateescape"), where)


def _locate(document: Record, path: Path, *, may_add: bool, whole_pair: bool = False) -> tuple[Json, Json]:
    """The list or dict that holds the value at a path, and its key there."""
    if any(path[0] in document.get(part, ()) for part in READ_ONLY):
        raise UsageError(f"The channel {path[0]!r} is read-only here. Change it with graph.update_state().")
    value: Json = document["values"]
    for depth, step in enumerate(path, 1):
        is_last = depth == len(path)
        found = _step_into(value, step, may_add=may_add and is_last, whole_pair=whole_pair and is_last)
        if found is None:
            inside = _parts(value, step)
            if type(inside) is dict:
                hint = suggestion(str(step), inside)
            else:
                hint = f" The list has {len(inside)} items." if type(inside) is list else f" It is in {brief(value)}."
            raise UsageError(f"There is no value at {format_path(path[:depth])}.{hint}")
        if not is_last:
            value = found[0][found[1]]
    assert found
    return found


def _step_into(value: Json, step: str | int, *, may_add: bool, whole_pair: bool) -> tuple[Json, Json] | None:
    if tag_of(value) in PAIR_TAGS and type(pairs := value.get("items")) is list:
        for i, pair in enumerate(pairs):
            if type(pair) is list and len(pair) == 2 and str(pair[0]) == str(step):
                return (pairs, i) if whole_pair else (pair, 1)
        if step != "items":
            if may_add:
                pairs.append([step, None])
            return (pairs[-1], 1) if may_add else None
    inside = _parts(value, step)
    if type(inside) is dict and (may_add or str(step) in inside):
        return inside, str(step)
    if type(inside) is list and re.fullmatch(r"-?[0-9]{1,9}", str(step)):
        index = int(step) + (len(inside) if int(step) < 0 else 0)
        return (inside, index) if 0 <= index < len(inside) + may_add else None
    return None


def _parts(value: Json, step: str | int) -> Json:
    """Paths go as `show` prints values: straight to an object's fields and a tuple's items."""
    if type(value) is dict and TAG in value:
        for name in ("fields", "items"):
            if name in value and (step != name or (type(value[name]) is dict and step in value[name])):
                return value[name]
    return value


def _is_tagged_scalar(value: Json) -> bool:
    return tag_of(value) not in (None, *_NUMBERS) and type(value.get("value")) in (str, int, float)
