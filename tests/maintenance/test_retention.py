import json
import shutil
import threading
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import pytest
from langchain_core.messages import HumanMessage
from langgraph.types import Command

from repo_checkpointer import RepoSaver, UsageError
from tests.internals import Retention, Store
from tests.support import Order, approval_graph, cli, config, edit_snapshot, files_in, git, line_graph, log_path, put

from .support import (
    LARGE,
    TOKEN,
    calls,
    change_line,
    commit,
    decide,
    deep_agent,
    everything,
    findings,
    nested_graph,
    notes_graph,
    pay,
    paying_graph,
    said,
    say,
)


def days_ago(days):
    return (datetime.now(UTC) - timedelta(days=days)).isoformat()


def thread_ids(location):
    with closing(Store(location)) as store:
        return list(store.thread_ids())


def test_prune_keeps_the_last_checkpoints_exactly_and_the_calls(location, retention):
    pay(location, 1, 2, 3)
    before = everything(location)

    assert retention.prune(keep=4).checkpoints == {"t": 5}

    assert everything(location) == before[:4]
    assert len(calls(location)) == 3
    assert retention.prune(keep=4).checkpoints == {}
    assert findings(location) == []


def test_prune_by_age_keeps_what_is_young_and_always_the_latest(saver, retention):
    for days in (50, 40, 20, 10):
        put(saver, {"days": days}, ts=days_ago(days))
    put(saver, {"days": 99}, "old", ts=days_ago(99))

    assert retention.prune(older_than=timedelta(days=30), keep=3).checkpoints == {"t": 1}
    assert retention.prune(older_than=timedelta(days=30)).checkpoints == {"t": 1}

    assert sorted(t.checkpoint["channel_values"]["days"] for t in saver.list(None)) == [10, 20, 99]


def test_orphaned_artifacts_and_secrets_go_and_the_others_stay(folder, file_saver):
    put(file_saver, {"text": LARGE, "token": TOKEN})
    put(file_saver, {"text": LARGE[1:], "token": TOKEN + "X"})

    cli(folder, "prune", "--keep", 1)

    stored = files_in(folder).values()
    assert (LARGE.encode() in stored, f'"{TOKEN}"'.encode() in stored) == (False, False)
    assert everything(folder)[0][1]["channel_values"] == {"text": LARGE[1:], "token": TOKEN + "X"}


def test_prune_leaves_the_private_values_that_another_branch_needs(repo, folder):
    say(folder, "one", "two", private=["messages"])
    commit(repo)
    git(repo, "branch", "other")

    cli(folder, "prune", "--keep", 1)
    commit(repo)

    assert said(folder) == ["one", "two"]
    assert not any(b'"one"' in data for data in files_in(folder, local=False).values())
    git(repo, "checkout", "other")
    assert said(folder) == ["one", "two"]


@pytest.mark.parametrize("own_memory", [False, True])
def test_old_subgraph_runs_go_with_their_root_checkpoints(folder, file_saver, own_memory):
    graph, sizes = nested_graph(file_saver, own_memory=own_memory), []
    for turn in range(3):
        for given in ({"amount": turn}, Command(resume="a"), Command(resume="b")):
            state = graph.invoke(given, config())
        assert cli(folder, "prune", "--keep", 2).stderr == ""
        sizes.append(len(everything(folder)))

    assert sizes == [4, 4, 4]
    assert state["note"] == ["a", "b"] * (3 if own_memory else 1)


def test_a_forced_prune_keeps_an_open_subgraph_and_a_hand_edit(folder, file_saver):
    nested, asking = nested_graph(file_saver), approval_graph(file_saver)
    nested.invoke({"amount": 1}, config("nested"))
    nested.invoke(Command(resume="a"), config("nested"))
    asking.invoke({"amount": 100}, config())
    edit_snapshot(folder, amount=5)

    assert "in 2 threads" in cli(folder, "prune", "--keep", 1, "--force").output

    assert nested.invoke(Command(resume="b"), config("nested"))["note"] == ["a", "b"]
    assert asking.invoke(Command(resume="yes"), config())["paid"] == [5]


