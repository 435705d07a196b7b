import operator
import random
import string
from typing import Annotated, Any, TypedDict

import pytest
from langchain_core.messages import HumanMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Send

from repo_checkpointer import RepoSaver
from tests.support import chat_graph, config, files_in, git, latest_values, line_graph, log_path, put

_random = random.Random(1)


def text(size=500):
    return "".join(_random.choices(string.ascii_letters + " ", k=size))


def room(folder):
    return sum(map(len, files_in(folder).values()))


def loop(saver, steps, reducer, node, *, through_sends=False):
    class State(TypedDict):
        data: reducer
        n: Annotated[int, operator.add]

    def route(state):
        return END if state["n"] >= steps else Send("node", state) if through_sends else "node"

    builder = StateGraph(State).add_node("node", lambda state: {"data": node(state.get("data")), "n": 1})
    builder.add_conditional_edges(START, route).add_conditional_edges("node", route)
    builder.compile(checkpointer=saver).invoke({"n": 0}, config() | {"recursion_limit": 10_000})


def subgraph_in_a_loop(saver, steps):
    inner = line_graph(MessagesState, None, ("say", lambda state: {"messages": [("ai", text())]}))
    builder = StateGraph(MessagesState).add_node("inner", inner).add_edge(START, "inner")
    builder.add_conditional_edges("inner", lambda state: END if len(state["messages"]) >= steps else "inner")
    builder.compile(checkpointer=saver).invoke({"messages": []}, config() | {"recursion_limit": 10_000})


def whole_history_as_input(saver, steps):
    graph, messages = chat_graph(saver), []
    for _ in range(steps):
        messages = graph.invoke({"messages": [*messages, HumanMessage(text())]}, config())["messages"]


def appended(old):
    return [*(old or []), text()]


GROWTH = {
    "list": lambda s, n: loop(s, n, Annotated[list, operator.add], lambda _: [text()]),
    "dict": lambda s, n: loop(s, n, Annotated[dict, operator.or_], lambda old: {str(len(old)): text()}),
    "whole dict, number keys": lambda s, n: loop(s, n, Any, lambda old: {**(old or {}), len(old or ()): text()}),
    "whole list": lambda s, n: loop(s, n, Any, appended),
    "list inside a dict": lambda s, n: loop(s, n, Any, lambda old: {"rows": appended(old and old["rows"])}),
    "newest first": lambda s, n: loop(s, n, Any, lambda old: [text(), *(old or [])]),
    "text": lambda s, n: loop(s, n, Any, lambda old: (old or "") + text()),
    "text, newest first": lambda s, n: loop(s, n, Any, lambda old: text() + (old or "")),
    "text under a header": lambda s, n: loop(s, n, Any, lambda old: text(9) + (old or "")[9:] + text(125) * 4),
    "dict, newest first": lambda s, n: loop(s, n, Any, lambda old: {text(200): 1, **(old or {})}),
    "sorted dict": lambda s, n: loop(s, n, Any, lambda old: dict(sorted({text(200): 1, **(old or {})}.items()))),
    "state in a Send": lambda s, n: loop(s, n, Any, appended, through_sends=True),
    "delta channel": lambda s, n: loop(
        s, n, Annotated[list, DeltaChannel(lambda old, new: sum(new, old), snapshot_frequency=3)], lambda _: [text()]
    ),
    "subgraph in a loop": subgraph_in_a_loop,
    "whole history as input": whole_history_as_input,
}


@pytest.mark.parametrize("name", GROWTH)
def test_size_is_linear_in_content(tmp_path, name):
    sizes = []
    for steps in (40, 160):
        with RepoSaver(tmp_path / str(steps)) as saver:
            GROWTH[name](saver, steps)
        sizes.append(room(tmp_path / str(steps) / "threads"))
    # Four times the content: the square would make it sixteen times the room.
    assert sizes[1] < 5.5 * sizes[0]


def test_a_long_chat_takes_80_times_less_room_than_in_sqlite(folder, tmp_path):
    with RepoSaver(folder) as ours, SqliteSaver.from_conn_string(str(tmp_path / "chat.db")) as theirs:
        for saver in (ours, theirs):
            graph = chat_graph(saver, lambda state: text())
            for _ in range(300):
                graph.invoke({"messages": [HumanMessage(text())]}, config())
    assert (tmp_path / "chat.db").stat().st_size > 80 * room(folder)


def test_one_more_turn_is_a_short_diff(file_saver, folder):
    graph = chat_graph(file_saver)
    for n in range(21):
        if n == 20:
            git(folder.parent, "init")
            git(folder.parent, "add", ".")
        graph.invoke({"messages": [HumanMessage(f"question {n}")]}, config())
    changes = [line.split("\t") for line in git(folder.parent, "diff", "--numstat").stdout.splitlines()]
    assert [(name.rpartition("/")[2], int(added), int(removed)) for added, removed, name in changes] == [
        ("state.events.jsonl", 5, 0),
        ("state.json", 14, 4),
    ]


def test_a_large_value_is_stored_once_as_a_plain_file(file_saver, folder):
    values = {"text": text(50_000), "image": _random.randbytes(50_000), "rows": [text(100) for _ in range(900)]}
    saved = put(file_saver, values)
    file_saver.put_writes(saved, [("other", {"copy": values["image"]})], "task")
    put(file_saver, values | {"again": values["text"]}, parent=saved)
    artifacts = {name.rpartition(".")[2]: data for name, data in files_in(folder / "threads/t/artifacts").items()}
    assert len(files_in(folder / "threads/t/artifacts")) == 3
    assert (artifacts["txt"].decode(), artifacts["bin"]) == (values["text"], values["image"])
    assert log_path(folder).stat().st_size < 3000
    assert latest_values(RepoSaver(folder)) == values | {"again": values["text"]}
