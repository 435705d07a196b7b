"""`import`, `export` and `move`: copying to and from other savers and stores."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import click

from .._backends import open_storage
from .._core.errors import UsageError
from .._core.json import Record
from .._core.text import count
from .._maintenance.session_state import has_session
from .._store.layout import FACTS, thread_folder
from .._store.store import Store
from .._transfer.stores import copy_store
from .context import Context, pass_context
from .output import echo, echo_json, json_option, progress

if TYPE_CHECKING:
    from .._transfer.facts import FactsCopied
    from .._transfer.official import Database
    from .._transfer.threads import CopyResult

_thread_option = click.option(
    "--thread", "thread_ids", metavar="ID", multiple=True, help="Only this thread. Can be given more than once."
)


def _copy_and_report(
    thread_ids: Sequence[str],
    copy: Callable[[str], CopyResult],
    verb: str,
    *,
    as_json: bool,
    listed_first: Sequence[Record] = (),
) -> None:
    """Copy each thread and say how it went. Exits with 1 if one could not be copied."""
    results = [copy(thread_id) for thread_id in progress(thread_ids, f"{verb}ing")]
    if as_json:
        echo_json([*listed_first, *map(_as_json, results)])
    else:
        _print_results(results, verb)
    if any(result.error for result in results):
        raise click.exceptions.Exit(1)


def _import_sessions(database: Database, store: Store, named: Sequence[str], *, as_json: bool) -> list[Record]:
    """Copy a source's sessions, or the named ones, and say how it went. Returns their entries for the JSON."""
    from .._transfer.sessions import import_session, sessions_in

    found = [source for source in sessions_in(database.connection) if not named or source.new_id in named]
    lacking = set(named).difference(source.new_id for source in found)
    if lacking and not database.has_threads:
        where = f"session {min(lacking)!r}"
        raise UsageError(f"The source has no {where}, so nothing was copied.", where=where, fix="Check the id.")
    copies = [import_session(database.connection, store, one) for one in progress(found, "Importing")]
    results = [result for result, _ in copies]
    if not as_json:
        _print_results(results, "Import", "session", count(sum(items for _, items in copies), "item"))
    return [_as_json(result) | {"items": items} for result, items in copies]


def _report_facts(result: FactsCopied, verb: str, *, as_json: bool) -> None:
    """The JSON is a list of threads, so with it this goes to standard error."""
    for error in result.errors:
        echo(error, err=True)
    totals = f"{verb}ed {count(result.copied, 'fact')}."
    if result.skipped:
        totals += f" {result.skipped:,} already there, or changed there since."
    echo(totals, err=as_json)


def _as_json(result: CopyResult) -> dict[str, object]:
    return {
        "thread_id": result.thread_id,
        "checkpoints": result.checkpoints,
        "changed": result.is_changed,
        "notes": result.notes,
        "error": str(result.error) if result.error else None,
    }


def _print_results(results: Sequence[CopyResult], verb: str, noun: str = "thread", added: str = "") -> None:
    """Each thread's notes and error, and then the totals. `added` stands in the place of the count of checkpoints."""
    for result in results:
        for note in result.notes:
            echo(f"{noun.capitalize()} {result.thread_id!r}: {note}", err=True)
        if result.error:
            echo(str(result.error), err=True)
    copied = [result for result in results if result.is_changed and not result.error]
    failed = sum(1 for result in results if result.error)
    unchanged = len(results) - len(copied) - failed
    added = added or count(sum(result.checkpoints for result in copied), "checkpoint")
    totals = f"{verb}ed {count(len(copied), noun)} ({added})."
    if unchanged:
        totals += f" {unchanged:,} already there."
    if failed:
        totals += f" {failed:,} failed."
    echo(totals)


