import asyncio
import json
import sqlite3
from contextlib import closing
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.errors import InvalidUpdateError
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from repo_checkpointer import ConflictError, InDoubtError, LeaseError, RepoSaver, UsageError, copy_threads
from tests.conftest import BACK_ENDS
from tests.support import Order, approval_graph, config, edit_snapshot, files_in, line_graph, put, read_snapshot

from .conftest import fail, succeed
from .graphs import FINISHED, WORKERS, answer, contents, history, job_graph, start_job


class Unknown(InMemorySaver):
    """Stands for a saver of which only the public methods are known."""


def test_an_interrupted_thread_resumes_here_and_repeats_no_finished_task(official, file_saver, folder):
    start_job(official.saver)
    answer(official.saver, "yes")
    official.send_to(file_saver)
    assert contents(file_saver) == contents(official.saver)
    snapshot = read_snapshot(folder)
    assert (snapshot["status"], snapshot["next"]) == ("interrupted", ["review"])
    assert [(asked["node"], asked["value"]) for asked in snapshot["interrupts"]] == [("review", "Second?")]
    ran = []
    assert answer(file_saver, "no", ran) == FINISHED
    assert ran == ["finish"]
    succeed(folder, "verify")


def test_an_interrupted_thread_resumes_under_an_official_saver(official, file_saver):
    start_job(file_saver)
    answer(file_saver, "yes")
    official.take_from(file_saver)
    assert contents(official.saver) == contents(file_saver)
    assert history(job_graph(official.saver)) == history(job_graph(file_saver))
    ran = []
    assert answer(official.saver, "no", ran) == FINISHED
    assert ran == ["finish"]
    assert job_graph(official.saver).get_state(config()).values == FINISHED


def test_every_back_end_takes_a_thread_in_and_gives_it_back(saver, sqlite):
    start_job(sqlite.saver)
    sqlite.send_to(saver)
    answer(saver, "yes")
    sqlite.take_from(saver)
    assert answer(sqlite.saver, "no") == FINISHED


def test_a_thread_can_go_back_and_forth_between_the_same_two_savers(official, file_saver):
    start_job(official.saver)
    official.send_to(file_saver)
    answer(file_saver, "yes")
    official.take_from(file_saver)
    answer(official.saver, "no")
    official.send_to(file_saver)
    job_graph(file_saver).update_state(config(), {"trail": ["late"]}, as_node="finish")
    official.take_from(file_saver)
    assert contents(official.saver) == contents(file_saver)
    assert job_graph(official.saver).get_state(config()).values == FINISHED | {"trail": [*FINISHED["trail"], "late"]}


def test_a_saver_that_hides_its_paths_keeps_its_order_and_its_nodes_names(file_saver, folder):
    start_job(source := Unknown())
    copy_threads(source, file_saver)
    assert read_snapshot(folder)["next"] == ["review"]
    answer(file_saver, "yes")
    answer(file_saver, "no")
    assert job_graph(file_saver).get_state(config()).values == FINISHED


def test_writes_whose_paths_cannot_be_worked_out_keep_their_order(file_saver):
    place = put(source := Unknown(), {"x": 1})
    for path, name in enumerate("zam"):
        source.put_writes(place, [("x", name), ("y", path)], name, str(path))
    copy_threads(source, file_saver)
    assert [write[0] for write in file_saver.get_tuple(config()).pending_writes] == list("zzaamm")


def test_a_write_keeps_its_index_so_the_same_write_again_is_not_doubled(official, file_saver):
    batch = [("__resume__", ["yes"]), ("paid", [1]), ("note", "x")]
    official.saver.put_writes(place := put(official.saver, {"amount": 1}), batch, "task", "path")
    official.send_to(file_saver)
    copy_threads(file_saver, back := InMemorySaver())
    for saver in (file_saver, back):
        saver.put_writes(place, batch, "task", "path")
        assert saver.get_tuple(config()).pending_writes == [("task", *write) for write in batch]


def test_a_failed_task_is_failed_here_and_a_mended_one_is_not(sqlite, file_saver, folder):
    def pay(state):
        if broken:
            raise OSError("bank is down")
        return {"paid": [1]}

    graph, broken = line_graph(Order, sqlite.saver, pay), True
    with pytest.raises(OSError):
        graph.invoke({"amount": 1}, config())
    sqlite.send_to(file_saver)
    assert read_snapshot(folder)["error"] == {"node": "pay", "message": "OSError('bank is down')"}
    broken = False
    graph.invoke(None, config())
    sqlite.send_to(file_saver)
    assert read_snapshot(folder)["status"] == "done"
    assert contents(file_saver) == contents(sqlite.saver)


