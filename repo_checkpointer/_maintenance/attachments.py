"""Checking a folder's artifacts and secrets against the lines that refer to them, both ways."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial

from .._core.errors import command
from .._core.json import BAD_JSON, Record, digest, loads
from .._core.text import count
from .._store.attachments import changed_artifact, unused_attachments
from .._store.git import Git
from .._store.layout import ARTIFACTS, SECRETS, local
from .._store.store import Store
from .findings import Finding, Remedy, fault, keep_copy, note, remove


class References:
    """What the lines of one folder refer to: a thread's, or `keys/`."""

    def __init__(self, store: Store, git: Git, folder: str) -> None:
        self._store, self._storage, self._git, self._folder = store, store.storage, git, folder
        self._records: list[Record] = []
        self._tracked: set[str] = set()
        self._spare: set[str] = set()
        self._secrets: set[str] = set()
        self.lost: set[str] = set()
        """Artifacts that are missing or changed, and have no sound copy."""

    def add(self, records: Iterable[Record], *, tracked: bool = True) -> None:
        for record in records:
            self._records.append(record)
            (self._tracked if tracked else self._spare).update(record.get("artifacts", ()))
            self._secrets.update(f"{secret}.json" for secret in record.get("secrets", ()))

    def missing(self) -> Iterator[Finding]:
        for name in sorted(self._tracked | self._spare):
            tracked, spare = (f"{self._folder}/{ARTIFACTS}/{name}", local(f"{self._folder}/{ARTIFACTS}/{name}"))
            data = self._storage.read(path := tracked)
            # A line under .local/ may be from another branch, so the spare copy will do for it.
            if data is None and name not in self._tracked:
                data = self._storage.read(path := spare)
            if not is_artifact(name, data):
                yield self._broken_artifact(name, path, data)
        yield from self._missing_secrets()

    def unused(self) -> list[str]:
        """Only true once every line of the folder was read."""
        return unused_attachments(self._storage, self._git, self._folder, self._records)

    def orphan(self, name: str) -> Finding:
        return note(
            "orphan",
            f"{self._storage.describe(name)}: no line refers to it.",
            Remedy(f"Remove {name}.", partial(remove, self._store, name)),
        )

    def _broken_artifact(self, name: str, path: str, data: bytes | None) -> Finding:
        remedy = way_back = None
        if (sound := find_artifact(self._store, self._git, self._folder, name)) is None:
            self.lost.add(name)
        else:
            way_back = f"Bring it back with: {command('repair', store=self._storage.location)}"
            remedy = Remedy(f"Bring back {path} from a sound copy.", partial(self._put_back, path, sound))
        if data is not None:
            return fault("artifact", changed_artifact(self._storage, self._folder, path, way_back), remedy)
        way_back = way_back or "Commit it where the thread ran, or restore it from a backup."
        return fault("artifact", f"{self._storage.describe(path)} is missing. {way_back}", remedy)

    def _missing_secrets(self) -> Iterator[Finding]:
        place, absent = f"{self._folder}/{SECRETS}", 0
        aside = _set_aside(self._store, f"local/{place}") if self._secrets else {}
        for name in sorted(self._secrets):
            path = local(f"{place}/{name}")
            where = self._storage.describe(path)
            if (data := self._storage.read(path)) is not None:
                if not _is_json(data):
                    yield fault("secret", f"{where} is damaged. Restore it from a backup, or remove it.")
            elif name in aside and (data := self._storage.read(aside[name])) is not None:
                remedy = Remedy(f"Bring back {path}.", partial(self._put_back, path, data))
                yield note("secret", f"{where} was set aside, and is needed again.", remedy)
            else:
                absent += 1
        if absent:
            yield note(
                "secret",
                f"{self._storage.describe(self._folder)}: this machine lacks {count(absent, 'value')} "
                "kept out of git (secrets, or private channels).",
            )

    def _put_back(self, path: str, data: bytes) -> str | None:
        kept = keep_copy(self._store, path)
        self._storage.write(path, data)
        return kept


def is_artifact(name: str, data: bytes | None) -> bool:
    return data is not None and digest(data, 32) == name.partition(".")[0]


def find_artifact(store: Store, git: Git, folder: str, name: str) -> bytes | None:
    """Its name is its hash, so any copy that fits the name is the artifact."""
    path = f"{folder}/{ARTIFACTS}/{name}"

    def copies() -> Iterator[bytes | None]:
        yield store.storage.read(local(path))
        if aside := _set_aside(store, f"{folder}/{ARTIFACTS}").get(name):
            yield store.storage.read(aside)
        yield git.last_added(path)

    return next((data for data in copies() if is_artifact(name, data)), None)


def _set_aside(store: Store, folder: str) -> dict[str, str]:
    place = local(f"removed/{folder}")
    return {name.rpartition(".")[0]: f"{place}/{name}" for name in store.storage.children(place)}


def _is_json(data: bytes) -> bool:
    try:
        loads(data)
    except BAD_JSON:
        return False
    return True
