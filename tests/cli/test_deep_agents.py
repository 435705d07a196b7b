"""`log`, `show` and the report on agents with middleware, subagents, files and summaries."""

import re
from html import unescape
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, Overwrite

from repo_checkpointer import RepoSaver
from tests.cli.stories import HOSTILE, data, out, squeezed
from tests.internals import draw
from tests.support import Order, ScriptedModel, calls_then_answers, config, line_graph, put

deepagents = pytest.importorskip("deepagents")

PLAN = "".join(f"{n}. Call Ada\n" for n in range(1, 10))
TURNS = {
    "write": [("write_file", {"file_path": "/plan.md", "content": PLAN})],
    "edit": [("edit_file", {"file_path": "/plan.md", "old_string": "5. Call Ada", "new_string": "5. <b>Pay"})],
    "ask": [("task", {"description": f"Go, {name}", "subagent_type": name}) for name in ("finder", "writer")],
    "pay": [("pay", {"euros": 40})],
}


@tool
def pay(euros: int) -> str:
    """Pay."""
    return "paid"


def subagent(name, *calls, **options):
    model = calls_then_answers(*calls) if calls else ScriptedModel(script=lambda messages: f"{name} is done")
    return {"name": name, "description": "d", "system_prompt": "p", "model": model, **options}


def deep_agent(saver, *subagents, **options):
    model = ScriptedModel(script=lambda messages: TURNS.get(messages[-1].text, "ok"))
    return deepagents.create_deep_agent(
        model, [pay], subagents=list(subagents), interrupt_on={"pay": True}, checkpointer=saver, **options
    )


def approve(agent):
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config(approved_by="maria"))


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    with RepoSaver(folder := tmp_path_factory.mktemp("deep") / ".checkpoints") as saver:
        writer = subagent("writer", ("write_file", {"file_path": "/letter.md", "content": "Dear Ada"}))
        agent = deep_agent(saver, subagent("finder"), writer, name="main")
        for turn in TURNS:
            agent.invoke({"messages": [("user", turn)]}, config())
        approve(agent)
    return folder


def changes(folder):
    return [(event["label"], change) for event in data(folder, "log", "t") for change in event.get("changes", ())]


def test_the_log_has_each_message_and_each_change_to_a_file_once(deep):
    logged = [change["message"] for label, change in changes(deep) if "message" in change and not label]
    assert logged == data(deep, "show", "t")["conversations"]["messages"]
    assert out(deep, "log", "t").count("ai: finder is done") == 1
    assert [(label, change["file"], change["kind"]) for label, change in changes(deep) if "file" in change] == [
        ("", "/plan.md", "added"),
        ("", "/plan.md", "changed"),
        ("writer", "/letter.md", "added"),
        ("", "/letter.md", "added"),
    ]


def test_a_subagents_file_is_shown_under_it_and_in_its_caller_only_if_it_is_left_out(deep):
    change = "+ /letter.md: +1 -0 lines"
    assert [line.split()[3] for line in out(deep, "log", "t").splitlines() if change in line] == ["writer/tools"]
    assert out(deep, "report", "-o", "-").count('<i class="add">+Dear Ada</i>') == 1
    assert out(deep, "log", "t", "--no-subgraphs").count(change) == 1
    assert "8 steps · changed /letter.md</span></summary>" in out(deep, "report", "-o", "-")


def test_a_file_that_a_subagent_saves_again_as_it_was_is_shown_once(file_saver, folder):
    agent = deep_agent(file_saver, subagent("finder"), subagent("writer", *TURNS["write"]))
    for turn in ("write", "ask"):
        agent.invoke({"messages": [("user", turn)]}, config())
    assert [line.split()[3] for line in out(folder, "log", "t").splitlines() if "modified_at" in line] == [
        "writer/tools"
    ]


def test_the_caller_shows_what_became_of_a_file_that_two_subagents_wrote(file_saver, folder):
    both = [subagent(name, ("write_file", {"file_path": "/a", "content": name})) for name in ("finder", "writer")]
    deep_agent(file_saver, *both).invoke({"messages": [("user", "ask")]}, config())
    [line] = [line for line in out(folder, "log", "t").splitlines() if "tools x2" in line]
    assert "+ /a:" in line and "~ /a:" in line


