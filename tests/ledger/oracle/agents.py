"""Builds the two kinds of agent: `create_agent`, and a loop of a model and a `ToolNode`."""

from typing import Annotated, Any, TypedDict
from uuid import uuid4

from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware, wrap_tool_call
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.config import get_config
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.prebuilt import ToolNode
from langgraph.types import RetryPolicy, Send

from ..support import SYNC, done
from .actions import Amount, deed_of
from .world import PATH, Glitch, TimedOut, at_path

GO = "Go."
RETRY = RetryPolicy(initial_interval=0.0001, jitter=False)


class State(TypedDict, total=False):
    """All graphs share it, so that any can be a node of another."""

    messages: Annotated[list, add_messages]
    side: Annotated[list, add_messages]
    laps: dict
    customers: list
    address: str
    is_reversed: bool
    to: str
    note: str


class StateOfAgent(AgentState, total=False):
    to: str
    note: str


def new_input():
    receivers = {"to": "a", "customers": ["anna", "boris", "clara"], "address": "oldtown"}
    return {"messages": [("user", GO)], "side": [("user", GO)], "laps": {}, **receivers}


def retry_policy(thing):
    return RETRY if thing.get("retry") else None


def send_number():
    """Which of its step's `Send`s started the running task."""
    return get_config()["metadata"]["langgraph_path"][1]


def report_timeout(error: Exception):
    """Raises any other error again, since a `ToolNode` with a wrapper takes no notice of a list of types."""
    if not isinstance(error, TimedOut):
        raise error
    return "Timed out."


class Model(BaseChatModel):
    """`reply` is an async function from the conversation to the next message."""

    reply: Any

    @property
    def _llm_type(self):
        return "planned"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return SYNC.node(self._agenerate)(messages)

    async def _agenerate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=await self.reply(messages))])


class AgentBuilder:
    """Builds one agent, whose model makes the planned requests in order. `site` and `is_root` are as in `flow`."""

    def __init__(self, builder, flow, site, is_root):
        self.process, self.actions, self.mode = builder.process, builder.actions, builder.mode
        self.flow, self.site, self.is_root = flow, site, is_root
        self.replies = flow.get("agent") or flow["tool_loop"]
        self.channel = flow.get("channel", "messages")
        self.errands = {
            (lap, position): builder.steps(request["errand"])
            for lap, reply in enumerate(self.replies)
            for position, request in enumerate(reply)
            if "errand" in request
        }
        names = {request["call"] for reply in self.replies for request in reply if "call" in request}
        self.tools = [self.actions.get(name) for name in sorted(names)]
        if self.errands:
            self.tools.append(self._errand_tool())

    def agent(self, checkpointer):
        middleware = [wrap_tool_call(self.mode.node(self._serve))]
        if self.flow.get("retry"):
            retry = ToolRetryMiddleware(retry_on=(Glitch,), on_failure="error", initial_delay=0, jitter=False)
            middleware.insert(0, retry)
        if self.flow.get("approval") and self.process.world.is_disturbed:
            middleware.append(HumanInTheLoopMiddleware({one.name: True for one in self.tools}))
        model = Model(reply=self._reply)
        return create_agent(
            model, self.tools, middleware=middleware, state_schema=StateOfAgent, checkpointer=checkpointer
        )

    def tool_loop(self, checkpointer):
        async def model(state):
            return {self.channel: [await self._reply(state[self.channel])]}

        def route(state):
            if not self._own_messages(state[self.channel])[-1].tool_calls:
                return END
            if self.flow.get("fan_out"):
                return [Send("tools", {**state, "to": to}) for to in "ab"]
            return "tools"

        hook = "awrap_tool_call" if self.mode.is_async else "wrap_tool_call"
        options = {hook: self.mode.node(self._serve)}
        if "verdict" in self.flow:
            options["handle_tool_errors"] = report_timeout
        tools = ToolNode(self.tools, messages_key=self.channel, **options)
        graph = StateGraph(State)
        graph.add_node("model", self.mode.node(model), retry_policy=retry_policy(self.flow))
        graph.add_node("tools", tools, retry_policy=retry_policy(self.flow))
        graph.add_edge(START, "model").add_conditional_edges("model", route).add_edge("tools", "model")
        return graph.compile(checkpointer=checkpointer)

    def _own_messages(self, messages):
        """This agent's replies since its input. Agents that are nodes of one graph share a conversation."""
        start = max(number for number, message in enumerate(messages) if message.content == GO)
        return [message for message in messages[start:] if message.content == f"I am {self.site}."]

    async def _reply(self, messages):
        await self.process.reach("later")
        lap = len(self._own_messages(messages))
        content = f"I am {self.site}."
        results = [message for message in messages if message.type == "tool"]
        if "verdict" in self.flow and lap and results[-1].status == "error":
            # The same reply once more. Its other text keeps it from counting as a lap.
            lap, content = lap - 1, "Once more."
            if self.flow["verdict"] == "early":
                self.process.settle("early")
        requests = self.replies[lap] if lap < len(self.replies) else []
        fresh = uuid4().hex[:8]
        pattern = {"fresh": fresh + "_{}", "twin": fresh, "call_0": "call_{}", "empty": ""}
        calls = [
            {
                "name": request.get("call", "errand"),
                # Identical requests must do the same, so errands that differ have other numbers.
                "args": {"n": requests.index(request) if "errand" in request else request.get("n", 1)},
                "id": pattern[self.flow.get("ids", "fresh")].format(position),
            }
            for position, request in enumerate(requests)
        ]
        return AIMessage(content, tool_calls=calls)

    async def _serve(self, request, handler):
        """Stands around each tool call, to give it its path. It changes nothing in the request."""
        messages = self._own_messages(request.state[self.channel])
        lap, position = len(messages) - 1, self._position(request.tool_call, messages[-1].tool_calls)
        to = request.state["to"]
        # At the root, each `Send` is a top-level task.
        task = "" if self.is_root else "~"
        if "agent" in self.flow:
            path = f"{PATH.get()}{self.site}/reply{lap}/{task}{position}"
        else:
            path = f"{PATH.get()}{self.site}/reply{lap}/{task}{to}/~{position}"
        planned = self.replies[lap][position]
        if self.flow.get("bills"):
            await self.actions.step({"call": "function"})(f"{path}/bill")
        if "call" in planned and planned["call"] != "team":
            self.actions.expect(path, planned.get("trouble"))
            return await self.actions.watch(path, deed_of(planned, to), lambda: handler(request))
        with at_path(f"{path}/errand{lap}.{position}"):
            return await done(handler(request))

    def _position(self, call, calls):
        if len(calls) == 1:
            return 0
        alike = [i for i, other in enumerate(calls) if all(other[key] == call[key] for key in ("id", "name", "args"))]
        if len(alike) == 1:
            return alike[0]
        if "agent" in self.flow:
            return send_number()
        return next(i for i in alike if calls[i] is call)

    def _errand_tool(self):
        async def errand(n: int):
            """Has no guard itself, and runs steps that do."""
            lap, position = PATH.get().rpartition("errand")[2].split(".")
            await self.errands[int(lap), int(position)](PATH.get())
            return "done"

        return tool(self.mode.node(errand), args_schema=Amount)
