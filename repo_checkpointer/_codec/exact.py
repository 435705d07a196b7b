"""Making an instance with exactly a stored state. None of its class's code runs, but for the factories of defaults."""

from __future__ import annotations

import types
from collections.abc import Collection
from typing import Any, NamedTuple

from pydantic import BaseModel

from .._core.json import ABSENT
from .base import MissingFault, build_model, name_of
from .objects import private_default
from .shapes import REQUIRED, Shape

_set = object.__setattr__


class StoredState(NamedTuple):
    """What was stored of an instance. The names are those of the tag's keys."""

    fields: dict[str, Any]
    unset: Collection[str]
    private: dict[str, Any]
    attributes: dict[str, Any]


def build_exactly(shape: Shape, state: StoredState) -> Any:
    """An instance with this state, and with defaults for the fields that it lacks."""
    cls = shape.cls
    if shape.extra == "forbid":
        check_no_extras(shape, state.fields)
    extra = {}
    if shape.extra == "allow":
        extra = {name: value for name, value in state.fields.items() if name not in shape.fields}
    fields = _with_defaults(shape, state.fields)
    if shape.kind == "namedtuple":
        return set_attributes(tuple.__new__(cls, fields.values()), state.attributes)
    if issubclass(cls, BaseException):
        return set_attributes(cls.__new__(cls, *fields.values()), fields | state.attributes)
    if shape.kind != "model":
        return set_attributes(object.__new__(cls), fields | extra | state.attributes)

    given = (state.fields.keys() & fields.keys()).union(extra).difference(state.unset)
    private = _with_private_defaults(cls, state.private)
    if issubclass(cls, BaseModel):
        model = build_model(cls, fields, given, extra if shape.extra == "allow" else None)
        _set(model, "__pydantic_private__", private if cls.__private_attributes__ else None)
        if cls.__pydantic_root_model__:
            # It has no slots for its extras and its private attributes, so they went in among its fields.
            _set(model, "__dict__", {name: item for name, item in fields.items() if item is not None or name == "root"})
    else:
        model = object.__new__(cls)
        _set(model, "__dict__", fields | extra)
        _set(model, "__fields_set__", given)
        set_private(model, private)
    vars(model).update(state.attributes)
    return model


def check_no_extras(shape: Shape, fields: dict[str, Any]) -> None:
    """Raise a `MissingFault` for a stored field that the class does not declare."""
    unknown = fields.keys() - shape.fields.keys()
    if unknown:
        cause = f"has a field {min(unknown)!r} that {name_of(shape.cls)} lacks"
        raise MissingFault(cause, "Put the field back, or migrate the value.")


def set_attributes(instance: Any, attributes: dict[str, Any]) -> Any:
    """Set attributes past any `__setattr__` or property, which a frozen class would refuse and a file must not run."""
    cls = type(instance)
    for name, value in attributes.items():
        slot = getattr(cls, name, None)
        if isinstance(slot, types.MemberDescriptorType):
            slot.__set__(instance, value)
        else:
            vars(instance)[name] = value
    return instance


def set_private(model: Any, private: dict[str, Any]) -> None:
    """Set those private attributes that a model of pydantic 2 or 1 declares."""
    for name in type(model).__private_attributes__.keys() & private.keys():
        if isinstance(model, BaseModel):
            assert model.__pydantic_private__ is not None
            model.__pydantic_private__[name] = private[name]
        else:
            _set(model, name, private[name])


def _with_defaults(shape: Shape, stored: dict[str, Any]) -> dict[str, Any]:
    """The declared fields in the class's order, with defaults for those added since."""
    fields = {}
    for name, field in shape.fields.items():
        value = stored[name] if name in stored else field.default(stored)
        if value is REQUIRED:
            cause = f"lacks the field {name!r} of {name_of(shape.cls)}"
            raise MissingFault(cause, "Give it a default, or migrate the value.")
        if value is not ABSENT:
            fields[name] = value
    return fields


def _with_private_defaults(cls: Any, stored: dict[str, Any]) -> dict[str, Any]:
    private = dict(stored)
    for name in cls.__private_attributes__.keys() - stored.keys():
        value = private_default(cls, name)
        if value is not ABSENT:
            private[name] = value
    return private
