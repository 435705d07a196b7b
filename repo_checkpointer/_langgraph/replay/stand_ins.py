"""`StandIns`: answers a replay's models, tools and guarded calls from the record, and blocks all others.

Call            Answered from
A model         the recorder's lines, or else the message that its task wrote
A tool          the recorder's lines, or else the message that answers the model's call
A guarded call  the ledger
"""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NoReturn, Protocol

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from langgraph.types import Command
from pydantic import ValidationError

from ..._core.errors import MissingError
from ..._core.json import ABSENT, Json, Path, Record
from ..._core.text import signature
from ..._ledger.adapter import adapters
from ..._ledger.call_log import checkpoints_of, reveal, reveal_answers
from ..._ledger.call_store import StoredCall
from ..._ledger.guard import Guard, is_guarded
from ..._ledger.pending import PendingCall
from ..._ledger.policy import Arguments
from ..._threads.channels import BRANCH, ERROR, INTERRUPT, RESUME, SENDS, is_state
from .. import compat, handoff
from ..questions import consume
from ..task import GraphTask
from ..tools import functions_of
from . import hooks
from .compare import Mismatch
from .record import Recording, Step, time_of
from .recorder import field_of, model_request
from .scratch import Scratch
from .tasks import LiveTask, messages_in

_USE_RECORDER = "If a node keeps only part of what it is given, record with callbacks=[saver.threads.recorder()]."
_SUMMARY = re.compile(r"<summary>\n(.*)\n</summary>\Z|\AHere is a summary of the conversation to date:\n\n(.*)", re.S)
_BARE_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_AGENT_NODE = "model"
_CLOCK_STEP = timedelta(milliseconds=1)
"""Most stored times are cut to this."""


class Stage(Protocol):
    """What the stand-ins need of the player."""

    step: Step
    recording: Recording

    def task_of(self, config: Mapping[str, Any]) -> LiveTask: ...

    def mismatches(self, task: LiveTask, recorded: Json, happened: Json, path: Path) -> list[Mismatch]: ...

    def report(self, node: str, mismatches: list[Mismatch], note: str = "") -> None: ...

    def stop(self, error: Exception | None = None) -> NoReturn: ...


