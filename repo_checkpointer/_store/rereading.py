"""Reading beside a prune, a delete or any other rewrite of a log.

A read takes no lock. So between its look at a log and its look at an artifact or a secret that a line names, a
rewrite may remove that file. A rewrite always replaces the log first. So the file is lost only if the log is still
the one that was read, and otherwise the read starts again.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from .._backends import Cursor
from .._core.errors import RepoCheckpointerError
from .attachments import Outdated
from .log import Log

State = TypeVar("State")
T = TypeVar("T")
U = TypeVar("U")


def read_steadily(log: Log[State], question: Callable[[State], T], *, whole: bool = False) -> T:
    """As `Log.read`, but the answer comes from one version of the log. The question may be asked more than once."""
    return read_and_finish(log, question, lambda answer: answer, whole=whole)


def read_and_finish(
    log: Log[State], question: Callable[[State], T], finish: Callable[[T], U], *, whole: bool = False
) -> U:
    """As `read_steadily`, and then `finish` the answer outside the log's mutex. That may read secrets too."""
    # Each new round takes another rewrite, so this ends.
    while True:
        try:
            return _read_once(log, question, finish, whole)
        except Outdated:
            continue


def restart_if_behind(log: Log[Any]) -> None:
    """Inside a question: have it asked again if the log has changed since it was read."""
    read_log = log.store.storage.read_log
    for name, cursor in zip(log.names, log._cursors or (), strict=False):
        if read_log(name, cursor).cursor != cursor:
            raise Outdated


def _read_once(log: Log[State], question: Callable[[State], T], finish: Callable[[T], U], whole: bool) -> U:
    with log.reading(whole=whole):
        try:
            # The question may have the log read anew, so its cursors are looked up late.
            with log.attachments.watching(lambda: _was_replaced(log, log._cursors)):
                answer = log.ask(question)
        except RepoCheckpointerError:
            # Such as a snapshot that does not go with the log any more.
            if _was_replaced(log, log._cursors):
                raise Outdated from None
            raise
        cursors = list(log._cursors or ())
    with log.attachments.watching(lambda: _was_replaced(log, cursors)):
        return finish(answer)


def _was_replaced(log: Log[Any], cursors: list[Cursor] | None) -> bool:
    """Whether any copy of a log no longer starts with the lines that were read of it."""
    read_log = log.store.storage.read_log
    pairs = zip(log.names, cursors or (), strict=False)
    return any(cursor.lines and read_log(name, cursor).first == 1 for name, cursor in pairs)
