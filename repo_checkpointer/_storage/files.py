"""A store as a folder of files."""

from __future__ import annotations

import codecs
import functools
import os
import re
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from typing import IO, Concatenate, ParamSpec, TypeVar

from .._errors import ConflictError, CorruptionError, StorageError
from .._json import digest
from .._limits import MAX_LINE_BYTES, MAX_VALUE_BYTES
from . import locks
from .base import ANY, LOCAL, START, Chunk, Cursor, Lock, Stamp, Storage
from .disk import OPEN_FLAGS, Disk
from .logfile import Mark, is_torn, read_lines, stamp_of

P = ParamSpec("P")
R = TypeVar("R")

TEMP = re.compile(r"\.[0-9a-f]{12}\.tmp")
_BAD_NAME = re.compile(r"(^|/)\.{0,2}(/|$)|[\\\0:]")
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


class FileStorage(Storage):
    """Files are opened for each operation, because git replaces them under a running process."""

    def __init__(self, folder: str | os.PathLike[str], disk: Disk | None = None) -> None:
        self.location = os.path.realpath(os.path.expanduser(folder))
        self._disk = disk or Disk()
        self._durable_folders: set[str] = set()

    def describe(self, name: str) -> str:
        return os.path.join(self.location, *name.split("/"))

    @_reporting
    def read_log(self, name: str, after: Cursor = START, *, recheck: bool = False) -> Chunk:
        path, status = self._locate(name)
        if status and stamp_of(status) == after.mark[:4] and status.st_size == after.mark[4]:
            return Chunk([], after.lines + 1, after)
        if not status or not (file := self._open(path)):
            return Chunk([], 1, START)
        with file:
            return read_lines(file, after, path, recheck=recheck)

    @_reporting
    def first_line(self, name: str) -> bytes | None:
        if not (file := self._open(self._locate(name)[0])):
            return None
        with file:
            while line := file.readline(MAX_LINE_BYTES):
                if text := line.removeprefix(codecs.BOM_UTF8).strip():
                    return None if is_torn(line) and not file.read(1) else text
        return None

    @_reporting
    def append(self, name: str, line: bytes, at: Cursor) -> Cursor:
        mark = Mark(*at.mark)
        if not mark.offset:
            self._make_folder(_parent(name))
        # The read that gave the cursor has just looked for links on this path.
        path = self.describe(name)
        create = 0 if at.mark else os.O_CREAT
        fd = self._disk.open(path, os.O_RDWR | os.O_APPEND | create, _file_mode(name))
        try:
            found = stamp_of(os.fstat(fd))
            if found != mark[:4] and (at.mark or found[1]):
                raise ConflictError(f"{path} was changed during a save, perhaps by git. Run again.")
            if mark.size > mark.offset:
                self._set_aside_torn(name, fd, mark)
            if mark.unterminated:
                mark = self._extend(fd, b"\n", mark, path)
            return Cursor(at.lines + 1, self._extend(fd, line + b"\n", mark, path))
        finally:
            os.close(fd)

    def _extend(self, fd: int, data: bytes, mark: Mark, path: str) -> Mark:
        try:
            self._write_all(fd, data)
            self._disk.sync(fd)
            if not mark.offset:
                self._disk.sync_folder(os.path.dirname(path))
        except OSError:
            # Nobody may build on a line that is not known to be on the disk.
            self._disk.truncate(fd, mark.offset)
            raise
        return mark.after(data, stamp_of(os.fstat(fd)))

    def _set_aside_torn(self, name: str, fd: int, mark: Mark) -> None:
        os.lseek(fd, mark.offset, os.SEEK_SET)
        torn = os.read(fd, mark.size - mark.offset)
        self.write(f"{LOCAL}/{name.removeprefix(LOCAL + '/')}.{digest(torn)}.torn", torn)
        self._disk.truncate(fd, mark.offset)
        self._disk.sync(fd)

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
    def stamp(self, name: str) -> Stamp | None:
        status = self._locate(name)[1]
        return stamp_of(status) if status else None

    @_reporting
    def modified(self, name: str) -> float | None:
        status = self._locate(name)[1]
        return status.st_mtime if status else None

    @_reporting
    def write(self, name: str, data: bytes, *, expect: Stamp | None = ANY, sync: bool = True) -> Stamp | None:
        path, status = self._locate(name)
        folder = self._make_folder(_parent(name))
        temp = os.path.join(folder, _temp_name())
        mode = stat.S_IMODE(status.st_mode) if status else _file_mode(name)
        fd = self._disk.open(temp, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        try:
            try:
                self._write_all(fd, data)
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
        except OSError:
            with suppress(FileNotFoundError):
                self._disk.remove(temp)
            raise
        # The rename moves ctime. If more than that differs, someone else has written already.
        stamp = self.stamp(name)
        if sync:
            self._disk.sync_folder(folder)
        return stamp if stamp and stamp[:3] == written[:3] else written

    @_reporting
    def delete(self, name: str) -> None:
        path, status = self._locate(name)
        if not status:
            return
        if stat.S_ISDIR(status.st_mode):
            # One rename, so that a crash leaves the whole folder or none of it.
            trash = os.path.join(self._make_folder(LOCAL), _temp_name())
            self._disk.rename(path, trash)
            self._disk.sync_folder(os.path.dirname(path))
            self._disk.remove_folder(trash)
        else:
            self._disk.remove(path)
            self._disk.sync_folder(os.path.dirname(path))

    @_reporting
    def children(self, folder: str) -> list[str]:
        try:
            names = os.listdir(self._locate(folder)[0] if folder else self.location)
        except FileNotFoundError:
            return []
        return sorted(name for name in names if not TEMP.fullmatch(name))

    def walk(self, folder: str) -> Iterator[tuple[str, int]]:
        for child in self.children(folder):
            name = f"{folder}/{child}" if folder else child
            status = self._locate(name)[1]
            if status and stat.S_ISDIR(status.st_mode):
                yield from self.walk(name)
            elif status:
                yield name, status.st_size

    @_reporting
    def locked(self, name: str) -> AbstractContextManager[None]:
        return locks.wait_for_lock(self._lock_path(name), self._make_lock_folder)

    @_reporting
    def try_lock(self, name: str) -> Lock | None:
        return locks.try_lock(self._lock_path(name), self._make_lock_folder)

    @_reporting
    def is_locked(self, name: str) -> bool:
        return locks.is_locked(self._lock_path(name))

    def _lock_path(self, name: str) -> str:
        return self._locate(f"{LOCAL}/locks/{name.replace('/', '.')}")[0]

    def _make_lock_folder(self) -> None:
        self._make_folder(f"{LOCAL}/locks")

    def _locate(self, name: str) -> tuple[str, os.stat_result | None]:
        """A name's path and status. No link is followed: one from a pull request could lead anywhere."""
        steps = _steps(self.location, name)
        try:
            for path in steps:
                status = os.lstat(path)
                if stat.S_IFMT(status.st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
                    raise CorruptionError(
                        f"{path} is a link or a special file, and could lead outside the store. "
                        "Put the real file or folder in its place."
                    )
        except FileNotFoundError:
            return steps[-1], None
        return path, status

    def _open(self, path: str) -> IO[bytes] | None:
        try:
            return open(path, "rb", opener=lambda path, flags: os.open(path, flags | OPEN_FLAGS))
        except FileNotFoundError:
            return None

    def _write_all(self, fd: int, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._disk.write(fd, rest) :]

    def _make_folder(self, name: str) -> str:
        path, status = self._locate(name) if name else (self.location, None)
        if path in self._durable_folders and (status or (not name and os.path.isdir(path))):
            return path
        self._durable_folders.discard(path)
        if name:
            self._make_folder(_parent(name))
        self._make_durable(path, 0o700 if name == LOCAL else 0o777)
        if name == LOCAL and not os.path.lexists(os.path.join(path, ".gitignore")):
            # The store's own .gitignore goes away on a branch that has no store.
            self._remember(path)
            try:
                self.write(f"{LOCAL}/.gitignore", b"*\n")
            finally:
                self._durable_folders.discard(path)
        self._remember(path)
        return path

    def _remember(self, folder: str) -> None:
        if len(self._durable_folders) > 1024:
            self._durable_folders.clear()
        self._durable_folders.add(folder)

    def _make_durable(self, path: str, mode: int) -> None:
        """Sync the parent even if the folder is there: its maker may have died before doing so."""
        parent = os.path.dirname(path)
        if not os.path.isdir(parent):
            self._make_durable(parent, 0o777)
        with suppress(FileExistsError):
            self._disk.make_folder(path, mode)
        self._disk.sync_folder(parent)


@functools.lru_cache(maxsize=512)
def _steps(root: str, name: str) -> tuple[str, ...]:
    if _BAD_NAME.search(name):
        raise CorruptionError(f"{name!r} is not a name inside the store {root}. Remove or rename it.")
    parts = name.split("/")
    return tuple(os.path.join(root, *parts[: i + 1]) for i in range(len(parts)))


def _parent(name: str) -> str:
    return name.rpartition("/")[0]


def _file_mode(name: str) -> int:
    return 0o600 if name.startswith(f"{LOCAL}/") else 0o666


def _temp_name() -> str:
    return f".{os.urandom(6).hex()}.tmp"
