"""Real graphs of every shape, resumed each time by a new saver."""

import operator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langgraph.channels.delta import DeltaChannel
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from repo_checkpointer import RepoSaver, UsageError
from tests.backends.children import CONTEXT
from tests.support import Order, approval_graph, calls_then_answers, chat_graph, config, line_graph, read_snapshot


class Notes(TypedDict):
    notes: Annotated[list, operator.add]


def with_subgraph(saver):
    inner = line_graph(Notes, None, ("a", lambda s: {"notes": ["a"]}), ("ask", lambda s: {"notes": [interrupt("?")]}))
    return line_graph(Notes, saver, ("inner", inner)), {"notes": []}, lambda out: out["notes"] == ["a", "yes"]


def with_sends(saver):
    builder = StateGraph(Notes).add_node("work", lambda n: {"notes": [interrupt("?") if n == 1 else n]})
    builder.add_conditional_edges(START, lambda state: [Send("work", n) for n in range(3)])
    return builder.compile(checkpointer=saver), {"notes": []}, lambda out: out["notes"] == [0, "yes", 2]


def functional(saver):
    @task
    def double(n):
        return (n, 2 * n)

    @entrypoint(checkpointer=saver)
    def workflow(n):
        return [double(n).result(), interrupt("?")]

    return workflow, 2, lambda out: out == [(2, 4), "yes"]


@tool
def ask() -> str:
    """Ask a person."""
    return interrupt("?")


def agent(saver, create=create_agent):
    graph = create(calls_then_answers(("ask", {})), [ask], checkpointer=saver)
    return (
        graph,
        {"messages": [("user", "go")]},
        lambda out: [m.text for m in out["messages"]][2:] == ["yes", "Done: yes"],
    )


def deep_agent(saver):
    return agent(saver, create_deep_agent)


SHAPES = [with_subgraph, with_sends, functional, agent, deep_agent]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("shape", SHAPES)
def test_an_interrupted_graph_resumes(folder, shape, durability):
    graph, start, is_right = shape(RepoSaver(folder))
    graph.invoke(start, config(), durability=durability)
    assert [question["value"] for question in read_snapshot(folder)["interrupts"]] == ["?"]
    assert is_right(shape(RepoSaver(folder))[0].invoke(Command(resume="yes"), config(), durability=durability))
    assert read_snapshot(folder)["status"] == "done"


@pytest.mark.parametrize("shape", SHAPES)
async def test_an_interrupted_async_graph_resumes_on_every_back_end(location, shape):
    async with RepoSaver(location) as first, RepoSaver(location) as second:
        graph, start, is_right = shape(first)
        await graph.ainvoke(start, config())
        assert is_right(await shape(second)[0].ainvoke(Command(resume="yes"), config()))


def test_a_fork_leaves_the_first_history_as_it_was(saver):
    graph = approval_graph(saver)
    graph.invoke({"amount": 100}, config())
    asked = graph.get_state(config()).config
    graph.invoke(Command(resume="yes"), config())
    first = graph.get_state(config()).config
    graph.invoke(None, graph.update_state(asked, {"amount": 5}))
    assert graph.invoke(Command(resume="yes"), config())["paid"] == [5]
    assert graph.get_state(first).values["paid"] == [100]


def delta_graph(saver, frequency):
    class State(TypedDict):
        notes: Annotated[list, DeltaChannel(lambda old, new: sum(new, old), snapshot_frequency=frequency)]

    return line_graph(State, saver, ("node", lambda state: {"notes": [len(state["notes"])]}))


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("frequency", [4, 1000])
def test_pruning_copying_and_deleting_runs_keep_a_delta_channel(saver, frequency, durability):
    graph = delta_graph(saver, frequency)
    for n in range(5):
        graph.invoke({"notes": ["in"]}, config() | {"metadata": {"run_id": f"run-{n}"}}, durability=durability)
    expected = ["in", 1, "in", 3, "in", 5, "in", 7, "in", 9]
    before = len(list(saver.list(config())))
    saver.copy_thread("t", "copy")
    saver.delete_for_runs(["run-0", "run-3"])
    assert graph.get_state(config()).values["notes"] == expected
    saver.prune(["t", "copy"])
    assert [graph.get_state(config(name)).values["notes"] for name in ("t", "copy")] == [expected] * 2
    assert len(list(saver.list(config()))) < before or frequency == 1000
    assert graph.invoke({"notes": []}, config())["notes"] == [*expected, 10]


def test_a_missing_id_deletes_nothing(saver):
    delta_graph(saver, 1).invoke({"notes": ["in"]}, config("None"))  # This run has no id.
    before = list(saver.list(None))
    saver.delete_for_runs(["None"])
    assert list(saver.list(None)) == before
    for given in ([None], None):
        with pytest.raises(UsageError, match="run_ids has None"):
            saver.delete_for_runs(given)
        with pytest.raises(UsageError, match="thread_ids has None"):
            saver.prune(given, strategy="delete")
    assert list(saver.list(None)) == before


def test_a_transcript_survives_a_fork_a_prune_and_a_new_saver(saver, location):
    transcript = pytest.importorskip("langgraph.channels.transcript", reason="this LangGraph has no transcripts")

    class State(TypedDict):
        messages: Annotated[list, transcript.TranscriptChannel(list)]

    def build(saver):
        return line_graph(State, saver, ("model", lambda s: {"messages": [("ai", f"after {len(s['messages'])}")]}))

    graph = build(saver)
    graph.invoke({"messages": [("user", "a")]}, config())
    first = graph.get_state(config()).config
    graph.invoke({"messages": [("user", "b")]}, config())
    graph.invoke({"messages": [("user", "c")]}, first)
    saver.prune(["t"])
    with RepoSaver(location) as fresh:
        messages = build(fresh).invoke({"messages": [("user", "d")]}, config())["messages"]
    assert [m.text for m in messages] == ["a", "after 1", "c", "after 3", "d", "after 5"]


def chat_in_a_process(folder, name):
    saver = RepoSaver(folder)
    for n in range(10):
        chat_graph(saver).invoke({"messages": [HumanMessage(name)]}, config(name))
        with saver.lease("shared"):
            chat_graph(saver).invoke({"messages": [HumanMessage(f"{name}{n}")]}, config("shared"))
        line_graph(Order, saver, ("node", lambda state: None)).invoke({"note": name}, config("unleased"))


def test_processes_share_a_store_from_its_making(folder):
    workers = [CONTEXT.Process(target=chat_in_a_process, args=(folder, n)) for n in "ab"]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0]
    saver = RepoSaver(folder)
    counts = [len(chat_graph(saver).get_state(config(name)).values["messages"]) for name in ("a", "b", "shared")]
    assert counts == [20, 20, 40]
    assert len(list(saver.list(config("unleased")))) == 60


def test_threads_share_a_saver(saver):
    graph = chat_graph(saver)

    def chat(name):
        return [len(graph.invoke({"messages": [("user", name)]}, config(name))["messages"]) for _ in range(3)]

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(chat, "abcdef")) == [[2, 4, 6]] * 6
