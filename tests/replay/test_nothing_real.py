"""A replay calls nothing, changes nothing, leaves nothing behind, and keeps to itself."""

import asyncio
import contextlib
import inspect
import pickle
import shutil
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import MagicMock

import pytest
from blockbuster import blockbuster_ctx
from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend, LocalShellBackend, StoreBackend
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.tools import BaseTool, tool
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.pregel.remote import RemoteGraph
from langgraph.store.base.batch import AsyncBatchedBaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.types import CachePolicy, Command, interrupt
from langsmith import tracing_context
from langsmith.utils import tracing_is_enabled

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
from tests.replay.kit import REAL, Model, ask, chain, differences, first, look_up, obeying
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


@pytest.mark.parametrize("fields", ["name", ["name"]])
def test_a_search_looks_at_the_same_fields(saver, folder, fields):
    store = RepoStore(folder, index={"fields": fields})
    store.put(("users",), "1", {"name": "Ann", "friend": "Bob"})
    store.put(("users",), "2", {"name": "Bob", "friend": "Ann"})

    def find(state):
        return {"log": [item.key for item in get_store().search(("users",), query="Ann")]}

    graph = chain(Order, saver, {"store": store}, find=find)
    assert graph.invoke({}, config())["log"] == ["1"]
    assert differences(saver, graph) == []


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


def when_done(call):
    may_end = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(may_end.wait, 30).add_done_callback(lambda _: in_a_thread(call))
        may_end.set()


class Gateway(Model):
    def invoke(self, input, config=None, **options):
        REAL.append("gateway")
        return AIMessage("Hi")


class Classifier(Runnable):
    def invoke(self, input, config=None, **options):
        return self._call_with_config(REAL.append, input, config, run_type="llm")


class Remote:
    def invoke(self, input, config=None, **options):
        REAL.append("remote")


def late_tool():
    """As from a module that a node imports."""

    class Late(Remote, Wrapper):
        pass

    return Late()


