import operator
from functools import reduce
from typing import Annotated, TypedDict

import pytest
from langgraph.channels.delta import DeltaChannel
from langgraph.types import Command, interrupt

from repo_checkpointer import ConflictError, CorruptionError, RepoSaver
from tests.support import Order, config, edit_snapshot, line_graph, put

from .overlap import REWRITES, assert_true_values, fill, history, interrupted, is_attachment, latest, values_at


@pytest.mark.parametrize("rewrite", REWRITES)
@pytest.mark.parametrize("number", range(3), ids=["artifact", "private channel", "secret"])
def test_the_latest_checkpoint_is_whole_whichever_file_a_rewrite_takes_from_its_reader(folder, rewrite, number):
    fill(folder)
    with interrupted(folder, REWRITES[rewrite], before=is_attachment, number=number) as ran:
        found = latest(folder)
    assert ran
    assert [each.checkpoint["channel_values"] for each in found] == ([values_at(9)] if rewrite == "prune" else [])


@pytest.mark.parametrize("number", [3, 5])
def test_a_list_leaves_out_what_is_pruned_under_it(location, number):
    fill(location)
    with interrupted(location, REWRITES["prune"], before=is_attachment, number=number) as ran:
        found = history(location)
    assert ran
    assert len(found) == 1
    assert_true_values(found)


def test_an_artifact_that_is_really_gone_is_reported_while_the_thread_grows(folder):
    fill(folder)
    for path in (folder / "threads/t/artifacts").iterdir():
        path.unlink()
    add_a_line = lambda saver: saver.put_writes(config(checkpoint_id="x"), [("n", 1)], "task")  # noqa: E731
    with RepoSaver(folder) as reader:
        (folder / "threads/t/state.json").unlink()
        with interrupted(folder, add_a_line, before=is_attachment), pytest.raises(CorruptionError, match="is missing"):
            reader.get_tuple(config())


def test_a_hand_edit_is_read_though_a_prune_moves_it_into_the_log_meanwhile(folder):
    with RepoSaver(folder) as saver:
        put(saver, {"amount": 40})
    edit_snapshot(folder, amount=4)
    with interrupted(folder, lambda saver: saver.prune(["t"]), before=lambda name: name.endswith("state.json")):
        [found] = latest(folder)
    assert found.checkpoint["channel_values"] == {"amount": 4}


@pytest.mark.parametrize("number", range(2), ids=["artifact", "secret"])
def test_the_calls_of_a_thread_that_is_deleted_under_their_reader_are_left_out(location, number):
    class State(TypedDict):
        n: int

    with RepoSaver(location) as saver:
        send = saver.ledger.once(lambda text, token: 1, name="send")
        node = ("node", lambda state: {"n": send(values_at(1)["text"], values_at(1)["token"])})
        line_graph(State, saver, node).invoke({"n": 0}, config())
    number_of = {0: lambda name: "/artifacts/" in name, 1: lambda name: "/secrets/" in name}
    with RepoSaver(location) as reader, interrupted(location, REWRITES["delete"], before=number_of[number]) as ran:
        assert reader.ledger.calls() == []
    assert ran


class Notes(TypedDict):
    notes: Annotated[list, DeltaChannel(lambda old, new: reduce(operator.add, new, old), snapshot_frequency=2)]


@pytest.mark.parametrize("size", [1, 20_000])
def test_a_delta_channel_does_not_read_as_empty_if_its_checkpoint_is_pruned_between_two_calls(folder, size):
    writer = RepoSaver(folder)
    graph = line_graph(Notes, writer, ("node", lambda state: {}))
    graph.invoke({"notes": ["a" * size]}, config())

    class Overtaken(RepoSaver):
        def get_tuple(self, asked):
            found = super().get_tuple(asked)
            writer.delete_thread("t") if size > 1 else overtake()
            return found

    def overtake():
        for note in "bcd":
            graph.invoke({"notes": [note]}, config())
        writer.prune(["t"])

    reader = line_graph(Notes, Overtaken(folder), ("node", lambda state: {}))
    if size == 1:
        assert reader.get_state(config()).values == {"notes": ["a"]}
    else:
        with pytest.raises(ConflictError, match="pruned or deleted while it was being read"):
            reader.get_state(config())


def ask_twice(saver, given):
    saver.ledger.once(lambda: None, name="pay")  # Only a program with guards has its answers checked.
    nodes = [(name, lambda state, name=name: {"paid": [len(interrupt(name))]}) for name in "ab"]
    return line_graph(Order, saver, *nodes).invoke(given, config())


@pytest.fixture
def second_answer(folder):
    """Another answer to a thread's first question, whose first answer is an artifact."""
    with RepoSaver(folder) as saver:
        question = ask_twice(saver, {"amount": 1})["__interrupt__"][0].id
        ask_twice(saver, Command(resume={question: "yes " * 5000}))
    return Command(resume={question: "no"})


def test_a_run_starts_though_a_prune_takes_an_earlier_answer_from_under_it(folder, second_answer):
    with interrupted(folder, lambda saver: saver.prune(["t"]), before=is_attachment) as ran, RepoSaver(folder) as saver:
        result = ask_twice(saver, second_answer)
    assert ran
    assert (result["paid"], result["__interrupt__"][0].value) == ([20_000], "b")


def test_an_answer_is_refused_if_its_step_is_pruned_while_it_is_checked(folder, second_answer):
    def finish_and_prune(saver):
        ask_twice(saver, Command(resume="yes"))
        saver.prune(["t"])

    refusal = pytest.raises(ConflictError, match="has no checkpoint")
    with interrupted(folder, finish_and_prune, before=is_attachment), RepoSaver(folder) as saver, refusal:
        ask_twice(saver, second_answer)
    assert latest(folder)[0].checkpoint["channel_values"]["paid"] == [20_000, 3]
