"""An archive: a ZIP file with whole threads, under the names that they have in a store."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._errors import CorruptionError, SchemaError, StorageError, UsageError, VersionError
from .._history.fold import History
from .._json import loads, now, parse_edited, pretty
from .._limits import MAX_VALUE_BYTES
from .._storage import FileStorage, Storage
from .._storage.disk import Disk
from .._store.layout import ARTIFACTS, FORMAT, LEDGER, LOG, SECRETS, local, user_schema_name
from .._store.thread import Thread
from .._validation import Schema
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


class Writer:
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
            thread.log.shelf.read_artifact(name)
        tags = TagChecker()
        for line in history.lines:
            tags.check_line(history, line)
        for name, lines in logs.items():
            if lines:
                self.write(name, b"".join(line + b"\n" for line in lines))
        secrets = local(f"{folder}/{SECRETS}")
        places = (f"{folder}/{ARTIFACTS}", local(f"{folder}/{ARTIFACTS}"), secrets)
        schemas = {user_schema_name(line.record["schema"]) for line in history.lines if "schema" in line.record}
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
def writing(path: Path) -> Iterator[Writer]:
    """The archive is durable when the block ends. If it fails, or holds no thread, there is no file."""
    disk, is_made, is_whole = Disk(), False, False
    try:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            is_made = True
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as zip_file:
                yield (writer := Writer(zip_file))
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


class Reader:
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