def test_the_functional_api_resumes_without_running_its_tasks_again(official, file_saver):
    ran = []

    @task
    def double(number):
        ran.append(number)
        return 2 * number

    def flow(count):
        return [*(future.result() for future in [double(i) for i in range(count)]), interrupt("Go?")]

    entrypoint(checkpointer=official.saver)(flow).invoke(4, config())
    official.send_to(file_saver)
    assert entrypoint(checkpointer=file_saver)(flow).invoke(Command(resume="go"), config()) == [0, 2, 4, 6, "go"]
    assert sorted(ran) == [0, 1, 2, 3]


def test_forks_with_the_same_versions_keep_their_own_values(official, file_saver):
    graph = approval_graph(file_saver)
    graph.invoke({"amount": [1]}, config())
    waiting = graph.get_state(config()).config
    forks = [graph.update_state(waiting, {"amount": [amount]}, as_node="approve") for amount in (2, 3)]
    graph.update_state(forks[0], None, as_node="__copy__")
    official.take_from(file_saver)
    assert history(approval_graph(official.saver)) == history(graph)
    assert [approval_graph(official.saver).invoke(None, fork)["paid"] for fork in forks] == [[[2]], [[3]]]


@pytest.mark.parametrize("exported_before", [False, True])
def test_a_hand_edit_is_exported_and_leaves_the_past_alone(official, file_saver, folder, exported_before):
    graph = line_graph(Order, file_saver, ("check", lambda state: {}), ("ask", lambda state: {"note": interrupt("?")}))
    graph.invoke({"amount": [100]}, config())
    if exported_before:
        official.take_from(file_saver)
    edit_snapshot(folder, amount=[5])
    official.take_from(file_saver)
    graph.checkpointer = official.saver
    assert [state.values.get("amount") for state in graph.get_state_history(config())] == [[5], [100], None]
    assert graph.invoke(Command(resume="ok"), config())["amount"] == [5]


def test_a_static_breakpoint_is_passed_once_after_a_copy_each_way(official, file_saver):
    def graph(saver):
        nodes = [(name, lambda state, name=name: {"paid": [name]}) for name in "abc"]
        return line_graph(Order, saver, *nodes, interrupt_before=["b", "c"])

    graph(official.saver).invoke({"amount": 1}, config())
    official.send_to(file_saver)
    assert graph(file_saver).invoke(None, config())["paid"] == ["a", "b"]
    official.take_from(file_saver)
    assert graph(official.saver).invoke(None, config())["paid"] == ["a", "b", "c"]


def test_two_nodes_that_ran_in_one_step_are_still_a_tie_after_an_export(file_saver):
    builder = StateGraph(Order)
    for name in "ab":
        builder.add_node(name, lambda state: {"paid": [1]}).add_edge(START, name)
    builder.compile(checkpointer=file_saver).invoke({"amount": 1}, config())
    copy_threads(file_saver, target := InMemorySaver())
    with pytest.raises(InvalidUpdateError, match="Ambiguous"):
        builder.compile(checkpointer=target).update_state(config(), {"amount": 2})


def test_an_unchanged_value_is_exported_once(file_saver):
    nodes = [(name, lambda state: {"paid": [1]}) for name in "abcde"]
    line_graph(Order, file_saver, *nodes).invoke({"amount": ["large"]}, config())
    copy_threads(file_saver, target := InMemorySaver())
    assert len([key for key in target.blobs if key[2] == "amount"]) == 1


def test_a_second_copy_writes_nothing(official, file_saver, folder):
    start_job(official.saver)
    official.send_to(file_saver)
    before = files_in(folder, local=False), contents(official.saver)
    official.send_to(file_saver)
    official.take_from(file_saver)
    assert (files_in(folder, local=False), contents(official.saver)) == before


def test_another_thread_with_the_same_id_is_refused_and_the_rest_are_copied(file_saver):
    source = InMemorySaver()
    for saver, name in ((source, "a"), (source, "b"), (file_saver, "a")):
        start_job(saver, name)
    before = contents(file_saver, "a")
    with pytest.raises(ConflictError, match="'a': the target has another thread with this id"):
        copy_threads(source, file_saver)
    assert contents(file_saver, "a") == before
    assert contents(file_saver, "b") == contents(source, "b")


