"""A sound store with something of everything in it, for the fuzzer to spoil."""

import datetime as dt
import re
from collections import OrderedDict, defaultdict, deque
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Interrupt, Send, interrupt
from pydantic import SecretStr

from repo_checkpointer import RepoSaver
from tests.codec import kinds
from tests.crashes.disk import QuickDisk
from tests.crashes.scenarios import LARGE, TOKEN, manager_of
from tests.internals import FileStorage
from tests.support import config, edit_snapshot, line_graph, put

TAGGED = [
    *((1, "a"), {1, 2}, {1: "a", (2, 3): "b"}, OrderedDict(a=1), defaultdict(list, a=[1]), deque([1], 3), range(3)),
    *(b"\xff", bytearray(b"a"), 10**30, float("inf"), 1j, Decimal("1.5"), Fraction(1, 3), UUID(int=1), "\ud800"),
    *(dt.datetime(2024, 1, 1, tzinfo=ZoneInfo("Europe/Oslo")), dt.timedelta(1), dt.time(1), re.compile("a+")),
    *(numpy.arange(4).reshape(2, 2), numpy.array(["a"]), numpy.zeros(1, [("a", "i4")]), numpy.float32(1)),
    *(kinds.Colour.RED, kinds.Access.READ, kinds.Point(1), kinds.Frozen(1), kinds.Bag(a=1), kinds.Duck("quack")),
    *(kinds.Invoice(total=kinds.Cents(amount=1), more=1), kinds.Old(name="a"), SecretStr("hunter2"), f"Use {TOKEN}."),
    *(Send("a", {"b": 1}), Interrupt("Sure?", "1"), Command(goto="a"), AIMessage("Hello")),
]


class State(MessagesState):
    notes: Annotated[list, DeltaChannel(lambda old, new: sum(new, old), snapshot_frequency=2)]
    plan: Any
    card: Any
    blob: Any


def open_saver(folder, **options):
    return RepoSaver(FileStorage(folder, QuickDisk()), private=["card"], **options)


def refund_of(saver):
    def refund(order, token=TOKEN):
        if order == "doubtful":
            raise TimeoutError
        return {"order": (order, 1), "receipt": LARGE}

    return saver.ledger.once(refund, key=lambda order: order)


def build(folder):
    """The thread `t` waits at a question and in a subgraph, with a Send that failed. `tags` has every tag."""
    with open_saver(folder, state_schema={"type": "object"}) as saver:
        graph = _graph(saver)
        graph.invoke({"messages": [("user", "Refund my order, please. " * 10)], "card": ["4242" * 20]}, config())
        edit_snapshot(folder, plan={"steps": [f"Step {n} of a plan. " * 4 for n in (3, 1, 2)], "text": "Text. " * 50})
        with suppress(TimeoutError):
            graph.invoke(Command(resume="yes"), {**config(), "max_concurrency": 1}, durability="sync")
    with open_saver(folder) as saver:
        put(saver, {"tagged": TAGGED}, "tags")
        for number in range(64):
            put(saver, {"count": number}, "cached")
        manager = manager_of(saver._store.storage)
        manager.commit({"tasks": [{"title": "One"}]})
        manager.update({"count": 2})


def _graph(saver):
    refund = refund_of(saver)
    lookup = saver.ledger.once(lambda order: ToolMessage("Found", tool_call_id="1"), name="lookup")

    def model(state):
        call = {"name": "lookup", "args": {"order": "a"}, "id": "1"}
        plan = {"steps": [f"Step {n} of a plan. " * 4 for n in (1, 2, 3)], "text": "Text. " * 40}
        return {"messages": [AIMessage("", tool_calls=[call]), lookup("a")], "notes": ["one"], "plan": plan}

    def approve(state):
        return {"notes": [interrupt({"ask": ("Pay?", 1)})], "card": [*state["card"], "5555"]}

    def pay(state):
        blob = [refund("a"), bytes(20_000), [f"{n:099}" for n in range(700)], SecretStr("hunter2")]
        return {"messages": [AIMessage(f"Paid with {TOKEN}")], "notes": ["three"], "blob": blob}

    builder = StateGraph(State).add_sequence([model, approve, pay]).add_edge(START, "model")
    builder.add_node("inner", line_graph(MessagesState, None, ("ask", lambda state: interrupt("Inside?"))))
    builder.add_node("fail", lambda order: refund(order)).add_edge("pay", "inner")
    builder.add_conditional_edges("pay", lambda state: [Send("fail", "doubtful")])
    return builder.compile(checkpointer=saver)
