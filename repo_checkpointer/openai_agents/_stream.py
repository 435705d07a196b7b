"""`StreamedRun`: a durable run whose events are read as they come."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

import agents

from ._driver import Leg

if TYPE_CHECKING:
    from agents import RunResultStreaming, StreamEvent


class Stopped(Exception):
    """The caller has cancelled a streamed run. It can be resumed."""


class StreamedRun:
    """What `RepoSession.run_streamed` returns. It is used as the SDK's `RunResultStreaming` is, and has its attributes.

    A run that goes past a decided approval takes several of the SDK's streams. Their events come as one.
    """

    def __init__(self, drive: Callable[[Leg], Coroutine[Any, Any, Any]]) -> None:
        self._result: RunResultStreaming | None = None
        self._events: asyncio.Queue[StreamEvent | None] = asyncio.Queue()
        self._may_go_on = asyncio.Event()
        """Clear while a reader has events to take, so that one who cancels on seeing an event is in time."""
        self._is_read = False
        self._cancel_mode: Literal["immediate", "after_turn"] | None = None
        self._task = asyncio.create_task(self._run(drive))
        self._task.add_done_callback(lambda _: self._events.put_nowait(None))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or self._result is None:
            raise AttributeError(f"This run has no {name} yet. Read its stream_events() first.")
        return getattr(self._result, name)

    @property
    def is_complete(self) -> bool:
        """Whether the run has stopped, and that is stored."""
        return self._task.done()

    def cancel(self, mode: Literal["immediate", "after_turn"] = "immediate") -> None:
        """Stop the run, at once or after this turn. Read the stream to its end. A resume goes on from there."""
        self._cancel_mode = mode
        self._may_go_on.set()
        if self._result:
            self._result.cancel(mode)

    async def stream_events(self) -> AsyncIterator[StreamEvent]:
        """The SDK's events. At their end this raises what `RepoSession.run` would."""
        self._is_read = True
        try:
            while not (self._task.done() and self._events.empty()):
                if self._events.empty():
                    self._may_go_on.set()
                event = await self._events.get()
                if event is not None:
                    yield event
        except asyncio.CancelledError:
            self.cancel()
            raise
        finally:
            self._is_read = False
            self._may_go_on.set()
        await self._task

    async def _run(self, drive: Callable[[Leg], Coroutine[Any, Any, Any]]) -> None:
        with suppress(Stopped):
            await drive(self._leg)

    async def _leg(self, *args: Any, **options: Any) -> RunResultStreaming:
        result = self._result = agents.Runner.run_streamed(*args, **options)
        if self._cancel_mode:
            result.cancel(self._cancel_mode)
        async for event in result.stream_events():
            self._events.put_nowait(event)
            if self._is_read and not self._cancel_mode:
                self._may_go_on.clear()
                await self._may_go_on.wait()
        if self._cancel_mode and result.final_output is None and not result.interruptions:
            raise Stopped("The run was cancelled.")
        return result
