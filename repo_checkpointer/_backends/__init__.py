"""Named logs, documents and locks. Only this package touches a disk or a database. `base.py` has the contract."""

from .base import ANY, LOCAL, LOG_START, Changed, Chunk, Cursor, Lock, Stamp, Storage
from .files import FileStorage
from .location import Location, open_storage, real_path

__all__ = [
    "ANY",
    "LOCAL",
    "LOG_START",
    "Changed",
    "Chunk",
    "Cursor",
    "FileStorage",
    "Location",
    "Lock",
    "Stamp",
    "Storage",
    "open_storage",
    "real_path",
]
