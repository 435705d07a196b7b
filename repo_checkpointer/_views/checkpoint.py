"""One checkpoint in full: why the run stopped there, what it holds, and how to go on."""

from __future__ import annotations

from collections.abc import Callable
from typing import NotRequired, TypedDict, cast

from .._core.errors import MissingError, command
from .._core.json import Json, Record, tag_of
from .._core.text import inline, shown
from .._ledger.call_store import SHORT_ID, CallStore
from .._operations.listing import HandEdit, Listing, hand_edit
from .._threads.channels import INTERRUPT, PULL_PATH, RETURN, SENDS, START, is_state
from .._threads.edit_warnings import edit_warnings
from .._threads.edits import Edit
from .._threads.history import Checkpoint, History
from .._threads.status import (
    ThreadStatus,
    delta_histories,
    metadata_field,
    node_of,
    open_sends,
    open_subgraphs,
    outputs,
    status_of,
    step_of,
    valueless_channels,
)
from .._threads.thread import Thread
from .answers import AnswerView, answers_on
from .calls import CallView, call_view, done_calls
from .history import agent_name, callers_of, find_checkpoint, graph_label, graph_name, short_id_length
from .messages import MessageView
from .state import EMPTY_STATE, ChangeView, StateView, edit_changes, state_of, state_view, unless_private, written
from .steps import ReplacedView, replaced_messages


class SendView(TypedDict):
    """A `Send` whose task has not finished."""

    node: str
    arg: Json


class WriteView(ChangeView):
    """What a finished task wrote, which the next checkpoint will take in."""

    node: str


class EditView(TypedDict):
    """Who edited a checkpoint by hand, and when."""

    by: str
    at: str


class CheckpointView(StateView):
    """A checkpoint of the root graph or of a subgraph. `checkpoint` is `None` in a thread that has none yet."""

    status: str
    step: int | None
    checkpoint: str | None
    parent: str | None
    ns: str
    graph: str
    label: str
    saved_at: str | None
    source: Json
    next: list[str]
    sends: list[SendView]
    task_results: list[Json]
    interrupts: list[Record]
    answers: list[AnswerView]
    error: Record | None
    input: Json
    writes: list[WriteView]
    edits: list[EditView]


class SubagentView(TypedDict):
    """A subagent that has finished. `step` is the one that started it, and `short_id` names its last checkpoint."""

    name: str
    step: int | None
    short_id: str
    conversations: NotRequired[dict[str, list[MessageView]]]


class Advice(TypedDict):
    """One thing to do, and the lines of code or the commands that do it."""

    text: str
    code: list[str]


class ThreadRunView(TypedDict):
    """The fields of `ThreadInfo` that no checkpoint has. They are about the thread as it is now."""

    leased_by: str | None
    holder: str | None
    silent_seconds: int | None
    waiting_since: str | None
    breakpoint: str | None
    failure: Record | None
    cancellation: Record | None
    trace_id: str | None
    metadata: Record
    recoveries: list[float]
    usage: Record


class ThreadView(CheckpointView, ThreadRunView):
    """What `show` prints: a checkpoint and, if it is the latest, all else that bears on a resume."""

    thread_id: str
    latest: bool
    subgraphs: list[CheckpointView]
    subagents: list[SubagentView]
    replaced: list[ReplacedView] | None
    """`None` unless they were asked for."""
    pending_edit: list[ChangeView] | None
    edit_notes: list[str]
    refused_edit: str | None
    missing: str | None
    """Why it cannot resume on this machine."""
    done_calls: list[CallView]
    open_calls: list[CallView]
    how_to_go_on: list[Advice]


def thread_view(
    call_store: CallStore,
    thread: Thread,
    name: str | None = None,
    command_line: Callable[..., str] = command,
    *,
    subagents: bool = False,
    replaced: bool = False,
) -> ThreadView:
    """The checkpoint that `name` stands for, or the latest. `command_line` writes the commands in its advice.

    `subagents` adds the conversations of those that have finished, and `replaced` the messages that summaries replaced.
    """
    info = Listing(call_store).one(thread.id).info.as_json()
    run = cast(ThreadRunView, {field: info[field] for field in ThreadRunView.__annotations__})

    def read(history: History) -> ThreadView:
        checkpoint = history.latest() if name is None else find_checkpoint(thread, history, name)
        view = _view_from_log(thread, history, checkpoint, run)
        if checkpoint:
            view["subagents"] = _subagents(history, checkpoint, with_conversations=subagents)
        if replaced:
            view["replaced"] = replaced_messages(history, checkpoint) if checkpoint else []
        return view

    view = thread.read(read, whole=True)
    if view["latest"]:
        view["open_calls"] = [call_view(entry) for entry in call_store.entries(thread.id, only_open=True)]
        if view["checkpoint"] and view["status"] != "done":
            view["done_calls"] = done_calls(call_store, thread.id, view["checkpoint"])
    if any(call["status"] == "in_doubt" for call in view["open_calls"]):
        view["status"] = "in_doubt"
    view["how_to_go_on"] = _advice(view, command_line)
    return view


