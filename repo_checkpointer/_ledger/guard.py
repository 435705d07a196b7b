"""Wrapping functions and tools so that each entry goes through the ledger."""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from langchain_core.tools import BaseTool, StructuredTool, Tool

from .._core.errors import RepoCheckpointerError, UsageError
from .._core.json import Record
from .._core.process import in_worker
from .._langgraph.tools import follow_tool_calls
from .attempt import Attempt
from .decide import decide, decide_async
from .policy import Parameters, Policy
from .replay import Replay

if TYPE_CHECKING:
    from .ledger import Ledger

_GUARDED = "__repo_checkpointer_guarded__"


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
    parameters = Parameters(function, policy, hidden)
    follow_tool_calls()

    def replayed(attempt: Attempt, replay: Replay) -> Any:
        result = attempt.replayed(replay)
        if pair and type(result) is not tuple:
            return tuple(result) if type(result) is list and len(result) == 2 else (result, None)
        return result

    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        with Attempt(ledger, policy, parameters.sort(args, kwargs)) as attempt:
            if replay := decide(attempt):
                return replayed(attempt, replay)
            ending = _Ending(attempt)
            with ending, attempt.running() as watched:
                ending.result = function(*map(watched, args), **{n: watched(v) for n, v in kwargs.items()})
                _check_is_over(policy.tool, ending.result)
            ending.record()
            return ending.outcome()

    @functools.wraps(function)
    async def guarded_async(*args: Any, **kwargs: Any) -> Any:
        with Attempt(ledger, policy, parameters.sort(args, kwargs)) as attempt:
            if replay := await decide_async(attempt):
                return replayed(attempt, replay)
            ending = _Ending(attempt)
            with ending, attempt.running() as watched:
                ending.result = await function(*map(watched, args), **{n: watched(v) for n, v in kwargs.items()})
            # Shielded, so that a cancellation now does not turn a known result into a doubt.
            await asyncio.shield(in_worker(ending.record))
            return ending.outcome()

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


def _check_is_over(tool: str, result: Any) -> None:
    if inspect.iscoroutine(result):
        result.close()
        raise UsageError(
            f"{tool} is sync but returned a coroutine, which was closed and not run. Put ledger.once directly on the "
            "async function, below any decorator. The call is in doubt: settle it, and resume."
        )


def _field_names(model: Any) -> set[str]:
    return set(model.model_fields if hasattr(model, "model_fields") else model.__fields__)
