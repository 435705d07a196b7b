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
from itertools import accumulate
from typing import TypeVar

from .._core.errors import CorruptionError
from .._core.process import pauses
from .base import LOCAL, ONLY_EXISTING, check_name

T = TypeVar("T")

OPEN_FLAGS: int = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
"""For every file of a store: no link is followed, and Windows translates no line ending."""

_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY)
_ORDINARY = (stat.S_IFREG, stat.S_IFDIR)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_DESCRIPTORS = "/proc/self/fd"
_PATIENCE_SECONDS = 1.0
_FIRST_PAUSE = 0.001
_LONGEST_PAUSE = 0.02
_MOST_REMEMBERED = 4096


class Disk:
    """Every system call that changes a store. The crash tests put a disk that can lose power in its place."""

    def open(self, path: str, flags: int, mode: int) -> int:
        return patiently(os.open, path, flags | OPEN_FLAGS, mode)

    def open_nameless(self, folder: str, mode: int) -> int | None:
        """A new file that no listing shows until `link` names it, or `None` where the system has no such thing."""
        if sys.platform == "linux" and os.path.isdir(_DESCRIPTORS):
            with suppress(OSError):  # If more is wrong than that, `open` will say.
                return os.open(folder, os.O_TMPFILE | os.O_WRONLY, mode)
        return None

    def link(self, fd: int, path: str) -> None:
        os.link(f"{_DESCRIPTORS}/{fd}", path, src_dir_fd=fd)  # Without a descriptor, Python follows no link.

    def write(self, fd: int, data: bytes | memoryview) -> int:
        return os.write(fd, data)

    def truncate(self, fd: int, size: int) -> None:
        os.ftruncate(fd, size)

    def sync(self, fd: int) -> None:
        """Make a file's content durable."""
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
        """Make the names in a folder durable, where the system has a way to."""
        if sys.platform == "win32":
            return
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
        """Put a file or a folder in another's place, atomically."""
        os.replace(source, target)

    def make_folder(self, path: str, mode: int) -> None:
        os.mkdir(path, mode)

    def remove(self, path: str) -> None:
        patiently(os.unlink, path)

    def remove_folder(self, path: str) -> None:
        patiently(shutil.rmtree, path)

    def remove_empty_folder(self, path: str) -> None:
        os.rmdir(path)


def patiently(work: Callable[..., T], *args: object) -> T:
    """Do something to a file. Windows may refuse while another program uses that file, so there try for a while."""
    if sys.platform == "win32":
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for pause in pauses(_FIRST_PAUSE, _LONGEST_PAUSE):
            with suppress(PermissionError):
                return work(*args)
            if time.monotonic() > deadline:
                break
            time.sleep(pause)
    return work(*args)


def is_disk_full(error: OSError) -> bool:
    """Whether something failed for lack of room: on the disk, in a quota, or under a limit on a file's size."""
    return error.errno in _NO_ROOM


def write_all(disk: Disk, fd: int, data: bytes) -> None:
    """Write until nothing is left, since one system call may take only a part."""
    written = disk.write(fd, data)
    while written < len(data):
        written += disk.write(fd, memoryview(data)[written:])


class Folders:
    """The folders of a store: finding a name in them safely, and making them so that they outlast a power loss."""

    def __init__(self, root: str, disk: Disk, write_document: Callable[[str, bytes], object]) -> None:
        self._root = root
        self._disk = disk
        self._write_document = write_document
        # The folders known to be synced. A plain set, since threads share it with no lock. Forgetting costs a sync.
        self._durable: set[str] = set()

    def path(self, name: str) -> str:
        """A name's path, with no look at the disk."""
        return _paths_down_to(self._root, name)[-1]

    def locate(self, name: str) -> tuple[str, os.stat_result | None]:
        """A name's path and status. No link is followed: one from a pull request could lead anywhere."""
        paths = _paths_down_to(self._root, name)
        try:
            for path in paths:
                status = os.lstat(path)
                if stat.S_IFMT(status.st_mode) not in _ORDINARY:
                    raise CorruptionError(
                        f"{path} is a link or a special file, and could lead outside the store.",
                        where=path,
                        fix="Put the real file or folder in its place.",
                    )
        except (FileNotFoundError, NotADirectoryError):
            return paths[-1], None
        return path, status

    def is_durable(self, path: str) -> bool:
        """Whether `make` would have nothing to do for a folder that is there."""
        return path in self._durable

    def make(self, name: str) -> str:
        """Make a folder if need be, durable with all above it, and return its path. `""` is the store's own."""
        if name:
            path, status = self.locate(name)
            if status and not stat.S_ISDIR(status.st_mode):
                raise CorruptionError(
                    f"{path} is a file, where the store needs a folder.", where=path, fix="Move it away."
                )
            exists = status is not None
        else:
            path = self._root
            exists = os.path.isdir(path)
        if exists and path in self._durable:
            return path

        self._durable.discard(path)
        if name:
            self.make(parent_of(name))
            self._make_durable(path, 0o700 if name == LOCAL else 0o777)
        else:
            self._make_root(path)
        if name == LOCAL:
            self._keep_out_of_git(path)
        if len(self._durable) > _MOST_REMEMBERED:
            self._durable.clear()
        self._durable.add(path)
        return path

    def make_for_deleting(self, name: str) -> str:
        """As `make`, for a folder in `.local/` that a deletion needs. On a full disk, the bare folder will do."""
        try:
            return self.make(name)
        except OSError as error:
            if not is_disk_full(error):
                raise
        path, _ = self.locate(name)
        self._make_durable(path, 0o777)
        return path

    def _keep_out_of_git(self, local_path: str) -> None:
        """Give `.local/` its own `.gitignore`, since the store's goes away on a branch that has no store."""
        if os.path.lexists(os.path.join(local_path, ".gitignore")):
            return
        # The write asks for this folder in turn, and must not come back here.
        try:
            self._durable.add(local_path)
            self._write_document(f"{LOCAL}/.gitignore", b"*\n")
        finally:
            self._durable.discard(local_path)

    def _make_root(self, path: str) -> None:
        """Make the store's own folder and those above it.

        A maker that died left at most its last folder unsynced: the deepest one that is there.
        """
        parent = os.path.dirname(path)
        if parent == path:
            return
        if os.path.isdir(path):
            # A store may stand in a folder that its user can pass through, but not open.
            with suppress(PermissionError):
                self._disk.sync_folder(parent)
        else:
            self._make_root(parent)
            self._make_durable(path, 0o777)

    def _make_durable(self, path: str, mode: int) -> None:
        """Make a folder, and sync its parent even if it was there: its maker may have died before doing so."""
        if ONLY_EXISTING.get():
            os.stat(path)  # It raises for one that is gone.
        else:
            with suppress(FileExistsError):
                self._disk.make_folder(path, mode)
        self._disk.sync_folder(os.path.dirname(path))


def parent_of(name: str) -> str:
    return name.rpartition("/")[0]


def file_mode(name: str) -> int:
    """The permissions of a new file. What stays out of git may be secret, so it is for its owner only."""
    return 0o600 if name.startswith(f"{LOCAL}/") else 0o666


@functools.lru_cache(maxsize=512)
def _paths_down_to(root: str, name: str) -> tuple[str, ...]:
    """The path of each folder on the way to a name, and last its own."""
    parts = [os.sep + part for part in check_name(name, root).split("/")]
    return tuple(accumulate(parts, initial=root.rstrip(os.sep)))[1:]
