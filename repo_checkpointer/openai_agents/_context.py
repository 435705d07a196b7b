"""`ContextChanges`: what tools change in a run's context. A resume skips those tools, and must put that back."""

from __future__ import annotations

import dataclasses
import inspect
import logging
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from copy import deepcopy
from enum import Enum
from types import SimpleNamespace
from typing import Any, NamedTuple

import agents
from pydantic import BaseModel

from .._core.errors import EncodingError
from .._core.json import ABSENT, Json, Record, format_path, same
from .._ledger.pending import hash_of

_logger = logging.getLogger("repo_checkpointer")
_DEPTH = 5
_MOST_KEYS = 200
"""A larger dict is followed as one value, which is ten times quicker."""


class _Seen(NamedTuple):
    """A value as it was at one look: its JSON, or else its fields. One that is not followed has neither."""

    value: Any
    json: Json = ABSENT
    fields: dict[Any, _Seen] | None = None

    @property
    def is_followed(self) -> bool:
        return self.json is not ABSENT if self.fields is None else all(f.is_followed for f in self.fields.values())


class ContextChanges:
    """Follows the data in a context, field by field. The rest, such as a client, is the program's to make again.

    A change has the `path` of a field, and a hash of what that `was`. It also has the value that is `set` (perhaps
    `in_place`), or says that the field was `removed`, or neither if the value cannot be stored.

    Args:
        encode: Gives a value as JSON that can be compared.
        recorded: The changes of earlier attempts, in order, with the number of their step.
    """

    def __init__(
        self, context: Any, encode: Callable[[Any], Json], recorded: Iterable[tuple[int, list[Record]]]
    ) -> None:
        self._encode = encode
        self._recorded = deque((step, change) for step, changes in recorded for change in changes)
        self._put: dict[tuple[Any, ...], Record] = {}
        context = context.context if isinstance(context, agents.RunContextWrapper) else context
        self._seen = self._look("", {"context": context}, 0)

    def put_back(self, step: float) -> None:
        """Apply the recorded changes up to a step."""
        while self._recorded and self._recorded[0][0] <= step:
            _, change = self._recorded.popleft()
            path = tuple(change["path"])
            is_stored = "set" in change or "removed" in change
            is_own = is_stored and len(path) == 2 and not change.get("in_place")
            # What lies further in may be shared with other runs. If it is not as it was, it has lived on.
            if not is_own and _hash(self._seen_at(path)) != change["was"]:
                continue
            if is_stored:
                self._put.pop(path, None)
                self._put[path] = change
                self._apply(change)
            else:
                _logger.warning(
                    "A tool changed %s in a way that cannot be stored, so the resumed run lacks that change. "
                    "If it holds data, make its class a dataclass or a pydantic model.",
                    format_path(path),
                )

    def undo_hooks(self) -> None:
        """After a finished call's hooks have run again. What they do was put back already, and must not count twice."""
        for change in self._put.values():
            self._apply(change)

    def catch_up(self) -> None:
        """Apply all that is left, since the run goes on from here."""
        self.put_back(float("inf"))
        self._put.clear()

    def take(self) -> list[Record]:
        """What has changed since the last look."""
        before, self._seen = self._seen, self._look("", self._seen.value, 0)
        return list(self._changes(before, self._seen, []))

    def _look(self, name: Any, value: Any, depth: int) -> _Seen:
        is_open = depth < _DEPTH and _has_fields(value, is_context=depth == 1)
        is_data = _is_record(value) or _is_one_value(value) or not hasattr(value, "__dict__")
        is_bulk = isinstance(value, list) or (isinstance(value, dict) and len(value) > _MOST_KEYS)
        json = self._as_json(name, value) if is_bulk or (is_data and not is_open) else ABSENT
        if json is not ABSENT or not is_open:
            return _Seen(value, json)
        seen = _Seen(value, fields={key: self._look(key, item, depth + 1) for key, item in _fields(value).items()})
        # An object that holds more than data may be a client, which half of its state would break.
        return seen if depth == 1 or _is_record(value) or seen.is_followed else _Seen(value)

    def _as_json(self, name: Any, value: Any) -> Json:
        with suppress(EncodingError):
            return self._encode({name: value})  # The name may show it to be a secret.
        return ABSENT

    def _changes(self, before: _Seen, after: _Seen, outer: list[Any]) -> Iterator[Record]:
        assert before.fields is not None and after.fields is not None
        for name in before.fields | after.fields:
            old, new, path = before.fields.get(name), after.fields.get(name), [*outer, name]
            change: Record = {"path": path, "was": _hash(old)}
            if new is None:
                yield change | {"removed": True}
                continue
            is_same_object = old is not None and old.value is new.value
            if old and old.fields is None and new.fields is None:
                if same(old.json, new.json) and (is_same_object or new.json is not ABSENT):
                    continue
            elif old and is_same_object and _has_same_places(old, new):
                yield from self._changes(old, new, path)
                continue
            if self._as_json(name, new.value) is not ABSENT:
                change |= {"set": {name: new.value}, "in_place": is_same_object}
            yield change

    def _seen_at(self, path: Iterable[Any]) -> _Seen | None:
        seen: _Seen | None = self._seen
        for name in path:
            seen = seen.fields.get(name) if seen and seen.fields else None
        return seen

    def _apply(self, change: Record) -> None:
        *outer, name = change["path"]
        seen = self._seen_at(outer)
        if seen is None or seen.fields is None:
            return  # It is inside something that could not be put back.
        holder, cls = seen.value, type(seen.value)
        has_items = isinstance(holder, MutableMapping | list)
        # Past a frozen class's guard, since a tool may have changed such a field in place.
        assign, remove = (cls.__setitem__, cls.__delitem__) if has_items else _ON_OBJECTS
        if "removed" in change:
            seen.fields.pop(name, None)
            with suppress(KeyError, AttributeError):
                remove(holder, name)
            return
        old = seen.fields[name].value if name in seen.fields else None
        new = deepcopy(change["set"][name])
        if change["in_place"] and isinstance(old, list | deque | set | dict):
            old.clear()
            (old.update if isinstance(old, set | dict) else old.extend)(new)
            new = old
        assign(holder, name, new)
        seen.fields[name] = self._look(name, new, len(outer) + 1)


