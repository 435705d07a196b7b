"""`CallLog`: one file of the ledger, and the lines in it.

Each file has a twin under `.local/`: git can rewind a tracked file, but not an email.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Final, Literal, TypeAlias, TypedDict, TypeVar, cast, get_args

from .._core.errors import ConflictError
from .._core.json import ABSENT, TAG, Json, Record, digest, dumps, dumps_sorted, loads, tag_of, walk
from .._core.schema import builtin_schema
from .._core.secrets import SECRET, Vault
from .._core.text import PRIVATE, shown
from .._store.cache import Digests
from .._store.layout import KEYS, LEDGER, ledger_lock, local, thread_folder
from .._store.log import TRACKED, TWIN, Log, NeedsFullLog, Position, thread_conflict
from .._store.store import Store

Status: TypeAlias = Literal["running", "done", "failed", "suspended", "in_doubt"]
"""A call's status as people see it. A line that says "started" is running or in doubt."""
STATUSES: tuple[str, ...] = get_args(Status)
OPEN_STATUSES = ("started", "in_doubt")
NOT_HAPPENED = ("failed", "suspended")
_STORAGE_FIELDS = ("artifacts", "secrets", "sum")
_CONCEALABLE_FIELDS: Final = ("args", "result", "error", "writes")
_CALLS_IN_CACHE = 32


class Consumed(TypedDict, total=False):
    """What a call's body took from its run, and a replay takes again: how many of each, and the encoded answers."""

    interrupts: int
    subgraphs: int
    tasks: int
    answers: Json


class Visit(TypedDict, total=False):
    """One of the places around a call, in one attempt at it. It has either a `number` or a `through`."""

    place: str
    step: str
    number: int
    through: str
    path: str
    branch: str
    resumable: str
    cached: Literal[True]


class RunFacts(TypedDict):
    """Where one of the graphs around a call stood: its step, and the user's last message."""

    step: str
    said: str


class CallRecord(TypedDict, total=False):
    """A line of the ledger, or some of its fields. A line holds the whole state of a call after one event.

    `schemas/call.schema.json` explains each field, and says which ones a line must have.
    """

    kind: Literal["call"]
    id: str
    tool: str
    status: Literal["started", "done", "failed", "suspended", "in_doubt"]
    attempt: int
    event: int
    started_at: str
    at: str
    settled_by: str
    unclaimed: Literal[True]
    prevented_by: str
    raised: Literal[True]
    erased_at: str

    # The user's values.
    args: Json
    result: Json
    error: Json
    writes: Json
    business_key: Json
    approved_by: Json
    private: list[str]

    # What a retry finds it by.
    keys: list[str]
    args_hash: str
    given_hash: str
    scope: str
    visits: list[Visit]
    path: str
    runs: dict[str, RunFacts]
    changed: dict[str, str]
    receiver: dict[str, str]
    refused: list[dict[str, str]]
    receiver_counts: Literal[True, "unless renewed"]
    blocked: list[str]
    stopped_over: list[str]
    same_as: str
    is_stopped: Literal[True]
    see_thread: str

    # Its place.
    thread_id: str
    checkpoint: str
    ns: str
    parents: dict[str, str]
    task: str
    tool_call_id: Json
    used: dict[str, Consumed]

    # Added as it is stored.
    artifacts: list[str]
    secrets: list[str]
    sum: str


AnyRecord = TypeVar("AnyRecord", bound=Mapping[str, Any])
"""A `CallRecord`, or the plain `Record` that it is to code which treats all kinds of log alike."""


def rank(record: Mapping[str, Any]) -> tuple[bool, bool, int, bool, str]:
    """Orders a call's lines, of which the highest counts. An effect that happened on any branch has happened."""
    is_done = record["status"] == "done"
    # No line that git brings back takes an erased call's place.
    return is_done, is_done and "erased_at" in record, record["event"], record["status"] in OPEN_STATUSES, record["at"]


def awaits_decision(record: Mapping[str, Any]) -> bool:
    """Whether a line is that of a call which was stopped before it ran, and on which nobody has given a verdict."""
    return "is_stopped" in record and record["status"] == "suspended"


def checkpoints_of(record: Mapping[str, Any]) -> dict[str, str]:
    """By namespace: the checkpoints that a call's task ran on."""
    return {**record.get("parents", {}), record.get("ns", ""): record.get("checkpoint", "")}


