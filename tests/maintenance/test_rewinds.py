"""git or a prune takes away what a run builds on. Either the state is whole, or the save is refused."""

import asyncio
import operator
import threading
import time
from typing import Annotated, TypedDict
from uuid import uuid4

import pytest
from langgraph.channels import DeltaChannel
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from repo_checkpointer import ConflictError, RepoSaver
from tests.support import ScriptedModel, cli, config, files_in, git, line_graph, log_path

from .support import commit, faults, findings, kinds


class Deltas(TypedDict):
    log: Annotated[list, DeltaChannel(lambda old, new: sum(new, old))]


class Wholes(TypedDict):
    log: Annotated[list, operator.add]


def answering(saver, state, during=lambda: None, *, nested=False):
    """Answers each entry. While it answers "third", something happens."""

    def answer(values):
        if values["log"][-1] == "third":
            time.sleep(0.2)  # The saves before it go on in the background.
            during()
        return {"log": ["ok"]}

    if not nested:
        return line_graph(state, saver, ("answer", answer))
    inner = line_graph(Wholes, None, ("answer", answer))
    return line_graph(state, saver, ("call", lambda values: {"log": inner.invoke({"log": values["log"]})["log"][-1:]}))


def two_turns(graph):
    for text in ("first", "second"):
        graph.invoke({"log": [text]}, config())


TWO_TURNS = ["first", "ok", "second", "ok"]


def stored(location, state=Deltas):
    with RepoSaver(location) as saver:
        return answering(saver, state).get_state(config()).values.get("log")


@pytest.mark.parametrize(
    ("durability", "is_async", "nested"),
    [("sync", False, False), ("async", False, False), ("async", True, False), ("sync", False, True)],
)
def test_a_delta_run_is_refused_after_a_stash_and_goes_on_after_the_pop(
    repo, folder, file_saver, durability, is_async, nested
):
    graph = answering(file_saver, Deltas, lambda: git(repo, "stash"), nested=nested)
    two_turns(graph)
    commit(repo)

    with pytest.raises(ConflictError, match="lost saves that this run builds on"):
        run = (graph.ainvoke if is_async else graph.invoke)({"log": ["third"]}, config(), durability=durability)
        asyncio.run(run)

    assert (stored(folder), faults(folder)) == (TWO_TURNS, [])
    git(repo, "stash", "pop")
    assert answering(file_saver, Deltas, nested=nested).invoke(None, config())["log"] == [*TWO_TURNS, "third", "ok"]


def test_a_run_that_saves_at_its_exit_is_refused_if_its_start_is_gone(repo, folder, file_saver):
    graph = answering(file_saver, Deltas, lambda: git(repo, "stash"))
    graph.invoke({"log": ["first"]}, config())
    commit(repo)
    graph.invoke({"log": ["second"]}, config())

    with pytest.raises(ConflictError, match="lost saves"):
        graph.invoke({"log": ["third"]}, config(), durability="exit")

    assert (stored(folder), faults(folder)) == (["first", "ok"], [])


def test_a_run_of_whole_values_goes_on_after_a_stash(repo, folder, file_saver):
    graph = answering(file_saver, Wholes, lambda: git(repo, "stash"))
    two_turns(graph)
    commit(repo)

    graph.invoke({"log": ["third"]}, config())

    assert (stored(folder, Wholes), faults(folder)) == ([*TWO_TURNS, "third", "ok"], [])


def test_a_stash_that_is_popped_within_the_node_changes_nothing(repo, folder, file_saver):
    graph = answering(file_saver, Deltas, lambda: (git(repo, "stash"), git(repo, "stash", "pop")))
    two_turns(graph)
    commit(repo)

    graph.invoke({"log": ["third"]}, config())

    assert stored(folder) == [*TWO_TURNS, "third", "ok"]


def test_a_question_is_not_acknowledged_on_a_checkpoint_that_is_gone(repo, file_saver):
    graph = answering(file_saver, Wholes, lambda: (git(repo, "stash"), interrupt("Go on?")))
    two_turns(graph)
    commit(repo)

    with pytest.raises(ConflictError, match="lost saves"):
        graph.invoke({"log": ["third"]}, config())


@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_checkpoint_is_refused_if_its_parent_has_lost_a_siblings_write(repo, folder, file_saver, is_resumed):
    is_committed, stashes = threading.Event(), [lambda: git(repo, "stash")]

    def quick(state):
        is_committed.wait()
        return {"log": ["quick"]}

    def slow(state):
        if not is_committed.is_set():
            commit(repo)
            is_committed.set()
        if is_resumed:
            interrupt("Go on?")
        while stashes and b'"quick"]' not in log_path(folder).read_bytes().splitlines()[-1] and not is_resumed:
            time.sleep(0.01)
        if stashes:
            stashes.pop()()
        return {"log": ["slow"]}

    builder = StateGraph(Deltas).add_node(quick).add_node(slow).add_edge(START, "quick").add_edge(START, "slow")
    graph = builder.compile(checkpointer=file_saver)

    with pytest.raises(ConflictError, match="lost saves"):
        graph.invoke({"log": ["go"]}, config(), durability="sync")
        graph.invoke(Command(resume="yes"), config())

    assert graph.invoke(None, config())["log"] == ["go", "quick", "slow"]


