"""Calls whose outcome nobody knows, and the ways to settle them."""

import asyncio
import getpass
import shlex
import threading
from datetime import UTC, datetime

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.tools import ToolException, tool
from langgraph.errors import NodeTimeoutError
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send, TimeoutPolicy, interrupt

from repo_checkpointer import ConflictError, EncodingError, InDoubtError, Outcome, UsageError

from ..backends.children import wait_until
from ..support import ScriptedModel, calls_then_answers, cli, config, line_graph
from .support import (
    ASK,
    ASYNC,
    REFUND,
    Fails,
    State,
    done,
    refund_function,
    refund_tool,
    statuses,
    tool_loop,
)


def paying(saver, mode, refund):
    async def pay(state):
        return {"results": [await done(refund(5))]}

    return mode.graph(saver, pay)


def in_doubt(saver, effects, mode, *, happened=True, **options):
    """A graph whose one call has raised, before or after its effect."""
    hooks = {"after" if happened else "before": Fails()}
    graph = paying(saver, mode, saver.ledger.once(refund_function(effects, mode, **hooks), **options))
    with pytest.raises(ConnectionError, match="the line dropped"):
        mode.invoke(graph, {})
    return graph


def insists(*amounts):
    """A model that asks for the next amount until it gets a receipt."""

    def script(messages):
        tries = sum(message.type == "tool" for message in messages)
        return (
            "Done"
            if "receipt" in messages[-1].text or tries == len(amounts)
            else [("refund", {"amount": amounts[tries]})]
        )

    return ScriptedModel(script=script)


@pytest.mark.parametrize("happened", [True, False])
def test_a_call_that_raised_is_in_doubt_until_it_is_settled(saver, effects, mode, happened):
    graph = in_doubt(saver, effects, mode, happened=happened)
    with pytest.raises(InDoubtError, match="the line dropped") as caught:
        mode.invoke(graph, None)
    saver.ledger.resolve(caught.value.call_id, happened=happened, result="receipt 1" if happened else None)
    assert mode.invoke(graph, None)["results"] == ["receipt 1"]
    assert effects.all == [5]


def test_the_command_in_the_error_settles_the_call(saver, effects):
    graph = in_doubt(saver, effects, ASYNC)
    with pytest.raises(InDoubtError) as caught:
        ASYNC.invoke(graph, None)
    line = next(line for line in str(caught.value).splitlines() if "--happened" in line)
    assert cli(None, *shlex.split(line.replace("[--result JSON]", "--result 17"))[1:]).exit_code == 0
    assert (ASYNC.invoke(graph, None)["results"], effects.all) == ([17], [5])


def test_who_settled_a_call_and_when_is_recorded(saver, effects):
    in_doubt(saver, effects, ASYNC)
    start = datetime.now(UTC).replace(microsecond=0)
    call = saver.ledger.resolve(saver.ledger.calls()[0].id[:8], happened=True, result={"id": 9})
    assert (call.status, call.result, call.args) == ("done", {"id": 9}, {"amount": 5})
    assert getpass.getuser() in call.settled_by
    assert start <= call.updated_at <= datetime.now(UTC)
    assert saver.ledger.calls("t") == [call]


def test_only_a_call_in_doubt_can_be_settled(file_saver, effects):
    in_doubt(file_saver, effects, ASYNC)
    ledger, call_id = file_saver.ledger, file_saver.ledger.calls()[0].id
    for wrong in ({"happened": "no"}, {"happened": None}, {"happened": False, "result": 1}):
        with pytest.raises(UsageError, match="happened=True"):
            ledger.resolve(call_id, **wrong)
    for unknown in ("", "nope"):
        with pytest.raises(UsageError, match="No call has the id"):
            ledger.resolve(unknown, happened=True)
    assert ledger.resolve(call_id, happened=True, by="support desk").settled_by == "support desk"
    with pytest.raises(ConflictError, match="is done, not in doubt"):
        ledger.resolve(call_id, happened=False)


def test_a_running_call_cannot_be_settled(saver, effects):
    def try_to_settle():
        assert statuses(saver) == ["running"]
        with pytest.raises(ConflictError, match="is running"):
            saver.ledger.resolve(saver.ledger.current_key(), happened=False)

    saver.ledger.once(refund_function(effects, after=try_to_settle), key=lambda amount: amount)(5)
    assert statuses(saver) == ["done"]


def test_retry_on_says_that_nothing_happened(saver, effects, mode):
    refund = saver.ledger.once(refund_function(effects, mode, before=Fails(2)), retry_on=[ConnectionError])

    async def node(state):
        return {"results": [await done(refund(5))]}

    assert mode.invoke(mode.retrying(saver, node), {})["results"] == ["receipt 1"]
    assert [(call.status, call.attempts, call.error) for call in saver.ledger.calls()] == [("done", 3, None)]


