"""Graphs that stop after a guarded call. write_samples.py started them, and test_paused_runs.py resumes them.

The stored threads know the names of these nodes, channels and tools, and the calls' arguments: keep them.
"""

import operator
from typing import Annotated, Any, TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.tools import tool
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Send, interrupt

from tests.support import calls_then_answers, line_graph

TOKEN = "sk-" + "sample" * 4
STATEMENT = "One line of a long statement.\n" * 600


class Order(TypedDict, total=False):
    order: str
    results: Annotated[list, operator.add]


class Notes(TypedDict):
    results: Annotated[list, DeltaChannel(lambda old, new: sum(new, old), snapshot_frequency=3)]


def encrypting_serde():
    return EncryptedSerializer.from_pycryptodome_aes(key=b"a sample AES key")


def go_on():
    pass


class Shop:
    """Guarded functions, and graphs that call them. `effects` lists each entry into a guarded function's body.

    `in_call` runs inside a payment, and `after_call` once it has returned. With them the writer stops a run.
    """

    def __init__(self, saver, *, in_call=go_on, after_call=go_on):
        self.saver = saver
        self.after_call = after_call
        self.effects = []

        def pay(order: str) -> str:
            """Pay for an order."""
            self.effects.append(order)
            in_call()
            return f"receipt {len(self.effects)} for {order}"

        self.pay = saver.ledger.once(pay)
        self.pay_tool = saver.ledger.once(tool(pay))
        self.refund = saver.ledger.once(pay, name="refund", key=lambda order: order)
        self.pay_or_retry = saver.ledger.once(pay, name="pay_or_retry", retry_on=ConnectionRefusedError)

    def returning(self, result: Any, **options):
        """A guarded function of an order that has this result."""

        @self.saver.ledger.once(**options)
        def fetch(order):
            self.effects.append(order)
            return result

        return fetch

    def asks_after(self, call, state=Order):
        return line_graph(state, self.saver, ("act", call_then_ask(call)))

    def stops_after(self, call):
        def act(state):
            result = call("order-17")
            self.after_call()
            return {"results": [result]}

        return line_graph(Order, self.saver, act)

    def pays_twice(self):
        return self.asks_after(lambda order: [self.pay(order), self.pay(order)])

    def subgraph(self):
        inner = line_graph(Order, None, ("act", call_then_ask(self.pay)))
        return line_graph(Order, self.saver, ("inner", inner))

    def fan_out(self):
        builder = StateGraph(Order).add_node("act", call_then_ask(self.pay))
        builder.add_conditional_edges(START, lambda state: [Send("act", {"order": order}) for order in "aab"])
        return builder.compile(checkpointer=self.saver)

    def workflow(self):
        @task
        def act(state):
            return call_then_ask(self.pay)(state)

        @entrypoint(checkpointer=self.saver)
        def main(state):
            return act(state).result()

        return main

    def agent(self):
        model = calls_then_answers(("pay", {"order": "order-17"}))
        return create_agent(model, [self.pay_tool], checkpointer=self.saver, middleware=[self._after_tool()])

    def asks_first(self):
        @self.saver.ledger.once(asks_first=True)
        def pay_if_approved(order):
            answer = interrupt("Pay?")
            self.effects.append(order)
            return f"paid on {answer}"

        def act(state):
            return {"results": [pay_if_approved("order-17"), interrupt("Anything else?")]}

        return line_graph(Order, self.saver, act)

    def _after_tool(self):
        @wrap_tool_call
        def after_tool(request, handler):
            answer = handler(request)
            self.after_call()
            return answer

        return after_tool


def call_then_ask(call):
    def act(state):
        result = call(state.get("order", "order-17"))
        interrupt("Go on?")
        return {"results": [result]}

    return act
