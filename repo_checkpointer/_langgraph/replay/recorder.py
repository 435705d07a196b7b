"""`Recorder`: the callback that records each model request and reply, and how a replay reads its lines."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from secrets import token_hex
from typing import Any
from uuid import UUID

from cachetools import LRUCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphBubbleUp

from ..._codec import Codec, EncodeCache
from ..._core.errors import MissingError, RepoCheckpointerError
from ..._core.json import ABSENT, Json, Record
from ..._core.process import new_mutex
from ..._ledger.call_log import conceal_answers, reveal
from ..._store.layout import LOG, SECRETS, local, thread_folder
from ..._store.store import InMemory
from ..._threads.diff import Differ
from ..._threads.model_calls import ModelCallLog
from .. import compat
from ..barrier import barrier_of
from ..handle import Saver, Settings
from ..runs import GraphNamespace, progress_of
from ..task import node_names
from ..tool_runs import CallbackHook
from .compare import comparable
from .hooks import REPLAY, task_namespace

_OPTIONS = ("tools", "functions", "tool_choice", "response_format", "output_config", "response_json_schema", "stop")
"""What shapes a reply as a prompt does, under the names that providers give it."""
_PLAIN_FIELDS = ("kind", "id", "at", "ended_at", "task", "attempt", "base")
_REQUESTS_KEPT = 64
_MOST_OPEN_CALLS = 10_000  # A call that is cancelled reports no end.

_logger = logging.getLogger("repo_checkpointer")


def model_request(messages: Sequence[BaseMessage], parameters: Mapping[str, Any]) -> dict[str, Any]:
    """What is recorded and compared of a request. The model's name and its sampling options are no part of it."""
    options = {name: parameters[name] for name in _OPTIONS if parameters.get(name)}
    return {"messages": list(messages), **{name: _described(value) for name, value in options.items()}}


def _described(value: Any) -> Any:
    """An option as JSON. A model may be handed a class or a tool, and make the schema itself."""
    if isinstance(value, list | tuple):
        return list(map(_described, value))
    if isinstance(value, BaseTool) or callable(value):
        return convert_to_openai_tool(value)
    return value.model_dump(mode="json", exclude_none=True) if hasattr(value, "model_dump") else value


def field_of(log: ModelCallLog, codec: Codec, record: Record, name: str) -> Any:
    """A field of a line as it was before it was stored. `codec` has the log's vault."""
    whole = log.attachments.resolve(record[name])[0] if "artifacts" in record else record[name]
    stored = reveal({**record, name: whole}, name, log.attachments.vault)
    if stored is ABSENT:
        raise MissingError(
            "its model calls may quote a private channel, so they were kept out of git, and are not on this machine.",
            where=log.where,
            fix=f"Replay it where the thread ran, or copy {local(log.attachments.folder)}/{SECRETS}/ from there.",
        )
    return codec.decode(stored, log.where, (name,))


def _append(log: ModelCallLog, settings: Settings, codec: Codec, record: Record, values: dict[str, Any]) -> None:
    """Under the lock: add a line, with these values stored as a saver with these settings stores its own."""
    for field, value in values.items():
        record[field] = codec.encode(value, log.where, (field,))
        # A prompt may quote a private channel in any form.
        if settings.encoding.private:
            record[field] = conceal_answers(record[field], log.attachments.vault)
            record["private"] = sorted(values)
    log.append(record)


def copy_recording(source: Saver, target: Saver, thread_id: str) -> bool:
    """Give one saver the calls that another has recorded of a thread. Returns whether it lacked any.

    Each is stored anew, since the target may encrypt, or keep out of git, what the source does not.
    """
    old, new = (ModelCallLog.of_thread(saver._store, thread_id) for saver in (source, target))
    lines = old.read(lambda lines: list(lines.values()))
    if not lines:
        return False
    old_codec = source._settings.codec(source.serde, old.attachments)
    new_codec = target._settings.codec(target.serde, new.attachments)
    with new.locked():
        lacking = [line for line in lines if line["id"] not in new.state]
        for line in lacking:
            values = {name: field_of(old, old_codec, line, name) for name in old.value_fields if name in line}
            record = {name: line[name] for name in _PLAIN_FIELDS if name in line}
            _append(new, target._settings, new_codec, record, values)
    return bool(lacking)


class _ThreadCalls:
    """What a recorder keeps of one thread."""

    def __init__(self, settings: Settings, thread_id: str) -> None:
        self.log = ModelCallLog.of_thread(settings.store, thread_id)
        self.cache = EncodeCache()
        self.requests: Any = LRUCache(_REQUESTS_KEPT)


@dataclass
class _OpenCall:
    thread: _ThreadCalls
    codec: Codec
    configurable: Mapping[str, Any]
    record: Record
    request: Json


