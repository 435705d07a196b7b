"""Leases, which let one worker at a time run a thread, and record whether that worker died.

A lease is a lock, which ends with its process, and a note under `.local/`, which does not. So a note that says
"held" beside a lock that is free tells of a death, with no timeout. A worker that has only lost its connection to the
database counts as dead too: it can neither save nor start a call.
"""

from __future__ import annotations

import asyncio
import math
import os
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Literal, NamedTuple, Self, TypeAlias, get_args
from weakref import WeakValueDictionary

from .._backends import LOCAL, Lock, Stamp, Storage
from .._core.errors import LeaseError, UsageError
from .._core.json import BAD_JSON, Record, dumps, loads, now
from .._core.process import free_locks_in, in_worker, in_worker_or_undo, pauses
from .layout import LOG, lease_lock, thread_folder
from .store import Store

# The leases of this context, by store and thread. LangGraph copies the context to its workers, so a save can tell
# which lease it is made under.
_HELD: ContextVar[Mapping[tuple[str, str], Lease]] = ContextVar("leases", default={})  # noqa: B039
# Those of the whole process, since a web framework may take one in another context than it runs the graph in.
_HELD_ANYWHERE: WeakValueDictionary[tuple[str, str], Lease] = WeakValueDictionary()

_FIRST_PAUSE = 0.002
_LONGEST_PAUSE = 0.05
# Looking at a lock takes it for an instant, so even `timeout=0` tries a few times.
_LEAST_TRIES = 3
_LEAST_WAIT = 0.02

Holder: TypeAlias = Literal["alive", "died", "cut_off", "released"]
"""What became of the last worker to hold a lease. One that was `cut_off` left its block by an exception."""
HOLDERS: tuple[Holder, ...] = get_args(Holder)
_AFTERWARDS: dict[str, Holder] = {"held": "died", "cut_off": "cut_off", "released": "released"}
"""By a note's state: what became of its holder, once the lock is free."""

# LangGraph raises this to stop a run for a shutdown, for another worker to go on with.
_HANDING_OVER = "GraphDrained"


class LeaseState(NamedTuple):
    """The last lease on a thread, as far as it is on record."""

    holder: Holder | None = None
    who: str | None = None
    """The holder in words, if it is alive."""
    since: str | None = None
    run: Record | None = None
    """How its last run was started, if it began one."""


class _TakenLock(NamedTuple):
    """A lease's lock, and what its holder needs to give it up."""

    lock: Lock
    note: Record
    note_stamp: Stamp | None
    earlier_note: bytes | None
    log_stamp: Stamp | None
    has_run: bool = False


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

    def __init__(self, store: Store, thread_id: str, timeout: float | None, *, is_for_runs: bool = True) -> None:
        if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
            raise UsageError(
                f"A lease's timeout is a number of seconds, or None to wait for ever, not {timeout!r}.",
                where="timeout",
                fix="Pass None, or a number of 0 or more.",
            )
        self._store = store
        self._thread_id = thread_id
        self._timeout = timeout
        self._is_for_runs = is_for_runs
        """False for a copy into the thread, whose end or death says nothing of a run."""
        self._taken: _TakenLock | None = None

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
            taken = self._try_to_take()
            if taken:
                return self._hold(taken)
            time.sleep(pause)
        raise self._busy()

    async def __aenter__(self) -> Self:
        await self._store.opened()
        self._refuse_nesting()
        for pause in self._pauses():
            taken = await in_worker_or_undo(self._try_to_take, lambda taken: taken and self._give_up(taken, None))
            if taken:
                return self._hold(taken)
            await asyncio.sleep(pause)
        raise await in_worker(self._busy)

    def __exit__(self, kind: type[BaseException] | None = None, *_: object) -> None:
        try:
            self._give_up(self._let_go(), kind)
        except BaseException as error:
            self._drop(error)
            raise

    async def __aexit__(self, kind: type[BaseException] | None = None, *_: object) -> None:
        await asyncio.shield(in_worker(partial(self._give_up, self._let_go(), kind)))

    def _drop(self, error: BaseException) -> None:
        """Hold nothing after an error, which may be a Ctrl-C at any point. A lock that is dropped frees itself."""
        if _HELD.get().get(self._key) is self:
            self._taken = None
        free_locks_in(error)

    def _refuse_nesting(self) -> None:
        outer = _HELD.get().get(self._key)
        if outer and outer._taken:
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

    def _try_to_take(self) -> _TakenLock | None:
        """Take the lease's lock if it is free, and make a durable note of who has it."""
        storage, name = self._store.storage, _note_name(self._thread_id)
        self._store.prepare()
        lock = storage.try_lock(lease_lock(self._thread_id))
        if not lock:
            return None
        try:
            # Under the thread's lock, so that a save by a holder who just lost the lease is over.
            with storage.locked(thread_folder(self._thread_id)):
                earlier = storage.read(name)
                worker = {"host": socket.gethostname(), "pid": os.getpid()}
                note = {"state": "held" if self._is_for_runs else "lent", **worker, "since": now()}
                before = _state_in(earlier, is_locked=False)
                if before.holder == "died":
                    note["run"] = before.run  # Until a run of its own begins.
                return _TakenLock(lock, note, storage.write(name, dumps(note)), earlier, self._log_stamp())
        except BaseException:
            lock.release()
            raise

    def _give_up(self, taken: _TakenLock, raised: type[BaseException] | None) -> None:
        """Note how the block ended, and free the lock. A lease that was lost or is handed over stays "held"."""
        storage, name = self._store.storage, _note_name(self._thread_id)
        try:
            if not taken.lock.is_held() or (raised and raised.__name__ == _HANDING_OVER):
                return
            with storage.locked(thread_folder(self._thread_id)):
                if storage.stamp(name) != taken.note_stamp:
                    return  # The thread was deleted.
                has_saved = self._log_stamp() != taken.log_stamp and not self._leaves_no_mark(taken, raised)
                if has_saved and self._is_for_runs:
                    storage.write(name, dumps(taken.note | {"state": "cut_off" if raised else "released"}))
                # A holder who only looked must not hide an earlier one's death.
                elif taken.earlier_note and not has_saved:
                    storage.write(name, taken.earlier_note)
                else:
                    storage.delete(name)
        finally:
            taken.lock.release()

    def _leaves_no_mark(self, taken: _TakenLock, raised: type[BaseException] | None) -> bool:
        """Whether the earlier note is to stand, though the thread was saved to."""
        return False

    def _note_run(self, facts: Record) -> None:
        storage = self._store.storage
        with storage.locked(thread_folder(self._thread_id)):
            taken = self._taken
            # One that has lost the lease hears so at its first save.
            if taken and taken.lock.is_held():
                note = taken.note | {"run": facts}
                stamp = storage.write(_note_name(self._thread_id), dumps(note))
                self._taken = self._taken and taken._replace(note=note, note_stamp=stamp, has_run=True)

    def _log_stamp(self) -> Stamp | None:
        return self._store.storage.stamp(f"{thread_folder(self._thread_id)}/{LOG}")

    def _hold(self, taken: _TakenLock) -> Self:
        _HELD.set({**_HELD.get(), self._key: self})
        _HELD_ANYWHERE[self._key] = self
        self._taken = taken
        return self

    def _let_go(self) -> _TakenLock:
        """Stop counting the lease as held. The caller gives it up."""
        taken = self._taken
        assert taken
        self._taken = None
        _HELD.set({key: lease for key, lease in _HELD.get().items() if lease is not self})
        return taken

    def _check(self) -> None:
        """Refuse a write under a lease that is gone: another worker may have the thread by now."""
        taken = self._taken
        if taken and not taken.lock.is_held():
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


