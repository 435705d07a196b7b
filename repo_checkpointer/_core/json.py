"""Strict JSON: writing it, comparing it, and reading it as people and editors save it."""

from __future__ import annotations

import codecs
import hashlib
import json
import math
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import compress, zip_longest
from operator import is_not
from typing import Any, NamedTuple, TypeAlias

import msgspec

from .errors import SchemaError

Json: TypeAlias = Any
Record: TypeAlias = dict[str, Any]
Path: TypeAlias = tuple[str | int, ...]
"""The keys and indexes that lead to a part of a value."""

TAG = "$type"
"""The key that marks a stored object as standing for a Python value that JSON lacks."""
ABSENT: Any = object()
"""Stands where there is no value, since `None` is one."""

BAD_JSON = (msgspec.DecodeError, ValueError, RecursionError)
"""What `loads` raises for bytes that it cannot read."""

dumps = msgspec.json.Encoder().encode
dumps_sorted = msgspec.json.Encoder(order="sorted").encode
loads = msgspec.json.Decoder().decode

TAG_KEY = dumps(TAG)
"""JSON without these bytes has no tag."""
_MEND = "Mend it, then try again."
# A string, with the colon that makes it a key; a brace; or a bare word or number.
_TOKEN = re.compile(r'(?P<string>"(?:[^"\\]|\\.)*")(?P<colon>\s*:)?|[{}]|[-+.\w]+')
_WRONG_QUOTES = ("'", "\u2018", "\u201c", "\u201d")


def pretty(value: Json) -> bytes:
    """A value as an indented file, for people and for git's diffs."""
    return msgspec.json.format(dumps(value), indent=2) + b"\n"


def digest(data: bytes, length: int = 16) -> str:
    """The first hex digits of a SHA-256."""
    return hashlib.sha256(data).hexdigest()[:length]


def now() -> str:
    """The time as stored lines have it: ISO 8601, in UTC."""
    return datetime.now(UTC).isoformat("T", "milliseconds")


def tag_of(value: Json) -> Any:
    """A stored value's tag, or `None`. In a damaged file it may be any JSON."""
    return value.get(TAG) if type(value) is dict else None


def same(a: Json, b: Json) -> bool:
    """Equality that tells `1` from `True` and `1.0`, and minds the order of keys."""
    if a is b:
        return True
    if type(a) is not type(b) or a != b:
        return False
    # Writing both out settles it, but most values are spared that.
    if type(a) in (str, int):
        return True
    if type(a) is list:
        if not any(map(is_not, a, b)):
            return True
        differing = list(map(is_not, a, b))
        a, b = list(compress(a, differing)), list(compress(b, differing))
    return dumps(a) == dumps(b)


def walk(value: Json) -> Iterator[Json]:
    """`value` and everything inside it."""
    stack = [value]
    while stack:
        item = stack.pop()
        yield item
        if type(item) is dict:
            stack.extend(item.values())
        elif type(item) is list:
            stack.extend(item)


def differences(old: Json, new: Json, path: Path = ()) -> Iterator[tuple[Path, Json, Json]]:
    """The innermost places where two values differ. A side that has none is `ABSENT`."""
    if old is new:
        return
    if type(old) is type(new) is dict and tag_of(old) == tag_of(new):
        for key in {**old, **new}:
            yield from differences(old.get(key, ABSENT), new.get(key, ABSENT), (*path, key))
    elif type(old) is type(new) is list:
        for i, (before, after) in enumerate(zip_longest(old, new, fillvalue=ABSENT)):
            yield from differences(before, after, (*path, i))
    elif not same(old, new):
        yield path, old, new


def format_path(path: Iterable[str | int]) -> str:
    """A path as a person types it: `values.messages[2].content`, with odd keys quoted."""
    text = ""
    for step in path:
        if isinstance(step, str) and re.fullmatch(r"[A-Za-z_$][\w$-]*", step):
            text += f".{step}" if text else step
        else:
            text += f"[{json.dumps(step)}]"
    return text


def brief(value: Json, width: int = 60) -> str:
    """A value as it is quoted in a message."""
    text = json.dumps(value, ensure_ascii=False, default=repr)
    return text if len(text) <= width else text[: width - 1] + "…"


