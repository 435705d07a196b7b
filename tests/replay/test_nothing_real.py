"""A replay calls nothing, changes nothing, leaves nothing behind, and keeps to itself."""

import asyncio
import contextlib
import shutil
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.language_models import FakeListLLM
from langchain_core.tools import BaseTool
from langgraph.config import get_store
from langgraph.graph import MessagesState
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from repo_checkpointer import (
    MemoryBlocks,
    MissingError,
    RepoSaver,
    RepoStore,
    StateManager,
    UsageError,
    WorkingMemory,
    memory_tools,
)
from tests.replay.kit import REAL, ask, chain, differences, first, look_up, obeying
from tests.replay.test_graphs import Order, payer
from tests.support import config, files_in


class Embedder(DeterministicFakeEmbedding):
    def embed_query(self, text):
        REAL.append("embed")
        return super().embed_query(text)


@pytest.fixture
def temp(tmp_path_factory, monkeypatch):
    """The folder in which scratch stores are made."""
    folder = tmp_path_factory.mktemp("temp")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


async def test_an_agent_with_memory_and_a_budget_leaves_every_byte_as_it_was(saver, folder, tmp_path, temp):
    store = RepoStore(folder, index={"embed": Embedder(size=4), "dims": 4}, ttl={"default_ttl": 60})
    blocks, notes = MemoryBlocks(tmp_path / "blocks"), StateManager(tmp_path / "notes.json", {})
    blocks.write("human", "Ann", description="The user.")
    pay = payer(saver.ledger, key=lambda amount: amount)
    agent = create_agent(obeying(), memory_tools(notes), middleware=[WorkingMemory(blocks=blocks)])

    def keep_count(state):
        store.update(("visits",), "ann", lambda old: {"count": (old or {"count": 0})["count"] + 1})
        blocks.write("human", "Ann, again")
        notes.update({"seen": True})
        counted = get_store().get(("visits",), "ann").value["count"]
        return {"messages": [("ai", f"{counted} {pay(5)} {blocks.read('human')} {notes.load()}")]}

    graph = chain(MessagesState, saver, {"store": store}, agent=agent, keep_count=keep_count)
    graph = graph.with_config(callbacks=[saver.budget(calls=5), saver.threads.recorder()])
    graph.invoke(ask(("remember", {"text": "Ann is a vegan."})), config())
    graph.invoke(ask(("search_memory", {"query": "vegan"})), config())
    blocks.write("human", "Ann")
    notes.update({"seen": False})
    store.close(), saver.close()
    before = files_in(tmp_path)

    options = {"ignore": ["request.messages[0]"]}  # The view has today's blocks.
    assert differences(saver, graph, **options) == []
    assert (await saver.threads.areplay(graph, "t", **options)).differences == []

    store.close(), saver.close()
    assert files_in(tmp_path) == before
    assert list(temp.iterdir()) == []


def test_facts_are_as_each_step_saw_them(location, temp):
    saver, store = RepoSaver(location), RepoStore(location)

    def greet(state):
        found = [item.value["name"] for item in get_store().search(("users",))]
        get_store().put(("users", "new"), str(len(found)), {"name": "Bob"})
        return {"log": [sorted(found)]}

    graph = chain(Order, saver, {"store": store}, greet=greet, again=greet)
    store.put(("users", "ann"), "name", {"name": "Ann"})
    assert graph.invoke({}, config())["log"] == [["Ann"], ["Ann", "Bob"]]
    store.put(("users", "ann"), "name", {"name": "Anne"})

    assert differences(saver, graph) == []
    assert [len(store.history(("users", "new"), key)) for key in "12"] == [1, 1]
    assert list(temp.iterdir()) == []


def test_another_kind_of_store_is_read_and_never_written(saver):
    store = InMemoryStore()
    store.put(("prices",), "tea", {"cents": 3})

    def node(state):
        get_store().put(("orders",), "1", {"cents": get_store().get(("prices",), "tea").value["cents"]})
        return {"amount": get_store().get(("orders",), "1").value["cents"]}

    graph = chain(Order, saver, {"store": store}, node=node)
    graph.invoke({}, config())
    store.delete(("orders",), "1")

    assert differences(saver, graph) == []
    assert store.list_namespaces(prefix=("prices",)) and store.get(("orders",), "1") is None


class Wrapper(BaseTool):
    name: str = "wrapper"
    description: str = "Overrides the way in."

    def invoke(self, input, config=None, **options):
        REAL.append("wrapper")

    def _run(self):
        raise NotImplementedError


def in_a_pool(call):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(call).result()


def in_a_thread(call):
    def quietly():
        with contextlib.suppress(BaseException):
            call()

    thread = threading.Thread(target=quietly)
    thread.start()
    thread.join()


WAYS_OUT = {
    "invoke": ("request", lambda saver: obeying().invoke("Hi")),
    "batch": ("request", lambda saver: obeying().batch(["a", "b"])),
    "stream": ("request", lambda saver: list(obeying().stream("Hi"))),
    "events": ("request", lambda saver: obeying().stream_events("Hi", version="v3").output),
    "own event loop": ("request", lambda saver: asyncio.run(obeying().ainvoke("Hi"))),
    "text model": ("request", lambda saver: REAL.append(FakeListLLM(responses=["llm"]).invoke("Hi"))),
    "pool": ("request", lambda saver: in_a_pool(lambda: obeying().invoke("Hi"))),
    "thread": ("calls.pay", lambda saver: in_a_thread(lambda: payer(saver.ledger, key=lambda amount: amount)(1))),
    "tool": ("calls.look_up", lambda saver: look_up.invoke({"order": "1"})),
    "tool.run": ("calls.look_up", lambda saver: look_up.run("1")),
    "tool subclass": ("calls.wrapper", lambda saver: Wrapper().invoke({})),
    "deletion": ("store", lambda saver: saver.delete_thread("t")),
    "prune": ("store", lambda saver: saver.prune(["t"])),
    "other thread": ("store", lambda saver: chain(Order, saver, node=lambda s: None).update_state(config("x"), {})),
    "other run": ("store", lambda saver: chain(Order, saver, node=lambda s: None).invoke({}, config("x"))),
}


