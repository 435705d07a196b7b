"""`Store`: one location that this process has open, shared by every kind of thing that is kept there."""

from __future__ import annotations

import asyncio
import logging
import os
import re
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, Generic, TypeVar
from weakref import WeakSet, WeakValueDictionary, finalize, ref

from .._backends import FileStorage, Location, Stamp, Storage
from .._backends.base import check_may_make
from .._core.errors import CorruptionError, RepoCheckpointerError, SchemaError, command, raise_first, reworded
from .._core.json import BAD_JSON, digest, loads, parse_edited, pretty
from .._core.process import at_exit, new_mutex, on_fork, reset_after_fork, running_loop, submit
from .._core.schema import Schema
from .._core.secrets import Scanner
from .layout import (
    ITEMS,
    LEDGER,
    LOG,
    SESSION,
    STORE_FILE,
    THREADS,
    check_store,
    format_files,
    local,
    make_store,
    thread_folder,
    user_schema_name,
)
from .lines import CONFLICT_MARKERS

T = TypeVar("T")

_LOGS_IN_MEMORY = 128
_logger = logging.getLogger("repo_checkpointer")

_OPEN: WeakSet[Store] = WeakSet()
_PINNED: dict[str, Callable[[], Store]] = {}
"""For each location where a job waits for the exit: what opens it again."""


