"""The kinds of users' classes that can be stored, and how an instance of each is taken apart."""

from __future__ import annotations

import dataclasses
import enum
import logging
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property, lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import AnyUrl, BaseModel
from pydantic_core import PydanticUndefined

from .._core.json import ABSENT
from .base import CodecFault, name_of
from .shapes import shape_of

_logger = logging.getLogger("repo_checkpointer")

_CLOCK = ("hour", "minute", "second", "microsecond", "tzinfo")
# The arguments that make each type of time.
_TIMES: dict[Any, tuple[str, ...]] = {
    datetime: ("year", "month", "day", *_CLOCK),
    date: ("year", "month", "day"),
    time: _CLOCK,
    timedelta: ("days", "seconds", "microseconds"),
}
_MUTABLE = (OrderedDict, dict, list, set, deque)
# A subclass of one of these is stored as a value of the first that fits.
_BASES: tuple[Any, ...] = (*_MUTABLE, tuple, frozenset, int, float, bytes, Decimal, *_TIMES)
TEXT_BASES = (AnyUrl, PurePath, UUID, ZoneInfo, IPv4Address, IPv4Network, IPv6Address, IPv6Network)
"""A subclass of one of these is stored as its `str()`."""
RECORD_TAGS = ("model", "dataclass", "namedtuple", "object")
"""The kinds of classes that are stored as their `fields`."""
# What the official serializer takes as a sign that an object is plain data, in its order.
_DUMP_METHODS = ("model_dump", "dict", "_asdict")
_DATA_METHODS = (*_DUMP_METHODS, "get_secret_value")
_ADDED = "repo_checkpointer.added"


def tag_for(cls: type) -> str | None:
    """Which kind of class this is, or `None` if it is not data. A file cannot have it rebuilt as another kind."""
    if issubclass(cls, enum.Enum):
        return "enum"
    if issubclass(cls, BaseModel) or _is_v1_model(cls):
        return "model"
    if dataclasses.is_dataclass(cls):
        return "dataclass"
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return "namedtuple"
    if issubclass(cls, _BASES + TEXT_BASES):
        return "subclass"
    if any(callable(getattr(cls, method, None)) for method in _DATA_METHODS):
        return "object"
    if any(name_of(base) == "langgraph.types:Send" for base in cls.__mro__):
        return "object"
    return None


def _is_v1_model(cls: type) -> bool:
    v1 = sys.modules.get("pydantic.v1")
    return v1 is not None and issubclass(cls, v1.BaseModel)


def parts_of(tag: str, value: Any, can_encode: Callable[[Any], bool]) -> dict[str, Any]:
    """What to store of an instance, beside its tag and its class."""
    if tag == "enum":
        return {"value": value.value}
    if tag == "namedtuple":
        return {"fields": dict(zip(value._fields, value, strict=True))}
    if tag == "model":
        return _model_parts(value, can_encode)
    if tag == "subclass":
        return _subclass_parts(value)
    if tag == "dataclass":
        return _dataclass_parts(value)
    return {"fields": _attributes(value)}


def declared_parts(
    tag: str, value: Any, parts: dict[str, Any], can_encode: Callable[[Any], bool]
) -> dict[str, Any] | None:
    """What to store if some of an instance's `parts` cannot be, or `None` if its class offers no way.

    A field is then stored as the class's serializer gives it, and listed in `dumped`. What the class is not given is
    left out, and listed in `setup`. Whether the class can make them again is for the caller to try.
    """
    if tag == "enum":
        return None
    kept = dict(parts)
    setup = []
    for group in ("private", "attributes"):
        if group in kept:
            setup += [name for name, item in parts[group].items() if not can_encode(item)]
            kept[group] = {name: item for name, item in parts[group].items() if name not in setup}
    fields = parts.get("fields", {})
    lost = [name for name, item in fields.items() if not can_encode(item)]
    kept_fields = {name: item for name, item in fields.items() if name not in lost}
    dump = next(filter(callable, (getattr(value, method, None) for method in _DUMP_METHODS)), None)
    if not lost:
        return kept | {"setup": setup} if setup else None
    if tag == "dataclass" and not any(field.init for field in dataclasses.fields(value) if field.name in lost):
        return kept | {"fields": kept_fields, "setup": setup + lost}
    if dump is None or tag == "namedtuple":
        return kept | {"fields": kept_fields, "setup": lost} if tag == "object" else None

    dumped = dump(by_alias=False) if isinstance(value, BaseModel) and _is_pydantics(dump) else dump()
    if getattr(value, "__pydantic_root_model__", False):
        dumped = {"root": dumped}
    if type(dumped) is not dict:
        return None
    if tag == "model" and _is_pydantics(dump) and not _has_model_serializer(value):
        # An excluded field is not in the dump.
        setup += [name for name in lost if name not in dumped]
        names = [name for name in lost if name in dumped]
        fields = {name: dumped[name] if name in lost else item for name, item in fields.items() if name not in setup}
        return kept | {"fields": fields} | _not_empty(dumped=names, setup=setup)
    if tag == "object":
        kept["attributes"] = {name: item for name, item in kept_fields.items() if name not in dumped}
    return kept | {"fields": dumped, "dumped": True, "setup": setup + lost}


