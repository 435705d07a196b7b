"""A call that is made again is replayed, and a call that only looks the same runs."""

import asyncio
import threading
from typing import Annotated
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware, wrap_tool_call
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolRuntime
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel, Field

from repo_checkpointer import ConflictError

from ..backends.children import wait_until
from ..support import ScriptedModel, calls_then_answers, config, line_graph
from .support import (
    ASK,
    REFUND,
    RETRY,
    Fails,
    State,
    before_tools,
    done,
    refund_function,
    refund_tool,
    statuses,
    tool_loop,
)


def after_each_tool(mode, hook):
    @wrap_tool_call
    @mode.node
    async def middleware(request, handler):
        answer = await done(handler(request))
        hook()
        return answer

    return middleware


def test_a_node_that_fails_after_its_call_is_retried_with_the_result(saver, effects, mode):
    refund, fails = saver.ledger.once(refund_function(effects, mode)), Fails(2)

    async def node(state):
        receipt = await done(refund(5))
        fails()
        return {"results": [receipt]}

    assert mode.invoke(mode.retrying(saver, node), {})["results"] == ["receipt 1"]
    assert effects.all == [5]


@pytest.mark.parametrize("name", [None, "old_name"])
def test_tool_retry_middleware_replays_a_tool_that_had_returned(saver, effects, mode, name):
    fails = Fails()
    agent = create_agent(
        calls_then_answers(REFUND),
        [saver.ledger.once(refund_tool(effects, mode), name=name)],
        middleware=[ToolRetryMiddleware(initial_delay=0, jitter=False), after_each_tool(mode, fails)],
        checkpointer=saver,
    )
    assert mode.invoke(agent, ASK)["messages"][-1].text == "Done: receipt 1"
    assert (effects.all, fails.left) == ([5], -1)


def test_tool_retry_middleware_replays_the_guarded_calls_inside_a_tool(file_saver, effects, mode):
    refund, fails = file_saver.ledger.once(refund_function(effects, mode)), Fails()

    @tool
    @mode.node
    async def close_order() -> str:
        """Refund both items."""
        receipts = [await done(refund(5)), await done(refund(5))]
        fails()
        return " and ".join(receipts)

    retry = ToolRetryMiddleware(initial_delay=0, jitter=False)
    model = calls_then_answers(("close_order", {}))
    agent = create_agent(model, [close_order], middleware=[retry], checkpointer=file_saver)
    assert mode.invoke(agent, ASK)["messages"][-1].text == "Done: receipt 1 and receipt 2"
    assert effects.all == [5, 5]


@pytest.mark.parametrize("shape", ["above @tool", "below @tool", "in a runnable"])
def test_a_tool_may_invoke_a_guarded_runnable_twice_on_purpose_and_its_retry_does_not(file_saver, effects, shape):
    once, function, fails = file_saver.ledger.once, refund_function(effects), Fails()
    refund = once(tool(function)) if shape == "above @tool" else tool(once(function))
    if shape == "in a runnable":
        refund = RunnableLambda(lambda args, guarded=refund.func: guarded(**args))

    @tool
    def close_order() -> str:
        """Refund both items."""
        receipts = [refund.invoke({"amount": 5}) for _ in range(2)]
        fails()
        return " and ".join(receipts)

    retry, model = ToolRetryMiddleware(initial_delay=0, jitter=False), calls_then_answers(("close_order", {}))
    agent = create_agent(model, [close_order], middleware=[retry], checkpointer=file_saver)
    assert agent.invoke(ASK, config())["messages"][-1].text == "Done: receipt 1 and receipt 2"
    assert effects.all == [5, 5]


@pytest.mark.parametrize("how", ["under the outer call's id", "with its own callbacks"])
def test_a_tool_may_invoke_a_guarded_tool_twice_in_other_ways(file_saver, effects, how):
    refund = file_saver.ledger.once(refund_tool(effects))

    @tool
    def close_order(runtime: ToolRuntime) -> str:
        """Refund both items."""
        call = {"type": "tool_call", "name": "refund", "args": {"amount": 5}, "id": runtime.tool_call_id}
        for options in (None, {"callbacks": [BaseCallbackHandler()]}):
            refund.invoke(call) if "id" in how else refund.invoke(call["args"], options)
        return "closed"

    tool_loop(file_saver, [close_order], calls_then_answers(("close_order", {}))).invoke(ASK, config())
    assert effects.all == [5, 5]


