"""Whatever a task starts is inside its place, however often a retry starts it anew. Nothing beside it is."""

import asyncio
import time
from contextlib import suppress
from typing import Annotated
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.cache.memory import InMemoryCache
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import InjectedState, ToolNode
from langgraph.types import CachePolicy, Command, Send, interrupt
from pydantic import BaseModel, Field

from repo_checkpointer import ConflictError

from ..support import ScriptedModel, calls_then_answers, cli, config, line_graph
from .support import ASK, ASYNC, REFUND, RETRY, Fails, State, asks_for, done, refund_function, refund_tool, tool_loop

YES = Command(resume="yes")
RETRY_TOOLS = ToolRetryMiddleware(initial_delay=0, jitter=False)


def run(mode, graph, inputs, cfg=None):
    return done(graph.ainvoke(inputs, cfg) if mode.is_async else graph.invoke(inputs, cfg))


def failing_once_paid(*amounts, fails=None):
    """A model that asks for the next of the amounts each time that it starts, and fails once on seeing a receipt."""
    fails, left = fails or Fails(), list(amounts)

    def script(messages):
        if isinstance(messages[-1], ToolMessage):
            fails()
            return f"Done: {messages[-1].text}"
        return [("refund", {"amount": left.pop(0) if len(left) > 1 else left[0]})]

    return ScriptedModel(script=script)


@pytest.mark.parametrize("checkpointer", [None, True, False])
def test_a_retry_policy_on_a_node_that_is_an_agent_pays_once(saver, effects, mode, checkpointer):
    tools = [saver.ledger.once(refund_tool(effects, mode))]
    agent = create_agent(failing_once_paid(5), tools, checkpointer=checkpointer)
    builder = StateGraph(MessagesState).add_node("agent", agent, retry_policy=RETRY).add_edge(START, "agent")
    result = mode.invoke(builder.compile(checkpointer=saver), ASK)
    assert (result["messages"][-1].text, effects.all) == ("Done: receipt 1", [5])


def test_an_agent_that_asks_for_another_amount_when_it_is_retried_is_stopped(file_saver, effects, mode):
    agent = create_agent(failing_once_paid(5, 7), [file_saver.ledger.once(refund_tool(effects, mode), grace=0.01)])
    builder = StateGraph(MessagesState).add_node("agent", agent, retry_policy=RETRY).add_edge(START, "agent")
    with pytest.raises(ConflictError, match=r'diverged.*"amount": 5.*"amount": 7'):
        mode.invoke(builder.compile(checkpointer=file_saver), ASK)
    assert effects.all == [5]


def test_an_agent_that_takes_more_steps_when_it_is_retried_pays_once(file_saver, effects, mode):
    plans, fails = [[REFUND], [("look_up", {}), REFUND]], Fails()

    def script(messages):
        plan, step = plans[fails.left < 1], len(messages) // 2
        return [plan[step]] if step < len(plan) else fails() or f"Done: {messages[-1].text}"

    look_up = tool("look_up", description="Look.")(lambda: "found")
    agent = create_agent(ScriptedModel(script=script), [look_up, file_saver.ledger.once(refund_tool(effects, mode))])
    builder = StateGraph(MessagesState).add_node("agent", agent, retry_policy=RETRY).add_edge(START, "agent")
    result = mode.invoke(builder.compile(checkpointer=file_saver), ASK)
    assert (result["messages"][-1].text, effects.all) == ("Done: receipt 1", [5])


def test_a_retried_tool_that_starts_a_subagent_pays_once(file_saver, effects, mode):
    clerk = create_agent(failing_once_paid(5), [file_saver.ledger.once(refund_tool(effects, mode))])

    @tool
    @mode.node
    async def delegate() -> str:
        """Have the clerk pay."""
        return (await run(mode, clerk, ASK))["messages"][-1].text

    model = calls_then_answers(("delegate", {}), ("delegate", {}))
    agent = create_agent(model, [delegate], middleware=[RETRY_TOOLS], checkpointer=file_saver)
    answers = [message.text for message in mode.invoke(agent, ASK)["messages"][2:4]]
    assert (sorted(answers), effects.all) == (["Done: receipt 1", "Done: receipt 2"], [5, 5])


