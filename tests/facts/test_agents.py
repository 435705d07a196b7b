"""The store under real graphs and agents."""

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import MessagesState
from langgraph.store.base import PutOp

from repo_checkpointer import RepoSaver, RepoStore, WorkingMemory
from tests.facts.support import ANN, edit, shown, values
from tests.support import Order, calls_then_answers, cli, config, line_graph


async def test_a_fact_says_which_thread_and_node_wrote_it(store, location):
    def learn(state, store):
        store.put(ANN, "k", {"n": 1})

    async def correct(state, store):
        await store.aupdate(ANN, "k", lambda old: {"n": 2})
        await store.adelete(ANN, "k")
        await store.aput(ANN, "k", {"n": 3})

    async with RepoSaver(location) as saver:
        await line_graph(MessagesState, saver, learn, correct, store=store).ainvoke({"messages": []}, config(17))
    history = [(version.value, version.thread_id, version.node) for version in store.history(ANN, "k")]
    assert history == [({"n": 1}, "17", "learn"), *((value, "17", "correct") for value in ({"n": 2}, None, {"n": 3}))]
    assert "thread 17, node correct" in cli(location, "facts", "show", "users.ann", "k").output


def test_a_graph_can_keep_an_item_in_its_state_under_a_strict_serializer(file_store, folder):
    file_store.put(ANN, "k", {"n": 1})
    saver = RepoSaver(folder, serde=JsonPlusSerializer(allowed_msgpack_modules=None))
    graph = line_graph(Order, saver, ("recall", lambda state, store: {"note": store.get(ANN, "k")}), store=file_store)
    graph.invoke({}, config())
    assert graph.get_state(config()).values["note"] == file_store.get(ANN, "k")


def test_a_deep_agent_reads_in_one_thread_the_file_that_it_wrote_in_another(file_store, folder):
    from deepagents import create_deep_agent
    from deepagents.backends import StoreBackend

    def run(thread_id, *call):
        backend = StoreBackend(namespace=lambda runtime: ANN)
        agent = create_deep_agent(calls_then_answers(call), backend=backend, store=file_store)
        return agent.invoke({"messages": "go"}, config(thread_id))["messages"][-1].text

    run("1", "write_file", {"file_path": "/notes.md", "content": "Ann likes tea"})
    edit(folder, **{"/notes.md": shown(folder)["/notes.md"] | {"content": "Ann likes coffee"}})
    assert "Ann likes coffee" in run("2", "read_file", {"file_path": "/notes.md"})


def test_langmems_tools_remember_and_find(file_store):
    langmem = pytest.importorskip("langmem")
    tools = [langmem.create_manage_memory_tool(ANN), langmem.create_search_memory_tool(ANN)]

    def run(*calls):
        agent = create_agent(calls_then_answers(*calls), tools, store=file_store)
        return agent.invoke({"messages": "go"})["messages"][-1].text

    run(("manage_memory", {"content": "Ann prefers teas"}), ("manage_memory", {"content": "Ann has a beagle"}))
    found = run(("search_memory", {"query": "tea"}))
    assert "Ann prefers teas" in found
    assert "beagle" not in found


def test_working_memorys_receipts_are_neither_refused_nor_evicted(folder):
    store = RepoStore(folder, max_items=1, schemas={(): {"required": ["content"]}})
    model = calls_then_answers(*(("remember", {"text": f"Fact {number}"}) for number in range(3)))
    create_agent(model, middleware=[WorkingMemory(namespace=ANN)], store=store).invoke({"messages": "go"})
    assert (len(values(store)), len(values(store, ("working_memory_receipts",)))) == (1, 3)


def test_working_memory_shows_the_newest_of_many_facts_and_who_corrected_one(file_store, folder):
    file_store.batch([PutOp(ANN, f"k{number}", {"content": "old"}) for number in range(510)])
    edit(folder, last={"content": "Ann is a vegan"})
    view = WorkingMemory(store=file_store, namespace=ANN).view("dinner")
    assert 'source="a hand edit"' in view
    assert "Ann is a vegan" in view
    assert "501" in view
