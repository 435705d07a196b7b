import itertools
import json
import os
import random
import shutil
from contextlib import suppress
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import HumanMessage
from langgraph.types import Command, interrupt

from repo_checkpointer import ConflictError, InDoubtError, RepoSaver
from tests.internals import ThreadLog
from tests.support import (
    Order,
    approval_graph,
    cli,
    config,
    edit_snapshot,
    files_in,
    git,
    line_graph,
    log_path,
    records,
    snapshot_path,
)

from .support import (
    LARGE,
    calls,
    change_line,
    commit,
    decide,
    deep_agent,
    everything,
    faults,
    findings,
    kinds,
    nested_graph,
    notes_graph,
    on_two_branches,
    pay,
    paying_graph,
    said,
    say,
)


def conflict(repo, ours, theirs):
    on_two_branches(repo, ours, theirs)
    assert git(repo, "merge", "other", check=False).returncode == 1


def merge(folder, keep, thread="t"):
    result = cli(folder, "merge", thread, "--keep", keep, "--json")
    assert result.exit_code == 0, result.output
    assert faults(folder) == []
    return json.loads(result.stdout)


def elsewhere(folder, work):
    """As on another machine, which shares no .local/."""

    def run():
        work()
        shutil.rmtree(folder / ".local")

    return run


def at(graph, checkpoint_id):
    return graph.get_state(config(checkpoint_id=checkpoint_id)).values


@pytest.fixture
def chat_conflict(repo, folder):
    say(folder, "base")
    conflict(repo, lambda: say(folder, "ours"), lambda: say(folder, "theirs", "too"))


def test_the_saver_refuses_conflict_markers_and_names_the_command(folder, chat_conflict):
    with pytest.raises(ConflictError, match=r"repo-checkpointer --store \S+ merge t --keep ours"):
        say(folder, "more")
    before = files_in(folder, local=False)
    assert kinds(folder) == [("conflict", "fault")]
    assert cli(folder, "repair").exit_code == 1
    assert files_in(folder, local=False) == before


@pytest.mark.parametrize(
    ("keep", "style", "committed"),
    [
        ("ours", "merge", False),
        ("theirs", "diff3", False),
        ("theirs", "merge", True),
        ("ours", "diff3", True),
        ("theirs", "zdiff3", True),
    ],
)
def test_both_histories_stay_and_the_chosen_one_goes_on(repo, folder, keep, style, committed):
    git(repo, "config", "merge.conflictStyle", style)
    say(folder, "base")
    conflict(repo, lambda: say(folder, "ours"), lambda: say(folder, "theirs", "too"))
    if committed:
        commit(repo, "with markers")
    turns = {"ours": ["base", "ours"], "theirs": ["base", "theirs", "too"]}

    merged = merge(folder, keep)

    chosen = turns.pop(keep)
    assert said(folder, checkpoint_id=merged["other_latest"]) == turns.popitem()[1]
    say(folder, "more")
    assert said(folder) == [*chosen, "more"]
    assert len(everything(folder)) == 5 * 3
    assert findings(folder) == []


def test_merge_stages_nothing_and_a_second_run_changes_nothing(repo, folder, chat_conflict):
    index = git(repo, "ls-files", "--stage").stdout
    output = cli(folder, "merge", "t", "--keep", "ours").output
    assert "ours is the latest" in output
    assert "git add" in output
    say(folder, "more")
    before = files_in(folder, local=False)

    assert "nothing was changed" in cli(folder, "merge", "t", "--keep", "theirs").output

    assert files_in(folder, local=False) == before
    assert git(repo, "ls-files", "--stage").stdout == index


def test_the_choice_can_be_made_again_after_git_recreates_the_conflict(repo, folder, chat_conflict):
    merge(folder, "ours")
    git(folder, "checkout", "--merge", "--", "threads/t")
    merge(folder, "theirs")
    assert said(folder) == ["base", "theirs", "too"]


def test_a_merge_that_stops_after_the_log_can_be_run_again(folder, chat_conflict, monkeypatch):
    replace = ThreadLog.replace

    def dying(log, lines):
        replace(log, lines)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(ThreadLog, "replace", dying)
        assert cli(folder, "merge", "t", "--keep", "theirs").exit_code == 1
    merge(folder, "theirs")
    assert (said(folder), len(everything(folder))) == (["base", "theirs", "too"], 4 * 3)


