"""Remembers the JSON of list items, so that a long chat is not encoded and decoded anew at each step."""

from __future__ import annotations

import marshal
from typing import Any

from .._json import Json

_MOST_WORDS = 512
_MOST_CHARACTERS = 16 << 20


def fingerprint(fields: dict[Any, Any]) -> bytes | None:
    """Bytes that differ whenever the content, a type or the order does, also after a change in place.

    `None` unless all of it is of exact built-in types. These bytes never reach a file.
    """
    try:
        # Version 2 is the last whose output does not depend on reference counts.
        return marshal.dumps(fields, 2)
    except ValueError:
        return None


class Memo:
    """Safe to share between threads: a race costs a miss."""

    def __init__(self) -> None:
        self.encoded: dict[bytes, tuple[type, Json]] = {}
        # By the identity of the JSON, which the entry keeps alive.
        self.decoded: dict[int, tuple[type, bytes, Json]] = {}
        self._longest = 0
        self.plain_words: set[str] = set()
        """Keys and other short texts that hold no secret."""
        self.long_texts: dict[str, Json] = {}

    def add_word(self, word: str) -> None:
        if len(self.plain_words) >= _MOST_WORDS:
            self.plain_words.clear()
        self.plain_words.add(word)

    def add_long_text(self, text: str, json: Json) -> None:
        if sum(map(len, list(self.long_texts))) > max(_MOST_CHARACTERS, 2 * len(text)):
            self.long_texts.clear()
        self.long_texts[text] = json

    def add(self, cls: type, mark: bytes, json: Json, list_length: int) -> None:
        self._longest = max(self._longest, list_length)
        if len(self.decoded) > 4 * self._longest + 256:
            self.encoded.clear()
            self.decoded.clear()
        self.encoded[mark] = (cls, json)
        self.decoded[id(json)] = (cls, mark, json)
