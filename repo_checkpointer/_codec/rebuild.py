"""Rebuilding instances of a user's classes from their stored parts.

As a rule the stored state is put back exactly, and none of the class's code runs: a validator that turns euros into
cents must not do so twice. The class is called only for what that state cannot give: a part that could not be stored,
or whatever has changed in the class since. Even then, each field that is still sound keeps its stored value.

Of a part that cannot be stored, a field with a declared serializer is read by the validators from what `model_dump()`
gave. An attribute that the class sets up, such as a lock, is set up again. A private or excluded one is too, or else
starts from its default. A model with an `ImportString` field is never called, since that would import.
"""

from __future__ import annotations

import dataclasses
import inspect
import logging
from collections.abc import Callable, Collection
from typing import Any

from pydantic import BaseModel, PydanticUserError, ValidationError

from .._core.json import ABSENT
from .base import MissingFault, name_of
from .exact import StoredState, build_exactly, check_no_extras, set_attributes, set_private
from .objects import RECORD_TAGS, is_struct, new_subclass_instance, tag_for
from .registry import STOCK_CLASSES
from .shapes import Shape, fits, imports_text, shape_of

_logger = logging.getLogger("repo_checkpointer")

_MIGRATE = "Let the class accept what was stored, or migrate the value."
_PLAIN_PARTS = {"fields", "unset", "rules"}
_COLLECTIONS = (list, tuple, set, frozenset)
_REASON_WIDTH = 200


def rebuild(tag: str, cls: Any, parts: dict[str, Any], may_convert: Callable[[], bool] = lambda: True) -> Any:
    """The instance that `objects.parts_of` took apart. Raises `MissingFault` if its class no longer fits."""
    kind = tag_for(cls)
    if tag in RECORD_TAGS and kind in RECORD_TAGS:
        shape = shape_of(cls, kind)
        is_as_stored = parts.get("rules") == shape.rules and parts["fields"].keys() == shape.fields.keys()
        runs_code = shape.has_hooks or shape.whole_validators
        if is_as_stored and tag == kind and parts.keys() <= _PLAIN_PARTS and not runs_code:  # Nearly always.
            return build_exactly(shape, StoredState(parts["fields"], parts.get("unset", ()), {}, {}))
        return _Record(shape, tag, parts).build(may_convert)
    if kind != tag:
        raise MissingFault(f"was stored as a {tag}, which {name_of(cls)} is not", "Migrate the value.")
    if tag == "enum":
        return cls(parts["value"])
    attributes = parts.get("attributes", {})
    if "setup" in parts:
        return _check_set_up(set_attributes(cls(parts["value"]), attributes), parts["setup"])
    instance = new_subclass_instance(cls, parts["value"], attributes)
    return instance if is_struct(cls) else set_attributes(instance, attributes)


