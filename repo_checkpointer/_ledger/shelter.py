"""`run_to_end`: what `on_cancel="finish"` does. It puts off a cancellation until a coroutine has ended.

`asyncio.shield` is not enough. As `asyncio.run` ends it cancels every task: the shielded one too, and those that it
started, as `wait_for`, `gather` and `TaskGroup` do. So each of those tasks gets a `cancel` of its own, which tells
by the context who is asking. The coroutine's own timeouts go through, and all others wait.
"""

from __future__ import annotations

import asyncio
import inspect
import sys
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar, copy_context
from typing import Any

_SHELTERS: ContextVar[tuple[_Shelter, ...]] = ContextVar("shelters", default=())
"""The shelters that this code runs in, outermost first."""


async def run_to_end(
    work: Callable[[], Awaitable[None]],
    undo: Callable[[], Awaitable[None]],
    limit: float,
    holds: Callable[[], bool],
) -> None:
    """Await `work`. If the caller is cancelled, give it `limit` more seconds, and raise `CancelledError` after it.

    The caller waits, so that its `async with` blocks close nothing that the work still needs. If the cancellation
    comes before the work has begun, `undo` runs in its place. One that comes while `holds()` is false goes through.
    """
    loop = asyncio.get_running_loop()
    caller = asyncio.current_task()
    assert caller
    earlier_cancels = caller.cancelling()
    shelter = _Shelter(limit, holds)

    async def begin() -> None:
        await (undo() if caller.cancelling() > earlier_cancels else work())

    context = copy_context()
    context.run(_SHELTERS.set, (*_SHELTERS.get(), shelter))
    factory = _TaskFactory.join(loop)
    cancelled = None
    try:
        task = shelter.task = loop.create_task(begin(), context=context)
        while not task.done():
            try:
                with _anyio_shield() if cancelled else nullcontext():
                    await asyncio.wait([task])
            except asyncio.CancelledError as error:
                cancelled = error
                task.cancel()
    finally:
        factory.leave(loop)
        shelter.open()
    task.result()
    if cancelled:
        raise cancelled


def _anyio_shield() -> AbstractContextManager[object]:
    """A cancel scope of anyio cancels its tasks again at each turn of the loop, which would keep a core busy."""
    anyio = sys.modules.get("anyio")
    return anyio.CancelScope(shield=True) if anyio else nullcontext()


class _Shelter:
    """The tasks of one piece of work, and the cancellations that wait for its end."""

    task: asyncio.Task[None]
    """The task that runs the work itself."""

    def __init__(self, limit: float, holds: Callable[[], bool]) -> None:
        self._limit = limit
        self._holds = holds
        self._is_open = False
        self._put_off: dict[asyncio.Future[Any], None] = {}
        self._deadline: asyncio.TimerHandle | None = None

    def take_in(self, task: asyncio.Future[Any]) -> None:
        """From now on only the work itself can cancel this task."""
        if self._is_open:
            return
        cancel_now = task.cancel

        def cancel(msg: Any = None) -> bool:
            if self._is_open or task.done() or self in _SHELTERS.get() or not self._holds():
                return cancel_now(msg)
            self._put_off[task] = None
            self._deadline = self._deadline or task.get_loop().call_later(self._limit, self._give_up)
            return True

        # On the object, not in a subclass, since the loop's own task factory chooses the class.
        task.cancel = cancel  # type: ignore[method-assign]
        task.add_done_callback(lambda done: delattr(done, "cancel"))

    def open(self) -> None:
        """Let the cancellations through, also those that were put off. A task may outlive the work that began it."""
        self._is_open = True
        if self._deadline:
            self._deadline.cancel()
        while self._put_off:
            task, _ = self._put_off.popitem()
            task.cancel()

    def _give_up(self) -> None:
        self._put_off[self.task] = None
        self.open()


class _TaskFactory:
    """Stands before a loop's task factory while any work is sheltered there, to see which tasks that work starts."""

    def __init__(self, previous: Callable[..., asyncio.Future[Any]] | None) -> None:
        self._previous = previous
        self._users = 0

    @classmethod
    def join(cls, loop: asyncio.AbstractEventLoop) -> _TaskFactory:
        current = loop.get_task_factory()
        factory = current if isinstance(current, cls) else cls(current)
        factory._users += 1
        loop.set_task_factory(factory)
        return factory

    def leave(self, loop: asyncio.AbstractEventLoop) -> None:
        self._users -= 1
        if not self._users and loop.get_task_factory() is self:
            loop.set_task_factory(self._previous)

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        if self._previous:
            task = self._previous(loop, coroutine, **options)
        else:
            task = asyncio.Task(coroutine, loop=loop, **options)
        context = options.get("context")
        shelters = _SHELTERS.get() if context is None else context.get(_SHELTERS, ())
        # It may be taken in already: a factory that the program set meanwhile leads through two of ours.
        if shelters and not inspect.isfunction(task.cancel):
            shelters[-1].take_in(task)
        return task
