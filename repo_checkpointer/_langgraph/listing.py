"""Listing the checkpoints of all threads, newest first.

Threads that ran side by side take turns in that order. A store keeps only so many threads in memory, so with more
of them each turn would read a whole log again. A thread's next checkpoints are therefore read ahead, and kept as bytes.
"""

from __future__ import annotations

import heapq
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from langgraph.checkpoint.base import CheckpointTuple

from .handle import ThreadHandle
from .load import Query, fetch_checkpoint, matching_keys, read_ahead, unpack

_FEW_THREADS = 64
"""So many stay in the store's memory, and leave room for those that are running."""
_READ_AHEAD_BYTES = 16 << 20
"""For all threads together."""
_READS_PER_FOLDER = 4
"""A long thread gets more: so much that reading it again costs at most this many times what it then gives."""


class _Key(NamedTuple):
    """Ids follow time, so they order the threads among each other. Each thread keeps its own order."""

    checkpoint_id: str
    ns: str
    thread_id: str


def list_all(
    thread_ids: Iterable[str], handle_of: Callable[[str], ThreadHandle], query: Query
) -> Iterator[CheckpointTuple]:
    """The matching checkpoints of these threads. No lock is held between two of them."""
    order = _in_order(thread_ids, handle_of, query)
    due: defaultdict[str, deque[tuple[str, str]]] = defaultdict(deque)
    for key in order:
        due[key.thread_id].append((key.ns, key.checkpoint_id))
    ahead: dict[str, deque[bytes]] = {}
    for key in order:
        handle = handle_of(key.thread_id)
        if len(due) <= _FEW_THREADS:
            found = fetch_checkpoint(handle, key.ns, key.checkpoint_id)
        else:
            packed = ahead.pop(key.thread_id, None) or _read_ahead(handle, due[key.thread_id], len(due))
            due[key.thread_id].popleft()
            found = unpack(handle, packed.popleft(), key.ns, key.checkpoint_id)
            if packed:
                ahead[key.thread_id] = packed
        if found:
            yield found


def _in_order(thread_ids: Iterable[str], handle_of: Callable[[str], ThreadHandle], query: Query) -> list[_Key]:
    """The keys of all that is to be listed. With a limit, it never holds many more than that."""
    limit = query.limit and max(query.limit, 0)
    lists: list[list[_Key]] = []
    added = 0
    for thread_id in thread_ids:
        keys = matching_keys(handle_of(thread_id), query)
        if keys:
            lists.append([_Key(checkpoint_id, ns, thread_id) for ns, checkpoint_id in keys])
        added += len(keys)
        if limit and added > limit:
            lists = [_merged(lists, limit)]
            added = 0
    return _merged(lists, limit)


def _merged(lists: list[list[_Key]], limit: int | None) -> list[_Key]:
    return list(islice(heapq.merge(*lists, reverse=True), limit))


def _read_ahead(handle: ThreadHandle, keys: deque[tuple[str, str]], thread_count: int) -> deque[bytes]:
    stored_bytes = sum(size for _, size in handle.settings.store.storage.walk(handle.thread.folder))
    return read_ahead(handle, keys, max(_READ_AHEAD_BYTES // thread_count, stored_bytes // _READS_PER_FOLDER))
