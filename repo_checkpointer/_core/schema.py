"""JSON Schema checks. `jsonschema-rs` alone decides: validators differ on decimals and on patterns."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path as FilePath
from typing import Any, NamedTuple

import jsonschema_rs
from jsonschema_rs import ValidationError

from .errors import PastLimitError, SchemaError, UsageError
from .json import Json, Path, Record, brief, format_path, loads, parse_edited, walk
from .limits import MAX_TOTAL_BYTES
from .shared import expanded
from .tags import plain

_PACKAGE = FilePath(__file__).parent.parent
# A wheel carries the schemas inside the package; a checkout has them beside it.
_SCHEMAS = _PACKAGE / "schemas" if (_PACKAGE / "schemas").is_dir() else _PACKAGE.parent / "schemas"

_WANTED_WIDTH = 120
# What a keyword wants, in words.
_WANTED = {
    "const": "{}",
    "enum": "one of {}",
    "pattern": "text that matches {}",
    "minimum": "at least {}",
    "maximum": "at most {}",
    "exclusiveMinimum": "more than {}",
    "exclusiveMaximum": "less than {}",
}
# Each kind of error has the keyword's value under one of these names.
_WANTED_ATTRIBUTES = ("expected_value", "options", "pattern", "limit", "multiple_of", "schema")
# The validator takes no value that is much deeper than this.
_MAX_DEPTH = 250
_REFERENCES = frozenset({"$ref", "$dynamicRef", "$recursiveRef"})


class SchemaFault(NamedTuple):
    """One way in which a value breaks a schema."""

    path: Path
    cause: str
    keyword: str

    def describe(self, root: Path = ()) -> str:
        """The fault as a sentence without its full stop. `root` is the path of the value that was checked."""
        return f"{format_path((*root, *self.path)) or 'the document'} {self.cause}"


class Schema:
    """A compiled JSON Schema. It never fetches a `$ref` from outside itself.

    `is_shallow` promises that it has no rule for what lies hundreds of levels deep, although it has a `$ref`.
    """

    def __init__(self, document: Record, *, is_shallow: bool = False) -> None:
        self.document = document
        self._is_shallow = is_shallow
        try:
            self._validator = jsonschema_rs.validator_for(document, validate_formats=False, retriever=_refuse_fetch)
        except ValueError as error:
            raise UsageError(
                f"The schema cannot be used: {str(error).splitlines()[0]}.",
                where="The schema",
                fix="It must be a valid JSON Schema whose every $ref points inside itself.",
            ) from None

    @classmethod
    def load(cls, source: Mapping[str, Any] | str | os.PathLike[str]) -> Schema:
        """A user's schema, from a mapping or a file."""
        if isinstance(source, Mapping):
            return cls(dict(source))
        try:
            data = FilePath(source).read_bytes()
        except OSError as error:
            raise UsageError(
                f"Cannot read the schema {source}: {error.strerror}.", where=str(source), fix="Check the path."
            ) from None
        return cls(parse_edited(data, os.fspath(source)))

    def faults(self, value: Json) -> list[SchemaFault]:
        """Every way in which a value breaks the schema."""
        try:
            return [] if self._validator.is_valid(value) else self._faults(value)
        except ValueError:
            return self._deep_faults(value)

    def state_faults(self, values: dict[str, Json]) -> list[SchemaFault]:
        """The same for a graph's stored values, which a user's schema sees without their tags."""
        whole = {}
        for channel, value in values.items():
            try:
                whole[channel] = expanded(value, channel)
            except PastLimitError:
                cause = f"is past the limit of {MAX_TOTAL_BYTES >> 20} MB for a schema, with its repeats written out"
                return [SchemaFault((channel,), cause, "size")]
        return self.faults(plain(whole))

    def check(self, value: Json, where: str, fix: str = "") -> None:
        """Raise a `SchemaError` for the first way in which a value breaks the schema."""
        faults = self.faults(value)
        if faults:
            first = faults[0]
            raise SchemaError(f"{first.describe()}.", first.path, where=where, fix=fix or "Make it fit the schema.")

    def _faults(self, value: Json) -> list[SchemaFault]:
        if self._validator.is_valid(value):
            return []
        faults = [fault for error in self._validator.iter_errors(value) for fault in _explain(error, value)]
        return faults or [SchemaFault((), "does not fit the schema", "")]

    def _deep_faults(self, value: Json) -> list[SchemaFault]:
        """For a value that is too deep for the validator. Only by a reference can a schema reach that far."""
        has_references = any(type(part) is dict and _REFERENCES & part.keys() for part in walk(self.document))
        if has_references and not self._is_shallow:
            return [SchemaFault((), f"is nested past {_MAX_DEPTH} levels, which this schema cannot check", "$ref")]
        try:
            return self._faults(_cut(value, _MAX_DEPTH))
        except ValueError as error:
            return [SchemaFault((), f"is not JSON ({error})", "type")]


def schema_text(name: str) -> bytes:
    """The file of a schema that ships with the package."""
    return (_SCHEMAS / f"{name}.schema.json").read_bytes()


