"""The system calls that change a store's files, and folders that outlast a power loss."""

from __future__ import annotations

import errno
import functools
import os
import shutil
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from .._core.errors import CorruptionError
from .base import LOCAL, check_name

OPEN_FLAGS: int = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY)

_ORDINARY = (stat.S_IFREG, stat.S_IFDIR)
_MOST_REMEMBERED = 4096


class Disk:
    def open(self, path: str, flags: int, mode: int) -> int:
        return os.open(path, flags | OPEN_FLAGS, mode)

    def write(self, fd: int, data: bytes | memoryview) -> int:
        return os.write(fd, data)

    def truncate(self, fd: int, size: int) -> None:
        os.ftruncate(fd, size)

    def sync(self, fd: int) -> None:
        if sys.platform == "darwin":
            import fcntl

            # A plain fsync there stops at the drive's cache.
            try:
                fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            except OSError as error:
                if error.errno not in _UNSUPPORTED:
                    raise
                os.fsync(fd)
        elif sys.platform == "linux":
            os.fdatasync(fd)
        else:
            os.fsync(fd)

    def sync_folder(self, path: str) -> None:
        if sys.platform != "win32":
            fd = os.open(path, os.O_RDONLY)
            try:
                if sys.platform == "darwin":
                    self.sync(fd)
                else:
                    os.fsync(fd)
            except OSError as error:
                # Some network and shared-folder file systems have no such thing as a folder's sync.
                if error.errno not in _UNSUPPORTED:
                    raise
            finally:
                os.close(fd)

    def rename(self, source: str, target: str) -> None:
        # Windows refuses while a reader has the target open.
        for _ in range(100 if sys.platform == "win32" else 0):
            try:
                return os.replace(source, target)
            except PermissionError:
                time.sleep(0.01)
        os.replace(source, target)

    def make_folder(self, path: str, mode: int) -> None:
        os.mkdir(path, mode)

    def remove(self, path: str) -> None:
        os.unlink(path)

    def remove_folder(self, path: str) -> None:
        shutil.rmtree(path)


def write_all(disk: Disk, fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[disk.write(fd, rest) :]


class Folders:
    """`write` replaces a document."""

    def __init__(self, root: str, disk: Disk, write: Callable[[str, bytes], object]) -> None:
        self._root, self._disk, self._write = root, disk, write
        self._durable: set[str] = set()

    def locate(self, name: str) -> tuple[str, os.stat_result | None]:
        """A name's path and status. No link is followed: one from a pull request could lead anywhere."""
        steps = _steps(self._root, name)
        try:
            for path in steps:
                status = os.lstat(path)
                if stat.S_IFMT(status.st_mode) not in _ORDINARY:
                    raise CorruptionError(
                        f"{path} is a link or a special file, and could lead outside the store. "
                        "Put the real file or folder in its place."
                    )
        except (FileNotFoundError, NotADirectoryError):
            return steps[-1], None
        return path, status

    def make(self, name: str) -> str:
        """The path of a folder, which is durable with all above it. `""` is the store's own."""
        path, status = self.locate(name) if name else (self._root, None)
        if status and not stat.S_ISDIR(status.st_mode):
            raise CorruptionError(f"{path} is a file, where the store needs a folder. Move it away.")
        if path in self._durable and (status or (not name and os.path.isdir(path))):
            return path
        self._durable.discard(path)
        if name:
            self.make(parent_of(name))
            self._make_durable(path, 0o700 if name == LOCAL else 0o777)
        else:
            self._make_root(path)
        if name == LOCAL and not os.path.lexists(os.path.join(path, ".gitignore")):
            # The store's own .gitignore goes away on a branch that has no store.
            self._durable.add(path)
            try:
                self._write(f"{LOCAL}/.gitignore", b"*\n")
            finally:
                self._durable.discard(path)
        if len(self._durable) > _MOST_REMEMBERED:
            self._durable.clear()
        self._durable.add(path)
        return path

    def _make_root(self, path: str) -> None:
        """A maker that died left at most its last folder unsynced: the deepest one that is there."""
        if (parent := os.path.dirname(path)) == path:
            return
        if os.path.isdir(path):
            # A store may stand in a folder that its user can pass through, but not open.
            with suppress(PermissionError):
                self._disk.sync_folder(parent)
        else:
            self._make_root(parent)
            self._make_durable(path, 0o777)

    def _make_durable(self, path: str, mode: int) -> None:
        """Sync the parent even if the folder is there: its maker may have died before doing so."""
        with suppress(FileExistsError):
            self._disk.make_folder(path, mode)
        self._disk.sync_folder(os.path.dirname(path))


def parent_of(name: str) -> str:
    return name.rpartition("/")[0]


def file_mode(name: str) -> int:
    return 0o600 if name.startswith(f"{LOCAL}/") else 0o666


@functools.lru_cache(maxsize=512)
def _steps(root: str, name: str) -> tuple[str, ...]:
    parts = check_name(name, root).split("/")
    return tuple(os.path.join(root, *parts[: i + 1]) for i in range(len(parts)))