async def test_a_cancelled_call_is_in_doubt(saver, effects):
    @saver.ledger.once
    async def refund(amount):
        effects.add(amount)
        await asyncio.Event().wait()

    graph = paying(saver, ASYNC, refund)
    run = asyncio.create_task(graph.ainvoke({}, config()))
    await asyncio.to_thread(wait_until, lambda: effects.all)
    run.cancel()
    await asyncio.wait([run])
    with pytest.raises(InDoubtError, match="CancelledError"):
        await graph.ainvoke(None, config())
    assert effects.all == [5]


async def test_a_call_that_is_cancelled_before_its_body_is_not_in_doubt(file_saver, effects, monkeypatch):
    refund = file_saver.ledger.once(refund_function(effects, ASYNC), key=lambda amount: amount)
    storage, writing, cancelled = file_saver._store.storage, threading.Event(), threading.Event()
    append = storage.append_all
    monkeypatch.setattr(storage, "append_all", lambda *args: (writing.set(), cancelled.wait(60), append(*args))[-1])
    call = asyncio.create_task(refund(5))
    await asyncio.to_thread(writing.wait, 60)
    call.cancel()
    await asyncio.wait([call])
    cancelled.set()
    assert await refund(5) == "receipt 1"
    assert file_saver.ledger.calls()[0].attempts == 2


async def test_a_call_that_timed_out_is_in_doubt(file_saver, effects):
    @file_saver.ledger.once
    async def refund(amount):
        effects.add(amount)
        await asyncio.Event().wait()

    async def node(state, runtime):
        call = asyncio.ensure_future(refund(5))
        while not effects.all:
            runtime.heartbeat()
            await asyncio.sleep(0.001)
        await call

    def build(**options):
        return StateGraph(State).add_node(node, **options).add_edge(START, "node").compile(checkpointer=file_saver)

    with pytest.raises(NodeTimeoutError):
        await build(timeout=TimeoutPolicy(idle_timeout=0.7)).ainvoke({}, config())
    with pytest.raises(InDoubtError):
        await build().ainvoke(None, config())
    assert effects.all == [5]


async def test_a_call_that_a_failing_sibling_cancels_is_in_doubt(file_saver, effects):
    fails = Fails()

    @file_saver.ledger.once
    async def refund(amount):
        effects.add(amount)
        await asyncio.Event().wait()

    async def pay(state):
        await refund(5)

    def sibling(state):
        wait_until(lambda: effects.all)
        fails()

    builder = StateGraph(State).add_node(pay).add_node(sibling).add_edge(START, "pay").add_edge(START, "sibling")
    graph = builder.compile(checkpointer=file_saver)
    with pytest.raises(ConnectionError):
        await graph.ainvoke({}, config())
    with pytest.raises(InDoubtError):
        await graph.ainvoke(None, config())
    assert effects.all == [5]


def test_a_result_that_cannot_be_stored_leaves_the_call_in_doubt(file_saver, effects, mode):
    refund = file_saver.ledger.once(mode.body(lambda amount: effects.add(amount) and object()), name="refund")
    graph = paying(file_saver, mode, refund)
    with pytest.raises(EncodingError) as caught:
        mode.invoke(graph, {})
    assert "refund ran, but its outcome cannot be stored" in caught.value.__notes__[0]
    with pytest.raises(InDoubtError):
        mode.invoke(graph, None)
    assert effects.all == [5]


@pytest.mark.parametrize("hider", ["ToolNode", "ToolRetryMiddleware", "handle_tool_error"])
@pytest.mark.parametrize("second", [5, 7])
def test_a_model_that_calls_again_after_an_error_message_is_blocked(file_saver, effects, mode, hider, second):
    refund = refund_tool(effects, mode, after=Fails(error=ToolException))
    refund.handle_tool_error = hider == "handle_tool_error"
    tools, model = [file_saver.ledger.once(refund)], insists(5, second)
    if hider == "ToolRetryMiddleware":
        retry = ToolRetryMiddleware(initial_delay=0, jitter=False)
        graph = create_agent(model, tools, middleware=[retry], checkpointer=file_saver)
    else:
        graph = tool_loop(file_saver, tools, model, **({"handle_tool_errors": True} if hider == "ToolNode" else {}))
    try:
        told = mode.invoke(graph, ASK)["messages"][-2].text
    except InDoubtError as error:
        told = str(error)
    assert "nobody knows whether it happened" in told
    assert (effects.all, statuses(file_saver)) == ([5], ["in_doubt"])


