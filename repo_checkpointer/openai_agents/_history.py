"""The sessions that the SDK's runner is given in a durable run, which a resume must not fill twice."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import agents

from .._core.process import in_worker, submit
from .._sessions.session import StoredSession
from ._places import RunPlace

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


class RunHistory:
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
                return self._stored.decode_items(start, self.length)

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


class InnerHistory:
    """As `RunHistory`, for a session of any kind that an inner run has, as with `agent.as_tool(session=...)`.

    The journal counts the items that the run has given it, and all else goes to the session.
    """

    def __init__(self, session: Any, conversation: RunPlace) -> None:
        self._session = session
        self._conversation = conversation
        self._given = 0
        kept = conversation.run.values_below(conversation.path, "output")
        self._kept: int = max((count for path, count in kept.items() if "/kept-" in path), default=0)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The runner treats some classes of session in their own way."""
        return type(self._session)

    async def get_items(self, limit: int | None = None, *, wrapper: Any = None) -> list[Any]:
        ahead = self._kept - self._given
        if ahead <= 0:
            return list(await self._call("get_items", wrapper, limit))
        wanted = newest(limit, getattr(self._session, "session_settings", None))
        return list(await self._call("get_items", wrapper, None if wanted is None else wanted + ahead))[:-ahead]

    async def add_items(self, items: list[Any], *, wrapper: Any = None) -> None:
        new = items[max(self._kept - self._given, 0) :]
        if new:
            await self._call("add_items", wrapper, new)
            self._kept = self._given + len(items)
            run = self._conversation.run
            await run.keep_output(RunPlace(run, self._conversation.below(f"kept-{self._kept}")), self._kept)
        self._given += len(items)

    async def pop_item(self, *, wrapper: Any = None) -> Any:
        return await self._call("pop_item", wrapper)

    async def clear_session(self, *, wrapper: Any = None) -> None:
        await self._call("clear_session", wrapper)

    def _call(self, method: str, wrapper: Any, *args: Any) -> Any:
        wrapper = agents.memory.session._get_session_wrapper(self._session, wrapper)
        return getattr(self._session, method)(*args, **({"wrapper": wrapper} if wrapper else {}))
