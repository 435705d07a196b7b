"""Named logs, documents and locks. Only this package touches a disk or a database."""

from __future__ import annotations

import os
import re

from .._core.errors import UsageError
from .base import ANY, LOCAL, LOG_START, Chunk, Cursor, Lock, Stamp, Storage
from .files import FileStorage

__all__ = ["ANY", "LOCAL", "LOG_START", "Chunk", "Cursor", "FileStorage", "Lock", "Stamp", "Storage", "open_storage"]

_URL = re.compile(r"([a-z][a-z0-9]+)(?:\+\w+)?://", re.IGNORECASE)
# As a folder's name, one of these would start an empty store, and put a password on the disk and in messages.
_MEANT_AS_DATABASE = re.compile(
    r".\w://|^\s*(?:sqlite|postgres(?:ql)?)(?:\+\w+)?:|(?:^|\s)(?:host|dbname|password)\s*=", re.IGNORECASE
)
_SQLITE_ENDINGS = (".db", ".db3", ".sqlite", ".sqlite3")
_KINDS = "Give a folder, or a string such as sqlite:///FILE or postgresql://HOST/DATABASE."


def open_storage(location: str | os.PathLike[str] | Storage) -> Storage:
    """The storage for a folder or a database URL. Nothing is made or connected yet."""
    if isinstance(location, Storage):
        return location
    text = os.fspath(location)
    if not (url := _URL.match(text)):
        return _folder(text)
    if url[1].lower() == "sqlite":
        from .sqlite import SqliteStorage

        return SqliteStorage(text)
    if url[1].lower() not in ("postgres", "postgresql"):
        raise UsageError(f"{url[0]} is not a kind of store. {_KINDS}")
    try:
        from .postgres import PostgresStorage
    except ImportError as error:
        raise UsageError(
            f"A PostgreSQL store needs psycopg ({error}). "
            'In your clone of repo-checkpointer, run: pip install ".[postgres]"'
        ) from error
    return PostgresStorage(text)


def real_path(text: str) -> str:
    """Of a location that is no URL."""
    if _MEANT_AS_DATABASE.search(text):
        raise UsageError(f"The store's location looks like a database's, but is not a URL. {_KINDS}")
    return os.path.realpath(os.path.expanduser(text))


def _folder(text: str) -> FileStorage:
    path = real_path(text)
    if os.path.isfile(path):
        cause, way_out = "is a file", "Or name a folder."
    elif text.lower().endswith(_SQLITE_ENDINGS) and not os.path.isdir(path):
        cause, way_out = "looks like a SQLite file", "For a folder of that name, make the folder first."
    else:
        return FileStorage(path)
    url = "sqlite:///" + text.replace("%", "%25").replace("?", "%3F")
    raise UsageError(f"{text} {cause}, but a plain path names a folder. For a SQLite store, write {url}\n{way_out}")
