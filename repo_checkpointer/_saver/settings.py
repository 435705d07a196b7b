"""What a saver was given. Its shallow copies share one of these."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from langgraph.checkpoint.serde.base import SerializerProtocol

from .._codec import Classes, Codec, Memo
from .._errors import UsageError
from .._langgraph import allowlist, is_stock_serde
from .._migrations import Migrations
from .._runs import Place, Run
from .._store.shelf import Shelf
from .._store.store import Store
from .._store.thread import Thread
from .state_schema import StateSchema


@dataclass(frozen=True)
class Settings:
    store: Store
    types: tuple[type, ...]
    state_schema: StateSchema | None
    private: frozenset[str]
    migrations: Migrations
    standins: bool = False
    """Decode a user's classes to stand-ins, for copying threads without the program."""
    direct: Run = field(default_factory=Run)
    """Stands for callers that are no graph's run."""
    _codecs: WeakKeyDictionary[Thread, tuple[SerializerProtocol, Codec]] = field(
        default_factory=WeakKeyDictionary, init=False
    )

    def codec(self, serde: SerializerProtocol, shelf: Shelf, memo: Memo | None = None) -> Codec:
        stock = is_stock_serde(serde)
        classes = Classes(self.types, allowlist(serde) if stock else None, standins=self.standins)
        return Codec(shelf.vault, self.store.scanner, classes, memo, None if stock else serde)

    def codec_of(self, thread: Thread, serde: SerializerProtocol) -> Codec:
        """Kept from one save to the next. A saver's copies have other serializers, and a caller may assign one."""
        known = self._codecs.get(thread)
        if known is None or known[0] is not serde:
            known = self._codecs[thread] = (serde, self.codec(serde, thread.log.shelf, thread.memo))
        return known[1]

    def place(self, configurable: Mapping[str, Any]) -> Place:
        if (thread_id := configurable.get("thread_id")) is None:
            raise UsageError('The config names no thread. Pass config={"configurable": {"thread_id": "..."}}.')
        return Place(self.store.storage.location, str(thread_id), configurable.get("checkpoint_ns") or "")
