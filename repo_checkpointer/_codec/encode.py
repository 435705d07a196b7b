"""Python values to JSON, with their secrets moved to the vault."""

from __future__ import annotations

import enum
import marshal
import math
import re
import sys
from typing import Any, NamedTuple

from .._core.json import TAG, Json, Record, dumps
from .._core.limits import MAX_ITEMS, MAX_NESTING, MAX_VALUE_BYTES
from .._core.secrets import SECRET, Found, Scanner, Vault, may_be_named_secret, names_secret
from . import objects, registry
from .base import CodecFault, MessageKind, PastLimitFault
from .builtins import Verbatim, array_parts
from .cache import MARSHAL_VERSION, CachedItem, EncodeCache, fingerprint
from .classes import UnloadedObject, remember
from .registry import CODEC_BY_CLASS, MESSAGE_BY_CLASS, REFUSALS

_SURROGATE = re.compile("([\ud800-\udfff])")
# Numbers outside this range get a tag, since few JSON readers could hold them.
_MIN_INT = -(1 << 63)
_MAX_INT = (1 << 64) - 1
# Within this, Python compares numbers at its quickest.
_SMALL_INT = 1 << 30
_MAX_WORD_LENGTH = 40
_MIN_LONG_TEXT = 16 << 10
# The dicts of a shorter list are not worth caching.
_MIN_CACHED_LIST = 8


class _NamedSecret(NamedTuple):
    """Text that the key above it shows to be a secret."""

    text: str


