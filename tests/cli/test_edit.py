import json
import re
import shlex
import sys
import tempfile
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest
from langchain_core.messages import HumanMessage
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from pydantic import AnyUrl, SecretStr

from repo_checkpointer import ConflictError, LeaseError, RepoSaver
from tests.cli import stories
from tests.cli.stories import data, error, out, squeezed
from tests.internals import Amendment, Store, open_thread, set_value
from tests.support import (
    Order,
    cli,
    config,
    edit_snapshot,
    files_in,
    latest_values,
    line_graph,
    log_path,
    put,
    quoted,
    read_snapshot,
    records,
    snapshot_path,
)


@pytest.fixture
def drafts(tmp_path, monkeypatch):
    """Where the copies for the editor go."""
    (path := tmp_path / "drafts").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(path))
    return path


def editor(old, new, *, encoding="utf-8", status=0):
    """The environment for a real editor process that replaces some text."""
    script = (
        "import sys, pathlib; p = pathlib.Path(sys.argv[1]); "
        f"p.write_text(p.read_text().replace({old!r}, {new!r}), {encoding!r}); sys.exit({status})"
    )
    return {"VISUAL": None, "EDITOR": shlex.join([sys.executable, "-S", "-c", script])}


def resume(graph):
    return graph.invoke(Command(resume="yes"), config("order"))


def test_the_run_goes_on_with_a_value_that_was_set(saver, location):
    graph = stories.interrupted(saver)
    lines = squeezed(out(location, "edit", "order", "--set", "amount=5"))
    assert lines[0] == "~ amount 100 → 5"
    assert '"Pay 100?". The question predates the edit' in lines[1]
    assert resume(graph)["paid"] == [5]


def test_an_edit_is_logged_at_once_and_the_snapshot_follows(file_saver, folder):
    stories.interrupted(file_saver)
    before = log_path(folder, "order").read_bytes()
    out(folder, "edit", "order", "--set", "amount=5")
    assert log_path(folder, "order").read_bytes().startswith(before)
    assert records(log_path(folder, "order"))[-1]["values"] == {"set": {"amount": 5}}
    assert read_snapshot(folder, "order")["values"]["amount"] == 5
    assert data(folder, "show", "order")["pending_edit"] is None


@dataclass
class Basket:
    items: tuple
    total: Decimal


START_VALUES = {
    "n": 1,
    "text": "a",
    "rows": [{"odd.key=": 1}, 2],
    "by_id": {7: "x"},
    "day": date(2030, 1, 1),
    "basket": Basket(("lamp",), Decimal("1.50")),
    "messages": [HumanMessage("hi", id="1")],
}


@pytest.mark.parametrize(
    ("option", "channel", "value"),
    [
        ("--set=values.n=2.5", "n", 2.5),
        ("--set=n = 3", "n", 3),
        ("--set=text=two words = one", "text", "two words = one"),
        ("--set=text=007", "text", "007"),
        ('--set=text="7"', "text", "7"),
        ("--set=text=", "text", ""),
        ('--set=n={"a": [null]}', "n", {"a": [None]}),
        ('--set=rows[0]["odd.key="]=true', "rows", [{"odd.key=": True}, 2]),
        ("--set=rows[-1]=9", "rows", [{"odd.key=": 1}, 9]),
        ("--set=rows.2=3", "rows", [{"odd.key=": 1}, 2, 3]),
        ("--set=by_id[7]=y", "by_id", {7: "y"}),
        ("--set=by_id[8]=y", "by_id", {7: "x", 8: "y"}),
        ("--set=day=2031-02-03", "day", date(2031, 2, 3)),
        ("--set=basket.total=12.10", "basket", Basket(("lamp",), Decimal("12.10"))),
        ("--set=basket.items[0]=desk", "basket", Basket(("desk",), Decimal("1.50"))),
        ("--set=messages[0].content=hello", "messages", [HumanMessage("hello", id="1")]),
        ("--unset=rows[0]", "rows", [2]),
        ("--unset=by_id[7]", "by_id", {}),
    ],
)
def test_a_path_reaches_one_value_and_its_type_is_kept(file_saver, folder, option, channel, value):
    put(file_saver, START_VALUES)
    out(folder, "edit", "t", option)
    assert repr(latest_values(file_saver)) == repr(START_VALUES | {channel: value})


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--set=n", "is not PATH=VALUE"),
        ("--set==1", "does not start with a channel's name"),
        ("--set=basket.totl.x=1", "no value at basket.totl. Did you mean 'total'?"),
        ("--set=rows[5]=1", "no value at rows[5]. The list has 2 items."),
        ("--set=n.x=1", "no value at n.x."),
        ("--set=rows=[1,]", "The value for rows, line 1, column 3: trailing comma"),
        ("--set=day=tomorrow", 'values.day is not a valid "date" value'),
        ("--set=messages[0].content=5", "values.messages[0].content"),
        ('--set=n={"$type": "wat"}', 'unknown "$type"'),
        ("--set=branch:to:pay=1", "never re-routes"),
        ("--set=text=\udcff", "is not UTF-8"),
        ("--unset=nope", "no value at nope"),
    ],
)
def test_a_bad_edit_names_its_cause_and_applies_no_part(file_saver, folder, option, cause):
    put(file_saver, START_VALUES)
    before = files_in(folder)
    message = error(folder, "edit", "t", "--set", "text=fine", option)
    assert cause in message and "--discard-edit" not in message
    assert files_in(folder) == before


