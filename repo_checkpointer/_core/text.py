"""Values, times and sizes in few words, for the command line, the report and messages."""

from __future__ import annotations

import difflib
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from .errors import UsageError
from .json import Json, Record, tag_of
from .tags import plain

# Control characters, those that reorder or break lines, and lone surrogates.
UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

OPAQUE = "[opaque]"
PRIVATE = "[private]"
PREDATES = "The question predates the edit, so it may quote an old value."

_SECONDS_IN = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def safe(text: str, *, lines: bool = False) -> str:
    """Text with escapes for the characters that could steer a terminal. With `lines`, line feeds and tabs stay."""

    def escape(match: re.Match[str]) -> str:
        character = match[0]
        if lines and character in "\n\t":
            return character
        return ascii(character).strip("'")

    return UNSAFE.sub(escape, text)


def clip(text: str, width: int | None) -> str:
    """Text cut to a width, with an ellipsis if it was longer. `None` is no limit."""
    return text if width is None or len(text) <= width else text[: width - 1] + "…"


def inline(value: Json, width: int | None = None) -> str:
    """A value on one line."""
    return value if value in (OPAQUE, PRIVATE) else clip(json.dumps(value, ensure_ascii=False), width)


def block(value: Json, width: int = 72) -> str:
    """A value on one line if it fits, and else indented."""
    text = inline(value)
    return text if len(text) <= width or type(value) is str else json.dumps(value, ensure_ascii=False, indent=2)


def signature(name: str, args: Json, width: int | None = None) -> str:
    """A call as one would write it: `refund(order_id="A-17")`."""
    if type(args) is dict:
        arguments = ", ".join(f"{key}={inline(value)}" for key, value in args.items())
    else:
        arguments = inline(args)
    return f"{name}({clip(arguments, width)})"


def gist(message: Record, width: int | None = None) -> str:
    """A message on one line: its role, its text and its tool calls."""
    calls = [signature(call["name"], call["args"]) for call in message["tool_calls"]]
    words = [*message["text"].split(), *calls]
    return clip(f"{message['role']}: {' '.join(words)}", width)


def names(nodes: Iterable[str] | Mapping[str, int]) -> str:
    """Node names in a list, with repeats counted: `fetch x40, merge`."""
    return ", ".join(f"{node} x{times}" if times > 1 else node for node, times in Counter(nodes).items())


def count(number: int, noun: str) -> str:
    """A number with its noun: `1 thread`, `1,200 threads`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(number: float) -> str:
    """A number of bytes in two or three digits: `512 B`, `1.5 kB`, `20 MB`."""
    for unit in ("B", "kB", "MB"):
        # The bounds are where rounding would add a digit.
        if number < 999.5:
            decimals = 1 if unit != "B" and number < 9.95 else 0
            return f"{number:.{decimals}f} {unit}"
        number /= 1000
    return f"{number:.1f} GB"


def moment(text: str | None) -> datetime | None:
    """A stored time in UTC, or `None` for what is no time: a checkpoint's is whatever text its maker gave."""
    try:
        found = datetime.fromisoformat(text or "")
        return found.astimezone(UTC) if found.tzinfo else found.replace(tzinfo=UTC)
    except (OverflowError, ValueError):
        return None


def seconds_since(text: str | None) -> float | None:
    then = moment(text)
    return (datetime.now(UTC) - then).total_seconds() if then else None


def cutoff(older_than: timedelta | None, name: str = "older_than=") -> datetime | None:
    """The time that is so long ago, or the earliest that there is. `name` is that of the argument."""
    if older_than is None:
        return None
    if not isinstance(older_than, timedelta) or older_than < timedelta(0):
        raise UsageError(
            f"{name} takes a timedelta that is not negative, not {older_than!r}.",
            where=name,
            fix="Pass one such as timedelta(days=30).",
        )
    now = datetime.now(UTC)
    return now - min(older_than, now - datetime.min.replace(tzinfo=UTC))


def check_number(name: str, number: object, *, least: int) -> None:
    """Refuse an argument that is no whole number, or is too low."""
    if not isinstance(number, int) or isinstance(number, bool) or number < least:
        raise UsageError(f"{name} is a whole number from {least} up, not {number!r}.", where=name, fix="Pass one.")


def listed(items: object) -> list[object]:
    """An argument that takes one item in the place of several. A name is not taken letter by letter."""
    return [items] if isinstance(items, str) or not isinstance(items, Iterable) else list(items)


def choices(given: str | Iterable[str] | None, known: Collection[str], noun: str) -> tuple[str, ...]:
    """An argument that is one of some words, or several of them."""
    words: list[Any] = [] if given is None else listed(given)
    for word in words:
        if word not in known:
            raise UsageError(f"{word!r} is not a {noun} here.", where=noun, fix=f"Pass one of: {', '.join(known)}.")
    return tuple(words)


def age(text: str | None) -> str:
    """How long ago a stored time was, in its largest unit: `3d`, `5m`."""
    seconds = seconds_since(text)
    return "?" if seconds is None else duration(seconds)


def duration(seconds: float) -> str:
    for unit, length in _SECONDS_IN.items():
        if seconds >= length:
            return f"{int(seconds // length)}{unit}"
    return "0s"


def clock(text: str | None) -> str:
    """A stored time to the second. It is in UTC, so that everyone who shares a store reads the same."""
    then = moment(text)
    return then.strftime("%Y-%m-%d %H:%M:%S") if then else "?"


def shown(stored: Json) -> Json:
    """A stored value without its tags, or the word for one that cannot be shown."""
    tag = tag_of(stored)
    if tag == "opaque":
        return OPAQUE
    if tag == "private":
        return PRIVATE
    return plain(stored)


def suggestion(name: str, known: Collection[str]) -> str:
    """A sentence to add to an error about a misspelt name, with its leading space, or nothing."""
    close = difflib.get_close_matches(name, [other for other in known if other != name], 1)
    return f" Did you mean {close[0]!r}?" if close else ""
