"""Erasing calls from `keys/`, which outlives threads. Of each there stays one line, so that it does not run again."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import product

from .._core.json import BAD_JSON, Record, loads, now
from .._ledger.call_log import CallLog
from .._ledger.call_store import KEY_ID
from .._store.layout import ARTIFACTS, KEYS, SECRETS, local
from .._store.store import Store
from .log_check import LogCopy, RecordsByLine

_THREAD_ID = re.compile(rb'"thread_id": ?("(?:[^"\\\n]|\\.)*")')
_ATTACHMENT_ID = re.compile(rb'"([0-9a-f]{32}(?=\.)|[0-9a-f]{20}(?="))')
_OWN_LOG = re.compile(rf"({KEY_ID})\.jsonl(?:\.[0-9a-f]+(?:\.torn)?)?")
_LIVE = (KEYS, local(KEYS))
_SET_ASIDE = (local(f"removed/{KEYS}"), local(f"removed/local/{KEYS}"))
_ATTACHED = [f"{place}/{kind}" for place, kind in product((*_LIVE, *_SET_ASIDE), (ARTIFACTS, SECRETS))]
KEY_FOLDERS = (*_LIVE, *_SET_ASIDE, *_ATTACHED)
_NO_HASH = "0" * 16


def threads_named_in(data: bytes) -> set[str]:
    """The thread ids in a log's bytes, which may be damaged. One may also be a part of a user's value."""
    found = set()
    for text in set(_THREAD_ID.findall(data)):
        with suppress(*BAD_JSON):
            found.add(loads(text))
    return found


class KeyFiles:
    """One look through the bytes of all the files of business keys, which is many times quicker than reading them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._storage = store.storage
        self.by_thread: dict[str, set[str]] = defaultdict(set)
        """The ids of the keys whose files name a thread."""
        self.unknown: dict[str, set[str]] = {}
        """The threads that are named in each log that is no key's, such as a sync tool's conflicted copy."""
        self._copies: dict[str, list[str]] = defaultdict(list)
        erased, with_values = set(), set()
        for name, data in self._logs((*_LIVE, *_SET_ASIDE)):
            own = _OWN_LOG.fullmatch(name.rpartition("/")[2])
            threads = threads_named_in(data)
            if not own:
                self.unknown[name] = threads
                continue
            if not name.endswith(".jsonl"):
                self._copies[own[1]].append(name)
            if b'"erased_at":' in data:
                erased.add(own[1])
            for thread_id in threads:
                self.by_thread[thread_id].add(own[1])
                with_values.add(own[1])
        self.revived = erased & with_values
        """The erased keys that may have values again: git has brought them back, or an erasure was cut short."""

    def standing(self, call_id: str) -> Record | None:
        """The line that counts for a key."""
        log = CallLog.of_key(self._store, call_id)
        return log.read(lambda index: index.get(call_id))

    def erase(self, call_id: str, thread_id: str | None, listed: Record | None = None) -> bool:
        """Take a thread's lines out of a key's files. Returns whether that changed them.

        Args:
            thread_id: With `None`, only what is left of an earlier erasure goes.
            listed: The thread's own copy of the call, for a key whose files are lost.
        """
        log = CallLog.of_key(self._store, call_id)
        with log.locked():
            last = log.state.get(call_id) or listed
            is_own = last is not None and thread_id is not None and last.get("thread_id") == thread_id
            # They may be damaged, so nothing tells whose lines they hold.
            for name in self._copies.pop(call_id, ()):
                self._storage.delete(name)
            if last is None:
                for name in log.names:
                    self._storage.delete(name)  # It holds a torn line at most.
                return False
            if is_own or "erased_at" in last:
                _, line = log.pack(_bare(last))
                return self._rewrite(log, [[line], [line]])
            # Another thread has taken the key since. Its line must be in both copies before any other leaves them.
            if not any(_is_of(record, thread_id) for name in log.names for record in _lines(log, name).values()):
                return False
            log.heal(log.get(call_id) or {})
            copies = [_lines(log, name) for name in log.names]
            return self._rewrite(log, [[line for line in copy if not _is_of(copy[line], thread_id)] for copy in copies])

    def remove_orphans(self) -> None:
        """Remove the artifacts, secrets and temp files that no line of a key needs. All keys share those folders."""
        storage = self._storage
        names = [f"{folder}/{child}" for folder in _ATTACHED for child in storage.children(folder)]
        leftovers = [name for folder in KEY_FOLDERS for name in storage.leftovers(folder)]
        stamps = {name: storage.stamp(name) for name in [*self._unused(names), *leftovers]}
        if not stamps:
            return
        # A call writes these before its line, so wait for each one that is being recorded now.
        for number in range(256):
            with storage.locked(CallLog.of_key(self._store, f"{number:02x}").lock_name):
                pass
        for name in self._unused(list(stamps)):
            if storage.has_stamp(name, stamps[name]):
                storage.delete(name)

    def _unused(self, names: list[str]) -> list[str]:
        logs = self._logs(_LIVE) if names else ()
        used = {found.decode() for _, data in logs for found in _ATTACHMENT_ID.findall(data)}
        return [name for name in names if name.rpartition("/")[2].partition(".")[0] not in used]

    def _logs(self, folders: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        for folder in folders:
            for child in self._storage.children(folder):
                if ".jsonl" in child:
                    yield f"{folder}/{child}", self._storage.read(f"{folder}/{child}") or b""

    def _rewrite(self, log: CallLog, copies: list[list[bytes]]) -> bool:
        is_changed = False
        # The twin first, as always.
        for name, lines in reversed([*zip(log.names, copies, strict=True)]):
            if self._storage.read(name) != b"".join(line + b"\n" for line in lines):
                self._storage.write_log(name, lines)
                is_changed = True
        return is_changed


def _lines(log: CallLog, name: str) -> RecordsByLine:
    return LogCopy.read(log, name).by_line()


def _is_of(record: Record, thread_id: str | None) -> bool:
    return thread_id is not None and record.get("thread_id") == thread_id


def _bare(record: Record) -> Record:
    """A call's line with nothing of its user's. By its start, a merge tells that an older line is the same effect."""
    return {
        "kind": "call",
        "id": record["id"],
        "tool": record["tool"],
        "status": "in_doubt" if record["status"] == "started" else record["status"],
        "erased_at": record.get("erased_at") or now(),
        "args": {},
        "business_key": None,
        "started_at": record["started_at"],
        "at": record["at"],
        "attempt": record["attempt"],
        "event": record["event"] + ("erased_at" not in record),
        "keys": [record["id"]],
        "args_hash": _NO_HASH,
    }
