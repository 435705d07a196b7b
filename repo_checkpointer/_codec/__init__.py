"""Python values to strict JSON and back, with their types.

A value that JSON lacks becomes an object with a `"$type"` tag. `encode` and `decode` walk the values, and find each
tag in `registry`: the standard library's come from `builtins`, and the frameworks' from `langchain`. An instance of a
user's class is taken apart by `objects` and put together by `rebuild`, once `classes` has found the class.
`shapes` tells whether that class has changed, and `repeats` keeps a value within the limits.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .._core.errors import EncodingError, MissingError, PastLimitError, SchemaError
from .._core.json import ABSENT, TAG, Json, Path, format_path, tag_of
from .._core.limits import MAX_JSON_NESTING, MAX_NESTING
from .._core.secrets import Scanner, Vault
from . import registry
from .base import RESTORE, CodecFault, MissingFault, PastLimitFault, Serializer
from .cache import SMALL_INT, EncodeCache
from .classes import Classes, UnloadedObject, alias_moved_modules
from .decode import Decoder
from .encode import Encoder
from .objects import added_field
from .repeats import Total

__all__ = ["Classes", "Codec", "EncodeCache", "Serializer", "Total", "UnloadedObject", "added_field"]

_PATH_STEPS_SHOWN = 12
_NESTING_LIMITS = f"{MAX_NESTING} levels, or {MAX_JSON_NESTING // 2} of tuples and objects"


class Codec:
    """Encodes and decodes the values of one log, whose secrets are kept in `vault`.

    With a `serde`, values are opaque: that serializer's bytes, stored whole.
    In each method, `where` and `path` say where the value is, for errors.
    """

    def __init__(
        self,
        vault: Vault,
        scanner: Scanner,
        classes: Classes,
        cache: EncodeCache | None = None,
        serde: Serializer | None = None,
    ) -> None:
        self._vault = vault
        self._scanner = scanner
        self._classes = classes
        self._cache = cache or EncodeCache()
        self.serde = serde

    def encode(self, value: Any, where: str, path: Path, total: Total | None = None) -> Json:
        """A value as it is stored. Raises `EncodingError`, or the serializer's own error, if it cannot be.

        The values of one save have one `total`, which has a limit.
        """
        if self.serde is None:
            if value is None or (type(value) is int and -SMALL_INT < value < SMALL_INT):
                return value
            return self._encode(value, where, path, total or Total())
        try:
            kind, data = self.serde.dumps_typed(value)
        except Exception as error:
            # The serializer's own error goes on as it is, since its caller may be catching that.
            error.add_note(f"{where}: {type(self.serde).__name__} refused {format_path(path)}. Nothing was saved.")
            raise
        return {TAG: "opaque", "format": kind, "data": self._encode(bytes(data), where, path, total or Total())}

    def encode_clear(self, value: Any, where: str, path: Path) -> Json:
        """A value as it is compared and hashed: written out in full, and without the user's serializer."""
        return self._encode(value, where, path, None)

    def _encode(self, value: Any, where: str, path: Path, total: Total | None) -> Json:
        is_of_messages = type(value) is list and value and type(value[0]) in registry.MESSAGE_BY_CLASS
        json = ABSENT if is_of_messages else self._cache.plain_copy(value)
        if json is not ABSENT:
            return json
        try:
            return Encoder(self._vault, self._scanner, self._cache, total).encode_whole(value)
        except CodecFault as fault:
            path = (*path, *reversed(fault.steps))
            cause = fault.cause
            fix = fault.fix
        except RecursionError:
            cause = f"is nested too deeply (the limit is {_NESTING_LIMITS}), or holds itself"
            fix = "Store a flatter value."
        shown = format_path(path[:_PATH_STEPS_SHOWN])
        raise EncodingError(f"{shown} {cause}.", path, where=where, fix=f"{fix} Nothing was saved.")

    def decode(self, value: Json, where: str, path: Path) -> Any:
        """The Python value that stored JSON stands for.

        Raises:
            MissingError: This program lacks a class, a package or the serializer.
            PastLimitError: The value has too many items, or is nested too deeply.
            SchemaError: A tag is malformed.
        """
        try:
            try:
                return self._decode(value)
            except RecursionError:
                # Whether a value can be read must not depend on how deep the caller's stack is.
                with ThreadPoolExecutor(1) as fresh_stack:
                    return fresh_stack.submit(self._decode, value).result()
        except CodecFault as fault:
            raise _decoding_error(fault, where, path) from fault.__cause__
        except RecursionError:
            cause = f"{format_path(path)} is nested past the limit."
            raise PastLimitError(cause, path, where=where, fix=RESTORE) from None

    def _decode(self, value: Json) -> Any:
        decoder = Decoder(self._vault, self._classes, self._cache, value)
        return self._deserialize(value, decoder) if tag_of(value) == "opaque" else decoder.decode(value)

    def decode_opaque(self, value: Json, where: str) -> Json:
        """A value as it would be stored without the user's serializer."""
        if tag_of(value) != "opaque":
            return value
        return self.encode_clear(self.decode(value, where, ("values",)), where, ("values",))

    def _deserialize(self, value: Json, decoder: Decoder) -> Any:
        """Read an opaque value with the user's serializer."""
        kind = value.get("format")
        data = decoder.decode(value.get("data"))
        if type(kind) is not str or type(data) is not bytes:
            raise CodecFault('is an opaque value without its "format" or "data"', RESTORE)
        if self.serde is None:
            raise MissingFault(f"was stored by another serializer ({kind})", "Pass that one as serde=.")
        registry.check_opaque(self.serde, kind)
        alias_moved_modules()
        try:
            return self.serde.loads_typed((kind, data))
        except Exception as error:
            raise MissingFault(
                f"cannot be read by {type(self.serde).__name__} ({error})", "Check the serializer and its key."
            ) from error


def _decoding_error(fault: CodecFault, where: str, path: Path) -> MissingError | SchemaError:
    path = (*path, *reversed(fault.steps))
    cause = f"{format_path(path)} {fault.cause}."
    if isinstance(fault, MissingFault):
        return MissingError(cause, where=where, fix=fault.fix)
    if isinstance(fault, PastLimitFault):
        return PastLimitError(cause, path, where=where, fix=fault.fix)
    return SchemaError(cause, path, where=where, fix=fault.fix)