@pytest.mark.parametrize("answers", [["yes"], ["yes", "no"]])
def test_a_thread_that_went_on_at_both_ends_is_refused_both_ways(file_saver, answers):
    start_job(source := InMemorySaver())
    copy_threads(source, file_saver)
    for text in answers:
        answer(source, text)
        answer(file_saver, text.upper())
    before = contents(source), contents(file_saver)
    for ends in ((source, file_saver), (file_saver, source)):
        with pytest.raises(ConflictError, match="gone on differently"):
            copy_threads(*ends)
    assert (contents(source), contents(file_saver)) == before


def test_a_thread_that_went_on_here_alone_is_left_as_it_is(file_saver):
    start_job(source := InMemorySaver())
    copy_threads(source, file_saver)
    for text in ("yes", "no"):
        answer(file_saver, text)
        before = contents(file_saver)
        with pytest.warns(UserWarning, match="gone on in the target"):
            assert copy_threads(source, file_saver) == {"t": 0}
        assert contents(file_saver) == before


def test_an_import_never_buries_a_hand_edit(sqlite, file_saver, folder):
    approval_graph(sqlite.saver).invoke({"amount": 100}, config())
    sqlite.send_to(file_saver)
    edit_snapshot(folder, amount=5)
    assert "left as it is" in succeed(folder, "import", sqlite.location).stderr
    approval_graph(sqlite.saver).invoke(Command(resume="ok"), config())
    assert "gone on differently" in fail(folder, "import", sqlite.location)
    assert read_snapshot(folder)["values"]["amount"] == 5


def test_what_was_pruned_here_does_not_come_back_as_the_latest(file_saver):
    graph = approval_graph(source := InMemorySaver())
    graph.invoke({"amount": 1}, config())
    copy_threads(source, file_saver)
    file_saver.prune(["t"])
    graph.invoke(Command(resume="ok"), config())
    with pytest.warns(UserWarning, match="not put back"):
        assert copy_threads(source, file_saver) == {"t": 2}
    assert approval_graph(file_saver).get_state(config()).values == {"amount": 1, "note": "ok", "paid": [1]}


def test_a_thread_whose_latest_checkpoint_has_a_lower_id_is_not_exported(file_saver, tmp_path):
    put(file_saver, {"x": "latest"}, parent=put(file_saver, {"x": "old"}, id="2"), id="1")
    with pytest.raises(ConflictError, match="would resume from another"):
        copy_threads(file_saver, target := InMemorySaver())
    assert list(target.list(None)) == []
    copy_threads(file_saver, ours := RepoSaver(tmp_path / "other"))
    assert ours.get_tuple(config()).checkpoint["channel_values"] == {"x": "latest"}


def test_a_leased_thread_is_not_written_to(file_saver):
    start_job(source := InMemorySaver())
    lock = file_saver.lease("t")._try_to_take().lock
    with pytest.raises(LeaseError):
        copy_threads(source, file_saver)
    lock.release()
    assert contents(file_saver) == {}


def test_chosen_threads_are_copied_and_an_unknown_one_is_an_error(file_saver):
    source, shown = InMemorySaver(), []
    for name in (7, "b", "ü/..", ""):
        put(source, {"x": 1}, name)
    with pytest.raises(UsageError, match="no thread 'c'"):
        copy_threads(source, file_saver, ["b", "c"])
    assert "c" not in source.storage
    assert copy_threads(source, file_saver, [7], progress=lambda names: shown.extend(names) or names) == {"7": 1}
    assert shown == ["7"]
    assert copy_threads(source, file_saver) == {"": 1, "7": 0, "b": 1, "ü/..": 1}


def test_ends_that_cannot_work_are_refused(file_saver, folder):
    with pytest.raises(UsageError, match="the same"):
        copy_threads(file_saver, RepoSaver(folder))
    with pytest.raises(UsageError, match="must be a checkpointer"):
        copy_threads(SqliteSaver.from_conn_string(":memory:"), file_saver)


async def test_an_async_saver_is_copied_from_a_worker_thread(file_saver):
    async with AsyncSqliteSaver.from_conn_string(":memory:") as source:
        await approval_graph(source).ainvoke({"amount": 3}, config())
        await asyncio.to_thread(copy_threads, source, file_saver)
    assert (await approval_graph(file_saver).ainvoke(Command(resume="ok"), config()))["paid"] == [3]


