"""numpy's arrays and scalars. numpy is imported only when a stored value needs it."""

from __future__ import annotations

import importlib
import math
from typing import Any

from .faults import Fault, Missing

_READABLE_ITEMS = 1024


def array_parts(numpy: Any, value: Any) -> tuple[str, dict[str, Any]]:
    if isinstance(value, numpy.ndarray) and type(value) is not numpy.ndarray:
        raise Fault(f"is a {type(value).__name__}, which would come back a plain array. Store numpy.asarray(value)")
    array = numpy.asarray(value)
    dtype = array.dtype
    if dtype.hasobject and dtype.kind != "O":
        raise Fault(f"has the dtype {dtype}, which holds pointers. Convert it with astype()")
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
        raise Missing("is a numpy value, and numpy is not installed. Install it") from None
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
