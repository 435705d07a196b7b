"""Merging facts in git."""

import re
import sys

import pytest
from langgraph.store.base import PutOp

from repo_checkpointer import ConflictError, RepoStore
from tests.facts.support import ANN, COFFEE, REX, TEA, commit, edit, keys, log_of, shown, snapshot_of, values
from tests.internals import fact_namespace
from tests.support import cli, files_in, git


@pytest.fixture
def store(file_store):
    file_store.batch([PutOp(ANN, "drink", TEA), PutOp(ANN, "pet", REX)])
    return file_store


def diverge(repo, ours, theirs, how="merge"):
    """Do each side's work on a branch of its own, and have git join them."""
    commit(repo)
    git(repo, "checkout", "-qB", "other")
    theirs()
    commit(repo)
    git(repo, "checkout", "-q", "main")
    ours()
    commit(repo)
    git(repo, how, "other", check=False)


@pytest.mark.parametrize("how", ["merge", "rebase", "cherry-pick"])
def test_two_branches_that_change_different_facts_are_merged_with_their_edits(store, folder, tmp_path, how):
    def ours():
        store.batch([PutOp(ANN, "ours", {}), PutOp(ANN, "same", TEA)])
        edit(folder, pet=None)

    def theirs():
        store.batch([PutOp(ANN, "theirs", {"text": "word " * 5000}), PutOp(ANN, "same", TEA)])
        edit(folder, drink=COFFEE)

    diverge(tmp_path, ours, theirs, how)
    with pytest.raises(ConflictError, match="merge --logs"):
        store.get(ANN, "drink")
    assert "merge --logs" in cli(folder, "verify").output
    assert cli(folder, "merge", "--logs").exit_code == 0
    assert values(store) == {"drink": COFFEE, "ours": {}, "same": TEA, "theirs": {"text": "word " * 5000}}
    assert cli(folder, "verify").output == "No faults.\n"


@pytest.mark.parametrize(("keep", "history"), [("ours", [TEA, None, COFFEE]), ("theirs", [TEA, COFFEE, None])])
def test_a_fact_that_both_branches_changed_needs_a_choice(store, folder, tmp_path, keep, history):
    diverge(tmp_path, lambda: store.put(ANN, "drink", COFFEE), lambda: store.delete(ANN, "drink"))
    conflicted = files_in(folder, local=False)
    refusal = cli(folder, "merge", "--logs").stderr
    assert re.search('(?s)both sides have changed "drink".* merge --keep ours --logs ', refusal)
    assert files_in(folder, local=False) == conflicted
    assert cli(folder, "merge", "--logs", "--keep", keep).exit_code == 0
    assert [version.value for version in store.history(ANN, "drink")] == history


@pytest.mark.parametrize(("keep", "value"), [("ours", COFFEE), ("theirs", None)])
def test_a_later_merge_does_not_undo_a_choice(store, folder, tmp_path, keep, value):
    diverge(tmp_path, lambda: store.put(ANN, "drink", COFFEE), lambda: store.delete(ANN, "drink"))
    cli(folder, "merge", "--logs", "--keep", keep)
    commit(tmp_path)
    for branch in ("other", "main"):
        git(tmp_path, "checkout", "-q", branch)
        store.put(ANN, branch, {})
        commit(tmp_path)
    git(tmp_path, "merge", "other", check=False)
    assert cli(folder, "merge", "--logs").exit_code == 0
    assert (values(store).get("drink"), keys(store)[-2:]) == (value, ["main", "other"])


def test_an_edit_that_both_sides_started_from_is_no_change(store, folder, tmp_path):
    edit(folder, drink=COFFEE)
    diverge(tmp_path, lambda: store.put(ANN, "drink", {"text": "water"}), lambda: store.put(ANN, "new", {}))
    assert cli(folder, "merge", "--logs").exit_code == 0
    assert values(store) == {"drink": {"text": "water"}, "pet": REX, "new": {}}


def test_git_reverts_an_edit_that_the_log_has_taken_in(store, folder, tmp_path):
    for work in (lambda: None, lambda: edit(folder, drink=COFFEE), lambda: store.put(ANN, "new", {})):
        work()
        commit(tmp_path)
    assert git(tmp_path, "revert", "--no-edit", "HEAD^", check=False).returncode == 1
    assert cli(folder, "merge", "--logs").exit_code == 0
    assert values(store) == {"drink": TEA, "pet": REX, "new": {}}