def test_a_new_channel_and_a_changed_type_are_pointed_out(file_saver, folder):
    put(file_saver, {"amount": 100, "rate": 1, "gone": 1})
    text = out(folder, "edit", "t", "--set=amount=12,50", "--set=amont=1", "--set=rate=1.5", "--unset=gone")
    assert [line for line in text.splitlines() if line.startswith("Note")] == [
        "Note: amount was a number, and is now text.",
        "Note: amont is a new channel. The graph ignores it unless its state has that key. Did you mean 'amount'?",
    ]
    assert latest_values(file_saver) == {"amount": "12,50", "rate": 1.5, "amont": 1}


def test_the_programs_schema_is_enforced_without_the_program(folder):
    with RepoSaver(folder, state_schema={"properties": {"amount": {"type": "number"}}}) as saver:
        stories.interrupted(saver)
    assert 'values.amount is "12,50", but the schema wants a number' in error(
        folder, "edit", "order", "--set=amount=12,50"
    )


def test_an_edit_that_would_be_lost_is_refused(file_saver, folder):
    builder = StateGraph(Order).add_node("quick", lambda s: {"amount": 3}).add_node("ask", lambda s: interrupt("?"))
    builder.add_edge(START, "quick").add_edge(START, "ask").compile(checkpointer=file_saver).invoke(
        {"amount": 1}, config()
    )
    message = error(folder, "edit", "t", "--set", "amount=2")
    assert "would be lost, because 'quick' has already written" in message
    assert message.endswith("Use graph.update_state() instead, or edit after this step.\n")


def test_a_private_channel_is_read_only(folder):
    with RepoSaver(folder, private=["note"]) as saver:
        put(saver, {"note": {"a": 1}})
    assert "read-only" in error(folder, "edit", "t", "--set", "note.a=2")


def test_a_secret_that_is_typed_in_reaches_no_tracked_file(file_saver, folder):
    token = "sk-" + "a1" * 20
    put(file_saver, {"key": "none"})
    assert token not in out(folder, "edit", "t", "--set", f"key={token}")
    assert not any(token.encode() in content for content in files_in(folder, local=False).values())
    assert latest_values(file_saver) == {"key": token}


def test_a_dry_run_and_an_edit_that_changes_nothing_write_nothing(file_saver, folder):
    stories.interrupted(file_saver)
    before = files_in(folder)
    assert "100 → 5" in out(folder, "edit", "order", "--set", "amount=5", "--dry-run")
    assert "Nothing differs" in out(folder, "edit", "order", "--set", "amount=100")
    assert files_in(folder) == before


def test_a_leased_thread_is_refused_also_when_the_lease_is_taken_meanwhile(saver, location):
    graph = stories.interrupted(saver)
    store = Store(location)
    amendment = Amendment(open_thread(store, "order"))
    set_value(document := amendment.parse(amendment.start, "copy"), "amount=5")
    with saver.lease("order"):
        assert "is leased by process" in error(location, "edit", "order", "--set", "amount=5")
        with pytest.raises(LeaseError):
            amendment.commit(document, "copy")
    store.close()
    assert resume(graph)["paid"] == [100]


