"""What concerns the whole process: forks, Ctrl-C and the exit, waiting, and the threads of the async methods."""

from __future__ import annotations

import asyncio
import atexit
import contextvars
import functools
import getpass
import inspect
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any, Generic, ParamSpec, Self, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

P = ParamSpec("P")
T = TypeVar("T")
Settlement: TypeAlias = tuple[asyncio.Future[None], BaseException | None]
"""A future, and the error that it is to raise, if any."""

_PACKAGE = __name__.partition(".")[0]
_LOCK_HOLDERS = {_PACKAGE, "portalocker", "psycopg", *sys.stdlib_module_names}
"""The packages whose frames can have one of our locks in a variable."""

_exit_jobs = ExitStack()
atexit.register(_exit_jobs.close)


def at_exit(job: Callable[[], None]) -> None:
    """Do a job at a normal exit. Later jobs go first, so a layer ends before the ones that it imports."""
    _exit_jobs.callback(job)


def on_fork(
    *,
    before: Callable[[], None] = lambda: None,
    in_parent: Callable[[], None] = lambda: None,
    in_child: Callable[[], None],
) -> None:
    """Run these around each fork, where the system has forks. A child inherits locks and sockets, but no threads."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


_resets: WeakKeyDictionary[Any, Callable[[Any], object]] = WeakKeyDictionary()


def reset_after_fork(owner: T, reset: Callable[[T], object]) -> None:
    """Have each forked child call `reset(owner)`, since a thread that it lacks may have been halfway through a change.

    This does not keep `owner` alive. An owner has one reset.
    """
    _resets[owner] = reset


def new_mutex() -> threading.RLock:
    """A lock between threads that is free in a forked child. Use no other, and take it only by `with`.

    `with` runs no Python code for it, so Ctrl-C cannot leave it held, as it can a `threading.Condition`.
    """
    mutex = threading.RLock()
    reset_after_fork(mutex, _free_mutex)
    return mutex


def _free_mutex(mutex: Any) -> None:
    # The thread that forked keeps what it holds, since it is still going to release that.
    if mutex.acquire(blocking=False):
        mutex.release()
    else:
        mutex._at_fork_reinit()  # As `logging` and `threading` do for their own.


def _reset_child() -> None:
    for owner, reset in list(_resets.items()):
        reset(owner)


on_fork(in_child=_reset_child)


class cached_property(Generic[T]):
    """As in `functools`, where before Python 3.12 it takes a lock that is slow, and that a fork can leave held."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        self._function = function
        self.__doc__ = function.__doc__

    def __get__(self, instance: Any, _owner: object = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self._function.__name__] = self._function(instance)
        return value


def interruptible(function: Callable[P, T]) -> Callable[P, T]:
    """For a public function that takes locks: Ctrl-C leaves none of them held, wherever it strikes."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            free_locks_in(error)
            raise

    return wrapper


def free_locks_in(error: BaseException) -> None:
    """Free what the frames that an error has left still hold.

    Ctrl-C can strike just before a `try` or at the start of an `__exit__`, so no cleanup is sure to run. But each of
    our locks frees itself when it is dropped, and only the traceback keeps it from that: in a notebook, for good.
    The program's own frames keep their variables.
    """
    for frame, _ in traceback.walk_tb(error.__traceback__):
        is_ours = str(frame.f_globals.get("__name__")).partition(".")[0] in _LOCK_HOLDERS
        # Tasks can share an error, and clearing a coroutine that is still at work would end it.
        may_go_on = isinstance(error, Exception) and frame.f_code.co_flags & inspect.CO_COROUTINE
        if is_ours and not may_go_on:
            with suppress(RuntimeError):  # The frame is still running.
                frame.clear()


def pauses(first: float, longest: float, factor: float = 2.0) -> Iterator[float]:
    """The seconds to sleep between tries, without end: each is `factor` times the last, up to `longest`."""
    pause = first
    while True:
        yield pause
        pause = min(pause * factor, longest)


def working_folder() -> str:
    """The current folder, or `""` if it is gone. This may be asked on an event loop."""
    try:
        # The kernel has it in memory, but `langgraph dev` takes the twin `os.getcwd` for a wait on the disk.
        return os.fsdecode(os.getcwdb())
    except FileNotFoundError:
        return ""


def user_name() -> str:
    """Who runs this process, for the record of an edit or a verdict."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"


# Not the event loop's own pool: sync tools fill that, and wait there for saves that would queue behind them.
_pool: ThreadPoolExecutor


def _start_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(16, "repo-checkpointer")


_start_pool()
on_fork(in_child=_start_pool)


def submit(work: Callable[[], T]) -> Future[T]:
    """Start work on one of our threads, in a copy of the caller's context."""
    return _pool.submit(contextvars.copy_context().run, work)


def in_worker(work: Callable[[], T]) -> asyncio.Future[T]:
    """As `submit`, to be awaited."""
    return asyncio.wrap_future(submit(work))


class Closing:
    """Makes a class with a `close` fit for `with` and `async with`."""

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await in_worker(self.close)


def hand_to_loops(outcomes: Iterable[Settlement]) -> None:
    """Settle futures from another thread, where anyone still waits. Each of their event loops is woken once."""
    by_loop: dict[asyncio.AbstractEventLoop, list[Settlement]] = {}
    for outcome in outcomes:
        by_loop.setdefault(outcome[0].get_loop(), []).append(outcome)
    for loop, own in by_loop.items():
        with suppress(RuntimeError):  # The loop is closed.
            loop.call_soon_threadsafe(_settle, own)


def _settle(outcomes: list[Settlement]) -> None:
    for future, error in outcomes:
        if future.done():
            continue
        if error is None:
            future.set_result(None)
        elif isinstance(error, StopIteration):
            future.set_exception(RuntimeError(repr(error)))  # A future refuses it, and the rest would wait for ever.
        else:
            future.set_exception(error)


async def in_worker_or_undo(work: Callable[[], T], undo: Callable[[T], object]) -> T:
    """Await work that takes something, such as a lock. If the caller is cancelled, `undo` gives that back."""
    future = submit(work)
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        # A thread cannot be cancelled, so the work may still succeed.
        def finish(done: Future[T]) -> None:
            if done.cancelled() or done.exception():
                return
            if running_loop():
                submit(lambda: undo(done.result()))
            else:
                # This is the worker's thread. If the program is ending, the pool would take no more work.
                undo(done.result())

        future.add_done_callback(finish)
        raise


def running_loop() -> asyncio.AbstractEventLoop | None:
    """The event loop that this code runs on, if any."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
