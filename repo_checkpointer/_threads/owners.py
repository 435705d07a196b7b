"""Whose a thread is, for `erase`: each value that its metadata has had, as a digest.

Business keys outlive their thread with its user's values in them. So deleting such a thread keeps these digests.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

from .._core.errors import UNREADABLE, StorageError
from .._core.json import BAD_JSON, dumps, loads
from .._core.secrets import HIDDEN
from .._store.layout import LEDGER, local, safe_name
from .metadata import Metadata, ThreadMetadata
from .thread import Thread

DELETED = local("deleted")

Owners: TypeAlias = dict[str, set[str]]
"""By a key of the metadata: the marks of its values."""


def owners_name(thread_id: str) -> str:
    return f"{DELETED}/{safe_name(thread_id)}.owners.json"


def earlier_owners(thread: Thread) -> Owners:
    """What `keep_owners` kept of the deleted threads that had this id."""
    try:
        stored = loads(thread.store.storage.read(owners_name(thread.id)) or b"{}")
        return {key: set(marks) for key, marks in stored.items()}
    except (AttributeError, TypeError, *BAD_JSON):
        return {}


def keep_owners(thread: Thread, read: Callable[[], Metadata] | None = None) -> None:
    """Under the locks, before a deletion. Neither damage nor a full disk may keep that from going ahead.

    `read` gives other metadata than the thread's own, such as its session's.
    """
    storage = thread.store.storage
    with suppress(StorageError, *UNREADABLE):
        if b'"business_key":' not in (storage.read(f"{thread.folder}/{LEDGER}") or b""):
            return
        metadata = read() if read else thread.read(lambda history: ThreadMetadata(thread.log, history), whole=True)
        owners = earlier_owners(thread)
        for key, value in metadata.shown().items():
            if HIDDEN not in str(value):
                owners[key] = owners.get(key, set()) | metadata.marks(key)
        if owners:
            storage.write(owners_name(thread.id), dumps({key: sorted(marks) for key, marks in owners.items()}))
