"""Bringing one thread back from an archive, which may come from anybody."""

from __future__ import annotations

from collections.abc import Iterator

from .._errors import ConflictError, CorruptionError, SchemaError
from .._history.fold import History
from .._json import BAD_JSON, Record, digest, loads
from .._ledger.journal import read_calls
from .._store.builder import LogBuilder
from .._store.layout import LEDGER, local, user_schema_name
from .._store.lease import lease_holder
from .._store.rewrite import finish_install, install, ledger_lock, rewriting
from .._store.thread import Thread
from .._views.text import moment
from .archive import Reader
from .ledgers import journal_of, key_file, read_ledger, restore_key, standing
from .salvage import Calls
from .shelves import is_artifact
from .values import TagChecker
from .weave import Weave


class Restoration:
    """Making one checks the thread's part of the archive, and writes nothing."""

    def __init__(self, archive: Reader, thread: Thread) -> None:
        self._archive, self._thread, self._storage = archive, thread, thread.store.storage
        self._ledger = f"{thread.folder}/{LEDGER}"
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
            with storage.locked(ledger_lock(thread)):
                for name, data in self._files():
                    if storage.stamp(name) is None:
                        storage.write(name, data)
                        written.add(name)
                self._check_values(tags)
                self._add_calls()
            current = LogBuilder.of(thread, storage.read_log(thread.log.name).lines, thread.log.shelf.where)
            kept, other = (self._log, current) if is_newer else (current, self._log)
            weave, before = Weave(kept, other), len(history.in_order)
            if weave.added or is_newer:
                lines = weave.in_order(thread) if weave.added else kept.lines
                install(thread, lines, same_state=not is_newer, only_secrets=())
            # Where the thread has its own line for a checkpoint, the archive's files for it are not needed.
            thread.log.refresh(whole=True)
            finish_install(thread, only_secrets=written)
            return len(kept.history.in_order) + weave.count - before

    def _read_calls(self, name: str, lines: list[bytes]) -> Calls:
        calls = dict(zip(lines, read_calls(lines, 1, name, self._thread.id), strict=True))
        if any(record.get("thread_id") != self._thread.id for record in calls.values()):
            raise CorruptionError(f"{name} holds another thread's call")
        return calls

    def _files(self) -> Iterator[tuple[str, bytes]]:
        """What the lines refer to. Their schemas allow only names made of hex digits."""
        archive, shelf = self._archive, self._thread.log.shelf
        tracked = [*(line.record for line in self._log.history.lines), *self._calls[self._ledger].values()]
        spare = list(self._calls[local(self._ledger)].values())
        for records, place in ((tracked, str), (spare, local)):
            for name in _named(records, "artifacts"):
                data = archive.read(shelf.artifact(name)) or archive.read(local(shelf.artifact(name)))
                if data is None or not is_artifact(name, data):
                    raise archive.damaged(f"{shelf.artifact(name)} is missing or was changed")
                yield place(shelf.artifact(name)), data
        for secret_id in _named([*tracked, *spare], "secrets"):
            if (data := archive.read(name := shelf.secret(secret_id))) is not None:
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
            file = read_ledger(storage, name, self._thread.id)
            if file.error:
                raise file.error
            if archived.keys() - file.calls.keys():
                storage.write_log(name, archived | file.calls)
        journal = journal_of(storage, self._ledger)
        for record in standing(self._calls[self._ledger].values()).values():
            if "business_key" in record and storage.stamp(key_file(record["id"])) is None:
                restore_key(storage, journal, record)

    def _blame_archive(self, error: Exception) -> CorruptionError:
        """Its first line has the cause. The others are advice for a store."""
        cause = str(error).splitlines()[0].rstrip(".").replace(self._thread.log.shelf.where, self._thread.log.name)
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
