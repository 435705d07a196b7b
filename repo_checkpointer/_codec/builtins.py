"""How the standard library's types and numpy's values are stored: a tag each, with a way in and a way out.

A builder is given whatever a file holds, so it checks what its class would accept too readily.
"""

from __future__ import annotations

import datetime as dt
import importlib
import ipaddress
import math
import pathlib
import re
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from .base import CodecFault, MissingFault, TagCodec

# The only factories that a stored defaultdict may have, by name.
_FACTORIES: dict[str | None, Any] = {None: None} | {
    cls.__name__: cls for cls in (list, dict, set, int, float, str, bool, tuple, deque, Counter, Decimal)
}

_PURE_PATHS = {"posix": pathlib.PurePosixPath, "windows": pathlib.PureWindowsPath}

# Python refuses to convert very long numbers to and from decimal, so longer ones are in hex.
_MAX_DECIMAL_BITS = 1999
# An array with more numbers than this is stored as bytes.
_MAX_READABLE_ITEMS = 1024
_MAX_ARRAY_BYTES = 1 << 30


class Verbatim(NamedTuple):
    """Text of our own making, which is not searched for secrets."""

    text: str


def _as_text(tag: str, cls: type, parse: Callable[[str], Any] | None = None) -> TagCodec:
    """For a class that is stored as its `str()`, and read by `parse` or else by the class itself."""

    def build(value: str) -> Any:
        return (parse or cls)(_typed(value, str))

    return TagCodec(tag, cls, lambda value: {"value": str(value)}, build)


def _as_items(tag: str, cls: type) -> TagCodec:
    return TagCodec(tag, cls, lambda value: {"items": list(value)}, lambda items: cls(_typed(items, list)))


def _as_pairs(tag: str, cls: type) -> TagCodec:
    return TagCodec(tag, cls, lambda value: {"items": _pairs(value)}, lambda items: cls(_from_pairs(items)))


def _typed(value: Any, cls: type) -> Any:
    if type(value) is not cls:
        raise TypeError(f"expected a {cls.__name__}")
    return value


def _pairs(mapping: Any) -> list[list[Any]]:
    return [list(pair) for pair in list(mapping.items())]


def _from_pairs(items: list[list[Any]]) -> dict[Any, Any]:
    mapping = dict(map(tuple, _typed(items, list)))
    if len(mapping) != len(items):
        raise ValueError("a key stands twice")
    return mapping


def _moment_parts(value: dt.datetime | dt.time) -> dict[str, Any]:
    """ISO text, with the zone and the fold where that text alone would lose them.

    Any other library's zone is kept as the offset that it has at this moment, as the official serializer does.
    """
    parts: dict[str, Any] = {"value": value.isoformat()}
    zone = value.tzinfo
    if type(zone) is ZoneInfo or (type(zone) is dt.timezone and "name" in _timezone_parts(zone)):
        parts["zone"] = zone
    if value.fold:
        parts["fold"] = 1
    return parts


def _moment_builder(cls: type[dt.datetime] | type[dt.time]) -> Callable[..., Any]:
    def build(value: str, zone: dt.tzinfo | None = None, fold: int = 0) -> Any:
        moment = cls.fromisoformat(value)
        return moment.replace(tzinfo=zone or moment.tzinfo, fold=fold)

    return build


def _timezone_parts(zone: dt.timezone) -> dict[str, Any]:
    """The offset, and the name if that is not the one which the offset gives."""
    offset = zone.utcoffset(None)
    name = zone.tzname(None)
    if name == dt.timezone(offset).tzname(None):
        return {"offset": offset}
    return {"offset": offset, "name": name}


def _zoneinfo_parts(zone: ZoneInfo) -> dict[str, Any]:
    if zone.key is None:
        raise CodecFault("has a time zone that was read from a file", "Use ZoneInfo(key).")
    return {"value": zone.key}


def _defaultdict_parts(value: defaultdict[Any, Any]) -> dict[str, Any]:
    name = getattr(value.default_factory, "__name__", None)
    if _FACTORIES.get(name) is not value.default_factory:
        raise CodecFault("is a defaultdict whose factory is a function, and no file may name one", "Store dict(value).")
    return {"factory": name, "items": _pairs(value)}


def _int_parts(value: int) -> dict[str, Any]:
    return {"value": Verbatim(str(value) if value.bit_length() <= _MAX_DECIMAL_BITS else hex(value))}


def _fraction(value: str) -> Fraction:
    # Not Fraction(value), which would work out an exponent of any size.
    numerator, _, denominator = value.partition("/")
    return Fraction(int(numerator), int(denominator or 1))


def path_system(path: pathlib.PurePath) -> dict[str, Any]:
    """Which system a path is from, if the other one would read its text differently."""
    text = str(path)
    if "\\" not in text and ":" not in text:
        return {}
    return {"system": "windows" if isinstance(path, pathlib.PureWindowsPath) else "posix"}


def _path(value: str, system: str | None = None) -> pathlib.PurePath:
    """A path of this system with the stored one's names. If there is none, a pure path of the other system."""
    if system is None:
        # Format 1 did not say, but Windows writes no slashes.
        is_windows = "/" not in _typed(value, str) and re.match(r"[A-Za-z]:\\|\\\\", value)
        system = "windows" if is_windows else "posix" if "/" in value else None
    if system is None:
        return pathlib.Path(value)
    stored = _PURE_PATHS[system](_typed(value, str))
    if isinstance(pathlib.Path(), type(stored)):
        return pathlib.Path(value)
    here = pathlib.Path(stored.as_posix())
    names = stored.parts[bool(stored.anchor) :]
    is_same = not stored.drive and not here.drive and here.parts[bool(here.anchor) :] == names
    return here if is_same else stored


