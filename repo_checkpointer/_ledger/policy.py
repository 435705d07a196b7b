"""What a guard is told: the options of `Ledger.once`, and the arguments of each call."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from .._core.errors import UsageError
from .calls import Call

ExceptionTypes: TypeAlias = type[BaseException] | Iterable[type[BaseException]]
InDoubt: TypeAlias = Literal["raise", "retry"] | Callable[[Call], Any]


@dataclass(frozen=True, kw_only=True)
class Policy:
    """How one function or tool is guarded. `Ledger.once` documents the options."""

    tool: str
    """Its name in the ledger."""
    names: frozenset[str]
    """What a model may call it: that, or its own name."""
    is_tool: bool
    """Whether it is a framework's tool object, and so a run of its own each time it is called."""
    askers: Collection[str]
    """The names of all tools with `asks_first` on this store. It grows as more are guarded."""
    needs_own_store: bool
    """Whether a run that saves elsewhere is refused, as it is by the ledger of a saver."""
    key: Callable[..., object] | None
    retry_on: tuple[type[BaseException], ...]
    in_doubt: InDoubt
    asks_first: bool
    timeout: float
    grace: float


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


def exception_types(retry_on: ExceptionTypes) -> tuple[type[BaseException], ...]:
    """The option `retry_on=`, checked, in the form that `isinstance` takes."""
    types = tuple(retry_on) if isinstance(retry_on, Iterable) else (retry_on,)
    if not all(isinstance(error, type) and issubclass(error, BaseException) for error in types):
        raise UsageError(
            f"retry_on= takes exception classes, not {retry_on!r}.",
            where="retry_on=",
            fix="Pass one, or a tuple of them, as in retry_on=ConnectionRefusedError.",
        )
    return types


def check_options(*, key: object, in_doubt: object, timeout: object, grace: object) -> None:
    """Refuse an option that cannot work when the function is guarded, and not at its first call."""
    if in_doubt not in ("raise", "retry") and not callable(in_doubt):
        raise UsageError(
            f'in_doubt= is "raise", "retry" or a function, not {in_doubt!r}.',
            where="in_doubt=",
            fix="Leave it out to have a call in doubt raise an error.",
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
