"""Every system call that changes a store's files, so that tests can put a failing disk here."""

from __future__ import annotations

import errno
import os
import shutil
import sys
import time

OPEN_FLAGS: int = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY)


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
