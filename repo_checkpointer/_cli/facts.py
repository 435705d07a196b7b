"""`facts`: reading, searching and changing what a `RepoStore` holds, without the user's program."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from datetime import timedelta
from functools import partial

import click

from .._core.errors import UsageError
from .._core.json import Record, parse_edited
from .._core.text import block, count, cutoff, inline, safe, suggestion
from .._facts import pruning
from .._facts.catalog import Catalog
from .._facts.log import Labels, folder_of
from .._facts.namespace import Change, Namespace
from .._facts.search import FactSearch, Selection
from .._facts.snapshot import provenance
from .._store.git import Git
from .._views.facts import fact_row, fact_rows
from .context import Context, parse_age, parse_labels, pass_context
from .output import dry_run_option, echo, echo_json, echo_json_list, fail_on_faults, json_option, progress

_VALUE_WIDTH = 100


def _parse_labels(ctx: click.Context, param: click.Parameter, text: str | None) -> Labels:
    return parse_labels(text, is_required=param.required)


namespace_argument = click.argument("labels", metavar="NAMESPACE", callback=_parse_labels)
prefix_argument = click.argument("prefix", required=False, callback=_parse_labels)


@click.group("facts")
def facts_command() -> None:
    """Read, search and change the facts of RepoStore.

    A namespace is written with dots between its labels, as in users.ann.
    """


@facts_command.command("list")
@prefix_argument
@json_option
@pass_context
def facts_list(context: Context, prefix: Labels, as_json: bool) -> None:
    """List the facts of every namespace, or of those that start with PREFIX."""
    faults: list[str] = []
    _print_rows(fact_rows(context.store, prefix, faults), as_json=as_json)
    fail_on_faults(faults)


@facts_command.command("show")
@namespace_argument
@click.argument("key")
@click.option("--history", is_flag=True, help="Every version, oldest first.")
@json_option
@pass_context
def facts_show(context: Context, labels: Labels, key: str, history: bool, as_json: bool) -> None:
    """Print a fact, with when it was written and by what."""
    place = Catalog(context.store).open(folder_of(labels))
    facts = place.read(lambda: place.versions(key) if history else list(filter(None, [place.get(key)])))
    if not facts:
        raise _no_such_fact(context, place, labels, key)
    rows = [fact_row(place, fact) for fact in facts]
    if as_json:
        echo_json(rows if history else rows[0])
        return
    for fact, row in zip(facts, rows, strict=True):
        echo(safe(provenance(fact)))
        echo(block(row["value"]) if fact.data else "(deleted)")


@facts_command.command("search")
@click.argument("query")
@prefix_argument
@click.option("--limit", type=click.IntRange(1), default=10, show_default=True, help="At most this many.")
@json_option
@pass_context
def facts_search(context: Context, query: str, prefix: Labels, limit: int, as_json: bool) -> None:
    """Find facts by keywords, best first, in every namespace or in those that start with PREFIX."""
    from .._langgraph.embedder import texts_at  # It loads LangGraph, which the other commands do without.

    selection = Selection(Catalog(context.store), folder_of(prefix), partial(texts_at, None))
    rows = selection.search(
        FactSearch(query, limit=limit), lambda hit: fact_row(hit.namespace, hit.fact) | {"score": hit.score}
    )
    _print_rows(rows, as_json=as_json)


@facts_command.command("set")
@namespace_argument
@click.argument("key")
@click.argument("value")
@click.option("--ttl", metavar="AGE", callback=parse_age, help="Have it expire, as in 30d. By default, as it was.")
@json_option
@pass_context
def facts_set(context: Context, labels: Labels, key: str, value: str, ttl: timedelta | None, as_json: bool) -> None:
    """Give a fact a VALUE, which is a JSON object, or - to read one from standard input."""
    data = sys.stdin.buffer.read() if value == "-" else value.encode(errors="surrogateescape")
    given = parse_edited(data, "VALUE")
    if type(given) is not dict:
        raise UsageError("a fact is a JSON object.", where="VALUE", fix="""Wrap it, as in '{"text": "..."}'.""")
    place = Catalog(context.store).open(folder_of(labels))
    with place.locked():
        stored = place.values.encode(labels, key, place.values.decode_json(given, key, "VALUE"), "VALUE")
        earlier = place.get(key)
        minutes = ttl / timedelta(minutes=1) if ttl is not None else earlier.ttl if earlier else None
        place.save(labels, [Change(key, stored, minutes, earlier.index if earlier else None, source="command")])
        row = fact_row(place, place.facts[key]) if key in place.facts else None
    if as_json:
        echo_json(row)
    else:
        echo(f"Set {safe(repr(key))} in {safe('.'.join(labels))}.")


@facts_command.command("forget")
@namespace_argument
@click.argument("keys", metavar="KEY...", nargs=-1, required=True)
@json_option
@pass_context
def facts_forget(context: Context, labels: Labels, keys: tuple[str, ...], as_json: bool) -> None:
    """Delete facts. Their versions stay in the history until `facts prune`."""
    place = Catalog(context.store).open(folder_of(labels))
    keys = tuple(dict.fromkeys(keys))
    for key in keys:
        if not place.read(partial(place.get, key)):
            raise _no_such_fact(context, place, labels, key)
    place.write(labels, [Change(key, source="command") for key in keys])
    if as_json:
        echo_json({"namespace": labels, "forgotten": keys})
        return
    prune = context.command("facts", "prune", ".".join(labels))
    echo(safe(f"Forgot {count(len(keys), 'fact')}. To remove the old versions too, run: {prune}"))


@facts_command.command("prune")
@prefix_argument
@click.option("--keep", metavar="N", type=click.IntRange(1), default=1, help="Keep each fact's last N versions, not 1.")
@click.option("--older-than", metavar="AGE", callback=parse_age, help="Remove only versions older than this.")
@dry_run_option
@json_option
@pass_context
def facts_prune(
    context: Context, prefix: Labels, keep: int, older_than: timedelta | None, dry_run: bool, as_json: bool
) -> None:
    """Remove old versions for good, and the facts that are deleted or expired. git keeps what was committed."""
    before = cutoff(older_than)
    namespaces = progress(Catalog(context.store).namespaces(prefix), "Pruning")
    removed, errors = pruning.prune_all(namespaces, Git(context.store.storage), keep, before, dry_run=dry_run)
    if as_json:
        echo_json({"dry_run": dry_run, "versions": removed})
    else:
        echo(f"{'Would remove' if dry_run else 'Removed'} {count(removed, 'version')}.")
    fail_on_faults(map(str, errors))


@facts_command.command("discard-edit")
@namespace_argument
@pass_context
def facts_discard_edit(context: Context, labels: Labels) -> None:
    """Drop a hand edit, and write facts.json anew from the log. A copy of the file is kept, out of git."""
    from .._maintenance.findings import keep_copy

    place = Catalog(context.store).open(folder_of(labels))
    if context.store.storage.stamp(place.snapshot_name) is None:
        listing = context.command("facts", "list")
        raise UsageError(f"There is no {place.where}.", where=place.where, fix=f"List the namespaces with: {listing}")
    with place.log.locked():
        kept = keep_copy(context.store, place.snapshot_name)
        place.rebuild_snapshot()
    echo(safe(f"Wrote {place.where} anew." + (f" The old one is kept: {kept}" if kept else "")))


def _print_rows(rows: Iterable[Record], *, as_json: bool) -> None:
    if as_json:
        echo_json_list(rows)
        return
    labels = None
    for row in rows:
        if row["namespace"] != labels:
            labels = row["namespace"]
            echo(safe(".".join(labels)))
        echo(safe(f"  {row['key']}  {inline(row['value'], _VALUE_WIDTH)}"))
    if labels is None:
        echo("No facts.")


def _no_such_fact(context: Context, place: Namespace, labels: Labels, key: str) -> UsageError:
    name = ".".join(labels)
    listing = context.command("facts", "list", *([name] if place.facts else []))
    fix = suggestion(key, place.facts).strip() or f"List them with: {listing}"
    return UsageError(f"There is no fact {key!r} in {name}.", where=name, fix=fix)
