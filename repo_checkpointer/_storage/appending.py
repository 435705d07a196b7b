"""Appending to a log file so that all which was acknowledged outlasts a power loss."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress

from .._errors import ConflictError
from .._json import digest
from .base import LOCAL, Cursor, Stamp
from .disk import Disk, write_all
from .folders import Folders, file_mode, parent_of
from .logfile import Mark, batch_of, stamp_of

_MOST_REMEMBERED = 4096


class Appender:
    """`write` replaces a document. Each `path` is that of `name`, and was just looked at for links."""

    def __init__(self, disk: Disk, folders: Folders, write: Callable[[str, bytes], object]) -> None:
        self._disk, self._folders, self._write = disk, folders, write
        self._durable: dict[str, Stamp] = {}

    def append(self, name: str, path: str, lines: Sequence[bytes], at: Cursor) -> Cursor:
        mark = Mark(*at.mark)
        if not at.mark:
            self._folders.make(parent_of(name))
        try:
            fd = self._disk.open(path, os.O_RDWR | os.O_APPEND | (0 if at.mark else os.O_CREAT), file_mode(name))
        except FileNotFoundError:
            raise _changed(path) from None
        try:
            found = stamp_of(os.fstat(fd))
            if found != mark[:4] and (at.mark or found[1]):
                raise _changed(path)
            if at.mark:
                self.sync(name, path, found)
            else:
                self._disk.sync_folder(os.path.dirname(path))
            if mark.size > mark.offset:
                self._set_aside_torn(name, fd, mark)
            if mark.unterminated:
                mark = self._extend(fd, b"\n", mark, path)
            return Cursor(at.lines + len(lines), self._extend(fd, batch_of(lines), mark, path))
        finally:
            os.close(fd)

    def sync(self, name: str, path: str, stamp: Stamp) -> None:
        """Whoever wrote a log last may have synced neither it nor its folder: git, or a writer that died."""
        if self._durable.get(path) == stamp:
            return
        folder = self._folders.make(parent_of(name))
        with suppress(FileNotFoundError):
            # Only Windows needs the right to write for a sync.
            fd = self._disk.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY, 0)
            try:
                self._disk.sync(fd)
            finally:
                os.close(fd)
            self._disk.sync_folder(folder)
            self._note_durable(path, stamp)

    def forget(self) -> None:
        """Have each log, and its folder, synced before the next append to it."""
        self._durable.clear()

    def _note_durable(self, path: str, stamp: Stamp) -> None:
        if len(self._durable) > _MOST_REMEMBERED:
            self.forget()
        self._durable[path] = stamp

    def _extend(self, fd: int, data: bytes, mark: Mark, path: str) -> Mark:
        try:
            write_all(self._disk, fd, data)
            self._disk.sync(fd)
        except OSError:
            # Nobody may build on a line that is not known to be on the disk.
            self._durable.pop(path, None)
            self._disk.truncate(fd, mark.offset)
            raise
        self._note_durable(path, stamp := stamp_of(os.fstat(fd)))
        return mark.after(data, stamp)

    def _set_aside_torn(self, name: str, fd: int, mark: Mark) -> None:
        os.lseek(fd, mark.offset, os.SEEK_SET)
        torn = os.read(fd, mark.size - mark.offset)
        self._write(f"{LOCAL}/{name.removeprefix(LOCAL + '/')}.{digest(torn)}.torn", torn)
        self._disk.truncate(fd, mark.offset)
        self._disk.sync(fd)


def _changed(path: str) -> ConflictError:
    return ConflictError(f"{path} was changed during a save, perhaps by git. Run again.")
