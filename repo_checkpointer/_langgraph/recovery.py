"""`recover`: resuming each run that may be resumed with the user's graph, under that thread's lease."""

from __future__ import annotations

import asyncio
import inspect
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs

from .._core.errors import LeaseError, RepoCheckpointerError
from .._core.json import dumps
from .._core.process import in_worker
from .._core.secrets import HIDDEN
from .._operations.listing import DAMAGED, Listing, Row, ThreadFilter, ThreadInfo
from .._operations.recovery import Recovery, Request, note_recovery
from .._store.lease import Lease
from .._threads.channels import START
from .._threads.history import Checkpoint, History
from .._threads.routing import UNKNOWN_NODE
from .._threads.status import open_subgraphs, status_of
from .._threads.thread import open_thread
from .task import node_names

_logger = logging.getLogger("repo_checkpointer")


class _Skipped(Exception):
    """A thread is left as it is. The message says why. In a dry run, one with none would be resumed."""


@dataclass
class Recoverer:
    """One call of `recover`. `config` and `context` are values, or functions that give them for a thread."""

    listing: Listing
    graph: Any
    wanted: ThreadFilter
    thread_ids: list[str] | None
    request: Request
    config: Any
    context: Any
    concurrency: int
    dry_run: bool

    def __post_init__(self) -> None:
        self._store = self.listing.call_store.store
        self._listed: dict[str, ThreadInfo] = {}

    def run(self) -> list[Recovery]:
        threads = self.candidates()
        with ThreadPoolExecutor(self.concurrency, "repo-checkpointer-recover") as pool:
            context = copy_context()
            return list(pool.map(lambda thread_id: context.copy().run(self._recover, thread_id), threads))

    async def run_async(self) -> list[Recovery]:
        room = asyncio.Semaphore(self.concurrency)

        async def recover(thread_id: str) -> Recovery:
            async with room:
                return await self._recover_async(thread_id)

        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(recover(thread_id)) for thread_id in await in_worker(self.candidates)]
        return [task.result() for task in tasks]

    def candidates(self) -> list[str]:
        """The threads to report on, oldest first. Most threads that ask a person are no news."""
        if self.thread_ids is not None:
            return self.thread_ids
        found = reversed(self.listing.find(self.wanted))
        self._listed = {info.thread_id: info for info in found if info.status != "interrupted" or info.holder == "died"}
        return list(self._listed)

    def _recover(self, thread_id: str) -> Recovery:
        try:
            self._judge(thread_id, None)
            with Lease(self._store, thread_id, 0) as lease:
                row = self._judge(thread_id, lease)
                options = {name: _for_thread(given, row.info) for name, given in self._options().items()}
                config = self._begin(row, options.pop("config"))
                self.graph.invoke(None, config, **options)
        except Exception as error:
            return self._report(thread_id, error)
        return self._report(thread_id, None)

    async def _recover_async(self, thread_id: str) -> Recovery:
        try:
            await in_worker(partial(self._judge, thread_id, None))
            async with Lease(self._store, thread_id, 0) as lease:
                row = await in_worker(partial(self._judge, thread_id, lease))
                options = {
                    name: await _awaited(_for_thread(given, row.info)) for name, given in self._options().items()
                }
                config = await in_worker(partial(self._begin, row, options.pop("config")))
                await self.graph.ainvoke(None, config, **options)
        except Exception as error:
            return await in_worker(partial(self._report, thread_id, error))
        return await in_worker(partial(self._report, thread_id, None))

    def _options(self) -> dict[str, Any]:
        return {"config": self.config, "context": self.context}

    def _judge(self, thread_id: str, lease: Lease | None) -> Row:
        """Raise `_Skipped` unless a thread is to be resumed. It is asked first without the lease, then under it."""
        row = self.listing.one(thread_id, lease._earlier if lease else None)
        thread = open_thread(self._store, thread_id)
        obstacle = self._unwanted(row) or thread.read(
            lambda history: self._misfit(history) or self.request.cap(history)
        )
        if obstacle:
            raise _Skipped(obstacle)
        if self.dry_run:
            raise _Skipped
        return row

    def _unwanted(self, row: Row) -> str | None:
        info = row.info
        if info.checkpoint is None and info.updated_at is None:
            return "There is no such thread."
        obstacle = self.request.obstacle(row)
        if obstacle:
            return obstacle
        # Else each worker that asks for the failed threads would retry one in turn.
        if info.holder != "died" and self._listed.get(info.thread_id, info).updated_at != info.updated_at:
            return "It has gone on since it was listed."
        is_wanted = self.wanted.passes(info) and self.listing.matches(row, self.wanted.where)
        return None if is_wanted else "It does not pass the filters."

    def _misfit(self, history: History) -> str | None:
        """Why this graph must not go on with a thread. With a node gone, LangGraph would silently end the run."""
        for graph, checkpoint in self._standing_graphs(history):
            upcoming = status_of(history, checkpoint).next
            gone = [node for node in upcoming if node not in (*graph.nodes, START, UNKNOWN_NODE)]
            if gone:
                return f"Its next node, {gone[0]!r}, is not in this graph."
            parent = history.find(checkpoint.ns, checkpoint.parent or "")
            before = [*parent.record.get("next", ()), *parent.record.get("sends", ())] if parent else []
            for stops, nodes in ((graph.interrupt_before_nodes, upcoming), (graph.interrupt_after_nodes, before)):
                for node in nodes:
                    if node != START and (stops == "*" or node in stops):
                        return f"It stands at the graph's breakpoint on {node!r}."
        return None

    def _standing_graphs(self, history: History) -> Iterator[tuple[Any, Checkpoint]]:
        """The graph and those of its open subgraphs that it can name, each with the checkpoint where it stands."""
        head = history.latest()
        if head:
            yield self.graph, head
            subgraphs = dict(self.graph.get_subgraphs(recurse=True))
            for inner in open_subgraphs(history, head):
                if node_names(inner.ns) in subgraphs:
                    yield subgraphs[node_names(inner.ns)], inner

    def _begin(self, row: Row, given: RunnableConfig | None) -> RunnableConfig:
        """Record the attempt. Returns the run's config, which has the thread's metadata but for its secrets."""
        info = row.info
        # What the graph says of itself, such as its version, is today's to say.
        renewed = {"trace_id", *((self.graph.config or {}).get("metadata") or ())}
        metadata = {
            key: value
            for key, value in info.metadata.items()
            if key not in renewed and HIDDEN.encode() not in dumps(value)
        }
        config = merge_configs({"metadata": metadata}, given, {"configurable": {"thread_id": info.thread_id}})
        note_recovery(open_thread(self._store, info.thread_id), row)
        return config

    def _report(self, thread_id: str, error: Exception | None) -> Recovery:
        try:
            status = self.listing.one(thread_id).info.status
        except RepoCheckpointerError as damage:
            return Recovery(thread_id, "failed", DAMAGED, str(damage), error or damage)
        if error is None:
            return Recovery(thread_id, "resumed", status)
        if isinstance(error, _Skipped):
            return Recovery(thread_id, "skipped" if error.args else "would_resume", status, str(error) or None)
        if isinstance(error, LeaseError) and error.where == f"thread {thread_id!r}":
            return Recovery(thread_id, "skipped", status, "Another worker has its lease.")
        reason = self._store.scanner.hide(f"{type(error).__name__}: {error}")
        # A server that recovers as it starts may never look at the result.
        _logger.warning("Recovering the thread %r failed. %s", thread_id, reason)
        return Recovery(thread_id, "failed", status, reason, error)


def _for_thread(given: Callable[[ThreadInfo], Any] | Any, info: ThreadInfo) -> Any:
    return given(info) if callable(given) else given


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
