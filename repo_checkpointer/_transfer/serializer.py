"""The official serializer's format, without the user's classes: a `Foreign` stands in for each of their objects."""

from __future__ import annotations

import dataclasses
import datetime as dt
import ipaddress
import pathlib
import re
from collections import deque
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import ormsgpack
from langgraph.checkpoint.serde import jsonplus as wire
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.store.base import Item
from langgraph.types import Interrupt, Send
from pydantic import BaseModel, ValidationError

from .._codec import Classes, UnloadedObject
from .._codec.base import name_of
from .._codec.builtins import build_array
from .._codec.classes import current_name
from .._codec.langchain import channel_types, message_kinds
from .._core.errors import CorruptionError, MissingError

_OFFICIAL = wire.JsonPlusSerializer(allowed_msgpack_modules=None)
_STOCK = Classes(standins=True)
_MESSAGE_CLASSES = frozenset(kind.cls for kind in message_kinds().values())
_SECRET_CLASS = re.compile(r"Secret(?:Str|Bytes)$|:Secret(?:\[|$)")
_OWN_WAY = "Copy it in your program, with copy_threads() and a saver that has your serializer"


def _hashable(item: Any) -> Any:
    return tuple(map(_hashable, item)) if type(item) is list else item


_ADDRESSES = (getattr(ipaddress, f"IPv{v}{kind}") for v in "46" for kind in ("Address", "Interface", "Network"))
_PLAIN = (dt.date, dt.time, dt.timedelta, dt.timezone, Decimal, UUID, ZoneInfo, deque, Interrupt, *_ADDRESSES)
_CALLABLE: dict[str, Callable[..., Any]] = {
    **{name_of(cls): cls for cls in (*_PLAIN, *_MESSAGE_CLASSES)},
    **{f"{module}:PosixPath": pathlib.Path for module in ("pathlib", "pathlib._local")},
    "builtins:set": lambda items: set(map(_hashable, items)),
    "builtins:frozenset": lambda items: frozenset(map(_hashable, items)),
    "re:compile": lambda pattern, flags: re.compile(pattern, flags & ~re.DEBUG),
    name_of(Send): lambda node, arg, timeout=None: Send(node, arg, timeout=timeout),
}


class StandinSerializer(SerializerProtocol):
    """Reading imports nothing, and calls only what is listed here."""

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return _OFFICIAL.dumps_typed(_lowered(obj))

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, content = data
        if kind in ("null", "bytes", "bytearray"):
            return _OFFICIAL.loads_typed(data)
        if kind != "msgpack":
            how = "pickled" if kind == "pickle" else "encrypted" if "+" in kind else "in another format"
            raise MissingError(f"a value is {how} ({kind}), and only your program can read it. {_OWN_WAY}.")
        try:
            return _built(content)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
            raise CorruptionError(f"a value cannot be read ({error}). {_OWN_WAY}.") from error


def unpack(data: bytes, build: Callable[[int, bytes], Any]) -> Any:
    """msgpack replaces an error in `build` with one that says nothing, so it is carried around it."""
    errors: list[Exception] = []

    def hook(code: int, inner: bytes) -> Any:
        try:
            return build(code, inner)
        except Exception as error:
            errors.append(error)
            raise

    try:
        return ormsgpack.unpackb(data, ext_hook=hook, option=ormsgpack.OPT_NON_STR_KEYS)
    except ValueError:
        if errors:
            raise errors[0] from None
        raise


def _built(data: bytes) -> Any:
    return unpack(data, lambda code, inner: _build(code, _built(inner)))


def _build(code: int, content: Any) -> Any:
    if code == wire.EXT_DELTA_SNAPSHOT:
        return channel_types().DeltaSnapshot(content)
    if code == wire.EXT_NUMPY_ARRAY:
        dtype, shape, order, data = content
        return build_array(dtype, shape[::-1], data=data).T if order == "F" else build_array(dtype, shape, data=data)
    if code > wire.EXT_PYDANTIC_V2:
        raise ValueError(f"its msgpack extension {code} is unknown")
    name, given = f"{content[0]}:{content[1]}", content[2]
    if code == wire.EXT_METHOD_SINGLE_ARG:
        return dt.datetime.fromisoformat(given)
    known: Any = _CALLABLE.get(name) or _STOCK.find(name)
    if code == wire.EXT_CONSTRUCTOR_SINGLE_ARG:
        if known:
            return known(given)
        if _SECRET_CLASS.search(name):
            return UnloadedObject("secret", name, {"value": given})
        return UnloadedObject("enum", name, {"value": given, "flat": True})
    if code == wire.EXT_CONSTRUCTOR_POS_ARGS:
        return known(*given) if known else UnloadedObject("object", name, {"args": given, "flat": True})
    if not known:
        fields = given if type(given) is dict and all(type(key) is str for key in given) else {"root": given}
        tag = "dataclass" if code == wire.EXT_CONSTRUCTOR_KW_ARGS else "model"
        return UnloadedObject(tag, name, {"fields": fields, "flat": True})
    try:
        return known(**given)
    except ValidationError:
        return known.model_construct(**given)


