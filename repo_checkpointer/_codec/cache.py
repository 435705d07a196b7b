"""Remembers the JSON of list items, so that a long chat is not encoded and decoded anew at each step."""

from __future__ import annotations

import marshal
from collections.abc import Callable
from functools import partial
from typing import Any

from .._core.json import TAG, Json
from .base import build_model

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


class CachedItem:
    """A message or a dict of untagged content, with its JSON. Copying it is several times quicker than decoding."""

    __slots__ = ("cls", "containers", "fields", "given", "json")

    def __init__(self, cls: type, fields: dict[str, Any], json: Json) -> None:
        self.cls, self.json, self.given = cls, json, json.keys() - {TAG}
        self.fields = fields.copy()
        self.containers: list[tuple[str, Callable[[], Any]]] = []
        for name, value in self.fields.items():
            if type(value) in (list, dict):
                self.containers.append(
                    (name, partial(marshal.loads, marshal.dumps(value, 2)) if value else type(value))
                )
                self.fields[name] = None

    def copy(self) -> Any:
        fields = self.fields.copy()
        for name, make in self.containers:
            fields[name] = make()
        return fields if self.cls is dict else build_model(self.cls, fields, self.given.copy(), {})


class EncodeCache:
    """Safe to share between threads: a race costs a miss."""

    def __init__(self) -> None:
        self.encoded: dict[bytes, CachedItem] = {}
        # By the identity of the JSON, which the entry keeps alive.
        self.decoded: dict[int, CachedItem] = {}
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

    def add(self, mark: bytes, template: CachedItem, list_length: int) -> None:
        self._longest = max(self._longest, list_length)
        if len(self.decoded) > 4 * self._longest + 256:
            self.encoded.clear()
            self.decoded.clear()
        self.encoded[mark] = self.decoded[id(template.json)] = template
