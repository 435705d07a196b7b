"""Locks on files, which the operating system frees when their holder dies.

A lock is held while the file at its path has an exclusive lock on it. Whoever gets that must still see that the file
is at the path, since free ones are removed. A shared lock is only ever taken for an instant, to look.

A process may hold thousands of long locks. They are hard links to one locked file, and so share one descriptor.
"""

from __future__ import annotations

import errno
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from functools import partial
from io import FileIO
from operator import call
from typing import Any
from weakref import WeakValueDictionary, finalize, ref

from .._core.process import on_fork
from .base import Lock, check_may_make
from .disk import OPEN_FLAGS, patiently

if sys.platform == "win32":
    import portalocker

    _WAIT = portalocker.LockFlags.EXCLUSIVE
    _TRY = _WAIT | portalocker.LockFlags.NON_BLOCKING
    _PROBE = portalocker.LockFlags.SHARED | portalocker.LockFlags.NON_BLOCKING

    def _lock(file: FileIO, flags: portalocker.LockFlags) -> None:
        try:
            # portalocker's default here sleeps a second between tries.
            portalocker.portalocker.Win32Locker().lock(file, flags)
        except portalocker.AlreadyLocked:
            raise BlockingIOError from None
        except portalocker.LockException as error:
            raise OSError(errno.ENOLCK, error.strerror or str(error)) from error

else:
    from fcntl import LOCK_EX, LOCK_NB, LOCK_SH
    from fcntl import flock as _lock

    _WAIT = LOCK_EX
    _TRY = LOCK_EX | LOCK_NB
    _PROBE = LOCK_SH | LOCK_NB

_PAUSE_SECONDS = 0.001
_REMOVER = ".remover"
"""The lock, in each folder of locks, of whoever removes a free one."""

_open_files: dict[int, ref[FileIO]] = {}
"""By descriptor, so that it does not grow: the newest lock file that had it."""
# Each fork adds a byte to both. Unlike a mutex around forks, these cannot be left held.
_forks_begun = bytearray()
_forks_ended = bytearray()
_anchors: WeakValueDictionary[str, _Anchor] = WeakValueDictionary()
"""By folder. Threads share it with no mutex: if two make an anchor at once, both anchors work."""


class FileLock(Lock):
    """A long lock with a file of its own, which is removed on release."""

    def __init__(self, path: str, file: FileIO) -> None:
        self.path = path
        self._file = file

    def take(self) -> bool:
        """Lock the file. False if it has a holder, has been removed, or stands for a dead process's other locks too."""
        return _take(self._file, _TRY) and self.is_held() and os.fstat(self._file.fileno()).st_nlink <= 1

    def close(self) -> None:
        """Give up, and leave the file to whoever may hold it."""
        self._file.close()

    def is_held(self) -> bool:
        return self.covers(self.path)

    def covers(self, path: str) -> bool:
        """Whether a path leads to the file that this one has locked."""
        return _is_at(self._file, path)

    def release(self) -> None:
        if self._file.closed:
            return
        with self._file:
            if sys.platform != "win32" and self.is_held():
                _remove(self.path)
        if sys.platform == "win32":
            _remove(self.path)


class _Anchor:
    """The locked file that a process's long locks in one folder are links to. It goes with the last of them."""

    def __init__(self, lock: FileLock) -> None:
        self.lock = lock
        self.owners: dict[str, object] = {}
        """By path: the token of the `LinkedLock` that has it. The links themselves cannot be told apart."""
        # At exit a call may still be running.
        finalize(self, lock.release).atexit = False


class LinkedLock(Lock):
    """A long lock that is a link to an anchor. Like an open file, it is freed when it is dropped."""

    _anchor: _Anchor | None = None

    def __init__(self, path: str, anchor: _Anchor) -> None:
        self._path = path
        self._token = object()
        self._anchor = anchor

    def take(self) -> bool:
        """Make the link. False if the path is taken, or the file system has no links, or no more for this file."""
        anchor = self._anchor
        assert anchor
        if anchor.owners.setdefault(self._path, self._token) is not self._token:
            return False
        with suppress(OSError):
            os.link(anchor.lock.path, self._path)
        return self.is_held()

    def is_held(self) -> bool:
        anchor = self._anchor
        return bool(anchor and anchor.owners.get(self._path) is self._token and anchor.lock.covers(self._path))

    def release(self) -> None:
        try:
            self._unlink()
        except BaseException:
            # Ctrl-C must not keep the lock. If the link cannot be removed, it is free once its anchor has gone.
            _anchors.pop(os.path.dirname(self._path), None)
            self._unlink()
            raise
        finally:
            self._anchor = None

    def _unlink(self) -> None:
        if self.is_held():
            _remove(self._path)
        elif self._anchor and not self._anchor.lock.is_held():
            # The folder may have been moved, link and all. If it comes back, new locks must not keep that link held.
            _anchors.pop(os.path.dirname(self._path), None)
        if self._anchor and self._anchor.owners.get(self._path) is self._token:
            del self._anchor.owners[self._path]

    def __del__(self) -> None:
        if self._anchor:
            self.release()


class Section(threading.local):
    """Knows whether this thread is inside a `with` block of a lock."""

    outermost: Callable[[], FileIO | None] = staticmethod(lambda: None)

    def is_open(self) -> bool:
        file = self.outermost()
        return file is not None and not file.closed


