"""Retries that LangGraph does not see through: `with_retry()`, stragglers, and failed tasks that have written."""

import asyncio
import itertools
import threading
import time
from contextlib import suppress
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.tools import tool
from langgraph.func import task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.ui import push_ui_message, ui_message_reducer
from langgraph.types import Command, Send, interrupt

from repo_checkpointer import ConflictError, InDoubtError

from ..support import ScriptedModel, calls_then_answers, config, line_graph
from .support import ASK, ASYNC, REFUND, RETRY, Fails, State, done, refund_function, refund_tool


def with_retry(graph):
    return graph.with_retry(retry_if_exception_type=(ConnectionError,), wait_exponential_jitter=False)


@pytest.mark.parametrize("checkpointer", [None, False])
def test_an_agent_with_retry_pays_once_for_each_invoke(file_saver, effects, mode, checkpointer):
    fail = Fails(2)
    model = ScriptedModel(script=lambda messages: (fail() or "Done.") if messages[-1].type == "tool" else [REFUND])
    tools = [file_saver.ledger.once(refund_tool(effects, mode))]
    agent = with_retry(create_agent(model, tools, checkpointer=checkpointer))

    async def node(state):
        return {"results": [(await done(mode.run(agent, ASK)))["messages"][-2].text for _ in range(2)]}

    assert mode.invoke(mode.graph(file_saver, node), {})["results"] == ["receipt 1", "receipt 2"]
    assert effects.all == [5, 5]


def test_a_resume_of_its_first_attempt_does_not_repeat_what_the_second_did(file_saver, effects, mode):
    refund, fail = file_saver.ledger.once(refund_function(effects, mode)), Fails()

    async def pay(state):
        fail()
        await done(refund(5))

    async def node(state):
        await done(mode.run(with_retry(mode.graph(None, pay)), {}))
        interrupt("Go on?")

    graph = mode.graph(file_saver, node)
    mode.invoke(graph, {})
    mode.invoke(graph, Command(resume="yes"))

    assert effects.all == [5]


def test_its_retry_stops_if_it_makes_another_call(file_saver, effects, mode):
    refund, amounts = file_saver.ledger.once(refund_function(effects, mode), grace=0.01), iter([5, 6])

    async def pay(state):
        await done(refund(next(amounts)))
        raise ConnectionError

    async def node(state):
        await done(mode.run(with_retry(mode.graph(None, pay)), {}))

    started = time.monotonic()
    with pytest.raises(ConflictError, match="diverged"):
        mode.invoke(mode.graph(file_saver, node), {})
    assert effects.all == [5]
    assert time.monotonic() - started < 30, "It waited out `timeout` for the attempt that had failed."


@pytest.mark.parametrize("inputs", [[{}] * 3, [{"value": 1}, {"value": 2}, {"value": 3}]], ids=["equal", "different"])
def test_in_a_batch_it_is_no_retry_of_the_other_items(file_saver, effects, mode, inputs):
    refund, runs = file_saver.ledger.once(refund_function(effects, mode)), itertools.count(1)

    async def pay(state):
        if next(runs) == 2:
            raise ConnectionError
        return {"results": [await done(refund(state.get("value", 1)))]}

    async def node(state):
        graph = with_retry(mode.graph(None, pay))
        batch = await done((graph.abatch if mode.is_async else graph.batch)(inputs, {"max_concurrency": 1}))
        return {"results": [item["results"][0] for item in batch]}

    assert len(set(mode.invoke(mode.graph(file_saver, node), {})["results"])) == 3
    assert sorted(effects.all) == [item.get("value", 1) for item in inputs]


def test_it_is_no_retry_of_another_graph_that_failed_on_the_same_input(file_saver, effects, mode):
    refund, fail = file_saver.ledger.once(refund_function(effects, mode)), Fails()

    def paying(before, after):
        async def pay(state):
            before()
            await done(refund(5))
            after()

        return mode.graph(None, pay)

    async def node(state):
        with suppress(ConnectionError):
            await done(mode.run(paying(lambda: None, Fails()), state))
        await done(mode.run(with_retry(paying(fail, lambda: None)), state))

    mode.invoke(mode.graph(file_saver, node), {}, config() | {"tags": [42]})

    assert effects.all == [5, 5]


