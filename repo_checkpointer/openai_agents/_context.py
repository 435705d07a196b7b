"""`ContextChanges`: what tools change in a run's context. A resume skips those tools, and must put that back."""

from __future__ import annotations

import dataclasses
import inspect
from collections import deque
from collections.abc import Callable, Iterable, MutableMapping
from contextlib import suppress
from enum import Enum
from typing import Any

from pydantic import BaseModel

from .._core.errors import EncodingError
from .._core.json import ABSENT, Json, Record, same


class ContextChanges:
    """Follows the context's fields that hold data. Others, such as a client, are the program's to make again.

    Args:
        encode: Gives a value as JSON that can be compared.
        recorded: The changes of earlier attempts, in order, each with the number of its step.
    """

    def __init__(self, context: Any, encode: Callable[[Any], Json], recorded: Iterable[tuple[int, Record]]) -> None:
        self._context = context
        self._encode = encode
        self._recorded = deque(recorded)
        self._seen = self._as_json()

    def put_back(self, step: float = float("inf")) -> None:
        """Apply the recorded changes up to a step, or all."""
        context = self._context
        has_items = isinstance(context, MutableMapping | list)
        # Past a frozen class's guard, since a tool may have changed such a field in place.
        assign, remove = (type(context).__setitem__, type(context).__delitem__) if has_items else _ON_OBJECTS
        while self._recorded and self._recorded[0][0] <= step:
            _, change = self._recorded.popleft()
            for name, value in change["set"].items():
                assign(context, slice(None) if isinstance(context, list) else name, value)
                self._seen[name] = self._encode(value)
            for name in self._fields().keys() & change.get("removed", ()):
                remove(context, name)
                self._seen.pop(name, None)

    def take(self) -> Record | None:
        """What has changed since the last look, if anything has."""
        before, self._seen, fields = self._seen, self._as_json(), self._fields()
        changed = {name: fields[name] for name, json in self._seen.items() if not same(before.get(name, ABSENT), json)}
        removed = [name for name in before if name not in fields]
        if removed:
            return {"set": changed, "removed": removed}
        return {"set": changed} if changed else None

    def _fields(self) -> dict[Any, Any]:
        context = self._context
        if isinstance(context, MutableMapping):
            return dict(context)
        if isinstance(context, list):
            return {"items": list(context)}
        if isinstance(context, BaseModel):
            return dict(vars(context))
        members = (item for base in type(context).__mro__ for item in vars(base).items())
        slots = [name for name, member in members if inspect.ismemberdescriptor(member) and name != "__dict__"]
        fields = {name: getattr(context, name) for name in slots if hasattr(context, name)}
        return fields | dict(getattr(context, "__dict__", {}))

    def _as_json(self) -> dict[Any, Json]:
        found = {}
        for name, value in self._fields().items():
            if _is_data(value):
                with suppress(EncodingError):  # It holds a client further in.
                    found[name] = self._encode(value)
        return found


_ON_OBJECTS: tuple[Any, Any] = (object.__setattr__, object.__delattr__)


def _is_data(value: object) -> bool:
    is_record = dataclasses.is_dataclass(value) or isinstance(value, BaseModel | Enum | dict | list)
    return is_record or not hasattr(value, "__dict__")
