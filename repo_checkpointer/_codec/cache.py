"""Remembers the JSON of list items and of text, so that a long chat is not encoded and decoded anew at each step."""

from __future__ import annotations

import marshal
from collections.abc import Callable
from functools import partial
from typing import Any

from .._core.json import TAG, Json
from .base import build_model

MARSHAL_VERSION = 2
"""The last whose output does not depend on reference counts."""

_MAX_WORDS = 512
_MAX_CHARACTERS = 16 << 20
# Items are kept for this many lists as long as the longest, and some more for when all lists are short.
_LISTS_KEPT = 4
_SPARE_ITEMS = 256


def fingerprint(fields: dict[Any, Any]) -> bytes | None:
    """Bytes that differ whenever the content, a type or the order does, also after a change in place.

    `None` unless all of it is of exact built-in types. These bytes never reach a file.
    """
    try:
        return marshal.dumps(fields, MARSHAL_VERSION)
    except ValueError:
        return None


class CachedItem:
    """A message or a dict of untagged content, with its JSON. Copying it is several times quicker than decoding."""

    __slots__ = ("_containers", "_fields", "_given", "cls", "json")

    def __init__(self, cls: type, fields: dict[str, Any], json: Json) -> None:
        self.cls = cls
        self.json = json
        self._given = json.keys() - {TAG}
        self._fields = fields.copy()
        # Each copy needs lists and dicts of its own, so these are kept as ways to make them.
        self._containers: list[tuple[str, Callable[[], Any]]] = []
        for name, value in self._fields.items():
            if type(value) in (list, dict):
                make = partial(marshal.loads, marshal.dumps(value, MARSHAL_VERSION)) if value else type(value)
                self._containers.append((name, make))
                self._fields[name] = None

    def copy(self) -> Any:
        """A new message or dict, as decoding the JSON would give."""
        fields = self._fields.copy()
        for name, make in self._containers:
            fields[name] = make()
        return fields if self.cls is dict else build_model(self.cls, fields, self._given.copy(), {})


class EncodeCache:
    """What the codec has already worked out for one thread's values.

    These are plain dicts that are emptied when full, and not `cachetools`: they are read for every item, and
    Python threads share them without a lock. A race costs a miss.
    """

    def __init__(self) -> None:
        self.by_fingerprint: dict[bytes, CachedItem] = {}
        self.by_json_id: dict[int, CachedItem] = {}
        """The same items, by the identity of their JSON, which each keeps alive."""
        self.plain_words: set[str] = set()
        """Keys and other short texts that hold no secret."""
        self.long_texts: dict[str, Json] = {}
        """Texts that take long to search for secrets, with their JSON."""
        self._longest_list = 0

    def add_word(self, word: str) -> None:
        if len(self.plain_words) >= _MAX_WORDS:
            self.plain_words.clear()
        self.plain_words.add(word)

    def add_long_text(self, text: str, json: Json) -> None:
        held = sum(map(len, list(self.long_texts)))
        if held > max(_MAX_CHARACTERS, 2 * len(text)):
            self.long_texts.clear()
        self.long_texts[text] = json

    def add_item(self, fingerprint: bytes, item: CachedItem, list_length: int) -> None:
        """Keep an item of a list. The cache grows with the lists, so that no chat is too long for it."""
        self._longest_list = max(self._longest_list, list_length)
        if len(self.by_json_id) > _LISTS_KEPT * self._longest_list + _SPARE_ITEMS:
            self.by_fingerprint.clear()
            self.by_json_id.clear()
        self.by_fingerprint[fingerprint] = self.by_json_id[id(item.json)] = item
