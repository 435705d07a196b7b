"""`threads`, `stats`, `recover` and `cancel`: finding the runs that need attention, and acting on them."""

from __future__ import annotations

import asyncio
from datetime import timedelta
from functools import partial
from typing import Any

import click

from .._core.errors import UsageError
from .._core.json import Record
from .._core.process import user_name
from .._core.text import age, count, cutoff, duration, names, size
from .._ledger.call_store import SHORT_ID
from .._operations.listing import DAMAGED, Listing, ThreadFilter
from .._operations.recovery import RESUMABLE, Recovery, cancel_run
from .._operations.stats import HANGS_AFTER, Stats, stats_of
from .._store.lease import HOLDERS, lease_state
from .._threads.metadata import Where
from .._threads.status import STATUSES
from .._views.threads import ESTIMATE, remark, usage_cells
from .context import Context, parse_age, pass_context, status_option, where_option
from .graphs import graph_option, load_graph, load_object
from .output import dry_run_option, echo, echo_json, fail_on_faults, json_option, progress, spinner
from .page import Page, Part, status

_MOST_NAMED = 5
_track = partial(progress, label="Reading threads")
_older_than_option = click.option(
    "--older-than", metavar="AGE", callback=parse_age, help="Only threads last saved before then, as in 7d."
)


