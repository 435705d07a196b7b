"""A store with two users. Each one's name is in all that they say and in all their ids, so a search finds any trace."""

import json
import subprocess
from contextlib import closing, suppress
from pathlib import Path
from typing import TypedDict

import psycopg
import zstandard
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.types import Command, interrupt
from pydantic import SecretStr

from repo_checkpointer import RepoSaver, RepoStore, WorkingMemory
from tests.internals import Store, open_storage
from tests.support import calls_then_answers, config, line_graph

ANN, BOB = "annika", "bobbie"
OF_ANN = {"where": {"user_id": ANN}, "namespaces": [("users", ANN)]}


class Case(TypedDict, total=False):
    text: str
    card: str
    key: SecretStr


def embed(texts):
    return [[len(text), 1.0] for text in texts]


def open_facts(location):
    return RepoStore(location, index={"embed": embed, "dims": 2}, ttl={"default_ttl": 600})


def refunder(saver, effects):
    @saver.ledger.once(key=lambda order, *_, **__: order, name="refund")
    def refund(order, reason=""):
        effects.append(order)
        return f"refunded {order} {reason}"

    return refund


def refund_on(saver, thread_id, user, order, effects, **options):
    refund = refunder(saver, effects)
    graph = line_graph(Case, saver, ("pay", lambda state: {"text": refund(order)}))
    return graph.invoke({"text": "go"}, config(thread_id, user_id=user), **options)["text"]


def live(location, user, effects):
    """Leave everything that can hold a user's text or id."""
    large, token = f"A report on {user}. " * 1500, f"ghp_{user}{'a1B2c3' * 5}"
    with RepoSaver(location, private=["card"]) as saver, open_facts(location) as facts:
        refund = refunder(saver, effects)
        mail = saver.ledger.once(lambda text: f"sent {text}", name="mail")

        def pay(state):
            refund(f"order-{user}", large + token)
            return {"text": mail(large + token), "card": f"card of {user}", "key": SecretStr(f"key of {user}")}

        inner = line_graph(Case, None, ("ask", lambda state: {"text": interrupt(f"Pay {user}?")}), pay)
        graph = line_graph(Case, saver, ("inner", inner))
        with saver.lease(f"case-{user}"):
            graph.invoke({"text": f"I am {user}"}, config(f"case-{user}", user_id=user, stripe_key=f"of {user}"))
            # The run that resumes does not say whose the thread is.
            graph.invoke(Command(resume=f"yes, {user}"), config(f"case-{user}", approved_by=f"boss of {user}"))

        @tool
        def note(text: str) -> str:
            """Keep a note."""
            facts.put(("users", user, f"Notes of {user}"), f"on {user}", {"text": text})
            return "kept"

        calls = ("remember", {"text": f"{user} likes tea"}), ("note", {"text": large + token})
        memory = WorkingMemory(namespace=("users", "{user_id}"))
        agent = create_agent(calls_then_answers(*calls), [note], middleware=[memory], checkpointer=saver, store=facts)
        counted = config(f"{user}@example.com", user_id=user) | {"callbacks": [saver.budget()]}
        agent.invoke({"messages": f"Hello from {user}"}, counted)

        chat = line_graph(Case, saver, ("echo", lambda state: {}))
        for turn in range(14):  # Enough for a cache.
            chat.invoke({"text": f"{user} {turn}"}, config(f"chat-{user}", user_id=user))
        for version in range(3):
            facts.put(("users", user), "city", {"text": f"city {version} of {user}"})
        facts.put(("users", user, "emptied"), "x", {"text": user})
        facts.delete(("users", user, "emptied"), "x")
        facts.prune(("users", user, "emptied"))
        assert facts.search(("users", user), query="tea")

        refund_on(saver, f"old-{user}", user, f"old-order-{user}", effects)
        saver.delete_thread(f"old-{user}")
    leave_remains(location, user)


def leave_remains(location, user):
    """What repairs and kills leave."""
    with closing(Store(location)) as store:
        storage = store.storage
        keys = [name for name, _ in storage.walk("keys") if user.encode() in storage.read(name)]
        logs = [f"threads/case-{user}/state.events.jsonl", f"facts/users/{user}/facts.jsonl", *keys]
        for name in logs:
            store.set_aside(name, storage.read(name))
            store.set_aside(f"local/{name}", storage.read(name))
    if Path(location).is_dir():
        for name in (name for name in logs if name.endswith(".jsonl")):
            path = Path(location, name)
            Path(location, ".local", f"{name}.0123456789abcdef.torn").write_text(f'{{"args":"{user}')
            path.write_bytes(path.read_bytes() + f'{{"text":"{user}'.encode())
            if user == ANN:
                path.with_name(".0123456789ab.tmp").write_text(user)


def everything(location):
    """Each name in a store with its bytes. For SQLite also the files themselves, and for PostgreSQL the rows."""
    if location.startswith("postgres"):
        url, _, schema = location.partition("&schema=")
        with psycopg.connect(url) as connection:
            rows = connection.execute(f"SELECT name, number, data FROM {schema}.repo_checkpointer").fetchall()
        return {f"{name}#{number}": bytes(data) for name, number, data in rows}
    path = Path(location.removeprefix("sqlite:///"))
    tops = list(path.parent.glob(f"{path.name}*"))
    paths = [*tops, *(inner for top in tops for inner in top.rglob("*"))]
    # Closing a descriptor of an open SQLite file would drop this process's locks on it, so a child reads those.
    read = read_in_child if location.startswith("sqlite") else Path.read_bytes
    return {
        str(one.relative_to(path.parent)): read(one) if one.is_file() and one.stat().st_size else b"" for one in paths
    }


def read_in_child(path):
    return subprocess.run(["cat", path], capture_output=True, check=True).stdout


def traces(location, text=ANN):
    """The names that have this text in them, or in their bytes."""
    return sorted(
        name for name, data in everything(location).items() if text in name or text.encode() in unpacked(data)
    )


def unpacked(data):
    with suppress(zstandard.ZstdError):
        return data + zstandard.decompress(data.partition(b"\n")[2])
    return data


def stored(location):
    """Each document and log by its name."""
    with closing(open_storage(location)) as storage:
        return {name: storage.read(name) for name, _ in storage.walk("") if not name.startswith(".local/locks/")}


def key_lines(location, place="keys"):
    logs = [data for name, data in stored(location).items() if name.startswith(f"{place}/") and name.endswith(".jsonl")]
    return [json.loads(line) for data in logs for line in data.splitlines()]
