"""The ledger's adapter for LangGraph, and the places from which a guarded call can be made in a graph.

Place                                       Site          A call is known by
A graph that saves to the ledger's store    GraphSite     its business key, or else its place (call_search.py)
Any other graph                             TaskSite      its business key
No graph                                    OutsideGraph  its business key
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.checkpoint.serde.base import maybe_add_typed_methods
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore

from .._core.errors import UsageError
from .._core.json import ABSENT
from .._ledger.adapter import Adapter, NamedTools
from .._ledger.call_log import CallRecord, Consumed, conceal_answers, reveal, reveal_answers
from .._ledger.call_site import RUNNING, CallIdentity, CallSite, NeedsUnlock, PlainSite, needs_key
from .._ledger.encoding import Serialization
from .._ledger.pending import PendingCall
from .._ledger.policy import Policy
from .._store.layout import LOG, thread_folder
from .._store.store import Store
from .._threads.thread import open_thread
from . import compat, handoff
from .approvals import approver, levels_around, pin_answers
from .barrier import Barrier, barrier_of
from .call_keys import inner_scope, scope_of
from .call_search import GraphIdentity
from .handle import serialization_of
from .position import CallPosition
from .questions import InterruptOrder, consume
from .runs import GraphNamespace, progress_of, run_of, run_of_loop
from .saver import RepoSaver
from .task import GraphTask, OuterCall, node_names
from .tool_runs import handlers_in

_NO_CHECKPOINTER = "it is outside a graph with a checkpointer"


class OutsideGraph(PlainSite):
    """No graph's task is in sight, in a program that has LangGraph."""

    def identify(self, call: PendingCall) -> CallIdentity:
        advice = (
            "If a node runs it in a thread, use LangChain's ContextThreadPoolExecutor or asyncio.to_thread(), "
            "which take the graph along."
        )
        raise needs_key(call.policy.tool, _NO_CHECKPOINTER, advice)

    def is_pause(self, error: BaseException) -> bool:
        return isinstance(error, GraphInterrupt)


