"""Locks on files, which the operating system frees when their holder dies."""

from __future__ import annotations

import errno
import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import IO

import portalocker
from portalocker import LockFlags

from .base import Lock
from .disk import OPEN_FLAGS

_TRY = LockFlags.EXCLUSIVE | LockFlags.NON_BLOCKING
_PROBE = LockFlags.SHARED | LockFlags.NON_BLOCKING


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
            # Closing is not enough if a forked child shares the lock. It is all that is left if this fails.
            with suppress(portalocker.LockException):
                portalocker.unlock(self._file)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.release()


def wait_for_lock(path: str, make_folder: Callable[[], None]) -> FileLock:
    """The file stays afterwards: making it anew for each save would slow the save's sync."""
    while True:
        file = _open(path, make_folder)
        try:
            # Windows gives up waiting after a while, and `git clean` may remove the file meanwhile.
            if _take(file, LockFlags.EXCLUSIVE) and (lock := FileLock(path, file, remove=False)).is_held():
                return lock
        except BaseException:
            file.close()
            raise
        file.close()


def try_lock(path: str, make_folder: Callable[[], None]) -> FileLock | None:
    while True:
        with ExitStack() as stack:
            file = stack.enter_context(_open(path, make_folder))
            if not _take(file, _TRY):
                if _has_holder(file):
                    return None
                # Only `is_locked` was in the way, and it lets go at once.
                time.sleep(0.001)
            elif (lock := FileLock(path, file, remove=True)).is_held():
                stack.pop_all()
                return lock


def is_locked(path: str) -> bool:
    try:
        with open(os.open(path, os.O_RDONLY | OPEN_FLAGS), "rb", buffering=0) as file:
            return _has_holder(file)
    except FileNotFoundError:
        return False


def _has_holder(file: IO[bytes]) -> bool:
    if not _take(file, _PROBE):
        return True
    with suppress(portalocker.LockException):
        portalocker.unlock(file)
    return False


def _take(file: IO[bytes], flags: LockFlags) -> bool:
    """Any trouble but a holder is an `OSError`, which portalocker's own errors are not."""
    try:
        portalocker.lock(file, flags)
    except portalocker.AlreadyLocked:
        return False
    except portalocker.LockException as error:
        raise OSError(errno.ENOLCK, f"The file system cannot lock a file ({error.strerror or error})") from error
    return True


def _open(path: str, make_folder: Callable[[], None]) -> IO[bytes]:
    flags = os.O_RDWR | os.O_CREAT | OPEN_FLAGS
    try:
        fd = os.open(path, flags, 0o666)
    except FileNotFoundError:
        make_folder()
        fd = os.open(path, flags, 0o666)
    return open(fd, "r+b", buffering=0)
