"""Reading, writing and comparing values in the official serializer's format, without the user's classes.

That format is msgpack. An object is an extension which holds a module, a name, and what to call that with. Here, an
`UnloadedObject` stands in for each object of a user's class. Early releases wrote the same facts as JSON.
"""

from __future__ import annotations

import dataclasses
import datetime as dt
import ipaddress
import json
import pathlib
import pickle
import re
from collections import deque
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import ormsgpack
from langchain_core.documents import Document
from langgraph.checkpoint.serde import jsonplus as wire
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.store.base import Item
from langgraph.types import Interrupt, Send
from pydantic import BaseModel, ValidationError

from .._codec import Classes, UnloadedObject
from .._codec.base import name_of
from .._codec.builtins import build_array
from .._codec.classes import current_name
from .._codec.langchain import channel_types, message_kinds
from .._core.errors import CorruptionError, MissingError
from .._core.json import digest, walk

_OFFICIAL = wire.JsonPlusSerializer(allowed_msgpack_modules=None)
_STOCK = Classes(standins=True)
_MESSAGE_CLASSES = frozenset(kind.cls for kind in message_kinds().values())
# Without the class, only its name can tell that an object is a secret.
_SECRET_CLASS = re.compile(r"Secret(?:Str|Bytes)$|:Secret(?:\[|$)")
_USE_OWN_SERIALIZER = "Copy it in your program, with copy_threads() and a saver that has your serializer."
_DIGEST_LENGTH = 32


def _hashable(item: Any) -> Any:
    """An item of a set, in which a list can only have been a tuple."""
    return tuple(map(_hashable, item)) if type(item) is list else item


_ADDRESSES = (getattr(ipaddress, f"IPv{v}{kind}") for v in "46" for kind in ("Address", "Interface", "Network"))
_PLAIN = (dt.date, dt.time, dt.timedelta, dt.timezone, Decimal, UUID, ZoneInfo, deque, Interrupt, *_ADDRESSES)
# All that reading may call, beside the codec's stock classes, by its stored name.
_CALLABLE: dict[str, Callable[..., Any]] = {
    **{name_of(cls): cls for cls in (*_PLAIN, *_MESSAGE_CLASSES)},
    **{f"{module}:PosixPath": pathlib.Path for module in ("pathlib", "pathlib._local")},
    "builtins:set": lambda items: set(map(_hashable, items)),
    "builtins:frozenset": lambda items: frozenset(map(_hashable, items)),
    "re:compile": lambda pattern, flags: re.compile(pattern, flags & ~re.DEBUG),
    name_of(Send): lambda node, arg, timeout=None: Send(node, arg, timeout=timeout),
    # The names of early releases.
    "pathlib:Path": pathlib.Path,
    "builtins:bytes": bytes.fromhex,
    "builtins:bytearray": bytearray.fromhex,
    "langgraph.constants:Send": Send,
    "langgraph.constants:Interrupt": Interrupt,
}
# In JSON, LangChain's own classes go by ids that need not be the paths of modules.
_BY_LANGCHAIN_NAME: dict[str, type] = {cls.__name__: cls for cls in _MESSAGE_CLASSES | {Document}}


class StandinSerializer(SerializerProtocol):
    """Stands in for the official serializer. Reading imports nothing, and calls only what this module lists."""

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return _OFFICIAL.dumps_typed(_packable(obj))

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, content = data
        if kind in ("null", "bytes", "bytearray"):
            return _OFFICIAL.loads_typed(data)
        if kind not in ("msgpack", "json"):
            cause = f"a value is {_describe_format(kind)} ({kind}), and only your program can read it."
            raise MissingError(cause, where="a value", fix=_USE_OWN_SERIALIZER)
        try:
            return json.loads(content, object_hook=_from_json) if kind == "json" else _load(content)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
            cause = f"a value cannot be read ({error})."
            raise CorruptionError(cause, where="a value", fix=_USE_OWN_SERIALIZER) from error


def _describe_format(kind: str) -> str:
    if kind == "pickle":
        return "pickled"
    return "encrypted" if "+" in kind else "in another format"


def _unpack(data: bytes, build: Callable[[int, bytes], Any]) -> Any:
    """Read msgpack, with `build` for each extension."""
    # msgpack replaces an error in `build` with one that says nothing, so the error is carried around it.
    errors: list[Exception] = []

    def hook(code: int, inner: bytes) -> Any:
        try:
            return build(code, inner)
        except Exception as error:
            errors.append(error)
            raise

    try:
        return ormsgpack.unpackb(data, ext_hook=hook, option=ormsgpack.OPT_NON_STR_KEYS)
    except ValueError:
        if errors:
            raise errors[0] from None
        raise


