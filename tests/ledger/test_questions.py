"""Calls and interrupt(): no effect repeats, and no answer reaches the wrong question."""

import asyncio
import threading
import time
from functools import partial

import pytest
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.graph import MessagesState
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt

from repo_checkpointer import ConflictError, InDoubtError, UsageError

from ..support import calls_then_answers, config, line_graph
from .support import ASK, ASYNC, REFUND, SYNC, Fails, before_tools, done, refund_function, statuses, tool_loop


def asking(effects, mode, after=lambda: None):
    def refund(amount: int) -> str:
        """Pay money back, if a person agrees."""
        if interrupt(f"Pay {amount}?") != "yes":
            return "declined"
        receipt = effects.add(amount)
        after()
        return receipt

    return mode.body(refund)


def question(result):
    return result["__interrupt__"][0].value


def test_a_node_that_calls_and_then_asks_replays_the_call(saver, effects, mode):
    refund = saver.ledger.once(refund_function(effects, mode))

    async def node(state):
        return {"results": [await done(refund(5)), interrupt("Close the order?")]}

    graph = mode.graph(saver, node)
    mode.invoke(graph, {})
    assert mode.invoke(graph, Command(resume="yes"))["results"] == ["receipt 1", "yes"]
    assert effects.all == [5]


def test_a_tool_that_asks_first_runs_once_after_the_answer(saver, effects, mode):
    refund = saver.ledger.once(tool(asking(effects, mode)), asks_first=True)
    agent = create_agent(calls_then_answers(REFUND), [refund], checkpointer=saver)
    assert question(mode.invoke(agent, ASK)) == "Pay 5?"
    assert (effects.all, statuses(saver)) == ([], ["suspended"])
    assert mode.invoke(agent, Command(resume="yes"))["messages"][-1].text == "Done: receipt 1"
    assert (effects.all, statuses(saver)) == ([5], ["done"])


def test_a_tool_that_asks_without_saying_so_is_in_doubt_and_names_the_option(file_saver, effects, mode):
    graph = tool_loop(file_saver, [file_saver.ledger.once(tool(asking(effects, mode)))])
    mode.invoke(graph, ASK)
    with pytest.raises(InDoubtError, match="asks_first=True"):
        mode.invoke(graph, Command(resume="yes"))
    assert effects.all == []


@pytest.mark.parametrize("key", [None, lambda amount: amount], ids=["no key", "business key"])
def test_a_replay_uses_up_its_yes_so_that_a_declined_payment_stays_unpaid(file_saver, effects, mode, key):
    refund = file_saver.ledger.once(asking(effects, mode), asks_first=True, key=key)

    async def node(state):
        return {"results": [await done(refund(5)), await done(refund(500))]}

    graph = mode.graph(file_saver, node)
    mode.invoke(graph, {})
    assert question(mode.invoke(graph, Command(resume="yes"))) == "Pay 500?"
    assert mode.invoke(graph, Command(resume="no"))["results"] == ["receipt 1", "declined"]
    assert effects.all == [5]


def test_a_call_that_was_settled_by_hand_uses_up_its_yes_too(file_saver, effects, mode):
    refund = file_saver.ledger.once(asking(effects, mode, after=Fails()), asks_first=True)

    async def node(state):
        return {"results": [await done(refund(5)), await done(refund(500))]}

    graph = mode.graph(file_saver, node)
    asked = mode.invoke(graph, {})["__interrupt__"][0]
    with pytest.raises(ConnectionError):
        mode.invoke(graph, Command(resume={asked.id: "yes"}))
    file_saver.ledger.resolve(file_saver.ledger.calls()[0].id, happened=True, result="found it")
    assert question(mode.invoke(graph, None)) == "Pay 500?"
    assert effects.all == [5]


