"""A document's event log: one line for each version, with the JSON Patch that leads to it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, NotRequired, TypedDict, cast

import jsonpatch

from .._core.errors import ConflictError, CorruptionError
from .._core.json import Json, Record, copy_of, differences, dumps, now
from .._core.schema import builtin_schema
from .._store.log import Log, Position
from .location import DocumentLocation
from .values import NO_DOCUMENT, digest_of

PATCH_ERRORS = (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, LookupError, TypeError, ValueError)
"""What `apply_patch` raises for a patch that does not fit."""

_PATCH_ALLOWANCE = 1024
"""By how many bytes a patch may outgrow the whole document, and still be kept because it shows what changed."""


@dataclass(frozen=True)
class Event:
    """One version of a document, as `StateManager.history` returns it.

    ```python
    for event in manager.history():
        print(event.version, event.actor, event.reason, event.patch)
    ```

    Attributes:
        version: Its number, from 1. `StateManager.load(version=...)` takes it.
        kind: Where it came from. `"change"`: a program. `"edit"`: a person. `"found"`: a file that was there before
            the log, or came through git. `"undo"`: the version before never reached the file. `"migration"` and
            `"repair"`: those commands.
        at: When, in ISO 8601.
        actor: Who.
        reason: Why. It may be empty.
        patch: The JSON Patch (RFC 6902) that leads to it from the version before, or for the first from `null`.
        schema_version: The version of the schema that the document has after this event.
    """

    version: int
    kind: str
    at: str
    actor: str
    reason: str
    patch: list[dict[str, Any]]
    schema_version: int

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Event:
        """The event for a parsed line of an event log. It shares nothing with `record`.

        ```python
        events = [Event.of(json.loads(line)) for line in open("agent_state.events.jsonl")]
        ```

        Raises:
            KeyError: The record lacks one of the fields.
        """
        return cls(**{field.name: copy_of(record[field.name]) for field in fields(cls)})


class EventRecord(TypedDict):
    """A line of the log: the fields of an `Event`, and the document's digest before it (`base`) and after it."""

    version: int
    kind: Literal["change", "edit", "found", "undo", "migration", "repair"]
    at: str
    actor: str
    reason: str
    patch: list[Record]
    schema_version: int
    base: str
    digest: str
    sum: NotRequired[str]


def new_event(version: int, kind: str, old: Json, new: Json, schema_version: int, actor: str, reason: str) -> Record:
    """The fields of the line that leads from `old` to `new`, dated now. It gets its sum when it is written."""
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


class EventLog(Log[list[EventRecord]]):
    """A document's versions, oldest first. Its writers hold the document's lock."""

    schema = builtin_schema("document_event")
    time_fields = ("at",)

    def __init__(self, location: DocumentLocation) -> None:
        super().__init__(location.store, location.log_name)
        self._location = location

    def start(self) -> list[EventRecord]:
        return []

    def fold(self, state: list[EventRecord], record: Record, position: Position) -> None:
        if not _follows(record, state):
            raise CorruptionError(
                f"version {record['version']} does not follow the line before. "
                "Lines were removed, or two branches were joined.",
                where=f"{self.where}, line {position.number}",
                fix=self.repair_advice(),
            )
        state.append(cast(EventRecord, record))

    def repair_advice(self) -> str:
        return f"Restore the log from git, or keep what can be read of it with: {self._location.command('repair')}"

    def conflict(self, where: str) -> ConflictError:
        repair = self._location.command("repair")
        return ConflictError(
            "git's conflict markers. The document was changed on two branches.",
            where=where,
            fix=f"Resolve the conflict in the document itself, if it has one, and leave its log to: {repair}",
        )

    def records(self) -> tuple[EventRecord, ...]:
        """The log as it is now. The records are shared: never change them."""
        return self.read(tuple)

    def add(self, record: Mapping[str, Any]) -> EventRecord:
        """Append the next version, and return it as stored. The caller holds the document's lock."""
        with self.reading():
            if not _follows(record, self.state):
                cause = f"{self.where} was changed during a write, perhaps by git."
                raise ConflictError(cause, where=self.where, fix="Run again.")
            self.append(copy_of(record))
            return self.state[-1]

    def line_of(self, record: Mapping[str, Any]) -> bytes:
        """A record's line, with a new sum."""
        _, line = self.pack({key: value for key, value in record.items() if key != "sum"})
        return line

    def replay(self, records: Sequence[EventRecord], *, check_each: bool = False) -> Json:
        """The document after these lines, which start at the log's first.

        The result is checked against the last line's digest, and with `check_each` every version against its own.
        """
        state = None
        for record in records:
            is_checked = check_each or record is records[-1]
            try:
                state = apply_patch(state, record["patch"])
                fits = not is_checked or digest_of(state) == record["digest"]
            except (*PATCH_ERRORS, RecursionError):
                fits = False
            if not fits:
                cause = f"replaying the patches does not give version {record['version']}."
                raise CorruptionError(cause, where=self.where, fix=self.repair_advice())
        return state


def _follows(record: Mapping[str, Any], earlier: list[EventRecord]) -> bool:
    """Whether a line has the next number, and starts from the document that the earlier ones lead to."""
    base = earlier[-1]["digest"] if earlier else NO_DOCUMENT
    return bool(record["version"] == len(earlier) + 1 and record["base"] == base)


def apply_patch(state: Json, patch: list[Record]) -> Json:
    """The document after a patch. This changes `state`, and the result shares nothing with `patch`."""
    return jsonpatch.apply_patch(state, copy_of(patch), in_place=True)


def patch_between(old: Json, new: Json) -> list[Record]:
    """A patch that turns `old` into exactly `new`. Where no good one is found, it replaces the whole document."""
    replace_all = [{"op": "replace", "path": "", "value": new}]
    if type(old) is not type(new):
        return replace_all
    try:
        patch: list[Record] = list(jsonpatch.make_patch(old, new))
        # The library can take 1, 1.0 and True for the same, so put right what it passed over.
        for path, _, value in differences(apply_patch(copy_of(old), patch), new):
            patch.append({"op": "replace", "path": jsonpatch.JsonPointer.from_parts(path).path, "value": value})
        is_exact = digest_of(apply_patch(copy_of(old), patch)) == digest_of(new)
    except PATCH_ERRORS:
        return replace_all
    if is_exact and len(dumps(patch)) <= len(dumps(replace_all)) + _PATCH_ALLOWANCE:
        return patch
    return replace_all
