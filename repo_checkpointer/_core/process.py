"""Threads for the async methods.

They are not the event loop's own: sync tools fill those, and wait there for saves that would queue behind them.
"""

from __future__ import annotations

import asyncio
import contextvars
import getpass
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

_pool: ThreadPoolExecutor


def _start_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(16, "repo-checkpointer")


_start_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_pool)


def submit(work: Callable[[], T]) -> Future[T]:
    return _pool.submit(contextvars.copy_context().run, work)


def in_worker(work: Callable[[], T]) -> asyncio.Future[T]:
    return asyncio.wrap_future(submit(work))


async def in_worker_or_undo(work: Callable[[], T], undo: Callable[[T], object]) -> T:
    """A thread cannot be cancelled. If the caller is, `undo` gives back what the work took."""
    future = submit(work)
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:

        def finish(done: Future[T]) -> None:
            if not done.cancelled() and not done.exception():
                submit(lambda: undo(done.result()))

        future.add_done_callback(finish)
        raise


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"
