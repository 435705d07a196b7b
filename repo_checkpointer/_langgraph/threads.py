"""`saver.threads`: finding, recovering and checking the threads of a store."""

from __future__ import annotations

import builtins
import logging
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from .._core.process import in_worker, interruptible, user_name
from .._core.text import check_number, choices, count, cutoff
from .._ledger.call_store import CallStore
from .._maintenance.usage import Usage, read_usage
from .._operations.listing import DAMAGED, Listing, ThreadFilter, ThreadInfo
from .._operations.recovery import Recovery, cancel_run
from .._operations.stats import HANGS_AFTER, Stats, stats_of
from .._store.lease import HOLDERS
from .._store.store import Store
from .._threads.metadata import Where
from .._threads.rewrite import exists
from .._threads.status import STATUSES
from .._threads.thread import open_thread
from .handle import Saver, serialization_of
from .recovery import Recoverer, RecoverOptions

if TYPE_CHECKING:
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.runnables import RunnableConfig

    from .replay.results import CheckFinding, ReplayResult

_logger = logging.getLogger("repo_checkpointer")


class Threads:
    """What an operator does with many threads. Get it as `saver.threads`.

    Each `a...` method is the async form of the one without that letter.
    """

    def __init__(self, saver: Saver) -> None:
        self._saver = saver
        self._store = saver._store

    # Finding.

    @interruptible
    def list(
        self,
        *,
        status: str | Iterable[str] = (),
        where: Mapping[str, object] | None = None,
        older_than: timedelta | None = None,
        holder: str | Iterable[str] = (),
        limit: int | None = None,
    ) -> builtins.list[ThreadInfo]:
        """The threads that pass every filter given, newest first.

            for thread in saver.threads.list(status="interrupted", where={"user_id": "ann"}):
                print(thread.thread_id, thread.waiting_since)

        No filter can judge a damaged thread. It is listed if there is none or `status` asks for it, and else logged.

        Args:
            status: One status, or several.
            where: Values that a thread's metadata must have. They are compared as text.
            older_than: Only threads that were last saved longer ago than this.
            holder: What became of the last lease's holder: `alive`, `died`, `cut_off` or `released`.
            limit: At most this many.

        Raises:
            UsageError: An argument cannot work.
        """
        if limit is not None:
            check_number("limit=", limit, least=0)
        statuses = choices(status, (*STATUSES, DAMAGED), "status")
        wanted = ThreadFilter(
            statuses, choices(holder, HOLDERS, "holder"), Where(where), cutoff(older_than), None, limit
        )
        found = self._listing().find(wanted)
        is_filtered = statuses or wanted.holders or where or older_than is not None
        faults = [info.fault for info in found if info.status == DAMAGED]
        if faults and is_filtered and DAMAGED not in statuses:
            _logger.warning("The list leaves out %s. The first: %s", count(len(faults), "damaged thread"), faults[0])
            return found[len(faults) :]
        return found[:limit]

    @interruptible
    def get(self, thread_id: object) -> ThreadInfo | None:
        """One thread's record, or `None` if there is no such thread. One that cannot be read is an error."""
        thread = open_thread(self._store, str(thread_id))
        info = self._listing().one(thread.id).info if exists(thread) else None
        return info if info and (info.checkpoint or info.updated_at) else None

    @interruptible
    def stats(
        self,
        *,
        where: Mapping[str, object] | None = None,
        hangs_after: timedelta = HANGS_AFTER,
        waits_at_most: timedelta | None = None,
    ) -> Stats:
        """Sum up the store. Its `problems` are empty if nothing needs a person.

        Args:
            where: Only the threads with this metadata.
            hangs_after: How long a run may be silent before it counts as hanging.
            waits_at_most: How long a question may wait before it is a problem. By default, for ever.
        """
        cutoff(hangs_after, "hangs_after=")
        cutoff(waits_at_most, "waits_at_most=")
        return stats_of(self._listing(), Where(where), hangs_after, waits_at_most)

    async def alist(self, **filters: Any) -> builtins.list[ThreadInfo]:
        return await in_worker(lambda: self.list(**filters))

    async def aget(self, thread_id: object) -> ThreadInfo | None:
        return await in_worker(lambda: self.get(thread_id))

    async def astats(self, **options: Any) -> Stats:
        return await in_worker(lambda: self.stats(**options))

    def _listing(self) -> Listing:
        return Listing(self._store.shared(_calls_for_listing), serialization_of(self._saver.serde).serde)

    # Recovering and cancelling.

    def recover(
        self,
        graph: Any,
        *,
        config: Callable[[ThreadInfo], Any] | Mapping[str, Any] | None = None,
        context: Any = None,
        where: Mapping[str, object] | None = None,
        older_than: timedelta | None = None,
        status: str | Iterable[str] = (),
        threads: Iterable[object] | None = None,
        max_attempts: int = RecoverOptions.max_attempts,
        concurrency: int = RecoverOptions.concurrency,
        dry_run: bool = False,
    ) -> builtins.list[Recovery]:
        """Resume each run whose lease's holder died, and wait for them. Any number of workers may do so at once.

            for result in saver.threads.recover(graph, context=lambda thread: load_user(thread.metadata["user_id"])):
                print(result.thread_id, result.outcome, result.reason)

        A run that is alive, asks a person, has a call in doubt or stands at a breakpoint is never resumed.

        Args:
            graph: The compiled graph, whose checkpointer is a saver of this store.
            config: A function from a thread's record to its run's config, such as its callbacks. Or one config for all.
            context: The same for the run's `context`. In `arecover`, either function may be async.
            where: Only threads with this metadata, as in a store that several graphs share.
            older_than: Only threads that were last saved longer ago than this.
            status: Resume the threads that are `pending` or `failed`, or both, though no death is on record.
            threads: Resume these, though no death is on record.
            max_attempts: How often a run is resumed at one step. It holds across restarts.
            concurrency: How many run at once.
            dry_run: Only say which would be resumed.

        Returns:
            What became of each unfinished thread, but for those that simply wait for an answer.

        Raises:
            UsageError: An argument cannot work. A run's own error is in its result, and is logged.
        """
        options = RecoverOptions(
            config=config,
            context=context,
            where=where,
            older_than=older_than,
            status=status,
            threads=threads,
            max_attempts=max_attempts,
            concurrency=concurrency,
            dry_run=dry_run,
        )
        return Recoverer(self._listing(), graph, options).run()

    async def arecover(self, graph: Any, **options: Any) -> builtins.list[Recovery]:
        recoverer = await in_worker(lambda: Recoverer(self._listing(), graph, RecoverOptions(**options)))
        return await recoverer.run_async()

    @interruptible
    def cancel(self, thread_id: object, *, by: str | None = None, reason: str | None = None) -> bool:
        """End a thread's run for good, in whichever process it is. New input starts another.

        The run gets a `ConflictError` at its next save or guarded call, and so does each attempt to resume it.

        Args:
            thread_id: The thread.
            by: Who cancels it, for the log. By default, the user of this process.
            reason: Why, for the log.

        Returns:
            Whether the thread had a run that was unfinished or leased.

        Raises:
            UsageError: The thread has no checkpoint.
        """
        return cancel_run(open_thread(self._store, str(thread_id)), user_name() if by is None else by, reason)

    async def acancel(self, thread_id: object, *, by: str | None = None, reason: str | None = None) -> bool:
        return await in_worker(lambda: self.cancel(thread_id, by=by, reason=reason))

    # Usage.

    def usage(self, thread_id: object, *, prices: Mapping[str, Mapping[str, float]] | None = None) -> Usage:
        """A thread's model `calls`, `tokens` and `cost`, also `by_model`. A thread that does not exist has none.

        Calls that no `saver.budget()` saw are counted by their replies in the thread's log, and `source` says so.

        Example:
            ```python
            usage = saver.threads.usage("order-17")
            print(usage.tokens, usage.cost, usage.by_model["gpt-4o"].calls)
            ```

        Args:
            thread_id: The thread.
            prices: As for `saver.budget`, for the calls that were recorded without a cost.

        Raises:
            CorruptionError, ConflictError: The thread is damaged, or in a git conflict.
            UsageError: A price cannot be used.
        """
        return read_usage(self._store, str(thread_id), prices)

    async def ausage(self, thread_id: object, *, prices: Mapping[str, Mapping[str, float]] | None = None) -> Usage:
        return await in_worker(lambda: self.usage(thread_id, prices=prices))

    # Replay.

    def replay(
        self,
        graph: Any,
        thread_id: object,
        *,
        config: RunnableConfig | None = None,
        context: Any = None,
        ignore: Iterable[str] = (),
    ) -> ReplayResult:
        """Run today's graph through a recorded thread, and say where it first does something else.

        Models, tools and guarded calls are answered from the record, or else blocked. No store changes. A node's own
        I/O still runs. A tool's subagents are replayed without the tool.

        Example:
            ```python
            result = saver.threads.replay(graph, "order-17")
            assert not result.differences, str(result)
            ```

        Args:
            graph: A compiled graph, with any checkpointer or none. Outside an event loop it may be async.
            thread_id: A thread of this saver.
            config: What the record lacks of the runs' configs, such as a credential or a client.
            context: The runs' context, which is never recorded.
            ignore: Paths that may differ, such as `values.elapsed` or `values.items[*].score`.

        Returns:
            The result. Each of its `differences` has `turn`, `step`, `node`, `path`, `recorded` and `happened`.

        Raises:
            UsageError: There is no such thread, or an argument cannot be used.
            MissingError: The thread was pruned, or needs a class or a private value that is not here.
        """
        from .replay.api import ReplayCall

        return ReplayCall(self._saver, graph, thread_id, config, context, ignore).run()

    async def areplay(
        self,
        graph: Any,
        thread_id: object,
        *,
        config: RunnableConfig | None = None,
        context: Any = None,
        ignore: Iterable[str] = (),
    ) -> ReplayResult:
        from .replay.api import ReplayCall

        return await ReplayCall(self._saver, graph, thread_id, config, context, ignore).run_async()

    def recorder(self) -> BaseCallbackHandler:
        """Make a callback that records each model request and reply in the thread's folder, for `replay`.

        A node that keeps only part of a reply needs it. With it, a changed prompt or tool schema is a difference too.
        A call that cannot be recorded is logged as a warning, and the run goes on.

        Example:
            ```python
            graph = builder.compile(checkpointer=saver).with_config(callbacks=[saver.threads.recorder()])
            ```
        """
        from .replay.recorder import Recorder

        return Recorder(self._saver)

    def check(self, graph: Any, *, where: Mapping[str, object] | None = None) -> builtins.list[CheckFinding]:
        """Find the unfinished threads that this graph and this saver could not resume. No node runs.

        Example:
            ```python
            for finding in saver.threads.check(graph):
                print(finding.thread_id, finding.cause, finding.fix)
            ```

        Args:
            graph: The compiled graph that is to be deployed.
            where: Only threads with this metadata, as in a store that several graphs share.

        Returns:
            One finding for each such thread, with `thread_id`, `kind`, `cause`, `fix` and `is_certain`.

        Raises:
            UsageError: `graph` is no compiled graph, or `where` cannot work.
        """
        from .replay.check import findings

        return list(findings(self._saver, graph, threads_where(self._saver, where)))

    async def acheck(self, graph: Any, *, where: Mapping[str, object] | None = None) -> builtins.list[CheckFinding]:
        return await in_worker(lambda: self.check(graph, where=where))


def threads_where(saver: Saver, where: Mapping[str, object] | None) -> list[str]:
    """The ids of the threads with this metadata, and of those that are too damaged to tell."""
    wanted = Where(where)
    if not wanted.wanted:
        return list(saver._store.thread_ids())
    found = Threads(saver)._listing().find(ThreadFilter(where=wanted))
    return sorted(info.thread_id for info in found if not info.is_session)


def _calls_for_listing(store: Store) -> CallStore:
    """Not the ledger's own: a listing would push the logs of running calls out of its memory."""
    return CallStore(store)
