"""A store in a real repository, where no thread conflicts."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from langchain_core.messages import HumanMessage
from langgraph.types import Command

from repo_checkpointer import RepoSaver
from tests.support import ROOT, approval_graph, chat_graph, cli, config, edit_snapshot, files_in, git, log_path

from .support import LARGE, calls, commit, findings, on_two_branches, pay, said, say


def test_branches_that_ran_different_threads_merge_with_no_conflict(repo, folder):
    def work(thread, amount):
        say(folder, LARGE, thread=thread)
        pay(folder, amount, thread=f"{thread}-pays", key=lambda amount: amount)

    # Each branch even makes the store by itself.
    on_two_branches(repo, lambda: work("a", 1), lambda: work("b", 2))

    git(repo, "merge", "other")

    assert (said(folder, "a"), said(folder, "b")) == ([LARGE], [LARGE])
    assert sorted(calls(folder)) == [(1, "done"), (2, "done")]
    assert findings(folder) == []


def test_a_fresh_clone_resumes_and_repeats_nothing(repo, folder, file_saver, tmp_path_factory):
    approval_graph(file_saver).invoke({"amount": 100}, config())
    pay(folder, 7, thread="pays", key=lambda amount: amount)
    commit(repo)
    git(repo, "clone", ".", str(clone := tmp_path_factory.mktemp("clone")))
    store = clone / folder.name
    assert not (store / ".local").exists()

    with RepoSaver(store) as saver:
        assert approval_graph(saver).invoke(Command(resume="yes"), config())["paid"] == [100]
    assert pay(store, 7, thread="again", key=lambda amount: amount) == []


def test_a_running_saver_follows_a_checkout(repo, folder, file_saver):
    graph = chat_graph(file_saver)

    def turn(text):
        messages = graph.invoke({"messages": [HumanMessage(text)]}, config())["messages"]
        return [message.content for message in messages[::2]]

    turn("base")
    on_two_branches(repo, lambda: turn("aaaa"), lambda: turn("bbbb"))
    git(repo, "checkout", "other")
    assert turn("more") == ["base", "bbbb", "more"]
    commit(repo)
    git(repo, "checkout", "main")
    assert turn("last") == ["base", "aaaa", "last"]
    assert findings(folder) == []


def test_worktrees_are_stores_of_their_own_and_merge(repo, folder, tmp_path_factory):
    say(folder, "base")
    commit(repo)
    git(repo, "worktree", "add", "-b", "other", str(tree := tmp_path_factory.mktemp("trees") / "other"))
    say(tree / folder.name, "theirs")
    commit(tree)
    say(folder, "ours")
    commit(repo)

    git(tree, "merge", "main", check=False)
    assert cli(tree / folder.name, "merge", "t", "--keep", "ours").exit_code == 0

    assert (said(tree / folder.name), said(folder)) == (["base", "theirs"], ["base", "ours"])


@pytest.mark.parametrize("attributes", [True, False])
def test_autocrlf_changes_no_value(repo, folder, tmp_path_factory, attributes):
    text = "dos\r\nunix\n" * 10_000 if attributes else "dos\r\nunix\n"
    git(repo, "config", "core.autocrlf", "true")
    say(folder, text)
    if not attributes:
        (folder / ".gitattributes").write_text("")
    commit(repo)
    git(repo, "clone", "-c", "core.autocrlf=true", ".", str(clone := tmp_path_factory.mktemp("clone")))
    store = clone / folder.name
    assert (b"\r\n" in log_path(store).read_bytes()) is not attributes

    say(store, "more")

    assert said(store) == [text, "more"]
    assert findings(store) == []


def test_the_projects_own_ignore_patterns_hide_nothing_of_a_store(repo, folder):
    (repo / ".gitignore").write_text("*.jsonl\n*.txt\n*.json\nbuild/\nartifacts/\nkeys/\n")
    say(folder, LARGE, thread="build")
    pay(folder, 1, key=lambda amount: amount)
    commit(repo)

    tracked = git(folder, "ls-files").stdout.split()

    assert sorted(tracked) == sorted(files_in(folder, local=False))


@pytest.fixture
def hook(repo, monkeypatch):
    [script] = re.findall(r"```sh\n(#!/bin/sh\n.*?)```", (ROOT / "docs/git.md").read_text(), re.DOTALL)
    (hook := repo / ".git/hooks/pre-commit").parent.mkdir(exist_ok=True)
    hook.write_text(script)
    hook.chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def test_the_pre_commit_hook_of_the_docs_checks_what_is_staged(repo, folder, file_saver, hook):
    approval_graph(file_saver).invoke({"amount": 1}, config())
    edit_snapshot(folder, amount=2)
    say(folder, "one", thread="chat")
    commit(repo)
    say(folder, LARGE, thread="chat")

    # This leaves out the new artifact, though the folder is sound.
    refused = git(repo, "commit", "-am", "half", check=False)

    assert refused.returncode == 1
    assert ".txt is missing" in refused.stderr


def test_the_hook_passes_sound_documents_and_refuses_invalid_ones(repo, folder, hook):
    (notes := repo / "team/notes.json").parent.mkdir()
    notes.write_text('{"a": 1}')
    commit(repo, "before there is a store")
    cli(folder, "init")
    (schema := repo / "schemas/notes.schema.json").write_text('{"required": ["a"]}')
    assert cli(folder, "memory", "add", notes, "--schema", schema).exit_code == 0
    commit(repo)

    for path, text in ((repo / "task_board.json", '[{"id": "bad"}]'), (notes, "{}")):
        sound = path.read_bytes()
        path.write_text(text)
        git(repo, "add", "-A")
        path.write_bytes(sound)
        refused = git(repo, "commit", "-m", "only a document", check=False)
        assert (refused.returncode, f"{path.name}: " in refused.stderr) == (1, True)

    say(folder, "one")
    commit(repo)


def test_the_installed_command_merges_from_a_subfolder(repo, folder):
    say(folder, "base")
    on_two_branches(repo, lambda: say(folder, "ours"), lambda: say(folder, "theirs"))
    git(repo, "merge", "other", check=False)
    (repo / "src").mkdir()

    program = Path(sys.executable).with_name("repo-checkpointer")
    done = subprocess.run([program, "merge", "t", "--keep", "theirs"], cwd=repo / "src", capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")
    assert said(folder) == ["base", "theirs"]
