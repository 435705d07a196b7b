"""Every error that the package raises."""

from __future__ import annotations

import os
import shlex
from contextlib import suppress

STORE_VARIABLE = "REPO_CHECKPOINTER_STORE"
DEFAULT_FOLDER = ".checkpoints"


class RepoCheckpointerError(RuntimeError):
    """The base of all our errors.

    It is a `RuntimeError` because LangGraph's default `RetryPolicy` does not retry those.
    """


class SchemaError(RepoCheckpointerError):
    """A value or a file breaks its schema. `path` leads to the value."""

    def __init__(self, message: str, path: tuple[str | int, ...] = ()) -> None:
        super().__init__(message)
        self.path = path


class EncodingError(SchemaError, TypeError):
    """A value cannot be stored so that it comes back the same, or is past a limit."""


class CorruptionError(RepoCheckpointerError):
    """Something stored is damaged."""


class ConflictError(RepoCheckpointerError):
    """Two changes disagree, and choosing one would be a guess."""


class VersionError(RepoCheckpointerError):
    """What is stored has a version that this program cannot read."""


class MissingError(RepoCheckpointerError):
    """Reading needs something that is not here: a class, a serializer, a private channel."""


class StorageError(RepoCheckpointerError, OSError):
    """The disk or the database failed. The save was not acknowledged."""


class UsageError(RepoCheckpointerError, ValueError):
    """The package was called in a way that cannot work."""


class LeaseError(RepoCheckpointerError):
    """Another worker holds the thread, or this one lost it."""


class InDoubtError(RepoCheckpointerError):
    """A call started, and nobody knows whether its effect happened."""

    def __init__(self, message: str, call_id: str = "") -> None:
        super().__init__(message)
        self.call_id = call_id


def command(*words: str, store: str | None = None) -> str:
    """A command line for an error message, safe to paste into a shell. It finds the `store` at that location."""
    option = ("--store", store) if store and not _is_default(store) else ()
    return shlex.join(("repo-checkpointer", *option, *words))


def _is_default(location: str) -> bool:
    with suppress(OSError):  # The current folder may be gone.
        default = os.environ.get(STORE_VARIABLE) or DEFAULT_FOLDER
        return location in (default, os.path.realpath(default))
    return False
