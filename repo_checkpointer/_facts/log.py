"""A namespace's folder, and its log of the versions of its facts."""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from .._backends import Storage
from .._core.errors import CorruptionError
from .._core.json import Json, Record, brief, digest, dumps
from .._core.names import hashed_name, safe_name
from .._core.schema import builtin_schema
from .._store.layout import ARTIFACTS, FACTS, FACTS_LOG, FACTS_SNAPSHOT, SECRETS, local
from .._store.log import Log, Position
from .._store.store import Store

Labels: TypeAlias = tuple[str, ...]
"""A namespace, or a prefix of some."""
Paths: TypeAlias = Literal[False] | list[str] | None
"""The parts of a value that a query searches. `None` leaves that to the store."""


def folder_of(labels: Labels) -> str:
    """A namespace's folder. Those of longer namespaces are inside it, beside its artifacts and secrets."""
    names = (hashed_name(label) if label in (ARTIFACTS, SECRETS) else safe_name(label) for label in labels)
    return "/".join((FACTS, *names))


def lock_of(folder: str) -> str:
    """The lock of a namespace's writers. The folder's own name may be too long for a lock's file."""
    return f"{FACTS}/{digest(folder.encode())}"


def has_files(storage: Storage, folder: str) -> bool:
    """Whether a namespace is there. A process that still has an erased one in memory must write nothing for it."""
    return any(storage.stamp(f"{folder}/{file}") for file in (FACTS_LOG, FACTS_SNAPSHOT))


class Fact(Struct, gc=False):
    """One version of a fact. Its fields are those of `schemas/fact.schema.json`."""

    key: str
    data: bytes | None
    """The stored value as JSON, from which each reader gets a copy of its own. A deletion has `None`."""
    at: datetime
    created_at: datetime
    thread_id: str | None = None
    node: str | None = None
    source: str | None = None
    ttl: float | None = None
    index: Paths = None
    compared: Any = None
    """The decoded value, once a filter has needed it. It is never handed out."""

    @classmethod
    def of(cls, record: Record) -> Fact:
        """The version on a line. Raises `ValueError` for a time that is none."""
        get = record.get
        at = _time(record["at"])
        created_at = _time(record["created_at"]) if "created_at" in record else at
        data = dumps(record["value"]) if "value" in record else None
        source = get("thread_id"), get("node"), get("source")
        return cls(record["key"], data, at, created_at, *source, get("ttl"), get("index"))

    def record(self, labels: Labels, value: Json, schemas: Sequence[str] = ()) -> Record:
        """Its line, with this encoded value in the place of `data`."""
        fields = {
            "key": self.key,
            "value": value,
            "at": self.at.isoformat(),
            "created_at": None if self.created_at == self.at else self.created_at.isoformat(),
            "thread_id": self.thread_id,
            "node": self.node,
            "source": self.source,
            "ttl": self.ttl,
            "index": self.index,
            "schemas": list(schemas) or None,
            "namespace": list(labels),
        }
        return {name: content for name, content in fields.items() if content is not None}


def _time(text: str) -> datetime:
    return datetime.fromisoformat(text).astimezone(UTC)


@dataclass
class FactState:
    """What a namespace's log comes to."""

    facts: dict[str, Fact] = field(default_factory=dict)
    """The latest version of each fact that is not deleted, in the order in which they were made."""
    size: int = 0
    """Of their `data`."""
    labels: Labels = ()
    schemas: Sequence[str] = ()
    """The sums of the schemas that the latest value was checked against."""
    first_expiry: float = math.inf
    """No fact that has not been found expired does so before this time."""
    has_ttl: bool = False
    """Whether any version ever had one."""
    lines: int = 0
    crc: int = 0

    @property
    def mark(self) -> str:
        """Names these very lines in this order. A snapshot says by it what it was made from."""
        return f"{self.lines}:{self.crc:08x}"

    def put(self, fact: Fact) -> None:
        earlier = self.facts.get(fact.key)
        self.size += len(fact.data or b"") - (len(earlier.data or b"") if earlier else 0)
        if fact.data is None:
            self.facts.pop(fact.key, None)
        else:
            self.facts[fact.key] = fact
        if fact.ttl is not None:
            self.has_ttl = True
            self.first_expiry = min(self.first_expiry, fact.at.timestamp() + 60 * fact.ttl)


class FactLog(Log[FactState]):
    """`facts.jsonl`. Each line holds a whole version, so any of them can be merged or pruned alone."""

    schema = builtin_schema("fact")
    time_fields = ("at",)
    value_fields = ("value",)

    def __init__(self, store: Store, folder: str) -> None:
        self.folder = folder
        super().__init__(store, f"{folder}/{FACTS_LOG}", lock=lock_of(folder), cache=local(f"{folder}/facts.cache"))

    def start(self) -> FactState:
        return FactState()

    def fold(self, state: FactState, record: Record, position: Position) -> None:
        labels = tuple(record["namespace"])
        if labels != state.labels:
            check_folder(labels, self.folder, self.attachments.place(position.number))
            state.labels = labels
        try:
            state.put(Fact.of(record))
        except (OverflowError, ValueError):
            where = self.attachments.place(position.number)
            raise CorruptionError("it has a time that is none.", where=where, fix=self.repair_advice()) from None
        if "value" in record:
            state.schemas = record.get("schemas", ())
        state.lines += 1
        state.crc = zlib.crc32(record["sum"].encode(), state.crc)

    def summarize(self, state: FactState) -> Json:
        if state.lines < 2 * len(state.facts):
            return None  # The log is about as quick to read.
        facts = [fact.record((), fact.data and fact.data.decode()) for fact in state.facts.values()]
        return [facts, state.labels, state.schemas, state.lines, state.crc]

    def resume(self, summary: Json) -> FactState:
        records, labels, schemas, lines, crc = summary
        state = FactState(labels=tuple(labels), schemas=schemas, lines=lines, crc=crc)
        for record in records:
            fact = Fact.of(record)
            fact.data = record["value"].encode()
            state.put(fact)
        return state

    def records(self, key: str | None = None) -> list[Record]:
        """Every line as it is now, or those of one key. The state in memory has only the latest versions."""
        lines = self.store.storage.read_log(self.name).lines
        if key is not None:
            spelt = json.dumps(key, ensure_ascii=False).encode(errors="replace")
            lines = [line if spelt in line else b"" for line in lines]
        return [record for _, record in self.parse(lines) if key in (None, record["key"])]

    def state_of(self, records: Iterable[Record]) -> FactState:
        state = self.start()
        for number, record in enumerate(records, 1):
            self.fold(state, record, Position(number, 0))
        return state


def check_folder(labels: Labels, folder: str, where: str) -> None:
    """Refuse a file that names another namespace than its folder's, so that no user gets another's facts."""
    if folder_of(labels) != folder:
        raise CorruptionError(
            f"it names the namespace {brief(labels)}, whose folder is {folder_of(labels)}.",
            where=where,
            fix="Move it there, or restore it from git.",
        )
