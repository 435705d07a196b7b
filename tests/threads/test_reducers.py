"""A deep agent's conversation and files in `state.json`: shown once, and edited exactly."""

import json
import random
import runpy
import shutil
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, Overwrite

from repo_checkpointer import ConflictError, RepoSaver, SchemaError
from tests.support import (
    ROOT,
    ScriptedModel,
    calls_then_answers,
    cli,
    config,
    edit_snapshot,
    git,
    latest_values,
    line_graph,
    log_path,
    read_snapshot,
    snapshot_path,
)

deepagents = pytest.importorskip("deepagents")


def agent_on(saver, seen=None, **options):
    """It does what "write PATH TEXT" and "read PATH" say. `seen` gets the texts of each request to its model."""

    def script(messages):
        if seen is not None:
            seen[:] = [message.text for message in messages[1:]]
        verb, path, text = [*messages[-1].text.split(" ", 2), "", ""][:3]
        if isinstance(messages[-1], ToolMessage) or verb not in ("write", "read"):
            return "ok"
        return [(f"{verb}_file", {"file_path": path} | ({"content": text} if text else {}))]

    return deepagents.create_deep_agent(ScriptedModel(script=script), checkpointer=saver, **options)


def say(agent, text, **options):
    return agent.invoke({"messages": [{"role": "user", "content": text}]}, config(), **options)


def state_with(frequency=4, messages=None):
    """A deep agent's two channels, which take their seeds sooner."""
    own = deepagents.graph._messages_delta_reducer
    files = deepagents.middleware.filesystem._file_data_delta_reducer
    channels = {
        "messages": Annotated[list, DeltaChannel(messages or own, snapshot_frequency=frequency)],
        "files": Annotated[dict, DeltaChannel(files, snapshot_frequency=frequency + 1)],
    }
    return TypedDict("State", channels, total=False)


def chat(saver, reply=lambda state: {"messages": [AIMessage("ok")]}, **options):
    return line_graph(state_with(**options), saver, ("reply", reply))


def texts(graph, where=None):
    return [message.text for message in graph.get_state(where or config()).values["messages"]]


def test_a_deep_agent_shows_each_message_and_file_once_and_goes_on_with_an_edit(file_saver, folder):
    seen = []
    agent = agent_on(file_saver, seen)
    for text in ("write /a.md one", "write /b.md two", "hello"):
        say(agent, text)
    document = read_snapshot(folder)
    messages, files = document["values"]["messages"], document["values"]["files"]
    assert "delta_channels" not in document
    assert [message["content"] for message in messages] == texts(agent)
    assert files == agent.get_state(config()).values["files"]

    messages[8]["content"] = "hallo"
    messages = [*messages[8:], {"role": "user", "content": "added"}, *messages[:4]]
    files = {"/a.md": files["/a.md"] | {"content": "mended"}, "/c.md": {"content": "new", "encoding": "utf-8"}}
    edit_snapshot(folder, messages=messages, files=files)
    result = say(agent, "read /a.md")
    assert seen[:-1] == ["hallo", "ok", "added", "write /a.md one", "", "Updated file /a.md", "ok", "read /a.md", ""]
    assert "mended" in seen[-1]
    assert result["files"] == files == read_snapshot(folder)["values"]["files"]
    assert texts(agent_on(RepoSaver(folder))) == [*seen, "ok"]
    assert cli(folder, "verify").exit_code == 0


def test_another_spelling_of_a_files_times_is_no_edit(file_saver, folder):
    say(agent_on(file_saver), "write /a.md one")
    snapshot_path(folder).write_text(snapshot_path(folder).read_text().replace('+00:00"', 'Z"'))
    assert json.loads(cli(folder, "show", "t", "--json").output)["pending_edit"] is None
    assert cli(folder, "verify").exit_code == 0


APPROVE = Command(resume={"decisions": [{"type": "approve"}]})
OTHER_CONTENT = "messages[-1].tool_calls[0].args.content=two"


def test_the_command_mends_a_call_before_its_approval_is_asked_for(saver, location):
    agent = agent_on(saver, interrupt_on={"write_file": True})
    say(agent, "write /a.md one", interrupt_after=["model"])
    result = cli(location, "edit", "t", "--set", OTHER_CONTENT)
    assert '"one" → "two"' in result.output
    assert "write /a.md" not in result.output
    assert '"one" → "two"' in cli(location, "log", "t").output
    [question] = agent.invoke(None, config())["__interrupt__"]
    assert question.value["action_requests"][0]["args"]["content"] == "two"
    assert agent.invoke(APPROVE, config())["files"]["/a.md"]["content"] == "two"


