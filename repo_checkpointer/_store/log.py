"""`Log`: an append-only file of checksummed lines, and the state that they fold to.

Threads, calls and documents are each a subclass that gives a schema and a fold:

    class NoteLog(Log[list[str]]):
        schema = builtin_schema("note")

        def start(self) -> list[str]:
            return []

        def fold(self, state: list[str], record: Record, position: Position) -> None:
            state.append(record["text"])

    log = NoteLog(store, "notes/ann.jsonl")
    with log.locked():
        log.append({"text": "Call back."})
    notes = log.read(list)

One line in `_maintenance/kinds.py` then gives a new kind `verify`, `repair`, `merge` and `move`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Generic, TypeVar

from msgspec import Struct

from .._backends import Chunk, Cursor, Stamp
from .._core.errors import ConflictError, CorruptionError, reworded
from .._core.json import Json, Record, dumps
from .._core.limits import ARTIFACT_TEXT_BYTES
from .._core.process import new_mutex, reset_after_fork
from .._core.schema import Schema
from .attachments import SECRET_KEY, Attachments
from .cache import read_cache, write_cache
from .layout import local
from .lines import CONFLICT_MARKERS, conflict_line, seal, unseal
from .sharing import takes_at_least
from .store import Store

State = TypeVar("State")
T = TypeVar("T")

TRACKED, TWIN = 0, 1
"""The copies of a log. Only a log with `has_twin` has the second."""

_BAD_CACHE = (AttributeError, LookupError, TypeError, ValueError, RecursionError)


class NeedsFullLog(Exception):
    """Raised by a state that came from a cache, when the answer may lie in the lines that it left out."""


class Position(Struct, frozen=True):
    """Where a record stands: its line's number and size in bytes, and in which copy of the log."""

    number: int
    size: int
    copy: int = TRACKED
    hint: Any = None
    """What the writer of a new line passes to the fold, to spare it work."""


