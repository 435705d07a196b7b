"""What the parts of the codec share: its faults, and the records that say how a type is stored."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from pydantic import BaseModel


class Serializer(Protocol):
    """A user's own way to turn values into bytes. Every LangGraph serializer is one."""

    def dumps_typed(self, value: Any, /) -> tuple[str, bytes]:
        """The name of a format, and the value in that format."""

    def loads_typed(self, data: tuple[str, bytes], /) -> Any:
        """The value that `dumps_typed` gave this for."""


class CodecFault(Exception):
    """A value cannot be encoded or decoded. `Codec` turns this into an error that names the value's path.

    Attributes:
        cause: Finishes a sentence that starts with the path, without the full stop.
        fix: The way out, in whole sentences.
        steps: The path, innermost step first: each container adds its own as the fault passes through.
    """

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix
        self.steps: list[str | int] = []

    def at(self, step: str | int) -> CodecFault:
        """This fault, with one more step of its path."""
        self.steps.append(step)
        return self


class MissingFault(CodecFault):
    """The value is sound, but this program lacks what it takes to rebuild it."""


class UnknownClassFault(MissingFault):
    """This program has not loaded the value's class."""


class PastLimitFault(CodecFault):
    """The value is larger than a limit allows."""


RESTORE = "Mend the value, or restore its file from git."
"""The fix for a stored value that is malformed."""


class TagCodec(NamedTuple):
    """How exactly one class is stored, as `{"$type": tag, **parts}`."""

    tag: str
    cls: type
    parts: Callable[[Any], dict[str, Any]]
    """Takes a value apart, into Python values that are then encoded in turn."""
    build: Callable[..., Any]
    """Takes the parts back, as keyword arguments."""


_MADE_UP_ID = "lc_1d1e55ed-0000-"


def made_up_id() -> str:
    """An id for a stored message that has none. It looks like LangChain's own, but can be told by its start."""
    return _MADE_UP_ID + str(uuid.uuid4()).split("-", 2)[2]


def is_made_up(message_id: Any) -> bool:
    return type(message_id) is str and message_id.startswith(_MADE_UP_ID)


def _default_of(info: Any) -> Any:
    # pydantic would first work out the factory's signature, which for all messages takes milliseconds.
    return info.default_factory() if info.default_factory else info.default


class MessageKind:
    """How one class of chat messages is stored: under a short tag, without the fields that have their defaults."""

    def __init__(self, tag: str, cls: type[BaseModel]) -> None:
        self.tag = tag
        self.cls = cls
        fields = cls.model_fields
        self.required = frozenset(name for name, info in fields.items() if info.is_required())
        self.defaults = {name: None if name in self.required else _default_of(info) for name, info in fields.items()}
        # Each message needs its own empty lists and dicts, and its own id where LangChain gives it one.
        self.factories: list[tuple[str, Callable[[], Any]]] = [
            (name, type(value)) for name, value in self.defaults.items() if type(value) in (list, dict)
        ]
        if self.defaults["id"] is not None:
            self.factories.append(("id", made_up_id))


@dataclass(frozen=True, kw_only=True)
class Extension:
    """What the codec must know to store one framework's values."""

    messages: Sequence[MessageKind] = ()
    tags: Sequence[TagCodec] = ()
    stock_classes: Sequence[type] = ()
    """Classes that are stored by name as a user's are, but are always found and always allowed."""
    refusals: Mapping[type, tuple[str, str]] = field(default_factory=dict)
    """Classes that must not be stored, each with the cause and the fix."""
    opaque_checks: Sequence[Callable[[Serializer, str], None]] = ()
    """Each is given a serializer and a stored format, and raises a `CodecFault` if the one must not read the other."""


def name_of(cls: type) -> str:
    """A class's name as `module:qualified.name`."""
    return f"{cls.__module__}:{cls.__qualname__}"


# The slots' own setters: a long chat builds thousands of messages at each turn.
_set_fields, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[name].__set__
    for name in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)


def build_model(cls: type[Any], fields: dict[str, Any], given: set[str], extra: dict[str, Any] | None) -> Any:
    """A pydantic model with exactly these fields, of which `given` count as set. No validator runs."""
    model = object.__new__(cls)
    _set_fields(model, fields)
    _set_given(model, given)
    _set_extra(model, extra)
    _set_private(model, None)
    return model
