"""Laying text out for a terminal. In a pipe nothing is coloured, wrapped or cut to a width."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from typing import TypeAlias

from rich.cells import cell_len
from rich.text import Text

from .._core.json import Record
from .._core.text import safe
from .._views.changes import describe, sign
from .output import console, echo

Part: TypeAlias = str | tuple[str, str]
"""Text, or text and its style."""

STYLES = {
    "done": "green",
    "pending": "blue",
    "running": "blue",
    "interrupted": "yellow",
    "suspended": "yellow",
    "failed": "red",
    "in_doubt": "bold magenta",
    "damaged": "bold red",
    "+": "green",
    "-": "red",
    "~": "yellow",
}
_GAP = "  "


class Page:
    """Every piece of text passes through `safe` here."""

    def __init__(self) -> None:
        self._console = console()
        self.width = self._console.width if self._console.file.isatty() else None
        self._is_plain = not (self.width or self._console.is_terminal)

    def line(self, *parts: Part, indent: int = 0, cut: bool = False) -> None:
        """One line. Unless it is `cut`, the terminal folds it, so a command can still be copied."""
        if self._is_plain:
            # Many times quicker, which counts at ten thousand lines.
            echo((" " * indent + "".join(_styled(part)[0] for part in parts)).rstrip())
            return
        text = _text((" " * indent, *parts))
        text.rstrip()
        if cut and self.width:
            text.truncate(self.width, overflow="ellipsis")
        self._console.print(text, soft_wrap=True)

    def heading(self, title: str, aside: str = "", *, indent: int = 0) -> None:
        self.line()
        self.line((title, "bold"), (f"{_GAP}{aside}", "dim"), indent=indent)

    def paragraph(self, body: Part, *, label: Sequence[Part] = (), indent: int = 0) -> None:
        """Text of many lines, each of which starts to the right of the label."""
        first = _text((" " * indent, *label))
        if label and self.width and first.cell_len > self.width * 2 / 3:
            self.paragraph((first.plain.strip(), _styled(label[0])[1]), indent=indent)
            first = Text(" " * (indent + 4))
        margin = first.cell_len
        content, style = (body, "") if isinstance(body, str) else body
        text = Text(safe(content.replace("\r\n", "\n"), lines=True).expandtabs(4), style)
        lines = text.wrap(self._console, max(self.width - margin, 20)) if self.width else text.split(allow_blank=True)
        for line in lines:
            whole = Text.assemble(first, line)
            whole.rstrip()
            self._console.print(whole, soft_wrap=True)
            first = Text(" " * margin)

    def table(self, header: Sequence[str], rows: Sequence[Sequence[Part]], *, right: Collection[str] = ()) -> None:
        """Nothing is cut: the last column folds, or goes below its row."""
        cells = [[_styled(cell) for cell in row] for row in ([(name, "dim") for name in header], *rows)]
        # One very long id must not push every other row off the screen.
        widths = [min(max(cell_len(row[i][0]) for row in cells), 48) for i in range(len(header))]
        for row in cells:
            parts: list[Part] = []
            for name, cell, width in zip(header[:-1], row, widths, strict=False):
                fill = " " * (width - cell_len(cell[0]))
                parts += [fill, cell, _GAP] if name in right else [cell, fill, _GAP]
            room = self.width - _text(parts).cell_len if self.width else math.inf
            if not row[-1][0] or cell_len(row[-1][0]) <= room:
                self.line(*parts, row[-1])
            elif self.width and room >= self.width / 3:
                self.paragraph(row[-1], label=parts)
            else:
                self.line(*parts)
                self.paragraph(row[-1], indent=4)

    def changes(self, changes: Iterable[Record], width: int | None, *, indent: int = 0) -> None:
        for change in changes:
            mark = sign(change)
            label: list[Part] = [(f"{mark} {change['path']}", STYLES[mark]), _GAP]
            self.paragraph(describe(change, width), label=label, indent=indent)


def status(name: str) -> Part:
    return name, STYLES.get(name, "")


def padded(text: str, width: int) -> str:
    return (text := safe(text)) + " " * (width - cell_len(text))


def _styled(part: Part) -> tuple[str, str]:
    return (safe(part), "") if isinstance(part, str) else (safe(part[0]), part[1])


def _text(parts: Iterable[Part]) -> Text:
    return Text.assemble(*map(_styled, parts))
