"""`StoredSession`: reading and changing one session, each change durable when it returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .._codec import Codec
from .._core.errors import ConflictError
from .._core.json import TAG_KEY, Json, Record, dumps, loads, now
from .._core.secrets import Vault
from .._store.attachments import unused_attachments
from .._store.git import Git
from .._store.layout import local
from .._store.lease import check_lease, held_lease, lease_holder
from .._store.lines import seal
from .._store.log import Log
from .._store.store import Store
from .logs import Conversation, ItemLog, RunLog, run_status
from .remembered import RememberedItemLog


class StoredSession:
    """One session's logs. Making one does no I/O, and its methods are safe for threads and processes.

    Args:
        codec: Gives the codec for the values of the log that has a vault.
        metadata: What the next write is to record of the session, unless that stands there already.
    """

    def __init__(
        self, store: Store, session_id: str, codec: Callable[[Vault], Codec], metadata: Record | None = None
    ) -> None:
        self.store = store
        self.id = session_id
        self.item_log: ItemLog = RememberedItemLog.of_session(store, session_id)
        self.run_log = RunLog.of_session(store, session_id)
        self.codecs: dict[Log[Any], Codec] = {
            log: codec(log.attachments.vault) for log in (self.item_log, self.run_log)
        }
        self._metadata = metadata
        self._fitting_header: Record | None = None

    # Values.

    def encode(self, log: Log[Any], value: Any, *path: str | int) -> Json:
        """A value as one of the two logs stores it. This does no I/O."""
        return self.codecs[log].encode(value, log.where, path)

    def decode(self, log: Log[Any], stored: Json, *path: str | int) -> Any:
        return self.codecs[log].decode(log.attachments.resolve(stored)[0], log.where, path)

    def decode_items(self, start: int, end: int | None = None) -> list[Any]:
        """Inside `reading` or `locked`: new copies of the items from an index on, or up to another."""
        stored = self.item_log.state.items[start:end]
        data = dumps(stored)
        items: list[Any] = loads(data)
        if TAG_KEY in data:
            for index, item in enumerate(stored):
                if TAG_KEY in dumps(item):
                    items[index] = self.decode(self.item_log, item, "items", start + index)
        return items

    # The conversation.

    def items(self, limit: int | None = None) -> list[Any]:
        """All items, or the newest `limit`, oldest first."""
        with self.item_log.reading():
            return self.decode_items(0 if limit is None else max(len(self.item_log.state.items) - limit, 0))

    def add(self, items: Sequence[Any]) -> None:
        stored = self._encode_items(items)
        with self.locked() as conversation:
            self.make_way()
            self._write_items(len(conversation.items), stored)

    def pop(self) -> Any:
        """Remove the newest item and return it, or `None` if there is none."""
        if not self.item_log.read(lambda conversation: conversation.items):
            return None  # And no store is made for that.
        with self.locked() as conversation:
            if not conversation.items:
                return None
            [item] = self.decode_items(len(conversation.items) - 1)
            self.make_way()
            self._write_items(len(conversation.items) - 1, [])
            return item

    def put(self, start: int, items: Sequence[Any], *, is_end: bool = False) -> None:
        """Inside `locked`: have these items stand from an index on, as an earlier attempt at a run may have left them.

        What follows them stays if they were all there, unless they are the run's end.
        """
        if len(self.item_log.state.items) < start:
            cause = "the conversation is shorter than its run left it, as when git has restored only one of the two."
            fix = "Restore the session's whole folder from one commit, or give the run up with abandon()."
            raise ConflictError(cause, where=self.item_log.where, fix=fix)
        present = self.decode_items(start, start + len(items))
        pairs = enumerate(zip(present, items, strict=False))
        same = next((index for index, (old, new) in pairs if old != new), min(len(present), len(items)))
        if same < len(items) or (is_end and start + same < len(self.item_log.state.items)):
            self._write_items(start + same, self._encode_items(items[same:]))

    def clear(self) -> None:
        """Remove the items, the run, and what only they refer to. The session keeps its metadata and its ledger."""
        storage, log = self.store.storage, self.item_log
        if not self.store.check() or storage.stamp(log.name) is None:
            return
        with log.locked():
            holder = lease_holder(storage, self.id)
            if holder:
                cause = f"The session {self.id!r} is being run by {holder}, so it was not cleared."
                raise ConflictError(cause, where=f"session {self.id!r}", fix="Clear it once that run has ended.")
            self.drop_run()
            kept = [header.copy() for header in log.state.headers]  # `erase` goes by each of its owners.
            for header in kept:
                del header["sum"]
            log.replace([seal(header, log.schema, log.where) for header in kept])
            self._remove_unused(log, kept)

    def _encode_items(self, items: Sequence[Any]) -> list[Json]:
        return [self.encode(self.item_log, item, "items", index) for index, item in enumerate(items)]

    def _write_items(self, start: int, stored: list[Json]) -> None:
        """Inside `locked`: put items in the place of all from an index on."""
        lines: list[Record] = []
        if start < len(self.item_log.state.items):
            lines.append({"kind": "pop", "keep": start})
        if stored:
            lines.append({"kind": "items", "items": stored, "after": start})
        self.append(self.item_log, *lines)

    # Both logs.

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Have both logs' states up to date."""
        with self.item_log.reading(), self.run_log.reading():
            yield

    @contextmanager
    def locked(self) -> Iterator[Conversation]:
        """As `reading`, with the right to append to both."""
        with self.item_log.locked(), self.run_log.reading():
            check_lease(self.store.storage, self.id)
            yield self.item_log.state

    def append(self, log: Log[Any], *lines: Record) -> None:
        """Inside `locked`: make lines durable with one sync. The session is first named, if it has not been."""
        packed = [log.pack(line | {"at": now()}) for line in lines]
        header = self._new_header()
        if header:
            self.item_log.stage(*self.item_log.pack(header))
            if log is not self.item_log:
                self.item_log.flush()
        for stored, line in packed:
            log.stage(stored, line)
        log.flush()

    def _new_header(self) -> Record | None:
        log = self.item_log
        header = log.state.header
        if header and (self._metadata is None or header is self._fitting_header):
            return None
        if header and "metadata" in header and self.decode(log, header["metadata"], "metadata") == self._metadata:
            self._fitting_header = header
            return None
        metadata = {} if self._metadata is None else {"metadata": self.encode(log, self._metadata, "metadata")}
        return {"kind": "session", "session_id": self.id, **metadata, "at": now()}

    # The run.

    def make_way(self) -> None:
        """Inside `locked`, before the conversation goes on without its latest run: drop that, or refuse."""
        journal = self.run_log.state
        status = run_status(self.item_log.state, journal)
        if status in ("done", "failed"):
            if journal.start:
                self.drop_run()
            return
        go_on = "go on with it by `await session.run(agent)`, or give it up by `await session.abandon()`."
        storage = self.store.storage
        holder = None if held_lease(storage, self.id) else lease_holder(storage, self.id)
        if holder:
            state, fix = f"is being run by {holder}", "Wait until that run has ended."
        elif status == "waiting":
            state, fix = "has a run that waits for approval", f"Decide on `await session.approvals()` and {go_on}"
        else:
            state, fix = "has a run that has not ended", f"First {go_on}"
        cause = f"The session {self.id!r} {state}, so nothing was changed."
        raise ConflictError(cause, where=f"session {self.id!r}", fix=fix)

    def drop_run(self) -> None:
        """Under the thread's lock: remove the journal. It is not read, so it may be damaged."""
        log, storage = self.run_log, self.store.storage
        with log.mutex:
            log.forget()
            storage.delete(log.attachments.folder)
            self._remove_unused(log, [])
            log.refresh()

    def _remove_unused(self, log: Log[Any], records: list[Record]) -> None:
        """Remove a log's other artifacts, the secrets that no other branch needs, and any copies set aside."""
        storage, folder = self.store.storage, log.attachments.folder
        unused = unused_attachments(storage, Git(storage), folder, records, pruning=True)
        for name in (*unused, *self.store.copies_of(log.name)):
            storage.delete(name)
        storage.delete(local(f"removed/{folder}"))
