"""Stores to damage, and repositories to merge in."""

import json
from typing import Annotated, TypedDict

from langchain_core.messages import HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.types import Command, interrupt

from repo_checkpointer import RepoSaver
from tests.internals import Store, builtin_schema, seal, verify
from tests.support import Order, ScriptedModel, chat_graph, config, git, line_graph

TOKEN = "ghp_" + "a1B2" * 9
LARGE = "a long text " * 10_000


def say(location, *texts, thread="t", **options):
    """One turn of a chat for each text, in a saver of its own."""
    with RepoSaver(location, **options) as saver:
        graph = chat_graph(saver)
        for text in texts:
            graph.invoke({"messages": [HumanMessage(text)]}, config(thread), durability="sync")


def said(location, thread="t", checkpoint_id=None, **options):
    with RepoSaver(location, **options) as saver:
        where = config(thread, checkpoint_id=checkpoint_id) if checkpoint_id else config(thread)
        messages = chat_graph(saver).get_state(where).values.get("messages", [])
    return [message.content for message in messages if message.type == "human"]


def everything(location, thread="t"):
    """Each checkpoint with its values and writes, newest first."""
    with RepoSaver(location) as saver:
        return [
            (t.config, t.checkpoint, t.metadata, t.parent_config, t.pending_writes) for t in saver.list(config(thread))
        ]


def paying_graph(saver, paid, *, fail=None, **guard):
    """Its one node pays the amount, under the ledger's guard."""

    def send(amount):
        paid.append(amount)
        if fail:
            raise fail
        return f"paid {amount}"

    guarded = saver.ledger.once(send, **guard)
    return line_graph(Order, saver, ("pay", lambda state: {"paid": [guarded(state["amount"])]}))


def pay(location, *amounts, thread="t", **options):
    paid = []
    with RepoSaver(location) as saver:
        graph = paying_graph(saver, paid, **options)
        for amount in amounts:
            graph.invoke({"amount": amount}, config(thread), durability="sync")
    return paid


def calls(location, thread=None):
    with RepoSaver(location) as saver:
        return [(call.args["amount"], call.status) for call in saver.ledger.calls(thread)]


def findings(location):
    store = Store(location)
    try:
        return list(verify(store))
    finally:
        store.close()


def faults(location):
    return [finding for finding in findings(location) if finding.is_fault]


def kinds(location):
    return sorted({(finding.kind, "fault" if finding.is_fault else "note") for finding in findings(location)})


def ledger_path(folder, name="t", *, twin=False):
    return folder / (".local" if twin else "") / "threads" / name / "pending_calls.jsonl"


def change_line(path, number, change):
    lines = path.read_bytes().split(b"\n")
    lines[number - 1] = change(lines[number - 1].strip())
    path.write_bytes(b"\n".join(lines))


def append_record(path, record):
    """A line with a true checksum, as a faulty program would write it."""
    with path.open("ab") as file:
        file.write(seal(json.loads(json.dumps(record)), builtin_schema("event"), "test") + b"\n")


def commit(repo, message="work"):
    git(repo, "add", "-A")
    git(repo, "commit", "--allow-empty", "-m", message)


def on_two_branches(repo, ours, theirs):
    """Do one thing on main and another on the branch `other`. Ends on main."""
    commit(repo, "base")
    git(repo, "checkout", "-b", "other")
    theirs()
    commit(repo, "theirs")
    git(repo, "checkout", "main")
    ours()
    commit(repo, "ours")


def nested_graph(saver, *, own_memory=False, **compile_options):
    """A subgraph that asks twice, and adds each answer to `paid`."""

    def ask(state):
        return {"paid": [interrupt("How much?")]}

    inner = line_graph(Order, True if own_memory else None, ("first", ask), ("second", ask))
    call = ("inner", lambda state: {"note": inner.invoke({"amount": state["amount"]})["paid"]})
    return line_graph(Order, saver, call, **compile_options)


def deep_agent(saver):
    """Writes a file that is named after each request, once a person approves. Its state is in delta channels."""
    from deepagents import create_deep_agent

    def script(messages):
        if messages[-1].type != "human":
            return f"After: {messages[-1].text[:40]}"
        return [("write_file", {"file_path": f"/{messages[-1].text}", "content": "text"})]

    return create_deep_agent(ScriptedModel(script=script), interrupt_on={"write_file": True}, checkpointer=saver)


def decide(agent, decision):
    agent.invoke(Command(resume={"decisions": [{"type": decision}]}), config())
    return agent.get_state(config()).values


class Notes(TypedDict):
    notes: Annotated[list, DeltaChannel(lambda old, new: sum(new, old), snapshot_frequency=5)]


def notes_graph(saver):
    """Asks, and adds the answer to a delta channel."""
    return line_graph(Notes, saver, ("ask", lambda _: {"notes": [interrupt("What else?")]}))