class Encoder:
    """Encodes one value. Without a `vault`, secrets stay in it.

    Containers are copied before they are walked, since a node may be changing them. The methods that call each
    other are kept few, because each takes a stack frame for every level of nesting.
    """

    def __init__(self, vault: Vault | None, scanner: Scanner, cache: EncodeCache) -> None:
        self._vault = vault
        self._scanner = scanner
        self._cache = cache
        self._tagged_count = 0
        self._item_count = 0

    def encode(self, value: Any, depth: int) -> Json:
        """The JSON of a value that is `depth` containers deep. Past the limit, this raises `RecursionError`."""
        cls = type(value)
        if cls is str:
            return self._text(value)
        if value is None or cls is bool:
            return value
        if (cls is int and _MIN_INT <= value <= _MAX_INT) or (cls is float and math.isfinite(value)):
            return value
        if depth >= MAX_NESTING:
            raise RecursionError
        if cls is list:
            return self._list(value, depth + 1)
        if cls is dict and TAG not in value:
            fields = self._fields(value, depth + 1)
            if fields is not None:
                return fields
        kind = MESSAGE_BY_CLASS.get(cls)
        if kind is None and cls not in CODEC_BY_CLASS:
            registry.load_for_class(cls)
            kind = MESSAGE_BY_CLASS.get(cls)
        if kind:
            message = self._message(kind, value, depth + 1)
            if message:
                return message
        self._tagged_count += 1
        return self._tagged(value, depth)

    def _text(self, text: str) -> Json:
        """As `_scan`, but remembering short texts, which recur, and long ones, which are slow."""
        if len(text) <= _MAX_WORD_LENGTH:
            if text in self._cache.plain_words:
                return text
            json = self._scan(text)
            if json is text and not names_secret(text):
                self._cache.add_word(text)
            return json
        if len(text) < _MIN_LONG_TEXT:
            return self._scan(text)
        json = self._cache.long_texts.get(text)
        if json is None:
            json = self._scan(text)
            self._cache.add_long_text(text, json)
        return json

    def _scan(self, text: str) -> Json:
        """The text itself, or its pieces under a tag if it holds a secret or a lone surrogate."""
        if len(text) > MAX_VALUE_BYTES:
            raise _too_many_bytes()
        vault = self._vault
        secrets = self._scanner.find(text) if vault else []
        if vault and vault.missing:
            secrets = _with_placeholders(secrets, vault.placeholders(text))
        if not secrets and (text.isascii() or not _SURROGATE.search(text)):
            return text
        parts: list[Json] = []
        position = 0
        for start, end, what in secrets:
            assert vault
            parts += _split_surrogates(text[position:start])
            parts.append({SECRET: what if what in vault.missing else self._hide(text[start:end])})
            position = end
        return {TAG: "str", "parts": parts + _split_surrogates(text[position:])}

    def _hide(self, secret: Any) -> str:
        """Put a secret in the vault, and return its id."""
        assert self._vault
        return self._vault.name(Encoder(None, self._scanner, EncodeCache()).encode(secret, 0))

    def _count(self, items: int) -> None:
        self._item_count += items
        if self._item_count > MAX_ITEMS:
            raise PastLimitFault(f"is past the limit of {MAX_ITEMS:,} items in one value", "Store a path to it.")

    def _list(self, value: list[Any], depth: int) -> list[Json]:
        """A list's JSON, in which unchanged messages and dicts come from the cache.

        This loop is most of the cost of saving a long chat, so it has its names in locals and `fingerprint` inlined.
        """
        self._count(len(value))
        cached = self._cache.by_fingerprint
        message_classes = MESSAGE_BY_CLASS
        to_bytes = marshal.dumps
        caches_dicts = len(value) >= _MIN_CACHED_LIST
        items: list[Json] = []
        try:
            for item in value[:]:
                cls = type(item)
                if cls in message_classes and not item.__pydantic_extra__:
                    fields = item.__dict__
                elif cls is dict and caches_dicts:
                    fields = item
                else:
                    items.append(self.encode(item, depth))
                    continue
                try:
                    before = to_bytes(fields, MARSHAL_VERSION)
                except ValueError:
                    items.append(self.encode(item, depth))
                    continue
                hit = cached.get(before)
                if hit and hit.cls is cls:
                    items.append(hit.json)
                    continue
                tagged_count = self._tagged_count
                items.append(self.encode(item, depth))
                # A fingerprint cannot tell bytes from other buffers, so only untagged content is kept.
                if tagged_count == self._tagged_count:
                    entry = CachedItem(cls, fields, items[-1])
                    if fingerprint(fields) == before:  # Else a node changed it meanwhile.
                        self._cache.add_item(before, entry, len(value))
        except CodecFault as fault:
            raise fault.at(len(items)) from None
        return items

    def _fields(self, value: dict[Any, Any], depth: int) -> Record | None:
        """A dict as a JSON object, or `None` if one of its keys cannot be a JSON key."""
        self._count(len(value))
        fields = value.copy()
        plain_words = self._cache.plain_words
        for key in fields:
            if type(key) is not str:
                return None
            if key not in plain_words:
                if type(self._text(key)) is not str:
                    return None
                fields[key] = self._mark_if_secret(key, fields[key])
        try:
            for key, item in fields.items():
                if item is not None and not (type(item) is int and -_SMALL_INT < item < _SMALL_INT):
                    fields[key] = self.encode(item, depth)
        except CodecFault as fault:
            raise fault.at(key) from None
        return fields

    def _mark_if_secret(self, key: Any, item: Any) -> Any:
        if self._vault and may_be_named_secret(item) and names_secret(key):
            return _NamedSecret(item)
        return item

    def _message(self, kind: MessageKind, message: Any, depth: int) -> Record | None:
        """A message under its short tag, or `None` if it would not come back the same from that."""
        defaults = kind.defaults
        extra = message.__pydantic_extra__ or {}
        if TAG in extra or not message.__dict__.keys() >= defaults.keys():
            return None
        fields = {
            name: item
            for name, item in message.__dict__.copy().items()
            if name in defaults
            and (name in kind.required or type(item) is not type(defaults[name]) or item != defaults[name])
        }
        encoded = self._fields(fields | extra, depth)
        return None if encoded is None else {TAG: kind.tag, **encoded}

    def _tagged(self, value: Any, depth: int) -> Json:
        """Any value that JSON lacks. The order matters: a numpy string is a `str` too, and so may a secret be."""
        cls = type(value)
        if cls is Verbatim:
            return value.text
        if cls is _NamedSecret:
            return {TAG: "str", "parts": [{SECRET: self._hide(value.text)}]}
        if isinstance(value, BaseException):
            return self._text(repr(value))
        numpy = sys.modules.get("numpy")
        if numpy and isinstance(value, numpy.ndarray | numpy.generic):
            tag, parts = array_parts(numpy, value)
        elif self._vault and callable(getattr(cls, "get_secret_value", None)):
            return self._secret(remember(cls), value.get_secret_value())
        elif isinstance(value, str) and not isinstance(value, enum.Enum):
            return self._text("".join(str.__iter__(value)))
        elif cls is UnloadedObject and value.tag == "secret":
            return self._secret(value.name, value.parts["value"])
        else:
            tag, parts = self._take_apart(value, depth)

        if tag == "bytes" and len(value) > MAX_VALUE_BYTES:
            raise _too_many_bytes()
        if tag in ("dict", "ordered_dict", "defaultdict"):
            parts["items"] = [[key, self._mark_if_secret(key, item)] for key, item in parts["items"]]
        encoded: Record = {TAG: tag}
        for name, part in parts.items():
            # A tag's own lists and dicts are no level of the user's nesting, and no step of a path.
            is_tags_own = name in ("items", "fields") or type(part) is Verbatim
            try:
                encoded[name] = self.encode(part, depth if is_tags_own else depth + 1)
            except CodecFault as fault:
                if name not in ("items", "fields", "value"):
                    fault.at(name)
                raise fault from None
        if tag in ("set", "frozenset"):
            encoded["items"] = sorted(encoded["items"], key=dumps)
        return encoded

    def _take_apart(self, value: Any, depth: int) -> tuple[str, dict[str, Any]]:
        """A value's tag, and its parts, which are still to be encoded."""
        cls = type(value)
        codec = CODEC_BY_CLASS.get(cls)
        if codec:
            return codec.tag, codec.parts(value)
        if cls is UnloadedObject:
            return value.tag, {"class": value.name, **value.parts}
        if cls in REFUSALS:
            raise CodecFault(*REFUSALS[cls])
        tag = objects.tag_for(cls)
        if tag is None:
            raise CodecFault(
                f"is a {cls.__module__}.{cls.__qualname__}, which cannot be stored",
                "Use plain data, a dataclass or a pydantic model, or pass a serializer as serde=.",
            )
        parts = objects.parts_of(tag, value, lambda item: self._can_encode(item, depth + 1))
        return tag, {"class": remember(cls), **parts}

    def _can_encode(self, value: Any, depth: int) -> bool:
        try:
            self.encode(value, depth)
        except CodecFault:
            return False
        return True

    def _secret(self, class_name: str, secret: Any) -> Record:
        """An object such as a `SecretStr`. If it holds just a placeholder, it keeps the id that that stands for."""
        assert self._vault
        text = secret.decode("latin-1") if type(secret) is bytes else secret
        if self._vault.missing and type(text) is str:
            for start, end, secret_id in self._vault.placeholders(text):
                if (start, end) == (0, len(text)):
                    return {TAG: "secret", "class": class_name, SECRET: secret_id}
        return {TAG: "secret", "class": class_name, SECRET: self._hide(secret)}


def _with_placeholders(secrets: list[Found], placeholders: list[Found]) -> list[Found]:
    """Both kinds of match, in order. A secret that overlaps a placeholder gives way to it."""
    apart = [
        secret
        for secret in secrets
        if all(secret.end <= other.start or other.end <= secret.start for other in placeholders)
    ]
    return sorted(placeholders + apart)


def _split_surrogates(text: str) -> list[Json]:
    """Text in pieces, with each lone surrogate as a number, because JSON readers disagree about those."""
    return [ord(piece) if i % 2 else piece for i, piece in enumerate(_SURROGATE.split(text)) if piece]


def _too_many_bytes() -> CodecFault:
    return PastLimitFault(f"is past the limit of {MAX_VALUE_BYTES >> 20} MB for one value", "Store a path to it.")
