"""What lines only refer to: artifacts beside the log, and secrets under `.local/`."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Collection, Mapping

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
_SECRET_REFERENCE = re.compile(rb'"\$secret":"([0-9a-f]{20})"')
_LITERAL_FIELDS = ("metadata", "error", "args", "result", "business_key")

Put = Callable[[bytes, str], str | None]
"""Takes an artifact's bytes and extension. Gives its name, or `None` to leave the value where it is."""

_SECRET_NAME = re.compile(r"[0-9a-f]{20}\.json")
_SECRET_ID = re.compile(rb'"([0-9a-f]{20})"')


class Attachments:
    """For one folder. `log` is the file whose lines are blamed for what does not fit."""

    def __init__(self, storage: Storage, folder: str, log: str) -> None:
        self._storage, self.folder = storage, folder
        self.where = storage.describe(log)
        self.vault = Vault(self._read_secret)
        self._durable: set[str] = set()

    def artifact(self, name: str) -> str:
        return f"{self.folder}/{ARTIFACTS}/{name}"

    def secret(self, secret_id: str) -> str:
        return local(f"{self.folder}/{SECRETS}/{secret_id}.json")

    def place(self, line: int) -> str:
        return f"{self.where}, line {line}"

    def command(self, *words: str) -> str:
        return command(*words, store=self._storage.location)

    def pack(
        self, record: Record, schema: Schema, private: Mapping[str, Record] = {}, *, spare: bool = False
    ) -> tuple[Record, bytes]:
        """Validate a record, and make all that it refers to durable. Returns it as stored, and its line.

        With `spare`, artifacts get a second copy that git cannot take away.
        """
        body = dumps(record)
        hidden = {private_id: dumps(change) for private_id, change in private.items()}
        secrets = {m.decode() for data in (body, *hidden.values()) for m in _SECRET_REFERENCE.findall(data)}
        artifacts: dict[str, bytes] = {}
        if len(body) >= ARTIFACT_TEXT_BYTES:
            record = self._move_out(record, artifacts)
        if artifacts or secrets or hidden:
            record = record | ({"artifacts": sorted(artifacts)} if artifacts else {})
            record |= {"secrets": sorted(secrets | hidden.keys())} if secrets or hidden else {}
            body = dumps(record)
        line = seal(record, schema, self.where, body)
        for name, data in artifacts.items():
            self._keep(self.artifact(name), data)
            if spare:
                self._keep(local(self.artifact(name)), data)
        for secret_id in secrets & self.vault.known.keys():
            self._keep(self.secret(secret_id), dumps(self.vault.known[secret_id]))
        for private_id, data in hidden.items():
            self._storage.write(self.secret(private_id), data)
        return record, line

    def shrink(self, value: Json, existing: Collection[str]) -> Json:
        """Refer to large text and bytes where an artifact already holds them."""

        def put(data: bytes, extension: str) -> str | None:
            return name if (name := _name(data, extension)) in existing else None

        return _move_leaves(value, put) if existing else value

    def resolve(self, value: Json) -> tuple[Json, int]:
        size = 0
        known: dict[str, tuple[Json, int]] = {}

        def visit(item: Json, inside: bool = False) -> Json:
            nonlocal size
            if type(item) is list:
                return [visit(inner, inside) for inner in item]
            if type(item) is not dict:
                return item
            if tag_of(item) != "artifact":
                return {key: visit(inner, inside) for key, inner in item.items()}
            name: Json = item.get("name")
            if inside and str(name).endswith(".json"):
                raise ValueError("one JSON artifact names another")
            before = size
            if type(name) is not str or name not in known:
                size += len(data := self.read_artifact(name))
                known[name] = (content(name, data), size - before)
            if (size := before + known[name][1]) > 8 * MAX_VALUE_BYTES:
                raise CorruptionError(f"{self.where}: a value's artifacts are past the limit of 2 GB.")
            return known[name][0]

        def content(name: str, data: bytes) -> Json:
            if name.endswith(".bin"):
                return {TAG: "bytes", "base64": base64.b64encode(data).decode()}
            return data.decode() if name.endswith(".txt") else visit(loads(data), True)

        try:
            return visit(value), size
        except BAD_JSON as error:
            raise CorruptionError(f"{self.where}: a value or its artifact cannot be read ({error}).") from None

    def read_artifact(self, name: Json) -> bytes:
        if type(name) is not str or not ARTIFACT_NAME.fullmatch(name):
            raise CorruptionError(
                f"{self._storage.describe(self.folder)}: {brief(name)} is not an artifact's name, and could lead "
                "outside the store. Restore the thread's files from git."
            )
        path = self.artifact(name)
        data = self._storage.read(path)
        if data is None:
            data = self._storage.read(local(path))
        if data is None:
            raise CorruptionError(f"{self._storage.describe(path)} is missing. Restore it from git.")
        if _name(data, name.partition(".")[2]) != name:
            raise CorruptionError(changed_artifact(self._storage, self.folder, path))
        return data

    def private(self, private_id: str, channel: str) -> Record:
        hidden = self._read_secret(private_id)
        if hidden is ABSENT:
            raise MissingError(
                f"{self.where}: the channel {channel!r} is private, so it was kept out of git, and it is not on "
                f"this machine. Resume where the thread ran, or copy {local(self.folder)}/{SECRETS}/ from there."
            )
        if type(hidden) is not dict or hidden.keys() not in ({"value"}, {"change"}):
            raise self._damaged_secret(private_id)
        return hidden

    def _read_secret(self, secret_id: str) -> Json:
        data = self._storage.read(self.secret(secret_id))
        try:
            return ABSENT if data is None else loads(data)
        except BAD_JSON:
            raise self._damaged_secret(secret_id) from None

    def _damaged_secret(self, secret_id: str) -> CorruptionError:
        where = self._storage.describe(self.secret(secret_id))
        return CorruptionError(f"{where} is damaged. Restore it from a backup, or remove it.")

    def _keep(self, name: str, data: bytes) -> None:
        # A file that is merely there may be one whose writer died before syncing its folder.
        if name not in self._durable or self._storage.stamp(name) is None:
            self._storage.write(name, data)
            self._durable.add(name)

    def _move_out(self, record: Record, artifacts: dict[str, bytes]) -> Record:
        def put(data: bytes, extension: str) -> str:
            if len(data) > MAX_VALUE_BYTES:
                raise EncodingError(
                    f"{self.where}: a value is past the limit of {MAX_VALUE_BYTES >> 20} MB. Store a path to it."
                )
            artifacts[name := _name(data, extension)] = data
            return name

        def whole(value: Json, threshold: int) -> Json:
            return _reference(put(data, "json")) if len(data := dumps(value)) >= threshold else value

        record = _map_literals(record, lambda value: whole(_move_leaves(value, put), ARTIFACT_JSON_BYTES))
        if len(dumps(record)) > MAX_LINE_BYTES // 2:
            record = _map_literals(record, lambda value: whole(value, 256))
        return record


