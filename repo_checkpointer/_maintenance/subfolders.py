"""The kind for logs that each have a folder inside a thread's, with artifacts and secrets of their own."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from .._core.errors import CorruptionError, StorageError
from .._store.attachments import ARTIFACT_NAME
from .._store.layout import ARTIFACTS, SECRETS, THREADS, local, thread_folder
from .._store.log import Log
from .._store.store import Store
from .base import Inspection, Kind, Part
from .conflicts import Keep, Merged
from .findings import Finding, leftover
from .log_check import LogCheck
from .logs import FolderCheck, LogKind


class SubfolderKind(Kind):
    """Some logs of each thread. Links and unknown files in their folders are `ThreadKind`'s to report.

    Args:
        logs: Their classes, by their names in a thread's folder. They are written under that thread's lock.
    """

    def __init__(self, logs: Mapping[str, type[Log[Any]]]) -> None:
        self._logs = logs
        own = (rf"{re.escape(file)}|{_folder_of(file)}/{ARTIFACTS}/(?:{ARTIFACT_NAME.pattern})" for file in logs)
        self._own_name = re.compile(rf"{THREADS}/[^./][^/]*/(?:{'|'.join(own)})")

    def owns(self, name: str) -> bool:
        return bool(self._own_name.fullmatch(name))

    def parts(self, inspection: Inspection) -> Iterator[Part]:
        for folder in self._folders(inspection.store):
            thread_id = None
            with suppress(CorruptionError, StorageError):  # The thread's check reports it.
                thread_id = inspection.store.thread_id_in(folder)
            yield self._part(inspection, folder, thread_id)

    def parts_of_thread(self, inspection: Inspection, thread_id: str) -> list[Part]:
        folder = thread_folder(thread_id)
        return [self._part(inspection, folder, thread_id)] if self._is_in(inspection.store, folder) else []

    def merge_logs(self, store: Store, merged: Merged, under: str = "", keep: Keep | None = None) -> None:
        for folder in self._folders(store):
            for kind in self._kinds_in(folder):
                kind.merge_logs(store, merged, under)

    def merge_thread(self, store: Store, merged: Merged, thread_id: str, keep: Keep) -> None:
        """Both histories are kept, and so are the lines of both."""
        for kind in self._kinds_in(thread_folder(thread_id)):
            kind.merge_logs(store, merged)

    def check_sound(self, store: Store) -> None:
        for folder in self._folders(store):
            for kind in self._kinds_in(folder):
                kind.check_sound(store)

    def log_checks(self, inspection: Inspection, folder: str, thread_id: str | None) -> Iterable[LogCheck]:
        """The check of each log in a thread's folder, in their order."""
        store = inspection.store
        return [LogCheck(log(store, f"{folder}/{file}"), inspection) for file, log in self._logs.items()]

    def _kinds_in(self, folder: str) -> Iterator[LogKind]:
        for file, log_class in self._logs.items():
            subfolder, _, name = file.partition("/")
            yield LogKind(f"{folder}/{subfolder}", log_class, name.removesuffix(".jsonl"))

    def _folders(self, store: Store) -> list[str]:
        folders = (f"{THREADS}/{name}" for name in store.folder_names())
        return [folder for folder in folders if self._is_in(store, folder)]

    def _is_in(self, store: Store, folder: str) -> bool:
        with suppress(CorruptionError, StorageError):  # A link or a loose file, which the thread's check reports.
            return any(store.storage.children(f"{folder}/{_folder_of(file)}") for file in self._logs)
        return False

    def _part(self, inspection: Inspection, folder: str, thread_id: str | None) -> Part:
        names = tuple(f"{folder}/{file}" for file in self._logs)
        where = inspection.store.storage.describe(names[0])
        check = partial(self._check, inspection, folder, thread_id)
        return Part(check, (folder,), names, where=where, thread_id=thread_id)

    def _check(self, inspection: Inspection, folder: str, thread_id: str | None) -> Iterator[Finding]:
        storage = inspection.store.storage
        for kind, check in zip(self._kinds_in(folder), self.log_checks(inspection, folder, thread_id), strict=True):
            own = kind.folder
            for place in (own, f"{own}/{ARTIFACTS}", local(f"{own}/{SECRETS}")):
                yield from (leftover(storage, name) for name in storage.leftovers(place))
            folder_check = FolderCheck(kind, inspection)
            yield from folder_check.check_log(check.log, check)
            # A log that is gone may come back from git, and will need its artifacts then.
            if storage.stamp(check.log.name) and not any(map(inspection.survey.has_unknown_log, (folder, own))):
                yield from folder_check.orphans()


def _folder_of(file: str) -> str:
    return file.partition("/")[0]
