"""The kind for `threads/<name>/usage.jsonl`: a log like any other, but in its thread's folder."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

from .._core.errors import CorruptionError, StorageError
from .._store.layout import THREADS, USAGE, thread_folder
from .._store.store import Store
from .._usage.log import UsageLog
from .base import Inspection, Part
from .conflicts import Keep, Merged
from .log_check import LogCheck
from .logs import LogKind

_OWN_NAME = re.compile(rf"{THREADS}/[^./][^/]*/{re.escape(USAGE)}")


class UsageKind(LogKind):
    """The usage log of each thread. The rest of its folder is `ThreadKind`'s to check."""

    def __init__(self) -> None:
        super().__init__(THREADS, UsageLog)

    def owns(self, name: str) -> bool:
        return bool(_OWN_NAME.fullmatch(name))

    def logs(self, store: Store) -> Iterator[UsageLog]:
        for folder in store.folder_names():
            name = f"{THREADS}/{folder}/{USAGE}"
            is_there = False
            with suppress(CorruptionError, StorageError):  # A link or a loose file, which the thread's check reports.
                is_there = store.storage.stamp(name) is not None
            if is_there:
                yield UsageLog(store, name)

    def unknown_logs(self, store: Store) -> list[str]:
        return []

    def shared_folders(self) -> list[str]:
        return []

    def parts(self, inspection: Inspection) -> Iterator[Part]:
        for log in self.logs(inspection.store):
            thread_id = None
            with suppress(CorruptionError, StorageError):  # The thread's check reports it.
                thread_id = inspection.store.thread_id_in(log.name.rpartition("/")[0])
            yield _part(inspection, log, thread_id)

    def parts_of_thread(self, inspection: Inspection, thread_id: str) -> list[Part]:
        return [_part(inspection, _log_of(inspection.store, thread_id), thread_id)]

    def merge_thread(self, store: Store, merged: Merged, thread_id: str, keep: Keep) -> None:
        """Both sides' calls were paid for, whichever history is kept."""
        self.merge_log(_log_of(store, thread_id), merged)


def _log_of(store: Store, thread_id: str) -> UsageLog:
    return UsageLog(store, f"{thread_folder(thread_id)}/{USAGE}")


def _part(inspection: Inspection, log: UsageLog, thread_id: str | None) -> Part:
    """The lines alone are checked, since the fold accepts any that are sound."""
    return Part(lambda: LogCheck(log, inspection).lines(), (log.lock_name,), log.names, None, log.where, thread_id)
