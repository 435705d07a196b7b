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
from langchain_core.tools import InjectedToolArg, tool
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import InjectedState, ToolNode
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel, Field

from repo_checkpointer import ConflictError, RepoSaver

from ..support import ScriptedModel, calls_then_answers, cli, config, files_in, line_graph, records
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
    clerk, threads = line_graph(State, file_saver, ("close", lambda _: {"results": [close()]})), ["first", "second"]

    async def delegate(state):
        return await run(mode, clerk, {}, config(threads.pop(0)))

    assert mode.invoke(mode.retrying(file_saver, delegate), {})["results"] == ["receipt 1"]
    assert [(call.thread_id, call.status) for call in file_saver.ledger.calls()] == [("second", "done")] * 2
    assert (clerk.invoke(None, config("first"))["results"], effects.all) == (["receipt 1"], [5])


def test_a_caller_that_resumes_one_subagent_and_starts_another_has_both_pay(file_saver, effects, mode):
    refund, fails = file_saver.ledger.once(refund_function(effects)), Fails()
    clerk = line_graph(State, file_saver, ("pay", lambda _: {"results": [refund(5)]}))

    async def delegate(state):
        for thread in map(config, "ab"):
            await run(mode, clerk, None if clerk.get_state(thread).created_at else {}, thread)
            fails()

    mode.invoke(mode.retrying(file_saver, delegate), {})
    assert effects.all == [5, 5]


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


# Receivers.


def channel_class(saver, effects, mode, refuses=lambda channel: None, **options):
    class Channel:
        def __init__(self, name, token="first"):
            self.name, self.token, self.connection = name, token, object()

        @saver.ledger.once(retry_on=ConnectionRefusedError, grace=0.3, **options)
        @mode.body
        def send(self, text):
            refuses(self)
            effects.add(self.name)
            return f"sent by {self.name}"

    return Channel


@pytest.mark.parametrize("token", ["first", "second"])
def test_a_failure_of_one_object_does_not_give_its_number_to_another(file_saver, effects, mode, token):
    def refuses(channel):
        if channel.name == "sms":
            raise ConnectionRefusedError

    channel, tokens = channel_class(file_saver, effects, mode, refuses), ["first", token]

    async def tell(state):
        token = tokens.pop(0)
        for name in ("sms", "mail"):
            with suppress(ConnectionRefusedError):
                await done(channel(name, token).send("hi"))
        interrupt("Go on?")

    graph = mode.graph(file_saver, tell)
    mode.invoke(graph, {})
    mode.invoke(graph, YES)
    assert effects.all == ["mail"]


def test_a_loop_that_brings_a_new_client_after_a_refusal_keeps_its_key(file_saver, effects, mode):
    keys, fails = [], Fails(error=ConnectionRefusedError)
    channel = channel_class(
        file_saver, effects, mode, lambda _: (keys.append(file_saver.ledger.current_key()), fails())
    )

    async def tell(state):
        for _ in range(3):
            with suppress(ConnectionRefusedError):
                return {"results": [await done(channel("mail").send("hi")), interrupt("Go on?")]}

    graph = mode.graph(file_saver, tell)
    mode.invoke(graph, {})
    mode.invoke(graph, YES)
    assert (effects.all, len(keys), len(set(keys))) == (["mail"], 2, 1)


def test_objects_that_come_in_another_order_each_get_their_own_result(file_saver, effects, mode):
    channel, fails = channel_class(file_saver, effects, mode), Fails()

    async def tell(state):
        names = ["sms", "mail"] if fails.left > 0 else ["mail", "sms"]
        results = [await done(channel(name).send("hi")) for name in names]
        fails()
        return {"results": results}

    assert mode.invoke(mode.retrying(file_saver, tell), {})["results"] == ["sent by mail", "sent by sms"]
    assert effects.all == ["sms", "mail"]


def test_an_object_that_had_not_sent_yet_does_not_take_the_result_of_the_one_beside_it(file_saver, effects):
    channel, fails = channel_class(file_saver, effects, ASYNC), Fails()

    async def tell(state):
        if fails.left > 0:
            await channel("sms").send("hi")
            fails()
        return {"results": await asyncio.gather(*(channel(name).send("hi") for name in ("mail", "sms")))}

    assert ASYNC.invoke(ASYNC.retrying(file_saver, tell), {})["results"] == ["sent by mail", "sent by sms"]


def test_an_object_that_was_given_anothers_result_is_found_out(file_saver, effects, mode):
    channel, fails = channel_class(file_saver, effects, mode), Fails()

    async def tell(state):
        names = ["sms"] if fails.left > 0 else ["mail", "sms"]
        results = [await done(channel(name).send("hi")) for name in names]
        fails()
        return {"results": results}

    graph = mode.retrying(file_saver, tell)
    with pytest.raises(ConflictError, match="another receiver first"):
        mode.invoke(graph, {})
    graph.update_state(config(), None, as_node="__copy__")
    assert (mode.invoke(graph, None)["results"], effects.all) == (["sent by mail", "sent by sms"], ["sms", "mail"])


def test_nothing_of_a_receiver_is_stored_or_can_be_guessed(folder, tmp_path):
    def record(saver):
        @saver.ledger.once
        def send(text, password: Annotated[str, InjectedToolArg]):
            return "sent"

        line_graph(State, saver, ("send", lambda _: send("hi", "canary") and {})).invoke({}, config())

    digests = []
    for location in (folder, tmp_path / "other"):
        with RepoSaver(location) as saver:
            record(saver)
        assert not any(b"canary" in data for data in files_in(location).values())
        digests.append(records(location / "threads/t/pending_calls.jsonl")[-1]["receiver"])
    assert len(digests[0]) == 2 and set(digests[0].values()).isdisjoint(digests[1].values())
