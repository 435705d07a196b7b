"""The FastAPI example, in a real server that is killed in the middle of several runs."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from ..backends.children import needs_fork, wait_until
from ..support import ROOT, cli
from .support import paid

# The example as it is, but that a run waits for ever at each place which the test names.
_SERVER = """
import socket, sys, threading, uvicorn
from pathlib import Path
from examples import support_agent as desk

def hold(place):
    if place in sys.argv[2:]:
        Path(place).touch()
        threading.Event().wait()

def think(self, messages, *args, generate=desk.ScriptedModel._generate, **options):
    hold(f"model-{len(messages)}-of-{messages[0].text[-1]}")
    return generate(self, messages, *args, **options)

def send_money(order, send=desk.send_money):
    send(order)
    hold(f"payment-of-{order}")

desk.ScriptedModel._generate, desk.send_money = think, send_money
uvicorn.Server(uvicorn.Config(desk.app)).run([socket.socket(fileno=int(sys.argv[1]))])
"""


@contextmanager
def server(location, folder, *holds):
    """A client of a server that is killed at the end of the block."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        env = os.environ | {"SUPPORT_STORE": location, "PYTHONPATH": str(ROOT)}
        command = [sys.executable, "-c", _SERVER, str(listener.fileno()), *holds]
        process = subprocess.Popen(command, cwd=folder, env=env, pass_fds=[listener.fileno()])
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        with httpx.Client(base_url=address, timeout=120, trust_env=False) as client:
            yield client
    finally:
        process.kill()
        process.wait()


def post(client, path, body, *, leaves=False):
    """The events that are streamed. A client that `leaves` waits only for the first."""
    with client.stream("POST", f"/threads/{path}", json=body) as response:
        assert response.status_code == 200
        lines = response.iter_lines()
        return [json.loads(line) for line in ([next(lines)] if leaves else lines)]


def ask(client, order, **options):
    return post(client, f"t{order}/messages", {"user_id": "ann", "text": f"Please refund order {order}"}, **options)


def approve(client, order, **options):
    return post(client, f"t{order}/approval", {"by": "bob", "approve": True}, **options)


def statuses(client):
    threads = client.get("/users/ann/threads").json()
    return {thread["thread_id"]: thread["status"] for thread in threads if thread["holder"] != "alive"}


@needs_fork
@pytest.mark.parametrize("location", ["files", "postgres"], indirect=True)
def test_a_killed_server_recovers_its_runs_and_pays_each_refund_once(location, tmp_path):
    payments = tmp_path / "payments.txt"
    holds = ("model-1-of-1", "model-3-of-2", "payment-of-3")
    with server(location, tmp_path, *holds) as client:
        ask(client, 1, leaves=True)
        for order in (2, 3, 4, 5):
            assert ask(client, order)[-1]["approve"][0]["args"] == {"order": str(order)}
        approve(client, 2, leaves=True)
        approve(client, 3, leaves=True)
        assert approve(client, 5)[-1] == {"text": "Here is what happened: Order 5 was refunded."}
        wait_until(lambda: all((tmp_path / place).exists() for place in holds))
        wait_until(lambda: "t1" in cli(location, "threads").stdout)
        assert client.post("/threads/t2/approval", json={"by": "eve", "approve": True}).status_code == 409
    assert paid(payments) == ["2", "3", "5"]
    wait_until(lambda: len(json.loads(cli(location, "stats", "--json").stdout)["died"]) == 3)

    with server(location, tmp_path) as client:
        after = {"t1": "interrupted", "t2": "done", "t3": "in_doubt", "t4": "interrupted", "t5": "done"}
        wait_until(lambda: statuses(client) == after)
        approve(client, 1)
        assert client.post("/threads/t4/cancel", json={"by": "bob", "reason": "Fraud"}).json() == {"cancelled": True}
        assert client.post("/threads/t4/approval", json={"by": "bob", "approve": True}).status_code == 409
        (call_id,) = client.get("/stats").json()["calls_in_doubt"]
    assert cli(location, "resolve", call_id, "--happened").exit_code == 0

    with server(location, tmp_path) as client:
        wait_until(lambda: statuses(client) == dict.fromkeys(after, "done") | {"t4": "cancelled"})
        stats = client.get("/stats").json()
    assert paid(payments) == ["1", "2", "3", "5"]
    assert (stats["problems"], stats["recoveries"]) == ([], 3)
    # Two for each refund, one for the cancelled run, and the two that the kill cut off.
    assert (stats["usage"]["calls"], stats["usage"]["unmeasured"], stats["usage"]["tokens"]) == (11, 2, 9 * 430)
    assert cli(location, "verify").exit_code == 0
