"""An archive: a ZIP file with whole threads, under the names that they have in a store."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._backends import FileStorage, Storage
from .._backends.disk import Disk
from .._core.errors import ConflictError, CorruptionError, SchemaError, StorageError, UsageError, VersionError
from .._core.json import BAD_JSON, Record, digest, loads, now, parse_edited, pretty
from .._core.limits import MAX_VALUE_BYTES
from .._core.schema import Schema
from .._core.text import moment
from .._ledger.call_log import CallLog
from .._store.layout import ARTIFACTS, FORMAT, LEDGER, LOG, SECRETS, ledger_lock, local, user_schema_name
from .._store.lease import lease_holder
from .._threads.history import History
from .._threads.records import fields_of
from .._threads.rewrite import LogBuilder, finish_install, install, rewriting
from .._threads.thread import Thread
from .attachments import is_artifact
from .calls import Calls, key_file, read_ledger, restore_key, standing
from .log_merger import LogMerger
from .sides import lines_of
from .values import TagChecker

MANIFEST = "archive.json"
_MOST_BYTES = 4 * MAX_VALUE_BYTES
_MANIFEST_SCHEMA = {
    "type": "object",
    "required": ["schema_version", "threads"],
    "properties": {"schema_version": {"type": "integer"}, "threads": {"type": "array", "items": {"type": "string"}}},
}
# zipfile has an error of another kind for each way in which a file can be wrong.
_BAD_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError, OSError)


def check_target(path: Path, storage: Storage) -> None:
    if os.path.lexists(path):
        raise UsageError(f"{path} exists, and an archive is never overwritten. Nothing was deleted. Name a new file.")
    if not path.absolute().parent.is_dir():
        raise UsageError(f"There is no folder {path.parent} for the archive. Nothing was deleted. Make it first.")
    if isinstance(storage, FileStorage) and path.resolve().is_relative_to(storage.location):
        raise UsageError(f"{path} is inside the store. Nothing was deleted. Put the archive somewhere else.")


class ArchiveWriter:
    def __init__(self, zip_file: zipfile.ZipFile) -> None:
        self._zip = zip_file
        self._schemas: set[str] = set()
        self.thread_ids: list[str] = []
        self.has_secrets = False

    def add(self, thread: Thread, history: History) -> None:
        """Under the thread's lock and its ledger's."""
        storage, folder = thread.store.storage, thread.folder
        logs = {
            n: storage.read_log(n).lines for n in (f"{folder}/{LOG}", f"{folder}/{LEDGER}", local(f"{folder}/{LEDGER}"))
        }
        if not any(logs.values()):
            return
        # An archive that restore would refuse must not be the reason for a deletion.
        calls = (loads(line) for name, lines in logs.items() if name.endswith(LEDGER) for line in lines if line.strip())
        for name in history.artifacts.union(*(call.get("artifacts", ()) for call in calls)):
            thread.log.attachments.read_artifact(name)
        tags = TagChecker()
        for line in history.lines:
            tags.check_line(history, line)
        for name, lines in logs.items():
            if lines:
                self.write(name, b"".join(line + b"\n" for line in lines))
        secrets = local(f"{folder}/{SECRETS}")
        places = (f"{folder}/{ARTIFACTS}", local(f"{folder}/{ARTIFACTS}"), secrets)
        checkpoints = (line.record for line in history.lines if line.record["kind"] == "checkpoint")
        schemas = {user_schema_name(record["schema"]) for record in checkpoints if "schema" in record}
        for name in [*(name for place in places for name, _ in storage.walk(place)), *sorted(schemas - self._schemas)]:
            if (data := storage.read(name)) is not None:
                self.write(name, data)
                self.has_secrets |= name.startswith(secrets)
        self._schemas |= schemas
        self.thread_ids.append(thread.id)

    def write(self, name: str, data: bytes) -> None:
        if len(data) > _MOST_BYTES:
            raise UsageError(f"{name} is past the limit of 1 GB for a file in an archive. Nothing was deleted.")
        self._zip.writestr(name, data)


@contextmanager
def writing(path: Path) -> Iterator[ArchiveWriter]:
    """The archive is durable when the block ends. If it fails, or holds no thread, there is no file."""
    disk, is_made, is_whole = Disk(), False, False
    try:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            is_made = True
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as zip_file:
                yield (writer := ArchiveWriter(zip_file))
                writer.write(MANIFEST, pretty({"schema_version": FORMAT, "at": now(), "threads": writer.thread_ids}))
            file.flush()
            disk.sync(file.fileno())
        disk.sync_folder(os.fspath(path.absolute().parent))
        is_whole = bool(writer.thread_ids)
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(f"Cannot write the archive {path}: {error.strerror}. Nothing was deleted.") from error
    finally:
        if is_made and not is_whole:
            path.unlink()


class ArchiveReader:
    """Members are only ever asked for by a name that the reader works out, so none can lead anywhere."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._zip = zipfile.ZipFile(path)
        except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
            raise UsageError(f"Cannot read the archive {path}: {error.strerror}. Check the path.") from None
        except _BAD_ZIP as error:
            raise self.damaged(f"it is not a whole ZIP file ({error})") from None

    def close(self) -> None:
        self._zip.close()

    def thread_ids(self) -> list[str]:
        if (data := self.read(MANIFEST)) is None:
            raise self.damaged(f"it has no {MANIFEST}, so prune or delete did not make it")
        try:
            Schema(_MANIFEST_SCHEMA).check(manifest := parse_edited(data, MANIFEST), MANIFEST)
        except SchemaError as error:
            raise self.damaged(str(error).rstrip(".")) from None
        if manifest["schema_version"] > FORMAT:
            raise VersionError(f"{self._path} was made by a newer release. Upgrade repo-checkpointer.")
        return list(dict.fromkeys(manifest["threads"]))

    def read(self, name: str) -> bytes | None:
        try:
            with self._zip.open(name) as member:
                data = member.read(_MOST_BYTES + 1) if self._zip.getinfo(name).file_size <= _MOST_BYTES else None
        except KeyError:
            return None
        except _BAD_ZIP as error:
            raise self.damaged(f"{name} cannot be read ({error})") from None
        if data is None:
            raise self.damaged(f"{name} is past the limit of 1 GB")
        return data

    def lines(self, name: str) -> list[bytes]:
        return [line.strip() for line in lines_of(self.read(name) or b"") if line.strip()]

    def damaged(self, cause: str) -> CorruptionError:
        return CorruptionError(f"The archive {self._path} cannot be restored: {cause}. Use another copy of it.")