def test_the_picture_has_one_dot_for_an_input(deep):
    dots = draw([event for event in data(deep, "log", "t") if not event["ns"]][:18]).dots
    assert [dot.label for dot in dots] == ["(input)", "model", "tools", "model"] * 2


def test_a_failure_after_an_empty_step_is_on_the_pictures_latest_branch(file_saver, folder):
    agent = deep_agent(file_saver, {**subagent("finder"), "model": ScriptedModel(script=lambda messages: 1 / 0)})
    with pytest.raises(ZeroDivisionError):
        agent.invoke({"messages": [("user", "ask")]}, config())
    dots = draw(data(folder, "log", "t")).dots
    assert [dot.mark for dot in dots if dot.is_latest] == ["failed"] and not any(dot.is_old for dot in dots)


def test_decisions_are_put_in_words(file_saver, folder):
    agent = deep_agent(file_saver)
    for decision in (
        {"type": "edit", "edited_action": {"name": "pay", "args": {"euros": 4}}},
        {"type": "reject", "message": "No.\nToo much."},
    ):
        agent.invoke({"messages": [("user", "pay")]}, config())
        agent.invoke(Command(resume={"decisions": [decision]}), config())
    assert re.findall("answered: (.*)", out(folder, "log", "t")) == ["edit: pay(euros=4)", "reject: No. Too much."]
    assert "reject: No.\nToo much." in out(folder, "report", "-o", "-")
    step = next(event["step"] for event in data(folder, "log", "t") if event["kind"] == "answer")
    assert "answered edit: pay(euros=4)" in squeezed(out(folder, "show", "t", step))


def test_a_call_in_doubt_is_shown_with_the_lines_of_its_arguments_and_of_its_error(file_saver, folder):
    @file_saver.ledger.once
    @tool
    def mail(body: str) -> str:
        """Send."""
        raise TimeoutError("no answer\n" + "from the server " * 50)

    agent = deepagents.create_deep_agent(
        calls_then_answers(("mail", {"body": "Dear\nAnn"})),
        [mail],
        interrupt_on={"mail": True},
        checkpointer=file_saver,
    )
    agent.invoke({"messages": ["go"]}, config())
    with pytest.raises(TimeoutError):
        approve(agent)
    for words in (["show", "t"], ["report", "-o", "-"]):
        text = out(folder, *words)
        assert "TimeoutError: no answer\n" in text and "\\n" not in text


def test_show_says_that_private_messages_are_hidden_and_not_that_there_are_none(folder):
    with RepoSaver(folder, private=["messages"]) as saver:
        deep_agent(saver, subagent("finder"), subagent("writer")).invoke({"messages": [("user", "ask")]}, config())
    text = out(folder, "show", "t", "--replaced", "--subagents")
    assert "Replaced messages  they cannot be shown, since the messages are [private]" in text
    assert text.count("no conversation can be shown") == 2


def test_each_subagents_steps_stand_together_under_the_step_that_started_it(deep):
    events = data(deep, "log", "t")
    inner = [i for i, event in enumerate(events) if event["ns"]]
    assert inner == list(range(inner[0], inner[-1] + 1))
    assert events[inner[-1] + 1]["nodes"] == {"tools": 2}
    assert events[inner[-1] + 1]["parent"] == events[inner[0] - 1]["checkpoint"]
    labels = [events[i]["label"] for i in inner]
    assert set(labels) == {"finder", "writer"} and labels == sorted(labels, key=labels.index)


