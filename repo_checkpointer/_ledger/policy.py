"""What a guard is told: the options of `Ledger.once`, and the arguments of each call."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias, get_args, get_origin
from weakref import WeakValueDictionary

from .._core.errors import UsageError
from .._store.store import Store
from .calls import Call

ErrorTest: TypeAlias = type[BaseException] | Callable[[Any], object]
RetryOn: TypeAlias = ErrorTest | Iterable[ErrorTest]
OnCancel: TypeAlias = Literal["cancel", "finish"]
InDoubt: TypeAlias = Literal["raise", "retry"] | Callable[[Call], Any]

GUARDED_STORES: set[str] = set()
"""The locations for which this process has made a guard. Only there does a saver check a second answer up front."""
# By location, since tools that take turns in one task may be guarded by several ledgers on the store.
_ASKERS: WeakValueDictionary[str, set[str]] = WeakValueDictionary()


class StoreGuards:
    """Tells the process what a ledger guards. It contains the name of each tool with `asks_first` on the store.

    That goes by the store's resolved location, which an event loop must not wait for.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._askers: set[str] = set()

    def add(self, askers: Iterable[str] = ()) -> None:
        """A guard is being made. `askers` are its names, if it has `asks_first`."""
        self._store.when_open(partial(self._publish, frozenset(askers)))

    def _publish(self, askers: frozenset[str], location: str) -> None:
        GUARDED_STORES.add(location)
        self._askers = _ASKERS.setdefault(location, self._askers)
        self._askers |= askers

    def __contains__(self, name: object) -> bool:
        return name in self._askers


@dataclass(frozen=True, kw_only=True)
class Policy:
    """How one function or tool is guarded. `Ledger.once` documents the options."""

    tool: str
    """Its name in the ledger."""
    names: frozenset[str]
    """What a model may call it: that, or its own name."""
    is_tool: bool
    """Whether it is a framework's tool object, and so a run of its own each time it is called."""
    askers: Container[str]
    """The names of all tools with `asks_first` on this store. It grows as more are guarded."""
    needs_own_store: bool
    """Whether a run that saves elsewhere is refused, as it is by the ledger of a saver."""
    key: Callable[..., object] | None
    retry_on: tuple[ErrorTest, ...]
    in_doubt: InDoubt
    on_cancel: OnCancel
    asks_first: bool
    timeout: float
    grace: float

    def proves_nothing_happened(self, error: BaseException) -> bool:
        """Whether `retry_on` covers what the body raised."""
        if any(isinstance(test, type) and isinstance(error, test) for test in self.retry_on):
            return True
        # A cancellation or Ctrl-C can come at any point of the body, which a broad predicate would overlook.
        if not isinstance(error, Exception):
            return False
        return any(_holds(test, error) for test in self.retry_on if not isinstance(test, type))


class Arguments(NamedTuple):
    """The arguments of one call."""

    visible: dict[str, Any]
    """By name, those that make up the request: not `self`, and none that a framework injects."""
    key: object
    """What the `key=` function made of them."""
    tool_call_id: str | None
    """The model's id for the call, if it was injected as an argument."""
    hidden: dict[str, Any]
    """By name, `self` and the arguments that are marked as injected."""
    function: Callable[..., Any]
    """What is called. It may be bound to an object, or to values."""


def is_async(function: object) -> bool:
    """Whether calling this gives a coroutine."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def error_tests(retry_on: RetryOn) -> tuple[ErrorTest, ...]:
    """The option `retry_on=`, checked, as a tuple."""
    tests = tuple(retry_on) if isinstance(retry_on, Iterable) else (retry_on,)
    if not all(map(_is_error_test, tests)):
        raise UsageError(
            f"retry_on= takes exception classes and sync functions of the error, not {retry_on!r}.",
            where="retry_on=",
            fix="Pass one, or a tuple of them, as in retry_on=ConnectionRefusedError.",
        )
    return tests


def _is_error_test(test: object) -> bool:
    if isinstance(test, type):
        return issubclass(test, BaseException)
    # `A | B` and `Optional[A]` may be callable, and are no functions.
    return callable(test) and not is_async(test) and get_origin(test) is None


def _holds(predicate: Callable[[Any], object], error: Exception) -> bool:
    """What a predicate says of an error. One that fails says no, and leaves a note on the error."""
    try:
        answer = predicate(error)
        if inspect.iscoroutine(answer):
            answer.close()
        if inspect.isawaitable(answer) or inspect.isgenerator(answer) or inspect.isasyncgen(answer):
            raise TypeError("it must return True or False at once")
        return bool(answer)
    except Exception as failure:
        error.add_note(f"The retry_on function failed on this error, and so proves nothing: {failure!r}")
        return False


def check_options(*, key: object, in_doubt: object, on_cancel: object, timeout: object, grace: object) -> None:
    """Refuse an option that cannot work when the function is guarded, and not at its first call."""
    if in_doubt not in ("raise", "retry") and not callable(in_doubt):
        raise UsageError(
            f'in_doubt= is "raise", "retry" or a function, not {in_doubt!r}.',
            where="in_doubt=",
            fix="Leave it out to have a call in doubt raise an error.",
        )
    if on_cancel not in get_args(OnCancel):
        raise UsageError(
            f'on_cancel= is "cancel" or "finish", not {on_cancel!r}.',
            where="on_cancel=",
            fix='Pass "finish" to let an async call that has started run to its end.',
        )
    if key is not None and not callable(key):
        raise UsageError(
            f"key= takes a function of the arguments, not {key!r}.",
            where="key=",
            fix="Write one, as in lambda order_id, **_: order_id.",
        )
    for option, seconds in (("timeout=", timeout), ("grace=", grace)):
        if not isinstance(seconds, int | float) or not seconds > 0:
            cause = f"{option} is a number of seconds above 0, not {seconds!r}."
            raise UsageError(cause, where=option, fix="Leave it out for the default.")
