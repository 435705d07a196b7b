"""Reading beside a prune, a delete or any other rewrite of a log.

A read takes no lock. So between its look at a log and its look at an artifact or a secret that a line names, a
rewrite may remove that file. A rewrite always replaces the log first. So the file is lost only if the log is still
the one that was read, and otherwise the read starts again.

LangGraph asks for a `DeltaChannel` in a second call. If the checkpoint has gone by then, the answer comes from what the
first call read. Where that is not enough, it is a `ConflictError`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from .._backends import Cursor, Storage
from .._core.errors import RepoCheckpointerError
from .attachments import Outdated
from .log import Log

State = TypeVar("State")
T = TypeVar("T")
U = TypeVar("U")


def reread(attempt: Callable[[], T]) -> T:
    """Try a read until it does not raise `Outdated`. Each new round takes another rewrite, so this ends."""
    while True:
        try:
            return attempt()
        except Outdated:
            continue


def read_steadily(log: Log[State], question: Callable[[State], T], *, whole: bool = False) -> T:
    """As `Log.read`, but the answer comes from one version of the log. The question may be asked more than once."""
    return read_and_finish(log, question, lambda answer: answer, whole=whole)


def read_and_finish(
    log: Log[State], question: Callable[[State], T], finish: Callable[[T], U], *, whole: bool = False
) -> U:
    """As `read_steadily`, and then `finish` the answer outside the log's mutex. That may read secrets too."""
    return reread(lambda: _read_once(log, question, finish, whole))


def ask_steadily(log: Log[State], question: Callable[[State], T]) -> T:
    """As `read_steadily` for a log that was only just read. It looks at the store again only if something is amiss."""
    try:
        with log.mutex:
            return _ask(log, question)
    except Outdated:
        return read_steadily(log, question)


def restart_if_behind(log: Log[Any]) -> None:
    """Inside a question: have it asked again if the log has changed since it was read."""
    read_log = log.store.storage.read_log
    for name, cursor in _cursors(log).items():
        if read_log(name, cursor).cursor != cursor:
            raise Outdated


def was_replaced(storage: Storage, cursors: Mapping[str, Cursor]) -> bool:
    """Whether any of these logs no longer starts with the lines that were read of it."""
    return any(cursor.lines and storage.read_log(name, cursor).first == 1 for name, cursor in cursors.items())


def _read_once(log: Log[State], question: Callable[[State], T], finish: Callable[[T], U], whole: bool) -> U:
    with log.reading(whole=whole):
        answer = _ask(log, question)
        cursors = _cursors(log)
    with log.attachments.watching(lambda: was_replaced(log.store.storage, cursors)):
        return finish(answer)


def _ask(log: Log[State], question: Callable[[State], T]) -> T:
    """Under the log's mutex: the answer, or `Outdated`."""
    storage = log.store.storage
    try:
        # The question may have the log read anew, so its cursors are looked up late.
        with log.attachments.watching(lambda: was_replaced(storage, _cursors(log))):
            return log.ask(question)
    except RepoCheckpointerError:
        # Such as a snapshot that does not go with the log any more.
        if was_replaced(storage, _cursors(log)):
            raise Outdated from None
        raise


def _cursors(log: Log[Any]) -> dict[str, Cursor]:
    """How far each copy of a log has been read. After a failure to read it, there are none."""
    return dict(zip(log.names, log._cursors or (), strict=False))
