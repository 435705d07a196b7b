"""Leases, which let one worker at a time run a thread."""

from __future__ import annotations

import asyncio
import math
import os
import socket
import time
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Self

from .._backends import LOCAL, Lock, Storage
from .._core.errors import LeaseError, UsageError
from .._core.json import BAD_JSON, dumps, loads, now
from .._core.process import free_locks_in, in_worker, in_worker_or_undo, pauses
from .layout import lease_lock, thread_folder
from .store import Store

# The leases of this context, by store and thread. LangGraph copies the context to its workers, so a save can tell
# which lease it is made under.
_HELD: ContextVar[Mapping[tuple[str, str], Lease]] = ContextVar("leases", default={})  # noqa: B039

_FIRST_PAUSE = 0.002
_LONGEST_PAUSE = 0.05
# Looking at a lock takes it for an instant, so even `timeout=0` tries a few times.
_LEAST_TRIES = 3
_LEAST_WAIT = 0.02


class Lease:
    """The sole right to run a thread, for the length of a `with` or an `async with` block.

    It is freed when its holder dies. `RepoSaver.lease` makes one:

    ```python
    with saver.lease("order-17", timeout=5):
        graph.invoke(Command(resume="yes"), config)
    ```

    Raises:
        LeaseError: Another worker still held the thread after `timeout` seconds.
        UsageError: `timeout` is neither seconds nor `None`, or this worker holds the lease already.
    """

    def __init__(self, store: Store, thread_id: str, timeout: float | None) -> None:
        if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
            raise UsageError(
                f"A lease's timeout is a number of seconds, or None to wait for ever, not {timeout!r}.",
                where="timeout",
                fix="Pass None, or a number of 0 or more.",
            )
        self._store = store
        self._thread_id = thread_id
        self._timeout = timeout
        self._lock: Lock | None = None

    @property
    def _key(self) -> tuple[str, str]:
        return self._store.storage.location, self._thread_id

    def __enter__(self) -> Self:
        self._refuse_nesting()
        try:
            return self._wait_and_hold()
        except BaseException as error:
            self._drop(error)
            raise

    def _wait_and_hold(self) -> Self:
        for pause in self._pauses():
            lock = self._try_to_take()
            if lock:
                return self._hold(lock)
            time.sleep(pause)
        raise self._busy()

    async def __aenter__(self) -> Self:
        await self._store.opened()
        self._refuse_nesting()
        for pause in self._pauses():
            lock = await in_worker_or_undo(self._try_to_take, lambda lock: lock and lock.release())
            if lock:
                return self._hold(lock)
            await asyncio.sleep(pause)
        raise await in_worker(self._busy)

    def __exit__(self, *_: object) -> None:
        try:
            self._let_go().release()
        except BaseException as error:
            self._drop(error)
            raise

    async def __aexit__(self, *_: object) -> None:
        await asyncio.shield(in_worker(self._let_go().release))

    def _drop(self, error: BaseException) -> None:
        """Hold nothing after an error, which may be a Ctrl-C at any point. A lock that is dropped frees itself."""
        if _HELD.get().get(self._key) is self:
            self._lock = None
        free_locks_in(error)

    def _refuse_nesting(self) -> None:
        outer = _HELD.get().get(self._key)
        if outer and outer._lock:
            raise UsageError(
                f"This worker already holds the lease on {self._thread_id!r}.",
                where=repr(self._thread_id),
                fix="Take it once.",
            )

    def _pauses(self) -> Iterator[float]:
        """The pause after each try, until the time is up."""
        patience = math.inf if self._timeout is None else max(self._timeout, _LEAST_WAIT)
        start = time.monotonic()
        for tries, pause in enumerate(pauses(_FIRST_PAUSE, _LONGEST_PAUSE)):
            if tries >= _LEAST_TRIES and time.monotonic() - start >= patience:
                return
            yield pause

    def _try_to_take(self) -> Lock | None:
        """Take the lease's lock if it is free, and note who has it."""
        storage = self._store.storage
        self._store.prepare()
        lock = storage.try_lock(lease_lock(self._thread_id))
        if not lock:
            return None
        try:
            # Under the thread's lock, so that a save by a holder who just lost the lease is over.
            with storage.locked(thread_folder(self._thread_id)):
                holder = {"host": socket.gethostname(), "pid": os.getpid(), "since": now()}
                storage.write(_holder_name(self._thread_id), dumps(holder), sync=False)
        except BaseException:
            lock.release()
            raise
        return lock

    def _hold(self, lock: Lock) -> Self:
        _HELD.set({**_HELD.get(), self._key: self})
        self._lock = lock
        return self

    def _let_go(self) -> Lock:
        """Stop counting the lease as held, and return its lock for the caller to release."""
        lock = self._lock
        assert lock
        self._lock = None
        _HELD.set({key: lease for key, lease in _HELD.get().items() if lease is not self})
        return lock

    def _check(self) -> None:
        """Refuse a write under a lease that is gone: another worker may have the thread by now."""
        lock = self._lock
        if lock and not lock.is_held():
            raise LeaseError(
                f"This worker lost its lease on the thread {self._thread_id!r}, so it may not write.",
                where=f"thread {self._thread_id!r}",
                fix="Take the lease again, and resume.",
            )

    def _busy(self) -> LeaseError:
        holder = lease_holder(self._store.storage, self._thread_id) or "another worker"
        return LeaseError(
            f"The thread {self._thread_id!r} is leased by {holder}, and was not freed in {self._timeout:g} s.",
            where=f"thread {self._thread_id!r}",
            fix="Wait for that worker, pass a longer timeout, or end it: its lease ends with it.",
        )


def lease_holder(storage: Storage, thread_id: str) -> str | None:
    """Who holds a thread's lease, in words, or `None` if nobody does."""
    if not storage.is_locked(lease_lock(thread_id)):
        return None
    try:
        holder = loads(storage.read(_holder_name(thread_id)) or b"")
        return "process {pid} on {host} since {since}".format(**holder)
    except (KeyError, TypeError, *BAD_JSON):
        return "another worker"  # The holder has not written its note yet.


def held_lease(storage: Storage, thread_id: str) -> Lease | None:
    """The lease on a thread that the running code is under, if any."""
    return _HELD.get().get((storage.location, thread_id))


def check_lease(storage: Storage, thread_id: str) -> None:
    """Refuse a write by a worker whose lease is gone."""
    lease = held_lease(storage, thread_id)
    if lease:
        lease._check()


def _holder_name(thread_id: str) -> str:
    """The note of who took a thread's lease last."""
    return f"{LOCAL}/{thread_folder(thread_id)}/lease.json"
