"""A call that meets another attempt at itself, which is still running."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command

from repo_checkpointer import ConflictError, Ledger, RepoSaver

from ..support import ScriptedModel, config
from .support import ASK, REFUND, refund_tool, statuses, tool_loop

STILL_RUNNING = r"(?s)pay did not run: another attempt .* did not end in 0\.05 s.*once\(timeout=.*See the call"


def test_a_wait_for_a_running_call_ends_at_the_timeout_and_a_later_try_gets_its_result(location):
    effects, has_begun, may_end = [], threading.Event(), threading.Event()

    def pay():
        effects.append(1)
        has_begun.set()
        may_end.wait(20)
        return "paid"

    first, second = (Ledger(location).once(pay, key=lambda: "order-17", timeout=0.05) for _ in range(2))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(first)
        has_begun.wait()
        with pytest.raises(ConflictError, match=STILL_RUNNING):
            second()
        may_end.set()
    assert (running.result(), second(), effects) == ("paid", "paid", [1])


async def test_an_async_wait_for_a_running_call_ends_at_the_timeout(folder):
    has_begun, may_end = asyncio.Event(), asyncio.Event()

    @Ledger(folder).once(key=lambda: "order-17", timeout=0.05)
    async def pay():
        has_begun.set()
        await asyncio.wait_for(may_end.wait(), 20)
        return "paid"

    running = asyncio.create_task(pay())
    await has_begun.wait()
    with pytest.raises(ConflictError, match=STILL_RUNNING):
        await pay()
    may_end.set()
    assert (await running, await pay()) == ("paid", "paid")


def in_own_words(request, handler):
    """A middleware that tells the model of an error in a message which is not marked as one."""
    try:
        return handler(request)
    except ConflictError:
        return ToolMessage("Busy with another attempt. Ask again.", tool_call_id=request.tool_call["id"])


@pytest.mark.parametrize("refusals", [1, 2])
@pytest.mark.parametrize(
    "handling", [{"handle_tool_errors": True}, {"handle_tool_errors": False, "wrap_tool_call": in_own_words}]
)
def test_a_model_that_asks_again_after_such_a_timeout_gets_the_result_of_the_running_call(
    folder, effects, refusals, handling
):
    has_begun, may_end = threading.Event(), threading.Event()

    def stall():
        if not has_begun.is_set():
            has_begun.set()
            may_end.wait(20)

    def script(messages):
        results = [message.text for message in messages if message.type == "tool"]
        if sum("another attempt" in result for result in results) == refusals:
            may_end.set()
            first.result()
        # Once it has a receipt, it asks for a second refund on purpose.
        return "Done" if sum("receipt" in result for result in results) == 2 else [REFUND]

    def worker(model):
        saver = RepoSaver(folder)
        refund = saver.ledger.once(refund_tool(effects, after=stall), timeout=0.05)
        return tool_loop(saver, [refund], model, **handling)

    with ThreadPoolExecutor() as pool:
        first = pool.submit(worker(None).invoke, ASK, config(), durability="sync")
        assert has_begun.wait(20)
        messages = worker(ScriptedModel(script=script)).invoke(None, config(), durability="sync")["messages"]
    assert [message.text for message in messages if message.type == "tool"][refusals:] == ["receipt 1", "receipt 2"]
    assert statuses(RepoSaver(folder)) == ["done", "done"]


def messages_after_another_timed_out(worker, has_begun, may_end):
    """What one worker's run ends with, when a second one gave up waiting for its call."""
    with ThreadPoolExecutor() as pool:
        first = pool.submit(worker().invoke, ASK, config(), durability="sync")
        assert has_begun.wait(20)
        with pytest.raises(ConflictError, match="another attempt"):
            worker().invoke(None, config(), durability="sync")
        may_end.set()
    return first.result()["messages"]


def test_another_workers_timeout_does_not_swallow_a_second_request_of_the_one_that_had_the_result(folder, effects):
    has_begun, may_end = threading.Event(), threading.Event()
    model = ScriptedModel(script=lambda messages: "Done" if messages[-1].text == "receipt 2" else [REFUND])

    def worker():
        saver = RepoSaver(folder)
        refund = refund_tool(effects, after=lambda: (has_begun.set(), may_end.wait(20)))
        return tool_loop(saver, [saver.ledger.once(refund, timeout=0.05)], model, handle_tool_errors=False)

    messages = messages_after_another_timed_out(worker, has_begun, may_end)
    assert [message.text for message in messages if message.type == "tool"] == ["receipt 1", "receipt 2"]


RESULTS = {
    "dict": lambda call_id: {"receipt": "é"},
    "object": lambda call_id: Decimal("1.5"),
    "nothing": lambda call_id: None,
    "blocks": lambda call_id: [{"type": "text", "text": "paid"}],
    "content and artifact": lambda call_id: ("paid", {"receipt": 1}),
    "message": lambda call_id: ToolMessage("paid", tool_call_id=call_id),
    "command": lambda call_id: Command(update={"messages": [ToolMessage("paid", tool_call_id=call_id)]}),
    "command with a dict": lambda call_id: Command(
        update={"messages": [{"role": "tool", "content": "paid", "tool_call_id": call_id}]}
    ),
}


@pytest.mark.parametrize("form", RESULTS)
def test_the_worker_that_had_the_result_makes_a_second_request_whatever_form_the_result_has(folder, form):
    effects, has_begun, may_end = [], threading.Event(), threading.Event()
    model = ScriptedModel(script=lambda said: "Done" if len(said) > 4 else [("pay", {})])

    @tool(response_format="content_and_artifact" if "artifact" in form else "content")
    def pay(runtime: ToolRuntime):
        """Pay."""
        effects.append(1)
        has_begun.set()
        may_end.wait(20)
        return RESULTS[form](runtime.tool_call_id)

    def worker():
        saver = RepoSaver(folder)
        return tool_loop(saver, [saver.ledger.once(pay, timeout=0.05)], model, handle_tool_errors=False)

    messages = messages_after_another_timed_out(worker, has_begun, may_end)
    assert (messages[-1].text, len(effects)) == ("Done", 2)
