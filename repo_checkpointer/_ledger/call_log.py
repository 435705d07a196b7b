"""A ledger file, with its twin under `.local/`: git can rewind a tracked file, but not an email."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from .._core.errors import ConflictError
from .._core.json import ABSENT, TAG, Json, Record, dumps, loads, tag_of, walk
from .._core.schema import builtin_schema
from .._core.secrets import SECRET, Vault
from .._core.text import PRIVATE, shown
from .._store.cache import Digests
from .._store.layout import KEYS, LEDGER, ledger_lock, local, thread_folder
from .._store.log import TRACKED, TWIN, Log, NeedsFullLog, Position, thread_conflict
from .._store.store import Store

OPEN_STATUSES = ("started", "in_doubt")
_STORAGE_FIELDS = ("artifacts", "secrets", "sum")
_FIELDS = ("args", "result", "error")
_CALLS_IN_CACHE = 32


def rank(record: Record) -> tuple[bool, int, bool, str]:
    """Orders a call's lines, of which the highest counts. An effect that happened on any branch has happened."""
    return record["status"] == "done", record["event"], record["status"] in OPEN_STATUSES, record["at"]


def checkpoints_of(record: Record) -> dict[str, str]:
    """By namespace: the checkpoints that a call's task ran on."""
    return {**record.get("parents", {}), record.get("ns", ""): record.get("checkpoint", "")}


class CallIndex:
    """What a ledger folds to: the line that counts for each call, by its id, its keys and its scope.

    One that came from a cache lacks the older settled calls, and has their names in `unread`.
    """

    def __init__(self) -> None:
        self.calls: dict[str, Record] = {}
        self.open: dict[str, Record] = {}
        self.awaited: dict[str, Record] = {}
        """The calls whose outcome no run has had: the open ones, and those that were settled since."""
        self.present: set[tuple[str, int]] = set()
        """The sum of each line, with each copy of the log that has it."""
        self.unread: Digests | None = None
        self._by_name: dict[str, dict[str, None]] = {}

    def add(self, record: Record, copy: int) -> None:
        call_id = record["id"]
        if call_id not in self.calls:
            self._need_all_if_among([call_id])  # Its earlier lines may outrank this one.
        self.present.add((record["sum"], copy))
        for name in _names(record):
            self._by_name.setdefault(name, {})[call_id] = None
        if call_id not in self.calls or rank(record) > rank(self.calls[call_id]):
            self.calls[call_id] = self.open[call_id] = self.awaited[call_id] = record
            if record["status"] not in OPEN_STATUSES:
                del self.open[call_id]
                if "unclaimed" not in record:
                    del self.awaited[call_id]

    def get(self, call_id: str) -> Record | None:
        if call_id not in self.calls:
            self._need_all_if_among([call_id])
        return self.calls.get(call_id)

    def find(self, keys: Sequence[str]) -> list[Record]:
        if keys[0] not in self._by_name:
            self._need_all_if_among(keys)
        call_ids = dict.fromkeys(call_id for key in keys for call_id in self._by_name.get(key, ()))
        return [self.calls[call_id] for call_id in call_ids]

    def in_scope(self, scope: str) -> list[Record]:
        self._need_all_if_among([scope])
        return [self.calls[call_id] for call_id in self._by_name.get(scope, ())]

    def copies_with(self, record: Record) -> list[int]:
        return [copy for copy in (TRACKED, TWIN) if (record["sum"], copy) in self.present]

    def _need_all_if_among(self, names: Sequence[str]) -> None:
        if self.unread is not None and any(name in self.unread for name in names):
            raise NeedsFullLog


