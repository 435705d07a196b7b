"""What a document may hold, whatever its schema: plain JSON, within limits, and no secrets."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NoReturn

from .._core.errors import EncodingError, SchemaError
from .._core.json import Json, Path, digest, dumps_sorted, format_path
from .._core.limits import MAX_LINE_BYTES
from .._core.secrets import Scanner, is_named_credential

_MAX_BYTES = MAX_LINE_BYTES // 2
"""One line of the event log must be able to hold the whole document."""
_MAX_DEPTH = 64
_MAX_VALUES = 250_000
_MAX_INT_BITS = 4096
_MAX_TEXT_LENGTH = 10_000
"""For an event's actor or reason."""
_STEPS_SHOWN = 4
"""How much of the path to a value that is nested too deeply goes into the error."""


def digest_of(state: Json) -> str:
    """A document's fingerprint. Layout and the order of keys do not count; `1`, `1.0` and `true` differ."""
    return digest(dumps_sorted(state))


NO_DOCUMENT = digest_of(None)
"""The digest of a document that does not exist."""


def check_size(size: int, where: str, fix: str) -> None:
    """Refuse a document of too many bytes."""
    if size > _MAX_BYTES:
        raise EncodingError(
            f"the document is past the limit of {_MAX_BYTES >> 20} MB.",
            where=where,
            fix=f"Keep large content in files of its own, and their paths here.\n{fix}",
        )


def clean(state: object, scanner: Scanner | None, where: str, fix: str) -> Json:
    """A copy of a document in plain JSON types. What would not come back the same is refused.

    So is a secret, unless there is no `scanner`.
    """
    if not isinstance(state, Mapping | list):
        raise EncodingError(f"a document is an object or an array, not {type(state).__name__}.", where=where, fix=fix)
    return _Cleaner(scanner, where, fix).visit(state, ())


def clean_text(name: str, text: str, scanner: Scanner, where: str, fix: str) -> str:
    """As `clean`, for an event's actor or reason. `name` says which."""
    if not isinstance(text, str):
        raise EncodingError(f"the {name} must be text, not {type(text).__name__}.", where=where, fix=fix)
    if len(text) > _MAX_TEXT_LENGTH:
        raise EncodingError(f"the {name} is past the limit of {_MAX_TEXT_LENGTH:,} characters.", where=where, fix=fix)
    return _Cleaner(scanner, where, fix).text(text, (name,))


class _Cleaner:
    """One walk over a value, which copies it and counts it against the limits."""

    def __init__(self, scanner: Scanner | None, where: str, fix: str) -> None:
        self._scanner = scanner
        self._where = where
        self._fix = fix
        self._ancestor_ids: set[int] = set()
        self._value_count = 0
        self._text_bytes = 0

    def visit(self, value: object, path: Path) -> Json:
        """A plain copy of any value. A subclass, such as an enum's member, becomes its base type."""
        self._value_count += 1
        if self._value_count > _MAX_VALUES:
            self._refuse((), f"is past the limit of {_MAX_VALUES:,} values")
        if value is None or type(value) is bool:
            return value
        if isinstance(value, str):
            return self.text(value, path)
        if isinstance(value, int):
            if value.bit_length() > _MAX_INT_BITS:
                self._refuse(path, f"is a number past the limit of {_MAX_INT_BITS} bits")
            return int(value)
        if isinstance(value, float):
            if not math.isfinite(value):
                self._refuse(path, f"is {value}, which JSON cannot hold")
            return float(value)
        if isinstance(value, Mapping | list):
            return self._container(value, path)
        if hasattr(value, "get_secret_value"):
            self._refuse_secret(path, f"is a {type(value).__name__}")
        self._refuse(path, f"is a {type(value).__name__}; use text, a number, a bool, None, a list or a dict")

    def text(self, value: str, path: Path, verb: str = "holds") -> str:
        """A plain copy of a string or a key. In an error, `verb` joins the path to what was found."""
        text = str.__str__(value)  # Not `str()`, which a subclass can override.
        try:
            self._text_bytes += len(text.encode())
        except UnicodeEncodeError:
            self._refuse(path, f"{verb} half of a surrogate pair, which is not a character")
        check_size(self._text_bytes, self._where, self._fix)
        secrets = self._scanner.find(text) if self._scanner else []
        if secrets:
            self._refuse_secret(path, f"{verb} {secrets[0].what}")
        return text

    def _container(self, value: Mapping[object, object] | list[object], path: Path) -> Json:
        if id(value) in self._ancestor_ids:
            self._refuse(path, "contains itself, and JSON cannot hold a cycle")
        if len(path) >= _MAX_DEPTH:
            self._refuse(path[:_STEPS_SHOWN], f"is nested past the limit of {_MAX_DEPTH} levels")
        self._ancestor_ids.add(id(value))
        copy: Json
        if isinstance(value, list):
            copy = [self.visit(item, (*path, index)) for index, item in enumerate(value)]
        else:
            copy = {}
            for key, item in value.items():
                if not isinstance(key, str):
                    self._refuse(path, f"has a key of the type {type(key).__name__}, and JSON keys are text")
                name = self.text(key, path, "has a key with")
                copy[name] = self.visit(item, (*path, name))
                if self._scanner and self._scanner.is_named_secret(name, copy[name]):
                    self._refuse_secret((*path, name), "holds a cloud provider's key or token")
                if self._scanner and is_named_credential(name, copy[name]):
                    self._refuse_secret((*path, name), "holds a credential")
        self._ancestor_ids.remove(id(value))
        return copy

    def _refuse(self, path: Path, fault: str) -> NoReturn:
        raise EncodingError(f"{_subject(path)} {fault}.", path, where=self._where, fix=self._fix)

    def _refuse_secret(self, path: Path, fault: str) -> NoReturn:
        cause = f"{_subject(path)} {fault}, and secrets must stay out of git."
        raise SchemaError(cause, path, where=self._where, fix=f"Say where it is kept instead.\n{self._fix}")


def _subject(path: Path) -> str:
    return format_path(path) or "the document"
