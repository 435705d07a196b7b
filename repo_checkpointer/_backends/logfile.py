"""Reading and appending to a log file that editors, git and crashes may all have touched."""

from __future__ import annotations

import codecs
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import IO, NamedTuple

from .._core.errors import ConflictError, CorruptionError
from .._core.json import BAD_JSON, digest, loads
from .._core.limits import MAX_LINE_BYTES
from .base import LOCAL, Chunk, Cursor, Stamp
from .disk import Disk, Folders, file_mode, parent_of, write_all

_READ_BYTES = 1 << 20
_CHECKSUM_BYTES = 64 << 10
_SECOND_NS = 1_000_000_000
_MOST_REMEMBERED = 4096

_JOINED = b" "
"""Starts a line that was synced together with the one before it. Such lines make a batch."""
_SEALED = re.compile(rb',"sum":"[0-9a-f]{16}"}\Z')
_SEAL_BYTES = 32  # Enough of a line's end to hold that.


class Mark(NamedTuple):
    """A file's part of a cursor: its stamp when it was read, and enough to tell whether it has only grown since."""

    inode: int = 0
    size: int = 0
    mtime: int = 0
    ctime: int = 0
    offset: int = 0
    """Where the whole lines end. Anything between here and `size` is torn."""
    crc: int = 0
    """Of all before `offset`."""
    tail_size: int = 0
    tail_crc: int = 0
    """Of the last line before `offset`, which has `tail_size` bytes."""
    unterminated: bool = False
    """Whether that line lacks its newline."""

    @property
    def stamp(self) -> Stamp:
        return self[:_STAMP_ITEMS]

    def after(self, data: bytes, stamp: Stamp) -> Mark:
        """This mark, moved past `data`, in a file that now has `stamp`."""
        if not data:
            return Mark._make(stamp + self[_STAMP_ITEMS:])
        offset = self.offset + len(data)
        crc = zlib.crc32(data, self.crc)
        tail = data[_start_of_line(data, len(data) - 1) :]
        unterminated = not data.endswith(b"\n")
        return Mark._make((*stamp, offset, crc, len(tail), zlib.crc32(tail), unterminated))


# A mark starts with the items of a stamp, and `offset` comes next.
_STAMP_ITEMS = _OFFSET = Mark._fields.index("offset")


def stamp_of(status: os.stat_result) -> Stamp:
    # On Windows ctime is when the file was made if it is asked by name, and its last change if by descriptor.
    ctime = 0 if sys.platform == "win32" else status.st_ctime_ns
    return (status.st_ino, status.st_size, status.st_mtime_ns, ctime)


def is_read_to_end(cursor: Cursor, stamp: Stamp) -> bool:
    """Whether a file's stamp alone proves that it has nothing after a cursor, so that it need not be opened."""
    _, size, _, _ = stamp
    mark = cursor.mark
    return stamp == mark[:_STAMP_ITEMS] and size == mark[_OFFSET] and shows_changes(stamp)


def shows_changes(stamp: Stamp) -> bool:
    """Whether a stamp can be trusted. Not where file times are whole seconds: a checkout fits into one."""
    _, _, mtime, ctime = stamp
    return bool(mtime % _SECOND_NS or ctime % _SECOND_NS)


def read_lines(file: IO[bytes], after: Cursor, where: str, *, recheck: bool) -> Chunk:
    """`Storage.read_log` for an open file."""
    status = os.fstat(file.fileno())
    stamp = stamp_of(status)
    mark = Mark(*after.mark)
    known_lines = after.lines
    if not _only_grew(file, mark, stamp, recheck):
        mark = Mark()
        known_lines = 0
    file.seek(mark.offset)
    data = _read_up_to(file, status.st_size - mark.offset, known_lines, where)
    end = _torn_from(data)
    whole, torn = data[:end], data[end:]
    lines = _split_lines(whole, starts_file=not mark.offset)
    cursor = Cursor(known_lines + len(lines), mark.after(whole, stamp))
    return Chunk(lines, known_lines + 1, cursor, torn)


