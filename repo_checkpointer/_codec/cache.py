"""Remembers the JSON of list items and of text, so that a long chat is not encoded and decoded anew at each step."""

from __future__ import annotations

import marshal
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import chain, compress
from operator import attrgetter
from typing import Any, TypeVar

import ormsgpack
from msgspec import Struct

from .._core.json import ABSENT, TAG, Json
from .._core.limits import ITEM_BYTES
from .base import build_model

T = TypeVar("T")

SMALL_INT = 1 << 30
"""Within this, Python compares numbers at its quickest."""

_MARSHAL_VERSION = 2  # The last that does not keep an object which stands in two places as one.
_MAX_WORDS = 512
_MOST_PLAIN_ITEMS = 64
_MAX_CHARACTERS = 16 << 20
# Items are kept for this many lists as long as the longest, and some more for when all lists are short.
_LISTS_KEPT = 4
_SPARE_ITEMS = 256
_SPARE_BYTES = 2 << 20
_MAX_ITEM_BYTES = 256 << 10
_MAX_ITEM_LEVELS = 16
_MOST_RUNS = 16
_STR = frozenset({str})
_NUMBERS = frozenset({int, float, bool})
_EMPTY: dict[type, Any] = {list: [], dict: {}}
"""For samples, which are only compared."""
_fields_of = attrgetter("__dict__")
_extra_of = attrgetter("__pydantic_extra__")

# With these, anything but an exact built-in type is refused, and not converted.
_EXACT = (
    ormsgpack.OPT_PASSTHROUGH_BIG_INT
    | ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_TUPLE
    | ormsgpack.OPT_PASSTHROUGH_UUID
)

fingerprint: Callable[[Any], bytes] = partial(ormsgpack.packb, option=_EXACT)
"""Bytes that differ whenever the content, a type or the order does, also after a change in place.

It raises `TypeError` for what JSON lacks, but for bytes. These bytes never reach a file.
"""


def is_small(fields: dict[Any, Any]) -> bool:
    """Whether an item may be given a fingerprint, which writes out a repeated part wherever it stands.

    It must be shallow too, since an item from the cache is not checked against the limit on nesting.
    """
    room = _MAX_ITEM_BYTES
    level: list[Any] = [fields]
    for _ in range(_MAX_ITEM_LEVELS):
        inner: list[Any] = []
        for part in level:
            cls = type(part)
            if cls is str:
                room -= len(part)
            elif cls is dict or cls is list:
                room -= ITEM_BYTES * len(part)
                if room < 0:
                    return False
                if cls is dict:
                    room -= sum(map(len, part))
                inner += filter(None, part.values() if cls is dict else part)
            elif cls not in _NUMBERS:
                return False
        if not inner:
            return room >= 0
        level = inner
    return False


@lru_cache(maxsize=256)
def _interned(value: T) -> T:
    """One object for all that are equal. Most messages have the same field names, and the same empty fields."""
    return value


class CachedItem:
    """A message or a dict of untagged content, with its JSON. Copying it is several times quicker than decoding."""

    __slots__ = (
        "_containers",
        "_fields",
        "_given",
        "cls",
        "fingerprint",
        "json",
        "latest_id",
        "message_id",
        "sample",
        "size",
    )

    def __init__(self, cls: type, fields: dict[str, Any], fingerprint: bytes, json: Json, size: int) -> None:
        self.cls = cls
        self.fingerprint = fingerprint
        self.json = json
        self.size = size
        message_id = None if cls is dict else fields.get("id")
        self.message_id = message_id if type(message_id) is str else None
        self.latest_id = 0
        """The `id` of the last fields that were known to have this content."""
        self._given = frozenset() if cls is dict else _interned(frozenset(json) - {TAG})
        self._fields = fields = fields.copy()
        self.sample = json if cls is dict else fields
        """Its fields, in containers that no node has. A dict's are unequal to the true ones if those hold a secret."""
        # Each copy needs lists and dicts of its own, so these are kept as ways to make them.
        containers: list[tuple[str, Callable[[], Any]]] = []
        are_empty = True
        for name, value in fields.items():
            if type(value) not in _EMPTY:
                continue
            if value:
                are_empty = False
                make = partial(marshal.loads, marshal.dumps(value, _MARSHAL_VERSION))
                containers.append((name, make))
                fields[name] = None if cls is dict else json[name] if json.get(name) == value else make()
            else:
                containers.append((name, type(value)))
                fields[name] = _EMPTY[type(value)]
        self._containers = _interned(tuple(containers)) if are_empty and cls is not dict else containers

    def copy(self, cache: EncodeCache) -> Any:
        """A new message or dict, as decoding the JSON would give."""
        fields = self._fields.copy()
        for name, make in self._containers:
            fields[name] = make()
        if self.message_id is None:
            cache.measure(self, fields)
        return fields if self.cls is dict else build_model(self.cls, fields, set(self._given), {})