def test_an_argument_that_a_middleware_adds_tells_calls_apart(file_saver, effects):
    @file_saver.ledger.once
    @tool
    def notify(text: str, channel: str = "email") -> str:
        """Tell the customer."""
        return effects.add(channel)

    def on_both(request, execute):
        call = request.tool_call
        calls = [call | {"args": call["args"] | {"channel": channel}} for channel in ("email", "sms")]
        return [execute(request.override(tool_call=each)) for each in (call, *calls)][-1]

    model = calls_then_answers(("notify", {"text": "Hi"}))
    tool_loop(file_saver, [notify], model, wrap_tool_call=on_both).invoke(ASK, config())
    assert effects.all == ["email", "sms"]


def test_a_guarded_call_that_is_entered_again_replays_the_calls_inside_it(file_saver, effects, mode):
    refund, fails = file_saver.ledger.once(refund_function(effects, mode)), Fails()

    @file_saver.ledger.once(retry_on=ConnectionError)
    @mode.node
    async def close_order():
        receipt = await done(refund(5))
        fails()
        return receipt

    async def node(state):
        try:
            await done(close_order())
        except ConnectionError:
            return {"results": [await done(close_order())]}

    assert mode.invoke(mode.graph(file_saver, node), {})["results"] == ["receipt 1"]
    assert effects.all == [5]


def test_calls_inside_a_replayed_call_do_not_shift_the_calls_after_it(file_saver, effects, mode):
    refund, fails = file_saver.ledger.once(refund_function(effects, mode)), Fails()

    @file_saver.ledger.once
    @mode.node
    async def close_order():
        return await done(refund(5))

    async def node(state):
        first = await done(close_order())
        fails()
        return {"results": [first, await done(refund(5))]}

    assert mode.invoke(mode.retrying(file_saver, node), {})["results"] == ["receipt 1", "receipt 2"]
    assert effects.all == [5, 5]


def test_a_sibling_that_fails_in_one_tool_node_does_not_repeat_the_call(saver, effects, mode):
    fails = Fails()

    @tool
    def look_up() -> str:
        """Fails once, when the refund is through."""
        wait_until(lambda: statuses(saver) == ["done"])
        fails()
        return "found"

    tools = [saver.ledger.once(refund_tool(effects, mode)), look_up]
    graph = tool_loop(saver, tools, calls_then_answers(REFUND, ("look_up", {})))
    with pytest.raises(ConnectionError):
        mode.invoke(graph, ASK)
    assert [m.text for m in mode.invoke(graph, None)["messages"][2:4]] == ["receipt 1", "found"]
    assert effects.all == [5]


def test_a_sibling_that_interrupts_in_one_tool_node_does_not_repeat_the_call(file_saver, effects, mode):
    @tool
    def ask() -> str:
        """Asks a person, when the refund is through."""
        wait_until(lambda: statuses(file_saver) == ["done"])
        return interrupt("Anything else?")

    tools = [file_saver.ledger.once(refund_tool(effects, mode)), ask]
    graph = tool_loop(file_saver, tools, calls_then_answers(REFUND, ("ask", {})))
    mode.invoke(graph, ASK)
    assert [m.text for m in mode.invoke(graph, Command(resume="no"))["messages"][2:4]] == ["receipt 1", "no"]
    assert effects.all == [5]


def test_each_send_runs_once_though_the_arguments_are_identical(saver, effects, mode):
    refund, failed = saver.ledger.once(refund_function(effects, mode)), set()

    async def pay(number):
        await done(refund(5))
        if number not in failed:
            failed.add(number)
            raise ConnectionError
        return {"results": [number]}

    builder = StateGraph(State).add_node("pay", mode.node(pay), retry_policy=RETRY)
    builder.add_conditional_edges(START, lambda _: [Send("pay", number) for number in range(4)])
    assert mode.invoke(builder.compile(checkpointer=saver), {})["results"] == [0, 1, 2, 3]
    assert effects.all == [5] * 4


def test_identical_calls_in_one_message_each_run_once(file_saver, effects, mode):
    graph = tool_loop(
        file_saver, [file_saver.ledger.once(refund_tool(effects, mode))], calls_then_answers(*[REFUND] * 3)
    )
    mode.invoke(graph, ASK)
    mode.invoke(graph, None, before_tools(graph))
    assert effects.all == [5, 5, 5]


def test_a_provider_that_reuses_call_0_gets_each_call_run(saver, effects, mode):
    def script(messages):
        call = {"name": "refund", "args": {"amount": 5}, "id": "call_0"}
        return AIMessage("", tool_calls=[call]) if len(messages) < 6 else "Done"

    refund = saver.ledger.once(refund_tool(effects, mode))
    result = mode.invoke(tool_loop(saver, [refund], ScriptedModel(script=script)), ASK)
    assert [m.text for m in result["messages"] if m.type == "tool"] == ["receipt 1", "receipt 2", "receipt 3"]


