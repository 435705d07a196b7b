import operator
import shutil
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph, add_messages
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, Overwrite, Send, interrupt

from repo_checkpointer import RepoSaver
from tests.cli import stories
from tests.cli.stories import data, error, out, squeezed
from tests.support import Order, config, edit_snapshot, line_graph, put, quoted, snapshot_path


def talk(view, channel="messages"):
    return [(message["role"], message["text"]) for message in view["conversations"].get(channel, [])]


def test_an_interrupted_thread_shows_the_question_the_values_and_the_way_on(saver, location):
    stories.interrupted(saver)
    lines = squeezed(out(location, "show", "order"))
    assert lines[0] == "order interrupted"
    assert lines[2:] == [
        "next: approve",
        "",
        "Question from approve",
        "Pay 100?",
        "",
        "Values",
        "amount 100",
        "",
        "How to go on",
        "Answer the question:",
        'config = {"configurable": {"thread_id": "order"}}',
        "graph.invoke(Command(resume=...), config)",
    ]


def test_a_failed_thread_shows_the_node_and_its_error(gallery):
    assert "Error  in charge\n  LookupError('no such customer')" in out(gallery, "show", "broken")


def test_a_call_in_doubt_is_shown_with_the_command_that_settles_it(gallery):
    call_id = data(gallery, "calls")[0]["id"][:12]
    text = out(gallery, "show", "refund")
    assert text.startswith("refund  in_doubt")
    assert 'refund(order_id="A-17", amount=100)' in text
    assert f"repo-checkpointer --store {quoted(gallery)} resolve {call_id} --did-not-happen" in text


def test_an_open_subgraph_shows_its_own_state(gallery):
    view = data(gallery, "show", "nested")
    [inner] = view["subgraphs"]
    assert (view["values"]["draft"], inner["values"]["draft"]) == ("outer draft", "inner draft")
    assert (inner["graph"], inner["next"], inner["interrupts"][0]["value"]) == ("legal", ["sign"], "Sign it?")
    assert "Open subgraph legal  interrupted" in out(gallery, "show", "nested")


def test_the_advice_for_parallel_questions_resumes_the_run(file_saver, folder):
    builder = StateGraph(Order).add_node("quick", lambda state: {"amount": 3}).add_edge(START, "quick")
    for name in ("left", "right"):
        builder.add_node(name, lambda state, name=name: {"paid": [interrupt(f"{name}?")]}).add_edge(START, name)
    graph = builder.compile(checkpointer=file_saver)
    graph.invoke({"amount": 1}, config('o"dd'))
    view = data(folder, "show", 'o"dd')
    assert [(write["node"], write["path"], write["new"]) for write in view["writes"]] == [("quick", "amount", 3)]
    exec("\n".join(view["how_to_go_on"][0]["code"]).replace("...", "'yes'"), {"graph": graph, "Command": Command})
    assert graph.get_state(config('o"dd')).values == {"amount": 3, "paid": ["yes", "yes"]}


def test_a_checkpoint_goes_by_step_on_the_latest_branch_or_by_the_start_of_its_id(gallery):
    abandoned = next(e for e in data(gallery, "log", "fork") if e["step"] == 1 and not e["on_latest_branch"])
    assert data(gallery, "show", "fork", "1")["values"]["amount"] == 7
    assert data(gallery, "show", "fork", abandoned["short_id"])["values"]["amount"] == 2
    assert data(gallery, "show", "fork", "-1")["input"] == {"amount": 1}
    assert "earlier checkpoint" in out(gallery, "show", "fork", "0")


def test_a_checkpoint_that_is_not_there_or_not_unique_is_an_error(file_saver, folder):
    put(file_saver, {"n": 2}, id="7ab-2", parent=put(file_saver, {"n": 1}, id="7ab-1"))
    assert "could be 2 checkpoints of 't': 7ab-1, 7ab-2" in error(folder, "show", "t", "7a")
    advice = f"List them with: repo-checkpointer --store {quoted(folder)} log t"
    assert f"has no step 7. {advice}" in error(folder, "show", "t", "7")
    assert "has no checkpoint 'zz'" in error(folder, "show", "t", "zz")


def test_a_pending_hand_edit_is_in_the_values_and_the_question_is_said_to_predate_it(file_saver, folder):
    stories.interrupted(file_saver)
    edit_snapshot(folder, "order", amount=5)
    lines = squeezed(out(folder, "show", "order"))
    assert {"~ amount 100 → 5", "amount 5", "Pay 100?"} <= set(lines)
    assert any("predates the edit" in line for line in lines)


