"""`saver.threads`: finding, recovering and checking the threads of a store."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from .._core.process import in_worker
from .handle import Settings

if TYPE_CHECKING:
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.runnables import RunnableConfig

    from .replay.results import Finding, ReplayResult


class Threads:
    """What an operator does with many threads. Get it as `saver.threads`.

    Each `a...` method is the async form of the one without that letter.
    """

    def __init__(self, saver: Mapping[str, Any]) -> None:
        # The saver's attributes and not the saver, which would be a cycle and keep its connections open.
        self._saver = saver
        self._settings: Settings = saver["_settings"]
        self._store = self._settings.store

    # Finding.

    # Recovering and cancelling.

    # Usage.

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
        I/O still runs, and so does that of a tool which started a subagent.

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
        from .replay.api import Replay

        return Replay(self._saver, graph, thread_id, config, context, ignore).run()

    async def areplay(
        self,
        graph: Any,
        thread_id: object,
        *,
        config: RunnableConfig | None = None,
        context: Any = None,
        ignore: Iterable[str] = (),
    ) -> ReplayResult:
        from .replay.api import Replay

        return await Replay(self._saver, graph, thread_id, config, context, ignore).run_async()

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

    def check(self, graph: Any) -> list[Finding]:
        """Find the unfinished threads that this graph and this saver could not resume. No node runs.

        Example:
            ```python
            for finding in saver.threads.check(graph):
                print(finding.thread_id, finding.cause, finding.fix)
            ```

        Args:
            graph: The compiled graph that is to be deployed.

        Returns:
            One finding for each such thread, with `thread_id`, `kind`, `cause` and `fix`.

        Raises:
            UsageError: `graph` is no compiled graph.
        """
        from .replay.check import findings

        return list(findings(self._saver, graph, self._store.thread_ids()))

    async def acheck(self, graph: Any) -> list[Finding]:
        return await in_worker(lambda: self.check(graph))
