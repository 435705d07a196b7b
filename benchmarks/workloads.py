"""Whole graphs for the speed benchmark. Each workload gives a graph and the (input, thread) pairs to invoke."""

import operator
import random
import string
from contextlib import asynccontextmanager, contextmanager
from typing import Annotated, NamedTuple, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from repo_checkpointer import RepoSaver
from tests.support import calls_then_answers, chat_graph, line_graph

_random = random.Random(1)
_WORDS = ["".join(_random.choices(string.ascii_lowercase, k=_random.randint(2, 9))) for _ in range(5000)]


def prose(size=500):
    """Random words, which compress about as badly as a real chat."""
    return " ".join(_random.choices(_WORDS, k=size // 3))[:size]


class Work(NamedTuple):
    graph: object
    calls: list
    durability: str = "async"
    together: bool = False


class Counter(TypedDict):
    n: int


def tiny_steps(saver, steps=1000):
    builder = StateGraph(Counter).add_node("count", lambda state: {"n": state["n"] + 1}).add_edge(START, "count")
    builder.add_conditional_edges("count", lambda state: END if state["n"] >= steps else "count")
    return Work(builder.compile(checkpointer=saver), [({"n": 0}, "t")], "sync")


def chat(saver, turns=500, threads=1):
    replies = iter([prose() for _ in range(turns * threads)])
    calls = [({"messages": [HumanMessage(prose())]}, f"t{n or ''}") for n in range(threads) for _ in range(turns)]
    return Work(chat_graph(saver, lambda state: next(replies)), calls, together=threads > 1)


def many_threads(saver):
    return chat(saver, turns=5, threads=100)


def fan_out(saver):
    class State(TypedDict):
        results: Annotated[list, operator.add]

    builder = StateGraph(State).add_node("work", lambda n: {"results": [n]})
    builder.add_conditional_edges(START, lambda state: [Send("work", n) for n in range(200)])
    return Work(builder.compile(checkpointer=saver), [({"results": []}, f"t{n}") for n in range(5)])


def deep_agent(saver):
    from deepagents import create_deep_agent

    @tool
    def search(query: str) -> str:
        """Search."""
        return prose(2000)

    graph = create_deep_agent(calls_then_answers(("search", {"query": "x"})), [search], checkpointer=saver)
    return Work(graph, [({"messages": [HumanMessage(prose())]}, "t") for _ in range(50)])


def large_value(saver):
    class State(TypedDict):
        document: str
        messages: list

    steps = [(f"step{n}", lambda state: {"messages": [AIMessage("read")]}) for n in range(5)]
    return Work(line_graph(State, saver, *steps), [({"document": prose(1 << 20) * 10}, "t")])


@contextmanager
def open_saver(kind, place):
    if kind == "sqlite":
        with SqliteSaver.from_conn_string(f"{place}/official.db") as saver:
            saver.setup()
            yield saver
    elif kind == "postgres":
        with PostgresSaver.from_conn_string(place) as saver:
            saver.setup()
            yield saver
    else:
        with InMemorySaver() if kind == "memory" else RepoSaver(place) as saver:
            yield saver


@asynccontextmanager
async def open_async_saver(kind, place):
    if kind in ("sqlite", "postgres"):
        cls, where = (AsyncSqliteSaver, f"{place}/official.db") if kind == "sqlite" else (AsyncPostgresSaver, place)
        async with cls.from_conn_string(where) as saver:
            await saver.setup()
            yield saver
    else:
        with open_saver(kind, place) as saver:
            yield saver