class _Record:
    """One stored model, dataclass, named tuple or plain object, beside its class as that is now."""

    def __init__(self, shape: Shape, tag: str, parts: dict[str, Any]) -> None:
        self._shape = shape
        self._is_other_kind = tag != shape.kind
        self._rules: str | None = parts.get("rules")
        self._setup: list[str] = parts.get("setup", [])
        fields = parts["fields"]
        dumped = parts.get("dumped", ())
        self._is_all_dumped = dumped is True
        names = _current_names(shape, fields)
        self._dumped = {names.get(name, name) for name in (fields if dumped is True else dumped)}
        self._state = StoredState(
            fields={names.get(name, name): value for name, value in fields.items()} if names else fields,
            unset=[names.get(name, name) for name in parts.get("unset", ())],
            private=parts.get("private", {}),
            attributes=parts.get("attributes", {}),
        )
        self._unfit: set[str] = set()
        """The fields whose stored value does not have their type."""
        self._unchecked: set[str] = set()
        """The fields whose stored value has not been through one of their validators."""

    def build(self, may_convert: Callable[[], bool]) -> Any:
        shape = self._shape
        if shape.cls in STOCK_CLASSES and not (self._dumped or self._setup):
            return build_exactly(shape, self._state)
        if shape.rules and self._rules != shape.rules:
            self._compare()
            if self._unfit and not self._has_sign_of_change() and not may_convert():
                said = "The stored %r of a %s has another type than is declared, and is kept as it was."
                _logger.warning(said, min(self._unfit), name_of(shape.cls))
                self._unfit.clear()
        elif shape.extra == "ignore" and not self._is_all_dumped:
            # The class is as it was, so a field that it lacks is a slip in an edit.
            check_no_extras(shape, self._state.fields)
        if not self._needs_class():
            return build_exactly(shape, self._state)
        try:
            if shape.validates and imports_text(shape.cls):
                return self._without_importing()
        except PydanticUserError as error:
            return self._without_constructor(error)  # The class waits for a forward reference, and cannot be called.
        try:
            instance = self._call_class()
        except RecursionError:
            raise
        except Exception as error:
            # A validator may refuse its own earlier result, so this need not mean that anything is wrong.
            instance = self._without_constructor(error)
        else:
            instance = self._with_stored_state(instance)
        dropped = self._state.fields.keys() - shape.fields.keys()
        if dropped and shape.extra == "ignore" and not self._is_all_dumped:
            _logger.warning(
                "%s ignores the stored field %r, which it does not declare.", name_of(shape.cls), min(dropped)
            )
        return _check_set_up(instance, self._setup)

    def _compare(self) -> None:
        """Find the fields that a change of the class concerns. Without stored rules, only their types can tell."""
        shape, stored = self._shape, self._state.fields
        known = set((self._rules or "").split())
        knows_validators = self._rules is not None or self._is_other_kind
        # A hook might undo what nodes have changed, and that cannot be told from a validator's work.
        has_new_whole = not known.issuperset(shape.whole_validators) and not shape.has_hooks
        for name in stored.keys() & shape.fields.keys():
            field, value = shape.fields[name], stored[name]
            # With no sign that the class has changed, 0 in a float's place must stay 0, since call keys tell.
            is_excused = self._rules is None and type(value) is int and fits(field.annotation, 0.0)
            if not is_excused and not fits(field.annotation, value):
                self._unfit.add(name)
            is_new = not known.issuperset(field.validators) or (has_new_whole and not field.validators)
            if knows_validators and is_new and name not in self._state.unset:
                self._unchecked.add(name)
        # An unset field has its default, which nothing checks. If that is no longer the default, the new one is due.
        for name in self._unfit.intersection(self._state.unset):
            self._unfit.remove(name)
            if not _alike(shape.fields[name].default(stored), stored[name]):
                del stored[name]

    def _has_sign_of_change(self) -> bool:
        """Whether the class seems to have changed. If not, a wrong type may come from an unvalidated assignment."""
        return self._rules is not None or self._is_other_kind or self._state.fields.keys() != self._shape.fields.keys()

    def _needs_class(self) -> bool:
        shape, state = self._shape, self._state
        if self._dumped or self._setup or self._unfit or self._unchecked or self._is_other_kind:
            return True
        if shape.rules is None:
            return False
        if shape.fields.keys() - state.fields.keys():
            return True
        if shape.extra != "allow" and state.fields.keys() - shape.fields.keys():
            return True
        if self._lacks_private():
            return shape.has_hooks or bool(shape.whole_validators)
        if self._rules is None:
            return shape.kind == "dataclass" and shape.has_hooks  # It had no rules until it got its hook.
        return self._rules != shape.rules

    def _lacks_private(self) -> bool:
        return bool(getattr(self._shape.cls, "__private_attributes__", {}).keys() - self._state.private.keys())

    def _given(self, name: str) -> Any:
        """A stored field as the class gets it. A validator makes a model of a dict, but not of another model."""
        value = self._state.fields[name]
        return _copied(value, flatten=name in self._unfit and self._shape.validates)

    def _call_class(self) -> Any:
        """An instance that the class makes from the stored fields, as it would for the official serializer."""
        shape, cls = self._shape, self._shape.cls
        arguments = {}
        for name in self._state.fields:
            argument = shape.fields[name].argument if name in shape.fields else name
            if argument:
                arguments[argument] = self._given(name)
        if issubclass(cls, BaseModel):
            given = arguments["root"] if cls.__pydantic_root_model__ else arguments
            return cls.model_validate(given, by_alias=True, by_name=True)
        if shape.kind == "object" and not (self._is_all_dumped or self._is_other_kind):
            # These are all its attributes, and not only those that it was given.
            arguments = {name: arguments[name] for name in inspect.signature(cls).parameters if name in arguments}
        return cls(**arguments)

    def _takes(self, name: str, made: Any) -> bool:
        """Whether what the class made of a field counts, and not the stored value."""
        if name in self._dumped or name in self._unchecked:
            return True
        # No value has the type `EmailStr`, say. Such a field was sound if the class makes one of the same type.
        return type(made) is not type(self._state.fields[name]) or fits(self._shape.fields[name].annotation, made)

    def _with_stored_state(self, instance: Any) -> Any:
        """What the class made, with the stored state back in it, but for the fields that were the class's to make."""
        shape, state = self._shape, self._state
        concerned = self._dumped | self._unfit | self._unchecked
        theirs = {name for name in concerned if self._takes(name, getattr(instance, name, ABSENT))}
        kept = {name: value for name, value in state.fields.items() if name not in theirs}
        if shape.kind == "namedtuple":
            own = getattr(instance, "__dict__", {})
            return build_exactly(shape, StoredState(instance._asdict() | kept, (), {}, own | state.attributes))
        if shape.kind == "model" or not self._is_other_kind:
            kept |= state.attributes
        extra = getattr(instance, "__pydantic_extra__", None) or {}
        for name, value in kept.items():
            if name in extra:
                extra[name] = value
                continue
            is_held = name in shape.fields or name in state.attributes or shape.kind == "object"
            # An equal value stays, since what the class has set up may refer to it.
            if is_held and not _alike(getattr(instance, name, ABSENT), value):
                set_attributes(instance, {name: value})
        if shape.kind == "model":
            set_private(instance, state.private)
            given = instance.model_fields_set if isinstance(instance, BaseModel) else instance.__fields_set__
            given.difference_update(state.unset)
        return instance

    def _without_importing(self) -> Any:
        """The stored state, for a class that must not be called: a file could have it import any module."""
        name = name_of(self._shape.cls)
        if self._dumped or self._setup or self._unfit:
            cause = f"needs a call of {name}, which would import what the file names"
            raise MissingFault(cause, "Declare that field as a str, and import it in a node.")
        _logger.warning("%s was read without its constructor, which would import what the file names.", name)
        return build_exactly(self._shape, self._state)

    def _without_constructor(self, error: Exception) -> Any:
        """The stored state, with as much of the class's work as can be had field by field."""
        shape = self._shape
        if self._is_all_dumped:
            raise self._refusal(error) from error
        instance = build_exactly(shape, self._state)
        for name in sorted(self._dumped | self._unfit | self._unchecked):
            try:
                made = self._validated(name, error)
            except Exception as own_error:
                if self._is_unusable(name):
                    raise self._refusal(own_error).at(name) from own_error
                said = "%s refuses the stored value of %r, which is kept as it was: %s"
                _logger.warning(said, name_of(shape.cls), name, _reason(own_error))
            else:
                set_attributes(instance, {name: made} if self._takes(name, made) else {})
        if isinstance(instance, BaseModel) and shape.has_hooks and (self._setup or self._lacks_private()):
            scratch = instance.model_copy(update=_copied(vars(instance)))
            instance.model_post_init(None)
            set_attributes(instance, vars(scratch))
            set_private(instance, self._state.private)
        elif self._setup:
            raise self._refusal(error) from error
        else:
            _logger.warning("%s was read without its constructor, which said: %s", name_of(shape.cls), _reason(error))
        return instance

    def _validated(self, name: str, error: Exception) -> Any:
        """One field after its own validators. Where they cannot be run alone, the constructor's `error` stands."""
        shape, cls = self._shape, self._shape.cls
        if not shape.validates:
            raise error
        if hasattr(cls, "__pydantic_validator__"):
            scratch = build_exactly(shape, self._state)
            cls.__pydantic_validator__.validate_assignment(scratch, name, self._given(name))
            return getattr(scratch, name)
        value, errors = cls.__fields__[name].validate(self._given(name), self._state.fields, loc=name, cls=cls)
        if errors:
            raise error
        return value

    def _is_unusable(self, name: str) -> bool:
        """Whether a refused field is known to have a type that the program does not expect."""
        if name in self._dumped:
            return True
        has_changed = self._rules is not None or self._is_other_kind
        return name in self._unfit and has_changed and self._shape.validates

    def _refusal(self, error: Exception) -> MissingFault:
        return MissingFault(f"is refused by {name_of(self._shape.cls)} as that is now ({_reason(error)})", _MIGRATE)