def _load(data: bytes) -> Any:
    return _unpack(data, lambda code, inner: _build(code, _load(inner)))


def _build(code: int, content: Any) -> Any:
    """The object that an extension stands for."""
    if code == wire.EXT_DELTA_SNAPSHOT:
        return channel_types().DeltaSnapshot(content)
    if code == wire.EXT_NUMPY_ARRAY:
        dtype, shape, order, data = content
        return build_array(dtype, shape[::-1], data=data).T if order == "F" else build_array(dtype, shape, data=data)
    if code > wire.EXT_PYDANTIC_V2:
        raise ValueError(f"its msgpack extension {code} is unknown")
    name = f"{content[0]}:{content[1]}"
    arguments = content[2]
    if code == wire.EXT_METHOD_SINGLE_ARG:  # It writes only datetimes so.
        return dt.datetime.fromisoformat(arguments)
    known: Any = _CALLABLE.get(name) or _STOCK.find(name)
    if not known:
        return _standin(code, name, arguments)
    if code == wire.EXT_CONSTRUCTOR_SINGLE_ARG:
        return known(arguments)
    if code == wire.EXT_CONSTRUCTOR_POS_ARGS:
        return known(*arguments)
    try:
        return known(**arguments)
    except ValidationError:
        return known.model_construct(**arguments)


def _from_json(value: dict[str, Any]) -> Any:
    """The object that a JSON object stands for: `"lc": 1` marks one of LangChain's, and `"lc": 2` any other."""
    if value.get("lc") not in (1, 2) or value.get("type") != "constructor" or not value.get("id"):
        return value
    *package, name = value["id"]
    module = ".".join(package)
    args, kwargs, method = value.get("args") or [], value.get("kwargs") or {}, value.get("method")
    if value["lc"] == 1 and module.startswith("langchain") and name in _BY_LANGCHAIN_NAME:
        module = _BY_LANGCHAIN_NAME[name].__module__
    if method == "fromisoformat":
        return dt.datetime.fromisoformat(*args)
    if args and kwargs:  # It writes only times so.
        return _CALLABLE[f"{module}:{name}"](*args, **kwargs)
    if len(args) == 1:
        return _build(wire.EXT_CONSTRUCTOR_SINGLE_ARG, [module, name, args[0]])
    if args:
        return _build(wire.EXT_CONSTRUCTOR_POS_ARGS, [module, name, args])
    is_model = value["lc"] == 1 or "construct" in str(method)
    return _build(wire.EXT_PYDANTIC_V2 if is_model else wire.EXT_CONSTRUCTOR_KW_ARGS, [module, name, kwargs])


def holds_secret_object(json_value: Any) -> bool:
    """Whether JSON that an early release wrote, and that nothing has rebuilt, holds an object such as a `SecretStr`."""
    ids = (item.get("id") for item in walk(json_value) if type(item) is dict and "lc" in item)
    return any(type(path) is list and path and _SECRET_CLASS.search(f":{path[-1]}") for path in ids)


def _standin(code: int, name: str, arguments: Any) -> UnloadedObject:
    """An object of a user's class. The tag is the likeliest, and `"flat"` lets the codec correct it from the class."""
    if code == wire.EXT_CONSTRUCTOR_SINGLE_ARG:
        if _SECRET_CLASS.search(name):
            return UnloadedObject("secret", name, {"value": arguments})
        return UnloadedObject("enum", name, {"value": arguments, "flat": True})
    if code == wire.EXT_CONSTRUCTOR_POS_ARGS:
        return UnloadedObject("object", name, {"args": arguments, "flat": True})
    has_fields = type(arguments) is dict and all(type(key) is str for key in arguments)
    tag = "dataclass" if code == wire.EXT_CONSTRUCTOR_KW_ARGS else "model"
    return UnloadedObject(tag, name, {"fields": arguments if has_fields else {"root": arguments}, "flat": True})


def _ext(code: int, name: str, *content: Any) -> ormsgpack.Ext:
    """An extension for an object of the named class. The format keeps only the last part of a nested class's name."""
    module, _, qualname = current_name(name).partition(":")
    outer, bracket, parameters = qualname.partition("[")
    short = outer.rpartition(".")[2] + bracket + parameters
    return ormsgpack.Ext(code, _OFFICIAL.dumps_typed([module, short, *content])[1])


