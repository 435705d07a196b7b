"""`Ledger`: the public face of guarding, listing and settling calls."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self, TypedDict, TypeVar, Unpack, overload

from .._backends import FileStorage, Storage
from .._codec import Serializer
from .._core.errors import DEFAULT_FOLDER, UsageError
from .._core.process import Closing, interruptible, running_loop, user_name
from .._store.store import Store
from .adapter import Adapter, NamedTools, adapters, adapters_for_new_guard, built_in_adapters
from .call_site import RUNNING
from .call_store import CallStore
from .calls import Call, Outcome
from .encoding import Encoding, Serialization
from .guard import Guard
from .policy import InDoubt, OnCancel, Policy, RetryOn, StoreGuards, check_options, error_tests

T = TypeVar("T")


class _OnceOptions(TypedDict, total=False):
    key: Callable[..., object] | None
    retry_on: RetryOn
    in_doubt: InDoubt
    on_cancel: OnCancel
    asks_first: bool
    name: str | None
    timeout: float
    grace: float


class Ledger(Closing):
    """Records each guarded call before it runs, so that a retry gets its result and does not repeat its effect.

    It works in any program, and imports no framework. There each call needs a business key. In a graph whose
    `RepoSaver` has the same location, a call is also known by its place in the run, and that saver's options apply
    beside these. `saver.ledger` is a `Ledger` with the saver's store and options.

    Args:
        location: A folder, `sqlite:///FILE` or `postgresql://...`. It is made on the first call.
        types: Classes to rebuild even if they have moved, or are not on a strict allowlist.
        serde: A serializer of your own, with `dumps_typed` and `loads_typed`, such as an encrypting one. It makes
            values opaque.
        private: Names of channels or fields. Arguments or a result that have one are kept out of git.
        secret_patterns: Regular expressions for secrets, beside the well-known token shapes.

    Raises:
        UsageError: An option cannot work, or the location is no store.
        VersionError: The store has a newer format than this program reads.

    Example:
        ledger = Ledger(".checkpoints")

        @ledger.once(key=lambda order_id, **_: order_id)
        def refund(order_id: str, euros: int) -> str:
            return bank.pay(order_id, euros)

        refund("order-17", 40)
        refund("order-17", 40)  # Returns the first result, in this process or any later one.
    """

    def __init__(
        self,
        location: str | os.PathLike[str] = DEFAULT_FOLDER,
        *,
        types: type | Iterable[type] = (),
        serde: Serializer | None = None,
        private: Iterable[str] = (),
        secret_patterns: Iterable[str | re.Pattern[str]] = (),
    ) -> None:
        encoding = encoding_of(types, private, secret_patterns, serde)
        self._set_up(open_store(location, encoding, self), encoding.joined, needs_own_store=False)

    @classmethod
    def _of_saver(cls, store: Store, encoding_in: Callable[[Encoding | None], Encoding]) -> Self:
        """The ledger that shares a saver's open store. It refuses a run that saves elsewhere."""
        ledger = cls.__new__(cls)
        ledger._set_up(store, encoding_in, needs_own_store=True)
        return ledger

    def _set_up(
        self, store: Store, encoding_in: Callable[[Encoding | None], Encoding], *, needs_own_store: bool
    ) -> None:
        self._call_store = CallStore(store)
        self._encoding_in = encoding_in
        self._needs_own_store = needs_own_store
        self._guards = StoreGuards(store)
        self._keyed_modules: dict[str, str] = {}

    def __repr__(self) -> str:
        return f"Ledger({str(self._call_store.store)!r})"

    @interruptible
    def close(self) -> None:
        """Free connections, as `with` and a normal exit do. No record depends on it, and the ledger stays usable."""
        self._call_store.store.close()

    @overload
    def once(self, target: None = None, **options: Unpack[_OnceOptions]) -> Callable[[T], T]: ...

    @overload
    def once(self, target: T, **options: Unpack[_OnceOptions]) -> T: ...

    def once(
        self,
        target: Any = None,
        *,
        key: Callable[..., object] | None = None,
        retry_on: RetryOn = (),
        in_doubt: InDoubt = "raise",
        asks_first: bool = False,
        name: str | None = None,
        timeout: float = 60.0,
        grace: float = 3.0,
        on_cancel: OnCancel = "cancel",
    ) -> Any:
        """Guard a function, a method, a tool or a list of them, sync or async. Use it bare, or with arguments.

        Args:
            target: What to guard. It keeps its name, signature, schema and docstring.
            key: Gives a business key from the arguments, by name. That key holds across threads, and outlives them.
                A call needs one unless it is made in a graph that saves to this ledger's store.
            retry_on: The errors which prove that nothing happened: exception classes, or sync functions that get
                the error and say whether it does. After any other, the call is in doubt.
            in_doubt: For a call in doubt: `"raise"` an `InDoubtError`, `"retry"` it with the same key, or a
                function that takes the `Call`, asks the outside world, and returns an `Outcome` or `None`.
            asks_first: The tool calls `interrupt()` only before it acts, so entering it again is safe.
            name: The tool's name in the ledger, if not its own.
            timeout: Seconds to wait for the checkpoint before the call to be saved, for another attempt at the call
                that is running, and for a cancelled call to finish.
            grace: Seconds to wait for a call that the task makes side by side with this one, and that is due first.
            on_cancel: If an async call is cancelled after its body has begun: `"cancel"` the body, which leaves it
                in doubt, or let it `"finish"` and be recorded. The caller then gets its `CancelledError` when the
                body has ended. One that takes `timeout` more seconds is cancelled after all.

        Returns:
            The guarded target, or without one, a decorator. In the place of its body, a guarded function may raise
            `InDoubtError`, `ConflictError` for a key with other arguments, or `UsageError` for a missing key.

        Raises:
            UsageError: The target cannot be guarded, or an option cannot work.

        Example:
            @ledger.once(key=lambda order_id, **_: order_id, retry_on=ConnectionRefusedError, on_cancel="finish")
            async def refund(order_id: str, euros: int) -> str:
                return await bank.pay(order_id, euros)
        """
        make_policy = self._policy_maker(key, retry_on, in_doubt, on_cancel, asks_first, timeout, grace)

        def guard(target: Any) -> Any:
            return self._guard(target, name, make_policy)

        return guard if target is None else guard(target)

    def middleware(
        self,
        tools: str | Iterable[Any],
        *,
        optional: str | Iterable[str] = (),
        key: Callable[..., object] | None = None,
        retry_on: RetryOn = (),
        in_doubt: InDoubt = "raise",
        on_cancel: OnCancel = "finish",
        asks_first: bool = False,
        name: str | None = None,
        timeout: float = 60.0,
        grace: float = 3.0,
    ) -> Any:
        """A LangChain `AgentMiddleware` that guards tools by name, in an agent and in the subagents that it calls.

        It also reaches built-in tools, which `once` cannot. A tool that has a guard already keeps that one. The
        options from `key` on are those of `once`, but here a cancelled call finishes by default.

        Args:
            tools: The names of the tools, or one name. A run stops at its start if neither the agent nor a subagent
                has one of them, since a typo would leave a tool unguarded. A tool object stands for its name.
            optional: More names, which the agent may lack: tools that are added at run time, or another agent's.

        Returns:
            The middleware, for `create_agent` or `create_deep_agent`. An agent may have several.

        Raises:
            UsageError: No tool is named, an option cannot work, or the package `langchain` is not installed.

        Example:
            guard = saver.ledger.middleware(tools=["execute", "send_email"], retry_on=ConnectionRefusedError)
            agent = create_deep_agent(model, [send_email], middleware=[guard], checkpointer=saver)
        """
        make_policy = self._policy_maker(key, retry_on, in_doubt, on_cancel, asks_first, timeout, grace)
        loaded = built_in_adapters()
        listed = _as_list(tools)
        names = frozenset(_tool_name(tool, loaded) for tool in listed + _as_list(optional))
        if not names:
            raise UsageError("tools= names no tool.", where="tools=", fix="List the tools that have effects.")
        if name and len(names) > 1:
            raise _one_name_for_several()
        if asks_first:
            # Now, since the first call must know which of the calls beside it take turns.
            self._guards.add(names)

        def guard(tool: Any) -> Any:
            adapter, own_name = _examine(tool)
            assert adapter
            policy = make_policy(tool=name or own_name, names=frozenset((name or own_name, own_name)), is_tool=True)
            return adapter.guard_tool(tool, Guard(self._call_store, self._encoding_in, policy).wrap_unless_guarded)

        named = NamedTools(names, frozenset(tool for tool in listed if isinstance(tool, str)), guard)
        return next(filter(None, (adapter.middleware(named) for adapter in loaded)))

    def current_key(self) -> str:
        """The id of the guarded call that is running. It is the same in every attempt, for a provider to deduplicate.

        Raises:
            UsageError: No guarded call is running.

        Example:
            @ledger.once(key=lambda order_id, **_: order_id, in_doubt="retry")
            def refund(order_id: str, euros: int) -> str:
                return bank.pay(order_id, euros, idempotency_key=ledger.current_key())
        """
        running = RUNNING.get()
        if not running:
            cause = "current_key() works only inside a function that ledger.once guards."
            raise UsageError(cause, where="current_key()", fix="Call it in that function's body.")
        return running[-1].id

    @interruptible
    def calls(self, thread_id: object = None) -> list[Call]:
        """The recorded calls, oldest first.

        Args:
            thread_id: List only the calls of this thread. By default, all of the store's.

        Raises:
            MissingError: A value needs a class or a serializer that this ledger lacks.

        Example:
            doubts = [call for call in ledger.calls() if call.status == "in_doubt"]
        """
        stored = self._call_store.entries(None if thread_id is None else str(thread_id), with_secrets=True)
        return list(map(self._encoding_in(None).decode_call, stored))

    @interruptible
    def resolve(self, call_id: str, *, happened: bool, result: Any = None, by: str | None = None) -> Call:
        """Settle a call in doubt, or one that a `ConflictError` stopped.

        If it happened, a retry returns `result`; if not, a retry runs it.

        Args:
            call_id: The call's id, or enough of its start to tell it from all others.
            happened: Whether the effect happened. A wrong verdict repeats or loses it.
            result: What the call would have returned.
            by: Who says so. It is recorded with the time, and defaults to the user who runs this process.

        Returns:
            The settled call.

        Raises:
            UsageError: The id names no call or several, or a call that did not happen is given a result.
            ConflictError: The call is neither in doubt nor stopped.
            MissingError: The call was stored by a serializer that this ledger was not given.

        Example:
            try:
                refund("order-17", 40)
            except InDoubtError as error:
                receipt = bank.find("order-17")
                ledger.resolve(error.call_id, happened=receipt is not None, result=receipt)
        """
        if not isinstance(call_id, str):
            cause = f"call_id is text, not a {type(call_id).__name__}."
            raise UsageError(cause, where="call_id", fix="Pass call.id, or error.call_id.")
        verdict = Outcome(happened, result)
        encoding = self._encoding_in(None)
        found = self._call_store.matching(call_id)
        encoding.check_has_serializer(found[0])
        settled = self._call_store.resolve(
            found,
            happened=verdict.happened,
            result=encoding.result_encoder(verdict.result),
            by=by or user_name(),
            private=encoding.private,
        )
        return encoding.decode_call(settled)

    def _policy_maker(
        self,
        key: Callable[..., object] | None,
        retry_on: RetryOn,
        in_doubt: InDoubt,
        on_cancel: OnCancel,
        asks_first: bool,
        timeout: float,
        grace: float,
    ) -> Callable[..., Policy]:
        """Check a guard's options. What this returns needs only the names of each target."""
        tests = error_tests(retry_on)
        check_options(key=key, in_doubt=in_doubt, on_cancel=on_cancel, timeout=timeout, grace=grace)
        self._guards.add()
        return partial(
            Policy,
            askers=self._guards,
            needs_own_store=self._needs_own_store,
            key=key,
            retry_on=tests,
            in_doubt=in_doubt,
            on_cancel=on_cancel,
            asks_first=asks_first,
            timeout=timeout,
            grace=grace,
        )

    def _guard(self, target: Any, name: str | None, make_policy: Callable[..., Policy]) -> Any:
        """The guarded form of any target of `once`."""
        if isinstance(target, list | tuple):
            if name and len(target) > 1:
                raise _one_name_for_several()
            return type(target)(self._guard(item, name, make_policy) for item in target)
        if isinstance(target, staticmethod | classmethod):
            return type(target)(self._guard(target.__func__, name, make_policy))

        adapter, own_name = _examine(target)
        tool = name or (own_name if adapter else _function_name(target))
        policy = make_policy(tool=tool, names=frozenset((tool, own_name or tool)), is_tool=adapter is not None)
        if policy.key and not name and inspect.isroutine(target):
            self._claim_name(tool, target.__module__)
        if policy.asks_first:
            self._guards.add(policy.names)
        guard = Guard(self._call_store, self._encoding_in, policy)
        return adapter.guard_tool(target, guard.wrap) if adapter else guard.wrap(target)

    def _claim_name(self, tool: str, module: str) -> None:
        """Refuse a second function with business keys under the same name, if it comes from another module."""
        other = self._keyed_modules.setdefault(tool, module)
        if other != module:
            raise UsageError(
                f"{other}.{tool} and {module}.{tool} would share their business keys, so one would stand in for the "
                "other.",
                where=tool,
                fix="Give one of them its own name: once(..., name=...).",
            )


