"""`RememberedItemLog`: a web server makes a new session object for each request, and need not check each line anew."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

from cachetools import LRUCache

from .._core.process import new_mutex, on_fork
from .._store.log import TRACKED
from .logs import Conversation, ItemLog

_MOST_BYTES = 16 << 20


class _Folded(NamedTuple):
    lines: list[bytes]
    state: Conversation
    size: int


_by_log: LRUCache[str, _Folded] = LRUCache(_MOST_BYTES, getsizeof=lambda folded: folded.size)
_mutex = new_mutex()


def _forget_all() -> None:
    global _by_log
    _by_log = LRUCache(_MOST_BYTES, getsizeof=_by_log.getsizeof)


on_fork(in_child=_forget_all)


class RememberedItemLog(ItemLog):
    """The whole log is still read. What this process folded before is used only if it begins with those very bytes."""

    def fold_lines(
        self, state: Conversation, lines: Sequence[bytes], first: int = 1, where: str | None = None, copy: int = TRACKED
    ) -> None:
        if first != 1:
            return super().fold_lines(state, lines, first, where, copy)
        lines, known = list(lines), 0
        with _mutex:
            folded = _by_log.get(self.where)
        if folded and lines[: len(folded.lines)] == folded.lines:
            known = len(folded.lines)
            _copy_into(state, folded.state)
        super().fold_lines(state, lines[known:], known + 1, where, copy)
        folded = _Folded(lines, _copy_into(Conversation(), state), sum(map(len, lines)))
        if folded.size <= _MOST_BYTES:
            with _mutex:
                _by_log[self.where] = folded


def _copy_into(target: Conversation, source: Conversation) -> Conversation:
    """The items themselves are shared, since nothing changes a stored one."""
    vars(target).update((name, copy(value)) for name, value in vars(source).items())
    return target
