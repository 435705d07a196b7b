"""A store in a real repository, where no thread conflicts."""

import codecs
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from langchain_core.messages import HumanMessage
from langgraph.types import Command

from repo_checkpointer import ConflictError, RepoSaver
from tests.support import (
    ROOT,
    approval_graph,
    chat_graph,
    cli,
    config,
    edit_snapshot,
    files_in,
    git,
    log_path,
    snapshot_path,
)

from .support import LARGE, calls, commit, findings, kinds, on_two_branches, pay, said, say

FORMAT_1 = ROOT / "tests/formats/format_1"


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
    [script] = re.findall(r"```sh\n(#!/bin/sh\n.*?)```", (ROOT / "docs/reference/git.md").read_text(), re.DOTALL)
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


def clone_of(repo, folder, tmp_path_factory, *options):
    git(repo, "clone", *options, ".", str(clone := tmp_path_factory.mktemp("clone")))
    return clone / folder.name


def as_released(folder):
    """Give a store the git rules of format 1."""
    for name in (".gitignore", ".gitattributes"):
        shutil.copy(FORMAT_1 / name, folder / name)


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize(
    "attributes", ["ident", "filter=upper", "working-tree-encoding=UTF-16LE", "text eol=crlf", "export-ignore ident"]
)
def test_the_projects_own_attributes_change_no_value(repo, folder, tmp_path_factory, attributes, is_old):
    (repo / ".gitattributes").write_text(f"{folder.name}/threads/** {attributes}\n")
    git(repo, "config", "filter.upper.clean", "tr a-z A-Z")
    text = "/* $Id$ */\r\n" * 10_000
    say(folder, "$Id$")
    if is_old:
        as_released(folder)
    say(folder, text)
    commit(repo)

    store = clone_of(repo, folder, tmp_path_factory)

    assert files_in(store) == files_in(folder, local=False)


@pytest.mark.parametrize("is_old", [False, True])
def test_a_list_of_allowed_files_leaves_out_nothing_of_a_store(repo, folder, is_old):
    (repo / ".gitignore").write_text("*\n!*/\n!*.py\n")
    say(folder, "first")
    if is_old:
        as_released(folder)
    say(folder, LARGE)
    commit(repo)

    assert sorted(git(folder, "ls-files").stdout.split()) == sorted(files_in(folder, local=False))


def test_repair_adds_the_rules_that_a_store_lacks_and_a_persons_own_still_win(repo, folder):
    say(folder, "first")
    as_released(folder)
    path = folder / ".gitattributes"
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n") + b"*.jsonl filter=crypt")
    assert kinds(folder) == [("scaffold", "note")]

    assert cli(folder, "repair").exit_code == 0

    found = git(folder, "check-attr", "filter", "ident", "--", "threads/t/state.events.jsonl").stdout
    assert [line.rpartition(": ")[2] for line in found.splitlines()] == ["crypt", "unset"]
    assert findings(folder) == []


@pytest.mark.parametrize("way", ["merge other", "rebase other", "cherry-pick other"])
def test_git_carries_no_edit_into_another_thread(repo, folder, file_saver, way):
    graph = approval_graph(file_saver)
    graph.invoke({"amount": 40}, config("order-17"))

    def replace_the_thread():
        file_saver.delete_thread("order-17")
        graph.invoke({"amount": 40}, config("order-18"))

    on_two_branches(repo, replace_the_thread, lambda: edit_snapshot(folder, "order-17", amount=25))
    assert git(repo, *way.split(), check=False).returncode == 1

    merged = cli(folder, "merge", "order-18", "--keep", "ours")

    assert (merged.exit_code, "A hand edit was not applied" in merged.output) == (0, True)
    assert graph.invoke(Command(resume="yes"), config("order-18"))["paid"] == [40]


@pytest.mark.parametrize("edited_side", ["ours", "theirs"])
def test_git_carries_no_edit_to_a_later_checkpoint(repo, folder, file_saver, edited_side):
    graph = approval_graph(file_saver)
    graph.invoke({"amount": 40, "note": "first", "paid": [1, 2]}, config())
    sides = [lambda: edit_snapshot(folder, amount=25), lambda: graph.invoke({"amount": 40}, config())]
    on_two_branches(repo, *(sides if edited_side == "ours" else sides[::-1]))
    assert git(repo, "merge", "other", check=False).returncode == 1

    if edited_side == "ours":
        with pytest.raises(ConflictError, match="merge t --keep ours"):
            graph.get_state(config())
    else:
        assert graph.get_state(config()).values["amount"] == 40

    assert cli(folder, "merge", "t", "--keep", edited_side).exit_code == 0
    assert (graph.get_state(config()).values["amount"], findings(folder)) == (25, [])


