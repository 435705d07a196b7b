"""`History`: the session that the SDK's runner is given in a durable run."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import agents

from .._core.process import in_worker, submit
from .._sessions.session import StoredSession

if TYPE_CHECKING:
    from agents import SessionSettings

T = TypeVar("T")


async def saved(write: Callable[[], T]) -> T:
    """Do a write off the event loop. A cancellation is put off until it has ended."""
    future = submit(write)
    try:
        # Not shielded, since that would cost each write two more turns of the loop.
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError as cancellation:
        rest = in_worker(write) if future.cancel() else asyncio.wrap_future(future)
        try:
            await agents.memory.session.await_session_mutation(rest)
        except Exception as failure:
            raise cancellation from failure
        raise


def newest(limit: int | None, settings: SessionSettings | None) -> int | None:
    """How many items a read wants, or `None` for all. As for `SQLiteSession`, a negative number is no limit."""
    wanted = agents.memory.session_settings.resolve_session_limit(limit, settings)
    return None if wanted is None or wanted < 0 else wanted


class History:
    """Shows the conversation as far as this attempt at the run has come.

    A resume adds the items of the earlier attempts again. Those are found in their places, and not stored twice.

    Attributes:
        length: How many items the runner knows of.
        is_fixed: Whether the run has ended before, so that nothing is stored.
    """

    def __init__(self, stored: StoredSession, settings: SessionSettings | None) -> None:
        self.session_id = stored.id
        self.session_settings = settings
        self.length = 0
        self.is_fixed = False
        self._stored = stored

    async def get_items(self, limit: int | None = None) -> list[Any]:
        wanted = newest(limit, self.session_settings)
        start = 0 if wanted is None else max(self.length - wanted, 0)

        def read() -> list[Any]:
            with self._stored.reading():
                return self._stored.decode_items(start)[: self.length - start]

        return await in_worker(read)

    async def add_items(self, items: list[Any]) -> None:
        await saved(lambda: self._put(self.length, items))

    async def pop_item(self) -> Any:
        last = await self.get_items(1)
        await saved(lambda: self._put(self.length - len(last), []))
        return last[0] if last else None

    async def clear_session(self) -> None:
        await saved(lambda: self._put(0, []))

    def _put(self, start: int, items: list[Any]) -> None:
        with self._stored.locked():
            if not self.is_fixed:
                self._stored.put(start, items, is_end=start < self.length)
            self.length = start + len(items)
