"""`saver.threads`: finding, recovering and checking the threads of a store."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .._core.process import in_worker
from .handle import Settings

if TYPE_CHECKING:
    from .._maintenance.usage import Usage


class Threads:
    """What an operator does with many threads. Get it as `saver.threads`.

    Each `a...` method is the async form of the one without that letter.
    """

    def __init__(self, saver: Mapping[str, Any]) -> None:
        # The saver's attributes and not the saver, which would be a cycle and keep its connections open.
        self._saver = saver
        self._settings: Settings = saver["_settings"]
        self._store = self._settings.store

    # Finding.

    # Recovering and cancelling.

    # Usage.

    def usage(self, thread_id: object, *, prices: Mapping[str, Mapping[str, float]] | None = None) -> Usage:
        """A thread's model `calls`, `tokens` and `cost`, also `by_model`. A thread that does not exist has none.

        Calls that no `saver.budget()` saw are counted by their replies in the thread's log, and `source` says so.

        Example:
            ```python
            usage = saver.threads.usage("order-17")
            print(usage.tokens, usage.cost, usage.by_model["gpt-4o"].calls)
            ```

        Args:
            thread_id: The thread.
            prices: As for `saver.budget`, for the calls that were recorded without a cost.

        Raises:
            CorruptionError, ConflictError: The thread is damaged, or in a git conflict.
            UsageError: A price cannot be used.
        """
        from .._maintenance.usage import read_usage

        return read_usage(self._store, str(thread_id), prices)

    async def ausage(self, thread_id: object, *, prices: Mapping[str, Mapping[str, float]] | None = None) -> Usage:
        return await in_worker(lambda: self.usage(thread_id, prices=prices))

    # Replay.