def test_a_subgraph_that_resumes_counts_on_and_one_that_starts_anew_counts_from_the_start(file_saver, effects, mode):
    refund, fails = file_saver.ledger.once(refund_function(effects, mode)), Fails()

    async def pay(state):
        receipt = await done(refund(5))
        if len(state["results"]) == 1:
            fails()
        return {"results": [receipt]}

    inner = StateGraph(State).add_node("pay", mode.node(pay)).add_edge(START, "pay")
    inner = inner.add_conditional_edges("pay", lambda state: "pay" if len(state["results"]) < 3 else END).compile()
    graph = line_graph(State, file_saver, ("inner", inner))
    with pytest.raises(ConnectionError):
        mode.invoke(graph, {})
    failed = graph.get_state(config()).config
    receipts = ["receipt 1", "receipt 2", "receipt 3"]
    assert mode.invoke(graph, None)["results"] == mode.invoke(graph, None, failed)["results"] == receipts
    assert effects.all == [5, 5, 5]


def test_a_slow_branch_of_a_retried_subgraph_is_waited_for_past_grace(file_saver, effects):
    refund, fails = file_saver.ledger.once(refund_function(effects), grace=0.01), Fails()

    def slow(state):
        time.sleep(0.3 * (fails.left < 1))
        return {"results": [refund(1)]}

    def quick(state):
        fails()
        return {"results": [refund(2)]}

    inner = StateGraph(State).add_node(slow).add_node(quick).add_edge(START, "slow").add_edge(START, "quick").compile()
    graph = StateGraph(State).add_node("inner", inner, retry_policy=RETRY).add_edge(START, "inner")
    assert sorted(graph.compile(checkpointer=file_saver).invoke({}, config())["results"]) == ["receipt 1", "receipt 2"]
    assert effects.all == [1, 2]


def test_tasks_of_a_retried_entrypoint_are_counted_again(file_saver, effects, mode):
    pay, fails = task(file_saver.ledger.once(refund_function(effects, mode))), Fails()

    @entrypoint(checkpointer=file_saver, retry_policy=RETRY)
    @mode.node
    async def flow(_):
        receipts = [await done(pay(5)), await done(pay(5))]
        fails()
        return [*receipts, await done(pay(5))]

    assert (mode.invoke(flow, {}), effects.all) == (["receipt 1", "receipt 2", "receipt 3"], [5, 5, 5])


def delegating(saver, effects, mode, threads):
    clerk = create_agent(
        calls_then_answers(REFUND), [saver.ledger.once(refund_tool(effects, mode))], checkpointer=saver
    )

    async def delegate(state):
        answers = [(await run(mode, clerk, ASK, config(thread)))["messages"][-1].text for thread in threads()]
        return {"results": [*answers, interrupt("Close the order?")]}

    return mode.graph(saver, delegate)


THREADS = {
    "one": lambda: ["billing"],
    "one twice": lambda: ["billing", "billing"],
    "two": lambda: ["billing", "shipping"],
    "new each time": lambda: [uuid4().hex, uuid4().hex],
}


@pytest.mark.parametrize("threads", THREADS.values(), ids=THREADS)
def test_a_subagent_on_a_thread_of_its_own_pays_once_in_each_turn(saver, location, effects, mode, threads):
    graph, count = delegating(saver, effects, mode, threads), len(threads())
    mode.invoke(graph, {})
    mode.invoke(graph, None)
    assert mode.invoke(graph, YES)["results"] == [*(f"Done: receipt {n + 1}" for n in range(count)), "yes"]
    assert (len(effects.all), len(saver.ledger.calls())) == (count, count)
    mode.invoke(graph, {})
    assert (len(effects.all), saver.ledger.calls("t")) == (2 * count, [])
    assert cli(location, "verify").exit_code == 0


