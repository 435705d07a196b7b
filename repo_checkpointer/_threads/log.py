"""A thread's log, `state.events.jsonl`, which folds to a `History`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .._backends import LOCAL
from .._core.errors import ConflictError, CorruptionError, MissingError
from .._core.json import BAD_JSON, Json, Record, digest, dumps, loads
from .._core.schema import builtin_schema
from .._store.layout import LOG, local, safe_name, thread_folder
from .._store.lines import seal
from .._store.log import Log, Position, thread_conflict
from .._store.store import Store
from .history import History, Line
from .lines import PendingLine
from .window import from_window, take_window

_MOST_DELETED_IDS = 2048
_ERASED = local("erased.jsonl")
_WHOLE_VALUES = ("metadata", "earlier_metadata", "error")


class ThreadLog(Log[History]):
    """The checkpoints and writes of one thread. Its cache holds the end of the history, which resuming needs."""

    schema = builtin_schema("event")
    value_fields = (*_WHOLE_VALUES, "values", "writes")

    def __init__(self, store: Store, thread_id: str) -> None:
        self.thread_id = thread_id
        folder = thread_folder(thread_id)
        super().__init__(store, f"{folder}/{LOG}", lock=folder, cache=local(f"{folder}/history.cache"))
        self.restarts = 0
        """How often the log was read anew. Line numbers from before a restart mean nothing after it."""
        self._tombstone = f"{LOCAL}/deleted/{safe_name(thread_id)}.json"
        self._deleted: frozenset[str] | None = None

    @property
    def history(self) -> History:
        return self.state

    def start(self) -> History:
        return History(self.attachments)

    def fold(self, state: History, record: Any, position: Position) -> None:
        state.add(record, position.number, position.size, position.hint)
        if state.thread_id != self.thread_id:
            raise CorruptionError(
                f"{self.where} is the log of the thread {state.thread_id!r}, not of {self.thread_id!r}.",
                where=self.where,
                fix="Give the folder its name back. To copy a thread, use saver.copy_thread().",
            )

    def repair_advice(self) -> str:
        repair = self.store.command("repair", self.thread_id)
        return f"Restore the file from git, or keep what comes before with: {repair}"

    def conflict(self, where: str) -> ConflictError:
        return thread_conflict(self.store, where, self.thread_id)

    def map_values(self, record: Record, convert: Callable[[Json], Json]) -> Record:
        new = record | {key: convert(record[key]) for key in _WHOLE_VALUES if key in record}
        if "values" in record:
            new["values"] = _map_change(record["values"], convert)
        if "writes" in record:
            new["writes"] = [_map_piece(write, convert) for write in record["writes"]]
        return new

    def summarize(self, state: History) -> Json:
        if not state.in_order:
            return None
        try:
            return take_window(state, lambda json: self.attachments.shrink(json, state.artifacts))
        except MissingError:
            return None  # A private channel is on another machine, so nobody resumes here.

    def resume(self, summary: Json) -> History:
        return from_window(summary, self.attachments)

    def is_partial(self, state: History) -> bool:
        return state.unread is not None

    def restarting(self) -> None:
        self.restarts += 1
        self._deleted = None
        super().restarting()

    def stage_line(self, pending: PendingLine, *, is_modest: bool = False) -> Line:
        """Inside `locked`: validate a line and fold it in, after the header if the log is new. `flush` must follow."""
        # Packed before the header is staged, so that a refused first save leaves no log.
        stored, data = self.pack(pending.record, pending.private, is_modest=is_modest)
        if self.state.thread_id is None:
            self.stage(*self.header())
        self.stage(stored, data, hint=pending.graph)
        line = self.state.lines[-1]
        keep_encoded(self.state, line, pending)
        return line

    def append_line(self, pending: PendingLine) -> None:
        """Inside `locked`: make one line durable."""
        self.stage_line(pending)
        self.flush()

    def header(self) -> tuple[Record, bytes]:
        """The first line of this log, which names its thread: as a record, and as bytes."""
        record = {"kind": "thread", "thread_id": self.thread_id}
        return record, seal(record, self.schema, f"thread {self.thread_id!r}")

    def deleted_ids(self) -> frozenset[str]:
        """Inside `locked`: the checkpoints that went with this thread when it was deleted."""
        if self._deleted is None:
            try:
                self._deleted = frozenset(self._read_tombstone())
            except (TypeError, *BAD_JSON):
                where = self._storage.describe(self._tombstone)
                raise CorruptionError(f"{where} is damaged.", where=where, fix="Remove it.") from None
        return self._deleted

    def mark_deleted(self, checkpoint_ids: list[str]) -> None:
        """Remember a deleted thread's last checkpoints, so that a run that is still going cannot bring it back."""
        earlier: list[str] = []
        # Runs from before an earlier deletion may still be going too.
        with suppress(TypeError, *BAD_JSON):
            earlier = list(map(str, self._read_tombstone()))
        ids = list(dict.fromkeys(checkpoint_ids + earlier))[:_MOST_DELETED_IDS]
        self._storage.write(self._tombstone, dumps(ids))
        self._deleted = None

    def unname_tombstone(self) -> None:
        """Move the tombstone, whose name gives the thread's id away, to the list that all erased threads share.

        The caller holds the thread's lock, and sees to it that nobody else adds to that list.
        """
        marks = []
        with suppress(TypeError, *BAD_JSON):
            # "None" stands for a line without an id, and its mark could be guessed from the thread's.
            marks = [self._mark(str(found)) for found in self._read_tombstone() if found != "None"]
        if marks:
            self._storage.append(_ERASED, dumps({"marks": marks}), self._storage.read_log(_ERASED).cursor)
        self._storage.delete(self._tombstone)
        self._deleted = None

    def erased_among(self, checkpoint_ids: list[str]) -> set[str]:
        """Those of these checkpoints that went with this thread when it was erased."""
        marks = (self._storage.read(_ERASED) if checkpoint_ids else None) or b""
        return {checkpoint_id for checkpoint_id in checkpoint_ids if self._mark(checkpoint_id).encode() in marks}

    def _mark(self, checkpoint_id: str) -> str:
        """A checkpoint's id is random, so without it this tells nothing of the thread's."""
        return digest(dumps([self.thread_id, checkpoint_id]))

    def _read_tombstone(self) -> Json:
        return loads(self._storage.read(self._tombstone) or b"[]")