@pytest.mark.filterwarnings("ignore:.*beta")
@pytest.mark.parametrize("way", WAYS_OUT)
def test_a_new_call_is_blocked_and_reported_even_if_the_node_catches_everything(saver, folder, way):
    path, call = WAYS_OUT[way]

    def reckless(state):
        with contextlib.suppress(BaseException):
            call(saver)

    chain(Order, saver, node=lambda state: None).invoke({}, config())
    saver.close()
    before = files_in(folder)

    assert first(saver, chain(Order, node=reckless))[:3] == ("node", path, None)
    assert files_in(folder) == before


def test_a_run_beside_a_replay_is_real_even_in_the_pool_that_the_replay_used(saver):
    pool, pay = ThreadPoolExecutor(1), payer(saver.ledger)
    is_inside, may_go_on = threading.Event(), threading.Event()

    def wait(state):
        pool.submit(is_inside.set).result()
        assert may_go_on.wait(30)

    def talk(state):
        return {"messages": [obeying().invoke("Hi"), ("ai", pay(1))]}

    chain(MessagesState, saver, wait=lambda state: None, talk=talk).invoke(ask(), config())
    with pool, ThreadPoolExecutor(1) as other:
        replay = other.submit(saver.threads.replay, chain(MessagesState, wait=wait, talk=talk), "t")
        assert is_inside.wait(30)
        start = len(REAL)
        pool.submit(chain(MessagesState, saver, talk=talk).invoke, ask(), config("live")).result()
        may_go_on.set()
        assert replay.result().differences == []

    assert REAL[start:] == ["model", "pay"]
    assert len(saver.ledger.calls("live")) == 1


def test_the_node_at_which_a_thread_stands_does_not_run(saver):
    graph = chain(Order, saver, {"interrupt_before": ["send"]}, one=lambda s: None, send=lambda s: REAL.append("I/O"))
    graph.invoke({}, config())

    unstopped = chain(Order, one=lambda s: None, send=lambda s: REAL.append("I/O"))
    assert differences(saver, unstopped, ignore="status") == []


def test_a_budgets_question_is_no_part_of_a_replay(saver):
    graph = create_agent(obeying(), [look_up], checkpointer=saver).with_config(
        callbacks=[saver.budget(calls=1, ask=True)]
    )
    assert graph.invoke(ask(("look_up", {"order": "1"})), config())["__interrupt__"]
    assert differences(saver, graph) == []
    graph.invoke(Command(resume={"raise_limits": {"calls": 2}}), config())

    assert differences(saver, graph) == []


def test_a_thread_without_all_its_steps_is_refused(saver):
    graph = chain(Order, saver, one=lambda state: {"amount": 1}, two=lambda state: {"amount": 2})
    graph.invoke({}, config("pruned"))
    saver.prune(["pruned"])
    graph.invoke({}, config("exit"), durability="exit")

    with pytest.raises(MissingError, match="thread 'pruned': it was pruned"):
        saver.threads.replay(graph, "pruned")
    with pytest.raises(MissingError, match='durability="exit"'):
        saver.threads.replay(graph, "exit")


def test_private_values_replay_where_they_are_and_secrets_anywhere(folder):
    saver = RepoSaver(folder, private=["data"])
    graph = chain(Order, saver, node=lambda state: {"log": [state.get("extra")]})
    graph.invoke({"data": "private"}, config("private"))
    graph.invoke({"extra": "ghp_" + "a1B2" * 9}, config())
    assert differences(saver, graph, "private") == []
    saver.close()
    shutil.rmtree(folder / ".local")
    clone = RepoSaver(folder, private=["data"])

    with pytest.raises(MissingError, match=r"(?s)cannot be replayed.*private.*Replay it where"):
        clone.threads.replay(graph, "private")
    with pytest.warns(UserWarning, match="placeholder"):
        assert differences(clone, graph) == []


@pytest.mark.parametrize(
    ("change", "where"),
    [
        ({"graph": object()}, "graph"),
        ({"thread_id": "nobody"}, "thread 'nobody'"),
        ({"thread_id": config()}, "thread_id"),
        ({"config": "t"}, "config"),
        ({"ignore": ["a b"]}, "ignore"),
        ({"ignore": [3]}, "ignore"),
    ],
)
def test_bad_arguments_are_refused(saver, change, where):
    graph = chain(Order, saver, node=lambda state: None)
    graph.invoke({}, config())

    with pytest.raises(UsageError) as caught:
        saver.threads.replay(**{"graph": graph, "thread_id": "t"} | change)
    assert caught.value.where == where


async def test_on_an_event_loop_an_async_graph_needs_areplay(saver):
    async def node(state):
        return {"amount": 1}

    graph = chain(Order, saver, node=node)
    await graph.ainvoke({}, config())

    with pytest.raises(UsageError, match="areplay"):
        saver.threads.replay(graph, "t")
