"""A call starts only when the decision to make it is saved, and waiting for that starves nothing."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send

from repo_checkpointer import EncodingError, RepoSaver, SchemaError, StorageError, UsageError

from ..support import config, line_graph
from .support import ASK, ASYNC, SYNC, State, done, refund_function, refund_tool, statuses, tool_loop


def decide_then_pay(saver, mode, refund, value):
    """Also gives a list of what the call raised, which LangGraph hides behind the save's own error."""
    errors = []

    async def decide(state):
        return {"value": value}

    async def pay(state):
        try:
            await done(refund(5))
        except Exception as error:
            errors.append(error)

    return mode.graph(saver, decide, pay), errors


@pytest.mark.parametrize("key", [None, lambda amount: amount], ids=["no key", "business key"])
def test_no_call_acts_on_a_state_that_the_schema_refused(location, effects, mode, key):
    with RepoSaver(location, state_schema={"properties": {"value": {"type": "number"}}}) as saver:
        refund = saver.ledger.once(refund_function(effects, mode), key=key, timeout=600)
        graph, _ = decide_then_pay(saver, mode, refund, "12,50")
        with pytest.raises(SchemaError):
            mode.invoke(graph, {})
        assert (effects.all, statuses(saver)) == ([], [])


def test_no_call_starts_when_the_state_before_it_cannot_be_stored(file_saver, effects, mode):
    refund = file_saver.ledger.once(refund_function(effects, mode), timeout=600)
    with pytest.raises(EncodingError):
        mode.invoke(decide_then_pay(file_saver, mode, refund, object())[0], {})
    assert effects.all == []


def test_no_call_starts_when_the_disk_refuses_its_checkpoint(file_saver, effects, mode, monkeypatch):
    storage = file_saver._store.storage
    append_all = storage.append_all

    def full_disk(name, lines, at):
        if any(b'"kind":"checkpoint"' in line and b'"next":["pay"]' in line for line in lines):
            raise StorageError("No space left on device")
        return append_all(name, lines, at)

    refund = file_saver.ledger.once(refund_function(effects, mode), timeout=600)
    graph, errors = decide_then_pay(file_saver, mode, refund, "decided")
    with monkeypatch.context() as patch:
        patch.setattr(storage, "append_all", full_disk)
        with pytest.raises(StorageError):
            mode.invoke(graph, {})
    assert effects.all == []
    assert "refund did not run, because a save before it failed" in str(errors[0])
    mode.invoke(graph, None)
    assert effects.all == [5]


def test_the_wait_for_a_stuck_save_has_a_timeout(folder, effects):
    gave_up = threading.Event()

    class Stuck(RepoSaver):
        def put(self, *args):
            gave_up.wait(60)
            return super().put(*args)

    with Stuck(folder) as saver:
        refund = saver.ledger.once(refund_function(effects), timeout=0.01)

        async def pay(state):
            try:
                refund(5)
            finally:
                gave_up.set()

        with pytest.raises(StorageError, match=r"not saved in 0\.01 s"):
            SYNC.invoke(SYNC.graph(saver, pay), {})
    assert effects.all == []


def test_a_sync_call_on_the_event_loop_is_refused_where_it_would_block_its_own_save(folder, effects):
    class Slow(RepoSaver):
        async def aput(self, *args):
            await asyncio.sleep(0.05)
            return await super().aput(*args)

    with Slow(folder) as saver:
        refund = saver.ledger.once(refund_function(effects), timeout=600)

        async def pay(state):
            refund(5)

        with pytest.raises(UsageError, match=r"asyncio\.to_thread"):
            ASYNC.invoke(ASYNC.graph(saver, pay), {})
    assert effects.all == []


def fan_out(saver, pay, width):
    builder = StateGraph(State).add_node("pay", lambda number: {"results": [pay(number)]})
    builder.add_conditional_edges(START, lambda _: [Send("pay", number) for number in range(width)])
    return builder.compile(checkpointer=saver)


async def test_200_sync_calls_in_an_async_graph_do_not_deadlock(saver, effects):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(20))
    await fan_out(saver, saver.ledger.once(refund_function(effects)), 200).ainvoke({}, config())
    assert sorted(effects.all) == list(range(200))


@pytest.mark.parametrize("limit", [1, 2])
def test_a_limit_on_concurrency_does_not_deadlock(file_saver, effects, mode, limit):
    graph = fan_out(file_saver, file_saver.ledger.once(refund_function(effects)), 5)
    mode.invoke(graph, {}, {**config(), "max_concurrency": limit})
    assert sorted(effects.all) == list(range(5))


@pytest.mark.parametrize("key", [None, lambda amount: amount], ids=["no key", "business key"])
def test_unrelated_calls_run_at_the_same_time(saver, effects, mode, key):
    all_inside = threading.Barrier(4, timeout=60)
    mode.invoke(fan_out(saver, saver.ledger.once(refund_function(effects, before=all_inside.wait), key=key), 4), {})
    assert sorted(effects.all) == [0, 1, 2, 3]


def test_more_tasks_than_threads_do_not_keep_their_own_results_from_being_saved(file_saver, effects, mode):
    pay = task(file_saver.ledger.once(refund_function(effects, mode), timeout=20))

    @entrypoint(checkpointer=file_saver)
    @mode.node
    async def flow(_):
        return [await done(paying) for paying in [pay(amount) for amount in range(40)]]

    mode.invoke(flow, {}, config() | {"max_concurrency": 4})
    assert sorted(effects.all) == list(range(40))


def test_a_task_in_an_unsaved_subgraph_does_not_wait_for_the_saved_one_beside_it(file_saver, effects):
    pay = task(file_saver.ledger.once(refund_function(effects), timeout=20))
    saved = line_graph(State, None, ("look", lambda _: {}))
    unsaved = line_graph(State, False, ("pay", lambda _: (saved.invoke({}), pay(5).result())[0]))
    line_graph(State, file_saver, ("unsaved", unsaved)).invoke({}, config())
    assert effects.all == [5]


def test_a_call_does_not_wait_for_the_subgraph_that_its_fork_left_behind(file_saver, effects):
    refund = file_saver.ledger.once(refund_tool(effects), timeout=5)
    agent, runs = tool_loop(None, [refund], interrupt_before=["tools"]), []

    def node(state, runtime):
        runs.append(runtime)  # As the garbage collector may, for a while.
        return agent.invoke(state)

    graph = line_graph(MessagesState, file_saver, node)
    graph.invoke(ASK, config())
    inner = graph.get_state(config(), subgraphs=True).tasks[0].state
    fork = graph.update_state(inner.config, {"messages": inner.values["messages"][-1:]}, as_node="model")
    graph.invoke(None, fork)
    graph.invoke(None, config())
    assert effects.all == [5]
