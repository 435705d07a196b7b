"""JSON to Python values. Every call returns fresh objects, because LangGraph changes them in place."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from .._core.errors import RepoCheckpointerError
from .._core.json import TAG, Json, Record, brief
from .._core.limits import MAX_ITEMS
from .._core.secrets import SECRET, Vault
from .._core.tags import PAIR_TAGS
from . import registry
from .base import RESTORE, CodecFault, MessageKind, MissingFault, PastLimitFault, build_model
from .builtins import build_array, build_scalar
from .cache import EncodeCache
from .classes import Classes, UnloadedObject
from .rebuild import rebuild
from .registry import CODEC_BY_TAG, MESSAGE_BY_TAG, PACKAGE_BY_TAG

_OBJECT_TAGS = ("enum", "model", "dataclass", "namedtuple", "subclass", "object")
_NUMPY_BUILDERS: dict[str, Callable[..., Any]] = {"ndarray": build_array, "numpy": build_scalar}
_CONTAINERS = (list, dict)
_PART_TYPES = {"items": list, "shape": list, "unset": list, "fields": dict, "private": dict, "attributes": dict}
_SECRET_ID = re.compile(r"[0-9a-f]{20}")
# Changes can share one value many times over, so a small file can describe a huge one. This is twice the
# encoder's limit, since tags' own keys and the bytes of text count here too.
_MAX_DECODED_ITEMS = 2 * MAX_ITEMS
_BYTES_PER_ITEM = 64
_MAX_DIMENSIONS = 64


class Decoder:
    """Decodes one value.

    The methods that call each other are kept few, because each takes a stack frame for every level of nesting.
    """

    def __init__(self, vault: Vault, classes: Classes, cache: EncodeCache) -> None:
        self._vault = vault
        self._classes = classes
        self._cache = cache
        self._item_count = 0
        self._in_secret = False

    def decode(self, value: Json) -> Any:
        """The Python value that JSON stands for. Raises a `CodecFault` if there is none."""
        if type(value) not in _CONTAINERS:
            return value
        self._item_count += len(value)
        if self._item_count > _MAX_DECODED_ITEMS:
            raise _too_large()
        if type(value) is list:
            return self._list(value)
        if TAG not in value:
            return self._fields(value)
        tag = value[TAG]
        if type(tag) is not str:
            raise CodecFault(f'has {brief(tag)} as its "{TAG}", which must be text', RESTORE)
        kind = MESSAGE_BY_TAG.get(tag)
        if kind is None and tag in PACKAGE_BY_TAG:
            registry.load(PACKAGE_BY_TAG[tag])
            kind = MESSAGE_BY_TAG.get(tag)
        if kind:
            return self._message(kind, value)
        try:
            return self._tagged(tag, value)
        except (CodecFault, RecursionError, RepoCheckpointerError, Warning):
            raise
        except Exception as error:
            # Builders are given whatever the file holds, and each has its own way to object.
            raise CodecFault(f"is not a valid {brief(tag)} value: {brief(value)} ({error})", RESTORE) from error

    def _list(self, value: list[Json]) -> list[Any]:
        """A list's items. This loop is most of the cost of reading a long chat, so it has its names in locals."""
        cached = self._cache.by_json_id.get
        decode = self.decode
        items: list[Any] = []
        try:
            for item in value:
                hit = cached(id(item))
                items.append(hit.copy() if hit else decode(item))
        except CodecFault as fault:
            raise fault.at(len(items)) from fault.__cause__
        return items

    def _fields(self, value: Record) -> dict[str, Any]:
        fields = value.copy()
        try:
            for key, item in value.items():
                if type(item) in _CONTAINERS:
                    fields[key] = self.decode(item)
        except CodecFault as fault:
            raise fault.at(key) from fault.__cause__
        return fields

    def _message(self, kind: MessageKind, value: Record) -> Any:
        """A message, with the defaults that were left out. Fields that its class lacks become its extras."""
        given = self._fields(value)
        del given[TAG]
        names = set(given)
        if not kind.required <= names:
            raise CodecFault(f"is a message without its {min(kind.required - names)!r}", RESTORE)
        fields = kind.defaults.copy()
        for name, make in kind.factories:
            fields[name] = make()
        fields.update(given)
        extra = {}
        if len(fields) > len(kind.defaults):
            extra = {name: fields.pop(name) for name in given if name not in kind.defaults}
        return build_model(kind.cls, fields, names, extra)

    def _tagged(self, tag: str, value: Record) -> Any:
        """The value under any tag but a message's. A malformed one may raise any error."""
        if tag == "str":
            # list.__iter__ refuses anything but a list.
            pieces = [self._piece(part) for part in list.__iter__(value["parts"])]
            self._count_bytes(sum(map(len, pieces)))
            return "".join(pieces)
        if tag == "secret":
            return self._secret(value["class"], self._reveal(value))
        parts = self._fields(value)
        del parts[TAG]
        _check_parts(tag, parts)
        if tag in CODEC_BY_TAG:
            return CODEC_BY_TAG[tag].build(**parts)
        if tag in _NUMPY_BUILDERS:
            built = _NUMPY_BUILDERS[tag](**parts)
            # A wide dtype pads each item.
            self._count_bytes(getattr(built, "nbytes", 0))
            return built
        if tag not in _OBJECT_TAGS:
            raise CodecFault(
                f'has the unknown "{TAG}" {brief(tag)}. A dict of your own with that key is written '
                f'{{"{TAG}": "dict", "items": [[key, value], ...]}}',
                RESTORE,
            )
        name = parts.pop("class")
        cls = self._classes.find(str.__str__(name))  # That refuses anything but text.
        return UnloadedObject(tag, name, parts) if cls is None else rebuild(tag, cls, parts)

    def _count_bytes(self, size: int) -> None:
        self._item_count += size // _BYTES_PER_ITEM
        if self._item_count > _MAX_DECODED_ITEMS:
            raise _too_large()

    def _piece(self, part: Json) -> Any:
        """One piece of a text: text, the number of a lone surrogate, or a reference to a secret."""
        if type(part) is str:
            return part
        if type(part) is int:
            return chr(part)
        return self._reveal(part)

    def _reveal(self, reference: Record) -> Any:
        """The secret that a reference names, or its placeholder."""
        if not _SECRET_ID.fullmatch(reference[SECRET]):
            raise ValueError("that is no secret's id")
        if self._in_secret:
            raise ValueError("a secret holds no other")
        self._in_secret = True
        try:
            return self.decode(self._vault.reveal(reference[SECRET]))
        finally:
            self._in_secret = False

    def _secret(self, name: str, secret: Any) -> Any:
        """A secret in the class that held it, such as `SecretStr`."""
        cls: Any = self._classes.find(name)
        if cls is None:
            return UnloadedObject("secret", name, {"value": secret})
        if not callable(getattr(cls, "get_secret_value", None)):
            raise MissingFault(f"was stored as a secret, which {name} is not", "Migrate the value.")
        if cls.__name__ == "SecretBytes" and type(secret) is str:
            secret = secret.encode()  # A placeholder is text.
        return cls(secret)


def _check_parts(tag: str, parts: dict[str, Any]) -> None:
    """Refuse parts of the wrong type.

    Builders loop over them, and a `range` in a list's place would keep them busy for ever.
    """
    for name in parts.keys() & _PART_TYPES.keys():
        if type(parts[name]) is not _PART_TYPES[name]:
            raise TypeError(f"{name} must be a {_PART_TYPES[name].__name__}")
    if tag in PAIR_TAGS and any(type(pair) is not list for pair in parts["items"]):
        raise TypeError("each item must be a list of a key and a value")
    shape = parts.get("shape", ())
    if len(shape) > _MAX_DIMENSIONS or any(type(length) is not int for length in shape):
        raise TypeError("the shape must be a few whole numbers")


def _too_large() -> CodecFault:
    return PastLimitFault(f"is past the limit of {MAX_ITEMS:,} items in one value", RESTORE)