@click.command("import")
@click.argument("source")
@_thread_option
@click.option("--private", metavar="CHANNEL", multiple=True, help="Keep this channel out of git. Can be repeated.")
@click.option(
    "--state-version",
    type=click.IntRange(1),
    default=1,
    metavar="N",
    help="The version that the imported state has, if your program has migrations. By default, 1.",
)
@json_option
@pass_context
def import_command(
    context: Context,
    source: str,
    thread_ids: tuple[str, ...],
    private: tuple[str, ...],
    state_version: int,
    as_json: bool,
) -> None:
    """Copy threads, facts and sessions in from an official saver, store or SQLiteSession.

    SOURCE is a SQLite file, or a database as postgresql://... It is only read, and your classes are not needed. With
    --thread, no facts are copied. Run it again after a kill, or to pick up what the source has added.
    """
    # These load LangGraph, which the other commands do without.
    from .._transfer.adapters import RepoSaverAdapter, adapter_for
    from .._transfer.facts import FactsCopied, import_facts
    from .._transfer.official import official_saver, open_database, standin_saver
    from .._transfer.threads import copy_one, threads_to_copy

    store = context.open()
    with (
        open_database(source, is_source=True, store=store) as database,
        standin_saver(store, private=private, state_version=state_version) as ours,
    ):
        facts = FactsCopied()
        has_facts = database.has_facts and not thread_ids
        if has_facts:
            facts = import_facts(database, store)
            _report_facts(facts, "Import", as_json=as_json)
        sessions = _import_sessions(database, store, thread_ids, as_json=as_json) if database.has_sessions else []
        if database.has_threads or not (has_facts or database.has_sessions):
            source_adapter = adapter_for(official_saver(database), is_source=True)
            target_adapter = RepoSaverAdapter(ours)
            copied = {session["thread_id"] for session in sessions}
            left = [name for name in thread_ids if name not in copied or source_adapter.keys(name)]
            names = threads_to_copy(source_adapter, target_adapter, left if thread_ids else None)
            copy = partial(copy_one, source_adapter, target_adapter)
            _copy_and_report(names, copy, "Import", as_json=as_json, listed_first=sessions)
        elif as_json:
            echo_json(sessions)
    if facts.errors or any(session["error"] for session in sessions):
        raise click.exceptions.Exit(1)


@click.command("export")
@click.argument("target")
@_thread_option
@json_option
@pass_context
def export_command(context: Context, target: str, thread_ids: tuple[str, ...], as_json: bool) -> None:
    """Copy threads and facts out to an official saver and store.

    TARGET is a SQLite file, or a database as postgresql://... Secrets and private channels are written there in
    clear, and the ledger stays here. With --thread, no facts are copied. To stay with RepoSaver on a database, use
    `move`.
    """
    from .._transfer.adapters import adapter_for
    from .._transfer.facts import FactsCopied, export_facts
    from .._transfer.official import export_thread, official_saver, open_database

    store = context.store
    names = [*dict.fromkeys(context.thread(name).id for name in thread_ids)] or [*store.thread_ids(with_sessions=True)]
    sessions = [name for name in names if has_session(store, thread_folder(name))]
    if sessions:
        cause = f"An official saver cannot hold a session, so it gets none of {count(len(sessions), 'session')}."
        fix = f"Copy the whole store with: {context.command('move', 'TARGET')}"
        if any(map(store.is_session, names if thread_ids else ())):
            raise UsageError(cause, where="--thread", fix=fix)
        echo(f"{cause} {fix}", err=True)
        names = [name for name in names if not store.is_session(name)]
    facts = FactsCopied()
    with open_database(target, is_source=False) as database:
        theirs = official_saver(database)
        if not thread_ids and context.store.storage.children(FACTS):
            facts = export_facts(context.store, database)
            _report_facts(facts, "Export", as_json=as_json)
        export = partial(export_thread, context.store, adapter_for(theirs, is_source=False))
        _copy_and_report(names, export, "Export", as_json=as_json)
    if facts.errors:
        raise click.exceptions.Exit(1)


@click.command("move")
@click.argument("target")
@json_option
@pass_context
def move_command(context: Context, target: str, as_json: bool) -> None:
    """Copy the whole store to a folder, SQLite or PostgreSQL.

    TARGET is a folder, sqlite:///FILE or postgresql://... The ledger, secrets and documents go too, and the copy is
    checked. Stop the workers first. The old store is left for you to remove. Run it again after a kill.
    """
    old = context.store.storage
    new = open_storage(target)
    written = copy_store(old, new, progress=partial(progress, label="Copying"))
    if as_json:
        echo_json({"source": old.location, "target": new.location, "written": written})
        return
    echo(f"Copied and checked {count(written, 'file')}." if written else "The target already holds this store.")
    echo(f"Point every worker at {new.location}")
    echo(f"Then remove {old.location}: a worker that still used it would not see the new store's calls.")
