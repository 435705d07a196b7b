"""Disposable documents under `.local/` that save reading a whole log."""

from __future__ import annotations

import zlib

from .._json import BAD_JSON, Json, digest, dumps, loads
from .._storage import Storage

_LAYOUT = 1


def read_cache(storage: Storage, name: str) -> Json:
    """`None` if there is none, or if a crash garbled it: caches are not synced, and zlib's checksum tells."""
    data, header = storage.read(name), _header(storage, name)
    if data is None or not data.startswith(header):
        return None
    try:
        return loads(zlib.decompress(data[len(header) :]))
    except (zlib.error, *BAD_JSON):
        return None


def write_cache(storage: Storage, name: str, content: Json) -> int:
    """Returns the size of the content."""
    data = dumps(content)
    storage.write(name, _header(storage, name) + zlib.compress(data, 1), sync=False)
    return len(data)


def _header(storage: Storage, name: str) -> bytes:
    """No schema checks a cache, so one that was written anywhere else, and came with a copy, is not read."""
    return f"{_LAYOUT} {digest(storage.describe(name).encode(errors='surrogatepass'))}\n".encode()