def test_markers_that_do_not_pair_up_are_refused(repo, folder, chat_conflict):
    log_path(folder).write_bytes(log_path(folder).read_bytes().replace(b"=======\n", b""))
    before = files_in(folder, local=False)
    result = cli(folder, "merge", "t", "--keep", "ours")
    assert (result.exit_code, "do not pair up" in result.output) == (1, True)
    assert files_in(folder, local=False) == before


def test_a_damaged_side_is_refused(repo, folder):
    def theirs():
        say(folder, "theirs")
        change_line(log_path(folder), 7, lambda line: line.replace(b"theirs", b"forged"))

    say(folder, "base")
    conflict(repo, lambda: say(folder, "ours"), theirs)
    assert "(theirs), line 7: its checksum" in cli(folder, "merge", "t", "--keep", "ours").output


def test_a_thread_that_both_branches_began_merges(repo, folder):
    conflict(repo, lambda: say(folder, "ours", thread="A b"), lambda: say(folder, "theirs", thread="A b"))
    merged = merge(folder, "ours", "A b")
    assert (said(folder, "A b"), said(folder, "A b", merged["other_latest"])) == (["ours"], ["theirs"])


def test_a_rebase_uses_gits_words_and_each_commit_merges_without_doubles(repo, folder):
    say(folder, "base")
    on_two_branches(repo, lambda: say(folder, "upstream"), lambda: say(folder, "mine"))
    git(repo, "checkout", "other")
    say(folder, "mine again")
    commit(repo)

    step = git(repo, "rebase", "main", check=False)
    while step.returncode:
        assert "This is a rebase" in cli(folder, "merge", "t", "--keep", "theirs").output
        git(repo, "add", "-A")
        step = git(repo, "rebase", "--continue", check=False)

    assert said(folder) == ["base", "mine", "mine again"]
    assert len(everything(folder)) == 4 * 3


@pytest.mark.parametrize("keep", ["ours", "theirs"])
def test_a_side_that_pruned_merges_with_one_that_went_on(repo, folder, keep):
    def ours():
        with RepoSaver(folder) as saver:
            approval_graph(saver).invoke({"amount": 2}, config())
        assert cli(folder, "prune", "--keep", 1, "--force").exit_code == 0

    def theirs():
        with RepoSaver(folder) as saver:
            approval_graph(saver).invoke(Command(resume="yes"), config())

    with RepoSaver(folder) as saver:
        approval_graph(saver).invoke({"amount": LARGE}, config())
    conflict(repo, ours, theirs)
    assert not list(folder.glob("threads/t/artifacts/*"))

    merged = merge(folder, keep)

    with RepoSaver(folder) as saver:
        graph = approval_graph(saver)
        found = {keep: graph.get_state(config()).values, "other": at(graph, merged["other_latest"])}
    sides = {"ours": {"amount": 2, "paid": []}, "theirs": {"amount": LARGE, "note": "yes", "paid": [LARGE]}}
    assert found == {keep: sides.pop(keep), "other": sides.popitem()[1]}
    assert -1 in [metadata["step"] for _, _, metadata, *_ in everything(folder)]


def test_where_one_side_deleted_the_thread_its_calls_and_artifacts_come_back(repo, folder, file_saver):
    pay(folder, 1)
    say(folder, LARGE)
    conflict(repo, lambda: file_saver.delete_thread("t"), lambda: say(folder, "more"))

    merged = merge(folder, "ours")

    assert "deleted the thread" in merged["warnings"][0]
    assert (said(folder), calls(folder)) == ([LARGE, "more"], [(1, "done")])


def test_the_other_sides_answer_does_not_answer_the_kept_sides_question(repo, folder, file_saver):
    graph = approval_graph(file_saver)
    graph.invoke({"amount": 100}, config())
    conflict(repo, lambda: edit_snapshot(folder, amount=5), lambda: graph.invoke(Command(resume="theirs"), config()))

    merged = merge(folder, "ours")

    assert at(graph, merged["other_latest"]) == {"amount": 100, "note": "theirs", "paid": [100]}
    assert graph.get_state(config()).next == ("approve",)
    assert graph.invoke(Command(resume="ours"), config()) == {"amount": 5, "note": "ours", "paid": [5]}


def test_two_hand_edits_that_no_run_logged_both_stay(repo, folder, file_saver):
    graph = approval_graph(file_saver)
    graph.invoke({"amount": 100}, config())
    conflict(repo, lambda: edit_snapshot(folder, amount=5), lambda: edit_snapshot(folder, amount=6))

    merged = merge(folder, "theirs")

    assert at(graph, merged["other_latest"])["amount"] == 5
    assert graph.invoke(Command(resume="yes"), config())["paid"] == [6]


