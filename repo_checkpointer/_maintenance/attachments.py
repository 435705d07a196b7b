"""Checking a folder's artifacts and secrets against the lines that refer to them, both ways."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from functools import partial

from .._core.json import BAD_JSON, Record, digest, loads
from .._core.text import count
from .._store.attachments import Attachments, changed_artifact, unused_attachments
from .._store.git import Git
from .._store.layout import ARTIFACTS, SECRETS, local
from .._store.store import Store
from .findings import Finding, Remedy, fault, keep_copy, note, remove


class References:
    """What the lines of one folder refer to: a thread's, or that of a kind of log. `add` them, then ask."""

    def __init__(self, store: Store, git: Git, folder: str) -> None:
        self._store = store
        self._storage = store.storage
        self._git = git
        self._folder = folder
        self._records: list[Record] = []
        self._tracked: set[str] = set()
        self._of_twins: set[str] = set()
        self._secrets: set[str] = set()
        self.lost: set[str] = set()
        """After `missing`: the artifacts that are gone or changed, and have no sound copy."""

    def add(self, records: Iterable[Record], *, tracked: bool = True) -> None:
        """Take in the lines of a tracked log, or else of a twin."""
        artifacts = self._tracked if tracked else self._of_twins
        for record in records:
            self._records.append(record)
            artifacts.update(record.get("artifacts", ()))
            self._secrets.update(f"{secret}.json" for secret in record.get("secrets", ()))

    def missing(self) -> Iterator[Finding]:
        """A finding for what a line refers to, and is not there as it should be."""
        for name in sorted(self._tracked | self._of_twins):
            path = f"{self._folder}/{ARTIFACTS}/{name}"
            data = self._storage.read(path)
            # A line under .local/ may be from another branch, so the spare copy will do for it.
            if data is None and name not in self._tracked:
                path = local(path)
                data = self._storage.read(path)
            if not is_artifact(name, data):
                yield self._broken_artifact(name, path, is_there=data is not None)
        if self._secrets:
            yield from self._missing_secrets()

    def unused(self) -> list[str]:
        """The full names of the files that no line refers to. It is only true once every line was added."""
        return unused_attachments(self._storage, self._git, self._folder, self._records)

    def orphan(self, name: str) -> Finding:
        """The note for one of `unused`."""
        return note(
            "orphan",
            f"{self._storage.describe(name)}: no line refers to it.",
            Remedy(f"Remove {name}.", partial(remove, self._store, name)),
        )

    def _broken_artifact(self, name: str, path: str, *, is_there: bool) -> Finding:
        remedy = fix = None
        sound = find_artifact(self._store, self._git, self._folder, name)
        if sound is None:
            self.lost.add(name)
        else:
            fix = f"Bring it back with: {self._store.command('repair')}"
            remedy = Remedy(f"Bring back {path} from a sound copy.", partial(self._put_back, path, sound))
        if is_there:
            return fault("artifact", changed_artifact(self._storage, self._folder, path, fix), remedy)
        fix = fix or "Commit it where the thread ran, or restore it from a backup."
        return fault("artifact", f"{self._storage.describe(path)} is missing. {fix}", remedy)

    def _missing_secrets(self) -> Iterator[Finding]:
        """A secret that is merely absent is no fault, since no clone has any."""
        folder = f"{self._folder}/{SECRETS}"
        set_aside = _set_aside(self._store, f"local/{folder}")
        absent = 0
        for name in sorted(self._secrets):
            path = local(f"{folder}/{name}")
            where = self._storage.describe(path)
            data = self._storage.read(path)
            if data is not None:
                if not is_json(data):
                    yield fault("secret", f"{where} is damaged. Restore it from a backup, or remove it.")
                continue
            kept = self._storage.read(set_aside[name]) if name in set_aside else None
            if kept is None:
                absent += 1
            else:
                remedy = Remedy(f"Bring back {path}.", partial(self._put_back, path, kept))
                yield note("secret", f"{where} was set aside, and is needed again.", remedy)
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
    """Whether these bytes have the hash that an artifact is named after."""
    return data is not None and digest(data, 32) == name.partition(".")[0]


def is_json(data: bytes) -> bool:
    try:
        loads(data)
    except BAD_JSON:
        return False
    return True


def find_artifact(store: Store, git: Git, folder: str, name: str) -> bytes | None:
    """A sound copy of an artifact: the spare one, one that was set aside, or one in git's history."""
    path = f"{folder}/{ARTIFACTS}/{name}"

    def copies() -> Iterator[bytes | None]:
        yield store.storage.read(local(path))
        set_aside = _set_aside(store, f"{folder}/{ARTIFACTS}")
        if name in set_aside:
            yield store.storage.read(set_aside[name])
        yield git.last_added(path)

    return next((data for data in copies() if is_artifact(name, data)), None)


def fetch_artifacts(store: Store, git: Git, attachments: Attachments, records: Collection[Record]) -> list[str]:
    """For a merge: bring back what git has deleted with one side, and the other needs. Returns the full names."""
    missing = [path for path in attachments.files_of(records)[0] if store.storage.stamp(path) is None]
    for path in missing:
        name = path.rpartition("/")[2]
        data = find_artifact(store, git, attachments.folder, name)
        store.storage.write(path, attachments.read_artifact(name) if data is None else data)  # It says what is missing.
    return missing


def _set_aside(store: Store, folder: str) -> dict[str, str]:
    """The full name of each copy that was kept of a folder's files, by the name that the file had."""
    kept = local(f"removed/{folder}")
    return {name.rpartition(".")[0]: f"{kept}/{name}" for name in store.storage.children(kept)}