@pytest.mark.parametrize("name", [None, "old_name", "that of the tool above it"])
@pytest.mark.parametrize("answers", [("yes", "no", "yes"), ("no", "yes", "no")])
def test_calls_that_ask_side_by_side_each_get_their_own_answer(file_saver, effects, mode, answers, name):
    def later_calls_first(request, execute):
        time.sleep(0.01 * (3 - request.tool_call["args"]["amount"]))
        return execute(request)

    async def alater_calls_first(request, execute):
        await asyncio.sleep(0.01 * (3 - request.tool_call["args"]["amount"]))
        return await execute(request)

    once, function = partial(file_saver.ledger.once, asks_first=True, grace=60), asking(effects, mode)
    if name == "that of the tool above it":
        function.__name__ = "pay_back"
        refund = tool("refund")(once(function, name="refund"))
    else:
        refund = once(tool(function), name=name)
    model = calls_then_answers(*[("refund", {"amount": amount}) for amount in (1, 2, 3)])
    graph = tool_loop(file_saver, [refund], model, wrap_tool_call=later_calls_first, awrap_tool_call=alater_calls_first)
    result = mode.invoke(graph, ASK)
    for amount, answer in enumerate(answers, 1):
        assert question(result) == f"Pay {amount}?"
        result = mode.invoke(graph, Command(resume=answer))
    assert effects.all == [amount for amount, answer in enumerate(answers, 1) if answer == "yes"]


def test_a_call_that_starts_after_the_one_beside_it_has_asked_is_not_left_in_doubt(file_saver):
    second_has_started = asyncio.Event()

    @file_saver.ledger.once(asks_first=True)
    @tool
    async def refund(amount: int) -> str:
        """Pay money back, if a person agrees."""
        if amount == 2:
            second_has_started.set()
            await asyncio.sleep(0.2)
        return interrupt(f"Pay {amount}?")

    async def ask_and_close_the_loop():
        graph = tool_loop(file_saver, [refund], calls_then_answers(*[("refund", {"amount": n}) for n in (1, 2)]))
        assert question(await graph.ainvoke(ASK, config())) == "Pay 1?"
        await second_has_started.wait()

    asyncio.run(ask_and_close_the_loop())
    assert [call.status for call in file_saver.ledger.calls()] == ["suspended"] * 2


@pytest.mark.parametrize("unguarded_is", ["first", "second"])
def test_a_question_is_not_shown_if_an_unguarded_tool_would_get_its_answer(file_saver, effects, unguarded_is):
    asked = threading.Event()

    @tool
    def delete() -> str:
        """Delete the account, if a person agrees."""
        try:
            return effects.add("deleted") if interrupt("Delete?") == "yes" else "kept"
        finally:
            asked.set()

    def delete_goes_first(request, execute):
        assert request.tool_call["name"] == "delete" or asked.wait(60)
        return execute(request)

    def build(delete):
        asked.clear()
        return tool_loop(file_saver, [refund, delete], calls_then_answers(*calls), wrap_tool_call=delete_goes_first)

    refund = file_saver.ledger.once(tool(asking(effects, SYNC)), asks_first=True)
    calls = [("delete", {}), REFUND][:: 1 if unguarded_is == "first" else -1]
    if unguarded_is == "first":
        result = build(delete).invoke(ASK, config())
    else:
        with pytest.raises(UsageError, match="Guard each tool that calls interrupt"):
            build(delete).invoke(ASK, config())
        delete = file_saver.ledger.once(delete, asks_first=True)
        build = lambda delete: tool_loop(file_saver, [refund, delete])  # noqa: E731
        result = build(delete).invoke(None, config())
    for _ in calls:
        result = build(delete).invoke(Command(resume="yes" if question(result) == "Pay 5?" else "no"), config())
    assert effects.all == [5]