class Log(ABC, Generic[State]):
    """Follows a log as other processes append to it and git replaces it, and appends to it.

    Making one does no I/O. Use `state` only inside `read`, `reading` or `locked`.

    Args:
        name: The log's name in the store. It ends in `.jsonl`.
        lock: The name of the lock that its writers take. By default, its own.
        cache: Where to keep a summary of the state, for a kind that has `summarize`.
    """

    schema: ClassVar[Schema]
    """Every line is checked against it, `sum` included, when it is written and when it is read."""
    time_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that must hold a time in ISO 8601."""
    value_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that hold a user's encoded values. Their large parts and their secrets become attachments."""
    has_twin: ClassVar[bool] = False
    """Whether each line also goes to a copy under `.local/`, which git cannot rewind."""
    cache_from_lines: ClassVar[int] = 64
    """A shorter log is always read whole."""
    cache_every_lines: ClassVar[int] = 512

    def __init__(self, store: Store, name: str, *, lock: str | None = None, cache: str | None = None) -> None:
        self.store = store
        self.name = name
        self.names = (name, local(name)) if self.has_twin else (name,)
        self.where = store.storage.describe(name)
        self.lock_name = lock or name
        self.cache_name = cache
        self.attachments = Attachments(store.storage, name.rpartition("/")[0], name)
        self.mutex = new_mutex()
        self.state = self.start()
        self.was_written = False
        """Set by each append, and cleared by the kind once it has followed that up. Only a writer writes a cache."""

        self._storage = store.storage
        self._cursors: list[Cursor] | None = None
        self._staged: dict[int, list[bytes]] = {}
        self._cache_size = 0
        self._lines_before_cache = 0
        """How many of the lines that the cache stands for are still in memory."""
        self._lines_since_cache = 0
        self._bytes_since_cache = 0
        reset_after_fork(self, Log.forget)

    # What a kind of log supplies.

    @abstractmethod
    def start(self) -> State:
        """The state of an empty log."""

    @abstractmethod
    def fold(self, state: State, record: Record, position: Position) -> None:
        """Add a valid record to the state, or raise `CorruptionError` if it cannot follow the lines before it."""

    def repair_advice(self) -> str:
        """The way out of a damaged line."""
        return f"Restore the file from git, or mend it with: {self.store.command('repair')}"

    def conflict(self, where: str) -> ConflictError:
        """The error for git's conflict markers at a place in this log."""
        fix = f"Keep both sides' lines with: {self.store.command('merge', '--logs')}"
        return ConflictError("git's conflict markers. Two branches added to this log.", where=where, fix=fix)

    def check_no_conflict(self, data: bytes, where: str) -> None:
        """Refuse a snapshot of this log in which git has left a conflict."""
        number = conflict_line(data)
        if number:
            raise self.conflict(f"{where}, line {number}")

    def map_values(self, record: Record, convert: Callable[[Json], Json]) -> Record:
        """A copy of a record in which each of the user's values has gone through `convert`."""
        return {key: convert(value) if key in self.value_fields else value for key, value in record.items()}

    def summarize(self, state: State) -> Json:
        """As much of the state as most questions need, for the cache. `None` writes no cache."""
        return None

    def resume(self, summary: Json) -> State:
        """The state that a summary stands for. It may raise `NeedsFullLog` when it is asked about the rest."""
        raise NotImplementedError

    def is_partial(self, state: State) -> bool:
        """Whether a state came from `resume`, and lacks some of the log."""
        return False

    def restarting(self) -> None:
        """Called before the log is read from its start, as after a checkout, which may bring a newer format."""
        self.store.check()

    # Reading.

    def read(self, question: Callable[[State], T], *, whole: bool = False) -> T:
        """Ask about the log as it is now. This takes no lock in the store, and writes nothing."""
        with self.mutex:
            self.refresh(whole=whole)
            return self.ask(question)

    @contextmanager
    def reading(self, *, whole: bool = False) -> Iterator[None]:
        """As `read`, for a block."""
        with self.mutex:
            self.refresh(whole=whole)
            yield

    def ask(self, question: Callable[[State], T]) -> T:
        """Answer from the state in memory if that is enough, and else from the whole log."""
        try:
            try:
                return question(self.state)
            except NeedsFullLog:
                # Else `Changed` could come after this flush, and the caller would start over with those lines.
                self._storage.stop_being_lazy()
                self.flush()
                self.refresh(whole=True)
                return question(self.state)
        except RecursionError:
            cause = "a value is nested past the limit."
            raise CorruptionError(cause, where=self.where, fix="Restore the file from git.") from None
        except KeyboardInterrupt:
            self.forget()  # The state works out values as it is asked, and may be halfway through one.
            raise

    def refresh(self, *, whole: bool = False) -> None:
        """Fold in what has been appended since the last look. With `whole`, a cache's partial state will not do."""
        # Lines that were staged and never flushed are in the state, but not in the log.
        cursors = None if self._staged or (whole and self.is_partial(self.state)) else self._cursors
        if cursors and all(map(self._storage.is_at_end, self.names, cursors)):
            return
        self.forget()
        if cursors:
            chunks = self._read_after(cursors)
            if _was_replaced(chunks, cursors):
                self.restarting()
                chunks = self._start_over(chunks)
        else:
            self.restarting()
            chunks = self._start_over() if whole else self._start_from_cache()
        try:
            self._fold_chunks(chunks)
        except NeedsFullLog:
            chunks = self._start_over()
            self._fold_chunks(chunks)
        self._cursors = [chunk.cursor for chunk in chunks]

    def forget(self) -> None:
        """Have the next refresh read the log anew."""
        self._cursors = None
        self._staged = {}

    @property
    def is_current(self) -> bool:
        """Whether the state matches what was read and written. After a failure it does not, until a refresh."""
        return self._cursors is not None

    @property
    def stamp(self) -> Stamp | None:
        """The stamp of the tracked log, as far as it was read or written."""
        return self._storage.stamp_at(self._cursors[TRACKED]) if self._cursors else None

    def parse(self, lines: Iterable[bytes], first: int = 1, where: str | None = None) -> Iterator[tuple[int, Record]]:
        """The number and the checked record of each line that is not blank. `where` names the lines in errors."""
        where = where or self.where
        for number, line in enumerate(lines, first):
            if line.startswith(CONFLICT_MARKERS):
                raise self.conflict(f"{where}, line {number}")
            if not line.strip():
                continue
            try:
                record = unseal(line, self.schema, f"{where}, line {number}", self.time_fields)
            except CorruptionError as damage:
                raise reworded(damage, fix=self.repair_advice()) from None
            yield number, record

    def fold_lines(
        self, state: State, lines: Sequence[bytes], first: int = 1, where: str | None = None, copy: int = TRACKED
    ) -> None:
        """Check lines and add them to a state. They need not be the stored ones: they may be one side of a merge."""
        for number, record in self.parse(lines, first, where):
            self.fold(state, record, Position(number, len(lines[number - first]), copy))

    # Writing.

    @contextmanager
    def locked(
        self, *, refresh: bool = True, whole: bool = False, prepare: bool = True, lazily: bool = False
    ) -> Iterator[None]:
        """Hold the right to append, with the state up to date. It is not re-entrant.

        Without `refresh`, a damaged log is no obstacle. Without `prepare`, the store is neither made nor checked.
        `lazily` is for a caller that starts over on `Changed`: see `Storage.locked_lazily`.
        """
        with self.mutex:
            if prepare:
                self.store.prepare()
            with (self._storage.locked_lazily if lazily else self._storage.locked)(self.lock_name):
                if refresh:
                    self.refresh(whole=whole)
                    if prepare and self._cursors and not self._cursors[TRACKED].lines:
                        self.store.prepare(again=True)  # A checkout may have taken the whole store away.
                yield

    def append(self, record: Record) -> Record:
        """Inside `locked`: validate a record, and make it durable. Returns it as stored."""
        stored, line = self.pack(record)
        self.stage(stored, line)
        self.flush()
        return stored

    def pack(
        self, record: Mapping[str, Any], private: Mapping[str, Record] = {}, *, is_modest: bool = False
    ) -> tuple[Record, bytes]:
        """Validate a record, and make its attachments durable. Returns it as stored, and its line.

        Args:
            private: By id: the parts that the record names and that must stay out of git.
            is_modest: It takes a few megabytes at most, so the quickest way to measure it is to write it out.
        """
        stored = dict(record)
        if not self.value_fields:
            return stored, seal(stored, self.schema, self.where)
        if is_modest or not takes_at_least([*filter(None, map(record.get, self.value_fields))], ARTIFACT_TEXT_BYTES):
            body = dumps(stored)
            if len(body) < ARTIFACT_TEXT_BYTES and not private and SECRET_KEY not in body:
                return stored, seal(stored, self.schema, self.where, body)
        return self.attachments.pack(stored, self.schema, self.map_values, private, has_twin=self.has_twin)

    def stage(self, stored: Record, line: bytes, copies: Sequence[int] = (), hint: Any = None) -> None:
        """Fold in what `pack` gave, so that the next line can build on it. `flush` must follow, under the same lock.

        The line goes to every copy of the log, unless `copies` names some.
        """
        assert self._cursors
        try:
            for copy in copies or range(len(self.names)):
                staged = self._staged.setdefault(copy, [])
                staged.append(line)
                number = self._cursors[copy].lines + len(staged)
                self.fold(self.state, stored, Position(number, len(line), copy, hint))
        except BaseException:
            self.forget()
            raise
        self._lines_since_cache += 1
        self._bytes_since_cache += len(line)

    def flush(self) -> None:
        """Make the staged lines durable, with one sync for each copy."""
        if not self._staged:
            return
        cursors, staged = self._cursors, self._staged
        assert cursors
        self.forget()  # Should an append fail, the state is ahead of the log.
        # The twin first: a crash between the two then leaves the copy that git cannot take away.
        for copy in sorted(staged, reverse=True):
            cursors[copy] = self._storage.append_all(self.names[copy], staged[copy], cursors[copy])
        self._cursors = cursors
        self.was_written = True

    def replace(self, lines: Iterable[bytes]) -> None:
        """Inside `locked`: put other lines in the place of the tracked log's, atomically."""
        self.forget()
        if self.cache_name:
            self._storage.delete(self.cache_name)
        self._storage.write_log(self.name, lines)
        self.refresh(whole=True)

    # Copies, for a kind whose lines do not name their thread. Use these under its lock.

    def sound_lines(self) -> dict[bytes, Record]:
        """Its lines as they are stored, each with its record. A damaged one is an error."""
        return self.checked(self._storage.read_log(self.name).lines, self.where)

    def checked(self, lines: Sequence[bytes], where: str) -> dict[bytes, Record]:
        """As `sound_lines`, for those of a copy of this log."""
        self.fold_lines(self.start(), lines, where=where)
        return {lines[number - 1].strip(): record for number, record in self.parse(lines, where=where)}

    def add_lines(self, lines: Collection[bytes]) -> None:
        """Put in those of another copy's lines that it lacks. Their files must be here already."""
        own = self.sound_lines()
        if not own.keys() >= set(lines):
            self._storage.write_log(self.name, dict.fromkeys([*lines, *own]))

    # The cache.

    def cache_is_due(self, *, closing: bool = False, resting: bool = False) -> bool:
        """Whether enough has been added to write the cache again.

        When `closing`, one line is enough. When the writer is `resting`, another process may be the next to read.
        """
        least = 1 if closing else self.cache_from_lines if resting else self.cache_every_lines
        if self._lines_since_cache < least or not self.cache_name or not self._cursors:
            return False
        # Waiting for as many bytes as the cache holds keeps its cost in step with the log's.
        has_grown = closing or self._bytes_since_cache >= self._cache_size
        return has_grown and any(cursor.lines >= self.cache_from_lines for cursor in self._cursors)

    def count_beside(self, size: int) -> None:
        """Count bytes that were written beside the log towards the next cache, at an eighth of their weight."""
        self._bytes_since_cache += size // 8

    def write_cache(self) -> None:
        """Inside `locked`: store a summary. Now and then only that stays in memory, so a long run does not grow."""
        self._lines_before_cache += self._lines_since_cache
        self._lines_since_cache = self._bytes_since_cache = 0
        summary = self.summarize(self.state)
        if summary is not None and self.cache_name:
            self._cache_size = write_cache(self._storage, self.cache_name, [self._cursors, summary])
            if self._lines_before_cache >= self.cache_every_lines:
                self._lines_before_cache = 0
                self.state = self.resume(summary)

    def _start_from_cache(self) -> list[Chunk]:
        """Start from the cached state if the log still begins as it did. Returns the lines that are left to fold."""
        cached = read_cache(self._storage, self.cache_name) if self.cache_name else None
        if cached is None:
            return self._start_over()
        try:
            cursors = [Cursor(lines, tuple(mark)) for lines, mark in cached[0]]
            chunks = self._read_after(cursors, recheck=True)
            if _was_replaced(chunks, cursors):
                return self._start_over(chunks)
            self.state = self.resume(cached[1])
        except _BAD_CACHE:
            return self._start_over()
        self._lines_since_cache = self._bytes_since_cache = 0
        return chunks

    def _start_over(self, at_hand: Sequence[Chunk] = ()) -> list[Chunk]:
        """Start from an empty state. Returns all the lines of each copy, and reads none that is `at_hand` again."""
        self.state = self.start()
        self._lines_since_cache = self._bytes_since_cache = self._cache_size = 0
        whole = {copy: chunk for copy, chunk in enumerate(at_hand) if chunk.first == 1}
        return [whole.get(copy) or self._storage.read_log(name) for copy, name in enumerate(self.names)]

    def _read_after(self, cursors: list[Cursor], *, recheck: bool = False) -> list[Chunk]:
        read_log = self._storage.read_log
        return [read_log(name, cursor, recheck=recheck) for name, cursor in zip(self.names, cursors, strict=True)]

    def _fold_chunks(self, chunks: list[Chunk]) -> None:
        for copy, chunk in enumerate(chunks):
            if chunk.lines:
                self.fold_lines(self.state, chunk.lines, chunk.first, self._storage.describe(self.names[copy]), copy)
        # The twin, if there is one, has every line.
        self._lines_since_cache += len(chunks[-1].lines)
        self._bytes_since_cache += sum(map(len, chunks[-1].lines))


def thread_conflict(store: Store, where: str, thread_id: str) -> ConflictError:
    """The error for git's conflict markers in any file of a thread."""
    merge = store.command("merge", thread_id, "--keep", "ours")
    return ConflictError(
        "git's conflict markers. The thread went on differently on two branches.",
        where=where,
        fix=f"Keep both histories, and say which is the latest: {merge} (or theirs)",
    )


def _was_replaced(chunks: list[Chunk], cursors: list[Cursor]) -> bool:
    """Whether any copy was read from its start, and is not just as empty as it was."""
    for chunk, cursor in zip(chunks, cursors, strict=True):
        if chunk.first == 1 and (cursor.lines or chunk.cursor != cursor):
            return True
    return False
