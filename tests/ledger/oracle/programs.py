"""Builds a LangGraph program from an example's data.

Each step becomes an async function of its path. In a sync program it never really waits, so `Mode.node` can run it.
"""

import asyncio
import re
import time
from uuid import uuid4

from langchain_core.runnables.config import ContextThreadPoolExecutor
from langgraph.cache.memory import InMemoryCache
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import CachePolicy, Command, Send

from ..support import done
from .actions import Actions
from .agents import AgentBuilder, State, new_input, retry_policy, send_number
from .customers import corrected_node, reworded_node, unsent_node
from .world import PATH, Glitch, SoldOut, at_path

CHANGING_NODES = {"unsent": unsent_node, "corrected": corrected_node, "reworded": reworded_node}
LAPS = 2
HEAD_START = 0.03
"""Seconds by which one subagent is ahead of the other: often enough to come to its call first."""


def build(process):
    """The root graph of the process's example."""
    return Builder(process).flow(process.world.example["program"], process.guard.saver, is_root=True)


class Builder:
    def __init__(self, process):
        self.process, self.mode = process, process.mode
        self.actions = Actions(process)

    def flow(self, flow, checkpointer, site="", is_root=False):
        """A compiled graph. `site` is added to its paths, for one that is a node and so has no caller to do that."""
        if "graph" in flow:
            cache = InMemoryCache() if any("cached" in stage for stage in flow["graph"]) else None
            return self._graph(flow["graph"], site, is_root).compile(checkpointer=checkpointer, cache=cache)
        if "entrypoint" in flow:
            return self._entrypoint(flow, checkpointer)
        agents = AgentBuilder(self, flow, site, is_root)
        return agents.agent(checkpointer) if "agent" in flow else agents.tool_loop(checkpointer)

    def steps(self, steps):
        built = [self.step(step) for step in steps]

        async def run(path):
            for number, step in enumerate(built):
                await step(f"{path}/s{number}")

        return run

    def step(self, step):
        if "call" in step:
            return self.actions.step(step)
        if "together" in step:
            return self._together(step)
        if "subagents" in step:
            return self._subagents(step)
        if "tasks" in step:
            return self._tasks(step)
        if "run" in step:
            return self._run(step)

        async def ask(path):
            self.process.ask(f"Go on at {path}?")

        return ask

    def _together(self, step):
        calls = [self.actions.step(call) for call in step["together"]]

        async def in_tasks(path):
            await asyncio.gather(*(call(f"{path}/~{number}") for number, call in enumerate(calls)))

        async def in_threads(path):
            await self._side_by_side([(call, f"{path}/~{number}") for number, call in enumerate(calls)])

        return in_tasks if self.mode.is_async else in_threads

    def _subagents(self, step):
        """One graph on two fixed threads side by side. Each attempt starts them in the other order."""
        subagent = self._run({"run": {"graph": [{"node": step["subagents"]}]}, "thread": "other"})
        attempts = self.process.world.attempts

        sleep = asyncio.sleep if self.mode.is_async else time.sleep

        async def late_subagent(path):
            await done(sleep(HEAD_START))
            await subagent(path)

        async def run(path):
            attempts[path] += 1
            first, second = ("anna", "boris") if attempts[path] % 2 else ("boris", "anna")
            await self._side_by_side([(subagent, f"{path}/{first}"), (late_subagent, f"{path}/{second}")])

        return run

    async def _side_by_side(self, jobs):
        """Run each step at its path. All have ended before an error is raised."""
        if self.mode.is_async:
            futures = [asyncio.ensure_future(step(path)) for step, path in jobs]
            await asyncio.gather(*futures, return_exceptions=True)
        else:
            with ContextThreadPoolExecutor() as pool:
                futures = [pool.submit(self.mode.node(step), path) for step, path in jobs]
        for future in futures:
            future.result()

    def _tasks(self, step):
        bodies = [self.steps(steps) for steps in step["tasks"]]

        def start(body, path):
            # The path is in a closure, so that a step's tasks have the same name and arguments. Each step has a name
            # of its own, since after a retry LangGraph would take one step's task for another's.
            async def job():
                await body(path)

            name = f"job_{path.split('/')[-2]}"
            return task(self.mode.node(job), name=name, retry_policy=retry_policy(step))()

        async def run(path):
            futures = [start(body, f"{path}/~{number}") for number, body in enumerate(bodies)]
            for future in futures:
                await done(future)

        return run

    def _run(self, step):
        flow, thread = step["run"], step.get("thread")
        graph = self.flow(flow, self.process.guard.saver if thread else flow.get("checkpointer"))
        if step.get("retry"):
            graph = graph.with_retry(retry_if_exception_type=(Glitch,), wait_exponential_jitter=False)
        invoke = graph.ainvoke if self.mode.is_async else graph.invoke

        async def run(path):
            config = {"max_concurrency": step["max_concurrency"]} if "max_concurrency" in step else None
            if thread == "fresh":
                config = {"configurable": {"thread_id": uuid4().hex}}
            if thread == "other":
                # Later turns and laps come back to this thread. Callers that run side by side each have their own.
                name = re.sub(r"(turn|lap|said)\d+|\W", "", path)
                config = {"configurable": {"thread_id": f"other-{name}"}}
            with at_path(path):
                await done(invoke(new_input(), config))

        return run

    def _entrypoint(self, flow, checkpointer):
        steps = self.steps(flow["entrypoint"])

        async def main(inputs):
            await steps(PATH.get())
            await self.process.reach("later")
            return "done"

        return entrypoint(checkpointer=checkpointer, retry_policy=retry_policy(flow))(self.mode.node(main))

    def _graph(self, stages, site, is_root):
        graph = StateGraph(State)
        names = [f"n{number}" for number in range(len(stages))]
        # What starts each stage: the names of its nodes, or `Send`s.
        starts = [starts_of(stage, name) for stage, name in zip(stages, names, strict=True)] + [[END]]
        link(graph, START, starts[0])
        for stage, name, following in zip(stages, names, starts[1:], strict=True):
            if "subgraph" in stage:
                inner = self.flow(stage["subgraph"], stage["subgraph"].get("checkpointer"), f"{site}/{name}")
                graph.add_node(name, inner, retry_policy=retry_policy(stage))
                link(graph, name, following)
            elif make_node := CHANGING_NODES.get(next(iter(stage))):
                graph.add_node(name, make_node(self, stage, f"{site}/{name}"), retry_policy=retry_policy(stage))
                link(graph, name, following)
            elif "failing" in stage:
                self._add_failing(graph, stage, name, following, f"{site}/{name}")
            else:
                self._add_stage(graph, stage, name, following, site, is_root)
        return graph

    def _add_failing(self, graph, stage, name, following, here):
        # Any error would go to the handler, so the node's calls let none out.
        steps = self.steps([call | {"insists": True} for call in stage["failing"]])
        handler_steps = self.steps(stage.get("handler", []))

        async def node(state):
            await steps(PATH.get() + here)
            raise SoldOut

        async def handler(state):
            await self.process.reach("later")
            await handler_steps(f"{PATH.get()}{here}/handler")
            return Command(goto=following)

        graph.add_node(name, self.mode.node(node), error_handler=self.mode.node(handler))

    def _add_stage(self, graph, stage, name, following, site, is_root):
        shape, here = stage.get("shape"), f"{site}/{name}"
        nodes = [name, f"{name}b"] if shape == "pair" else [name]
        # Only another attempt at the same path finds the node's result in the cache.
        cache_policy = CachePolicy(key_func=lambda state: PATH.get() + here) if "cached" in stage else None
        for number, node in enumerate(nodes):
            function = self._node(stage, here, number, is_root)
            graph.add_node(node, function, retry_policy=retry_policy(stage), cache_policy=cache_policy)

        if shape in ("loop", "chat"):
            again = name
            if shape == "chat":
                again = f"{name}user"
                graph.add_node(again, self._user_node(here)).add_edge(again, name)

            def route(state):
                return again if state["laps"][here] < LAPS else in_order(following, state)

            graph.add_conditional_edges(name, route)
        elif shape in ("sends", "each", "pair") and isinstance(following[0], Send):
            # Else each of this stage's tasks would send them.
            graph.add_node(f"{name}join", lambda state: None)
            for node in nodes:
                graph.add_edge(node, f"{name}join")
            link(graph, f"{name}join", following)
        else:
            for node in nodes:
                link(graph, node, following)

    def _node(self, stage, here, number, is_root):
        shape = stage.get("shape")
        steps = self.steps([*stage["node"], {"call": "handoff"}] if shape == "handoff" else stage["node"])
        branch = "" if is_root else "~"

        async def node(state):
            path, update = PATH.get() + here, None
            if shape in ("loop", "chat"):
                lap = state["laps"].get(here, 0)
                path += f"/lap{lap}" if shape == "loop" else f"/said{lap}"
                update = {"laps": state["laps"] | {here: lap + 1}}
            elif shape in ("sends", "pair"):
                path += f"/{branch}{send_number() if shape == 'sends' else number}"
            elif shape == "each":
                path += f"/{branch}{state['to']}"
            await self.process.reach("later")
            await steps(path)
            return update

        return self.mode.node(node)

    def _user_node(self, here):
        async def user(state):
            return {"messages": [("user", self.process.ask(f"What now, at {PATH.get()}{here}?"))]}

        return self.mode.node(user)


def starts_of(stage, name):
    if stage.get("shape") in ("sends", "each"):
        return [Send(name, {"to": to}) for to in ("aa" if stage["shape"] == "sends" else "ab")]
    return [name, f"{name}b"] if stage.get("shape") == "pair" else [name]


def in_order(targets, state):
    return targets[::-1] if state.get("is_reversed") else targets


def link(graph, source, targets):
    if isinstance(targets[0], Send):
        graph.add_conditional_edges(source, lambda state: in_order(targets, state))
    else:
        for target in targets:
            graph.add_edge(source, target)