@click.command()
@status_option((*STATUSES, DAMAGED), "threads")
@where_option
@click.option(
    "--holder", "holders", type=click.Choice(HOLDERS), multiple=True, help="By what became of the lease's holder."
)
@_older_than_option
@click.option("--newer-than", metavar="AGE", callback=parse_age, help="Only threads saved since then, as in 90m.")
@click.option("--limit", type=click.IntRange(min=0), metavar="N", help="Only the N newest.")
@json_option
@pass_context
def threads_command(
    context: Context,
    statuses: tuple[str, ...],
    where: dict[str, str],
    holders: tuple[str, ...],
    older_than: timedelta | None,
    newer_than: timedelta | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """List the threads, newest first.

    A thread that cannot be read is listed as damaged, whatever the filters, and the exit status is 1.
    """
    wanted = ThreadFilter(statuses, holders, Where(where), cutoff(older_than), cutoff(newer_than), limit)
    rows = [info.as_json() for info in Listing(context.call_store).find(wanted, _track)]
    if as_json:
        echo_json(rows)
    elif rows:
        _print_rows(rows)
    else:
        echo("No thread matches." if context.store.folder_names() else "The store has no threads yet.", err=True)
    fail_on_faults(row["fault"] for row in rows)


def _print_rows(rows: list[Record]) -> None:
    """The columns for usage are there only if some thread has called a model."""
    page = Page()
    has_usage = any(row["usage"]["calls"] for row in rows)
    numbers = ("STEP", "AGE", "SIZE", *(("CALLS", "TOKENS", "COST") if has_usage else ()))

    def cells(row: Record) -> list[Part]:
        if row["status"] == DAMAGED:
            return [row["thread_id"], status(DAMAGED), *[""] * len(numbers), ""]
        figures = ["" if row["step"] is None else str(row["step"]), age(row["updated_at"]), size(row["size"] or 0)]
        figures += usage_cells(row["usage"]) if has_usage else []
        # A pipe gets one line for each thread and no other, so there the row says what its ~ means.
        source = "usage counted from replies" if row["usage"]["from_replies"] and not page.width else ""
        aside = ", ".join(filter(None, (remark(row), source)))
        upcoming = " ".join(filter(None, (names(row["next"]), aside and f"({aside})")))
        return [row["thread_id"], status(row["status"]), *figures, upcoming]

    page.table(("THREAD", "STATUS", *numbers, "NEXT"), [cells(row) for row in rows], right=numbers)
    if page.width and any(row["usage"]["from_replies"] or row["usage"]["unmeasured"] for row in rows):
        page.line((ESTIMATE, "dim"))


@click.command()
@where_option
@click.option("--hangs-after", metavar="AGE", callback=parse_age, help="How long a run may be silent. By default, 10m.")
@click.option("--waits-at-most", metavar="AGE", callback=parse_age, help="How long a question may wait for its answer.")
@click.option("--check", is_flag=True, help="Exit with 1 if anything needs a person, for a monitor.")
@json_option
@pass_context
def stats_command(
    context: Context,
    where: dict[str, str],
    hangs_after: timedelta | None,
    waits_at_most: timedelta | None,
    check: bool,
    as_json: bool,
) -> None:
    """Sum up the store: what stands where, what needs a person, and what it has cost."""
    hangs_after = HANGS_AFTER if hangs_after is None else hangs_after
    stats = stats_of(Listing(context.call_store), Where(where), hangs_after, waits_at_most, _track)
    if as_json:
        echo_json(stats.as_json())
    else:
        _print_stats(stats)
    if check and stats.problems:
        raise click.exceptions.Exit(1)


def _print_stats(stats: Stats) -> None:
    statuses = ", ".join(f"{number:,} {name}" for name, number in stats.by_status.items() if number)
    oldest, mean = stats.oldest_waiting, stats.mean_recovery_seconds
    lines = {
        "threads": f"{stats.threads:,}: {statuses}" if statuses else "0",
        "hanging": _some_of(stats.hanging),
        "worker died": _some_of(stats.died),
        "at their budget": _some_of(stats.at_limit),
        "oldest question": f"{duration(oldest.seconds)}, in {oldest.thread_id}" if oldest else "none",
        "calls in doubt": _some_of([call_id[:SHORT_ID] for call_id in stats.calls_in_doubt]),
        "recoveries": "0" if mean is None else f"{stats.recoveries:,}, after a mean of {mean:,.1f} s of silence",
        "usage": str(stats.usage),
    }
    if stats.problems:
        lines["needs a person"] = ", ".join(stats.problems)
    page, width = Page(), max(map(len, lines))
    for label, text in lines.items():
        page.line((label.ljust(width + 2), "dim"), (text, "red" if label == "needs a person" else ""))


def _some_of(ids: list[str]) -> str:
    more = ", …" if len(ids) > _MOST_NAMED else ""
    return f"{len(ids):,}: {', '.join(ids[:_MOST_NAMED])}{more}" if ids else "0"


@click.command()
@click.argument("threads", metavar="[THREAD]...", nargs=-1)
@graph_option
@click.option("--config", metavar="MODULE:NAME", help="A function from a thread's record to its run's config.")
@click.option("--context", "run_context", metavar="MODULE:NAME", help="The same for the run's context.")
@where_option
@_older_than_option
@click.option(
    "--status", type=click.Choice(RESUMABLE), multiple=True, help="Resume these, though no death is on record."
)
@click.option(
    "--max-attempts",
    type=click.IntRange(min=1),
    default=3,
    show_default=True,
    metavar="N",
    help="At one step of a run.",
)
@click.option(
    "--concurrency", type=click.IntRange(min=1), default=4, show_default=True, metavar="N", help="How many run at once."
)
@click.option("--async", "is_async", is_flag=True, help="Use ainvoke, also if no lease says that the runs did.")
@dry_run_option
@json_option
@pass_context
def recover_command(
    context: Context,
    /,
    threads: tuple[str, ...],
    graph_name: str,
    config: str | None,
    run_context: str | None,
    is_async: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Resume each run whose worker died, with your graph.

    A run that is alive, asks a person, has a call in doubt or stands at a breakpoint is never resumed. One that has
    failed or ran with no lease is if you name it or give --status. The exit status is 1 if a run fails.
    """
    graph = load_graph(graph_name)
    saver = graph.checkpointer
    if not hasattr(saver, "threads"):
        raise UsageError(f"{graph_name} saves to {saver!r}.", where="--graph", fix="Compile it with its RepoSaver.")
    storage = saver._store.storage
    if context.given and context.store.storage.location != storage.location:
        cause = f"{graph_name} saves to {storage.location}, not to {context.store}."
        raise UsageError(cause, where="--graph", fix="Name the graph's own store, or none.")
    options["threads"] = list(threads) or None
    options["config"] = config and load_object(config, "--config")
    options["context"] = run_context and load_object(run_context, "--context")
    with spinner("Recovering"):
        # Runs that were async get one event loop, since they may share clients that are bound to it. A dry run
        # tells whether there are any.
        due = [] if is_async or options["dry_run"] else saver.threads.recover(graph, **options | {"dry_run": True})
        runs = [lease_state(storage, result.thread_id).run for result in due if result.outcome == "would_resume"]
        if is_async or any(run and run.get("async") for run in runs):
            results = asyncio.run(saver.threads.arecover(graph, **options))
        else:
            results = saver.threads.recover(graph, **options)
    _report_recoveries(results, as_json=as_json)


def _report_recoveries(results: list[Recovery], *, as_json: bool) -> None:
    if as_json:
        echo_json([{name: value for name, value in vars(result).items() if name != "error"} for result in results])
    elif results:
        rows: list[list[Part]] = [
            [result.thread_id, result.outcome.replace("_", " "), status(result.status), result.reason or ""]
            for result in results
        ]
        Page().table(("THREAD", "OUTCOME", "STATUS", "REASON"), rows)
    else:
        echo("No run needs recovering.", err=True)
    failures = sum(result.outcome == "failed" for result in results)
    fail_on_faults([f"{count(failures, 'thread')} failed."] if failures else [])


@click.command()
@click.argument("thread_id", metavar="THREAD")
@click.option("--by", metavar="NAME", help="Who cancels it, for the log. By default, you.")
@click.option("--reason", metavar="TEXT", help="Why, for the log.")
@json_option
@pass_context
def cancel_command(context: Context, thread_id: str, by: str | None, reason: str | None, as_json: bool) -> None:
    """End a thread's run for good.

    A running worker stops at its next save or guarded call. The run cannot be resumed, and new input starts another.
    """
    thread = context.thread(thread_id)
    was_unfinished = cancel_run(thread, user_name() if by is None else by, reason)
    if as_json:
        echo_json({"thread_id": thread.id, "cancelled": was_unfinished})
    else:
        echo(
            f"Cancelled the run of {thread.id}." if was_unfinished else f"{thread.id} has no unfinished run on record."
        )
