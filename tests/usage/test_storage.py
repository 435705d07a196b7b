"""`usage.jsonl` goes wherever its thread goes."""

import subprocess
import sys

import pytest

from repo_checkpointer import BudgetError, ConflictError, CorruptionError, RepoSaver, copy_store, copy_threads
from tests.internals import open_storage
from tests.maintenance.support import faults, findings
from tests.support import ROOT, cli, git

from .support import Model, chat, figures, under

NAME = "threads/t/usage.jsonl"


def spend(saver, thread="t"):
    """Two calls, of which only one leaves a reply in the thread."""
    budget = saver.budget()
    chat(saver, None, budget, thread=thread)
    Model().invoke("Go.", under(budget) | {"metadata": {"thread_id": thread}})


def test_it_outlasts_a_prune_is_copied_with_its_thread_and_goes_with_a_deletion(saver, location):
    spend(saver)
    saver.retention.prune(keep=1)
    saver.copy_thread("t", "a/copy")
    spend(saver, "a/copy")
    assert (figures(saver), figures(saver, "a/copy"), findings(location)) == ((2, 220), (4, 440), [])
    saver.delete_thread("t")
    assert (figures(saver), figures(saver, "a/copy")) == ((0, 0), (4, 440))


def test_an_archive_brings_it_back_and_calls_made_since_stay(saver, location, tmp_path):
    spend(saver)
    saver.retention.delete(threads=["t"], archive=tmp_path / "old.zip")
    assert figures(saver) == (0, 0)
    spend(saver)
    for _ in range(2):
        assert not saver.retention.restore(tmp_path / "old.zip").failed
    assert (figures(saver), faults(location)) == ((4, 440), [])


@pytest.mark.parametrize("copy", ["store", "threads"])
def test_it_moves_to_another_store(file_saver, folder, new_location, copy):
    spend(file_saver)
    file_saver.close()
    target = new_location("sqlite")
    if copy == "store":
        copy_store(folder, target)
    with RepoSaver(target) as moved:
        for _ in range(2 if copy == "threads" else 0):
            copy_threads(file_saver, moved)
        assert figures(moved) == (2, 220)


def test_damage_stops_a_budget_is_reported_and_is_cut_only_with_consent(saver, location):
    spend(saver)
    storage = open_storage(location)
    *sound, last = storage.read_log(NAME).lines
    storage.write_log(NAME, [*sound, last.replace(b'"input":100', b'"input":1')])
    storage.close()
    model = Model()
    with pytest.raises(CorruptionError, match="line 4"):
        chat(saver, model, saver.budget())
    assert (model.asked, [fault.thread_id for fault in faults(location)]) == ([], ["t"])
    assert cli(location, "verify", "t").exit_code == cli(location, "repair").exit_code == 1
    assert cli(location, "repair", "t", "--accept-loss").exit_code == 0
    assert (faults(location), figures(saver)) == ([], (2, 110))


def test_a_torn_last_line_is_no_fault_and_is_written_over(file_saver, folder):
    spend(file_saver)
    with open(folder / NAME, "ab") as file:
        file.write(b'{"kind":"star')
    assert faults(folder) == []
    spend(file_saver)
    assert (figures(file_saver), findings(folder)) == ((4, 440), [])


def test_the_usage_of_a_model_outside_any_graph_holds_and_can_be_deleted(file_saver, folder):
    Model().invoke("Go.", under(file_saver.budget()) | {"metadata": {"thread_id": "a/b"}})
    assert (findings(folder), cli(folder, "threads").exit_code) == ([], 0)
    with pytest.raises(BudgetError):
        Model().invoke("Go.", under(file_saver.budget(calls=1)) | {"metadata": {"thread_id": "a/b"}})
    file_saver.retention.delete(threads=["a/b"])
    assert list((folder / "threads").iterdir()) == []


@pytest.mark.parametrize("has_common_line", [False, True])
def test_a_merge_counts_the_calls_of_both_branches(tmp_path, folder, has_common_line):
    def commit(spending):
        with RepoSaver(folder) as saver:
            spending(saver)
        git(tmp_path, "add", ".")
        git(tmp_path, "commit", "-m", "Run")

    git(tmp_path, "init")
    commit(spend if has_common_line else chat)
    git(tmp_path, "checkout", "-b", "other")
    commit(spend)
    git(tmp_path, "checkout", "main")
    commit(spend)
    git(tmp_path, "merge", "other", check=False)
    with RepoSaver(folder) as saver:
        with pytest.raises(ConflictError):
            saver.threads.usage("t")
        assert any("usage.jsonl" in fault.message for fault in faults(folder))
        assert cli(folder, "merge", "t", "--keep", "ours").exit_code == 0
        assert (saver.threads.usage("t").calls, faults(folder)) == (5 + has_common_line, [])


KILLED = """
import os, signal, sys
from repo_checkpointer import RepoSaver
from tests.support import Order, line_graph
from tests.usage.support import Model, under

saver = RepoSaver(sys.argv[1])
graph = line_graph(Order, saver, ("node", lambda _: Model().invoke("Go.") and os.kill(os.getpid(), signal.SIGKILL)))
graph.invoke({}, under(saver.budget(), thread="a/b"), durability="exit")
"""


def test_what_a_run_spent_before_its_first_checkpoint_is_listed_after_a_kill(location):
    assert subprocess.run([sys.executable, "-c", KILLED, str(location)], cwd=ROOT, check=False).returncode == -9
    with RepoSaver(location) as saver:
        assert [(info.thread_id, info.usage.calls) for info in saver.threads.list()] == [("a/b", 1)]
        assert (saver.threads.stats().usage.tokens, findings(location)) == (110, [])
        assert cli(location, "show", "a/b").exit_code == 0
        assert not saver.retention.prune(keep=1).failed
        chat(saver, None, saver.budget(), thread="a/b")
        assert (figures(saver, "a/b"), findings(location)) == ((2, 220), [])