class CallIndex:
    """What a `CallLog` folds to: the line that counts for each call, by its names: its id, its keys and its scope.

    One that came from a cache lacks the older settled calls, and has their names in `unread`. A question about one
    of those raises `NeedsFullLog`.
    """

    def __init__(self) -> None:
        self.calls: dict[str, Record] = {}
        self.open: dict[str, Record] = {}
        """The calls that are running or in doubt."""
        self.awaited: dict[str, Record] = {}
        """The calls whose outcome no run has had: the open ones, and those that were settled since."""
        self.present: set[tuple[str, int]] = set()
        """The sum of each line, with each copy of the log that has it."""
        self.unread: Digests | None = None
        self._by_name: dict[str, dict[str, None]] = {}

    def add(self, record: Record, copy: int) -> None:
        """Take in a line from one copy of the log."""
        call_id = record["id"]
        before = self.calls.get(call_id)
        if before is None:
            self._need_all_if_among([call_id])  # Its earlier lines may outrank this one.
        self.present.add((record["sum"], copy))
        if before is record:
            return  # It was just staged for the other copy.
        for name in _names(record):
            self._by_name.setdefault(name, {})[call_id] = None
        if before is not None and rank(record) <= rank(before):
            return
        self.calls[call_id] = record
        is_here = "see_thread" not in record
        is_open = is_here and record["status"] in OPEN_STATUSES
        if is_open:
            self.open[call_id] = record
        else:
            self.open.pop(call_id, None)
        if is_open or (is_here and "unclaimed" in record):
            self.awaited[call_id] = record
        else:
            self.awaited.pop(call_id, None)

    def get(self, call_id: str) -> Record | None:
        if call_id not in self.calls:
            self._need_all_if_among([call_id])
        return self.calls.get(call_id)

    def find(self, keys: Sequence[str]) -> list[Record]:
        if keys[0] not in self._by_name:
            self._need_all_if_among(keys)
        call_ids: dict[str, None] = {}
        for key in keys:
            call_ids.update(self._by_name.get(key, ()))
        return [self.calls[call_id] for call_id in call_ids]

    def in_scope(self, scope: str) -> list[Record]:
        self._need_all_if_among([scope])
        return [self.calls[call_id] for call_id in self._by_name.get(scope, ())]

    def copies_with(self, record: Mapping[str, Any]) -> list[int]:
        """The copies of the log that have this very line."""
        return [copy for copy in (TRACKED, TWIN) if (record["sum"], copy) in self.present]

    def _need_all_if_among(self, names: Sequence[str]) -> None:
        if self.unread is not None and any(name in self.unread for name in names):
            raise NeedsFullLog