class CachedRun(Struct, frozen=True):
    """The messages that a list began with. Checking them all at once is several times quicker than one by one."""

    classes: list[type] = []
    samples: list[dict[str, Any]] = []
    types: list[type] = []
    """Those of all their fields' values, one after the other."""
    needs_fingerprint: list[bool] = []
    """For each of those values. Text, `None` and what is empty are the same if they are equal and of one type."""
    fingerprints: list[bytes] = []
    jsons: list[Json] = []
    size: int = 0

    def begins(self, items: list[Any]) -> bool:
        """Whether a list begins with just these messages, none of which was changed in place."""
        start = items[: len(self.classes)]
        if list(map(type, start)) != self.classes or any(map(_extra_of, start)):
            return False
        fields = list(map(_fields_of, start))
        try:
            if fields != self.samples:
                return False
            values = _values_of(fields)
            if list(map(type, values)) != self.types:
                return False
            return list(map(fingerprint, compress(values, self.needs_fingerprint))) == self.fingerprints
        except Exception:  # A node is changing one, or has put in what has no fingerprint or cannot be compared.
            return False

    def plus(self, more: list[CachedItem]) -> CachedRun:
        samples = [item.sample for item in more]
        values = _values_of(samples)
        needs = [type(value) is float or (type(value) is not str and bool(value)) for value in values]
        return CachedRun(
            classes=self.classes + [item.cls for item in more],
            samples=self.samples + samples,
            types=self.types + list(map(type, values)),
            needs_fingerprint=self.needs_fingerprint + needs,
            fingerprints=self.fingerprints + list(map(fingerprint, compress(values, needs))),
            jsons=self.jsons + [item.json for item in more],
            size=self.size + sum(item.size for item in more),
        )


def _values_of(dicts: list[dict[str, Any]]) -> list[Any]:
    return list(chain.from_iterable(map(dict.values, dicts)))


NO_RUN = CachedRun()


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
        self._runs: dict[str, CachedRun] = {}
        """By the id of their first message."""
        self.plain_words: set[str] = set()
        """Keys and other short texts that hold no secret."""
        self.long_texts: dict[str, Json] = {}
        """Texts that take long to search for secrets, with their JSON."""
        self._longest_list = 0
        self._largest_value = 0
        self._characters = 0
        self._item_bytes = 0

    def plain_copy(self, value: Any) -> Json:
        """The JSON of a small value that needs no tag, and whose text is all known. `ABSENT` for any other.

        Most values of most steps are of this sort, and setting up an `Encoder` would take longer than this does.
        """
        words = self.plain_words
        room = _MOST_PLAIN_ITEMS
        top = [value]
        containers: list[Any] = [top]
        for container in containers:  # It grows as we go.
            for key, item in container.items() if type(container) is dict else enumerate(container):
                cls = type(item)
                if cls is str:
                    if item not in words:
                        return ABSENT
                elif cls is dict or cls is list:
                    room -= len(item)
                    if room < 0:
                        return ABSENT
                    item = container[key] = item.copy()
                    if item:
                        if cls is dict and not (_STR.issuperset(map(type, item)) and words.issuperset(item)):
                            return ABSENT
                        containers.append(item)
                elif not (item is None or cls is bool or (cls is int and -SMALL_INT < item < SMALL_INT)):
                    return ABSENT
        return top[0]

    def add_word(self, word: str) -> None:
        if len(self.plain_words) >= _MAX_WORDS:
            self.plain_words.clear()
        if word != TAG:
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

    def run_at_start(self, items: list[Any]) -> CachedRun:
        """The unchanged messages that a list begins with, as far as they are known. Its first item is a message."""
        first_id = items[0].__dict__.get("id")
        run = self._runs.get(first_id) if type(first_id) is str else None
        return run if run and run.begins(items) else NO_RUN

    def extend_run(self, run: CachedRun, more: list[CachedItem]) -> None:
        """Note that a list has these messages after those of a run."""
        run = run.plus(more)
        if len(self._runs) >= _MOST_RUNS:
            self._runs.clear()
        self._runs[run.samples[0]["id"]] = run

    def add_item(self, item: CachedItem, list_length: int, value_size: int) -> None:
        """Keep an item of a list. The cache grows with the lists, so that no chat is too long for it."""
        self._longest_list = max(self._longest_list, list_length)
        self._largest_value = max(self._largest_value, value_size)
        has_too_many = len(self.by_json_id) > _LISTS_KEPT * self._longest_list + _SPARE_ITEMS
        if has_too_many or self._item_bytes > _LISTS_KEPT * self._largest_value + _SPARE_BYTES:
            self._item_bytes = 0
            self.by_fingerprint.clear()
            self.by_json_id.clear()
            self.measured.clear()
            self._runs.clear()
        self._item_bytes += item.size
        self.by_fingerprint[item.fingerprint] = self.by_json_id[id(item.json)] = item
