"""Disposable documents under `.local/` that save reading a whole log."""

from __future__ import annotations

import zlib

from .._json import BAD_JSON, Json, dumps, loads
from .._storage import Storage

_LAYOUT = 1


def read_cache(storage: Storage, name: str) -> Json:
    """`None` if there is none, or if a crash garbled it: caches are not synced, and zlib's checksum tells."""
    if (data := storage.read(name)) is None:
        return None
    try:
        layout, content = loads(zlib.decompressobj().decompress(data, 1 << 30))
    except (zlib.error, TypeError, *BAD_JSON):
        return None
    return content if layout == _LAYOUT else None


def write_cache(storage: Storage, name: str, content: Json) -> int:
    """Returns the size of the content."""
    data = dumps([_LAYOUT, content])
    storage.write(name, zlib.compress(data, 1), sync=False)
    return len(data)