@pytest.mark.parametrize("order", [1, -1])
def test_a_merge_does_not_bring_back_a_namespace_that_was_emptied_for_good(store, folder, tmp_path, order):
    work = [lambda: (edit(folder, drink=None, pet=None), store.prune()), lambda: store.put(ANN, "new", {})]
    diverge(tmp_path, *work[::order])
    assert "merge --logs" in cli(folder, "verify").output
    assert cli(folder, "merge", "--logs").exit_code == 0
    assert (keys(store), cli(folder, "verify").output) == (["new"], "No faults.\n")


def test_forgetting_a_fact_for_good_that_the_other_side_changes_needs_a_choice(store, folder, tmp_path):
    diverge(tmp_path, lambda: (store.delete(ANN, "pet"), store.prune()), lambda: store.put(ANN, "pet", TEA))
    git(tmp_path, "add", "-A")  # Too early, so git forgets the sides of each file.
    assert 'both sides have changed "pet"' in cli(folder, "merge", "--logs").stderr
    assert cli(folder, "merge", "--logs", "--keep", "ours").exit_code == 0
    assert keys(store) == ["drink"]


def test_a_merge_after_a_prune_keeps_the_order_and_what_the_other_side_needs(store, folder, tmp_path):
    long = {"text": "word " * 5000}
    store.batch([PutOp(ANN, "drink", long), PutOp(ANN, "drink", COFFEE)])
    diverge(tmp_path, lambda: store.put(ANN, "new", long), store.prune)
    assert cli(folder, "merge", "--logs").exit_code == 0
    assert list(values(store).items()) == [("drink", COFFEE), ("pet", REX), ("new", long)]
    store.delete(ANN, "pet")
    store.prune()
    assert not [name for name, data in files_in(folder).items() if b"Rex" in data]


