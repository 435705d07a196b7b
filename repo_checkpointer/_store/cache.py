"""Caches: disposable documents under `.local/` that save reading a whole log."""

from __future__ import annotations

import base64
import hashlib
from array import array
from bisect import bisect_left
from collections.abc import Iterable

import zstandard

from .._backends import Storage
from .._core.errors import StorageError
from .._core.json import BAD_JSON, Json, digest, dumps, loads

# Raise it when a cache's content changes shape. A cache of another layout is not read.
_LAYOUT = 4


def read_cache(storage: Storage, name: str) -> Json:
    """A cache's content, or `None`. Caches are not synced, so a crash may garble one: its checksum tells."""
    try:
        data, header = storage.read(name), _header(storage, name)
    except StorageError:
        return None  # Another user's run may have left it. If the store itself fails, the log's reader says so.
    if data is None or not data.startswith(header):
        return None
    try:
        return loads(zstandard.decompress(memoryview(data)[len(header) :]))
    except (zstandard.ZstdError, MemoryError, *BAD_JSON):  # A garbled one may claim any size.
        return None


def write_cache(storage: Storage, name: str, content: Json) -> int:
    """Replace a cache. Returns the size of its content."""
    data = zstandard.ZstdCompressor(write_checksum=True).compress(dumps(content))
    storage.write(name, _header(storage, name) + data, sync=False)
    return zstandard.frame_content_size(data)


def _header(storage: Storage, name: str) -> bytes:
    """Binds a cache to its place. No schema checks a cache, so one that came with a copy of the store is not read."""
    return f"{_LAYOUT} {digest(storage.describe(name).encode(errors='surrogatepass'))}\n".encode()


class Digests:
    """A compact set of names, with which a cache answers "might this be in the lines that I left out?".

    It takes eight bytes a name. "No" is certain, and a false "yes" only costs a read of the whole log.
    """

    def __init__(self, text: str = "") -> None:
        self._sorted = array("Q", base64.b64decode(text))

    def __contains__(self, name: str) -> bool:
        if not self._sorted:
            return False
        number = _number(name)
        i = bisect_left(self._sorted, number)
        return i < len(self._sorted) and self._sorted[i] == number

    def text_with(self, names: Iterable[str]) -> str:
        """This set and more names, in the form that the constructor takes."""
        merged = self._sorted.tolist() + [_number(name) for name in set(names) if name not in self]
        return base64.b64encode(array("Q", sorted(merged)).tobytes()).decode()


def _number(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest())