class Takeover(Lease):
    """The lease under which a run is recovered. It does not wait."""

    def __init__(self, store: Store, thread_id: str) -> None:
        super().__init__(store, thread_id, 0)

    @property
    def earlier(self) -> LeaseState:
        """While it is held: what had become of the lease before it."""
        assert self._taken
        return _state_in(self._taken.earlier_note, is_locked=False)

    def _leaves_no_mark(self, taken: _TakenLock, raised: type[BaseException] | None) -> bool:
        """A run is still dead if its recovery could not start, or was stopped from outside, as by a shutdown."""
        was_dead = _state_in(taken.earlier_note, is_locked=False).holder == "died"
        return bool(was_dead and raised and (not taken.has_run or not issubclass(raised, Exception)))


def lease_holder(storage: Storage, thread_id: str) -> str | None:
    """Who holds a thread's lease, in words, or `None` if nobody does."""
    if not storage.is_locked(lease_lock(thread_id)):
        return None
    return _state_in(storage.read(_note_name(thread_id)), is_locked=True).who


def lease_state(storage: Storage, thread_id: str) -> LeaseState:
    """What became of a thread's last lease. It takes no lock."""
    name = _note_name(thread_id)
    note = storage.read(name)
    while True:
        state = _state_in(note, is_locked=storage.is_locked(lease_lock(thread_id)))
        # Else a lease that was given up just after the note was read would pass for a death.
        before, note = note, storage.read(name) if state.holder == "died" else note
        if note == before:
            return state


def note_run(storage: Storage, thread_id: str, facts: Callable[[], Record]) -> None:
    """Note in its lease how a run starts. For a run with no lease, remove the note of an earlier one."""
    name, lease = _note_name(thread_id), _HELD_ANYWHERE.get((storage.location, thread_id))
    if lease and lease._taken:
        lease._note_run(facts())
    elif storage.stamp(name):
        with storage.locked(thread_folder(thread_id)):
            if not storage.is_locked(lease_lock(thread_id)):
                storage.delete(name)


def _state_in(data: bytes | None, *, is_locked: bool) -> LeaseState:
    try:
        note = loads(data or b"")
        who, since = "process {pid} on {host} since {since}".format(**note), str(note["since"])
    except (KeyError, TypeError, *BAD_JSON):
        # A holder may not have written its note yet.
        return LeaseState("alive", "another worker") if is_locked else LeaseState()
    if is_locked:
        return LeaseState("alive", who, since)
    # Format 1 did not note the end of a lease, so its notes have no state and prove nothing.
    holder = _AFTERWARDS.get(str(note.get("state")))
    run = note.get("run")
    return LeaseState(holder, None, since, run if type(run) is dict else None) if holder else LeaseState()


def held_lease(storage: Storage, thread_id: str) -> Lease | None:
    """The lease on a thread that the running code is under, if any."""
    return _HELD.get().get((storage.location, thread_id))


def check_lease(storage: Storage, thread_id: str) -> None:
    """Refuse a write by a worker whose lease is gone."""
    lease = held_lease(storage, thread_id)
    if lease:
        lease._check()


def _note_name(thread_id: str) -> str:
    """The note of who took a thread's lease last."""
    return f"{LOCAL}/{thread_folder(thread_id)}/lease.json"