def test_a_loop_in_a_node_repeats_a_call_on_purpose_and_its_retry_does_not(saver, effects, mode):
    refund, fails = saver.ledger.once(refund_function(effects, mode)), Fails()

    async def node(state):
        receipts = [await done(refund(5)), await done(refund(5))]
        fails()
        return {"results": [*receipts, await done(refund(5))]}

    assert mode.invoke(mode.retrying(saver, node), {})["results"] == ["receipt 1", "receipt 2", "receipt 3"]
    assert effects.all == [5, 5, 5]


@pytest.mark.parametrize("checkpointer", [None, True, False])
def test_a_loop_in_a_subgraph_repeats_a_call_on_purpose(file_saver, effects, mode, checkpointer):
    refund = file_saver.ledger.once(refund_function(effects, mode))

    async def pay(state):
        return {"results": [await done(refund(5))]}

    inner = StateGraph(State).add_node("pay", mode.node(pay)).add_edge(START, "pay")
    inner.add_conditional_edges("pay", lambda state: "pay" if len(state["results"]) % 3 else "__end__")
    subgraph = inner.compile(checkpointer=checkpointer)

    async def node(state):
        await done(mode.run(subgraph, {}))

    graph = mode.graph(file_saver, node)
    for _ in range(2):
        mode.invoke(graph, {})
    assert effects.all == [5] * 6


def test_an_unsaved_subgraph_that_had_tried_twice_replays_its_one_effect(file_saver, effects, mode):
    refund = file_saver.ledger.once(refund_tool(effects, mode, before=Fails()), retry_on=ConnectionError)
    model = ScriptedModel(script=lambda messages: "Done" if "receipt" in messages[-1].text else [REFUND])
    subgraph, fails = tool_loop(False, [refund], model, handle_tool_errors=True), Fails()

    async def node(state):
        await done(mode.run(subgraph, ASK))
        fails()

    graph = mode.graph(file_saver, node)
    with pytest.raises(ConnectionError):
        mode.invoke(graph, {})
    mode.invoke(graph, None)
    assert effects.all == [5]


def test_a_new_turn_repeats_a_request(saver, effects, mode):
    agent = create_agent(
        calls_then_answers(REFUND), [saver.ledger.once(refund_tool(effects, mode))], checkpointer=saver
    )
    answers = [mode.invoke(agent, ASK)["messages"][-1].text for _ in range(2)]
    assert answers == ["Done: receipt 1", "Done: receipt 2"]


def test_a_task_with_a_retry_policy_and_its_entrypoint_both_replay(saver, effects, mode):
    refund, in_task, in_flow = saver.ledger.once(refund_function(effects, mode)), Fails(), Fails()

    @task(retry_policy=RETRY)
    @mode.node
    async def pay(amount):
        receipt = await done(refund(amount))
        in_task()
        return receipt

    @entrypoint(checkpointer=saver)
    @mode.node
    async def flow(_):
        receipts = [await done(pay(5)), await done(pay(5)), await done(refund(5))]
        in_flow()
        return receipts

    with pytest.raises(ConnectionError):
        mode.invoke(flow, {})
    assert mode.invoke(flow, None) == ["receipt 1", "receipt 2", "receipt 3"]
    assert effects.all == [5, 5, 5]


def test_a_replay_skips_the_tasks_that_the_call_started(file_saver, effects, mode):
    double, fails = task(mode.body(lambda number: 2 * number), name="double"), Fails()

    @file_saver.ledger.once
    @mode.node
    async def refund():
        return effects.add(await done(double(1)))

    @entrypoint(checkpointer=file_saver)
    @mode.node
    async def flow(_):
        await done(refund())
        fails()
        return await done(double(50))

    with pytest.raises(ConnectionError):
        mode.invoke(flow, {})
    assert (mode.invoke(flow, None), effects.all) == (100, [2])


def test_a_replay_skips_the_subgraphs_that_the_call_started_with_its_config(file_saver):
    builder = StateGraph(State).add_node("double", lambda state: {"value": 2 * state["value"]})
    subgraph, fails = builder.add_edge(START, "double").compile(), Fails()

    @file_saver.ledger.once
    def first(config):
        return subgraph.invoke({"value": 1}, config)["value"]

    def node(state, config):
        two = first(config)
        fails()
        return {"results": [two, subgraph.invoke({"value": 50}, config)["value"]]}

    graph = StateGraph(State).add_node(node).add_edge(START, "node").compile(checkpointer=file_saver)
    with pytest.raises(ConnectionError):
        graph.invoke({}, config())
    assert graph.invoke(None, config())["results"] == [2, 100]


