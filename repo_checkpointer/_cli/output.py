"""Printing text, JSON, progress and warnings. Stored text never acts as markup or as terminal escapes."""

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
from .._core.text import UNSAFE, count, safe

if TYPE_CHECKING:
    from rich.console import Console

T = TypeVar("T")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")

POLL_SECONDS = 0.2  # Between two looks of `log --follow`.

_SECRET_ID = re.compile(r"\b[0-9a-f]{20}\b")
_PIPE_WIDTH = 10_000  # So wide that rich folds nothing.


def echo(text: str, *, err: bool = False) -> None:
    """Print lines of text, with their control characters escaped."""
    click.echo(safe(text, lines=True), err=err)


def echo_json(value: Json, *, one_line: bool = False) -> None:
    """Print a value as JSON."""
    click.echo(_json_bytes(value, indent=None if one_line else 2))


def echo_json_list(items: Iterable[Json]) -> None:
    """Print what `echo_json` does for a list, with only one item in memory at a time."""
    opening = b"["
    for item in items:
        click.echo(opening + _json_bytes([item], indent=2).removeprefix(b"[").removesuffix(b"\n]"), nl=False)
        opening = b","
    click.echo(b"[]" if opening == b"[" else b"\n]")


def _json_bytes(value: Json, indent: int | None) -> bytes:
    """JSON is UTF-8 whatever the locale. Characters that a terminal would act on get JSON's own escapes."""
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    return UNSAFE.sub(lambda match: "\n" if match[0] == "\n" else f"\\u{ord(match[0]):04x}", text).encode()


def console(*, stderr: bool = False) -> Console:
    """A rich console with markup off. Pass stored text through `safe`, and style it with `rich.text.Text`."""
    from rich.console import Console

    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if is_terminal else _PIPE_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, force_jupyter=False, width=width)


def progress(items: Iterable[T], label: str) -> Iterator[T]:
    """Go through `items` with a bar on a terminal's standard error. A pipe gets nothing."""
    if not sys.stderr.isatty():
        yield from items
        return
    from rich.progress import track

    yield from track(items, label, console=console(stderr=True), transient=True)


def spinner(label: str) -> AbstractContextManager[object]:
    """Like `progress`, for work that cannot be counted."""
    return console(stderr=True).status(label) if sys.stderr.isatty() else nullcontext()


def fail_on_faults(faults: Iterable[str | None]) -> None:
    """End a command that has carried on past damage: print each fault, and exit with 1 if there is any."""
    found = [fault for fault in faults if fault]
    for fault in found:
        echo(f"Error: {fault}", err=True)
    if found:
        raise click.exceptions.Exit(1)


class _WarningPrinter(logging.Handler):
    """Prints warnings. Those that differ only in a secret's id are printed once, and then counted."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.times: Counter[str] = Counter()

    def emit(self, record: logging.LogRecord) -> None:
        self.show(record.getMessage())

    def show(self, message: Warning | str, *_: object, **__: object) -> None:
        """Takes the arguments of `warnings.showwarning`."""
        kind = _SECRET_ID.sub("", str(message))
        self.times[kind] += 1
        if self.times[kind] == 1:
            echo(f"warning: {message}", err=True)


@contextmanager
def printing_warnings() -> Iterator[None]:
    """Print what the package logs and what Python warns of on standard error."""
    printer = _WarningPrinter()
    logger = logging.getLogger("repo_checkpointer")
    logger.addHandler(printer)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = printer.show
            yield
    finally:
        logger.removeHandler(printer)
        left_out = printer.times.total() - len(printer.times)
        if left_out:
            echo(f"warning: Left out {count(left_out, 'more warning')} of the same kind.", err=True)
