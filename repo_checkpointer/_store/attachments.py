"""What a log's lines only refer to: large values as artifacts beside the log, and secrets under `.local/`."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Collection, Mapping
from typing import TypeAlias

from .._backends import Storage
from .._core.errors import CorruptionError, EncodingError, MissingError, command
from .._core.json import ABSENT, BAD_JSON, TAG, Json, Record, brief, digest, dumps, loads, tag_of
from .._core.limits import ARTIFACT_JSON_BYTES, ARTIFACT_TEXT_BYTES, MAX_LINE_BYTES, MAX_VALUE_BYTES
from .._core.schema import Schema
from .._core.secrets import Vault
from .git import Git
from .layout import ARTIFACTS, LEDGER, LOG, SECRETS, THREADS, local
from .lines import seal

ARTIFACT_NAME = re.compile(r"[0-9a-f]{32}\.(?:txt|json|bin)")
_SECRET_NAME = re.compile(r"[0-9a-f]{20}\.json")
_SECRET_REFERENCE = re.compile(rb'"\$secret":"([0-9a-f]{20})"')
_SECRET_ID = re.compile(rb'"([0-9a-f]{20})"')
_SMALLEST_ARTIFACT_BYTES = 256

MapValues: TypeAlias = Callable[[Record, Callable[[Json], Json]], Record]
"""Copies a record, with each of the user's values in it converted. Only its kind knows where those are."""

_Put: TypeAlias = Callable[[bytes, str], str | None]
"""Takes an artifact's bytes and extension. Gives its name, or `None` to leave the value where it is."""


