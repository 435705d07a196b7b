"""The name that stands for any text, such as a thread's id, in a store and on a command line."""

from __future__ import annotations

import hashlib
import re

# Lower case only, since some file systems ignore case, and none of the names that Windows keeps for devices.
_PLAIN_NAME = re.compile(r"(?!(?:con|prn|aux|nul|com\d|lpt\d)\Z)[a-z0-9][a-z0-9_-]{0,63}")
_SLUG_LENGTH = 40
_HASH_LENGTH = 16


def safe_name(text: str) -> str:
    """A name that means the same on every file system, and that no other text has."""
    if _PLAIN_NAME.fullmatch(text):
        return text
    slug = re.sub(r"[^a-z0-9]+", "-", text.lower())[:_SLUG_LENGTH].strip("-")
    checksum = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:_HASH_LENGTH]
    return f"{slug or 'x'}~{checksum}"