def test_a_doubt_blocks_neither_other_tools_nor_other_threads(file_saver, effects):
    graph = in_doubt(file_saver, effects, ASYNC)
    ASYNC.invoke(graph, {}, config("other"))
    ASYNC.invoke(paying(file_saver, ASYNC, file_saver.ledger.once(refund_function(effects, ASYNC), name="credit")), {})
    assert effects.all == [5, 5, 5]


def test_a_later_step_that_repeats_a_call_in_doubt_follows_its_verdict(file_saver, effects, mode):
    graph = in_doubt(file_saver, effects, mode)
    with pytest.raises(InDoubtError) as caught:
        mode.invoke(graph, {})
    file_saver.ledger.resolve(caught.value.call_id, happened=True, result="found it")
    assert (mode.invoke(graph, None)["results"], effects.all) == (["found it"], [5])


def test_a_call_that_was_settled_before_the_model_retries_it_answers_that_retry_only(saver, effects, mode):
    def script(messages):
        amounts = [5, 7, 5, 5][len(messages) // 2 :]
        return [("refund", {"amount": amounts[0]})] if amounts else "Done"

    refund = saver.ledger.once(refund_tool(effects, mode, after=Fails()), in_doubt=lambda call: Outcome(True, "found"))
    result = mode.invoke(tool_loop(saver, [refund], ScriptedModel(script=script), handle_tool_errors=True), ASK)
    assert [m.text for m in result["messages"] if m.type == "tool"][1:] == ["receipt 2", "found", "receipt 3"]
    assert effects.all == [5, 7, 5]


@pytest.mark.parametrize(("inputs", "paid"), [(None, [5]), (ASK, [5, 5])], ids=["same turn", "new turn"])
def test_a_verdict_answers_a_retry_in_its_own_turn(file_saver, effects, inputs, paid):
    refund = file_saver.ledger.once(refund_tool(effects, after=Fails()))
    graph = tool_loop(file_saver, [refund], insists(5, 5), handle_tool_errors=True, interrupt_before=["tools"])
    graph.invoke(ASK, config())
    graph.invoke(None, config())
    settled = file_saver.ledger.resolve(file_saver.ledger.calls()[0].id, happened=True, result="receipt 1")
    if inputs:
        graph.invoke(inputs, config())
    graph.invoke(None, config())
    assert (effects.all, file_saver.ledger.calls()[0]) == (paid, settled)


def test_a_verdict_does_not_answer_what_a_user_asks_for_later_in_the_same_run(file_saver, effects):
    tools = ToolNode([file_saver.ledger.once(refund_tool(effects, after=Fails()))], handle_tool_errors=True)
    model = calls_then_answers(REFUND)
    builder = StateGraph(MessagesState).add_node("tools", tools).add_edge("tools", "user").add_edge("user", "model")
    builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]}).add_edge("model", "tools")
    builder.add_node("user", lambda _: {"messages": [("user", interrupt("And now?"))]}).add_edge(START, "model")
    graph = builder.compile(checkpointer=file_saver)
    graph.invoke(ASK, config())
    file_saver.ledger.resolve(file_saver.ledger.calls()[0].id, happened=True, result="found")
    assert graph.invoke(Command(resume="Another 5."), config())["messages"][-1].text == "receipt 2"


def test_a_verdict_whose_result_was_given_by_hand_does_not_answer_the_next_step(file_saver, effects):
    refund = file_saver.ledger.once(refund_function(effects, after=Fails()))
    graph = line_graph(State, file_saver, *[(name, lambda _: {"results": [refund(5)]}) for name in "ab"])
    with pytest.raises(ConnectionError):
        graph.invoke({}, config())
    file_saver.ledger.resolve(file_saver.ledger.calls()[0].id, happened=True, result="found")
    graph.update_state(config(), {"results": ["by hand"]}, as_node="a")
    assert graph.invoke(None, config())["results"] == ["by hand", "receipt 2"]


def test_a_verdict_that_a_resume_has_had_does_not_answer_the_next_step(file_saver, effects):
    refund = file_saver.ledger.once(refund_function(effects, after=Fails()), in_doubt=lambda _: Outcome(True, "found"))
    graph = line_graph(State, file_saver, *[(name, lambda _: {"results": [refund(5)]}) for name in "ab"])
    with pytest.raises(ConnectionError):
        graph.invoke({}, config())
    assert graph.invoke(None, config())["results"] == ["found", "receipt 2"]


@pytest.mark.parametrize("second", [5, 7])
def test_the_error_says_when_the_blocked_call_will_run_whatever_the_verdict(file_saver, effects, second):
    refund = file_saver.ledger.once(refund_tool(effects, after=Fails()))
    graph = tool_loop(file_saver, [refund], insists(5, second), handle_tool_errors=ConnectionError)
    with pytest.raises(InDoubtError) as caught:
        graph.invoke(ASK, config())
    file_saver.ledger.resolve(caught.value.call_id, happened=True, result="receipt 1")
    graph.invoke(None, config())
    assert ("runs on resume" in str(caught.value), effects.all) == ((False, [5]) if second == 5 else (True, [5, 7]))


