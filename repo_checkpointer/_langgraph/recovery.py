"""`recover`: resuming each run that may be resumed with the user's graph, under that thread's lease."""

from __future__ import annotations

import asyncio
import inspect
import logging
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig

from .._core.errors import LeaseError, RepoCheckpointerError, UsageError
from .._core.json import Record
from .._core.process import in_worker
from .._core.text import check_number, choices, cutoff, listed
from .._operations.listing import DAMAGED, FINISHED, Listing, Row, ThreadFilter, ThreadInfo
from .._operations.recovery import RESUMABLE, Recovery, Request, at_breakpoint, note_recovery
from .._store.lease import LeaseState, Takeover
from .._threads.channels import START
from .._threads.history import Checkpoint, History
from .._threads.metadata import Where
from .._threads.routing import UNKNOWN_NODE
from .._threads.status import STATUSES, open_subgraphs, status_of
from .._threads.stops import breakpoint_for, recorded_breakpoint
from .._threads.thread import open_thread
from .run_config import graph_breakpoints, missing_keys, restored_config
from .task import node_names

_logger = logging.getLogger("repo_checkpointer")


@dataclass(frozen=True)
class RecoverOptions:
    """The arguments of `Threads.recover`."""

    config: Any = None
    context: Any = None
    where: Mapping[str, object] | None = None
    older_than: timedelta | None = None
    status: str | Iterable[str] = ()
    threads: Iterable[object] | None = None
    max_attempts: int = 3
    concurrency: int = 4
    dry_run: bool = False


class _NotResumed(Exception):
    """Ends the work on a thread that is left as it is: for a reason, or else because this is a dry run."""

    def __init__(self, row: Row, reason: str | None) -> None:
        self.result = Recovery(row.info.thread_id, "skipped" if reason else "would_resume", row.info.status, reason)


