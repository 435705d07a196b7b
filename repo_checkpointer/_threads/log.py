"""One thread's log: following it as others append, and appending to it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from .._backends import Chunk, Cursor, Storage
from .._core.errors import ConflictError, CorruptionError, MissingError
from .._core.json import Record
from .._core.schema import builtin_schema
from .._store.attachments import Attachments
from .._store.cache import read_cache, write_cache
from .._store.layout import LOG, local, thread_folder
from .._store.lines import CONFLICT_MARKERS, seal, unseal
from .changes import CHANGE_ERRORS
from .history import History, Line, NeedsFullLog
from .lines import PendingLine
from .window import from_window, take_window

T = TypeVar("T")

_CACHE_FROM_LINES = 64
_CACHE_EVERY_LINES = 512


class ThreadLog:
    """Not safe for threads. `on_restart` is called before the log is read anew, as after a checkout."""

    def __init__(self, storage: Storage, thread_id: str, on_restart: Callable[[], object]) -> None:
        self._storage, self.thread_id, self._on_restart = storage, thread_id, on_restart
        folder = thread_folder(thread_id)
        self.name, self.cache_name = f"{folder}/{LOG}", local(f"{folder}/history.cache")
        self.attachments = Attachments(storage, folder, self.name)
        self.history = History(self.attachments)
        self._cursor: Cursor | None = None
        self._staged: list[bytes] = []
        self._cache_size = self._bytes_since_cache = self._lines_since_cache = 0

    @property
    def is_current(self) -> bool:
        """False after a failure, until the next refresh."""
        return self._cursor is not None

    def forget(self) -> None:
        self._cursor, self._staged = None, []

    def refresh(self, *, whole: bool = False) -> None:
        # Lines that were staged and never flushed are in the history, but not in the log.
        cursor = None if self._staged else self._cursor
        self.forget()
        if cursor is None or (whole and self.history.unread):
            self._on_restart()
            chunk = (None if whole else self._read_cache()) or self._storage.read_log(self.name)
        else:
            chunk = self._storage.read_log(self.name, cursor)
            if chunk.first == 1 and chunk.cursor != cursor:
                self._on_restart()
        try:
            self._fold(chunk)
        except NeedsFullLog:
            self._fold(chunk := self._storage.read_log(self.name))
        self._cursor = chunk.cursor

    def ask(self, question: Callable[[History], T]) -> T:
        """Answer from the end of the log if that is enough, and else from all of it."""
        try:
            try:
                return question(self.history)
            except NeedsFullLog:
                self.flush()
                self.refresh(whole=True)
                return question(self.history)
        except RecursionError:
            raise CorruptionError(
                f"{self.attachments.where}: a value is nested past the limit. Restore the thread's files from git."
            ) from None

    def append(self, pending: PendingLine) -> None:
        """The caller holds the thread's lock, and has refreshed under it."""
        self.stage(pending)
        self.flush()

    def stage(self, pending: PendingLine) -> Line:
        """Fold a line in, so that the next can build on it. `flush` must follow, under the same lock."""
        record, line = self.attachments.pack(pending.record, builtin_schema("event"), pending.private)
        if self.history.thread_id is None:
            self._stage(*header_line(self.thread_id))
        folded = self._stage(record, line)
        adopt(self.history, folded, pending)
        return folded

    def flush(self) -> None:
        """Make the staged lines durable, with one sync."""
        if self._staged:
            cursor, lines = self._cursor, self._staged
            assert cursor is not None
            self.forget()
            self._cursor = self._storage.append_all(self.name, lines, cursor)

    def replace(self, lines: Iterable[bytes]) -> None:
        self.forget()
        self._storage.delete(self.cache_name)
        self._storage.write_log(self.name, lines)
        self.refresh(whole=True)

    def cache_is_due(self, *, closing: bool = False) -> bool:
        if self._cursor is None or self._cursor.lines < _CACHE_FROM_LINES:
            return False
        if closing:
            return self._lines_since_cache > 0
        # Waiting for as many bytes as the cache holds keeps its cost in step with the log's.
        return self._lines_since_cache >= _CACHE_EVERY_LINES and self._bytes_since_cache >= self._cache_size

    def write_cache(self) -> None:
        """Also lets go of the older history, so a long run does not grow in memory."""
        history = self.history
        self._bytes_since_cache = self._lines_since_cache = 0
        if not history.in_order:
            return
        try:
            window = take_window(history, lambda json: self.attachments.shrink(json, history.artifacts))
        except MissingError:
            return  # A private channel is on another machine, so nobody resumes here.
        self._cache_size = write_cache(self._storage, self.cache_name, [self._cursor, window])
        self.history = from_window(window, self.attachments)

    def _stage(self, record: Record, line: bytes) -> Line:
        assert self._cursor is not None
        try:
            folded = self.history.add(record, self._cursor.lines + len(self._staged) + 1, len(line))
        except BaseException:
            self.forget()
            raise
        self._staged.append(line)
        self._lines_since_cache += 1
        self._bytes_since_cache += len(line)
        return folded

    def _read_cache(self) -> Chunk | None:
        if (content := read_cache(self._storage, self.cache_name)) is None:
            return None
        try:
            (lines, mark), window = content
            chunk = self._storage.read_log(self.name, Cursor(lines, tuple(mark)), recheck=True)
            if chunk.first > 1:
                self.history = from_window(window, self.attachments)
                self._bytes_since_cache = self._lines_since_cache = 0
        except CHANGE_ERRORS:
            return None
        return chunk

    def _fold(self, chunk: Chunk) -> None:
        if chunk.first == 1:
            self.history = History(self.attachments)
            self._bytes_since_cache = self._lines_since_cache = self._cache_size = 0
        if chunk.lines:
            fold_lines(self.history, self.thread_id, chunk.lines, chunk.first, self.attachments.where)
            self._lines_since_cache += len(chunk.lines)
            self._bytes_since_cache += sum(map(len, chunk.lines))


