"""What every back end provides."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeAlias

from .._core.errors import CorruptionError

LOCAL = ".local"
"""The folder whose content never goes into git."""

ANY: Any = object()

_BAD_NAME = re.compile(r"(^|/)\.{0,2}(/|$)|[\\\0:]")

Stamp: TypeAlias = tuple[Any, ...]
"""Changes whenever a document or a log does. Its items are JSON scalars."""


class Cursor(NamedTuple):
    """How far a log has been read. `mark` holds JSON scalars that only the back end understands."""

    lines: int
    mark: tuple[Any, ...]


LOG_START = Cursor(0, ())


class Chunk(NamedTuple):
    """Lines without their endings, blank ones included.

    `first` is the number of the first of them. It is 1 when the log was read from its start, and
    then whatever the reader knew of it no longer holds.
    """

    lines: list[bytes]
    first: int
    cursor: Cursor
    torn: bytes = b""


class Lock(ABC):
    """A lock that is freed when its holder dies. Any thread may release it."""

    @abstractmethod
    def release(self) -> None: ...

    @abstractmethod
    def is_held(self) -> bool:
        """False once the lock was lost, as with a dropped connection."""


class Storage(ABC):
    """Names are relative and use `/`. A name that ends in `.jsonl` is a log, any other a document.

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

    @abstractmethod
    def first_line(self, name: str) -> bytes | None:
        """The first line of a log that is not blank or torn."""

    @abstractmethod
    def append(self, name: str, line: bytes, at: Cursor) -> Cursor:
        """Add a line. The caller holds the log's lock, and read up to `at` under it, else `ConflictError`."""

    def append_all(self, name: str, lines: Sequence[bytes], at: Cursor) -> Cursor:
        """Add lines, with one sync where the back end can. After a failure, the first few may be there."""
        for line in lines:
            at = self.append(name, line, at)
        return at

    def sync_log(self, name: str) -> None:  # noqa: B027
        """Make durable what can be read of a log: its last writer may have died before its sync."""

    @abstractmethod
    def write_log(self, name: str, lines: Iterable[bytes]) -> None:
        """Replace a whole log atomically."""

    @abstractmethod
    def read(self, name: str) -> bytes | None: ...

    @abstractmethod
    def stamp(self, name: str) -> Stamp | None:
        """`None` if there is no such document or log."""

    @abstractmethod
    def write(self, name: str, data: bytes, *, expect: Stamp | None = ANY, sync: bool = True) -> Stamp | None:
        """Replace a document atomically.

        Returns its new stamp, or `None`, having changed nothing, if its stamp was not `expect`.
        """

    @abstractmethod
    def modified(self, name: str) -> float | None:
        """When a document was last written, in seconds since the epoch."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Atomically remove a document, a log, or a folder with all in it. It need not exist."""

    @abstractmethod
    def children(self, folder: str) -> list[str]:
        """The sorted last parts of the names directly in a folder, folders included. `""` is the top."""

    @abstractmethod
    def walk(self, folder: str) -> Iterator[tuple[str, int]]:
        """The full name and the size of each document and log below a folder."""

    @abstractmethod
    def locked(self, name: str) -> AbstractContextManager[None]:
        """Wait for a lock and hold it for a short run of writes, made by this thread.

        Sections with different names may nest. Each write in one is durable by itself, and none goes
        through once the lock is lost.
        """

    @abstractmethod
    def try_lock(self, name: str) -> Lock | None:
        """Take a lock to hold for long, or `None` if it is held, by this process or another."""

    @abstractmethod
    def is_locked(self, name: str) -> bool:
        """Whether someone holds a lock from `try_lock`."""

    def leftovers(self, folder: str) -> list[str]:
        """The full names of unfinished writes and deletions directly in a folder. `children` leaves them out."""
        return []

    def close(self) -> None:  # noqa: B027
        """Free idle connections. The storage can still be used afterwards."""


def check_name(name: str, location: str) -> str:
    """Every back end refuses the same names, so that any store can become a folder of files."""
    if _BAD_NAME.search(name):
        raise CorruptionError(f"{name!r} is not a name inside the store {location}. Remove or rename it.")
    return name