def test_an_edit_in_the_file_is_taken_along(file_saver, folder):
    stories.interrupted(file_saver, note="old")
    edit_snapshot(folder, "order", note="by hand")
    # The slip is in the command, so nobody is told to discard the good edit in the file.
    assert "--discard-edit" not in error(folder, "edit", "order", "--set", 'amount={"$type": "wat"}')
    out(folder, "edit", "order", "--set", "amount=5")
    assert read_snapshot(folder, "order")["values"] == {"amount": 5, "note": "by hand"}


@pytest.mark.parametrize(
    ("meanwhile", "cause"),
    [
        (lambda folder, graph: edit_snapshot(folder, "order", note="theirs"), "was edited meanwhile"),
        (lambda folder, graph: resume(graph), "has moved on"),
        (lambda folder, graph: out(folder, "edit", "order", "--set", "note=theirs"), "has moved on"),
    ],
)
def test_nothing_that_happened_while_the_editor_was_open_is_overwritten(file_saver, folder, meanwhile, cause):
    graph = stories.interrupted(file_saver)
    amendment = Amendment(open_thread(Store(folder), "order"))
    set_value(document := amendment.parse(amendment.start, "copy"), "amount=5")
    meanwhile(folder, graph)
    before = files_in(folder)
    with pytest.raises(ConflictError, match=cause):
        amendment.commit(document, "copy")
    assert files_in(folder) == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_an_edit_in_the_editor_applies_and_leaves_no_copy(saver, location, drafts, encoding):
    graph = stories.interrupted(saver)
    out(location, "edit", "order", env=editor('"amount": 100', '"amount": 5', encoding=encoding))
    assert resume(graph)["paid"] == [5]
    assert list(drafts.iterdir()) == []


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (editor('"amount": 100', '"amount": 5,'), "trailing comma"),
        (editor('"amount": 100', '"amount": 5', status=1), "Editing failed"),
    ],
)
def test_what_was_typed_survives_a_refusal_and_can_be_applied_later(file_saver, folder, drafts, env, cause):
    graph = stories.interrupted(file_saver)
    before = files_in(folder)
    message = error(folder, "edit", "order", env=env)
    assert cause in message and files_in(folder) == before
    retry = shlex.split(re.search(r"^  repo-checkpointer (.*)$", message, re.M)[1])
    copy = Path(retry[-1])
    copy.write_text(copy.read_text().replace("5,\n", "5\n"))
    out(None, *retry)
    assert resume(graph)["paid"] == [5]


def test_only_values_can_be_edited(file_saver, folder, drafts):
    stories.interrupted(file_saver)
    message = error(folder, "edit", "order", env=editor('"interrupted"', '"done"'))
    assert 'status was changed, but only "values" can be edited' in message


def test_a_broken_snapshot_opens_as_it_is_to_be_mended(file_saver, folder, drafts):
    graph = stories.interrupted(file_saver)
    path = snapshot_path(folder, "order")
    path.write_text(path.read_text().replace('"amount": 100', '"amount": 5 // less'))
    assert "JSON has no comments" in error(folder, "edit", "order", "--set", "note=x")
    out(folder, "edit", "order", env=editor("// less", ""))
    assert json.loads(path.read_bytes())["values"]["amount"] == 5
    assert resume(graph)["paid"] == [5]


def test_a_copy_of_another_thread_is_refused(file_saver, folder):
    stories.interrupted(file_saver)
    stories.interrupted(file_saver, "other")
    assert "copy of the thread 'other'" in error(folder, "edit", "order", "--file", snapshot_path(folder, "other"))


def test_without_a_terminal_or_an_editor_the_way_out_is_named(gallery):
    assert "--set PATH=VALUE" in error(gallery, "edit", "order", env={"EDITOR": None, "VISUAL": None})


def test_a_secret_that_only_the_program_can_recognise_stays_out_of_git(folder):
    note = {
        "key": "it is acme_12345",
        "acme_678": SecretStr("hunter2"),
        "db": AnyUrl("postgresql://ann:hunter3@db.example.com/shop"),
        "file": Path("/keys/acme_999"),
        "size": 1,
    }
    with RepoSaver(folder, secret_patterns=[r"acme_\d+"]) as saver:
        put(saver, {"note": note})

    assert out(folder, "edit", "t", "--set", "note.size=2").count("~") == 1

    assert not re.search(rb"acme_|hunter", b"".join(files_in(folder, local=False).values()))
    assert latest_values(RepoSaver(folder)) == {"note": note | {"size": 2}}


