"""What concerns the whole process: hooks for forks and for the exit, waiting, and the threads of the async methods."""

from __future__ import annotations

import asyncio
import atexit
import contextvars
import getpass
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import TypeVar

T = TypeVar("T")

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


def pauses(first: float, longest: float, factor: float = 2.0) -> Iterator[float]:
    """The seconds to sleep between tries, without end: each is `factor` times the last, up to `longest`."""
    pause = first
    while True:
        yield pause
        pause = min(pause * factor, longest)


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
