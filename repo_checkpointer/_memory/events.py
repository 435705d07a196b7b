"""A document's event log: one line for each version."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jsonpatch

from .._backends import LOG_START
from .._core.errors import ConflictError, CorruptionError
from .._core.json import Json, Record, differences, dumps, loads, now
from .._core.schema import builtin_schema
from .._store.lines import CONFLICT_MARKERS, seal, unseal
from .location import DocumentLocation
from .values import NOTHING, digest_of

PATCH_ERRORS = (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, LookupError, TypeError, ValueError)
"""What `apply` raises for a patch that does not fit."""


@dataclass(frozen=True)
class Event:
    """One version of a document. `patch` leads to it from the version before."""

    version: int
    kind: str
    at: str
    actor: str
    reason: str
    patch: list[dict[str, Any]]
    schema_version: int

    @classmethod
    def of(cls, record: Record) -> Event:
        return cls(**{name: copy_of(record[name]) for name in cls.__dataclass_fields__})


def event(version: int, kind: str, old: Json, new: Json, schema_version: int, actor: str, reason: str) -> Record:
    """A line without its sum."""
    return {
        "version": version,
        "kind": kind,
        "at": now(),
        "actor": actor,
        "reason": reason,
        "patch": patch_between(old, new),
        "schema_version": schema_version,
        "base": digest_of(old),
        "digest": digest_of(new),
    }


class EventLog:
    """Follows the log as others append to it, or git replaces it."""

    def __init__(self, place: DocumentLocation) -> None:
        self._place = place
        self.where = place.storage.describe(place.log)
        self._mutex = threading.Lock()
        self._cursor = LOG_START
        self._records: tuple[Record, ...] = ()

    @property
    def way_out(self) -> str:
        return f"Restore the log from git, or keep what can be read of it with: {self._place.command('repair')}"

    def read(self) -> tuple[Record, ...]:
        """Checks each line, and that it follows the one before. The records are shared: never change them."""
        with self._mutex:
            chunk = self._place.storage.read_log(self._place.log, self._cursor)
            records = list(self._records) if chunk.first > 1 else []
            for number, line in enumerate(chunk.lines, chunk.first):
                if line.startswith(CONFLICT_MARKERS):
                    raise merge_needed(f"{self.where}, line {number}", self._place)
                if not line.strip():
                    continue
                records.append(record := self.unseal(line, number))
                before = records[-2]["digest"] if len(records) > 1 else NOTHING
                if (record["version"], record["base"]) != (len(records), before):
                    raise CorruptionError(
                        f"{self.where}, line {number}: version {record['version']} does not follow the line before. "
                        f"Lines were removed, or two branches were joined.\n{self.way_out}"
                    )
            self._cursor, self._records = chunk.cursor, tuple(records)
            return self._records

    def append(self, record: Record) -> None:
        """The caller holds the document's lock."""
        records = self.read()
        if (record["version"], record["base"]) != (len(records) + 1, records[-1]["digest"] if records else NOTHING):
            raise ConflictError(f"{self.where} was changed during a write, perhaps by git. Run again.")
        line = self.seal(record)
        with self._mutex:
            self._cursor = self._place.storage.append(self._place.log, line, self._cursor)
            self._records = (*records, copy_of(record))

    def seal(self, record: Record) -> bytes:
        return seal({k: v for k, v in record.items() if k != "sum"}, builtin_schema("document_event"), self.where)

    def unseal(self, line: bytes, number: int) -> Record:
        return unseal(line, builtin_schema("document_event"), self.where, number, self.way_out, times=("at",))

    def replay(self, records: Sequence[Record], *, check_each: bool = False) -> Json:
        """The document after these lines, which start at the log's first."""
        state = None
        for record in records:
            try:
                state = apply_patch(state, record["patch"])
                fits = not (check_each or record is records[-1]) or digest_of(state) == record["digest"]
            except (*PATCH_ERRORS, RecursionError):
                fits = False
            if not fits:
                raise CorruptionError(
                    f"{self.where}: replaying the patches does not give version {record['version']}.\n{self.way_out}"
                )
        return state


def merge_needed(where: str, place: DocumentLocation) -> ConflictError:
    return ConflictError(
        f"{where}: git's conflict markers. The document was changed on two branches.\n"
        f"Resolve the conflict in the document itself, if it has one, and leave its log to: {place.command('repair')}"
    )


def copy_of(state: Json) -> Json:
    return loads(dumps(state))


def apply_patch(state: Json, patch: list[Record]) -> Json:
    """Changes `state`, and shares nothing with `patch`."""
    return jsonpatch.apply_patch(state, copy_of(patch), in_place=True)


def patch_between(old: Json, new: Json) -> list[Record]:
    whole = [{"op": "replace", "path": "", "value": new}]
    if type(old) is not type(new):
        return whole
    try:
        patch: list[Record] = list(jsonpatch.make_patch(old, new))
        # The library can take 1, 1.0 and True for the same, so put right what it passed over.
        for path, _, value in differences(apply_patch(copy_of(old), patch), new):
            patch.append({"op": "replace", "path": jsonpatch.JsonPointer.from_parts(path).path, "value": value})
        exact = digest_of(apply_patch(copy_of(old), patch)) == digest_of(new)
    except PATCH_ERRORS:
        return whole
    return patch if exact and len(dumps(patch)) <= len(dumps(whole)) + 1024 else whole
