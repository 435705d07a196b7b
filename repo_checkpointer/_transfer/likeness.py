"""Telling whether two savers hold the same value, though one gives a tuple back and the other a list."""

from __future__ import annotations

import pickle
from typing import Any

from langgraph.checkpoint.serde import jsonplus as wire

from .._core.json import digest
from .serializer import StandinSerializer, unpack

_SERIALIZER = StandinSerializer()


def exact_mark(value: Any) -> str:
    """Equal only for values that are stored alike. Equal values can differ, as sets in another order do."""
    return digest(repr(_packed(value)).encode(), 32)


def alike(a: Any, b: Any) -> bool:
    """Whether the official serializer would give the same back for both."""
    first, second = _packed(a), _packed(b)
    if first == second:
        return True
    if first[0] == second[0] == "msgpack":
        return repr(_outline(first[1])) == repr(_outline(second[1]))
    return type(a) is type(b) and (a == b) is True


def _packed(value: Any) -> tuple[str, bytes]:
    try:
        return _SERIALIZER.dumps_typed(value)
    except TypeError:
        # Only a saver with another serializer can hold it. These bytes are compared, and never loaded.
        return "pickle", pickle.dumps(value)


def _outline(data: bytes) -> Any:
    return unpack(data, _outline_object)


def _outline_object(code: int, data: bytes) -> Any:
    content = _outline(data)
    if code > wire.EXT_PYDANTIC_V2:
        return code, content
    name, given = content[1:3]
    if code == wire.EXT_CONSTRUCTOR_SINGLE_ARG and name != "deque" and type(given) is list:
        return name, sorted(map(repr, given))
    return name, given
