"""`StandIns`: answers a replay's models, tools and guarded calls from the record, and blocks all others.

Call            Answered from
A model         the recorder's lines, or else the message that its task wrote
A tool          the recorder's lines, or else the message that answers the model's call
A guarded call  the ledger
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import partial
from typing import Any, NoReturn

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel
from langgraph.types import Command
from pydantic import ValidationError

from ..._core.json import ABSENT, Json, Record
from ..._ledger.guard import Guard, is_guarded
from ..._ledger.policy import Arguments
from ..._threads.channels import BRANCH, INTERRUPT, RESUME, SENDS, START, is_state
from ..._threads.history import Checkpoint
from ..._threads.status import has_triggers
from .. import compat
from ..tools import functions_of
from . import hooks
from .compare import UUID_PATTERN, Mismatch
from .guarded import GuardedCalls
from .parts import Parts
from .record import CLOCK_STEP, Writes, due_at, time_in, time_of
from .recorder import field_of, model_request
from .scratch import Scratch
from .stage import Stage, rebuilt_error
from .tasks import LiveTask, messages_in

_USE_RECORDER = "If a node keeps only part of what it is given, record with callbacks=[saver.threads.recorder()]."
_SUMMARY = re.compile(r"<summary>\n(.*)\n</summary>\Z|\AHere is a summary of the conversation to date:\n\n(.*)", re.S)
_BARE_UUID = re.compile(UUID_PATTERN)
_TASK_ID = re.compile(r":([^:|]+)")
_AGENT_NODE = "model"


class StandIns:
    """The replay as the hooks and the guards see it."""

    def __init__(self, stage: Stage, scratch: Scratch) -> None:
        self.scratch = scratch
        self.guarded_calls = GuardedCalls(stage)
        self._stage = stage
        recording = self._recording = stage.recording
        self._field = partial(field_of, recording.model_log, recording.model_codec)
        self._requests: dict[str, Json] = {}
        self._lines_by_task: dict[str, list[Record]] = {}
        for line in recording.model_calls.values():
            for task_id in _TASK_ID.findall(line["task"]):
                self._lines_by_task.setdefault(task_id, []).append(line)

    def refuse(self, path: str, what: str, note: str) -> NoReturn:
        with self._stage.answering(ensure_config()) as task:
            self._stage.block(task, [Mismatch((path,), ABSENT, what)], note)

    def guarded(self, guard: Guard, arguments: Arguments, reshape: Callable[[Any], Any] | None) -> Any:
        config = ensure_config()
        with self._stage.answering(config) as task:
            return self.guarded_calls.answer(guard, arguments, reshape, config, task)

    # Models.

    def model(self, messages: list[BaseMessage], parameters: dict[str, Any], metadata: dict[str, Any]) -> AIMessage:
        with self._stage.answering(ensure_config()) as task:
            if any(line["kind"] == "model" for line in self._lines(task)):
                reply = self._from_recorder(task, "model", model_request(messages, parameters))
                note = "The recorded run made no more calls here."
            else:
                is_summary = metadata.get("lc_source") == "summarization"
                reply = _next_unused(task, _summaries(task) if is_summary else _replies(task))
                note = f"The record has no reply to this model call. {_USE_RECORDER}"
            if not isinstance(reply, AIMessage):
                last = self._recording.comparable(messages[-1].content) if messages else None
                self._stage.unanswered(task, Mismatch(("request",), ABSENT, {"last_message": last}), note)
            return reply

    # The recorder's lines.

    def _lines(self, task: LiveTask) -> list[Record]:
        """The calls of the last recorded attempt that had as many answers as this one has."""
        if task.taken.model_calls is None:
            own = [line for line in self._lines_by_task.get(task.id, ()) if self._is_of(task, line)]
            until = self._end_of_attempt(task) if own else None
            own = sorted((line for line in own if not until or time_in(line) < until + CLOCK_STEP), key=time_in)
            last_attempts = {line["task"]: line["attempt"] for line in own}
            task.taken.model_calls = [line for line in own if last_attempts[line["task"]] == line["attempt"]]
        return task.taken.model_calls

    def _is_of(self, task: LiveTask, line: Record) -> bool:
        """Whether a line is that of a task, or of one inside it that saved nothing."""
        step = self._stage.step
        if line["task"] == task.ns:
            return True
        inside = _TASK_ID.findall(line["task"].removeprefix(task.ns))
        return not step.inner_of(task.ns) and step.tasks.keys().isdisjoint(inside)

    def _end_of_attempt(self, task: LiveTask) -> datetime | None:
        """The time of the last line with the first question that is still to be answered, or of the task's end."""
        asked_at: dict[tuple[str, int], datetime] = {}
        for line in task.recorded.lines:
            writes = dict(self._recording.writes(line))
            number = len(writes.get(RESUME, ()))  # Older releases give all the questions of a task one id.
            for question in writes.get(INTERRUPT, ()):
                is_open = question.id not in self._stage.answered or number >= task.answers_given > 0
                if is_open and line.number > self._stage.step.since:
                    asked_at[question.id, number] = time_of(line)
        if asked_at:
            return min(asked_at.values())
        return time_of(task.recorded.end) if task.recorded.end else None

    def _from_recorder(self, task: LiveTask, kind: str, request: Any) -> Any:
        """The reply to this request. If the task's unused lines are all for other requests, it is blocked."""
        unused = [line for line in self._lines(task) if line["kind"] == kind and line["id"] not in task.taken.used]
        happened = self._recording.comparable(request) if unused else None
        nearest: list[Mismatch] = []
        # A call that failed and was tried again needs no second try here.
        for line in sorted(unused, key=lambda line: "error" in line):
            recorded = self._recording.model_log.request(line, self._field, self._requests)
            found = self._stage.mismatches(task, recorded, happened, ("request",))
            if not found:
                task.taken.used.add(line["id"])
                if "error" in line:
                    raise rebuilt_error(self._field(line, "error"))
                return self._field(line, "reply")
            nearest = min(nearest or found, found, key=len)
        if nearest:
            self._stage.block(task, nearest, "It was blocked, since the recorded reply is to another request.")
        return ABSENT

    def missed(self, task: LiveTask) -> Iterator[Mismatch]:
        """When a task has ended: the calls that the recorder saw it make, and that it did not make now."""
        for line in () if task.taken.skipped_code else self._lines(task):
            is_unused = "reply" in line and line["id"] not in task.taken.used | task.taken.left_to_guards
            if is_unused and not self.guarded_calls.covers(task, line):
                yield Mismatch(("request",), f"a {line['kind']} call", ABSENT)

    # Tools.

    def subagents(self, tool: BaseTool, call_id: str | None, config: RunnableConfig) -> list[hooks.Subagent]:
        """The graphs that a `ToolNode`'s call started. They are replayed without the tool, which may also act."""
        with self._stage.answering(config) as task:
            chains = [chain for chain in self._started_by(task, call_id) if chain[0].ns not in task.taken.used]
            if not chains or _only_delegates(tool) or self.guarded_calls.has_result(task, call_id):
                return []
            graphs, found = _GraphsOf(tool).graphs, []
            step, context = self._stage.step, config["configurable"][compat.RUNTIME_KEY].context
            of_run = self._recording.options(step.child or step.checkpoint)
            for chain in chains:
                options = self._recording.options(chain[0])
                graph = _which(graphs, options.get("lc_agent_name"), chain)
                values = self._recording.load(chain[0]).checkpoint["channel_values"]
                if graph is None or START not in values or not _takes(graph, context):
                    return []
                inherited = config["configurable"].keys() | config["metadata"].keys()
                changed = {key for key in options.keys() & of_run.keys() if options[key] != of_run[key]}
                own = {key: value for key, value in options.items() if key not in inherited or key in changed}
                found.append(hooks.Subagent(graph, values[START], {"configurable": own}))
            task.taken.used.update(chain[0].ns for chain in chains)
            return found

    def tool(self, tool: BaseTool, given: Any, call_id: str | None, config: RunnableConfig) -> Any:
        with self._stage.answering(config) as task:
            is_in_node = call_id is not None and hooks.NODE_CALL.get() == call_id
            if _only_delegates(tool) and self._started_by(task, call_id):
                # Under older releases, the recorder has a line for it too.
                task.taken.used.update(line["id"] for line in self._lines(task) if line["kind"] == "tool")
                return ABSENT
            has_guard = all(map(is_guarded, functions_of(tool)))
            if has_guard and (not is_in_node or self.guarded_calls.has_result(task, call_id)):
                request = partial(self._recording.model_log.request, field=self._field, known=self._requests)
                lines = (line for line in self._lines_by_task.get(task.id, ()) if line["kind"] == "tool")
                task.taken.left_to_guards.update(line["id"] for line in lines if request(line)["name"] == tool.name)
                return ABSENT  # Its guard answers, and compares the arguments too.

            args, path = hooks.visible_arguments(tool, given), ("calls", tool.name)
            # The log has all that a `ToolNode`'s tool wrote, and the recorder only what it returned.
            is_logged = is_in_node and hooks.task_namespace(config) == task.ns
            result = ABSENT if is_logged else self._from_recorder(task, "tool", {"name": tool.name, "args": args})
            if result is ABSENT and call_id is not None:
                result = self._from_writes(task, tool, call_id, config if is_in_node else None)
            if result is ABSENT:
                note = f"The record has no result of this tool call. {'' if is_in_node else _USE_RECORDER}".strip()
                happened = Mismatch(path, ABSENT, self._recording.comparable(args))
                self._stage.unanswered(task, happened, note, may_ask=True)
            if getattr(result, "status", None) != "error":
                self._check_arguments(task, tool, given, call_id)
            return result

    def _check_arguments(self, task: LiveTask, tool: BaseTool, given: Any, call_id: str | None) -> None:
        try:
            hooks.check_arguments(tool, given, call_id)
        except ValidationError as error:
            faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
            recorded = self._recording.comparable(hooks.visible_arguments(tool, given))
            mismatch = Mismatch(("calls", tool.name), recorded, faults)
            self._stage.block(task, [mismatch], "The tool no longer takes these arguments.")

    def _started_by(self, task: LiveTask, call_id: str | None) -> list[list[Checkpoint]]:
        """The checkpoints of each graph that a `ToolNode`'s call started. Older releases did not note which call.

        There are none if the call got its result though one of them did not end. Only the tool's code could say why:
        it may have caught an error, set a limit or stopped reading a stream.
        """
        if call_id is None or hooks.NODE_CALL.get() != call_id:
            return []
        direct = self._stage.step.started_by(task.ns)
        own = [c for c in direct if self._recording.options(c[0]).get(compat.TOOL_CALL_ID_KEY, call_id) == call_id]
        if any(has_triggers(chain[-1]) for chain in own) and _answers_to(call_id, task.outputs):
            return []
        return sorted(own, key=lambda chain: (len(chain[0].ns), chain[0].ns))

    def _from_writes(self, task: LiveTask, tool: BaseTool, call_id: str, node_config: RunnableConfig | None) -> Any:
        """The message that answered a call. In a `ToolNode`, whatever else the task wrote came from its tools too."""
        writer = task if task.recorded.end or task.outer is None else task.outer
        writes = self._recording.outputs(writer.recorded)
        answers = _answers_to(call_id, writes)
        if not answers:
            return ABSENT
        task.taken.skipped_code = True
        if writer is not task:
            return _hand_over(writes)
        # Some models give all their calls one id. Past those, a second use is a retry by middleware.
        answers = [answer for answer in answers if answer[2].name == tool.name] or answers
        task.taken.tool_calls[call_id, tool.name] += 1
        channel, value, message = answers[min(task.taken.tool_calls[call_id, tool.name], len(answers)) - 1]
        task.taken.is_from_state = True
        if node_config is None:
            return message
        task.taken.may_steer |= _may_return_command(tool)
        if task.taken.side_writes is None:
            task.taken.side_writes = [write for write in writes if is_state(write[0]) and write[0] != channel]
            compat.write(node_config["configurable"], task.taken.side_writes)
        is_alone = all(isinstance(other, ToolMessage) for other in messages_in(value))
        return message if is_alone else Command(update=((channel, value),))