def test_a_pruned_deep_agent_has_all_its_messages_and_files(folder, file_saver):
    agent = deep_agent(file_saver)
    for request in ("a", "b"):
        agent.invoke({"messages": [HumanMessage(request)]}, config())
        state = decide(agent, "approve")

    result = cli(folder, "prune", "t", "--keep", 1)

    assert result.exit_code == 0
    assert f"t keeps {len(everything(folder)) - 1} older checkpoints: a DeltaChannel" in result.stderr
    assert agent.get_state(config()).values == state


@pytest.mark.parametrize("asked", [["t"], ["--status", "failed"], ["--older-than", "0s", "--force"]])
def test_a_failed_thread_is_deleted_only_when_it_is_asked_for(file_saver, folder, asked):
    with pytest.raises(ZeroDivisionError):
        line_graph(Order, file_saver, ("divide", lambda state: 1 / 0)).invoke({}, config())

    assert "spared t: It has failed" in cli(folder, "delete", "--older-than", "0s").stdout
    assert thread_ids(folder) == ["t"]
    assert cli(folder, "delete", *asked).exit_code == 0
    assert thread_ids(folder) == []


def test_delete_goes_by_age_and_status_and_keeps_business_keys(location, saver, retention):
    put(saver, {}, "old", ts=days_ago(40))
    put(saver, {}, "young", ts=days_ago(1))
    written_to = put(saver, {}, "used", ts=days_ago(40))
    saver.put_writes(written_to, [("x", 1)], "task")
    pay(location, 7, thread="paid", key=lambda amount: amount)

    assert retention.delete(older_than=timedelta(days=30), status="failed").checkpoints == {}
    assert retention.delete(older_than=timedelta(days=30), status="done").checkpoints == {"old": 1}
    assert retention.delete(threads=["paid", "typo"]).spared == {"typo": "There is no such thread."}

    assert thread_ids(location) == ["used", "young"]
    assert pay(location, 7, thread="new", key=lambda amount: amount) == []


def test_delete_leaves_no_trace_of_a_threads_content(folder):
    say(folder, f"needle {TOKEN}", LARGE)
    change_line(log_path(folder), 9, lambda line: line[:-3])
    cli(folder, "repair")
    cli(folder, "delete", "t", "--force")
    assert not any(
        b"needle" in data or TOKEN.encode() in data or len(data) > 99_999 for data in files_in(folder).values()
    )


@pytest.mark.parametrize(
    "remove", [lambda r, **more: r.prune(keep=1, **more), Retention.delete], ids=["prune", "delete"]
)
def test_threads_in_use_are_spared_and_force_never_takes_a_busy_one(location, saver, retention, remove):
    approval_graph(saver).invoke({"amount": 1}, config("asks"))
    line_graph(Order, saver, ("a", lambda _: {}), interrupt_before=["a"]).invoke({"amount": 1}, config("breakpoint"))
    with suppress(TimeoutError):
        paying_graph(saver, [], fail=TimeoutError()).invoke({"amount": 1}, config("doubt"))
    say(location, "one", thread="leased")
    names, results = ["asks", "breakpoint", "doubt", "leased", "running"], []

    @saver.ledger.once
    def tidy():
        results.extend(remove(retention, threads=names, force=force) for force in (False, True))

    with saver.lease("leased"):
        line_graph(Order, saver, ("a", lambda _: tidy())).invoke({"amount": 1}, config("running"), durability="sync")

    careful, forced = results
    assert careful.checkpoints == {}
    words = ("a person's answer", "steps left", "in doubt", "leased by process", "is running")
    assert all(word in careful.spared[name] for name, word in zip(names, words, strict=True))
    assert [name for name in names if "--force" in careful.spared[name]] == names[:3]
    assert (list(forced.checkpoints), list(forced.spared)) == (names[:3], names[3:])


@pytest.mark.parametrize("archive", [False, True])
def test_a_thread_that_begins_to_wait_after_it_was_chosen_is_spared(location, saver, tmp_path, archive):
    graph, rounds = approval_graph(saver), []
    graph.invoke({"amount": 1}, config())
    graph.invoke(Command(resume="yes"), config())

    def track(names):
        if len(rounds) == 1 + archive:
            graph.invoke({"amount": 2}, config())
        rounds.append(names)
        return names

    with closing(Store(location)) as store:
        result = Retention(store, track).delete(status="done", archive=tmp_path / "a.zip" if archive else None)

    assert result.checkpoints == {}
    assert graph.invoke(Command(resume="yes"), config())["paid"] == [1, 2]


