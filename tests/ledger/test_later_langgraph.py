"""A later LangGraph may drop any private name. A guard then refuses to act, and the rest of the package goes on."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import langgraph.graph
import pytest

PROGRAM = """
import sys
from typing import TypedDict
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from repo_checkpointer import RepoSaver, VersionError

class State(TypedDict, total=False):
    note: str

saver, paid = RepoSaver(sys.argv[1]), []
pay = saver.ledger.once(lambda order: paid.append(order), name="pay")
refund = saver.ledger.once(lambda order: paid.append(order), name="refund", key=lambda order: order)

def run(name, act, update=False):
    inner = StateGraph(State).add_node("act", lambda _: act(name) or {"note": interrupt("Go on?")})
    graph = StateGraph(State).add_node("inner", inner.add_edge(START, "act").compile())
    graph, config = graph.add_edge(START, "inner").compile(checkpointer=saver), {"configurable": {"thread_id": name}}
    try:
        graph.invoke({}, config)
        if update:
            graph.update_state(config, {"note": "seen"})
        print(name, graph.invoke(Command(resume="yes"), config)["note"], paid.count(name))
    except VersionError:
        print(name, "refused", paid.count(name))

run("plain", lambda _: None, update=True)
run("call", pay)
run("key", refund)
run("update", pay, update=True)
"""
GUARDS_REFUSE = ["plain yes 0", "call refused 0", "key refused 0", "update refused 0"]
ALL_WORKS = ["plain yes 0", "call yes 1", "key yes 1", "update yes 1"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("__pregel_runtime", GUARDS_REFUSE),
        ("execution_info", GUARDS_REFUSE),
        ("__pregel_checkpointer", GUARDS_REFUSE),
        ("__pregel_scratchpad", GUARDS_REFUSE),
        ("__pregel_read", GUARDS_REFUSE),
        ("schedule_task", GUARDS_REFUSE),
        ("checkpoint_pending_writes", GUARDS_REFUSE),
        ("_xxhash_str", [*ALL_WORKS[:3], "update refused 1"]),
        ("_TaskFunction", ALL_WORKS),
        ("_DeltaSnapshot", ALL_WORKS),
        ("perform_superstep", ALL_WORKS),
    ],
)
def test_without_a_private_name_no_call_acts_unsaved_and_only_what_needs_it_stops(tmp_path, folder, name, expected):
    copy = tmp_path / "site/langgraph"
    shutil.copytree(Path(langgraph.graph.__file__).parent.parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    renamed = 0
    for path in copy.rglob("*.py"):
        text, count = re.subn(rf"\b{name}\b", f"{name}_2", path.read_text("utf-8"))
        path.write_text(text, "utf-8")
        renamed += count
    assert renamed
    environment = os.environ | {"PYTHONPATH": str(copy.parent)}
    done = subprocess.run([sys.executable, "-c", PROGRAM, folder], env=environment, capture_output=True, text=True)
    assert done.stdout.splitlines() == expected, done.stderr