def test_a_subagents_question_and_answer_keep_their_places(file_saver, folder):
    agent = deep_agent(file_saver, subagent("finder"), subagent("writer", ("pay", {"euros": 5})))
    agent.invoke({"messages": [("user", "ask")]}, config())
    assert "Open subgraph writer" in out(folder, "show", "t")
    assert [one["name"] for one in data(folder, "show", "t")["subagents"]] == ["finder"]
    approve(agent)
    assert re.findall(r"(\S+) +(asked|answered|\+ tool: paid)", out(folder, "log", "t")) == [
        ("writer/HumanInTheLoopMiddleware.after_model", "asked"),
        ("tools", "asked"),
        ("writer/HumanInTheLoopMiddleware.after_model", "answered"),
        ("writer/tools", "+ tool: paid"),
    ]


def test_a_plain_subgraph_does_not_take_its_callers_name_and_a_name_stays_text(file_saver, folder):
    @tool
    def check() -> str:
        """Run a graph."""
        return line_graph(Order, None, ("count", lambda state: {"note": "n"})).invoke({"amount": 1})["note"]

    inner = create_agent(calls_then_answers(("check", {})), [check], name=HOSTILE)
    line_graph(Order, file_saver, ("desk", lambda state: inner.invoke({"messages": ["go"]}) and {})).invoke(
        {}, config()
    )
    assert {event["label"] for event in data(folder, "log", "t")} == {"", HOSTILE, f"{HOSTILE}/tools"}
    for words in (["log", "t"], ["show", "t", "--subagents"], ["report", "t", "-o", "-"]):
        assert not {"\x1b", "\u202e"} & set(out(folder, *words))
    assert "<img" not in out(folder, "report", "t", "-o", "-")


def test_show_lists_finished_subagents_and_prints_them_when_asked(deep):
    listed = {one["name"]: one["short_id"] for one in data(deep, "show", "t")["subagents"]}
    assert listed.keys() == {"finder", "writer"} and listed["finder"] in out(deep, "show", "t")
    assert "human Go, finder" not in squeezed(out(deep, "show", "t"))
    for words in (["--subagents"], [listed["finder"]]):
        assert "human Go, finder" in squeezed(out(deep, "show", "t", *words))
    assert data(deep, "show", "t", "1")["subagents"] == []


def test_files_are_text_and_their_changes_diffs(deep):
    assert data(deep, "show", "t")["files"] == {
        "/plan.md": PLAN.replace("5. Call Ada", "5. <b>Pay"),
        "/letter.md": "Dear Ada",
    }
    assert "/letter.md\nDear Ada" in "\n".join(squeezed(out(deep, "show", "t")))
    [step] = [e["step"] for e in data(deep, "log", "t") for c in e.get("changes", ()) if c["kind"] == "changed"]
    assert "4. Call Ada\n-5. Call Ada\n+5. <b>Pay\n6." in "\n".join(squeezed(out(deep, "diff", "t", step - 1, step)))
    assert '<i class="del">-5. Call Ada</i><i class="add">+5. &lt;b&gt;Pay</i>' in out(deep, "report", "-o", "-")


def test_the_report_folds_empty_steps_and_lists_the_answers(deep):
    page = out(deep, "report", "-o", "-")
    empty = [event for event in data(deep, "log", "t") if event.get("changes") == []]
    assert page.count('class="empty"') == len(empty) > 20
    assert "PatchToolCalls" not in page.partition("<svg")[2].partition("</svg>")[0]
    answers = " ".join(unescape(re.sub(r"<[^>]*>", " ", page.partition("<h3>Answers")[2])).split())
    assert "answered by maria" in answers and "pay(euros=40)" in answers
    assert "\\n" not in page


@pytest.mark.parametrize("kind", ["deepagents", "langchain", "langchain in a deep agent"])
def test_show_prints_the_messages_that_summaries_replaced(file_saver, folder, kind):
    from deepagents.backends import StateBackend
    from deepagents.middleware import summarization

    model, limits = (
        ScriptedModel(script=lambda messages: "In short"),
        {"trigger": ("messages", 5), "keep": ("messages", 1)},
    )
    if kind == "deepagents":
        middleware = summarization.SummarizationMiddleware(model, backend=StateBackend(), **limits)
    else:
        middleware = SummarizationMiddleware(model, **limits)
    make = create_agent if kind == "langchain" else deepagents.create_deep_agent
    agent = make(ScriptedModel(script=lambda messages: "ok"), middleware=[middleware], checkpointer=file_saver)
    for turn in range(6):
        agent.invoke({"messages": [("user", f"q{turn}")]}, config())
    parts = data(folder, "show", "t", "--replaced")["replaced"]
    asked = [[message["text"] for message in part["messages"] if message["text"].startswith("q")] for part in parts]
    assert asked == [["q0", "q1"], ["q2", "q3"]]
    assert all("In short" in part["summary"] for part in parts)
    assert "(see --replaced)" in out(folder, "show", "t")
    assert "human q0" in squeezed(out(folder, "show", "t", "--replaced").partition("Replaced by a summary")[2])