class CallLog(Log[CallIndex]):
    """The calls of one thread, or the one call of a business key. Use it inside `reading` or `locked`."""

    schema = builtin_schema("call")
    time_fields = ("started_at", "at")
    value_fields = ("args", "result", "error", "writes", "business_key", "approved_by")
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
        self._calls_to_keep = 0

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
        """The newest calls and the awaited ones in full, and of the others only digests of their names."""
        older = list(state.calls.values())[:-_CALLS_IN_CACHE]
        dropped = {record["id"]: record for record in older if record["id"] not in state.awaited}
        kept = (record for record in state.calls.values() if record["id"] not in dropped)
        dropped_names = (name for record in dropped.values() for name in _names(record))
        return {
            "calls": [[record, state.copies_with(record)] for record in kept],
            "unread": (state.unread or Digests()).text_with(dropped_names),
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

    def write_cache_if_due(self) -> None:
        """Inside `locked`, once the records that were looked up have served."""
        if self.was_written and self.cache_is_due() and len(self.state.calls) >= self._calls_to_keep:
            self.write_cache()

    def refresh(self, *, whole: bool = False) -> None:
        was_partial = self.is_partial(self.state)
        super().refresh(whole=whole)
        if whole and was_partial:
            # Whoever needed the older calls may need them again, so they stay until the log has doubled.
            self._calls_to_keep = 2 * len(self.state.calls)

    def write_cache(self) -> None:
        # Else each replay of an old call would read the whole log, and then let go of it again.
        self.was_written = False
        super().write_cache()

    def restarting(self) -> None:
        """The store is not checked here, since an outcome must be recorded whatever a checkout did meanwhile."""

    @property
    def is_empty(self) -> bool:
        return not self.state.calls and self.state.unread is None

    def get(self, call_id: str) -> CallRecord | None:
        """The line that counts for a call."""
        return cast("CallRecord | None", self.ask(lambda index: index.get(call_id)))

    def find(self, keys: Sequence[str]) -> list[CallRecord]:
        """The calls that have any of these keys. The first is a call's own, and the others may be those of several."""
        return cast("list[CallRecord]", self.ask(lambda index: index.find(keys)))

    def in_scope(self, scope: str) -> list[CallRecord]:
        """The calls that were made from one place."""
        return cast("list[CallRecord]", self.ask(lambda index: index.in_scope(scope)))

    def open_calls(self) -> list[CallRecord]:
        """The calls that are running or in doubt."""
        return cast("list[CallRecord]", list(self.state.open.values()))

    def awaited_calls(self) -> list[CallRecord]:
        """The open calls, and those that were settled as having happened and that no retry has claimed."""
        return cast("list[CallRecord]", list(self.state.awaited.values()))

    def whole(self, record: AnyRecord) -> AnyRecord:
        """A call's fields with its artifacts in place, ready to be the start of its next line."""
        fields = {key: value for key, value in record.items() if key not in _STORAGE_FIELDS}
        if "artifacts" in record:
            fields = self.map_values(fields, lambda value: self.attachments.resolve(value)[0])
        return cast(AnyRecord, fields)

    def append(self, record: Mapping[str, Any]) -> Record:
        self.get(record["id"])  # The fold needs the call's earlier lines, which a cache may have left out.
        return super().append(cast(Record, record))

    def take_over(self, record: AnyRecord, source: CallLog) -> AnyRecord:
        """Add another log's line, with the artifacts and secrets that it needs."""
        vault = source.attachments.vault
        for secret_id in record.get("secrets", ()):
            secret = vault.reveal(secret_id)
            if secret_id in vault.known:
                self.attachments.vault.known[secret_id] = secret
        return cast(AnyRecord, self.append(source.whole(record)))

    def heal(self, record: CallRecord) -> None:
        """Put a call back in the file that git rewound, or tell the twin of one that was pulled."""
        lacking = [copy for copy in (TRACKED, TWIN) if copy not in self.state.copies_with(record)]
        if lacking:
            stored, line = self.pack(dict(self.whole(record)))
            self.stage(stored, line, copies=lacking)
            self.flush()


def _names(record: Record) -> list[str]:
    """All that a call is looked up by."""
    names = [record["id"], *record["keys"]]
    if "scope" in record:
        names.append(record["scope"])
    names += (visit["place"] for visit in record.get("visits", ()))
    if "visits" not in record and "scope" in record and "ns" in record:
        # Format 1 has no visits, but a subgraph's namespace begins with that of the root task, whose place this is.
        names.append(digest(dumps_sorted(("place", record["ns"].partition("|")[0])), 32))
    return names


def conceal(
    before: CallRecord, change: CallRecord, vault: Vault, channels: Collection[str], *, all_of: bool = False
) -> CallRecord:
    """`before` with `change` applied, in which each value that concerns a private channel has become a secret.

    What follows from private arguments is private too. With `all_of`, every value in the change is.
    """
    fields = before | change
    if not channels and "private" not in before:
        return fields
    hidden = set(fields.pop("private", ())) - change.keys()
    for name in _CONCEALABLE_FIELDS:
        if name in change and (all_of or "args" in hidden or _concerns(change[name], channels)):
            fields[name] = _hide(change[name], vault)
            hidden.add(name)
    if hidden:
        fields["private"] = sorted(hidden)
    return fields


def conceal_answers(answers: Json, vault: Vault) -> Json:
    """The answers that a body took, as a secret. Any of them may go to a private channel."""
    return _hide(answers, vault)


def reveal_answers(answers: Json, vault: Vault) -> Json:
    """Those answers as they were encoded. Where they are private and not on this machine, there are none."""
    is_hidden = type(answers) is dict and answers.keys() == {"private"}
    revealed = reveal({"answers": answers, "private": ["answers"] * is_hidden}, "answers", vault)
    return [] if revealed is ABSENT else revealed


def reveal(record: Mapping[str, Any], name: str, vault: Vault) -> Json:
    """A field as it was encoded, or `ABSENT` if it is private and not on this machine."""
    if name not in record.get("private", ()):
        return record.get(name)
    secret_id = record[name]["private"]["parts"][0][SECRET]
    text = vault.reveal(secret_id)
    return loads(text) if secret_id in vault.known else ABSENT


def _concerns(value: Json, channels: Collection[str]) -> bool:
    """Whether a value names a channel, as an update does in a key or a pair. An opaque value may hold anything."""
    if tag_of(value) == "opaque":
        return bool(channels)
    data = dumps(value)
    return any(dumps(channel) in data for channel in channels)


def _hide(value: Json, vault: Vault) -> Record:
    """What stands in a line for a value that was made a secret as a whole."""
    # The secrets inside are named too, so that they are stored and kept.
    inner = {item[SECRET] for item in walk(value) if type(item) is dict and type(item.get(SECRET)) is str}
    secret_ids = [vault.name(dumps(value).decode()), *sorted(inner & vault.known.keys())]
    return {"private": {TAG: "str", "parts": [{SECRET: secret_id} for secret_id in secret_ids]}}


def call_field(record: Mapping[str, Any], name: str) -> Json:
    """One of a call's values as people are shown it."""
    return PRIVATE if name in record.get("private", ()) else shown(record.get(name))