class StandIns:
    """The replay as the hooks and the guards see it."""

    def __init__(self, stage: Stage, scratch: Scratch) -> None:
        self.is_over = False
        self.scratch = scratch
        self._stage = stage
        recording = self._recording = stage.recording
        self._codec = recording.handle.settings.codec(recording.serde, recording.model_log.attachments)
        self._requests: dict[str, Json] = {}
        self._lines_by_task: dict[str, list[Record]] = {}
        for line in recording.model_calls.values():
            for task_id in re.findall(r":([^:|]+)", line["task"]):
                self._lines_by_task.setdefault(task_id, []).append(line)

    def refuse(self, path: str, what: str, note: str) -> NoReturn:
        self._block(self._stage.task_of(ensure_config()), [Mismatch((path,), ABSENT, what)], note)

    def _block(self, task: LiveTask, mismatches: list[Mismatch], note: str) -> NoReturn:
        self._stage.report(task.node, mismatches, note)
        self._stage.stop()

    def _unanswered(self, task: LiveTask, mismatch: Mismatch, note: str, *, may_ask: bool = False) -> NoReturn:
        """For a call that the record lacks. It is no difference if the task failed or stopped at about this point."""
        recorded = task.recorded
        if recorded.end and recorded.end is recorded.last_with(ERROR):
            raise rebuilt_error(str(self._recording.last_write(recorded, ERROR)))
        waits = recorded.lines and recorded.lines[-1] is recorded.last_with(INTERRUPT)
        if task.is_open and (may_ask or not waits):
            task.taken.has_ended = True
            raise GraphInterrupt()
        self._block(task, [mismatch], f"It was blocked. {note}")

    def _answer(self, find: Callable[[LiveTask], Any], config: Mapping[str, Any]) -> Any:
        with self._recording.mutex:
            try:
                return find(self._stage.task_of(config))
            except MissingError as error:
                self._stage.stop(error)

    # Models.

    def model(self, messages: list[BaseMessage], parameters: dict[str, Any], metadata: dict[str, Any]) -> AIMessage:
        def find(task: LiveTask) -> Any:
            if any(line["kind"] == "model" for line in self._lines(task)):
                reply = self._from_recorder(task, "model", model_request(messages, parameters))
            else:
                is_summary = metadata.get("lc_source") == "summarization"
                reply = self._next_unused(task, _summaries(task) if is_summary else _replies(task))
            if reply is ABSENT:
                last = self._recording.comparable(messages[-1:])
                happened = Mismatch(("request",), ABSENT, {"last_message": last[0] if last else None})
                self._unanswered(task, happened, f"The record has no reply to this model call. {_USE_RECORDER}")
            return reply

        reply: AIMessage = self._answer(find, ensure_config())
        return reply

    def _next_unused(self, task: LiveTask, found: Iterator[tuple[object, BaseMessage]]) -> Any:
        for place, message in found:
            if place not in task.taken.used:
                task.taken.used.add(place)
                task.taken.is_from_state = True
                return message.model_copy(deep=True)
        return ABSENT

    # The recorder's lines.

    def _lines(self, task: LiveTask) -> list[Record]:
        """The calls of the recorded attempt that had as many answers as this one has."""
        if task.taken.model_calls is None:
            until = self._end_of_attempt(task)
            own = [line for line in self._lines_by_task.get(task.id, ()) if self._is_of(task, line)]
            own = sorted((line for line in own if not until or _at(line) < until + _CLOCK_STEP), key=_at)
            last_attempts = {line["task"]: line["attempt"] for line in own}
            task.taken.model_calls = [line for line in own if last_attempts[line["task"]] == line["attempt"]]
        return task.taken.model_calls

    def _is_of(self, task: LiveTask, line: Record) -> bool:
        """Whether a line is that of a task, or of one inside it that saved nothing."""
        inside = re.findall(r":([^:|]+)", line["task"].removeprefix(task.ns))
        is_in_saved_graph = any(
            line["task"].startswith(f"{ns}|") for ns in self._stage.step.inner if ns.startswith(task.ns)
        )
        return not is_in_saved_graph and self._stage.step.tasks.keys().isdisjoint(inside)

    def _end_of_attempt(self, task: LiveTask) -> datetime | None:
        given = task.answers_given
        for line in reversed(task.recorded.lines):
            writes = dict(self._recording.writes(line)) if line is not task.recorded.end else {}
            is_own_question = INTERRUPT in writes and task.ns not in self._stage.step.inner
            if is_own_question and len(writes.get(RESUME, ())) == given:
                return time_of(line)
        return time_of(task.recorded.end) if task.recorded.end else None

    def _from_recorder(self, task: LiveTask, kind: str, request: Any) -> Any:
        """The reply to this request. If the task's unused lines are all for other requests, it is blocked."""
        log, happened = self._recording.model_log, self._recording.comparable(request)
        field = partial(field_of, log, self._codec)
        unused = [line for line in self._lines(task) if line["kind"] == kind and line["id"] not in task.taken.used]
        nearest: list[Mismatch] = []
        # A call that failed and was tried again needs no second try here.
        for line in sorted(unused, key=lambda line: "error" in line):
            found = self._stage.mismatches(task, log.request(line, field, self._requests), happened, ("request",))
            if not found:
                task.taken.used.add(line["id"])
                if "error" in line:
                    raise rebuilt_error(field(line, "error"))
                return field(line, "reply")
            nearest = min(nearest or found, found, key=len)
        if nearest:
            self._block(task, nearest, "It was blocked, since the recorded reply is to another request.")
        return ABSENT

    # Tools.

    def tool(self, tool: BaseTool, given: Any, call_id: str | None, config: RunnableConfig) -> Any:
        return self._answer(partial(self._tool, tool, given, call_id, config), config)

    def _tool(self, tool: BaseTool, given: Any, call_id: str | None, config: RunnableConfig, task: LiveTask) -> Any:
        is_in_node = call_id is not None and config["metadata"].get(compat.TOOL_CALL_ID_KEY) == call_id
        has_guard = all(map(is_guarded, functions_of(tool)))
        if self._has_started_graph(task, tool, call_id if is_in_node else None):
            return ABSENT
        if has_guard and (not is_in_node or self._has_done_call(task, call_id)):
            task.taken.skipped_code = True
            return ABSENT
        args = hooks.visible_arguments(tool, given)
        result = ABSENT if is_in_node else self._from_recorder(task, "tool", {"name": tool.name, "args": args})
        if result is ABSENT and call_id is not None:
            result = self._from_writes(task, tool, call_id, config if is_in_node else None)
        path = ("calls", tool.name)
        if result is ABSENT:
            happened = Mismatch(path, ABSENT, self._recording.comparable(args))
            note = "The record has no result of this tool call."
            self._unanswered(task, happened, note if is_in_node else f"{note} {_USE_RECORDER}", may_ask=True)
        task.taken.skipped_code = True
        try:
            hooks.check_arguments(tool, given, call_id)
        except ValidationError as error:
            if getattr(result, "status", None) != "error":
                faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
                recorded = self._recording.comparable(args)
                self._block(task, [Mismatch(path, recorded, faults)], "The tool no longer takes these arguments.")
        return result

    def _has_started_graph(self, task: LiveTask, tool: BaseTool, call_id: str | None) -> bool:
        """Whether a `ToolNode`'s call ran a subagent. Such a tool has to run, for the subagent to be replayed."""
        firsts = (chain[0] for ns, chain in self._stage.step.inner.items() if ns.startswith(task.ns))
        key = compat.TOOL_CALL_ID_KEY
        return call_id is not None and any(self._recording.options(first).get(key) == call_id for first in firsts)

    def _has_done_call(self, task: LiveTask, call_id: str | None) -> bool:
        for stored in self._recording.calls:
            if stored.record.get("task") == task.id and stored.status == "done":
                codec = self._recording.handle.encoding.codec(stored.attachments.vault)
                if codec.decode(stored.record.get("tool_call_id"), stored.attachments.where, ()) == call_id:
                    return True
        return False

    def _from_writes(self, task: LiveTask, tool: BaseTool, call_id: str, node_config: RunnableConfig | None) -> Any:
        """The message that answered a call. In a `ToolNode`, whatever else the task wrote came from its tools too."""
        writer = task if task.recorded.end or task.outer is None else task.outer
        writes = self._recording.outputs(writer.recorded)
        for index, (channel, value) in enumerate(writes):
            messages = list(messages_in(value)) if channel != SENDS else []
            for place, message in enumerate(messages):
                key = (index, place)
                if not isinstance(message, ToolMessage) or message.tool_call_id != call_id or key in task.taken.used:
                    continue
                if writer is not task:
                    return _hand_over(writes)
                # Some models give all their calls one id. Else a second use is a retry by middleware.
                if any(getattr(later, "tool_call_id", None) == call_id for later in messages[place + 1 :]):
                    task.taken.used.add(key)
                task.taken.is_from_state = True
                if node_config is None:
                    return message
                task.taken.may_steer |= _may_return_command(tool)
                if task.taken.side_writes is None:
                    task.taken.side_writes = [write for write in writes if is_state(write[0]) and write[0] != channel]
                    compat.write(node_config["configurable"], task.taken.side_writes)
                is_alone = all(isinstance(other, ToolMessage) for other in messages)
                return message if is_alone else Command(update=((channel, value),))
        return ABSENT

    # Guarded calls.

    def guarded(self, guard: Guard, arguments: Arguments, reshape: Callable[[Any], Any] | None) -> Any:
        config = ensure_config()
        return self._answer(partial(self._guarded, guard, arguments, reshape, config), config)

    def _guarded(self, guard: Guard, arguments: Arguments, reshape: Any, config: RunnableConfig, task: LiveTask) -> Any:
        encoding = guard.encoding_in(self._recording.handle.encoding)
        call = PendingCall(guard.call_store, encoding, guard.policy, arguments, None)
        stored = self._find_call(guard, call, task)
        record, vault = stored.record, stored.attachments.vault
        task.taken.used.add(record["id"])
        if any(reveal(record, name, vault) is ABSENT for name in record.get("private", ())):
            raise self._recording.elsewhere(call.not_on_this_machine())
        done = encoding.decode_call(stored)
        if stored.status != "done":
            if task.is_open or done.error is None:
                happened = Mismatch(("calls", done.tool), stored.status, self._recording.comparable(done.args))
                self._unanswered(task, happened, "The recorded call has no result.", may_ask=True)
            raise rebuilt_error(done.error)

        decode = partial(encoding.codec(vault).decode, where=stored.attachments.where, path=())
        if compat.is_in_task(config):
            for used in list(record.get("used", {}).values())[-1:] if self._is_made_by(task, record) else ():
                consume(GraphTask(config), used, decode(reveal_answers(used.get("answers", []), vault)), call)
            compat.write(config["configurable"], decode(reveal(record, "writes", vault)) or [])
        call_id = config["metadata"].get(compat.TOOL_CALL_ID_KEY) or arguments.tool_call_id
        for adapter in adapters() if call_id else ():
            adapter.readdress(done.result, decode(record.get("tool_call_id")), call_id)
        error = handoff.raising(done.result) if "raised" in record else None
        if error:
            raise error
        return reshape(done.result) if reshape else done.result

    def _find_call(self, guard: Guard, call: PendingCall, task: LiveTask) -> StoredCall:
        """The task's own call, or one that the ledger gave it: from an attempt before a fork, or by a business key."""
        tool, path = call.policy.tool, ("calls", call.policy.tool)
        calls = [stored for stored in self._recording.calls if stored.record["tool"] == tool]
        unused = [stored for stored in calls if stored.record["id"] not in task.taken.used]
        own = [stored for stored in unused if stored.record.get("task") == task.id]
        others = [stored for stored in unused if stored.status == "done" and self._may_repeat(task, stored.record)]
        if call.key_id:
            call_store = self._recording.call_store if call.policy.needs_own_store else guard.call_store
            others = call_store.under_key(call.key_id)
            own.sort(key=lambda stored: stored.record["id"] != call.key_id)
        happened = self._recording.comparable(call.arguments.visible)
        nearest: list[Mismatch] = []
        for stored in own + others:
            recorded = call.encoding.decode_call(stored)
            found = self._stage.mismatches(task, self._recording.comparable(recorded.args), happened, path)
            if not found and stored.record["id"] != call.key_id:
                keys = map(self._recording.comparable, (recorded.business_key, call.arguments.key))
                found = self._stage.mismatches(task, next(keys), next(keys), (*path, "business_key"))
            if not found:
                return stored
            if stored in own or call.key_id:
                nearest = min(nearest or found, found, key=len)
        if nearest:
            self._block(task, nearest, "It was blocked, since the recorded call had other arguments.")
        self._unanswered(task, Mismatch(path, ABSENT, happened), "The ledger has no such call in this step.")

    def _may_repeat(self, task: LiveTask, record: Record) -> bool:
        """Whether a call was made before this step, in one that was never finished on the way here."""
        step = self._stage.step
        is_earlier = _at(record, "started_at") <= step.ended and not step.has_ended(record.get("task", ""))
        return is_earlier and not self._recording.has_passed(step, checkpoints_of(record).get("", ""))

    def _is_made_by(self, task: LiveTask, record: Record) -> bool:
        return record.get("task") == task.id or "business_key" not in record or bool(task.recorded.last_with(RESUME))

    # When a task has ended.

    def missed(self, task: LiveTask) -> Iterator[Mismatch]:
        """The calls that a task made in the recorded run, and not now."""
        taken, recorded = task.taken, task.recorded
        if taken.skipped_code or recorded.end is None:
            return
        own = [stored for stored in self._recording.calls if stored.record.get("task") == task.id]
        spans = [(_at(s.record, "started_at"), _at(s.record)) for s in own if s.record["id"] in taken.used]

        def is_missed(line: Record, began: datetime) -> bool:
            is_inside_a_call = any(start <= began < end + _CLOCK_STEP for start, end in spans)
            is_in_time = (not recorded.after or recorded.after <= began) and began < ended + _CLOCK_STEP
            return line["id"] not in taken.used and is_in_time and not is_inside_a_call

        ended = time_of(recorded.end)
        for stored in own:
            if stored.status == "done" and is_missed(stored.record, _at(stored.record, "started_at")):
                call = self._recording.handle.encoding.decode_call(stored)
                yield Mismatch(
                    ("calls", call.tool), signature(call.tool, self._recording.comparable(call.args)), ABSENT
                )
        for line in self._lines(task):
            if "reply" in line and is_missed(line, _at(line)):
                yield Mismatch(("request",), f"a {line['kind']} call", ABSENT)


