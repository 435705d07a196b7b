"""The private names of LangGraph and LangChain that we depend on.

Those of stored values are in `_codec/langchain.py`, a tool's `_run` and `_arun` in `tools.py`, and those of
`ToolNode` in `middleware.py`.

Importing this module imports neither, so that the command line starts quickly.
"""

from __future__ import annotations

import asyncio
import dataclasses
import inspect
import sys
import traceback
from collections.abc import Callable, Hashable, Mapping
from concurrent import futures
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import partial, wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

from .._core.errors import VersionError
from .._core.process import in_worker, submit
from .._threads.channels import FILES, MESSAGES, NULL_TASK, PULL, PUSH, RESUME, RETURN

P = ParamSpec("P")
T = TypeVar("T")

CHECKPOINTER_KEY = "__pregel_checkpointer"
RUNTIME_KEY = "__pregel_runtime"
TASK_ID_KEY = "__pregel_task_id"
TASK_KEY = "langgraph_checkpoint_ns"
TOOL_CALL_ID_KEY = "lc_tool_call_id"
_CALL_KEY = "__pregel_call"
_READ_KEY = "__pregel_read"
_SCRATCHPAD_KEY = "__pregel_scratchpad"
_SEND_KEY = "__pregel_send"
_NOTES = "repo_checkpointer"
_HANDLER = "node_error_handler"
_EXECUTION_FIELDS = ("checkpoint_id", "checkpoint_ns", "node_attempt")
_SECONDS_WHEN_CUT_SHORT = 1.0
_KNOWN_REDUCERS = (
    ("langgraph.pregel._messages", "_messages_delta_reducer", MESSAGES),
    ("deepagents._messages_reducer", "_messages_delta_reducer", MESSAGES),
    ("deepagents.middleware.filesystem", "_file_data_delta_reducer", FILES),
)

COUNTERS = {"interrupts": "interrupt_counter", "subgraphs": "subgraph_counter", "tasks": "call_counter"}
"""What a task numbers in the order of use, and the scratchpad's field that does so."""


def _private(function: Callable[P, T]) -> Callable[P, T]:
    """Makes a name that has gone a `VersionError`, in the one feature that asks for it."""

    @wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except (AttributeError, ImportError, LookupError) as error:
            raise VersionError(
                f"this release lacks a private name that repo-checkpointer needs here ({error!r}).",
                where="LangGraph or LangChain",
                fix="Upgrade repo-checkpointer, or go back to the release that you had.",
            ) from error

    return checked


def skip_sqlite_setup(saver: Any, *, has_task_path: bool) -> None:
    """Any read by a `SqliteSaver` would run setup(), which makes tables and adds a column to an older file."""
    saver.is_setup, saver._has_task_path = True, has_task_path


@_private
def postgres_cursor(saver: Any) -> Any:
    """A context manager for a `PostgresSaver`'s cursor, under its lock."""
    return saver._cursor()


def is_under_server() -> bool:
    """LangGraph's server wraps a saver and makes text versions, which cannot be compared with numbers."""
    return "langgraph_api._checkpointer" in sys.modules


def text_version(number: int) -> str:
    """A channel's version in the form that the official savers use."""
    return f"{number:032}.0"


def next_version(current: Any) -> Any:
    # A thread that ran under LangGraph's server has text versions, and a thread must keep to one type.
    if isinstance(current, str):
        return text_version(int(current.partition(".")[0]) + 1)
    return 1 if current is None else current + 1


@_private
def task_id(checkpoint: Mapping[str, Any], ns: str, step: int, node: str, *cause: str) -> str:
    """The id that LangGraph gives a node's task. `cause` is PULL and its triggers, or PUSH and its Send's place."""
    from langgraph.pregel._algo import _xxhash_str

    seed = bytes.fromhex(checkpoint["id"].replace("-", ""))
    return _xxhash_str(seed, f"{ns}|{node}" if ns else node, str(step), node, *cause)


@_private
def is_stock_serde(serde: object) -> bool:
    """Whether a serializer is the official one with nothing but an allowlist set. Our codec replaces it."""
    from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

    has_hook = getattr(serde, "_custom_unpack_ext_hook", False)
    return type(serde) is JsonPlusSerializer and not (serde.pickle_fallback or has_hook)


@_private
def allowlist(serde: Any) -> frozenset[tuple[str, ...]] | None:
    """The (module, name) pairs that the official serializer may rebuild, or `None` for any."""
    allowed = serde._allowed_msgpack_modules
    return None if allowed is True else frozenset(allowed or ())


