"""`cancel` ends a run for good, and new input starts another."""

import asyncio
import json

import pytest
from deepagents import create_deep_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from repo_checkpointer import ConflictError, RepoSaver, UsageError, copy_threads

from ..support import ScriptedModel, approval_graph, chat_graph, cli, config, edit_snapshot, git, read_snapshot
from .support import Job, crash, job_graph, paid


def cancelling_at(doomed, location):
    """From another saver, as another process would."""

    def visit(place, state):
        if place == doomed:
            with RepoSaver(location) as other:
                assert other.threads.cancel("t", by="bob", reason="Wrong customer")

    return visit


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize(("place", "payments"), [("plan", []), ("pay", []), ("payment", ["t"])])
def test_a_running_thread_stops_at_its_next_save_or_call(saver, location, effects, place, payments, mode):
    graph = job_graph(saver, effects, cancelling_at(place, location))
    with pytest.raises(ConflictError, match=r"cancelled by 'bob' at .*: 'Wrong customer'"):
        if mode == "sync":
            graph.invoke({"name": "t"}, config(), durability="sync")
        else:
            asyncio.run(graph.ainvoke({"name": "t"}, config(), durability="sync"))
    thread = saver.threads.get("t")
    assert (thread.status, thread.next, thread.cancellation.reason) == ("cancelled", [], "Wrong customer")
    assert paid(effects) == payments
    assert [call.status for call in saver.ledger.calls("t")] == ["done"] * len(payments)


def test_a_loop_that_saves_in_the_background_stops_too(file_saver):
    def spin(state):
        if file_saver.threads.get("t") and not cancelled_at:
            file_saver.threads.cancel("t")
            cancelled_at.append(len(state["steps"]))
        return {"steps": [1]}

    cancelled_at = []
    graph = StateGraph(Job).add_node(spin).add_edge(START, "spin").add_edge("spin", "spin").compile(file_saver)
    with pytest.raises(ConflictError, match="was cancelled"):
        graph.invoke({"steps": []}, config() | {"recursion_limit": 500})
    assert len(graph.get_state(config()).values["steps"]) <= cancelled_at[0]


def test_a_run_that_saves_only_at_its_exit_makes_no_more_calls(file_saver):
    made = []
    send = file_saver.ledger.once(lambda number: made.append(number), key=lambda number: number, name="send")

    def reply(state):
        send(len(state["messages"]))
        if len(state["messages"]) > 1:
            assert not file_saver.threads.cancel("t")
            send(100)
        return "Sent"

    graph = chat_graph(file_saver, reply)
    graph.invoke({"messages": "one"}, config(), durability="exit")
    with pytest.raises(ConflictError, match="was cancelled"):
        graph.invoke({"messages": "two"}, config(), durability="exit")
    assert (made, file_saver.threads.get("t").status) == ([1, 3], "done")


def test_a_subagent_stops_with_its_thread(file_saver):
    made = []

    @file_saver.ledger.once
    @tool
    def refund() -> str:
        """Refund."""
        made.append(1)
        return "Refunded"

    def helper(messages):
        file_saver.threads.cancel("t")
        return [("refund", {})]

    subagent = {"name": "clerk", "description": "Pays", "system_prompt": "Pay", "tools": [refund]}
    subagent["model"] = ScriptedModel(script=helper)
    lead = ScriptedModel(script=lambda _: [("task", {"description": "Pay", "subagent_type": "clerk"})])
    agent = create_deep_agent(lead, subagents=[subagent], checkpointer=file_saver)
    with pytest.raises(ConflictError, match="was cancelled"):
        agent.invoke({"messages": "Pay"}, config(), durability="sync")
    assert (made, file_saver.threads.get("t").status) == ([], "cancelled")


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_nothing_resumes_it_and_new_input_starts_another_run(saver, location, durability):
    graph = approval_graph(saver)
    graph.invoke({"amount": 5}, config())
    assert asyncio.run(saver.threads.acancel("t", by="bob"))
    assert not saver.threads.cancel("t")
    at_its_checkpoint = graph.get_state(config()).config
    for given, where in (
        (None, config()),
        (Command(resume="yes"), config()),
        (Command(resume="yes"), at_its_checkpoint),
    ):
        with pytest.raises(ConflictError, match="cannot be resumed"):
            graph.invoke(given, where)
    graph.update_state(config(), {"amount": 6}, as_node="approve")
    saver.retention.prune(keep=2)
    with pytest.raises(ConflictError, match="cannot be resumed"):
        graph.invoke(None, config())
    assert saver.threads.stats().oldest_waiting is None

    graph.invoke({"amount": 7}, config(), durability=durability)
    assert graph.invoke(Command(resume="yes"), config(), durability=durability)["paid"] == [7]
    assert cli(location, "verify").exit_code == 0


