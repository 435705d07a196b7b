"""Locks on files, which the operating system frees when their holder dies."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import IO

import portalocker
from portalocker import LockFlags

from .base import Lock
from .disk import OPEN_FLAGS

_TRY = LockFlags.EXCLUSIVE | LockFlags.NON_BLOCKING


class FileLock(Lock):
    """Also a context manager that releases the lock."""

    def __init__(self, path: str, file: IO[bytes], *, remove: bool) -> None:
        self._path, self._file, self._remove = path, file, remove

    def is_held(self) -> bool:
        # A lock on a file that was removed keeps nobody out.
        try:
            return not self._file.closed and os.path.samestat(os.fstat(self._file.fileno()), os.stat(self._path))
        except FileNotFoundError:
            return False

    def release(self) -> None:
        if self._file.closed:
            return
        with self._file:
            if self._remove and sys.platform != "win32" and self.is_held():
                with suppress(FileNotFoundError):
                    os.unlink(self._path)
            # Closing is not enough: a forked child shares the lock.
            portalocker.unlock(self._file)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.release()


def wait_for_lock(path: str, make_folder: Callable[[], None]) -> FileLock:
    """The file stays afterwards: making it anew for each save would slow the save's sync."""
    file = _open(path, make_folder)
    try:
        portalocker.lock(file, LockFlags.EXCLUSIVE)
    except BaseException:
        file.close()
        raise
    return FileLock(path, file, remove=False)


def try_lock(path: str, make_folder: Callable[[], None]) -> FileLock | None:
    while True:
        file = _open(path, make_folder)
        try:
            portalocker.lock(file, _TRY)
        except portalocker.AlreadyLocked:
            file.close()
            return None
        lock = FileLock(path, file, remove=True)
        if lock.is_held():
            return lock
        file.close()


def is_locked(path: str) -> bool:
    try:
        with open(os.open(path, os.O_RDONLY | OPEN_FLAGS), "rb", buffering=0) as file:
            portalocker.lock(file, LockFlags.SHARED | LockFlags.NON_BLOCKING)
            portalocker.unlock(file)
    except FileNotFoundError:
        return False
    except portalocker.AlreadyLocked:
        return True
    return False


def _open(path: str, make_folder: Callable[[], None]) -> IO[bytes]:
    flags = os.O_RDWR | os.O_CREAT | OPEN_FLAGS
    try:
        fd = os.open(path, flags, 0o666)
    except FileNotFoundError:
        make_folder()
        fd = os.open(path, flags, 0o666)
    return open(fd, "r+b", buffering=0)