def _packable(value: Any) -> Any:
    """A value that the official serializer can write: each stand-in becomes the extension for the real object."""
    cls = type(value)
    if cls is str or cls is int or value is None:
        return value
    if cls is UnloadedObject:
        return _packable_standin(value)
    if cls is channel_types().DeltaSnapshot:
        return cls(_packable(value.value))
    if isinstance(value, dict):
        return {_key(key): _packable(item) for key, item in value.items()}
    if cls in (list, tuple):
        return [_packable(item) for item in value]
    if cls in (set, frozenset, deque):
        return _ext(wire.EXT_CONSTRUCTOR_SINGLE_ARG, name_of(cls), _packable(list(value)))
    if cls is Send:
        timeout = [] if value.timeout is None else [value.timeout]
        return _ext(wire.EXT_CONSTRUCTOR_POS_ARGS, name_of(cls), [value.node, _packable(value.arg), *timeout])
    if isinstance(value, Item):
        return _ext(wire.EXT_PYDANTIC_V1, name_of(cls), _packable(value.dict()))
    if cls in _MESSAGE_CLASSES or cls is Interrupt or _STOCK.find(name_of(cls)):
        if isinstance(value, BaseModel):
            return _model(name_of(cls), dict(value))
        fields = _fields_of(value)
        if fields is not None:
            return _ext(wire.EXT_CONSTRUCTOR_KW_ARGS, name_of(cls), _packable(fields))
    return value


def _packable_standin(value: UnloadedObject) -> Any:
    parts = value.parts
    if "args" in parts:
        return _ext(wire.EXT_CONSTRUCTOR_POS_ARGS, value.name, _packable(parts["args"]))
    if value.tag == "model":
        return _model(value.name, parts["fields"])
    if "fields" in parts:
        return _ext(wire.EXT_CONSTRUCTOR_KW_ARGS, value.name, _packable(parts["fields"]))
    inner = parts["value"]
    if value.tag == "subclass" and isinstance(inner, set | frozenset | deque):
        inner = list(inner)
    elif value.tag == "subclass" and not isinstance(inner, str | Decimal):
        return _packable(inner)
    return _ext(wire.EXT_CONSTRUCTOR_SINGLE_ARG, value.name, _packable(inner))


def _model(name: str, fields: dict[str, Any]) -> ormsgpack.Ext:
    return _ext(wire.EXT_PYDANTIC_V2, name, _packable(flattened(fields)), "model_validate_json")


def flattened(value: Any) -> Any:
    """What pydantic's `model_dump` makes of a field: its models and dataclasses become dicts."""
    if type(value) is UnloadedObject:
        fields = value.parts.get("fields")
        if fields is None:
            return value
        if value.tag == "model" and fields.keys() == {"root"}:
            return flattened(fields["root"])
        return flattened(list(fields.values()) if value.tag == "namedtuple" else fields)
    if isinstance(value, dict | BaseModel):
        return {key: flattened(item) for key, item in dict(value).items()}
    if type(value) in (list, tuple, deque):
        return type(value)(map(flattened, value))
    return value


def _key(key: Any) -> Any:
    """A dict's key as msgpack can hold it. An enum there is written as its value."""
    if type(key) is tuple:
        return tuple(map(_key, key))
    return key.parts["value"] if type(key) is UnloadedObject and "value" in key.parts else key


def _fields_of(value: Any) -> dict[str, Any] | None:
    """The fields of a dataclass or a named tuple, or `None` for anything else."""
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    names = getattr(value, "_fields", ())
    return {name: getattr(value, name) for name in names} if names else None


def value_digest(value: Any) -> str:
    """Equal only for values that are stored alike. Equal values can differ in it, as sets in another order do."""
    return digest(repr(_packed(value)).encode(), _DIGEST_LENGTH)


def alike(a: Any, b: Any) -> bool:
    """Whether the official serializer would give the same back for two values, as it does for a tuple and a list."""
    a_kind, a_data = _packed(a)
    b_kind, b_data = _packed(b)
    if (a_kind, a_data) == (b_kind, b_data):
        return True
    if a_kind == b_kind == "msgpack":
        return repr(_outline(a_data)) == repr(_outline(b_data))
    return type(a) is type(b) and (a == b) is True


def _packed(value: Any) -> tuple[str, bytes]:
    try:
        return StandinSerializer().dumps_typed(value)
    except TypeError:
        # Only a saver with another serializer can hold it. These bytes are compared, and never loaded.
        return "pickle", pickle.dumps(value)


def _outline(data: bytes) -> Any:
    """Packed data without what two copies of a value may differ in: classes' modules and kinds, and sets' order."""
    return _unpack(data, _outline_object)


def _outline_object(code: int, data: bytes) -> Any:
    content = _outline(data)
    if code > wire.EXT_PYDANTIC_V2:
        return code, content
    name, arguments = content[1:3]
    if code == wire.EXT_CONSTRUCTOR_SINGLE_ARG and name != "deque" and type(arguments) is list:
        return name, sorted(map(repr, arguments))
    return name, arguments
