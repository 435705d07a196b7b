"""Where a durable run gets between the SDK's runner and its models and tools. Each private name that it wraps is here.

The SDK has no public way to reach every model and tool of a run, through handoffs and inner runs. So these functions
are wrapped once for the process. Outside a durable run the wrappers only pass the call on.
"""

from __future__ import annotations

import pkgutil
import re
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import agents

from .._core.errors import VersionError
from .._core.process import new_mutex
from . import _calls
from ._history import InnerHistory
from ._model import DurableModel
from ._places import RunPlace, current_place, entered

_ACTIONS = {
    "ComputerAction": "computer_tool",
    "LocalShellAction": "local_shell_tool",
    "ShellAction": "shell_tool",
    "CustomToolAction": "custom_tool",
    "ApplyPatchAction": "apply_patch_tool",
}
"""The classes that run the built-in tools, each with the attribute of its calls that holds the tool."""

_mutex = new_mutex()
_wrapped: set[str] = set()


def check_release() -> None:
    """Raise `VersionError` for an SDK that is too old. This package is still imported with one, for other guards."""
    release = tuple(map(int, re.findall(r"\d+", agents.__version__)[:2]))
    if (0, 0) < release < (0, 30):  # A copy that was not installed has the version 0.0.0.
        cause = f"it is {agents.__version__}, and sessions and guarded tools need 0.30 or later."
        raise VersionError(cause, where="openai-agents", fix="Run: pip install --upgrade openai-agents")


def install() -> None:
    """Wrap all that a durable run needs. Raises `VersionError` if this release of the SDK lacks any of it."""
    let_errors_through()
    _wrap("agents.run:AgentRunner.run", _run)
    _wrap("agents.run:AgentRunner.run_streamed", _run_streamed)
    _wrap("agents.run_internal.run_loop:get_model", _get_model)
    executor = "agents.run_internal.tool_execution:_FunctionToolBatchExecutor"
    _wrap(f"{executor}._execute_single_tool_body", _calls.call_function)
    for action, attribute in _ACTIONS.items():
        _wrap(f"agents.run_internal.tool_actions:{action}.execute", partial(_calls.call_built_in, attribute))
    _wrap("agents.run_internal.tool_actions:run_tool_start_hooks", _calls.start_built_in)
    _wrap("agents.run_internal.turn_resolution:execute_handoffs", _calls.hand_off)
    _wrap("agents.run_internal.tool_planning:execute_mcp_approval_requests", _calls.ask_for_hosted_calls)


def let_errors_through() -> None:
    """Keep the SDK from turning our errors into text for the model, in any run."""
    check_release()
    _wrap("agents.tool:maybe_invoke_function_tool_failure_error_function", _error_as_text)
    _wrap("agents.run_internal.tool_actions:format_shell_error", _built_in_error_as_text)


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
            cause = f"openai-agents {agents.__version__} has no {name}, so a run cannot be made durable."
            fix = "Upgrade repo-checkpointer, or install openai-agents 0.30."
            raise VersionError(cause, where="openai-agents", fix=fix) from None

        @wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return hook(original, *args, **kwargs)

        setattr(owner, attribute, wrapper)
        _wrapped.add(name)


async def _error_as_text(original: Callable[..., Any], *, error: BaseException, **kwargs: Any) -> Any:
    """`None` has the SDK raise the error."""
    return None if _calls.stops_the_run(error) else await original(error=error, **kwargs)


def _built_in_error_as_text(original: Callable[..., Any], error: Any) -> Any:
    if _calls.stops_the_run(error):
        raise error
    return original(error)


# Runs and models.


def _conversation(place: RunPlace, agent: Any, run_input: Any, options: dict[str, Any]) -> RunPlace:
    """The place of a run that is starting. If it is an inner one, this puts a stand-in for its session in `options`."""
    conversation: RunPlace = place.run.conversation_for(place, agent, run_input)
    if conversation.path and options.get("session") is not None:
        conversation.session = conversation.session or InnerHistory(options["session"], conversation)
        options["session"] = conversation.session
    return conversation


async def _run(original: Callable[..., Any], runner: Any, starting_agent: Any, input: Any, **options: Any) -> Any:
    place = current_place()
    if place is None:
        return await original(runner, starting_agent, input, **options)
    conversation = _conversation(place, starting_agent, input, options)
    with entered(conversation):
        conversation.result = await original(runner, starting_agent, input, **options)
    return conversation.result


def _run_streamed(original: Callable[..., Any], runner: Any, starting_agent: Any, input: Any, **options: Any) -> Any:
    place = current_place()
    if place is None:
        return original(runner, starting_agent, input, **options)
    conversation = _conversation(place, starting_agent, input, options)
    with entered(conversation):
        conversation.result = original(runner, starting_agent, input, **options)
    return conversation.result


def _get_model(original: Callable[..., Any], agent: Any, *args: Any, **kwargs: Any) -> Any:
    model, place = original(agent, *args, **kwargs), current_place()
    return model if place is None else DurableModel(model, agent.name, place)