class _GraphsOf(Parts):
    """The graphs that a tool's code refers to, without those inside them."""

    def _visit(self, item: Any) -> Iterable[object]:
        inside = super()._visit(item)
        return () if issubclass(type(item), Pregel) else inside


def _which(graphs: list[Any], name: str | None, chain: list[Checkpoint]) -> Any:
    """The graph that saved these checkpoints: the only one, or else by its name or its nodes. `None` if in doubt."""
    nodes = {node for checkpoint in chain for node in due_at(checkpoint)} - {START}
    named = [graph for graph in graphs if graph.name == name]
    fitting = [graph for graph in graphs if nodes <= graph.nodes.keys()]
    return next((found[0] for found in (graphs, named, fitting) if len(found) == 1), None)


def _takes(graph: Any, context: object) -> bool:
    """Whether a subagent can have had its caller's context. One that its tool made for it is in no record."""
    schema = graph.context_schema
    if not isinstance(schema, type):
        return True
    return isinstance(context, dict if issubclass(schema, dict) else schema)


def _answers_to(call_id: str, writes: Writes) -> list[tuple[str, Any, ToolMessage]]:
    """The messages that answer a tool call, each after the channel and the value of its write."""
    return [
        (channel, value, message)
        for channel, value in writes
        for message in (messages_in(value) if channel != SENDS else ())
        if isinstance(message, ToolMessage) and message.tool_call_id == call_id
    ]


def _only_delegates(tool: BaseTool) -> bool:
    """Whether it is the `task` tool of deepagents, which starts a subagent and does nothing else."""
    modules = {getattr(function, "__module__", None) for function in functions_of(tool)}
    return modules == {"deepagents.middleware.subagents"}


def _next_unused(task: LiveTask, found: Iterator[tuple[object, BaseMessage]]) -> BaseMessage | None:
    for place, message in found:
        if place not in task.taken.used:
            task.taken.used.add(place)
            task.taken.is_from_state = True
            return message.model_copy(deep=True)
    return None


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


def _hand_over(writes: Writes) -> Command[Any]:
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
