"""Checking root state against the user's schema."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

from pydantic import BaseModel, PydanticUserError, ValidationError

from .._core.errors import UsageError
from .._core.json import Json, brief, walk
from .._core.schema import Schema, SchemaFault
from .._core.secrets import Scanner
from .._core.tags import plain

SchemaSource: TypeAlias = Mapping[str, Any] | str | os.PathLike[str] | type[BaseModel]

_SAMPLES = ("default", "examples")
_REMARKS = ("title", "description", "$comment")
_BY_NAME = (
    "properties",
    "patternProperties",
    "$defs",
    "definitions",
    "dependentSchemas",
    "dependentRequired",
    "dependencies",
)


class StateSchema:
    def __init__(self, source: SchemaSource, scanner: Scanner) -> None:
        self._model: type[BaseModel] | None = None
        self.json: Schema | None = None
        if isinstance(source, Mapping | str | os.PathLike):
            self.json = Schema.load(source)
        elif isinstance(source, type) and issubclass(source, BaseModel):
            self._model = source
            try:
                self.json = Schema(source.model_json_schema(by_alias=False))
            except (PydanticUserError, UsageError):
                self.json = None  # The model holds types that JSON Schema cannot describe; it still checks saves.
        else:
            raise UsageError(
                f"state_schema= takes a JSON Schema, as a dict or a path, or a pydantic model, and not {source!r}."
            )
        self.kept = self.json and _fit_for_git(self.json, scanner, is_model=self._model is not None)
        """What is kept in the store, to check edits without the program."""

    def faults(
        self, values: dict[str, Json], decode: Callable[[str, Json], Any], *, done: bool, unseen: Collection[str]
    ) -> list[SchemaFault]:
        """A channel may be missing until the run is `done`, and always if its value is `unseen`."""
        if self._model:
            faults = _model_faults(self._model, values, decode)
        else:
            assert self.json
            faults = self.json.faults(plain(values))
        return [
            fault
            for fault in faults
            if not (fault.keyword == "required" and len(fault.path) == 1 and (not done or fault.path[0] in unseen))
        ]


def _fit_for_git(schema: Schema, scanner: Scanner, *, is_model: bool) -> Schema | None:
    """Without a model's defaults, or any remark that holds a secret. `None` if a rule itself holds one."""

    def has_secret(json: Json) -> bool:
        texts = (text for item in walk(json) for text in (item if type(item) is dict else [item]))
        return any(type(text) is str and scanner.find(text) for text in texts)

    def stripped(part: Json) -> Json:
        if type(part) is not dict:
            return list(map(stripped, part)) if type(part) is list else part
        kept = {}
        for key, item in part.items():
            if key in _BY_NAME and type(item) is dict:
                kept[key] = {name: stripped(inner) for name, inner in item.items()}
            elif key not in _SAMPLES + _REMARKS:
                kept[key] = item if key in ("const", "enum") else stripped(item)
            elif not ((is_model and key in _SAMPLES) or has_secret(item)):
                kept[key] = item
        return kept

    document = stripped(schema.document)
    return None if has_secret(document) else schema if document == schema.document else Schema(document)


def _model_faults(
    model: type[BaseModel], values: dict[str, Json], decode: Callable[[str, Json], Any]
) -> list[SchemaFault]:
    try:
        # On copies, so that a validator cannot change the running graph's state.
        model.model_validate({channel: decode(channel, json) for channel, json in values.items()}, by_name=True)
    except ValidationError as error:
        return [_fault(model, values, item["type"], item["loc"], item["msg"]) for item in error.errors()]
    return []


def _fault(
    model: type, values: dict[str, Json], kind: str, location: tuple[str | int, ...], message: str
) -> SchemaFault:
    if kind == "missing":
        return SchemaFault(location, f"is missing, but {model.__name__} requires it", "required")
    # Pydantic's location also has the names of a union's members, which are no part of the path.
    found: Json = plain(values)
    path = []
    for step in location:
        if step in (found if type(found) is dict else range(len(found)) if type(found) is list else ()):
            found = found[step]
            path.append(step)
    return SchemaFault(tuple(path), f"is {brief(found)}, which {model.__name__} refuses: {message}", kind)
