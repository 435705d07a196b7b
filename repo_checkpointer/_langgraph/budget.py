"""`Budget`: the callback that records each model call of a thread, and lets nothing start once a limit is reached."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn
from uuid import UUID
from weakref import WeakKeyDictionary, WeakSet

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.types import Interrupt

from .._core.errors import ConflictError, RepoCheckpointerError, UsageError
from .._core.json import Record, now
from .._core.process import interruptible
from .._core.text import moment
from .._ledger.call_site import RUNNING
from .._maintenance.replies import find_replies
from .._store.store import Store
from .._threads.channels import BUDGET_QUESTION
from .._threads.history import History
from .._threads.thread import Thread, open_thread
from .._usage.limits import LimitRefusal, check_limits, refusal_of
from .._usage.log import UsageLog, is_cached, open_usage, reply_fields, reply_key
from .._usage.prices import PriceList, Prices
from . import compat
from .approvals import levels_around, pin_answers
from .budget_answers import ANSWER_KEY
from .nesting import caller_of
from .run_answers import answers_of
from .runs import GraphNamespace, Run, run_of, run_of_loop
from .tool_runs import CallbackHook


class BudgetError(RepoCheckpointerError, GraphBubbleUp):
    """A thread has reached a limit of its budget, so a model call or a guarded call did not start.

    It is also LangGraph's signal to leave a graph. So retry policies, middleware and tool nodes pass it on, and the
    tasks beside it are let finish.

    Attributes:
        limit: Which one: `calls`, `tokens`, `cost` or `seconds`.
        allowed: Its value.
        used: How much the thread has used, or `None` if it was refused because that is unknown.
    """

    limit: str = ""
    allowed: float | None = None
    used: float | None = None


class _Payer(NamedTuple):
    """The thread that a call counts for: that of the outermost graph around it."""

    thread: Thread
    run: Run | None = None
    """That graph's run, if it saves to the budget's store."""
    checkpoint: str | None = None
    """The id of the checkpoint at which that run stands."""
    can_ask: bool = False
    """Whether a question from the call's task would come out of that run, and the saver would see its answer."""
    inner: _Payer | None = None
    """The subagent on a thread of its own that it pays for, which may have one in turn."""

    @property
    def has_saved(self) -> bool:
        namespace = GraphNamespace(self.thread.store.storage.location, self.thread.id)
        return bool(self.run and self.run.writer(namespace).last_checkpoint)

    def is_deleted(self) -> bool:
        """If so, a new line would bring the thread's folder back, and with a count of zero."""
        return self.has_saved and self.thread.store.storage.stamp(self.thread.log.name) is None

    def name_thread(self) -> None:
        """Start the log of a run that has saved nothing yet. After a kill, only that says whose usage this is."""
        log = self.thread.log
        if self.run and not self.has_saved and log.store.storage.stamp(log.name) is None:
            with self.thread.locked():
                if log.state.thread_id is None:
                    log.stage(*log.header())
                    log.flush()


_stopped: WeakSet[Any] = WeakSet()
"""The outermost graph's loop of each run in which a call was refused."""