@pytest.mark.parametrize("typed", ['"by hand"', '"by hand",,'])
def test_a_copy_does_not_overwrite_an_edit_in_the_file(file_saver, folder, tmp_path, typed):
    stories.interrupted(file_saver, note="old")
    path, copy = snapshot_path(folder, "order"), tmp_path / "copy.json"
    copy.write_text(path.read_text().replace('"amount": 100', '"amount": 5'))
    path.write_text(path.read_text().replace('"old"', typed))
    before = files_in(folder)

    assert "would overwrite" in error(folder, "edit", "order", "--file", copy)

    assert files_in(folder) == before


def test_a_copy_that_has_the_edit_in_the_file_applies(file_saver, folder, tmp_path):
    stories.interrupted(file_saver, note="old")
    edit_snapshot(folder, "order", note="by hand")
    copy = tmp_path / "copy.json"
    copy.write_text(snapshot_path(folder, "order").read_text().replace('"amount": 100', '"amount": 5'))
    out(folder, "edit", "order", "--file", copy)
    assert read_snapshot(folder, "order")["values"] == {"amount": 5, "note": "by hand"}


def test_a_secret_that_must_be_read_to_check_its_tag_is_left_to_the_program(folder):
    note, patterns = {"key": UUID(int=7), "size": 1}, [r"0{8}-[0-9-]{27}"]
    with RepoSaver(folder, secret_patterns=patterns) as saver:
        put(saver, {"note": note})

    assert "only the program can recognise" in error(folder, "edit", "t", "--set", "note.size=2")

    edit_snapshot(folder, note=read_snapshot(folder)["values"]["note"] | {"size": 2})
    assert latest_values(RepoSaver(folder, secret_patterns=patterns)) == {"note": note | {"size": 2}}
    assert str(note["key"]).encode() not in b"".join(files_in(folder, local=False).values())


@pytest.mark.parametrize("begun_in_the_file", [False, True])
def test_the_editor_has_a_large_text_in_place(file_saver, folder, drafts, begun_in_the_file):
    graph = stories.interrupted(file_saver, note="draft\n" * 4000)
    assert read_snapshot(folder, "order")["values"]["note"]["$type"] == "artifact"
    if begun_in_the_file:
        edit_snapshot(folder, "order", amount=5)
    out(folder, "edit", "order", env=editor('"draft', '"final'))
    values = graph.get_state(config("order")).values
    assert (values["note"], values["amount"]) == ("final\n" + "draft\n" * 3999, 5 if begun_in_the_file else 100)
    assert out(folder, "verify") == "No faults.\n"


def test_an_edited_artifact_says_how_to_get_back_and_how_to_edit(file_saver, folder):
    stories.interrupted(file_saver, note="draft\n" * 4000)
    [artifact] = folder.glob("threads/order/artifacts/*")
    artifact.write_text("final")
    for text in (error(folder, "show", "order"), cli(folder, "verify").output):
        assert (
            "Undo the change" in text
            and f"large value with: repo-checkpointer --store {quoted(folder)} edit order" in text
        )


@pytest.mark.parametrize("in_subgraph", [False, True])
def test_a_call_that_the_pending_step_has_done_is_shown_and_pointed_out(saver, location, in_subgraph):
    @saver.ledger.once
    def pay(euros):
        return "receipt"

    nodes = ("deposit", lambda s: {"note": pay(1)}), ("settle", lambda s: pay(s["amount"]) and interrupt("?"))
    settle = ("settle", line_graph(Order, None, nodes[1])) if in_subgraph else nodes[1]
    line_graph(Order, saver, nodes[0], settle).invoke({"amount": 40}, config())
    assert [call["args"] for call in data(location, "show", "t")["done_calls"]] == [{"euros": 40}]
    assert 'pay(euros=40) → "receipt"' in out(location, "show", "t")
    if not in_subgraph:
        assert "Note: pay(euros=40) is already done" in out(location, "edit", "t", "--set=amount=25")


@pytest.mark.parametrize("words", [("--unset", "note[0"), ("--unset", "note to"), ("--set", "note[x]=5")])
def test_a_broken_path_is_to_be_mended_and_not_cut_short(file_saver, folder, words):
    stories.interrupted(file_saver, note=[1, 2])
    assert "Mend the path from" in cli(folder, "edit", "order", *words).output
