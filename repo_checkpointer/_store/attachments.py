"""What a log's lines only refer to: large values as artifacts beside the log, and secrets under `.local/`."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

from .._backends import Storage
from .._core.errors import CorruptionError, EncodingError, MissingError, command
from .._core.json import ABSENT, BAD_JSON, TAG, Json, Record, brief, digest, dumps, loads, tag_of
from .._core.limits import ARTIFACT_JSON_BYTES, ARTIFACT_TEXT_BYTES, MAX_LINE_BYTES, MAX_VALUE_BYTES
from .._core.schema import Schema
from .._core.secrets import Vault, new_secret_id
from .git import Git
from .layout import ARTIFACTS, FACTS_LOG, ITEMS, JOURNAL, LEDGER, LOG, MODEL_CALLS, SECRETS, THREADS, local
from .lines import seal
from .sharing import SMALLEST_PART_BYTES, PartMover, reference, takes_at_least, with_references

ARTIFACT_NAME = re.compile(r"[0-9a-f]{32}\.(?:txt|json|bin)")
_SECRET_NAME = re.compile(r"[0-9a-f]{20}\.json")
SECRET_KEY = b'"$secret":'
_SECRET_REFERENCE = re.compile(re.escape(SECRET_KEY) + rb'"([0-9a-f]{20})"')
_SECRET_ID = re.compile(rb'"([0-9a-f]{20})"')

MapValues: TypeAlias = Callable[[Record, Callable[[Json], Json]], Record]
"""Copies a record, with each of the user's values in it converted. Only its kind knows where those are."""

Loaded: TypeAlias = MutableMapping[str, tuple[Json, int]]
"""Artifacts that were read, by name, each with its size."""

_Read: TypeAlias = Callable[[Json], tuple[Json, int]]
"""Takes the name in a reference. Gives what it stands for, and its size."""

_WATCHED: ContextVar[tuple[Attachments, Callable[[], bool]] | None] = ContextVar("watched", default=None)


class Outdated(BaseException):
    """A file is gone, but so is the line that named it. `reread` catches this, and reads again.

    It is no `Exception`, because it must pass each handler that would word it as damage or as a refused edit.
    """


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

    def files_of(self, records: Collection[Record]) -> tuple[list[str], list[str]]:
        """The full names of the artifacts, and of the secrets, that some lines refer to."""
        artifacts, secrets = (sorted({n for r in records for n in r.get(key, ())}) for key in ("artifacts", "secrets"))
        return list(map(self.artifact, artifacts)), list(map(self.secret, secrets))

    def place(self, line: int) -> str:
        """A line of the log, for a message."""
        return f"{self.where}, line {line}"

    def command(self, *words: str) -> str:
        """A command line that finds this store, for a message."""
        return command(*words, store=self._storage.location)

    @contextmanager
    def watching(self, is_outdated: Callable[[], bool]) -> Iterator[None]:
        """In this block, a missing artifact or secret raises `Outdated` if the function says so."""
        token = _WATCHED.set((self, is_outdated))
        try:
            yield
        finally:
            _WATCHED.reset(token)

    def pack(
        self,
        record: Record,
        schema: Schema,
        map_values: MapValues,
        private: Mapping[str, Record],
        *,
        has_twin: bool,
    ) -> tuple[Record, bytes]:
        """Validate a record, and make all that it refers to durable. Returns it as stored, and its line.

        For a log that `has_twin`, artifacts also get a second copy that git cannot take away.
        """
        record = dict(record)
        artifacts: dict[str, bytes] = {}
        if takes_at_least(record, ARTIFACT_TEXT_BYTES):
            record = self._move_out(record, map_values, artifacts)
        body = dumps(record)
        private_files = _private_files(private)
        json_artifacts = (data for name, data in artifacts.items() if name.endswith(".json"))
        secrets = {
            found.decode()
            for data in (body, *json_artifacts, *private_files.values())
            for found in _SECRET_REFERENCE.findall(data)
        }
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

        return with_references(value, put) if existing else value

    def resolve(self, value: Json, at_hand: Loaded | None = None) -> tuple[Json, int]:
        """A value with its artifacts in the place of their references, and the size of those.

        What is `at_hand` is shared and not read again, and what is read is added to it.
        """
        return self._resolve(value, self._artifact_content, at_hand)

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
            self._check_not_outdated()
            where = self._storage.describe(path)
            raise CorruptionError(f"{where} is missing.", where=where, fix="Restore it from git.")
        if _artifact_name(data, name.partition(".")[2]) != name:
            raise changed_artifact(self._storage, self.folder, path)
        return data

    def private(self, private_id: str, channel: str, at_hand: Loaded | None = None) -> Record:
        """What a line keeps out of git for a private channel: its `value` or its `change`."""

        def read(secret_id: str) -> tuple[Json, int]:
            content, size = self._secret_content(secret_id)
            if content is ABSENT:
                raise MissingError(
                    f"the channel {channel!r} is private, so it was kept out of git, and it is not on this machine.",
                    where=self.where,
                    fix=f"Resume where the thread ran, or copy {local(self.folder)}/{SECRETS}/ from there.",
                )
            return content, size

        def read_part(name: Json) -> tuple[Json, int]:
            if type(name) is not str or not _SECRET_NAME.fullmatch(name):
                raise self._damaged_secret(private_id)
            return read(name.partition(".")[0])

        part, _ = self._resolve(read(private_id)[0], read_part, at_hand)
        if type(part) is not dict or part.keys() not in ({"value"}, {"change"}):
            raise self._damaged_secret(private_id)
        return part

    def load_secrets(self, secret_ids: Collection[str]) -> None:
        """Bring secrets into the vault now, so that they can be revealed once their files are gone."""
        for secret_id in secret_ids:
            if secret_id not in self.vault.known and self._read_secret(secret_id) is not ABSENT:
                self.vault.reveal(secret_id)

    def _resolve(self, value: Json, read: _Read, at_hand: Loaded | None) -> tuple[Json, int]:
        resolver = _Resolver(read, {} if at_hand is None else at_hand, self.where)
        try:
            return resolver.visit(value), resolver.size
        except BAD_JSON as error:
            cause = f"a value or its artifact cannot be read ({error})."
            raise CorruptionError(cause, where=self.where, fix="Restore the file from git.") from None

    def _artifact_content(self, name: Json) -> tuple[Json, int]:
        data = self.read_artifact(name)
        return _content_of(data, name.partition(".")[2]), len(data)

    def _read_secret(self, secret_id: str) -> Json:
        return self._secret_content(secret_id)[0]

    def _secret_content(self, secret_id: str) -> tuple[Json, int]:
        """A secret, or `ABSENT`, and its size."""
        data = self._storage.read(self.secret(secret_id))
        if data is None:
            self._check_not_outdated()
            return ABSENT, 0
        try:
            return loads(data), len(data)
        except BAD_JSON:
            raise self._damaged_secret(secret_id) from None

    def _check_not_outdated(self) -> None:
        watched = _WATCHED.get()
        if watched and watched[0] is self and watched[1]():
            raise Outdated

    def _damaged_secret(self, secret_id: str) -> CorruptionError:
        where = self._storage.describe(self.secret(secret_id))
        return CorruptionError(f"{where} is damaged.", where=where, fix="Restore it from a backup, or remove it.")

    def _keep(self, name: str, data: bytes) -> None:
        # A file that is merely there may be one whose writer died before syncing its folder.
        if name not in self._durable or self._storage.stamp(name) is None:
            self._storage.write(name, data)
            self._durable.add(name)

    def _move_out(self, record: Record, map_values: MapValues, artifacts: dict[str, bytes]) -> Record:
        """A record with references in the place of its large and its repeated parts, which are added to `artifacts`."""

        def put(data: bytes, extension: str) -> str:
            if len(data) > MAX_VALUE_BYTES:
                cause = f"a value is past the limit of {MAX_VALUE_BYTES >> 20} MB."
                raise EncodingError(cause, where=self.where, fix="Store a path to it.")
            name = _artifact_name(data, extension)
            artifacts[name] = data
            return name

        def move_whole(value: Json, threshold: int) -> Json:
            data = dumps(value)
            return reference(put(data, "json")) if len(data) >= threshold else value

        mover = PartMover(put)
        map_values(record, mover.survey)
        record = map_values(record, lambda value: move_whole(mover.move(value), ARTIFACT_JSON_BYTES))
        # Very many values of a modest size can fill a line too.
        if len(dumps(record)) > MAX_LINE_BYTES // 2:
            record = map_values(record, lambda value: move_whole(value, SMALLEST_PART_BYTES))
        return record


