"""What a user's class declares: its fields, their types and defaults, and the code that it runs on them.

A class may change between a save and a read. So a stored instance has `"rules"`, a few short digests: one of the
class's declarations, and one for each validator. While they match, the stored state is all that counts.
"""

from __future__ import annotations

import dataclasses
import inspect
import re
import types
import typing
from collections import deque
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import pydantic
from pydantic import BaseModel

from .._core.json import ABSENT, digest

REQUIRED = object()
"""The default of a field that has none. With `ABSENT` instead, the field may stay unset."""

_CLASSES_KEPT = 1024
_DIGEST_LENGTH = 6
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_VALIDATORS = (pydantic.AfterValidator, pydantic.BeforeValidator, pydantic.PlainValidator, pydantic.WrapValidator)
_TEXT_SETTINGS = ("strip_whitespace", "to_lower", "to_upper")
_HOOKS = {"model": ("__init__", "model_post_init"), "dataclass": ("__post_init__",), "object": ("__init__",)}
_FRAMEWORKS = ("builtins", "pydantic", "langchain_core", "langgraph", "repo_checkpointer")


class DeclaredField(NamedTuple):
    """One field of a class."""

    annotation: Any
    default: Callable[[dict[str, Any]], Any]
    """Takes the other fields, from which a default may be made."""
    argument: str | None
    """What the constructor calls it, or `None` if that does not take it."""
    aliases: tuple[str, ...] = ()
    validators: tuple[str, ...] = ()
    """A digest of the name of each."""


class Shape(NamedTuple):
    """What one class declares. `kind` is the tag that its instances are stored under."""

    cls: Any
    kind: str
    fields: dict[str, DeclaredField]
    extra: str
    """What becomes of a field that it does not declare: "allow", "ignore" or "forbid"."""
    validates: bool
    """Whether its constructor enforces the annotations, as pydantic's do."""
    has_hooks: bool
    """Whether its constructor runs code of the user's, beside validators."""
    whole_validators: tuple[str, ...]
    rules: str | None
    """`None` if the constructor does nothing but set the fields."""


def shape_of(cls: Any, kind: str) -> Shape:
    """The shape of a model, a dataclass, a named tuple or a plain object."""
    names = getattr(cls, "__dataclass_fields__" if kind == "dataclass" else "__pydantic_fields__", ())
    return _shape(cls, kind, tuple(names))


@lru_cache(_CLASSES_KEPT)
def _shape(cls: Any, kind: str, _names: tuple[str, ...]) -> Shape:
    """Work out a shape. The fields' names are in the cache's key, since a program may change a class in place."""
    extra = "allow" if kind == "object" else "forbid"
    whole: list[str] = []
    validates = kind == "model" or pydantic.dataclasses.is_pydantic_dataclass(cls)
    if hasattr(cls, "__pydantic_decorators__") and validates:
        fields = _pydantic_fields(cls)
        config = cls.model_config if kind == "model" else cls.__pydantic_config__
        extra = config.get("extra") or "ignore"
        whole = [*cls.__pydantic_decorators__.model_validators, *cls.__pydantic_decorators__.root_validators]
        whole += [setting for setting in _TEXT_SETTINGS if config.get(f"str_{setting}")]
    elif kind == "model":
        fields = {name: _v1_field(field) for name, field in cls.__fields__.items()}
        extra = cls.__config__.extra.value
        whole = [_name(each) for each in cls.__pre_root_validators__]
        whole += [_name(each) for _, each in cls.__post_root_validators__]
    else:
        fields = _plain_fields(cls, kind)

    hooks = _hooks(cls, kind)
    whole_validators = tuple(_digest("", name) for name in whole)
    rules = None
    if validates or hooks:
        # The names that a hook uses show an attribute that it has begun to set.
        declared = [(name, field.annotation) for name, field in fields.items()], [hook.co_names for hook in hooks]
        validators = [validator for field in fields.values() for validator in field.validators]
        rules = " ".join([_digest(declared, extra), *validators, *whole_validators])
    return Shape(cls, kind, fields, extra, validates, bool(hooks), whole_validators, rules)


@lru_cache(_CLASSES_KEPT)
def imports_text(cls: Any) -> bool:
    """Whether a class, or a model inside it, has a field for which pydantic imports what a text names."""
    if hasattr(cls, "__pydantic_core_schema__"):
        # A schema that pydantic has put off building shows nothing until its keys are asked for.
        return "<function import_string " in repr(dict(cls.__pydantic_core_schema__))
    # Pydantic 1 has no schema, but a tree of fields.
    seen = set()
    waiting = list(getattr(cls, "__fields__", {}).values())
    while waiting:
        field = waiting.pop()
        if field not in seen:
            seen.add(field)
            waiting += [*(field.sub_fields or ()), *getattr(field.type_, "__fields__", {}).values()]
    return any(getattr(field.type_, "__name__", "") == "PyObject" for field in seen)


def _digest(*parts: Any) -> str:
    return digest(_ADDRESS.sub("", ascii(parts)).encode(), _DIGEST_LENGTH)