async def test_an_async_function_settles_a_sync_call_on_the_event_loop(file_saver, effects):
    async def ask(call):
        return Outcome(True, "found it")

    refund = file_saver.ledger.once(refund_function(effects, after=Fails()), key=lambda amount: amount, in_doubt=ask)
    with pytest.raises(ConnectionError):
        refund(5)
    assert refund(5) == "found it"


def test_a_parallel_subgraph_does_not_take_a_call_in_doubt_for_its_own(file_saver, effects):
    refund = file_saver.ledger.once(refund_function(effects, after=Fails()))

    def pay(state):
        if state["value"]:
            wait_until(lambda: statuses(file_saver)[:1] in (["in_doubt"], ["done"]))
        try:
            return {"results": [refund(5)]}
        finally:
            tried.add(state["value"])
            wait_until(lambda: len(tried) == 2)

    tried, subgraph = set(), StateGraph(State).add_node(pay).add_edge(START, "pay").compile()
    builder = StateGraph(State).add_node("order", lambda state: {"results": subgraph.invoke(state)["results"]})
    builder.add_conditional_edges(START, lambda _: [Send("order", {"value": number}) for number in (0, 1)])
    graph = builder.compile(checkpointer=file_saver)
    with pytest.raises((ConnectionError, InDoubtError)):
        graph.invoke({}, config())
    file_saver.ledger.resolve(file_saver.ledger.calls()[0].id, happened=True, result="receipt 1")
    assert graph.invoke(None, config())["results"] == ["receipt 1", "receipt 2"]


def test_in_doubt_retry_gives_every_attempt_the_same_key(saver, effects, mode):
    errors = iter([TimeoutError(), ConnectionRefusedError()])

    @saver.ledger.once(in_doubt="retry", retry_on=ConnectionRefusedError)
    @tool
    @mode.body
    def refund(amount: int) -> str:
        """Pay money back through a provider that deduplicates."""
        receipt = effects.add(saver.ledger.current_key())
        if error := next(errors, None):
            raise error
        return receipt

    mode.invoke(tool_loop(saver, [refund], insists(5, 5, 5), handle_tool_errors=True), ASK)
    (call,) = saver.ledger.calls()
    assert (effects.all, call.status) == ([call.id] * 3, "done")


@pytest.mark.parametrize("happened", [True, False])
def test_a_function_settles_a_doubt_with_no_person(saver, effects, mode, happened):
    @mode.body
    def ask_the_bank(call):
        assert (call.tool, call.args, call.status) == ("refund", {"amount": 5}, "in_doubt")
        return Outcome(True, "receipt 1") if effects.all else Outcome(False)

    graph = in_doubt(saver, effects, mode, happened=happened, in_doubt=ask_the_bank)
    assert (mode.invoke(graph, None)["results"], effects.all) == (["receipt 1"], [5])
    assert saver.ledger.calls()[0].settled_by == ("ask_the_bank()" if happened else None)


@pytest.mark.parametrize(
    ("ask", "error"),
    [
        (lambda call: None, InDoubtError),
        (lambda call: False, UsageError),
        (lambda call: Outcome(None), UsageError),
        (lambda call: 1 / 0, ZeroDivisionError),
    ],
)
def test_a_function_that_gives_no_verdict_leaves_the_doubt(file_saver, effects, mode, ask, error):
    graph = in_doubt(file_saver, effects, mode, in_doubt=ask)
    with pytest.raises(error):
        mode.invoke(graph, None)
    assert (effects.all, statuses(file_saver)) == ([5], ["in_doubt"])


def test_a_function_may_resolve_the_call_itself(file_saver, effects, mode):
    def ask(call):
        file_saver.ledger.resolve(call.id, happened=True, result="found it")

    assert mode.invoke(in_doubt(file_saver, effects, mode, in_doubt=ask), None)["results"] == ["found it"]


def test_a_settled_result_fits_a_tool_that_returns_an_artifact(file_saver, effects):
    @file_saver.ledger.once(in_doubt=lambda call: Outcome(True, "found it"))
    @tool(response_format="content_and_artifact")
    def refund(amount: int):
        """Pay money back."""
        effects.add(amount)
        raise ConnectionError

    graph = tool_loop(file_saver, [refund], calls_then_answers(REFUND))
    with pytest.raises(ConnectionError):
        graph.invoke(ASK, config())
    assert (graph.invoke(None, config())["messages"][-1].text, effects.all) == ("Done: found it", [5])
