"""Where a document lives: in a store, or in an ordinary folder that is made to look like one."""

from __future__ import annotations

import os
import re
from contextlib import AbstractContextManager
from dataclasses import dataclass

from .._backends import ANY, LOCAL, FileStorage, Stamp, Storage
from .._core.errors import UsageError, command
from .._core.json import digest
from .._store.git import Git
from .._store.layout import local
from .._store.store import Store

DOCUMENTS = "documents"
"""The folder in a store that holds its documents."""
LOG_SUFFIX = ".events.jsonl"
SCHEMA_SUFFIX = ".schema.json"

SIDE_FOLDER = ".repo-checkpointer"
"""Beside an ordinary file, for its lock and for copies set aside. git sees nothing of it."""
_STORED_NAME = re.compile(r"(\w[\w.-]{0,99}/)*\w[\w.-]{0,99}(?<!\.schema)\.json", re.ASCII)


@dataclass(frozen=True)
class DocumentLocation:
    """The files that belong to one document, and the back end that has them. Making one writes nothing.

    Attributes:
        store: Has the document and its log. For an ordinary file, it stands for the file's folder.
        side: Has what git must not see: the lock, and copies set aside. A real store is its own side.
        name: The document's name in `store`.
    """

    store: Store
    side: Store
    name: str

    @classmethod
    def of_file(cls, path: str | os.PathLike[str]) -> DocumentLocation:
        """The location of an ordinary file, which need not exist."""
        folder, name = os.path.split(os.path.expanduser(path))
        if not name or name.endswith(".jsonl") or os.path.isdir(os.path.join(folder, name)):
            where = repr(os.fspath(path))
            fix = "Name a JSON file, such as agent_state.json."
            raise UsageError(f"{where} cannot be a document.", where=where, fix=fix)
        storage = UserFolderStorage(folder)
        return cls(_PlainFolder(storage), _PlainFolder(storage.side), name)

    @classmethod
    def in_store(cls, store: Store, name: str) -> DocumentLocation:
        """The location of `documents/<name>` in a store."""
        if not is_stored_name(name):
            raise UsageError(
                f"{name!r} cannot name a document in a store.",
                where=repr(name),
                fix="Use a relative name of letters, digits, - and _ that ends in .json, "
                "such as agent_state.json or team/board.json.",
            )
        return cls(store, store, f"{DOCUMENTS}/{name}")

    @property
    def is_in_store(self) -> bool:
        return not isinstance(self.store, _PlainFolder)

    @property
    def storage(self) -> Storage:
        return self.store.storage

    @property
    def where(self) -> str:
        """The document as messages name it."""
        return self.storage.describe(self.name)

    @property
    def log_name(self) -> str:
        """The name of the event log."""
        return self.name.removesuffix(".json") + LOG_SUFFIX

    @property
    def erased_mark(self) -> str:
        """The name of an empty file in `side` that tells an erasure from a checkout or a removal by hand."""
        return local(f"erased/{digest(os.fsencode(self.name))}")

    def kept_schema(self, version: int) -> str:
        """The name of a store's copy of a version's schema, by which the document is checked without the program."""
        return f"{self.name.removesuffix('.json')}.v{version}{SCHEMA_SUFFIX}"

    def command(self, action: str, *options: str) -> str:
        """A `memory` command line for this document, for a message. It names even the default store."""
        if self.is_in_store:
            return command("--store", self.storage.location, "memory", action, self.name, *options)
        return command("memory", action, self.where, *options)

    def set_aside(self, name: str, data: bytes) -> str:
        """Keep a copy, out of git, of what is about to be replaced. Returns where it is."""
        return self.side.set_aside(name, data)

    def is_as_committed(self) -> bool:
        """Whether git holds the file as it is. A clone or a checkout gives it a new time, with nobody at work on it."""
        return Git(self.storage).is_as_committed(self.name)


def is_stored_name(name: str) -> bool:
    """Whether a name under `documents/` can be a document's, and is not that of a log or a kept schema."""
    return bool(_STORED_NAME.fullmatch(name))


def next_version(name: str) -> str:
    """Where in the side folder an ordinary file is written before it gets its name."""
    return local(f"{digest(os.fsencode(name))}.next")


class _PlainFolder(Store):
    """An ordinary folder in the role of a store. It has no `store.json` to check, and must not get one."""

    def check(self) -> bool:
        return True

    def prepare(self, *, again: bool = False) -> None:
        pass


class UserFolderStorage(FileStorage):
    """The files in a user's own folder. A `.local` there may be theirs, as in a home folder, so ours is in `side`."""

    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        side_path = os.path.join(self.location, SIDE_FOLDER)
        self.side = FileStorage(side_path)
        if self.side.location != side_path:
            where = self.describe(SIDE_FOLDER)
            raise UsageError(f"{where} is a link, and could lead anywhere.", where=where, fix="Remove it.")

    def write(self, name: str, data: bytes, *, expect: Stamp | None = ANY, sync: bool = True) -> Stamp | None:
        if name.startswith(f"{LOCAL}/"):
            return self.side.write(name, data, expect=expect, sync=sync)
        return super().write(name, data, expect=expect, sync=sync)

    def locked(self, name: str) -> AbstractContextManager[None]:
        return self.side.locked(name)

    def _temp_path(self, folder: str, name: str) -> str:
        """A path in `side`, where git cannot see what a kill leaves."""
        temp = next_version(name)
        # Whoever writes a name holds its lock, so a file that is there already is a leftover.
        self.side.delete(temp)
        return self.side.describe(temp)
