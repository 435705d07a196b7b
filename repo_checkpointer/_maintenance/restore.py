"""Bringing one thread back from an archive, into a store where it may be gone, pruned, or further on."""

from __future__ import annotations

from collections.abc import Iterator

from .._core.errors import ConflictError, CorruptionError, RepoCheckpointerError, SchemaError, reworded, summary
from .._core.json import digest
from .._core.text import moment
from .._ledger.call_log import CallLog
from .._store.layout import local, user_schema_name
from .._store.lease import lease_holder
from .._threads.history import History
from .._threads.records import fields_of
from .._threads.rewrite import LogBuilder, finish_install, install, model_calls_of, rewriting
from .._threads.thread import Thread
from .archive import ArchiveReader
from .attachments import is_artifact, is_json
from .calls import key_file, restore_key, standing
from .log_check import LogCopy, parse_by_line
from .log_merger import LogMerger
from .merge_sessions import SessionCopy
from .session_state import SessionState
from .values import TagChecker


class Restoration:
    """One thread's part of an archive. Making one checks that part, and writes nothing."""

    def __init__(self, archive: ArchiveReader, thread: Thread) -> None:
        from .._usage.log import open_usage  # Every saver loads this module, and few need that one.

        self._archive = archive
        self._thread = thread
        self._storage = thread.store.storage
        self._call_log = CallLog.of_thread(thread.store, thread.id)
        self._ledger = self._call_log.name
        log_lines = archive.lines(thread.log.name)
        # The twin first, as it is written first.
        ledgers = {name: archive.lines(name) for name in (local(self._ledger), self._ledger)}
        self._usage = open_usage(thread.store, thread.id)
        self._model_calls = model_calls_of(thread)
        self._usage_lines = archive.lines(self._usage.name)
        items, run = map(archive.lines, SessionState.log_names(thread.id))
        if not (log_lines or any(ledgers.values()) or self._usage_lines or items or run):
            raise archive.damaged(f"it names the thread {thread.id!r}, and has none of its files.")
        try:
            self._log = LogBuilder.of(thread, log_lines, thread.log.name)
            self._calls = {name: parse_by_line(self._call_log, lines, name) for name, lines in ledgers.items()}
            name = self._model_calls.name
            self._recorded = self._model_calls.checked(archive.lines(name), name)
            self.session = SessionCopy(thread.store, thread.id, items, run, "archived")
            list(self._usage.parse(self._usage_lines, where=self._usage.name))
        except (ConflictError, CorruptionError) as error:
            raise self._blame_archive(error) from None
        for name, calls in self._calls.items():
            if any(record.get("thread_id") != thread.id for record in calls.values()):
                raise archive.damaged(f"{name} holds another thread's call.")
        for _ in self._files():
            pass  # Each is checked as it is read.

    def count(self) -> int:
        """How many of the archive's checkpoints the thread lacks."""
        archived = self._log.history.order_of.keys()
        return self._thread.read(lambda history: len(archived - history.order_of.keys()), whole=True)

    def apply(self, tags: TagChecker) -> int:
        """Restore the thread, and return how many checkpoints came.

        The log comes last, so a kill leaves no thread that lacks its calls.
        """
        thread = self._thread
        with rewriting(thread) as history:
            is_newer = _is_newer(self._log.history, history)
            if is_newer and history.in_order:
                self._refuse_if_leased()
            with self._storage.locked(self._call_log.lock_name):
                written = self._add_files()
                self._check_values(tags)
                self._add_calls()
                self._usage.add_lines(self._usage_lines)
                self._model_calls.add_lines(self._recorded)
                self.session.restore()
            before = len(history.in_order)
            after = self._add_checkpoints(is_newer=is_newer)
            # Where the thread has its own line for a checkpoint, the archive's files for it are not needed.
            thread.log.refresh(whole=True)
            finish_install(thread, only_secrets=written)
            return after - before

    def _refuse_if_leased(self) -> None:
        holder = lease_holder(self._storage, self._thread.id)
        if holder:
            raise ConflictError(
                f"The archive is ahead of the thread, which is leased by {holder}.",
                where=f"thread {self._thread.id!r}",
                fix="Wait for that worker or stop it, then restore again.",
            )

    def _files(self) -> Iterator[tuple[str, bytes]]:
        """The name and content of all that the lines refer to. Their schemas allow only names made of hex digits."""
        tracked = [*(fields_of(line.record) for line in self._log.history.lines), *self._calls[self._ledger].values()]
        twin = list(self._calls[local(self._ledger)].values())
        spares, secrets = self._thread.log.attachments.files_of(twin)
        yield from ((local(name), self._read_artifact(name)) for name in spares)
        by_log = self.session.records.copy()
        by_log[self._thread.log], by_log[self._model_calls] = tracked, list(self._recorded.values())
        for log, records in by_log.items():
            artifacts, own_secrets = log.attachments.files_of(records)
            yield from ((name, self._read_artifact(name)) for name in artifacts)
            secrets += own_secrets
        for name in dict.fromkeys(secrets):
            data = self._archive.read(name)
            if data is not None:
                if not is_json(data):
                    raise self._archive.damaged(f"{name} is not JSON.")
                yield name, data
        for checksum in {record["schema"] for record in tracked if "schema" in record}:
            name = user_schema_name(checksum)
            data = self._archive.read(name)
            # A copy that an editor or git has touched is of no use, and the program writes it again.
            if data and digest(data) == checksum:
                yield name, data

    def _read_artifact(self, name: str) -> bytes:
        data = self._archive.read(name) or self._archive.read(local(name))
        if data is None or not is_artifact(name.rpartition("/")[2], data):
            raise self._archive.damaged(f"{name} is missing or was changed.")
        return data

    def _add_files(self) -> set[str]:
        """Write the artifacts, secrets and schemas that the store lacks. Returns their names."""
        written = set()
        for name, data in self._files():
            if self._storage.stamp(name) is None:
                self._storage.write(name, data)
                written.add(name)
        return written

    def _check_values(self, tags: TagChecker) -> None:
        try:
            for line in self._log.history.lines:
                tags.check_line(self._log.history, line)
        except (CorruptionError, SchemaError) as error:
            raise self._blame_archive(error) from None

    def _add_calls(self) -> None:
        """Add the lines that each copy of the ledger lacks, and the files of their business keys."""
        for name, archived in self._calls.items():
            stored = LogCopy.read(self._call_log, name)
            if stored.error:
                raise stored.error
            calls = stored.by_line()
            if archived.keys() - calls.keys():
                self._storage.write_log(name, archived | calls)
        for record in standing(self._calls[self._ledger].values()).values():
            if "business_key" in record and self._storage.stamp(key_file(record["id"])) is None:
                restore_key(self._call_log, record)

    def _add_checkpoints(self, *, is_newer: bool) -> int:
        """Join the two logs, so that the newer stays the latest. Returns how many checkpoints that makes."""
        thread = self._thread
        current = LogBuilder.of(thread, self._storage.read_log(thread.log.name).lines, thread.log.where)
        kept, other = (self._log, current) if is_newer else (current, self._log)
        merger = LogMerger(kept, other)
        if merger.added or is_newer:
            lines = merger.in_order(thread) if merger.added else kept.lines
            install(thread, lines, same_state=not is_newer, only_secrets=())
        return len(kept.history.in_order) + merger.count

    def _blame_archive(self, error: RepoCheckpointerError) -> CorruptionError:
        """The error for a bad line in the archive. The advice and the path that it came with are for a store."""
        log = self._thread.log
        where, cause = (text.replace(log.where, log.name) for text in (error.where, error.cause))
        return self._archive.damaged(summary(reworded(error, where=where, cause=cause)))


def _is_newer(archived: History, current: History) -> bool:
    """Whether the archive has a later state than the thread, as when several are restored oldest first."""
    theirs, ours = archived.latest(), current.latest()
    if not theirs or not ours:
        return bool(theirs)
    if theirs.id == ours.id:
        return len(theirs.lines) > len(ours.lines)
    if current.find("", theirs.id):
        return False
    if archived.find("", ours.id):
        return True
    their_time, our_time = moment(theirs.record["at"]), moment(ours.record["at"])
    return bool(their_time and our_time and their_time > our_time)
