"""What programs see of a call. Stored values may name these classes, so they stay in this module."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from .._codec import added_field
from .._core.errors import UsageError
from .call_log import Status


@dataclass(frozen=True, kw_only=True)
class Call:
    """A recorded call of a guarded function, as `Ledger.calls` lists it and an `in_doubt=` function gets it.

    Attributes:
        id: What `Ledger.resolve` takes. It is also what `Ledger.current_key` gave the call's body.
        thread_id: The thread of this store that made the call, if one did.
        tool: The function's name in the ledger.
        args: Its arguments by name, without `self` and injected ones.
        status: `"running"`, `"done"`, `"failed"` (nothing happened), `"suspended"` (it asked a question before it
            acted) or `"in_doubt"`.
        result: What it returned, once it is done.
        error: The `repr` of what it raised.
        business_key: What its `key=` function gave, if it has one.
        attempts: How often its body was entered.
        started_at: When the latest attempt started.
        updated_at: When its status was recorded.
        settled_by: Who settled it when it was in doubt. They did so at `updated_at`.
        approved_by: The `approved_by` of the run whose answer came last before the call, in the same turn.
        erased_at: When `erase` removed its values. Its arguments, result and key are then empty, whatever they were.
    """

    id: str
    thread_id: str | None
    tool: str
    args: dict[str, Any]
    status: Status
    result: Any
    error: str | None
    business_key: Any
    attempts: int
    started_at: datetime
    updated_at: datetime
    settled_by: str | None
    approved_by: Any = added_field()  # noqa: RUF009 (it returns a dataclasses.field)
    erased_at: datetime | None = added_field()  # noqa: RUF009


@dataclass(frozen=True)
class Outcome:
    """What an `in_doubt=` function found out about a call.

    Args:
        happened: Whether the effect happened. If not, the call runs again.
        result: If it happened, what the call returns.

    Raises:
        UsageError: `happened` is not a bool, or a call that did not happen is given a result.

    Example:
        def ask_the_bank(call: Call) -> Outcome:
            receipt = bank.find(call.id)
            return Outcome(happened=receipt is not None, result=receipt)
    """

    happened: bool
    result: Any = None

    def __post_init__(self) -> None:
        # An answer such as None or "no" from a lookup must not pass for a verdict.
        if type(self.happened) is not bool or (self.result is not None and not self.happened):
            raise UsageError(
                "this is no verdict.",
                where="happened=",
                fix="Pass happened=True, with the call's result if it has one, or happened=False with none.",
            )
