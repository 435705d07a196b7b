"""An agent that works in the repository which holds its store."""

import shutil
import subprocess

import pytest
from langchain_core.messages import ToolMessage

from repo_checkpointer import RepoSaver
from tests.support import calls_then_answers, config, files_in, git, put

TOKEN = "ghp_" + "a1B2" * 9


def test_git_tracks_the_file_that_keeps_search_tools_out_and_all_beside_it(file_saver, folder):
    put(file_saver, {"note": "needle"})
    git(folder.parent, "init")
    (folder.parent / ".git/info/exclude").write_text(".ignore\n")
    git(folder.parent, "add", "-A")
    assert ".ignore" in files_in(folder)
    assert set(git(folder, "ls-files").stdout.split()) == set(files_in(folder, local=False))


@pytest.mark.skipif(not shutil.which("rg"), reason="ripgrep is not installed")
def test_ripgrep_finds_nothing_in_a_store(tmp_path):
    with RepoSaver(tmp_path / "runs") as saver:
        put(saver, {"note": f"needle {TOKEN}"})
    (tmp_path / "notes.md").write_text("needle")
    found = subprocess.run(["rg", "--hidden", "-l", "needle|ghp_", "."], cwd=tmp_path, capture_output=True, text=True)
    assert [name[2:] for name in found.stdout.split()] == ["notes.md"]


@pytest.mark.parametrize("is_denied", [False, True])
def test_a_permission_keeps_a_deep_agents_file_tools_out(file_saver, folder, is_denied):
    deepagents = pytest.importorskip("deepagents")
    put(file_saver, {"note": f"needle {TOKEN}"}, "other")
    [secret] = [name for name, data in files_in(folder).items() if TOKEN.encode() in data]
    (folder.parent / "notes.md").write_text("needle")
    reads = [
        ("read_file", {"file_path": f"/.checkpoints/{secret}"}),
        ("read_file", {"file_path": ".checkpoints/threads/other/state.json"}),
        ("grep", {"pattern": "ghp_", "path": "/.checkpoints/.local", "glob": "*", "output_mode": "content"}),
        ("glob", {"pattern": "**/*.jsonl", "path": "/.checkpoints"}),
        ("ls", {"path": "/.checkpoints/threads/other"}),
    ]
    others = [
        ("grep", {"pattern": "needle", "glob": "**", "output_mode": "content"}),
        ("glob", {"pattern": ".checkpoints/.local/**"}),
        ("write_file", {"file_path": "/.checkpoints/.local/.new", "content": "x"}),
    ]
    # In these patterns, no wildcard matches a name that begins with a dot, such as .local.
    paths = ["/.checkpoints", "/.checkpoints/{**,**/.*,.*/**,.*/**/.*,.*/.*/**}"]
    deny = deepagents.FilesystemPermission(["read", "write"], paths, mode="deny")
    agent = deepagents.create_deep_agent(
        calls_then_answers(*reads, *others),
        backend=deepagents.backends.FilesystemBackend(root_dir=folder.parent, virtual_mode=True),
        permissions=[deny] if is_denied else [],
        checkpointer=file_saver,
    )
    messages = agent.invoke({"messages": ["Look around."]}, config())["messages"]
    results = [message.text for message in messages if isinstance(message, ToolMessage)]
    marks = (TOKEN, "needle", "state.events.jsonl")
    assert [any(mark in text for mark in marks) for text in results[: len(reads)]] == [not is_denied] * len(reads)
    assert "/notes.md" in results[-3]
    assert (folder / ".local/.new").exists() != is_denied
    assert not is_denied or ".checkpoints/" not in results[-3] + results[-2]
