"""`Adapter`: what the ledger asks of a framework, and how it finds the adapters of those that a program uses.

To add one, subclass `Adapter` and `CallSite`, and name the adapter in the table in the package's `__init__`.
"""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Callable, Collection
from functools import cache
from typing import Any, NamedTuple, Protocol

from .._store.store import Store
from . import ADAPTERS, OF_EXTRAS
from .call_site import CallSite
from .encoding import Serialization
from .policy import Policy

_has_guards = False


class GuardFunction(Protocol):
    """Guards one of a tool's functions.

    `hidden` names parameters that are no part of the request. `reshape` gets each replayed result, since one that a
    person gave with a verdict may lack the shape that the tool needs.
    """

    def __call__(
        self, function: Callable[..., Any], *, hidden: Collection[str], reshape: Callable[[Any], Any] | None
    ) -> Callable[..., Any]: ...


class NamedTools(NamedTuple):
    """The tools that a middleware guards."""

    names: frozenset[str]
    required: frozenset[str]
    """Those of the names that must be some agent's tool, since they may be typos."""
    guard: Callable[[Any], Any]
    """Makes a guarded copy of such a tool."""


class Adapter:
    """One framework's part in guarding. Each method has a default that means "this is none of mine".

    One instance is made for the process, at the first guard or guarded call after the framework was imported.
    """

    # When a ledger is made.

    def serialization(self, serde: object) -> Serialization | None:
        """What the option `serde=` comes to, if it is one of the framework's kind."""
        return None

    # When something is guarded.

    def check_target(self, target: object) -> None:
        """Raise `UsageError` for something of the framework's that a guard would not protect."""

    def tool_name(self, target: object) -> str | None:
        """The name of one of the framework's tool objects. `guard_tool` then gets it."""
        return None

    def guard_tool(self, tool: Any, guard: GuardFunction) -> Any:
        """A copy of a tool whose own function is guarded, below any handler that would hide its errors."""
        raise NotImplementedError

    def is_injected_hint(self, hint: Any) -> bool:
        """Whether a parameter with this annotation is no part of the request."""
        return False

    def is_call_id_hint(self, hint: Any) -> bool:
        """Whether a parameter with this annotation gets the model's id for the call."""
        return False

    def middleware(self, named: NamedTools) -> Any:
        """What makes one of the framework's agents use the guarded copies of some tools."""
        return None

    # At each call.

    def is_injected_value(self, value: object) -> bool:
        """Whether an argument is no part of the request, whatever its annotation."""
        return False

    def current_run(self) -> object:
        """What stands for the part of a run that the code is in, so that an earlier adapter can leave a call to it."""
        return None

    def call_site(self, policy: Policy, store: Store) -> CallSite | None:
        """The place of the running code, if it is inside one of the framework's runs."""
        return None

    def outside(self) -> CallSite | None:
        """The site of a call that no adapter claims, if the framework has something to say even there."""
        return None

    def readdress(self, result: Any, old_id: str | None, new_id: str) -> None:
        """Make a replayed result, in place, answer the model's current call. `old_id` is `None` if it is unknown."""

    def result_in(self, error: BaseException) -> Any:
        """The result that a body's exception carries, if that is the framework's way to pass one on and no failure."""
        return None

    def error_for(self, result: Any) -> BaseException | None:
        """For a replay: the exception that carries what `result_in` gave."""
        return None


def adapters() -> list[Adapter]:
    """The adapters of the frameworks that the program has imported so far. It imports no other."""
    return [_load(home) for module, home in ADAPTERS.items() if sys.modules.get(module)]


def adapters_for_new_guard() -> list[Adapter]:
    """As `adapters`, and from now on `catch_up` has work to do."""
    global _has_guards
    _has_guards = True
    return adapters()


def built_in_adapters() -> list[Adapter]:
    """Those that need no extra, for a feature that is of no use without a framework. This imports them."""
    return [_load(home) for module, home in ADAPTERS.items() if module not in OF_EXTRAS]


def runs_around() -> list[object]:
    """What stands for each framework's run that the code is in. If it is as before, none has been entered since."""
    return list(filter(None, (adapter.current_run() for adapter in adapters())))


def catch_up() -> None:
    """Make the adapters for guards that are older than the import of their framework.

    An adapter may have to watch a run from its start, so whatever saves runs calls this when it is made.
    """
    if _has_guards:
        adapters()


def current_site(loaded: list[Adapter], policy: Policy, store: Store) -> CallSite:
    """The place of the running code."""
    for adapter in loaded:
        site = adapter.call_site(policy, store)
        if site is not None:
            return site
    return next(filter(None, (adapter.outside() for adapter in loaded)), None) or CallSite()


@cache
def _load(home: str) -> Adapter:
    adapter: Adapter = pkgutil.resolve_name(home)()
    return adapter
