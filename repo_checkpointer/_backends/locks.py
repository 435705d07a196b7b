"""Locks on files, which the operating system frees when their holder dies."""

from __future__ import annotations

import atexit
import errno
import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import IO
from weakref import WeakSet

import portalocker
from portalocker import LockFlags

from .base import Lock
from .disk import OPEN_FLAGS

_TRY = LockFlags.EXCLUSIVE | LockFlags.NON_BLOCKING
_MOST_IDLE = 32
_PROBE = LockFlags.SHARED | LockFlags.NON_BLOCKING


class FileLock(Lock):
    """Releasing it removes its file. It is also a context manager that releases it."""

    def __init__(self, path: str, file: IO[bytes]) -> None:
        self._path, self._file = path, file
        self._status = os.fstat(file.fileno())

    def is_held(self) -> bool:
        # A lock on a file that was removed keeps nobody out.
        try:
            return not self._file.closed and os.path.samestat(self._status, os.lstat(self._path))
        except FileNotFoundError:
            return False

    def release(self) -> None:
        if self._file.closed:
            return
        with self._file:
            if sys.platform != "win32" and self.is_held():
                with suppress(FileNotFoundError):
                    os.unlink(self._path)
            # Closing is not enough while a new child still shares the lock. It is all that is left if this fails.
            with suppress(portalocker.LockException):
                portalocker.unlock(self._file)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.release()


class KeptLock(FileLock):
    """Its file stays, and stays open: making or opening it anew would be a good part of the cost of a save."""

    def take(self) -> bool:
        """Windows gives up waiting after a while, and `git clean` may remove the file meanwhile."""
        try:
            if _take(self._file, LockFlags.EXCLUSIVE) and self.is_held():
                return True
        except BaseException:
            self.close()
            raise
        self.close()
        return False

    def close(self) -> None:
        self._file.close()

    def release(self) -> None:
        if self._file.closed:
            return None
        try:
            portalocker.unlock(self._file)
        except portalocker.LockException:
            return self.close()
        # On Windows an open file cannot be removed.
        if sys.platform == "win32" or _idle.setdefault(self._path, self) is not self:
            self.close()
        if len(_idle) > _MOST_IDLE:
            _close_idle()


_idle: dict[str, KeptLock] = {}
_files: WeakSet[IO[bytes]] = WeakSet()


@atexit.register
def _close_idle() -> None:
    with suppress(KeyError):
        while True:
            _idle.popitem()[1].close()


def _leave_to_parent() -> None:
    """A forked child shares the locks on its open files, and would keep them past its parent's death."""
    _idle.clear()
    for file in list(_files):
        file.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)


def wait_for_lock(path: str, prepare: Callable[[], None]) -> KeptLock:
    """`prepare` is called before the file is opened. It checks and makes the folder."""
    lock = _idle.pop(path, None)
    while not (lock and lock.take()):
        prepare()
        lock = KeptLock(path, _open(path, prepare))
    return lock


def try_lock(path: str, make_folder: Callable[[], None]) -> FileLock | None:
    while True:
        with ExitStack() as stack:
            file = stack.enter_context(_open(path, make_folder))
            if not _take(file, _TRY):
                if _has_holder(file):
                    return None
                # Only `is_locked` was in the way, and it lets go at once.
                time.sleep(0.001)
            elif (lock := FileLock(path, file)).is_held():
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
    _files.add(file := open(fd, "r+b", buffering=0))  # noqa: SIM115
    return file
