"""`show`: one thread in full."""

from __future__ import annotations

import click

from .._core.json import Json, Record
from .._core.text import OPAQUE, PREDATES, PRIVATE, age, block, clock, count, duration, names, signature
from .._ledger.call_store import SHORT_ID
from .._threads.channels import END, PREVIOUS
from .._threads.routing import UNKNOWN_NODE
from .._views.calls import by_whom, outcome
from .._views.checkpoint import CheckpointView, ThreadView, thread_view
from .._views.messages import MessageView
from .._views.state import describe, other_values, sign
from .._views.threads import usage_in_words
from .._views.words import answer_text, call_text, error_text, question_text, tool_calls_text
from .context import Context, pass_context
from .output import echo_json, json_option
from .page import INLINE_WIDTH, Page, Part, padded, role, status
from .sessions import show_session

_BLOCK_WIDTH = 60
_WIDEST_CHANNEL = 24
# The titles of the channels that the functional API keeps its values in.
_FUNCTIONAL = {END: "Last result", PREVIOUS: "Kept for the next run"}


@click.command()
@click.argument("thread_id", metavar="THREAD")
@click.argument("checkpoint", required=False)
@click.option("--full", is_flag=True, help="Leave nothing out of long values and conversations.")
@click.option("--subagents", is_flag=True, help="Add the conversation of each subagent that has finished.")
@click.option("--replaced", is_flag=True, help="Add the messages that a summary replaced, or that were removed.")
@json_option
@pass_context
def show_command(
    context: Context, thread_id: str, checkpoint: str | None, full: bool, subagents: bool, replaced: bool, as_json: bool
) -> None:
    """Show why a thread stopped, its state, and how to go on.

    CHECKPOINT is a step or the start of an id. By default it is the latest. A subagent's id gives that subagent.
    """
    thread = context.thread(thread_id) if checkpoint is None else context.graph_thread(thread_id)
    if context.store.is_session(thread.id):
        return show_session(context, thread.id, full=full, as_json=as_json)
    view = thread_view(context.call_store, thread, checkpoint, context.command, subagents=subagents, replaced=replaced)
    if as_json:
        echo_json(view)
    else:
        _ThreadPrinter(full=full).print(view)


