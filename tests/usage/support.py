"""A model that reports its tokens, and the graphs that call it."""

import asyncio
from uuid import uuid4

from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, ModelRetryMiddleware, ToolRetryMiddleware
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send
from pydantic import Field

from tests.support import ScriptedModel, config

USAGE = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
PRICES = {"mine": {"input": 500, "output": 5000}}
"""A call of `Model` costs ten cents at these."""
HELLO = {"messages": "Hello."}


class Model(ScriptedModel):
    """Each reply takes 110 tokens. `asked` has an item for each call that reached it."""

    script: object = lambda messages: "A reply."
    model: str | None = "mine"
    usage: dict | None = USAGE
    asked: list = Field(default_factory=list)

    def _generate(self, messages, stop=None, run_manager=None, **options):
        self.asked.append(messages)
        result = super()._generate(messages)
        reply = result.generations[0].message
        reply.usage_metadata = self.usage
        if self.model:
            reply.response_metadata.setdefault("model_name", self.model)
        return result


def results(messages):
    return sum(isinstance(message, ToolMessage) for message in messages)


def payer(payments=3, **options):
    """A model that pays 0, 1, 2... one at a time, and then answers."""

    def script(messages):
        return [("pay", {"amount": results(messages)})] if results(messages) < payments else "Paid."

    return Model(script=script, **options)


def pay_tool(saver, paid):
    def pay(amount: int) -> str:
        """Pay an amount."""
        paid.append(amount)
        return f"paid {amount}"

    return tool(saver.ledger.once(pay) if saver else pay)


def paying_agent(saver, model, paid, **options):
    return create_agent(model, [pay_tool(saver, paid)], checkpointer=saver, **options)


def chat(saver, model=None, *budgets, thread="t", turns=1):
    agent = create_agent(model or Model(), checkpointer=saver)
    for _ in range(turns):
        agent.invoke(HELLO, under(*budgets, thread=thread), durability="sync")
    return agent


def under(*budgets, thread="t"):
    return config(thread) | {"callbacks": list(budgets)}


def invoke(mode, graph, *args, **options):
    return graph.invoke(*args, **options) if mode == "sync" else asyncio.run(graph.ainvoke(*args, **options))


def figures(saver, thread="t"):
    usage = saver.threads.usage(thread)
    return usage.calls, usage.tokens


def old_reply():
    return AIMessage("Long ago.", id=uuid4().hex, usage_metadata=USAGE, response_metadata={"model_name": "mine"})


def fan_out(saver, model, width):
    builder = StateGraph(MessagesState).add_node("one", lambda state: {"messages": [model.invoke("Go.")]})
    builder.add_conditional_edges(START, lambda state: [Send("one", state) for _ in range(width)])
    return builder.compile(checkpointer=saver)


def handlers():
    return [
        ModelRetryMiddleware(initial_delay=0),
        ModelFallbackMiddleware(Model()),
        ToolRetryMiddleware(initial_delay=0),
    ]


def deep_agent(saver, paid, *, is_guarded=True):
    from deepagents import create_deep_agent  # It is slow to load, and the child processes do without.

    def delegate(messages):
        return "Done." if results(messages) else [("task", {"description": "Pay.", "subagent_type": "clerk"})]

    main, inner = Model(script=delegate), payer(2, model="small")
    clerk = {"name": "clerk", "description": "Pays.", "system_prompt": "Pay.", "model": inner}
    clerk |= {"tools": [pay_tool(saver if is_guarded else None, paid)], "middleware": handlers()}
    return create_deep_agent(main, subagents=[clerk], middleware=handlers(), checkpointer=saver), main, inner
