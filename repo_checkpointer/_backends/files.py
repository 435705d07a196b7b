"""A store as a folder of files."""

from __future__ import annotations

import codecs
import functools
import os
import re
import stat
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import IO, Concatenate, ParamSpec, TypeVar

from .._core.errors import CorruptionError, StorageError
from .._core.limits import MAX_LINE_BYTES, MAX_VALUE_BYTES
from . import locks
from .base import ANY, LOCAL, LOG_START, Chunk, Cursor, Lock, Stamp, Storage
from .disk import OPEN_FLAGS, Disk, Folders, file_mode, parent_of, write_all
from .logfile import Appender, is_torn, read_lines, stamp_of, tells_changes

P = ParamSpec("P")
R = TypeVar("R")

TEMP = re.compile(r"\.[0-9a-f]{12}\.tmp")
# What Finder and Explorer leave in a folder that they show, or at the top of a drive. It is no part of a store.
_DESKTOP_FILE = re.compile(
    r"\.DS_Store|\._.*|\.localized|Icon\r|\.Spotlight-V100|\.Trashes|\.fseventsd|\.TemporaryItems"
    r"|Thumbs\.db|ehthumbs\.db|desktop\.ini|\$RECYCLE\.BIN|System Volume Information",
    re.IGNORECASE | re.DOTALL,
)
# File times tick coarsely. Dating our own write back makes an edit in the same tick show.
_BACKDATE_NS = 20_000_000


