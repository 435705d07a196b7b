"""The callback that records model calls, and its log."""

import asyncio
import os
import shutil

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from repo_checkpointer import (
    ConflictError,
    MemoryBlocks,
    MissingError,
    RepoSaver,
    StateManager,
    WorkingMemory,
    copy_store,
    copy_threads,
)
from tests.replay.kit import REAL, Model, ask, chain, differences, first, look_up, obeying
from tests.replay.test_agents import APPROVE, LOOK_UP, REFUND, deep_agent, delegate
from tests.replay.test_graphs import Order
from tests.support import cli, config, files_in, git, records

TOKEN = "ghp_" + "a1B2" * 9
LONG = "".join(f"{number} words. " for number in range(3000))
LOG = "threads/t/replay/model_calls.jsonl"


def recorded(saver, graph):
    return graph.with_config(callbacks=[saver.threads.recorder()])


def summariser(saver, prompt="Sum up"):
    """Its node keeps only the length of a reply."""
    model = Model(script=lambda messages: f"{messages[-1].text} {'x' * len(REAL)}")
    return recorded(
        saver, chain(Order, saver, node=lambda s: {"amount": len(model.invoke(f"{prompt} {s['data']}").text)})
    )


class Label(BaseModel):
    name: str


async def test_a_node_that_keeps_part_of_a_reply_needs_it(location):
    saver = RepoSaver(location)

    def node(state):
        label = Model(script=lambda _: [("Label", {"name": str(len(REAL))})]).with_structured_output(Label)
        streamed = "".join(chunk.text for chunk in obeying().stream("Hi"))
        sampled = [obeying().invoke("Hi").text for _ in range(2)]
        return {"log": [label.invoke("Hi").name, streamed, sampled, look_up.invoke({"order": "1"})]}

    graph = chain(Order, saver, node=node)
    graph.invoke({}, config("without"))
    await recorded(saver, graph).ainvoke({}, config())

    assert differences(saver, graph) == []
    [blocked] = differences(saver, graph, "without")
    assert (blocked.path, blocked.happened) == ("request", {"last_message": "Hi"})
    assert "saver.threads.recorder()" in blocked.note


def test_a_changed_prompt_or_tool_schema_is_a_difference(saver):
    @tool("look_up")
    def reworded(order: str) -> str:
        """Find a purchase."""
        raise AssertionError

    def agent(prompt="Be brief.", tool=look_up):
        return recorded(saver, create_agent(obeying(), [tool], system_prompt=prompt, checkpointer=saver))

    list(agent().stream(ask(LOOK_UP), config(), stream_mode="messages"))
    asyncio.run(agent().ainvoke(ask(LOOK_UP), config()))

    assert differences(saver, agent()) == []
    assert first(saver, agent("Be kind.")) == ("model", "request.messages[0].content", "Be brief.", "Be kind.")
    assert first(saver, agent(tool=reworded))[1] == "request.tools[0].function.description"
    assert differences(saver, agent("Be kind."), ignore=["request.messages[0]"]) == []


def test_subagents_are_recorded_too(saver):
    graph = recorded(saver, deep_agent(saver))
    paused = graph.invoke(ask([delegate(LOOK_UP, REFUND), delegate(LOOK_UP)]), config())
    graph.invoke(Command(resume={paused["__interrupt__"][0].id: APPROVE.resume}), config())

    assert differences(saver, graph) == []
    assert first(saver, deep_agent(saver, system_prompt="Never pay."))[0] == "tools|model"


def test_an_agent_that_saves_nothing_is_recorded_with_its_tools(saver):
    helper = create_agent(obeying(), [look_up], checkpointer=False)
    graph = chain(Order, saver, node=lambda state: {"data": helper.invoke(ask(LOOK_UP, LOOK_UP))["messages"][-1].text})
    recorded(saver, graph).invoke({}, config())

    assert differences(saver, graph) == []


def test_each_attempt_at_a_node_gets_its_own_reply(saver):
    def graph(calls=1):
        def node(state):
            drafts = [obeying().invoke("Draft").text for _ in range(calls)]
            return {"log": [interrupt(drafts[:1]), interrupt(drafts[:1]), drafts[0]]}

        return recorded(saver, chain(Order, saver, node=node))

    graph(2).invoke({}, config())
    for answer in "ab":
        assert differences(saver, graph(2)) == []
        graph(2).invoke(Command(resume=answer), config())

    assert differences(saver, graph(2)) == []
    assert first(saver, graph(1)) == ("node", "request", "a model call", None)
    assert first(saver, graph(3))[:3] == ("node", "request", None)


