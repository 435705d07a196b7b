"""`RepoSession`: the SDK's `Session` on a store, and the way in to durable runs and their approvals."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import agents

from .._codec import Serializer
from .._core.errors import DEFAULT_FOLDER, UsageError
from .._core.process import Closing, in_worker, interruptible
from .._ledger.ledger import encoding_of, open_store
from .._sessions.session import StoredSession
from .._store.lease import Lease
from . import _approvals, _hooks
from ._abandon import give_up
from ._approvals import Approval
from ._driver import Driver, Leg
from ._history import newest, saved
from ._stream import StreamedRun

if TYPE_CHECKING:
    from agents import Agent, RunResult, SessionSettings, ToolApprovalItem, TResponseInputItem

T = TypeVar("T")


class RepoSession(Closing):
    """A conversation of the OpenAI Agents SDK, kept in readable files or in a database.

    Pass it as `session=` to the SDK's `Runner`, or call its `run`, which is safe to kill. It lives in the folder of
    the thread with its id, beside the ledger of its guarded calls. Several processes may use one session.

    Args:
        session_id: Any text.
        location: A folder, `sqlite:///FILE` or `postgresql://...`. It is made on the first write.
        session_settings: As for the SDK's own sessions. Its `limit` is how many of the newest items a read gives.
        metadata: What to record of the session, such as `{"user_id": "ann"}`, for `erase` to find it by.
        timeout: Seconds that a run waits for another worker's run of this session, or `None` to wait for ever.
        types: Classes in tools' outputs to rebuild even if they have moved.
        serde: A serializer of your own, with `dumps_typed` and `loads_typed`, such as an encrypting one. It makes
            items, runs and their guarded calls opaque.
        secret_patterns: Regular expressions for secrets to keep out of git, beside the well-known token shapes.

    Raises:
        UsageError: An option cannot work, or the location is no store.
        VersionError: The SDK is older than 0.30.

    Example:
        session = RepoSession("order-17")
        result = await session.run(agent, "Refund order 17.")
        # After a kill, in any process:
        result = await session.run(agent)
    """

    session_settings: SessionSettings | None = None

    def __init__(
        self,
        session_id: str,
        location: str | os.PathLike[str] = DEFAULT_FOLDER,
        *,
        session_settings: SessionSettings | dict[str, Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
        timeout: float | None = 30.0,
        types: type | Iterable[type] = (),
        serde: Serializer | None = None,
        secret_patterns: Iterable[str | re.Pattern[str]] = (),
    ) -> None:
        _hooks.check_release()
        if not isinstance(session_id, str) or session_id.encode(errors="replace").decode() != session_id:
            cause = f"session_id is text of whole characters, not {session_id!a}."
            raise UsageError(cause, where="session_id", fix="Pass one such as 'order-17'.")
        if metadata is not None and not (isinstance(metadata, Mapping) and all(type(key) is str for key in metadata)):
            cause = f"metadata= is a dict whose keys are text, not {metadata!r}."
            raise UsageError(cause, where="metadata=", fix='Pass one such as {"user_id": "ann"}.')
        self.session_id = session_id
        self.session_settings = agents.memory.session_settings.coerce_session_settings(session_settings or {})
        self._encoding = encoding_of(types, (), secret_patterns, serde)
        self._store = open_store(location, self._encoding, self)
        self._lease = partial(Lease, self._store, session_id, timeout, is_for_runs=False)
        self._lease()  # It checks the timeout.
        own_metadata = None if metadata is None else dict(metadata)
        self._open = partial(StoredSession, session_id=session_id, codec=self._encoding.codec, metadata=own_metadata)

    def __repr__(self) -> str:
        return f"RepoSession({self.session_id!r}, {str(self._store)!r})"

    @interruptible
    def close(self) -> None:
        """Free connections, as `with` and a normal exit do. No item depends on it, and the session stays usable."""
        self._store.close()

    # The SDK's protocol.

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The conversation, oldest first, or its newest `limit` items.

        Raises:
            CorruptionError: A line is damaged or missing. None is ever skipped.
        """
        wanted = newest(limit, self.session_settings)
        return await in_worker(self._job(lambda stored: stored.items(wanted)))

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Add all of the items or none. Once begun, they are made durable even if the caller is cancelled.

        Raises:
            EncodingError: An item cannot be stored so that it comes back the same.
            ConflictError: A durable run has not ended.
        """
        if not isinstance(items, list | tuple):
            cause = f"items is a list, not a {type(items).__name__}."
            raise UsageError(cause, where="items", fix='Pass one such as [{"role": "user", "content": "Hello."}].')
        if items:
            await saved(self._job(lambda stored: stored.add(items)))

    async def pop_item(self) -> TResponseInputItem | None:
        """Take the newest item out of the conversation and return it, or `None` if there is none."""
        item: TResponseInputItem | None = await saved(self._job(StoredSession.pop))
        return item

    async def clear_session(self) -> None:
        """Remove the items from the store, with the decisions and any run that was cut off. The ledger stays."""
        await saved(self._job(StoredSession.clear))

    # Durable runs.

    async def run(
        self, agent: Agent[Any], input: str | list[TResponseInputItem] | None = None, **runner_options: Any
    ) -> RunResult:
        """`Runner.run` on this session, made safe to kill. One worker runs a session at a time.

        Each reply of a model is durable before its tools start, and each output of a tool once it has ended. A resume
        goes through the run again and takes those from the journal. Hooks, filters and the agents' guardrails repeat.
        A tool that was running at the kill is called again: guard it with `Ledger.once` if it has an effect.

        Args:
            agent: The agent that starts the run, also for a resume.
            input: What the user says. Without it, or with the same again, a run that has not ended goes on. If the
                latest run has ended, no input gives its result again.
            runner_options: Those of `Runner.run`. They are not stored, so give a resume the same. What tools changed
                in the data of `context` is put back.

        Returns:
            The SDK's result. If it has `interruptions`, the run waits for `approve` or `reject`.

        Raises:
            ConflictError: There is new input, and the latest run was cut off or waits.
            InDoubtError: Nobody knows whether a guarded call happened. Settle it, and resume.
            LeaseError: Another worker still ran the session after `timeout` seconds.
            MissingError: The run holds a secret or a class that this machine lacks.
            UsageError: There is no run to go on with, or an option cannot be made durable.
        """
        result: RunResult = await self._drive(agent, input, runner_options, agents.Runner.run)
        return result

    def run_streamed(
        self, agent: Agent[Any], input: str | list[TResponseInputItem] | None = None, **runner_options: Any
    ) -> StreamedRun:
        """As `run`, in the way of `Runner.run_streamed`. A resume streams the run's earlier items again, but no deltas.

        Example:
            result = session.run_streamed(agent, "Refund order 17.")
            async for event in result.stream_events():
                show(event)
            print(result.final_output)
        """
        return StreamedRun(partial(self._drive, agent, input, runner_options))

    async def abandon(self) -> None:
        """Give up a run that was cut off or waits, so that new input can follow.

        Each call that the model asked for gets an output in the conversation, which says what is known of it.
        """
        if await in_worker(self._job(lambda stored: stored.run_log.read(lambda journal: journal.start))):
            async with self._lease():
                await saved(self._job(give_up))

    # Approvals.

    async def approvals(self) -> list[Approval]:
        """The calls that wait for a decision, oldest first."""
        return await in_worker(self._job(_approvals.listed))

    async def approve(self, approval: Approval | ToolApprovalItem | str, *, by: str | None = None) -> None:
        """Let a call run when the session's run goes on. A call is decided once.

        Args:
            approval: One of `approvals()` or of a result's `interruptions`, or its `id` or `call_id`.
            by: Who decides. It is recorded with the time, and defaults to the user who runs this process.

        Raises:
            ConflictError: It has been decided already.
            UsageError: No such call waits.

        Example:
            for approval in await session.approvals():
                await session.approve(approval, by="ann")
            result = await session.run(agent)
        """
        await saved(self._job(partial(_approvals.decide, named=approval, approved=True, by=by, message=None)))

    async def reject(
        self, approval: Approval | ToolApprovalItem | str, *, by: str | None = None, message: str | None = None
    ) -> None:
        """As `approve`, but the call does not run. The model is told so, with any `message`."""
        await saved(self._job(partial(_approvals.decide, named=approval, approved=False, by=by, message=message)))

    def _job(self, work: Callable[[StoredSession], T]) -> Callable[[], T]:
        """Work for another thread, where the store is also opened."""
        return lambda: work(self._store.shared(self._open))

    async def _drive(self, agent: Agent[Any], given: Any, options: dict[str, Any], leg: Leg) -> Any:
        _hooks.install()
        _check_run(agent, given, options)
        async with self._lease():
            driver = Driver(self._store.shared(self._open), self._encoding, agent, options, self.session_settings)
            return await driver.drive(given, leg)


def _check_run(agent: object, given: object, options: dict[str, Any]) -> None:
    """Refuse what could not be gone through again, before anything is stored."""
    if not isinstance(agent, agents.Agent):
        raise UsageError(f"agent is an Agent, not {agent!r}.", where="agent", fix="Pass the agent first.")
    if not isinstance(given, str | list | None):
        fix = "A run that waits is stored already: decide with approve() or reject(), and go on with no input."
        raise UsageError(f"input is text or a list of items, not a {type(given).__name__}.", where="input", fix=fix)
    known = ("context", "max_turns", "hooks", "run_config", "error_handlers")
    for name, value in options.items():
        if name not in known and value:
            cause = f"a durable run keeps its own conversation, and takes no {name}=."
            raise UsageError(cause, where=f"{name}=", fix=f"Its options are {', '.join(known)}.")
    config = options.get("run_config")
    if (config if isinstance(config, dict) else vars(config) if config else {}).get("input_queue") is not None:
        cause = "input that comes during a run is not stored, so a resume would lose it."
        raise UsageError(cause, where="input_queue", fix="Send it as the input of the next run.")
