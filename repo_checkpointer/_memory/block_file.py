"""One block's Markdown file: front matter between two lines of `---`, and then the text.

The front matter is read a field at a time, and not as one YAML document, because Letta writes values without quotes:
`description: Tools: git and make` is valid there.
"""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace

import yaml

from .._core.errors import ConflictError, EncodingError, SchemaError, UsageError
from .._core.json import brief, decode_text, line_at, with_line_feeds

NOT_TEXT = re.compile("[\0\ud800-\udfff]")
"""What JSON can carry, but neither a text file nor PostgreSQL."""

_FENCE = "---"
_FIELD = re.compile(r"([A-Za-z_][\w -]*?)\s*:(.*)")
_CONFLICT = re.compile(r"^<{7} (?>.*?^={7}$).*?^>{7} ", re.MULTILINE | re.DOTALL)
_LEADING_BLANK_LINES = re.compile(r"\A\s*\n")
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class BlockFile:
    """What a block's file says.

    Attributes:
        fields: By key, the lines of each field as they stand in the file, so that a write keeps those that it does not
            set. It is empty for a file without front matter.
        text: As `tidy` leaves it.
    """

    where: str
    fields: dict[str, str]
    text: str

    @classmethod
    def parse(cls, data: bytes, where: str, *, has_front_matter: bool = True) -> BlockFile:
        """Read a file in any encoding of Unicode, with any line endings.

        Raises:
            ConflictError: It has git's conflict markers.
            SchemaError: It is not text, or its front matter cannot be read.
        """
        content = decode_text(data, where)
        conflict = _CONFLICT.search(content)
        if conflict:
            place = f"{where}, line {line_at(content, conflict.start())}"
            raise ConflictError("git's conflict markers.", where=place, fix="Keep the text that is right.")
        if "\0" in content:
            place = f"{where}, line {line_at(content, content.index(chr(0)))}"
            raise SchemaError("a NUL character, which is not text.", where=place, fix="Remove it.")
        lines = content.split("\n")
        start = next((index for index, line in enumerate(lines) if line.strip()), 0)
        fences = [index for index, line in enumerate(lines) if line.rstrip() == _FENCE]
        if not has_front_matter or start not in fences:
            return cls(where, {}, tidy(content))
        if len(fences) < 2:
            fix = f"Add a line of {_FENCE} after its last field."
            raise SchemaError("the front matter is never closed.", where=f"{where}, line {start + 1}", fix=fix)
        end = fences[1]
        return cls(where, _fields(lines[start + 1 : end], start + 2, where), tidy("\n".join(lines[end + 1 :])))

    @property
    def content(self) -> str:
        """The whole file, as it is written."""
        front_matter = [_FENCE, *self.fields.values(), _FENCE] if self.fields else []
        return "".join(f"{part}\n" for part in (*front_matter, self.text) if part)

    @property
    def description(self) -> str:
        return self.value("description")

    @property
    def limit(self) -> int | None:
        value = self._setting("limit")
        if value and not re.fullmatch(r"0*[1-9][0-9]{0,17}", value):
            fix = "Give a number of characters in digits alone, such as 2000."
            raise SchemaError(f"limit is {brief(value)}.", ("limit",), where=self.where, fix=fix)
        return int(value) if value else None

    @property
    def read_only(self) -> bool:
        value = self._setting("read_only") or "false"
        if value.lower() not in _TRUTH:
            fix = "Make it true or false."
            raise SchemaError(f"read_only is {brief(value)}.", ("read_only",), where=self.where, fix=fix)
        return _TRUTH[value.lower()]

    def value(self, key: str) -> str:
        """A field's value on one line, or `""` if there is none."""
        raw = self.fields.get(key, "").partition(":")[2].strip()
        unquoted = _scalar(raw) if raw.startswith(('"', "'", ">", "|")) else None
        return " ".join((raw if unquoted is None else unquoted).split())

    def with_field(self, key: str, value: str | int | bool) -> BlockFile:
        """A copy with one field set, in quotes only where YAML needs them."""
        is_plain = isinstance(value, str) and _scalar(value) == value
        written = value if is_plain else json.dumps(value, ensure_ascii=False)
        return replace(self, fields=self.fields | {key: f"{key}: {written}"})

    def _setting(self, key: str) -> str:
        """A field's value without any comment after it."""
        return self.value(key).partition(" #")[0]


def check_text(**arguments: object) -> None:
    """Refuse an argument that is no text, or has a part that cannot be stored as text."""
    for name, value in arguments.items():
        if not isinstance(value, str):
            raise UsageError(f"{name} is text, not {type(value).__name__}.", where=name, fix="Pass a string.")
        if NOT_TEXT.search(value):
            cause = f"{name} holds a NUL or half of a surrogate pair, which is not text."
            raise EncodingError(cause, where=name, fix="Leave it out.")


def tidy(text: str) -> str:
    """Text without what editors differ in: line endings, a byte order mark, and white space around it."""
    return _LEADING_BLANK_LINES.sub("", with_line_feeds(text).lstrip("\ufeff")).rstrip()


def _fields(lines: list[str], first_number: int, where: str) -> dict[str, str]:
    """The lines of each field by its key. A comment counts as a field of its own, which nobody asks for."""
    fields: dict[str, str] = {}
    key = ""
    for number, line in enumerate(map(str.rstrip, lines), first_number):
        field = _FIELD.fullmatch(line)
        if field:
            # A block that says Read-Only must not be taken for one that may be changed.
            key = re.sub(r"^read[ -]?only$", "read_only", field[1].lower())
            if key in fields:
                raise SchemaError(f"{key} is given twice.", where=f"{where}, line {number}", fix="Keep one.")
            fields[key] = line
        elif line.startswith("#"):
            fields[f"#{number}"] = line
        elif key and line.startswith((" ", "\t", "- ")):
            fields[key] += f"\n{line}"
        elif line:
            fix = f"Write it as key: value, or move it below the closing {_FENCE}."
            raise SchemaError("this line of the front matter is no field.", where=f"{where}, line {number}", fix=fix)
    return fields


def _scalar(raw: str) -> str | None:
    """The text that YAML reads in a value, or `None` if it reads anything else."""
    with suppress(yaml.YAMLError):
        node = yaml.compose(raw, yaml.SafeLoader)
        if isinstance(node, yaml.ScalarNode):
            return str(node.value)
    return None