class Store:
    """A back end, the rules for secrets, and whatever must be finished when the store closes.

    Making one resolves its location. On an event loop it does no I/O at all, and that waits for the first use, before
    which a coroutine awaits `opened`. It is safe for threads, and it is closed at a normal exit.
    """

    def __init__(self, location: str | os.PathLike[str] | Location | Storage, scanner: Scanner | None = None) -> None:
        self._given = location if isinstance(location, Location | Storage) else Location(location)
        self._storage: Storage | None = None
        self._when_open: deque[Callable[[str], object]] = deque()
        self.scanner = scanner or Scanner()
        self.on_close: list[Callable[[], Iterable[Callable[[], None]]]] = []
        """Each gives the jobs that `close` has to do for one kind. A job that fails does not stop the others."""
        self.was_dropped = False
        """Whether an owner from `detach_with` has gone, so that nobody may let go of its connections again."""
        self._prepared_marker: Stamp | None = None
        """The stamp of `store.json` when the store was last made ready for writes."""
        self._sound_marker: bytes | None = None
        self._kept_schemas: set[str] = set()
        self._shared: dict[Callable[[Store], Any], Any] = {}
        self._kinds: list[Callable[[Store], Any]] = []
        """Those of the makers in `_shared` whose objects hold open logs."""
        self._mutex = new_mutex()
        self._making = new_mutex()
        self._opening: Future[Storage] | None = None
        reset_after_fork(self, Store._forget_opening)
        if isinstance(self._given, Storage) or not running_loop():
            self._open()

    def __str__(self) -> str:
        """Its location, or until it is open, as much of that as is known."""
        return self._storage.location if self._storage else str(self._given)

    @property
    def storage(self) -> Storage:
        return self._storage or self._open()

    async def opened(self) -> None:
        """Let `storage` be used on an event loop."""
        if not self._storage:
            await asyncio.shield(asyncio.wrap_future(self._open_soon()))

    def _open_soon(self) -> Future[Storage]:
        """Have a worker open the store. Callers share its future, so coroutines go on in the order they came in."""
        opening = self._opening
        if not opening or (opening.done() and opening.exception()):
            opening = self._opening = submit(self._open)
        return opening

    def when_open(self, job: Callable[[str], object]) -> None:
        """Call a job with the location, now or as soon as a worker has resolved that."""
        self._when_open.append(job)
        if self._storage:
            self._tell_location(self._storage)
        else:
            self._open_soon()

    def _open(self) -> Storage:
        with self._mutex:
            if not self._storage:
                storage = self._given if isinstance(self._given, Storage) else self._given.open()
                self._tell_location(storage)
                _OPEN.add(self)
                self._storage = storage
            self._tell_location(self._storage)  # An event loop adds jobs without waiting for the mutex.
            return self._storage

    def _tell_location(self, storage: Storage) -> None:
        with suppress(IndexError):
            while self._when_open:
                self._when_open.popleft()(storage.location)

    def _forget_opening(self) -> None:
        self._opening = None

    def check(self) -> bool:
        """Whether the store exists. A foreign folder or a newer format is an error."""
        marker = self.storage.read(STORE_FILE)
        # This is asked each time a log is read anew, and the file is nearly always as this release writes it.
        if marker is not None and marker in (self._sound_marker, _own_marker()):
            return True
        exists = check_store(self.storage, marker)
        self._sound_marker = marker
        return exists

    def prepare(self, *, again: bool = False) -> None:
        """Before a write: make the store, or upgrade it. With `again`, also one that a checkout has taken away."""
        storage = self.storage
        is_prepared = self._prepared_marker is not None
        # Only files can be checked out, and a database would pay for the look with a query at each save.
        if is_prepared and not again and not isinstance(storage, FileStorage):
            return
        if is_prepared and storage.has_stamp(STORE_FILE, self._prepared_marker):
            return
        if is_prepared and not again and storage.stamp(STORE_FILE) is None:
            return
        if is_prepared or not isinstance(storage, FileStorage):
            self._make()
            return
        # Else each thread that starts at once would write every file, and ask git. Not so for a database, where the
        # one who has the mutex could be waiting for a connection that another has.
        with self._making:
            if self._prepared_marker is None:
                self._make()

    def _make(self) -> None:
        check_may_make(self.storage.location)
        self.check()
        make_store(self.storage)
        self._kept_schemas.clear()
        self._prepared_marker = self.storage.stamp(STORE_FILE)

    def shared(self, make: Callable[[Store], T]) -> T:
        """The one object that `make` gives for this store. A kind keeps its open logs in such an object."""
        if make not in self._shared:
            with self._mutex:
                if make not in self._shared:
                    self._shared[make] = make(self)
                    if isinstance(self._shared[make], InMemory):
                        self._kinds.append(make)
        found: T = self._shared[make]
        return found

    def command(self, *words: str) -> str:
        """A command line that finds this store, for a message."""
        return command(*words, store=self.storage.location)

    def folder_names(self) -> list[str]:
        """The names of the folders in `threads/`, sorted."""
        return [name for name in self.storage.children(THREADS) if not name.startswith(".")]

    def thread_ids(self, *, with_sessions: bool = False) -> Iterator[str]:
        """The threads that have a log or a ledger, in the order of their folders."""
        self.check()
        for name in self.folder_names():
            thread_id = self.thread_id_in(f"{THREADS}/{name}")
            if thread_id is not None and (with_sessions or not self.is_session(thread_id)):
                yield thread_id

    def is_session(self, thread_id: str) -> bool:
        """Whether an id is that of a conversation of the Agents SDK, and of no graph's thread."""
        folder = thread_folder(thread_id)
        return bool(self.storage.stamp(f"{folder}/{SESSION}/{ITEMS}") and not self.storage.stamp(f"{folder}/{LOG}"))

    def thread_id_in(self, folder: str) -> str | None:
        """The true id of the thread or the session in a folder, or `None` if nothing was saved there."""
        for file, key in ((LOG, "thread_id"), (f"{SESSION}/{ITEMS}", "session_id"), (LEDGER, "thread_id")):  # noqa: B007
            line = self.storage.first_line(f"{folder}/{file}")
            if line:
                break
        else:
            return None
        try:
            if line.startswith(CONFLICT_MARKERS[0]):  # Two branches have each made it.
                lines = self.storage.read_log(f"{folder}/{file}").lines
                line = next((line for line in lines if not line.startswith(CONFLICT_MARKERS)), b"")
            thread_id = loads(line)[key]
        except (KeyError, TypeError, *BAD_JSON):
            thread_id = None
        if type(thread_id) is str and thread_folder(thread_id) == folder:
            return thread_id
        # A plain id is its folder's name. Reading that thread will say what is wrong with the line.
        name = folder.rpartition("/")[2]
        if thread_folder(name) == folder:
            return name
        raise CorruptionError(
            "it does not name this folder's thread.",
            where=f"{self.storage.describe(f'{folder}/{file}')}, line 1",
            fix="Restore the file from git, or give the folder its name back.",
        )

    def keep_schema(self, schema: Schema) -> str:
        """Store a copy of a user's schema, so that an edit can be checked without the program. Returns its sum."""
        data = pretty(schema.document)
        checksum = digest(data)
        if checksum not in self._kept_schemas:
            self.storage.write(user_schema_name(checksum), data)
            self._kept_schemas.add(checksum)
        return checksum

    def user_schema(self, checksum: str | None) -> Schema | None:
        """The schema that `keep_schema` stored under a sum, if it is there."""
        if checksum is None:
            return None
        name = user_schema_name(checksum)
        data = self.storage.read(name)
        if data is None:
            return None
        try:
            return Schema(parse_edited(data, self.storage.describe(name)))
        except SchemaError as error:
            raise reworded(error, fix="Restore the file from git.") from None

    def set_aside(self, name: str, data: bytes) -> str:
        """Keep a copy, out of git, of what is about to be removed from a file. Returns where it is."""
        kept = local(f"removed/{name}.{digest(data, 8)}")
        self.storage.write(kept, data)
        return self.storage.describe(kept)

    def copies_of(self, name: str) -> list[str]:
        """The full names of what `.local/` keeps of a file: copies that were set aside, and a log's torn ends."""
        folder, _, file = name.rpartition("/")
        is_copy = re.compile(rf"{re.escape(file)}\.[0-9a-f]+(\.torn)?").fullmatch
        places = (local(f"{place}{folder}").rstrip("/") for place in ("", "removed/", "removed/local/"))
        return [f"{place}/{child}" for place in places for child in self.storage.children(place) if is_copy(child)]

    def pin(self) -> None:
        """Have the location closed at exit, since a job waits for that. This object may go, with all that it holds."""
        _PINNED[self.storage.location] = partial(_reopen, self._given, self.scanner, self._kinds)

    def unpin(self) -> None:
        _PINNED.pop(self.storage.location, None)

    def detach_with(self, owner: object) -> None:
        """Let go of the connections as soon as `owner` is dropped. The store itself waits for the cycle collector."""
        finalize(owner, _detach, ref(self)).atexit = False

    def close(self) -> None:
        """Do the jobs in `on_close`, and free connections. The store stays usable."""
        if not self._storage:
            return
        errors = []
        for jobs in self.on_close:
            for job in jobs():
                try:
                    job()
                except RepoCheckpointerError as error:
                    errors.append(error)
        self.storage.close()
        raise_first(errors)


