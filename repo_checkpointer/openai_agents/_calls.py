"""What a durable run does at each kind of call that a model asks for: it gives the stored output, or stores the new.

`_hooks.py` puts each of these in the place of a function of the SDK, which it gets as `original`.
"""

from __future__ import annotations

import asyncio
import copy
import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import agents

from .._core.errors import RepoCheckpointerError, SchemaError
from .._core.json import ABSENT
from .._sessions.logs import calls_in
from ._places import RunPlace, current_place, entered

_OUTPUT_FIELDS = ("output", "raw_item", "custom_data")


def own_error(error: BaseException) -> RepoCheckpointerError | None:
    """The error of ours that this is, or that the SDK has wrapped in it on the way out of a tool."""
    while isinstance(error, agents.UserError) and error.__cause__:
        error = error.__cause__
    return error if isinstance(error, RepoCheckpointerError) else None


def stops_the_run(error: BaseException) -> bool:
    """A value that breaks a schema is the model's to mend."""
    ours = own_error(error)
    return ours is not None and type(ours) is not SchemaError


@contextmanager
def _calling(call: RunPlace) -> Iterator[None]:
    call.was_entered = True
    try:
        with entered(call):
            yield
    except Exception:
        call.run.is_failing = True
        raise


async def call_function(original: Callable[..., Any], executor: Any, *, func_tool: Any, **kwargs: Any) -> Any:
    """A function tool, with its guardrails and hooks. The SDK has asked for any approval by now."""
    conversation = current_place()
    if conversation is None:
        return await original(executor, func_tool=func_tool, **kwargs)
    run = conversation.run
    call = run.call_in(conversation, kwargs["tool_call"].call_id)
    with _calling(call):
        output = run.recall_output(call)
        if output is not ABSENT:
            _count_usage(run, call.path, kwargs["tool_context"].usage)
            output = await original(executor, func_tool=_answering(func_tool, output), **kwargs)
            run.context.undo_hooks()
            return output
        run.decisions.check_may_run(call, func_tool.name)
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


def _count_usage(run: Any, path: str, usage: agents.Usage) -> None:
    """Add what a call's agent has used, if it is one. A resume skips that agent once it has ended."""
    for turn, reply in run.values_below(path, "reply").items():
        usage.add(agents.usage.deserialize_usage(reply["usage"]))
        for call_path, _ in calls_in(turn, reply):
            _count_usage(run, call_path, usage)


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


async def call_built_in(attribute: str, original: Callable[..., Any], **kwargs: Any) -> Any:
    """A shell, a patch, a computer or a custom tool. These ask for approval themselves."""
    conversation = current_place()
    if conversation is None:
        return await original(**kwargs)
    run, tool_run = conversation.run, kwargs.get("call") or kwargs["action"]
    request, commit = tool_run.tool_call, kwargs.get("tool_output_committer") or (lambda item: None)
    field = request.get if isinstance(request, dict) else partial(getattr, request)
    call = run.call_in(conversation, field("call_id", None) or field("id"))
    if run.has_step(call.path) and run.decisions.was_asked(call) and not call.was_entered:
        call.was_entered = True  # It asks as it did before, so that the outputs come in the same order.
        return agents.ToolApprovalItem(kwargs["agent"], request, tool_name=getattr(tool_run, attribute).name)
    output = run.recall_output(call)
    if output is not ABSENT:
        item = agents.ToolCallOutputItem(agent=kwargs["agent"], **output)
        commit(item)
        return item
    items = []

    def accept(item: Any) -> None:
        items.append(item)
        commit(item)

    with _calling(call):
        try:
            items.append(await original(**kwargs | {"tool_output_committer": accept}))
        finally:
            # Also if the tool has ended before a hook failed, or before the call was cancelled.
            if items and isinstance(items[-1], agents.ToolCallOutputItem):
                await run.keep_output(call, {name: getattr(items[-1], name) for name in _OUTPUT_FIELDS})
    return items[-1]


async def start_built_in(original: Callable[..., Any], *args: Any) -> Any:
    """The SDK has let the call through by now. The last argument is its tool."""
    call = current_place()
    if call:
        call.run.decisions.check_may_run(call, args[-1].name)
    return await original(*args)


# Callbacks that answer a model's call, as a tool does.


async def _recalled(call: RunPlace, work: Callable[[], Awaitable[Any]]) -> Any:
    """The stored output of a call, or else what the work gives, which is then stored."""
    output = call.run.recall_output(call)
    if output is ABSENT:
        with _calling(call):
            output = await work()
        await call.run.keep_output(call, output)
    return output


async def hand_off(original: Callable[..., Any], *, run_handoffs: list[Any], **kwargs: Any) -> Any:
    """The SDK follows the first. Its `on_handoff` runs once. One made by hand is asked anew for its agent."""
    conversation, first = current_place(), run_handoffs[0]
    handoff = first.handoff
    target: Any = conversation and handoff._agent_ref and handoff._agent_ref()
    if conversation is None or target is None:
        return await original(run_handoffs=run_handoffs, **kwargs)
    call = conversation.run.call_in(conversation, first.tool_call.call_id)

    async def transfer(context: Any, arguments: str) -> Any:
        nonlocal target
        try:
            target = await handoff.on_invoke_handoff(context, arguments)
        except Exception as error:
            if handoff.failure_error_function is None or stops_the_run(error):
                raise
            return await _awaited(handoff.failure_error_function(context, error))
        return {"assistant": target.name}

    async def invoke(context: Any, arguments: str) -> Any:
        output = await _recalled(call, partial(transfer, context, arguments))
        if isinstance(output, str):
            raise _HandoffFailed(output)
        return target if output["assistant"] == target.name else await handoff.on_invoke_handoff(context, arguments)

    def as_text(context: Any, error: Exception) -> str:
        if not isinstance(error, _HandoffFailed):
            raise error
        return str(error)

    stand_in = copy.copy(handoff)
    stand_in.on_invoke_handoff = invoke
    stand_in.failure_error_function = handoff.failure_error_function and as_text
    return await original(run_handoffs=[replace(first, handoff=stand_in), *run_handoffs[1:]], **kwargs)


class _HandoffFailed(Exception):
    """It carries the text that the model is told."""


async def ask_for_hosted_calls(original: Callable[..., Any], *, approval_requests: list[Any], **kwargs: Any) -> Any:
    """`on_approval_request` of a hosted MCP tool may ask a person, whose first answer stands."""
    conversation = current_place()
    if conversation is None:
        return await original(approval_requests=approval_requests, **kwargs)

    def asking_once(request: Any) -> Any:
        call, tool = conversation.run.call_in(conversation, request.request_item.id), copy.copy(request.mcp_tool)
        ask = tool.on_approval_request
        tool.on_approval_request = lambda question: _recalled(call, lambda: _awaited(ask(question)))
        return replace(request, mcp_tool=tool)

    return await original(approval_requests=list(map(asking_once, approval_requests)), **kwargs)


async def _awaited(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result
