"""A document's event log: one line for each version."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jsonpatch

from .._core.errors import ConflictError, CorruptionError
from .._core.json import Json, Record, differences, dumps, loads, now
from .._core.schema import builtin_schema
from .._store.log import Log, Position
from .._store.store import Store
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


class EventLog(Log[list[Record]]):
    """A document's versions, oldest first. Its writers hold the document's lock."""

    schema = builtin_schema("document_event")
    time_fields = ("at",)

    def __init__(self, location: DocumentLocation) -> None:
        super().__init__(location.store or _PlainFolder(location.storage), location.log)
        self._location = location

    def start(self) -> list[Record]:
        return []

    def fold(self, state: list[Record], record: Record, position: Position) -> None:
        if not _follows(record, state):
            raise CorruptionError(
                f"version {record['version']} does not follow the line before. "
                "Lines were removed, or two branches were joined.",
                where=f"{self.where}, line {position.number}",
                fix=self.repair_advice(),
            )
        state.append(record)

    def repair_advice(self) -> str:
        return f"Restore the log from git, or keep what can be read of it with: {self._location.command('repair')}"

    def conflict(self, where: str) -> ConflictError:
        repair = self._location.command("repair")
        return ConflictError(
            "git's conflict markers. The document was changed on two branches.",
            where=where,
            fix=f"Resolve the conflict in the document itself, if it has one, and leave its log to: {repair}",
        )

    def records(self) -> tuple[Record, ...]:
        """The log as it is now. The records are shared: never change them."""
        return self.read(tuple)

    def add(self, record: Record) -> None:
        """Append the next version. The caller holds the document's lock."""
        with self.reading():
            if not _follows(record, self.state):
                cause = f"{self.where} was changed during a write, perhaps by git."
                raise ConflictError(cause, where=self.where, fix="Run again.")
            self.append(copy_of(record))

    def line_of(self, record: Record) -> bytes:
        """A record's line, with a new sum."""
        return self.pack({key: value for key, value in record.items() if key != "sum"})[1]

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
                cause = f"replaying the patches does not give version {record['version']}."
                raise CorruptionError(cause, where=self.where, fix=self.repair_advice())
        return state


class _PlainFolder(Store):
    """Stands for a user's own folder, which has no `store.json` to check."""

    def check(self) -> bool:
        return True


def _follows(record: Record, before: list[Record]) -> bool:
    return (record["version"], record["base"]) == (len(before) + 1, before[-1]["digest"] if before else NOTHING)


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