def _name(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _hooks(cls: type, kind: str) -> list[types.CodeType]:
    """The user's own code that runs when the class is called."""
    found = (vars(base).get(name) for base in cls.__mro__ for name in _HOOKS.get(kind, ()))
    functions = [inspect.unwrap(function) for function in found if function]
    return [
        function.__code__
        for function in functions
        if inspect.isfunction(function) and str(function.__module__).partition(".")[0] not in _FRAMEWORKS
    ]


def _pydantic_fields(cls: Any) -> dict[str, DeclaredField]:
    decorators = cls.__pydantic_decorators__
    methods = decorators.field_validators | decorators.validators
    fields = {}
    for name, field in cls.__pydantic_fields__.items():
        validators = [method for method, each in methods.items() if {name, "*"} & set(each.info.fields)]
        validators += [_name(each.func) for each in field.metadata if isinstance(each, _VALIDATORS)]
        validators += [setting for each in field.metadata for setting in _TEXT_SETTINGS if getattr(each, setting, None)]
        choices = getattr(field.validation_alias, "choices", [field.validation_alias])
        aliases = tuple(alias for alias in choices if type(alias) is str)
        argument = None if field.init is False and not issubclass(cls, BaseModel) else (*aliases, name)[0]
        if not field.init_var:
            default = partial(_pydantic_default, field, is_argument=argument is not None)
            digests = tuple(_digest(name, validator) for validator in validators)
            fields[name] = DeclaredField(field.annotation, default, argument, aliases, digests)
    return fields


def _pydantic_default(field: Any, others: dict[str, Any], *, is_argument: bool) -> Any:
    if field.is_required():
        return REQUIRED if is_argument else ABSENT
    return field.get_default(call_default_factory=True, validated_data=others)


def _v1_field(field: Any) -> DeclaredField:
    def default(_: dict[str, Any]) -> Any:
        return REQUIRED if field.required else field.get_default()

    digests = tuple(_digest(field.name, validator) for validator in field.class_validators)
    return DeclaredField(field.annotation, default, field.alias, (field.alias,), digests)


def _plain_fields(cls: Any, kind: str) -> dict[str, DeclaredField]:
    if kind == "namedtuple":
        defaults = getattr(cls, "_field_defaults", {})
        return {name: DeclaredField(Any, partial(_lookup, defaults, name), name) for name in cls._fields}
    if kind != "dataclass":
        return {}
    hints = _hints(cls)
    return {
        field.name: DeclaredField(
            hints.get(field.name, Any), partial(_dataclass_default, field), field.name if field.init else None
        )
        for field in dataclasses.fields(cls)
    }


def _lookup(defaults: dict[str, Any], name: str, _: dict[str, Any]) -> Any:
    return defaults.get(name, REQUIRED)


def _dataclass_default(field: dataclasses.Field[Any], _: dict[str, Any]) -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    if field.default is not dataclasses.MISSING:
        return field.default
    return REQUIRED if field.init else ABSENT


@lru_cache(_CLASSES_KEPT)
def _hints(cls: type) -> dict[str, Any]:
    try:
        return typing.get_type_hints(cls)
    except (AttributeError, NameError, SyntaxError, TypeError):
        # Some annotation is only for a type checker. Those that are still text allow any value.
        return inspect.get_annotations(cls)


def fits(annotation: Any, value: Any) -> bool:
    """Whether a value has the type that an annotation names. No validator runs, and an unknown form allows any."""
    origin = typing.get_origin(annotation) or annotation
    args = typing.get_args(annotation)
    if origin is typing.Annotated:
        return fits(args[0], value)
    if origin in (typing.Union, types.UnionType):
        return any(fits(arg, value) for arg in args)
    if origin is typing.Literal:
        return any(type(arg) is type(value) and arg == value for arg in args)
    if hasattr(origin, "__supertype__"):
        return fits(origin.__supertype__, value)
    if origin is Any or not isinstance(origin, type) or getattr(origin, "_is_protocol", False):
        return True
    if hasattr(origin, "__required_keys__"):
        hints = _hints(origin)
        return isinstance(value, dict) and all(fits(hints.get(key, Any), item) for key, item in value.items())
    if origin.__module__ == "pydantic.v1.types":
        # Such as `ConstrainedInt`, whose values are plain.
        return isinstance(value, next(base for base in origin.__mro__ if base.__module__ == "builtins"))
    # `Page[int]` is a class of its own, which pydantic takes a plain `Page` for.
    generic = getattr(origin, "__pydantic_generic_metadata__", {}).get("origin")
    if not isinstance(value, generic or origin):
        return False
    if isinstance(value, Mapping) and len(args) == 2:
        return all(fits(args[0], key) and fits(args[1], item) for key, item in value.items())
    if isinstance(value, tuple) and origin is tuple and args and ... not in args:
        return len(args) == len(value) and all(map(fits, args, value))
    if isinstance(value, list | tuple | set | frozenset | deque) and args:
        return all(fits(args[0], item) for item in value)
    return True
