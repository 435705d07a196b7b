"""The private names of LangGraph and LangChain that we depend on.

Those of stored values are in `_codec/langchain.py`, and a tool's `_run` and `_arun` in `tools.py`.

Importing this module imports neither, so that the command line starts quickly.
"""

from __future__ import annotations

import dataclasses
import inspect
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from .._threads.channels import RESUME, RETURN

CHECKPOINTER_KEY = "__pregel_checkpointer"
DURABILITY_KEY = "__pregel_durability"
RUNTIME_KEY = "__pregel_runtime"
TASK_KEY = "langgraph_checkpoint_ns"
TOOL_CALL_ID_KEY = "lc_tool_call_id"
_CALL_KEY = "__pregel_call"
_SCRATCHPAD_KEY = "__pregel_scratchpad"

COUNTERS = {"interrupts": "interrupt_counter", "subgraphs": "subgraph_counter", "tasks": "call_counter"}
"""What a task numbers in the order of use, and the scratchpad's field that does so."""


def skip_sqlite_setup(saver: Any, *, has_task_path: bool) -> None:
    """Any read by a `SqliteSaver` would run setup(), which makes tables and adds a column to an older file."""
    saver.is_setup, saver._has_task_path = True, has_task_path


def postgres_cursor(saver: Any) -> Any:
    """A context manager for a `PostgresSaver`'s cursor, under its lock."""
    return saver._cursor()


def is_under_server() -> bool:
    """LangGraph's server wraps a saver and makes text versions, which cannot be compared with numbers."""
    return "langgraph_api._checkpointer" in sys.modules


def text_version(number: int) -> str:
    """A channel's version in the form that the official savers use."""
    return f"{number:032}.0"


def task_id(checkpoint: Mapping[str, Any], ns: str, step: int, node: str, *cause: str) -> str:
    """The id that LangGraph gives a node's task. `cause` is PULL and its triggers, or PUSH and its Send's place."""
    from langgraph.pregel._algo import _xxhash_str

    seed = bytes.fromhex(checkpoint["id"].replace("-", ""))
    return _xxhash_str(seed, f"{ns}|{node}" if ns else node, str(step), node, *cause)


def is_stock_serde(serde: object) -> bool:
    """Whether a serializer is the official one with nothing but an allowlist set. Our codec replaces it."""
    from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

    return type(serde) is JsonPlusSerializer and not (serde.pickle_fallback or serde._custom_unpack_ext_hook)


def allowlist(serde: Any) -> frozenset[tuple[str, ...]] | None:
    """The (module, name) pairs that the official serializer may rebuild, or `None` for any."""
    allowed = serde._allowed_msgpack_modules
    return None if allowed is True else frozenset(allowed or ())


def run_token(configurable: Mapping[str, Any]) -> object | None:
    """An object that stands for the run which a config belongs to, and lives as long as that run."""
    writer = getattr(configurable.get(RUNTIME_KEY), "stream_writer", None)
    return None if getattr(writer, "__name__", "") == "_no_op_stream_writer" else writer


