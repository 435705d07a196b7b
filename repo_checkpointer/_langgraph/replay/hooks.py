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
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import aclosing
from typing import Any, NamedTuple, NoReturn, Protocol
from weakref import WeakSet

from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.pregel.remote import RemoteGraph

from ..._core.errors import VersionError
from ..._core.json import ABSENT
from ..._core.process import new_mutex
from ..._threads.channels import ERROR, RESUME
from ..compat import _private

_RESUMING_KEY = "__pregel_resuming"


class Stop(BaseException):
    """Ends a replay that has met a difference. It is no `Exception`, so no retry, fallback or handler takes it."""


class Subagent(NamedTuple):
    """A graph that a tool started in the recorded run, with what it was given."""

    graph: Any
    input: Any
    config: RunnableConfig


class Replaying(Protocol):
    """What the hooks ask of a replay."""

    scratch: Any

    def model(self, messages: list[BaseMessage], parameters: dict[str, Any], metadata: dict[str, Any]) -> AIMessage: ...

    def subagents(self, tool: BaseTool, call_id: str | None, config: RunnableConfig) -> list[Subagent]: ...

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
NODE_CALL: contextvars.ContextVar[str | None] = contextvars.ContextVar("node_call", default=None)
"""In a replay: the id of the call that a `ToolNode` is making. Older releases put it in no config."""

_HOOKS: WeakSet[Callable[..., Any]] = WeakSet()
_mutex = new_mutex()


def hook(cls: type, name: str, instead: Callable[..., Any]) -> None:
    """In a replay, have a method call `instead(replay, original, self, ...)`. For an async one, that may be sync."""
    original = inspect.getattr_static(cls, name, None)  # It may be a mixin's.
    if not inspect.isfunction(original) or original in _HOOKS:
        return

    def hooked(*args: Any, **kwargs: Any) -> Any:
        replay = REPLAY.get()
        return instead(replay, original, *args, **kwargs) if replay else original(*args, **kwargs)

    async def hooked_async(*args: Any, **kwargs: Any) -> Any:
        result = hooked(*args, **kwargs)
        return await result if inspect.isawaitable(result) else result

    def hooked_generator(*args: Any, **kwargs: Any) -> Iterator[Any]:
        yield from hooked(*args, **kwargs)

    async def hooked_async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with aclosing(hooked(*args, **kwargs)) as items:
            async for item in items:
                yield item

    # LangChain asks of what kind a function is, as in `RunnableLambda(model.stream)`.
    wrapper: Callable[..., Any] = hooked
    if inspect.iscoroutinefunction(original):
        wrapper = hooked_async
    elif inspect.isgeneratorfunction(original):
        wrapper = hooked_generator
    elif inspect.isasyncgenfunction(original):
        wrapper = hooked_async_generator
    _HOOKS.add(functools.wraps(original)(wrapper))
    setattr(cls, name, wrapper)


def hook_family(base: type, hooks: Mapping[str, Callable[..., Any]]) -> None:
    """Hook a class and all that derive from it, since each may override a way in. A node may import more of them."""

    def hook_all(cls: type) -> None:
        for name, instead in hooks.items():
            hook(cls, name, instead)

    own = vars(base).get("__init_subclass__")

    def init_subclass(cls: Any, /, **options: Any) -> None:
        (own.__get__(None, cls) if own else super(base, cls).__init_subclass__)(**options)  # type: ignore[arg-type]
        hook_all(cls)

    with _mutex:
        if getattr(own, "__func__", None) not in _HOOKS:
            _HOOKS.add(init_subclass)
            base.__init_subclass__ = classmethod(init_subclass)  # type: ignore[assignment,method-assign]
        # Parents first, so that their children inherit the hooks.
        for cls in sorted(family(base), key=lambda cls: len(cls.__mro__)):
            hook_all(cls)


