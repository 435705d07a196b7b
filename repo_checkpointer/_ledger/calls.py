"""What programs see of a call."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypeAlias

from .._core.errors import UsageError

Status: TypeAlias = Literal["running", "done", "failed", "suspended", "in_doubt"]
STATUSES = ("running", "done", "failed", "suspended", "in_doubt")


@dataclass(frozen=True, kw_only=True)
class Call:
    """A recorded call. Its `id` is also the key that it gave to a provider."""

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
    """Who settled the call when it was in doubt. They did so at `updated_at`."""


@dataclass(frozen=True)
class Outcome:
    """What an `in_doubt=` function found out. If the effect happened, `result` is what the call returns."""

    happened: bool
    result: Any = None

    def __post_init__(self) -> None:
        # An answer such as None or "no" from a lookup must not pass for a verdict.
        if type(self.happened) is not bool or (self.result is not None and not self.happened):
            raise UsageError("Pass happened=True, with the call's result if it has one, or happened=False with none.")