@cache
def builtin_schema(name: str) -> Schema:
    """One of the schemas that ship with the package, compiled once."""
    return Schema(loads(schema_text(name)), is_shallow=True)


def _refuse_fetch(uri: str) -> Json:
    raise ValueError(f"{uri} is outside the schema")


def _cut(value: Json, depth: int) -> Json:
    """A value whose lists and objects are empty from `depth` on."""
    if type(value) is list:
        return [_cut(item, depth - 1) for item in value] if depth else []
    if type(value) is dict:
        return {key: _cut(item, depth - 1) for key, item in value.items()} if depth else {}
    return value


def _explain(error: ValidationError, root: Json) -> Iterator[SchemaFault]:
    """An error of the validator in our words. `root` is the value that was checked."""
    path, found = _locate(error, root)
    keyword = _keyword(error)
    kind: Any = error.kind
    if hasattr(kind, "property"):
        yield SchemaFault((*path, kind.property), "is missing, but the schema requires it", keyword)
    elif keyword in ("additionalProperties", "unevaluatedProperties"):
        # With no `properties` beside it, the keyword names no field, and allows none.
        for name in kind.unexpected if hasattr(kind, "unexpected") else found:
            yield SchemaFault((*path, name), "is not a field that the schema allows", keyword)
    elif keyword in ("anyOf", "oneOf") and all(kind.context):
        yield _explain_choice(error, root)
    else:
        yield SchemaFault(path, f"is {brief(found)}, but the schema wants {_wanted(error)}", keyword)


def _locate(error: ValidationError, root: Json) -> tuple[Path, Json]:
    """The path of the value at fault, and that value. The validator gives a key such as "07" as 7, and omits ""."""

    def places(value: Json, steps: list[str | int], path: Path) -> Iterator[tuple[Path, Json]]:
        if not steps:
            yield path, value
        elif type(value) is list and type(steps[0]) is int and steps[0] < len(value):
            yield from places(value[steps[0]], steps[1:], (*path, steps[0]))
        elif type(value) is dict:
            for key in _spellings(steps[0], value):
                yield from places(value[key], steps[1:], (*path, key))
        if type(value) is dict and "" in value:
            yield from places(value[""], steps, (*path, ""))

    found = list(places(root, error.instance_path, ()))
    return next((place for place in found if place[1] == error.instance), found[0])


def _spellings(step: str | int, record: Record) -> list[str]:
    """The keys of an object that a step of the validator's path may stand for."""
    if str(step) in record:
        return [str(step)]
    return [key for key in record if type(step) is int and key.lstrip("+0") == str(step).lstrip("0")]


def _keyword(error: ValidationError) -> str:
    """The keyword that a value breaks, or "false" for a schema that is just that."""
    keyword = str(error.schema_path[-1]) if error.schema_path else ""
    is_false = isinstance(error.kind, jsonschema_rs.ValidationErrorKind.FalseSchema)
    is_field_name = error.schema_path[-2:-1] == ["properties"] and error.instance_path[-1:] == [keyword]
    return "false" if is_false and (keyword != "additionalProperties" or is_field_name) else keyword


class _Distance(NamedTuple):
    """How far a value is from one alternative of a choice. The fields weigh in this order."""

    wrong_type: bool
    wrong_constant: bool
    errors: int


def _explain_choice(error: ValidationError, root: Json) -> SchemaFault:
    """Explain `anyOf` and `oneOf` by the alternative that was meant: the one whose type and constants fit."""

    def is_wrong_type(inner: ValidationError) -> bool:
        return _keyword(inner) in ("type", "false") and inner.instance_path == error.instance_path

    def distance(errors: list[ValidationError]) -> _Distance:
        wrong_constant = any(_keyword(inner) in ("const", "enum") for inner in errors)
        return _Distance(any(map(is_wrong_type, errors)), wrong_constant, len(errors))

    kind: Any = error.kind
    closest = min(kind.context, key=distance)
    wrong_types = [inner for errors in kind.context for inner in errors if is_wrong_type(inner)]
    types = [_wanted(inner) for inner in wrong_types if _keyword(inner) == "type"]
    if not (types and distance(closest).wrong_type):
        return next(_explain(closest[0], root))
    path, found = _locate(error, root)
    return SchemaFault(path, f"is {brief(found)}, but the schema wants {' or '.join(types)}", "type")


def _wanted(error: ValidationError) -> str:
    """What follows "the schema wants"."""
    keyword = _keyword(error)
    kind: Any = error.kind
    if keyword == "false":
        return "no value here"
    if isinstance(getattr(kind, "error", None), ValidationError):
        return f"each field's name to be {_wanted(kind.error)}"
    if hasattr(kind, "types"):
        return " or ".join(map(_with_article, sorted(kind.types, key=lambda name: name == "null")))
    for name in _WANTED_ATTRIBUTES:
        if hasattr(kind, name):
            return _WANTED.get(keyword, keyword + " {}").format(brief(getattr(kind, name), _WANTED_WIDTH))
    return f"what its {keyword} allows"


def _with_article(type_name: str) -> str:
    if type_name == "null":
        return type_name
    return f"an {type_name}" if type_name[0] in "aio" else f"a {type_name}"
