"""`ModelCallLog`: the requests and replies of a thread's models, for replay.

Each request of a conversation repeats the one before, so it is stored as a change to an earlier line's.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain

from .._core.errors import CorruptionError
from .._core.json import ABSENT, Json, Record
from .._core.schema import builtin_schema
from .._store.attachments import unused_attachments
from .._store.git import Git
from .._store.layout import MODEL_CALLS, REPLAY, local, thread_folder
from .._store.log import Log, Position
from .._store.store import Store
from .changes import CHANGE_ERRORS, MAX_WEIGHT, apply_change


class ModelCallLog(Log[dict[str, Record]]):
    """Folds to the lines by their id, oldest first."""

    schema = builtin_schema("model_call")
    file = f"{REPLAY}/{MODEL_CALLS}"
    time_fields = ("at",)
    value_fields = ("request", "change", "reply", "error")

    def __init__(self, store: Store, name: str) -> None:
        # The thread's own lock, which whatever prunes, archives or deletes a thread holds already.
        super().__init__(store, name, lock=name.rsplit("/", 2)[0])

    @classmethod
    def of_thread(cls, store: Store, thread_id: str) -> ModelCallLog:
        return cls(store, f"{thread_folder(thread_id)}/{cls.file}")

    def start(self) -> dict[str, Record]:
        return {}

    def fold(self, state: dict[str, Record], record: Record, position: Position) -> None:
        if "base" in record and record["base"] not in state:
            cause = f"it builds on the call {record['base']}, which is not before it."
            raise CorruptionError(cause, where=self.attachments.place(position.number), fix=self.repair_advice())
        state.setdefault(record["id"], record)

    def request(self, record: Record, field: Callable[[Record, str], Json], known: dict[str, Json]) -> Json:
        """A line's whole request.

        Args:
            field: Gives a field of a line as it was before it was stored.
            known: By id: the requests that are worked out already. This one is added.
        """
        lines = [record]
        while lines[-1]["id"] not in known and "base" in lines[-1]:
            lines.append(self.state[lines[-1]["base"]])
        first = lines.pop()
        request = known.get(first["id"], ABSENT)
        if request is ABSENT:
            request = field(first, "request")
        for line in reversed(lines):
            change = field(line, "change")
            try:
                request = apply_change(change, request, limit=MAX_WEIGHT)
            except CHANGE_ERRORS as error:
                cause = f"the change of the call {line['id']} does not fit its base ({error!r})."
                raise CorruptionError(cause, where=self.where, fix="Restore the file from git.") from None
        known[record["id"]] = request
        return request

    # For whoever holds the thread's lock.

    def copy_to(self, target: ModelCallLog) -> None:
        """No line names its thread, and a thread's copy has the same tasks."""
        lines = self.sound_lines()
        files = (chain(*log.attachments.files_of(lines.values())) for log in (self, target))
        for old, new in zip(*files, strict=True):
            data = self._storage.read(old)
            if data is not None:
                target._storage.write(new, data)
        target.add_lines(lines)

    def drop(self) -> None:
        """Remove it with its artifacts, and the secrets that no other branch needs."""
        storage, folder = self._storage, self.attachments.folder
        if storage.children(folder) or storage.children(local(folder)):
            storage.delete(folder)
            for name in unused_attachments(storage, Git(storage), folder, [], pruning=True):
                storage.delete(name)
