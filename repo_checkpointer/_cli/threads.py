"""`threads` and `show`: where threads stand."""

from __future__ import annotations

from datetime import timedelta

import click

from .._core.json import Json, Record
from .._core.text import PREDATES, age, block, count, names, prose, seconds_since, signature, size
from .._threads.channels import END, PREVIOUS
from .._threads.status import STATUSES
from .._views.advice import advice
from .._views.calls import SHORT_ID, outcome
from .._views.changes import describe, sign
from .._views.checkpoint import thread_view
from .._views.threads import DAMAGED, newest_first, remark, thread_rows
from .context import Context, parse_age, pass_context
from .output import echo, echo_json, fail_on_faults, json_option, progress
from .page import STYLES, Page, Part, padded, status

_MESSAGES, _LINES, _CHARACTERS = 20, 12, 800
_FUNCTIONAL = {END: "Last result", PREVIOUS: "Kept for the next run"}
_ROLE_STYLES = {"human": "bold cyan", "ai": "bold green", "tool": "bold magenta"}


@click.command()
@click.option(
    "--status",
    "statuses",
    type=click.Choice(STATUSES),
    multiple=True,
    help="Only threads with this status. Repeatable.",
)
@click.option("--older-than", metavar="AGE", callback=parse_age, help="Only threads last saved before then, as in 7d.")
@click.option("--newer-than", metavar="AGE", callback=parse_age, help="Only threads saved since then, as in 90m.")
@json_option
@pass_context
def threads_command(
    context: Context,
    statuses: tuple[str, ...],
    older_than: timedelta | None,
    newer_than: timedelta | None,
    as_json: bool,
) -> None:
    """List the threads, newest first.

    A thread that cannot be read is listed as damaged, whatever the filters, and the exit status is 1.
    """

    def is_wanted(row: Record) -> bool:
        seconds = seconds_since(row["updated_at"])
        return row["status"] == DAMAGED or (
            (not statuses or row["status"] in statuses)
            and (older_than is None or (seconds is not None and seconds > older_than.total_seconds()))
            and (newer_than is None or (seconds is not None and seconds <= newer_than.total_seconds()))
        )

    names = context.store.folder_names()
    rows = newest_first(filter(is_wanted, thread_rows(context.call_store, progress(names, "Reading threads"))))
    if as_json:
        echo_json(rows)
    elif rows:
        Page().table(
            ("THREAD", "STATUS", "STEP", "AGE", "SIZE", "NEXT"), [*map(_cells, rows)], right=("STEP", "AGE", "SIZE")
        )
    else:
        echo("No thread matches." if names else "The store has no threads yet.", err=True)
    fail_on_faults(row["fault"] for row in rows)


def _cells(row: Record) -> list[Part]:
    if row["status"] == DAMAGED:
        return [row["thread_id"], status(DAMAGED), "", "", "", ""]
    last = " ".join(filter(None, (names(row["next"]), remark(row) and f"({remark(row)})")))
    step = "" if row["step"] is None else str(row["step"])
    return [row["thread_id"], status(row["status"]), step, age(row["updated_at"]), size(row["size"]), last]


@click.command()
@click.argument("thread_id", metavar="THREAD")
@click.argument("checkpoint", required=False)
@click.option("--full", is_flag=True, help="Leave nothing out of long values and conversations.")
@json_option
@pass_context
def show_command(context: Context, thread_id: str, checkpoint: str | None, full: bool, as_json: bool) -> None:
    """Show why a thread stopped, its state, and how to go on.

    CHECKPOINT is a step or the start of an id. By default it is the latest.
    """
    view = thread_view(context.call_store, context.thread(thread_id), checkpoint)
    view["how_to_go_on"] = advice(view, context.command)
    if as_json:
        echo_json(view)
    else:
        _CheckpointPrinter(full).thread(view)