def changed_artifact(storage: Storage, folder: str, path: str, way_back: str | None = None) -> str:
    """The likely cause is a person who followed the reference in `state.json`, and edited the file."""
    way_back = way_back or "Undo the change exactly, or restore the file from git or a backup."
    message = f"{storage.describe(path)} was changed: its content no longer has this hash. {way_back}"
    parent, _, thread = folder.partition("/")
    if parent != THREADS:
        return message
    edit = command("edit", thread, store=storage.location)
    return f"{message}\nAn artifact cannot be edited in place. Once it is back, change a large value with: {edit}"


def _name(data: bytes, extension: str) -> str:
    return f"{digest(data, 32)}.{extension}"


def _reference(name: str) -> Record:
    return {TAG: "artifact", "name": name}


def _move_leaves(value: Json, put: Put) -> Json:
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


def _map_literals(record: Record, convert: Callable[[Json], Json]) -> Record:
    """A copy of a record in which each of the user's values has gone through `convert`."""

    def holder(part: Record) -> Record:
        new = dict(part)
        for key in part.keys() & {"value", "add"}:
            new[key] = convert(part[key])
        if "change" in part:
            new["change"] = change(part["change"])
        return new

    def change(part: Record) -> Record:
        new = dict(part)
        if "add" in part:
            new["add"] = convert(part["add"])
        if "items" in part:
            new["items"] = [holder(piece) for piece in part["items"]]
        for key, visit in (("set", convert), ("change", change)):
            if key in part:
                new[key] = {name: visit(inner) for name, inner in part[key].items()}
        return new

    new = {key: convert(value) if key in _LITERAL_FIELDS else value for key, value in record.items()}
    if "values" in record:
        new["values"] = change(record["values"])
    if "writes" in record:
        new["writes"] = [holder(item) for item in record["writes"]]
    return new


def unused_attachments(
    storage: Storage, git: Git, folder: str, records: Collection[Record], *, pruning: bool = False
) -> list[str]:
    """`records` are all the lines of a folder's logs. A secret that a commit may still need is not among the result.

    When `pruning`, this branch's own past does not count: dropping that is what was asked for.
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
