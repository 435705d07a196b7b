"""The example under the real `langgraph dev`, which fails any run that blocks its event loop."""

import importlib.util
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace
from typing import TypedDict
from uuid import uuid4

import httpx
import pytest

from repo_checkpointer import RepoSaver
from tests.support import ROOT, config, files_in, line_graph, read_snapshot

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("langgraph_api"), reason='needs: pip install "langgraph-cli[inmem]"'
)

# With these, and with no key in its environment, the server contacts nothing.
OFFLINE = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "true", "LANGSMITH_TRACING": "false"}
PASSWORD = "correct horse battery"


@contextmanager
def server(project):
    """Ends with SIGKILL, so the server saves nothing on its way out."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    words = ["dev", "--host", "127.0.0.1", "--port", str(port), "--no-browser", "--no-reload"]
    env = {"PATH": os.environ["PATH"], "HOME": str(project), "PYTHONUNBUFFERED": "1", **OFFLINE}
    log = project / f"server-{port}.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "langgraph_cli", *words],
            cwd=project,
            env=env,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        # It says so once the port is its own, so no request goes to a process that took the port first.
        while b"Application started up" not in log.read_bytes():
            assert process.poll() is None, log.read_text()
            time.sleep(0.1)
        assert b"already in use" not in log.read_bytes()
        transport = httpx.HTTPTransport(retries=6)
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False, transport=transport) as c:
            yield c
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def post(client, path, **body):
    response = client.post(path, json=body)
    assert response.is_success, response.text
    return response.json()


def run(client, thread_id, **body):
    post(client, "/threads", thread_id=thread_id, if_exists="do_nothing", metadata={"graph_id": "refunds"})
    return post(client, f"/threads/{thread_id}/runs/wait", assistant_id="refunds", **body)


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """Starting the server is slow, so it is done twice for all the tests."""
    project = tmp_path_factory.mktemp("server") / "project"
    litter = shutil.ignore_patterns(".*", "payments.txt", "__pycache__")
    shutil.copytree(ROOT / "examples" / "server", project, ignore=litter)
    told = SimpleNamespace(store=project / ".checkpoints", thread=str(uuid4()), outside=str(uuid4()))
    with server(project) as client:
        settings = {"configurable": {"db_password": PASSWORD}}
        told.asked = run(client, told.thread, input={"order": "a-17", "amount": 40}, config=settings)
        told.waiting = read_snapshot(told.store, told.thread)
    told.paid_before = (project / "payments.txt").read_text()
    with RepoSaver(told.store) as saver:
        script = line_graph(Refund, saver, ("refund", lambda state: {}), interrupt_before=["refund"])
        script.invoke({"order": "b-2", "amount": 5}, config(told.outside))
    with server(project) as client:
        told.answered = run(client, told.thread, command={"resume": True})
        told.paid_after = (project / "payments.txt").read_text()
        told.history = post(client, f"/threads/{told.thread}/history", limit=10)
        told.taken_over = run(client, told.outside, input={"amount": 6})
    return told


class Refund(TypedDict):
    order: str
    amount: int


def test_a_run_stops_at_its_question_and_the_files_say_so(story):
    question = "Refunded 40 for a-17. Tell the customer?"
    assert [asked["value"] for asked in story.asked["__interrupt__"]] == [question]
    assert story.waiting["status"] == "interrupted"
    assert [(asked["node"], asked["value"]) for asked in story.waiting["interrupts"]] == [("refund", question)]


def test_a_restarted_server_resumes_the_run(story):
    assert story.answered == {"order": "a-17", "amount": 40, "receipt": "Refunded 40 for a-17", "tell_customer": True}
    assert [state["next"] for state in story.history] == [[], ["refund"], ["__start__"]]
    assert read_snapshot(story.store, story.thread)["status"] == "done"


def test_the_guarded_tool_pays_once_though_its_node_runs_twice(story):
    assert story.paid_before == story.paid_after == "a-17 40\n"
    assert [(call.tool, call.status) for call in RepoSaver(story.store).ledger.calls(story.thread)] == [("pay", "done")]


def test_a_credential_in_the_config_reaches_no_file(story):
    assert [name for name, data in files_in(story.store).items() if PASSWORD.encode() in data] == []


def test_the_server_goes_on_with_a_thread_that_a_script_began(story):
    assert story.taken_over["__interrupt__"][0]["value"] == "Refunded 6 for b-2. Tell the customer?"