def _only_grew(file: IO[bytes], mark: Mark, stamp: Stamp, recheck: bool) -> bool:
    """Whether a file still starts with what was read of it. Without `recheck`, only the last line is compared."""
    inode, size, _, _ = stamp
    if mark.stamp == stamp:
        if shows_changes(stamp):
            return True
    # git can put other content at the same inode and size, so a change without growth is a new file.
    elif mark.unterminated or inode != mark.inode or size <= mark.offset:
        return False
    if recheck:
        return _crc_of(file, 0, mark.offset) == mark.crc
    return _crc_of(file, mark.offset - mark.tail_size, mark.offset) == mark.tail_crc


def _crc_of(file: IO[bytes], start: int, end: int) -> int:
    file.seek(start)
    crc = 0
    for position in range(start, end, _CHECKSUM_BYTES):
        crc = zlib.crc32(file.read(min(_CHECKSUM_BYTES, end - position)), crc)
    return crc


def _read_up_to(file: IO[bytes], size: int, known_lines: int, where: str) -> bytes:
    """The next `size` bytes. They are read in blocks, to refuse an endless line before it fills the memory."""
    blocks: list[bytes] = []
    open_line = 0  # The bytes since the last newline.
    while size > 0 and (block := file.read(min(size, _READ_BYTES))):
        size -= len(block)
        newline = block.find(b"\n")
        open_line += len(block) if newline < 0 else newline
        if open_line > MAX_LINE_BYTES:
            number = known_lines + sum(earlier.count(b"\n") for earlier in blocks) + 1
            raise CorruptionError(
                f"longer than the limit of {MAX_LINE_BYTES >> 20} MB, so no saver wrote it.",
                where=f"{where}, line {number}",
                fix="Restore the file from git, or remove that line.",
            )
        if newline >= 0:
            open_line = len(block) - _start_of_line(block, len(block))
        blocks.append(block)
    return b"".join(blocks)


def _split_lines(data: bytes, *, starts_file: bool) -> list[bytes]:
    """The lines, without the BOM and the CRs that an editor may add, and without the marks of a batch."""
    lines = (data.removeprefix(codecs.BOM_UTF8) if starts_file else data).split(b"\n")
    if not lines[-1]:
        lines.pop()
    if b"\r" in data:
        lines = [line.rstrip(b"\r") for line in lines]
    if b"\n" + _JOINED in data or data.startswith(_JOINED):
        lines = [line.removeprefix(_JOINED) for line in lines]
    return lines


def _start_of_line(data: bytes, index: int) -> int:
    """Where the line starts that has the byte at `index`. A newline belongs to the line that it ends."""
    return data.rfind(b"\n", 0, index) + 1


def _torn_from(data: bytes) -> int:
    """Where the part starts that a crash explains, or the length of the data if there is none."""
    last_line = _start_of_line(data, len(data) - 1)
    hole = _hole_in_last_batch(data, last_line)
    if hole is None:
        return last_line if is_torn(data[last_line:]) else len(data)
    # An editor took the last newline, and the power failed as it was put back: the line itself is old.
    if hole == len(data) - 1 and not is_torn(data[last_line:hole]):
        return hole
    return _start_of_line(data, hole)


def _hole_in_last_batch(data: bytes, last_line: int) -> int | None:
    """The index of the last batch's first zero byte. A power loss can leave one before lines that are whole."""
    if b"\0" not in data:
        return None
    start = last_line
    while start and data.startswith((_JOINED, b"\0"), start):
        start = _start_of_line(data, start - 1)
    hole = data.find(b"\0", start)
    return hole if hole >= 0 else None


def is_torn(last_line: bytes) -> bool:
    """Whether a crash explains a last line: it is cut short, or has zero-filled holes.

    A whole line that is merely wrong may have been acknowledged, so that is damage.
    """
    if b"\0" in last_line:
        return True
    if last_line.endswith(b"\n") or b"\r" in last_line or _SEALED.search(last_line.rstrip()[-_SEAL_BYTES:]):
        return False
    text = last_line.removeprefix(codecs.BOM_UTF8)
    if not text.lstrip().startswith(b"{"):
        return False
    try:
        loads(text)
    except BAD_JSON:
        return True
    return False


