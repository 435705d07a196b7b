"""A deep agent's files as text, and how two texts differ."""

from __future__ import annotations

import difflib
import re
from itertools import islice, pairwise, takewhile
from operator import eq

from .._core.json import Json, tag_of
from .._core.text import clip, count, shown, size
from .._threads.channels import FILES

# Matching takes about the number of lines times the number of places that differ.
_MOST_WORK = 4_000_000
_CONTEXT_LINES = 2
_LINE_NUMBER = re.compile(r"(?<=[-+])[0-9]+")


def file_text(stored: Json) -> str | None:
    """The text of a file, or `None` for what is no file. Older releases of deepagents keep a list of lines."""
    data = shown(stored)
    content = data.get("content") if type(data) is dict else None
    if type(content) is list and all(type(line) is str for line in content):
        return "\n".join(content)
    if type(content) is not str:
        return None
    return f"[{size(len(content) * 3 // 4)}, not text]" if data.get("encoding") == "base64" else content


def are_files(stored: Json, channel: str) -> bool:
    """Whether a value or a write is files by their paths. In a write, `None` deletes one."""
    if channel != FILES or type(stored) is not dict or tag_of(stored):
        return False
    return all(data is None or file_text(data) is not None for data in stored.values())


def diff_lines(old: str, new: str) -> list[str]:
    """The hunks of a unified diff. Texts that differ in too many places are given as wholly replaced."""
    # Carriage returns are worth showing only if they are what changed.
    if all(text.count("\n") == text.count("\r\n") for text in (old, new)):
        old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    # So is a last line feed.
    if all(text.endswith("\n") for text in (old, new) if text):
        old, new = old[:-1], new[:-1]
    before, after = (text.split("\n") if text else [] for text in (old, new))
    # Most edits are in one place, and matching is slow.
    start = max(_shared(before, after) - _CONTEXT_LINES, 0)
    before, after = before[start:], after[start:]
    end = max(_shared(before[::-1], after[::-1]) - 2 * _CONTEXT_LINES, 0)
    before, after = before[: len(before) - end], after[: len(after) - end]
    if not (before and after) or len(set(pairwise(before)) - set(pairwise(after))) * len(after) > _MOST_WORK:
        return [f"-{line}" for line in before] + [f"+{line}" for line in after]
    lines = islice(difflib.unified_diff(before, after, n=_CONTEXT_LINES, lineterm=""), 2, None)
    return [_LINE_NUMBER.sub(lambda n: str(int(n[0]) + start), line) if line[0] == "@" else line for line in lines]


def start_of_diff(lines: list[str], most: int, width: int) -> list[str]:
    """The first lines of a diff, cut to a width, and how many more it has."""
    more = [f"… {count(len(lines) - most, 'more line')}"] if len(lines) > most else []
    return [clip(line, width) for line in lines[:most]] + more


def _shared(one: list[str], other: list[str]) -> int:
    """How many lines two texts share at their start."""
    return sum(takewhile(bool, map(eq, one, other)))
