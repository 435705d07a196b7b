"""An answer reaches only the question that it was given for, whatever was retried or sent again in between."""

import operator
from contextlib import suppress
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import Command, Send, interrupt

from repo_checkpointer import ConflictError

from ..support import ScriptedModel, config, line_graph
from .support import ASK, RETRY, Fails, done, refund_function, refund_tool

APPROVE = Command(resume={"decisions": [{"type": "approve"}]})
YES = Command(resume="yes")


def question(result):
    [asked] = result["__interrupt__"]
    return asked.value


def amount_in(result):
    return question(result)["action_requests"][0]["args"]["amount"]


def retried_agent(saver, effects, mode, script):
    tools, approval = [saver.ledger.once(refund_tool(effects, mode))], HumanInTheLoopMiddleware({"refund": True})
    agent = create_agent(ScriptedModel(script=script), tools, middleware=[approval])
    graph = StateGraph(MessagesState).add_node("agent", agent, retry_policy=RETRY)
    return graph.add_edge(START, "agent").compile(checkpointer=saver)


def test_an_approval_for_a_retrys_request_is_not_spent_on_what_the_first_attempt_asks_next(file_saver, effects, mode):
    fail, amounts = Fails(), iter([5, 5000])

    def script(messages):
        fail()
        return "Done." if messages[-1].type == "tool" else [("refund", {"amount": next(amounts)})]

    graph = retried_agent(file_saver, effects, mode, script)
    assert amount_in(mode.invoke(graph, ASK)) == 5

    assert (amount_in(mode.invoke(graph, APPROVE)), effects.all) == (5000, [])
    assert "__interrupt__" not in mode.invoke(graph, APPROVE)
    assert effects.all == [5000]


def test_an_approval_that_a_retry_asks_for_again_does_not_approve_the_next_call(file_saver, effects, mode):
    fail = Fails()

    def script(messages):
        results = sum(message.type == "tool" for message in messages)
        if results == 1:
            fail()
        return [("refund", {"amount": (5, 5000)[results]})] if results < 2 else "Done."

    graph = retried_agent(file_saver, effects, mode, script)

    assert [amount_in(mode.invoke(graph, inputs)) for inputs in (ASK, APPROVE, APPROVE)] == [5, 5, 5000]
    assert effects.all == [5]


def asking_subgraph(mode, text, before=lambda: None):
    async def ask(state):
        before()
        return {"value": interrupt(text)}

    return mode.graph(None, ask)


def test_so_it_is_when_the_first_attempts_subgraph_had_finished(file_saver, effects, mode):
    refund, fail = file_saver.ledger.once(refund_function(effects, mode)), Fails()

    async def node(state):
        await done(mode.run(asking_subgraph(mode, "Pay 5?"), {}))
        fail()
        if interrupt("Pay 5000?") == "yes":
            await done(refund(5000))

    graph = mode.retrying(file_saver, node)
    asked = [question(mode.invoke(graph, inputs)) for inputs in ({}, YES, YES)]

    assert (asked, effects.all) == (["Pay 5?", "Pay 5?", "Pay 5000?"], [])


def test_a_plain_answer_for_a_nodes_second_subgraph_outlasts_an_error(file_saver, effects, mode):
    refund, fail = file_saver.ledger.once(refund_function(effects, mode)), Fails(0)

    async def node(state):
        await done(mode.run(asking_subgraph(mode, "Book?"), {}))
        await done(mode.run(asking_subgraph(mode, "Pay 5?", before=fail), {}))
        await done(refund(5))

    graph = mode.graph(file_saver, node)
    assert [question(mode.invoke(graph, inputs)) for inputs in ({}, YES)] == ["Book?", "Pay 5?"]
    fail.left = 1
    with pytest.raises(ConnectionError):
        mode.invoke(graph, YES)

    mode.invoke(graph, None)
    assert effects.all == [5]


def test_a_plain_answer_reaches_a_task_that_asked_on_a_retry(file_saver, effects, mode):
    refund, fail = file_saver.ledger.once(refund_function(effects, mode)), Fails()

    @task
    @mode.node
    async def review():
        fail()
        return interrupt("Pay 5?")

    @entrypoint(checkpointer=file_saver, retry_policy=RETRY)
    @mode.node
    async def flow(_):
        return await done(refund(5)) if await done(review()) == "yes" else None

    mode.invoke(flow, {})

    assert (mode.invoke(flow, YES), effects.all) == ("receipt 1", [5])


@pytest.mark.parametrize(("first_fails", "answers"), [(False, 1), (True, 2)])
def test_a_question_whose_id_changes_in_each_run_can_be_answered(file_saver, effects, mode, first_fails, answers):
    refund = file_saver.ledger.once(refund_function(effects, mode))

    async def look_up(state):
        if first_fails:
            raise ConnectionError

    async def settle(state):
        return {"value": await done(refund(5)) if interrupt("Pay 5?") == "yes" else None}

    async def unsaved(state):
        return await done(mode.run(mode.graph(False, settle), {}))

    async def node(state):
        with suppress(ConnectionError):
            await done(mode.run(mode.graph(None, look_up), {}))
        return await done(mode.run(mode.graph(None, unsaved), {}))

    graph = mode.graph(file_saver, node)
    results = [mode.invoke(graph, inputs) for inputs in ({}, *[YES] * answers)]

    assert (results[-1]["value"], effects.all) == ("receipt 1", [5])


# An answer that is sent again.