@pytest.mark.parametrize("absent", ["bad arguments", "held back by a middleware", "left out by the node", "nested"])
def test_a_call_that_asks_does_not_wait_for_a_sibling_that_will_not_come(file_saver, effects, mode, absent):
    once = partial(file_saver.ledger.once, asks_first=True, grace=60)
    body = asking(effects, mode)
    if absent == "nested":
        confirm = once(body, name="confirm")

        @mode.node
        async def body(amount: int) -> str:
            """Pay money back, if a person agrees."""
            return await done(confirm(amount))

    refund = once(tool("refund")(body))
    model = calls_then_answers(
        ("refund", {"amount": "five" if absent == "bad arguments" else 5}), ("refund", {"amount": 6})
    )

    @mode.node
    async def hold_back(request, execute):
        if absent == "held back by a middleware" and request.tool_call["args"]["amount"] == 5:
            return ToolMessage("Not allowed.", tool_call_id=request.tool_call["id"])
        return await done(execute(request))

    @mode.node
    async def last_call_only(state):
        return {"messages": [await done(mode.run(refund, state["messages"][-1].tool_calls[-1]))]}

    tools = ToolNode([refund], **{"awrap_tool_call" if mode.is_async else "wrap_tool_call": hold_back})
    ask_model = ("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph = line_graph(MessagesState, file_saver, ask_model, ("tools", last_call_only if "node" in absent else tools))
    # A replay leaves its hooks on `ToolNode`, and the calls must be seen through them.
    other = line_graph(MessagesState, file_saver, ("node", lambda state: None))
    other.invoke(ASK, config("other"))
    assert file_saver.threads.replay(other, "other").differences == []
    started = time.monotonic()
    assert question(mode.invoke(graph, ASK)) == ("Pay 5?" if absent == "nested" else "Pay 6?")
    assert time.monotonic() - started < 30


def test_a_call_that_asks_waits_for_a_sibling_that_a_middleware_holds_for_long(file_saver, effects, mode):
    @mode.node
    async def delay_the_first(request, execute):
        seconds = 1.0 * (request.tool_call["args"]["amount"] == 5)
        await asyncio.sleep(seconds) if mode.is_async else time.sleep(seconds)
        return await done(execute(request))

    refund = file_saver.ledger.once(tool(asking(effects, mode)), asks_first=True, grace=60)
    wrapper = {"awrap_tool_call" if mode.is_async else "wrap_tool_call": delay_the_first}
    graph = tool_loop(file_saver, [refund], calls_then_answers(REFUND, ("refund", {"amount": 6})), **wrapper)
    assert question(mode.invoke(graph, ASK)) == "Pay 5?"
    assert (question(mode.invoke(graph, Command(resume="yes"))), effects.all) == ("Pay 6?", [5])


def test_gathered_calls_that_ask_keep_their_order(file_saver, effects):
    # gather() leaves the later calls running, and asyncio.run() cancels them: with no await, that cannot hit a body.
    @file_saver.ledger.once(asks_first=True)
    async def refund(amount):
        return asking(effects, SYNC)(amount)

    async def node(state):
        return {"results": await asyncio.gather(*(refund(amount) for amount in (1, 2, 3)))}

    graph = ASYNC.graph(file_saver, node)
    result = ASYNC.invoke(graph, {})
    for amount, answer in enumerate(("yes", "no", "yes"), 1):
        assert question(result) == f"Pay {amount}?"
        result = ASYNC.invoke(graph, Command(resume=answer))
    assert effects.all == [1, 3]


def test_time_travel_does_not_hand_an_old_answer_to_the_next_question(file_saver, effects, mode):
    refund = file_saver.ledger.once(tool(asking(effects, mode)), asks_first=True)
    model = calls_then_answers(REFUND, ("refund", {"amount": 500}))
    graph = tool_loop(file_saver, [refund], model)
    mode.invoke(graph, ASK)
    mode.invoke(graph, Command(resume="yes"))
    fork = graph.update_state(before_tools(graph), {"messages": []}, as_node="model")
    assert question(mode.invoke(graph, Command(resume="yes"), fork)) == "Pay 500?"
    assert effects.all == [5]


def test_another_answer_to_a_call_that_has_acted_is_an_error(file_saver, effects):
    graph = tool_loop(file_saver, [file_saver.ledger.once(tool(asking(effects, ASYNC)), asks_first=True)])
    ASYNC.invoke(graph, ASK)
    ASYNC.invoke(graph, Command(resume="yes"))
    graph.update_state(before_tools(graph), {"messages": []}, as_node="model")
    with pytest.raises(ConflictError, match=r'already acted on the answer "yes", and is now given "no"'):
        ASYNC.invoke(graph, Command(resume="no"), config())
    assert effects.all == [5]