class Budget(BaseCallbackHandler):
    """A callback with limits, which `RepoSaver.budget` makes. The counts are in the store, so any run may share it."""

    # Its methods are sync and not inline, so in an async run LangChain calls them off the event loop.
    raise_error = True
    ignore_agent = ignore_chain = ignore_custom_event = ignore_retriever = ignore_retry = True

    def __init__(self, store: Store, limits: Mapping[object, object], prices: PriceList | None, ask: bool) -> None:
        if type(ask) is not bool:
            raise UsageError(f"ask={ask!r} is neither True nor False.", where="ask", fix="Pass one of those.")
        self._store = store
        self._limits = check_limits(limits)
        self._prices = Prices(prices)
        self._asks = ask
        self._open: WeakKeyDictionary[UUID, tuple[_Payer, Record]] = WeakKeyDictionary()
        """The payer and the first line of each call that is under way. LangChain holds its id while it lasts."""
        self._began: WeakKeyDictionary[Run, float | None] = WeakKeyDictionary()
        """For each run whose thread has had its earlier replies counted: when that thread began."""

    def __repr__(self) -> str:
        return f"Budget({', '.join(f'{name}={limit}' for name, limit in self._limits.items())})"

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, **details: Any) -> None:
        self._start(run_id, details.get("metadata") or {})

    def on_llm_start(self, serialized: Any, prompts: Any, *, run_id: UUID, **details: Any) -> None:
        self._start(run_id, details.get("metadata") or {})

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **details: Any) -> None:
        self._end(run_id, "done", response)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        self._end(run_id, "failed", details.get("response"))

    def admit_guarded_call(self, tool: str, config: RunnableConfig) -> None:
        """Raise if a limit is reached. The ledger calls this, outside its locks, for a call that is about to start."""
        if self._limits and not RUNNING.get():
            payer = self._payer(config, config.get("metadata") or {})
            refusal = self._admit(payer, None)
            if refusal:
                self._refuse(f"{tool} did not run", config, payer, refusal)

    def watch_run(self, config: RunnableConfig) -> Callable[[], bool] | None:
        """A function that tells whether a call of this task's run has been refused. `None` if there is no limit."""
        if not self._limits:
            return None
        loop = _loops_around(config)[-1]
        return lambda: loop in _stopped

    @interruptible
    def _start(self, run_id: UUID, metadata: Mapping[str, Any]) -> None:
        config = var_child_runnable_config.get() or {}
        payer = self._payer(config, metadata)
        names = {"model": metadata.get("ls_model_name"), "provider": metadata.get("ls_provider")}
        call = {"kind": "started", "id": run_id.hex, "at": now()}
        call |= {key: name for key, name in names.items() if name and type(name) is str}
        refusal = self._admit(payer, call)
        if refusal is None:
            self._open[run_id] = payer, call
            return
        # LangGraph does not save the answers that a task took before a `BudgetError`.
        save_answers = pin_answers(list(levels_around([config])))
        if save_answers:
            save_answers()
        self._refuse("The model was not called", config, payer, refusal)

    def _admit(self, payer: _Payer, call: Record | None) -> LimitRefusal | None:
        """Check the limits and record a model call's `started` under one lock, so that no two calls take one place."""
        # A guarded call that has started is let finish, since stopping it half way would leave it in doubt.
        limits = {} if RUNNING.get() else self._limits
        replies: list[Record] = []
        began = self._began.get(payer.run) if payer.run else None
        if limits and payer.run not in self._began:
            # Once is enough: from here on, the run's replies are counted as they come.
            replies, began = payer.thread.read(lambda history: (find_replies(history), _start_of(history)), whole=True)

        payer.name_thread()
        log = open_usage(self._store, payer.thread.id)
        with log.locked():
            tally = log.state
            if tally.began is None and payer.is_deleted():
                where = f"thread {payer.thread.id!r}"
                cause = f"The call did not start: the {where} was deleted."
                raise ConflictError(cause, where=where, fix="If it is still wanted, start a new run.")
            for reply in replies:
                if reply["id"] not in tally.replies:
                    _stage(log, self._prices.priced(reply))
            # This budget may have a price that an earlier one lacked.
            for record in map(self._prices.priced, list(tally.unpriced.values()) if "cost" in limits else ()):
                if "cost" in record:
                    _stage(log, record)
            if self._asks:
                # Only then: whoever may answer a question must not be able to lift a hard limit.
                limits = {name: max(limit, tally.raised.get(name, 0)) for name, limit in limits.items()}
            refusal = refusal_of(limits, self._prices, tally, began, call)
            call_id = call["id"] if call else os.urandom(16).hex()
            if refusal:
                # It also takes back the `started` of another budget on this run.
                refused = {"kind": "refused", "id": call_id, "at": now(), "limit": refusal.limit}
                _stage(log, refused | {"checkpoint": payer.checkpoint} if payer.checkpoint else refused)
            elif call_id not in tally.calls:
                if tally.refusal and not RUNNING.get():
                    _stage(log, {"kind": "resumed", "id": call_id, "at": now()})
                if call:
                    _stage(log, call)
            log.flush()
        if limits and payer.run:
            self._began[payer.run] = began
        return refusal

    @interruptible
    def _end(self, run_id: UUID, kind: str, response: LLMResult | None) -> None:
        if run_id not in self._open:
            return
        payer, started = self._open.pop(run_id)
        log = open_usage(self._store, payer.thread.id)
        record = self._prices.priced(_ending(started, kind, response))
        with log.locked(prepare=False):
            # Not if another budget was first, and not into a thread that was deleted meanwhile.
            if log.state.calls.get(run_id.hex, {}).get("kind") != "started":
                return
            log.append(record)
        if "replies" in record:
            _note_as_charged(payer.inner, record)

    def _payer(self, config: RunnableConfig, metadata: Mapping[str, Any]) -> _Payer:
        own_id = (config.get("configurable") or {}).get("thread_id")
        payer = None
        # A subagent on a thread of its own spends its caller's budget, or it could spend without end.
        for depth, loop in enumerate(_loops_around(config)):
            root = compat.configurable_of(loop)
            run, namespace = run_of(root), GraphNamespace(self._store.storage.location, str(root.get("thread_id")))
            if run and namespace in run.namespaces:
                answers = answers_of(run, namespace)
                can_ask = depth == 0 and answers is not None and answers.sees_input
                thread = open_thread(self._store, namespace.thread_id)
                payer = _Payer(thread, run, compat.checkpoint_id_of(loop), can_ask, inner=payer)
        if payer:
            return payer
        # A graph that saves elsewhere, or nowhere. The metadata still names the thread of any graph around it.
        thread_id = metadata.get("thread_id", own_id)
        if thread_id is None:
            raise UsageError(
                "The model was not called: a budget counts for a thread, and the config names none.",
                where="budget",
                fix='Run a graph with a thread_id. For a model alone, pass "metadata": {"thread_id": ...}.',
            )
        return _Payer(open_thread(self._store, str(thread_id)))

    def _refuse(self, what: str, config: RunnableConfig, payer: _Payer, refusal: LimitRefusal) -> NoReturn:
        _stopped.update(_loops_around(config)[-1:])
        where = f"thread {payer.thread.id!r}"
        cause = f"{what}: the {where} {refusal.cause}"
        if self._asks and payer.can_ask and refusal.used is not None:
            how = f'To go on, resume with {{"{ANSWER_KEY}": {{"{refusal.limit}": ...}}}}.'
            question = {"budget": refusal.limit, "allowed": refusal.allowed, "used": refusal.used}
            raise GraphInterrupt((Interrupt(question | {"message": f"{cause} {how}"}, BUDGET_QUESTION),))
        error = BudgetError(cause, where=where, fix=refusal.fix)
        error.limit, error.allowed, error.used = refusal.limit, refusal.allowed, refusal.used
        raise error from None