def test_a_thread_that_went_on_after_it_was_archived_is_spared(folder, tmp_path):
    say(folder, "one")
    rounds = []

    def track(names):
        if len(rounds) == 2:
            say(folder, "two")
        rounds.append(names)
        return names

    result = Retention(Store(folder), track).delete(status="done", archive=tmp_path / "a.zip")

    assert result.spared == {"t": "It went on while the archive was written."}
    assert said(folder) == ["one", "two"]


def test_pruning_beside_a_running_chat_loses_no_turn(location, retention):
    say(location, "0")
    worker = threading.Thread(target=say, args=(location, *map(str, range(1, 20))))
    worker.start()
    while worker.is_alive():
        assert retention.prune(keep=2, force=True).failed == {}
        worker.join(0.01)
    assert said(location) == list(map(str, range(20)))


def test_a_damaged_thread_stops_no_other_and_goes_only_by_name_and_force(folder):
    for name in "ab":
        say(folder, "one", thread=name)
    change_line(log_path(folder, "a"), 2, lambda line: line[1:])

    result = cli(folder, "delete", "--status", "done", "--force")

    assert (result.exit_code, thread_ids(folder)) == (1, ["a"])
    assert "could not delete a: " in result.stderr
    named = cli(folder, "delete", "a")
    assert (named.exit_code, "name it with --force" in named.stderr) == (1, True)
    assert (cli(folder, "delete", "a", "--force").exit_code, thread_ids(folder)) == (0, [])


@pytest.mark.parametrize("words", [["prune", "--keep", "1"], ["delete", "--status", "done"]])
def test_a_dry_run_gives_the_same_answer_and_writes_nothing(folder, tmp_path, words):
    say(folder, "one", LARGE)
    with RepoSaver(folder) as saver:
        approval_graph(saver).invoke({"amount": 1}, config("asks"))
    shutil.rmtree(folder / ".local")
    before = files_in(tmp_path)

    planned = json.loads(cli(folder, *words, "--dry-run", "--json", "--archive", tmp_path / "a.zip").stdout)

    assert files_in(tmp_path) == before
    assert json.loads(cli(folder, *words, "--json").stdout) == planned | {"dry_run": False}
    assert planned["checkpoints"]["t"] >= 5


def test_a_named_thread_that_is_spared_fails_the_command(folder, file_saver):
    approval_graph(file_saver).invoke({"amount": 1}, config())
    result = cli(folder, "delete", "t")
    reason = "It waits for a person's answer. To go ahead anyway, use --force (in code, force=True)."
    assert (result.exit_code, result.output) == (1, f"spared t: {reason}\nNothing was deleted.\n")


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("delete", {}),
        ("delete", {"older_than": 30}),
        ("delete", {"older_than": timedelta(days=-1)}),
        ("delete", {"status": "finished"}),
        ("prune", {}),
        ("prune", {"keep": 0}),
        ("prune", {"keep": True}),
    ],
)
def test_nothing_is_deleted_unless_it_was_clearly_asked_for(folder, method, options):
    say(folder, "one")
    with pytest.raises(UsageError):
        getattr(Retention(Store(folder)), method)(**options)
    assert Retention(Store(folder)).delete(threads=[]).checkpoints == {}
    assert [cli(folder, method).exit_code, len(everything(folder))] == [2, 3]


def test_a_delta_channel_keeps_its_value_and_only_the_ancestors_that_it_needs(folder, file_saver):
    graph = notes_graph(file_saver)
    for turn in range(0, 16, 2):
        graph.invoke({"notes": [turn]}, config())
        graph.invoke(Command(resume=turn + 1), config())
        cli(folder, "prune", "--keep", 1)
        assert graph.get_state(config()).values["notes"] == list(range(turn + 2))
        assert len(everything(folder)) < 10