def test_a_subagent_on_a_thread_of_its_own_may_be_resumed_without_its_caller(file_saver, effects, mode):
    refund = file_saver.ledger.once(refund_function(effects))
    clerk = line_graph(State, file_saver, ("pay", lambda _: {"results": [refund(5), interrupt("Close it?")]}))

    async def delegate(state):
        await run(mode, clerk, {}, config("billing"))

    mode.invoke(mode.graph(file_saver, delegate), {})
    assert (mode.invoke(clerk, YES, config("billing"))["results"], effects.all) == (["receipt 1", "yes"], [5])


def test_a_doubt_moves_with_its_inner_calls_to_the_thread_that_retries_it_and_back(file_saver, effects, mode):
    refund, fails = file_saver.ledger.once(refund_function(effects)), Fails()
    close = file_saver.ledger.once(lambda: (refund(5), fails())[0], name="close", in_doubt="retry")
    clerk, threads = (
        line_graph(State, file_saver, ("close", lambda _: {"results": [close()]})),
        [uuid4().hex, uuid4().hex],
    )
    first, second = threads

    async def delegate(state):
        return await run(mode, clerk, {}, config(threads.pop(0)))

    assert mode.invoke(mode.retrying(file_saver, delegate), {})["results"] == ["receipt 1"]
    assert [(call.thread_id, call.status) for call in file_saver.ledger.calls()] == [(second, "done")] * 2
    assert (clerk.invoke(None, config(first))["results"], effects.all) == (["receipt 1"], [5])


def test_a_caller_that_resumes_one_subagent_and_starts_another_has_both_pay(file_saver, effects, mode):
    refund, fails = file_saver.ledger.once(refund_function(effects)), Fails()
    clerk = line_graph(State, file_saver, ("pay", lambda _: {"results": [refund(5)]}))

    async def delegate(state):
        for thread in map(config, "ab"):
            await run(mode, clerk, None if clerk.get_state(thread).created_at else {}, thread)
            fails()

    mode.invoke(mode.retrying(file_saver, delegate), {})
    assert effects.all == [5, 5]


@pytest.mark.parametrize("names", [["ann", "bob"], [uuid4().hex, uuid4().hex]], ids=["names", "ids in the state"])
def test_a_thread_that_names_a_customer_does_not_stand_in_for_anothers(file_saver, effects, mode, names):
    refund, fails, due = file_saver.ledger.once(refund_function(effects)), Fails(), list(names)
    clerk = line_graph(State, file_saver, ("pay", lambda _: {"results": [refund(5)]}))

    async def delegate(state):
        while due:
            await run(mode, clerk, {}, config(due.pop(0)))
            fails()

    mode.invoke(mode.retrying(file_saver, delegate), {"value": names})
    assert effects.all == [5, 5]


@pytest.mark.parametrize("is_same", [False, True])
def test_a_new_thread_with_another_input_that_makes_the_same_call_is_a_stop(file_saver, effects, mode, is_same):
    refund, fails = file_saver.ledger.once(refund_function(effects)), Fails()
    clerk = line_graph(State, file_saver, ("pay", lambda _: {"results": [refund(5)]}))

    async def delegate(state):
        result = await run(mode, clerk, {"value": f"Worded anew, {uuid4()}"}, config(uuid4().hex))
        return fails() or result

    graph = mode.retrying(file_saver, delegate)
    with pytest.raises(ConflictError, match="another input") as caught:
        mode.invoke(graph, {})
    file_saver.ledger.resolve(caught.value.call_id, happened=is_same)
    assert mode.invoke(graph, None)["results"] == ["receipt 1" if is_same else "receipt 2"]


@pytest.mark.parametrize("way", ["resume", "update"])
def test_an_error_handler_is_a_place_of_its_own(file_saver, effects, mode, way):
    refund = file_saver.ledger.once(refund_function(effects, mode))

    async def pay(state):
        await done(refund(5))
        raise ValueError

    async def make_up(state):
        return {"results": [await done(refund(5)), await done(refund(7)), interrupt("Close the order?")]}

    builder = StateGraph(State).add_node("pay", mode.node(pay), error_handler=mode.node(make_up))
    graph = builder.add_edge(START, "pay").compile(checkpointer=file_saver)
    mode.invoke(graph, {})
    if way == "update":
        graph.update_state(config(), {"value": "a note"})
    assert (mode.invoke(graph, YES)["results"], effects.all) == (["receipt 2", "receipt 3", "yes"], [5, 5, 7])