class Attachments:
    """The artifacts and secrets of one folder. `log` is the file that errors blame for a bad reference."""

    def __init__(self, storage: Storage, folder: str, log: str) -> None:
        self._storage = storage
        self.folder = folder
        self.where = storage.describe(log)
        self.vault = Vault(self._read_secret)
        self._durable: set[str] = set()

    def artifact(self, name: str) -> str:
        """An artifact's full name in the store."""
        return f"{self.folder}/{ARTIFACTS}/{name}"

    def secret(self, secret_id: str) -> str:
        """A secret's full name in the store."""
        return local(f"{self.folder}/{SECRETS}/{secret_id}.json")

    def place(self, line: int) -> str:
        """A line of the log, for a message."""
        return f"{self.where}, line {line}"

    def command(self, *words: str) -> str:
        """A command line that finds this store, for a message."""
        return command(*words, store=self._storage.location)

    def pack(
        self, record: Record, schema: Schema, map_values: MapValues, private: Mapping[str, Record], *, has_twin: bool
    ) -> tuple[Record, bytes]:
        """Validate a record, and make all that it refers to durable. Returns it as stored, and its line.

        For a log that `has_twin`, artifacts also get a second copy that git cannot take away.
        """
        record, body = dict(record), dumps(record)
        private_files = {private_id: dumps(part) for private_id, part in private.items()}
        secrets = {
            found.decode() for data in (body, *private_files.values()) for found in _SECRET_REFERENCE.findall(data)
        }
        artifacts: dict[str, bytes] = {}
        if len(body) >= ARTIFACT_TEXT_BYTES:
            record = self._move_out(record, map_values, artifacts)
        if artifacts:
            record["artifacts"] = sorted(artifacts)
        if secrets or private_files:
            record["secrets"] = sorted(secrets | private_files.keys())
        is_unchanged = not (artifacts or secrets or private_files)
        line = seal(record, schema, self.where, body if is_unchanged else None)

        for name, data in artifacts.items():
            self._keep(self.artifact(name), data)
            if has_twin:
                self._keep(local(self.artifact(name)), data)
        for secret_id in secrets & self.vault.known.keys():
            self._keep(self.secret(secret_id), dumps(self.vault.known[secret_id]))
        for private_id, data in private_files.items():
            self._storage.write(self.secret(private_id), data)
        return record, line

    def shrink(self, value: Json, existing: Collection[str]) -> Json:
        """A value with references in the place of large text and bytes that an `existing` artifact holds."""

        def put(data: bytes, extension: str) -> str | None:
            name = _artifact_name(data, extension)
            return name if name in existing else None

        return _move_leaves(value, put) if existing else value

    def resolve(self, value: Json) -> tuple[Json, int]:
        """A value with its artifacts in the place of their references, and the size of those."""
        resolver = _Resolver(self)
        try:
            return resolver.visit(value), resolver.size
        except BAD_JSON as error:
            cause = f"a value or its artifact cannot be read ({error})."
            raise CorruptionError(cause, where=self.where, fix="Restore the file from git.") from None

    def read_artifact(self, name: Json) -> bytes:
        """An artifact's bytes, checked against its name, which is their hash."""
        if type(name) is not str or not ARTIFACT_NAME.fullmatch(name):
            raise CorruptionError(
                f"{brief(name)} is not an artifact's name, and could lead outside the store.",
                where=self._storage.describe(self.folder),
                fix="Restore the thread's files from git.",
            )
        path = self.artifact(name)
        data = self._storage.read(path)
        if data is None:
            data = self._storage.read(local(path))
        if data is None:
            where = self._storage.describe(path)
            raise CorruptionError(f"{where} is missing.", where=where, fix="Restore it from git.")
        if _artifact_name(data, name.partition(".")[2]) != name:
            raise changed_artifact(self._storage, self.folder, path)
        return data

    def private(self, private_id: str, channel: str) -> Record:
        """What a line keeps out of git for a private channel: its `value` or its `change`."""
        part = self._read_secret(private_id)
        if part is ABSENT:
            raise MissingError(
                f"the channel {channel!r} is private, so it was kept out of git, and it is not on this machine.",
                where=self.where,
                fix=f"Resume where the thread ran, or copy {local(self.folder)}/{SECRETS}/ from there.",
            )
        if type(part) is not dict or part.keys() not in ({"value"}, {"change"}):
            raise self._damaged_secret(private_id)
        return part

    def _read_secret(self, secret_id: str) -> Json:
        data = self._storage.read(self.secret(secret_id))
        try:
            return ABSENT if data is None else loads(data)
        except BAD_JSON:
            raise self._damaged_secret(secret_id) from None

    def _damaged_secret(self, secret_id: str) -> CorruptionError:
        where = self._storage.describe(self.secret(secret_id))
        return CorruptionError(f"{where} is damaged.", where=where, fix="Restore it from a backup, or remove it.")

    def _keep(self, name: str, data: bytes) -> None:
        # A file that is merely there may be one whose writer died before syncing its folder.
        if name not in self._durable or self._storage.stamp(name) is None:
            self._storage.write(name, data)
            self._durable.add(name)

    def _move_out(self, record: Record, map_values: MapValues, artifacts: dict[str, bytes]) -> Record:
        """A record with references in the place of its large values, which are added to `artifacts`."""

        def put(data: bytes, extension: str) -> str:
            if len(data) > MAX_VALUE_BYTES:
                cause = f"a value is past the limit of {MAX_VALUE_BYTES >> 20} MB."
                raise EncodingError(cause, where=self.where, fix="Store a path to it.")
            name = _artifact_name(data, extension)
            artifacts[name] = data
            return name

        def move_whole(value: Json, threshold: int) -> Json:
            data = dumps(value)
            return _reference(put(data, "json")) if len(data) >= threshold else value

        record = map_values(record, lambda value: move_whole(_move_leaves(value, put), ARTIFACT_JSON_BYTES))
        # Very many values of a modest size can fill a line too.
        if len(dumps(record)) > MAX_LINE_BYTES // 2:
            record = map_values(record, lambda value: move_whole(value, _SMALLEST_ARTIFACT_BYTES))
        return record


