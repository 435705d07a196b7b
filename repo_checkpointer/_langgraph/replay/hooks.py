"""The private names of LangGraph and LangChain by which a replay gets between a graph and the world.

The hooks on classes are put in place by the first replay, and stay: a thread that a node started may outlive its
replay. Each asks `REPLAY` first, and calls the original unless the calling code belongs to a replay.
"""

from __future__ import annotations

import contextvars
import functools
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn, Protocol
from weakref import WeakSet

from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool

from ..._core.errors import VersionError
from ..._core.json import ABSENT
from ..._core.process import new_mutex
from ..._ledger.guard import STAND_IN
from ..._threads.channels import ERROR, RESUME
from ..compat import _private

_RESUMING_KEY = "__pregel_resuming"


class Stop(BaseException):
    """Ends a replay that has met a difference. It is no `Exception`, so no retry, fallback or handler takes it."""


class Replaying(Protocol):
    """What the hooks ask of a replay."""

    scratch: Any

    @property
    def is_over(self) -> bool: ...

    def model(self, messages: list[BaseMessage], parameters: dict[str, Any], metadata: dict[str, Any]) -> AIMessage: ...

    def tool(self, tool: BaseTool, given: Any, call_id: str | None, config: RunnableConfig) -> Any:
        """The tool's result, or `ABSENT` if the tool itself is to run."""

    def refuse(self, path: str, what: str, note: str) -> NoReturn: ...


class Steering(Protocol):
    """What is told of each step of a graph, and of its subgraphs."""

    has_started: bool

    def step_begins(self, loop: Any) -> None: ...

    def task_called(self, task: Any) -> BaseException | None: ...

    def task_wrote(self, loop: Any, task: Any, writes: Any) -> None: ...

    def checkpoint_made(self, loop: Any) -> None: ...


REPLAY: contextvars.ContextVar[Replaying | None] = contextvars.ContextVar("replay", default=None)

_HOOKS: WeakSet[Callable[..., Any]] = WeakSet()
_mutex = new_mutex()


def hook(cls: type, name: str, instead: Callable[..., Any]) -> None:
    """In a replay, have a method call `instead(replay, original, self, ...)`, which for an async one is async too."""
    original = vars(cls).get(name)
    if not inspect.isfunction(original) or original in _HOOKS:
        return

    def hooked(*args: Any, **kwargs: Any) -> Any:
        replay = REPLAY.get()
        return instead(replay, original, *args, **kwargs) if replay else original(*args, **kwargs)

    async def hooked_async(*args: Any, **kwargs: Any) -> Any:
        return await hooked(*args, **kwargs)

    wrapper = functools.wraps(original)(hooked_async if inspect.iscoroutinefunction(original) else hooked)
    _HOOKS.add(wrapper)
    setattr(cls, name, wrapper)


def install() -> None:
    """Hook every class of model and tool that the program has by now, since a subclass may override any way in."""
    if not {"_generate_with_cache", "_agenerate_with_cache"} <= vars(BaseChatModel).keys():
        cause = "this release lacks the private names by which a replay answers for a model. Nothing was run."
        raise VersionError(
            cause, where="LangChain", fix="Upgrade repo-checkpointer, or go back to the release you had."
        )
    with _mutex:
        for cls in family(BaseChatModel):
            hook(cls, "_generate_with_cache", _generate)
            hook(cls, "_agenerate_with_cache", _generate_async)
            hook(cls, "stream", _stream)
            hook(cls, "astream", _stream_async)
            for name in ("_generate", "_agenerate", "_stream", "_astream", "_iter_v2_events", "_aiter_v2_events"):
                hook(cls, name, _refuse_model)
        for cls in family(BaseLLM):
            for name in ("generate", "agenerate", "stream", "astream"):
                hook(cls, name, _refuse_model)
        for cls in family(BaseTool):
            hook(cls, "invoke", _invoke_tool)
            hook(cls, "ainvoke", functools.partial(_awaited, _invoke_tool))
            hook(cls, "run", _run_tool)
            hook(cls, "arun", functools.partial(_awaited, _run_tool))
        hook(ThreadPoolExecutor, "submit", _submit)
        hook(threading.Thread, "start", _start_thread)


