"""Graphs and helpers that many tests share."""

import json
import operator
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Any, TypedDict
from uuid import uuid4

import pytest
from click.testing import CliRunner
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from tests.internals import main

ROOT = Path(__file__).parent.parent


def config(thread_id="t", **more):
    return {"configurable": {"thread_id": thread_id, **more}}


def line_graph(state, saver, *nodes, **compile_options):
    """The nodes, one after the other."""
    builder = StateGraph(state).add_sequence(nodes)
    builder.add_edge(START, nodes[0][0] if isinstance(nodes[0], tuple) else nodes[0].__name__)
    return builder.compile(checkpointer=saver, **compile_options)


def chat_graph(saver, reply=lambda state: f"reply {len(state['messages'])}"):
    return line_graph(MessagesState, saver, ("model", lambda state: {"messages": [AIMessage(reply(state))]}))


class Order(TypedDict, total=False):
    amount: Any
    note: Any
    paid: Annotated[list, operator.add]


def approval_graph(saver):
    """Stops at a question. Resumed, it pays the amount that is in the state then."""

    def approve(state):
        return {"note": interrupt(f"Pay {state['amount']}?")}

    def pay(state):
        return {"paid": [state["amount"]]}

    return line_graph(Order, saver, approve, pay)


def put(saver, values, thread_id="t", *, parent=None, ns="", metadata=None, **fields):
    """Save one checkpoint without a graph. Returns its config."""
    versions = dict.fromkeys(values, 1)
    checkpoint = {**empty_checkpoint(), "channel_values": values, "channel_versions": versions, **fields}
    metadata = metadata or {"source": "loop", "step": 0, "parents": {}}
    return saver.put(parent or config(thread_id, checkpoint_ns=ns), checkpoint, metadata, versions)


def latest_values(saver, thread_id="t"):
    return saver.get_tuple(config(thread_id)).checkpoint["channel_values"]


def snapshot_path(folder, name="t"):
    return folder / "threads" / name / "state.json"


def log_path(folder, name="t"):
    return folder / "threads" / name / "state.events.jsonl"


def read_snapshot(folder, name="t"):
    return json.loads(snapshot_path(folder, name).read_bytes())


def edit_snapshot(folder, name="t", **values):
    """Change values in state.json as a person would."""
    document = read_snapshot(folder, name)
    document["values"].update(values)
    snapshot_path(folder, name).write_text(json.dumps(document, indent=2))


def records(path):
    return [json.loads(line) for line in path.read_bytes().split(b"\n") if line.strip()]


def files_in(folder, *, local=True):
    """Each file's bytes by its relative path. Without `local`, only what git would track."""
    paths = (path for path in sorted(Path(folder).rglob("*")) if path.is_file())
    found = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    return {name: data for name, data in found.items() if local or not name.startswith(".local/")}


def git(repo, *args, check=True):
    if sys.platform == "win32" and not shutil.which("git"):
        pytest.skip("git for Windows is not installed")
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "init.defaultBranch=main"]
    return subprocess.run(["git", *identity, *args], cwd=repo, check=check, capture_output=True, text=True)


class ScriptedModel(BaseChatModel):
    """`script(messages)` gives text, or a list of (tool, args). Like a real model, it makes new ids each time."""

    script: Any

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        reply = self.script(messages)
        if isinstance(reply, list):
            calls = [{"name": name, "args": args, "id": f"call_{uuid4().hex[:12]}"} for name, args in reply]
            reply = AIMessage("", tool_calls=calls)
        message = AIMessage(reply) if isinstance(reply, str) else reply
        return ChatResult(generations=[ChatGeneration(message=message)])


def calls_then_answers(*calls):
    """A model that makes these (tool, args) calls, and then repeats the last result."""
    return ScriptedModel(
        script=lambda messages: f"Done: {messages[-1].text}" if isinstance(messages[-1], ToolMessage) else list(calls)
    )


def quoted(location):
    """A temporary store's location as a suggested command has it. A Windows path has quotes for its backslashes."""
    return f'"{location}"' if "\\" in str(location) else str(location)


def cli(location, *args, input=None, env=None):
    """Run the command line in this process. An exception that is no clean error fails the test."""
    words = [*(["--store", str(location)] if location else []), *map(str, args)]
    return CliRunner().invoke(main, words, input=input, env=env, catch_exceptions=False)