class _Resolver:
    """Puts artifacts into one value. Each is read once, but counts towards `size` wherever it stands."""

    def __init__(self, attachments: Attachments) -> None:
        self._attachments = attachments
        self._known: dict[str, tuple[Json, int]] = {}
        self.size = 0

    def visit(self, item: Json, is_in_artifact: bool = False) -> Json:
        if type(item) is list:
            return [self.visit(inner, is_in_artifact) for inner in item]
        if type(item) is not dict:
            return item
        if tag_of(item) != "artifact":
            return {key: self.visit(inner, is_in_artifact) for key, inner in item.items()}
        name: Json = item.get("name")
        if is_in_artifact and str(name).endswith(".json"):
            raise ValueError("one JSON artifact names another")
        before = self.size
        if type(name) is not str or name not in self._known:
            content = self._load(name)
            self._known[name] = (content, self.size - before)
        content, size = self._known[name]
        self.size = before + size
        if self.size > 8 * MAX_VALUE_BYTES:
            cause = "a value's artifacts are past the limit of 2 GB."
            raise CorruptionError(cause, where=self._attachments.where, fix="Restore the file from git.")
        return content

    def _load(self, name: str) -> Json:
        data = self._attachments.read_artifact(name)
        self.size += len(data)
        if name.endswith(".bin"):
            return {TAG: "bytes", "base64": base64.b64encode(data).decode()}
        return data.decode() if name.endswith(".txt") else self.visit(loads(data), True)


def changed_artifact(storage: Storage, folder: str, path: str, fix: str | None = None) -> CorruptionError:
    """The error for an artifact that no longer has its hash."""
    fix = fix or "Undo the change exactly, or restore the file from git or a backup."
    parent, _, thread = folder.partition("/")
    # The likely cause is a person who followed the reference in `state.json`, and edited the file.
    if parent == THREADS:
        edit = command("edit", thread, store=storage.location)
        fix += f"\nAn artifact cannot be edited in place. Once it is back, change a large value with: {edit}"
    where = storage.describe(path)
    return CorruptionError(f"{where} was changed: its content no longer has this hash.", where=where, fix=fix)


def unused_attachments(
    storage: Storage, git: Git, folder: str, records: Collection[Record], *, pruning: bool = False
) -> list[str]:
    """The full names of a folder's artifacts and secrets that none of `records` needs: all the lines of its logs.

    A secret that a commit may still need is left out. When `pruning`, this branch's own past does not count, since
    dropping that is what was asked for.
    """
    used = {name for record in records for name in record.get("artifacts", ())}
    artifacts = [
        f"{place}/{name}"
        for place in (f"{folder}/{ARTIFACTS}", local(f"{folder}/{ARTIFACTS}"))
        for name in storage.children(place)
        if ARTIFACT_NAME.fullmatch(name) and name not in used
    ]
    place = local(f"{folder}/{SECRETS}")
    secrets = {name.removesuffix(".json") for name in storage.children(place) if _SECRET_NAME.fullmatch(name)}
    secrets -= {secret for record in records for secret in record.get("secrets", ())}
    # All branches share .local/, and git could not bring a secret back.
    if not secrets or git.is_mute:
        return artifacts
    for file in (LOG, LEDGER):
        for data in git.read(f"{folder}/{file}", git.other_work if pruning else git.tips):
            secrets -= {found.decode() for found in _SECRET_ID.findall(data or b"")}
    return artifacts + [f"{place}/{secret}.json" for secret in sorted(secrets)]


def _artifact_name(data: bytes, extension: str) -> str:
    return f"{digest(data, 32)}.{extension}"


def _reference(name: str) -> Record:
    return {TAG: "artifact", "name": name}


def _move_leaves(value: Json, put: _Put) -> Json:
    """A value with references in the place of the large text and bytes that `put` takes."""
    if type(value) is list:
        return [_move_leaves(item, put) for item in value]
    name = None
    if type(value) is str and len(value) >= ARTIFACT_TEXT_BYTES:
        name = put(value.encode(), "txt")
    elif type(value) is dict:
        if tag_of(value) != "bytes" or type(value.get("base64")) is not str:
            return {key: _move_leaves(item, put) for key, item in value.items()}
        if len(value["base64"]) >= ARTIFACT_TEXT_BYTES:
            name = put(base64.b64decode(value["base64"]), "bin")
    return _reference(name) if name else value
