from __future__ import annotations

import click

from ..._core.json import Record
from ..._views.checkpoint import diff_view
from ..context import Context, pass_context
from ..output import echo, echo_json, json_option
from ..page import Page


@click.command()
@click.argument("thread_id", metavar="THREAD")
@click.argument("a", required=False, metavar="[A")
@click.argument("b", required=False, metavar="[B]]")
@click.option("--full", is_flag=True, help="Do not shorten long values.")
@json_option
@pass_context
def command(context: Context, thread_id: str, a: str | None, b: str | None, full: bool, as_json: bool) -> None:
    """Compare two checkpoints, value by value.

    A and B are each a step or the start of an id. B is by default the latest, and A the one that it follows.
    """
    view = diff_view(context.thread(thread_id), a, b)
    if as_json:
        echo_json(view)
        return
    page = Page()
    page.line(*_side("from", view["from"]))
    page.line(*_side("to  ", view["to"]))
    page.line()
    page.changes(view["changes"], None if full else 300)
    if not view["changes"]:
        page.line("No other value differs." if view["not_compared"] else "No value differs.")
    if view["not_compared"]:
        page.line((f"Opaque or private, and so not compared: {', '.join(view['not_compared'])}", "dim"))
    if view["includes_pending_edit"]:
        page.line(("The latest checkpoint is shown with the hand edit in its state.json.", "dim"))
    if view["refused_edit"]:
        echo(f"A hand edit is refused, and so left out: {view['refused_edit']}", err=True)


def _side(word: str, side: Record | None) -> list[tuple[str, str]]:
    if side is None:
        return [(f"{word}  ", "dim"), ("an empty state", "bold")]
    step = "" if side["step"] is None else f"step {side['step']}  "
    return [(f"{word}  ", "dim"), (step, "bold"), (side["checkpoint"], "dim")]