def test_a_hand_edit_that_cannot_apply_is_kept_aside_with_a_warning(repo, folder, file_saver):
    graph = approval_graph(file_saver)
    graph.invoke({"amount": 100}, config())
    broken = snapshot_path(folder).read_text().replace('"amount": 100', '"amount": 12,50')
    conflict(repo, lambda: snapshot_path(folder).write_text(broken), lambda: edit_snapshot(folder, amount=6))

    [warning] = merge(folder, "ours")["warnings"]

    with open(warning.rpartition("A copy is kept: ")[2]) as copy:
        assert "12,50" in copy.read()


def test_merging_the_same_branch_again_adds_only_what_is_new(repo, folder, file_saver):
    graph = approval_graph(file_saver)
    graph.invoke({"amount": 100}, config())
    conflict(repo, *(lambda side=side: graph.invoke(Command(resume=side), config()) for side in ("ours", "theirs")))
    merge(folder, "ours")
    commit(repo)
    git(repo, "checkout", "other")
    graph.invoke({"amount": 1}, config())
    commit(repo)
    git(repo, "checkout", "main")
    git(repo, "merge", "other", check=False)

    merged = merge(folder, "ours")

    assert merged["added"] == 2
    assert graph.get_state(config()).values["note"] == "ours"
    assert at(graph, merged["other_latest"]) == {"amount": 1, "note": "theirs", "paid": [100]}


@pytest.mark.parametrize("own_memory", [False, True])
def test_an_open_subgraph_goes_on_from_the_chosen_side(repo, folder, file_saver, own_memory):
    graph = nested_graph(file_saver, own_memory=own_memory)
    graph.invoke({"amount": 1}, config())
    conflict(
        repo,
        lambda: graph.invoke(Command(resume="ours"), config()),
        lambda: [graph.invoke(Command(resume=answer), config()) for answer in ("a", "b")],
    )

    merged = merge(folder, "ours")

    assert at(graph, merged["other_latest"])["note"] == ["a", "b"]
    assert graph.invoke(Command(resume="last"), config())["note"] == ["ours", "last"]


@pytest.mark.parametrize("own_memory", [False, True])
def test_a_subgraph_that_only_the_other_side_began_starts_afresh(repo, folder, file_saver, own_memory):
    graph = nested_graph(file_saver, own_memory=own_memory, interrupt_before=["inner"])
    graph.invoke({"amount": 1}, config())
    file_saver.close()
    conflict(
        repo,
        lambda: snapshot_path(folder).write_text(json.dumps(json.loads(snapshot_path(folder).read_text()), indent=4)),
        lambda: [graph.invoke(given, config()) for given in (None, Command(resume="theirs"))] and file_saver.close(),
    )

    merge(folder, "ours")

    for given in (None, Command(resume="a"), Command(resume="b")):
        state = graph.invoke(given, config())
    assert state["note"] == ["a", "b"]


def test_a_deep_agent_keeps_the_exact_messages_and_files_of_both_sides(repo, folder, file_saver):
    agent, states = deep_agent(file_saver), {}

    def side(decision, request):
        decide(agent, decision)
        agent.invoke({"messages": [HumanMessage(request)]}, config())
        states[decision] = decide(agent, "approve")
        file_saver.close()

    agent.invoke({"messages": [HumanMessage("base")]}, config())
    file_saver.close()
    conflict(repo, lambda: side("reject", "ours"), lambda: side("approve", "theirs"))

    merged = merge(folder, "ours")

    shutil.rmtree(folder / ".local")
    with RepoSaver(folder) as saver:
        agent = deep_agent(saver)
        assert agent.get_state(config()).values == states["reject"]
        assert at(agent, merged["other_latest"]) == states["approve"]
        agent.invoke({"messages": [HumanMessage("more")]}, config())
        assert sorted(decide(agent, "approve")["files"]) == ["/more", "/ours"]
    assert sorted(states["approve"]["files"]) == ["/base", "/theirs"]


def test_the_chosen_side_stays_the_latest_through_a_cache_and_a_prune(repo, folder):
    say(folder, *"abcdefghijklmn")
    conflict(repo, lambda: say(folder, "ours"), lambda: say(folder, *"vwxyz"))
    merge(folder, "ours")
    assert (folder / ".local/threads/t/history.cache").exists()
    assert said(folder)[-1] == "ours"

    cli(folder, "prune", "--keep", 3)

    assert said(folder) == [*"abcdefghijklmn", "ours"]
    assert [r["kind"] for r in records(log_path(folder))].count("checkpoint") == 3


