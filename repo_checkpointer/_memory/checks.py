"""What a document must be: valid under its schema, and reached by a change that the rules allow."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from .._core.errors import SchemaError, UsageError, reworded
from .._core.json import ABSENT, Json, Path, Record, brief, copy_of, dumps_sorted, loads
from .._core.migrations import Migrations, route, run_steps
from .._core.schema import Schema, SchemaFault, schema_text
from .document import UNTOUCHED, own_version

BUILT_IN = ("agent_state", "task_board")
"""The documents whose schemas ship with the package."""
EMPTY: tuple[Json, ...] = ([], "", False, {}, None)
"""What a protected field may hold when its object comes or goes."""

SchemaSource: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]

_UNIQUE_KEY = "x-unique-key"
"""Our keyword, since JSON Schema has none: the field in which no two items of a bare array may agree."""
_FAULTS_SHOWN = 5


class DocumentSchema:
    """A document's JSON Schema, with the meaning that we give to `"default"` and `"x-unique-key"` at its top.

    Args:
        source: The schema itself, its path, or one of `BUILT_IN`.
        version: The schema version that a built-in schema is made to describe.
    """

    def __init__(self, source: SchemaSource, version: int = 1) -> None:
        self._schema = _load_schema(source, version)
        self.document = self._schema.document

    @property
    def version(self) -> int | None:
        """The `schema_version` that the schema insists on, if any."""
        field = self.document.get("properties", {}).get("schema_version")
        return own_version({"schema_version": field.get("const")}) if type(field) is dict else None

    def blank(self, version: int) -> Json:
        """What a first `update` starts from: the schema's default, or else an empty array or object."""
        empty: Json = [] if self.document.get("type") == "array" else {}
        blank = copy_of(self.document.get("default", empty))
        if type(blank) is dict and (self.version or own_version(blank)):
            blank["schema_version"] = version
        return blank

    def faults(self, state: Json) -> list[SchemaFault]:
        """The ways in which a state breaks the schema. Duplicates are looked for only once all else fits."""
        return self._schema.faults(state) or list(self._duplicates(state))

    def check(self, state: Json, where: str, fix: str) -> None:
        """Raise a `SchemaError` with the first few faults, if there are any."""
        faults = self.faults(state)
        if faults:
            first, *others = dict.fromkeys(faults[:_FAULTS_SHOWN])
            lines = [f"{first.describe()}.", *(f"Also, {fault.describe()}." for fault in others)]
            raise SchemaError("\n".join(lines), first.path, where=where, fix=fix)

    def _duplicates(self, state: Json) -> Iterator[SchemaFault]:
        """A fault for each item that repeats an earlier one's unique field."""
        key = self.document.get(_UNIQUE_KEY)
        if type(key) is not str or type(state) is not list:
            return
        first_indexes: dict[bytes, int] = {}
        for index, item in enumerate(state):
            if type(item) is not dict or key not in item:
                continue
            first = first_indexes.setdefault(dumps_sorted(item[key]), index)
            if first != index:
                cause = f"is {brief(item[key])}, as in item {first}, but it must be unique"
                yield SchemaFault((index, key), cause, _UNIQUE_KEY)


def _load_schema(source: SchemaSource, version: int) -> Schema:
    if isinstance(source, Mapping):
        return Schema.load(source)
    if not isinstance(source, str | os.PathLike):
        cause = f'The schema must be a dict, a path, "agent_state" or "task_board", not {source!r}.'
        raise UsageError(cause, where="schema", fix="Pass one of those, or {} to allow any document.")
    if source in BUILT_IN:
        document = loads(schema_text(str(source)))
        if source == "agent_state":
            document["properties"]["schema_version"]["const"] = version
        return Schema(document)
    path = os.fspath(source)
    try:
        schema = Schema.load(source)
    except UsageError as error:
        raise reworded(error, where=path) from None
    if type(schema.document) is not dict:
        raise UsageError(f"The schema {path} must be a JSON object.", where=path, fix="Write {} to allow any document.")
    return schema


def converted(state: Json, migrations: Migrations, stored: int, target: int, where: str) -> Json:
    """A copy of a document at another schema version. Steps need not set `schema_version` themselves."""
    if stored == target:
        return copy_of(state)
    result = run_steps(route(migrations, stored, target, where), state, where)
    return result | {"schema_version": target} if own_version(result) else result


