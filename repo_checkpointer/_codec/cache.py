"""Remembers the JSON of list items and of text, so that a long chat is not encoded and decoded anew at each step."""

from __future__ import annotations

import marshal
from collections.abc import Callable
from functools import partial
from types import NoneType
from typing import Any

from .._core.json import TAG, Json
from .._core.limits import ITEM_BYTES
from .base import build_model

MARSHAL_VERSION = 2
"""The last whose output does not depend on reference counts."""

_MAX_WORDS = 512
_MAX_CHARACTERS = 16 << 20
# Items are kept for this many lists as long as the longest, and some more for when all lists are short.
_LISTS_KEPT = 4
_SPARE_ITEMS = 256
_SPARE_BYTES = 2 << 20
_MAX_ITEM_BYTES = 256 << 10
_MAX_ITEM_LEVELS = 16
_TEXTS = frozenset({str, bytes, bytearray})
_CONTAINERS = frozenset({list, dict, tuple, set, frozenset})
_SCALARS = frozenset({int, float, bool, NoneType})


def fingerprint(fields: dict[Any, Any]) -> bytes | None:
    """Bytes that differ whenever the content, a type or the order does, also after a change in place.

    `None` unless all of it is of exact built-in types. These bytes never reach a file.
    """
    try:
        return marshal.dumps(fields, MARSHAL_VERSION)
    except ValueError:
        return None


def is_small(fields: dict[Any, Any]) -> bool:
    """Whether an item may be given a fingerprint, which writes out a repeated part wherever it stands."""
    room = _MAX_ITEM_BYTES
    level: list[Any] = [fields]
    for _ in range(_MAX_ITEM_LEVELS):
        inner: list[Any] = []
        for item in level:
            cls = type(item)
            if cls in _TEXTS:
                room -= len(item)
            elif cls in _CONTAINERS:
                room -= ITEM_BYTES * len(item)
                if room < 0:
                    return False
                inner += item
                if cls is dict:
                    inner += item.values()
            elif cls not in _SCALARS:
                return False
        if not inner:
            return room >= 0
        level = inner
    return False


class CachedItem:
    """A message or a dict of untagged content, with its JSON. Copying it is several times quicker than decoding."""

    __slots__ = ("_containers", "_fields", "_given", "cls", "json", "latest_id", "message_id", "sample", "size")

    def __init__(self, cls: type, fields: dict[str, Any], json: Json, size: int) -> None:
        self.cls = cls
        self.json = json
        self.size = size
        message_id = None if cls is dict else fields.get("id")
        self.message_id = message_id if type(message_id) is str else None
        self.latest_id = 0
        """The `id` of the last fields that were known to have this content."""
        self._given = json.keys() - {TAG}
        self._fields = fields.copy()
        self.sample = json if cls is dict else fields.copy()
        """Its fields, in containers that no node has. They are unequal to the true ones if those hold a secret."""
        # Each copy needs lists and dicts of its own, so these are kept as ways to make them.
        self._containers: list[tuple[str, Callable[[], Any]]] = []
        for name, value in self._fields.items():
            if type(value) in (list, dict):
                make = partial(marshal.loads, marshal.dumps(value, MARSHAL_VERSION)) if value else type(value)
                self._containers.append((name, make))
                self._fields[name] = None
                if cls is not dict:
                    self.sample[name] = json[name] if name in json else make()

    def copy(self, cache: EncodeCache) -> Any:
        """A new message or dict, as decoding the JSON would give."""
        fields = self._fields.copy()
        for name, make in self._containers:
            fields[name] = make()
        if self.message_id is None:
            cache.measure(self, fields)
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
        self.measured: dict[int | str, dict[str, Any]] = {}
        """By a message's id, or by their fields' `id`: what items held. One that is still equal to that is small."""
        self.plain_words: set[str] = set()
        """Keys and other short texts that hold no secret."""
        self.long_texts: dict[str, Json] = {}
        """Texts that take long to search for secrets, with their JSON."""
        self._longest_list = 0
        self._largest_value = 0
        self._characters = 0
        self._item_bytes = 0

    def add_word(self, word: str) -> None:
        if len(self.plain_words) >= _MAX_WORDS:
            self.plain_words.clear()
        self.plain_words.add(word)

    def add_long_text(self, text: str, json: Json, value_size: int) -> None:
        """Keep a text of a value that has this size so far. There is room for all the texts of the largest."""
        self._largest_value = max(self._largest_value, value_size)
        if self._characters > max(_MAX_CHARACTERS, 2 * self._largest_value):
            self.long_texts.clear()
            self._characters = 0
        self._characters += len(text)
        self.long_texts[text] = json

    def measure(self, item: CachedItem, fields: dict[str, Any]) -> None:
        """Note that these fields have an item's content, and so are small."""
        if item.message_id is not None:
            self.measured[item.message_id] = item.sample
            return
        self.measured.pop(item.latest_id, None)
        item.latest_id = id(fields)
        self.measured[id(fields)] = item.sample

    def add_item(self, fingerprint: bytes, item: CachedItem, list_length: int, value_size: int) -> None:
        """Keep an item of a list. The cache grows with the lists, so that no chat is too long for it."""
        self._longest_list = max(self._longest_list, list_length)
        self._largest_value = max(self._largest_value, value_size)
        has_too_many = len(self.by_json_id) > _LISTS_KEPT * self._longest_list + _SPARE_ITEMS
        if has_too_many or self._item_bytes > _LISTS_KEPT * self._largest_value + _SPARE_BYTES:
            self._item_bytes = 0
            self.by_fingerprint.clear()
            self.by_json_id.clear()
            self.measured.clear()
        self._item_bytes += item.size
        self.by_fingerprint[fingerprint] = self.by_json_id[id(item.json)] = item
