"""What a model call costs: by the user's own prices, or else by the table that genai-prices ships, offline."""

from __future__ import annotations

import math
from collections.abc import Mapping
from datetime import datetime
from functools import cache
from importlib.util import find_spec
from typing import TypeAlias, TypeGuard

from .._core.errors import UsageError, install_advice
from .._core.json import Record
from .log import COST_DIGITS, UNNAMED

PriceList: TypeAlias = Mapping[str, Mapping[str, float]]
"""By model: US dollars for a million `input` and `output` tokens, and perhaps for `cache_read` and `cache_write`."""

_NEEDED = {"input", "output"}
_CACHED = ("cache_read", "cache_write")
_LOCAL_PROVIDERS = ("ollama", "llamacpp", "huggingface")
_MILLION = 1_000_000


class Prices:
    """Prices calls. A model that it does not know has no price, which is not a price of zero."""

    def __init__(self, own: PriceList | None = None) -> None:
        if own is not None and not isinstance(own, Mapping):
            raise UsageError(f"it is a {type(own).__name__}.", where="prices", fix=f"Pass {_example('my-model')}.")
        self._own: dict[str, dict[str, float]] = {}
        for model, rates in (own or {}).items():
            has_names = isinstance(rates, Mapping) and _NEEDED <= rates.keys() <= {*_NEEDED, *_CACHED}
            if type(model) is not str or not has_names or not all(map(is_amount, rates.values())):
                raise UsageError(
                    f"{rates!r} is no price for the model {model!r}.",
                    where="prices",
                    fix=f"Pass {_example('my-model')}. It may also have cache_read and cache_write.",
                )
            self._own[model] = dict(rates)

    def priced(self, call: Record) -> Record:
        """A call's line with its cost, if it has tokens and its model has a price. Else the line as it is."""
        if "cost" in call or "tokens" not in call:
            return call
        cost = self._cost(call)
        return call if cost is None else call | {"cost": round(cost, COST_DIGITS)}

    def knows(self, call: Record) -> bool:
        """Whether a call that has yet to start could be priced."""
        return self._cost(call | {"tokens": {"input": 1, "output": 1}}) is not None

    def _cost(self, call: Record) -> float | None:
        names = [name for name in (call.get("model", UNNAMED), call.get("requested")) if name]
        for name in names:
            if name in self._own:
                return _own_cost(self._own[name], call["tokens"])
        for name in names:
            cost = _listed_cost(name, call) if name != UNNAMED and _has_table() else None
            if cost is not None:
                return cost
        return None


def is_amount(number: object) -> TypeGuard[float]:
    """Whether this can be a price or a limit."""
    return isinstance(number, int | float) and not isinstance(number, bool) and 0 <= number < math.inf


def price_advice(model: str) -> str:
    """The way to a price for a model that has none."""
    own = f"Give its price in US dollars for a million tokens, as in {_example(model)}."
    return own if _has_table() else f"{own} Or get the prices of well-known models. {install_advice('prices')}"


def why_unpriced() -> str:
    """Why a call has no cost, in a few words for a report."""
    return "no price for the model" if _has_table() else 'no prices: install the extra "prices"'


def _example(model: str) -> str:
    return f"prices={{{model!r}: {{'input': 3.0, 'output': 15.0}}}}"


def _own_cost(rates: Mapping[str, float], tokens: Mapping[str, int]) -> float:
    """A call's cost at a user's rates. Cached tokens count as input, unless they have a price of their own."""
    apart = [name for name in _CACHED if name in rates and name in tokens]
    plain_input = max(0, tokens["input"] - sum(tokens[name] for name in apart))
    rest = sum(tokens[name] * rates[name] for name in ("output", *apart))
    return (plain_input * rates["input"] + rest) / _MILLION


@cache
def _has_table() -> bool:
    return find_spec("genai_prices") is not None


@cache
def _is_listed_provider(name: str) -> bool:
    """Whether the table has a provider, or it runs models locally, where their makers' prices do not apply."""
    from genai_prices.data_snapshot import find_provider_by_id, get_snapshot

    return name in _LOCAL_PROVIDERS or bool(name and find_provider_by_id(get_snapshot().providers, name))


def _listed_cost(model: str, call: Record) -> float | None:
    import genai_prices  # It takes most of a second.

    tokens = dict(call["tokens"])
    if "cache_read" in tokens and "input_audio" in tokens:
        # No reply says how much of the audio was cached. The least that it can be gives the highest price.
        tokens["cache_audio_read"] = max(0, tokens["cache_read"] + tokens["input_audio"] - tokens["input"])
    usage = genai_prices.Usage(**{f"{name}_tokens": number for name, number in tokens.items()})
    at = datetime.fromisoformat(call["at"])
    context = {"service_tier": call["tier"]} if "tier" in call else None
    # For a class of the user's own, LangChain makes a provider up from its name.
    provider = call.get("provider") if _is_listed_provider(call.get("provider", "")) else None
    try:
        found = genai_prices.calc_price(
            usage, model, provider_id=provider, genai_request_timestamp=at, price_context=context
        )
    except (LookupError, ValueError):  # It has no such model, or the counts contradict each other.
        return None
    # The table also lists models that it has no price for, and gives 0 for those.
    return float(found.total_price) or None
