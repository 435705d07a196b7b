"""`Guard`: the wrapper around a function, sync or async, that sends each entry through an `Attempt`."""

from __future__ import annotations

import asyncio
import functools
import inspect
import time
import typing
from collections.abc import Callable, Collection, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._core.errors import RepoCheckpointerError, UsageError
from .._core.process import free_locks_in, in_worker, in_worker_or_undo, pauses, running_loop, submit
from .adapter import Adapter, adapters, built_in_adapters, current_site
from .attempt import Ask, Attempt, Replay, RunBody
from .call_log import CallRecord
from .call_store import CallStore
from .encoding import Encoding
from .pending import PendingCall
from .policy import Arguments, Policy, is_async
from .shelter import run_to_end

_GUARDED = "__repo_checkpointer_guarded__"
_FIRST_PAUSE = 0.002
_LONGEST_PAUSE = 0.1

# A sink for output, as LangGraph's StreamWriter is. One can write this hint without a framework, so it is no
# adapter's: a call's hash must not depend on what the program had imported.
_OUTPUT_SINK = Callable[[Any], None]


class StandIn(typing.Protocol):
    """Answers for every guarded call in its context, as a replay of a thread does. No body runs, and no log is used."""

    def guarded(self, guard: Guard, arguments: Arguments, reshape: Callable[[Any], Any] | None) -> Any: ...


STAND_IN: ContextVar[StandIn | None] = ContextVar("stand_in", default=None)


