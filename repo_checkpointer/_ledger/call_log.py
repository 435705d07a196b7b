"""One ledger file, with its twin under `.local/`: git can rewind a tracked file, but not an email."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from .._backends import LOG_START, Chunk, Cursor, Storage
from .._core.errors import ConflictError, command
from .._core.json import ABSENT, TAG, Json, Record, dumps, loads, tag_of, walk
from .._core.schema import builtin_schema
from .._core.secrets import SECRET, Vault
from .._core.text import PRIVATE, shown
from .._store.attachments import Attachments
from .._store.cache import Digests, read_cache, write_cache
from .._store.layout import local
from .._store.lines import CONFLICT_MARKERS, unseal
from .._threads.log import merge_needed

OPEN_STATUSES = ("started", "in_doubt")
_STORAGE_FIELDS = ("artifacts", "secrets", "sum")
_PAYLOAD = ("args", "result", "error", "business_key")
_RECENT = 32
_CACHE_EVERY_LINES = 1024

_FIELDS = ("args", "result", "error")


def rank(record: Record) -> tuple[bool, int, bool, str]:
    """Of a call's lines the highest counts. An effect that happened on any branch has happened."""
    return record["status"] == "done", record["event"], record["status"] in OPEN_STATUSES, record["at"]


def checkpoints_of(record: Record) -> dict[str, str]:
    """By namespace: the checkpoints that a call's task ran on."""
    return {**record.get("parents", {}), record.get("ns", ""): record.get("checkpoint", "")}


def read_calls(
    lines: Sequence[bytes], first: int, where: str, thread_id: str | None, store: str | None = None
) -> Iterator[Record]:
    """`store` is the location that a suggested command needs."""
    command_line = partial(command, store=store)
    way_out = f"Restore the file from git, or salvage it with: {command_line('repair')}"
    for number, line in enumerate(lines, first):
        if line.startswith(CONFLICT_MARKERS):
            if thread_id is not None:
                raise merge_needed(f"{where}, line {number}", thread_id, command_line)
            raise ConflictError(
                f"{where}, line {number}: git's conflict markers. Two branches used the same business key.\n"
                f"Keep both sides' calls with: {command_line('merge', '--keys')}"
            )
        if line.strip():
            yield unseal(line, builtin_schema("call"), where, number, way_out, times=("started_at", "at"))