def _ext(code: int, name: str, *content: Any) -> ormsgpack.Ext:
    module, _, qualname = current_name(name).partition(":")
    outer, bracket, parameters = qualname.partition("[")
    short = outer.rpartition(".")[2] + bracket + parameters
    return ormsgpack.Ext(code, _OFFICIAL.dumps_typed([module, short, *content])[1])


def _lowered(value: Any) -> Any:
    """`value`, with each `Foreign` in it as the official serializer writes the real object."""
    cls = type(value)
    if cls is str or cls is int or value is None:
        return value
    if cls is UnloadedObject:
        return _lowered_foreign(value)
    if cls is channel_types().DeltaSnapshot:
        return cls(_lowered(value.value))
    if isinstance(value, dict):
        return {_key(key): _lowered(item) for key, item in value.items()}
    if cls in (list, tuple):
        return [_lowered(item) for item in value]
    if cls in (set, frozenset, deque):
        return _ext(wire.EXT_CONSTRUCTOR_SINGLE_ARG, name_of(cls), _lowered(list(value)))
    if cls is Send:
        timeout = [] if value.timeout is None else [value.timeout]
        return _ext(wire.EXT_CONSTRUCTOR_POS_ARGS, name_of(cls), [value.node, _lowered(value.arg), *timeout])
    if isinstance(value, Item):
        return _ext(wire.EXT_PYDANTIC_V1, name_of(cls), _lowered(value.dict()))
    if cls in _MESSAGE_CLASSES or cls is Interrupt or _STOCK.find(name_of(cls)):
        if isinstance(value, BaseModel):
            return _model(name_of(cls), dict(value))
        if (fields := _fields_of(value)) is not None:
            return _ext(wire.EXT_CONSTRUCTOR_KW_ARGS, name_of(cls), _lowered(fields))
    return value


def _lowered_foreign(value: UnloadedObject) -> Any:
    parts = value.parts
    if "args" in parts:
        return _ext(wire.EXT_CONSTRUCTOR_POS_ARGS, value.name, _lowered(parts["args"]))
    if value.tag == "model":
        return _model(value.name, parts["fields"])
    if "fields" in parts:
        return _ext(wire.EXT_CONSTRUCTOR_KW_ARGS, value.name, _lowered(parts["fields"]))
    inner = parts["value"]
    if value.tag == "subclass" and isinstance(inner, set | frozenset | deque):
        inner = list(inner)
    elif value.tag == "subclass" and not isinstance(inner, str | Decimal):
        return _lowered(inner)
    return _ext(wire.EXT_CONSTRUCTOR_SINGLE_ARG, value.name, _lowered(inner))


def _model(name: str, fields: dict[str, Any]) -> ormsgpack.Ext:
    return _ext(wire.EXT_PYDANTIC_V2, name, _lowered(flattened(fields)), "model_validate_json")


def flattened(value: Any) -> Any:
    """What pydantic's `model_dump` makes of a field: its models and dataclasses become dicts."""
    if type(value) is UnloadedObject:
        fields = value.parts.get("fields")
        if fields is None:
            return value
        if value.tag == "model" and fields.keys() == {"root"}:
            return flattened(fields["root"])
        return flattened(list(fields.values()) if value.tag == "namedtuple" else fields)
    if isinstance(value, dict | BaseModel):
        return {key: flattened(item) for key, item in dict(value).items()}
    if type(value) in (list, tuple, deque):
        return type(value)(map(flattened, value))
    return value


def _key(key: Any) -> Any:
    if type(key) is tuple:
        return tuple(map(_key, key))
    return key.parts["value"] if type(key) is UnloadedObject and "value" in key.parts else key


def _fields_of(value: Any) -> dict[str, Any] | None:
    names: Iterable[str]
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value))
    elif not (names := getattr(value, "_fields", ())):
        return None
    return {name: getattr(value, name) for name in names}
