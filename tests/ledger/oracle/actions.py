"""The guarded functions, methods and tools that programs call, and the code around each call."""

import asyncio
import functools
import re
import zlib
from contextlib import suppress
from typing import Annotated
from uuid import uuid4

from langchain_core.tools import tool
from langgraph.errors import ParentCommand
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.ui import push_ui_message
from langgraph.prebuilt import InjectedState
from langgraph.types import Command
from pydantic import BaseModel, Field

from repo_checkpointer import InDoubtError

from ..support import done
from .clients import Clients
from .world import PATH, Deed, Effect, Glitch, Refused, TimedOut, at_path

MOST_TRIES = 20


# Written out, since inferring a schema for each tool of each run is slow.
class Amount(BaseModel):
    n: int


class AmountAndReceiver(BaseModel):
    n: int
    to: Annotated[str, InjectedState("to")]


class AmountAndStamp(BaseModel):
    n: int
    stamp: str = Field(default_factory=lambda: uuid4().hex)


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
        except Exception as error:
            if call_id := getattr(error, "call_id", None):
                self.process.world.stopped.setdefault(call_id, Effect(path, deed))
            raise
        if getattr(result, "status", None) != "error":
            self.process.got(path, deed, getattr(result, "content", result))
        await self.process.reach("after", path)
        return result

    def expect(self, path, trouble):
        """Make this the trouble that a call meets when it first acts."""
        world = self.process.world
        if trouble == "lost_reply":
            if not world.is_disturbed:
                return  # With no guard, the model's second request would repeat the effect.
            world.repeated_by_model.add(path)
        world.troubles.setdefault(path, trouble)

    def step(self, call):
        """A step that makes this call, and copes with the trouble that the program expects."""
        action, trouble = self.get(call["call"]), call.get("trouble")

        def start(deed):
            if deed.tool == "method":
                return action.sender(call, deed.to)(deed.n)
            if deed.tool == "injected":
                return self.mode.run(action, {"n": deed.n, "to": deed.to})
            if deed.tool.startswith("tool_"):
                return self.mode.run(action, {"n": deed.n})
            return action(deed.n)

        async def run(path):
            deed = deed_of(call)
            is_counting = call.get("drift") == "count"
            # Like calls that run side by side may swap, and then no verdict on one of them is the true one.
            if trouble == "timeout" or (is_counting and "~" in path):
                deed = deed._replace(n=amount_of_its_own(path))
            if is_counting:
                self.process.world.counting.add(path)
            self.expect(path, trouble)
            if call.get("insists"):
                return await self._insist(path, deed, lambda: start(deed))
            for _ in range(2 if trouble == "refused_once" else 1):
                try:
                    return await self.watch(path, deed, lambda: start(deed))
                except Refused:
                    continue
                except TimedOut:
                    if trouble == "lost_reply":
                        raise
                    return None

        return run

    async def _insist(self, path, deed, start):
        """The program's own loop, which tries a call until it has returned, and has each doubt settled on the spot."""
        receipts = []

        async def attempt():
            receipts.append(await done(start()))
            return receipts[0]

        for _ in range(MOST_TRIES):
            try:
                with suppress(Glitch, Refused):
                    await self.watch(path, deed, attempt)
            except InDoubtError as error:
                self.process.settle("late", only=error.call_id)
            if receipts:
                return
        self.process.complain("endless", f"{path} never returns")

    async def _body(self, deed):
        receipt = await self._act(deed)
        self.process.finish()
        return receipt

    async def _act(self, deed):
        process, path, key = self.process, PATH.get(), self.guard.current_key()
        if process.world.example.get("shows_progress"):
            push_ui_message("progress", {"text": "Working."})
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
        if trouble in ("timeout", "lost_reply"):
            raise TimedOut
        return receipt

    def _once(self, function, **options):
        return self.guard.once(self.mode.node(function), **options)

    def _function(self):
        async def pay(n: int):
            return await self._body(Deed("function", n))

        return self._once(pay, retry_on=Refused)

    def _letter(self):
        async def letter(wording: int):
            self.process.world.wordings[PATH.get()] = wording
            return await self._body(Deed("letter", 1))

        return self._once(letter)

    def _method(self):
        return Clients(self.mode, self._body, functools.partial(self.guard.once, retry_on=Refused))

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

    def _stamped_above(self):
        async def stamped_above(n: int, stamp: str):
            """Has a default that is fresh each time."""
            return await self._body(Deed("stamped_above", n))

        return self.guard.once(tool(self.mode.node(stamped_above), args_schema=AmountAndStamp))

    def _stamped_below(self):
        async def stamped_below(n: int, stamp: str):
            """Has a default that is fresh each time."""
            return await self._body(Deed("stamped_below", n))

        return tool(self._once(stamped_below), args_schema=AmountAndStamp)

    def _team(self):
        async def team(n: int, to: str):
            return await self._body(Deed("team", n, to))

        helper = self._once(team, retry_on=Refused)

        async def tell_all(n: int):
            """Has no guard itself. Its helper has one, and this tool's name, and one more argument."""
            for to in ("down", "a", "b"):
                with suppress(Refused):
                    await self.watch(f"{PATH.get()}/{to}", Deed("team", n, to), functools.partial(helper, n, to))
            return "done"

        return tool("team", args_schema=Amount)(self.mode.node(tell_all))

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
