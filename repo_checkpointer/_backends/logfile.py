"""Reading and appending to a log file that editors, git and crashes may all have touched."""

from __future__ import annotations

import codecs
import os
import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import IO, NamedTuple

from .._core.errors import ConflictError, CorruptionError
from .._core.json import BAD_JSON, digest, loads
from .._core.limits import MAX_LINE_BYTES
from .base import LOCAL, Chunk, Cursor, Stamp
from .disk import Disk, Folders, file_mode, parent_of, write_all

_BLOCK = 1 << 20
_JOINED = b" "
"""Starts a line that was synced together with the one before it."""
_SEALED = re.compile(rb',"sum":"[0-9a-f]{16}"}\Z')

_MOST_REMEMBERED = 4096


class Mark(NamedTuple):
    """A file's part of a cursor. The checksums cover all before `offset`, and the last line there."""

    inode: int = 0
    size: int = 0
    mtime: int = 0
    ctime: int = 0
    offset: int = 0
    crc: int = 0
    tail_size: int = 0
    tail_crc: int = 0
    unterminated: bool = False

    def after(self, data: bytes, stamp: Stamp) -> Mark:
        """This mark, moved past `data`."""
        if not data:
            return Mark._make((*stamp, *self[4:]))
        tail = data[data.rfind(b"\n", 0, -1) + 1 :]
        moved = (self.offset + len(data), zlib.crc32(data, self.crc), len(tail), zlib.crc32(tail))
        return Mark._make((*stamp, *moved, not data.endswith(b"\n")))


def stamp_of(status: os.stat_result) -> Stamp:
    return (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def tells_changes(stamp: Stamp) -> bool:
    """False on a file system whose times are whole seconds: a checkout fits into one."""
    return bool(stamp[2] % 1_000_000_000 or stamp[3] % 1_000_000_000)


def batch_of(lines: Iterable[bytes]) -> bytes:
    """Lines for one write and one sync."""
    return (b"\n" + _JOINED).join(lines) + b"\n"


def read_lines(file: IO[bytes], after: Cursor, where: str, *, recheck: bool) -> Chunk:
    stamp = stamp_of(os.fstat(file.fileno()))
    mark, known = Mark(*after.mark), after.lines
    if not _only_grew(file, mark, stamp, recheck):
        mark, known = Mark(), 0
    file.seek(mark.offset)
    data = _read_up_to(file, stamp[1] - mark.offset, known, where)
    if torn := data[(start := _torn_from(data)) :]:
        data = data[:start]
    lines = (data if mark.offset else data.removeprefix(codecs.BOM_UTF8)).split(b"\n")
    if not lines[-1]:
        lines.pop()
    if b"\r" in data:
        lines = [line.rstrip(b"\r") for line in lines]
    if b"\n" + _JOINED in data or data.startswith(_JOINED):
        lines = [line.removeprefix(_JOINED) for line in lines]
    return Chunk(lines, known + 1, Cursor(known + len(lines), mark.after(data, stamp)), torn)


def _torn_from(data: bytes) -> int:
    """Where the part starts that a crash explains. In the last batch, a hole may lie before lines that are whole."""
    start = last = data.rfind(b"\n", 0, -1) + 1
    if b"\0" in data:
        while start and data.startswith((_JOINED, b"\0"), start):
            start = data.rfind(b"\n", 0, start - 1) + 1
        if (hole := data.find(b"\0", start)) >= 0:
            # An editor took the last newline, and the power failed as it was put back: the line itself is old.
            if hole == len(data) - 1 and not is_torn(data[last:hole]):
                return hole
            return data.rfind(b"\n", 0, hole) + 1
    return last if is_torn(data[last:]) else len(data)


def is_torn(last_line: bytes) -> bool:
    """Whether a crash explains a last line: it is cut short, or has zero-filled holes.

    A whole line that is merely wrong may have been acknowledged, so that is damage.
    """
    if b"\0" in last_line:
        return True
    if last_line.endswith(b"\n") or b"\r" in last_line or _SEALED.search(last_line.rstrip()[-32:]):
        return False
    if not last_line.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
        return False
    try:
        loads(last_line.removeprefix(codecs.BOM_UTF8))
    except BAD_JSON:
        return True
    return False


def _only_grew(file: IO[bytes], mark: Mark, stamp: Stamp, recheck: bool) -> bool:
    # git can put other content at the same inode and size, so a change without growth is a new file.
    if mark[:4] == stamp:
        if tells_changes(stamp):
            return True
    elif mark.unterminated or stamp[0] != mark.inode or stamp[1] <= mark.offset:
        return False
    start, wanted = (0, mark.crc) if recheck else (mark.offset - mark.tail_size, mark.tail_crc)
    file.seek(start)
    crc = 0
    for position in range(start, mark.offset, _BLOCK // 16):
        crc = zlib.crc32(file.read(min(_BLOCK // 16, mark.offset - position)), crc)
    return crc == wanted


def _read_up_to(file: IO[bytes], size: int, known: int, where: str) -> bytes:
    blocks: list[bytes] = []
    open_line = 0
    while size > 0 and (block := file.read(min(size, _BLOCK))):
        size -= len(block)
        end = block.find(b"\n")
        if open_line + (len(block) if end < 0 else end) > MAX_LINE_BYTES:
            number = known + sum(b.count(b"\n") for b in blocks) + 1
            raise CorruptionError(
                f"{where}, line {number}: longer than the limit of {MAX_LINE_BYTES >> 20} MB, so no saver "
                "wrote it. Restore the file from git, or remove that line."
            )
        open_line = open_line + len(block) if end < 0 else len(block) - block.rfind(b"\n") - 1
        blocks.append(block)
    return b"".join(blocks)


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
