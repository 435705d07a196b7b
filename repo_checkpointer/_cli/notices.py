"""The library's warnings, as lines of the command's own."""

from __future__ import annotations

import logging
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from .._core.text import count
from .output import echo

_ID = re.compile(r"\b[0-9a-f]{20}\b")


class _Notices(logging.Handler):
    """Warnings that differ only in a secret's id are printed once, and then counted."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.times: Counter[str] = Counter()

    def emit(self, record: logging.LogRecord) -> None:
        self.show(record.getMessage())

    def show(self, message: Warning | str, *_: object, **__: object) -> None:
        self.times[kind := _ID.sub("", str(message))] += 1
        if self.times[kind] == 1:
            echo(f"warning: {message}", err=True)


@contextmanager
def printing_warnings() -> Iterator[None]:
    notices, logger = _Notices(), logging.getLogger("repo_checkpointer")
    logger.addHandler(notices)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = notices.show
            yield
    finally:
        logger.removeHandler(notices)
        if rest := notices.times.total() - len(notices.times):
            echo(f"warning: Left out {count(rest, 'more warning')} of the same kind.", err=True)