def test_a_deep_agent_whose_tool_stashes_keeps_its_committed_turns(repo, folder, file_saver):
    from deepagents import create_deep_agent

    def stash() -> str:
        """Put changes aside."""
        return git(repo, "stash").stdout

    model = ScriptedModel(script=lambda messages: [("stash", {})] if messages[-1].text == "tidy" else "Fine.")
    agent = create_deep_agent(model, [stash], checkpointer=file_saver)
    agent.invoke({"messages": [("user", "hello")]}, config())
    commit(repo)

    with pytest.raises(ConflictError, match="lost saves"):
        agent.invoke({"messages": [("user", "tidy")]}, config(), durability="sync")

    assert [message.text for message in agent.get_state(config()).values["messages"]] == ["hello", "Fine."]


@pytest.mark.parametrize("state", [Deltas, Wholes])
@pytest.mark.parametrize("way", ["invoke", "answer", "__input__"])
def test_a_checkpoint_that_is_gone_is_no_start_for_an_empty_state(repo, folder, file_saver, state, way):
    graph = answering(file_saver, state)
    two_turns(graph)
    commit(repo)
    graph.invoke({"log": ["more"]}, config())
    gone = graph.get_state(config()).config
    git(repo, "stash")
    before = files_in(folder, local=False)

    with pytest.raises(ConflictError, match="has no checkpoint"):
        graph.invoke({"log": ["new"]}, gone) if way == "invoke" else graph.update_state(gone, {"log": []}, way)

    assert files_in(folder, local=False) == before


def test_a_made_up_checkpoint_id_still_starts_afresh(file_saver):
    graph = answering(file_saver, Wholes)
    two_turns(graph)

    assert graph.invoke({"log": ["new"]}, config(checkpoint_id=str(uuid4())))["log"] == ["new", "ok"]


def test_a_fork_whose_parent_is_pruned_meanwhile_is_refused(location):
    with RepoSaver(location) as saver, RepoSaver(location) as other:
        graph = answering(saver, Deltas)
        two_turns(graph)
        latest = graph.get_state(config()).config

        def prune_behind_another_turn():
            answering(other, Deltas).invoke({"log": ["other"]}, latest)
            other.prune(["t"])

        with pytest.raises(ConflictError, match="lost saves"):
            answering(saver, Deltas, prune_behind_another_turn).invoke({"log": ["third"]}, config())

    assert (stored(location), faults(location)) == ([*TWO_TURNS, "other", "ok"], [])


@pytest.mark.parametrize("lost", ["checkpoint", "writes"])
def test_verify_finds_a_broken_chain_and_repair_goes_back_to_before_it(tmp_path, folder, file_saver, lost):
    with RepoSaver(tmp_path / "whole") as whole:
        graph = answering(whole, Deltas)
        two_turns(graph)
        graph.invoke({"log": ["more"]}, config())
        *earlier, before_answer, last = reversed(list(whole.list(config())))
    for saved in (*earlier, *[before_answer._replace(pending_writes=[])] * (lost == "writes"), last):
        parent = saved.parent_config or config(checkpoint_ns="")
        place = file_saver.put(parent, saved.checkpoint, saved.metadata, {})
        for task in {task for task, _, _ in saved.pending_writes}:
            file_saver.put_writes(place, [write[1:] for write in saved.pending_writes if write[0] == task], task)

    [fault] = faults(folder)
    assert (fault.kind, "'log'" in fault.message) == ("chain", True)
    assert cli(folder, "repair").exit_code == 1
    assert cli(folder, "repair", "t", "--accept-loss").exit_code == 0
    assert (stored(folder)[:4], findings(folder)) == (TWO_TURNS, [])


def test_a_pruned_delta_thread_has_no_broken_chain(folder, file_saver):
    class Two(TypedDict):
        log: Annotated[list, DeltaChannel(lambda old, new: sum(new, old), snapshot_frequency=3)]
        other: Annotated[list, DeltaChannel(lambda old, new: sum(new, old), snapshot_frequency=4)]

    graph = line_graph(Two, file_saver, ("add", lambda _: {"log": [1], "other": [2]}))
    for _ in range(9):
        graph.invoke({"log": [0]}, config())
        file_saver.prune(["t"])
        assert kinds(folder) == []


def test_a_subgraphs_breakpoint_is_not_acknowledged_under_a_checkpoint_that_is_gone(repo, file_saver):
    nodes = [("tidy", lambda _: {"log": [git(repo, "stash").returncode]}), ("wait", lambda _: {})]
    inner = line_graph(Wholes, None, *nodes, interrupt_before=["wait"])
    two_turns(answering(file_saver, Wholes))
    commit(repo)

    with pytest.raises(ConflictError, match="lost saves"):
        line_graph(Wholes, file_saver, ("inner", inner)).invoke({"log": ["go"]}, config(), durability="sync")


@pytest.mark.parametrize("is_committed", [True, False])
def test_a_guarded_tool_that_stashes_runs_once_if_the_advice_is_followed(repo, folder, file_saver, is_committed):
    stashes = []
    stash = file_saver.ledger.once(lambda: stashes.append(git(repo, "stash", "-u")), name="stash")
    graph = answering(file_saver, Deltas, stash)
    commit(repo)
    two_turns(graph)
    if is_committed:
        commit(repo)

    with pytest.raises(ConflictError, match="drop the store's newer changes"):
        graph.invoke({"log": ["third"]}, config())
    assert stored(folder) == (TWO_TURNS if is_committed else None)
    git(repo, "clean", "-fd")
    git(repo, "stash", "pop")

    assert (graph.invoke(None, config())["log"], len(stashes)) == ([*TWO_TURNS, "third", "ok"], 1)
