"""A document's schema, and moving the document between versions of it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from .._errors import SchemaError, UsageError
from .._json import Json, brief, dumps_sorted, loads
from .._migrations import Migrations, route, run_steps
from .._validation import Fault, Schema, schema_text
from .document import own_version
from .patches import copy_of

BUILT_IN = ("agent_state", "task_board")
UNIQUE_KEY = "x-unique-key"
"""Ours, since JSON Schema cannot say it: the field in which no two items of a bare array may agree."""

SchemaSource: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]


class Shape:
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

    def faults(self, state: Json) -> list[Fault]:
        return self._schema.faults(state) or list(self._repeats(state))

    def check(self, state: Json, where: str, way_out: str) -> None:
        if faults := self.faults(state):
            others = [f"Also, {fault.describe()}." for fault in dict.fromkeys(faults[1:5]) if fault != faults[0]]
            raise SchemaError("\n".join([f"{where}: {faults[0].describe()}.", *others, way_out]), faults[0].path)

    def _repeats(self, state: Json) -> Iterator[Fault]:
        if type(key := self.document.get(UNIQUE_KEY)) is not str or type(state) is not list:
            return
        places: dict[bytes, int] = {}
        for i, item in enumerate(state):
            if type(item) is dict and key in item and (first := places.setdefault(dumps_sorted(item[key]), i)) != i:
                yield Fault((i, key), f"is {brief(item[key])}, as in item {first}, but it must be unique", UNIQUE_KEY)


def converted(state: Json, migrations: Migrations, stored: int, target: int, where: str) -> Json:
    """A copy of a document in another version. Steps need not set `schema_version` themselves."""
    if stored == target:
        return copy_of(state)
    result = run_steps(route(migrations, stored, target, where), state, where)
    return result | {"schema_version": target} if own_version(result) else result