def family(cls: type) -> set[type]:
    """A class and all that derive from it."""
    return {cls}.union(*map(family, type.__subclasses__(cls)))


# Models.


def _generate(
    replay: Replaying,
    original: Any,
    model: Any,
    /,
    messages: list[BaseMessage],
    stop: Any = None,
    run_manager: Any = None,
    **options: Any,
) -> ChatResult:
    from langchain_core.language_models.chat_models import _format_for_tracing

    # The recorder was shown these two.
    parameters = model._get_invocation_params(stop=stop, **options)
    reply = replay.model(_format_for_tracing(messages), parameters, run_manager.metadata if run_manager else {})
    return ChatResult(generations=[ChatGeneration(message=reply)])


async def _generate_async(*args: Any, **kwargs: Any) -> ChatResult:
    return _generate(*args, **kwargs)


def _stream(replay: Replaying, original: Any, model: Any, /, *args: Any, **kwargs: Any) -> Iterator[AIMessageChunk]:
    yield _as_chunk(BaseChatModel.invoke(model, *args, **kwargs))


async def _stream_async(
    replay: Replaying, original: Any, model: Any, /, *args: Any, **kwargs: Any
) -> AsyncIterator[AIMessageChunk]:
    yield _as_chunk(await BaseChatModel.ainvoke(model, *args, **kwargs))


def _as_chunk(reply: AIMessage) -> AIMessageChunk:
    if isinstance(reply, AIMessageChunk):
        return reply
    fields = {name: value for name, value in vars(reply).items() if name != "type"}
    return AIMessageChunk(**fields, chunk_position="last")


def _refuse_model(replay: Replaying, original: Any, model: Any, /, *args: Any, **kwargs: Any) -> NoReturn:
    note = "It was blocked. A replay answers only the invoke(), batch() and stream() of a chat model."
    replay.refuse("request", f"a call of {type(model).__name__}.{original.__name__}()", note)


# Tools.


