"""Editing a copy of a thread's snapshot, so that nothing changes unless the edit is good."""

from __future__ import annotations

import json
import re
from contextlib import suppress

from .._core.errors import ConflictError, CorruptionError, LeaseError, MissingError, SchemaError, UsageError
from .._core.json import (
    ABSENT,
    Json,
    Path,
    Record,
    brief,
    dumps,
    dumps_sorted,
    format_path,
    loads,
    parse_edited,
    pretty,
    tag_of,
)
from .._core.paths import changed_paths
from .._core.schema import builtin_schema
from .._core.tags import inside, pairs_of
from .._core.text import suggestion
from .._store.lease import lease_holder
from .edits import READ_ONLY, Edit, read_edit
from .history import History
from .snapshot import render
from .thread import Thread

_STEP = re.compile(r'(?:^|\.)([^.\[\]="\s]+)|\[(-?[0-9]{1,9})\]|\[("(?:[^"\\]|\\.)*")\]')
_NUMBERS = ("int", "float")
_MOST_TYPED = 400


class Amendment:
    """`start` is the text to edit: the latest checkpoint, or `state.json` if a person has begun there."""

    def __init__(self, thread: Thread) -> None:
        self._thread, self._storage = thread, thread.store.storage
        self._check_not_leased()
        self._file: bytes | None = None
        self._file_is_refused = False
        self.start = thread.read(self._begin)

    def parse(self, data: bytes, where: str) -> Record:
        document: Record = parse_edited(data, where)
        builtin_schema("snapshot").check(document, where)
        if document["thread_id"] != self._thread.id:
            raise UsageError(f"{where} is a copy of the thread {document['thread_id']!r}, not of {self._thread.id!r}.")
        return document

    def parse_other(self, data: bytes, where: str) -> Record:
        """A copy that may not have been made from `start`, so that it could overwrite an edit in `state.json`."""
        thread, document = self._thread, self.parse(data, where)
        if self._file not in (None, data):
            pending = None if self._file_is_refused else thread.read(thread.pending_edit)
            if not pending or _paths(pending) - _paths(self.check(document, where)):
                raise ConflictError(
                    f"{thread.snapshot.where} has a hand edit that {where} would overwrite. Nothing was changed.\n"
                    f"Make both edits in one file, or drop that one: {thread.snapshot.discard}"
                )
        return document

    def check(self, document: Record, where: str) -> Edit | None:
        """What `commit` would log. This writes nothing."""
        return self._thread.read(lambda history: self._read(history, document, where))

    def commit(self, document: Record, where: str) -> Edit | None:
        thread = self._thread
        with thread.locked():
            self._check_not_leased()
            stamp = self._storage.stamp(thread.snapshot.name)
            if thread.log.ask(self._edited_file) not in (None, self._file):
                raise ConflictError(f"{thread.snapshot.where} was edited meanwhile, so this edit was not applied.")
            if edit := thread.log.ask(lambda history: self._read(history, document, where)):
                thread.log.append_line(edit.to_line(thread.log.history))
            # Whatever the file held is part of this edit, even if it could not be parsed.
            thread.snapshot.stamp = stamp
            thread.write_snapshot()
        return edit

    def _begin(self, history: History) -> bytes:
        if (head := history.latest()) is None:
            raise UsageError(f"The thread {self._thread.id!r} has no checkpoint to edit.")
        self._file = self._edited_file(history)
        if self._file is None:
            return pretty(self._inline(render(history, head, self._thread.log.attachments)))
        # A file that is no JSON is opened as it is, to be mended. Only git's conflict markers stop this.
        with suppress(CorruptionError, SchemaError):
            if (document := self._thread.snapshot.edited()) and (whole := self._inline(document)) != document:
                return pretty(whole)
        return self._file

    def _inline(self, document: Record) -> Record:
        """Large values in place of their references, since an artifact's own file cannot be edited."""
        return document | {"values": self._thread.log.attachments.resolve(document["values"])[0]}

    def _edited_file(self, history: History) -> bytes | None:
        data = self._storage.read(self._thread.snapshot.name)
        try:
            return data if self._thread.pending_edit(history) else None
        except (ConflictError, MissingError, SchemaError):
            self._file_is_refused = True
            return data

    def _read(self, history: History, document: Record, where: str) -> Edit | None:
        if self._file is None and pretty(document) == self.start:
            return None  # Even if the thread has moved on.
        return read_edit(self._thread.snapshot, history, document, where=where, can_discard=self._file_is_refused)

    def _check_not_leased(self) -> None:
        if holder := lease_holder(self._storage, self._thread.id):
            raise LeaseError(f"The thread {self._thread.id!r} is leased by {holder}. Edit it when that worker is done.")


def _paths(edit: Edit | None) -> set[Path]:
    return {path for path, _, _ in edit.changes} if edit else set()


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
            parts = _parts(value, step)
            if type(parts) is dict:
                hint = suggestion(str(step), parts)
            else:
                hint = f" The list has {len(parts)} items." if type(parts) is list else f" It is in {brief(value)}."
            raise UsageError(f"There is no value at {format_path(path[:depth])}.{hint}")
        if not is_last:
            value = found[0][found[1]]
    assert found
    return found


def _step_into(value: Json, step: str | int, *, may_add: bool, whole_pair: bool) -> tuple[Json, Json] | None:
    pairs = pairs_of(value)
    if pairs is not None:
        for i, pair in enumerate(pairs):
            if str(pair[0]) == str(step):
                return (pairs, i) if whole_pair else (pair, 1)
        if step != "items":
            if may_add:
                pairs.append([step, None])
            return (pairs[-1], 1) if may_add else None
    parts = _parts(value, step)
    if type(parts) is dict and (may_add or str(step) in parts):
        return parts, str(step)
    if type(parts) is list and re.fullmatch(r"-?[0-9]{1,9}", str(step)):
        index = int(step) + (len(parts) if int(step) < 0 else 0)
        return (parts, index) if 0 <= index < len(parts) + may_add else None
    return None


def _parts(value: Json, step: str | int) -> Json:
    """Paths go as `show` prints values: straight to an object's fields and a tuple's items."""
    parts = inside(value)
    # A path that was copied from the file names those too.
    is_spelled_out = tag_of(value) and step in ("fields", "items") and step in value
    if parts is None or (is_spelled_out and not (type(value[step]) is dict and step in value[step])):
        return value
    return parts


def _is_tagged_scalar(value: Json) -> bool:
    return tag_of(value) not in (None, *_NUMBERS) and type(value.get("value")) in (str, int, float)