def test_a_cached_node_of_a_retried_subgraph_has_not_diverged(file_saver, effects):
    refund, fails = file_saver.ledger.once(refund_function(effects), grace=0.01), Fails()
    inner = StateGraph(State).add_node("a", lambda _: {"results": [refund(1)]}, cache_policy=CachePolicy())
    inner.add_node("b", lambda _: fails() or {"results": [refund(2)]}).add_edge(START, "a").add_edge("a", "b")
    outer = StateGraph(State).add_node("inner", inner.compile(cache=InMemoryCache()), retry_policy=RETRY)
    outer.add_edge(START, "inner").compile(checkpointer=file_saver).invoke({}, config())
    assert effects.all == [1, 2]


def test_a_helper_with_the_name_of_its_tool_keeps_all_its_arguments(file_saver, effects):
    fails = Fails(error=ConnectionRefusedError)
    send = file_saver.ledger.once(lambda text, to="": fails() or effects.add(to), name="notify", retry_on=OSError)

    @tool
    def notify(text: str) -> str:
        """Tell everyone."""
        for to in ("ann", "bob", "cy"):
            with suppress(ConnectionRefusedError):
                send(text, to)
        return interrupt("Go on?")

    graph = tool_loop(file_saver, [notify], calls_then_answers(("notify", {"text": "hi"})))
    graph.invoke(ASK, config())
    graph.invoke(YES, config())
    assert effects.all == ["bob", "cy", "ann"]


def test_a_graph_that_a_guarded_webhook_started_is_resumed_outside_it(file_saver, effects, mode):
    refund = file_saver.ledger.once(refund_function(effects, mode))

    async def pay(state):
        return {"results": [await done(refund(5)), interrupt("Send the receipt?")]}

    @file_saver.ledger.once(key=lambda event: event)
    @mode.node
    async def on_event(event):
        await run(mode, graph, {}, config())

    graph = mode.graph(file_saver, pay)
    mode.call(on_event, "event-1")
    assert (mode.invoke(graph, YES)["results"], effects.all) == (["receipt 1", "yes"], [5])


# A model's request.


@pytest.mark.parametrize("shape", ["ToolNode", "create_agent"])
@pytest.mark.parametrize("retry", ["middleware", "resume", "fork"])
@pytest.mark.parametrize("amounts", [(5, 6), (5, 5)])
@pytest.mark.parametrize("call_id", ["", "call_0"])
def test_requests_with_one_id_each_pay_once(file_saver, effects, mode, shape, retry, amounts, call_id):
    refund, fails = file_saver.ledger.once(refund_function(effects)), Fails()

    @tool
    def order(amount: int) -> str:
        """Pay, and then do what can fail."""
        receipt = refund(amount)
        fails()
        return receipt

    model = asks_for(*[("order", {"amount": amount}, call_id) for amount in amounts])
    if shape == "create_agent":
        graph = create_agent(
            model, [order], middleware=[RETRY_TOOLS] * (retry == "middleware"), checkpointer=file_saver
        )
    elif retry == "middleware":
        wrappers = {"wrap_tool_call": RETRY_TOOLS.wrap_tool_call, "awrap_tool_call": RETRY_TOOLS.awrap_tool_call}
        graph = tool_loop(file_saver, [order], model, **wrappers)
    else:
        graph = tool_loop(file_saver, [order], model)
    with suppress(ConnectionError):
        mode.invoke(graph, ASK)
    result = mode.invoke(graph, None, graph.get_state(config()).config if retry == "fork" else None)
    assert (result["messages"][-1].text[:5], sorted(effects.all)) == ("Done:", list(amounts))