def _view_from_log(thread: Thread, history: History, checkpoint: Checkpoint | None, run: ThreadRunView) -> ThreadView:
    """A thread's view, as yet without its calls and the advice."""
    head = history.latest()
    is_latest = checkpoint is head
    edit, refusal = hand_edit(thread, history) if is_latest else HandEdit()
    own = _checkpoint_view(history, checkpoint, edit) if checkpoint else _no_checkpoint()
    inner = open_subgraphs(history, head) if head and is_latest else []
    subgraphs = [_checkpoint_view(history, found) for found in inner]
    return {
        "thread_id": thread.id,
        **own,
        "latest": is_latest,
        "subgraphs": [subgraph for subgraph in subgraphs if subgraph["status"] != "done"],
        "subagents": [],
        "replaced": None,
        "pending_edit": edit_changes(history, edit) if edit else None,
        "edit_notes": list(edit_warnings(history, edit)) if edit else [],
        "refused_edit": refusal,
        "missing": _missing(history, [checkpoint, *inner]) if checkpoint else None,
        "done_calls": [],
        "open_calls": [],
        **run,
        "how_to_go_on": [],
    }


def _subagents(history: History, checkpoint: Checkpoint, *, with_conversations: bool) -> list[SubagentView]:
    """Those that finished on the way to a checkpoint or on it, oldest first."""
    branch = {found.id: found for found in (checkpoint, *history.ancestors(checkpoint))}
    # A subagent with a memory of its own has many runs in one namespace.
    ends = {(inner.ns, callers_of(history, inner).get(checkpoint.ns)): inner for inner in history.in_order if inner.ns}
    id_length = short_id_length(history) if ends else 0
    views = []
    for (_, caller_id), last in ends.items():
        if caller_id in branch and agent_name(history, last) and status_of(history, last).status == "done":
            step = step_of(history, branch[caller_id])
            view: SubagentView = {"name": graph_label(history, last), "step": step, "short_id": last.id[:id_length]}
            if with_conversations:
                view["conversations"] = state_view(state_of(history, last))["conversations"]
            views.append(view)
    return views


def _checkpoint_view(history: History, checkpoint: Checkpoint, edit: Edit | None = None) -> CheckpointView:
    status = status_of(history, checkpoint)
    waiting_input = checkpoint.state.values.get(START)
    results = [write.value for write in outputs(checkpoint) if write.channel == RETURN]
    records = [line.record for line in checkpoint.lines]
    return {
        "status": status.status,
        "step": step_of(history, checkpoint),
        "checkpoint": checkpoint.id,
        "parent": checkpoint.parent,
        "ns": checkpoint.ns,
        "graph": graph_name(checkpoint.ns),
        "label": graph_label(history, checkpoint),
        "saved_at": checkpoint.record["at"],
        "source": shown(metadata_field(history, checkpoint, "source")),
        "next": [_entrypoint(checkpoint) if node == START else node for node in status.next],
        "sends": _sends(history, checkpoint),
        "task_results": [shown(unless_private(history, result)) for result in results],
        "interrupts": _questions(checkpoint, status, has_pending_edit=bool(edit)),
        "answers": answers_on(history, checkpoint),
        "error": {**status.error, "message": shown(status.error["message"])} if status.error else None,
        "input": shown(unless_private(history, waiting_input)) if waiting_input else None,
        **state_view(state_of(history, checkpoint, edit=edit)),
        "writes": _writes(history, checkpoint),
        "edits": [{"by": record["by"], "at": record["at"]} for record in records if record["kind"] == "edit"],
    }


def _no_checkpoint() -> CheckpointView:
    """The view of a thread that has calls and no checkpoint, as after a kill under `durability="exit"`."""
    return {
        "status": "pending",
        "step": None,
        "checkpoint": None,
        "parent": None,
        "saved_at": None,
        "source": None,
        "error": None,
        "input": None,
        "ns": "",
        "graph": "",
        "label": "",
        "next": [],
        "sends": [],
        "task_results": [],
        "interrupts": [],
        "answers": [],
        "writes": [],
        "edits": [],
        **state_view(EMPTY_STATE),
    }


def _entrypoint(checkpoint: Checkpoint) -> str:
    """The name of the functional API's function. It runs on the input checkpoint, and only its writes name it."""
    for write in checkpoint.sorted_writes():
        if PULL_PATH in write.path:
            return write.path.partition(PULL_PATH)[2].partition(", ")[0]
    return START


def _sends(history: History, checkpoint: Checkpoint) -> list[SendView]:
    """The Sends that are still to run. If they are private or opaque, that mark stands for each one's argument."""
    value = checkpoint.state.values.get(SENDS)
    stored = unless_private(history, value) if value else None
    sends: list[SendView] = []
    for i in open_sends(checkpoint):
        send: Json = stored[i] if type(stored) is list and i < len(stored) else stored
        arg = send.get("arg") if tag_of(send) == "send" else send
        sends.append({"node": checkpoint.record["sends"][i], "arg": shown(arg)})
    return sends