class CallLog(Log[CallIndex]):
    """The calls of one thread, or the one call of a business key. Use it inside `reading` or `locked`."""

    schema = builtin_schema("call")
    time_fields = ("started_at", "at")
    value_fields = ("args", "result", "error", "business_key")
    has_twin = True
    cache_from_lines = 4 * _CALLS_IN_CACHE
    cache_every_lines = 1024

    def __init__(self, store: Store, name: str, thread_id: str | None) -> None:
        folder, _, file = name.rpartition("/")
        if folder == KEYS:
            # Keys share 256 locks, so that lock files do not pile up.
            super().__init__(store, name, lock=f"{KEYS}/{file[:2]}")
        else:
            super().__init__(store, name, lock=ledger_lock(folder), cache=local(f"{folder}/calls.cache"))
        self.thread_id = thread_id

    @classmethod
    def of_thread(cls, store: Store, thread_id: str) -> CallLog:
        return cls(store, f"{thread_folder(thread_id)}/{LEDGER}", thread_id)

    @classmethod
    def of_key(cls, store: Store, call_id: str) -> CallLog:
        return cls(store, f"{KEYS}/{call_id}.jsonl", None)

    def start(self) -> CallIndex:
        return CallIndex()

    def fold(self, state: CallIndex, record: Record, position: Position) -> None:
        state.add(record, position.copy)

    def repair_advice(self) -> str:
        return f"Restore the file from git, or salvage it with: {self.store.command('repair')}"

    def conflict(self, where: str) -> ConflictError:
        if self.thread_id is not None:
            return thread_conflict(self.store, where, self.thread_id)
        fix = f"Keep both sides' calls with: {self.store.command('merge', '--keys')}"
        return ConflictError("git's conflict markers. Two branches used the same business key.", where=where, fix=fix)

    def summarize(self, state: CallIndex) -> Json:
        older = list(state.calls.values())[:-_CALLS_IN_CACHE]
        dropped = {record["id"]: record for record in older if record["id"] not in state.awaited}
        kept = (record for record in state.calls.values() if record["id"] not in dropped)
        return {
            "calls": [[record, state.copies_with(record)] for record in kept],
            "unread": (state.unread or Digests()).text_with(name for old in dropped.values() for name in _names(old)),
        }

    def resume(self, summary: Json) -> CallIndex:
        state = CallIndex()
        for record, copies in summary["calls"]:
            for copy in copies:
                state.add(record, copy)
        state.unread = Digests(summary["unread"])
        return state

    def is_partial(self, state: CallIndex) -> bool:
        return state.unread is not None

    @contextmanager
    def locked(self, *, refresh: bool = True, whole: bool = False) -> Iterator[None]:
        with super().locked(refresh=refresh, whole=whole):
            yield
            if self.was_written and self.cache_is_due():
                self.write_cache()

    @property
    def is_empty(self) -> bool:
        return not self.state.calls and self.state.unread is None

    def get(self, call_id: str) -> Record | None:
        """The line that counts for a call."""
        return self.ask(lambda index: index.get(call_id))

    def find(self, keys: Sequence[str]) -> list[Record]:
        """The calls that have any of these keys. The first is a call's own, and the others may be those of several."""
        return self.ask(lambda index: index.find(keys))

    def in_scope(self, scope: str) -> list[Record]:
        return self.ask(lambda index: index.in_scope(scope))

    def whole(self, record: Record) -> Record:
        """A call's fields with its artifacts in place, ready to be the start of its next line."""
        fields = {key: value for key, value in record.items() if key not in _STORAGE_FIELDS}
        if "artifacts" in record:
            return self.map_values(fields, lambda value: self.attachments.resolve(value)[0])
        return fields

    def append(self, record: Record) -> Record:
        self.get(record["id"])  # The fold needs the call's earlier lines, which a cache may have left out.
        return super().append(record)

    def take_over(self, record: Record, source: CallLog) -> Record:
        """Add another ledger's line, with the artifacts and secrets that it needs."""
        vault = source.attachments.vault
        for secret_id in record.get("secrets", ()):
            secret = vault.reveal(secret_id)
            if secret_id in vault.known:
                self.attachments.vault.known[secret_id] = secret
        return self.append(source.whole(record))

    def heal(self, record: Record) -> None:
        """Put a call back in the file that git rewound, or tell the twin of one that was pulled."""
        lacking = [copy for copy in (TRACKED, TWIN) if copy not in self.state.copies_with(record)]
        if lacking:
            self.stage(*self.pack(self.whole(record)), copies=lacking)
            self.flush()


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
