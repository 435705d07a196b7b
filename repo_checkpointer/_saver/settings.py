"""What a saver was given. Its shallow copies share one of these."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol

from .._codec import Classes, Codec, Memo
from .._errors import UsageError
from .._langgraph import allowlist, is_stock_serde
from .._migrations import Migrations
from .._runs import Place, Run
from .._store.shelf import Shelf
from .._store.store import Store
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

    def codec(self, serde: SerializerProtocol, shelf: Shelf, memo: Memo | None = None) -> Codec:
        stock = is_stock_serde(serde)
        classes = Classes(self.types, allowlist(serde) if stock else None, standins=self.standins)
        return Codec(shelf.vault, self.store.scanner, classes, memo, None if stock else serde)

    def place(self, configurable: Mapping[str, Any]) -> Place:
        if (thread_id := configurable.get("thread_id")) is None:
            raise UsageError('The config names no thread. Pass config={"configurable": {"thread_id": "..."}}.')
        return Place(self.store.storage.location, str(thread_id), configurable.get("checkpoint_ns") or "")