def channel_values(configurable: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The channels of the running task's graph, with their values as its step began."""
    for name, channel in configurable["__pregel_read"].args[1].items():
        if channel.is_available():
            yield name, channel.get()


def execution_of(configurable: Mapping[str, Any]) -> tuple[Hashable, ...] | None:
    """What tells the running attempt at a task from any other. `None` if the config is no task's."""
    info = getattr(configurable.get(RUNTIME_KEY), "execution_info", None)
    if not info or "checkpoint_ns" not in configurable:
        return None
    return configurable["checkpoint_ns"], info.node_attempt, info.node_first_attempt_time


def is_sent(config: Mapping[str, Any]) -> bool:
    """Whether the running task was started by a `Send`."""
    return "__pregel_push" in (config.get("metadata") or {}).get("langgraph_path", ())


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
    return found.get("self") if found else None


class Update(NamedTuple):
    """A call of `update_state`: the checkpoint that it changes, and the nodes that it was given as `as_node`."""

    checkpoint_id: str | None
    as_nodes: list[str]


def update_in_progress() -> Update | None:
    """Inside `put` or `aput`: the update that is being saved. `None` if there is none, or it cannot be seen."""
    found = _locals_of_caller(("perform_superstep", "aperform_superstep"), "langgraph.pregel.main")
    if not found or not {"updates", "saved"} <= found.keys():
        return None
    saved = found["saved"]
    as_nodes = [update[1] for update in found["updates"] if update[1] is not None]
    return Update(saved.checkpoint["id"] if saved else None, as_nodes)


def _locals_of_caller(functions: tuple[str, ...], module: str) -> Mapping[str, Any] | None:
    """The variables of one of LangGraph's functions, if that is the nearest of its loop's or graph's on the stack."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") not in ("langgraph.pregel._loop", "langgraph.pregel.main"):
        frame = frame.f_back
    is_wanted = frame and frame.f_globals["__name__"] == module and frame.f_code.co_name in functions
    return frame.f_locals if frame and is_wanted else None


def returned_tasks(configurable: Mapping[str, Any]) -> list[str]:
    """The @tasks of the running step that have a result, saved or not."""
    writes = loop_of(configurable).checkpoint_pending_writes
    return [task_id for task_id, channel, _ in writes if channel == RETURN]


def is_task_function(target: object) -> bool:
    """Whether this is what @task makes: calling it only schedules the work."""
    from langgraph.func import _TaskFunction

    return isinstance(target, _TaskFunction)


def is_injected(annotation: Any) -> bool:
    """Whether an annotation marks a tool's parameter that the model does not fill."""
    from langchain_core.tools.base import _is_injected_arg_type

    return _is_injected_arg_type(annotation)


def is_injected_call_id(annotation: Any) -> bool:
    """Whether an annotation marks the parameter that gets the model's id for the call."""
    from langchain_core.tools.base import InjectedToolCallId, _is_injected_arg_type

    return _is_injected_arg_type(annotation, InjectedToolCallId)


def with_counters_watched(configurable: Mapping[str, Any], taken: dict[str, list[int]]) -> dict[str, Any]:
    """A task's `configurable` that notes in `taken` each number drawn from its counters."""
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

    watched = {field: watch(name, getattr(scratchpad, field)) for name, field in COUNTERS.items()}
    return {**configurable, _SCRATCHPAD_KEY: dataclasses.replace(scratchpad, **watched), _CALL_KEY: start_task}


def answers_given(configurable: Mapping[str, Any]) -> list[Any]:
    """The answers that the running task has for its questions, in order."""
    return list(configurable[_SCRATCHPAD_KEY].resume)


def draw(configurable: Mapping[str, Any], counter: str) -> int:
    """Take the next number from one of a task's `COUNTERS`."""
    number: int = getattr(configurable[_SCRATCHPAD_KEY], COUNTERS[counter])()
    return number


def consume_interrupt(configurable: Mapping[str, Any], recorded: Any) -> Any:
    """Do to a task what `interrupt()` does, but answer with `recorded` where that would pause."""
    scratchpad = configurable[_SCRATCHPAD_KEY]
    index = scratchpad.interrupt_counter()
    if index >= len(scratchpad.resume):
        given = scratchpad.get_null_resume(True)
        scratchpad.resume.append(recorded if given is None else given)
    configurable["__pregel_send"]([(RESUME, scratchpad.resume[: index + 1])])
    return scratchpad.resume[min(index, len(scratchpad.resume) - 1)]


def is_config(value: Any) -> bool:
    """Whether a value is the config of a running graph."""
    if type(value) is not dict:
        return False
    configurable = value.get("configurable")
    return type(configurable) is dict and RUNTIME_KEY in configurable
