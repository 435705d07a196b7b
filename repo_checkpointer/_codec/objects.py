"""Instances of a user's classes: taking them apart, and rebuilding them without running their code."""

from __future__ import annotations

import dataclasses
import enum
import sys
import types
import typing
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, BaseModel
from pydantic_core import PydanticUndefined

from .._core.json import ABSENT
from .base import CodecFault, MissingFault, build_model, name_of

_set = object.__setattr__

_MUTABLE = (OrderedDict, dict, list, set, deque)
_SUBCLASSABLE: tuple[Any, ...] = (*_MUTABLE, tuple, frozenset, int, float, bytes, Decimal)
_CLOCK = ("hour", "minute", "second", "microsecond", "tzinfo")
_TIMES: dict[Any, tuple[str, ...]] = {
    datetime: ("year", "month", "day", *_CLOCK),
    date: ("year", "month", "day"),
    time: _CLOCK,
    timedelta: ("days", "seconds", "microseconds"),
}
_SUBCLASSABLE += tuple(_TIMES)
_AS_TEXT = (AnyUrl, PurePath, UUID)
# What the official serializer takes as a sign that an object is plain data.
_DATA_METHODS = ("model_dump", "dict", "_asdict", "get_secret_value")


def tag_for(cls: type) -> str | None:
    """Which kind of class this is. A file can name no class for which this gives another answer."""
    if issubclass(cls, enum.Enum):
        return "enum"
    if issubclass(cls, BaseModel) or _is_v1_model(cls):
        return "model"
    if dataclasses.is_dataclass(cls):
        return "dataclass"
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return "namedtuple"
    if issubclass(cls, _SUBCLASSABLE + _AS_TEXT):
        return "subclass"
    if any(callable(getattr(cls, method, None)) for method in _DATA_METHODS):
        return "object"
    return None


def parts_of(tag: str, value: Any, can_encode: Callable[[Any], bool]) -> dict[str, Any]:
    cls = type(value)
    if tag == "enum":
        return {"value": value.value}
    if tag == "namedtuple":
        return {"fields": dict(zip(value._fields, value, strict=True))}
    if tag == "model":
        return _model_parts(value, can_encode)
    if tag == "subclass" and isinstance(value, _AS_TEXT):
        return {"value": str(value)}
    attributes = _attributes(value)
    if tag == "object":
        return {"fields": attributes}
    if tag == "subclass":
        if getattr(value, "default_factory", None) or getattr(value, "maxlen", None):
            raise CodecFault(f"is a {cls.__name__}, whose settings cannot be stored", "Store the plain collection.")
        base = _base_of(cls)
        parts = {"value": _new_time(base, base, value) if base in _TIMES else base(value)}
        if _is_struct(cls):
            attributes = value.__reduce__()[1][1]
        try:
            _build_subclass(cls, base() if base in _MUTABLE else parts["value"], attributes)
        except TypeError:
            raise CodecFault(
                f"is a {name_of(cls)}, which could not be rebuilt", f"Store a plain {base.__name__}."
            ) from None
    else:
        names = [field.name for field in dataclasses.fields(value)]
        parts = {"fields": {name: getattr(value, name) for name in names if hasattr(value, name)}}
        attributes = {name: item for name, item in attributes.items() if name not in names}
    return parts | ({"attributes": attributes} if attributes else {})


def build(tag: str, cls: Any, parts: dict[str, Any]) -> Any:
    if parts.get("flat") is True:
        if issubclass(cls, (PurePath, date, timedelta)) and "args" in parts:
            return (cls if issubclass(cls, PurePath) else date if issubclass(cls, date) else timedelta)(*parts["args"])
        if tag == "enum" and callable(getattr(cls, "get_secret_value", None)):
            return cls(parts["value"])
        tag, parts = _as_meant(tag, cls, parts)
    if tag_for(cls) != tag:
        raise MissingFault(f"was stored as a {tag}, which {name_of(cls)} is not", "Migrate the value.")
    if tag == "enum":
        return cls(parts["value"])
    if tag == "model":
        model = _build_model(cls, **{name: part for name, part in parts.items() if name != "attributes"})
        vars(model).update(parts.get("attributes", ()))
        return model
    if tag == "namedtuple":
        defaults = {name: _constant(value) for name, value in cls._field_defaults.items()}
        return tuple.__new__(cls, _complete(cls, parts["fields"], cls._fields, defaults.get).values())
    attributes = parts.get("attributes", {})
    if tag == "subclass":
        instance = _build_subclass(cls, parts["value"], attributes)
        if _is_struct(cls):
            return instance
    elif tag == "object":
        instance, attributes = object.__new__(cls), parts["fields"]
    else:
        instance, attributes = object.__new__(cls), _dataclass_fields(cls, parts["fields"]) | attributes
    for name, value in attributes.items():
        slot = getattr(cls, name, None)
        if isinstance(slot, types.MemberDescriptorType):
            slot.__set__(instance, value)
        else:
            vars(instance)[name] = value
    return instance


