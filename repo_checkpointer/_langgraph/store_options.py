"""Checking what a `RepoStore` is given: its options, and the operations of a batch."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

from langgraph.store.base import InvalidNamespaceError

from .._core.errors import UsageError
from .._core.process import running_loop, working_folder
from .._core.schema import Schema
from .._core.secrets import Scanner
from .._core.text import suggestion
from .._facts.log import Labels, Paths
from .._facts.values import Rule
from .state_schema import StateSchema

Schemas: TypeAlias = Mapping[tuple[str, ...], Mapping[str, Any] | str | os.PathLike[str]]

# `text_fields` is what SqliteStore calls `fields`. The last two tune PostgresStore's approximate index.
INDEX_KEYS = ("embed", "dims", "fields", "text_fields", "ann_index_config", "distance_type")
TTL_KEYS = ("default_ttl", "refresh_on_read", "omit_expired", "sweep_interval_minutes")


class NamespaceError(UsageError, InvalidNamespaceError):
    """Users catch it as either."""


def check_labels(namespace: Sequence[str]) -> Labels:
    """A namespace or a prefix as a tuple, if LangGraph allows its labels. A direct batch has not checked them."""
    if isinstance(namespace, str):
        fix = f"Pass a tuple, such as ({namespace!r},)."
        raise NamespaceError("it is text, and would be taken letter by letter.", where="The namespace", fix=fix)
    for label in namespace:
        if not isinstance(label, str):
            cause = f"Namespace labels must be strings, but got {type(label).__name__}."
        elif not label:
            cause = "Namespace labels cannot be empty strings."
        elif "." in label:
            cause = "Namespace labels cannot contain periods ('.')."
        elif "\0" in label:
            cause = "Namespace labels cannot contain NUL bytes."
        else:
            continue
        raise NamespaceError(cause, where=f"The namespace {namespace!r}", fix="Use another label.")
    return tuple(namespace)


def check_options(name: str, given: Mapping[str, Any] | None, known: Collection[str]) -> dict[str, Any]:
    """An option that is a dict, whose misspelt key would otherwise do nothing."""
    if not isinstance(given, Mapping | None):
        raise UsageError(f"{name} takes a dict, not {given!r}.", where=name, fix=f"Its keys are {', '.join(known)}.")
    for key in given or ():
        if key not in known:
            fix = f"{suggestion(key, known)} Its keys are {', '.join(known)}.".strip()
            raise UsageError(f"{name} has no key {key!r}.", where=name, fix=fix)
    return dict(given or {})


def check_ttl(minutes: Any) -> float | None:
    if minutes is None:
        return None
    if not isinstance(minutes, int | float) or isinstance(minutes, bool) or not 0 <= minutes <= sys.float_info.max:
        fix = "Pass None for a fact that stays."
        raise UsageError(f"A TTL is a number of minutes, not {minutes!r}.", where="ttl=", fix=fix)
    return float(minutes)


def check_paths(name: str, paths: Any) -> Paths:
    """A put's `index=`, or the store's `fields`. One path will do in the place of a list."""
    if paths is None or paths is False:
        return paths
    listed = [paths] if isinstance(paths, str) else paths
    if not isinstance(listed, list | tuple) or not all(isinstance(path, str) for path in listed):
        fix = 'Pass a list such as ["text", "tags[*]"], or False.'
        raise UsageError(f"{name} takes paths, not {paths!r}.", where=name, fix=fix)
    return list(listed)


def rule_loader(schemas: Schemas | None, scanner: Scanner) -> Callable[[], list[Rule]]:
    """What gives the option `schemas=`, checked. That is done now, unless an event loop would wait for a file."""
    sources = {check_labels(prefix): source for prefix, source in (schemas or {}).items()}
    folder = working_folder()

    @cache
    def load() -> list[Rule]:
        rules = []
        for prefix, source in sources.items():
            if not isinstance(source, Mapping | str | os.PathLike):
                fix = "Pass a dict or a path. A pydantic model gives one by model_json_schema()."
                raise UsageError(f"{source!r} is no JSON Schema.", where="schemas=", fix=fix)
            schema = Schema.load(source if isinstance(source, Mapping) else os.path.join(folder, source))
            rules.append(Rule(prefix, schema, StateSchema(schema.document, scanner).kept))
        return rules

    if not running_loop() or all(isinstance(source, Mapping) for source in sources.values()):
        load()
    return load