class CallLog:
    """Use it inside `reading` or `locked`. Old settled calls stay on disk until a lookup may concern one."""

    def __init__(self, storage: Storage, folder: str, name: str, lock: str, thread_id: str | None) -> None:
        self._storage, self._lock, self.thread_id = storage, lock, thread_id
        self.names = (f"{folder}/{name}", local(f"{folder}/{name}"))
        self._cache = None if thread_id is None else local(f"{folder}/calls.cache")
        self.attachments = Attachments(storage, folder, self.names[0])
        self._mutex = threading.RLock()
        self._cursors: list[Cursor] | None = None
        self._uncached = 0
        self._written = False
        self._clear()

    @contextmanager
    def reading(self, *, whole: bool = False) -> Iterator[None]:
        with self._mutex:
            self._refresh(whole=whole)
            yield

    @contextmanager
    def locked(self, *, whole: bool = False) -> Iterator[None]:
        with self._mutex, self._storage.locked(self._lock):
            self._refresh(whole=whole)
            yield
            if self.wants_cache and self._uncached >= _CACHE_EVERY_LINES:
                self.write_cache()

    @property
    def is_empty(self) -> bool:
        return not self.calls and self._unread is None

    @property
    def is_untracked(self) -> bool:
        """Whether the tracked file is missing or empty."""
        return not self._cursors or not self._cursors[0].lines

    @property
    def wants_cache(self) -> bool:
        """A short ledger is read whole, and one that could not be read has nothing to cache."""
        cursors = self._cursors
        return self._written and cursors is not None and max(cursor.lines for cursor in cursors) >= 4 * _RECENT

    def get(self, call_id: str) -> Record | None:
        if call_id not in self.calls:
            self._read_all_if_among([call_id])
        return self.calls.get(call_id)

    def find(self, keys: Sequence[str]) -> list[Record]:
        """The first key is the call's own. The others may be those of several calls."""
        if keys[0] not in self._index:
            self._read_all_if_among(keys)
        return [self.calls[call_id] for call_id in {i: None for key in keys for i in self._index.get(key, ())}]

    def in_scope(self, scope: str) -> list[Record]:
        self._read_all_if_among([scope])
        return [self.calls[call_id] for call_id in self._index.get(scope, ())]

    def whole(self, record: Record) -> Record:
        """A call's fields with its artifacts in place, ready to be the start of its next line."""
        fields = {key: value for key, value in record.items() if key not in _STORAGE_FIELDS}
        if "artifacts" in record:
            fields |= {key: self.attachments.resolve(fields[key])[0] for key in _PAYLOAD if key in fields}
        return fields

    def append(self, fields: Record, sides: Sequence[int] = (1, 0)) -> Record:
        """The twin first: a crash between the two then leaves the copy that git cannot take away."""
        record, line = self.attachments.pack(dict(fields), builtin_schema("call"), spare=True)
        cursors, self._cursors = self._cursors, None
        assert cursors
        for side in sides:
            cursors[side] = self._storage.append(self.names[side], line, cursors[side])
            self._add(record, side)
        self._cursors, self._written = cursors, True
        self._uncached += 1
        return record

    def take_over(self, record: Record, source: CallLog) -> Record:
        """Add another call_log's line, with the artifacts and secrets that it needs."""
        vault = source.attachments.vault
        for secret_id in record.get("secrets", ()):
            secret = vault.reveal(secret_id)
            if secret_id in vault.known:
                self.attachments.vault.known[secret_id] = secret
        return self.append(source.whole(record))

    def heal(self, record: Record) -> None:
        """Put a call back in the file that git rewound, or tell the twin of one that was pulled."""
        if sides := [side for side in (1, 0) if (record["sum"], side) not in self._present]:
            self.append(self.whole(record), sides)

    def write_cache(self) -> None:
        """Under the lock. Also lets go of the older settled calls."""
        self._written = False
        if not self._cache or not self._cursors:
            return
        records = list(self.calls.values())
        old = [record for record in records[:-_RECENT] if record["id"] not in self.awaited]
        gone = {record["id"] for record in old}
        content = {
            "calls": [
                [r, [side for side in (0, 1) if (r["sum"], side) in self._present]]
                for r in records
                if r["id"] not in gone
            ],
            "unread": (self._unread or Digests()).text_with(name for record in old for name in _names(record)),
        }
        write_cache(self._storage, self._cache, [self._cursors, content])
        self._restore(content)

    def _clear(self) -> None:
        self.calls: dict[str, Record] = {}
        self.open: dict[str, Record] = {}
        self.awaited: dict[str, Record] = {}
        """The calls whose outcome no run has had: the open ones, and those that were settled since."""
        self._index: dict[str, dict[str, None]] = {}
        self._present: set[tuple[str, int]] = set()
        self._unread: Digests | None = None
        self._uncached = 0

    def _restore(self, content: Json) -> None:
        self._clear()
        for record, sides in content["calls"]:
            for side in sides:
                self._add(record, side)
        self._unread = Digests(content["unread"])

    def _add(self, record: Record, side: int) -> None:
        call_id = record["id"]
        self._present.add((record["sum"], side))
        for name in _names(record):
            self._index.setdefault(name, {})[call_id] = None
        if call_id not in self.calls or rank(record) > rank(self.calls[call_id]):
            self.calls[call_id] = self.open[call_id] = self.awaited[call_id] = record
            if record["status"] not in OPEN_STATUSES:
                del self.open[call_id]
                if "unclaimed" not in record:
                    del self.awaited[call_id]

    def _read_all_if_among(self, names: Sequence[str]) -> None:
        if self._unread is not None and any(name in self._unread for name in names):
            self._refresh(whole=True)

    def _refresh(self, *, whole: bool) -> None:
        cursors, self._cursors = self._cursors, None
        is_cached = False
        if whole and self._unread is not None:
            cursors = None
        elif cursors is None and self._cache and not whole and (cached := read_cache(self._storage, self._cache)):
            cursors, is_cached = [Cursor(lines, tuple(mark)) for lines, mark in cached[0]], True
            self._restore(cached[1])
        chunks = self._read(cursors, is_cached) if cursors else None
        if not chunks or not self._fold(chunks):
            self._clear()
            self._fold(chunks := [self._storage.read_log(name, LOG_START) for name in self.names])
        self._cursors = [chunk.cursor for chunk in chunks]

    def _read(self, cursors: list[Cursor], recheck: bool) -> list[Chunk] | None:
        """`None` if a file was replaced."""
        chunks = [
            self._storage.read_log(name, at, recheck=recheck) for name, at in zip(self.names, cursors, strict=True)
        ]
        return chunks if all(chunk.first == at.lines + 1 for chunk, at in zip(chunks, cursors, strict=True)) else None

    def _fold(self, chunks: list[Chunk]) -> bool:
        """False if a line concerns a call that was let go of, whose other lines may outrank it."""
        for side, chunk in enumerate(chunks):
            if not chunk.lines:
                continue
            where = self._storage.describe(self.names[side])
            for record in read_calls(chunk.lines, chunk.first, where, self.thread_id, self._storage.location):
                if self._unread is not None and record["id"] not in self.calls and record["id"] in self._unread:
                    return False
                self._add(record, side)
                self._uncached += side
        return True


def _names(record: Record) -> list[str]:
    return [record["id"], *record["keys"], *([record["scope"]] if "scope" in record else ())]


def conceal(before: Record, change: Record, vault: Vault, channels: Collection[str], *, all_of: bool = False) -> Record:
    """`before` with `change` applied. What follows from private arguments is private too."""
    fields = before | change
    if not channels and "private" not in before:
        return fields
    hidden = set(fields.pop("private", ())) - change.keys()
    for name in _FIELDS:
        if name in change and (all_of or "args" in hidden or _concerns(change[name], channels)):
            fields[name] = _hide(change[name], vault)
            hidden.add(name)
    return fields | {"private": sorted(hidden)} if hidden else fields


def reveal(record: Record, name: str, vault: Vault) -> Json:
    """A field as it was encoded, or `ABSENT` if it is private and not on this machine."""
    if name not in record.get("private", ()):
        return record.get(name)
    secret_id = record[name]["private"]["parts"][0][SECRET]
    text = vault.reveal(secret_id)
    return loads(text) if secret_id in vault.known else ABSENT


def _concerns(value: Json, channels: Collection[str]) -> bool:
    """An update names its channel as a key, or first in a pair. An opaque value may hold anything."""
    if tag_of(value) == "opaque":
        return bool(channels)
    data = dumps(value)
    return any(dumps(channel) in data for channel in channels)


def _hide(value: Json, vault: Vault) -> Record:
    # The secrets inside are named too, so that they are stored and kept.
    inner = {item[SECRET] for item in walk(value) if type(item) is dict and type(item.get(SECRET)) is str}
    secret_ids = [vault.name(dumps(value).decode()), *sorted(inner & vault.known.keys())]
    return {"private": {TAG: "str", "parts": [{SECRET: secret_id} for secret_id in secret_ids]}}


def call_field(record: Record, name: str) -> Json:
    return PRIVATE if name in record.get("private", ()) else shown(record.get(name))
