"""Writes down what a release offers: `python -m tests.released.record VERSION`.

Each release commits a new file in records/, beside the old ones, which never change. The record of a release
that is still to come may be removed and written again.
"""

import asyncio
import json
import os
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver

import repo_checkpointer
from repo_checkpointer import openai_agents
from tests.cli import stories
from tests.openai_agents import desk
from tests.released import describe, scenes

RECORDS = Path(__file__).with_name("records")

# An object is known by the code that reaches it. These run in order, in the names that `objects` sets up.
WAYS = (
    "saver",
    "saver.ledger",
    "saver.ledger.once()",
    "saver.ledger.calls()",
    "saver.ledger.calls()[0]",
    "saver.ledger.resolve(saver.ledger.calls()[0].id, happened=False)",
    "saver.lease('chat')",
    "lease_in_a_with_block",
    "copy_threads(saver, InMemorySaver(), ['chat'])",
    "copy_store('store', 'copy')",
    "saver.retention",
    "saver.retention.prune(keep=1)",
    "saver.retention.delete(threads=['chat'], archive='archive.zip')",
    "saver.retention.restore('archive.zip')",
    "manager",
    "manager.update({'next_action': 'Review'})",
    "manager.load()",
    "manager.history()",
    "manager.history()[0]",
    "Migrations()",
    "Migrations().up(2)",
    "Migrations().down(2)",
    "Outcome(True)",
    "memory_tools()",
    "facts",
    "facts.get(('users', 'ann'), 'drink')",
    "facts.search(('users',))[0]",
    "facts.history(('users', 'ann'), 'drink')[0]",
    "MemoryBlocks('memory')",
    "MemoryBlocks('memory').write('persona', 'Brief.')",
    "MemoryBlocks('memory').get('persona')",
    "WorkingMemory()",
    "session",
    "asyncio.run(session.approvals())[0]",
)


def exports():
    return {name: getattr(repo_checkpointer, name) for name in repo_checkpointer.__all__}


def names():
    of_agents = {f"openai_agents.{name}": getattr(openai_agents, name) for name in openai_agents.__all__}
    return {name: describe.describe_export(exported) for name, exported in (exports() | of_agents).items()}


def objects():
    with repo_checkpointer.RepoSaver("store") as saver:
        stories.finished(saver)
        stories.in_doubt(saver)
        with saver.lease("chat") as lease:
            scope = exports() | {"InMemorySaver": InMemorySaver, "saver": saver, "lease_in_a_with_block": lease}
        scope["manager"] = repo_checkpointer.StateManager("agent_state.json", "agent_state")
        scope["facts"] = repo_checkpointer.RepoStore("store")
        scope["facts"].put(("users", "ann"), "drink", {"text": "tea"})
        desk.ask_for_refund("sessions", "ann")
        scope |= {"asyncio": asyncio, "session": openai_agents.RepoSession("ann", "sessions")}
        return {way: describe.describe_object(eval(way, scope)) for way in WAYS}


def tools():
    found = {}
    for tool in [*repo_checkpointer.memory_tools(), *repo_checkpointer.WorkingMemory(blocks="memory").tools]:
        schema = convert_to_openai_tool(tool)["function"]["parameters"]
        found[tool.name] = {"inputs": describe.describe_tool_arguments(schema)}
    return {"order": list(found), **found}


def commands():
    return describe.describe_commands(scenes.console_script(), scenes.PROGRAM)


def json_keys():
    outputs = scenes.json_outputs(Path.cwd())
    return {command: describe.describe_json(outputs[command]) for command in sorted(outputs)}


PARTS = {part.__name__: part for part in (names, objects, tools, commands, json_keys)}


def observe(part):
    """One part of a record, for the package as it is now. It works in an empty folder, with no settings of git's."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "LANGSMITH_TRACING": "false"}
    with TemporaryDirectory() as folder, chdir(folder), patch.dict(os.environ, environment, clear=True):
        return PARTS[part]()


def layout(value, indent=""):
    """JSON with one fact a line, or a few short ones."""
    text = json.dumps(value)
    if not isinstance(value, dict) or len(text) <= 90:
        return text
    lines = [f"{indent}  {json.dumps(key)}: {layout(item, indent + '  ')}" for key, item in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    path = RECORDS / f"{sys.argv[1]}.json"
    if path.exists():
        sys.exit(f"{path} exists, and a record never changes. Give the version of the next release.")
    path.write_text(layout({part: observe(part) for part in PARTS}) + "\n")
