"""`Usage`: what a thread's model calls have used, from its usage log and from the replies in its history.

usage = thread.read(lambda history: usage_of(thread, history), whole=True)
str(usage)  # 3 calls, 1,240 tokens, $0.0071
Usage.total([usage, Usage.from_json(usage.to_json())])
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from .._core.json import Record
from .._core.text import count
from .._store.store import Store
from .._threads.history import History
from .._threads.thread import Thread, open_thread
from .._usage.log import COST_DIGITS, COUNTED, UNNAMED, open_usage
from .._usage.prices import PriceList, Prices, why_unpriced
from .replies import find_replies

_COUNTS = ("calls", "input_tokens", "output_tokens", "unmeasured", "from_replies", "unpriced")


@dataclass(frozen=True)
class Usage:
    """The model calls of a thread, of one model in it, or of many threads. `str()` gives it in one line.

    Attributes:
        calls: Those that reached a model or may have, failed ones too. A reply from LangChain's cache is none.
        unmeasured: The calls whose tokens are unknown, as after a kill. With any, `tokens` and `cost` are a floor.
        from_replies: The calls that no budget saw, and that are known only by their reply in the thread's log.
        unpriced: The calls that were answered, and whose cost is unknown.
        known_cost: That of the calls which have one.
        by_model: The same figures for each model.
        stopped_by: The limit that the thread stands at: `calls`, `tokens`, `cost` or `seconds`. Else `None`.
    """

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    unmeasured: int = 0
    from_replies: int = 0
    unpriced: int = 0
    known_cost: float = 0.0
    by_model: Mapping[str, Usage] = field(default_factory=dict)
    stopped_by: str | None = None

    @property
    def tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens

    @property
    def cost(self) -> float | None:
        """In US dollars, or `None` if it is unknown, as for a model without a price."""
        is_unknown = self.unpriced or (self.calls and self.unmeasured == self.calls)
        return None if is_unknown else self.known_cost

    @property
    def source(self) -> Literal["budget", "replies", "both"]:
        """Where the count came from. `replies` misses the calls that left none in the state, such as a summary's."""
        if self.from_replies == self.calls:
            return "replies"
        return "both" if self.from_replies else "budget"

    def __str__(self) -> str:
        parts = [count(self.calls, "model call")]
        floor = "at least " if self.unmeasured else ""
        if self.calls > self.unmeasured:
            parts += [floor + count(self.tokens, "token"), self._cost_in_words(floor)]
        elif self.calls:
            parts.append("tokens and cost unknown")
        text = ", ".join(parts)
        if self.from_replies:
            text += f" ({'' if self.source == 'replies' else f'{self.from_replies:,} '}counted from replies)"
        return f"{text}; stopped by {self.stopped_by}=" if self.stopped_by else text

    def _cost_in_words(self, floor: str) -> str:
        if self.unpriced and not self.known_cost:
            return f"cost unknown ({why_unpriced()})"
        text = ("at least " if self.unpriced else floor) + dollars(self.known_cost)
        return f"{text} ({self.unpriced:,} without a price)" if self.unpriced else text

    def to_json(self) -> Record:
        """Every attribute and property, as plain JSON."""
        by_model = {model: usage._figures() for model, usage in self.by_model.items()}
        return self._figures() | {"by_model": by_model, "stopped_by": self.stopped_by}

    def _figures(self) -> Record:
        return {name: getattr(self, name) for name in ("tokens", "cost", "source", *_COUNTS, "known_cost")}

    @classmethod
    def from_json(cls, json: Record) -> Usage:
        """What `to_json` was given."""
        by_model = {model: cls.from_json(inner) for model, inner in json.get("by_model", {}).items()}
        figures = {name: json[name] for name in (*_COUNTS, "known_cost")}
        return cls(**figures, by_model=by_model, stopped_by=json.get("stopped_by"))

    @classmethod
    def total(cls, usages: Iterable[Usage]) -> Usage:
        """Several added up, also by model."""
        usages = list(usages)
        by_model: defaultdict[str, list[Usage]] = defaultdict(list)
        for usage in usages:
            for model, inner in usage.by_model.items():
                by_model[model].append(inner)
        counts: Record = {name: sum(getattr(usage, name) for usage in usages) for name in _COUNTS}
        return cls(
            **counts,
            known_cost=round(sum((usage.known_cost for usage in usages), 0.0), COST_DIGITS),
            by_model={model: cls.total(by_model[model]) for model in sorted(by_model)},
        )


def usage_of(thread: Thread, history: History, prices: Prices | None = None) -> Usage:
    """A thread's usage, given its whole history. Call it inside `thread.read`, and not under the ledger's lock.

    Raises:
        CorruptionError, ConflictError, VersionError: The usage log cannot be read.
    """
    replies = find_replies(history)
    # Read after the history: a call's end is logged before its reply is, so that reply is not counted again.
    log = open_usage(thread.store, thread.id)
    with log.reading():
        tally = log.state
        calls = [call for call in tally.calls.values() if call["kind"] in COUNTED]
        calls += (reply for reply in replies if reply["id"] not in tally.replies)
        refusal = tally.refusal
    prices = prices or Prices()
    usage = Usage.total(_of_call(prices.priced(call)) for call in calls)
    return replace(usage, stopped_by=refusal.get("limit")) if refusal and _stands_at(history, refusal) else usage


def read_usage(store: Store, thread_id: str, own_prices: PriceList | None = None) -> Usage:
    """`usage_of` for a caller that is not reading the thread already."""
    thread, prices = open_thread(store, thread_id), Prices(own_prices)
    return thread.read(lambda history: usage_of(thread, history, prices), whole=True)


def dollars(amount: float) -> str:
    """An amount with enough digits that a small one does not read as nothing."""
    if amount >= 1 or not amount:
        return f"${amount:,.2f}"
    return f"${amount:.4f}" if amount >= 0.001 else f"${amount:.{COST_DIGITS}f}".rstrip("0")


def _of_call(call: Record) -> Usage:
    tokens = call.get("tokens", {})
    was_answered = bool(tokens) or call["kind"] in ("done", "found")
    usage = Usage(
        calls=1,
        input_tokens=tokens.get("input", 0),
        output_tokens=tokens.get("output", 0),
        unmeasured=int(not tokens),
        from_replies=int(call["kind"] == "found"),
        unpriced=int(was_answered and "cost" not in call),
        known_cost=call.get("cost", 0.0),
    )
    return replace(usage, by_model={call.get("model", UNNAMED): usage})


def _stands_at(history: History, refusal: Record) -> bool:
    """Whether the thread has no checkpoint from after a refusal. One that a run saves as it exits keeps its id."""
    head = history.latest()
    return head is None or head.id <= refusal.get("checkpoint", "")