class _Resolver:
    """Puts artifacts into one value. Each is read once, but counts towards `size` wherever it stands."""

    def __init__(self, read: _Read, known: Loaded, where: str) -> None:
        self._read = read
        self._known = known
        self._where = where
        self.size = 0

    def visit(self, item: Json) -> Json:
        if type(item) is list:
            return [self.visit(inner) for inner in item]
        if type(item) is not dict:
            return item
        if tag_of(item) != "artifact":
            return {key: self.visit(inner) for key, inner in item.items()}
        name: Json = item.get("name")
        before = self.size
        known = self._known.get(name) if type(name) is str else None
        if known is None:
            content, size = self._read(name)
            self.size += size
            known = (self.visit(content), self.size - before)
        content, size = self._known[name] = known
        self.size = before + size
        if self.size > 8 * MAX_VALUE_BYTES:
            cause = "a value's artifacts are past the limit of 2 GB."
            raise CorruptionError(cause, where=self._where, fix="Restore the file from git.")
        return content


def _content_of(data: bytes, extension: str) -> Json:
    """The value that an artifact's bytes stand for."""
    if extension == "bin":
        return {TAG: "bytes", "base64": base64.b64encode(data).decode()}
    return data.decode() if extension == "txt" else loads(data)


def _private_files(private: Mapping[str, Record]) -> dict[str, bytes]:
    """By id: the files for the private values of a line. Their large and repeated parts get private files too."""
    files: dict[str, bytes] = {}

    def put(data: bytes, extension: str) -> str:
        part_id = new_secret_id()
        files[part_id] = data if extension == "json" else dumps(_content_of(data, extension))
        return f"{part_id}.json"

    mover = PartMover(put)
    for part in private.values():
        mover.survey(part)
    for private_id, part in private.items():
        files[private_id] = dumps(mover.move(part))
    return files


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
    for file in (LOG, LEDGER, FACTS_LOG, MODEL_CALLS, ITEMS, JOURNAL):
        for data in git.read(f"{folder}/{file}", git.other_work if pruning else git.tips):
            secrets -= {found.decode() for found in _SECRET_ID.findall(data or b"")}
    return artifacts + [f"{place}/{secret}.json" for secret in sorted(secrets)]


def _artifact_name(data: bytes, extension: str) -> str:
    return f"{digest(data, 32)}.{extension}"
