"""The guarded functions, methods and tools that programs call, and the code around each call."""

import asyncio
import re
import zlib
from typing import Annotated

from langchain_core.tools import tool
from langgraph.errors import ParentCommand
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState
from langgraph.types import Command
from pydantic import BaseModel

from ..support import done
from .world import PATH, Deed, Effect, Refused, TimedOut, at_path


# Written out, since inferring a schema for each tool of each run is slow.
class Amount(BaseModel):
    n: int


class AmountAndReceiver(BaseModel):
    n: int
    to: Annotated[str, InjectedState("to")]


def deed_of(call, to=None):
    name = call["call"]
    receiver = (to or call.get("to", "a")) if name in ("method", "injected") else None
    return Deed(name, call.get("n", 1), receiver)


def amount_of_its_own(path):
    """An amount that no other call of this turn has, and that the same call has again once the user has spoken.

    Within a turn, a repeat of a call that timed out rightly counts as its retry.
    """
    return 10 + zlib.crc32(re.sub(r"(turn|said)\d+", "", path).encode())


class Actions:
    """The actions of one process, each under its guard."""

    def __init__(self, process):
        self.process, self.guard, self.mode = process, process.guard, process.mode
        self._made = {}

    def get(self, name):
        if name not in self._made:
            self._made[name] = getattr(self, f"_{name}")()
        return self._made[name]

    async def watch(self, path, deed, start):
        """Make a call, with the faults around it, and note which receipt its caller got."""
        await self.process.reach("before", path)
        self.process.world.callers.add(Effect(path, deed))
        try:
            with at_path(path):
                result = await done(start())
        except ParentCommand as handoff:
            self.process.got(path, deed, handoff.args[0].update["note"])
            await self.process.reach("after", path)
            raise
        self.process.got(path, deed, getattr(result, "content", result))
        await self.process.reach("after", path)
        return result

    def step(self, call):
        """A step that makes this call, and copes with the trouble that the program expects."""
        action, trouble = self.get(call["call"]), call.get("trouble")

        def start(deed):
            if deed.tool == "method":
                return action(deed.to).send(deed.n)
            if deed.tool == "injected":
                return self.mode.run(action, {"n": deed.n, "to": deed.to})
            if deed.tool.startswith("tool_"):
                return self.mode.run(action, {"n": deed.n})
            return action(deed.n)

        async def run(path):
            deed = deed_of(call)
            if trouble == "timeout":
                deed = deed._replace(n=amount_of_its_own(path))
            self.process.world.troubles.setdefault(path, trouble)
            for _ in range(2 if trouble == "refused_once" else 1):
                try:
                    return await self.watch(path, deed, lambda: start(deed))
                except Refused:
                    continue
                except TimedOut:
                    return None

        return run

    async def _body(self, deed):
        receipt = await self._act(deed)
        self.process.finish()
        return receipt

    async def _act(self, deed):
        process, path, key = self.process, PATH.get(), self.guard.current_key()
        try:
            await process.reach("entered", path)
            if deed.to == "down":
                raise Refused
            with process.alive():
                trouble = process.world.take_trouble(path)
                if trouble == "refused_once" or path in process.world.keys:
                    process.world.keys[path].add(key)
                if trouble == "refused_once":
                    raise Refused
                receipt = process.act(deed, key)
            await process.reach("acted", path)
        except asyncio.CancelledError:
            if self.guard.finishes_bodies:
                process.complain("cancelled body", f"{path} was cancelled under on_cancel='finish'")
            raise
        if trouble == "timeout":
            raise TimedOut
        return receipt

    def _once(self, function, **options):
        return self.guard.once(self.mode.node(function), **options)

    def _function(self):
        async def pay(n: int):
            return await self._body(Deed("function", n))

        return self._once(pay, retry_on=Refused)

    def _method(self):
        body = self._body

        async def send(self, n: int):
            return await body(Deed("method", n, self.to))

        class Client:
            def __init__(self, to):
                self.to = to

        send.__qualname__ = "Client.send"
        Client.send = self._once(send, retry_on=Refused)
        return Client

    def _nested(self):
        pay = self.get("function")

        # Its own effect comes last, so that a verdict on that effect is true of the whole body.
        async def order(n: int):
            await self.watch(f"{PATH.get()}/inner", Deed("function", n), lambda: pay(n))
            return await self._body(Deed("nested", n))

        return self._once(order)

    def _asker(self):
        async def confirm(n: int):
            self.process.ask(f"Confirm {n}?")
            return await self._body(Deed("asker", n))

        return self._once(confirm, asks_first=True)

    def _handoff(self):
        def leave(state):
            return Command(graph=Command.PARENT, update={"note": state["messages"][-1].content})

        child = StateGraph(MessagesState).add_node(leave).add_edge(START, "leave").compile()

        async def hand_off(n: int):
            receipt = await self._act(Deed("handoff", n))
            try:
                await done(self.mode.run(child, {"messages": [("ai", receipt)]}))
            except ParentCommand:
                self.process.finish()
                raise

        return self._once(hand_off)

    def _tool_above(self):
        async def tool_above(n: int):
            """The guard stands above @tool."""
            return await self._body(Deed("tool_above", n))

        return self.guard.once(tool(self.mode.node(tool_above), args_schema=Amount))

    def _tool_below(self):
        async def tool_below(n: int):
            """The guard stands below @tool."""
            return await self._body(Deed("tool_below", n))

        return tool(self._once(tool_below), args_schema=Amount)

    def _injected(self):
        async def injected(n: int, to: Annotated[str, InjectedState("to")]):
            """The model does not see who receives this."""
            return await self._body(Deed("injected", n, to))

        return self.guard.once(tool(self.mode.node(injected), args_schema=AmountAndReceiver), retry_on=Refused)

    def _asking_tool(self):
        async def asking_tool(n: int):
            """Asks, and then acts."""
            self.process.ask(f"Allow {n}?")
            return await self._body(Deed("asking_tool", n))

        return self.guard.once(tool(self.mode.node(asking_tool), args_schema=Amount), asks_first=True)
