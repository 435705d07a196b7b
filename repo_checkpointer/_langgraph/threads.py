"""`saver.threads`: finding, recovering and checking the threads of a store."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .handle import Settings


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

    # Replay.
