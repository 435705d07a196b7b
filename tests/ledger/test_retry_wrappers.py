"""Retries that LangGraph knows nothing of, by middleware or `with_retry()`, and one that it would not make."""

import time
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware, ToolRetryMiddleware, wrap_model_call, wrap_tool_call
from langchain_core.tools import tool
from langgraph.graph import MessagesState
from langgraph.graph.ui import push_ui_message, ui_message_reducer
from langgraph.types import Command, interrupt

from repo_checkpointer import ConflictError

from ..support import ScriptedModel, calls_then_answers, line_graph
from .support import ASK, REFUND, Fails, done, refund_function, refund_tool

AT_ONCE = {"initial_delay": 0, "jitter": False}


def billing(saver, effects, mode):
    """A middleware's function that charges twice for each request."""
    charge = saver.ledger.once(refund_function(effects, mode))

    async def bill(request, handler):
        await done(charge(1))
        await done(charge(1))
        return await done(handler(request))

    return mode.node(bill)


@pytest.mark.parametrize("retries", [1, 2])
def test_a_middlewares_calls_are_made_once_for_each_request_to_a_tool(file_saver, effects, mode, retries):
    fail = Fails(3)

    @tool
    def search(words: str):
        """Search."""
        fail()

    kinds = [type(f"Retry{number}", (ToolRetryMiddleware,), {}) for number in range(retries)]
    middleware = [kind(max_retries=4 // retries - 1, on_failure="error", **AT_ONCE) for kind in kinds]
    middleware.append(wrap_tool_call(billing(file_saver, effects, mode)))
    model = calls_then_answers(("search", {"words": "a"}))
    agent = create_agent(model, [search], middleware=middleware, checkpointer=file_saver)

    mode.invoke(agent, ASK)
    assert (fail.left, effects.all) == (-1, [1] * 2)
    mode.invoke(agent, ASK)
    assert effects.all == [1] * 4


def test_a_middlewares_calls_are_made_once_for_each_request_to_a_model(file_saver, effects, mode):
    fail = Fails(2)
    middleware = [ModelRetryMiddleware(**AT_ONCE), wrap_model_call(billing(file_saver, effects, mode))]
    model = ScriptedModel(script=lambda messages: fail() or "Done.")

    result = mode.invoke(create_agent(model, [], middleware=middleware, checkpointer=file_saver), ASK)

    assert (result["messages"][-1].text, effects.all) == ("Done.", [1] * 2)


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