def test_a_model_that_failed_fails_again_unless_a_retry_got_through(saver):
    outcomes = [TimeoutError("slow"), "Fine", TimeoutError("slow"), TimeoutError("down")]

    def script(messages):
        outcome = outcomes.pop(0)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    retry = ModelRetryMiddleware(max_retries=1, initial_delay=0)
    graph = recorded(saver, create_agent(Model(script=script), middleware=[retry], checkpointer=saver))
    assert [graph.invoke(ask(), config())["messages"][-1].text[-4:] for _ in range(2)] == ["Fine", "down"]

    assert differences(saver, graph) == []


@pytest.mark.parametrize("as_one_text", [False, True])
def test_the_log_grows_in_step_with_the_conversation(folder, as_one_text):
    def size(thread_id, turns):
        model = Model(script=lambda _: AIMessage(f"{len(REAL)} " * 40))

        def node(state):
            return {"log": [model.invoke("\n".join(state["log"]) if as_one_text else state["log"]).text]}

        for turn in range(turns):
            # A new process knows the earlier requests only from the log.
            saver = RepoSaver(folder) if turn % 5 == 0 else saver  # noqa: F821
            recorded(saver, chain(Order, saver, node=node)).invoke({"log": [f"Question {turn}"]}, config(thread_id))
        assert differences(saver, chain(Order, node=node), thread_id) == []
        return sum(map(len, files_in(folder / "threads" / thread_id / "replay").values()))

    assert size("long", 20) < 2.2 * size("short", 10)


class Reversing(JsonPlusSerializer):
    def dumps_typed(self, value):
        kind, data = super().dumps_typed(value)
        return kind, data[::-1]

    def loads_typed(self, data):
        return super().loads_typed((data[0], data[1][::-1]))


@pytest.mark.parametrize(
    ("options", "hidden"), [({}, TOKEN), ({"private": ["data"]}, "diagnosis"), ({"serde": Reversing()}, "diagnosis")]
)
def test_secrets_private_channels_and_a_serializer_keep_a_prompt_out_of_git(folder, options, hidden):
    saver = RepoSaver(folder, **options)
    for more in ("", LONG):
        summariser(saver).invoke({"data": f"The diagnosis is {TOKEN} and needs a second opinion. {more}"}, config())
    saver.close()

    assert len(records(folder / LOG)) == 2
    assert not [name for name, data in files_in(folder, local=False).items() if hidden.encode() in data]
    assert differences(RepoSaver(folder, **options), summariser(saver)) == []
    assert first(saver, summariser(saver, "Shorten"))[1] == "request.messages[0].content"
    assert cli(folder, "verify").output.startswith("No faults")


def test_private_calls_that_are_elsewhere_are_a_refusal(folder):
    saver = RepoSaver(folder, private=["extra"])
    summariser(saver).invoke({"data": "a"}, config())
    shutil.rmtree(folder / ".local/threads/t/replay")

    with pytest.raises(MissingError, match="may quote a private channel"), pytest.warns(UserWarning, match="Secret"):
        saver.threads.replay(summariser(saver), "t")


async def test_it_records_a_sync_call_on_the_event_loop_and_nothing_of_a_deleted_thread(saver, folder):
    async def node(state):
        if state["amount"]:
            await saver.adelete_thread("gone")
        return {"data": obeying().bind(model="any").invoke("Hi").text}

    graph = recorded(saver, chain(Order, saver, node=node))
    await graph.ainvoke({"amount": 0}, config())
    with pytest.raises(ConflictError, match="deleted"):
        await graph.ainvoke({"amount": 1}, config("gone"), durability="sync")

    assert (await saver.threads.areplay(graph, "t")).differences == []
    assert not (folder / "threads/gone").exists()


def test_a_call_that_cannot_be_stored_is_a_warning(saver, caplog):
    @tool
    def connect() -> object:
        """Open a connection."""
        return lambda: None

    graph = recorded(saver, chain(Order, saver, node=lambda state: {"data": callable(connect.invoke({}))}))

    assert graph.invoke({}, config())["data"] is True
    assert "A call was not recorded" in caplog.text


def test_it_moves_is_copied_archived_and_restored_with_its_thread(location, tmp_path):
    saver = RepoSaver(location)
    graph = summariser(saver)
    graph.invoke({"data": TOKEN + LONG}, config())
    saver.copy_thread("t", "copy")
    saver.close()
    copy_store(location, tmp_path / "moved")
    assert cli(location, "prune", "t", "--keep", 1, "--archive", tmp_path / "t.zip").exit_code == 0
    saver.delete_thread("copy")
    copy_store(location, tmp_path / "after")

    assert not [name for name in files_in(tmp_path / "after") if "replay" in str(name)]
    assert cli(location, "restore", tmp_path / "t.zip").exit_code == 0
    assert differences(saver, graph) == differences(RepoSaver(tmp_path / "moved"), graph, "copy") == []
    assert cli(location, "verify").output.startswith("No faults")


