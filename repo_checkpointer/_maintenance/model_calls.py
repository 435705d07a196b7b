"""The kind for `threads/<name>/replay/`: a folder of one log, with artifacts and secrets of its own."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from .._core.errors import CorruptionError, StorageError
from .._store.attachments import ARTIFACT_NAME
from .._store.layout import ARTIFACTS, MODEL_CALLS, REPLAY, SECRETS, THREADS, local, thread_folder
from .._store.store import Store
from .._threads.model_calls import ModelCallLog
from .base import Inspection, Kind, Part
from .conflicts import Keep, Merged
from .findings import Finding, leftover
from .logs import FolderCheck, LogKind

_OWN_NAME = re.compile(
    rf"{THREADS}/[^./][^/]*/{REPLAY}/(?:{re.escape(MODEL_CALLS)}|{ARTIFACTS}/(?:{ARTIFACT_NAME.pattern}))"
)


class ModelCallKind(Kind):
    """Links and unknown files in these folders are `ThreadKind`'s to report."""

    def owns(self, name: str) -> bool:
        return bool(_OWN_NAME.fullmatch(name))

    def parts(self, inspection: Inspection) -> Iterator[Part]:
        for folder in _recorded(inspection.store):
            thread_id = None
            with suppress(CorruptionError, StorageError):  # The thread's check reports it.
                thread_id = inspection.store.thread_id_in(folder)
            yield _part(inspection, folder, thread_id)

    def parts_of_thread(self, inspection: Inspection, thread_id: str) -> list[Part]:
        folder = thread_folder(thread_id)
        return [_part(inspection, folder, thread_id)] if _has_recording(inspection.store, folder) else []

    def merge_logs(self, store: Store, merged: Merged, under: str = "", keep: Keep | None = None) -> None:
        for folder in _recorded(store):
            _in(folder).merge_logs(store, merged, under)

    def merge_thread(self, store: Store, merged: Merged, thread_id: str, keep: Keep) -> None:
        """Both histories are kept, and so are the calls of both."""
        folder = thread_folder(thread_id)
        _in(folder).merge_log(_log_in(store, folder), merged)

    def check_sound(self, store: Store) -> None:
        for folder in _recorded(store):
            _in(folder).check_sound(store)


def _in(folder: str) -> LogKind:
    return LogKind(f"{folder}/{REPLAY}", ModelCallLog, MODEL_CALLS.removesuffix(".jsonl"))


def _log_in(store: Store, folder: str) -> ModelCallLog:
    return ModelCallLog(store, f"{folder}/{REPLAY}/{MODEL_CALLS}")


def _recorded(store: Store) -> list[str]:
    folders = (f"{THREADS}/{name}" for name in store.folder_names())
    return [folder for folder in folders if _has_recording(store, folder)]


def _has_recording(store: Store, folder: str) -> bool:
    with suppress(CorruptionError, StorageError):  # A link or a loose file, which the thread's check reports.
        return bool(store.storage.children(f"{folder}/{REPLAY}"))
    return False


def _part(inspection: Inspection, folder: str, thread_id: str | None) -> Part:
    log = _log_in(inspection.store, folder)
    return Part(partial(_check, inspection, folder, thread_id), (log.lock_name,), log.names, where=log.where)


def _check(inspection: Inspection, folder: str, thread_id: str | None) -> list[Finding]:
    log, storage, own = _log_in(inspection.store, folder), inspection.store.storage, f"{folder}/{REPLAY}"

    def check() -> Iterator[Finding]:
        for place in (own, f"{own}/{ARTIFACTS}", local(f"{own}/{SECRETS}")):
            yield from (leftover(storage, name) for name in storage.leftovers(place))
        folder_check = FolderCheck(_in(folder), inspection)
        yield from folder_check.check_log(log)
        if not inspection.survey.has_unknown_log(folder):
            yield from folder_check.orphans()

    # A part of its own, so that the fault which ends a check is marked too.
    return [dataclasses.replace(finding, thread_id=thread_id) for finding in Part(check, where=log.where).findings()]