def test_an_edit_of_a_thread_does_not_apply_to_its_copy(folder, file_saver):
    graph = approval_graph(file_saver)
    graph.invoke({"amount": 40}, config())
    file_saver.copy_thread("t", "copy")
    edit_snapshot(folder, amount=25)
    shutil.copy(snapshot_path(folder), snapshot_path(folder, "copy"))

    with pytest.raises(ConflictError, match="made on the thread 't'"):
        graph.invoke(Command(resume="yes"), config("copy"))


@pytest.mark.parametrize(("name", "is_kept"), [("git-crypt", True), ("pointer", False)])
def test_a_store_that_was_committed_through_a_filter_stays_readable_and_as_secret(
    repo, folder, tmp_path_factory, name, is_kept
):
    filters = [f"filter.{name}.clean=base64", f"filter.{name}.smudge=base64 -d"]
    for setting in filters:
        git(repo, "config", *setting.split("="))
    say(folder, "patient data", thread="old")
    as_released(folder)
    (folder / "documents").mkdir()
    (folder / "documents/notes.json").write_text('"patient data"')
    rules = (f"{folder.name}/{part}/** filter={name}\n" for part in ("threads", "documents"))
    (repo / ".gitattributes").write_text("".join(rules))
    for path in folder.rglob("*"):
        os.utime(path, (1e9, 1e9))  # git looks twice at a file that is as new as its index.
    commit(repo)

    say(folder, "patient data", thread="new")
    commit(repo)

    store = clone_of(repo, folder, tmp_path_factory, *(f"--config={setting}" for setting in filters))
    assert said(store, "old") == said(store, "new") == ["patient data"]
    assert (store / "documents/notes.json").read_text() == '"patient data"'
    assert git(repo, "grep", "-q", "patient data", "HEAD", check=False).returncode == is_kept


@pytest.mark.parametrize(("name", "is_kept"), [("git-crypt", True), ("pointer", False)])
@pytest.mark.parametrize("pattern", ["**/threads/patient-*/**", "**/documents/patient-*/**", "pending_calls.jsonl"])
def test_a_filter_on_only_some_files_leaves_them_readable_and_as_secret(
    repo, folder, tmp_path_factory, pattern, name, is_kept
):
    filters = [f"filter.{name}.clean=base64", f"filter.{name}.smudge=base64 -d"]
    for setting in filters:
        git(repo, "config", *setting.split("="))
    say(folder, "hello", thread="old")
    as_released(folder)
    file = "documents/patient-1/notes.json" if "documents" in pattern else "threads/patient-1/pending_calls.jsonl"
    (folder / file).parent.mkdir(parents=True)
    (folder / file).write_text('"patient data"')
    os.utime(folder / file, (1e9, 1e9))
    (repo / ".gitattributes").write_text(f"{pattern} filter={name}\n")
    commit(repo)

    say(folder, "hello", thread="new")
    commit(repo)
    store = clone_of(repo, folder, tmp_path_factory, *(f"--config={setting}" for setting in filters))
    assert (store / file).read_text() == '"patient data"'

    (folder / file).write_text('"more patient data"')
    commit(repo)
    assert git(repo, "grep", "-q", "patient data", "HEAD", check=False).returncode == is_kept


def test_each_file_keeps_its_own_encrypting_filter(repo, folder):
    say(folder, "hello", thread="eu")
    say(folder, "hello", thread="us")
    as_released(folder)
    notes = folder / "threads/eu/my [own] notes.md"
    notes.write_text("patient data")
    rules = f"{folder.name}/** filter=git-crypt\n**/threads/us/** filter=git-crypt-us\n"
    (repo / ".gitattributes").write_text(rules)

    say(folder, "hello", thread="new")

    def filter_of(path):
        return git(repo, "check-attr", "filter", "--", str(path)).stdout.split()[-1]

    assert filter_of(notes) == filter_of(log_path(folder, "eu")) == "git-crypt"
    assert filter_of(log_path(folder, "us")) == "git-crypt-us"
    assert filter_of(folder / ".gitignore") == "unset"


def test_their_edit_is_not_dropped_without_a_word(repo, folder, file_saver):
    graph = approval_graph(file_saver)
    graph.invoke({"amount": 40}, config())
    on_two_branches(repo, lambda: graph.invoke({"amount": 41}, config()), lambda: edit_snapshot(folder, amount=25))
    git(repo, "merge", "other", check=False)
    assert kinds(folder) == [("conflict", "note")]
    graph.invoke({"amount": 41}, config(), interrupt_before=["approve"])

    [warning] = json.loads(cli(folder, "merge", "t", "--keep", "theirs", "--json").stdout)["warnings"]

    assert '"amount": 25' in Path(warning.rpartition("A copy is kept: ")[2]).read_text()
