"""Named logs, documents and locks. Only this package touches a disk or a database."""

from __future__ import annotations

import os
import re

from .._errors import UsageError
from .base import ANY, LOCAL, START, Chunk, Cursor, Lock, Stamp, Storage
from .files import FileStorage

__all__ = ["ANY", "LOCAL", "START", "Chunk", "Cursor", "FileStorage", "Lock", "Stamp", "Storage", "open_storage"]


def open_storage(location: str | os.PathLike[str] | Storage) -> Storage:
    """The storage for a folder or a database URL. Nothing is made or connected yet."""
    if isinstance(location, Storage):
        return location
    if isinstance(location, str) and (url := re.match(r"([A-Za-z][\w+]+)://", location)):
        raise UsageError(
            f"{url[1]}:// is not a kind of store. Give a folder, sqlite:///FILE or postgresql://HOST/DATABASE."
        )
    return FileStorage(location)
