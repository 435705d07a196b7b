"""A real process is killed with SIGKILL, and another resumes its thread."""

import pytest
from langgraph.types import Command

from repo_checkpointer import ConflictError, InDoubtError

from ..backends.children import wait_until
from ..support import config
from . import scenes
from .scenes import build, kill
from .support import ASK, SYNC, statuses

SCENES = [
    scenes.plain_node,
    scenes.tool_node,
    scenes.subgraph_none,
    scenes.subgraph_true,
    scenes.subgraph_false,
    scenes.subagent,
    scenes.in_task,
    scenes.decided_in_task,
]


def test_an_agent_killed_before_its_writes_are_saved_replays(saver, location, effects, mode):
    kill(scenes.agent, location, effects, mode)
    agent = build(scenes.agent, saver, effects, mode)
    assert agent.get_state(config()).next == ("tools",)
    assert mode.invoke(agent, None)["messages"][-1].text == "Done: receipt 1"
    assert effects.all == [5]


@pytest.mark.parametrize("scene", SCENES)
def test_any_graph_killed_before_its_writes_are_saved_replays(file_saver, folder, effects, mode, scene):
    kill(scene, folder, effects, mode)
    assert len(effects.all) == 1
    assert "receipt 1" in str(mode.invoke(build(scene, file_saver, effects, mode), None))
    assert (len(effects.all), statuses(file_saver)) == (1, ["done"])


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_kill_inside_the_tool_leaves_the_call_in_doubt(saver, location, effects, mode, when):
    kill(scenes.agent, location, effects, mode, when)
    agent = build(scenes.agent, saver, effects, mode)
    with pytest.raises(InDoubtError, match=r'refund\({"amount": 5}\)') as caught:
        mode.invoke(agent, None)
    assert (statuses(saver), effects.all) == (["in_doubt"], [5] * (when == "after"))
    saver.ledger.resolve(caught.value.call_id, happened=bool(effects.all), result="receipt 1" if effects.all else None)
    assert mode.invoke(agent, None)["messages"][-1].text == "Done: receipt 1"
    assert effects.all == [5]


def test_input_that_is_sent_again_after_a_kill_inside_the_tool_follows_the_verdict(file_saver, folder, effects):
    kill(scenes.agent, folder, effects, SYNC, "after")
    agent = build(scenes.agent, file_saver, effects, SYNC)
    with pytest.raises(InDoubtError) as caught:
        agent.invoke(ASK, config())
    file_saver.ledger.resolve(caught.value.call_id, happened=True, result="found it")
    assert (agent.invoke(None, config())["messages"][-1].text, effects.all) == ("Done: found it", [5])


def test_an_approval_with_edited_arguments_is_replayed(file_saver, folder, effects, mode):
    agent = build(scenes.approval_middleware, file_saver, effects, mode)
    mode.invoke(agent, ASK)
    edit = {"type": "edit", "edited_action": {"name": "refund", "args": {"amount": 3}}}
    kill(scenes.approval_middleware, folder, effects, mode, inputs=Command(resume={"decisions": [edit]}))
    assert "receipt 1" in mode.invoke(agent, None)["messages"][-1].text
    assert effects.all == [3]


def test_another_answer_after_a_kill_is_an_error_and_the_same_one_replays(file_saver, folder, effects, mode):
    graph = build(scenes.approval_in_node, file_saver, effects, mode, {"grace": 0.01})
    mode.invoke(graph, {})
    kill(scenes.approval_in_node, folder, effects, mode, inputs=Command(resume=3))
    file_saver.copy_thread("t", "other")
    with pytest.raises(ConflictError, match="diverged"):
        mode.invoke(graph, Command(resume=500), config("other"))
    assert (mode.invoke(graph, Command(resume=3))["results"], effects.all) == (["receipt 1"], [3])


def test_a_business_key_holds_through_a_kill_when_nothing_else_was_saved(saver, location, effects, mode):
    options = {"key": scenes.by_amount}
    kill(scenes.agent, location, effects, mode, options=options, durability="exit")
    agent = build(scenes.agent, saver, effects, mode, options)
    assert saver.get_tuple(config()) is None
    assert mode.invoke(agent, ASK, durability="exit")["messages"][-1].text == "Done: receipt 1"
    assert effects.all == [5]


def test_a_key_in_doubt_blocks_every_thread_and_outlives_its_own(saver, location, effects):
    options = {"key": scenes.by_amount}
    kill(scenes.plain_node, location, effects, SYNC, "after", options=options)
    wait_until(lambda: statuses(saver) == ["in_doubt"])  # A database takes a moment to notice.
    saver.delete_thread("t")
    graph = build(scenes.plain_node, saver, effects, SYNC, options)
    with pytest.raises(InDoubtError) as caught:
        graph.invoke({}, config("other"))
    saver.ledger.resolve(caught.value.call_id, happened=True, result="found it")
    assert (graph.invoke(None, config("other"))["results"], effects.all) == (["found it"], [5])
    assert list(saver._store.thread_ids()) == ["other"]
