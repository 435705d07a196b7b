"""The limits of a budget, and whether they let one more call start. Nothing here does I/O."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from .._core.errors import UsageError
from .._core.json import Record
from .log import UNNAMED, Tally, requested_model
from .prices import Prices, is_amount, price_advice

Limits: TypeAlias = dict[str, float]
"""By name: those that are set."""

_IS_WHOLE = {"calls": True, "tokens": True, "cost": False, "seconds": False}


class LimitRefusal(NamedTuple):
    """Why a call may not start."""

    limit: str
    allowed: float
    used: float | None
    """`None` if that cannot be known, so that a higher limit would not help."""
    cause: str
    fix: str = "Raise the limit, and resume with graph.invoke(None, config)."


def check_limits(given: Mapping[object, object]) -> Limits:
    """The limits that are not `None`. Raises `UsageError` for one that cannot be used."""
    limits: Limits = {}
    for name, limit in given.items():
        if not isinstance(name, str) or name not in _IS_WHOLE:
            raise UsageError(f"{name!r} is no limit.", where="budget", fix=f"Use one of: {', '.join(_IS_WHOLE)}.")
        if limit is None:
            continue
        if not is_amount(limit) or (_IS_WHOLE[name] and limit != int(limit)):
            wanted = "a whole number" if _IS_WHOLE[name] else "an int or a float"
            fix = f"Pass {wanted} from 0 up, or None for no limit."
            raise UsageError(f"{name}={limit!r} is no limit.", where=name, fix=fix)
        limits[name] = int(limit) if _IS_WHOLE[name] else limit
    return limits


def refusal_of(
    limits: Limits, prices: Prices, tally: Tally, began: float | None, call: Record | None
) -> LimitRefusal | None:
    """What keeps a call from starting, if anything does.

    Args:
        began: When the thread's history starts, in seconds since 1970.
        call: The `started` line of a model call, or `None` for a guarded call.
    """
    now = time.time()
    used = tally.spent | {"seconds": round(now - min(began or now, tally.began or now), 3)}
    # Another budget of the same run may have let this very call through already.
    if call and tally.calls.get(call["id"], {}).get("kind") == "started":
        used["calls"] -= 1
    for name, limit in limits.items():
        if used[name] >= limit:
            cause = f"has reached its limit of {name}={_figure(limit)}, with {_figure(used[name])} used."
            return LimitRefusal(name, limit, used[name], cause)
    return _unknown_cost(limits, prices, tally, call) or _unknown_tokens(limits, tally, call)


def _unknown_cost(limits: Limits, prices: Prices, tally: Tally, call: Record | None) -> LimitRefusal | None:
    if "cost" not in limits:
        return None
    unpriced = next(iter(tally.unpriced.values()), None)
    # A model that the program gave no name may have one in its reply.
    if unpriced is None and call and "model" in call and not prices.knows(call):
        unpriced = call
    if unpriced is None:
        return None
    model = unpriced.get("model", UNNAMED)
    # The same model has another price, or none, where someone else serves it.
    served = f" of the provider {unpriced['provider']!r}" if "provider" in unpriced else ""
    cause = f"cannot be held to cost={_figure(limits['cost'])}, since the model {model!r}{served} has no price."
    return LimitRefusal("cost", limits["cost"], None, cause, price_advice(model))


def _unknown_tokens(limits: Limits, tally: Tally, call: Record | None) -> LimitRefusal | None:
    name = next((name for name in ("tokens", "cost") if name in limits), None)
    if name is None or call is None or requested_model(call) not in tally.silent_models:
        return None
    return LimitRefusal(
        name,
        limits[name],
        None,
        f"cannot be held to {name}={_figure(limits[name])}, since the last reply of the model "
        f"{requested_model(call)!r} reported no tokens.",
        "Have it report them, as stream_usage=True does for some. Until one reply has, use calls= or seconds=.",
    )


def _figure(number: float) -> str:
    return f"{number:.12g}"