def test_a_replay_skips_the_subgraphs_that_a_tool_started_with_its_runtime(file_saver):
    subgraph, fails = line_graph(State, None, ("double", lambda state: {"value": 2 * state["value"]})), Fails()

    @file_saver.ledger.once
    @tool
    def first(runtime: ToolRuntime) -> int:
        """Double 1."""
        return subgraph.invoke({"value": 1}, runtime.config)["value"]

    @tool
    def second() -> int:
        """Double 50, when the first is through. LangGraph numbers a task's subgraphs as they start."""
        assert first_is_through.acquire(timeout=30)
        fails()
        return subgraph.invoke({"value": 50})["value"]

    def run_tool(request, run):
        result = run(request)
        if request.tool_call["name"] == "first":
            first_is_through.release()
        return result

    first_is_through = threading.Semaphore(0)
    model = calls_then_answers(("first", {}), ("second", {}))
    graph = tool_loop(file_saver, [first, second], model, wrap_tool_call=run_tool)
    with pytest.raises(ConnectionError):
        graph.invoke(ASK, config())
    assert [m.text for m in graph.invoke(None, config())["messages"][2:4]] == ["2", "100"]


def test_the_way_on_from_a_diverged_retry_repeats_no_call(file_saver, effects):
    refund, amounts = file_saver.ledger.once(refund_function(effects), grace=0.01), iter([7, 9])

    def pay(state):
        refund(5), refund(next(amounts))
        raise ConnectionError

    graph = line_graph(State, file_saver, pay, ("close", lambda state: {"results": ["closed"]}))
    with pytest.raises(ConnectionError):
        graph.invoke({}, config())
    with pytest.raises(ConflictError, match="as_node='pay'"):
        graph.invoke(None, config())
    graph.update_state(config(), {}, as_node="pay")
    assert (graph.invoke(None, config())["results"], effects.all) == (["closed"], [5, 7])


def test_a_model_that_changes_its_mind_inside_one_task_is_an_error(saver, effects, mode):
    refund, amounts = saver.ledger.once(refund_function(effects, mode), grace=0.01), iter([5, 7, 9])

    async def node(state):
        await done(refund(next(amounts)))
        raise ConnectionError

    with pytest.raises(ConflictError, match=r'diverged.*"amount": 5.*"amount": 7'):
        mode.invoke(mode.retrying(saver, node), {})
    assert (effects.all, next(amounts)) == ([5], 9)


def test_side_by_side_calls_may_come_in_another_order_on_a_retry(file_saver, effects):
    refund, fails = file_saver.ledger.once(refund_function(effects), grace=60), Fails()

    def node(state):
        if fails.left:
            refund(2)
            fails()
        return {"results": RunnableLambda(refund).batch([1, 2])}

    builder = StateGraph(State).add_node(node, retry_policy=RETRY).add_edge(START, "node")
    assert builder.compile(checkpointer=file_saver).invoke({}, config())["results"] == ["receipt 2", "receipt 1"]
    assert effects.all == [2, 1]


@pytest.mark.parametrize("shape", ["tool_node", "create_agent"])
def test_time_travel_to_the_tools_step_replays(saver, effects, mode, shape):
    tools = [saver.ledger.once(refund_tool(effects, mode))]
    graph = (
        tool_loop(saver, tools)
        if shape == "tool_node"
        else create_agent(calls_then_answers(REFUND), tools, checkpointer=saver)
    )
    mode.invoke(graph, ASK)
    assert mode.invoke(graph, None, before_tools(graph))["messages"][-1].text == "Done: receipt 1"
    assert effects.all == [5]


def test_time_travel_replays_a_tool_that_a_node_of_ones_own_invokes(file_saver, effects):
    refund, model = file_saver.ledger.once(refund_tool(effects)), calls_then_answers(REFUND)
    graph = line_graph(
        MessagesState,
        file_saver,
        ("model", lambda state: {"messages": [model.invoke(state["messages"])]}),
        ("tools", lambda state: {"messages": [refund.invoke(call) for call in state["messages"][-1].tool_calls]}),
    )
    graph.invoke(ASK, config())
    assert (graph.invoke(None, before_tools(graph))["messages"][-1].text, effects.all) == ("receipt 1", [5])


def test_time_travel_replays_a_tool_with_a_default_that_is_new_each_time(file_saver, effects):
    class Arguments(BaseModel):
        amount: int
        reference: str = Field(default_factory=lambda: uuid4().hex)

    refund = tool("refund", args_schema=Arguments, description="Pay.")(lambda amount, reference="": effects.add(amount))
    graph = tool_loop(file_saver, [file_saver.ledger.once(refund)])
    graph.invoke(ASK, config())
    graph.invoke(None, before_tools(graph))
    assert effects.all == [5]