class Restoration:
    """Making one checks the thread's part of the archive, and writes nothing."""

    def __init__(self, archive: ArchiveReader, thread: Thread) -> None:
        self._archive, self._thread, self._storage = archive, thread, thread.store.storage
        self._call_log = CallLog.of_thread(thread.store, thread.id)
        self._ledger = self._call_log.name
        log, *ledgers = files = [(n, archive.lines(n)) for n in (thread.log.name, local(self._ledger), self._ledger)]
        if not any(lines for _, lines in files):
            raise archive.damaged(f"it names the thread {thread.id!r}, and has none of its files")
        try:
            self._log = LogBuilder.of(thread, log[1], log[0])
            self._calls = {name: self._read_calls(name, lines) for name, lines in ledgers}
        except (ConflictError, CorruptionError) as error:
            raise self._blame_archive(error) from None
        for _ in self._files():
            pass

    def count(self) -> int:
        """How many checkpoints the thread lacks."""
        thread = self._thread
        return thread.read(lambda history: len(self._log.history.order_of.keys() - history.order_of.keys()), whole=True)

    def apply(self, tags: TagChecker) -> int:
        """The log comes last, so a kill leaves no thread that lacks its calls. Returns how many checkpoints came."""
        thread, storage, written = self._thread, self._storage, set()
        with rewriting(thread) as history:
            is_newer = _is_newer(self._log.history, history)
            if is_newer and history.in_order and (holder := lease_holder(storage, thread.id)):
                raise ConflictError(f"The archive is ahead of the thread, which is leased by {holder}.")
            with storage.locked(ledger_lock(thread.folder)):
                for name, data in self._files():
                    if storage.stamp(name) is None:
                        storage.write(name, data)
                        written.add(name)
                self._check_values(tags)
                self._add_calls()
            current = LogBuilder.of(thread, storage.read_log(thread.log.name).lines, thread.log.where)
            kept, other = (self._log, current) if is_newer else (current, self._log)
            merger, before = LogMerger(kept, other), len(history.in_order)
            if merger.added or is_newer:
                lines = merger.in_order(thread) if merger.added else kept.lines
                install(thread, lines, same_state=not is_newer, only_secrets=())
            # Where the thread has its own line for a checkpoint, the archive's files for it are not needed.
            thread.log.refresh(whole=True)
            finish_install(thread, only_secrets=written)
            return len(kept.history.in_order) + merger.count - before

    def _read_calls(self, name: str, lines: list[bytes]) -> Calls:
        calls = {lines[number - 1]: record for number, record in self._call_log.parse(lines, where=name)}
        if any(record.get("thread_id") != self._thread.id for record in calls.values()):
            raise CorruptionError(f"{name} holds another thread's call")
        return calls

    def _files(self) -> Iterator[tuple[str, bytes]]:
        """What the lines refer to. Their schemas allow only names made of hex digits."""
        archive, attachments = self._archive, self._thread.log.attachments
        tracked = [*(fields_of(line.record) for line in self._log.history.lines), *self._calls[self._ledger].values()]
        spare = list(self._calls[local(self._ledger)].values())
        for records, place in ((tracked, str), (spare, local)):
            for name in _named(records, "artifacts"):
                data = archive.read(attachments.artifact(name)) or archive.read(local(attachments.artifact(name)))
                if data is None or not is_artifact(name, data):
                    raise archive.damaged(f"{attachments.artifact(name)} is missing or was changed")
                yield place(attachments.artifact(name)), data
        for secret_id in _named([*tracked, *spare], "secrets"):
            if (data := archive.read(name := attachments.secret(secret_id))) is not None:
                try:
                    loads(data)
                except BAD_JSON:
                    raise archive.damaged(f"{name} is not JSON") from None
                yield name, data
        for checksum in {record["schema"] for record in tracked if "schema" in record}:
            # A copy that an editor or git has touched is of no use, and the program writes it again.
            if (data := archive.read(name := user_schema_name(checksum))) and digest(data) == checksum:
                yield name, data

    def _check_values(self, tags: TagChecker) -> None:
        try:
            for line in self._log.history.lines:
                tags.check_line(self._log.history, line)
        except (CorruptionError, SchemaError) as error:
            raise self._blame_archive(error) from None

    def _add_calls(self) -> None:
        storage = self._storage
        for name, archived in self._calls.items():
            file = read_ledger(self._call_log, name)
            if file.error:
                raise file.error
            if archived.keys() - file.calls.keys():
                storage.write_log(name, archived | file.calls)
        for record in standing(self._calls[self._ledger].values()).values():
            if "business_key" in record and storage.stamp(key_file(record["id"])) is None:
                restore_key(self._call_log, record)

    def _blame_archive(self, error: Exception) -> CorruptionError:
        """Its first line has the cause. The others are advice for a store."""
        cause = str(error).splitlines()[0].rstrip(".").replace(self._thread.log.where, self._thread.log.name)
        return self._archive.damaged(cause)


def _named(records: list[Record], field: str) -> list[str]:
    return sorted({name for record in records for name in record.get(field, ())})


def _is_newer(archived: History, current: History) -> bool:
    """Whether the archive has a later state than the thread, as when several are restored oldest first."""
    old, new = archived.latest(), current.latest()
    if not old or not new:
        return bool(old)
    if old.id == new.id:
        return len(old.lines) > len(new.lines)
    if current.find("", old.id) or archived.find("", new.id):
        return not current.find("", old.id)
    then, now = moment(old.record["at"]), moment(new.record["at"])
    return bool(then and now and then > now)
