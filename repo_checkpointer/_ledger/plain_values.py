"""The texts and numbers inside any object, for comparing it with another. It takes a bounded time, and never raises."""

from __future__ import annotations

import datetime
import inspect
from collections import deque
from collections.abc import Iterator
from enum import Enum
from itertools import islice
from numbers import Number
from pathlib import PurePath
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple
from uuid import UUID

_TIMES = (datetime.date, datetime.time)
_SCALARS = (str, bytes, Number, Enum, UUID, PurePath, datetime.timedelta, type(None), *_TIMES)
_SEQUENCES = (list, tuple, deque)
_CODE = (type, FunctionType, MethodType, ModuleType)
_MOST_ITEMS = 200


class Leaf(NamedTuple):
    """One plain value, and the names that lead to it. An item of a list has its position there."""

    path: tuple[str | int, ...]
    text: str
    kind: str
    """One of "text", "number", "time", "secret", "message" and "other"."""


def leaves(value: Any, depth: int, limit: int) -> list[Leaf]:
    """The first so many plain values in a value, the nearest first. None depends on an object's identity."""
    found: list[Leaf] = []
    pending: deque[tuple[tuple[str | int, ...], Any]] = deque([((), value)])
    while pending and len(found) < limit:
        path, item = pending.popleft()
        try:
            leaf = _as_leaf(item)
            parts = [] if leaf or len(path) >= depth else list(islice(_parts(item), _MOST_ITEMS))
        except Exception:  # It may be a dead proxy, or change in another thread. Its class is all that can be said.
            leaf, parts = None, []
        if leaf or not parts:
            found.append(Leaf(path, *(leaf or (type(item).__qualname__, "other"))))
        pending.extend(((*path, name), part) for name, part in parts[: limit - len(pending)])
    return found


def _as_leaf(value: Any) -> tuple[str, str] | None:
    cls: Any = type(value)  # isinstance() would ask a proxy for its class.
    if hasattr(cls, "get_secret_value"):
        return str(value.get_secret_value()), "secret"
    if issubclass(cls, _TIMES):
        return str(value), "time"
    if value is None or cls is bool:
        return str(value), "other"
    if issubclass(cls, Number):
        return str(value), "number"
    if issubclass(cls, _SCALARS):
        return str(value), "text"
    if issubclass(cls, _CODE):
        return getattr(value, "__qualname__", ""), "other"
    if "response_metadata" in getattr(cls, "__pydantic_fields__", ()):
        return f"{value.type} {value.content}", "message"  # Its id is new each time.
    # A value that keeps its parts private, as a URL or an address does, says what it is.
    is_value = cls.__eq__ is not object.__eq__ and cls.__hash__ is not None and cls.__str__ is not object.__str__
    return (str(value), "text") if is_value and cls.__module__ != "unittest.mock" else None


def _parts(value: Any) -> Iterator[tuple[str | int, Any]]:
    cls = type(value)
    if issubclass(cls, dict):
        yield from ((key if type(key) is str else _key_text(key), item) for key, item in value.items())
    elif issubclass(cls, _SEQUENCES):
        yield from enumerate(value)
    elif issubclass(cls, set | frozenset):
        # A set has no order, so a part of a large one would be another part each time.
        yield from enumerate(sorted(map(_key_text, value)) if len(value) <= _MOST_ITEMS else [len(value)])
    else:
        for owner in cls.__mro__:
            for name, member in vars(owner).items():
                if type(member) is MemberDescriptorType and not name.startswith("__"):
                    yield name, getattr(value, name, None)
        own = inspect.getattr_static(value, "__dict__", None) and object.__getattribute__(value, "__dict__")
        yield from (own or {}).items()


def _key_text(key: Any) -> str:
    return " ".join(leaf.text for leaf in leaves(key, 1, _MOST_ITEMS))
