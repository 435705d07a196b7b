"""A search's `filter=`: typed comparisons of the fields of a value."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from .._core.errors import UsageError

Test: TypeAlias = Callable[[Any], bool]

_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def compile_filter(wanted: Mapping[Any, Any]) -> Test:
    """A test of whether a value has these fields. A field that is missing counts as `None`.

    Raises:
        UsageError: It has an operator that is none.
    """
    tests = [_operator(name, part) if _is_operator(name) else _field(name, part) for name, part in wanted.items()]
    if not tests:
        return lambda value: isinstance(value, Mapping)
    return tests[0] if len(tests) == 1 else lambda value: all(test(value) for test in tests)


def _is_operator(name: object) -> bool:
    return isinstance(name, str) and name.startswith("$")


def _field(name: Any, wanted: Any) -> Test:
    test = compile_filter(wanted) if isinstance(wanted, Mapping) else _equal_to(wanted)
    steps = name.split(".") if isinstance(name, str) else [name]

    def has_field(value: Any) -> bool:
        if type(value) is not dict and not isinstance(value, Mapping):
            return False
        # A key may have a dot of its own.
        if name in value:
            return test(value[name])
        for step in steps:
            value = value.get(step) if isinstance(value, Mapping) else None
        return test(value)

    return has_field


def _operator(name: str, operand: Any) -> Test:
    if name == "$eq":
        return _equal_to(operand)
    if name == "$ne":
        is_equal = _equal_to(operand)
        return lambda value: not is_equal(value)
    if name not in _ORDERS:
        fix = f"Use one of $eq, $ne, {', '.join(_ORDERS)}."
        raise UsageError(f"Unsupported operator: {name!r}.", where="filter=", fix=fix)
    compare = _ORDERS[name]

    def is_in_order(value: Any) -> bool:
        try:
            return (type(value) is bool) == (type(operand) is bool) and bool(compare(value, operand))
        except (TypeError, ValueError, ArithmeticError):
            return False  # Text is neither more nor less than a number.

    return is_in_order


def _equal_to(operand: Any) -> Test:
    """Equality as in JSON: `True` is not 1, and a tuple is a list."""
    if isinstance(operand, list | tuple):
        items = list(map(_equal_to, operand))
        return lambda value: (
            isinstance(value, list | tuple) and len(value) == len(items) and all(map(operator.call, items, value))
        )
    if isinstance(operand, Mapping):
        fields = {key: _equal_to(part) for key, part in operand.items()}
        return lambda value: (
            isinstance(value, Mapping)
            and value.keys() == fields.keys()
            and all(test(value[key]) for key, test in fields.items())
        )
    is_bool = type(operand) is bool
    # An array's `==` gives an array.
    return lambda value: (value == operand) is True and (type(value) is bool) == is_bool
