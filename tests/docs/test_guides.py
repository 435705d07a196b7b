"""The README, the tutorial and the guides run as they are written."""

import json
import socket

import pytest

from repo_checkpointer import RepoSaver
from tests.support import cli

from .runner import follow, imported


def scripted(name):
    return {'"anthropic:claude-sonnet-5"': imported("tests.docs.models", name)}


def calls_in(folder):
    return [(call.tool, call.status) for call in RepoSaver(folder / ".checkpoints").ledger.calls()]


def test_the_readme(tmp_path):
    follow("README.md", tmp_path, scripted("refunds"))
    assert calls_in(tmp_path) == [("refund", "done")]
    assert "Paid 40 EUR for order 17." in (tmp_path / ".checkpoints/threads/order-17/state.json").read_text()


def test_the_tutorial(tmp_path):
    follow("docs/tutorial.md", tmp_path)
    assert calls_in(tmp_path) == [("refund", "done"), ("send_email", "done")] * 2


def test_approvals_and_mcp_tools(tmp_path):
    follow("docs/guides/approvals-and-mcp.md", tmp_path, scripted("refunds"))
    [call] = RepoSaver(tmp_path / ".checkpoints").ledger.calls()
    assert (call.status, call.attempts, call.approved_by) == ("done", 1, "maria")


def test_a_deep_agent(tmp_path):
    (project := tmp_path / "project").mkdir()
    follow("docs/guides/deep-agent.md", project, scripted("release"))
    assert calls_in(project) == [("write_file", "done")]
    assert calls_in(tmp_path / "colleague") == [("write_file", "done"), ("announce", "done")]
    assert (tmp_path / "colleague/NOTES.md").read_text() == "Release 1.2\n"
    shown = cli(project / ".checkpoints", "show", "release", "--full").output
    assert "permission denied" in shown and "No matches" in shown


def test_the_agents_sdk(tmp_path):
    turns = '[("refund", {"order": "17", "euros": 40})], "Your 40 EUR are on their way."'
    follow("docs/guides/agents-sdk.md", tmp_path, {'"gpt-5"': imported("tests.openai_agents.kit", f"model({turns})")})
    assert calls_in(tmp_path) == [("refund", "done")]


def test_a_web_server(tmp_path, folder):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ours = {
            # The test's copy of the socket stays open, so a server that fails to start would leave curl waiting.
            "curl ": "curl --max-time 120 ",
            "uvicorn server:app": f"uvicorn server:app --fd {listener.fileno()}",
            "localhost:8000": f"127.0.0.1:{listener.getsockname()[1]}",
        }
        follow("docs/guides/web-server.md", tmp_path, scripted("refunds") | ours, pass_fds=[listener.fileno()])
    assert calls_in(tmp_path) == [("refund", "done")]
    [thread] = json.loads(cli(folder, "threads", "--json").output)
    assert (thread["status"], thread["usage"]["calls"]) == ("done", 2)


@pytest.mark.parametrize(
    "block",
    [
        "console\n$ false",
        "console\n$ true  # fails",
        "console\n$ echo paid twice\npaid once",
        "console\n$ echo paid; echo paid\npaid",
        "python\nraise SystemExit(1)",
        "sh\ntrue",
    ],
)
def test_a_page_that_is_wrong_fails(block, tmp_path):
    (page := tmp_path / "page.md").write_text(f"```{block}\n```\n")
    with pytest.raises(AssertionError):
        follow(page, tmp_path)