@dataclass(frozen=True)
class Guard:
    """Wraps the functions of one target of `Ledger.once`. A tool may have two, a sync and an async one."""

    call_store: CallStore
    encoding_in: Callable[[Encoding | None], Encoding]
    """The ledger's options, given those of the run that makes a call."""
    policy: Policy

    def wrap(
        self,
        function: Callable[..., Any],
        *,
        hidden: Collection[str] = (),
        reshape: Callable[[Any], Any] | None = None,
    ) -> Callable[..., Any]:
        """The guarded function. `GuardFunction` explains the options."""
        tool = self.policy.tool
        _check_can_wrap(tool, function)
        parameters = _Parameters(function, self.policy, hidden)

        @functools.wraps(function)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            stand_in = STAND_IN.get()
            if stand_in:
                return stand_in.guarded(self, parameters.sort(args, kwargs, adapters()), reshape)
            attempt = self._attempt(parameters, args, kwargs)
            try:
                with attempt:
                    decision = _decide(attempt)
                    if isinstance(decision, Replay):
                        result = _replayed(attempt, decision, reshape)
                    else:
                        result = _run(attempt, functools.partial(_invoke, function, args, kwargs))
            except BaseException as error:
                free_locks_in(error)
                attempt.let_go()
                raise
            return _delivered(result)

        async def call_async(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            await self.call_store.store.opened()
            stand_in = STAND_IN.get()
            if stand_in:
                answer = functools.partial(stand_in.guarded, self, parameters.sort(args, kwargs, adapters()), reshape)
                # A business key is looked up in the store. Other calls keep the order in which they came.
                return await in_worker(answer) if self.policy.key else answer()
            with self._attempt(parameters, args, kwargs) as attempt:
                decision = await _decide_async(attempt)
                if isinstance(decision, Replay):
                    return _replayed(attempt, decision, reshape)
                return await _run_async(attempt, functools.partial(_invoke, function, args, kwargs), self.policy)

        @functools.wraps(function)
        async def guarded_async(*args: Any, **kwargs: Any) -> Any:
            try:
                result = await call_async(args, kwargs)
            except (KeyboardInterrupt, SystemExit) as error:
                # A worker may still be recording the call. Its lock goes with the last one to drop the attempt.
                free_locks_in(error)
                raise
            return _delivered(result)

        wrapper = guarded_async if is_async(function) else guarded
        # Not just True: a decorator above the guard copies this attribute, and may itself be guarded.
        setattr(wrapper, _GUARDED, wrapper)
        return wrapper

    def wrap_unless_guarded(self, function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        """As `wrap`, but a function that has a guard keeps that one, with its options."""
        return function if is_guarded(function) else self.wrap(function, **options)

    def _attempt(self, parameters: _Parameters, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Attempt:
        loaded = adapters()
        arguments = parameters.sort(args, kwargs, loaded)
        site = current_site(loaded, self.policy, self.call_store.store)
        call = PendingCall(self.call_store, self.encoding_in(site.encoding), self.policy, arguments, site.thread_id)
        return Attempt(call, site)


def is_guarded(function: object) -> bool:
    """Whether this is a guarded function, or a decorator's wrapper around one."""
    return hasattr(function, _GUARDED)


def _decide(attempt: Attempt) -> RunBody | Replay:
    """Wait, and ask about doubts, until it is clear whether the body runs."""
    attempt.site.wait()
    back_off = pauses(_FIRST_PAUSE, _LONGEST_PAUSE)
    while not isinstance(decision := attempt.decide(), RunBody | Replay):
        if isinstance(decision, Ask):
            outcome = decision.function(decision.call)
            if inspect.iscoroutine(outcome):
                run = functools.partial(asyncio.run, outcome)
                outcome = submit(run).result() if running_loop() else run()
            attempt.settle(decision, outcome)
        else:
            time.sleep(next(back_off))
    return decision


async def _decide_async(attempt: Attempt) -> RunBody | Replay:
    """As `_decide`, with all I/O off the event loop."""
    await attempt.site.wait_async()
    back_off = pauses(_FIRST_PAUSE, _LONGEST_PAUSE)
    while True:
        decision = await in_worker_or_undo(attempt.decide, lambda _: attempt.abandon())
        if isinstance(decision, RunBody | Replay):
            return decision
        if isinstance(decision, Ask):
            outcome = await asyncio.to_thread(decision.function, decision.call)
            if inspect.isawaitable(outcome):
                outcome = await outcome
            await in_worker(functools.partial(attempt.settle, decision, outcome))
        else:
            await asyncio.sleep(next(back_off))


def _run(attempt: Attempt, body: Callable[[Any], Any]) -> Any:
    """Run the body, and record how it ended. Returns its result."""
    ending = _Ending(attempt)
    with ending, attempt.running() as pass_on:
        ending.result = body(pass_on)
        _check_is_over(attempt.tool, ending.result)
    ending.record()
    return ending.outcome()


async def _run_async(attempt: Attempt, body: Callable[[Any], Any], policy: Policy) -> Any:
    """As `_run`, with all I/O off the event loop."""
    ending = _Ending(attempt)

    async def run() -> None:
        with ending, attempt.running() as pass_on:
            ending.result = await body(pass_on)
        # Shielded, so that a cancellation now does not turn a known result into a doubt.
        await asyncio.shield(in_worker(ending.record))

    must_finish = (lambda: True) if policy.on_cancel == "finish" else attempt.site.must_finish()
    if must_finish:
        await run_to_end(run, lambda: asyncio.shield(in_worker(attempt.abandon)), policy.timeout, must_finish)
    else:
        await run()
    return ending.outcome()


class _Carried(NamedTuple):
    """A result that travels as an exception. It is raised once the attempt is over, which did not fail."""

    error: BaseException


def _delivered(result: Any) -> Any:
    if isinstance(result, _Carried):
        raise result.error
    return result


def _first(answers: Iterable[Any]) -> Any:
    """The answer of the one adapter that has any."""
    return next((answer for answer in answers if answer is not None), None)


def _replayed(attempt: Attempt, replay: Replay, reshape: Callable[[Any], Any] | None) -> Any:
    """Make a skipped call look to its caller as if it had run. Returns its result."""
    replay.consume()
    if attempt.tool_call_id:
        for adapter in adapters():
            adapter.readdress(replay.result, replay.tool_call_id, attempt.tool_call_id)
    if replay.was_raised:
        return _Carried(_first(adapter.error_for(replay.result) for adapter in built_in_adapters()))
    return reshape(replay.result) if reshape else replay.result


def _invoke(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], pass_on: Callable[[Any], Any]
) -> Any:
    return function(*map(pass_on, args), **{name: pass_on(value) for name, value in kwargs.items()})


class _Ending:
    """Catches how the body ended, so that it is recorded before it goes on to the caller."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self.result: Any = None
        self._error: BaseException | None = None
        self._change: CallRecord = {"status": "in_doubt"}

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> bool:
        self._error = error
        try:
            self._change = self._attempt.returned(self.result) if error is None else self._raised(error)
        except BaseException as failure:
            self._error = self._error or failure
            self._error.add_note(f"{self._attempt.tool} ran, but its outcome cannot be stored, so it is in doubt.")
            self._change = self._attempt.unstorable(failure)
        return True

    def _raised(self, error: BaseException) -> CallRecord:
        carried = _first(adapter.result_in(error) for adapter in adapters())
        if carried is None:
            return self._attempt.raised(error)
        # As for any result, a failure to store it is what the caller gets.
        self._error = None
        self.result = _Carried(error)
        return self._attempt.returned(carried) | {"raised": True}

    def record(self) -> None:
        """Store the outcome. Should that fail, the body's own error still comes first."""
        try:
            self._attempt.finish(self._change)
        except RepoCheckpointerError as failure:
            self._error = self._error or failure
            self._error.add_note(f"{self._attempt.tool} ran, but its outcome was not recorded: {failure}")

    def outcome(self) -> Any:
        """Return or raise, as the body did."""
        if self._error is not None:
            raise self._error
        return self.result


def _check_can_wrap(tool: str, function: Callable[..., Any]) -> None:
    if getattr(function, _GUARDED, None) is function:
        raise UsageError(f"{tool} is guarded already.", where=tool, fix="Guard it once.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        cause = f"{tool} is a generator, so it has no one result to replay."
        raise UsageError(cause, where=tool, fix="Guard what it calls instead.")


def _check_is_over(tool: str, result: Any) -> None:
    """A sync wrapper around an async function returns before the effect, which would then be unguarded."""
    if inspect.iscoroutine(result):
        result.close()
        raise UsageError(
            f"{tool} is sync but returned a coroutine, which was closed and not run.",
            where=tool,
            fix="Put ledger.once directly on the async function, below any decorator. "
            "The call is in doubt: settle it, and resume.",
        )


class _Parameters:
    """A function's signature. It sorts each call's arguments into the request and what is injected."""

    def __init__(self, function: Callable[..., Any], policy: Policy, hidden: Collection[str]) -> None:
        self._function = function
        self._policy = policy
        self._signature = inspect.signature(function)
        self._hidden = set(hidden)
        self._call_id_name = ""
        loaded = adapters()
        for name, hint in _hints(function, self._signature).items():
            if hint == _OUTPUT_SINK or any(adapter.is_injected_hint(hint) for adapter in loaded):
                self._hidden.add(name)
            if not self._call_id_name and any(adapter.is_call_id_hint(hint) for adapter in loaded):
                self._call_id_name = name

        is_method = "." in getattr(function, "__qualname__", "").rpartition("<locals>.")[2]
        first = next(iter(self._signature.parameters), "")
        if is_method and first in ("self", "cls"):
            self._hidden.add(first)
        self._kwargs_name = _kwargs_name(self._signature)

        self._key_takes: Collection[str] | None = None
        """The names that the key function takes, or `None` if it takes any."""
        if policy.key:
            key_signature = inspect.signature(policy.key)
            if not _kwargs_name(key_signature):
                self._key_takes = set(key_signature.parameters)

    def sort(self, args: tuple[Any, ...], kwargs: dict[str, Any], loaded: list[Adapter]) -> Arguments:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given = bound.arguments
        given.update(given.pop(self._kwargs_name, ()))
        visible, hidden = {}, {}
        for name, value in given.items():
            if any(adapter.is_injected_value(value) for adapter in loaded):
                continue
            if name not in self._hidden:
                visible[name] = value
            elif name != self._call_id_name:
                hidden[name] = value
        return Arguments(
            visible=visible,
            key=self._business_key(given),
            tool_call_id=given.get(self._call_id_name),
            hidden=hidden,
            function=self._function,
        )

    def _business_key(self, given: dict[str, Any]) -> object:
        tool, key_function = self._policy.tool, self._policy.key
        if key_function is None:
            return None
        taken = {name: value for name, value in given.items() if self._key_takes is None or name in self._key_takes}
        try:
            key = key_function(**taken)
        except TypeError as error:
            raise UsageError(
                f"{tool} did not run: its key function failed ({error}).",
                where=tool,
                fix=f"It is called with the tool's arguments by name: {', '.join(given)}.",
            ) from error
        if key is None or key == "":
            raise UsageError(
                f"{tool} did not run: its key function returned {key!r}, which names nothing.",
                where=tool,
                fix="Have it return the id of what the call acts on, such as an order's.",
            )
        return key


def _kwargs_name(signature: inspect.Signature) -> str:
    """The name of the `**` parameter, or an empty one."""
    return next((p.name for p in signature.parameters.values() if p.kind is p.VAR_KEYWORD), "")


def _hints(function: Callable[..., Any], signature: inspect.Signature) -> dict[str, Any]:
    """Each parameter's annotation, resolved alone: a name that only type checkers see must not hide the others."""
    scope = getattr(inspect.unwrap(getattr(function, "func", function)), "__globals__", {})
    hints = {}
    for name, parameter in signature.parameters.items():
        holder = type("Holder", (), {"__annotations__": {name: parameter.annotation}})
        try:
            hints[name] = typing.get_type_hints(holder, scope, {}, include_extras=True)[name]
        except (NameError, TypeError, SyntaxError):
            hints[name] = parameter.annotation
    return hints
