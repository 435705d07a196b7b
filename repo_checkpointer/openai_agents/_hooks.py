"""Where a durable run gets between the SDK's runner and its models and tools. Each private name that it wraps is here.

The SDK has no public way to reach every model and tool of a run, through handoffs and inner runs. So these functions
are wrapped once for the process. Outside a durable run the wrappers only pass the call on.
"""

from __future__ import annotations

import asyncio
import copy
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial, wraps
from importlib.metadata import version
from typing import Any

import agents

from .._core.errors import RepoCheckpointerError, SchemaError, VersionError
from .._core.json import ABSENT
from .._core.process import new_mutex
from ._model import DurableModel
from ._places import PLACE, Place, current_place

_ACTIONS = ("ComputerAction", "LocalShellAction", "ShellAction", "CustomToolAction", "ApplyPatchAction")

_mutex = new_mutex()
_wrapped: set[str] = set()


def install() -> None:
    """Wrap all that a durable run needs. Raises `VersionError` if this release of the SDK lacks any of it."""
    let_errors_through()
    _wrap("agents.run:AgentRunner.run", _run)
    _wrap("agents.run:AgentRunner.run_streamed", _run_streamed)
    _wrap("agents.run_internal.run_loop:get_model", _get_model)
    _wrap("agents.run_internal.tool_execution:_FunctionToolBatchExecutor._execute_single_tool_body", _call_function)
    for action in _ACTIONS:
        _wrap(f"agents.run_internal.tool_actions:{action}.execute", _call_built_in)


def let_errors_through() -> None:
    """Keep the SDK from turning our errors into text for the model, in any run."""
    _wrap("agents.tool:maybe_invoke_function_tool_failure_error_function", _error_as_text)


def own_error(error: BaseException) -> RepoCheckpointerError | None:
    """The error of ours that this is, or that the SDK has wrapped in it on the way out of a tool."""
    while isinstance(error, agents.UserError) and error.__cause__:
        error = error.__cause__
    return error if isinstance(error, RepoCheckpointerError) else None


def _wrap(name: str, hook: Callable[..., Any]) -> None:
    """Have the hook called in a function's place, with that function as its first argument."""
    with _mutex:
        if name in _wrapped:
            return
        module, _, path = name.partition(":")
        owner_name, _, attribute = path.rpartition(".")
        try:
            owner = pkgutil.resolve_name(f"{module}:{owner_name}")
            original = getattr(owner, attribute)
        except (AttributeError, ImportError):
            cause = f"openai-agents {version('openai-agents')} has no {name}, so a run cannot be made durable."
            fix = "Upgrade repo-checkpointer, or install openai-agents 0.30."
            raise VersionError(cause, where="openai-agents", fix=fix) from None

        @wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return hook(original, *args, **kwargs)

        setattr(owner, attribute, wrapper)
        _wrapped.add(name)


async def _error_as_text(original: Callable[..., Any], *, error: BaseException, **kwargs: Any) -> Any:
    """`None` has the SDK raise the error. A value that breaks a schema is the model's to mend."""
    ours = own_error(error)
    if ours is not None and type(ours) is not SchemaError:
        return None
    return await original(error=error, **kwargs)


# Runs and models.


@contextmanager
def _at(place: Place) -> Iterator[None]:
    token = PLACE.set(place)
    try:
        yield
    finally:
        with suppress(ValueError):  # A coroutine that was dropped is closed in another context.
            PLACE.reset(token)


async def _run(original: Callable[..., Any], runner: Any, starting_agent: Any, input: Any, **options: Any) -> Any:
    place = current_place()
    if place is None:
        return await original(runner, starting_agent, input, **options)
    conversation = place.run.conversation_for(place, starting_agent, input)
    with _at(conversation):
        conversation.result = await original(runner, starting_agent, input, **options)
    return conversation.result


def _run_streamed(original: Callable[..., Any], runner: Any, starting_agent: Any, input: Any, **options: Any) -> Any:
    place = current_place()
    if place is None:
        return original(runner, starting_agent, input, **options)
    conversation = place.run.conversation_for(place, starting_agent, input)
    with _at(conversation):
        conversation.result = original(runner, starting_agent, input, **options)
    return conversation.result


def _get_model(original: Callable[..., Any], agent: Any, *args: Any, **kwargs: Any) -> Any:
    model, place = original(agent, *args, **kwargs), current_place()
    return model if place is None else DurableModel(model, agent.name, place)


# Tools.


@contextmanager
def _calling(call: Place) -> Iterator[None]:
    call.was_entered = True
    try:
        with _at(call):
            yield
    except Exception:
        call.run.is_failing = True
        raise


async def _call_function(original: Callable[..., Any], executor: Any, *, func_tool: Any, **kwargs: Any) -> Any:
    """A function tool, with its guardrails and hooks. The SDK has asked for any approval by now."""
    conversation = current_place()
    if conversation is None:
        return await original(executor, func_tool=func_tool, **kwargs)
    run = conversation.run
    call = run.call_in(conversation, kwargs["tool_call"].call_id)
    with _calling(call):
        output = run.recall_output(call)
        if output is not ABSENT:
            return await original(executor, func_tool=_answering(func_tool, output), **kwargs)
        run.check_may_run(call, func_tool.name)
        call.agent = func_tool._agent_instance
        try:
            output = await original(executor, func_tool=func_tool, **kwargs)
        except (Exception, asyncio.CancelledError):
            # The tool may have ended before a hook failed, or before the call was cancelled.
            accepted = executor.output_items_by_tool_run.get(id(kwargs["task_state"].tool_run))
            if accepted:
                await run.keep_output(call, accepted.output)
            raise
        if not getattr(call.result, "interruptions", None):
            await run.keep_output(call, output)
        return output


def _answering(tool: Any, output: Any) -> Any:
    """A copy of a tool that gives a stored output. Its guardrails have passed that, and may judge otherwise now."""

    async def answer(*_: Any) -> Any:
        return output

    stand_in = copy.copy(tool)
    stand_in.on_invoke_tool = answer
    stand_in.tool_input_guardrails = stand_in.tool_output_guardrails = None
    if isinstance(output, str):  # It may be an error's text.
        stand_in.output_json_schema = stand_in._output_type_adapter = None
    return stand_in


async def _call_built_in(original: Callable[..., Any], **kwargs: Any) -> Any:
    """A shell, a patch, a computer or a custom tool. These ask for approval themselves."""
    conversation = current_place()
    if conversation is None:
        return await original(**kwargs)
    run, request = conversation.run, (kwargs.get("call") or kwargs["action"]).tool_call
    field = request.get if isinstance(request, dict) else partial(getattr, request)
    call = run.call_in(conversation, field("call_id", None) or field("id"))
    with _calling(call):
        output = run.recall_output(call)
        if output is not ABSENT:
            return agents.ToolCallOutputItem(agent=kwargs["agent"], **output)
        item = await original(**kwargs)
        if isinstance(item, agents.ToolCallOutputItem):
            await run.keep_output(call, {"output": item.output, "raw_item": item.raw_item})
        return item
