"""Wrapping functions and tools so that each entry goes through the ledger."""

from __future__ import annotations

import asyncio
import functools
import inspect
import time
import typing
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.callbacks.manager import BaseRunManager
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore
from langgraph.types import StreamWriter

from .._errors import RepoCheckpointerError, UsageError
from .._json import Record
from .._langgraph import is_injected, is_injected_call_id
from .._workers import in_worker, in_worker_or_undo
from .attempt import Ask, Attempt, Policy, Replay, Run
from .task import is_config

if TYPE_CHECKING:
    from .ledger import Ledger

_INJECTED = (BaseCallbackManager, BaseRunManager, BaseStore, Runtime, ToolRuntime)
_GUARDED = "__repo_checkpointer_guarded__"


class _Parameters:
    """Sorts a call's arguments into those that the model sees and those that are injected."""

    def __init__(self, function: Callable[..., Any], policy: Policy, hidden: Collection[str]) -> None:
        self._policy = policy
        self._signature = inspect.signature(function)
        hints = _hints(function, self._signature)
        self._hidden = {*hidden} | {
            name for name, hint in hints.items() if hint is RunnableConfig or hint == StreamWriter or is_injected(hint)
        }
        if (first := next(iter(self._signature.parameters), None)) in ("self", "cls"):
            self._hidden.add(str(first))
        self._call_id = next((name for name, hint in hints.items() if is_injected_call_id(hint)), "")
        self._rest = next((p.name for p in self._signature.parameters.values() if p.kind is p.VAR_KEYWORD), "")
        self._key_takes = None
        if policy.key:
            wanted = inspect.signature(policy.key).parameters.values()
            if all(p.kind is not p.VAR_KEYWORD for p in wanted):
                self._key_takes = {p.name for p in wanted}

    def attempt(self, ledger: Ledger, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Attempt:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given = bound.arguments
        given.update(given.pop(self._rest, ()))
        visible = {
            name: value
            for name, value in given.items()
            if name not in self._hidden and not isinstance(value, _INJECTED) and not is_config(value)
        }
        return Attempt(ledger, self._policy, visible, self._key(given), given.get(self._call_id))

    def _key(self, given: dict[str, Any]) -> object:
        if (key := self._policy.key) is None:
            return None
        try:
            value = key(**{n: v for n, v in given.items() if self._key_takes is None or n in self._key_takes})
        except TypeError as error:
            raise UsageError(
                f"{self._policy.tool} did not run: its key function failed ({error}). "
                f"It is called with the tool's arguments by name: {', '.join(given)}."
            ) from error
        if value is None or value == "":
            raise UsageError(
                f"{self._policy.tool} did not run: its key function returned {value!r}, which names nothing."
            )
        return value


def guard_function(
    ledger: Ledger, function: Callable[..., Any], policy: Policy, *, hidden: Collection[str] = (), pair: bool = False
) -> Callable[..., Any]:
    """With `pair` the function returns (content, artifact), which a result given by hand may not be."""
    if getattr(function, _GUARDED, None) is function:
        raise UsageError(f"{policy.tool} is guarded already. Guard it once.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError(
            f"{policy.tool} is a generator, so it has no one result to replay. Guard what it calls instead."
        )
    parameters = _Parameters(function, policy, hidden)

    def replayed(attempt: Attempt, replay: Replay) -> Any:
        result = attempt.replayed(replay)
        if pair and type(result) is not tuple:
            return tuple(result) if type(result) is list and len(result) == 2 else (result, None)
        return result

    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        attempt = parameters.attempt(ledger, args, kwargs)
        try:
            decision = _decide(attempt)
            if isinstance(decision, Replay):
                return replayed(attempt, decision)
            ending = _Ending(attempt)
            with ending, attempt.running():
                ending.result = function(*args, **kwargs)
            ending.record()
            return ending.outcome()
        except BaseException:
            attempt.give_back()
            raise

    @functools.wraps(function)
    async def guarded_async(*args: Any, **kwargs: Any) -> Any:
        attempt = parameters.attempt(ledger, args, kwargs)
        try:
            decision = await _decide_async(attempt)
            if isinstance(decision, Replay):
                return replayed(attempt, decision)
            ending = _Ending(attempt)
            with ending, attempt.running():
                ending.result = await function(*args, **kwargs)
            # Shielded, so that a cancellation now does not turn a known result into a doubt.
            await asyncio.shield(in_worker(ending.record))
            return ending.outcome()
        except BaseException:
            attempt.give_back()
            raise

    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
    wrapper = guarded_async if is_async else guarded
    setattr(wrapper, _GUARDED, wrapper)
    return wrapper


def guard_tool(ledger: Ledger, tool: BaseTool, policy: Policy) -> BaseTool:
    """A copy of the tool whose own function is guarded, below any handler that would hide its errors."""
    is_model = not isinstance(tool.args_schema, dict) and not isinstance(tool, Tool)
    hidden = _field_names(tool.get_input_schema()) - _field_names(tool.tool_call_schema) if is_model else set()
    guard = functools.partial(
        guard_function, ledger, policy=policy, hidden=hidden, pair=tool.response_format == "content_and_artifact"
    )
    cls = type(tool)
    if cls._run in (StructuredTool._run, Tool._run) and cls._arun in (StructuredTool._arun, Tool._arun):
        return tool.model_copy(update={n: guard(f) for n in ("func", "coroutine") if (f := getattr(tool, n))})
    # These are bound to the original, so an `_arun` that calls `_run` does not meet the guard twice.
    copy = tool.model_copy()
    vars(copy)["_run"] = guard(tool._run)
    if cls._arun is not BaseTool._arun:
        vars(copy)["_arun"] = guard(tool._arun)
    return copy


class _Ending:
    """Catches how the body ended, so that it is recorded before it goes on to the caller."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self.result: Any = None
        self._error: BaseException | None = None
        self._change: Record = {"status": "in_doubt"}

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> bool:
        self._error = error
        try:
            self._change = self._attempt.returned(self.result) if error is None else self._attempt.raised(error)
        except BaseException as failure:
            self._error = error or failure
            self._error.add_note(
                f"{self._attempt.policy.tool} ran, but its outcome cannot be stored, so it is in doubt."
            )
            self._change = self._attempt.unstorable(failure)
        return True

    def record(self) -> None:
        try:
            self._attempt.finish(self._change)
        except RepoCheckpointerError as failure:
            self._error = self._error or failure
            self._error.add_note(f"{self._attempt.policy.tool} ran, but its outcome was not recorded: {failure}")

    def outcome(self) -> Any:
        if self._error:
            raise self._error
        return self.result


def _pauses() -> Iterator[float]:
    pause = 0.001
    while True:
        yield (pause := min(pause * 2, 0.1))


def _decide(attempt: Attempt) -> Run | Replay:
    if attempt.task:
        attempt.task.wait(attempt.policy.timeout)
    pauses = _pauses()
    while not isinstance(decision := attempt.decide(), Run | Replay):
        if isinstance(decision, Ask) and callable(ask := attempt.policy.in_doubt):
            outcome = ask(decision.call)
            attempt.settle(decision, asyncio.run(outcome) if inspect.iscoroutine(outcome) else outcome)
        else:
            time.sleep(next(pauses))
    return decision


async def _decide_async(attempt: Attempt) -> Run | Replay:
    if attempt.task:
        await attempt.task.await_(attempt.policy.timeout)
    pauses = _pauses()
    while not isinstance(decision := await in_worker_or_undo(attempt.decide, attempt.abandon), Run | Replay):
        if isinstance(decision, Ask) and callable(ask := attempt.policy.in_doubt):
            outcome = await asyncio.to_thread(ask, decision.call)
            outcome = await outcome if inspect.isawaitable(outcome) else outcome
            await in_worker(functools.partial(attempt.settle, decision, outcome))
        else:
            await asyncio.sleep(next(pauses))
    return decision


def _hints(function: Callable[..., Any], signature: inspect.Signature) -> dict[str, Any]:
    """Resolved one by one, since a name that exists only for type checkers must not hide the others."""
    scope = getattr(inspect.unwrap(getattr(function, "func", function)), "__globals__", {})
    hints = {}
    for name, parameter in signature.parameters.items():
        holder = type("Holder", (), {"__annotations__": {name: parameter.annotation}})
        try:
            hints[name] = typing.get_type_hints(holder, scope, {}, include_extras=True)[name]
        except (NameError, TypeError, SyntaxError):
            hints[name] = parameter.annotation
    return hints


def _field_names(model: Any) -> set[str]:
    return set(model.model_fields if hasattr(model, "model_fields") else model.__fields__)