@pytest.mark.parametrize("first", ["straggler", "retry"])
@pytest.mark.parametrize("way", ["policy", "middleware"])
def test_a_subgraph_that_outlives_its_attempt_does_not_pay_beside_the_retrys(file_saver, effects, way, first):
    refund, started, fail = file_saver.ledger.once(refund_function(effects, ASYNC)), [], Fails()
    retry_has_looked, one_has_tried = asyncio.Event(), asyncio.Event()

    async def pay(state):
        await refund(1)
        is_retry = state["value"] == 1
        if is_retry:
            retry_has_looked.set()
        await retry_has_looked.wait()
        if is_retry != (first == "retry"):
            await one_has_tried.wait()
        try:
            await refund(5)
        finally:
            one_has_tried.set()

    async def work(_=None):
        """Pay."""
        started.append(asyncio.ensure_future(ASYNC.graph(None, pay).ainvoke({"value": len(started)})))
        while not effects.all:
            await asyncio.sleep(0.01)
        fail()
        outcomes = await asyncio.gather(*started, return_exceptions=True)
        return {"results": [type(outcome).__name__ for outcome in outcomes]}

    if way == "policy":
        graph = ASYNC.retrying(file_saver, work)
    else:
        model, retry = calls_then_answers(("work", {})), ToolRetryMiddleware(initial_delay=0, jitter=False)
        graph = create_agent(model, [tool(work)], middleware=[retry], checkpointer=file_saver)

    assert "['Superseded', 'dict']" in str(ASYNC.invoke(graph, ASK)).replace('"', "'")
    assert effects.all == [1, 5]


def test_a_branch_that_a_doubt_holds_up_does_not_make_its_sibling_diverge(file_saver, effects):
    refund = file_saver.ledger.once(refund_function(effects), name="refund", grace=0.01, timeout=1)
    has_paid, is_held_up, fail = threading.Event(), threading.Event(), Fails()

    @file_saver.ledger.once
    def notify():
        raise TimeoutError

    def first(state):
        try:
            notify()
        except TimeoutError:
            refund(1)
            has_paid.set()
        except InDoubtError:
            is_held_up.set()
            raise

    def second(state):
        assert has_paid.wait(10)
        fail()
        assert is_held_up.wait(10)
        refund(2)

    inner = StateGraph(State).add_node("job", lambda state: (first, second)[state["value"]](state))
    inner.add_conditional_edges(START, lambda state: [Send("job", {"value": number}) for number in range(2)])
    graph = StateGraph(State).add_node("inner", inner.compile(), retry_policy=RETRY).add_edge(START, "inner")

    with pytest.raises(InDoubtError):
        graph.compile(checkpointer=file_saver).invoke({}, config())
    assert sorted(effects.all) == [1, 2]


class Screen(MessagesState):
    ui: Annotated[list, ui_message_reducer]


def test_a_task_that_wrote_to_the_state_before_its_call_failed_runs_again(file_saver, effects, mode):
    refund = file_saver.ledger.once(refund_function(effects, mode, before=Fails(error=TimeoutError)))

    async def act(state):
        push_ui_message("progress", {"text": "Paying"})
        await done(refund(5))

    graph = line_graph(Screen, file_saver, ("act", mode.node(act)))
    with pytest.raises(TimeoutError):
        mode.invoke(graph, ASK)
    file_saver.ledger.resolve(file_saver.ledger.calls()[0].id, happened=False)

    assert (len(mode.invoke(graph, None)["ui"]), effects.all) == (1, [5])


def test_a_branch_that_is_stopped_does_not_excuse_its_siblings_other_call(file_saver, effects):
    refund = file_saver.ledger.once(refund_function(effects), name="refund", grace=0.05, timeout=0.2)
    has_paid, is_stopped, fail = threading.Event(), threading.Event(), Fails()
    plans = iter([[1, 2], [20, 10]])

    def job(state):
        if state["value"] == 2:
            assert has_paid.wait(10)
            fail()
        if state["value"] == 10:
            assert is_stopped.wait(10)
        try:
            refund(state["value"])
        except ConflictError:
            is_stopped.set()
            raise
        has_paid.set()

    inner = StateGraph(State).add_node(job)
    inner.add_conditional_edges(START, lambda state: [Send("job", {"value": amount}) for amount in next(plans)])
    retried = with_retry(inner.compile())

    with pytest.raises(ConflictError, match="diverged"):
        line_graph(State, file_saver, ("pay", lambda state: retried.invoke({}))).invoke({}, config())
    assert effects.all == [1]


def test_a_task_that_outlives_its_attempt_saves_no_result_for_the_resume(file_saver, effects):
    refund = file_saver.ledger.once(refund_function(effects))
    attempts, retry_has_begun, has_tried = [], threading.Event(), threading.Event()

    @task
    def prepare():
        if len(attempts) == 2:
            retry_has_begun.set()
            assert has_tried.wait(10)
            time.sleep(0.2)
            raise ValueError("still down")

    @task
    def pay():
        assert retry_has_begun.wait(10)
        try:
            return refund(5)
        except Exception:
            return "not paid"
        finally:
            has_tried.set()

    def node(state):
        attempts.append(None)
        prepare().result()
        paying = pay()
        if len(attempts) == 1:
            raise ConnectionError
        return {"value": paying.result()}

    builder = StateGraph(State).add_node(node, retry_policy=RETRY).add_edge(START, "node")
    graph = builder.compile(checkpointer=file_saver)
    with pytest.raises(ValueError, match="still down"):
        graph.invoke({}, config())

    assert (graph.invoke(None, config())["value"] != "not paid", effects.all) == (True, [5])
