"""Rebuilding instances of a user's classes from their stored parts, without running validators or `__post_init__`.

Parts that are marked `"flat"` were imported from an official saver. Its serializer records how to call a class, but
not the class's kind, and stores inner models as dicts. The second half of this file makes up for that.
"""

from __future__ import annotations

import dataclasses
import types
import typing
from collections import deque
from collections.abc import Callable, Collection, Mapping
from datetime import date, timedelta
from pathlib import PurePath
from typing import Any

from pydantic import BaseModel

from .._core.json import ABSENT
from .base import MissingFault, build_model, name_of
from .objects import TEXT_BASES, base_of, is_struct, new_subclass_instance, private_default, tag_for

_set = object.__setattr__

# What a field's default is when it has none. With `ABSENT` instead, the field may stay unset.
_REQUIRED = object()
# The tags that an import gives, each with a kind of class that the official serializer stores in the same way.
_STORED_ALIKE = {("dataclass", "namedtuple"), ("dataclass", "object"), ("model", "object"), ("model", "dataclass")}


def rebuild(tag: str, cls: Any, parts: dict[str, Any]) -> Any:
    """The instance that `objects.parts_of` took apart. Raises `MissingFault` if its class no longer fits."""
    if parts.get("flat") is True:
        return _rebuild_imported(tag, cls, parts)
    return _rebuild(tag, cls, parts)


def _rebuild(tag: str, cls: Any, parts: dict[str, Any]) -> Any:
    if tag_for(cls) != tag:
        raise MissingFault(f"was stored as a {tag}, which {name_of(cls)} is not", "Migrate the value.")
    if tag == "enum":
        return cls(parts["value"])
    if tag == "namedtuple":
        fields = _complete(cls, parts["fields"], cls._fields, lambda name: cls._field_defaults.get(name, _REQUIRED))
        return tuple.__new__(cls, fields.values())
    if tag == "object":
        return _with_attributes(object.__new__(cls), parts["fields"])
    attributes = parts.get("attributes", {})
    if tag == "model":
        model = _model(cls, **{name: part for name, part in parts.items() if name != "attributes"})
        vars(model).update(attributes)
        return model
    if tag == "subclass":
        instance = new_subclass_instance(cls, parts["value"], attributes)
        return instance if is_struct(cls) else _with_attributes(instance, attributes)
    return _with_attributes(object.__new__(cls), _dataclass_fields(cls, parts["fields"]) | attributes)


def _with_attributes(instance: Any, attributes: dict[str, Any]) -> Any:
    """Set attributes past any `__setattr__` or property, which a frozen class would refuse and a file must not run."""
    cls = type(instance)
    for name, value in attributes.items():
        slot = getattr(cls, name, None)
        if isinstance(slot, types.MemberDescriptorType):
            slot.__set__(instance, value)
        else:
            vars(instance)[name] = value
    return instance


def _complete(
    cls: type, stored: dict[str, Any], names: Collection[str], default: Callable[[str], Any]
) -> dict[str, Any]:
    """The stored fields in the class's order, with defaults for those added since."""
    unknown = stored.keys() - set(names)
    if unknown:
        raise MissingFault(
            f"has a field {min(unknown)!r} that {name_of(cls)} lacks", "Put the field back, or migrate the value."
        )
    fields = {}
    for name in names:
        value = stored[name] if name in stored else default(name)
        if value is _REQUIRED:
            raise MissingFault(
                f"lacks the field {name!r} of {name_of(cls)}", "Give it a default, or migrate the value."
            )
        if value is not ABSENT:
            fields[name] = value
    return fields


def _dataclass_fields(cls: Any, stored: dict[str, Any]) -> dict[str, Any]:
    declared = {field.name: field for field in dataclasses.fields(cls)}

    def default(name: str) -> Any:
        field = declared[name]
        if field.default_factory is not dataclasses.MISSING:
            return field.default_factory()
        if field.default is not dataclasses.MISSING:
            return field.default
        return _REQUIRED if field.init else ABSENT

    return _complete(cls, stored, declared, default)


def _model(
    cls: Any,
    fields: dict[str, Any],
    unset: Collection[str] = (),
    private: dict[str, Any] | None = None,
    flat: bool = False,
) -> Any:
    """A model of pydantic 2 or 1. The arguments are its stored parts."""
    is_v2 = issubclass(cls, BaseModel)
    declared = cls.model_fields if is_v2 else cls.__fields__
    extra_setting = cls.model_config.get("extra") if is_v2 else cls.__config__.extra
    allows_extra = extra_setting == "allow"
    if flat:
        # Computed fields were stored among the others.
        computed = getattr(cls, "model_computed_fields", ())
        fields = {
            name: _unflatten(declared[name].annotation, value) if name in declared else value
            for name, value in fields.items()
            if name not in computed
        }
    extra = {name: fields[name] for name in fields if name not in declared} if allows_extra else {}
    known = {name: value for name, value in fields.items() if name not in extra}

    def default(name: str) -> Any:
        field = declared[name]
        if not is_v2:
            return _REQUIRED if field.required else field.get_default()
        if field.is_required():
            return _REQUIRED
        return field.get_default(call_default_factory=True, validated_data=known)

    values = _complete(cls, known, declared, default)
    given = fields.keys() - set(unset)
    private = _with_private_defaults(cls, private or {})
    if not is_v2:
        return _v1_model(cls, values | extra, given, private)
    model = build_model(cls, values, given, extra if allows_extra else None)
    _set(model, "__pydantic_private__", private if cls.__private_attributes__ else None)
    if cls.__pydantic_root_model__:
        # It has no slots for its extras and its private attributes, so they went in among its fields.
        _set(model, "__dict__", {name: item for name, item in values.items() if item is not None or name == "root"})
    return model


