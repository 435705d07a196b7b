"""All git branches share .local/, so no rewrite of a log may take what another one needs."""

import pytest

from repo_checkpointer import RepoSaver
from tests.migrations.support import migrate, steps
from tests.support import cli, config, files_in, git, latest_values, put

from .support import TOKEN, commit, said, say

OLD_TOKEN = TOKEN + "X"


def remove_token(state):
    return state | {"token": "gone"} if state.get("run") == 1 else state


REWRITES = {
    "prune": lambda saver, folder: saver.prune(["t"]),
    "delete_for_runs": lambda saver, folder: saver.delete_for_runs(["first"]),
    "retention": lambda saver, folder: saver.retention.prune(keep=1),
    "migrate": lambda saver, folder: migrate(folder, steps(remove_token)),
}


@pytest.fixture
def first(file_saver):
    """A checkpoint with a secret that the next one no longer has."""
    saved = put(file_saver, {"token": OLD_TOKEN, "run": 1}, metadata={"source": "loop", "step": 0, "run_id": "first"})
    put(file_saver, {"token": TOKEN, "run": 2}, parent=saved)
    return saved


def has_old_token(folder):
    return any(OLD_TOKEN.encode() in data for data in files_in(folder).values())


@pytest.mark.parametrize("rewrite", REWRITES)
def test_a_rewrite_removes_a_secret_that_nothing_needs(repo, folder, file_saver, first, rewrite):
    assert has_old_token(folder)
    REWRITES[rewrite](file_saver, folder)
    assert not has_old_token(folder)


@pytest.mark.parametrize("rewrite", REWRITES)
def test_a_rewrite_leaves_a_secret_that_another_branch_needs(repo, folder, file_saver, first, rewrite):
    commit(repo)
    git(repo, "branch", "other")

    REWRITES[rewrite](file_saver, folder)
    commit(repo)

    git(repo, "checkout", "other")
    assert RepoSaver(folder).get_tuple(first).checkpoint["channel_values"]["token"] == OLD_TOKEN


@pytest.mark.parametrize("is_merged", [True, False])
def test_a_remote_branch_counts_unless_it_is_this_branchs_past(repo, folder, file_saver, first, is_merged):
    commit(repo)
    commit(repo, "pushed")
    git(repo, "update-ref", "refs/remotes/origin/work", "HEAD")
    git(repo, "reset", "HEAD" if is_merged else "HEAD~")

    file_saver.prune(["t"])

    assert has_old_token(folder) != is_merged


def test_no_secret_goes_while_git_cannot_be_asked(repo, folder, file_saver, first, monkeypatch):
    monkeypatch.setenv("PATH", str(repo / "no-programs"))

    assert cli(folder, "prune", "--keep", 1).exit_code == 0

    assert len(list(file_saver.list(config()))) == 1
    assert has_old_token(folder) and latest_values(file_saver)["token"] == TOKEN


def test_a_migration_can_be_undone_with_git_though_a_channel_is_private(repo, folder):
    say(folder, "one", "two", private=["messages"])
    commit(repo)

    assert migrate(folder, steps(lambda state: state))

    git(repo, "checkout", "--", ".")
    assert said(folder) == ["one", "two"]
