"""Runs that something else gets ahead of."""

import contextvars
import re
import time
from contextlib import suppress

import pytest
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from repo_checkpointer import ConflictError, RepoSaver, SchemaError
from tests.internals import schedule, snapshot
from tests.support import Order, cli, config, edit_snapshot, line_graph, read_snapshot


def apart(action):
    """As another worker would: outside the running graph's context."""
    return contextvars.Context().run(action)


def edited_midway(saver, folder, result, then=lambda graph: None):
    ran = []

    def mail(state):
        ran.append(state["amount"])
        if len(ran) == 1:
            assert cli(folder, "edit", "t", "--set", "amount=5").exit_code == 0
            apart(lambda: then(graph))
        return result

    graph = line_graph(
        Order, saver, mail, ("pay", lambda state: {"paid": [state["amount"]]}), interrupt_before=["mail"]
    )
    graph.invoke({"amount": 100}, config())
    return graph, ran


@pytest.mark.parametrize(("durability", "forked", "mails"), [("sync", [], 1), ("async", [], 1), ("exit", [100], 2)])
def test_a_run_that_missed_an_edit_is_kept_behind_it(file_saver, folder, durability, forked, mails):
    graph, ran = edited_midway(file_saver, folder, {"note": "sent"})
    with pytest.raises(ConflictError, match="kept as a fork") as raised:
        graph.invoke(None, config(), durability=durability)
    latest = graph.get_state(config())
    fork = graph.get_state(config(checkpoint_id=re.search(r"at checkpoint ([\w-]+)", str(raised.value))[1]))
    assert (latest.values["amount"], fork.values) == (5, {"amount": 100, "note": "sent", "paid": forked})
    assert read_snapshot(folder)["values"]["amount"] == 5
    assert [cli(folder, *words).exit_code for words in (["verify"], ["log", "t"])] == [0, 0]
    assert (graph.invoke(None, config()), len(ran)) == ({"amount": 5, "note": "sent", "paid": [5]}, mails)
    file_saver.prune(["t"])
    assert graph.get_state(config()).values["paid"] == [5]


@pytest.mark.parametrize("result", [{"amount": 99}, Command(goto=Send("pay", {"amount": 100}))])
def test_a_result_that_could_undo_an_edit_is_not_applied(file_saver, folder, result):
    graph, _ = edited_midway(file_saver, folder, result)
    with pytest.raises(ConflictError, match="edited while this run was going"):
        graph.invoke(None, config(), durability="sync")
    state = graph.get_state(config())
    assert (state.values["amount"], state.next) == (5, ("mail",))


def test_a_second_run_does_not_let_the_first_bury_an_edit(file_saver, folder):
    graph, _ = edited_midway(file_saver, folder, {}, then=lambda graph: graph.invoke(None, config()))
    with pytest.raises(ConflictError, match="edited while this run was going"):
        graph.invoke(None, config(), durability="sync")
    assert graph.get_state(config()).values["paid"] == [5]


def test_an_edit_is_refused_if_a_finished_sibling_sent_the_old_value(file_saver, folder):
    builder = StateGraph(Order).add_node("ask", lambda state: {"note": interrupt("?")}).add_node("pay", lambda sent: {})
    builder.add_node("plan", lambda state: Command(goto=Send("pay", {"total": state["amount"]})))
    graph = builder.add_edge(START, "ask").add_edge(START, "plan").compile(checkpointer=file_saver)
    graph.invoke({"amount": 100}, config())
    edit_snapshot(folder, amount=5)
    with pytest.raises(ConflictError, match="a Send from 'plan' holds a copy"):
        graph.invoke(Command(resume="yes"), config())


def test_a_thread_that_was_deleted_twice_stays_deleted(file_saver):
    def delete_twice():
        file_saver.delete_thread("t")
        line_graph(Order, file_saver, ("idle", lambda state: {})).invoke({}, config())
        file_saver.delete_thread("t")

    with pytest.raises(ConflictError, match="was deleted"):
        line_graph(Order, file_saver, ("slow", lambda state: apart(delete_twice))).invoke(
            {}, config(), durability="sync"
        )
    assert file_saver.get_tuple(config()) is None


def test_a_missing_channel_is_said_to_repeat_the_whole_step(folder):
    graph = line_graph(Order, RepoSaver(folder, state_schema={"required": ["note"]}), ("idle", lambda state: {}))
    with pytest.raises(SchemaError, match="every task of the last step will run again"):
        graph.invoke({}, config())


def test_tasks_after_an_answer_do_not_each_write_the_snapshot(file_saver, folder, monkeypatch):
    renders, render = [], snapshot.render
    monkeypatch.setattr(schedule, "SNAPSHOT_EVERY", 1e9)
    monkeypatch.setattr(snapshot, "render", lambda *args: renders.append(1) or render(*args))
    double = task(lambda n: 2 * n, name="double")

    @entrypoint(checkpointer=file_saver)
    def work(_):
        interrupt("first?")
        return interrupt(sum(double(n).result() for n in range(40)))

    work.invoke(1, config())
    renders.clear()
    work.invoke(Command(resume="yes"), config(), durability="sync")
    assert len(renders) < 20
    assert read_snapshot(folder)["interrupts"][0]["value"] == 1560


def test_the_snapshot_shows_a_sibling_that_ends_after_a_second_question(file_saver, folder):
    def slow(state):
        if not tries:
            tries.append(1)
            raise TimeoutError
        time.sleep(0.1)
        return {"note": "late"}

    tries = []
    builder = StateGraph(Order).add_node("ask", lambda state: interrupt("?")).add_node(slow)
    graph = builder.add_edge(START, "ask").add_edge(START, "slow").compile(checkpointer=file_saver)
    with suppress(TimeoutError):
        graph.invoke({}, config())
    graph.invoke(None, config())
    assert (read_snapshot(folder)["status"], read_snapshot(folder)["next"]) == ("interrupted", ["ask"])
