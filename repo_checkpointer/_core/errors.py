"""Every error that the package raises, and the command lines that errors suggest."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeVar

from .shell import command_line

STORE_VARIABLE = "REPO_CHECKPOINTER_STORE"
DEFAULT_FOLDER = ".checkpoints"
_PROGRAM = "repo-checkpointer"
_SHORT_CAUSE = 60


class RepoCheckpointerError(RuntimeError):
    """The base of all our errors. Its message reads `where: cause fix`.

    It is a `RuntimeError` because LangGraph's default `RetryPolicy` does not retry those.

    Attributes:
        where: The place: a file and its line, a thread, a tool or an argument.
        cause: What is wrong. If it names the place itself, the message does not repeat it.
        fix: The way out.
    """

    def __init__(self, *args: object, where: str = "", fix: str = "") -> None:
        super().__init__(*args)
        self.where = where
        self.cause = str(self)
        self.fix = fix
        if where or fix:
            self.args = (_message(self),)


class SchemaError(RepoCheckpointerError):
    """A value or a file breaks its schema. `path` leads to the value."""

    def __init__(self, message: str, path: tuple[str | int, ...] = (), *, where: str = "", fix: str = "") -> None:
        super().__init__(message, where=where, fix=fix)
        self.path = path


class EncodingError(SchemaError, TypeError):
    """A value cannot be stored so that it comes back the same, or is past a limit."""


class CorruptionError(RepoCheckpointerError):
    """Something stored is damaged."""


class ConflictError(RepoCheckpointerError):
    """Two changes disagree, and choosing one would be a guess."""

    call_id: str = ""
    """For a guarded call that was stopped until a person decides: what `Ledger.resolve` takes."""


class VersionError(RepoCheckpointerError):
    """What is stored has a version that this program cannot read."""


class MissingError(RepoCheckpointerError):
    """Reading needs something that is not here: a class, a serializer, a private channel."""


class StorageError(RepoCheckpointerError, OSError):
    """The disk or the database failed. The save was not acknowledged."""


class InUseError(StorageError):
    """Windows would not replace a file that another program has open. Users catch it as a `StorageError`."""


class UsageError(RepoCheckpointerError, ValueError):
    """The package was called in a way that cannot work."""


class LeaseError(RepoCheckpointerError):
    """Another worker holds the thread, or this one lost it."""


class InDoubtError(RepoCheckpointerError):
    """A call started, and nobody knows whether its effect happened. `call_id` names it."""

    def __init__(self, message: str, call_id: str = "", *, where: str = "", fix: str = "") -> None:
        super().__init__(message, where=where, fix=fix)
        self.call_id = call_id


class PastLimitError(SchemaError):
    """A stored value would decode to more than a limit allows. Users catch it as a `SchemaError`."""


UNREADABLE = (ConflictError, CorruptionError, MissingError, SchemaError, VersionError)
"""What reading one thread or namespace may raise, while the others can still be read."""

E = TypeVar("E", bound=RepoCheckpointerError)


def raise_first(errors: Sequence[Exception]) -> None:
    """End work that has gone on past errors: raise the first, if there is any, with the others as its notes."""
    if errors:
        first, *others = errors
        for other in others:
            first.add_note(str(other))
        raise first


_EXTRAS = {
    "openai-agents": ["openai-agents>=0.30"],
    "postgres": ["psycopg[binary,pool]>=3.2", "langgraph-checkpoint-postgres>=3.2"],
    "prices": ["genai-prices>=0.4"],
    "sqlite": ["langgraph-checkpoint-sqlite>=3.1.2"],
    "vectors": ["numpy>=1.25"],
}


def install_advice(extra: str) -> str:
    """The fix for an extra that is not installed. It names the extra's packages, since the reader may have no clone."""
    return "Run: pip install " + " ".join(f'"{package}"' for package in _EXTRAS[extra])


def summary(error: RepoCheckpointerError) -> str:
    """An error's place and cause, for quoting it where its fix does not apply."""
    return error.cause if error.where in error.cause else f"{error.where}: {error.cause}"


def reworded(error: E, *, where: str | None = None, cause: str | None = None, fix: str | None = None) -> E:
    """A copy of an error with some fields replaced, for a caller who knows the place or the way out better."""
    new = copy.copy(error)
    new.where = error.where if where is None else where
    new.cause = error.cause if cause is None else cause
    new.fix = error.fix if fix is None else fix
    new.args = (_message(new),)
    return new


def _message(error: RepoCheckpointerError) -> str:
    if not error.fix:
        return summary(error)
    start = summary(error)
    # A command is easier to find and copy on a line of its own than at the end of a long one.
    needs_line = "\n" in error.fix or (f"{_PROGRAM} " in error.fix and len(start) > _SHORT_CAUSE)
    return f"{start}\n{error.fix}" if needs_line else f"{start} {error.fix}"


def command(*words: str, store: str | None = None) -> str:
    """A command line for an error message, safe to paste into a shell. It finds the `store` at that location."""
    option = ("--store", store) if store and not _is_default(store) else ()
    return command_line(_PROGRAM, [*option, *words])


def _is_default(location: str) -> bool:
    with suppress(OSError):  # The current folder may be gone.
        default = os.environ.get(STORE_VARIABLE) or DEFAULT_FOLDER
        return location in (default, os.path.realpath(default))
    return False
