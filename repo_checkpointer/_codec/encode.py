"""Python to JSON."""

from __future__ import annotations

import enum
import marshal
import math
import re
import sys
from typing import Any, NamedTuple

from .._core.json import TAG, Json, Record, dumps
from .._core.limits import MAX_ITEMS, MAX_NESTING, MAX_VALUE_BYTES
from .._core.secrets import SECRET, Scanner, Vault, may_be_named_secret, names_secret
from . import objects, registry
from .base import CodecFault, MessageKind
from .builtins import Verbatim, array_parts
from .cache import CachedItem, EncodeCache, fingerprint
from .classes import Classes, UnloadedObject
from .registry import CODEC_BY_CLASS, MESSAGE_BY_CLASS, REFUSALS

_SURROGATE = re.compile("([\ud800-\udfff])")
_MEMO_DICTS_FROM = 8
_SMALL = 1 << 30
_WORD = 40
_LONG_TEXT = 16 << 10


class _Named(NamedTuple):
    """Text that the key above it shows to be a secret."""

    text: str


class Encoder:
    """Encodes one value. Containers are copied before they are walked, since a node may be changing them."""

    def __init__(self, vault: Vault | None, scanner: Scanner, classes: Classes, cache: EncodeCache) -> None:
        self._vault, self._scanner, self._classes, self._cache = vault, scanner, classes, cache
        self._tagged = 0
        self._values = 0

    def encode(self, value: Any, depth: int) -> Json:
        cls = type(value)
        if cls is str:
            return self._text(value)
        if value is None or cls is bool:
            return value
        if (cls is int and -(1 << 63) <= value < 1 << 64) or (cls is float and math.isfinite(value)):
            return value
        if depth >= MAX_NESTING:
            raise RecursionError
        if cls is list:
            return self._list(value, depth + 1)
        if cls is dict and TAG not in value and (fields := self._fields(value, depth + 1)) is not None:
            return fields
        kind = MESSAGE_BY_CLASS.get(cls)
        if kind is None and cls not in CODEC_BY_CLASS:
            registry.load_for_class(cls)
            kind = MESSAGE_BY_CLASS.get(cls)
        if kind and (message := self._message(kind, value, depth + 1)):
            return message
        self._tagged += 1
        return self._other(value, depth)

    def _text(self, text: str) -> Json:
        if len(text) <= _WORD:
            if text in self._cache.plain_words:
                return text
            if (json := self._scan(text)) is text and not names_secret(text):
                self._cache.add_word(text)
        elif len(text) < _LONG_TEXT:
            json = self._scan(text)
        elif (json := self._cache.long_texts.get(text)) is None:
            self._cache.add_long_text(text, json := self._scan(text))
        return json

    def _scan(self, text: str) -> Json:
        if len(text) > MAX_VALUE_BYTES:
            raise CodecFault(f"is past the limit of {MAX_VALUE_BYTES >> 20} MB for one value", "Store a path to it.")
        vault = self._vault
        secrets = self._scanner.find(text) if vault else []
        if vault and vault.missing and (kept := vault.placeholders(text)):
            secrets = sorted(kept + [s for s in secrets if all(s.end <= k.start or k.end <= s.start for k in kept)])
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
        assert self._vault
        return self._vault.name(Encoder(None, self._scanner, self._classes, EncodeCache()).encode(secret, 0))

    def _count(self, size: int) -> None:
        self._values += size
        if self._values > MAX_ITEMS:
            raise CodecFault(f"is past the limit of {MAX_ITEMS:,} items in one value", "Store a path to it.")

    def _list(self, value: list[Any], depth: int) -> list[Json]:
        self._count(len(value))
        known, is_message, mark_of = self._cache.encoded, MESSAGE_BY_CLASS, marshal.dumps
        memo_dicts = len(value) >= _MEMO_DICTS_FROM
        items: list[Json] = []
        try:
            for item in value[:]:
                cls = type(item)
                if cls in is_message and not item.__pydantic_extra__:
                    fields = item.__dict__
                elif cls is dict and memo_dicts:
                    fields = item
                else:
                    items.append(self.encode(item, depth))
                    continue
                # fingerprint(), inlined: this loop is most of the cost of saving a long chat.
                try:
                    mark = mark_of(fields, 2)
                except ValueError:
                    items.append(self.encode(item, depth))
                    continue
                hit = known.get(mark)
                if hit and hit.cls is cls:
                    items.append(hit.json)
                    continue
                tagged = self._tagged
                items.append(self.encode(item, depth))
                # A fingerprint cannot tell bytes from other buffers, so only untagged content is kept.
                if tagged == self._tagged:
                    template = CachedItem(cls, fields, items[-1])
                    if fingerprint(fields) == mark:
                        self._cache.add(mark, template, len(value))
        except CodecFault as fault:
            raise fault.at(len(items)) from None
        return items

    def _fields(self, value: dict[Any, Any], depth: int) -> Record | None:
        """`None` if a key cannot be a JSON key."""
        self._count(len(value))
        fields, words = value.copy(), self._cache.plain_words
        for key in fields:
            if type(key) is not str:
                return None
            if key not in words:
                if type(self._text(key)) is not str:
                    return None
                fields[key] = self._under(key, fields[key])
        try:
            for key, item in fields.items():
                if item is not None and not (type(item) is int and -_SMALL < item < _SMALL):
                    fields[key] = self.encode(item, depth)
        except CodecFault as fault:
            raise fault.at(key) from None
        return fields

    def _under(self, key: Any, item: Any) -> Any:
        return _Named(item) if self._vault and may_be_named_secret(item) and names_secret(key) else item

    def _message(self, kind: MessageKind, message: Any, depth: int) -> Record | None:
        defaults, extra = kind.defaults, message.__pydantic_extra__ or {}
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

    def _other(self, value: Any, depth: int) -> Json:
        cls = type(value)
        if cls is Verbatim:
            return value.text
        if cls is _Named:
            return {TAG: "str", "parts": [{SECRET: self._hide(value.text)}]}
        if isinstance(value, BaseException):
            return self._text(repr(value))
        numpy = sys.modules.get("numpy")
        if numpy and isinstance(value, numpy.ndarray | numpy.generic):
            tag, parts = array_parts(numpy, value)
        elif self._vault and callable(getattr(cls, "get_secret_value", None)):
            return self._secret(self._classes.remember(cls), value.get_secret_value())
        elif isinstance(value, str) and not isinstance(value, enum.Enum):
            return self._text("".join(str.__iter__(value)))
        elif cls is UnloadedObject and value.tag == "secret":
            return self._secret(value.name, value.parts["value"])
        else:
            tag, parts = self._take_apart(value, depth)
        if tag == "bytes" and len(value) > MAX_VALUE_BYTES:
            raise CodecFault(f"is past the limit of {MAX_VALUE_BYTES >> 20} MB for one value", "Store a path to it.")
        if tag in ("dict", "ordered_dict", "defaultdict"):
            parts["items"] = [[key, self._under(key, item)] for key, item in parts["items"]]
        encoded = {TAG: tag}
        for name, part in parts.items():
            try:
                # A tag's own lists and dicts are no level of the user's nesting.
                inner = depth if name in ("items", "fields") or type(part) is Verbatim else depth + 1
                encoded[name] = self.encode(part, inner)
            except CodecFault as fault:
                raise (fault if name in ("items", "fields", "value") else fault.at(name)) from None
        if tag in ("set", "frozenset"):
            encoded["items"] = sorted(encoded["items"], key=dumps)  # type: ignore[assignment]
        return encoded

    def _take_apart(self, value: Any, depth: int) -> tuple[str, dict[str, Any]]:
        cls = type(value)
        if codec := CODEC_BY_CLASS.get(cls):
            return codec.tag, codec.parts(value)
        if cls is UnloadedObject:
            return value.tag, {"class": value.name, **value.parts}
        if cls in REFUSALS:
            raise CodecFault(*REFUSALS[cls])
        if tag := objects.tag_for(cls):
            parts = objects.parts_of(tag, value, lambda item: self._can_encode(item, depth + 1))
            return tag, {"class": self._classes.remember(cls), **parts}
        raise CodecFault(
            f"is a {cls.__module__}.{cls.__qualname__}, which cannot be stored",
            "Use plain data, a dataclass or a pydantic model, or pass a serializer as RepoSaver(serde=...).",
        )

    def _can_encode(self, value: Any, depth: int) -> bool:
        try:
            self.encode(value, depth)
        except CodecFault:
            return False
        return True

    def _secret(self, name: str, secret: Any) -> Record:
        assert self._vault
        text = secret.decode("latin-1") if type(secret) is bytes else secret
        kept = self._vault.placeholders(text) if self._vault.missing and type(text) is str else []
        secret_id = kept[0].what if kept and kept[0][:2] == (0, len(text)) else self._hide(secret)
        return {TAG: "secret", "class": name, SECRET: secret_id}


def _split_surrogates(text: str) -> list[Json]:
    """JSON readers disagree about lone surrogates, so they are stored as numbers."""
    return [ord(piece) if i % 2 else piece for i, piece in enumerate(_SURROGATE.split(text)) if piece]