def batch_of(lines: Iterable[bytes]) -> bytes:
    """Lines for one write and one sync."""
    return (b"\n" + _JOINED).join(lines) + b"\n"


class Appender:
    """Adds lines to a store's logs, so that no line outlasts a power loss without all that came before it.

    Each `path` is that of `name`, and was looked at for links when its file was last read.
    """

    def __init__(self, disk: Disk, folders: Folders, write_document: Callable[[str, bytes], object]) -> None:
        self._disk = disk
        self._folders = folders
        self._write_document = write_document
        # Each log's stamp when it was last synced. A plain dict, since every save uses it, from any thread and with
        # no lock. Forgetting costs a sync.
        self._durable: dict[str, Stamp] = {}
        self.durable_stamp = self._durable.get

    def append(self, name: str, path: str, lines: Sequence[bytes], at: Cursor) -> Cursor:
        """`Storage.append_all`. It first mends the file's end, if that is torn or lacks its newline."""
        mark = at.mark if type(at.mark) is Mark else Mark(*at.mark)
        is_new = not at.mark
        flags = os.O_RDWR | os.O_APPEND
        if is_new:
            self._folders.make(parent_of(name))
            flags |= os.O_CREAT
        try:
            fd = self._disk.open(path, flags, file_mode(name))
        except FileNotFoundError:
            raise _changed(path) from None
        try:
            status = os.fstat(fd)
            stamp = stamp_of(status)
            is_as_read = status.st_size == 0 if is_new else stamp == mark.stamp
            if not is_as_read:
                raise _changed(path)
            if is_new:
                self._disk.sync_folder(os.path.dirname(path))
            else:
                self.sync(name, path, stamp)
            if mark.size > mark.offset:
                self._set_aside_torn(name, fd, mark)
            if mark.unterminated:
                mark = self._extend(fd, b"\n", mark, name)
            mark = self._extend(fd, batch_of(lines), mark, name)
            return Cursor(at.lines + len(lines), mark)
        finally:
            os.close(fd)

    def sync(self, name: str, path: str, stamp: Stamp) -> None:
        """Make a log and its folder durable. Its last writer may have synced neither: git, or a writer that died."""
        if self._durable.get(name) == stamp:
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
            self._note_durable(name, stamp)

    def forget(self) -> None:
        """Have each log, and its folder, synced before the next append to it."""
        self._durable.clear()

    def _note_durable(self, name: str, stamp: Stamp) -> None:
        if len(self._durable) > _MOST_REMEMBERED:
            self.forget()
        self._durable[name] = stamp

    def _extend(self, fd: int, data: bytes, mark: Mark, name: str) -> Mark:
        """Write and sync, or leave the file as it was."""
        try:
            write_all(self._disk, fd, data)
            self._disk.sync(fd)
        except OSError:
            # Nobody may build on a line that is not known to be on the disk.
            self._durable.pop(name, None)
            self._disk.truncate(fd, mark.offset)
            raise
        stamp = stamp_of(os.fstat(fd))
        self._note_durable(name, stamp)
        return mark.after(data, stamp)

    def _set_aside_torn(self, name: str, fd: int, mark: Mark) -> None:
        """Move a log's torn end to a file in `.local/`."""
        os.lseek(fd, mark.offset, os.SEEK_SET)
        torn = os.read(fd, mark.size - mark.offset)
        self._write_document(f"{LOCAL}/{name.removeprefix(LOCAL + '/')}.{digest(torn)}.torn", torn)
        self._disk.truncate(fd, mark.offset)
        self._disk.sync(fd)


def _changed(path: str) -> ConflictError:
    return ConflictError(f"{path} was changed during a save, perhaps by git.", where=path, fix="Run again.")