def test_a_question_that_is_asked_again_no_longer_predates_the_edit(saver, location):
    graph = stories.interrupted(saver)
    out(location, "edit", "order", "--set", "amount=5")
    assert data(location, "show", "order")["interrupts"][0]["predates_edit"] is True
    graph.invoke(None, config("order"))
    [question] = data(location, "show", "order")["interrupts"]
    assert (question["value"], question["predates_edit"]) == ("Pay 5?", False)


def test_a_refused_hand_edit_is_explained_beside_the_logged_values(file_saver, folder):
    stories.interrupted(file_saver)
    path = snapshot_path(folder, "order")
    path.write_text(path.read_text().replace('"amount": 100', '"amount": 5,'))
    text = out(folder, "show", "order")
    assert "Hand edit refused" in text and "trailing comma" in text
    assert "amount 100" in squeezed(text)


def test_messages_of_every_form_read_as_a_conversation(file_saver, folder):
    openai_call = {"id": "1", "type": "function", "function": {"name": "find", "arguments": '{"q": "lamp"}'}}
    blocks = [{"type": "text", "text": "Look"}, {"type": "image", "base64": "AAAA"}]
    chat = [
        ("system", "Be brief"),
        HumanMessage(blocks),
        {"role": "assistant", "content": None, "tool_calls": [openai_call]},
        {"type": "tool", "content": "found"},
        "thanks",
    ]
    others = {"pairs": [["user", "admin"]], "people": [{"role": "user", "name": "Ada"}], "words": ["a", "b"]}
    put(file_saver, {"chat": chat, **others})
    view = data(folder, "show", "t")
    assert list(view["conversations"]) == ["chat"]
    assert talk(view, "chat") == [
        ("system", "Be brief"),
        ("human", "Look\n[image]"),
        ("ai", ""),
        ("tool", "found"),
        ("human", "thanks"),
    ]
    assert 'ai → find(q="lamp")' in squeezed(out(folder, "show", "t"))


def merge_batches(state, writes):
    for write in writes:
        state = add_messages(state, write)
    return state


@pytest.mark.parametrize("snapshot_frequency", [3, 1000])
def test_messages_in_a_delta_channel_come_to_what_the_graph_has(file_saver, folder, snapshot_frequency):
    class State(TypedDict):
        messages: Annotated[list, DeltaChannel(merge_batches, snapshot_frequency=snapshot_frequency)]

    writes = [
        [HumanMessage("one", id="1"), AIMessage("two", id="2")],
        AIMessage("two, mended", id="2"),
        [("user", "three"), {"role": "assistant", "content": "four"}],
        [RemoveMessage("1")],
        Overwrite([HumanMessage("anew", id="5")]),
        [AIMessage("six", id="6")],
        [RemoveMessage(REMOVE_ALL_MESSAGES), AIMessage("summary", id="7")],
    ]
    graph = line_graph(State, file_saver, *((f"n{i}", lambda s, w=w: {"messages": w}) for i, w in enumerate(writes)))
    graph.invoke({"messages": []}, config())
    states = list(graph.get_state_history(config()))
    assert len(states) == len(writes) + 2
    for state in states:
        expected = [(message.type, message.text) for message in state.values.get("messages", [])]
        assert talk(data(folder, "show", "t", state.metadata["step"])) == expected


def test_a_deep_agent_shows_its_conversation_and_its_files(file_saver, folder):
    stories.deep(file_saver)
    view = data(folder, "show", "deep")
    assert [role for role, _ in talk(view)] == ["human", "ai", "tool", "ai"]
    assert view["values"]["files"]["/plan.md"]["content"] == "1. Call Ada"
    assert view["delta_channels"]["files"]["writes"][0]["/plan.md"]["content"] == "1. Call Ada"
    assert 'ai → write_file(file_path="/plan.md", content="1. Call Ada")' in squeezed(out(folder, "show", "deep"))


def test_a_transcript_reads_as_a_conversation(file_saver, folder):
    transcript = pytest.importorskip("langgraph.channels.transcript")

    class State(TypedDict):
        messages: Annotated[list, transcript.TranscriptChannel(list)]

    graph = line_graph(State, file_saver, ("model", lambda state: {"messages": [AIMessage("hello")]}))
    graph.invoke({"messages": [HumanMessage("hi")]}, config())
    assert talk(data(folder, "show", "t")) == [("human", "hi"), ("ai", "hello")]
    assert "model + ai: hello" in squeezed(out(folder, "log", "t"))[-1]