def _is_pydantics(method: Any) -> bool:
    return str(method.__module__).startswith("pydantic.")


def _has_model_serializer(model: Any) -> bool:
    return isinstance(model, BaseModel) and bool(type(model).__pydantic_decorators__.model_serializers)


def tuple_attributes(value: Any) -> dict[str, Any]:
    """The part that holds the attributes of a named tuple's subclass, which a call's hash has never had."""
    return _not_empty(attributes=_attributes(value)) if hasattr(value, "__dict__") else {}


def _not_empty(**parts: Any) -> dict[str, Any]:
    return {name: part for name, part in parts.items() if part}


def _attributes(value: Any) -> dict[str, Any]:
    """The state that an instance has in its slots and its `__dict__`."""
    cls = type(value)
    slots = {
        name: getattr(value, name)
        for base in reversed(cls.__mro__)
        if base not in _TIMES
        for name, slot in vars(base).items()
        if isinstance(slot, types.MemberDescriptorType) and hasattr(value, name)
    }
    found = slots | getattr(value, "__dict__", {})
    return {name: item for name, item in found.items() if _is_state(cls, name)}


def _is_state(cls: type, name: str) -> bool:
    """Whether to store an attribute: not one of Python's own, nor one that a `cached_property` works out again."""
    return not name.startswith("__") and not isinstance(getattr(cls, name, None), cached_property)


def added_field(container: type | None = None) -> Any:
    """A field that one of our own dataclasses got after its release. While it is `None` or empty it is not stored.

    So such an object is stored as it was, and a call that has it as an argument keeps its hash.
    """
    if container:
        return dataclasses.field(default_factory=container, metadata={_ADDED: container})
    return dataclasses.field(default=None, metadata={_ADDED: type(None)})


def _dataclass_parts(value: Any) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(value)]
    attributes = {name: item for name, item in _attributes(value).items() if name not in names}
    fields = {name: getattr(value, name) for name in names if hasattr(value, name)}
    for field in dataclasses.fields(value):
        if type(fields.get(field.name)) is field.metadata.get(_ADDED) and not fields.get(field.name):
            fields.pop(field.name, None)
    return {"fields": fields} | _not_empty(attributes=attributes)


def _model_parts(value: Any, can_encode: Callable[[Any], bool]) -> dict[str, Any]:
    """A pydantic model's fields, which of them were never set, and whatever else it holds."""
    cls: Any = type(value)
    held = vars(value).copy()
    if isinstance(value, BaseModel):
        declared = cls.__pydantic_fields__
        given = value.model_fields_set
        fields = {name: item for name, item in held.items() if name in declared} | (value.__pydantic_extra__ or {})
        private = value.__pydantic_private__ or {}
        excluded = [name for name, field in declared.items() if field.exclude and not field.is_required()]
    else:
        declared = cls.__fields__
        given = value.__fields_set__
        fields = {name: item for name, item in held.items() if name in declared or cls.__config__.extra == "allow"}
        private = {name: getattr(value, name) for name in cls.__private_attributes__ if hasattr(value, name)}
        excluded = [name for name, field in declared.items() if field.field_info.exclude is True and not field.required]
    attributes = {name: item for name, item in held.items() if name not in fields and _is_state(cls, name)}

    # An excluded field or a private attribute often holds a client or a lock. One with a default starts from that.
    for name in excluded:
        if name in fields and not can_encode(fields[name]):
            del fields[name]
            if not declared[name].default_factory:
                _warn_of_default(cls, name)
    private = dict(private)
    for name, item in list(private.items()):
        if not can_encode(item) and private_default(cls, name) is not ABSENT:
            del private[name]
            if not cls.__private_attributes__[name].default_factory:
                _warn_of_default(cls, name)

    unset = [name for name in fields if name not in given]
    return {"fields": fields} | _not_empty(unset=unset, private=private, attributes=attributes)