@pytest.mark.parametrize("is_deep", [True, False])
def test_a_call_that_waits_for_approval_stays_what_the_approver_is_shown(file_saver, folder, is_deep):
    def refund(euros: int):
        """Pay back."""
        return f"paid {euros}"

    make = deepagents.create_deep_agent if is_deep else create_agent
    asking = [HumanInTheLoopMiddleware({"refund": True})]
    agent = make(calls_then_answers(("refund", {"euros": 40})), [refund], middleware=asking, checkpointer=file_saver)
    say(agent, "go")
    messages = read_snapshot(folder)["values"]["messages"]
    messages[-1]["tool_calls"][0]["args"]["euros"] = 400
    for options in (
        ["--set", "messages[-1].tool_calls[0].args.euros=400"],
        ["--set", "messages[-1].tool_calls[0].name=charge"],
        ["--set", f"messages[2]={json.dumps(messages[-1] | {'id': 'later'})}"],
        ["--set", f"messages={json.dumps(messages[1:])}"],
        ["--unset", "messages[-1]"],
    ):
        assert "an answer would be to the old ones" in cli(folder, "edit", "t", *options).output
    edit_snapshot(folder, messages=messages)
    with pytest.raises(ConflictError, match="an answer would be to the old ones"):
        agent.invoke(APPROVE, config())
    cli(folder, "repair", "t", "--discard-edit")
    assert "Saved" in cli(folder, "edit", "t", "--set", "messages[0].content=please").output
    assert agent.invoke(APPROVE, config())["messages"][-1].text == "Done: paid 40"


def test_a_run_saves_no_question_about_a_call_that_was_edited_behind_its_back(file_saver, folder):
    def describe(call, state, runtime):
        if call["args"]["content"] == "one":
            assert "Saved" in cli(folder, "edit", "t", "--set", OTHER_CONTENT).output
        return "May I?"

    agent = agent_on(
        file_saver, interrupt_on={"write_file": {"allowed_decisions": ["approve"], "description": describe}}
    )
    with pytest.raises(ConflictError, match="was edited while this run was going"):
        say(agent, "write /a.md one", durability="sync")
    [question] = agent.invoke(None, config())["__interrupt__"]
    assert question.value["action_requests"][0]["args"]["content"] == "two"


def test_a_call_that_the_tool_node_has_a_copy_of_cannot_be_edited_away(file_saver, folder):
    agent = agent_on(file_saver)
    say(agent, "hi")
    say(agent, "write /a.md one", interrupt_before=["tools"])
    one_more = 'messages[-1].tool_calls[1]={"name": "ls", "args": {}, "id": "new", "type": "tool_call"}'
    for options in (
        ["--unset", "messages[-1]"],
        ["--set", "messages=[]"],
        ["--unset", "messages[-1].tool_calls"],
        ["--unset", "messages[0]", "--set", "messages[-1].tool_calls[0].args.content=two"],
        ["--unset", "messages[0]", "--set", one_more],
    ):
        assert "would be lost, because the pending Send to 'tools'" in cli(folder, "edit", "t", *options).output
    assert "Saved" in cli(folder, "edit", "t", "--unset", "messages[0]").output
    assert agent.invoke(None, config())["files"]["/a.md"]["content"] == "one"


