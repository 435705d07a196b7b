"""The standard library's types: a tag each, with a way in and a way out."""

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

_FACTORIES: dict[str | None, Any] = {None: None} | {
    cls.__name__: cls for cls in (list, dict, set, int, float, str, bool, tuple, deque, Counter, Decimal)
}

_READABLE_ITEMS = 1024


def _as_text(tag: str, cls: type, parse: Callable[[str], Any] | None = None) -> TagCodec:
    def build(value: str) -> Any:
        return (parse or cls)(_typed(value, str))

    return TagCodec(tag, cls, lambda value: {"value": str(value)}, build)


def _as_items(tag: str, cls: type) -> TagCodec:
    return TagCodec(tag, cls, lambda value: {"items": list(value)}, lambda items: cls(_typed(items, list)))


def _as_pairs(tag: str, cls: type) -> TagCodec:
    return TagCodec(tag, cls, lambda value: {"items": _pairs(value)}, lambda items: cls(_from_pairs(items)))


class Verbatim(NamedTuple):
    """Text of our own making, which is not searched for secrets."""

    text: str


def _typed(value: Any, cls: type) -> Any:
    if type(value) is not cls:
        raise TypeError(f"expected a {cls.__name__}")
    return value


def _pairs(mapping: Any) -> list[list[Any]]:
    return [list(pair) for pair in list(mapping.items())]


def _from_pairs(items: list[list[Any]]) -> dict[Any, Any]:
    if len(mapping := dict(map(tuple, _typed(items, list)))) != len(items):
        raise ValueError("a key stands twice")
    return mapping


def _moment_parts(value: dt.datetime | dt.time) -> dict[str, Any]:
    parts: dict[str, Any] = {"value": value.isoformat()}
    zone = value.tzinfo
    if type(zone) is ZoneInfo or (type(zone) is dt.timezone and len(_zone_parts(zone)) > 1):
        parts["zone"] = zone
    # Any other library's zone is kept as the offset that it has at this moment, as the official serializer does.
    return parts | ({"fold": 1} if value.fold else {})


def _moment(cls: type[dt.datetime] | type[dt.time]) -> Callable[..., Any]:
    def build(value: str, zone: dt.tzinfo | None = None, fold: int = 0) -> Any:
        moment = cls.fromisoformat(value)
        return moment.replace(tzinfo=zone or moment.tzinfo, fold=fold)

    return build


def _zone_parts(zone: dt.timezone) -> dict[str, Any]:
    offset, name = zone.utcoffset(None), zone.tzname(None)
    return {"offset": offset} | ({} if name == dt.timezone(offset).tzname(None) else {"name": name})


def _zone_key(zone: ZoneInfo) -> dict[str, Any]:
    if zone.key is None:
        raise CodecFault("has a time zone that was read from a file", "Use ZoneInfo(key).")
    return {"value": zone.key}


def _defaultdict_parts(value: defaultdict[Any, Any]) -> dict[str, Any]:
    name = getattr(value.default_factory, "__name__", None)
    if _FACTORIES.get(name) is not value.default_factory:
        raise CodecFault("is a defaultdict whose factory is a function, and no file may name one", "Store dict(value).")
    return {"factory": name, "items": _pairs(value)}


def _int_text(value: int) -> dict[str, Any]:
    # Python refuses to convert very long numbers to and from decimal.
    return {"value": Verbatim(str(value) if value.bit_length() < 2000 else hex(value))}


def _fraction(value: str) -> Fraction:
    top, _, bottom = value.partition("/")
    return Fraction(int(top), int(bottom or 1))


BUILTINS = (
    TagCodec("int", int, _int_text, lambda value: int(value, 0)),
    _as_text("float", float),
    _as_text("complex", complex),
    _as_text("decimal", Decimal),
    _as_text("fraction", Fraction, _fraction),
    _as_text("uuid", UUID),
    _as_text("date", dt.date, dt.date.fromisoformat),
    _as_text("path", type(pathlib.Path())),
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
    TagCodec("datetime", dt.datetime, _moment_parts, _moment(dt.datetime)),
    TagCodec("time", dt.time, _moment_parts, _moment(dt.time)),
    TagCodec(
        "timedelta",
        dt.timedelta,
        lambda v: {"days": v.days, "seconds": v.seconds, "microseconds": v.microseconds},
        dt.timedelta,
    ),
    TagCodec("timezone", dt.timezone, _zone_parts, dt.timezone),
    TagCodec("zoneinfo", ZoneInfo, _zone_key, lambda value: ZoneInfo(value)),
    TagCodec(
        "regex",
        re.Pattern,
        lambda v: {"value": v.pattern, "flags": v.flags},
        lambda value, flags: re.compile(value, flags & ~re.DEBUG),
    ),
)


def array_parts(numpy: Any, value: Any) -> tuple[str, dict[str, Any]]:
    if isinstance(value, numpy.ndarray) and type(value) is not numpy.ndarray:
        raise CodecFault(
            f"is a {type(value).__name__}, which would come back a plain array", "Store numpy.asarray(value)."
        )
    array = numpy.asarray(value)
    dtype = array.dtype
    if dtype.hasobject and dtype.kind != "O":
        raise CodecFault(f"has the dtype {dtype}, which holds pointers", "Convert it with astype().")
    parts: dict[str, Any] = {"dtype": numpy.lib.format.dtype_to_descr(dtype)}
    is_number = dtype.kind in "biuf" and dtype.itemsize <= 8
    if isinstance(value, numpy.generic):
        return "numpy", parts | {"value": array.item() if is_number else array.tobytes()}
    parts["shape"] = list(array.shape)
    if array.flags.f_contiguous and not array.flags.c_contiguous:
        parts["order"] = "F"
    # Text stays text, so that it is searched for secrets.
    if dtype.kind in "OU" or (is_number and array.size <= _READABLE_ITEMS):
        return "ndarray", parts | {"items": array.ravel().tolist()}
    return "ndarray", parts | {"data": array.tobytes()}


def build_scalar(dtype: Any, value: Any) -> Any:
    return (build_array(dtype, [], data=value) if type(value) is bytes else build_array(dtype, [], [value]))[()]


def build_array(
    dtype: Any, shape: list[int], items: list[Any] | None = None, data: bytes = b"", order: str = "C"
) -> Any:
    try:
        numpy = importlib.import_module("numpy")
    except ImportError:
        raise MissingFault("is a numpy value, and numpy is not installed", "Install it.") from None
    kind = numpy.lib.format.descr_to_dtype(dtype)
    if items is None:
        flat = numpy.frombuffer(data, kind) if data else numpy.zeros(0 if kind.itemsize else 1, kind)
    elif len(items) != math.prod(shape) or len(items) * kind.itemsize > 1 << 30:
        raise ValueError("the items do not fit the shape")
    else:
        flat = numpy.empty(len(items), kind)
        for i, item in enumerate(items):
            flat[i] = item
    return flat.reshape(shape).copy(order=order)