def test_time_travel_replays_a_guarded_function_under_a_tool_of_another_name(file_saver, effects, mode):
    renamed = tool("pay_back")(file_saver.ledger.once(refund_function(effects, mode)))
    graph = tool_loop(file_saver, [renamed], calls_then_answers(("pay_back", {"amount": 5})))
    mode.invoke(graph, ASK)
    mode.invoke(graph, None, before_tools(graph))
    assert effects.all == [5]


@pytest.mark.parametrize("way", ["update_state", "get_state"])
def test_a_fork_of_an_unfinished_tools_step_replays(file_saver, effects, mode, way):
    fails = Fails()

    @tool
    def look_up() -> str:
        """Fails once, when the refund is through."""
        wait_until(lambda: statuses(file_saver) == ["done"])
        fails()
        return "found"

    tools = [file_saver.ledger.once(refund_tool(effects, mode)), look_up]
    graph = tool_loop(file_saver, tools, calls_then_answers(REFUND, ("look_up", {})))
    with pytest.raises(ConnectionError):
        mode.invoke(graph, ASK)
    state = graph.get_state(config())
    if way == "update_state":
        reworded = state.values["messages"][0].model_copy(update={"content": "Please."})
        graph.update_state(config(), {"messages": [reworded]}, as_node="model")
    result = mode.invoke(graph, None, state.config if way == "get_state" else config())
    assert [m.text for m in result["messages"][2:4]] == ["receipt 1", "found"]
    assert effects.all == [5]


def test_a_fork_that_changes_the_arguments_is_a_new_call(file_saver, effects):
    graph = tool_loop(file_saver, [file_saver.ledger.once(refund_tool(effects))])
    request = graph.invoke(ASK, config())["messages"][1]
    request.tool_calls[0]["args"] = {"amount": 7}
    graph.invoke(None, graph.update_state(before_tools(graph), {"messages": [request]}))
    assert effects.all == [5, 7]


def test_a_subgraph_in_a_tool_may_repeat_a_call_under_that_tools_id(file_saver, effects):
    refund = file_saver.ledger.once(refund_function(effects))
    subgraph = line_graph(MessagesState, None, *[(name, lambda _: refund(5) and {}) for name in "ab"])

    @tool
    def close_order(state: Annotated[dict, InjectedState]) -> str:
        """Hands the conversation to a subgraph."""
        return str(len(subgraph.invoke(state)))

    tool_loop(file_saver, [close_order], calls_then_answers(("close_order", {}))).invoke(ASK, config())
    assert effects.all == [5, 5]


async def test_a_sync_tool_that_outlives_an_async_timeout_is_waited_for(saver, effects):
    retried = threading.Event()
    refund = saver.ledger.once(refund_tool(effects, after=lambda: retried.wait(60)))

    async def node(state, runtime):
        call = asyncio.ensure_future(refund.ainvoke({"amount": 5}))
        if runtime.execution_info.node_attempt == 1:
            await asyncio.to_thread(wait_until, lambda: effects.all)
            await asyncio.wait_for(call, 0.001)
        await asyncio.wait([call], timeout=0.05)
        assert not call.done()
        retried.set()
        return {"results": [await call]}

    retry = RetryPolicy(initial_interval=0.001, jitter=False, retry_on=TimeoutError)
    builder = StateGraph(State).add_node(node, retry_policy=retry, timeout=120).add_edge(START, "node")
    assert (await builder.compile(checkpointer=saver).ainvoke({}, config()))["results"] == ["receipt 1"]
    assert effects.all == [5]


def test_deepagents_subagents_replay_and_start_anew_in_a_new_turn(file_saver, effects, mode):
    from deepagents import create_deep_agent

    clerk = {
        "name": "clerk",
        "description": "Pays refunds.",
        "system_prompt": "Pay what you are told to.",
        "model": calls_then_answers(REFUND),
        "tools": [file_saver.ledger.once(refund_tool(effects, mode))],
        "middleware": [after_each_tool(mode, Fails())],
    }
    model = calls_then_answers(("task", {"description": "Refund it.", "subagent_type": "clerk"}))
    agent = create_deep_agent(model, subagents=[clerk], checkpointer=file_saver)
    with pytest.raises(ConnectionError):
        mode.invoke(agent, ASK)
    assert mode.invoke(agent, None)["messages"][-1].text == "Done: Done: receipt 1"
    assert mode.invoke(agent, ASK)["messages"][-1].text == "Done: Done: receipt 2"