class TaskSite(PlainSite):
    """A task of any graph. It keeps the task's questions, subgraphs and `@task`s in step when a call is replayed."""

    def __init__(self, task: GraphTask, policy: Policy, outer: OuterCall | None) -> None:
        self.task = task
        self.tool_call_id = task.serving.call_id or None
        self.conversation = task.request.channel if task.request else None
        self.inner_notes: dict[Hashable, Any] = {}
        """What the calls that the body makes share."""
        self._policy = policy
        self._outer = outer
        self._outer_in_task = outer if outer and outer.task and outer.task.notes is task.notes else None
        self._order: InterruptOrder | None = None
        self._taken: dict[str, list[int]] = {}
        """By counter: the numbers that the body has drawn from the task."""
        self._writes: list[Any] = []
        """What the body has written to the graph's state, as deepagents' `write_file` does."""
        self._budgets = [handler for handler in handlers_in(task.config) if hasattr(handler, "admit_guarded_call")]
        self._unasked = self._budgets.copy()
        """The run's budgets that have yet to let this call start."""

    def identify(self, call: PendingCall) -> CallIdentity:
        location = call.call_store.store.storage.location
        saver = self.task.configurable.get(compat.CHECKPOINTER_KEY)
        reason = f"this graph saves to {saver!r}, not to the ledger's store" if saver else _NO_CHECKPOINTER
        raise needs_key(self._policy.tool, reason, f"Or compile the graph with RepoSaver({location!r}).")

    def begin(self) -> None:
        outer = self._outer_in_task
        if self._policy.asks_first:
            self._order = InterruptOrder(self.task, self._policy, outer.notes if outer else None)

    def take_turn(self) -> bool:
        return self._order is None or self._order.take_turn()

    def prepare_replay(self, call: PendingCall, record: CallRecord) -> Callable[[], None]:
        by_scope = record.get("used", {})
        used = next((by_scope[scope] for scope in self._scopes() if scope in by_scope), Consumed())
        if not used and by_scope and not call.key_id:
            # A subgraph that starts anew has a new scope, but its task numbers its questions as the first did.
            *_, used = by_scope.values()
        vault = call.home.attachments.vault
        answers = call.decode(reveal_answers(used.get("answers", []), vault), "answers")
        writes = reveal(record, "writes", vault)
        if writes is ABSENT:
            raise call.not_on_this_machine()
        writes = call.decode(writes, "writes")

        def repeat_for_the_task() -> None:
            consume(self.task, used, answers, call)
            if writes:
                compat.write(self.task.configurable, writes)

        return repeat_for_the_task

    def approval(self, call: PendingCall) -> CallRecord:
        if self._unasked:
            budget = self._unasked.pop()
            raise NeedsUnlock(lambda: budget.admit_guarded_call(self._policy.tool, self.task.config))
        return {}

    def must_finish(self) -> Callable[[], bool] | None:
        # A question or a refusal ends its task at once. A task group or `asyncio.run` then cancels the calls beside it.
        if self._order and self._order.follows_a_question:
            return lambda: True
        return next(filter(None, (budget.watch_run(self.task.config) for budget in self._budgets)), None)

    @contextmanager
    def running(self) -> Iterator[Callable[[Any], Any]]:
        token = var_child_runnable_config.set(self._watched(self.task.config))
        try:
            # The arguments too, since a config that the body passes on wins over the one in the context.
            yield self._watched
        finally:
            var_child_runnable_config.reset(token)

    def is_pause(self, error: BaseException) -> bool:
        return isinstance(error, GraphInterrupt)

    def consumed(self, call: PendingCall, record: CallRecord) -> CallRecord:
        fields: CallRecord = {"writes": call.encode(self._writes, "writes")} if self._writes else {}
        if not self._taken:
            return fields
        used = cast(Consumed, {counter: len(numbers) for counter, numbers in self._taken.items()})
        given = compat.answers_given(self.task.configurable)
        answers = [given[number] for number in self._taken.get("interrupts", ()) if number < len(given)]
        if answers:
            encoded = call.encode(answers, "answers")
            used["answers"] = (
                conceal_answers(encoded, call.home.attachments.vault) if call.encoding.private else encoded
            )
        own_scope = self._scopes()[0]
        others = {scope: taken for scope, taken in record.get("used", {}).items() if scope != own_scope}
        return fields | {"used": others | {own_scope: used}}

    def end(self, error: BaseException | None) -> None:
        if self._order:
            self._order.end(self._taken.get("interrupts", []), is_asking=isinstance(error, GraphInterrupt))

    def skip_advice(self) -> str:
        node = node_names(self.task.ns).partition("|")[0]
        return f"give the node's result yourself, with graph.update_state(config, values, as_node={node!r})"

    def _scopes(self) -> list[str]:
        """What the task is known by among those that the call took from: now, and then in format 1."""
        if self._outer_in_task:
            return [inner_scope(self._outer_in_task.id)]
        # Not the id that callbacks tell: with no saver of ours to `catch_up`, a process's first call may lack it.
        call_id = self.task.metadata.get(compat.TOOL_CALL_ID_KEY)
        return [scope_of(self.task.ns, call_id, outer_id) for outer_id in (None, self._outer and self._outer.id)]

    def _watched(self, value: Any) -> Any:
        """The task's config, also inside a `ToolRuntime`, made to note what is drawn through it. Else the value."""
        if isinstance(value, ToolRuntime):
            return dataclasses.replace(value, config=self._watched(value.config))
        if not compat.is_config(value) or value["configurable"].get("checkpoint_ns") != self.task.ns:
            return value
        return {**value, "configurable": compat.watched(value["configurable"], self._taken, self._writes)}


