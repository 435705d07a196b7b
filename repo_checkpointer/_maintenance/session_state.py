"""`SessionState`: where a session stands, for those who list, show or remove it. It needs none of a user's classes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._core.json import Json, Record, tag_of
from .._sessions.logs import ItemLog, RunLog, run_status, waiting
from .._store.layout import thread_folder
from .._store.log import Log
from .._store.store import Store
from .._threads.metadata import OPAQUE, Metadata

if TYPE_CHECKING:
    from .._codec import Serializer

BRANCH_OF = "branch_of"
"""The key of the metadata that says which imported session this one is a branch of."""

_FILES = (ItemLog.file, RunLog.file)
_AS_FOR_THREADS = {"waiting": "interrupted", "unfinished": "pending"}


class SessionState:
    """A session's conversation and latest run. Making one reads both logs, and raises if either is damaged.

    Attributes:
        status: That of its latest run.
        thread_status: The same, in the words that a listing of threads has.
        waiting: The journal's lines for the calls that wait for a decision.
    """

    def __init__(self, store: Store, session_id: str) -> None:
        self.id = session_id
        self.item_log = ItemLog.of_session(store, session_id)
        self.run_log = RunLog.of_session(store, session_id)
        self.conversation = self.item_log.read(lambda conversation: conversation)
        self.journal = self.run_log.read(lambda journal: journal)
        self.status: str = run_status(self.conversation, self.journal)
        self.thread_status = _AS_FOR_THREADS.get(self.status, self.status)
        self.waiting = waiting(self.conversation, self.journal)
        self.updated_at = max(self.conversation.updated_at or "", (self.journal.last or {}).get("at", "")) or None

    @staticmethod
    def log_names(session_id: str) -> list[str]:
        """The full names of its conversation and of its journal."""
        return [f"{thread_folder(session_id)}/{file}" for file in _FILES]

    def metadata(self, serde: Serializer | None = None) -> Metadata:
        """Each value that its metadata has had."""
        stored = (value_in(self.item_log, line, "metadata") for line in self.conversation.headers)
        layers = [{OPAQUE: value} if tag_of(value) == "opaque" else value for value in stored]
        return Metadata(self.item_log, self.id, layers, serde)

    def summary(self, serde: Serializer | None) -> Record:
        """What `summary_of` gives for a thread."""
        metadata = self.metadata(serde)
        summary = {"is_session": True, "metadata": metadata.shown(), "is_metadata_hidden": metadata.is_hidden}
        summary["waiting_since"] = self.waiting and self.waiting[0]["at"]
        # A run notes each way of stopping, but for a kill.
        summary["is_mid_run"] = self.journal.last and self.journal.last["kind"] not in ("approval", "stop", "done")
        return {name: value for name, value in summary.items() if value}


def has_session(store: Store, folder: str) -> bool:
    return any(store.storage.stamp(f"{folder}/{file}") for file in _FILES)


def session_of(store: Store, thread_id: str) -> SessionState | None:
    """The session in a thread's folder, if there is one."""
    return SessionState(store, thread_id) if has_session(store, thread_folder(thread_id)) else None


def value_in(log: Log[Any], line: Record, field: str) -> Json:
    """A field of a line, with its artifacts in place."""
    value = line.get(field)
    return log.attachments.resolve(value)[0] if "artifacts" in line else value