class Recorder(BaseCallbackHandler):
    """Records the model calls of every run that has it among its callbacks. Get it from `saver.threads.recorder()`."""

    ignore_chain = ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self, saver: Saver) -> None:
        self._saver = saver
        self._settings = saver._settings
        self._threads = InMemory(partial(_ThreadCalls, self._settings))
        self._open: LRUCache[UUID, _OpenCall] = LRUCache(_MOST_OPEN_CALLS)
        self._mutex = new_mutex()

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **details: Any
    ) -> None:
        self._begin(run_id, "model", model_request(messages[0], details.get("invocation_params") or {}))

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **details: Any) -> None:
        self._end(run_id, "reply", getattr(response.generations[0][0], "message", None))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        self._fail(run_id, error)

    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **details: Any) -> None:
        # What a `ToolNode` gets from a tool is in the thread's log already, if its graph saves anything.
        if compat.TOOL_CALL_ID_KEY not in (details.get("metadata") or {}) or _is_in_unsaved_graph():
            inputs = details.get("inputs")
            self._begin(run_id, "tool", {"name": serialized["name"], "args": input_str if inputs is None else inputs})

    def on_tool_end(self, output: Any, *, run_id: UUID, **details: Any) -> None:
        self._end(run_id, "reply", output)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        self._fail(run_id, error)

    def _begin(self, run_id: UUID, kind: str, request: dict[str, Any]) -> None:
        config = var_child_runnable_config.get() or {}
        task = task_namespace(config)
        if REPLAY.get() or not task or not self._saves_here(config["configurable"]):
            return
        thread = self._threads.get(str(config["configurable"]["thread_id"]))
        codec = self._settings.codec(self._saver.serde, thread.log.attachments, thread.cache)
        notes = compat.notes_of(config["configurable"])
        record = {
            "kind": kind,
            "id": token_hex(8),
            "at": datetime.now(UTC).isoformat(),
            "task": task,
            "attempt": notes.setdefault(Recorder, token_hex(8)),
        }
        call = _OpenCall(thread, codec, config["configurable"], record, comparable(codec, request, thread.log.where))
        with self._mutex:
            self._open[run_id] = call

    def _saves_here(self, configurable: Mapping[str, Any]) -> bool:
        """Whether a task's root graph saves each of its steps to our store. Only such a thread can be replayed."""
        has_saver = configurable.get(compat.CHECKPOINTER_KEY)
        barrier = barrier_of(configurable, self._settings.store.storage.location) if has_saver else None
        return barrier is not None and barrier.saves_in_time

    def _fail(self, run_id: UUID, error: BaseException) -> None:
        is_failure = isinstance(error, Exception) and not isinstance(error, GraphBubbleUp)
        self._end(run_id, "error", repr(error) if is_failure else ABSENT)

    def _end(self, run_id: UUID, name: str, outcome: Any) -> None:
        with self._mutex:
            call = self._open.pop(run_id, None)
        if call is None or outcome is ABSENT:
            return
        try:
            self._record(call, name, outcome)
        except RepoCheckpointerError as error:
            # If this were raised, retry middleware would call the model again.
            _logger.warning("A call was not recorded, so a replay cannot answer it: %s", error)

    def _record(self, call: _OpenCall, name: str, outcome: Any) -> None:
        ended_at = datetime.now(UTC).isoformat()
        storage, log = self._settings.store.storage, call.thread.log
        thread_id = str(call.configurable["thread_id"])
        progress = progress_of(GraphNamespace(storage.location, thread_id))
        # A quick model may be done before its thread's first checkpoint is saved.
        had_log = not progress or progress.failure or call.configurable["checkpoint_map"][""] in progress.durable
        with log.locked():
            if had_log and storage.stamp(f"{thread_folder(thread_id)}/{LOG}") is None:
                return  # The thread was deleted, and a line would bring back its folder.
            record, values = dict(call.record), {name: outcome}
            if record["kind"] == "tool":
                record["ended_at"] = ended_at
            base, change = _as_change(call)
            if change is None:
                values["request"] = call.request
            else:
                record["base"], values["change"] = base, change
            _append(log, self._settings, call.codec, record, values)
            call.thread.requests[record["id"]] = call.request


CallbackHook(Recorder)


def _is_in_unsaved_graph() -> bool:
    config = var_child_runnable_config.get() or {}
    return bool(task_namespace(config)) and compat.loop_of(config["configurable"]).checkpointer is None


def _as_change(call: _OpenCall) -> tuple[str, Record | None]:
    """Under the lock: the earlier line that a request is most like, and the change from that, if there is one."""
    log = call.thread.log
    changes = []
    for base in _likely_bases(call.record, log.state):
        try:
            earlier = log.request(base, partial(field_of, log, call.codec), call.thread.requests)
        except MissingError:
            continue  # It was recorded on another machine, or with another key.
        change = Differ().change(earlier, call.request)
        if change is not None:
            changes.append((base["id"], change))
    return min(changes, key=lambda pair: len(str(pair[1])), default=("", None))


def _likely_bases(record: Record, lines: dict[str, Record]) -> list[Record]:
    """The last few calls of this node, since it may hold several conversations, and the last of its graph."""
    graph, nodes = record["task"].rpartition("|")[0], node_names(record["task"])
    of_node: list[Record] = []
    of_graph: list[Record] = []
    for line in reversed(lines.values()):
        if line["kind"] != record["kind"]:
            continue
        is_of_graph = line["task"].rpartition("|")[0] == graph
        if is_of_graph and not of_graph:
            of_graph.append(line)
        if node_names(line["task"]) == nodes and (is_of_graph or not of_node):
            of_node.append(line)
            if len(of_node) > 3:
                break
    return list({line["id"]: line for line in of_node + of_graph}.values())