def failed_after_paying(saver, effects, mode, **options):
    """One node has asked and paid, and the next has failed before its own question."""
    refund, fail = saver.ledger.once(refund_function(effects, mode)), Fails()

    async def approve(state):
        if interrupt("Pay 5?") == "yes":
            await done(refund(5))

    async def act(state):
        fail()
        if interrupt("Pay 5000?") == "yes":
            await done(refund(5000))

    async def report(state):
        return {"value": interrupt("How shall I report?")}

    graph = mode.graph(saver, approve, act, report, **options)
    mode.invoke(graph, {})
    with pytest.raises(ConnectionError):
        mode.invoke(graph, YES)
    return graph


@pytest.mark.parametrize("is_updated", [False, True])
@pytest.mark.parametrize("breakpoints", [None, ["report"]])
def test_it_is_no_answer_to_the_next_nodes_question(file_saver, effects, mode, is_updated, breakpoints):
    graph = failed_after_paying(file_saver, effects, mode, interrupt_after=breakpoints)
    if is_updated:
        graph.update_state(config(), {"value": "seen by support"})

    with pytest.raises(ConflictError, match="already acted"):
        mode.invoke(graph, Command(resume="no"))
    assert (question(mode.invoke(graph, YES)), effects.all) == ("Pay 5000?", [5])


def test_after_a_person_has_given_a_nodes_result_an_answer_may_come_ahead(file_saver, effects, mode):
    graph = failed_after_paying(file_saver, effects, mode)
    graph.update_state(config(), None, as_node="act")

    assert mode.invoke(graph, Command(resume="by mail"))["value"] == "by mail"


class Claim(TypedDict, total=False):
    amount: int
    notes: Annotated[list, operator.add]
    messages: Annotated[list, add_messages]


def clicked_and_failed(saver, effects, mode, click, *, pays_in_next_node=False):
    refund, fail = saver.ledger.once(refund_function(effects, mode)), Fails()

    async def pay(state):
        await done(refund(state["amount"]))
        fail()

    async def settle(state):
        interrupt("Pay?")
        if not pays_in_next_node:
            await pay(state)

    nodes = [("settle", mode.node(settle)), *[("pay", mode.node(pay))] * pays_in_next_node]
    graph = line_graph(Claim, saver, *nodes)
    mode.invoke(graph, {"amount": 9, "messages": [HumanMessage("Hello.", id=id) for id in "ab"]})
    with pytest.raises(ConnectionError):
        mode.invoke(graph, click)
    return graph


@pytest.mark.parametrize("pays_in_next_node", [False, True])
def test_its_update_counts_once(file_saver, effects, mode, pays_in_next_node):
    click = Command(resume="yes", update={"amount": 5, "notes": ["lowered"], "messages": [("user", "Only 5.")]})
    graph = clicked_and_failed(file_saver, effects, mode, click, pays_in_next_node=pays_in_next_node)

    state = mode.invoke(graph, click)

    assert (state["amount"], state["notes"], len(state["messages"]), effects.all) == (5, ["lowered"], 3, [5])


def test_another_update_of_the_same_value_is_refused_and_the_thread_goes_on(file_saver, effects, mode):
    graph = clicked_and_failed(file_saver, effects, mode, Command(resume="yes", update={"amount": 5}))

    with pytest.raises(ConflictError, match="an update of 'amount' already"):
        mode.invoke(graph, Command(resume="yes", update={"amount": 7}))
    assert (mode.invoke(graph, None)["amount"], effects.all) == (5, [5])


def test_another_note_is_kept(file_saver, effects, mode):
    first, second = ({"role": "tool", "content": word} for word in ("first", "second"))
    graph = clicked_and_failed(file_saver, effects, mode, Command(resume="yes", update={"notes": [first]}))

    assert mode.invoke(graph, Command(resume="yes", update={"notes": [second]}))["notes"] == [first, second]


def test_its_send_is_not_sent_twice(file_saver, effects, mode):
    refund, fail = file_saver.ledger.once(refund_function(effects, mode)), Fails()

    async def approve(state):
        interrupt("Pay?")

    async def pay(state):
        await done(refund(state["amount"]))
        fail()

    builder = StateGraph(Claim).add_node("approve", mode.node(approve)).add_node("pay", mode.node(pay))
    graph = builder.add_edge(START, "approve").compile(checkpointer=file_saver)
    mode.invoke(graph, {})
    click = Command(resume="yes", goto=Send("pay", {"amount": 5}))
    with pytest.raises(ConnectionError):
        mode.invoke(graph, click)

    for _ in ("after the error", "after the end"):
        mode.invoke(graph, click)
        assert (graph.get_state(config()).next, effects.all) == ((), [5])


def test_the_removal_of_another_message_is_kept(file_saver, effects, mode):
    def click(**update):
        return Command(resume="yes", update=update)

    graph = clicked_and_failed(file_saver, effects, mode, click(messages=[RemoveMessage("a")]))

    assert [message.id for message in mode.invoke(graph, click(messages=[RemoveMessage("b")]))["messages"]] == []


def test_an_answer_may_come_ahead_at_a_breakpoint_after_a_goto(file_saver, effects, mode):
    refund = file_saver.ledger.once(refund_function(effects, mode))

    async def approve(state):
        interrupt("Pay?")
        await done(refund(5))

    builder = StateGraph(Claim).add_node("approve", mode.node(approve)).add_node("log", lambda state: None)
    builder.add_node("ship", lambda state: {"notes": [interrupt("How?")]}).add_edge("log", "ship")
    graph = builder.add_edge(START, "approve").compile(checkpointer=file_saver, interrupt_after=["log"])
    mode.invoke(graph, {})
    mode.invoke(graph, Command(resume="yes", goto="log"))

    assert mode.invoke(graph, Command(resume="by sea"))["notes"] == ["by sea"]
