"""One worker at a time on a thread."""

from __future__ import annotations

import asyncio
import os
import socket
import time
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Self

from .._backends import LOCAL, Lock, Storage
from .._core.errors import LeaseError, UsageError
from .._core.json import BAD_JSON, dumps, loads, now
from .._core.process import in_worker, in_worker_or_undo
from .layout import safe_name, thread_folder

if TYPE_CHECKING:
    from .store import Store

# LangGraph copies the context to its workers, so a save can tell which lease it is made under.
_HELD: ContextVar[Mapping[tuple[str, str], Lease]] = ContextVar("leases", default={})  # noqa: B039
# Looking at a lock takes it for an instant, so even `timeout=0` tries a few times.
_LEAST_WAIT = 0.02


class Lease:
    """Use it with `with` or `async with`. It is freed when its holder dies."""

    def __init__(self, store: Store, thread_id: str, timeout: float | None) -> None:
        if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
            raise UsageError(f"A lease's timeout is a number of seconds, or None to wait for ever, not {timeout!r}.")
        self._store, self._thread_id, self._timeout = store, thread_id, timeout
        self._key = (store.storage.location, thread_id)
        self._lock: Lock | None = None

    def __enter__(self) -> Self:
        for pause in self._pauses():
            if lock := self._try():
                return self._hold(lock)
            time.sleep(pause)
        raise self._busy()

    async def __aenter__(self) -> Self:
        for pause in self._pauses():
            if lock := await in_worker_or_undo(self._try, lambda lock: lock and lock.release()):
                return self._hold(lock)
            await asyncio.sleep(pause)
        raise await in_worker(self._busy)

    def __exit__(self, *_: object) -> None:
        self._let_go().release()

    async def __aexit__(self, *_: object) -> None:
        await asyncio.shield(in_worker(self._let_go().release))

    def _pauses(self) -> Iterator[float]:
        outer = _HELD.get().get(self._key)
        if outer and outer._lock:
            raise UsageError(f"This worker already holds the lease on {self._thread_id!r}. Take it once.")
        start, pause = time.monotonic(), 0.002
        while self._timeout is None or time.monotonic() - start < max(self._timeout, _LEAST_WAIT) or pause < 0.01:
            yield pause
            pause = min(pause * 2, 0.05)

    def _try(self) -> Lock | None:
        storage = self._store.storage
        self._store.prepare()
        if not (lock := storage.try_lock(_lock_name(self._thread_id))):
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
        self._lock = lock
        _HELD.set({**_HELD.get(), self._key: self})
        return self

    def _let_go(self) -> Lock:
        lock, self._lock = self._lock, None
        assert lock
        _HELD.set({key: lease for key, lease in _HELD.get().items() if lease is not self})
        return lock

    def _busy(self) -> LeaseError:
        holder = lease_holder(self._store.storage, self._thread_id) or "another worker"
        return LeaseError(
            f"The thread {self._thread_id!r} is leased by {holder}, and was not freed in {self._timeout:g} s. "
            "Wait for that worker, pass a longer timeout, or end it: its lease ends with it."
        )


def lease_holder(storage: Storage, thread_id: str) -> str | None:
    """Who holds a thread's lease, in words."""
    if not storage.is_locked(_lock_name(thread_id)):
        return None
    try:
        return "process {pid} on {host} since {since}".format(**loads(storage.read(_holder_name(thread_id)) or b""))
    except (KeyError, TypeError, *BAD_JSON):
        return "another worker"  # The holder has not signed yet.


def check_lease(storage: Storage, thread_id: str) -> None:
    """Refuse a write by a worker whose lease is gone: another may have the thread by now."""
    lease = _HELD.get().get((storage.location, thread_id))
    if lease and (lock := lease._lock) and not lock.is_held():
        raise LeaseError(
            f"This worker lost its lease on the thread {thread_id!r}, so it may not write. "
            "Take the lease again, and resume."
        )


def _lock_name(thread_id: str) -> str:
    return f"leases/{safe_name(thread_id)}"


def _holder_name(thread_id: str) -> str:
    return f"{LOCAL}/{thread_folder(thread_id)}/lease.json"