class _ObjectChange(NamedTuple):
    """One object in a document, before and after a write. A side where it does not exist is `None`."""

    path: Path
    before: Record | None
    after: Record | None


class Rules:
    """What one manager may not do, even where the schema would let it. The arguments are `StateManager`'s."""

    def __init__(self, transitions: Mapping[str, Iterable[str]] | None, protected: Iterable[str]) -> None:
        if transitions is None:
            transitions = {}
        if not isinstance(transitions, Mapping) or any(isinstance(value, Mapping) for value in transitions.values()):
            raise UsageError(
                'transitions= maps a status to those that may follow it: {"todo": ["done"], "done": []}.',
                where="transitions=",
                fix="Pass a mapping of that form.",
            )
        self._transitions = {status: _names(allowed) for status, allowed in transitions.items()}
        self.protected = _names(protected)

    def check(self, old: Json, new: Json, where: str) -> None:
        """Raise a `SchemaError` if going from `old` to `new` breaks a rule, at any depth."""
        if not (self._transitions or self.protected):
            return
        for change in _object_changes(old, new, ()):
            fault = self._protected_fault(change) or self._status_fault(change)
            if fault:
                fix = f"{UNTOUCHED} Retry without that change."
                raise SchemaError(f"{fault.describe()}.", fault.path, where=where, fix=fix)

    def _protected_fault(self, change: _ObjectChange) -> SchemaFault | None:
        for name in self.protected:
            old = _field(change.before, name)
            new = _field(change.after, name)
            # A schema may require the field, so an object may come or go with an empty one.
            if (change.before is None and _is_empty(new)) or (change.after is None and _is_empty(old)):
                continue
            if _comparable(old) != _comparable(new):
                cause = "is protected: only a person may set, change or remove it"
                return SchemaFault((*change.path, name), cause, "protected")
        return None

    def _status_fault(self, change: _ObjectChange) -> SchemaFault | None:
        if change.before is None or change.after is None:
            return None
        old = change.before.get("status")
        new = change.after.get("status")
        if type(old) is not str or old not in self._transitions:
            return None
        allowed = self._transitions[old]
        if new == old or new in allowed:
            return None
        choice = f"only to {' or '.join(map(brief, allowed))}" if allowed else "that status is final"
        cause = f"cannot go from {brief(old)} to {brief(new)}: {choice}"
        return SchemaFault((*change.path, "status"), cause, "transitions")


def _names(names: Iterable[str]) -> tuple[str, ...]:
    """Some names as a tuple. A lone string is one name, and not its letters."""
    return (names,) if isinstance(names, str) else tuple(names)


def _field(value: Json, name: str) -> Json:
    return value.get(name, ABSENT) if type(value) is dict else ABSENT


def _is_empty(value: Json) -> bool:
    return any(type(value) is type(empty) and value == empty for empty in EMPTY)


def _comparable(value: Json) -> bytes:
    """A form in which `1`, `true` and no value all differ, and the order of keys does not count."""
    return b"" if value is ABSENT else dumps_sorted(value)


def _object_changes(old: Json, new: Json, path: Path) -> Iterator[_ObjectChange]:
    """Each object in either value, at any depth, with its counterpart in the other."""
    before = old if type(old) is dict else None
    after = new if type(new) is dict else None
    if before is not None or after is not None:
        yield _ObjectChange(path, before, after)
        for key in (before or {}) | (after or {}):
            yield from _object_changes(_field(before, key), _field(after, key), (*path, key))
    if type(old) is list or type(new) is list:
        old_indexes = _indexes_by_identity(old)
        new_indexes = _indexes_by_identity(new)
        # An item goes by its new index, or by its old one if it was removed.
        for identity, index in (old_indexes | new_indexes).items():
            old_item = old[old_indexes[identity]] if identity in old_indexes else None
            new_item = new[index] if identity in new_indexes else None
            yield from _object_changes(old_item, new_item, (*path, index))


def _indexes_by_identity(items: Json) -> dict[tuple[bytes, int], int]:
    """Where each item of a list stands. An item is known by its `id`, so that reordering changes none of them.

    Items with the same `id`, or with none, are told apart by their order.
    """
    if type(items) is not list:
        return {}
    indexes = {}
    counts: Counter[bytes] = Counter()
    for index, item in enumerate(items):
        item_id = _comparable(_field(item, "id"))
        counts[item_id] += 1
        indexes[item_id, counts[item_id]] = index
    return indexes