def parse_edited(data: bytes, where: str) -> Json:
    """Parse a file that a person may have saved. Any encoding of Unicode will do, but only strict JSON.

    Raises:
        SchemaError: Its `where` adds the line and the column. Advice on the particular slip is part of its
            `cause`, so a caller may replace its `fix`.
    """
    text = decode_text(data, where)
    try:
        value = json.loads(text, object_pairs_hook=_unique_keys, parse_constant=_finite, parse_float=_finite)
        dumps(value)  # Unlike `json.loads`, this refuses half of a surrogate pair.
    except json.JSONDecodeError as error:
        slip = _explain_syntax(text, error)
    except _DuplicateKeyError:
        slip = _find_duplicate_key(text)
    except UnicodeEncodeError:
        slip = _find_lone_surrogate(text)
    except _NotFiniteError as error:
        slip = _find_number(text, error.args[0])
    except (RecursionError, ValueError):
        slip = _Slip(0, "it is nested too deeply, or holds a number that is too long")
    else:
        return value
    line = line_at(text, slip.position)
    column = slip.position - text.rfind("\n", 0, slip.position)
    raise SchemaError(f"{slip.cause}.", where=f"{where}, line {line}, column {column}", fix=_MEND)


class _Slip(NamedTuple):
    """A mistake in edited text, and the index of the character where it is."""

    position: int
    cause: str


class _DuplicateKeyError(Exception):
    pass


class _NotFiniteError(Exception):
    pass


def decode_text(data: bytes, where: str) -> str:
    """The text of a file in any encoding of Unicode, with its line endings as line feeds."""
    encoding = json.detect_encoding(data)
    try:
        text = codecs.decode(data, encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SchemaError(
            f"byte 0x{data[error.start]:02x} is not {encoding.upper()}. Save the file as UTF-8.",
            where=f"{where}, line {line}",
            fix="Then try again.",
        ) from None
    return with_line_feeds(text)


def with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def line_at(text: str, index: int) -> int:
    """The number of the line that holds a character."""
    return text.count("\n", 0, index) + 1


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise _NotFiniteError(text)
    return number


def _unique_keys(pairs: list[tuple[str, Json]]) -> Record:
    record = dict(pairs)
    if len(record) != len(pairs):
        raise _DuplicateKeyError
    return record


# The parser's hooks are not told where in the text they are, so the next three look for the place afterwards.


def _find_duplicate_key(text: str) -> _Slip:
    open_objects: list[set[str]] = []
    for token in _TOKEN.finditer(text):
        if token[0] == "{":
            open_objects.append(set())
        elif token[0] == "}":
            open_objects.pop()
        elif token["colon"]:
            key = json.loads(token["string"])
            if key in open_objects[-1]:
                return _Slip(token.start(), f"duplicate key {brief(key)}; keep one of the two")
            open_objects[-1].add(key)
    return _Slip(0, "duplicate key")


def _find_lone_surrogate(text: str) -> _Slip:
    without_pairs = re.sub(r"(?i)\\ud[89ab]..\\ud[c-f]..", lambda pair: " " * len(pair[0]), text)
    half = re.search(r"(?i)\\ud[89a-f]..", without_pairs)
    return _Slip(half.start() if half else 0, "half of a surrogate pair is not a character")


def _find_number(text: str, number: str) -> _Slip:
    position = next(token.start() for token in _TOKEN.finditer(text) if token[0] == number)
    return _Slip(position, f"{number} is not a number that JSON can hold")


def _explain_syntax(text: str, error: json.JSONDecodeError) -> _Slip:
    """Name the slips that people often make, for which the parser's own words are little help."""
    before = text[: error.pos].rstrip()
    rest = text[error.pos :]
    character = rest[:1]
    if not text.strip():
        return _Slip(0, "the file is empty")
    if rest.startswith(("//", "/*", "#")):
        return _Slip(error.pos, "JSON has no comments; remove this one")
    if rest.startswith("```"):
        return _Slip(error.pos, "a Markdown code fence (```) is not JSON; remove the lines that have one")
    if before.endswith(",") and character in ("}", "]"):
        return _Slip(len(before) - 1, "trailing comma; remove it")
    if "trailing comma" in error.msg:  # Python 3.13 and later point at the comma themselves.
        return _Slip(error.pos, "trailing comma; remove it")
    if character in _WRONG_QUOTES:
        return _Slip(error.pos, 'JSON text needs straight double quotes (")')
    if character.isspace() and not character.isascii():
        return _Slip(error.pos, f"U+{ord(character):04X} looks like a space, but JSON does not allow it here")
    return _Slip(error.pos, f"not valid JSON ({error.msg.removesuffix(' at')})")


def copy_of(state: Json) -> Json:
    """A deep copy of plain JSON."""
    return loads(dumps(state))


def untagged_copy(value: Any) -> Json:
    """A deep copy of a small value, or `None` unless JSON without tags stands for an equal one."""
    try:
        data = dumps(value)
    except (TypeError, ValueError, RecursionError):
        return None
    copy = loads(data)
    return copy if copy == value and TAG_KEY not in data else None
