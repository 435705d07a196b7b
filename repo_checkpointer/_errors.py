"""Every error that the package raises."""

from __future__ import annotations

import shlex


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


def command(*words: str) -> str:
    """A command line for an error message, safe to paste into a shell."""
    return shlex.join(("repo-checkpointer", *words))