def test_a_file_from_before_task_paths_is_read_as_it_is(sqlite, file_saver, folder):
    approval_graph(sqlite.saver).invoke({"amount": 1}, config())
    start_job(sqlite.saver, "job")
    sqlite.saver.conn.execute("ALTER TABLE writes DROP COLUMN task_path")
    with SqliteSaver.from_conn_string(sqlite.location) as old:
        copy_threads(old, file_saver)
    assert read_snapshot(folder)["interrupts"][0]["node"] == "approve"
    assert [asked["value"] for asked in read_snapshot(folder, "job")["interrupts"]] == ["First?"]
    with closing(sqlite3.connect(sqlite.location)) as connection:
        assert "task_path" not in str(connection.execute("PRAGMA table_info(writes)").fetchall())
        stored = connection.execute("SELECT value FROM writes WHERE channel = 'trail' ORDER BY checkpoint_id, task_id")
        order = [sqlite.saver.serde.loads_typed(("msgpack", value))[0] for (value,) in stored]
    assert sorted(order) == sorted(["in", "plan", "audit", *WORKERS])
    assert [w[2][0] for w in file_saver.get_tuple(config("job")).pending_writes if w[1] == "trail"] == order[2:]


def guarded_graph(saver, effects, *, key=None, error=None):
    @saver.ledger.once(key=key)
    def refund(amount, token):
        effects.append(amount)
        if error:
            raise error
        return token

    def node(state):
        return {"paid": [refund(state["amount"], "sk-" + "a" * 24)], "note": interrupt("Tell?")}

    return line_graph(Order, saver, node)


@pytest.mark.parametrize("key", [None, lambda amount, **_: amount])
@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_calls_go_with_a_thread_to_another_of_our_stores(file_saver, new_location, back_end, key):
    guarded_graph(file_saver, effects := [], key=key).invoke({"amount": 9}, config())
    with RepoSaver(new_location(back_end)) as target:
        copy_threads(file_saver, target)
        graph = guarded_graph(target, effects, key=key)
        assert graph.invoke(Command(resume=True), config())["paid"] == ["sk-" + "a" * 24]
        graph.invoke({"amount": 9}, config("other"))
    assert effects == ([9] if key else [9, 9])


def test_export_says_that_calls_stay_behind(file_saver, folder, sqlite):
    guarded_graph(file_saver, []).invoke({"amount": 9}, config())
    (outcome,) = json.loads(succeed(folder, "export", sqlite.location, "--json").stdout)
    assert outcome["checkpoints"] == 2
    assert "guarded calls (1) stay here" in outcome["notes"][0]


def test_a_thread_with_a_call_in_doubt_is_not_exported(file_saver):
    with pytest.raises(TimeoutError):
        guarded_graph(file_saver, [], error=TimeoutError()).invoke({"amount": 9}, config())
    with pytest.raises(InDoubtError, match="refund is in doubt"):
        copy_threads(file_saver, target := InMemorySaver())
    assert list(target.list(None)) == []


has_transcripts = pytest.mark.skipif(
    not hasattr(InMemorySaver, "get_transcript"), reason="LangGraph has no transcripts"
)


def transcript_graph(saver):
    from langgraph.channels.transcript import TranscriptChannel

    class Chat(TypedDict):
        messages: Annotated[list, TranscriptChannel]

    return line_graph(Chat, saver, ("model", lambda state: {"messages": [AIMessage(f"{len(state['messages'])}")]}))


@has_transcripts
@pytest.mark.parametrize("inward", [True, False])
def test_transcripts_with_forks_and_rewrites_are_copied_and_go_on(file_saver, inward):
    source, target = (InMemorySaver(), file_saver)[:: 1 if inward else -1]
    graph, copied = transcript_graph(source), transcript_graph(target)
    graph.invoke({"messages": [HumanMessage("one", id="1")]}, config())
    first = graph.get_state(config()).config
    copy_threads(source, target)
    graph.invoke({"messages": ["two"]}, config())
    graph.invoke({"messages": ["fork"]}, first)
    graph.update_state(config(), None, as_node="__copy__")
    graph.update_state(config(), {"messages": [HumanMessage("ONE", id="1")]})
    copy_threads(source, target)
    assert copy_threads(source, target) == {"t": 0}
    assert history(copied) == history(graph)
    reply = copied.invoke({"messages": ["end"]}, config())
    assert [message.text for message in reply["messages"]] == ["ONE", "1", "fork", "3", "end", "5"]


@has_transcripts
def test_a_transcript_is_refused_by_a_saver_that_has_none(file_saver, folder, sqlite):
    transcript_graph(file_saver).invoke({"messages": ["one"]}, config())
    assert "'messages' is a TranscriptChannel, which SqliteSaver cannot store" in fail(
        folder, "export", sqlite.location
    )
    assert list(sqlite.saver.list(None)) == []
