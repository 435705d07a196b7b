"""Which option of `once` prevents each kind of doubt. A line's `prevented_by` names it, and holds no user's value."""

from __future__ import annotations

import asyncio
import re

from .._core.errors import RepoCheckpointerError
from .call_log import CallRecord
from .policy import Policy

ASKS_FIRST = "asks_first=True"
IN_DOUBT = "in_doubt="
STORABLE_RESULT = "a storable result"
_ON_CANCEL = 'on_cancel="finish"'
_RETRY_ON = "retry_on="
_TIMEOUT = "timeout="

_ASK_THE_WORLD = 'once(in_doubt=...) takes a function that finds out, or "retry" if the provider deduplicates.'
_ADVICE = {
    ASKS_FIRST: f"If it always asks before it acts, once({ASKS_FIRST}) prevents this.",
    IN_DOUBT: f"An error like this proves nothing, so {_RETRY_ON} is not for it. {_ASK_THE_WORLD}",
    STORABLE_RESULT: f"To prevent this, have it return {STORABLE_RESULT}, such as text, a dict or a dataclass.",
    _ON_CANCEL: f"To prevent this, let a call that has started run to its end, with once({_ON_CANCEL}).",
    _TIMEOUT: f"It did not end in the time that {_ON_CANCEL} gives it, or what it awaited was cancelled. "
    f"For more time, raise once({_TIMEOUT}...).",
}


def option_against(error: BaseException, policy: Policy) -> str:
    """The option for a body that raised this."""
    if isinstance(error, asyncio.CancelledError):
        return _TIMEOUT if policy.on_cancel == "finish" else _ON_CANCEL
    # Our own errors come from a call inside the body, and say nothing of what the body did before that.
    if isinstance(error, RepoCheckpointerError) or not isinstance(error, Exception):
        return IN_DOUBT
    return _option_for_class(type(error).__name__)


def advice(record: CallRecord) -> str:
    """How to prevent the doubt that a call is in, as a line for a message."""
    if "error" not in record:
        return f"To go on unattended after a process has died: {_ASK_THE_WORLD}"
    option = record.get("prevented_by") or _option_for_text(record["error"])
    if option.startswith(_RETRY_ON):
        return (
            f"If that error proves that nothing happened, once({option}) prevents this. "
            f"If only some of its kind do, give {_RETRY_ON} a function that tells which."
        )
    return _ADVICE.get(option, f"To prevent this, see {option}.")


def _option_for_class(name: str) -> str:
    # By name, since the timeouts of HTTP clients are no TimeoutErrors.
    return IN_DOUBT if "Timeout" in name else _RETRY_ON + name


def _option_for_text(error: object) -> str:
    """For a line without `prevented_by`, which has only the `repr` of the error. That may be private or encrypted."""
    text = error if isinstance(error, str) else ""
    if ASKS_FIRST in text:
        return ASKS_FIRST
    found = re.match(r"(\w+)\(", text)
    name = found[1] if found else "..."
    known = {"CancelledError": _ON_CANCEL, "EncodingError": STORABLE_RESULT, "KeyboardInterrupt": IN_DOUBT}
    return known.get(name) or _option_for_class(name)
