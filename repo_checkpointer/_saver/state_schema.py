"""Checking root state against the user's schema."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

from pydantic import BaseModel, PydanticUserError, ValidationError

from .._errors import UsageError
from .._json import Json, brief
from .._plain import plain
from .._validation import Fault, Schema

SchemaSource: TypeAlias = Mapping[str, Any] | str | os.PathLike[str] | type[BaseModel]


class StateSchema:
    def __init__(self, source: SchemaSource) -> None:
        self._model: type[BaseModel] | None = None
        self.json: Schema | None = None
        """What is kept in the store, to check edits without the program."""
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

    def faults(
        self, values: dict[str, Json], decode: Callable[[str, Json], Any], *, done: bool, unseen: Collection[str]
    ) -> list[Fault]:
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


def _model_faults(model: type[BaseModel], values: dict[str, Json], decode: Callable[[str, Json], Any]) -> list[Fault]:
    try:
        # On copies, so that a validator cannot change the running graph's state.
        model.model_validate({channel: decode(channel, json) for channel, json in values.items()}, by_name=True)
    except ValidationError as error:
        return [_fault(model, values, item["type"], item["loc"], item["msg"]) for item in error.errors()]
    return []


def _fault(model: type, values: dict[str, Json], kind: str, location: tuple[str | int, ...], message: str) -> Fault:
    if kind == "missing":
        return Fault(location, f"is missing, but {model.__name__} requires it", "required")
    # Pydantic's location also has the names of a union's members, which are no part of the path.
    found: Json = plain(values)
    path = []
    for step in location:
        if step in (found if type(found) is dict else range(len(found)) if type(found) is list else ()):
            found = found[step]
            path.append(step)
    return Fault(tuple(path), f"is {brief(found)}, which {model.__name__} refuses: {message}", kind)
