"""Printing. Stored text never acts as markup or as terminal escapes."""

from __future__ import annotations

import json
import logging
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, TypeVar

import click

from .._core.json import Json
from .._core.text import UNSAFE, count
from .._core.text import safe as safe

if TYPE_CHECKING:
    from rich.console import Console

T = TypeVar("T")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")

_ID = re.compile(r"\b[0-9a-f]{20}\b")


def echo(text: str, *, err: bool = False) -> None:
    click.echo(safe(text, lines=True), err=err)


def echo_json(value: Json, *, one_line: bool = False) -> None:
    text = json.dumps(value, ensure_ascii=False, indent=None if one_line else 2)
    # As bytes, because JSON is UTF-8 whatever the locale.
    click.echo(UNSAFE.sub(lambda m: m[0] if m[0] == "\n" else f"\\u{ord(m[0]):04x}", text).encode())


def console(*, stderr: bool = False) -> Console:
    """Markup is off. Pass stored text through `safe`, and style it with `rich.text.Text`."""
    from rich.console import Console

    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if is_terminal else 10_000
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, force_jupyter=False, width=width)


def progress(items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """A bar on a terminal's standard error, and nothing in a pipe."""
    if not sys.stderr.isatty():
        yield from items
        return
    from rich.progress import track

    yield from track(items, label, total=total, console=console(stderr=True), transient=True)


def spinner(label: str) -> AbstractContextManager[object]:
    """Like `progress`, for work that cannot be counted."""
    return console(stderr=True).status(label) if sys.stderr.isatty() else nullcontext()


def fail_on_faults(faults: Iterable[str | None]) -> None:
    """For a command that has carried on past damage."""
    found = [fault for fault in faults if fault]
    for fault in found:
        echo(f"Error: {fault}", err=True)
    if found:
        raise click.exceptions.Exit(1)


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