@pytest.mark.parametrize("added", [{"role": "user", "content": "added"}, {"$type": "human", "content": "added"}])
def test_a_message_that_was_added_without_an_id_has_one_that_lasts(file_saver, folder, added):
    def reply(state):
        return {"messages": [RemoveMessage(one.id) for one in state["messages"][:1] if one.text == "added"]}

    graph = chat(file_saver, reply, frequency=50)
    graph.invoke({"messages": ["a"]}, config())
    edit_snapshot(folder, messages=[added, added])
    first, second = graph.get_state(config()).values["messages"]
    result = graph.invoke({"messages": ["b"]}, config())["messages"]
    assert result == graph.get_state(config()).values["messages"]
    assert [one.text for one in result] == ["added", "b"]
    assert first.id != second.id == result[0].id


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("is_stock", [False, True])
def test_the_snapshot_agrees_with_the_real_reducers_whatever_is_written_or_edited(
    file_saver, folder, durability, is_stock
):
    class Note(HumanMessage):
        pass

    pick = random.Random(1).choice
    long = "A text that stands in several places. " * 200

    def reply(state):
        some, name = pick("abcde"), pick(["/a", "/b", "/c"])
        one = [
            AIMessage(pick("xyz"), id=some),
            "text",
            ("ai", "pair"),
            {"role": "user", "content": "dict"},
            Note("n"),
        ]
        messages = [pick(one), [pick(one), RemoveMessage(pick("abcde"))], [AIMessage(long), AIMessage(long)]] * 3
        messages += [[RemoveMessage(REMOVE_ALL_MESSAGES), pick(one)], Overwrite([HumanMessage("anew")])]
        files = [{name: {"content": some}}, {name: None}] * 4 + [Overwrite({name: {"content": ""}})]
        return {"messages": pick(messages), "files": pick(files)}

    stock = pytest.importorskip("langgraph.graph.message")._messages_delta_reducer
    graph = chat(file_saver, reply, messages=stock if is_stock else None)
    for turn in range(40):
        graph.invoke({"messages": [f"turn {turn}"]}, config(), durability=durability)
        shown = read_snapshot(folder)["values"]
        if turn % 7 == 3:
            shown = {"messages": shown["messages"][:0:-1], "files": {"/z": {"content": str(turn)}}}
            edit_snapshot(folder, **shown)
        state = graph.get_state(config()).values
        fields = [message.get("fields", message) for message in shown["messages"]]
        assert [(own["content"], own.get("id")) for own in fields] == [(one.text, one.id) for one in state["messages"]]
        assert list(shown["files"].items()) == list(state["files"].items())
    assert cli(folder, "verify").output.startswith("No faults")


def test_messages_that_a_program_keeps_by_its_own_rules_stay_raw(file_saver, folder):
    graph = chat(file_saver, messages=lambda old, writes: [*old, *(item for write in writes for item in write)][-1:])
    graph.invoke({"messages": [HumanMessage("hi")]}, config())
    document = read_snapshot(folder)
    assert (list(document["values"]), list(document["delta_channels"])) == (["files"], ["messages"])
    assert "read-only" in cli(folder, "edit", "t", "--set", "messages=[]").output


def test_a_message_in_a_form_that_only_langchain_reads_leaves_the_channel_raw(file_saver, folder):
    chat(file_saver).invoke({"messages": [("developer", "Be brief.")]}, config())
    assert list(read_snapshot(folder)["delta_channels"]) == ["messages"]


@pytest.mark.parametrize("write", [{"messages": Overwrite([RemoveMessage("a")])}, {"files": Overwrite({"/a": None})}])
def test_an_overwrite_that_holds_a_removal_leaves_the_channel_raw(file_saver, folder, write):
    chat(file_saver, lambda state: write).invoke({"messages": ["hi"]}, config())
    assert list(read_snapshot(folder)["delta_channels"]) == list(write)


@pytest.mark.parametrize("is_logged", [False, True])
def test_a_message_of_an_unknown_class_is_named_by_its_path_in_the_file(file_saver, folder, is_logged):
    graph = chat(file_saver)
    graph.invoke({"messages": ["hi"]}, config())
    messages = [{"$type": "model", "class": "a:B", "fields": {"content": "x"}}]
    if is_logged:
        cli(folder, "edit", "t", "--set", f"messages={json.dumps(messages)}")
    else:
        edit_snapshot(folder, messages=messages)
    with pytest.raises(SchemaError, match=r"values\.messages\[0\] is a a:B"):
        graph.get_state(config())


