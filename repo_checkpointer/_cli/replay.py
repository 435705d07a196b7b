"""`replay` and `check`: testing the user's graph against the threads of a store."""

from __future__ import annotations

import sys
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from .._core.errors import UNREADABLE, UsageError
from .._core.json import Record
from .._core.text import count
from .._store.layout import LOG, thread_folder
from .context import Context, pass_context, where_option
from .graphs import graph_option, load_graph, load_object
from .output import echo, echo_json, json_option, progress

if TYPE_CHECKING:
    from .._langgraph.saver import RepoSaver


@click.command()
@click.argument("threads", metavar="[THREAD]...", nargs=-1)
@graph_option
@click.option("--all", "everything", is_flag=True, help="Replay every thread of the store.")
@where_option
@click.option(
    "--ignore", metavar="PATH", multiple=True, help="A path that may differ, as in values.elapsed. Repeatable."
)
@click.option("--config", metavar="MODULE:NAME", help="What the record lacks of the runs' config, as a dict.")
@click.option("--context", "run_context", metavar="MODULE:NAME", help="The runs' context.")
@json_option
@pass_context
def replay_command(
    context: Context,
    threads: tuple[str, ...],
    graph_name: str,
    everything: bool,
    where: dict[str, str],
    ignore: tuple[str, ...],
    config: str | None,
    run_context: str | None,
    as_json: bool,
) -> None:
    """Run your graph through recorded threads, and show where it does something else.

    Models, tools and guarded calls are answered from the record, and the store is not changed. A node's own I/O still
    runs. The exit status is 1 if a thread differs or cannot be replayed.
    """
    if bool(everything or where) == bool(threads):
        raise click.UsageError("Either name the threads, or give --all or --where.")
    rows: list[Record] = []
    reports: list[str] = []
    # What the user's code prints must not get into the report.
    with redirect_stdout(sys.stderr):
        graph = load_graph(graph_name)
        saver = _saver_for(context, graph)
        options: Record = {
            "config": config and load_object(config, "--config"),
            "context": run_context and load_object(run_context, "--context"),
            "ignore": ignore,
        }
        thread_ids = [context.thread(name).id for name in dict.fromkeys(threads)] or _recorded(saver, where)
        for thread_id in progress(thread_ids, "Replaying"):
            try:
                result = saver.threads.replay(graph, thread_id, **options)
            except UNREADABLE as error:
                rows.append({"thread_id": thread_id, "differences": [], "steps": 0, "refusal": str(error)})
                reports.append(f"Error: {error}")
                continue
            rows.append(asdict(result) | {"refusal": None})
            if result.differences:
                reports.append(str(result))
    if as_json:
        echo_json(rows)
    else:
        echo("\n\n".join([*reports, _summary(rows)]))
    if reports:
        raise click.exceptions.Exit(1)


def _summary(rows: list[Record]) -> str:
    refused = sum(row["refusal"] is not None for row in rows)
    differing = sum(bool(row["differences"]) for row in rows)
    verdict = f"{differing:,} {'differs' if differing == 1 else 'differ'}" if differing else "no difference"
    text = f"Replayed {count(len(rows) - refused, 'thread')}: {verdict}."
    return f"{text} {refused:,} could not be replayed." if refused else text


def _recorded(saver: RepoSaver, where: dict[str, str]) -> list[str]:
    """The threads that fit `where`, but for those that have only a ledger."""
    from .._langgraph.threads import threads_where

    store = saver._store
    found = [name for name in threads_where(saver, where) if store.storage.stamp(f"{thread_folder(name)}/{LOG}")]
    if not found:
        fix = f"See which have that metadata with: {store.command('threads', '--json')}" if where else ""
        raise UsageError("It has no thread to replay.", where=str(store), fix=fix or "Name another store with --store.")
    return found


@click.command()
@graph_option
@where_option
@json_option
@pass_context
def check_command(context: Context, graph_name: str, where: dict[str, str], as_json: bool) -> None:
    """Find the unfinished threads that your graph could not resume, and say how to mend each.

    No node runs. The exit status is 1 if there is any.
    """
    from .._langgraph.replay.check import findings
    from .._langgraph.threads import threads_where

    with redirect_stdout(sys.stderr):
        graph = load_graph(graph_name)
        saver = _saver_for(context, graph)
        thread_ids = threads_where(saver, where)
        found = list(findings(saver, graph, progress(thread_ids, "Checking")))
    if as_json:
        echo_json(list(map(asdict, found)))
    else:
        tally = Counter("could not be resumed" if finding.is_certain else "may not resume" for finding in found)
        verdict = ", ".join(f"{n:,} {what}" for what, n in tally.items()) or "each is finished or can be resumed"
        echo("\n\n".join([*map(str, found), f"Checked {count(len(thread_ids), 'thread')}: {verdict}."]))
    if found:
        raise click.exceptions.Exit(1)


def _saver_for(context: Context, graph: Any) -> RepoSaver:
    """A saver with the options of the graph's own. Its store is that one's, unless one is named."""
    from .._langgraph.replay.api import with_storage
    from .._langgraph.saver import RepoSaver

    if not isinstance(graph.checkpointer, RepoSaver):
        return RepoSaver(context.store.storage)  # type: ignore[arg-type]
    if not context.given:
        context.use(graph.checkpointer._store)
    return with_storage(graph.checkpointer, context.store.storage)
