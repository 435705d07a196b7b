"""What a document may hold, whatever its schema: plain JSON, within limits, and no secrets."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NoReturn

from .._core.errors import EncodingError, SchemaError
from .._core.json import Json, Path, digest, dumps_sorted, format_path
from .._core.limits import MAX_LINE_BYTES
from .._core.secrets import Scanner

MAX_BYTES = MAX_LINE_BYTES // 2
"""One line of the event log must be able to hold the whole document."""
MAX_DEPTH = 64
MAX_VALUES = 250_000
_MAX_INT_BITS = 4096
_MAX_NOTE = 10_000


def digest_of(state: Json) -> str:
    """Layout and the order of keys do not count; `1`, `1.0` and `true` differ."""
    return digest(dumps_sorted(state))


NOTHING = digest_of(None)
"""The digest of a document that does not exist."""


def check_size(size: int, where: str, way_out: str) -> None:
    if size > MAX_BYTES:
        raise EncodingError(
            f"{where}: the document is past the limit of {MAX_BYTES >> 20} MB. Keep large content in files of its "
            f"own, and their paths here.\n{way_out}"
        )


def clean(state: object, scanner: Scanner, where: str, way_out: str) -> Json:
    """A copy made of plain JSON types. What would not come back the same is refused, and so is a secret."""
    if not isinstance(state, Mapping | list):
        raise EncodingError(f"{where}: a document is an object or an array, not {type(state).__name__}.\n{way_out}")
    return _Cleaner(scanner, where, way_out).visit(state, ())


def clean_text(name: str, text: str, scanner: Scanner, where: str, way_out: str) -> str:
    """The same for an event's actor or reason."""
    if not isinstance(text, str):
        raise EncodingError(f"{where}: the {name} must be text, not {type(text).__name__}.\n{way_out}")
    if len(text) > _MAX_NOTE:
        raise EncodingError(f"{where}: the {name} is past the limit of {_MAX_NOTE:,} characters.\n{way_out}")
    return _Cleaner(scanner, where, way_out).text(text, (name,))


class _Cleaner:
    def __init__(self, scanner: Scanner, where: str, way_out: str) -> None:
        self._scanner, self._where, self._way_out = scanner, where, way_out
        self._open: set[int] = set()
        self._values = self._size = 0

    def visit(self, value: object, path: Path) -> Json:
        self._values += 1
        if self._values > MAX_VALUES:
            self._refuse((), f"is past the limit of {MAX_VALUES:,} values")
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
        text = str.__str__(value)
        try:
            self._size += len(text.encode())
        except UnicodeEncodeError:
            self._refuse(path, f"{verb} half of a surrogate pair, which is not a character")
        check_size(self._size, self._where, self._way_out)
        found = self._scanner.find(text)
        # Some keys are known only by the name that they stand under.
        if not found and path and "key" in str(path[-1]).lower():
            found = self._scanner.find(f"{path[-1]}={text}")
        if found:
            self._refuse_secret(path, f"{verb} {found[0].what}")
        return text

    def _container(self, value: Mapping[object, object] | list[object], path: Path) -> Json:
        if id(value) in self._open:
            self._refuse(path, "contains itself, and JSON cannot hold a cycle")
        if len(path) >= MAX_DEPTH:
            self._refuse(path[:4], f"is nested past the limit of {MAX_DEPTH} levels")
        self._open.add(id(value))
        copy: Json
        if isinstance(value, list):
            copy = [self.visit(item, (*path, i)) for i, item in enumerate(value)]
        else:
            copy = {}
            for key, item in value.items():
                if not isinstance(key, str):
                    self._refuse(path, f"has a key of the type {type(key).__name__}, and JSON keys are text")
                name = self.text(key, path, "has a key with")
                copy[name] = self.visit(item, (*path, name))
        self._open.remove(id(value))
        return copy

    def _refuse(self, path: Path, cause: str, error: type[SchemaError] = EncodingError) -> NoReturn:
        raise error(f"{self._where}: {format_path(path) or 'the document'} {cause}.\n{self._way_out}", path)

    def _refuse_secret(self, path: Path, cause: str) -> NoReturn:
        self._refuse(path, f"{cause}, and secrets must stay out of git. Say where it is kept instead", SchemaError)