def _with_private_defaults(cls: Any, stored: dict[str, Any]) -> dict[str, Any]:
    private = dict(stored)
    for name in cls.__private_attributes__.keys() - stored.keys():
        value = private_default(cls, name)
        if value is not ABSENT:
            private[name] = value
    return private


def _v1_model(cls: Any, fields: dict[str, Any], given: set[str], private: dict[str, Any]) -> Any:
    model = object.__new__(cls)
    _set(model, "__dict__", fields)
    _set(model, "__fields_set__", given)
    for name in cls.__private_attributes__.keys() & private.keys():
        _set(model, name, private[name])
    return model


def _rebuild_imported(tag: str, cls: Any, parts: dict[str, Any]) -> Any:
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
        return _rebuild(kind, cls, {"value": value})
    if kind and (tag, kind) in _STORED_ALIKE:
        return _rebuild(kind, cls, parts)
    if getattr(cls, "__pydantic_root_model__", False) and parts["fields"].keys() != {"root"}:
        parts = parts | {"fields": {"root": parts["fields"]}}
    return _rebuild(tag, cls, parts)


def _unflatten(annotation: Any, value: Any) -> Any:
    """A value as the type that its annotation names. Other savers store inner models as dicts, and tuples as lists.

    It is one function, since each further frame in this recursion would lower the depth that can be read.
    """
    origin = typing.get_origin(annotation) or annotation
    args = typing.get_args(annotation)
    if origin is typing.Annotated:
        return _unflatten(args[0], value)
    if origin in (typing.Union, types.UnionType):
        options = [arg for arg in args if _fits(arg, value)]
        return _unflatten(options[0], value) if options else value
    if not isinstance(origin, type):
        return value
    if issubclass(origin, BaseModel) and getattr(origin, "__pydantic_root_model__", False):
        return _model(origin, {"root": value}, flat=True)
    if type(value) is dict and tag_for(origin) == "model":
        return _model(origin, value, flat=True)
    if type(value) is dict and (tag_for(origin) == "dataclass" or typing.is_typeddict(origin)):
        hints = typing.get_type_hints(origin)
        fields = {name: _unflatten(hints.get(name), item) for name, item in value.items()}
        return fields if typing.is_typeddict(origin) else _rebuild("dataclass", origin, {"fields": fields})
    if type(value) is dict and len(args) == 2:
        return {key: _unflatten(args[1], item) for key, item in value.items()}
    if type(value) is list and origin is tuple:
        return tuple(map(_unflatten, _item_hints(args, len(value)), value))
    if type(value) is list and tag_for(origin) == "namedtuple":
        hints = typing.get_type_hints(origin)
        pairs = zip(origin._fields, value, strict=True)  # type: ignore[attr-defined]
        fields = {name: _unflatten(hints.get(name), item) for name, item in pairs}
        return _rebuild("namedtuple", origin, {"fields": fields})
    if type(value) in (list, deque) and len(args) == 1:
        return type(value)(_unflatten(args[0], item) for item in value)
    return value


def _item_hints(args: tuple[Any, ...], length: int) -> tuple[Any, ...]:
    """An annotation for each item of a tuple, from those of `tuple[A, B]` or `tuple[A, ...]`."""
    if len(args) == length and ... not in args:
        return args
    return (args[0] if args else Any,) * length


def _fits(annotation: Any, value: Any) -> bool:
    """Whether a flat dict or list could have been of this member of a union."""
    origin = typing.get_origin(annotation) or annotation
    if origin is typing.Annotated:
        return _fits(typing.get_args(annotation)[0], value)
    if not isinstance(origin, type):
        return False
    if type(value) is dict and issubclass(origin, BaseModel):
        return _fits_model(origin, value)
    if type(value) is dict:
        return issubclass(origin, Mapping) or dataclasses.is_dataclass(origin)
    return type(value) is list and (issubclass(origin, tuple) or issubclass(list, origin))


def _fits_model(cls: type[BaseModel], value: dict[str, Any]) -> bool:
    """Whether a dict has just the fields of a model, with the right value in each that is a `Literal`."""
    declared = cls.model_fields
    if declared.keys() != value.keys() - cls.model_computed_fields.keys():
        return False
    return all(
        value[name] in typing.get_args(field.annotation)
        for name, field in declared.items()
        if typing.get_origin(field.annotation) is typing.Literal
    )
