"""The contract that every back end keeps: named logs, documents and locks.

A back end stores bytes, and knows nothing of threads, calls or checksums. To add one:

1. Subclass `Storage`, and `Lock` for what `try_lock` returns. For a SQL database, subclass `TableStorage` in `sql.py`
   instead, which leaves you only running a statement and the locks. `sqlite.py` is the short example.
2. Pass each name through `check_name`, and turn the driver's errors into `StorageError`. Neither `location` nor a
   message may hold a password.
3. Give it a URL scheme in `Location`, in `location.py`. Import it only there, once that scheme is asked for.
4. Add it to `BACK_ENDS` and `new_location` in `tests/conftest.py`. `tests/backends/test_contract.py`, and every other
   test that takes the `location` fixture, then runs on it.
"""

from __future__ import annotations

import errno
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

from .._core.errors import CorruptionError, StorageError

LOCAL = ".local"
"""The folder whose content never goes into git."""

STORE_FILE = "store.json"
"""The document that every store has."""

ANY: Any = object()
"""As the stamp that `Storage.write` expects: replace whatever is there."""

ONLY_EXISTING = ContextVar("ONLY_EXISTING", default=False)
"""Set for a write that may meet the store's removal. What that has taken away is then not made again."""

# An empty part, "." or "..", or a character that some file system reads as a separator or an end.
_BAD_NAME = re.compile(r"(^|/)\.{0,2}(/|$)|[\\\0:]")

# What Finder and Explorer leave in a folder that they show, or at the top of a drive. It is no part of a store.
_DESKTOP_FILE = re.compile(
    r"\.DS_Store|\._.*|\.localized|Icon\r|\.Spotlight-V100|\.Trashes|\.fseventsd|\.TemporaryItems"
    r"|Thumbs\.db|ehthumbs\.db|desktop\.ini|\$RECYCLE\.BIN|System Volume Information",
    re.IGNORECASE | re.DOTALL,
)

Stamp: TypeAlias = tuple[Any, ...]
"""Changes whenever a document or a log does. Its items are JSON scalars."""


class Cursor(NamedTuple):
    """How far a log has been read. `mark` holds JSON scalars that only the back end understands."""

    lines: int
    mark: tuple[Any, ...]


LOG_START = Cursor(0, ())


class Chunk(NamedTuple):
    """What one read of a log gives.

    Attributes:
        lines: Without their endings, and with the blank ones.
        first: The number of the first of them. It is 1 when the log was read from its start, and then whatever the
            reader knew of it no longer holds.
        cursor: Where the next read or append goes on.
        torn: What a crash left unfinished after the last whole line.
    """

    lines: list[bytes]
    first: int
    cursor: Cursor
    torn: bytes = b""


class Changed(BaseException):
    """A section from `Storage.locked_lazily` was told that something is unchanged, and it is not.

    It is no `Exception`, because it must pass each handler on its way to the code that tries again.
    """


class Lock(ABC):
    """A lock that is freed when its holder dies or drops it. Any thread may release it."""

    @abstractmethod
    def release(self) -> None:
        """Free the lock. Doing so again does nothing."""

    @abstractmethod
    def is_held(self) -> bool:
        """False once the lock was lost, as with a dropped connection."""