def _reporting(method: Callable[Concatenate[FileStorage, str, P], R]) -> Callable[Concatenate[FileStorage, str, P], R]:
    @functools.wraps(method)
    def wrapper(self: FileStorage, name: str, /, *args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return method(self, name, *args, **kwargs)
        except StorageError:
            raise
        except OSError as error:
            failure = StorageError(
                f"{self.describe(name)}: {error.strerror or error}. What was saved before is intact. "
                "Mend the cause (free space, permissions), then try again."
            )
            failure.errno = error.errno
            raise failure from error

    return wrapper


class _Sections(threading.local):
    """How many of a storage's locks this thread holds."""

    depth = 0


class _LockedSection:
    def __init__(self, lock: Lock, sections: _Sections) -> None:
        self._lock, self._sections = lock, sections

    def __enter__(self) -> None:
        self._sections.depth += 1

    def __exit__(self, *_: object) -> None:
        self._sections.depth -= 1
        self._lock.release()


class FileStorage(Storage):
    """Files are opened for each operation, because git replaces them under a running process."""

    def __init__(self, folder: str | os.PathLike[str], disk: Disk | None = None) -> None:
        self.location = os.path.realpath(os.path.expanduser(folder))
        self._prefix = os.path.join(self.location, "")
        self._disk = disk or Disk()
        self._folders = Folders(self.location, self._disk, self.write)
        self._locate = self._folders.locate
        self._appender = Appender(self._disk, self._folders, self.write)
        self._sections = _Sections()

    def describe(self, name: str) -> str:
        return self._prefix + name.replace("/", os.sep)

    @_reporting
    def read_log(self, name: str, after: Cursor = LOG_START, *, recheck: bool = False) -> Chunk:
        path, status = self._locate(name)
        stamp = stamp_of(status) if status else ()
        # Under a lock a log is read to be built on, even if nothing is appended in the end.
        if stamp and self._sections.depth:
            self._appender.sync(name, path, stamp)
        if stamp and stamp == after.mark[:4] and stamp[1] == after.mark[4] and tells_changes(stamp):
            return Chunk([], after.lines + 1, after)
        if not status or not (file := self._open(path)):
            return Chunk([], 1, LOG_START)
        with file:
            return read_lines(file, after, path, recheck=recheck)

    @_reporting
    def first_line(self, name: str) -> bytes | None:
        if not (file := self._open(self._locate(name)[0])):
            return None
        with file:
            while line := file.readline(MAX_LINE_BYTES):
                if text := line.removeprefix(codecs.BOM_UTF8).strip():
                    if is_torn(line) and not any(map(bytes.strip, self.read_log(name).lines)):
                        return None
                    return text
        return None

    def append(self, name: str, line: bytes, at: Cursor) -> Cursor:
        return self.append_all(name, (line,), at)

    @_reporting
    def append_all(self, name: str, lines: Sequence[bytes], at: Cursor) -> Cursor:
        if not lines:
            return at
        # The read that gave a cursor has just looked for links on this path.
        return self._appender.append(name, self.describe(name) if at.mark else self._locate(name)[0], lines, at)

    @_reporting
    def sync_log(self, name: str) -> None:
        path, status = self._locate(name)
        if status:
            self._appender.sync(name, path, stamp_of(status))

    def write_log(self, name: str, lines: Iterable[bytes]) -> None:
        self.write(name, b"".join(line + b"\n" for line in lines))

    @_reporting
    def read(self, name: str) -> bytes | None:
        path, status = self._locate(name)
        if status and status.st_size > 4 * MAX_VALUE_BYTES:
            raise CorruptionError(f"{path} is larger than the limit of 1 GB. Restore it from git.")
        if not status or not (file := self._open(path)):
            return None
        with file:
            return file.read()

    @_reporting
    def _status(self, name: str) -> os.stat_result | None:
        return self._locate(name)[1]

    def stamp(self, name: str) -> Stamp | None:
        status = self._status(name)
        return stamp_of(status) if status else None

    def modified(self, name: str) -> float | None:
        status = self._status(name)
        return status.st_mtime if status else None

    @_reporting
    def write(self, name: str, data: bytes, *, expect: Stamp | None = ANY, sync: bool = True) -> Stamp | None:
        path, status = self._locate(name)
        folder = self._folders.make(parent_of(name))
        temp = self._temp_path(folder, name)
        mode = stat.S_IMODE(status.st_mode) if status else file_mode(name)
        fd = self._disk.open(temp, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        try:
            try:
                write_all(self._disk, fd, data)
                os.utime(temp, ns=(time.time_ns() - _BACKDATE_NS,) * 2)
                if sync:
                    self._disk.sync(fd)
                written = stamp_of(os.fstat(fd))
            finally:
                os.close(fd)
            if expect is not ANY and self.stamp(name) != expect:
                self._disk.remove(temp)
                return None
            self._disk.rename(temp, path)
        except BaseException:
            with suppress(FileNotFoundError):
                self._disk.remove(temp)
            raise
        # The rename moves ctime. If more than that differs, someone else has written already.
        stamp = self.stamp(name)
        if sync:
            self._sync_folder(folder)
        return stamp if stamp and stamp[:3] == written[:3] else written

    @_reporting
    def delete(self, name: str) -> None:
        path, status = self._locate(name)
        if status and stat.S_ISDIR(status.st_mode):
            self._delete_folder(path)
        elif status:
            self._disk.remove(path)
            self._sync_folder(os.path.dirname(path))

    def _delete_folder(self, path: str) -> None:
        with self.locked("trash"):
            local = self._folders.make(LOCAL)
            # One rename, so that a crash leaves the whole folder or none of it.
            self._disk.rename(path, os.path.join(local, _temp_name()))
            self._sync_folder(os.path.dirname(path))
            self._disk.sync_folder(local)
            # What an earlier crash left here goes too: it may hold secrets.
            for entry in sorted(os.scandir(local), key=lambda entry: entry.name):
                if TEMP.fullmatch(entry.name) and entry.is_dir(follow_symlinks=False):
                    self._disk.remove_folder(entry.path)

    def children(self, folder: str) -> list[str]:
        return [name for name in self._names(folder) if not (TEMP.fullmatch(name) or _DESKTOP_FILE.fullmatch(name))]

    def leftovers(self, folder: str) -> list[str]:
        return [f"{folder}/{name}".lstrip("/") for name in self._names(folder) if TEMP.fullmatch(name)]

    @_reporting
    def _names(self, folder: str) -> list[str]:
        try:
            return sorted(os.listdir(self._locate(folder)[0] if folder else self.location))
        except FileNotFoundError:
            return []

    def walk(self, folder: str) -> Iterator[tuple[str, int]]:
        for child in self.children(folder):
            name = f"{folder}/{child}" if folder else child
            status = self._status(name)
            if status and stat.S_ISDIR(status.st_mode):
                yield from self.walk(name)
            elif status:
                yield name, status.st_size

    @_reporting
    def locked(self, name: str) -> AbstractContextManager[None]:
        def prepare() -> None:
            self._lock_path(name)
            self._make_lock_folder()

        return _LockedSection(locks.wait_for_lock(self.describe(_lock_name(name)), prepare), self._sections)

    @_reporting
    def try_lock(self, name: str) -> Lock | None:
        return locks.try_lock(self._lock_path(name), self._make_lock_folder)

    @_reporting
    def is_locked(self, name: str) -> bool:
        return locks.is_locked(self._lock_path(name))

    def _sync_folder(self, path: str) -> None:
        try:
            self._disk.sync_folder(path)
        except BaseException:
            # The change shows, but may not last. The next append beside it must not outlast it.
            self._appender.forget()
            raise

    def _temp_path(self, folder: str, name: str) -> str:
        return os.path.join(folder, _temp_name())

    def _lock_path(self, name: str) -> str:
        return self._locate(_lock_name(name))[0]

    def _make_lock_folder(self) -> None:
        self._folders.make(f"{LOCAL}/locks")

    def _open(self, path: str) -> IO[bytes] | None:
        try:
            return open(path, "rb", opener=lambda path, flags: os.open(path, flags | OPEN_FLAGS))
        except (FileNotFoundError, NotADirectoryError):
            return None


def _lock_name(name: str) -> str:
    return f"{LOCAL}/locks/{name.replace('/', '.')}"


def _temp_name() -> str:
    return f".{os.urandom(6).hex()}.tmp"
