"""With `on_cancel="finish"`, an async body that has begun ends as a sync one does, whoever cancels its caller."""

import asyncio
import subprocess
import sys
import textwrap
import time

import anyio
import pytest
from langchain_core.tools import tool
from langgraph.config import get_config
from langgraph.errors import NodeTimeoutError
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from repo_checkpointer import InDoubtError, Ledger, UsageError

from ..support import ROOT, calls_then_answers, config
from .support import ASK, ASYNC, REFUND, State, statuses, tool_loop

A_WHILE = 0.15


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.002)


def slow_refund(ledger, effects, wait=lambda: asyncio.sleep(A_WHILE), **options):
    @ledger.once(on_cancel="finish", **options)
    async def refund(amount: int) -> str:
        """Pay money back."""
        receipt = effects.add(amount)
        await wait()
        return receipt

    return refund


def keyed_refund(saver, effects, *args, **options):
    return slow_refund(saver.ledger, effects, *args, key=lambda amount: amount, **options)


async def begun(coroutine, effects):
    task = asyncio.create_task(coroutine)
    await until(lambda: effects.all)
    return task


async def test_a_call_outlives_a_client_that_disconnects(saver, effects):
    graph = tool_loop(saver, [tool(slow_refund(saver.ledger, effects))])

    async def client():
        async for _ in graph.astream(ASK, config()):
            pass

    request = await begun(client(), effects)
    request.cancel()
    with pytest.raises(asyncio.CancelledError):
        await request
    assert (await graph.ainvoke(None, config()))["messages"][-1].text == "Done: receipt 1"
    assert (effects.all, statuses(saver)) == ([5], ["done"])


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_a_call_outlives_a_siblings_question_and_the_end_of_the_loop(file_saver, effects, is_async):
    @file_saver.ledger.once(on_cancel="finish")
    def refund(amount: int) -> str:
        """Pay money back."""
        receipt = effects.add(amount)
        time.sleep(A_WHILE)
        return receipt

    @tool
    async def ask() -> str:
        """Ask."""
        await until(lambda: effects.all)
        return interrupt("Go on?")

    refund = slow_refund(file_saver.ledger, effects) if is_async else refund
    graph = tool_loop(file_saver, [tool(refund), ask], calls_then_answers(REFUND, ("ask", {})))
    ASYNC.invoke(graph, ASK)
    assert statuses(file_saver) == ["done"]
    assert ASYNC.invoke(graph, Command(resume="yes"))["messages"][-1].text == "Done: yes"
    assert effects.all == [5]


def test_a_call_outlives_a_sibling_that_fails(file_saver, effects):
    refund = slow_refund(file_saver.ledger, effects)

    async def pay(state):
        return {"value": await refund(5)}

    async def fail(state):
        await until(lambda: effects.all)
        raise KeyError("the sibling")

    builder = StateGraph(State).add_node(pay).add_node(fail).add_edge(START, "pay").add_edge(START, "fail")
    with pytest.raises(KeyError):
        ASYNC.invoke(builder.compile(checkpointer=file_saver), {})
    assert statuses(file_saver) == ["done"]


async def test_a_resume_waits_for_the_call_of_a_node_that_timed_out(file_saver, effects):
    release = asyncio.Event()
    refund = slow_refund(file_saver.ledger, effects, release.wait)

    async def pay(state):
        return {"value": await refund(5)}

    def graph(timeout):
        builder = StateGraph(State).add_node(pay, timeout=timeout).add_edge(START, "pay")
        return builder.compile(checkpointer=file_saver)

    with pytest.raises(NodeTimeoutError):
        await graph(1.5).ainvoke({}, config())
    resume = asyncio.create_task(graph(30).ainvoke(None, config()))
    await asyncio.sleep(A_WHILE)
    assert (resume.done(), statuses(file_saver)) == (False, ["running"])
    release.set()
    assert ((await resume)["value"], effects.all) == ("receipt 1", [5])


async def test_a_caller_that_is_cancelled_again_and_again_hears_of_it_after_the_body(file_saver, effects):
    call = await begun(keyed_refund(file_saver, effects)(5), effects)
    while call.cancel("gone"):
        await asyncio.sleep(0.01)
    with pytest.raises(asyncio.CancelledError, match="gone"):
        await call
    assert statuses(file_saver) == ["done"]


async def test_a_cancel_scope_of_anyio_lets_the_body_finish(file_saver, effects):
    async with anyio.create_task_group() as group:
        group.start_soon(keyed_refund(file_saver, effects), 5)
        await until(lambda: effects.all)
        group.cancel_scope.cancel()
    assert statuses(file_saver) == ["done"]


async def test_a_cancel_scope_of_anyio_does_not_spin_while_the_body_finishes(file_saver, effects):
    refund, cancellations = keyed_refund(file_saver, effects), []

    async def client():
        try:
            await refund(5)
        finally:
            cancellations.append(asyncio.current_task().cancelling())

    async with anyio.create_task_group() as group:
        group.start_soon(client)
        await until(lambda: effects.all)
        group.cancel_scope.cancel()
    assert (cancellations, statuses(file_saver)) == ([1], ["done"])


async def in_wait_for():
    await asyncio.wait_for(asyncio.sleep(A_WHILE), 30)


async def in_gather():
    await asyncio.gather(asyncio.sleep(A_WHILE), in_wait_for())


async def in_task_group():
    async with asyncio.TaskGroup() as group:
        child = group.create_task(in_gather())
    child.result()


async def own_timeouts():
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(A_WHILE):
            await asyncio.sleep(60)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(asyncio.sleep(60), 0.01)
    with anyio.move_on_after(0.01):
        await asyncio.sleep(60)