@lru_cache
def _warn_of_default(cls: Any, name: str) -> None:
    """Say once that a part gives way to a fixed default, unless the class has code that may set it up."""
    shape = shape_of(cls, "model")
    if not (shape.has_hooks or shape.whole_validators):
        _logger.warning("The %r of a %s cannot be stored, and will come back as its default.", name, name_of(cls))


def private_default(cls: Any, name: str) -> Any:
    """The default of a model's private attribute, or `ABSENT`."""
    attribute = cls.__private_attributes__.get(name)
    if attribute is None:
        return ABSENT
    if attribute.default_factory:
        return attribute.default_factory()
    # The second is pydantic 1's mark, which is not imported for this.
    is_undefined = attribute.default is PydanticUndefined or type(attribute.default).__name__ == "UndefinedType"
    return ABSENT if is_undefined else attribute.get_default()


def _subclass_parts(value: Any) -> dict[str, Any]:
    """An instance of a subclass of a built-in type, as a value of that type and its attributes."""
    cls = type(value)
    if isinstance(value, TEXT_BASES):
        return {"value": str(value)}
    if getattr(value, "default_factory", None):
        raise CodecFault(f"is a {cls.__name__}, whose settings cannot be stored", "Store the plain collection.")
    base = base_of(cls)
    if base is deque:
        plain = deque(value, value.maxlen)
    else:
        plain = _new_time(base, base, value) if base in _TIMES else base(value)
    attributes = value.__reduce__()[1][1] if is_struct(cls) else _attributes(value)
    # Some classes made in C cannot be rebuilt, and it is better to learn that now than on reading.
    try:
        new_subclass_instance(cls, base() if base in _MUTABLE else plain, attributes)
    except TypeError:
        raise CodecFault(
            f"is a {name_of(cls)}, which could not be rebuilt", f"Store a plain {base.__name__}."
        ) from None
    return {"value": plain} | _not_empty(attributes=attributes)


def base_of(cls: type) -> Any:
    """The built-in type as which a subclass's instances are stored."""
    return next(base for base in _BASES if issubclass(cls, base))


def is_struct(cls: type) -> bool:
    """Whether a class is like `time.struct_time`: a tuple made in C, with further fields that only have names."""
    return cls.__base__ is tuple and "n_sequence_fields" in vars(cls)


def new_subclass_instance(cls: Any, value: Any, attributes: dict[str, Any]) -> Any:
    """An instance of a subclass, from a value of its base. Only a struct is given its `attributes` here."""
    if issubclass(cls, TEXT_BASES):
        return cls(value)
    base = base_of(cls)
    if not isinstance(value, base):
        raise TypeError(f"expected a {base.__name__}")
    if is_struct(cls):
        return cls(value, attributes)
    if base in _TIMES:
        return _new_time(base, cls, value)
    instance = base.__new__(cls, value)
    if base is deque:
        deque.__init__(instance, value, value.maxlen)
    elif base in _MUTABLE:
        base.__init__(instance, value)
    return instance


def _new_time(base: Any, cls: Any, value: Any) -> Any:
    """A date, a time or a duration as an instance of `cls`."""
    # Through the base's own descriptors, since a subclass may give those names other meanings.
    arguments = [getattr(base, name).__get__(value) for name in _TIMES[base]]
    if base in (datetime, time):
        return base.__new__(cls, *arguments, fold=value.fold)
    return base.__new__(cls, *arguments)