def _as_meant(tag: str, cls: Any, parts: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """`"flat"` marks an imported value. The official serializer records how to call a class, but not its kind."""
    kind = tag_for(cls)
    if tag == "enum" and kind == "subclass":
        return kind, {"value": parts["value"] if issubclass(cls, _AS_TEXT) else _base_of(cls)(parts["value"])}
    if (tag, kind) in (
        ("dataclass", "namedtuple"),
        ("dataclass", "object"),
        ("model", "object"),
        ("model", "dataclass"),
    ):
        return str(kind), parts
    if getattr(cls, "__pydantic_root_model__", False) and parts["fields"].keys() != {"root"}:
        return tag, parts | {"fields": {"root": parts["fields"]}}
    return tag, parts


def _is_v1_model(cls: type) -> bool:
    v1 = sys.modules.get("pydantic.v1")
    return v1 is not None and issubclass(cls, v1.BaseModel)


def _base_of(cls: type) -> Any:
    return next(base for base in _SUBCLASSABLE if issubclass(cls, base))


def _attributes(value: Any) -> dict[str, Any]:
    cls = type(value)
    found = {
        name: getattr(value, name)
        for base in reversed(cls.__mro__)
        if base not in _TIMES
        for name, slot in vars(base).items()
        if isinstance(slot, types.MemberDescriptorType) and hasattr(value, name)
    } | getattr(value, "__dict__", {})
    return {name: item for name, item in found.items() if _is_state(cls, name)}


def _is_state(cls: type, name: str) -> bool:
    return not name.startswith("__") and not isinstance(getattr(cls, name, None), cached_property)


def _model_parts(value: Any, can_encode: Callable[[Any], bool]) -> dict[str, Any]:
    cls = type(value)
    held = vars(value).copy()
    if isinstance(value, BaseModel):
        declared = cls.model_fields
        fields = {name: item for name, item in held.items() if name in declared} | (value.__pydantic_extra__ or {})
        given, private = value.model_fields_set, value.__pydantic_private__ or {}
        excluded = [name for name, field in declared.items() if field.exclude and not field.is_required()]
    else:
        declared, given = cls.__fields__, value.__fields_set__
        fields = {name: item for name, item in held.items() if name in declared or cls.__config__.extra == "allow"}
        private = {name: getattr(value, name) for name in cls.__private_attributes__ if hasattr(value, name)}
        excluded = [name for name, field in declared.items() if field.field_info.exclude is True and not field.required]
    attributes = {name: item for name, item in held.items() if name not in fields and _is_state(cls, name)}
    for name in excluded:
        if name in fields and not can_encode(fields[name]):
            del fields[name]
    # A private attribute often holds a client or a lock. One with a default starts from that again.
    private = {
        name: item for name, item in private.items() if can_encode(item) or _private_default(cls, name) is ABSENT
    }
    unset = [name for name in fields if name not in given]
    optional = {"unset": unset, "private": private, "attributes": attributes}
    return {"fields": fields} | {name: part for name, part in optional.items() if part}


def _private_default(cls: Any, name: str) -> Any:
    attribute = cls.__private_attributes__.get(name)
    if attribute is None:
        return ABSENT
    if attribute.default_factory:
        return attribute.default_factory()
    undefined = attribute.default is PydanticUndefined or type(attribute.default).__name__ == "UndefinedType"
    return ABSENT if undefined else attribute.get_default()


def _constant(value: Any) -> Callable[[], Any]:
    return lambda: value


def _complete(
    cls: type, stored: dict[str, Any], names: Collection[str], default: Callable[[str], Callable[[], Any] | None]
) -> dict[str, Any]:
    """The stored fields in the class's order, with defaults for those added since."""
    for name in stored.keys() - set(names):
        raise MissingFault(
            f"has a field {name!r} that {name_of(cls)} lacks", "Put the field back, or migrate the value."
        )
    fields = {}
    for name in names:
        make = _constant(stored[name]) if name in stored else default(name)
        if make is None:
            raise MissingFault(
                f"lacks the field {name!r} of {name_of(cls)}", "Give it a default, or migrate the value."
            )
        if (value := make()) is not ABSENT:
            fields[name] = value
    return fields


def _dataclass_fields(cls: Any, stored: dict[str, Any]) -> dict[str, Any]:
    fields = {field.name: field for field in dataclasses.fields(cls)}

    def default(name: str) -> Callable[[], Any] | None:
        field = fields[name]
        if field.default_factory is not dataclasses.MISSING:
            return field.default_factory
        if field.default is not dataclasses.MISSING:
            return _constant(field.default)
        return None if field.init else _constant(ABSENT)

    return _complete(cls, stored, fields, default)


def _build_model(
    cls: Any,
    fields: dict[str, Any],
    unset: Collection[str] = (),
    private: dict[str, Any] | None = None,
    flat: bool = False,
) -> Any:
    is_v2 = issubclass(cls, BaseModel)
    declared = cls.model_fields if is_v2 else cls.__fields__
    allows_extra = (cls.model_config.get("extra") if is_v2 else cls.__config__.extra) == "allow"
    if flat:
        computed = getattr(cls, "model_computed_fields", ())
        fields = {
            name: _unflatten(declared[name].annotation, value) if name in declared else value
            for name, value in fields.items()
            if name not in computed
        }
    extra = {name: fields[name] for name in fields if name not in declared} if allows_extra else {}
    known = {name: value for name, value in fields.items() if name not in extra}

    def default(name: str) -> Callable[[], Any] | None:
        field = declared[name]
        if not is_v2:
            return None if field.required else field.get_default
        if field.is_required():
            return None
        return lambda: field.get_default(call_default_factory=True, validated_data=known)

    values, given = _complete(cls, known, declared, default), fields.keys() - set(unset)
    private = dict(private or {})
    for name in cls.__private_attributes__.keys() - private.keys():
        if (value := _private_default(cls, name)) is not ABSENT:
            private[name] = value
    if is_v2:
        model = build_model(cls, values, given, extra if allows_extra else None)
        _set(model, "__pydantic_private__", private if cls.__private_attributes__ else None)
        if cls.__pydantic_root_model__:
            # It has no slots for those two, so they went in among its fields.
            _set(model, "__dict__", {name: item for name, item in values.items() if item is not None or name == "root"})
        return model
    model = object.__new__(cls)
    _set(model, "__dict__", values | extra)
    _set(model, "__fields_set__", given)
    for name in cls.__private_attributes__.keys() & private.keys():
        _set(model, name, private[name])
    return model


def _unflatten(annotation: Any, value: Any) -> Any:
    """Other savers store a model's inner models as dicts, and tuples as lists. Its annotations say which."""
    origin, args = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is typing.Annotated:
        return _unflatten(args[0], value)
    if origin in (typing.Union, types.UnionType):
        options = [arg for arg in args if _fits(arg, value)]
        return _unflatten(options[0], value) if options else value
    if not isinstance(origin, type):
        return value
    if issubclass(origin, BaseModel) and getattr(origin, "__pydantic_root_model__", False):
        return _build_model(origin, {"root": value}, flat=True)
    if type(value) is dict and tag_for(origin) == "model":
        return _build_model(origin, value, flat=True)
    if type(value) is dict and (tag_for(origin) == "dataclass" or typing.is_typeddict(origin)):
        hints = typing.get_type_hints(origin)
        fields = {name: _unflatten(hints.get(name), item) for name, item in value.items()}
        return fields if typing.is_typeddict(origin) else build("dataclass", origin, {"fields": fields})
    if type(value) is dict and len(args) == 2:
        return {key: _unflatten(args[1], item) for key, item in value.items()}
    if type(value) is list and origin is tuple:
        hinted = args if len(args) == len(value) and ... not in args else (args[:1] or (Any,)) * len(value)
        return tuple(_unflatten(hint, item) for hint, item in zip(hinted, value, strict=True))
    if type(value) is list and tag_for(origin) == "namedtuple":
        hints = typing.get_type_hints(origin)
        pairs = zip(origin._fields, value, strict=True)  # type: ignore[attr-defined]
        return build("namedtuple", origin, {"fields": {name: _unflatten(hints.get(name), v) for name, v in pairs}})
    if type(value) in (list, deque) and len(args) == 1:
        return type(value)(_unflatten(args[0], item) for item in value)
    return value


def _fits(annotation: Any, value: Any) -> bool:
    origin, args = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is typing.Annotated:
        return _fits(args[0], value)
    if not isinstance(origin, type):
        return False
    if type(value) is dict and issubclass(origin, BaseModel):
        declared = origin.model_fields
        return declared.keys() == value.keys() - origin.model_computed_fields.keys() and all(
            value[name] in typing.get_args(field.annotation)
            for name, field in declared.items()
            if typing.get_origin(field.annotation) is typing.Literal
        )
    if type(value) is dict:
        return issubclass(origin, Mapping) or dataclasses.is_dataclass(origin)
    return type(value) is list and (issubclass(origin, tuple) or issubclass(list, origin))


def _is_struct(cls: type) -> bool:
    """Such as `time.struct_time`: a tuple made in C, with further fields that only have names."""
    return cls.__base__ is tuple and "n_sequence_fields" in vars(cls)


def _new_time(base: Any, cls: Any, value: Any) -> Any:
    """Through the base's own descriptors, since a subclass may give those names other meanings."""
    fold = {"fold": value.fold} if base in (datetime, time) else {}
    return base.__new__(cls, *(getattr(base, name).__get__(value) for name in _TIMES[base]), **fold)


def _build_subclass(cls: Any, value: Any, attributes: dict[str, Any]) -> Any:
    if issubclass(cls, _AS_TEXT):
        return cls(value)
    base = _base_of(cls)
    if not isinstance(value, base):
        raise TypeError(f"expected a {base.__name__}")
    if _is_struct(cls):
        return cls(value, attributes)
    if base in _TIMES:
        return _new_time(base, cls, value)
    instance = base.__new__(cls, value)
    if base in _MUTABLE:
        base.__init__(instance, value)
    return instance