BUILTINS = (
    TagCodec("int", int, _int_parts, lambda value: int(value, 0)),
    _as_text("float", float),
    _as_text("complex", complex),
    _as_text("decimal", Decimal),
    _as_text("fraction", Fraction, _fraction),
    _as_text("uuid", UUID),
    _as_text("date", dt.date, dt.date.fromisoformat),
    TagCodec("path", type(pathlib.Path()), lambda v: {"value": str(v)}, _path),
    _as_text("posix_path", pathlib.PurePosixPath),
    _as_text("windows_path", pathlib.PureWindowsPath),
    _as_text("ipv4_address", ipaddress.IPv4Address),
    _as_text("ipv4_interface", ipaddress.IPv4Interface),
    _as_text("ipv4_network", ipaddress.IPv4Network),
    _as_text("ipv6_address", ipaddress.IPv6Address),
    _as_text("ipv6_interface", ipaddress.IPv6Interface),
    _as_text("ipv6_network", ipaddress.IPv6Network),
    TagCodec(
        "bytes",
        bytes,
        lambda v: {"base64": Verbatim(b64encode(v).decode())},
        lambda base64: b64decode(base64, validate=True),
    ),
    TagCodec("bytearray", bytearray, lambda v: {"value": bytes(v)}, lambda value: bytearray(_typed(value, bytes))),
    TagCodec("memoryview", memoryview, lambda v: {"value": bytes(v)}, lambda value: memoryview(value)),
    _as_items("tuple", tuple),
    _as_items("set", set),
    _as_items("frozenset", frozenset),
    _as_pairs("dict", dict),
    _as_pairs("ordered_dict", OrderedDict),
    _as_pairs("counter", Counter),
    TagCodec(
        "defaultdict",
        defaultdict,
        _defaultdict_parts,
        lambda factory, items: defaultdict(_FACTORIES[factory], _from_pairs(items)),
    ),
    TagCodec(
        "deque",
        deque,
        lambda v: {"maxlen": v.maxlen, "items": list(v)},
        lambda items, maxlen=None: deque(_typed(items, list), maxlen),
    ),
    TagCodec(
        "range",
        range,
        lambda v: {"start": v.start, "stop": v.stop, "step": v.step},
        lambda start, stop, step: range(start, stop, step),
    ),
    TagCodec("datetime", dt.datetime, _moment_parts, _moment_builder(dt.datetime)),
    TagCodec("time", dt.time, _moment_parts, _moment_builder(dt.time)),
    TagCodec(
        "timedelta",
        dt.timedelta,
        lambda v: {"days": v.days, "seconds": v.seconds, "microseconds": v.microseconds},
        dt.timedelta,
    ),
    TagCodec("timezone", dt.timezone, _timezone_parts, dt.timezone),
    TagCodec("zoneinfo", ZoneInfo, _zoneinfo_parts, lambda value: ZoneInfo(value)),
    TagCodec(
        "regex",
        re.Pattern,
        lambda v: {"value": v.pattern, "flags": v.flags},
        lambda value, flags: re.compile(value, flags & ~re.DEBUG),
    ),
)


def array_parts(numpy: Any, value: Any) -> tuple[str, dict[str, Any]]:
    """The tag and the parts of a numpy array or scalar."""
    if isinstance(value, numpy.ndarray) and type(value) is not numpy.ndarray:
        raise CodecFault(
            f"is a {type(value).__name__}, which would come back a plain array", "Store numpy.asarray(value)."
        )
    array = numpy.asarray(value)
    dtype = array.dtype
    if dtype.hasobject and dtype.kind != "O":
        raise CodecFault(f"has the dtype {dtype}, which holds pointers", "Convert it with astype().")
    parts: dict[str, Any] = {"dtype": numpy.lib.format.dtype_to_descr(dtype)}
    # Booleans, integers and floats that Python's own hold exactly.
    is_number = dtype.kind in "biuf" and dtype.itemsize <= 8
    if isinstance(value, numpy.generic):
        return "numpy", parts | {"value": array.item() if is_number else array.tobytes()}
    parts["shape"] = list(array.shape)
    if array.flags.f_contiguous and not array.flags.c_contiguous:
        parts["order"] = "F"
    # Text stays text, so that it is searched for secrets.
    if dtype.kind in "OU" or (is_number and array.size <= _MAX_READABLE_ITEMS):
        return "ndarray", parts | {"items": array.ravel().tolist()}
    return "ndarray", parts | {"data": array.tobytes()}


def build_scalar(dtype: Any, value: Any) -> Any:
    """A numpy scalar, from its number or its bytes."""
    array = build_array(dtype, [], data=value) if type(value) is bytes else build_array(dtype, [], [value])
    return array[()]


def build_array(
    dtype: Any, shape: list[int], items: list[Any] | None = None, data: bytes = b"", order: str = "C"
) -> Any:
    """A numpy array, from its `items` or else from its bytes."""
    try:
        numpy = importlib.import_module("numpy")
    except ImportError:
        raise MissingFault("is a numpy value, and numpy is not installed", "Install it.") from None
    kind = numpy.lib.format.descr_to_dtype(dtype)
    if items is None:
        flat = numpy.frombuffer(data, kind) if data else numpy.zeros(0 if kind.itemsize else 1, kind)
    elif len(items) != math.prod(shape) or len(items) * kind.itemsize > _MAX_ARRAY_BYTES:
        raise ValueError("the items do not fit the shape")
    else:
        flat = numpy.empty(len(items), kind)
        for i, item in enumerate(items):
            flat[i] = item
    return flat.reshape(shape).copy(order=order)