@pytest.mark.parametrize("snapshot_frequency", [1, 2, 1000])
def test_writes_to_delta_channels_are_logged_as_what_they_changed(file_saver, folder, snapshot_frequency):
    from deepagents._messages_reducer import _messages_delta_reducer
    from deepagents.middleware.filesystem import _file_data_delta_reducer
    from langgraph.channels.delta import DeltaChannel

    class State(TypedDict):
        messages: Annotated[list, DeltaChannel(_messages_delta_reducer, snapshot_frequency=snapshot_frequency)]
        files: Annotated[dict, DeltaChannel(_file_data_delta_reducer, snapshot_frequency=snapshot_frequency)]

    one, two, file = HumanMessage("one", id="1"), AIMessage("two", id="2"), {"content": ["a", "b"]}
    steps = [
        ({"messages": [one, two], "files": {"/a": file}}, "+ /a: +2 -0 lines + human: one + ai: two"),
        ({"messages": [two], "files": {"/a": file}}, ""),
        ({"messages": [AIMessage("2", id="2")]}, '~ messages[1].content: "two" → "2"'),
        ({"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), one]}, "- ai: 2"),
        ({"messages": Overwrite([one, two])}, "+ ai: two"),
        ({"files": {"/a": None}}, "- /a: +0 -2 lines"),
    ]
    graph = line_graph(State, file_saver, *((f"n{i}", lambda s, w=w: w) for i, (w, _) in enumerate(steps)))
    graph.invoke({"messages": []}, config())
    for line, (_, expected) in zip(squeezed(out(folder, "log", "t"))[-len(steps) :], steps, strict=True):
        assert sorted(line.split()[4:]) == sorted(expected.split())


def test_a_thread_that_is_saved_only_at_its_end_has_an_opening_message(file_saver, folder):
    deep_agent(file_saver).invoke({"messages": [("user", "write")]}, config(), durability="exit")
    assert data(folder, "report")["threads"][0]["opening"] == "write"
    assert "__start__, model + /plan.md" in squeezed(out(folder, "log", "t"))[-1]


def test_a_diff_shows_carriage_returns_only_if_they_changed(file_saver, folder):
    saved = None
    for text in ("a\r\nb\r\n", "a\r\nc\r\n", "a\nc\n"):
        saved = put(file_saver, {"files": {"/a": {"content": text}}}, parent=saved)
    second = data(folder, "log", "t")[1]["checkpoint"]
    page = out(folder, "report", "-o", "-")
    assert '<i class="del">-b</i><i class="add">+c</i>' in page and '<i class="add">+a</i><i class="add">+b</i>' in page
    assert squeezed(out(folder, "diff", "t", second))[-4:] == ["-a\\r", "-c\\r", "+a", "+c"]


def test_one_edit_in_a_long_file_of_like_lines_is_a_short_diff_with_its_line_numbers(file_saver, folder):
    lines = [str(n % 101) for n in range(60_000)]
    saved = None
    for text in (lines, [*lines[:50_000], "new", *lines[50_000:]]):
        saved = put(file_saver, {"files": {"/a": {"content": "\n".join(text)}}}, parent=saved)
    diff = ['~ files["/a"] +1 -0 lines', "@@ -49999,4 +49999,5 @@", "3", "4", "+new", "5", "6"]
    assert squeezed(out(folder, "diff", "t"))[3:] == diff
