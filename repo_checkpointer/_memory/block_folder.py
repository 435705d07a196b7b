"""A folder of blocks at one moment: its layout, the file of each label, and the limits that it sets.

Layout    Told by                          Always in the prompt    A block's limit and read_only
INDEXED   MEMORY.md at the top             the files at the top    in `.blocks.json`
SYSTEM    system/, or no file at the top   system/                 in its front matter
PLAIN     other Markdown at the top        the files at the top    in its front matter

The first two are Letta's. Its check refuses those two fields in an indexed folder, and ignores files of other types.
"""

from __future__ import annotations

import os
import re
from enum import Enum, auto
from itertools import accumulate
from typing import NoReturn

from .._backends import FileStorage
from .._core.errors import MissingError, StorageError, UsageError
from .._core.json import Record, brief, parse_edited
from .._core.schema import Schema
from .._core.text import suggestion

INDEX = "MEMORY.md"
SETTINGS = ".blocks.json"
LETTA_CONFIG = ".memfs.config.json"

_SUFFIX = ".md"
_SYSTEM = "system/"
_REFERENCE = "reference/"
_SKILLS = "skills"
"""Letta keeps skills in this folder, in another format."""
_LETTA_DEFAULTS = {"maxDepth": 2, "maxFileCharacters": 20_000, "maxCoreMemoryCharacters": 65_536}
_LABELS_SHOWN = 30
_MAX_PART_BYTES = 200
# A part of a path that every file system takes. Windows keeps some names for devices.
_PART = re.compile(r"(?!(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|\Z))\w[\w .-]*(?<![ .])", re.IGNORECASE)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

_COUNT = {"type": "integer", "minimum": 1}
_SETTINGS_SCHEMA = Schema(
    {
        "type": "object",
        "additionalProperties": {
            "type": "object",
            "properties": {"limit": _COUNT, "read_only": {"type": "boolean"}},
            "additionalProperties": False,
        },
    }
)
# Letta adds fields from time to time, so others are let through.
_CONFIG_SCHEMA = Schema(
    {
        "type": "object",
        "properties": {
            "maxDepth": {"type": "integer", "minimum": 0},
            "maxFileCharacters": _COUNT,
            "maxCoreMemoryCharacters": _COUNT,
            "readOnlyFiles": {"type": "array", "items": {"type": "string"}},
            "fileCharacterLimits": {
                "type": "array",
                "items": {
                    "type": "object",
                    "required": ["pattern", "maxCharacters"],
                    "properties": {
                        "pattern": {"type": "string"},
                        "maxCharacters": _COUNT | {"type": ["integer", "null"]},
                    },
                },
            },
        },
    }
)


class Layout(Enum):
    INDEXED = auto()
    SYSTEM = auto()
    PLAIN = auto()