@pytest.mark.parametrize("pruned", ["drink", "pet"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_merge_does_not_bring_back_a_fact_that_was_forgotten_for_good(store, folder, tmp_path, pruned, order):
    work = [lambda: (store.delete(ANN, pruned), store.prune()), lambda: store.put(ANN, "new", {})]
    diverge(tmp_path, *work[::order])
    assert cli(folder, "merge", "--logs").exit_code == 0
    assert set(values(store)) == {"drink", "pet", "new"} - {pruned}


def test_taking_one_sides_snapshot_beside_both_sides_lines_deletes_nothing(store, folder, tmp_path):
    diverge(tmp_path, lambda: store.put(ANN, "ours", {}), lambda: store.put(ANN, "theirs", {}))
    lines = log_of(folder).read_bytes().splitlines(keepends=True)
    log_of(folder).write_bytes(b"".join(line for line in lines if b"{" in line))
    git(tmp_path, "checkout", "--theirs", snapshot_of(folder))
    assert keys(store) == ["drink", "pet", "ours", "theirs"]
    edit(folder, drink=COFFEE)
    with pytest.raises(ConflictError, match="an edit cannot be told"):
        keys(store)


def merged(folder, *options):
    result = cli(folder, "merge", "--logs", *options)
    assert result.exit_code == 0, result.output
    return values(RepoStore(folder))


@pytest.mark.parametrize(
    "change",
    [
        lambda store, folder: (store.put(ANN, "new", {}), edit(folder, drink={"text": "water"})),
        lambda store, folder: store.batch([PutOp(ANN, "new", {}), PutOp(ANN, "drink", {"text": "water"})]),
        lambda store, folder: (store.put(ANN, "new", {}), store.put(ANN, "drink", {"text": "water"}), store.prune()),
    ],
)
def test_a_stashed_edit_that_meets_a_change_needs_a_choice(store, folder, tmp_path, change):
    commit(tmp_path)
    edit(folder, drink=COFFEE, home={})
    git(tmp_path, "stash")
    change(store, folder)
    commit(tmp_path)
    git(tmp_path, "stash", "pop", check=False)
    assert 'both sides have changed "drink",' in cli(folder, "merge", "--logs").stderr
    assert merged(folder, "--keep", "theirs") == {"drink": COFFEE, "pet": REX, "new": {}, "home": {}}


def test_branches_that_have_merged_each_other_merge_again(store, folder, tmp_path):
    diverge(tmp_path, lambda: store.put(ANN, "drink", COFFEE), lambda: store.put(ANN, "drink", {"text": "water"}))
    for branch in ("main", "other"):
        if branch == "other":
            git(tmp_path, "checkout", "-q", branch)
            git(tmp_path, "merge", "main^", check=False)
        merged(folder, "--keep", "ours")
        store.put(ANN, branch, {})
        commit(tmp_path)
    git(tmp_path, "merge", "main", check=False)
    assert 'both sides have changed "drink",' in cli(folder, "merge", "--logs").stderr
    assert merged(folder, "--keep", "theirs") == {"drink": COFFEE, "pet": REX, "main": {}, "other": {}}


def test_a_fact_that_one_side_put_again_outlives_its_eviction_on_the_other(store, folder, tmp_path):
    diverge(tmp_path, lambda: RepoStore(folder, max_items=2).put(ANN, "new", {}), lambda: store.put(ANN, "drink", TEA))
    assert merged(folder) == {"drink": TEA, "pet": REX, "new": {}}


def test_a_change_of_only_the_ttl_is_a_change(store, folder, tmp_path):
    diverge(tmp_path, lambda: edit(folder, drink=COFFEE, home={}), lambda: store.put(ANN, "drink", TEA, ttl=5))
    assert 'both sides have changed "drink",' in cli(folder, "merge", "--logs").stderr


def test_a_merge_that_was_cut_short_ends_as_it_began(store, folder, tmp_path, monkeypatch):
    diverge(
        tmp_path,
        lambda: store.put(ANN, "drink", COFFEE),
        lambda: (store.put(ANN, "new", {}), edit(folder, drink=None)),
    )
    with monkeypatch.context() as patch:
        patch.setattr(fact_namespace.Namespace, "rebuild_snapshot", lambda self: sys.exit(9))
        assert cli(folder, "merge", "--logs", "--keep", "ours").exit_code == 9
    assert merged(folder, "--keep", "ours") == {"drink": COFFEE, "pet": REX, "new": {}}


def test_a_put_during_a_conflict_without_markers_is_kept_and_hides_nothing(store, folder, tmp_path):
    diverge(tmp_path, lambda: store.put(ANN, "new", {}), lambda: (edit(folder, drink=None, pet=None), store.prune()))
    store.put(ANN, "during", {})
    assert merged(folder) == {"new": {}, "during": {}}
    store.delete(ANN, "new")
    assert merged(folder) == {"during": {}}


def test_an_edit_outlives_the_other_sides_emptying_of_the_namespace(store, folder, tmp_path):
    diverge(tmp_path, lambda: edit(folder, home={}), lambda: (edit(folder, drink=None, pet=None), store.prune()))
    assert merged(folder) == {"home": {}}


def test_a_correction_made_while_resolving_the_snapshot_by_hand_is_kept(store, folder, tmp_path):
    diverge(tmp_path, lambda: store.put(ANN, "ours", {}), lambda: store.put(ANN, "theirs", {}))
    git(tmp_path, "checkout", "--ours", snapshot_of(folder))
    edit(folder, drink=COFFEE, pet=None)
    assert merged(folder) == {"drink": COFFEE, "ours": {}, "theirs": {}}


def test_a_slip_in_the_base_that_both_sides_mended_is_no_obstacle(store, folder, tmp_path):
    sound = snapshot_of(folder).read_text()
    snapshot_of(folder).write_text(sound.replace('"tea"', '"tea",'))

    def mend_and_put(key):
        snapshot_of(folder).write_text(sound)
        store.put(ANN, key, {})

    diverge(tmp_path, lambda: mend_and_put("ours"), lambda: mend_and_put("theirs"))
    assert list(merged(folder)) == ["drink", "pet", "ours", "theirs"]


@pytest.mark.parametrize(("keep", "value"), [("ours", {"long": "word " * 5000, "n": 2}), ("theirs", TEA)])
def test_an_edit_beside_a_large_text_that_the_other_side_pruned_is_merged(store, folder, tmp_path, keep, value):
    store.put(ANN, "drink", {"long": "word " * 5000, "n": 1})
    diverge(
        tmp_path,
        lambda: edit(folder, drink=shown(folder)["drink"] | {"n": 2}),
        lambda: (store.put(ANN, "drink", TEA), store.prune()),
    )
    assert merged(folder, "--keep", keep)["drink"] == value
    assert cli(folder, "verify").output == "No faults.\n"
