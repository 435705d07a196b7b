"""`CallSite`: what an attempt needs to know of the place that it is called from.

A framework's `Adapter` makes one for each entry into a guarded function. It overrides what it knows better than the
defaults, which stand for an ordinary program: no thread, nothing to wait for, and only a business key to tell a call.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from .._core.errors import UsageError
from .call_log import CallRecord
from .encoding import Encoding
from .pending import PendingCall


class CallIdentity(Protocol):
    """Recognises a call that has no business key. The ledger itself has no rule for that."""

    def find(self) -> CallRecord | None:
        """With the logs locked: the recorded call that this one repeats. It may raise `NeedsUnlock`."""

    def may_be_new(self, fields: CallRecord) -> bool:
        """With the logs locked, once `find` found nothing: whether to start the call that has these fields.

        After False the attempt waits and asks again. To stop it, raise.
        """

    def start(self, before: CallRecord) -> CallRecord:
        """With the logs locked: the call's `id`, and the facts that a retry will find it by.

        `before` is what `find` gave, or empty.
        """

    def finish(self, stored: CallRecord) -> CallRecord:
        """With the logs locked, after the body: those facts as they are now. `stored` is the call's newest line."""

    def give_back(self) -> None:
        """The attempt raised, so the next call like it from the same place and for the same receiver retries it."""


class NeedsUnlock(Exception):
    """Asks the attempt to release the logs, do some work that takes other locks, and decide again."""

    def __init__(self, work: Callable[[], None]) -> None:
        self.work = work


class CallSite:
    """The place of one attempt. Its methods are listed in the order in which they are used.

    Only `wait` and `wait_async` may wait for others, since the rest can run on the threads that do the saves.
    """

    thread_id: str | None = None
    """The thread of the ledger's own store that makes the call. Its log lists the call, and its lease covers it."""
    tool_call_id: str | None = None
    """The model's id for the request that is being served."""
    conversation: str | None = None
    """The channel that holds that request. If it is private, so is the call."""
    encoding: Encoding | None = None
    """The options with which the run stores its own values."""

    def describe(self) -> CallRecord:
        """The fields that record this place."""
        return {}

    def identify(self, call: PendingCall) -> CallIdentity:
        """For a call with no business key. Raises `needs_key(...)` if nothing here tells a retry from a new call."""
        raise needs_key(call.policy.tool, "it has no business key")

    def begin(self) -> None:
        """The attempt begins, and `end` is sure to follow."""

    def wait(self) -> None:
        """Wait until the decision to make the call is durable, or raise if it will not be."""

    async def wait_async(self) -> None:
        """As `wait`, on an event loop."""

    def take_turn(self) -> bool:
        """Whether the call may go now. If calls beside it are due first, it is asked again after a pause."""
        return True

    def is_thread_gone(self) -> bool:
        """Whether its thread was deleted during the run, so that a new line would bring it back."""
        return False

    def prepare_replay(self, call: PendingCall, record: CallRecord) -> Callable[[], None]:
        """For a call that is done: a step that takes from the run what the body took. The caller's thread runs it."""
        return lambda: None

    def approval(self, call: PendingCall) -> CallRecord:
        """Just before a call starts: the fields that say who let it. It may raise `NeedsUnlock`, to save the answer."""
        return {}

    def must_finish(self) -> Callable[[], bool] | None:
        """For an async body: a function that tells whether its cancellation is to be put off now. `None` for never."""
        return None

    def running(self) -> AbstractContextManager[Callable[[Any], Any]]:
        """Around the body, to note what it takes from the run. Each argument goes through the function it gives."""
        return nullcontext(lambda argument: argument)

    def is_pause(self, error: BaseException) -> bool:
        """Whether the body raised this to ask a question, and did not fail."""
        return False

    def consumed(self, call: PendingCall, record: CallRecord) -> CallRecord:
        """The fields to add to `record` for what the body took, which `prepare_replay` will read."""
        return {}

    def end(self, error: BaseException | None) -> None:
        """The attempt is over, and its caller gets `error`."""

    def skip_advice(self) -> str:
        """How a person moves the thread past this call, as a clause for a message."""
        return "leave the call out"


def needs_key(tool: str, reason: str, advice: str = "") -> UsageError:
    """The refusal of a call that only a business key could identify. `advice` names any other way out."""
    return UsageError(
        f"{tool} did not run: {reason}, so a retry could not be told from a new call.",
        where=tool,
        fix=f"Give it a business key, as in once(key=lambda order_id, **_: order_id). {advice}".rstrip(),
    )


class RunningCall(NamedTuple):
    """A guarded call whose body is running."""

    id: str
    site: CallSite


RUNNING: ContextVar[tuple[RunningCall, ...]] = ContextVar("guarded_calls", default=())
"""The guarded calls that this code runs inside, outermost first."""
