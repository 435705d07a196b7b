"""How a run was started: noted with its lease, for `recover` to start it so again, and in its thread's metadata."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from uuid import UUID

from .._core.errors import EncodingError
from .._core.json import Json, Record, dumps
from .._store.attachments import SECRET_KEY
from .._threads.history import History
from .._threads.metadata import adds_metadata
from .._threads.status import open_subgraphs
from .._threads.stops import Breakpoints
from .handle import ThreadHandle
from .metadata import encode_metadata, is_or_holds_credential
from .nesting import caller_of
from .run_input import RunInput
from .runs import Run, run_of

_PARTS = ("configurable", "metadata")
_NUMBERS = ("recursion_limit", "max_concurrency")
_NOT_THE_USERS = ("thread_id", "checkpoint_id", "checkpoint_ns", "checkpoint_map")
_OF_ONE_RUN = ("run_id", "trace_id")
_PLAIN = (str, int, float, bool, type(None), UUID)
_MOST_BYTES = 4096
_MOST_LEVELS = 4


def run_breakpoints(graph_loop: Any) -> Breakpoints:
    return _breakpoints_in(graph_loop, "interrupt_before", "interrupt_after")


def graph_breakpoints(graph: Any) -> Breakpoints:
    """Those that it was compiled with."""
    return _breakpoints_in(graph, "interrupt_before_nodes", "interrupt_after_nodes")


def _breakpoints_in(owner: object, before: str, after: str) -> Breakpoints:
    """A node's name may be of a subclass, such as an enum's."""
    return Breakpoints(*([str.__str__(node) for node in getattr(owner, name, None) or ()] for name in (before, after)))


def describe_run(handle: ThreadHandle, graph_loop: Any, checkpoint_id: str | None) -> Record:
    """What a lease notes of a run. A value of its config is in a list, or is `None` if it is not kept."""
    config = getattr(graph_loop, "config", None) or {}
    run: Record = {part: _described(handle, config.get(part) or {}) for part in _PARTS}
    # LangGraph's own default is of a subclass.
    run |= {name: config[name] for name in _NUMBERS if type(config.get(name)) is int}
    given = RunInput.of(graph_loop)
    if checkpoint_id and given and not given.is_new:
        with handle.thread.log.mutex:
            run["passed"] = handle.thread.log.ask(lambda history: _standing_ids(history, checkpoint_id))
    return run | {
        "async": hasattr(graph_loop, "__aenter__"),
        "durability": getattr(graph_loop, "durability", None),
        **run_breakpoints(graph_loop)._asdict(),
    }


def restored_config(handle: ThreadHandle, run: Record, graph: Mapping[str, Any], given: Mapping[str, Any]) -> Record:
    """The config of a run that `describe_run` noted, under the one that is `given`. `graph` is the graph's own."""
    config = {name: run[name] for name in _NUMBERS if name in run} | dict(given)
    for part in _PARTS:
        # What a graph's metadata says of it, such as its version, is today's to say.
        renewed = {*_OF_ONE_RUN, *(graph.get(part) or ())} if part == "metadata" else ()
        kept = {key: value[0] for key, value in run.get(part, {}).items() if value and key not in renewed}
        config[part] = {key: handle.codec.decode(value, handle.where, (part, key)) for key, value in kept.items()}
        config[part] |= given.get(part) or {}
    config["configurable"]["thread_id"] = handle.thread.id
    return config


def missing_keys(run: Record, graph: Mapping[str, Any], given: Mapping[str, Any]) -> list[str]:
    """The keys that a run had in its `configurable`, whose values were not kept and are not given."""
    at_hand = {*(graph.get("configurable") or ()), *(given.get("configurable") or ())}
    return [key for key, value in run.get("configurable", {}).items() if value is None and key not in at_hand]


def metadata_for_writes(handle: ThreadHandle, run: Run, graph_loop: Any, checkpoint_id: str | None) -> Json:
    """What a run has to add to its thread's metadata that its checkpoints may not say, or `None`.

    One that resumes may save no checkpoint. One that a task started is for the same user as that task.
    """
    caller, given = caller_of(run), RunInput.of(graph_loop)
    if not given or (given.is_new and not caller):
        return None
    configurable = dict(handle.configurable)
    while caller:
        configurable = {**caller["configurable"], **configurable}
        caller = caller_of(run_of(caller["configurable"]))
    config: Any = {"metadata": handle.metadata, "configurable": configurable}
    stored = encode_metadata(handle.codec, config, {}, handle.where)
    with handle.thread.log.mutex:
        return stored if handle.thread.log.ask(lambda history: adds_metadata(history, checkpoint_id, stored)) else None


def _standing_ids(history: History, checkpoint_id: str) -> list[str]:
    """The checkpoints whose breakpoints a resume passes."""
    root = history.find("", checkpoint_id)
    return [checkpoint.id for checkpoint in (root, *open_subgraphs(history, root))] if root else []


def _described(handle: ThreadHandle, part: Mapping[Any, Any]) -> Record:
    keys = (key for key in part if type(key) is str and key.isprintable())
    return {key: _kept(handle, key, part[key]) for key in keys if key not in _NOT_THE_USERS and key[:2] != "__"}


def _kept(handle: ThreadHandle, key: str, value: object) -> list[Json] | None:
    """Only small, plain values that are no secret are kept."""
    codec, where = handle.codec, handle.where
    if not _is_plain(value, _MOST_LEVELS) or is_or_holds_credential(codec, key, value, where):
        return None
    try:
        clear = codec.encode_clear(value, where, (key,))
    except EncodingError:
        return None
    data = dumps(clear)
    if len(data) > _MOST_BYTES or SECRET_KEY in data:
        return None
    return [codec.encode(value, where, (key,)) if codec.serde else clear]


def _is_plain(value: Any, levels: int) -> bool:
    if type(value) not in (list, tuple, dict):
        return isinstance(value, _PLAIN)
    items = value.values() if type(value) is dict else value
    return bool(levels) and len(value) < _MOST_BYTES and all(_is_plain(item, levels - 1) for item in items)