def test_erasing_a_thread_leaves_nothing_of_its_prompts(saver, folder):
    summariser(saver).invoke({"data": f"diagnosis {TOKEN} {LONG}"}, config())

    assert cli(folder, "erase", "t").exit_code == 0
    assert not [name for name, data in files_in(folder).items() if b"diagnosis" in data or TOKEN.encode() in data]


def test_verify_finds_damage_and_repair_mends_it(saver, folder):
    for _ in range(3):
        summariser(saver).invoke({"data": LONG}, config())
    saver.close()
    lines = (folder / LOG).read_bytes().splitlines(keepends=True)
    (folder / LOG).write_bytes(b"".join([*lines[:2], lines[2].replace(b'"model"', b'"tool"')]))
    (folder / "threads/t/replay/artifacts" / f"{'0' * 32}.txt").write_text("left over")

    found = cli(folder, "verify", "t")
    assert found.exit_code == 1 and "model_calls.jsonl, line 3" in found.output
    assert cli(folder, "repair", "--yes", "--accept-loss").exit_code == 0
    assert cli(folder, "verify").exit_code == 0
    assert differences(saver, summariser(saver))[0].turn == 3


def test_two_branches_keep_the_calls_of_both(saver, folder, tmp_path):
    def go_on(data):
        summariser(saver).invoke({"data": data}, config())
        saver.close()
        git(tmp_path, "add", "-A")
        git(tmp_path, "commit", "-m", data)

    git(tmp_path, "init")
    go_on("base")
    git(tmp_path, "switch", "-c", "other")
    go_on("theirs")
    git(tmp_path, "switch", "main")
    go_on("ours")
    assert git(tmp_path, "merge", "other", check=False).returncode

    assert cli(folder, "merge", "t", "--keep", "ours").exit_code == 0
    assert len(records(folder / LOG)) == 3
    assert differences(saver, summariser(saver)) == []


@pytest.mark.parametrize("options", [{"private": ["data"]}, {"serde": Reversing()}])
def test_copy_threads_carries_it_and_stores_it_as_the_target_does(saver, tmp_path, options):
    target = RepoSaver(tmp_path / "target", **options)
    for more in (LONG, ""):
        summariser(saver).invoke({"data": f"diagnosis {TOKEN} {more}"}, config())
        copy_threads(saver, target)
    target.close()

    assert differences(target, summariser(target)) == []
    assert first(target, summariser(target, "Shorten"))[1] == "request.messages[0].content"
    assert len(records(tmp_path / "target" / LOG)) == 2
    assert not [name for name, data in files_in(tmp_path / "target", local=False).items() if b"diagnosis" in data]
    assert cli(tmp_path / "target", "verify").output.startswith("No faults")

    target.prune(["t"])
    with pytest.warns(UserWarning, match="not put back"):
        copy_threads(saver, target)
    assert not (tmp_path / "target" / LOG).exists()


def test_it_records_a_call_that_lacks_the_callbacks_of_its_task(saver):
    def graph(prompt):
        def node(state):
            replies = obeying().generate([[HumanMessage("One")], [HumanMessage(prompt)]]).generations
            return {"log": [replies[0][0].text, replies[1][0].text, obeying().invoke("Hi", {"callbacks": []}).text]}

        return recorded(saver, chain(Order, saver, node=node))

    graph("Two").invoke({}, config())

    assert differences(saver, graph("Two")) == []
    assert first(saver, graph("Three")) == ("node", "request.messages[0].content", "Two", "Three")


def test_the_recorder_of_another_store_does_not_take_its_place_in_such_a_call(saver, tmp_path):
    graph = chain(Order, saver, node=lambda state: {"log": [obeying().invoke("Hi", {"callbacks": []}).text]})
    recorders = [RepoSaver(tmp_path / "other").threads.recorder(), saver.threads.recorder()]
    graph.invoke({}, config() | {"callbacks": recorders})

    assert differences(saver, graph) == []


def test_blocks_and_documents_that_have_changed_since_are_no_changed_prompt(saver, tmp_path):
    blocks, plan = MemoryBlocks(tmp_path / "memory"), StateManager(tmp_path / "plan.json", {})
    blocks.write("persona", "You book.", description="Who you are")
    plan.update(lambda state: {"step": 1})

    def graph(prompt="Be brief.", documents=(plan,)):
        memory = WorkingMemory(blocks=blocks, documents=documents, store=InMemoryStore())
        return recorded(saver, create_agent(obeying(), system_prompt=prompt, middleware=[memory], checkpointer=saver))

    graph().invoke(ask(("edit_block", {"label": "persona", "old": "book", "new": "fly"})), config())
    plan.update(lambda state: {"step": 2})
    os.utime(next((tmp_path / "memory").rglob("persona.md")), (1e9, 1e9))  # A checkout gives it another time.

    assert differences(saver, graph()) == []
    for changed in (graph("Be kind."), graph(documents=())):
        assert first(saver, changed)[1].startswith("request.messages[0].content")
