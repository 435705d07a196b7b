"""A store: its threads, and keeping their snapshots from lagging."""

from __future__ import annotations

import atexit
import logging
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakSet, WeakValueDictionary

from .._backends import Storage, open_storage
from .._core.errors import CorruptionError, RepoCheckpointerError
from .._core.json import BAD_JSON, digest, loads, parse_edited, pretty
from .._core.schema import Schema
from .._core.secrets import Scanner
from .._threads.thread import SNAPSHOT_EVERY, Thread
from .attachments import Attachments
from .layout import LEDGER, LOG, STORE_FILE, THREADS, check_store, local, make_store, thread_folder, user_schema_name

if TYPE_CHECKING:
    from .._codec import Codec

_THREADS_IN_MEMORY = 128
_logger = logging.getLogger("repo_checkpointer")

_OPEN: WeakSet[Store] = WeakSet()
# Held strongly, so that a saver that was dropped still has its snapshots written at exit.
_BEHIND: set[Store] = set()


class Store:
    """Making one does no I/O. It keeps a bounded number of threads in memory."""

    def __init__(self, location: str | os.PathLike[str] | Storage, scanner: Scanner | None = None) -> None:
        self.storage = open_storage(location)
        self.scanner = scanner or Scanner()
        self._prepared = False
        self._mutex = threading.Lock()
        self._threads: WeakValueDictionary[str, Thread] = WeakValueDictionary()
        self._recent: OrderedDict[str, Thread] = OrderedDict()
        self._lagging: dict[str, float] = {}
        self._kept_schemas: set[str] = set()
        self.on_close: list[Callable[[], None]] = []
        _OPEN.add(self)

    def check(self) -> bool:
        """Whether the store exists. A foreign folder or a newer format is an error."""
        return check_store(self.storage)

    def prepare(self, *, again: bool = False) -> None:
        """Make the store if need be. `again` looks once more, since a checkout can take it away."""
        if not self._prepared or (again and self.storage.stamp(STORE_FILE) is None):
            make_store(self.storage)
            self._kept_schemas.clear()
            self._prepared = True

    def thread(self, thread_id: str) -> Thread:
        with self._mutex:
            thread = self._threads.get(thread_id)
            if thread is None:
                thread = self._threads[thread_id] = Thread(self, thread_id)
            self._recent[thread_id] = thread
            self._recent.move_to_end(thread_id)
            if len(self._recent) > _THREADS_IN_MEMORY:
                self._recent.popitem(last=False)
        return thread

    def thread_ids(self) -> Iterator[str]:
        """Threads with a log or a ledger, in the order of their folders."""
        self.check()
        for name in self.storage.children(THREADS):
            if not name.startswith(".") and (thread_id := self.thread_id_in(f"{THREADS}/{name}")) is not None:
                yield thread_id

    def thread_id_in(self, folder: str) -> str | None:
        """The true id of the thread in a folder, or `None` if nothing was saved there."""
        lines = (self.storage.first_line(f"{folder}/{name}") for name in (LOG, LEDGER))
        if (line := next(filter(None, lines), None)) is None:
            return None
        try:
            thread_id = loads(line)["thread_id"]
        except (KeyError, TypeError, *BAD_JSON):
            thread_id = None
        if type(thread_id) is str and thread_folder(thread_id) == folder:
            return thread_id
        # Reading the thread says what is wrong with it.
        if thread_folder(name := folder.rpartition("/")[2]) == folder:
            return name
        raise CorruptionError(
            f"{self.storage.describe(f'{folder}/{LOG}')}, line 1: it does not name this folder's thread. "
            "Restore the file from git, or give the folder its name back."
        )

    def keep_schema(self, schema: Schema) -> str:
        """Store a copy of a user's schema, so that an edit can be checked without the program."""
        data = pretty(schema.document)
        if (checksum := digest(data)) not in self._kept_schemas:
            self.storage.write(user_schema_name(checksum), data)
            self._kept_schemas.add(checksum)
        return checksum

    def user_schema(self, checksum: str | None) -> Schema | None:
        if checksum is None or (data := self.storage.read(name := user_schema_name(checksum))) is None:
            return None
        return Schema(parse_edited(data, self.storage.describe(name)))

    def standin_codec(self, attachments: Attachments) -> Codec:
        """A codec that needs none of the user's classes."""
        from .._codec import Classes, Codec

        return Codec(attachments.vault, self.scanner, Classes(standins=True))

    def set_aside(self, name: str, data: bytes) -> str:
        """Keep a copy of what is about to be removed from a file. Returns where it is."""
        kept = local(f"removed/{name}.{digest(data, 8)}")
        self.storage.write(kept, data)
        return self.storage.describe(kept)

    def lagging(self, thread: Thread) -> None:
        if thread.id not in self._lagging:
            with self._mutex:
                self._lagging[thread.id] = time.monotonic()
                _BEHIND.add(self)

    def caught_up(self, thread: Thread) -> None:
        with self._mutex:
            self._lagging.pop(thread.id, None)
            if not self._lagging:
                _BEHIND.discard(self)

    def catch_up(self) -> None:
        """Write snapshots that stopped short, as at a static breakpoint. Saves do this, for want of a timer."""
        for _ in range(2):
            with self._mutex:
                thread_id, since = next(iter(self._lagging.items()), ("", float("inf")))
                if time.monotonic() - since < 2 * SNAPSHOT_EVERY:
                    return
                del self._lagging[thread_id]
            try:
                self.thread(thread_id).flush(closing=False)
            except RepoCheckpointerError as error:
                # Another thread's trouble must not fail this save. Its own next save raises it.
                _logger.warning("The snapshot of %r is behind its log: %s", thread_id, error)

    def close(self) -> None:
        with self._mutex:
            written = [thread.id for thread in self._recent.values() if thread.written]
            thread_ids = dict.fromkeys([*self._lagging, *written])
        errors = []
        flushes: list[Callable[[], None]] = [partial(self._flush_for_good, thread_id) for thread_id in thread_ids]
        for finish in flushes + self.on_close:
            try:
                finish()
            except RepoCheckpointerError as error:
                errors.append(error)
        self.storage.close()
        for other in errors[1:]:
            errors[0].add_note(str(other))
        if errors:
            raise errors[0]

    def _flush_for_good(self, thread_id: str) -> None:
        thread = self.thread(thread_id)
        thread.written = False
        thread.flush(closing=True)


@atexit.register
def _close_all() -> None:
    for store in list(_OPEN):
        try:
            store.close()
        except RepoCheckpointerError as error:
            _logger.warning("A snapshot in %s is behind its log: %s", store.storage.location, error)


def folder_names(store: Store) -> list[str]:
    return [name for name in store.storage.children(THREADS) if not name.startswith(".")]
