"""Values, times and sizes in few words."""

from __future__ import annotations

import difflib
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime

from .json import Json, Record, tag_of
from .tags import plain

# Control characters, those that reorder or break lines, and lone surrogates.
UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

OPAQUE, PRIVATE = "[opaque]", "[private]"
PREDATES = "The question predates the edit, so it may quote an old value."

_SPANS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def safe(text: str, *, lines: bool = False) -> str:
    """With `lines`, line feeds and tabs stay."""
    return UNSAFE.sub(lambda m: m[0] if lines and m[0] in "\n\t" else ascii(m[0])[1:-1], text)


def clip(text: str, width: int | None) -> str:
    return text if width is None or len(text) <= width else text[: width - 1] + "…"


def inline(value: Json, width: int | None = None) -> str:
    """A value on one line."""
    return value if value in (OPAQUE, PRIVATE) else clip(json.dumps(value, ensure_ascii=False), width)


def block(value: Json, width: int = 72) -> str:
    """A value on one line if it fits, and else indented."""
    text = inline(value)
    return text if len(text) <= width or type(value) is str else json.dumps(value, ensure_ascii=False, indent=2)


def prose(value: Json) -> str:
    """Text without its quotes, for a question or an error."""
    return value if type(value) is str and value else block(value)


def signature(name: str, args: Json, width: int | None = None) -> str:
    """`refund(order_id="A-17")`"""
    inside = ", ".join(f"{k}={inline(v)}" for k, v in args.items()) if type(args) is dict else inline(args)
    return f"{name}({clip(inside, width)})"


def gist(message: Record, width: int | None = None) -> str:
    """A message on one line."""
    parts = [" ".join(message["text"].split()), *(signature(c["name"], c["args"]) for c in message["tool_calls"])]
    return clip(f"{message['role']}: {' '.join(filter(None, parts))}", width)


def names(nodes: Iterable[str] | Mapping[str, int]) -> str:
    """`fetch x40, merge`"""
    return ", ".join(f"{node} x{times}" if times > 1 else node for node, times in Counter(nodes).items())


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(number: float) -> str:
    for unit in ("B", "kB", "MB"):
        if number < 999.5:
            return f"{number:.{int(unit != 'B' and number < 9.95)}f} {unit}"
        number /= 1000
    return f"{number:.1f} GB"


def moment(text: str | None) -> datetime | None:
    """`None` for what is no time: a checkpoint's is whatever text its maker gave."""
    try:
        found = datetime.fromisoformat(text or "")
        return found.astimezone(UTC) if found.tzinfo else found.replace(tzinfo=UTC)
    except (OverflowError, ValueError):
        return None


def seconds_since(text: str | None) -> float | None:
    return (datetime.now(UTC) - then).total_seconds() if (then := moment(text)) else None


def age(text: str | None) -> str:
    if (seconds := seconds_since(text)) is None:
        return "?"
    return next((f"{int(seconds // span)}{unit}" for unit, span in _SPANS if seconds >= span), "0s")


def clock(text: str | None) -> str:
    """In UTC, so that everyone who shares a store reads the same."""
    return then.strftime("%Y-%m-%d %H:%M:%S") if (then := moment(text)) else "?"


def shown(stored: Json) -> Json:
    """A value without its tags."""
    tag = tag_of(stored)
    return OPAQUE if tag == "opaque" else PRIVATE if tag == "private" else plain(stored)


def suggestion(name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name, [other for other in known if other != name], 1)
    return f" Did you mean {close[0]!r}?" if close else ""