def test_private_channels_merge_on_a_machine_that_lacks_them_and_an_abort_loses_none(repo, folder):
    say(folder, "base", private=["messages"])
    conflict(repo, *(lambda text=text: say(folder, text, private=["messages"]) for text in ("ours", "theirs")))
    (folder / ".local").rename(repo.with_name(f"{repo.name}-local"))
    merged = merge(folder, "theirs")
    shutil.rmtree(folder / ".local")
    repo.with_name(f"{repo.name}-local").rename(folder / ".local")
    assert said(folder, checkpoint_id=merged["other_latest"]) == ["base", "ours"]

    git(repo, "merge", "--abort")

    assert said(folder) == ["base", "ours"]


def test_both_sides_calls_stay_and_only_those_since_the_split_are_warned_of(repo, folder):
    pay(folder, 1)
    conflict(repo, elsewhere(folder, lambda: pay(folder, 2, 9)), elsewhere(folder, lambda: pay(folder, 3, 9)))

    result = cli(folder, "merge", "t", "--keep", "ours")

    assert sorted(calls(folder)) == [(amount, "done") for amount in (1, 2, 3, 9, 9)]
    warning, different = result.stderr.splitlines()
    assert 'Both sides called send with {"amount": 9}' in warning
    assert "happened twice" in warning
    assert 'send with different arguments: ours with {"amount": 2}, and theirs with {"amount": 3}.' in different


def test_one_approval_that_paid_two_amounts_is_warned_of(repo, folder):
    def run(given):
        with RepoSaver(folder) as saver:
            refund = saver.ledger.once(lambda amount: amount, name="refund")
            node = ("settle", lambda state: {"note": interrupt("Refund?"), "paid": [refund(state["amount"])]})
            line_graph(Order, saver, node).invoke(given, config())

    def ours():
        edit_snapshot(folder, amount=25)
        run(Command(resume="yes"))

    run({"amount": 40})
    conflict(repo, elsewhere(folder, ours), elsewhere(folder, lambda: run(Command(resume="yes"))))

    [warning] = merge(folder, "theirs")["warnings"]

    assert 'refund with different arguments: ours with {"amount": 25}, and theirs with {"amount": 40}.' in warning


def test_different_tools_and_calls_of_one_side_alone_are_not_warned_of(repo, folder):
    pay(folder, 1)
    conflict(repo, elsewhere(folder, lambda: pay(folder, 2)), elsewhere(folder, lambda: pay(folder, 2, name="mail")))
    assert merge(folder, "ours")["warnings"] == []


def test_warnings_stay_short_however_many_calls_both_sides_made(repo, folder):
    sides = ([*range(12), *range(start, start + 8)] for start in (100, 200))
    conflict(repo, *(elsewhere(folder, lambda amounts=amounts: pay(folder, *amounts)) for amounts in sides))

    *shared, rest, different = cli(folder, "merge", "t", "--keep", "ours").stderr.splitlines()

    assert len(shared) == 10
    assert "2 more effects" in rest and rest.endswith("calls t")
    assert '{"amount": 102} and 5 more calls, and theirs with {"amount": 200}' in different
    assert len(merge(folder, "ours")["warnings"]) == 12 + 1


def test_a_business_key_with_two_sets_of_arguments_shows_both(repo, folder):
    conflict(repo, *(elsewhere(folder, lambda n=n: pay(folder, n, key=lambda amount: "A-17")) for n in (25, 40)))
    [warning] = merge(folder, "ours")["warnings"]
    assert 'key "A-17" with {"amount": 25} (ours) and {"amount": 40} (theirs)' in warning


@pytest.mark.parametrize(("keep", "reply"), [("ours", "reply 3"), ("theirs", "reply 5")])
def test_the_log_ends_with_the_kept_side_or_marks_it(folder, chat_conflict, keep, reply):
    latest = merge(folder, keep)["latest"]

    last, merged = json.loads(cli(folder, "log", "t", "-n", 1, "--json").stdout)
    [marked] = [line for line in cli(folder, "log", "t").output.splitlines() if " latest: " in line]

    assert (last["checkpoint"], merged["kind"]) == (latest, "merge")
    assert last["short_id"] in marked and marked.endswith(reply)
    assert all(event["on_latest_branch"] for event in json.loads(cli(folder, "log", "t", "-n", 3, "--json").stdout)[:3])