class Recoverer:
    """One call of `recover`. Making one checks its arguments."""

    def __init__(self, listing: Listing, graph: Any, options: RecoverOptions) -> None:
        self._listing = listing
        self._store = listing.call_store.store
        self._graph = graph
        self._options = options
        check_number("max_attempts=", options.max_attempts, least=1)
        check_number("concurrency=", options.concurrency, least=1)
        location, saver = self._store.storage.location, getattr(graph, "checkpointer", None)
        if not hasattr(saver, "_store") or graph.checkpointer._store.storage.location != location:
            cause = f"The graph saves to {saver!r}, not to {location}."
            raise UsageError(cause, where="graph", fix="Pass a graph that was compiled with this store's saver.")
        asked = choices(options.status, RESUMABLE, "status")
        statuses = asked or [status for status in STATUSES if status not in FINISHED]
        self._wanted = ThreadFilter(statuses, where=Where(options.where), saved_before=cutoff(options.older_than))
        self._request = Request(asked, options.threads is not None, options.max_attempts)
        self._listed: dict[str, ThreadInfo] = {}

    def run(self) -> list[Recovery]:
        thread_ids, context = self._candidates(), copy_context()
        with ThreadPoolExecutor(self._options.concurrency, "repo-checkpointer-recover") as pool:
            return list(pool.map(lambda thread_id: context.copy().run(self._recover, thread_id), thread_ids))

    async def run_async(self) -> list[Recovery]:
        room = asyncio.Semaphore(self._options.concurrency)

        async def recover(thread_id: str) -> Recovery:
            async with room:
                return await self._recover_async(thread_id)

        thread_ids = await in_worker(self._candidates)
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(recover(thread_id)) for thread_id in thread_ids]
        return [task.result() for task in tasks]

    def _candidates(self) -> list[str]:
        """The threads to report on, oldest first. Most threads that ask a person are no news."""
        named = self._options.threads
        if named is not None:
            return list(dict.fromkeys(map(str, listed(named))))
        found = reversed(self._listing.find(self._wanted))
        self._listed = {info.thread_id: info for info in found if info.status != "interrupted" or info.holder == "died"}
        return list(self._listed)

    # One thread. It is judged first without its lease, and then under it.

    def _recover(self, thread_id: str) -> Recovery:
        try:
            self._judge(thread_id, None)
            with Takeover(self._store, thread_id) as lease:
                row = self._judge(thread_id, lease.earlier)
                config, context = (_for_thread(given, row) for given in (self._options.config, self._options.context))
                arguments = self._begin(row, config) | {"context": context}
                # Its nodes may have no sync form.
                if row.lease.run and row.lease.run.get("async"):
                    asyncio.run(self._graph.ainvoke(None, **arguments))
                else:
                    self._graph.invoke(None, **arguments)
        except Exception as error:
            return self._report(thread_id, error)
        return self._report(thread_id, None)

    async def _recover_async(self, thread_id: str) -> Recovery:
        try:
            await in_worker(partial(self._judge, thread_id, None))
            async with Takeover(self._store, thread_id) as lease:
                row = await in_worker(partial(self._judge, thread_id, lease.earlier))
                config = await _awaited(_for_thread(self._options.config, row))
                context = await _awaited(_for_thread(self._options.context, row))
                arguments = await in_worker(partial(self._begin, row, config))
                await self._graph.ainvoke(None, context=context, **arguments)
        except Exception as error:
            return await in_worker(partial(self._report, thread_id, error))
        return await in_worker(partial(self._report, thread_id, None))

    def _judge(self, thread_id: str, earlier: LeaseState | None) -> Row:
        """Raise unless a thread is to be resumed."""
        row = self._listing.one(thread_id, earlier)
        thread = open_thread(self._store, thread_id)
        obstacle = self._unwanted(row) or thread.read(partial(self._misfit, row)) or thread.read(self._request.cap)
        # What a function would give is known only once it is called, which a dry run does not do.
        if not callable(self._options.config):
            obstacle = obstacle or self._lack(row, self._options.config)
        if obstacle or self._options.dry_run:
            raise _NotResumed(row, obstacle)
        return row

    def _unwanted(self, row: Row) -> str | None:
        info = row.info
        if not (info.checkpoint or info.size or info.holder):
            return "There is no such thread."
        obstacle = self._request.obstacle(row)
        if obstacle:
            return obstacle
        # Else each worker that asks for the failed threads would retry one in turn.
        if info.holder != "died" and self._listed.get(info.thread_id, info).updated_at != info.updated_at:
            return "It has gone on since it was listed."
        is_wanted = self._wanted.passes(info) and self._listing.matches(row, self._wanted.where)
        return None if is_wanted else "It does not pass the filters."

    def _lack(self, row: Row, given: Mapping[str, Any] | None) -> str | None:
        """Without a value that it had, a node may take another branch."""
        keys = missing_keys(row.lease.run or {}, self._graph.config or {}, given or {})
        return (
            f"Its run had {keys[0]!r} in its configurable, which is not kept. Give it with config=." if keys else None
        )

    def _misfit(self, row: Row, history: History) -> str | None:
        """Why this graph must not go on with a thread. With a node gone, LangGraph would silently end the run."""
        passed, head = (row.lease.run or {}).get("passed", ()), history.latest()
        stop = recorded_breakpoint(history, head, passed) if head else None
        for graph, checkpoint in self._standing_graphs(history):
            for node in status_of(history, checkpoint).next:
                if node not in (*graph.nodes, START, UNKNOWN_NODE):
                    return f"Its next node, {node!r}, is not in this graph."
            # The breakpoint may be newer than the run, or the run may be older than the recording of breakpoints.
            if checkpoint.id not in passed:
                stop = stop or breakpoint_for(history, checkpoint, graph_breakpoints(graph))
        return at_breakpoint(stop) if stop else None

    def _standing_graphs(self, history: History) -> Iterator[tuple[Any, Checkpoint]]:
        """The graph and those of its open subgraphs that it can name, each with the checkpoint where it stands."""
        head = history.latest()
        if head:
            yield self._graph, head
            subgraphs = dict(self._graph.get_subgraphs(recurse=True))
            for inner in open_subgraphs(history, head):
                if node_names(inner.ns) in subgraphs:
                    yield subgraphs[node_names(inner.ns)], inner

    def _begin(self, row: Row, given: RunnableConfig | None) -> Record:
        """Record the attempt. Returns the arguments with which the run was started, as far as they are known."""
        run = row.lease.run or {}
        lack = self._lack(row, given)
        if lack:
            raise _NotResumed(row, lack)
        handle = self._graph.checkpointer._handle({"configurable": {"thread_id": row.info.thread_id}})
        config = restored_config(handle, run, self._graph.config or {}, given or {})
        stops = graph_breakpoints(self._graph)
        note_recovery(open_thread(self._store, row.info.thread_id), row)
        return {
            "config": config,
            "durability": run.get("durability"),
            "interrupt_before": _joined(stops.before, run.get("before", ())),
            "interrupt_after": _joined(stops.after, run.get("after", ())),
        }

    def _report(self, thread_id: str, error: Exception | None) -> Recovery:
        if isinstance(error, _NotResumed):
            return error.result
        try:
            status = self._listing.one(thread_id).info.status
        except RepoCheckpointerError as damage:
            return Recovery(thread_id, "failed", DAMAGED, str(damage), error or damage)
        if error is None:
            return Recovery(thread_id, "resumed", status)
        if isinstance(error, LeaseError) and error.where == f"thread {thread_id!r}":
            return Recovery(thread_id, "skipped", status, "Another worker has its lease.")
        reason = self._store.scanner.hide(f"{type(error).__name__}: {error}")
        # A server that recovers as it starts may never look at the result.
        _logger.warning("Recovering the thread %r failed. %s", thread_id, reason)
        return Recovery(thread_id, "failed", status, reason, error)


def _joined(nodes: Iterable[str], more: Iterable[str]) -> list[str] | str:
    """Breakpoints as `invoke` takes them."""
    joined = sorted({*nodes, *more})
    return "*" if "*" in joined else joined


def _for_thread(given: Any, row: Row) -> Any:
    return given(row.info) if callable(given) else given


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