def _questions(checkpoint: Checkpoint, status: ThreadStatus, *, has_pending_edit: bool) -> list[Record]:
    """The open interrupts, each with whether the values were edited after it was last asked."""
    edited_on = [line.number for line in checkpoint.lines if line.record["kind"] == "edit"]
    asked_on = {
        node_of(checkpoint, write.path): line.number
        for line in checkpoint.lines
        for write in line.writes
        if write.channel == INTERRUPT
    }
    questions = []
    for question in status.interrupts:
        predates_edit = has_pending_edit or bool(edited_on and edited_on[-1] > asked_on[question["node"]])
        questions.append({**question, "value": shown(question["value"]), "predates_edit": predates_edit})
    return questions


def _writes(history: History, checkpoint: Checkpoint) -> list[WriteView]:
    return [
        {"node": node_of(checkpoint, write.path), **change}
        for write in outputs(checkpoint)
        if is_state(write.channel)
        for change in written(write.channel, unless_private(history, write.value))
    ]


def _missing(history: History, checkpoints: list[Checkpoint]) -> str | None:
    """Why a resume would fail on this machine for want of a private value."""
    values = []
    for checkpoint in checkpoints:
        values += list(checkpoint.state.values.values())
        values += [write.value for write in checkpoint.writes.values()]
        deltas = history.delta_channels.intersection(valueless_channels(checkpoint))
        for channel, (seed, writes) in delta_histories(history, checkpoint, deltas).items():
            values += [write.value for write in writes]
            if seed:
                values.append(seed.state.values[channel])
    try:
        for value in values:
            if value.private:
                history.values.get(value)
    except MissingError as error:
        return str(error)
    return None


# How to go on.


def _advice(view: ThreadView, command_line: Callable[..., str]) -> list[Advice]:
    """The things to do, in order: clear what blocks the thread, then run it."""
    thread_id = view["thread_id"]
    if view["leased_by"] and view["latest"] and view["status"] == "pending":
        return [Advice(text="A worker has it. Watch it run:", code=[command_line("log", thread_id, "--follow")])]
    steps = []
    if view["refused_edit"]:
        code = [command_line("edit", thread_id), command_line("repair", thread_id, "--discard-edit")]
        steps.append(Advice(text="Mend the hand edit, or drop it:", code=code))
    for call in view["open_calls"]:
        if call["status"] == "in_doubt":
            resolve = command_line("resolve", call["id"][:SHORT_ID])
            code = [f"{resolve} --happened [--result JSON]", f"{resolve} --did-not-happen"]
            steps.append(Advice(text=f"Find out whether {call['tool']} happened, and say so:", code=code))
    if view["missing"]:
        steps.append(Advice(text=view["missing"], code=[]))
    elif not view["ns"]:
        steps.append(_how_to_run(view))
    return steps


def _how_to_run(view: ThreadView) -> Advice:
    """The call of `graph.invoke` that goes on from a root checkpoint."""
    configurable: Record = {"thread_id": view["thread_id"]}
    if not view["latest"]:
        configurable["checkpoint_id"] = view["checkpoint"]

    def invoke(text: str, argument: str) -> Advice:
        config = f"config = {inline({'configurable': configurable})}"
        return Advice(text=text, code=[config, f"graph.invoke({argument}, config)"])

    questions = view["interrupts"]
    if not view["latest"]:
        return invoke("To run again from here, as a fork:", "None")
    if view["checkpoint"] is None:
        return invoke("Nothing was saved, so send the input again:", "inputs")
    if view["status"] == "done":
        return invoke("The run is over. New input starts another, from this state:", "inputs")
    if view["status"] == "cancelled":
        return invoke("The run was cancelled, and cannot be resumed. New input starts another:", "inputs")
    # LangGraph counts the question of every task that has not finished, also one that has its answer.
    is_ambiguous = len(questions) > 1 or (len(view["next"]) > 1 and view["answers"])
    if is_ambiguous and questions and all("id" in question for question in questions):
        answers = ", ".join(f"{inline(question['id'])}: ..." for question in questions)
        return invoke("Answer the questions, each by its id:", f"Command(resume={{{answers}}})")
    if questions:
        return invoke("Answer the question:", "Command(resume=...)")
    if view["usage"]["stopped_by"]:
        return invoke(f"Give it a budget with a higher {view['usage']['stopped_by']}=, then resume:", "None")
    if view["holder"] == "died" and not view["breakpoint"]:
        return Advice(
            text="Its worker died. Resume it, and each other such run:", code=["saver.threads.recover(graph)"]
        )
    if view["status"] == "failed":
        return invoke("Mend the cause, then resume. Finished work is not done again:", "None")
    if view["status"] == "pending":
        return invoke("If no worker is running it, resume:", "None")
    return invoke("Resume:", "None")
