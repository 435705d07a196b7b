"""Locks on files, which the operating system frees when their holder dies."""

from __future__ import annotations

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

from .._core.process import at_exit, on_fork
from .base import Lock
from .disk import OPEN_FLAGS

_TRY = LockFlags.EXCLUSIVE | LockFlags.NON_BLOCKING
_PROBE = LockFlags.SHARED | LockFlags.NON_BLOCKING
_PROBE_SECONDS = 0.001
_MOST_IDLE = 32

# Released locks whose files are still open, by path. A plain dict, since threads share it with no mutex: whoever
# pops a lock has it alone.
_idle: dict[str, ReusableLock] = {}
_open_files: WeakSet[IO[bytes]] = WeakSet()


class FileLock(Lock):
    """A lock on an open file, which is removed on release. As a context manager, it releases itself."""

    def __init__(self, path: str, file: IO[bytes]) -> None:
        self._path = path
        self._file = file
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


class ReusableLock(FileLock):
    """A lock that is taken again and again, as a thread's is for each save.

    Its file stays, and stays open: making or opening it anew would be a good part of the cost of a save.
    """

    def take(self) -> bool:
        """Wait for the lock. On `False` this one is closed, and the caller must open the file anew.

        That happens because Windows gives up waiting after a while, and `git clean` may remove the file meanwhile.
        """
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
            return
        try:
            portalocker.unlock(self._file)
        except portalocker.LockException:
            self.close()
            return
        # It is kept unless its path has an idle one already. On Windows none is: an open file cannot be removed.
        if sys.platform == "win32" or _idle.setdefault(self._path, self) is not self:
            self.close()
        if len(_idle) > _MOST_IDLE:
            _close_idle()


def wait_for_lock(path: str, prepare: Callable[[], None]) -> ReusableLock:
    """Take a lock, however long that needs. `prepare` checks and makes the folder before the file is opened."""
    lock = _idle.pop(path, None)
    while not (lock and lock.take()):
        prepare()
        lock = ReusableLock(path, _open(path, prepare))
    return lock


def try_lock(path: str, make_folder: Callable[[], None]) -> FileLock | None:
    """Take a lock, or return `None` if someone holds it."""
    while True:
        with ExitStack() as stack:
            file = stack.enter_context(_open(path, make_folder))
            if _take(file, _TRY):
                lock = FileLock(path, file)
                # The last holder may have removed the file since it was opened.
                if lock.is_held():
                    stack.pop_all()
                    return lock
            elif _has_holder(file):
                return None
            else:
                # Only `is_locked` was in the way, and it lets go at once.
                time.sleep(_PROBE_SECONDS)


def is_locked(path: str) -> bool:
    """Whether someone holds a lock. No file is made."""
    try:
        with open(os.open(path, os.O_RDONLY | OPEN_FLAGS), "rb", buffering=0) as file:
            return _has_holder(file)
    except FileNotFoundError:
        return False


def _has_holder(file: IO[bytes]) -> bool:
    """Find out by taking a shared lock for an instant, which only a true holder prevents."""
    if not _take(file, _PROBE):
        return True
    with suppress(portalocker.LockException):
        portalocker.unlock(file)
    return False


def _take(file: IO[bytes], flags: LockFlags) -> bool:
    """Lock a file, unless it has a holder. Other trouble is an `OSError`, which portalocker's errors are not."""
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
    file = open(fd, "r+b", buffering=0)  # noqa: SIM115
    _open_files.add(file)
    return file


def _close_idle() -> None:
    with suppress(KeyError):
        while True:
            _, lock = _idle.popitem()
            lock.close()


def _leave_to_parent() -> None:
    """Close every lock file in a forked child, which would otherwise keep the locks past its parent's death."""
    _idle.clear()
    for file in list(_open_files):
        file.close()


at_exit(_close_idle)
on_fork(in_child=_leave_to_parent)
