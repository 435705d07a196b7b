"""`log` and `diff`: what happened in a thread, and how two of its checkpoints differ."""

from __future__ import annotations

import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import click

from .._core.text import clock
from .._views.events import HEADLINE_WIDTH, ThreadEvent, actor, headline
from .._views.history import DiffView, StepPointer, diff_view
from .._views.state import abridged
from .._views.timeline import Timeline
from .context import Context, pass_context
from .output import POLL_SECONDS, echo, echo_json, echo_json_list, json_option
from .page import Page, Part, padded
from .sessions import log_session

_TIME_WIDTH = 10
_WIDEST_ACTOR = 24
_DIFF_VALUE_WIDTH = 300
_MARK_STYLES = {
    "checkpoint": "bold blue",
    "error": "bold red",
    "refused_edit": "bold red",
    "interrupt": "bold yellow",
    "answer": "bold green",
}


@click.command()
@click.argument("thread_id", metavar="THREAD")
@click.option("-f", "--follow", is_flag=True, help="Keep printing as the run goes on, until Ctrl-C.")
@click.option("-n", "--last", type=click.IntRange(min=1), metavar="N", help="Show only the N newest checkpoints.")
@click.option("--no-subgraphs", is_flag=True, help="Leave out the checkpoints of subgraphs.")
@json_option
@pass_context
def log_command(
    context: Context, thread_id: str, follow: bool, last: int | None, no_subgraphs: bool, as_json: bool
) -> None:
    """List a thread's checkpoints, oldest first.

    Each line has the node that ran and what it changed. Questions, answers, errors, forks, hand edits and merges are
    marked. A subagent's steps stand under the step that started it. Times are in UTC. With --follow, --json prints
    one object a line.
    """
    thread = context.thread(thread_id)
    if context.store.is_session(thread.id):
        return log_session(context, thread.id, follow=follow, last=last, as_json=as_json)
    abridge = None if as_json else partial(abridged, width=HEADLINE_WIDTH)
    timeline = Timeline(thread, subgraphs=not no_subgraphs, abridge=abridge)
    if as_json and not follow:
        echo_json_list(timeline.stream(last))
        return
    print_events = _print_json if as_json else _LogPrinter(timeline).print
    print_events(timeline.stream(last))
    with suppress(KeyboardInterrupt):
        while follow:
            time.sleep(POLL_SECONDS)
            print_events(timeline.stream())


def _print_json(events: Iterable[ThreadEvent]) -> None:
    for event in events:
        echo_json(event, one_line=True)


def _indented_actor(event: ThreadEvent) -> str:
    """A subgraph's steps are set in, under the step that started it."""
    return "  " * (event["ns"].count("|") + bool(event["ns"])) + actor(event)


class _LogPrinter:
    """Prints events, one a line. Columns only ever widen, so that lines stay aligned while following."""

    def __init__(self, timeline: Timeline) -> None:
        self._page = Page()
        self._timeline = timeline
        self._id_width = 0
        self._step_width = 2
        self._actor_width = 0
        self._day = ""

    def print(self, stream: Iterable[ThreadEvent]) -> None:
        events = list(stream)
        for event in events:
            self._id_width = max(self._id_width, len(event["short_id"]))
            self._step_width = max(self._step_width, len(str(event["step"])))
            self._actor_width = min(max(self._actor_width, len(_indented_actor(event))), _WIDEST_ACTOR)
        # The latest needs a mark only where it is not the last, as after a merge.
        steps = [event for event in events if event["kind"] == "checkpoint" and not event["ns"]]
        latest = next((event for event in steps[:-1] if event["checkpoint"] == self._timeline.latest), None)
        for event in events:
            self._line(event, mark_as_latest=event is latest)

    def _line(self, event: ThreadEvent, *, mark_as_latest: bool) -> None:
        """An event's line, under the date if it is the first of its day."""
        when = clock(event["at"]) if event["at"] else ""
        day, _, time_of_day = when.rpartition(" ")
        if day and day != self._day:
            self._day = day
            self._page.line((f"{day} (UTC)", "bold"))
        is_checkpoint = event["kind"] == "checkpoint"
        short_id = event["short_id"] if is_checkpoint else ""
        step = str(event["step"]) if is_checkpoint and event["step"] is not None else ""
        mark, text = headline(event)
        if mark_as_latest:
            mark = f"latest, {mark}" if mark else "latest"
        if mark:
            mark += ": " if text else " "
        faded = "" if event["on_latest_branch"] else "dim"
        self._page.line(
            (padded(time_of_day, _TIME_WIDTH), "dim"),
            (padded(short_id, self._id_width + 2), faded or "yellow"),
            (f"{step:>{self._step_width}}  ", "dim" if event["ns"] or faded else "bold"),
            (padded(_indented_actor(event), self._actor_width) + "  ", faded or "cyan"),
            (mark, _MARK_STYLES.get(event["kind"], "bold magenta")),
            (text, faded),
            cut=True,
        )


@click.command()
@click.argument("thread_id", metavar="THREAD")
@click.argument("a", required=False, metavar="[A")
@click.argument("b", required=False, metavar="[B]]")
@click.option("--full", is_flag=True, help="Do not shorten long values.")
@json_option
@pass_context
def diff_command(context: Context, thread_id: str, a: str | None, b: str | None, full: bool, as_json: bool) -> None:
    """Compare two checkpoints, value by value.

    A and B are each a step or the start of an id. B is by default the latest, and A the one that it follows.
    """
    view = diff_view(context.graph_thread(thread_id), a, b)
    if as_json:
        echo_json(view)
    else:
        _print_diff(view, full=full)


def _print_diff(view: DiffView, *, full: bool) -> None:
    page = Page()
    page.line(*_side("from", view["from"]))
    page.line(*_side("to  ", view["to"]))
    page.line()
    page.changes(view["changes"], None if full else _DIFF_VALUE_WIDTH)
    if not view["changes"]:
        page.line("No other value differs." if view["not_compared"] else "No value differs.")
    if view["not_compared"]:
        page.line((f"Opaque or private, and so not compared: {', '.join(view['not_compared'])}", "dim"))
    if view["includes_pending_edit"]:
        page.line(("The latest checkpoint is shown with the hand edit in its state.json.", "dim"))
    if view["refused_edit"]:
        echo(f"A hand edit is refused, and so left out: {view['refused_edit']}", err=True)


def _side(word: str, side: StepPointer | None) -> list[Part]:
    """The line that names one of the two checkpoints."""
    if side is None:
        return [(f"{word}  ", "dim"), ("an empty state", "bold")]
    step = "" if side["step"] is None else f"step {side['step']}  "
    return [(f"{word}  ", "dim"), (step, "bold"), (side["checkpoint"], "dim")]
