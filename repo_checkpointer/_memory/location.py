"""Where a document lives: in an ordinary folder, or in a store."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from .._backends import ANY, LOCAL, FileStorage, Stamp, Storage
from .._core.errors import UsageError, command
from .._core.json import digest
from .._store.git import Git
from .._store.layout import local
from .._store.store import Store

DOCUMENTS = "documents"
LOG_SUFFIX = ".events.jsonl"
SCHEMA_SUFFIX = ".schema.json"
SIDE_FOLDER = ".repo-checkpointer"
"""Beside an ordinary file, for its lock and for copies set aside. git sees nothing of it."""

_STORED_NAME = re.compile(r"(\w[\w.-]{0,99}/)*\w[\w.-]{0,99}(?<!\.schema)\.json", re.ASCII)


class _Folder(FileStorage):
    """A user's own folder. A `.local` there may be theirs, as it is in a home folder, so ours is elsewhere."""

    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        self.side = FileStorage(os.path.join(self.location, SIDE_FOLDER))
        if self.side.location != os.path.join(self.location, SIDE_FOLDER):
            raise UsageError(f"{self.describe(SIDE_FOLDER)} is a link, and could lead anywhere. Remove it.")

    def write(self, name: str, data: bytes, *, expect: Stamp | None = ANY, sync: bool = True) -> Stamp | None:
        write = self.side.write if name.startswith(f"{LOCAL}/") else super().write
        return write(name, data, expect=expect, sync=sync)

    def _temp_path(self, folder: str, name: str) -> str:
        """Where git cannot see what a kill leaves. A name's writer holds its lock, so it may reuse the place."""
        self.side.delete(temp := local(f"{digest(os.fsencode(name))}.next"))
        return self.side.describe(temp)


@dataclass(frozen=True)
class DocumentLocation:
    """Making one writes nothing. `side` has the lock and what is set aside."""

    storage: Storage
    side: Storage
    name: str
    store: Store | None = None

    @classmethod
    def of_file(cls, path: str | os.PathLike[str]) -> DocumentLocation:
        folder, name = os.path.split(os.path.expanduser(path))
        if not name or name.endswith(".jsonl") or os.path.isdir(os.path.join(folder, name)):
            raise UsageError(f"{os.fspath(path)!r} cannot be a document. Name a JSON file, such as agent_state.json.")
        storage = _Folder(folder)
        return cls(storage, storage.side, name)

    @classmethod
    def in_store(cls, store: Store, name: str) -> DocumentLocation:
        if not is_stored_name(name):
            raise UsageError(
                f"{name!r} cannot name a document in a store. Use a relative name of letters, digits, - and _ "
                "that ends in .json, such as agent_state.json or team/board.json."
            )
        return cls(store.storage, store.storage, f"{DOCUMENTS}/{name}", store)

    @property
    def where(self) -> str:
        return self.storage.describe(self.name)

    @property
    def log(self) -> str:
        return self.name.removesuffix(".json") + LOG_SUFFIX

    def kept_schema(self, version: int) -> str:
        """A store has a copy of each version's schema, so that it can be checked without the program."""
        return f"{self.name.removesuffix('.json')}.v{version}{SCHEMA_SUFFIX}"

    def command(self, action: str, *more: str) -> str:
        if self.store:
            return command("--store", self.storage.location, "memory", action, self.name, *more)
        return command("memory", action, self.where, *more)

    def set_aside(self, name: str, data: bytes) -> str:
        """Keep a copy, out of git, of what is about to be replaced. Returns where it is."""
        self.side.write(kept := local(f"removed/{name}.{digest(data, 8)}"), data)
        return self.side.describe(kept)

    def is_as_committed(self) -> bool:
        """Whether git holds the file as it is. A clone or a checkout gives it a new time, with nobody at work on it."""
        return Git(self.storage).is_as_committed(self.name)


def is_stored_name(name: str) -> bool:
    return bool(_STORED_NAME.fullmatch(name))