@pytest.mark.parametrize("threads", ["tt", "ab"])
def test_a_business_key_that_both_sides_used_is_warned_of_once_and_still_holds(repo, folder, threads):
    key = {"key": lambda amount: amount}
    conflict(repo, *(elsewhere(folder, lambda name=name: pay(folder, 7, thread=name, **key)) for name in threads))

    result = cli(folder, "merge", *(["t", "--keep", "ours"] if threads == "tt" else ["--keys"]))

    [warning] = result.stderr.splitlines()
    assert "for the business key 7" in warning
    assert faults(folder) == []
    assert pay(folder, 7, thread="new", **key) == []


def test_a_call_that_one_machine_replayed_on_the_second_branch_is_no_repeat(repo, folder):
    paid, key = [], {"key": lambda amount: amount}
    conflict(repo, *[lambda: paid.extend(pay(folder, 7, **key))] * 2)
    assert (merge(folder, "ours")["warnings"], paid) == ([], [7])


def test_one_sides_failures_do_not_hide_the_other_sides_doubt(repo, folder):
    paid = []

    def attempt(given, error, times=1):
        with RepoSaver(folder) as saver:
            for _ in range(times):
                with suppress(type(error)):
                    paying_graph(saver, paid, fail=error, retry_on=KeyError).invoke(given, config())

    attempt({"amount": 1}, KeyError())
    ours, theirs = (lambda: attempt(None, KeyError(), 2)), (lambda: attempt(None, TimeoutError()))
    conflict(repo, elsewhere(folder, ours), elsewhere(folder, theirs))

    merge(folder, "ours")

    with pytest.raises(InDoubtError):
        attempt(None, KeyError())
    assert calls(folder) == [(1, "in_doubt")]


@pytest.mark.parametrize("words", [[], ["t"], ["--keep", "ours"], ["--keys", "--keep", "ours"]])
def test_merge_never_guesses_a_side(folder, words):
    say(folder, "one")
    assert cli(folder, "merge", *words).exit_code == 2


@pytest.mark.parametrize("keep", ["ours", "theirs"])
def test_a_transcript_that_both_sides_added_to_goes_on_from_the_chosen_one(repo, folder, file_saver, keep):
    channel = pytest.importorskip("langgraph.channels.transcript").TranscriptChannel(list)
    state = TypedDict("state", {"messages": Annotated[list, channel]})  # noqa: UP013
    graph = line_graph(state, file_saver, ("model", lambda _: {}))

    def turns(*texts):
        return [m.content for text in texts for m in graph.invoke({"messages": [text]}, config())["messages"]]

    turns("base")
    conflict(repo, lambda: turns("ours"), lambda: turns("theirs", "too"))
    sides = {"ours": ["base", "ours"], "theirs": ["base", "theirs", "too"]}

    merged = merge(folder, keep)

    assert turns("more") == [*sides.pop(keep), "more"]
    assert [message.content for message in at(graph, merged["other_latest"])["messages"]] == sides.popitem()[1]


@pytest.mark.parametrize("seed", range(int(os.environ.get("MERGE_SEEDS", "2"))))
def test_branches_that_merge_back_and_forth_keep_every_state_that_either_reached(repo, folder, seed):
    chance, numbers, branches = random.Random(seed), itertools.count(), ["main", "other"]

    def states():
        with RepoSaver(folder) as saver:
            history = notes_graph(saver).get_state_history(config())
            return [(tuple(state.values.get("notes", ())), state.next) for state in history]

    def work(steps):
        with RepoSaver(folder) as saver:
            graph = notes_graph(saver)
            for number in itertools.islice(numbers, steps):
                asks = graph.get_state(config()).next
                graph.invoke(Command(resume=f"{number}") if asks else {"notes": [number]}, config())
        if chance.random() < 0.25:
            cli(folder, "prune", "--keep", 2, "--force")
        commit(repo)
        return states()

    work(1)
    git(repo, "branch", "other")
    for _ in range(3):
        chance.shuffle(branches)
        sides = {}
        for side, branch in zip(("theirs", "ours"), branches, strict=True):
            git(repo, "checkout", branch)
            sides[side] = work(chance.randint(1, 3))
        git(repo, "merge", branches[0], check=False)

        merge(folder, keep := chance.choice(["ours", "theirs"]))

        commit(repo)
        assert states()[0] == sides[keep][0]
        assert {sides["ours"][0], sides["theirs"][0]} <= set(states())