def _current_names(shape: Shape, stored: dict[str, Any]) -> dict[str, str]:
    """The new name of each stored field that is now only an alias."""
    if stored.keys() <= shape.fields.keys():
        return {}
    return {
        alias: name
        for name, field in shape.fields.items()
        for alias in field.aliases[::-1]
        if name not in stored and alias in stored and alias not in shape.fields
    }


def _check_set_up(instance: Any, names: Collection[str]) -> Any:
    for name in names:
        if getattr(instance, name, None) is None:
            cause = f"had a {name!r} that could not be stored, and {name_of(type(instance))} does not set it up"
            raise MissingFault(cause, "Set it when the class is called, or migrate the value.")
    return instance


def _reason(error: Exception) -> str:
    if isinstance(error, ValidationError):
        # Its own text quotes the value, which may be a secret.
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}".removeprefix(": ")
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:_REASON_WIDTH]


def _copied(value: Any, *, flatten: bool = False) -> Any:
    """A value in collections of its own, which a hook may change. With `flatten`, its records become dicts."""
    if flatten:
        if isinstance(value, BaseModel):
            value = vars(value)["root"] if value.__pydantic_root_model__ else dict(value)
        elif tag_for(type(value)) == "model":
            value = dict(value)
        elif dataclasses.is_dataclass(value):
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if type(value) is dict:
        return {key: _copied(item, flatten=flatten) for key, item in value.items()}
    if type(value) in _COLLECTIONS:
        return type(value)(_copied(item, flatten=flatten and type(value) in (list, tuple)) for item in value)
    return value


def _alike(a: Any, b: Any) -> bool:
    """Whether one value is the other, or a copy that `_copied` could have made."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if type(a) is dict:
        return _alike(list(a.items()), list(b.items()))
    if type(a) in (list, tuple):
        return len(a) == len(b) and all(map(_alike, a, b))
    return type(a) in (set, frozenset, str, int, float) and a == b