def _invoke_tool(replay: Replaying, original: Any, tool: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
    given: Any = args[0] if args else kwargs.get("input", next(iter(kwargs.values()), None))
    config = ensure_config(args[1] if len(args) > 1 else kwargs.get("config"))
    is_call = isinstance(given, dict) and given.get("type") == "tool_call"
    result = replay.tool(tool, given["args"] if is_call else given, given["id"] if is_call else None, config)
    return original(tool, *args, **kwargs) if result is ABSENT else result


def _run_tool(replay: Replaying, original: Any, tool: BaseTool, /, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
    result = replay.tool(tool, tool_input, kwargs.get("tool_call_id"), ensure_config(kwargs.get("config")))
    return original(tool, tool_input, *args, **kwargs) if result is ABSENT else result


async def _awaited(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = function(*args, **kwargs)
    return await result if inspect.iscoroutine(result) else result


@_private
def visible_arguments(tool: BaseTool, given: Any) -> Any:
    """A tool's input without what LangGraph injects, as callbacks see it."""
    return tool._filter_injected_args(given) if isinstance(given, dict) else given


def check_arguments(tool: BaseTool, given: Any, call_id: str | None) -> None:
    """Raise what the tool would for arguments that its schema refuses."""
    tool._to_args_and_kwargs(dict(given) if isinstance(given, dict) else given, call_id)


# Threads. A plain one takes no context along, so its calls would be real.


def _submit(replay: Replaying, original: Any, pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    # The job belongs to the replay. A worker that the pool starts for it does not.
    return contextvars.Context().run(original, pool, contextvars.copy_context().run, function, *args, **kwargs)


def _start_thread(replay: Replaying, original: Any, thread: threading.Thread) -> None:
    context = contextvars.copy_context()
    if thread.daemon:
        # It may be a library's worker, which goes on to serve the whole process.
        context.run(_end_with, replay)
    thread.run = functools.partial(context.run, thread.run)  # type: ignore[method-assign]
    original(thread)


class _UntilOver:
    """Stands for a replay while that lasts, and is false afterwards."""

    def __init__(self, replay: Replaying) -> None:
        self._replay = replay

    def __bool__(self) -> bool:
        return not self._replay.is_over

    def __getattr__(self, name: str) -> Any:
        return getattr(self._replay, name)


def _end_with(replay: Replaying) -> None:
    passing: Any = _UntilOver(replay)
    REPLAY.set(passing)
    STAND_IN.set(passing)


# A graph's loop.


@_private
def steer(loop: Any, steering: Steering) -> None:
    """Have a `PregelLoop` that is starting tell `steering` of its steps. It uses no cache of node results."""
    cls: Any = type(loop)
    loop.__class__ = _steered(cls)
    loop.steering, loop.cache = steering, None
    loop.checkpointer_put_writes = None  # A task that ends after a stop would find the loop's executor shut.


@functools.cache
def _steered(cls: Any) -> type:
    tick, put_writes, put_checkpoint = cls.tick, cls.put_writes, cls._put_checkpoint

    class Steered(cls):  # type: ignore[misc]
        def tick(self) -> bool:
            goes_on: bool = tick(self)
            if self.status in ("pending", "done"):
                self.steering.step_begins(self)
            return goes_on

        def put_writes(self, task_id: str, writes: Any, **options: Any) -> None:
            put_writes(self, task_id, writes, **options)
            if task_id in getattr(self, "tasks", ()):
                self.steering.task_wrote(self, self.tasks[task_id], writes)

        def accept_push(self, *args: Any, **kwargs: Any) -> Any:
            return self._pushed(super().accept_push(*args, **kwargs))

        async def aaccept_push(self, *args: Any, **kwargs: Any) -> Any:
            return self._pushed(await super().aaccept_push(*args, **kwargs))

        def _pushed(self, task: Any) -> Any:
            error = self.steering.task_called(task) if task and not task.writes else None
            if error:
                task.writes.append((ERROR, error))  # Its caller gets that, and it does not run.
            return task

        def _put_checkpoint(self, metadata: Any) -> None:
            put_checkpoint(self, metadata)
            self.steering.checkpoint_made(self)

    return Steered


def namespace_of(loop: Any) -> str:
    return str(loop.checkpoint_config["configurable"].get("checkpoint_ns", ""))


def rename_checkpoint(loop: Any, checkpoint_id: str) -> None:
    """Give a loop's new checkpoint another id. Those of its tasks, subgraphs and questions follow from that."""
    loop.checkpoint["id"] = checkpoint_id
    config = loop.checkpoint_config
    loop.checkpoint_config = {**config, "configurable": {**config["configurable"], "checkpoint_id": checkpoint_id}}


def take_as_new_input(loop: Any) -> None:
    """Have a loop that is starting at an input take it as new, so that its subgraphs do not resume their last run."""
    loop.config["configurable"][_RESUMING_KEY] = False


def set_channel(loop: Any, name: str, value: Any) -> None:
    loop.channels[name] = loop.specs[name].from_checkpoint(value)


def task_namespace(config: Mapping[str, Any]) -> str:
    """That of the task which some code runs in, or nothing. A call's own `metadata` may have replaced the task's."""
    configurable = config.get("configurable") or {}
    return str(configurable.get("checkpoint_ns", "")) if "checkpoint_map" in configurable else ""


def answers_before(loop: Any, task_id: str) -> int:
    """How many answers a task had when its loop began."""
    pending = loop.checkpoint_pending_writes
    return next((len(value) for task, channel, value in list(pending) if (task, channel) == (task_id, RESUME)), 0)


@_private
def path_of_task(loop: Any, task_id: str) -> str:
    from langgraph.pregel._algo import task_path_str

    return task_path_str(loop.tasks[task_id].path)