class _CheckpointPrinter:
    def __init__(self, full: bool) -> None:
        self._page, self._full = Page(), full
        self._width = None if full else 120

    def thread(self, view: Record) -> None:
        page = self._page
        page.line((view["thread_id"], "bold"), "  ", status(view["status"] if view["latest"] else "earlier checkpoint"))
        self._place(view, 0)
        if view["leased_by"]:
            page.line((f"leased by {view['leased_by']}", "dim"))
        for call in view["open_calls"]:
            title = "Call in doubt" if call["status"] == "in_doubt" else "Call running"
            page.heading(title, f"{call['id'][:SHORT_ID]}, started {age(call['started_at'])} ago")
            page.paragraph((self._cut(signature(call["tool"], call["args"])), STYLES[call["status"]]), indent=2)
            if (ending := outcome(call)) and ending != (view["error"] or {}).get("message"):
                page.paragraph(self._cut(ending), indent=2)
        if view["done_calls"]:
            page.heading("Calls done in this step", "a resume gets their results, and does not repeat them")
        for call in self._last(view["done_calls"], "call", 2):
            made = f"{signature(call['tool'], call['args'], self._width)} {outcome(call, self._width)}"
            page.paragraph(made, label=[(call["id"][:SHORT_ID], "dim"), "  "], indent=2)
        self._stop(view, 0)
        if view["refused_edit"]:
            page.heading("Hand edit refused", "the thread cannot resume until it is mended")
            page.paragraph((view["refused_edit"], "red"), indent=2)
        if view["pending_edit"]:
            page.heading("Hand edit", "in the values below; the next save logs it")
            page.changes(view["pending_edit"], self._width, indent=2)
        for note in view["edit_notes"]:
            page.paragraph(note, label=[("Note: ", "bold yellow")], indent=2)
        self._state(view, 0)
        for inner in view["subgraphs"]:
            page.line()
            page.line((f"Open subgraph {inner['graph']}", "bold"), "  ", status(inner["status"]))
            self._place(inner, 2)
            self._stop(inner, 2)
            self._state(inner, 2)
        if view["how_to_go_on"]:
            page.heading("How to go on")
        for step in view["how_to_go_on"]:
            page.paragraph(step["text"], indent=2)
            for code in step["code"]:
                page.line((code, "cyan"), indent=4)

    def _place(self, view: Record, indent: int) -> None:
        if view["checkpoint"] is None:
            self._page.line(("no checkpoint yet", "dim"))
            return
        step = "" if view["step"] is None else f"step {view['step']}, "
        where = f"{step}saved {age(view['saved_at'])} ago, checkpoint {view['checkpoint']}"
        self._page.line((where, "dim"), indent=indent)
        for edit in view["edits"]:
            self._page.line((f"edited by {edit['by']} {age(edit['at'])} ago", "dim"), indent=indent)
        if view["next"]:
            self._page.line(("next: ", "dim"), names(view["next"]), indent=indent)

    def _stop(self, view: Record, indent: int) -> None:
        page = self._page
        if error := view["error"]:
            page.heading("Error", f"in {error['node']}", indent=indent)
            page.paragraph((self._cut(prose(error["message"])), "red"), indent=indent + 2)
        for question in view["interrupts"]:
            which = f", id {question['id']}" if len(view["interrupts"]) > 1 and "id" in question else ""
            page.heading("Question", f"from {question['node']}{which}", indent=indent)
            page.paragraph((self._cut(prose(question["value"]), 4), "yellow"), indent=indent + 2)
            if question["predates_edit"]:
                page.paragraph((PREDATES, "italic"), indent=indent + 2)

    def _state(self, view: Record, indent: int) -> None:
        page, inner = self._page, indent + 2
        if view["input"] is not None:
            page.heading("Input", indent=indent)
            page.paragraph(self._value(view["input"]), indent=inner)
        if view["sends"]:
            page.heading("Pending Sends", "each node gets this argument in place of the values", indent=indent)
        for send in self._last(view["sends"], "Send", inner):
            page.paragraph(self._value(send["arg"]), label=[(send["node"], "cyan"), "  "], indent=inner)
        if view["task_results"]:
            page.heading("Finished tasks", "what each @task returned; a resume does not run it again", indent=indent)
        for result in self._last(view["task_results"], "task", inner):
            page.paragraph(self._value(result), indent=inner)
        values = {name: value for name, value in view["values"].items() if name not in view["conversations"]}
        for name, title in _FUNCTIONAL.items():
            if name in values:
                page.heading(title, indent=indent)
                page.paragraph(self._value(values.pop(name)), indent=inner)
        if values:
            page.heading("Values", indent=indent)
            width = min(max(map(len, values)), 24)
            for name, value in values.items():
                page.paragraph(self._value(value), label=[(padded(name, width), "cyan"), "  "], indent=inner)
        for name, parts in view["delta_channels"].items():
            page.heading(f"Delta channel {name}", "its reducer makes the value from these", indent=indent)
            if "seed" in parts:
                page.paragraph(self._value(parts["seed"]), label=[("seed   ", "cyan")], indent=inner)
            for write in self._last(parts["writes"], "write", inner):
                page.paragraph(self._value(write), label=[("write  ", "cyan")], indent=inner)
        for name, messages in view["conversations"].items():
            which = _FUNCTIONAL.get(name, name)
            page.heading("Conversation", f"{which}, {count(len(messages), 'message')}", indent=indent)
            self._conversation(self._last(messages, "message", inner), inner)
        if view["writes"]:
            page.heading("Already written", "by the tasks that have finished on this checkpoint", indent=indent)
        for write in self._last(view["writes"], "write", inner):
            label: list[Part] = [(f"{write['node']}  ", "cyan"), f"{sign(write)} {write['path']}  "]
            page.paragraph(describe(write, self._width), label=label, indent=inner)

    def _conversation(self, messages: list[Record], indent: int) -> None:
        width = min(max(len(message["role"]) for message in messages), 12)
        for message in messages:
            label: list[Part] = [(padded(message["role"], width), _ROLE_STYLES.get(message["role"], "bold")), "  "]
            said = f"{message['name']}: {message['text']}" if "name" in message and message["text"] else message["text"]
            parts = [(said, "red" if message.get("status") == "error" else "")] if said else []
            parts += [(f"→ {signature(call['name'], call['args'])}", "magenta") for call in message["tool_calls"]]
            for body, style in parts or [("(empty)", "dim")]:
                self._page.paragraph((self._cut(body), style), label=label, indent=indent)
                label = [" " * (width + 2)]

    def _last(self, items: list[Json], noun: str, indent: int) -> list[Json]:
        if self._full or len(items) <= _MESSAGES:
            return items
        left_out = count(len(items) - _MESSAGES, f"earlier {noun}")
        self._page.line((f"… {left_out} (see --full)", "dim"), indent=indent)
        return items[-_MESSAGES:]

    def _value(self, value: Json) -> str:
        return self._cut(block(value, 60))

    def _cut(self, body: str, times: int = 1) -> str:
        kept = "\n".join(body[: _CHARACTERS * times].split("\n")[: _LINES * times])
        if self._full or len(body) - len(kept) < 40:
            return body
        return f"{kept}\n… {count(len(body) - len(kept), 'more character')} (see --full)"
