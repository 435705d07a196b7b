"""Named logs, documents and locks. Only this package touches a disk or a database. `base.py` has the contract."""

from __future__ import annotations

import os
import re

from .._core.errors import UsageError
from .base import ANY, LOCAL, LOG_START, Chunk, Cursor, Lock, Stamp, Storage, sqlite_url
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
    """The back end for a folder or a database URL. Nothing is made or connected yet."""
    if isinstance(location, Storage):
        return location
    text = os.fspath(location)
    url = _URL.match(text)
    if not url:
        return _open_folder(text)
    scheme = url[1].lower()
    # The databases are imported late, so that a store of files does not pay for their drivers.
    if scheme == "sqlite":
        from .sqlite import SqliteStorage

        return SqliteStorage(text)
    if scheme in ("postgres", "postgresql"):
        return _open_postgres(text)
    raise UsageError(f"{url[0]} is not a kind of store.", where=url[0], fix=_KINDS)


def real_path(text: str) -> str:
    """The absolute path of a location that is no URL. One that seems to be meant as a database is refused."""
    if _MEANT_AS_DATABASE.search(text):
        raise UsageError(
            "The store's location looks like a database's, but is not a URL.", where="The store's location", fix=_KINDS
        )
    return os.path.realpath(os.path.expanduser(text))


def _open_postgres(url: str) -> Storage:
    try:
        from .postgres import PostgresStorage
    except ImportError as error:
        raise UsageError(
            f"A PostgreSQL store needs psycopg ({error}).",
            where="A PostgreSQL store",
            fix='In your clone of repo-checkpointer, run: pip install ".[postgres]"',
        ) from error
    return PostgresStorage(url)


def _open_folder(text: str) -> FileStorage:
    """A store of files, unless the path seems to be meant as a SQLite file."""
    path = real_path(text)
    if os.path.isfile(path):
        trouble = "is a file"
        alternative = "Or name a folder."
    elif text.lower().endswith(_SQLITE_ENDINGS) and not os.path.isdir(path):
        trouble = "looks like a SQLite file"
        alternative = "For a folder of that name, make the folder first."
    else:
        return FileStorage(path)
    raise UsageError(
        f"{text} {trouble}, but a plain path names a folder.",
        where=text,
        fix=f"For a SQLite store, write {sqlite_url(text)}\n{alternative}",
    )