class BlockFolder:
    """One look at a folder, which need not exist. A *name* is a file's path in it, with `/`.

    Attributes:
        names: By label, in order.
        settings: By label, the `limit` and `read_only` of an indexed folder's blocks.
        config: Letta's limits, with its defaults where it applies them.
    """

    def __init__(self, storage: FileStorage) -> None:
        self.storage = storage
        self._found = _markdown_in(storage)
        self.layout = self._layout()
        self.names = dict(sorted((self.label_of(name), name) for name in self._found))
        self.config = self._json(LETTA_CONFIG, _CONFIG_SCHEMA)
        self.settings: Record = {}
        if self.layout is Layout.INDEXED:
            self.config = _LETTA_DEFAULTS | self.config
            self.settings = self._json(SETTINGS, _SETTINGS_SCHEMA)

    def label_of(self, name: str) -> str:
        """A file's label. A persona has the same one in every layout, so `system/` is no part of it."""
        label = name[: -len(_SUFFIX)]
        if self.layout is not Layout.SYSTEM:
            return label
        return f"./{label}" if _SYSTEM + name in self._found else label.removeprefix(_SYSTEM)

    def find(self, label: str) -> str | None:
        """The name of a block that exists. Its path will do for a label, with or without `.md`."""
        if not isinstance(label, str):
            raise UsageError(f"A label is text, not {label!r}.", where="label", fix="Pass one such as 'persona'.")
        candidates = (self.names.get(label), label + _SUFFIX, label, self.names.get(label.removesuffix(_SUFFIX)))
        return next((name for name in candidates if name in self._found), None)

    def missing(self, label: str) -> MissingError:
        """The error for a label that no block has."""
        known = ", ".join(list(self.names)[:_LABELS_SHOWN]) or "none"
        more = ", and more" if len(self.names) > _LABELS_SHOWN else ""
        fix = f"Its blocks are: {known}{more}.{suggestion(label, self.names)}"
        return MissingError(f"there is no block {brief(label)}.", where=self.storage.location, fix=fix)

    def new_name(self, label: str) -> str:
        """The name for a block that does not exist yet."""
        parts = label.removesuffix(_SUFFIX).split("/")
        if not all(_PART.fullmatch(part) and len(part.encode()) <= _MAX_PART_BYTES for part in parts):
            self._refuse(label, "it is no portable path", "Use letters, digits, - and _, with / between folders.")
        name = "/".join(parts) + _SUFFIX
        if self.layout is Layout.SYSTEM and not name.startswith((_SYSTEM, _REFERENCE)):
            name = _SYSTEM + name
        changes_layout = self.layout is Layout.PLAIN and (name == INDEX or name.startswith(_SYSTEM))
        if changes_layout or name.startswith(f"{_SKILLS}/"):
            self._refuse(label, "Letta gives that name another meaning", "Choose another.")
        taken = {path for other in (*self._found, *self.missing_indexes(name)) for path in _paths_to(other)}
        own = _paths_to(name)
        for other in taken.difference(own):
            if other.casefold() in map(str.casefold, own):
                self._refuse(label, f"some file systems cannot tell it from {other}", "Choose another.")
        depth = self.config.get("maxDepth")
        if depth is not None and name.count("/") > depth:
            fix = f"Use fewer folders, or raise maxDepth in {LETTA_CONFIG}."
            self._refuse(label, f"{name} is more than {depth} folders deep", fix)
        return name

    def is_core(self, name: str) -> bool:
        """Whether a block belongs in every prompt. The others are read on demand."""
        return name.startswith(_SYSTEM) if self.layout is Layout.SYSTEM else "/" not in name

    def is_index(self, name: str) -> bool:
        """Whether a file is a folder's index, which has no front matter."""
        return self.layout is Layout.INDEXED and name.rpartition("/")[2] == INDEX

    def missing_indexes(self, name: str) -> list[str]:
        """The indexes that Letta wants on the way to a file and that are not there, outermost first."""
        folders = _paths_to(name)[:-1] if self.layout is Layout.INDEXED else []
        indexes = (f"{folder}/{INDEX}" for folder in folders)
        return [index for index in indexes if index != name and index not in self._found]

    def file_limit(self, name: str, default: int | None = None) -> int | None:
        """How many characters Letta allows in a file, front matter included. `None` if a rule lifts the limit."""
        rules = self.config.get("fileCharacterLimits", ())
        limits = (rule["maxCharacters"] for rule in rules if _matches(rule["pattern"], name))
        limit: int | None = next(limits, self.config.get("maxFileCharacters", default))
        return limit

    def is_protected(self, name: str) -> bool:
        """Whether Letta's configuration forbids any change to a file."""
        return any(_matches(pattern, name) for pattern in self.config.get("readOnlyFiles", ()))

    def _layout(self) -> Layout:
        if INDEX in self._found:
            return Layout.INDEXED
        has_system = os.path.isdir(self.storage.describe(_SYSTEM))
        return Layout.SYSTEM if has_system or all("/" in name for name in self._found) else Layout.PLAIN

    def _json(self, name: str, schema: Schema) -> Record:
        data = self.storage.read(name)
        where = self.storage.describe(name)
        document: Record = {} if data is None else parse_edited(data, where)
        schema.check(document, where, "Mend the file.")
        return document

    def _refuse(self, label: str, reason: str, fix: str) -> NoReturn:
        raise UsageError(f"{brief(label)} cannot be a label, since {reason}.", where=self.storage.location, fix=fix)


def _markdown_in(storage: FileStorage) -> set[str]:
    """The names of the Markdown files below a folder. Hidden ones, such as git's and editors', do not count."""

    def report(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            fix = "Name a folder that this user may read."
            raise StorageError(f"{error.strerror}.", where=error.filename, fix=fix) from error

    names: set[str] = set()
    for folder, folders, files in os.walk(storage.location, onerror=report):
        prefix = "" if folder == storage.location else os.path.relpath(folder, storage.location) + "/"
        prefix = prefix.replace(os.sep, "/")
        folders[:] = [child for child in folders if not child.startswith(".") and prefix + child != _SKILLS]
        for child in folders:
            storage.stamp(prefix + child)  # It refuses a link, which the walk would pass over in silence.
        names.update(prefix + file for file in files if file.lower().endswith(_SUFFIX) and not file.startswith("."))
    return names


def _paths_to(name: str) -> list[str]:
    """The folders on the way to a file, outermost first, and then the file."""
    return list(accumulate(name.split("/"), "{}/{}".format))


def _matches(pattern: str, name: str) -> bool:
    """Whether a name fits one of Letta's patterns. Unlike in `fnmatch`, `*` stops at `/` and brackets are plain."""
    parts = re.split(r"(\*\*/|\*\*|\*|\?)", pattern)
    return bool(re.fullmatch("".join(_WILDCARDS.get(part) or re.escape(part) for part in parts), name))
