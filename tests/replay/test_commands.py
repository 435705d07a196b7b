"""The commands `replay` and `check`, and the example."""

import asyncio
import json
import os
import shutil
import subprocess
import sys

import pytest
from langgraph.types import interrupt

from repo_checkpointer import RepoSaver
from tests.replay.kit import chain
from tests.replay.test_graphs import Order
from tests.support import ROOT, cli, config


@pytest.fixture
def app(monkeypatch):
    """A module that `--graph` can name."""
    module = type(sys)("shop")
    monkeypatch.setitem(sys.modules, "shop", module)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return module


def test_replay_reports_each_thread_that_differs_or_is_refused(saver, folder, app):
    def graph(mark):
        async def note(state, config):
            print("The node talks.")
            return {"data": f"{config['configurable']['password']}{mark * state['amount']}"}

        return chain(Order, saver, note=note)

    for thread_id, amount in [("same", 0), ("other", 1), ("pruned", 0)]:
        asyncio.run(graph("!").ainvoke({"amount": amount}, config(thread_id, password="x")))
    saver.prune(["pruned"])
    app.graph, app.config = graph("\x1b[2J"), {"configurable": {"password": "x"}}
    options = ["--graph", "shop:graph", "--config", "shop:config"]

    same = cli(None, "replay", "same", *options)  # The store is the graph's.
    assert (same.exit_code, same.stdout) == (0, "Replayed 1 thread: no difference.\n")
    found = cli(folder, "replay", "--all", *options)
    assert found.exit_code == 1
    assert found.stdout.startswith(
        'other: turn 1, step 1, node note: values.data\n  recorded: "x!"\n  happened: "x\\u001b[2J"\n\n'
        "Error: thread 'pruned': it was pruned"
    )
    assert found.stdout.endswith("Replayed 2 threads: 1 differs. 1 could not be replayed.\n")
    [row] = json.loads(cli(folder, "replay", "other", *options, "--json").stdout)
    assert (row["differences"][0]["path"], row["refusal"]) == ("values.data", None)
    assert cli(folder, "replay", "other", *options, "--ignore", "values.data").exit_code == 0
    assert "Did you mean 'other'?" in cli(folder, "replay", "othr", *options).output
    assert cli(folder, "replay", *options).exit_code == 2


def test_check_reads_the_named_store_with_the_options_of_the_graphs_saver(location, tmp_path, app):
    chain(Order, RepoSaver(location), approve=lambda state: interrupt("OK?")).invoke({"amount": 5}, config())
    strict = RepoSaver(tmp_path / "elsewhere", state_schema={"properties": {"amount": {"maximum": 1}}})
    app.same, app.strict = chain(Order, approve=print), chain(Order, strict, approve=print)

    fine = cli(location, "check", "--graph", "shop:same")
    assert (fine.exit_code, fine.output) == (0, "Checked 1 thread: each is finished or can be resumed.\n")
    found = cli(location, "check", "--graph", "shop:strict")
    assert found.exit_code == 1
    assert found.output.startswith("t: state_schema refuses it: values.amount")


def test_the_example_catches_a_change_of_routing(tmp_path):
    example = shutil.copytree(
        ROOT / "examples/regression", tmp_path / "example", ignore=shutil.ignore_patterns(".local")
    )
    source = example / "refunds.py"
    source.write_text(source.read_text().replace("LIMIT = 100", "LIMIT = 500"))

    command = [sys.executable, "-m", "pytest", "-q"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    output = subprocess.run(command, cwd=example, env=environment, capture_output=True, text=True).stdout

    assert "1 failed, 2 passed" in output
    assert "approved: turn 1, step 1, node acknowledge: next" in output
    assert "The bank pays" not in output


def test_where_picks_the_threads_of_one_graph(saver, folder, app):
    app.graph = chain(Order, saver, approve=lambda state: interrupt("OK?"))
    app.graph.invoke({}, config("ours", app="refunds"))
    chain(Order, saver, review=lambda state: interrupt("OK?")).invoke({}, config("theirs", app="sales"))

    for command in (["check"], ["replay", "--all"]):
        assert cli(folder, *command, "--graph", "shop:graph").exit_code == 1
        found = cli(folder, *command, "--graph", "shop:graph", "--where", "app=refunds")
        assert (found.exit_code, " 1 thread: " in found.stdout) == (0, True)
    assert "no thread to replay" in cli(folder, "replay", "--graph", "shop:graph", "--where", "app=none").output
    assert cli(folder, "replay", "ours", "--graph", "shop:graph", "--where", "app=sales").exit_code == 2
