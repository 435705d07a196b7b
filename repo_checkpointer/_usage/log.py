"""A thread's `usage.jsonl`: a line before each model call and one after it, and the `Tally` that they fold to.

It is no part of any checkpoint, so a fork, a retry or a summary takes nothing back.
"""

from __future__ import annotations

from collections import Counter
from datetime import datetime
from functools import partial

from .._core.json import Json, Record, digest
from .._core.schema import builtin_schema
from .._store.layout import USAGE, ledger_lock, thread_folder
from .._store.log import Log, Position
from .._store.store import InMemory, Store

COUNTED = ("started", "done", "failed", "found")
"""The kinds of line that stand for a call which reached a model, or may have."""
UNNAMED = "unnamed"
"""Stands for the name of a model that gives none."""
COST_DIGITS = 12
"""Sums of money are rounded to these, so that ten times 0.1 reaches a limit of 1."""
_TIERS = ("priority", "flex")


class Tally:
    """The line that counts for each call, and running sums, so that checking a limit takes no pass over them."""

    def __init__(self) -> None:
        self.calls: dict[str, Record] = {}
        """By id, with those that were refused or came from a cache."""
        self.replies: set[str] = set()
        self.spent: dict[str, float] = {"calls": 0, "tokens": 0, "cost": 0}
        """The `calls`, and the `tokens` and `cost` as far as they are known."""
        self.unpriced: dict[str, Record] = {}
        """By id: the calls that have tokens and no cost."""
        self.silent_models: set[str] = set()
        """Those whose last reply reported no tokens, by the name that the program gave."""
        self.raised: dict[str, float] = {}
        self.began: float | None = None
        """The time of the earliest line, in seconds since 1970."""
        self.refusal: Record | None = None
        """The last one, unless the thread has resumed since."""

    def add(self, record: Record) -> None:
        """Fold in a line. A merge may put lines in any order, and the sums do not depend on that."""
        at = datetime.fromisoformat(record["at"]).timestamp()
        self.began = at if self.began is None else min(self.began, at)
        kind = record["kind"]
        if kind == "raised":
            for name, limit in record.get("limits", {}).items():
                self.raised[name] = max(limit, self.raised.get(name, 0))
            return
        if kind == "resumed":
            self.refusal = None
            return
        before = self.calls.get(record["id"])
        if before and _rank(before) >= _rank(record):
            return
        if before:
            self._count(before, -1)
        self._count(record, 1)
        self.calls[record["id"]] = record
        self.replies.update(record.get("replies", ()))
        if kind == "refused":
            self.refusal = record
        if kind == "done" and "tokens" in record:
            self.silent_models.discard(requested_model(record))
        elif kind == "done":
            self.silent_models.add(requested_model(record))

    def _count(self, record: Record, sign: int) -> None:
        if record["kind"] not in COUNTED:
            return
        tokens = record.get("tokens", {})
        self.spent["calls"] += sign
        self.spent["tokens"] += sign * (tokens.get("input", 0) + tokens.get("output", 0))
        self.spent["cost"] = round(self.spent["cost"] + sign * record.get("cost", 0), COST_DIGITS)
        if sign < 0:
            self.unpriced.pop(record["id"], None)
        elif tokens and "cost" not in record:
            self.unpriced[record["id"]] = record


def _rank(record: Record) -> tuple[bool, bool]:
    """How much a line knows of its call. Of two lines about one call, the higher counts."""
    return record["kind"] != "started", "cost" in record


class UsageLog(Log[Tally]):
    """The model calls of the thread in one folder. Get the store's own object with `open_usage`."""

    schema = builtin_schema("usage")
    time_fields = ("at",)

    def __init__(self, store: Store, name: str) -> None:
        # The ledger's lock, which whatever deletes, archives or repairs a thread holds already.
        super().__init__(store, name, lock=ledger_lock(name.rpartition("/")[0]))

    def start(self) -> Tally:
        return Tally()

    def fold(self, state: Tally, record: Record, position: Position) -> None:
        state.add(record)


class _OpenLogs(InMemory[UsageLog]):
    def __init__(self, store: Store) -> None:
        super().__init__(partial(UsageLog, store))


def open_usage(store: Store, thread_id: str) -> UsageLog:
    """The store's one object for a thread's usage, which need not exist. This does no I/O."""
    return store.shared(_OpenLogs).get(f"{thread_folder(thread_id)}/{USAGE}")


def copy_usage(source: UsageLog, target: UsageLog) -> None:
    """Give a thread's copy the usage of the original, since it has the same replies."""
    lines = source.sound_lines()
    if lines:
        with target.locked(refresh=False):
            target.add_lines(lines)


def requested_model(record: Record) -> str:
    """The name that the program gave a call's model."""
    return str(record.get("requested") or record.get("model", UNNAMED))


def reply_key(message_id: str) -> str:
    """What a reply is known by. Its id is not stored, since a program may put anything there."""
    return digest(message_id.encode(errors="replace"), 32)


def reply_fields(usage: Json, metadata: Json) -> Record:
    """What a line takes from a reply's `usage_metadata` and `response_metadata`, as far as they are well-formed."""
    fields: Record = {}
    if isinstance(metadata, dict):
        model = metadata.get("model_name") or metadata.get("model") or metadata.get("model_id")
        names = {"model": model, "provider": metadata.get("model_provider")}
        fields = {key: name for key, name in names.items() if name and type(name) is str}
    if not isinstance(usage, dict):
        return fields
    tokens = {"input": usage.get("input_tokens"), "output": usage.get("output_tokens")}
    # Some clients fill in zeros where the provider said nothing, and no real call has none.
    if all(map(_is_count, tokens.values())) and any(tokens.values()):
        inputs, outputs = _counts_in(usage.get("input_token_details")), _counts_in(usage.get("output_token_details"))
        # OpenAI's client names a service tier among the details, and puts that name before those of the cache.
        tier = next((name for name in _TIERS if name in inputs), None)
        prefix = f"{tier}_" if tier else ""
        # Anthropic's gives what was written by how long it is kept, and then 0 for the whole.
        for_an_hour = inputs["ephemeral_1h_input_tokens"]
        parts = {
            "cache_read": inputs[f"{prefix}cache_read"],
            "cache_write": max(inputs[f"{prefix}cache_creation"], inputs["ephemeral_5m_input_tokens"] + for_an_hour),
            "cache_write_1h": for_an_hour,
            "input_audio": inputs["audio"],
            "output_audio": outputs["audio"],
        }
        fields["tokens"] = tokens | {key: number for key, number in parts.items() if number}
        if tier:
            fields["tier"] = tier
    return fields


def _counts_in(details: Json) -> Counter[str]:
    items = details.items() if isinstance(details, dict) else ()
    return Counter({key: number for key, number in items if _is_count(number)})


def is_cached(usage: Json) -> bool:
    """Whether a reply with this `usage_metadata` came from LangChain's cache, which marks it so."""
    return isinstance(usage, dict) and usage.get("total_cost") == 0


def _is_count(number: object) -> bool:
    return type(number) is int and 0 <= number < 2**53