def fold_lines(history: History, thread_id: str, lines: Sequence[bytes], first: int, where: str) -> None:
    schema, attachments = builtin_schema("event"), history.attachments
    way_out = f"Restore the file from git, or keep what comes before with: {attachments.command('repair', thread_id)}"
    for number, line in enumerate(lines, first):
        if line.startswith(CONFLICT_MARKERS):
            raise merge_needed(f"{where}, line {number}", thread_id, attachments.command)
        if line.strip():
            history.add(unseal(line, schema, where, number, way_out), number, len(line))
            if history.thread_id != thread_id:
                raise CorruptionError(
                    f"{where} is the log of the thread {history.thread_id!r}, not of {thread_id!r}. "
                    "Give the folder its name back. To copy a thread, use saver.copy_thread()."
                )


def merge_needed(where: str, thread_id: str, command_line: Callable[..., str]) -> ConflictError:
    merge = command_line("merge", thread_id, "--keep", "ours")
    return ConflictError(
        f"{where}: git's conflict markers. The thread went on differently on two branches.\n"
        f"Keep both histories, and say which is the latest: {merge} (or theirs)"
    )


def header_line(thread_id: str) -> tuple[Record, bytes]:
    record = {"kind": "thread", "thread_id": thread_id}
    return record, seal(record, builtin_schema("event"), f"thread {thread_id!r}")


def adopt(history: History, line: Line, pending: PendingLine) -> None:
    """Keep the encoder's own JSON as the values, so that the next save can compare items by identity."""
    if isinstance(pending.values, dict):
        pairs = [(line.values[channel], json) for channel, json in pending.values.items()]
    else:
        pairs = [(write.value, new.json) for write, new in zip(line.writes, pending.values, strict=True)]
    for value, json in pairs:
        history.values.keep(value, json, (16 << 20) if value.origin.has_artifacts else 0)
