"""JSON Schema checks. `jsonschema-rs` says "valid" quickly; `jsonschema` decides the rest and explains."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path as FilePath
from typing import TYPE_CHECKING, Any, NamedTuple

import jsonschema_rs

from .errors import SchemaError, UsageError
from .json import Json, Path, Record, brief, format_path, loads, parse_edited

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

_PACKAGE = FilePath(__file__).parent.parent
# A wheel carries the schemas inside the package; a checkout has them beside it.
_SCHEMAS = _PACKAGE / "schemas" if (_PACKAGE / "schemas").is_dir() else _PACKAGE.parent / "schemas"

_WANTED_WIDTH = 120
# What a keyword wants, in words. A schema that is just `false` has the keyword "None".
_WANTED = {
    "const": "{}",
    "enum": "one of {}",
    "pattern": "text that matches {}",
    "minimum": "at least {}",
    "maximum": "at most {}",
    "exclusiveMinimum": "more than {}",
    "exclusiveMaximum": "less than {}",
    "None": "no value here",
}


class SchemaFault(NamedTuple):
    """One way in which a value breaks a schema."""

    path: Path
    cause: str
    keyword: str

    def describe(self, root: Path = ()) -> str:
        """The fault as a sentence without its full stop. `root` is the path of the value that was checked."""
        return f"{format_path((*root, *self.path)) or 'the document'} {self.cause}"


class Schema:
    """A compiled JSON Schema. It never fetches a `$ref` from outside itself."""

    def __init__(self, document: Record) -> None:
        self.document = document
        try:
            self._quick = jsonschema_rs.validator_for(document, retriever=_refuse_fetch)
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
            if self._quick.is_valid(value):
                return []
        except ValueError:
            pass  # Too deep for the quick check; the other one decides.
        return [fault for error in self._exact.iter_errors(value) for fault in _explain(error)]

    def check(self, value: Json, where: str, fix: str = "") -> None:
        """Raise a `SchemaError` for the first way in which a value breaks the schema."""
        faults = self.faults(value)
        if faults:
            first = faults[0]
            raise SchemaError(f"{first.describe()}.", first.path, where=where, fix=fix or "Make it fit the schema.")

    @cached_property
    def _exact(self) -> Validator:
        # Imported late: it costs more than a whole read, and valid data never needs it.
        from jsonschema.validators import Draft202012Validator, validator_for
        from referencing import Registry

        kind = validator_for(self.document, default=Draft202012Validator)
        validator: Validator = kind(self.document, registry=Registry())
        return validator


def schema_text(name: str) -> bytes:
    """The file of a schema that ships with the package."""
    return (_SCHEMAS / f"{name}.schema.json").read_bytes()


@cache
def builtin_schema(name: str) -> Schema:
    """One of the schemas that ship with the package, compiled once."""
    return Schema(loads(schema_text(name)))


def _refuse_fetch(uri: str) -> Json:
    raise ValueError(f"{uri} is outside the schema")


def _explain(error: ValidationError) -> Iterator[SchemaFault]:
    """An error of `jsonschema` in our words. It names a missing or an extra field only in its message."""
    path = tuple(error.absolute_path)
    keyword = str(error.validator)
    wanted: Any = error.validator_value
    found: Any = error.instance
    if keyword == "required":
        for name in wanted:
            if error.message.startswith(repr(name)):
                yield SchemaFault((*path, name), "is missing, but the schema requires it", keyword)
    elif keyword == "additionalProperties":
        schema: Any = error.schema
        for name in found:
            if name not in schema.get("properties", ()) and repr(name) in error.message:
                yield SchemaFault((*path, name), "is not a field that the schema allows", keyword)
    elif error.context:
        yield _explain_choice(error)
    else:
        yield SchemaFault(path, f"is {brief(found)}, but the schema wants {_in_words(keyword, wanted)}", keyword)


class _Distance(NamedTuple):
    """How far a value is from one alternative of a choice. The fields weigh in this order."""

    wrong_type: bool
    wrong_constant: bool
    errors: int


def _distance(errors: list[ValidationError]) -> _Distance:
    return _Distance(
        wrong_type=any(error.validator == "type" and not error.relative_path for error in errors),
        wrong_constant=any(error.validator in ("const", "enum") for error in errors),
        errors=len(errors),
    )


def _explain_choice(error: ValidationError) -> SchemaFault:
    """Explain `anyOf` and `oneOf` by the alternative that was meant: the one whose type and constants fit."""
    alternatives: dict[Any, list[ValidationError]] = {}
    for inner in error.context:
        alternatives.setdefault(inner.relative_schema_path[0], []).append(inner)
    closest = min(alternatives.values(), key=_distance)
    if not _distance(closest).wrong_type:
        return next(_explain(closest[0]))
    types = [_in_words("type", inner.validator_value) for inner in error.context if inner.validator == "type"]
    cause = f"is {brief(error.instance)}, but the schema wants {' or '.join(types)}"
    return SchemaFault(tuple(error.absolute_path), cause, "type")


def _in_words(keyword: str, wanted: Any) -> str:
    """What follows "the schema wants"."""
    if keyword == "type":
        types = [wanted] if isinstance(wanted, str) else wanted
        return " or ".join(map(_with_article, types))
    return _WANTED.get(keyword, keyword + " {}").format(brief(wanted, _WANTED_WIDTH))


def _with_article(type_name: str) -> str:
    if type_name == "null":
        return type_name
    return f"an {type_name}" if type_name[0] in "aio" else f"a {type_name}"