class Storage(ABC):
    """The place where a store's bytes are kept: a folder or a database.

    Names are relative and use `/`. A name that ends in `.jsonl` is a log, any other a document.

    Reads make nothing, and find nothing in a store that does not exist. A write is durable when it
    returns, and a failure is a `StorageError`. All methods may be called from several threads.
    """

    location: str
    """Absolute and without a password. Two objects for one store have the same."""

    def describe(self, name: str) -> str:
        """A name as it appears in messages."""
        return f"{self.location}/{name}"

    @abstractmethod
    def read_log(self, name: str, after: Cursor = LOG_START, *, recheck: bool = False) -> Chunk:
        """The lines after a cursor, or all of them if the log was replaced since.

        `recheck` is for a cursor that another process left: it also notices changes before the cursor.
        """

    def is_at_end(self, name: str, at: Cursor) -> bool:
        """Whether a log is durable and just as it was read, if the back end can tell more cheaply than by reading."""
        return False

    @abstractmethod
    def first_line(self, name: str) -> bytes | None:
        """The first line of a log that is not blank or torn."""

    def append(self, name: str, line: bytes, at: Cursor) -> Cursor:
        """Add one line, as `append_all` does."""
        return self.append_all(name, [line], at)

    @abstractmethod
    def append_all(self, name: str, lines: Sequence[bytes], at: Cursor) -> Cursor:
        """Add lines with one sync. After a failure, the first few may be there.

        The caller holds the log's lock, and read up to `at` under it, else `ConflictError`.
        """

    def sync_log(self, name: str) -> None:  # noqa: B027
        """Make durable what can be read of a log: its last writer may have died before its sync."""

    @abstractmethod
    def write_log(self, name: str, lines: Iterable[bytes]) -> None:
        """Replace a whole log atomically."""

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """All the bytes of a document or a log, or `None` if there is none."""

    @abstractmethod
    def stamp(self, name: str) -> Stamp | None:
        """The present stamp of a document or a log, or `None` if there is none."""

    def has_stamp(self, name: str, stamp: Stamp | None) -> bool:
        """Whether a document still has the stamp that it had. If not, the caller takes a closer look."""
        return self.stamp(name) == stamp

    @abstractmethod
    def stamp_at(self, at: Cursor) -> Stamp | None:
        """The stamp that a log had when it was read or written up to a cursor."""

    @abstractmethod
    def write(self, name: str, data: bytes, *, expect: Stamp | None = ANY, sync: bool = True) -> Stamp | None:
        """Replace a document atomically.

        Returns its new stamp, or `None`, having changed nothing, if its stamp was not `expect`. To expect `None` is
        to expect no document. With `sync=False`, a power loss may undo the write.
        """

    @abstractmethod
    def modified(self, name: str) -> float | None:
        """When a document was last written, in seconds since the epoch."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Atomically remove a document, a log, or a folder with all in it. It need not exist."""

    @abstractmethod
    def children(self, folder: str) -> list[str]:
        """The sorted last parts of the names directly in a folder, folders included. `""` is the top.

        What Finder or Explorer left there is not listed.
        """

    @abstractmethod
    def walk(self, folder: str) -> Iterator[tuple[str, int]]:
        """The full name and the size of each document and log below a folder."""

    @abstractmethod
    def survey(self, folder: str) -> dict[str, tuple[int, Stamp]]:
        """By full name: the size and the stamp of all that `walk` gives. It is quicker, and does not refuse a link."""

    @abstractmethod
    def locked(self, name: str) -> AbstractContextManager[None]:
        """Wait for a lock and hold it for a short run of writes, made by this thread.

        Sections with different names may nest. Each write in one is durable by itself, and none goes
        through once the lock is lost.
        """

    def locked_lazily(self, name: str) -> AbstractContextManager[None]:
        """As `locked`, for a caller that can start over. It lets a server do a whole save in one round trip.

        In the section, `is_at_end` and `has_stamp` may say yes without looking. The next other use, or the section's
        end, then takes the lock and checks those answers. If one was wrong it changes nothing, and raises `Changed`.
        """
        return self.locked(name)

    def stop_being_lazy(self) -> None:  # noqa: B027
        """In a lazy section: take its lock and go on as in any other, if all that was said so far is still true."""

    @abstractmethod
    def try_lock(self, name: str) -> Lock | None:
        """Take a lock to hold for long, or `None` if it is held, by this process or another."""

    @abstractmethod
    def is_locked(self, name: str) -> bool:
        """Whether someone holds a lock from `try_lock`."""

    @abstractmethod
    def survey_locks(self) -> Callable[[str], bool]:
        """One look at all locks from `try_lock`. The function tells whether one may have been held then."""

    def clear_locks(self, names: Iterable[str] | None = None) -> None:  # noqa: B027
        """Remove what these locks, or all, leave behind when they are free. One that is held is not touched."""

    def leftovers(self, folder: str) -> list[str]:
        """The full names of unfinished writes and deletions directly in a folder. `children` leaves them out."""
        return []

    def remove_empty(self, folder: str) -> None:  # noqa: B027
        """Remove a folder if it is empty, and so on upwards. Those at the top of the store and of `.local/` stay."""

    def sync_names(self, folder: str) -> None:  # noqa: B027
        """Make durable what a folder holds and lacks: whoever changed it last may have died before its sync."""

    def scrub(self) -> None:  # noqa: B027
        """Clear away what was deleted and still lies in the store's own files, as far as the back end can."""

    def close(self) -> None:  # noqa: B027
        """Free idle connections. The storage can still be used afterwards."""

    def detach(self) -> None:  # noqa: B027
        """Give up this object's share in the process's connections, until its next use. The last share closes them.

        A finalizer may call this, on any thread and at any time.
        """


def check_may_make(where: str) -> None:
    """Before making a store, a database or a lock's file: refuse if `ONLY_EXISTING` is set."""
    if ONLY_EXISTING.get():
        error = StorageError("it has been removed.", where=where, fix="The next save makes it again.")
        error.errno = errno.ENOENT
        raise error


def check_name(name: str, location: str) -> str:
    """Return a name if a store may hold it. Every back end refuses the same, so any store can become files."""
    if _BAD_NAME.search(name):
        raise CorruptionError(
            f"{name!r} is not a name inside the store {location}.", where=location, fix="Remove or rename it."
        )
    return name


def sqlite_url(path: str) -> str:
    """The URL of a SQLite store in a file."""
    return "sqlite:///" + path.replace("%", "%25").replace("?", "%3F")


def is_valid_name(name: str) -> bool:
    """Whether `check_name` would accept a name. A listing may have others, which people put there."""
    return not _BAD_NAME.search(name)


def is_from_desktop(child: str, is_folder: Callable[[], bool]) -> bool:
    """Whether Finder or Explorer left something by this name. `children` and `walk` leave such things out."""
    if not _DESKTOP_FILE.fullmatch(child):
        return False
    # Explorer's are files. A folder of such a name may hold a user's documents.
    could_hold_documents = child[0].isalpha() and "." in child
    return not (could_hold_documents and is_folder())
