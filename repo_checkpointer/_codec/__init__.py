"""Python values to strict JSON and back, with their types."""

from __future__ import annotations

import base64
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from .._core.errors import EncodingError, MissingError, SchemaError
from .._core.json import TAG, Json, Path, format_path, tag_of
from .._core.limits import MAX_NESTING
from .._core.secrets import Scanner, Vault
from .cache import EncodeCache
from .classes import Classes, CodecFault, MissingFault, UnloadedObject
from .decode import Decoder
from .encode import Encoder

__all__ = ["Classes", "Codec", "EncodeCache", "UnloadedObject"]


class Codec:
    """Encodes for one thread. With a `serde`, values are opaque: that serializer's bytes, stored whole."""

    def __init__(
        self,
        vault: Vault,
        scanner: Scanner,
        classes: Classes,
        cache: EncodeCache | None = None,
        serde: SerializerProtocol | None = None,
    ) -> None:
        self._vault, self._scanner, self._classes = vault, scanner, classes
        self._cache = cache or EncodeCache()
        self.serde = serde

    def encode(self, value: Any, where: str, path: Path) -> Json:
        if self.serde is None:
            return self.encode_clear(value, where, path)
        try:
            kind, data = self.serde.dumps_typed(value)
        except Exception as error:
            # The serializer's own error goes on as it is, since its caller may be catching that.
            error.add_note(f"{where}: {type(self.serde).__name__} refused {format_path(path)}. Nothing was saved.")
            raise
        return {TAG: "opaque", "format": kind, "data": {TAG: "bytes", "base64": base64.b64encode(data).decode()}}

    def encode_clear(self, value: Any, where: str, path: Path) -> Json:
        """Encode without the user's serializer."""
        try:
            return Encoder(self._vault, self._scanner, self._classes, self._cache).encode(value, 0)
        except CodecFault as fault:
            full, cause = (*path, *reversed(fault.steps)), str(fault)
        except RecursionError:
            full, cause = path, f"is nested too deeply (the limit is {MAX_NESTING} levels), or holds itself"
        raise EncodingError(f"{where}: {format_path(full[:12])} {cause}. Nothing was saved.", full)

    def decode(self, value: Json, where: str, path: Path) -> Any:
        decoder = Decoder(self._vault, self._classes, self._cache)
        try:
            if tag_of(value) == "opaque":
                return self._open(value, decoder)
            return decoder.decode(value)
        except CodecFault as fault:
            full = (*path, *reversed(fault.steps))
            cause = f"{format_path(full)} {fault}."
            if isinstance(fault, MissingFault):
                raise MissingError(cause, where=where, fix=fault.fix) from fault.__cause__
            raise SchemaError(cause, full, where=where, fix=fault.fix) from fault.__cause__
        except RecursionError:
            raise SchemaError(f"{where}: {format_path(path)} is nested past the limit.", path) from None

    def decode_opaque(self, value: Json, where: str) -> Json:
        """A value as it would be stored without the user's serializer."""
        if tag_of(value) != "opaque":
            return value
        return self.encode_clear(self.decode(value, where, ("values",)), where, ("values",))

    def _open(self, value: Json, decoder: Decoder) -> Any:
        kind, data = value.get("format"), decoder.decode(value.get("data"))
        if type(kind) is not str or type(data) is not bytes:
            raise CodecFault('is an opaque value without its "format" or "data"')
        if self.serde is None:
            raise MissingFault(f"was stored by another serializer ({kind})", "Pass that one as RepoSaver(serde=...).")
        # It would hand such a value to the official serializer, which imports what the bytes name.
        if isinstance(self.serde, EncryptedSerializer) and "+" not in kind:
            raise CodecFault(f"is not encrypted ({kind}), so this program did not write it. Restore it from git")
        try:
            return self.serde.loads_typed((kind, data))
        except Exception as error:
            raise MissingFault(
                f"cannot be read by {type(self.serde).__name__} ({error})", "Check the serializer and its key."
            ) from error