def by_way_of(base: type, *names: str) -> dict[str, Callable[..., Any]]:
    """Hooks that put the methods of a base class in the place of overrides which never call them."""

    def instead(name: str, replay: Replaying, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        inherited = getattr(base, name)
        written = inspect.unwrap(original)
        is_safe = written is inspect.unwrap(inherited) or "super" in written.__code__.co_names
        return (original if is_safe else inherited)(*args, **kwargs)

    return {name: functools.partial(instead, name) for name in names}


def outside(replay: Replaying, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The hook for a method that starts a worker, which goes on to serve the whole process."""
    return contextvars.Context().run(original, *args, **kwargs)


def install() -> None:
    """Hook models, tools, remote graphs and threads."""
    if not {"_generate_with_cache", "_agenerate_with_cache"} <= vars(BaseChatModel).keys():
        cause = "this release lacks the private names by which a replay answers for a model. Nothing was run."
        raise VersionError(
            cause, where="LangChain", fix="Upgrade repo-checkpointer, or go back to the release you had."
        )
    answered: dict[str, Callable[..., Any]] = {"stream": _stream, "astream": _stream_async}
    answered |= dict.fromkeys(("_generate_with_cache", "_agenerate_with_cache"), _generate)
    answered |= by_way_of(BaseChatModel, "invoke", "ainvoke", "generate", "agenerate")
    blocked = ("_generate", "_agenerate", "_stream", "_astream", "_iter_v2_events", "_aiter_v2_events")
    hook_family(BaseChatModel, answered | dict.fromkeys(blocked, _refuse_model))
    hook_family(BaseLLM, dict.fromkeys(("generate", "agenerate", "stream", "astream"), _refuse_model))
    hook_family(BaseTool, {"invoke": _tool, "run": _tool, "ainvoke": _tool_async, "arun": _tool_async})
    remote = ("stream", "astream", "stream_events", "astream_events", "update_state", "aupdate_state")
    hook_family(RemoteGraph, dict.fromkeys(remote, _refuse_remote))
    with _mutex:
        hook(Runnable, "_call_with_config", _unless_model)
        hook(Runnable, "_acall_with_config", _unless_model)
        hook(ToolNode, "_run_one", _node_call)
        hook(ToolNode, "_arun_one", _node_call_async)
        hook(ThreadPoolExecutor, "submit", _submit)
        hook(Future, "add_done_callback", _add_callback)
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


def _refuse_remote(replay: Replaying, original: Any, graph: RemoteGraph, /, *args: Any, **kwargs: Any) -> NoReturn:
    note = "It was blocked, since its server would call real models and tools. To replay it, guard it with ledger.once."
    replay.refuse("request", f"a call of the remote graph {graph.name!r}", note)


def _unless_model(replay: Replaying, original: Any, runnable: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Some providers have models that are plain runnables. They tell a tracer what they are."""
    if kwargs.get("run_type") == "llm":
        _refuse_model(replay, type(runnable).invoke, runnable)
    return original(runnable, *args, **kwargs)


# Tools.


def _tool(replay: Replaying, original: Any, tool: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
    given, call_id, config = _tool_call(args, kwargs)
    for subagent in replay.subagents(tool, call_id, config):
        subagent.graph.invoke(subagent.input, subagent.config)
    result = replay.tool(tool, given, call_id, config)
    return original(tool, *args, **kwargs) if result is ABSENT else result


async def _tool_async(replay: Replaying, original: Any, tool: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
    given, call_id, config = _tool_call(args, kwargs)
    for subagent in replay.subagents(tool, call_id, config):
        await subagent.graph.ainvoke(subagent.input, subagent.config)
    result = replay.tool(tool, given, call_id, config)
    return await original(tool, *args, **kwargs) if result is ABSENT else result


def _tool_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, str | None, RunnableConfig]:
    """The input, the call's id and the config, from the arguments of a tool's `invoke` or `run`."""
    given: Any = args[0] if args else kwargs.get("input", kwargs.get("tool_input", next(iter(kwargs.values()), None)))
    config = ensure_config(args[1] if args[1:] and isinstance(args[1], dict) else kwargs.get("config"))  # type: ignore[arg-type]
    if isinstance(given, dict) and given.get("type") == "tool_call":
        return given["args"], given["id"], config
    return given, kwargs.get("tool_call_id"), config


def _node_call(replay: Replaying, original: Any, node: Any, call: Any, /, *args: Any, **kwargs: Any) -> Any:
    token = NODE_CALL.set(call["id"])
    try:
        return original(node, call, *args, **kwargs)
    finally:
        NODE_CALL.reset(token)


async def _node_call_async(replay: Replaying, original: Any, node: Any, call: Any, /, *args: Any, **kwargs: Any) -> Any:
    NODE_CALL.set(call["id"])  # Each call has an asyncio task to itself.
    return await original(node, call, *args, **kwargs)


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
    return outside(replay, original, pool, contextvars.copy_context().run, function, *args, **kwargs)


def _add_callback(replay: Replaying, original: Any, future: Any, fn: Any) -> None:
    original(future, functools.partial(contextvars.copy_context().run, fn))


def _start_thread(replay: Replaying, original: Any, thread: threading.Thread) -> None:
    # For good, since its call may come after the replay's end. A library's worker runs each job in the job's context.
    thread.run = functools.partial(contextvars.copy_context().run, thread.run)  # type: ignore[method-assign]
    original(thread)


# A graph's loop.


@_private
def steer(loop: Any, steering: Steering) -> None:
    """Have a `PregelLoop` that is starting tell `steering` of its steps."""
    cls: Any = type(loop)
    loop.__class__ = _steered(cls)
    loop.steering = steering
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