def test_long_values_and_conversations_are_cut_unless_all_is_asked_for(file_saver, folder):
    put(file_saver, {"essay": "word " * 1000 + "END", "messages": [HumanMessage(f"m{i}.") for i in range(25)]})
    short, full = out(folder, "show", "t"), out(folder, "show", "t", "--full")
    assert "5 earlier messages (see --full)" in short and "more characters (see --full)" in short
    assert [word in short for word in ("END", "m4.", "m5.")] == [False, False, True]
    assert "END" in full and "m0." in full and "--full" not in full


SECRET = "sk-" + "confidential" * 3


@pytest.mark.parametrize(
    ("options", "mark"),
    [
        (lambda: {}, "[secret]"),
        (lambda: {"private": ["note"]}, "[private]"),
        (lambda: {"serde": EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)}, "[opaque]"),
    ],
)
def test_secret_private_and_opaque_values_are_named_and_never_shown(folder, options, mark):
    class State(TypedDict):
        note: Annotated[str, operator.add]

    builder = StateGraph(State).add_node("add", lambda state: {"note": f" {SECRET}"}).add_edge(START, "add")
    builder.add_node("ask", lambda state: interrupt("Go on?")).add_edge(START, "ask")
    with RepoSaver(folder, **options()) as saver:
        builder.compile(checkpointer=saver).invoke({"note": SECRET}, config())
    assert data(folder, "show", "t")["values"] == {"note": mark}
    assert mark in out(folder, "log", "t")
    for words in (["show", "t"], ["show", "t", "-1"], ["log", "t"], ["diff", "t"]):
        assert "confidential" not in out(folder, *words) + out(folder, *words, "--json")
    assert "confidential" not in out(folder, "report", "-o", "-")


def test_a_thread_with_a_call_and_no_checkpoint_is_shown(file_saver, folder):
    stories.in_doubt(file_saver)
    file_saver.close()
    for name in ("state.json", "state.events.jsonl"):
        (folder / "threads" / "refund" / name).unlink()
    assert squeezed(out(folder, "show", "refund"))[:2] == ["refund in_doubt", "no checkpoint yet"]
    assert data(folder, "threads")[0]["status"] == "in_doubt"
    assert data(folder, "log", "refund") == []
    assert "No checkpoint yet" in out(folder, "report", "-o", "-")
    assert "no checkpoint" in error(folder, "diff", "refund")


def test_the_functional_api_shows_its_function_its_finished_tasks_and_its_result(file_saver, folder):
    @task
    def double(number):
        return 2 * number

    @entrypoint(checkpointer=file_saver)
    def flow(number):
        return entrypoint.final(value=[double(number).result(), interrupt("Go on?")], save="kept")

    flow.invoke(2, config())
    view = data(folder, "show", "t")
    assert (view["next"], view["task_results"]) == (["flow"], [4])
    assert "Finished tasks" in out(folder, "show", "t")
    flow.invoke(Command(resume="yes"), config())
    lines = squeezed(out(folder, "show", "t"))
    assert lines[3:9] == ["Last result", '[4, "yes"]', "", "Kept for the next run", '"kept"', ""]
    assert "Values" not in lines


@pytest.mark.parametrize("channel", [list, Annotated[list, DeltaChannel(merge_batches)]])
def test_a_clone_that_lacks_a_private_channel_is_not_told_to_resume(folder, channel):
    State = TypedDict("State", {"notes": channel})  # noqa: UP013
    with RepoSaver(folder, private=["notes"]) as saver:
        line_graph(State, saver, ("ask", lambda state: interrupt("?"))).invoke({"notes": ["mine"]}, config())
    assert "graph.invoke" in out(folder, "show", "t")
    shutil.rmtree(folder / ".local")
    text = out(folder, "show", "t")
    assert "Resume where the thread ran" in text and "graph.invoke" not in text


def test_a_send_that_holds_a_private_channel_is_not_shown(folder):
    builder = StateGraph(Order).add_node("ask", lambda sent: interrupt("?"))
    builder.add_conditional_edges(START, lambda state: Send("ask", {"note": state["note"]}))
    with RepoSaver(folder, private=["note"]) as saver:
        builder.compile(checkpointer=saver).invoke({"note": "confidential"}, config())
    assert data(folder, "show", "t")["sends"] == [{"node": "ask", "arg": "[private]"}]