_ON_OBJECTS: tuple[Any, Any] = (object.__setattr__, object.__delattr__)


def _hash(seen: _Seen | None) -> str | None:
    if seen and seen.fields is not None:
        return hash_of({str(name): _hash(field) for name, field in seen.fields.items()})
    return None if seen is None or seen.json is ABSENT else hash_of(seen.json)


def _has_same_places(old: _Seen, new: _Seen) -> bool:
    """Whether two looks at one object can be compared field by field. The items of a list have no names."""
    if old.fields is None or new.fields is None:
        return False
    old_items, new_items = ([id(item.value) for item in fields.values()] for fields in (old.fields, new.fields))
    return not isinstance(new.value, list) or old_items == new_items


def _is_record(value: object) -> bool:
    return dataclasses.is_dataclass(value) or isinstance(value, BaseModel | dict | list | SimpleNamespace)


def _is_one_value(value: object) -> bool:
    is_secret = hasattr(type(value), "get_secret_value")
    return is_secret or isinstance(value, Enum | str | int | float | tuple | set | deque)


def _has_fields(value: Any, *, is_context: bool) -> bool:
    if isinstance(value, MutableMapping):
        return (is_context or isinstance(value, dict)) and all(isinstance(key, str | int | Enum) for key in value)
    if isinstance(value, type) or _is_one_value(value):
        return False
    if is_context or _is_record(value):
        return True
    # The state of a lock or of a connection means nothing in another process.
    is_standard = type(value).__module__.partition(".")[0] in sys.stdlib_module_names
    is_resource = callable(value) or isinstance(value, AbstractContextManager | AbstractAsyncContextManager)
    return hasattr(value, "__dict__") and not (is_standard or is_resource)


def _fields(value: Any) -> dict[Any, Any]:
    if isinstance(value, MutableMapping | list):
        return dict(enumerate(value) if isinstance(value, list) else value)
    members = (item for base in type(value).__mro__ for item in vars(base).items())
    slots = [name for name, member in members if inspect.ismemberdescriptor(member) and name != "__dict__"]
    return {name: getattr(value, name) for name in slots if hasattr(value, name)} | dict(getattr(value, "__dict__", {}))