def encoding_of(
    types: type | Iterable[type],
    private: Iterable[str],
    secret_patterns: Iterable[str | re.Pattern[str]],
    serde: Serializer | None,
) -> Encoding:
    """What the options of a ledger or of a session come to."""
    return Encoding.from_options(types, private, secret_patterns)._replace(serialization=_serialization(serde))


def open_store(location: str | os.PathLike[str], encoding: Encoding, owner: object) -> Store:
    """The store of a ledger or of a session. It lets go of its connections when that owner is dropped."""
    if not isinstance(location, str | os.PathLike | Storage):
        cause = f"location is a folder or a database's URL, not {location!r}."
        raise UsageError(cause, where="location", fix=f"Leave it out for {DEFAULT_FOLDER}.")
    store = Store(location, encoding.scanner)
    store.detach_with(owner)
    # On an event loop, which must not wait for a disk, the first use checks instead.
    if not running_loop() and isinstance(store.storage, FileStorage):
        store.check()
    return store


def _examine(target: Any) -> tuple[Adapter | None, str]:
    """Check that something can be guarded. Returns the adapter whose tool it is, if any, and its own name."""
    for adapter in adapters_for_new_guard():
        adapter.check_target(target)
        name = adapter.tool_name(target)
        if name is not None:
            return adapter, name
    if not callable(target) or inspect.isclass(target):
        raise UsageError(
            f"ledger.once guards a function, a method, a tool or a list of them, not {target!r}.",
            where="ledger.once",
            fix="Pass the function that has the effect, and any options by name.",
        )
    return None, getattr(target, "__name__", "")


