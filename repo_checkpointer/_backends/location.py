"""What a store's location means: a folder, a SQLite file or a PostgreSQL database."""

from __future__ import annotations

import os
import re
from urllib.parse import unquote

from .._core.errors import UsageError, install_advice, reworded
from .._core.process import working_folder
from .base import STORE_FILE, Storage, sqlite_url
from .files import FileStorage

_URL = re.compile(r"([a-z][a-z0-9]+)(?:\+\w+)?://", re.IGNORECASE)
_SCHEMES = ("sqlite", "postgres", "postgresql")
_SQLITE_NAME = re.compile(r"\.(?:db3?|sqlite3?)(?:\?\w+=.*)?\s*$", re.IGNORECASE)
_KINDS = "Give a folder, or a string such as sqlite:///FILE or postgresql://HOST/DATABASE."

# As a folder's name, one of these would start an empty store, and may put a password on the disk and in messages.
# Each is a pattern, what such a location is, and the way out.
_NO_PATHS = (
    (r"^\s*$", "is empty", _KINDS),
    (
        r"^\s*(?:file:)?:memory:",
        "is SQLite's name for a database in memory, which would lose every checkpoint",
        "Give a folder or sqlite:///FILE, or use InMemorySaver.",
    ),
    (r"^\s*file:", "is a file: URI", "Give a folder's plain path, or for a SQLite store, sqlite:///FILE."),
    (
        r"""(?:^|[\s;"'])(?:host|hostaddr|dbname|password|passfile|sslmode|data\ source)\s*=
        | ^(?:[^/\\]*[\s;])?
          (?:service|user|port|server|database|options|application_name|connect_timeout)\s*=[^/\\]*$""",
        "is a database's list of key=value settings",
        "Write it as a URL, such as postgresql://HOST/DATABASE or postgresql://?service=NAME.",
    ),
    (
        r""".\w://
        | ^[\s"']*(?:sqlite3?|postgres(?:ql)?)(?:\+\w+)?(?:[:;]|//)
        | ^\s*[a-z][\w+]+:[/\\]      # Any scheme, once Path() has merged its slashes. A drive has one letter.
        | ^[\w.-]+:[^/\\@]+@[\w\[]    # USER:PASSWORD@HOST
        | ^(?:[\w.-]+@)?(?:(?:localhost|[\w-]+\.[\w.-]+):\d{4,5}|[\w-]{2,}:[56]432)(?:/|$)  # HOST:PORT, not NAME:ID""",
        "looks like a database's, but is not a URL",
        _KINDS,
    ),
    (r"^(?:\$\{?\w+\}?|%\w+%)(?:/|$)", "is a variable that nothing has expanded", "Give that variable's value."),
)
_SIGNS = frozenset(":;=$%")


class Location:
    """A folder or a URL, with the working folder and the environment of the time it was given. This does no I/O."""

    def __init__(self, given: str | os.PathLike[str]) -> None:
        self._text = os.fspath(given)
        url = _URL.match(self._text)
        self._scheme = url[1].lower() if url else None
        if url and self._scheme not in _SCHEMES:
            raise UsageError(f"{url[0]} is not a kind of store.", where=url[0], fix=_KINDS)
        self._sqlite_path = _sqlite_path(self._text) if self._scheme == "sqlite" else ""
        self._libpq_variables = {name: os.environ[name] for name in os.environ if name.startswith("PG")} if url else {}
        self._working_folder = working_folder()

    def __str__(self) -> str:
        """As much as can be shown before it is known where a password may be."""
        if self._scheme or _refusal(self._text):
            return f"{self._scheme}://..." if self._scheme else "..."
        return os.path.normpath(self._absolute(self._text))

    def open(self) -> Storage:
        """Its back end. This follows links and imports a driver, but makes nothing and connects to nothing."""
        if not self._scheme:
            return self._open_folder()
        # The databases are imported late, so that a store of files does not pay for their drivers.
        if self._scheme == "sqlite":
            from .sqlite import SqliteStorage

            return SqliteStorage(os.path.realpath(self._absolute(self._sqlite_path)))
        try:
            from .postgres import PostgresStorage
        except ImportError as error:
            raise UsageError(
                f"A PostgreSQL store needs psycopg ({error}).",
                where="A PostgreSQL store",
                fix=install_advice("postgres"),
            ) from error
        return PostgresStorage(self._text, self._libpq_variables)

    def _absolute(self, path: str) -> str:
        return os.path.join(self._working_folder, os.path.expanduser(path))

    def _open_folder(self) -> FileStorage:
        """A store of files, unless the path seems to be meant as something else."""
        text = self._text
        path = self._absolute(text)
        refusal = _refusal(text)
        # An earlier release may have made a store under such a name.
        if refusal and not os.path.isfile(os.path.join(path, STORE_FILE)):
            if not _refusal(f"./{text}") and text.strip():
                raise reworded(refusal, fix=f"{refusal.fix} For a folder of that name, start it with ./")
            raise refusal
        if os.path.isfile(path):
            trouble = "is a file"
            alternative = "Or name a folder."
        elif _SQLITE_NAME.search(text) and not os.path.isdir(path):
            trouble = "looks like a SQLite file"
            alternative = "For a folder of that name, make the folder first."
            text = text.strip().partition("?")[0]
        else:
            return FileStorage(path)
        raise UsageError(
            f"{text} {trouble}, but a plain path names a folder.",
            where=text,
            fix=f"For a SQLite store, write {sqlite_url(text)}\n{alternative}",
        )


def open_storage(location: str | os.PathLike[str] | Storage) -> Storage:
    """The back end for a folder or a database URL. Nothing is made or connected yet."""
    return location if isinstance(location, Storage) else Location(location).open()


def real_path(text: str) -> str:
    """The absolute path of a location that is no URL. One that seems to be meant as a database is refused."""
    path = os.path.realpath(os.path.expanduser(text))
    refusal = _refusal(text)
    if refusal and not os.path.isfile(path):
        raise refusal
    return path


def _sqlite_path(url: str) -> str:
    """The path that a `sqlite://` URL names."""
    host, _, path = url.partition("://")[2].partition("/")
    if host or not path or "?" in path or "\0" in unquote(path):
        raise UsageError(
            "A SQLite store is sqlite:///relative/path.db or sqlite:////absolute/path.db, with no host and no options.",
            where="A SQLite store",
            fix="Write a ? in the file's name as %3F.",
        )
    if unquote(path).removeprefix("file:") == ":memory:":
        raise UsageError(
            "sqlite:///:memory: would lose every checkpoint.",
            where="sqlite:///:memory:",
            fix="Name a file, or use InMemorySaver.",
        )
    return unquote(path)


def _refusal(text: str) -> UsageError | None:
    """The error for a text that is hardly meant as a path. It does not quote the text, which may hold a password."""
    # Most paths have none of the patterns' signs, and are spared the milliseconds that compiling those takes.
    if text.strip() and _SIGNS.isdisjoint(text) and "//" not in text:
        return None
    for pattern, what, fix in _NO_PATHS:
        if re.search(pattern, text, re.IGNORECASE | re.VERBOSE):
            return UsageError(f"The store's location {what}.", where="The store's location", fix=fix)
    return None
