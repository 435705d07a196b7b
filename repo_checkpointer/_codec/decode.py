"""JSON to Python values. Every call returns fresh objects, because LangGraph changes them in place."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from .._core.errors import RepoCheckpointerError
from .._core.json import TAG, Json, Record, brief
from .._core.limits import ITEM_BYTES, MAX_EXPANDED_BYTES, MAX_ITEMS
from .._core.process import cached_property
from .._core.secrets import SECRET, Vault
from .._core.shared import SHARED, shared_parts
from .._core.tags import PAIR_TAGS
from . import registry
from .base import RESTORE, CodecFault, MessageKind, MissingFault, PastLimitFault, UnknownClassFault, build_model
from .builtins import build_array, build_scalar
from .cache import EncodeCache
from .classes import Classes, UnloadedObject
from .imported import rebuild_by_annotations, rebuild_imported
from .links import OpenLinks
from .rebuild import rebuild
from .registry import CODEC_BY_TAG, MESSAGE_BY_TAG, PACKAGE_BY_TAG

_OBJECT_TAGS = ("enum", "model", "dataclass", "namedtuple", "subclass", "object")
_NUMPY_BUILDERS: dict[str, Callable[..., Any]] = {"ndarray": build_array, "numpy": build_scalar}
_CONTAINERS = (list, dict)
_PART_TYPES = {
    **dict.fromkeys(("items", "shape", "unset", "setup"), (list,)),
    **dict.fromkeys(("fields", "private", "attributes"), (dict,)),
    "dumped": (list, bool),
    "rules": (str,),
}
_SECRET_ID = re.compile(r"[0-9a-f]{20}")
# Changes can share one value many times over, so a small file can describe a huge one. This is twice the
# encoder's limit, since tags' own keys and the bytes of text count here too.
_MAX_DECODED_ITEMS = 2 * MAX_ITEMS
_MAX_REPEATED_ITEMS = 4 * MAX_EXPANDED_BYTES // ITEM_BYTES
_BYTES_PER_ITEM = 64
_MAX_DIMENSIONS = 64


class Decoder:
    """Decodes one value, or several that share parts. `whole` is the JSON in which those parts are.

    The methods that call each other are kept few, because each takes a stack frame for every level of nesting.
    """

    def __init__(self, vault: Vault, classes: Classes, cache: EncodeCache, whole: Json = None) -> None:
        self._vault = vault
        self._classes = classes
        self._cache = cache
        self._item_count = 0
        self._in_secret = False
        self._links = OpenLinks()
        self._open_models = 0
        self._unknown: list[UnknownClassFault] = []
        self._whole = whole
        self._shared: dict[tuple[str, int], tuple[Any, int]] = {}
        """Each shared part that was decoded, and its number of items.

        The key is its id and the `id` of its JSON, since an editor may give one place a value of its own.
        """
        self._repeated_count = 0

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
        cache = self._cache
        cached = cache.by_json_id.get
        decode = self.decode
        items: list[Any] = []
        try:
            for item in value:
                hit = cached(id(item))
                items.append(hit.copy(cache) if hit else decode(item))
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
        fields = kind.defaults | given
        for name, make in kind.factories:
            if name not in names:
                fields[name] = make()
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
        unknown_before = len(self._unknown)
        if tag == "link":
            return self._links.link(value["up"])
        if tag == SHARED:
            json = self._shared_json(value)
            part_key = value["id"], id(json)
            if part_key in self._shared:
                return self._shared_again(part_key)
            before = self._item_count + self._repeated_count
            part = self.decode(json)
            if len(self._unknown) > unknown_before:
                return part  # It has stand-ins, which each model that holds it must resolve.
            self._shared[part_key] = part, self._item_count + self._repeated_count - before
            return part
        # As `_fields`, which would take one more frame.
        parts = {}
        self._open_models += tag == "model"
        if tag in _OBJECT_TAGS:
            self._links.begin()
        for key, item in value.items():
            try:
                parts[key] = self.decode(item)
            except CodecFault as fault:
                raise fault.at(key) from fault.__cause__
        self._open_models -= tag == "model"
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
        instance = self._object(tag, parts, unknown_before)
        self._links.end(None if type(instance) is UnloadedObject else instance, parts)
        return instance

    def _object(self, tag: str, parts: dict[str, Any], unknown_before: int) -> Any:
        """An instance of a user's class.

        The official serializer stores no inner model's name, and so never misses one that is gone. So inside a model,
        an unknown class gets a stand-in, until that model's annotations say what is due in its place.
        """
        name = parts.pop("class")
        try:
            cls = self._classes.find(str.__str__(name))  # That refuses anything but text.
        except UnknownClassFault as fault:
            if not self._open_models:
                raise
            self._unknown.append(fault)
            cls = None
        if cls is None:
            return UnloadedObject(tag, name, parts)
        if tag == "model" and len(self._unknown) > unknown_before:
            faults = self._unknown[unknown_before:]
            del self._unknown[unknown_before:]
            return rebuild_by_annotations(cls, parts, faults)
        if parts.get("flat") is True:
            return rebuild_imported(tag, cls, parts)
        return rebuild(tag, cls, parts, self._classes.may_convert)

    @cached_property
    def _shared_parts(self) -> dict[str, Json]:
        return shared_parts(self._whole)

    def _shared_json(self, mark: Record) -> Json:
        """The part that a mark has or names. An editor may have sorted the keys, so it may stand further on."""
        others = mark.keys() - {TAG, "id", "value"}
        if others:
            cause = f"stands for a shared part, and cannot have the key {brief(min(others))}"
            raise CodecFault(cause, "Put the whole new value in its place, or use the command edit with --set.")
        if "value" in mark:
            return mark["value"]
        if mark["id"] not in self._shared_parts:
            cause = f"names the shared part {brief(mark['id'])}, which stands nowhere in the value"
            raise MissingFault(cause, 'Give one place that names it the part, as its "value".')
        return self._shared_parts[mark["id"]]

    def _shared_again(self, key: tuple[str, int]) -> Any:
        part, count = self._shared[key]
        self._repeated_count += count
        if self._repeated_count > _MAX_REPEATED_ITEMS:
            raise PastLimitFault(f"is past the limit of {MAX_EXPANDED_BYTES >> 30} GB when written out", RESTORE)
        return part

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
        if type(secret) is cls:
            return secret
        if cls.__name__ == "SecretBytes" and type(secret) is str:
            secret = secret.encode()  # A placeholder is text.
        return cls(secret)


def _check_parts(tag: str, parts: dict[str, Any]) -> None:
    """Refuse parts of the wrong type.

    Builders loop over them, and a `range` in a list's place would keep them busy for ever.
    """
    for name in parts.keys() & _PART_TYPES.keys():
        if type(parts[name]) not in _PART_TYPES[name]:
            raise TypeError(f"{name} must be a {_PART_TYPES[name][0].__name__}")
    if tag in PAIR_TAGS and any(type(pair) is not list for pair in parts["items"]):
        raise TypeError("each item must be a list of a key and a value")
    shape = parts.get("shape", ())
    if len(shape) > _MAX_DIMENSIONS or any(type(length) is not int for length in shape):
        raise TypeError("the shape must be a few whole numbers")


def _too_large() -> CodecFault:
    return PastLimitFault(f"is past the limit of {MAX_ITEMS:,} items in one value", RESTORE)