def _at(line: Record, name: str = "at") -> datetime:
    return datetime.fromisoformat(line[name])


def _replies(task: LiveTask) -> Iterator[tuple[object, BaseMessage]]:
    """The messages in a task's writes that came from a model in that task."""
    written = messages_in([value for channel, value in task.outputs if channel != SENDS])
    replies = list({m.id or id(m): m for m in written if isinstance(m, AIMessage)}.values())
    earlier = {message.id for message in messages_in(task.state)}
    new = [reply for reply in replies if reply.id is None or reply.id not in earlier]
    if task.node.rpartition("|")[2] == _AGENT_NODE:
        new = new or replies[-1:]
    else:
        # One that a node made up has no metadata, and the id that LangGraph gave it.
        new = [m for m in new if m.response_metadata or m.usage_metadata or (m.id and not _BARE_UUID.fullmatch(m.id))]
    return ((("reply", place), reply) for place, reply in enumerate(new))


def _summaries(task: LiveTask) -> Iterator[tuple[object, BaseMessage]]:
    """The reply that the summarisers of LangChain and deepagents have put into a message of their own."""
    for message in messages_in([value for _, value in task.outputs]):
        is_summary = isinstance(message, HumanMessage) and message.additional_kwargs.get("lc_source") == "summarization"
        found = _SUMMARY.search(str(message.text)) if is_summary else None
        if found:
            yield "summary", AIMessage(found[1] or found[2] or "")


