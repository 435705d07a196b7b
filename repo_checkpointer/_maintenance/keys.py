"""The kind for `keys/`: one ledger file for each call that has a business key."""

from __future__ import annotations

from typing import Any

from .._ledger.call_log import CallLog
from .._ledger.call_store import KEY_ID, CallStore
from .._store.git import Git
from .._store.layout import KEYS
from .._store.log import Log
from .._store.store import Store
from .calls import LedgerCheck
from .conflicts import Merged
from .logs import LogKind
from .merge_calls import LedgerMerge


class BusinessKeyKind(LogKind):
    """A folder of logs like any other, but with the ledger's own rules for salvaging and merging."""

    check_class = LedgerCheck

    def __init__(self) -> None:
        super().__init__(KEYS, CallLog, stem=KEY_ID)

    def open_log(self, store: Store, name: str) -> CallLog:
        return CallLog(store, name, None)

    def resolve(self, log: Log[Any], merged: Merged) -> None:
        LedgerMerge(log, Git(log.store.storage), is_merging=False).apply(merged)

    def activity(self, store: Store) -> str | None:
        """Any running call, with a key or without: the two are listed together."""
        for entry in CallStore(store).entries(only_open=True):
            if entry.status == "running":
                return f"a call of {entry.record['tool']} is running"
        return None
