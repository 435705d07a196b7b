"""What a document must be: valid under its schema, and reached by a change that the rules allow."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from .._core.errors import SchemaError, UsageError
from .._core.json import ABSENT, Json, Path, Record, brief, dumps_sorted, loads
from .._core.migrations import Migrations, route, run_steps
from .._core.schema import Schema, SchemaFault, schema_text
from .document import own_version
from .events import copy_of

BUILT_IN = ("agent_state", "task_board")
UNIQUE_KEY = "x-unique-key"
"""Ours, since JSON Schema cannot say it: the field in which no two items of a bare array may agree."""

SchemaSource: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]

EMPTY: tuple[Json, ...] = ([], "", False, {}, None)
"""What a protected field may hold when its object comes or goes."""


class DocumentSchema:
    def __init__(self, source: SchemaSource, version: int = 1) -> None:
        """A built-in schema is made to describe `version`."""
        if not isinstance(source, Mapping | str | os.PathLike):
            raise UsageError(f'The schema must be a dict, a path, "agent_state" or "task_board", not {source!r}.')
        if source in BUILT_IN:
            document = loads(schema_text(str(source)))
            if source == "agent_state":
                document["properties"]["schema_version"]["const"] = version
            source = document
        try:
            self._schema = Schema.load(source)
        except UsageError as error:
            if isinstance(source, Mapping) or os.fspath(source) in str(error):
                raise
            raise UsageError(f"{source}: {error}") from None
        self.document = self._schema.document
        if type(self.document) is not dict:
            raise UsageError(f"The schema {source} must be a JSON object.")

    @property
    def version(self) -> int | None:
        """The `schema_version` that the schema insists on."""
        field = self.document.get("properties", {}).get("schema_version")
        return own_version({"schema_version": field.get("const")}) if type(field) is dict else None

    def blank(self, version: int) -> Json:
        """What a first `update` starts from."""
        blank = copy_of(self.document.get("default", [] if self.document.get("type") == "array" else {}))
        return (
            blank | {"schema_version": version}
            if type(blank) is dict and (self.version or own_version(blank))
            else blank
        )

    def faults(self, state: Json) -> list[SchemaFault]:
        return self._schema.faults(state) or list(self._repeats(state))

    def check(self, state: Json, where: str, way_out: str) -> None:
        if faults := self.faults(state):
            others = [f"Also, {fault.describe()}." for fault in dict.fromkeys(faults[1:5]) if fault != faults[0]]
            raise SchemaError("\n".join([f"{where}: {faults[0].describe()}.", *others, way_out]), faults[0].path)

    def _repeats(self, state: Json) -> Iterator[SchemaFault]:
        if type(key := self.document.get(UNIQUE_KEY)) is not str or type(state) is not list:
            return
        places: dict[bytes, int] = {}
        for i, item in enumerate(state):
            if type(item) is dict and key in item and (first := places.setdefault(dumps_sorted(item[key]), i)) != i:
                yield SchemaFault(
                    (i, key), f"is {brief(item[key])}, as in item {first}, but it must be unique", UNIQUE_KEY
                )


def converted(state: Json, migrations: Migrations, stored: int, target: int, where: str) -> Json:
    """A copy of a document in another version. Steps need not set `schema_version` themselves."""
    if stored == target:
        return copy_of(state)
    result = run_steps(route(migrations, stored, target, where), state, where)
    return result | {"schema_version": target} if own_version(result) else result


class Rules:
    def __init__(self, transitions: Mapping[str, Iterable[str]] | None, protected: Iterable[str]) -> None:
        given = {} if transitions is None else transitions
        if not isinstance(given, Mapping) or any(isinstance(allowed, Mapping) for allowed in given.values()):
            raise UsageError('transitions= maps a status to those that may follow it: {"todo": ["done"], "done": []}.')
        self._transitions = {status: _names(allowed) for status, allowed in given.items()}
        self.protected = _names(protected)

    def faults(self, old: Json, new: Json) -> Iterator[SchemaFault]:
        if not (self._transitions or self.protected):
            return
        for path, before, after in _objects(old, new, ()):
            yield from self._protected_faults(path, before, after)
            if before is None or after is None or type(status := before.get("status")) is not str:
                continue
            allowed = self._transitions.get(status)
            if allowed is not None and after.get("status") not in (status, *allowed):
                choice = f"only to {' or '.join(map(brief, allowed))}" if allowed else "that status is final"
                cause = f"cannot go from {brief(status)} to {brief(after.get('status'))}: {choice}"
                yield SchemaFault((*path, "status"), cause, "transitions")

    def _protected_faults(self, path: Path, before: Record | None, after: Record | None) -> Iterator[SchemaFault]:
        for name in self.protected:
            was, becomes = ((side or {}).get(name, ABSENT) for side in (before, after))
            # A schema may require the field, so an object may come or go with an empty one.
            if (before is None and _is_empty(becomes)) or (after is None and _is_empty(was)):
                continue
            if _text(was) != _text(becomes):
                yield SchemaFault(
                    (*path, name), "is protected: only a person may set, change or remove it", "protected"
                )


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _is_empty(value: Json) -> bool:
    return any(type(value) is type(empty) and value == empty for empty in EMPTY)


def _text(value: Json) -> bytes:
    return b"" if value is ABSENT else dumps_sorted(value)


def _objects(old: Json, new: Json, path: Path) -> Iterator[tuple[Path, Record | None, Record | None]]:
    """Each object at any depth, before and after. A side where it does not exist is `None`."""
    before, after = (side if type(side) is dict else None for side in (old, new))
    if before is not None or after is not None:
        yield path, before, after
        for key in (before or {}) | (after or {}):
            yield from _objects((before or {}).get(key), (after or {}).get(key), (*path, key))
    if type(old) is list or type(new) is list:
        olds, news = _by_identity(old), _by_identity(new)
        for identity, (i, _) in (olds | news).items():
            yield from _objects(olds.get(identity, (i, None))[1], news.get(identity, (i, None))[1], (*path, i))


def _by_identity(items: Json) -> dict[tuple[bytes, int], tuple[int, Json]]:
    """Items are matched by `id`, so that reordering a list changes none of them, and else by their order."""
    found = {}
    counts: dict[bytes, int] = {}
    for i, item in enumerate(items if type(items) is list else ()):
        name = _text(item.get("id", ABSENT) if type(item) is dict else ABSENT)
        counts[name] = counts.get(name, 0) + 1
        found[name, counts[name]] = (i, item)
    return found