def _one_name_for_several() -> UsageError:
    return UsageError("name= would give several tools one name.", where="name=", fix="Guard them one by one.")


def _as_list(tools: Any) -> list[Any]:
    # A name is not taken letter by letter, nor a tool field by field.
    is_one = isinstance(tools, str) or not isinstance(tools, Iterable) or hasattr(tools, "name")
    return [tools] if is_one else list(tools)


def _tool_name(tool: object, loaded: list[Adapter]) -> str:
    """The name that an item of `middleware(tools=)` stands for."""
    names = [tool] if isinstance(tool, str) else [adapter.tool_name(tool) for adapter in loaded]
    for name in filter(None, names):
        return name
    cause = f"tools= takes the names of tools, not {tool!r}."
    raise UsageError(cause, where="tools=", fix='List them as the model knows them, as in tools=["execute"].')


def _function_name(function: Any) -> str:
    """A function's name in the ledger. A method has its class in it, since two classes may each have a `send`."""
    name = getattr(function, "__name__", "<")
    if name.startswith("<"):
        cause = f"{function!r} has no name to be known by in the ledger."
        raise UsageError(cause, where=repr(function), fix="Give it one: once(..., name='refund').")
    qualified = getattr(function, "__qualname__", name).rpartition("<locals>.")[2]
    return qualified if qualified.endswith(f".{name}") else name


def _serialization(serde: Serializer | None) -> Serialization:
    """What the option `serde=` comes to."""
    if serde is None:
        return Serialization()
    for adapter in adapters():
        found = adapter.serialization(serde)
        if found is not None:
            return found
    if not (hasattr(serde, "dumps_typed") and hasattr(serde, "loads_typed")):
        raise UsageError(
            f"serde= takes a serializer, and {serde!r} is not one.",
            where="serde=",
            fix="It needs dumps_typed(value), which returns a format's name and bytes, and loads_typed(that pair).",
        )
    return Serialization(serde)
