"""Writing and reading an archive: a ZIP file with whole threads, under the names that they have in a store."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._backends import FileStorage, Storage
from .._backends.disk import Disk
from .._core.errors import CorruptionError, SchemaError, StorageError, UsageError, VersionError, summary
from .._core.json import loads, now, parse_edited, pretty
from .._core.limits import MAX_VALUE_BYTES
from .._core.schema import Schema
from .._store.layout import ARTIFACTS, FORMAT, LEDGER, SECRETS, local, user_schema_name
from .._threads.history import History
from .._threads.rewrite import model_calls_of
from .._threads.thread import Thread
from .conflicts import lines_of, without_blanks
from .merge_sessions import SessionCopy
from .values import TagChecker

MANIFEST = "archive.json"
_MOST_BYTES = 4 * MAX_VALUE_BYTES
_OWNER_ONLY = 0o600
_MANIFEST_SCHEMA = {
    "type": "object",
    "required": ["schema_version", "threads"],
    "properties": {"schema_version": {"type": "integer"}, "threads": {"type": "array", "items": {"type": "string"}}},
}
# zipfile has an error of another kind for each way in which a file can be wrong.
_BAD_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError, OSError)


def check_target(path: Path, storage: Storage) -> None:
    """Refuse a path that a new archive cannot safely have."""
    if os.path.lexists(path):
        cause = f"{path} exists, and an archive is never overwritten. Nothing was deleted."
        raise UsageError(cause, where=str(path), fix="Name a new file.")
    if not path.absolute().parent.is_dir():
        cause = f"There is no folder {path.parent} for the archive. Nothing was deleted."
        raise UsageError(cause, where=str(path.parent), fix="Make it first.")
    if isinstance(storage, FileStorage) and path.resolve().is_relative_to(storage.location):
        cause = f"{path} is inside the store. Nothing was deleted."
        raise UsageError(cause, where=str(path), fix="Put the archive somewhere else.")


class ArchiveWriter:
    """Adds threads to an open archive. Get one from `writing`."""

    def __init__(self, zip_file: zipfile.ZipFile) -> None:
        self._zip = zip_file
        self._schemas: set[str] = set()
        self.thread_ids: list[str] = []
        self.has_secrets = False

    def add(self, thread: Thread, history: History) -> None:
        """Add a thread's logs and all that they refer to. The caller holds the thread's lock and its ledger's."""
        from .._usage.log import open_usage  # Every saver loads this module, and few need that one.

        storage = thread.store.storage
        ledger = f"{thread.folder}/{LEDGER}"
        usage = open_usage(thread.store, thread.id)
        logs = {name: storage.read_log(name).lines for name in (thread.log.name, ledger, local(ledger))}
        logs[usage.name] = list(usage.sound_lines())
        model_calls = model_calls_of(thread)
        recorded = model_calls.sound_lines()
        logs[model_calls.name] = list(recorded)
        session = SessionCopy.stored(thread.store, thread.id)
        logs |= {log.name: lines for log, lines in session.lines.items()}
        if not any(logs.values()):
            return
        _check_restorable(thread, history, without_blanks(logs[ledger] + logs[local(ledger)]))
        for name, lines in logs.items():
            if lines:
                self.write(name, b"".join(line + b"\n" for line in lines))

        artifacts, secrets = f"{thread.folder}/{ARTIFACTS}", local(f"{thread.folder}/{SECRETS}")
        attachments = [name for folder in (artifacts, local(artifacts), secrets) for name, _ in storage.walk(folder)]
        for log, records in ((model_calls, list(recorded.values())), *session.records.items()):
            own_artifacts, own_secrets = log.attachments.files_of(records)
            for name in own_artifacts:
                log.attachments.read_artifact(name.rpartition("/")[2])  # `restore` would refuse a changed one.
            attachments += own_artifacts + own_secrets
        checkpoints = (line.record for line in history.lines if line.record["kind"] == "checkpoint")
        schemas = {user_schema_name(record["schema"]) for record in checkpoints if "schema" in record}
        for name in attachments + sorted(schemas - self._schemas):
            data = storage.read(name)
            if data is not None:
                self.write(name, data)
                self.has_secrets |= name.split("/")[-2] == SECRETS
        self._schemas |= schemas
        self.thread_ids.append(thread.id)

    def write(self, name: str, data: bytes) -> None:
        """Add one member, unless a reader would refuse it for its size."""
        if len(data) > _MOST_BYTES:
            cause = f"{name} is past the limit of 1 GB for a file in an archive. Nothing was deleted."
            raise UsageError(cause, where=name, fix="Copy the thread's files yourself, and go on without an archive.")
        self._zip.writestr(name, data)


