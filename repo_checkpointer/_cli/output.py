"""Printing. Stored text never acts as markup or as terminal escapes."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

import click

from .._json import Json

if TYPE_CHECKING:
    from rich.console import Console

T = TypeVar("T")

# Control characters, those that reorder or break lines, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def safe(text: str, *, lines: bool = False) -> str:
    """With `lines`, line feeds and tabs stay."""
    return _UNSAFE.sub(lambda m: m[0] if lines and m[0] in "\n\t" else ascii(m[0])[1:-1], text)


def echo(text: str, *, err: bool = False) -> None:
    click.echo(safe(text, lines=True), err=err)


def echo_json(value: Json, *, one_line: bool = False) -> None:
    text = json.dumps(value, ensure_ascii=False, indent=None if one_line else 2)
    click.echo(_UNSAFE.sub(lambda m: m[0] if m[0] == "\n" else f"\\u{ord(m[0]):04x}", text))


def console(*, stderr: bool = False) -> Console:
    """Markup is off. Pass stored text through `safe`, and style it with `rich.text.Text`."""
    from rich.console import Console

    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=None if is_terminal else 10_000)


def progress(items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """A bar on a terminal's standard error, and nothing in a pipe."""
    if not sys.stderr.isatty():
        yield from items
        return
    from rich.progress import track

    yield from track(items, label, total=total, console=console(stderr=True), transient=True)