def test_a_prune_does_not_undo_a_cancel(file_saver):
    graph = approval_graph(file_saver)
    graph.invoke({"amount": 5}, config())
    file_saver.threads.cancel("t", by="bob")
    graph.update_state(config(), {"amount": 6}, as_node="approve")
    assert file_saver.retention.prune(keep=1).checkpoints["t"]
    assert file_saver.threads.get("t").cancellation.by == "bob"


def test_a_copy_of_a_cancelled_run_is_cancelled(file_saver, tmp_path):
    approval_graph(file_saver).invoke({"amount": 5}, config())
    file_saver.threads.cancel("t")
    with pytest.warns(UserWarning, match="was cancelled"):
        copy_threads(file_saver, InMemorySaver())
    with RepoSaver(tmp_path / "copy") as other:
        for _ in range(2):
            copy_threads(file_saver, other)
        assert cli(tmp_path / "copy", "log", "t").stdout.count("(cancel)") == 1
        approval_graph(file_saver).update_state(config(), None, as_node="__copy__")
        for saver in (file_saver, other):
            with pytest.raises(ConflictError, match="cannot be resumed"):
                approval_graph(saver).invoke(Command(resume="yes"), config())


def test_a_cancelled_dead_run_is_not_recovered(file_saver, folder, effects):
    crash(folder, effects, "t", "pay")
    file_saver.threads.cancel("t")
    graph = job_graph(file_saver, effects)
    assert file_saver.threads.recover(graph) == []
    assert (file_saver.threads.recover(graph, threads=["t"])[0].outcome, paid(effects)) == ("skipped", [])


def test_a_long_thread_is_known_to_be_cancelled_from_its_cache(folder):
    with RepoSaver(folder) as saver:
        for amount in range(30):
            approval_graph(saver).invoke({"amount": amount}, config())
        saver.threads.cancel("t")
    assert (folder / ".local/threads/t/history.cache").exists()
    with RepoSaver(folder) as saver, pytest.raises(ConflictError, match="cannot be resumed"):
        approval_graph(saver).invoke(Command(resume="yes"), config())


def test_the_command_puts_it_on_record_beside_a_hand_edit_and_without_secrets(file_saver, folder):
    approval_graph(file_saver).invoke({"amount": 5}, config())
    edit_snapshot(folder, amount=6)
    token = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6"
    result = cli(folder, "cancel", "t", "--by", "bob", "--reason", f"It leaked {token}\x1b[2J", "--json")
    assert json.loads(result.stdout) == {"thread_id": "t", "cancelled": True}
    snapshot = read_snapshot(folder)
    assert (snapshot["status"], snapshot["values"]["amount"], "interrupts" in snapshot) == ("cancelled", 6, False)
    for words in (["show", "t"], ["log", "t"], ["report", "-o", "-"]):
        shown = cli(folder, *words).stdout
        assert "by bob" in shown and "It leaked [secret]" in shown and "\x1b" not in shown
    assert "t" in cli(folder, "threads", "--status", "cancelled").stdout.split()


def test_a_cancel_survives_a_merge_with_a_branch_that_answered(folder, tmp_path):
    def commit(work):
        with RepoSaver(folder) as saver:
            work(saver)
        git(tmp_path, "add", "-A")
        git(tmp_path, "commit", "-m", "Run")

    git(tmp_path, "init")
    commit(lambda saver: approval_graph(saver).invoke({"amount": 5}, config()))
    git(tmp_path, "checkout", "-b", "other")
    commit(lambda saver: approval_graph(saver).invoke(Command(resume="yes"), config()))
    git(tmp_path, "checkout", "main")
    commit(lambda saver: saver.threads.cancel("t"))
    assert git(tmp_path, "merge", "other", check=False).returncode
    assert cli(folder, "merge", "t", "--keep", "ours").exit_code == 0
    assert read_snapshot(folder)["status"] == "cancelled"


def test_a_thread_that_does_not_exist_is_not_made(file_saver, folder):
    with pytest.raises(UsageError, match="has no checkpoint"):
        file_saver.threads.cancel("typo")
    assert not folder.exists()