OTHER_SAVER = InMemorySaver()
WAYS_OUT = {
    "model subclass": ("request", lambda saver: Gateway(script=str).invoke("Hi")),
    "model that is a plain runnable": ("request", lambda saver: Classifier().invoke("Hi")),
    "future's callback": ("request", lambda saver: when_done(lambda: obeying().invoke("Hi"))),
    "late tool with a mixin": ("calls.wrapper", lambda saver: late_tool().invoke({})),
    "other saver": ("store", lambda saver: chain(Order, OTHER_SAVER, node=lambda s: None).invoke({}, config("x"))),
    "copy": ("store", lambda saver: saver.copy_thread("t", "copy")),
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


def replays_clean(saver, node, **compiled):
    """Replay a node that gives nothing, in the place of one that did nothing."""
    chain(Order, saver, node=lambda state: None).invoke({}, config())
    return differences(saver, chain(Order, None, compiled, node=lambda state: node() and None)) == []


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_tools_subagents_are_replayed_and_the_tool_does_not_act(saver, is_async):
    def graph(question="Pay?"):
        clerk = chain(Order, ask=lambda state: {"log": [interrupt([question, state["amount"]])]})
        writer = create_agent(obeying(), [look_up])

        @tool
        def refund(amount: int) -> str:
            """Ask a clerk, pay, and write a letter."""
            REAL.append("hold")
            answer = clerk.invoke({"amount": amount})["log"]
            REAL.append("pay")
            return f"{answer} {writer.invoke(ask(('look_up', {'order': '1'})))['messages'][-1].text}"

        return create_agent(obeying(), [refund], checkpointer=saver)

    async def found(graph):
        before = list(REAL)
        result = await saver.threads.areplay(graph, "t") if is_async else saver.threads.replay(graph, "t")
        assert before == REAL
        return [(one.node, one.path) for one in result.differences]

    graph().invoke(ask(("refund", {"amount": 5})), config())
    assert await found(graph()) == []
    graph().invoke(Command(resume="yes"), config())

    assert await found(graph()) == []
    assert await found(graph("Refund?")) == [("tools|ask", "question[0]")]


def test_a_tool_does_not_run_for_a_subagent_that_failed_or_that_it_makes_itself(saver):
    broken = chain(Order, node=lambda state: 1 / 0)

    @tool
    def careful() -> str:
        """Survive a subagent."""
        REAL.append("careful")
        with contextlib.suppress(ZeroDivisionError):
            broken.invoke({})
        return "It failed."

    @tool
    def builder() -> str:
        """Make a subagent."""
        REAL.append("builder")
        return create_agent(obeying()).invoke(ask())["messages"][-1].text

    graph = create_agent(obeying(), [careful, builder], checkpointer=saver)
    graph.invoke(ask(("careful", {}), ("builder", {})), config())

    assert differences(saver, graph) == []


@pytest.mark.parametrize("kind", ["disk", "shell", "store"])
async def test_a_deep_agent_changes_no_file(saver, tmp_path, kind):
    root, store = tmp_path / "workspace", InMemoryStore()
    root.mkdir()
    if kind == "store":
        backend = StoreBackend(store=store, namespace=lambda _: ("files",))
    else:
        backend = (FilesystemBackend if kind == "disk" else LocalShellBackend)(root_dir=root, virtual_mode=True)
    graph = create_deep_agent(obeying(), backend=backend, checkpointer=saver)
    calls = [("write_file", {"file_path": "/a.md", "content": "A"})]
    calls += [("execute", {"command": "echo B > b.md"})] * (kind == "shell")
    graph.invoke(ask(*calls), config())
    graph.invoke({"messages": [("user", "Long. " * 40_000)]}, config())  # Middleware moves it to a file.
    assert len(files_in(root)) + len(store.search(("files",))) == len(calls) + 1
    shutil.rmtree(root), root.mkdir()
    store._data.clear()

    options = {"ignore": ["values.messages[*].additional_kwargs"]}  # The file has a random name.
    assert differences(saver, graph, **options) == []
    assert (await saver.threads.areplay(graph, "t", **options)).differences == []
    assert files_in(root) == {} and store.search(("files",)) == []


class Batched(AsyncBatchedBaseStore):
    """Like LangGraph's async stores for PostgreSQL and SQLite, it has a task that does the work."""

    def __init__(self):
        super().__init__()
        self.data = {}

    async def abatch(self, ops):
        self.data |= {op.key: op.value for op in ops if hasattr(op, "value")}
        return [[] for _ in ops]


async def test_a_store_that_the_graph_was_not_given_is_never_written(saver):
    plain, batched = InMemoryStore(), [Batched()]

    async def node(state):
        batched.append(Batched())
        for store in (plain, *batched):
            await store.aput(("orders",), "1", {"paid": True})
            assert (await store.aget(("orders",), "1")).value == {"paid": True}

    chain(Order, saver, node=lambda state: None).invoke({}, config())

    assert (await saver.threads.areplay(chain(Order, node=node), "t")).differences == []
    for store in batched:
        await store.aput(("orders",), "real", {})
        assert store.data == {"real": {}}
    assert plain.search(("orders",)) == []


def test_a_node_erases_only_the_copy_of_a_document(saver, tmp_path):
    notes = StateManager(tmp_path / "notes.json", {})
    notes.update({"seen": True})

    assert replays_clean(saver, notes.erase)
    assert notes.load() == {"seen": True}


def test_a_write_that_comes_past_the_copies_is_blocked(saver, tmp_path):
    blocks = MemoryBlocks(tmp_path / "blocks")
    blocks.write("human", "Ann", description="The user.")
    write = inspect.unwrap(MemoryBlocks.write).__get__(blocks)  # As one that was bound before the first replay.
    chain(Order, saver, node=lambda state: None).invoke({}, config())

    assert first(saver, chain(Order, node=lambda state: write("human", "Bob")))[1] == "store"
    assert blocks.read("human") == "Ann"


def test_a_node_may_take_a_lease_list_threads_and_use_a_saver_of_its_own(saver, folder):
    def node():
        before = files_in(folder)
        with saver.lease("other", timeout=0):
            saver.threads.list()
            chain(Order, InMemorySaver(), node=lambda state: None).invoke({}, config("x"))
        assert files_in(folder) == before

    assert replays_clean(saver, node)


def test_no_graph_reads_or_fills_a_cache_of_nodes(saver):
    cache, runs = InMemoryCache(), []
    builder = StateGraph(Order).add_node("node", lambda state: runs.append(1), cache_policy=CachePolicy())
    inner = builder.add_edge(START, "node").compile(checkpointer=False, cache=cache)
    inner.invoke({"amount": 1})

    assert replays_clean(saver, lambda: [inner.invoke({"amount": amount}) for amount in (1, 2)], cache=cache)
    inner.invoke({"amount": 2})
    assert len(runs) == 4


@pytest.mark.parametrize("daemon", [False, True])
def test_a_thread_that_outlives_its_replay_stays_blocked(saver, daemon):
    pay, may_pay, errors = payer(saver.ledger, key=lambda amount: amount), threading.Event(), []

    def later():
        may_pay.wait(30)
        try:
            pay(1)
        except UsageError as error:
            errors.append(error.where)

    thread = threading.Thread(target=later, daemon=daemon)
    assert replays_clean(saver, thread.start)
    may_pay.set()
    thread.join()

    assert errors == ["replay"]
    assert saver.ledger.calls() == []


def test_a_replay_is_traced_only_by_the_callbacks_that_it_is_given(saver, monkeypatch):
    client = MagicMock()
    monkeypatch.setattr("langchain_core.tracers.langchain.get_client", lambda: client)

    class Counter(BaseCallbackHandler):
        calls = 0

        def on_llm_end(self, *args, **details):
            self.calls += 1

    bound, given, traced = Counter(), Counter(), []

    def talk(state):
        traced.append(tracing_is_enabled())
        return {"messages": [obeying().invoke("Hi")]}

    graph = chain(MessagesState, saver, talk=talk).with_config(callbacks=[bound])
    graph.invoke(ask(), config())
    with tracing_context(enabled=True, client=client):
        assert differences(saver, graph, config={"callbacks": [given]}) == []

    assert (bound.calls, given.calls, traced) == (1, 1, [False, False])
    assert not client.method_calls


async def test_hooked_classes_are_as_they_were_for_real_runs(saver):
    assert replays_clean(saver, lambda: None)
    model = obeying()

    assert inspect.isgeneratorfunction(model.stream) and inspect.isasyncgenfunction(model.astream)
    assert (await RunnableLambda(model.astream).ainvoke("Hi")).text.startswith("Reply")
    assert "config" in inspect.signature(model.invoke).parameters
    assert pickle.loads(pickle.dumps(Wrapper().invoke)).__self__ == Wrapper()


async def test_areplay_waits_for_no_disk_on_the_event_loop(location):
    saver, store = RepoSaver(location), RepoStore(location)

    @saver.ledger.once(key=lambda order: order)
    async def fetch(order):
        return "Large. " * 20_000

    async def node(state):
        await get_store().aput(("orders",), "1", {})
        return {"messages": [("user", f"{await fetch('1')} ghp_{'a1B2' * 9}")]}

    agent = create_deep_agent(obeying(), checkpointer=True)
    graph = chain(MessagesState, saver, {"store": store}, one=node, agent=agent, two=node)
    for thread_id in ("first", "t", "t"):
        await graph.ainvoke(ask(), config(thread_id))

    with blockbuster_ctx("repo_checkpointer"):
        result = await saver.threads.areplay(graph, "t")
    store.close(), saver.close()
    assert result.differences == []


def test_a_new_call_whose_key_is_in_doubt_elsewhere_is_reported_and_not_settled(saver):
    @saver.ledger.once(key=lambda order: order, in_doubt=lambda call: REAL.append("settle"))
    def refund(order):
        raise TimeoutError

    def careful(state):
        with contextlib.suppress(TimeoutError):
            refund("17")

    chain(Order, saver, node=careful).invoke({}, config("other"))
    chain(Order, saver, node=lambda state: None).invoke({}, config())

    assert differences(saver, chain(Order, node=careful), "other") == []
    assert first(saver, chain(Order, node=careful))[1] == "calls.refund"


async def test_a_remote_graph_is_blocked_unless_it_is_guarded(saver):
    client = MagicMock()
    remote = RemoteGraph("billing", client=client, sync_client=client)
    guarded = saver.ledger.once(name="bill")(lambda: remote.invoke({}))
    chain(Order, saver, node=remote).invoke({}, config())
    chain(Order, saver, node=lambda state: guarded()).invoke({}, config("guarded"))
    client.reset_mock()

    blocked = ("node", "request", None, "a call of the remote graph 'billing'")
    assert first(saver, chain(Order, node=remote)) == blocked
    assert (await saver.threads.areplay(chain(Order, node=remote), "t")).differences[0].path == "request"
    assert differences(saver, chain(Order, node=lambda state: guarded()), "guarded") == []
    assert client.mock_calls == []