def wait_for_lock(
    path: str, prepare: Callable[[], None], section: Section | None = None
) -> AbstractContextManager[None]:
    """Take a lock for a `with` block, however long that needs. `prepare` is called before its file is made.

    The file stays afterwards: making it anew would be a good part of the cost of a save.
    """
    # The result is the bare file, and no variable keeps it. Its `__exit__` is C code, which Ctrl-C cannot cut short,
    # and before the block begins Ctrl-C drops the file, which closes it.
    files: list[Any] = []
    try:
        while True:
            files.append(_open_or_make(path, prepare))
            if section and not section.is_open():
                section.outermost = ref(files[0])
            if _take(files[0], _WAIT) and _is_at(files[0], path):
                return files.pop()  # type: ignore[no-any-return]
            files.pop().close()
    except BaseException:
        for file in files:
            file.close()
        raise


def try_lock(path: str, prepare: Callable[[], None]) -> Lock | None:
    """Take a lock to hold for long, or return `None` if someone holds it."""
    while not is_locked(path):
        # What a dead process left may be one file under many names. Locking that would lock them all.
        _remove_if_free(path)
        locks: list[Lock | None] = []  # As in `wait_for_lock`, no variable keeps the result.
        try:
            locks.append(_try_link(path, prepare) or _try_file(path, prepare))
            if locks[0]:
                return locks.pop()
        except BaseException:
            locks.clear()
            raise
        time.sleep(_PAUSE_SECONDS)  # It may be only `is_locked` that was in the way.
    return None


def is_locked(path: str) -> bool:
    """Whether someone holds a lock. No file is made."""
    try:
        with _open(path, os.O_RDONLY) as file:
            return not _take(file, _PROBE)
    except FileNotFoundError:
        return False


def names_in(folder: str) -> set[str]:
    """The names of the files in a folder of locks. A lock that is held has one."""
    try:
        return set(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return set()


def clear(folder: str, paths: Iterable[str] | None = None) -> None:
    """Remove the files of the free locks in a folder: those at `paths`, or all."""
    if paths is None:
        paths = []
        with suppress(FileNotFoundError), os.scandir(folder) as entries:
            paths = [entry.path for entry in entries if entry.is_file(follow_symlinks=False)]
    for path in paths:
        _remove_if_free(path)


def _try_link(path: str, prepare: Callable[[], None]) -> LinkedLock | None:
    # Windows removes no name of a file that is open.
    if sys.platform == "win32":
        return None
    folder = os.path.dirname(path)
    anchor = _anchors.get(folder)
    if not (anchor and anchor.lock.is_held()):
        file_lock = _try_file(os.path.join(folder, f".anchor-{os.urandom(8).hex()}"), prepare)
        if not file_lock:
            return None
        anchor = _anchors[folder] = _Anchor(file_lock)
    locks = [LinkedLock(path, anchor)]
    try:
        return locks.pop() if locks[0].take() else None
    finally:
        for lock in locks:
            lock.release()


def _try_file(path: str, prepare: Callable[[], None]) -> FileLock | None:
    locks = [FileLock(path, _open_or_make(path, prepare))]
    try:
        return locks.pop() if locks[0].take() else None
    finally:
        for lock in locks:
            lock.close()


def _remove_if_free(path: str) -> None:
    """Remove a lock's file, unless it has a holder. Whoever is waiting for it then makes a new one."""
    if sys.platform == "win32":
        _remove(path)
        return
    if not os.path.lexists(path):
        return
    # The shared lock keeps takers out, and does not make the file's other names look held. But it lets a second
    # remover in, who could remove the next holder's file.
    remover = os.path.join(os.path.dirname(path), _REMOVER)
    with suppress(FileNotFoundError), wait_for_lock(remover, lambda: None):
        with suppress(FileNotFoundError), _open(path, os.O_RDONLY) as file:
            if _take(file, _PROBE) and _is_at(file, path):
                _remove(path)
        _remove(remover)


def _remove(path: str) -> None:
    """Remove a lock's file. Windows refuses while anyone has it open, which is all the care that it needs there."""
    expected = (FileNotFoundError, PermissionError) if sys.platform == "win32" else (FileNotFoundError,)
    with suppress(*expected):
        os.unlink(path)


def _is_at(file: FileIO, path: str) -> bool:
    """Whether a file is open and has this name. A lock on one that was removed, as by `git clean`, keeps nobody out."""
    try:
        return not file.closed and os.path.samestat(os.fstat(file.fileno()), os.lstat(path))
    except FileNotFoundError:
        return False


def _take(file: FileIO, flags: Any) -> bool:
    """Lock a file until it is closed, unless it has a holder."""
    try:
        _lock(file, flags)
    except (BlockingIOError, PermissionError):  # Some network file systems give the second.
        return False
    except OSError as error:
        raise OSError(errno.ENOLCK, f"The file system cannot lock a file ({error.strerror})") from error
    return True


def _open_or_make(path: str, prepare: Callable[[], None]) -> FileIO:
    try:
        return _open(path, os.O_RDWR)
    except OSError:
        check_may_make(path)
        prepare()  # If the file is not just missing, this or the next try says what is wrong.
    return _open(path, os.O_RDWR | os.O_CREAT)


def _open(path: str, flags: int) -> FileIO:
    """Open a file that no forked child keeps open."""
    while True:
        forks = len(_forks_ended)
        file = FileIO(patiently(os.open, path, flags | OPEN_FLAGS, 0o666))
        _open_files[file.fileno()] = ref(file)
        if len(_forks_begun) <= forks:
            return file
        # A child may have got the file before it was listed, and would share any lock on it.
        file.close()
        time.sleep(_PAUSE_SECONDS)


def _leave_to_parent() -> None:
    """Close every lock file in a forked child, which would otherwise hold its parent's locks all its life."""
    _forks_begun.clear()
    _forks_ended.clear()
    _anchors.clear()
    for file in filter(None, map(call, list(_open_files.values()))):
        file.close()


on_fork(before=partial(_forks_begun.append, 0), in_parent=partial(_forks_ended.append, 0), in_child=_leave_to_parent)