def keep_encoded(history: History, line: Line, pending: PendingLine) -> None:
    """Keep the encoder's own JSON as a new line's values, so that the next save can compare items by identity."""
    if isinstance(pending.values, dict):
        for channel, json in pending.values.items():
            value = line.values[channel]
            if value.json is not json:
                history.values.keep(value, json)
    else:
        for write, new in zip(line.writes, pending.values, strict=True):
            if write.value.json is not new.json:
                history.values.keep(write.value, new.json)


def _map_change(change: Record, convert: Callable[[Json], Json]) -> Record:
    """A copy of a change in which each whole value that it brings has gone through `convert`."""
    new = dict(change)
    if "add" in change:
        new["add"] = convert(change["add"])
    if "items" in change:
        new["items"] = [_map_piece(piece, convert) for piece in change["items"]]
    if "set" in change:
        new["set"] = {key: convert(value) for key, value in change["set"].items()}
    if "change" in change:
        new["change"] = {key: _map_change(inner, convert) for key, inner in change["change"].items()}
    return new


def _map_piece(piece: Record, convert: Callable[[Json], Json]) -> Record:
    """The same for a write, or for one piece of a list."""
    new = dict(piece)
    for key in piece.keys() & {"value", "add"}:
        new[key] = convert(piece[key])
    if "change" in piece:
        new["change"] = _map_change(piece["change"], convert)
    return new
