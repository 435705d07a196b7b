"""Graphs that every LangGraph since 0.1 can run, and the script that has an old release write a sample with them.

    pip install langgraph==0.2.14 langgraph-checkpoint==1.0.6 langgraph-checkpoint-sqlite==1.0.0
    python -c "from tests.transfer.old_graphs import write_sample; write_sample('0.2.14')"

A sample is SqliteSaver's file, compressed. Its table `told` has the nodes that the release itself said were next.
"""

import gzip
import json
import operator
import re
import sqlite3
from collections import deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any
from uuid import UUID

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from pydantic import BaseModel
from typing_extensions import TypedDict

try:
    from langgraph.types import Send
except ImportError:
    from langgraph.constants import Send

SAMPLES = Path(__file__).with_name("old_releases")


class Speed(Enum):
    FAST = "fast"


@dataclass
class Parcel:
    grams: int


class Address(BaseModel):
    city: str


VALUES = {
    "messages": [
        HumanMessage("Pay it", id="1"),
        AIMessage("", id="2", tool_calls=[{"name": "pay", "args": {"cents": 5}, "id": "c"}]),
        ToolMessage("paid", id="3", tool_call_id="c"),
    ],
    "document": Document("Terms", metadata={"page": 1}),
    "own": [Speed.FAST, Parcel(20), Address(city="Delft")],
    "times": [datetime(2024, 9, 1, 12, tzinfo=UTC), date(2024, 9, 1), time(1, 2, tzinfo=UTC), timedelta(1, 2)],
    "containers": [{1, 2}, frozenset("a"), deque([1]), b"\0\xff"],
    "others": [Decimal("1.50"), UUID(int=7), Path("a/b"), re.compile("a+"), IPv4Address("192.0.2.1")],
}


class State(TypedDict, total=False):
    ran: Annotated[list, operator.add]
    kept: Any


def with_nodes(names):
    builder = StateGraph(State)
    for name in names:
        builder.add_node(name, lambda state, name=name: {"ran": [name]})
    return builder


def line(builder, *names):
    for first, second in zip(names, names[1:], strict=False):  # noqa: RUF007
        builder.add_edge(first, second)
    return builder


# Each graph has a first node of its own, as different graphs in one database would.


def chain():
    return line(with_nodes("abc"), START, "a", "b", "c", END)


def branch():
    builder = line(with_nodes("ebc"), START, "e")
    builder.add_conditional_edges("e", lambda state: "b", ["b", "c", END])
    return line(line(builder, "b", END), "c", END)


def loop():
    builder = line(with_nodes("fb"), START, "f")
    builder.add_conditional_edges("f", lambda state: "b" if len(state["ran"]) < 3 else END, ["b", END])
    return line(builder, "b", "f")


def join():
    builder = line(line(with_nodes("abcd"), START, "a", "b"), START, "c")
    builder.add_edge(["b", "c"], "d")
    return line(builder, "d", END)


def sends():
    builder = line(with_nodes("gb"), START, "g")
    builder.add_conditional_edges("g", lambda state: [Send("b", {"kept": n}) for n in (1, 2)], ["b"])
    return line(builder, "b", END)


def then():
    builder = line(with_nodes("hbc"), START, "h")
    builder.add_conditional_edges("h", lambda state: "b", ["b"], then="c")
    return line(builder, "c", END)


def pair(first, action=lambda state: {"ran": ["b"]}):
    builder = with_nodes(first)
    builder.add_node("b", action)
    return line(builder, START, first, "b", END)


def nested():
    return pair("i", line(with_nodes("xy"), START, "x", "y", END).compile(interrupt_before=["y"]))


def ask(state):
    from langgraph.types import interrupt

    return {"ran": [interrupt("Go on?")]}


# By thread: its graph, and the node that it stops before.
THREADS = {
    "first": (chain, "a"),
    "edge": (chain, "b"),
    "last edge": (chain, "c"),
    "chain over": (chain, None),
    "branch": (branch, "b"),
    "branch over": (branch, None),
    "loop over": (loop, None),
    "half a join": (join, "b"),
    "join": (join, "d"),
    "join over": (join, None),
    "sends": (sends, "b"),
    "sends over": (sends, None),
    "then": (then, "c"),
    "then over": (then, None),
    "nested": (nested, None),
    "failed": (lambda: pair("j", lambda state: 1 / 0), None),
    "asks": (lambda: pair("k", ask), None),
    "values": (lambda: pair("l", lambda state: {"kept": VALUES}), None),
    "updated": (chain, "b"),
    "alone": (lambda: pair("m"), "b"),
    "two turns over": (lambda: pair("n"), None),
    "two turns, never past the stop": (lambda: pair("o"), "b"),
}


def graph_of(thread_id, saver):
    build, stop = THREADS[thread_id]
    return build().compile(checkpointer=saver, interrupt_before=[stop] if stop else [])


def run_threads(saver):
    """Returns by thread what LangGraph says is next."""
    told = {}
    for thread_id in THREADS:
        config = {"configurable": {"thread_id": thread_id}}
        try:
            graph = graph_of(thread_id, saver)
            graph.invoke({"ran": []}, config)
        except ZeroDivisionError:
            pass  # That is the thread "failed".
        except (ImportError, TypeError) as lack:
            print(f"This release has no {thread_id!r}: {lack}")
            continue
        if thread_id.startswith("two turns"):
            graph.invoke({"ran": []}, config)
        if thread_id == "updated":
            graph.update_state(config, {"kept": 1}, as_node="b")
        told[thread_id] = json.dumps(graph.get_state(config).next)
    return told


def write_sample(release):
    with TemporaryDirectory() as folder:
        path = Path(folder, "sample.db")
        database = sqlite3.connect(path, check_same_thread=False)
        told = run_threads(SqliteSaver(database))
        database.execute("CREATE TABLE told (thread_id, next)")
        database.executemany("INSERT INTO told VALUES (?, ?)", told.items())
        database.commit()
        database.close()
        (SAMPLES / f"{release}.db.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