class GraphSite(TaskSite):
    """A task of a graph that saves to the ledger's store. A call here has a thread, and waits for its checkpoints."""

    def __init__(
        self, task: GraphTask, policy: Policy, outer: OuterCall | None, barrier: Barrier, store: Store
    ) -> None:
        super().__init__(task, policy, outer)
        # Without a business key, the model's id counts only if the state has the one request that it names.
        is_named = policy.key is not None or (task.request and task.request.has_own_id)
        self._position = CallPosition(task, barrier, outer, store, task.serving.call_id if is_named else None)
        self._identity: GraphIdentity | None = None
        self.thread_id = barrier.thread_id
        saver = task.configurable[compat.CHECKPOINTER_KEY]
        if isinstance(saver, RepoSaver):
            self.encoding = saver._ledger_encoding()
        elif not policy.needs_own_store:
            # Behind a wrapper a saver's ledger keeps its own options, but a standalone one may have none.
            self.encoding = barrier.progress.encoding
        self._barrier = barrier
        self._store = store

    def begin(self) -> None:
        super().begin()
        for frame in self._position.frames:
            run = run_of_loop(frame.task.loop)
            if run:
                run.calling_tasks.add(frame.task.id)

    def describe(self) -> CallRecord:
        *parents, (ns, checkpoint_id) = self._barrier.checkpoints.items()
        fields: CallRecord = {"thread_id": self._barrier.thread_id, "checkpoint": checkpoint_id}
        fields["task"] = self._position.home[0].task.id
        if ns:
            fields["ns"] = ns
            fields["parents"] = dict(parents)
        return fields

    def identify(self, call: PendingCall) -> CallIdentity:
        if not self._barrier.saves_in_time:
            raise needs_key(self._policy.tool, 'durability="exit" saves nothing in time')
        root = progress_of(GraphNamespace(self._store.storage.location, self._barrier.thread_id))
        if root:
            # Held until this run ends, so that the log does not forget which placeholders of secrets it gave out.
            root.notes[root.runs, call.home] = None
        self._identity = GraphIdentity(call, self, self._position)
        return self._identity

    def wait(self) -> None:
        for barrier in self._position.barriers:
            barrier.wait(self._policy.tool, self._policy.timeout)

    async def wait_async(self) -> None:
        for barrier in self._position.barriers:
            await barrier.wait_async(self._policy.tool, self._policy.timeout)

    def take_turn(self) -> bool:
        self._position.check_not_cancelled()
        self._position.locate()
        return super().take_turn() and (self._identity is None or self._identity.is_ready())

    def approval(self, call: PendingCall) -> CallRecord:
        levels = list(levels_around([frame.task.config for frame in self._position.frames]))
        save_answers = pin_answers(levels)
        if save_answers:
            raise NeedsUnlock(save_answers)
        super().approval(call)
        person = approver(levels)
        return {} if person is None else {"approved_by": call.encode(person, "approved_by")}

    def is_thread_gone(self) -> bool:
        thread_id, storage = self._barrier.thread_id, self._store.storage
        if self._barrier.saves_in_time:
            return storage.stamp(f"{thread_folder(thread_id)}/{LOG}") is None
        # Such a run has no log yet if it is the thread's first, so only the checkpoint that it read can tell.
        run = run_of(self.task.configurable)
        last = run and run.writer(GraphNamespace(storage.location, thread_id)).last_checkpoint
        log = open_thread(self._store, thread_id).log
        return bool(last and storage.stamp(log.name) is None and log.erased_among([last]))

    def _scopes(self) -> list[str]:
        return [self._position.scope, *self._position.format_1_scopes]


class LangGraphAdapter(Adapter):
    """Finds the task that a guarded call runs in, and knows the arguments that LangGraph injects."""

    def outside(self) -> CallSite:
        return OutsideGraph()

    def serialization(self, serde: Any) -> Serialization | None:
        if not (hasattr(serde, "dumps_typed") or hasattr(serde, "dumps")):
            return None
        return serialization_of(maybe_add_typed_methods(serde))

    def check_target(self, target: object) -> None:
        if compat.is_task_function(target):
            cause = "A @task returns before its work is done."
            raise UsageError(cause, where="@task", fix="Put @task above @ledger.once, not below it.")

    def middleware(self, named: NamedTools) -> Any:
        try:
            from .middleware import LedgerMiddleware
        except ImportError as error:
            cause = f"ledger.middleware needs the package langchain, version 1 or later ({error})."
            raise UsageError(cause, where="ledger.middleware", fix="Run: pip install -U langchain") from error
        return LedgerMiddleware(named)

    def result_in(self, error: BaseException) -> Any:
        return handoff.command_in(error)

    def error_for(self, result: Any) -> BaseException | None:
        return handoff.raising(result)

    def is_injected_value(self, value: object) -> bool:
        return isinstance(value, (BaseStore, Runtime, ToolRuntime)) or compat.is_config(value)

    def current_run(self) -> object:
        config = var_child_runnable_config.get() or {}
        return config["configurable"].get("checkpoint_ns") if compat.is_in_task(config) else None

    def call_site(self, policy: Policy, store: Store) -> CallSite | None:
        config = var_child_runnable_config.get() or {}
        if not compat.is_in_task(config):
            return None
        configurable = config["configurable"]
        notes = compat.notes_of(configurable)
        if "checked" not in notes:
            compat.check_task(configurable)
            notes["checked"] = True
        task = GraphTask(config)
        location = store.storage.location
        saver = configurable[compat.CHECKPOINTER_KEY]
        barrier = barrier_of(configurable, location) if saver else None
        if barrier:
            return GraphSite(task, policy, _outer_call(), barrier, store)
        if not policy.needs_own_store:
            return TaskSite(task, policy, _outer_call())
        if saver:
            raise UsageError(
                f"{policy.tool} did not run: it is guarded by the ledger of {location}, but this graph saves to "
                f"{saver!r}.",
                where=policy.tool,
                fix="Compile the graph with the saver whose ledger guards its tools.",
            )
        return None


def _outer_call() -> OuterCall | None:
    running = RUNNING.get()
    if not running:
        return None
    call_id, site = running[-1]
    if isinstance(site, TaskSite):
        return OuterCall(call_id, site.task, site.inner_notes)
    return OuterCall(call_id, None, {})