def test_update_state_keeps_the_conversation_readable(file_saver, folder):
    graph = chat(file_saver)
    for text in "ab":
        graph.update_state(config(), {"messages": [text]}, as_node="reply")
    assert [message["content"] for message in read_snapshot(folder)["values"]["messages"]] == ["a", "b"]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        (["--unset", "messages"], "values.messages must stay, and hold messages. To have none, write []"),
        (["--set", "files=[]"], "values.files must stay"),
        (["--set", "messages[2]=5"], "values.messages[2] is no message"),
        (["--set", 'messages[2]={"$type": "remove", "content": ""}'], "values.messages[2] is no message"),
        (["--set", 'messages[2]={"role": "user", "content": 0}'], "values.messages[2] is no message"),
        (["--set", 'messages[2]={"$type": "model", "class": "a:B", "fields": {}}'], "values.messages[2] is no message"),
        (["--set", "messages[0].content=5"], "values.messages[0].content is 5"),
        (["--set", "messages[1].id=one"], "values.messages[1].id is also that of message 0"),
        (["--set", 'files["/a"]=text'], 'values.files["/a"] is no file'),
        (["--set", 'files["/a"]=null'], 'values.files["/a"] is no file'),
    ],
)
def test_an_edit_that_the_agent_could_not_go_on_with_is_refused(file_saver, folder, options, error):
    chat(file_saver).invoke({"messages": [HumanMessage("hi", id="one")]}, config())
    before = log_path(folder).read_bytes()
    assert error in cli(folder, "edit", "t", *options).output
    assert log_path(folder).read_bytes() == before


def test_an_edit_leaves_earlier_checkpoints_alone_and_outlasts_a_prune(file_saver, folder):
    graph = chat(file_saver, frequency=50)
    graph.invoke({"messages": ["a"]}, config())
    earlier = graph.get_state(config()).config
    graph.invoke({"messages": ["b"]}, config())
    cli(folder, "edit", "t", "--unset", "messages[0]", "--set", 'files["/a"]={"content": "new"}')
    assert texts(graph, earlier) == ["a", "ok"]
    graph.invoke({"messages": ["c"]}, config())
    file_saver.prune(["t"])
    assert texts(graph) == ["ok", "b", "ok", "c", "ok"]
    assert graph.get_state(config()).values["files"] == {"/a": {"content": "new"}}
    assert cli(folder, "verify").output.startswith("No faults")


def test_a_run_that_an_edit_overtakes_keeps_its_own_messages(file_saver, folder):
    def edit(state):
        cli(folder, "edit", "t", "--set", "messages[0].content=edited")

    graph = chat(file_saver, edit)
    with pytest.raises(ConflictError) as caught:
        graph.invoke({"messages": ["hi"]}, config(), durability="sync")
    fork = caught.value.cause.removesuffix(".").rpartition(" ")[2]
    assert (texts(graph), texts(graph, config(checkpoint_id=fork))) == (["edited"], ["hi"])
    edit_snapshot(folder, files={"/a": {"content": "new"}})
    with pytest.raises(SchemaError, match="would change a fork"):
        graph.get_state(config())


def test_an_edit_around_a_summary_hides_no_message_from_the_model(file_saver, folder):
    seen = []
    writer = ScriptedModel(script=lambda messages: f"So far: {'edited' in messages[-1].text}")
    limits = {"trigger": ("messages", 7), "keep": ("messages", 3)}
    summaries = deepagents.middleware.SummarizationMiddleware(
        writer, backend=deepagents.backends.StateBackend(), **limits
    )
    agent = agent_on(file_saver, seen, middleware=[summaries])
    say(agent, "one")
    cli(folder, "edit", "t", "--set", "messages[0].content=edited")
    for text in ("two", "three", "four"):
        say(agent, text)
    assert "So far: True" in seen[0]

    def edit(*options):
        return cli(folder, "edit", "t", *options).output

    messages = read_snapshot(folder)["values"]["messages"]
    for options in (
        ["--unset", "messages[0]"],
        ["--set", "messages=[]"],
        ["--set", f"messages={json.dumps(['added', *messages])}"],
        ["--unset", "messages[0]", "--set", "_summarization_event.summary_message.content=Mine"],
    ):
        assert "must keep its first 4 messages" in edit(*options)
    assert "does not see this edit" in edit("--set", "messages[0].content=unseen")
    assert "Note" not in edit("--unset", "messages[-1]", "--set", "_summarization_event.summary_message.content=Mine")
    assert "Saved" in edit("--unset", "messages[0]", "--set", "_summarization_event.cutoff_index=3")
    say(agent, "five")
    assert seen == ["Mine", "three", "ok", "four", "five"]