CallbackHook(Budget)


def _loops_around(config: RunnableConfig) -> list[Any]:
    """LangGraph's loop for each graph around a task that is no subgraph, innermost first."""
    loops = []
    while compat.is_in_task(config):
        loop = compat.loop_of(config["configurable"])
        enclosing = compat.enclosing_config(loop)
        if enclosing:
            config = enclosing
        else:
            loops.append(loop)
            config = caller_of(run_of_loop(loop)) or {}
    return loops


def _note_as_charged(subagent: _Payer | None, call: Record) -> None:
    """A reply that lands in a subagent's own thread must not count there again."""
    while subagent:
        subagent.name_thread()
        log = open_usage(subagent.thread.store, subagent.thread.id)
        with log.locked():
            if not subagent.is_deleted():
                log.append({"kind": "charged"} | {key: call[key] for key in ("id", "at", "replies")})
        subagent = subagent.inner


def _stage(log: UsageLog, record: Record) -> None:
    log.stage(*log.pack({key: value for key, value in record.items() if key != "sum"}))


def _start_of(history: History) -> float | None:
    first = moment(history.in_order[0].record["at"]) if history.in_order else None
    return first.timestamp() if first else None


def _ending(started: Record, kind: str, response: LLMResult | None) -> Record:
    """The line for a call that has ended. One that failed may have streamed a part of its reply."""
    generations = [one for choices in response.generations for one in choices] if response else []
    messages = [one.message for one in generations if hasattr(one, "message")]
    # Where a call gives several replies, each has the usage of the whole call.
    usage = next((message.usage_metadata for message in messages if getattr(message, "usage_metadata", None)), None)
    summary = (response.llm_output if response else None) or {}
    older = summary.get("token_usage")
    if usage is None and isinstance(older, dict):
        usage = {"input_tokens": older.get("prompt_tokens"), "output_tokens": older.get("completion_tokens")}

    record = started | {"kind": kind, "at": now()}
    if is_cached(usage):
        return record | {"kind": "cached"}
    # The provider that the program chose comes first: a reply names only the kind of client, such as openai.
    reported = reply_fields(usage, summary | (messages[0].response_metadata if messages else {}))
    record |= reported | {key: started[key] for key in ("provider",) if key in started}
    if started.get("model", record.get("model")) != record.get("model"):
        record["requested"] = started["model"]
    keys = [reply_key(message.id) for message in messages if message.id]
    return record | {"replies": keys} if keys else record
