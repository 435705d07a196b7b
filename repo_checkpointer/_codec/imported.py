"""Rebuilding instances of which only the annotations can say what they hold.

Parts that are marked `"flat"` were imported from an official saver. Its serializer records how to call a class, but
not the class's kind, and stores inner models as dicts. An inner model whose class is gone is just a dict too.
"""

from __future__ import annotations

import dataclasses
import types
import typing
from collections import deque
from collections.abc import Mapping
from datetime import date, timedelta
from pathlib import PurePath
from typing import Any

from pydantic import BaseModel

from .base import MissingFault, UnknownClassFault
from .classes import UnloadedObject
from .objects import TEXT_BASES, base_of, tag_for
from .rebuild import rebuild
from .shapes import fits, shape_of

# The tags that an import gives, each with a kind of class that the official serializer stores in the same way.
_STORED_ALIKE = {("dataclass", "namedtuple"), ("dataclass", "object"), ("model", "object"), ("model", "dataclass")}


def rebuild_by_annotations(cls: Any, parts: dict[str, Any], faults: list[UnknownClassFault]) -> Any:
    """A model whose fields hold stand-ins, one for each of `faults`. The first stands unless it makes good all."""
    if tag_for(cls) != "model" or parts.get("dumped") is True:
        raise faults[0]
    shape = shape_of(cls, "model")
    standins: list[UnloadedObject] = []
    fields = {}
    dumped = list(parts.get("dumped", ()))
    for name, item in parts["fields"].items():
        count = len(standins)
        fields[name] = _as_data(item, standins)
        if len(standins) == count:
            continue
        field = shape.fields.get(name)
        if fits(field.annotation, fields[name]) if field else shape.extra == "allow":
            raise faults[0].at(name).at("fields")  # It would stay a dict.
        if field:
            dumped.append(name)
    if len(standins) < len(faults):
        raise faults[0]
    try:
        return rebuild("model", cls, parts | {"fields": fields, "dumped": dumped})
    except MissingFault as error:
        raise faults[0] from error


def _as_data(value: Any, standins: list[UnloadedObject]) -> Any:
    """A value with a dict or a plain value in the place of each stand-in. Those are added to `standins`."""
    if type(value) is UnloadedObject:
        standins.append(value)
        data = value.parts.get("fields", value.parts.get("value"))
        return _as_data(data["root"] if type(data) is dict and data.keys() == {"root"} else data, standins)
    if type(value) is dict:
        return {_as_data(key, standins): _as_data(item, standins) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_as_data(item, standins) for item in value)
    return value


def rebuild_imported(tag: str, cls: Any, parts: dict[str, Any]) -> Any:
    """An imported instance. Its tag only says how its class was to be called, so the class decides the kind."""
    if "args" in parts:
        if issubclass(cls, PurePath):
            return cls(*parts["args"])
        if issubclass(cls, date):
            return date(*parts["args"])
        if issubclass(cls, timedelta):
            return timedelta(*parts["args"])
    # "enum" is the tag for any class that was to be called with one argument.
    if tag == "enum" and callable(getattr(cls, "get_secret_value", None)):
        return cls(parts["value"])
    kind = tag_for(cls)
    if tag == "enum" and kind == "subclass":
        value = parts["value"] if issubclass(cls, TEXT_BASES) else base_of(cls)(parts["value"])
        return rebuild(kind, cls, {"value": value})
    if kind and (tag, kind) in _STORED_ALIKE:
        return rebuild(kind, cls, parts)
    if getattr(cls, "__pydantic_root_model__", False) and parts["fields"].keys() != {"root"}:
        parts = parts | {"fields": {"root": parts["fields"]}}
    return _model(cls, parts["fields"]) if tag == kind == "model" else rebuild(tag, cls, parts)


def _model(cls: Any, flat: dict[str, Any]) -> Any:
    """A model of pydantic 2 or 1, from what its `model_dump` gave."""
    declared = shape_of(cls, "model").fields
    computed = getattr(cls, "model_computed_fields", ())
    fields = {}
    for name, value in flat.items():
        if name not in computed:
            fields[name] = _unflatten(declared[name].annotation, value) if name in declared else value
    return rebuild("model", cls, {"fields": fields})


def _unflatten(annotation: Any, value: Any) -> Any:
    """A value as the type that its annotation names. Other savers store inner models as dicts, and tuples as lists.

    It is one function, since each further frame in this recursion would lower the depth that can be read.
    """
    origin = typing.get_origin(annotation) or annotation
    args = typing.get_args(annotation)
    if origin is typing.Annotated:
        return _unflatten(args[0], value)
    if origin in (typing.Union, types.UnionType):
        options = [arg for arg in args if _could_be(arg, value)]
        return _unflatten(options[0], value) if options else value
    if not isinstance(origin, type):
        return value
    if issubclass(origin, BaseModel) and getattr(origin, "__pydantic_root_model__", False):
        return _model(origin, {"root": value})
    if type(value) is dict and tag_for(origin) == "model":
        return _model(origin, value)
    if type(value) is dict and (tag_for(origin) == "dataclass" or typing.is_typeddict(origin)):
        hints = typing.get_type_hints(origin)
        fields = {name: _unflatten(hints.get(name), item) for name, item in value.items()}
        return fields if typing.is_typeddict(origin) else rebuild("dataclass", origin, {"fields": fields})
    if type(value) is dict and len(args) == 2:
        return {key: _unflatten(args[1], item) for key, item in value.items()}
    if type(value) is list and origin is tuple:
        return tuple(map(_unflatten, _item_hints(args, len(value)), value))
    if type(value) is list and tag_for(origin) == "namedtuple":
        hints = typing.get_type_hints(origin)
        pairs = zip(origin._fields, value, strict=True)  # type: ignore[attr-defined]
        fields = {name: _unflatten(hints.get(name), item) for name, item in pairs}
        return rebuild("namedtuple", origin, {"fields": fields})
    if type(value) in (list, deque) and len(args) == 1:
        return type(value)(_unflatten(args[0], item) for item in value)
    return value


def _item_hints(args: tuple[Any, ...], length: int) -> tuple[Any, ...]:
    """An annotation for each item of a tuple, from those of `tuple[A, B]` or `tuple[A, ...]`."""
    if len(args) == length and ... not in args:
        return args
    return (args[0] if args else Any,) * length


def _could_be(annotation: Any, value: Any) -> bool:
    """Whether a flat dict or list could have been of this member of a union."""
    origin = typing.get_origin(annotation) or annotation
    if origin is typing.Annotated:
        return _could_be(typing.get_args(annotation)[0], value)
    if not isinstance(origin, type):
        return False
    if type(value) is dict and issubclass(origin, BaseModel):
        return _could_be_model(origin, value)
    if type(value) is dict:
        return issubclass(origin, Mapping) or dataclasses.is_dataclass(origin)
    return type(value) is list and (issubclass(origin, tuple) or issubclass(list, origin))


def _could_be_model(cls: type[BaseModel], value: dict[str, Any]) -> bool:
    """Whether a dict has just the fields of a model, with the right value in each that is a `Literal`."""
    declared = cls.model_fields
    if declared.keys() != value.keys() - cls.model_computed_fields.keys():
        return False
    return all(
        value[name] in typing.get_args(field.annotation)
        for name, field in declared.items()
        if typing.get_origin(field.annotation) is typing.Literal
    )
