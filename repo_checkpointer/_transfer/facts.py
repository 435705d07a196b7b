"""Copying facts from and to the official stores, `SqliteStore` and `PostgresStore`.

Where both sides have a key, the later version stays. So a copy can be run again, and undoes nobody's work.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import groupby
from typing import Any, NamedTuple

from langgraph.store.base import BaseStore, PutOp

from .._core.errors import RepoCheckpointerError, SchemaError, StorageError, summary
from .._core.json import BAD_JSON, brief, dumps, loads
from .._facts.catalog import Catalog
from .._facts.log import Fact, Labels, folder_of
from .._facts.namespace import Change, Namespace
from .._facts.snapshot import is_same
from .._langgraph.store_options import check_labels
from .._store.store import Store
from .official import Database

_BATCH = 500
"""`SqliteStore` makes one statement of a batch, and a statement has a limited number of parameters."""


@dataclass
class FactsCopied:
    """How a copy went."""

    copied: int = 0
    skipped: int = 0
    """The target has them already, or a later version."""
    errors: list[str] = field(default_factory=list)


class _Row(NamedTuple):
    """An item of an official store. Their own paging can skip items, and their items do not tell their TTL."""

    prefix: str
    key: str
    value: Any
    created_at: datetime
    updated_at: datetime
    expires_at: datetime | None
    ttl: float | None


def import_facts(source: Database, store: Store) -> FactsCopied:
    """Copy in each item that has not expired, with its times and its TTL."""
    result = FactsCopied()
    catalog = Catalog(store)
    for prefix, rows in groupby(_rows(source), lambda row: row.prefix):
        try:
            _import_namespace(catalog, check_labels(prefix.split(".")), list(rows), result)
        except StorageError:
            raise
        except RepoCheckpointerError as error:
            result.errors.append(str(error))
    return result


def _import_namespace(catalog: Catalog, labels: Labels, rows: list[_Row], result: FactsCopied) -> None:
    place = catalog.open(folder_of(labels))
    with place.locked():
        # A deletion here counts as a later version too.
        latest = {record["key"]: Fact.of(record) for record in place.log.records()}
        edited = {change.key for change in place.edits}
        changes = []
        for row in rows:
            ours = latest.get(row.key)
            if row.key in edited or (ours and not _is_outdated(place, ours, row)):
                result.skipped += 1
                continue
            try:
                if type(row.value) is not dict:
                    cause = f"the value of {brief(row.key)} is no JSON object."
                    raise SchemaError(cause, where="The source", fix="Mend it there.")
                value = place.values.encode(labels, row.key, row.value, place.where)
            except RepoCheckpointerError as error:
                result.errors.append(f"A fact for {place.where} was left out: {summary(error)}")
                continue
            changes.append(
                Change(
                    row.key,
                    value,
                    row.ttl,
                    ours.index if ours else None,
                    source="import",
                    at=row.updated_at,
                    created_at=row.created_at,
                )
            )
            if row.expires_at and row.ttl is not None:
                # Reads may have refreshed it since it was written. This goes first, or the save would sweep it.
                place.lifetimes.log.add([row.key], row.expires_at.timestamp() - 60 * row.ttl, refresh=True)
        place.save(labels, changes)
    result.copied += len(changes)


def _is_outdated(place: Namespace, ours: Fact, row: _Row) -> bool:
    # SQLite's times are whole seconds, so the same time may have another value.
    if not (ours.at < row.updated_at or (ours.at == row.updated_at and ours.source == "import")):
        return False
    try:
        # An export stamps its copy with a later time, but that copy has lost the types.
        return not (ours.data and is_same(loads(dumps(place.values.decode(ours))), row.value))
    except TypeError:
        return True  # No official store can hold our value.


def export_facts(store: Store, target: Database) -> FactsCopied:
    """Copy out each fact that has not expired. The official stores hold plain JSON, so a date becomes text."""
    result = FactsCopied()
    with _official_store(target) as official:
        theirs = {(row.prefix, row.key): row for row in _rows(target)}
        for place in Catalog(store).namespaces():
            puts = _puts_for(place, theirs, result)
            for start in range(0, len(puts), _BATCH):
                official.batch(puts[start : start + _BATCH])
            result.copied += len(puts)
    return result


def _puts_for(place: Namespace, theirs: dict[tuple[str, str], _Row], result: FactsCopied) -> list[PutOp]:
    """What the target lacks of one namespace. The other facts are counted in `result`."""
    try:
        facts = place.read(place.live_facts)
    except RepoCheckpointerError as error:
        result.errors.append(str(error))
        return []
    puts = []
    for fact in facts:
        try:
            value = loads(dumps(place.values.decode(fact)))
        except (RepoCheckpointerError, TypeError, ValueError) as error:
            result.errors.append(f"The fact {brief(fact.key)} in {place.where} was left out: {error}")
            continue
        row = theirs.get((".".join(place.labels), fact.key))
        if row and (row.updated_at > fact.at or is_same(row.value, value)):
            result.skipped += 1
        else:
            puts.append(PutOp(place.labels, fact.key, value, ttl=fact.ttl))
    return puts


@contextmanager
def _official_store(database: Database) -> Iterator[BaseStore]:
    """The official store in a database, which is set up if need be."""
    if not database.is_sqlite:
        from langgraph.store.postgres import PostgresStore

        postgres = PostgresStore(database.connection)
        postgres.setup()
        yield postgres
        return
    from langgraph.store.sqlite import SqliteStore

    # Unlike the saver, it begins its own transactions.
    level, database.connection.isolation_level = database.connection.isolation_level, None
    sqlite = SqliteStore(database.connection)
    sqlite.setup()
    yield sqlite
    database.connection.isolation_level = level


def _rows(database: Database) -> Iterator[_Row]:
    """The items that have not expired, by namespace and oldest first."""
    cursor = database.connection.execute("SELECT * FROM store ORDER BY prefix, created_at, key")
    names = [column[0] for column in cursor.description]
    now = datetime.now(UTC)
    for found in cursor:
        row = dict(zip(names, found, strict=True)) if database.is_sqlite else found
        expires_at = _time(row["expires_at"]) if row.get("expires_at") else None
        if expires_at and expires_at <= now:
            continue
        times = _time(row["created_at"]), _time(row["updated_at"]), expires_at
        yield _Row(row["prefix"], row["key"], _value(row["value"], database), *times, row.get("ttl_minutes"))


def _value(stored: Any, database: Database) -> Any:
    try:
        return loads(stored) if database.is_sqlite else stored
    except BAD_JSON:
        return None  # Its import reports it.


def _time(stored: str | datetime) -> datetime:
    time = datetime.fromisoformat(stored) if isinstance(stored, str) else stored
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
