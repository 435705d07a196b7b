"""Graphs that a child process runs until it is killed, and that the test then resumes."""

import asyncio
import os
import time

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.types import interrupt

from repo_checkpointer import RepoSaver

from ..backends.children import KILL, KILLED, child
from ..support import calls_then_answers
from .support import ASK, REFUND, done, refund_function, statuses, tool_loop


def die():
    os.kill(os.getpid(), KILL)


class DyingSaver(RepoSaver):
    """Saves slowly, and dies rather than save anything once a call has returned."""

    def _hesitate(self, seconds=0.02):
        time.sleep(seconds)
        if "done" in statuses(self):
            die()

    def put(self, *args):
        self._hesitate()
        return super().put(*args)

    def put_writes(self, config, writes, task_id, task_path=""):
        is_decision = any(channel == "__return__" and type(value) is int for channel, value in writes)
        self._hesitate(0.5 if is_decision else 0.02)
        super().put_writes(config, writes, task_id, task_path)

    async def aput(self, *args):
        return await asyncio.to_thread(self.put, *args)

    async def aput_writes(self, config, writes, task_id, task_path=""):
        await asyncio.to_thread(self.put_writes, config, writes, task_id, task_path)


def plain_node(saver, mode, refund):
    async def pay(state):
        return {"results": [await done(refund(5))]}

    return mode.graph(saver, pay)


def tool_node(saver, mode, refund):
    return tool_loop(saver, [tool(refund)])


def agent(saver, mode, refund):
    return create_agent(calls_then_answers(REFUND), [tool(refund)], checkpointer=saver)


def _around(saver, mode, subgraph):
    async def outer(state):
        return {"results": [(await done(mode.run(subgraph, ASK)))["messages"][-1].text]}

    return mode.graph(saver, outer)


def subgraph_none(saver, mode, refund):
    return _around(saver, mode, agent(None, mode, refund))


def subgraph_true(saver, mode, refund):
    return _around(saver, mode, agent(True, mode, refund))


def subgraph_false(saver, mode, refund):
    return _around(saver, mode, agent(False, mode, refund))


def subagent(saver, mode, refund):
    from deepagents import create_deep_agent

    clerk = {"name": "clerk", "description": "Pays.", "system_prompt": "Pay.", "tools": [tool(refund)]}
    model = calls_then_answers(("task", {"description": "Refund it.", "subagent_type": "clerk"}))
    return create_deep_agent(model, subagents=[clerk | {"model": calls_then_answers(REFUND)}], checkpointer=saver)


def in_task(saver, mode, refund):
    pay = task(refund)

    @entrypoint(checkpointer=saver)
    @mode.node
    async def flow(_):
        return await done(pay(5))

    return flow


def decided_in_task(saver, mode, refund):
    """Like a model, the task would decide otherwise in another process."""
    decide = task(mode.body(lambda: os.getpid()), name="decide")

    @entrypoint(checkpointer=saver)
    @mode.node
    async def flow(_):
        await asyncio.sleep(0.1) if mode.is_async else time.sleep(0.1)  # Until its checkpoint is saved.
        return await done(refund(await done(decide())))

    return flow


def approval_in_node(saver, mode, refund):
    async def pay(state):
        return {"results": [await done(refund(interrupt("How much?")))]}

    return mode.graph(saver, pay)


def approval_middleware(saver, mode, refund):
    approval = HumanInTheLoopMiddleware({"refund": True})
    return create_agent(calls_then_answers(REFUND), [tool(refund)], middleware=[approval], checkpointer=saver)


def build(scene, saver, effects, mode, options=None, **hooks):
    return scene(saver, mode, saver.ledger.once(refund_function(effects, mode, **hooks), **options or {}))


def by_amount(amount):
    return amount


def _run(scene, location, effects, mode, when, inputs, options, invoke):
    saver = (DyingSaver if when == "returned" else RepoSaver)(location)
    hooks = {} if when == "returned" else {when: die}
    mode.invoke(build(scene, saver, effects, mode, options, **hooks), inputs, **invoke)


def kill(scene, location, effects, mode, when="returned", inputs=ASK, options=None, **invoke):
    """Run a scene in a process that dies `"before"` or `"after"` the effect, or once the call has `"returned"`."""
    with child(_run, scene, location, effects, mode, when, inputs, options, invoke) as process:
        process.join()
        assert process.exitcode == KILLED