class InMemory(Generic[T]):
    """Objects by id, such as open logs: the most recently used, and any other that something still holds.

    So memory is bounded, and yet an id never has two objects, each with its own mutex. It is safe for threads.
    A forked child starts with none, since they may hold what its parent was about to save.
    """

    def __init__(self, make: Callable[[str], T]) -> None:
        self._make = make
        self._mutex = new_mutex()
        self._start_empty()
        reset_after_fork(self, InMemory._start_empty)

    def _start_empty(self) -> None:
        self._alive: WeakValueDictionary[str, T] = WeakValueDictionary()
        # No `LRUCache`: Ctrl-C can leave its several tables out of step.
        self._recent: OrderedDict[str, T] = OrderedDict()

    def get(self, key: str) -> T:
        with self._mutex:
            found = self._recent.get(key)
            if found is None:
                found = self._alive.get(key) or self._make(key)
                self._alive[key] = self._recent[key] = found
            self._recent.move_to_end(key)
            if len(self._recent) > _LOGS_IN_MEMORY:
                self._recent.popitem(last=False)
            return found

    def all(self) -> list[T]:
        with self._mutex:
            return list(self._alive.values())


@cache
def _own_marker() -> bytes:
    return format_files()[STORE_FILE]


def _reopen(location: Location | Storage, scanner: Scanner, kinds: Iterable[Callable[[Store], Any]]) -> Store:
    store = Store(location, scanner)
    for make in kinds:
        store.shared(make)  # It adds its jobs to `on_close`.
    return store


def _detach(store_ref: Callable[[], Store | None]) -> None:
    store = store_ref()
    if store and store._storage:
        store.was_dropped = True
        store._storage.detach()


def _close_all() -> None:
    for store in list(_OPEN):
        with _warning_of_failure(store.storage.location):
            store.close()
    for location, reopen in list(_PINNED.items()):
        with _warning_of_failure(location):
            reopen().close()


@contextmanager
def _warning_of_failure(location: str) -> Iterator[None]:
    try:
        yield
    except RepoCheckpointerError as error:
        _logger.warning("A snapshot in %s is behind its log: %s", location, error)


at_exit(_close_all)
on_fork(in_child=_PINNED.clear)
