"""Laying text out for a terminal. In a pipe nothing is coloured, wrapped or cut to a width."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from typing import TypeAlias, TypeVar

from rich.cells import cell_len
from rich.text import Text

from .._core.json import Json
from .._core.text import age, count, safe
from .._ledger.call_store import SHORT_ID
from .._views.calls import CallView, outcome
from .._views.files import start_of_diff
from .._views.state import ChangeView, describe, sign, text_diff
from .._views.words import call_text
from .output import console, echo

T = TypeVar("T")
Part: TypeAlias = str | tuple[str, str]
"""Text, or text and its style."""

# By the status of a thread or a call, and by the sign of a change.
STYLES = {
    "done": "green",
    "pending": "blue",
    "running": "blue",
    "interrupted": "yellow",
    "suspended": "yellow",
    "waiting": "yellow",
    "unfinished": "blue",
    "failed": "red",
    "cancelled": "dim",
    "in_doubt": "bold magenta",
    "damaged": "bold red",
    "+": "green",
    "-": "red",
    "~": "yellow",
}
_GAP = "  "
_NARROWEST_PARAGRAPH = 20
_WIDEST_COLUMN = 48  # One very long id must not push every other row off the screen.
_HANGING_INDENT = 4
_DIFF_LINES = 40
_WIDEST_ROLE = 12
_ROLE_STYLES = {
    **dict.fromkeys(("human", "user"), "bold cyan"),
    **dict.fromkeys(("ai", "assistant"), "bold green"),
    **dict.fromkeys(("tool", "call", "output"), "bold magenta"),
}
# What is kept without `--full`: of a list, and of a text.
_MOST_ITEMS = 20
_MOST_LINES = 12
_MOST_CHARACTERS = 800
_SMALLEST_CUT = 40  # Less is not worth the line that says so.
INLINE_WIDTH = 120


class Page:
    """Standard output, as lines, paragraphs and tables. Every piece of text passes through `safe` here.

    On a page that is `full`, `last` and `cut` leave nothing out.
    """

    def __init__(self, *, full: bool = False) -> None:
        self._full = full
        self._console = console()
        self.width = self._console.width if self._console.file.isatty() else None
        """The terminal's, and `None` in a pipe."""
        self._is_plain = not (self.width or self._console.is_terminal)

    def line(self, *parts: Part, indent: int = 0, cut: bool = False) -> None:
        """One line. Unless it is `cut`, the terminal folds it, so a command can still be copied."""
        if self._is_plain:
            # Many times quicker than rich, which counts at ten thousand lines.
            echo((" " * indent + "".join(_styled(part)[0] for part in parts)).rstrip())
            return
        text = _text((" " * indent, *parts))
        text.rstrip()
        if cut and self.width:
            text.truncate(self.width, overflow="ellipsis")
        self._console.print(text, soft_wrap=True)

    def heading(self, title: str, aside: str = "", *, indent: int = 0) -> None:
        """An empty line and a title, with a dim remark beside it."""
        self.line()
        self.line((title, "bold"), (f"{_GAP}{aside}", "dim"), indent=indent)

    def paragraph(self, body: Part, *, label: Sequence[Part] = (), indent: int = 0) -> None:
        """Text of many lines, each of which starts to the right of the label."""
        prefix = _text((" " * indent, *label))
        if label and self.width and prefix.cell_len > self.width * 2 / 3:
            # The label leaves too little room, so it goes above the text.
            self.paragraph((prefix.plain.strip(), _styled(label[0])[1]), indent=indent)
            prefix = Text(" " * (indent + _HANGING_INDENT))
        margin = prefix.cell_len
        content, style = (body, "") if isinstance(body, str) else body
        text = Text(safe(content.replace("\r\n", "\n"), lines=True).expandtabs(4), style)
        if self.width:
            lines = text.wrap(self._console, max(self.width - margin, _NARROWEST_PARAGRAPH))
        else:
            lines = text.split(allow_blank=True)
        for line in lines:
            whole = Text.assemble(prefix, line)
            whole.rstrip()
            self._console.print(whole, soft_wrap=True)
            prefix = Text(" " * margin)

    def table(self, header: Sequence[str], rows: Sequence[Sequence[Part]], *, right: Collection[str] = ()) -> None:
        """Aligned columns, with those named in `right` set flush right. Nothing is cut."""
        # Not `rich.table`: a narrow terminal stays readable because the last column can go below its row, and a
        # pipe gets its rows without rich, which is many times quicker.
        titles = [(name, "dim") for name in header]
        cells = [[_styled(cell) for cell in row] for row in (titles, *rows)]
        widths = [min(max(cell_len(row[i][0]) for row in cells), _WIDEST_COLUMN) for i in range(len(header))]
        lines = []
        for row in cells:
            aligned: list[tuple[str, str]] = []
            for name, (text, style), width in zip(header[:-1], row, widths, strict=False):
                fill = " " * (width - cell_len(text))
                aligned.append((fill + text + _GAP if name in right else text + fill + _GAP, style))
            if self._is_plain:
                lines.append("".join(text for text, _ in (*aligned, row[-1])).rstrip())
            else:
                self._row(aligned, row[-1])
        if lines:
            echo("\n".join(lines))

    def _row(self, aligned: Sequence[Part], last: tuple[str, str]) -> None:
        """A table's row. A last cell that does not fit folds in its column or, if that is narrow, goes below."""
        text = last[0]
        room = self.width - _text(aligned).cell_len if self.width else math.inf
        if not text or cell_len(text) <= room:
            self.line(*aligned, last)
        elif self.width and room >= self.width / 3:
            self.paragraph(last, label=aligned)
        else:
            self.line(*aligned)
            self.paragraph(last, indent=_HANGING_INDENT)

    def last(self, items: list[T], noun: str, indent: int) -> list[T]:
        """The items to print. If those are not all, this prints how many are left out."""
        if self._full or len(items) <= _MOST_ITEMS:
            return items
        left_out = count(len(items) - _MOST_ITEMS, f"earlier {noun}")
        self.line((f"… {left_out} (see --full)", "dim"), indent=indent)
        return items[-_MOST_ITEMS:]

    def cut(self, body: str, *, room: int = 1) -> str:
        """The start of a long text, and how much is left out. `room` multiplies the limits."""
        lines = body[: _MOST_CHARACTERS * room].split("\n")
        kept = "\n".join(lines[: _MOST_LINES * room])
        left_out = len(body) - len(kept)
        if self._full or left_out < _SMALLEST_CUT:
            return body
        return f"{kept}\n… {count(left_out, 'more character')} (see --full)"

    def open_calls(self, calls: list[CallView], told: Json = None) -> None:
        """The calls that are running or in doubt. An error is left out if it is the one that is `told` elsewhere."""
        for call in calls:
            title = "Call in doubt" if call["status"] == "in_doubt" else "Call running"
            self.heading(title, f"{call['id'][:SHORT_ID]}, started {age(call['started_at'])} ago")
            self.paragraph((self.cut(call_text(call["tool"], call["args"])), STYLES[call["status"]]), indent=2)
            if outcome(call) not in ("", told):
                self.paragraph(self.cut(outcome(call, lines=True)), indent=2)

    def note(self, text: str, *, indent: int = 0) -> None:
        self.paragraph(text, label=[("Note: ", "bold yellow")], indent=indent)

    def changes(self, changes: Iterable[ChangeView], width: int | None, *, indent: int = 0) -> None:
        """Each change with its sign and its path, and a file's diff. With a `width`, long ones are cut."""
        for change in changes:
            mark = sign(change)
            label: list[Part] = [(f"{mark} {change['path']}", STYLES[mark]), _GAP]
            self.paragraph(describe(change, width), label=label, indent=indent)
            lines = text_diff(change) if "file" in change else []
            for line in start_of_diff(lines, _DIFF_LINES, width) if width else lines:
                self.line((line.expandtabs(4), STYLES.get(line[0], "dim")), indent=indent + _HANGING_INDENT)


def status(name: str) -> Part:
    """A status in its colour."""
    return name, STYLES.get(name, "")


def role(name: str, width: int = _WIDEST_ROLE) -> list[Part]:
    """The label of a message, in its role's colour."""
    return [(padded(name, min(width, _WIDEST_ROLE)), _ROLE_STYLES.get(name, "bold")), _GAP]


def padded(text: str, width: int) -> str:
    """Text that fills `width` cells of a terminal, once it is escaped."""
    text = safe(text)
    return text + " " * (width - cell_len(text))


def _styled(part: Part) -> tuple[str, str]:
    """A part's escaped text, and its style."""
    return (safe(part), "") if isinstance(part, str) else (safe(part[0]), part[1])


def _text(parts: Iterable[Part]) -> Text:
    return Text.assemble(*map(_styled, parts))