async def own_failing_group():
    async def fail():
        await asyncio.sleep(A_WHILE)
        raise KeyError

    with pytest.raises(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())
            group.create_task(asyncio.sleep(60))
            await asyncio.sleep(60)


@pytest.mark.parametrize("wait", [in_wait_for, in_gather, in_task_group, own_timeouts, own_failing_group])
def test_when_asyncio_run_ends_only_the_body_can_cancel_its_tasks(file_saver, effects, wait):
    asyncio.run(begun(keyed_refund(file_saver, effects, wait, timeout=10)(5), effects))
    assert statuses(file_saver) == ["done"]


def test_a_task_that_the_body_leaves_behind_does_not_keep_the_loop_alive(file_saver, effects):
    left = []

    async def wait():
        left.append(asyncio.create_task(asyncio.sleep(600)))
        await asyncio.sleep(A_WHILE)

    asyncio.run(begun(keyed_refund(file_saver, effects, wait)(5), effects))
    assert (left[0].cancelled(), statuses(file_saver)) == (True, ["done"])


def test_a_guarded_call_inside_a_finishing_body_finishes_too(file_saver, effects):
    refund = keyed_refund(file_saver, effects, in_wait_for)

    @file_saver.ledger.once(key=lambda: "both", on_cancel="finish")
    async def both():
        return [await refund(5), await refund(6)]

    asyncio.run(begun(both(), effects))
    assert (effects.all, statuses(file_saver)) == ([5, 6], ["done"] * 3)


async def test_the_programs_task_factory_is_used_and_put_back(file_saver, effects):
    loop, made = asyncio.get_running_loop(), []

    def factory(loop, coroutine, **options):
        made.append(coroutine.__name__)
        return asyncio.Task(coroutine, loop=loop, **options)

    loop.set_task_factory(factory)
    refund = keyed_refund(file_saver, effects, in_gather)
    await asyncio.gather(refund(5), refund(6))
    assert (made.count("in_wait_for"), loop.get_task_factory()) == (2, factory)


async def test_past_its_timeout_a_cancelled_body_is_in_doubt(file_saver, effects):
    refund = keyed_refund(file_saver, effects, lambda: asyncio.sleep(600), timeout=0.05)
    call = await begun(refund(5), effects)
    await asyncio.sleep(A_WHILE)
    assert statuses(file_saver) == ["running"], "The time counts from the cancellation."
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    with pytest.raises(InDoubtError, match=r"raise once\(timeout="):
        await refund(5)


async def test_an_error_after_the_cancellation_is_recorded(file_saver, effects):
    async def refused():
        await asyncio.sleep(A_WHILE)
        raise ConnectionRefusedError

    call = await begun(keyed_refund(file_saver, effects, refused, retry_on=ConnectionRefusedError)(5), effects)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert statuses(file_saver) == ["failed"]


def test_the_body_has_its_key_and_config_and_can_ask(file_saver, mode):
    @file_saver.ledger.once(on_cancel="finish", asks_first=True)
    @mode.body
    def pay(state):
        return {
            "value": [interrupt("Pay?"), get_config()["configurable"]["thread_id"], file_saver.ledger.current_key()]
        }

    graph = StateGraph(State).add_node(pay).add_edge(START, "pay").compile(checkpointer=file_saver)
    mode.invoke(graph, {})
    assert mode.invoke(graph, Command(resume="yes"))["value"] == ["yes", "t", file_saver.ledger.calls()[0].id]


async def test_a_call_that_is_cancelled_just_before_its_body_does_not_start(file_saver, effects):
    def cancelling_factory(loop, coroutine, **options):
        call.cancel()
        return asyncio.Task(coroutine, loop=loop, **options)

    refund = keyed_refund(file_saver, effects)
    call = asyncio.create_task(refund(5))
    asyncio.get_running_loop().set_task_factory(cancelling_factory)
    with pytest.raises(asyncio.CancelledError):
        await call
    assert (effects.all, statuses(file_saver)) == ([], ["failed"])


def test_a_program_that_ends_while_a_start_is_written_leaves_no_doubt(folder):
    program = """
        import asyncio, sys, threading, time
        from repo_checkpointer import Ledger

        ledger, writing = Ledger(sys.argv[1]), threading.Event()

        @ledger.once(key=lambda: "17", on_cancel="finish")
        async def refund():
            print("paid")

        def slow_disk(descriptor):
            writing.set()
            time.sleep(0.05)

        async def main():
            task = asyncio.create_task(refund())
            await asyncio.to_thread(writing.wait)

        import os
        os.fsync = os.fdatasync = slow_disk
        asyncio.run(main())
    """
    command = [sys.executable, "-c", textwrap.dedent(program), folder]
    ended = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, timeout=60)
    assert (ended.stdout, ended.stderr) == ("", "")
    assert [call.status for call in Ledger(folder).calls()] == ["failed"]


async def test_by_default_the_body_is_cancelled_and_the_error_names_the_option(file_saver, effects):
    @file_saver.ledger.once(key=lambda: "17", retry_on=lambda error: True)
    async def refund():
        effects.add(5)
        await asyncio.sleep(600)

    call = await begun(refund(), effects)
    call.cancel()
    await asyncio.wait([call])
    with pytest.raises(InDoubtError, match='on_cancel="finish"'):
        await refund()


@pytest.mark.parametrize("value", ["shield", True, None, ["finish"]])
def test_another_value_is_refused_at_once(file_saver, value):
    with pytest.raises(UsageError, match="on_cancel="):
        file_saver.ledger.once(on_cancel=value)