class _ThreadPrinter:
    """Prints what `show` found, section by section. A section with nothing in it is left out."""

    def __init__(self, *, full: bool) -> None:
        self._page = Page(full=full)
        self._width = None if full else INLINE_WIDTH

    def print(self, view: ThreadView) -> None:
        page = self._page
        earlier = f"in {view['label']}" if view["ns"] else "earlier checkpoint"
        page.line((view["thread_id"], "bold"), "  ", status(view["status"] if view["latest"] else earlier))
        self._position(view, 0)
        self._run(view)
        self._calls(view)
        self._answers(view)
        self._why_stopped(view, 0, view["failure"] if view["latest"] else None)
        self._hand_edit(view)
        self._contents(view, 0)
        for subgraph in view["subgraphs"]:
            page.line()
            page.line((f"Open subgraph {subgraph['label']}", "bold"), "  ", status(subgraph["status"]))
            self._position(subgraph, 2)
            self._why_stopped(subgraph, 2)
            self._contents(subgraph, 2)
        self._subagents(view)
        self._replaced(view)
        self._metadata(view)
        self._advice(view)

    # The sections of a thread.

    def _run(self, view: ThreadView) -> None:
        """Who has it, what was done to it, and what it has used."""
        page, cancellation = self._page, view["cancellation"]
        silence = f", silent for {duration(view['silent_seconds'])}" if view["silent_seconds"] else ""
        if view["leased_by"]:
            page.line((f"leased by {view['leased_by']}{silence}", "dim"))
        elif view["holder"] == "died":
            page.line((f"its worker died{silence}", "red"))
        if view["recoveries"]:
            page.line((f"recovered {count(len(view['recoveries']), 'time')}", "dim"))
        if view["trace_id"]:
            page.line(("trace: ", "dim"), view["trace_id"])
        usage = view["usage"]
        if usage["calls"] or usage["stopped_by"]:
            page.line(("usage: ", "dim"), usage_in_words(usage))
        for model, used in usage["by_model"].items() if len(usage["by_model"]) > 1 else ():
            page.line((f"{model}: ", "dim"), usage_in_words(used), indent=2)
        if cancellation:
            page.heading("Cancelled", f"by {cancellation['by']}, {clock(cancellation['at'])} UTC")
            if cancellation["reason"]:
                page.paragraph(page.cut(cancellation["reason"]), indent=2)

    def _subagents(self, view: ThreadView) -> None:
        page, subagents = self._page, view["subagents"]
        if subagents and "conversations" not in subagents[0]:
            page.heading("Finished subagents", "see --subagents, or show one by its id")
            subagents = page.last(subagents, "subagent", 2)
        for subagent in subagents:
            started = f"after step {subagent['step']}"
            if "conversations" in subagent:
                page.heading(f"Subagent {subagent['name']}", f"{started}, {subagent['short_id']}")
                if not subagent["conversations"]:
                    page.line(("no conversation can be shown", "dim"), indent=2)
                for messages in subagent["conversations"].values():
                    self._messages(page.last(messages, "message", 2), 2)
            else:
                page.line((subagent["short_id"], "yellow"), "  ", (subagent["name"], "cyan"), f"  {started}", indent=2)

    def _replaced(self, view: ThreadView) -> None:
        page, messages = self._page, view["values"].get("messages")
        if view["replaced"] == [] and messages in (OPAQUE, PRIVATE):
            page.heading("Replaced messages", f"they cannot be shown, since the messages are {messages}")
        elif view["replaced"] == []:
            page.heading("Replaced messages", "none in the history that is kept")
        for part in view["replaced"] or ():
            what = "Removed" if part["summary"] is None else "Replaced by a summary"
            page.heading(f"{what} at step {part['step']}", count(len(part["messages"]), "message"))
            self._messages(part["messages"], 2)
            if part["summary"] is not None:
                page.paragraph((page.cut(part["summary"]), "italic"), label=[("summary  ", "dim")], indent=2)

    def _metadata(self, view: ThreadView) -> None:
        if view["metadata"]:
            self._page.heading("Metadata")
            self._named_values(view["metadata"], 2)

    def _calls(self, view: ThreadView) -> None:
        page = self._page
        page.open_calls(view["open_calls"], view["error"]["message"] if view["error"] else None)
        if view["done_calls"]:
            page.heading("Calls done in this step", "a resume gets their results, and does not repeat them")
        for call in page.last(view["done_calls"], "call", 2):
            made = f"{signature(call['tool'], call['args'], self._width)} {outcome(call, self._width)}"
            page.paragraph(made, label=[(call["id"][:SHORT_ID], "dim"), "  "], indent=2)

    def _answers(self, view: ThreadView) -> None:
        page = self._page
        for answer in page.last(view["answers"], "answer", 0):
            asker = f"to {answer['node']}" if answer["node"] else "given"
            page.heading("Answer", f"{asker}{by_whom(answer['approved_by'])}, {clock(answer['answered_at'])} UTC")
            if answer["question"] is not None:
                page.paragraph(page.cut(question_text(answer["question"])), label=[("asked     ", "dim")], indent=2)
            page.paragraph((page.cut(answer_text(answer["value"])), "green"), label=[("answered  ", "dim")], indent=2)

    def _hand_edit(self, view: ThreadView) -> None:
        page = self._page
        if view["refused_edit"]:
            page.heading("Hand edit refused", "the thread cannot resume until it is mended")
            page.paragraph((view["refused_edit"], "red"), indent=2)
        if view["pending_edit"]:
            page.heading("Hand edit", "in the values below; the next save logs it")
            page.changes(view["pending_edit"], self._width, indent=2)
        for note in view["edit_notes"]:
            page.note(note, indent=2)

    def _advice(self, view: ThreadView) -> None:
        if view["how_to_go_on"]:
            self._page.heading("How to go on")
        for step in view["how_to_go_on"]:
            self._page.paragraph(step["text"], indent=2)
            for code in step["code"]:
                self._page.line((code, "cyan"), indent=4)

    # The sections of a checkpoint, which may be a subgraph's.

    def _position(self, view: CheckpointView, indent: int) -> None:
        """Which checkpoint this is, who edited it, and what runs next."""
        page = self._page
        if view["checkpoint"] is None:
            page.line(("no checkpoint yet", "dim"))
            return
        step = "" if view["step"] is None else f"step {view['step']}, "
        page.line((f"{step}saved {age(view['saved_at'])} ago, checkpoint {view['checkpoint']}", "dim"), indent=indent)
        for edit in view["edits"]:
            page.line((f"edited by {edit['by']} {age(edit['at'])} ago", "dim"), indent=indent)
        if view["next"]:
            page.line(("next: ", "dim"), names(view["next"]), indent=indent)
        if UNKNOWN_NODE in view["next"]:
            page.line(
                ("the checkpoint does not say what is next, if anything: graph.get_state() does", "dim"), indent=indent
            )

    def _why_stopped(self, view: CheckpointView, indent: int, failure: Record | None = None) -> None:
        page = self._page
        error = view["error"]
        if error:
            page.heading("Error", f"in {error['node']}", indent=indent)
            page.paragraph((page.cut(error_text(error["message"])), "red"), indent=indent + 2)
            if failure and failure["retryable"] is not None:
                would = "would" if failure["retryable"] else "would not"
                page.line((f"LangGraph's default RetryPolicy {would} retry it.", "dim"), indent=indent + 2)
        for question in view["interrupts"]:
            which = f", id {question['id']}" if len(view["interrupts"]) > 1 and "id" in question else ""
            page.heading("Question", f"from {question['node']}{which}", indent=indent)
            page.paragraph((page.cut(question_text(question["value"]), room=4), "yellow"), indent=indent + 2)
            if question["predates_edit"]:
                page.paragraph((PREDATES, "italic"), indent=indent + 2)

    def _contents(self, view: CheckpointView, indent: int) -> None:
        self._step_under_way(view, indent)
        self._values(view, indent)
        self._delta_channels(view, indent)
        self._files(view, indent)
        summary = view["summary"]
        if summary:
            hidden = f"the first {count(summary['hides'], 'message')}" if summary["hides"] else "earlier messages"
            self._page.heading("Summary", f"the model gets it in place of {hidden} (see --replaced)", indent=indent)
            # One that hides nothing has taken their place in the conversation.
            text = self._page.cut(summary["text"]) if summary["hides"] else "It is the conversation's first message."
            self._page.paragraph(text, indent=indent + 2)
        for name, messages in view["conversations"].items():
            which = _FUNCTIONAL.get(name, name)
            self._page.heading("Conversation", f"{which}, {count(len(messages), 'message')}", indent=indent)
            self._messages(self._page.last(messages, "message", indent + 2), indent + 2)
        self._writes(view, indent)

    def _step_under_way(self, view: CheckpointView, indent: int) -> None:
        """What the next tasks get beside the values: the input, Sends, and the results of `@task`s."""
        page = self._page
        if view["input"] is not None:
            page.heading("Input", indent=indent)
            self._value(view["input"], indent + 2)
        if view["sends"]:
            page.heading("Pending Sends", "each node gets this argument in place of the values", indent=indent)
        for send in page.last(view["sends"], "Send", indent + 2):
            text = tool_calls_text(send["arg"]) or block(send["arg"], _BLOCK_WIDTH)
            page.paragraph(page.cut(text), label=[(send["node"], "cyan"), "  "], indent=indent + 2)
        if view["task_results"]:
            page.heading("Finished tasks", "what each @task returned; a resume does not run it again", indent=indent)
        for result in page.last(view["task_results"], "task", indent + 2):
            self._value(result, indent + 2)

    def _values(self, view: CheckpointView, indent: int) -> None:
        """The channels that have no section of their own."""
        values = other_values(view)
        for name, title in _FUNCTIONAL.items():
            if name in values:
                self._page.heading(title, indent=indent)
                self._value(values.pop(name), indent + 2)
        if values:
            self._page.heading("Values", indent=indent)
            self._named_values(values, indent + 2)

    def _named_values(self, values: Record, indent: int) -> None:
        width = min(max(map(len, values)), _WIDEST_CHANNEL)
        for name, value in values.items():
            self._value(value, indent, (padded(name, width), "cyan"), "  ")

    def _delta_channels(self, view: CheckpointView, indent: int) -> None:
        for name, parts in view["delta_channels"].items():
            if name in view["values"]:
                continue
            self._page.heading(f"Delta channel {name}", "its reducer makes the value from these", indent=indent)
            if "seed" in parts:
                self._value(parts["seed"], indent + 2, ("seed   ", "cyan"))
            for write in self._page.last(parts["writes"], "write", indent + 2):
                self._value(write, indent + 2, ("write  ", "cyan"))

    def _files(self, view: CheckpointView, indent: int) -> None:
        if view["files"]:
            self._page.heading("Files", count(len(view["files"]), "file"), indent=indent)
        for path, text in self._page.last(list(view["files"].items()), "file", indent + 2):
            self._page.line((path, "cyan"), indent=indent + 2)
            self._page.paragraph(self._page.cut(text.removesuffix("\n")), indent=indent + 4)

    def _messages(self, messages: list[MessageView], indent: int) -> None:
        width = max(len(message["role"]) for message in messages)
        for message in messages:
            label = role(message["role"], width)
            for body, style in _paragraphs(message):
                self._page.paragraph((self._page.cut(body), style), label=label, indent=indent)
                label = role("", width)

    def _writes(self, view: CheckpointView, indent: int) -> None:
        if view["writes"]:
            self._page.heading("Already written", "by the tasks that have finished on this checkpoint", indent=indent)
        for write in self._page.last(view["writes"], "write", indent + 2):
            label: list[Part] = [(f"{write['node']}  ", "cyan"), f"{sign(write)} {write['path']}  "]
            self._page.paragraph(describe(write, self._width), label=label, indent=indent + 2)

    def _value(self, value: Json, indent: int, *label: Part) -> None:
        self._page.paragraph(self._page.cut(block(value, _BLOCK_WIDTH)), label=label, indent=indent)


def _paragraphs(message: MessageView) -> list[tuple[str, str]]:
    """A message's text and each of its tool calls, with their styles."""
    paragraphs = []
    if message["text"]:
        text = f"{message['name']}: {message['text']}" if "name" in message else message["text"]
        paragraphs.append((text, "red" if message.get("status") == "error" else ""))
    for call in message["tool_calls"]:
        paragraphs.append((f"→ {call_text(call['name'], call['args'])}", "magenta"))
    return paragraphs or [("(empty)", "dim")]