def test_a_turn_that_takes_a_seed_has_a_diff_like_any_other(file_saver, folder):
    def reply(state):
        text = random.Random(len(state["messages"])).randbytes(500).hex()
        return {"messages": [AIMessage(text[::-1])], "files": {f"/{text[:8]}": {"content": text}}}

    graph = chat(file_saver, reply, frequency=10)
    git(folder.parent, "init")
    diffs = []
    for turn in range(24):
        graph.invoke({"messages": [("user", f"turn {turn}")]}, config())
        lines = git(folder.parent, "diff", "-U0").stdout.splitlines()
        diffs.append([line for line in lines if line[0] in "+-"])
        git(folder.parent, "add", "-A")
    assert log_path(folder).read_text().count('"delta_snapshot"') == 2  # Later ones build on these.
    assert len({len(diff) for diff in diffs[1:]}) == 1
    sizes = [sum(map(len, diff)) for diff in diffs[1:]]
    assert max(sizes) < 1.5 * min(sizes)


def test_a_secret_that_is_typed_into_a_message_leaves_the_tracked_files(file_saver, folder):
    token = "ghp_" + "a1B2" * 9
    graph = chat(file_saver)
    graph.invoke({"messages": ["hi"]}, config())
    edit_snapshot(folder, messages=[f"Use {token}"])
    graph.invoke({"messages": ["go"]}, config())
    assert texts(graph) == [f"Use {token}", "go", "ok"]
    assert token not in snapshot_path(folder).read_text() + log_path(folder).read_text()
    assert len(json.loads(snapshot_path(folder).read_bytes())["values"]["messages"]) == 3


def test_an_edit_that_was_committed_on_one_branch_outlasts_a_merge(file_saver, folder):
    repo, graph = folder.parent, chat(file_saver, frequency=50)

    def commit():
        git(repo, "add", "-A")
        git(repo, "commit", "-m", "A step")

    git(repo, "init")
    graph.invoke({"messages": ["a"]}, config())
    commit()
    git(repo, "checkout", "-b", "other")
    graph.invoke({"messages": ["b"]}, config())
    commit()
    git(repo, "checkout", "main")
    edit_snapshot(folder, messages=["edited"])
    graph.invoke({"messages": ["c"]}, config())
    edit_snapshot(folder, files={"/a": {"content": "new"}})
    commit()
    git(repo, "merge", "other", check=False)
    assert cli(folder, "merge", "t", "--keep", "ours").exit_code == 0
    assert texts(graph) == ["edited", "c", "ok"]
    assert graph.get_state(config()).values["files"] == {"/a": {"content": "new"}}
    histories = ([one.text for one in state.values["messages"]] for state in graph.get_state_history(config()))
    assert ["a", "ok", "b", "ok"] in histories


def test_writes_of_an_older_state_version_stay_raw_until_they_are_migrated(file_saver, folder, tmp_path):
    chat(file_saver, frequency=50).invoke({"messages": [HumanMessage("a")]}, config())
    steps = tmp_path / "steps.py"
    steps.write_text("""
from repo_checkpointer import Migrations

migrations = Migrations()

@migrations.up(2)
def mark(state):
    return {name: [one | {"content": "old"} for one in messages] for name, messages in state.items()}
""")
    program = runpy.run_path(str(steps))
    graph = chat(RepoSaver(folder, migrations=program["migrations"]), frequency=50)
    graph.invoke({"messages": [HumanMessage("b")]}, config())
    assert "messages" in read_snapshot(folder)["delta_channels"]
    result = cli(folder, "migrate", "--file", steps)
    assert result.exit_code == 0, result.output
    shown = [message["content"] for message in read_snapshot(folder)["values"]["messages"]]
    assert shown == texts(graph) == ["old", "old", "b", "ok"]


def test_a_snapshot_of_format_1_still_takes_the_edit_that_it_holds(folder):
    shutil.copytree(ROOT / "tests/formats/format_1", folder)
    assert "delta_channels" in read_snapshot(folder, "delta")
    edit_snapshot(folder, "delta", note="typed before the upgrade")
    with RepoSaver(folder) as saver:
        assert latest_values(saver, "delta")["note"] == "typed before the upgrade"
    assert "Saved" in cli(folder, "edit", "delta", "--set", "amount=1").output
    assert read_snapshot(folder, "delta")["values"] == {"note": "typed before the upgrade", "amount": 1}