def _hand_over(writes: list[tuple[str, Any]]) -> Command[Any]:
    """The command by which a tool had the parent graph's task make these writes."""
    edges = [channel.removeprefix(BRANCH) for channel, _ in writes if channel.startswith(BRANCH)]
    sends = [value for channel, value in writes if channel == SENDS]
    update = tuple(write for write in writes if is_state(write[0]))
    return Command(graph=Command.PARENT, update=update, goto=(*edges, *sends))


def _may_return_command(tool: BaseTool) -> bool:
    """The log does not say whether an edge or a tool chose the next node. Only the tool's code can."""
    for function in map(inspect.unwrap, functions_of(tool)):
        names = getattr(getattr(function, "__code__", None), "co_names", ())
        if "Command" in names or "Command" in str(getattr(function, "__annotations__", {}).get("return")):
            return True
    return False


def rebuilt_error(text: str) -> Exception:
    """An exception with this `repr`, so that the code which handled it does so again. Nothing is imported or run."""
    name, _, arguments = text.partition("(")
    try:
        args = ast.literal_eval(f"[{arguments[:-1]}]")
    except (ValueError, SyntaxError, MemoryError, RecursionError):
        args = [text]
    named = sorted((cls for cls in hooks.family(Exception) if cls.__name__ == name), key=lambda cls: cls.__module__)
    cls: Any = next((cls for cls in named if cls.__module__ == "builtins"), named[0] if named else RuntimeError)
    builtin = next(base for base in cls.__mro__ if base.__module__ == "builtins")
    error: Exception = builtin.__new__(cls) if not issubclass(cls, BaseExceptionGroup) else RuntimeError()
    error.args = tuple(args)
    return error
