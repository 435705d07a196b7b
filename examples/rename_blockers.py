"""Rename `blockers` to `risks`, in a document and in a thread that is waiting for a person.

    python examples/rename_blockers.py [EMPTY_FOLDER]

This file is also the migration file: `migrate` finds `migrations` and `agent_state` in it.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from repo_checkpointer import Migrations, RepoSaver, StateManager, VersionError

migrations = Migrations()
agent_state = Migrations()


@migrations.up(2)
@agent_state.up(2)
def rename_blockers(state):
    if "blockers" in state:
        state["risks"] = state.pop("blockers")
    return state


@migrations.down(2)
@agent_state.down(2)
def restore_blockers(state):
    if "risks" in state:
        state["blockers"] = state.pop("risks")
    return state


SCHEMA = Path("schemas/agent_state.schema.json")
CONFIG = {"configurable": {"thread_id": "release"}}


def release_graph(saver, field):
    """The old and the new program differ only in the name of the field."""

    def survey(state):
        return {field: ["no staging database"]}

    def approve(state):
        return {"decision": f"{interrupt('Ship it?')}, despite {state[field][0]}"}

    builder = StateGraph(TypedDict("Release", {field: list, "decision": str})).add_sequence([survey, approve])
    return builder.add_edge(START, "survey").compile(checkpointer=saver)


def run(*words):
    print("$ repo-checkpointer", *words, flush=True)
    subprocess.run([sys.executable, "-m", "repo_checkpointer", "--store", ".checkpoints", *words], check=True)


def edit_schema():
    schema = json.loads(SCHEMA.read_text())
    schema["properties"]["schema_version"]["const"] = 2
    schema["properties"]["risks"] = schema["properties"].pop("blockers")
    schema["default"] = rename_blockers(schema["default"])
    SCHEMA.write_text(json.dumps(schema, indent=2) + "\n")


def main(this_file):
    run("init")
    print("\nThe old program leaves a document and a waiting thread.")
    old_document = StateManager("agent_state.json", SCHEMA)
    old_document.update({"blockers": ["no staging database"]})
    release_graph(RepoSaver(), "blockers").invoke({"decision": ""}, CONFIG)

    print("The new program reads both, and writes nothing.")
    edit_schema()
    graph = release_graph(RepoSaver(migrations=migrations), "risks")
    print("  document:", StateManager("agent_state.json", SCHEMA, migrations=agent_state).load()["risks"])
    print("  thread:  ", graph.get_state(CONFIG).values["risks"], end="\n\n")

    run("migrate", "--file", this_file)
    print("\nResumed:", graph.invoke(Command(resume="yes"), CONFIG)["decision"])
    try:
        old_document.load()
    except VersionError as error:
        print("The old program now refuses:", error)


if __name__ == "__main__":
    this_file = os.path.abspath(__file__)
    folder = Path(sys.argv[1] if sys.argv[1:] else tempfile.mkdtemp(prefix="rename-blockers-"))
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    main(this_file)