def _check_restorable(thread: Thread, history: History, ledger_lines: list[bytes]) -> None:
    """Raise for what `restore` would refuse, since such an archive must not be the reason for a deletion."""
    for name in history.artifacts.union(*(loads(line).get("artifacts", ()) for line in ledger_lines)):
        thread.log.attachments.read_artifact(name)
    tags = TagChecker()
    for line in history.lines:
        tags.check_line(history, line)


@contextmanager
def writing(path: Path) -> Iterator[ArchiveWriter]:
    """Make a new archive, which is durable when the block ends. If that fails, or adds no thread, there is no file."""
    disk = Disk()
    is_made = is_whole = False
    try:
        # It may hold secrets.
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, _OWNER_ONLY)) as file:
            is_made = True
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as zip_file:
                writer = ArchiveWriter(zip_file)
                yield writer
                writer.write(MANIFEST, pretty({"schema_version": FORMAT, "at": now(), "threads": writer.thread_ids}))
            file.flush()
            disk.sync(file.fileno())
        disk.sync_folder(os.fspath(path.absolute().parent))
        is_whole = bool(writer.thread_ids)
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(
            f"Cannot write the archive {path}: {error.strerror}. Nothing was deleted.",
            where=str(path),
            fix="Mend the cause (free space, permissions), then try again.",
        ) from error
    finally:
        if is_made and not is_whole:
            path.unlink()


class ArchiveReader:
    """An archive that is open for `restore`.

    Members are only ever asked for by a name that the reader works out, so none can lead anywhere.
    """

    def __init__(self, path: Path) -> None:
        self._where = str(path)
        try:
            self._zip = zipfile.ZipFile(path)
        except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
            cause = f"Cannot read the archive {path}: {error.strerror}."
            raise UsageError(cause, where=self._where, fix="Check the path.") from None
        except _BAD_ZIP as error:
            raise self.damaged(f"it is not a whole ZIP file ({error}).") from None

    def close(self) -> None:
        self._zip.close()

    def thread_ids(self) -> list[str]:
        """The threads that its manifest lists."""
        data = self.read(MANIFEST)
        if data is None:
            raise self.damaged(f"it has no {MANIFEST}, so prune or delete did not make it.")
        try:
            manifest = parse_edited(data, MANIFEST)
            Schema(_MANIFEST_SCHEMA).check(manifest, MANIFEST)
        except SchemaError as error:
            raise self.damaged(summary(error)) from None
        if manifest["schema_version"] > FORMAT:
            cause = f"{self._where} was made by a newer release."
            raise VersionError(cause, where=self._where, fix="Upgrade repo-checkpointer.")
        return list(dict.fromkeys(manifest["threads"]))

    def read(self, name: str) -> bytes | None:
        """A member's bytes, or `None` if there is no such member."""
        try:
            if self._zip.getinfo(name).file_size <= _MOST_BYTES:
                with self._zip.open(name) as member:
                    return member.read(_MOST_BYTES + 1)
        except KeyError:
            return None
        except _BAD_ZIP as error:
            raise self.damaged(f"{name} cannot be read ({error}).") from None
        raise self.damaged(f"{name} is past the limit of 1 GB.")

    def lines(self, name: str) -> list[bytes]:
        """The lines of a log in it. One that is absent has none."""
        return without_blanks(lines_of(self.read(name) or b""))

    def damaged(self, cause: str) -> CorruptionError:
        """The error for anything that is wrong inside it. `cause` ends a sentence."""
        cause = f"The archive {self._where} cannot be restored: {cause}"
        return CorruptionError(cause, where=self._where, fix="Use another copy of it.")
