"""A saver's `state_schema=`: checking a root graph's state against it, and the copy of it that the store keeps."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

from pydantic import BaseModel, PydanticUserError, ValidationError

from .._core.errors import UsageError
from .._core.json import Json, Path, brief, walk
from .._core.schema import Schema, SchemaFault
from .._core.secrets import Scanner
from .._core.tags import plain

SchemaSource: TypeAlias = Mapping[str, Any] | str | os.PathLike[str] | type[BaseModel]

# Keywords of JSON Schema, by what they hold.
_SAMPLES = ("default", "examples")
_ANNOTATIONS = (*_SAMPLES, "title", "description", "$comment")
_LITERALS = ("const", "enum")
_BY_NAME = (
    "properties",
    "patternProperties",
    "$defs",
    "definitions",
    "dependentSchemas",
    "dependentRequired",
    "dependencies",
)


class StateSchema:
    """The user's rules for a graph's state, given as a JSON Schema or as a pydantic model.

    Attributes:
        kept: The JSON Schema for the store to keep, by which an edit is checked without the program. It is `None` if
            a model has none, or if it would put a secret in git.
    """

    def __init__(self, source: SchemaSource, scanner: Scanner) -> None:
        self._rules: Schema | type[BaseModel]
        if isinstance(source, Mapping | str | os.PathLike):
            self._rules = Schema.load(source)
            self.kept = _fit_for_git(self._rules, scanner, keep_samples=True)
        elif isinstance(source, type) and issubclass(source, BaseModel):
            self._rules = source
            schema = _schema_of(source)
            # A model's defaults are computed by the program, so they could be secrets of no known shape.
            self.kept = _fit_for_git(schema, scanner, keep_samples=False) if schema else None
        else:
            raise UsageError(
                f"state_schema= takes a JSON Schema, as a dict or a path, or a pydantic model, and not {source!r}.",
                where="state_schema=",
                fix="Pass one of those, or leave it out.",
            )

    def faults(
        self, values: dict[str, Json], decode: Callable[[str, Json], Any], *, done: bool, unseen: Collection[str]
    ) -> list[SchemaFault]:
        """The ways in which a state breaks the rules.

        Args:
            values: The encoded value of each channel.
            decode: Makes a Python value from a channel's name and its encoded value, for a model to check.
            done: Whether the run has ended. Until then, a required channel may be missing.
            unseen: Channels whose values are not at hand, which may always be missing.
        """
        if isinstance(self._rules, Schema):
            faults = self._rules.state_faults(values)
        else:
            faults = _model_faults(self._rules, values, decode)
        return [fault for fault in faults if not _is_excused(fault, done, unseen)]


def _is_excused(fault: SchemaFault, done: bool, unseen: Collection[str]) -> bool:
    is_missing_channel = fault.keyword == "required" and len(fault.path) == 1
    return is_missing_channel and (not done or fault.path[0] in unseen)


# The copy for the store.


def _schema_of(model: type[BaseModel]) -> Schema | None:
    """A model's JSON Schema, or `None` if it holds types that JSON Schema cannot describe."""
    try:
        return Schema(model.model_json_schema(by_alias=False))
    except (PydanticUserError, UsageError):
        return None


def _fit_for_git(schema: Schema, scanner: Scanner, *, keep_samples: bool) -> Schema | None:
    """A schema without the annotations that hold a secret, or `None` if a rule itself holds one."""
    document = _stripped(schema.document, scanner, keep_samples)
    if _has_secret(document, scanner):
        return None
    return schema if document == schema.document else Schema(document)


def _stripped(part: Json, scanner: Scanner, keep_samples: bool) -> Json:
    """A part of a schema, less the annotations that hold a secret. Without `keep_samples`, all samples go too."""
    if type(part) is list:
        return [_stripped(item, scanner, keep_samples) for item in part]
    if type(part) is not dict:
        return part
    kept = {}
    for keyword, value in part.items():
        if keyword in _BY_NAME and type(value) is dict:
            # These keys are the user's names, so a field called "default" is no annotation.
            kept[keyword] = {name: _stripped(inner, scanner, keep_samples) for name, inner in value.items()}
        elif keyword in _LITERALS:
            kept[keyword] = value
        elif keyword not in _ANNOTATIONS:
            kept[keyword] = _stripped(value, scanner, keep_samples)
        elif (keep_samples or keyword not in _SAMPLES) and not _has_secret(value, scanner):
            kept[keyword] = value
    return kept


def _has_secret(json: Json, scanner: Scanner) -> bool:
    """Whether any string or key in a value holds a secret."""
    for item in walk(json):
        texts = item.keys() if type(item) is dict else [item]
        if any(type(text) is str and scanner.find(text) for text in texts):
            return True
    return False


# Checking with a model.


def _model_faults(
    model: type[BaseModel], values: dict[str, Json], decode: Callable[[str, Json], Any]
) -> list[SchemaFault]:
    try:
        # On copies, so that a validator cannot change the running graph's state.
        model.model_validate({channel: decode(channel, json) for channel, json in values.items()}, by_name=True)
    except ValidationError as error:
        return [_as_fault(detail, model.__name__, values) for detail in error.errors()]
    return []


def _as_fault(detail: Mapping[str, Any], model_name: str, values: dict[str, Json]) -> SchemaFault:
    """One of pydantic's errors, worded as a JSON Schema's would be."""
    if detail["type"] == "missing":
        return SchemaFault(detail["loc"], f"is missing, but {model_name} requires it", "required")
    path, value = _follow(detail["loc"], plain(values))
    return SchemaFault(path, f"is {brief(value)}, which {model_name} refuses: {detail['msg']}", detail["type"])


def _follow(location: Path, value: Json) -> tuple[Path, Json]:
    """The path that pydantic's location means, and the value there. The location also names the members of unions."""
    path = []
    for step in location:
        is_key = type(value) is dict and step in value
        is_index = type(value) is list and step in range(len(value))
        if is_key or is_index:
            value = value[step]
            path.append(step)
    return tuple(path), value
