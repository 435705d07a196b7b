"""The name that stands for any text, such as a thread's id, in a store and on a command line."""

from __future__ import annotations

import hashlib
import re

# Lower case only, since some file systems ignore case, and none of the names that Windows keeps for devices.
_PLAIN_NAME = re.compile(r"(?!(?:con|prn|aux|nul|com\d|lpt\d)\Z)[a-z0-9][a-z0-9_-]{0,63}")
_SLUG_LENGTH = 40
_HASH_LENGTH = 16
_HASHED_NAME = re.compile(rf"[a-z0-9-]{{1,{_SLUG_LENGTH}}}~[0-9a-f]{{{_HASH_LENGTH}}}")


def safe_name(text: str) -> str:
    """A name that means the same on every file system, and that no other text has."""
    return text if _PLAIN_NAME.fullmatch(text) else hashed_name(text)


def is_plain_name(name: str) -> bool:
    """Whether a name stands for itself."""
    return bool(_PLAIN_NAME.fullmatch(name))


def is_safe_name(name: str) -> bool:
    """Whether a name has the shape of one that `safe_name` gives."""
    return is_plain_name(name) or bool(_HASHED_NAME.fullmatch(name))


def hashed_name(text: str) -> str:
    """The name of a text that cannot stand for itself."""
    slug = re.sub(r"[^a-z0-9]+", "-", text.lower())[:_SLUG_LENGTH].strip("-")
    checksum = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:_HASH_LENGTH]
    return f"{slug or 'x'}~{checksum}"