@pytest.mark.parametrize("shape", ["Send", "steps", "loop in a node"])
def test_one_request_for_three_recipients_reaches_each_once(file_saver, effects, mode, shape):
    @file_saver.ledger.once
    @tool
    def notify(to: Annotated[str, InjectedState("to")]) -> str:
        """Tell the customer."""
        effects.add(to)
        return f"told {to}"

    class Told(State):
        messages: Annotated[list, add_messages]

    async def tell(state):
        recipients = {"Send": state.get("value"), "steps": "abc"[len(state["results"]) :][:1]}.get(shape, "abc")
        answers = [await run(mode, ToolNode([notify]), state | {"to": to}) for to in recipients]
        return {"results": [answer["messages"][0].text for answer in answers]}

    model = asks_for(("notify", {}, "call_0"))
    builder = StateGraph(Told).add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("review", lambda _: {}).add_node("tell", mode.node(tell))
    builder.add_edge(START, "model").add_edge("model", "review")
    if shape == "Send":
        builder.add_conditional_edges("review", lambda state: [Send("tell", state | {"value": to}) for to in "abc"])
    else:
        builder.add_edge("review", "tell").add_conditional_edges("tell", lambda s: END if s["results"][2:] else "tell")
    graph, told = builder.compile(checkpointer=file_saver), ["told a", "told b", "told c"]
    assert mode.invoke(graph, ASK)["results"] == told
    for node in ("tell", "review"):
        before = [state.config for state in graph.get_state_history(config()) if node in state.next][-1]
        assert mode.invoke(graph, None, before)["results"] == told
    assert sorted(effects.all) == ["a", "b", "c"]


def test_a_guard_below_tool_leaves_out_a_default_that_is_new_each_time_too(file_saver, effects):
    class Arguments(BaseModel):
        amount: int
        reference: str = Field(default_factory=lambda: uuid4().hex)

    @tool("pay", args_schema=Arguments)
    @file_saver.ledger.once
    def refund(amount, reference=""):
        """Pay money back."""
        return effects.add(amount)

    agent = tool_loop(None, [refund], asks_for(("pay", {"amount": 5}, "a")))
    fails = Fails()
    builder = StateGraph(State).add_node("pay", lambda _: agent.invoke(ASK) and fails(), retry_policy=RETRY)
    builder.add_edge(START, "pay").compile(checkpointer=file_saver).invoke({}, config())
    assert effects.all == [5]


async def test_a_call_that_outlives_its_failed_tool_is_still_that_tools(file_saver, effects):
    refund, fails, stragglers = file_saver.ledger.once(refund_function(effects, ASYNC)), Fails(), []

    async def later():
        await asyncio.sleep(0.05)
        return await refund(5)

    @tool
    async def order(amount: int) -> str:
        """Pay, while something else may fail."""
        if amount:
            stragglers.append(asyncio.create_task(later()))
            fails()
        return str(await asyncio.gather(*stragglers) if amount else await asyncio.sleep(0.3))

    model = asks_for(("order", {"amount": 5}, ""), ("order", {"amount": 0}, ""))
    await tool_loop(file_saver, [order], model, awrap_tool_call=RETRY_TOOLS.awrap_tool_call).ainvoke(ASK, config())
    assert effects.all == [5]


@pytest.mark.parametrize("was_cached", [False, True])
def test_a_node_that_gains_or_loses_a_cache_policy_does_not_pay_again(file_saver, effects, was_cached):
    refund, fail = file_saver.ledger.once(refund_function(effects), grace=0.01), Fails()

    def pay(state):
        refund(5)
        fail()

    def build(is_cached):
        inner = StateGraph(State).add_node(pay, cache_policy=CachePolicy() if is_cached else None)
        inner = inner.add_edge(START, "pay").compile(cache=InMemoryCache())
        return line_graph(State, file_saver, ("first", lambda state: {}), ("inner", inner))

    with pytest.raises(ConnectionError):
        build(was_cached).invoke({}, config())
    graph = build(not was_cached)
    graph.update_state(config(), {"value": 1})
    with pytest.raises(ConflictError, match="another cache policy") as stop:
        graph.invoke(None, config())
    file_saver.ledger.resolve(stop.value.call_id, happened=True)
    graph.invoke(None, config())

    assert effects.all == [5]
