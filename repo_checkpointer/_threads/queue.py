"""`SaveQueue`: the saves that wait for one thread. Those that arrive together share one lock and one sync.

A sync caller saves the queue itself, unless another gets there first and takes its save along. For async callers one
worker does, so a hundred of them that wait hold no OS thread.
"""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import filterfalse
from operator import attrgetter
from queue import Empty, SimpleQueue
from typing import TypeAlias

from msgspec import Struct

from .._core.process import Settlement, hand_to_loops, submit
from .._store.lease import Lease
from .edits import Edit
from .history import History
from .save import NewRecord, Writer

EditCheck: TypeAlias = Callable[[History, Edit], None]
"""A program's own check of a hand edit, with its classes and its schema. It raises to refuse the edit."""
Conclude: TypeAlias = Callable[[BaseException | None], None]
"""Is given the error of a save that is over, or `None`."""

_LARGEST_BATCH = 64
_WAIT_SECONDS = 0.002
_is_over = attrgetter("is_over")


class Save(Struct, eq=False):
    """A record on its way to the log."""

    record: NewRecord
    writer: Writer
    check_edit: EditCheck | None
    lease: Lease | None
    may_wait: bool
    """Whether to wait a moment for another save, which can take this one along."""
    error: BaseException | None = None
    is_over: bool = False
    wake: Callable[[BaseException | None], Settlement | None] | None = None
    """Is given `error` once the save is over. For an async caller it returns what to hand to the event loop.

    It must not refer to the save, or all that the save holds would wait for the cycle collector.
    """


SaveBatch: TypeAlias = Callable[[Save, list[Save]], None]
"""Is given one save and the oldest in the queue. It makes some of them `is_over`, at the latest on its second call."""


class SaveQueue:
    """It is safe for threads. Its methods take the `SaveBatch`, since keeping that would keep the thread alive."""

    def __init__(self, mutex: threading.RLock) -> None:
        self._mutex = mutex
        self._saves: list[Save] = []
        self._has_worker = False

    def save(self, save: Save, save_batch: SaveBatch) -> bool:
        """Return once a save is over. False if another caller did the work while this one waited."""
        over: list[Save] = []
        try:
            if save.may_wait:
                bell: SimpleQueue[object] = SimpleQueue()
                save.wake = bell.put
            self._saves.append(save)
            if save.may_wait:
                with suppress(Empty):
                    bell.get(timeout=_WAIT_SECONDS)
                    return False
            while not save.is_over:
                self._save_oldest(save, save_batch, over)
        except BaseException:
            # Ctrl-C may have come after the batch, before the other callers in it were told.
            with self._mutex:
                if save in self._saves:
                    self._saves.remove(save)
                self._take_out(over)
            _wake(over)
            raise
        return True

    async def save_async(
        self, save: Save, save_batch: SaveBatch, conclude: Conclude, afterwards: Callable[[], None]
    ) -> None:
        """Have a worker do a save, even if the caller is cancelled. This raises what `conclude` then does.

        That worker calls `afterwards` once the queue is empty.
        """
        loop = asyncio.get_running_loop()
        outcome = loop.create_future()
        save.wake = partial(_concluded, outcome, conclude)
        start = partial(self._start_worker, save_batch, afterwards)
        self._saves.append(save)
        timer = loop.call_later(_WAIT_SECONDS, start) if save.may_wait else None
        if not timer:
            start()
        try:
            await outcome
        finally:
            if timer:
                timer.cancel()
                if not save.is_over:
                    start()

    def _start_worker(self, save_batch: SaveBatch, afterwards: Callable[[], None]) -> None:
        if self._has_worker or not self._saves:
            return
        try:
            self._has_worker = True
            try:
                submit(partial(self._work, save_batch, afterwards))
            except RuntimeError:
                # The pool takes no work once the main thread has ended. Blocking the loop is better than a lost save.
                self._work(save_batch, afterwards)
        except BaseException:
            self._has_worker = False
            raise

    def _work(self, save_batch: SaveBatch, afterwards: Callable[[], None]) -> None:
        try:
            while self._saves or self._has_worker:
                oldest = self._saves[:1]
                # The queue is looked at once more after this turns false, so a save that has just come is not left.
                self._has_worker = bool(oldest)
                if oldest:
                    self._save_oldest(oldest[0], save_batch, [])
        except BaseException:
            self._has_worker = False
            raise
        try:
            afterwards()
        except Exception:
            logging.getLogger("repo_checkpointer").exception("Work that follows a save failed. The save is intact.")

    def _save_oldest(self, own: Save, save_batch: SaveBatch, over: list[Save]) -> None:
        """Do one batch. `over` holds each save from when it leaves the queue until its caller is woken."""
        with self._mutex:
            if not own.is_over:
                save_batch(own, [*filterfalse(_is_over, self._saves[:_LARGEST_BATCH])])
            self._take_out(over)
        _wake(over)

    def _take_out(self, over: list[Save]) -> None:
        """Under the mutex: move the saves that are over from the queue to a list."""
        for save in list(filter(_is_over, self._saves)):
            over.append(save)
            self._saves.remove(save)


def _wake(over: list[Save]) -> None:
    """Empty the list. After Ctrl-C a caller may be woken twice, which does no harm."""
    outcomes = [save.wake(save.error) for save in over if save.wake]
    if any(outcomes):
        hand_to_loops(filter(None, outcomes))
    over.clear()


def _concluded(future: asyncio.Future[None], conclude: Conclude, error: BaseException | None) -> Settlement:
    try:
        conclude(error)
    except KeyboardInterrupt:
        raise  # It is meant for this thread.
    except BaseException as raised:
        return future, raised
    return future, None
