"""A store as a folder of files."""

from __future__ import annotations

import codecs
import errno
import functools
import os
import re
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import IO, Concatenate, ParamSpec, TypeVar

from .._core.errors import CorruptionError, InUseError, StorageError
from .._core.limits import MAX_LINE_BYTES, MAX_VALUE_BYTES
from . import locks
from .base import ANY, LOCAL, LOG_START, ONLY_EXISTING, Chunk, Cursor, Lock, Stamp, Storage, is_from_desktop
from .disk import OPEN_FLAGS, Disk, Folders, file_mode, parent_of, patiently, write_all
from .logfile import Appender, Mark, is_read_to_end, is_torn, read_lines, stamp_of

P = ParamSpec("P")
R = TypeVar("R")

_TEMP_NAME = re.compile(r"\.[0-9a-f]{12}\.tmp")
# File times tick coarsely. Dating our own write back makes an edit in the same tick show.
_BACKDATE_NS = 20_000_000
_MAX_DOCUMENT_BYTES = 4 * MAX_VALUE_BYTES
_LOCKS = f"{LOCAL}/locks"
_TRASH_LOCK = "trash"
_NOT_EMPTY = (errno.ENOTEMPTY, errno.EEXIST)


def _reporting(method: Callable[Concatenate[FileStorage, str, P], R]) -> Callable[Concatenate[FileStorage, str, P], R]:
    """Turn a method's `OSError` into a `StorageError` that names the file."""

    @functools.wraps(method)
    def wrapper(self: FileStorage, name: str, /, *args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return method(self, name, *args, **kwargs)
        except StorageError:
            raise
        except OSError as error:
            failure = StorageError(
                f"{error.strerror or error}. What was saved before is intact.",
                where=self.describe(name),
                fix="Mend the cause (free space, permissions), then try again.",
            )
            failure.errno = error.errno
            raise failure from error

    return wrapper


class FileStorage(Storage):
    """The back end that git can track: each log and each document is a file under one folder.

    Files are opened for each operation, because git replaces them under a running process.
    """

    def __init__(self, folder: str | os.PathLike[str], disk: Disk | None = None) -> None:
        self.location = os.path.realpath(os.path.expanduser(folder))
        self._prefix = os.path.join(self.location, "")
        self._disk = disk or Disk()
        self._folders = Folders(self.location, self._disk, self.write)
        self._locate = self._folders.locate
        self._appender = Appender(self._disk, self._folders, self.write)
        self._section = locks.Section()

    def describe(self, name: str) -> str:
        return self._prefix + name.replace("/", os.sep)

    @_reporting
    def read_log(self, name: str, after: Cursor = LOG_START, *, recheck: bool = False) -> Chunk:
        path, status = self._locate(name)
        if not status:
            return Chunk([], 1, LOG_START)
        stamp = stamp_of(status)
        # Under a lock a log is read to be built on, even if nothing is appended in the end.
        if self._section.is_open():
            self._appender.sync(name, path, stamp)
        if is_read_to_end(after, stamp):
            return Chunk([], after.lines + 1, after)
        file = _open_to_read(path)
        if not file:
            return Chunk([], 1, LOG_START)
        with file:
            return read_lines(file, after, path, recheck=recheck)

    def is_at_end(self, name: str, at: Cursor) -> bool:
        if not at.mark:
            return _is_missing(self._prefix + name)
        stamp = self._appender.durable_stamp(name)
        return stamp is not None and is_read_to_end(at, stamp) and self.has_stamp(name, stamp)

    @_reporting
    def first_line(self, name: str) -> bytes | None:
        path, _ = self._locate(name)
        file = _open_to_read(path)
        if not file:
            return None
        with file:
            while line := file.readline(MAX_LINE_BYTES):
                text = line.removeprefix(codecs.BOM_UTF8).strip()
                if not text:
                    continue
                # Only the end of a log can be torn, and it takes a whole read to tell whether this is the end.
                if is_torn(line) and not any(map(bytes.strip, self.read_log(name).lines)):
                    return None
                return text
        return None

    @_reporting
    def append_all(self, name: str, lines: Sequence[bytes], at: Cursor) -> Cursor:
        if not lines:
            return at
        # The read that gave a cursor looked for links, and the appender refuses any other file than that one.
        path = self.describe(name) if at.mark else self._locate(name)[0]
        return self._appender.append(name, path, lines, at)

    @_reporting
    def sync_log(self, name: str) -> None:
        durable = self._appender.durable_stamp(name)
        if durable and self.has_stamp(name, durable):
            return
        path, status = self._locate(name)
        if status:
            self._appender.sync(name, path, stamp_of(status))

    def write_log(self, name: str, lines: Iterable[bytes]) -> None:
        self.write(name, b"".join(line + b"\n" for line in lines))

    @_reporting
    def read(self, name: str) -> bytes | None:
        path, status = self._locate(name)
        if not status:
            return None
        if status.st_size > _MAX_DOCUMENT_BYTES:
            raise CorruptionError(f"{path} is larger than the limit of 1 GB.", where=path, fix="Restore it from git.")
        file = _open_to_read(path, buffering=0)
        if not file:
            return None
        with file:
            return file.read()

    @_reporting
    def _status(self, name: str) -> os.stat_result | None:
        return self._locate(name)[1]

    def stamp(self, name: str) -> Stamp | None:
        status = self._status(name)
        return stamp_of(status) if status else None

    def has_stamp(self, name: str, stamp: Stamp | None) -> bool:
        # No link is looked for on the way: whatever the path, this stamp is that of the same file.
        return (_stamp_at(self._prefix + name) if stamp else self.stamp(name)) == stamp

    def stamp_at(self, at: Cursor) -> Stamp | None:
        return Mark(*at.mark).stamp if at.mark else None

    def modified(self, name: str) -> float | None:
        status = self._status(name)
        return status.st_mtime if status else None

    @_reporting
    def write(self, name: str, data: bytes, *, expect: Stamp | None = ANY, sync: bool = True) -> Stamp | None:
        path, status = self._locate(name)
        if not status and expect not in (ANY, None):
            return None  # Its folder may have been removed too, and must not come back.
        folder = os.path.dirname(path)
        if not (status and self._folders.is_durable(folder)):
            self._folders.make(parent_of(name))
        temp = self._temp_path(folder, name)
        mode = stat.S_IMODE(status.st_mode) if status else file_mode(name)

        def replace() -> bool:
            # Asked before each try: the program that is in the way may be an editor that is saving the file.
            if expect is not ANY and not self.has_stamp(name, expect):
                return False
            self._disk.rename(temp, path)
            return True

        # `shutil.rmtree` stops at a name that has come or gone since it listed the folder, so there is none for long.
        nameless = self._disk.open_nameless(folder, mode) if ONLY_EXISTING.get() else None
        fd = self._disk.open(temp, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode) if nameless is None else nameless
        try:
            written = self._fill_and_close(fd, temp, data, sync=sync, has_name=nameless is None)
            if not _when_not_in_use(path, replace):
                self._disk.remove(temp)
                return None
        except BaseException:
            with suppress(FileNotFoundError):
                self._disk.remove(temp)
            raise
        stamp = _stamp_at(path)
        if sync:
            self._sync_folder(folder)
        # The rename moves ctime, a stamp's last item. If more than that differs, someone else has written already.
        return stamp if stamp and stamp[:-1] == written[:-1] else written

    def _fill_and_close(self, fd: int, path: str, data: bytes, *, sync: bool, has_name: bool) -> Stamp:
        """Write a new file's content, give it its path if it has no name yet, and return its stamp."""
        try:
            write_all(self._disk, fd, data)
            backdated = time.time_ns() - _BACKDATE_NS
            os.utime(path if has_name else fd, ns=(backdated, backdated))
            if sync:
                self._disk.sync(fd)
            if not has_name:
                self._disk.link(fd, path)
            return stamp_of(os.fstat(fd))
        finally:
            os.close(fd)

    @_reporting
    def delete(self, name: str) -> None:
        path, status = self._locate(name)
        if status and stat.S_ISDIR(status.st_mode):
            self._delete_folder(path)
        elif status:
            self._disk.remove(path)
            self._sync_folder(os.path.dirname(path))

    def _delete_folder(self, path: str) -> None:
        with self.locked(_TRASH_LOCK):
            local = self._folders.make_for_deleting(LOCAL)
            # One rename, so that a crash leaves the whole folder or none of it.
            _when_not_in_use(path, lambda: self._disk.rename(path, os.path.join(local, _temp_name())))
            self._sync_folder(os.path.dirname(path))
            self._disk.sync_folder(local)
            # What an earlier crash left here goes too: it may hold secrets.
            self._empty_trash(local)
        self.clear_locks([_TRASH_LOCK])

    def _empty_trash(self, local: str) -> None:
        for entry in sorted(os.scandir(local), key=lambda entry: entry.name):
            if _TEMP_NAME.fullmatch(entry.name) and entry.is_dir(follow_symlinks=False):
                self._disk.remove_folder(entry.path)

    @_reporting
    def remove_empty(self, folder: str) -> None:
        while "/" in folder.removeprefix(f"{LOCAL}/"):
            try:
                # The system refuses if a writer has just put something there. A look of our own could miss that.
                self._disk.remove_empty_folder(self._locate(folder)[0])
            except OSError as error:
                if error.errno in _NOT_EMPTY:
                    break
                if error.errno != errno.ENOENT:
                    raise
            folder = parent_of(folder)
        self.sync_names(folder)

    def scrub(self) -> None:
        self._scrub(LOCAL)
        self.sync_names(LOCAL)

    @_reporting
    def _scrub(self, local: str) -> None:
        with self.locked(_TRASH_LOCK):
            self._empty_trash(self._locate(local)[0])
        self.clear_locks([_TRASH_LOCK])

    @_reporting
    def sync_names(self, folder: str) -> None:
        path, status = self._locate(folder)
        if status:
            self._sync_folder(path)

    def children(self, folder: str) -> list[str]:
        names = (name for name in self._names(folder) if not _TEMP_NAME.fullmatch(name))
        return [name for name in names if not is_from_desktop(name, functools.partial(self._is_folder, folder, name))]

    def _is_folder(self, parent: str, name: str) -> bool:
        return os.path.isdir(os.path.join(self.describe(parent), name))

    def leftovers(self, folder: str) -> list[str]:
        return [f"{folder}/{name}".lstrip("/") for name in self._names(folder) if _TEMP_NAME.fullmatch(name)]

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
    def survey(self, folder: str) -> dict[str, tuple[int, Stamp]]:
        self._locate(folder)
        found = {}
        folders = [folder]
        for parent in folders:  # It grows as we go.
            for child in _listed(self._prefix + parent):
                name = f"{parent}/{child}"
                try:
                    status = os.lstat(self._prefix + name)
                except FileNotFoundError:
                    continue
                is_folder = stat.S_ISDIR(status.st_mode)
                if _TEMP_NAME.fullmatch(child) or is_from_desktop(child, is_folder.__bool__):
                    continue
                if is_folder:
                    folders.append(name)
                else:
                    found[name] = status.st_size, stamp_of(status)
        return found

    @_reporting
    def locked(self, name: str) -> AbstractContextManager[None]:
        lock = _lock_name(name)
        return locks.wait_for_lock(self._folders.path(lock), lambda: self._prepare_lock(lock), self._section)

    @_reporting
    def try_lock(self, name: str) -> Lock | None:
        return locks.try_lock(self._lock_path(name), lambda: self._prepare_lock(_lock_name(name)))

    @_reporting
    def is_locked(self, name: str) -> bool:
        return locks.is_locked(self._lock_path(name))

    def survey_locks(self) -> Callable[[str], bool]:
        found = {f"{_LOCKS}/{name}" for name in self._names(_LOCKS)}
        return lambda name: _lock_name(name) in found

    def clear_locks(self, names: Iterable[str] | None = None) -> None:
        self._clear_locks(_LOCKS, names)

    @_reporting
    def _clear_locks(self, folder: str, names: Iterable[str] | None) -> None:
        locks.clear(self._locate(folder)[0], None if names is None else map(self._lock_path, names))

    def _sync_folder(self, path: str) -> None:
        try:
            self._disk.sync_folder(path)
        except BaseException:
            # The change shows, but may not last. The next append beside it must not outlast it.
            self._appender.forget()
            raise

    def _temp_path(self, folder: str, name: str) -> str:
        """Where a document is written before it gets its name. A subclass may keep that out of the folder."""
        return os.path.join(folder, _temp_name())

    def _lock_path(self, name: str) -> str:
        return self._locate(_lock_name(name))[0]

    def _prepare_lock(self, lock: str) -> None:
        self._locate(lock)  # It refuses a link.
        self._folders.make_for_deleting(_LOCKS)


def _when_not_in_use(path: str, rename: Callable[[], R]) -> R:
    """Do a rename. Windows refuses one while any program has the file open, or a file in the folder."""
    try:
        return patiently(rename)
    except PermissionError as error:
        if sys.platform != "win32":
            raise
        raise InUseError(
            "another program has it open, or it is read-only. What was saved before is intact.",
            where=path,
            fix="Close it there, or make it writable, then try again.",
        ) from error


def _stamp_at(path: str) -> Stamp | None:
    """A file's stamp, in one system call. It is `None` also if the file cannot be reached."""
    try:
        return stamp_of(os.lstat(path))
    except OSError:
        return None


def _is_missing(path: str) -> bool:
    """Whether a file is known not to exist. For one that cannot be reached, a closer look says why."""
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def _listed(path: str) -> list[str]:
    """The names in a folder, or none if it has gone or is closed to this user. A closer look then says which."""
    try:
        return os.listdir(path)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def _open_to_read(path: str, buffering: int = -1) -> IO[bytes] | None:
    try:
        return open(path, "rb", buffering, opener=lambda path, flags: patiently(os.open, path, flags | OPEN_FLAGS))
    except (FileNotFoundError, NotADirectoryError):
        return None


def _lock_name(name: str) -> str:
    return f"{_LOCKS}/{name.replace('/', '.')}"


def _temp_name() -> str:
    return f".{os.urandom(6).hex()}.tmp"