def run_token(configurable: Mapping[str, Any]) -> object | None:
    """An object that stands for the run which a config belongs to, and lives as long as that run."""
    writer = getattr(configurable.get(RUNTIME_KEY), "stream_writer", None)
    return None if getattr(writer, "__name__", "") == "_no_op_stream_writer" else writer


@_private
def channel_values(configurable: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """The channels of the running task's graph, with their values as its step began."""
    channels = configurable[_READ_KEY].args[1]
    return [(name, channel.get()) for name, channel in channels.items() if channel.is_available()]


def is_in_task(config: Mapping[str, Any]) -> bool:
    """Whether a config is that of a graph's running task. It goes by public names, so it outlasts the private ones."""
    configurable = config.get("configurable") or {}
    has_place = "checkpoint_map" in configurable and "langgraph_node" in (config.get("metadata") or {})
    return has_place and any(str(key).startswith("_") for key in configurable)


@_private
def check_task(configurable: Mapping[str, Any]) -> None:
    """Raise `VersionError` now, before anything has acted, if a task lacks a name that each guarded call needs."""
    loop = loop_of(configurable)
    needed = [configurable[key] for key in (CHECKPOINTER_KEY, _SEND_KEY)]
    needed += [configurable[_READ_KEY].args[1], configurable[RUNTIME_KEY].stream_writer]
    needed += [getattr(configurable[_SCRATCHPAD_KEY], field) for field in ("resume", *COUNTERS.values())]
    needed += [getattr(loop, field) for field in ("config", "tasks", "durability", "is_nested")]
    needed += [getattr(execution_of(configurable), field) for field in _EXECUTION_FIELDS]


@_private
def execution_of(configurable: Mapping[str, Any]) -> Any:
    """The `ExecutionInfo` of the running attempt at a task."""
    return configurable[RUNTIME_KEY].execution_info


@_private
def notes_of(configurable: Mapping[str, Any]) -> dict[Hashable, Any]:
    """A dict for all code in the running attempt at a task. It goes when the task does."""
    # Each task has a function of its own here, which its attempts share and which nothing wraps.
    by_attempt = vars(configurable[_READ_KEY]).setdefault(_NOTES, {})
    notes: dict[Hashable, Any] = by_attempt.setdefault(execution_of(configurable).node_attempt, {})
    return notes


@_private
def has_later_attempt(configurable: Mapping[str, Any]) -> bool:
    """Whether a `RetryPolicy` has begun another attempt at a task, and that one has used its notes."""
    return bool(execution_of(configurable).node_attempt < max(vars(configurable[_READ_KEY])[_NOTES]))


def notes_if_in_task(config: Mapping[str, Any] | None) -> dict[Hashable, Any] | None:
    """As `notes_of`, for code that runs in any program, and must not fail in one that has no guards."""
    with suppress(VersionError):  # A guard says so itself.
        if config and is_in_task(config):
            return notes_of(config["configurable"])
    return None


def is_called_task(metadata: Mapping[str, Any]) -> bool:
    """Whether a task is a `@task`, and no node."""
    path = metadata.get("langgraph_path", ())
    return len(path) > 1 and path[-1] is True


@_private
def call_index(metadata: Mapping[str, Any]) -> int:
    """For a `@task`: how many its caller had started before it, in all its attempts."""
    return int(metadata["langgraph_path"][2])


@_private
def called_tasks(loop: Any) -> list[Any]:
    """The configs of the `@task`s that a loop's running step has started."""
    return [task.config for task in list(loop.tasks.values()) if is_called_task(task.config["metadata"])]


def send_index(metadata: Mapping[str, Any]) -> int | None:
    """The index of the `Send` that started a task, if one did."""
    path = metadata.get("langgraph_path", ())
    return path[1] if len(path) > 1 and type(path[1]) is int else None


@_private
def id_at(checkpoint_id: str, step: int, ns: str, metadata: Mapping[str, Any], send: int | None) -> str:
    """The id that a task with this metadata had at another checkpoint."""
    cause = (PULL, *metadata["langgraph_triggers"]) if send is None else (PUSH, str(send))
    return task_id({"id": checkpoint_id}, ns, step + 1, metadata["langgraph_node"], *cause)


def handler_id_at(checkpoint_id: str, step: int, ns: str, node: str, failed_id: str) -> str:
    """The id that an error handler had at another checkpoint, given the id there of the task that failed."""
    return task_id({"id": checkpoint_id}, ns, step + 1, node, PUSH, _HANDLER, failed_id)


def is_error_handler(metadata: Mapping[str, Any]) -> bool:
    return _HANDLER in metadata.get("langgraph_path", ())[2:]


@_private
def is_cached(loop: Any, task_id: str) -> bool:
    """Whether a task's result goes to a cache, from which a retry may take it."""
    task = loop.tasks.get(task_id)
    return loop.cache is not None and task is not None and task.cache_key is not None


@_private
def graph_input(loop: Any) -> Any:
    return loop.input


def is_called_by_tool() -> bool:
    """Inside a guard: whether its caller is LangChain's own code for a tool, so that it guards that tool's function."""
    frames = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    package = __name__.partition(".")[0]
    return next((name for name in frames if name.partition(".")[0] != package), "").startswith("langchain_core.tools")


@_private
def configurable_of(loop: Any) -> Mapping[str, Any]:
    configurable: Mapping[str, Any] = loop.config["configurable"]
    return configurable


@_private
def enclosing_config(loop: Any) -> Any:
    """For a subgraph's loop: the config that it was started with, which is that of a task but for its namespace."""
    return loop.config if loop.is_nested else None


@_private
def checkpoint_id_of(loop: Any) -> str:
    """The checkpoint at which a loop stands. It need not be saved yet."""
    return str(loop.checkpoint["id"])


@_private
def config_of_task(loop: Any, task_id: str) -> Any:
    """The config of a task of a loop's running step, as its first attempt had it. `None` if there is no such task."""
    return loop.tasks[task_id].config if task_id in loop.tasks else None


@_private
def input_of(loop: Any, task_id: str) -> Any:
    return loop.tasks[task_id].input if task_id in loop.tasks else None


@_private
def path_of_task(task: Any) -> str:
    """The `task_path` with which one of a loop's tasks saves its writes."""
    from langgraph.pregel._algo import task_path_str

    return task_path_str(task.path)


@_private
def unfinished_tasks(loop: Any) -> list[str]:
    return [task.id for task in list(loop.tasks.values()) if all(channel == RESUME for channel, _ in list(task.writes))]


@_private
def is_running(loop: Any) -> bool:
    """A loop that has raised stays "pending", but has closed its `ExitStack`."""
    return loop.status == "input" or (loop.status == "pending" and bool(loop.stack._exit_callbacks))


@_private
def on_error(loop: Any, function: Callable[[], None]) -> None:
    """Call a function if a loop ends in an exception."""
    loop.stack.push(lambda kind, *_: function() if kind else None)


def on_end(loop: Any, is_wanted: Callable[[], bool], work: Callable[[], None]) -> None:
    """While a loop is starting: have it do work that blocks after its last save, if that is then wanted.

    After Ctrl-C, a cancel or a dropped stream it waits only briefly, since the work may need a lock that is held. The
    collector can even drop a stream on a thread that is in the middle of a save.
    """

    def patience(kind: type[BaseException] | None) -> float | None:
        return None if issubclass(kind or Exception, Exception) else _SECONDS_WHEN_CUT_SHORT

    def end(kind: type[BaseException] | None, *_: object) -> None:
        if is_wanted() and patience(kind):
            with suppress(RuntimeError):  # No worker starts at the exit.
                futures.wait([submit(work)], patience(kind))
        elif is_wanted():
            work()

    async def end_async(kind: type[BaseException] | None, *_: object) -> None:
        if is_wanted():
            for done in (await asyncio.wait([in_worker(work)], timeout=patience(kind)))[0]:
                done.result()

    stack = getattr(loop, "stack", None)
    if isinstance(stack, AsyncExitStack):
        stack.push_async_exit(end_async)
    elif isinstance(stack, ExitStack):
        stack.push(end)


@_private
def starter_of(loop: Any) -> tuple[object, bool]:
    """The run of a runnable that started a loop's graph, and whether that is a `with_retry()` which tries again."""
    if loop.manager is None:
        return None, False
    return loop.manager.parent_run_id, any(str(tag).startswith("retry:attempt:") for tag in loop.manager.tags)


@_private
def saves_in_time(configurable: Mapping[str, Any]) -> bool:
    """Whether a task's graph saves each step as it goes."""
    return bool(loop_of(configurable).durability != "exit")


@_private
def count_caller_writes(loop: Any) -> int:
    """How many values a `Command(update=...)` has written to a loop's running step."""
    return sum(task_id == NULL_TASK and channel != RESUME for task_id, channel, _ in loop.checkpoint_pending_writes)


def tool_calls_in_flight(execution: Any, event_loop: asyncio.AbstractEventLoop | None) -> list[Any]:
    """The calls that a task's `ToolNode` is working on. Nothing else shows one that a middleware still holds."""
    frames: list[Any] = [frame for top in sys._current_frames().values() for frame, _ in traceback.walk_stack(top)]
    coroutines: list[Any] = [task.get_coro() for task in asyncio.all_tasks(event_loop)] if event_loop else []
    for coroutine in coroutines:  # It grows, since a wrapper such as a replay's hook may await the one that we want.
        if inspect.iscoroutine(coroutine):
            frames.append(coroutine.cr_frame)
            coroutines.append(coroutine.cr_await)
    running = [frame.f_locals for frame in frames if frame and frame.f_code.co_name in ("_run_one", "_arun_one")]
    return [own.get("call") for own in running if getattr(own.get("tool_runtime"), "execution_info", None) == execution]


@_private
def loop_of(configurable: Mapping[str, Any]) -> Any:
    """The `PregelLoop` that runs a task."""
    call = configurable[_CALL_KEY]
    while not isinstance(call, partial):
        call = inspect.getclosurevars(call).nonlocals["call"]  # A node's timeout wraps it, and so do we.
    return call.keywords["schedule_task"].__self__


def starting_loop() -> Any:
    """Inside `get_tuple` or `aget_tuple`: the `PregelLoop` that is starting, which alone knows its run's input.

    `None` if the caller is no loop, or a wrapper has moved the call to another thread.
    """
    found = _locals_of_caller(("__enter__", "__aenter__"), "langgraph.pregel._loop")
    loop = found.get("self") if found else None
    if loop and (getattr(loop, "interrupt_before", None) or getattr(loop, "interrupt_after", None)):
        frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
        streaming = (frame for frame in frames if frame.f_globals.get("__name__") == "langgraph.pregel.main")
        vars(loop)[_NOTES] = next((frame.f_locals.get("self") for frame in streaming), None)
    return loop


def graph_of(loop: Any) -> Any:
    """For a loop with breakpoints that `starting_loop` gave: its graph, which alone knows which are its own."""
    return getattr(loop, _NOTES, None)


def known_reducers(channels: Mapping[str, Any]) -> dict[str, str]:
    """Those of a graph's delta channels whose reducer `_threads/reducers.py` repeats, each with its kind."""
    return {
        name: kind
        for name, channel in channels.items()
        if type(channel).__name__ == "DeltaChannel"
        for module, function, kind in _KNOWN_REDUCERS
        if getattr(channel, "reducer", None) is getattr(sys.modules.get(module), function, NotImplemented)
    }


class Update(NamedTuple):
    """A call of `update_state`: the checkpoint that it changes, the nodes given as `as_node`, and `known_reducers`."""

    checkpoint_id: str | None
    as_nodes: list[str]
    reducers: dict[str, str]


def update_in_progress() -> Update | None:
    """Inside `put` or `aput`: the update that is being saved. `None` if there is none, or it cannot be seen."""
    found = _locals_of_caller(("perform_superstep", "aperform_superstep"), "langgraph.pregel.main")
    if not found or not {"updates", "saved"} <= found.keys():
        return None
    saved = found["saved"]
    as_nodes = [update[1] for update in found["updates"] if update[1] is not None]
    return Update(saved.checkpoint["id"] if saved else None, as_nodes, known_reducers(found.get("channels", {})))


def _locals_of_caller(functions: tuple[str, ...], module: str) -> Mapping[str, Any] | None:
    """The variables of one of LangGraph's functions, if that is the nearest of its loop's or graph's on the stack."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") not in ("langgraph.pregel._loop", "langgraph.pregel.main"):
        frame = frame.f_back
    is_wanted = frame and frame.f_globals["__name__"] == module and frame.f_code.co_name in functions
    # From Python 3.13 these are a proxy, whose `keys()` is a list.
    return dict(frame.f_locals) if frame and is_wanted else None


@_private
def returned_tasks(configurable: Mapping[str, Any]) -> list[str]:
    """The @tasks of the running step that have a result, saved or not."""
    writes = loop_of(configurable).checkpoint_pending_writes
    return [task_id for task_id, channel, _ in writes if channel == RETURN]


@_private
def save_result(configurable: Mapping[str, Any], task_id: str) -> None:
    """Save now what a `@task` has returned. LangGraph's own save of it then changes nothing."""
    loop = loop_of(configurable)
    writes = [(channel, value) for writer, channel, value in list(loop.checkpoint_pending_writes) if writer == task_id]
    if writes and task_id in loop.tasks:
        here = {"checkpoint_ns": configurable_of(loop).get("checkpoint_ns", ""), "checkpoint_id": loop.checkpoint["id"]}
        config = {**loop.checkpoint_config, "configurable": {**loop.checkpoint_config["configurable"], **here}}
        loop.checkpointer.put_writes(config, writes, task_id, path_of_task(loop.tasks[task_id]))


def is_task_function(target: object) -> bool:
    """Whether this is what @task makes: calling it only schedules the work."""
    return type(target).__module__.startswith("langgraph.func")


@_private
def is_injected(annotation: Any) -> bool:
    """Whether an annotation marks a tool's parameter that the model does not fill."""
    from langchain_core.tools.base import _is_injected_arg_type

    return _is_injected_arg_type(annotation)


@_private
def is_injected_call_id(annotation: Any) -> bool:
    """Whether an annotation marks the parameter that gets the model's id for the call."""
    from langchain_core.tools.base import InjectedToolCallId, _is_injected_arg_type

    return _is_injected_arg_type(annotation, InjectedToolCallId)


@_private
def watched(configurable: Mapping[str, Any], taken: dict[str, list[int]], writes: list[Any]) -> dict[str, Any]:
    """A task's `configurable` that notes each number drawn from its counters, and each write to its graph's state."""
    scratchpad = configurable[_SCRATCHPAD_KEY]
    call = configurable[_CALL_KEY]

    def watch(name: str, counter: Callable[[], int]) -> Callable[[], int]:
        def draw() -> int:
            number = counter()
            taken.setdefault(name, []).append(number)
            return number

        return draw

    # A @task draws its number from the scratchpad that the task began with, so it is counted as it is started.
    def start_task(*args: Any, **kwargs: Any) -> Any:
        started = taken.setdefault("tasks", [])
        started.append(len(started))
        return call(*args, **kwargs)

    def write_through(new: Any) -> None:
        new = list(new)
        writes.extend([channel, value] for channel, value in new if channel != RESUME)
        configurable[_SEND_KEY](new)

    counters = {field: watch(name, getattr(scratchpad, field)) for name, field in COUNTERS.items()}
    replaced = {_SCRATCHPAD_KEY: dataclasses.replace(scratchpad, **counters), _CALL_KEY: start_task}
    return {**configurable, **replaced, _SEND_KEY: write_through}


@_private
def write(configurable: Mapping[str, Any], writes: list[Any]) -> None:
    """Write to the state of a task's graph, as some tools do beside their result."""
    configurable[_SEND_KEY]([(channel, value) for channel, value in writes])


@_private
def answers_given(configurable: Mapping[str, Any]) -> list[Any]:
    """The answers that the running task has for its questions, in order."""
    return list(configurable[_SCRATCHPAD_KEY].resume)


@_private
def draw(configurable: Mapping[str, Any], counter: str) -> int:
    """Take the next number from one of a task's `COUNTERS`."""
    number: int = getattr(configurable[_SCRATCHPAD_KEY], COUNTERS[counter])()
    return number


@_private
def consume_interrupt(configurable: Mapping[str, Any], recorded: Any) -> Any:
    """Do to a task what `interrupt()` does, but answer with `recorded` where that would pause."""
    scratchpad = configurable[_SCRATCHPAD_KEY]
    index = scratchpad.interrupt_counter()
    if index >= len(scratchpad.resume):
        given = scratchpad.get_null_resume(True)
        scratchpad.resume.append(recorded if given is None else given)
    configurable[_SEND_KEY]([(RESUME, scratchpad.resume[: index + 1])])
    return scratchpad.resume[min(index, len(scratchpad.resume) - 1)]


def is_config(value: Any) -> bool:
    """Whether a value is the config of a running graph."""
    if type(value) is not dict:
        return False
    configurable = value.get("configurable")
    return type(configurable) is dict and RUNTIME_KEY in configurable
