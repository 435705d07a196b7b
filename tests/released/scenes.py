"""Real stores on which the commands print every part of their JSON.

The records hold what these scenes gave. Leave them as they are, and add new ones for new commands.
"""

import json
import shutil
import sys
import tomllib
from collections import defaultdict
from contextlib import suppress
from importlib.metadata import EntryPoint
from typing import Annotated, TypedDict
from unittest.mock import patch
from uuid import uuid4

from click.testing import CliRunner
from langchain_core.messages import ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Overwrite, Send, interrupt

from repo_checkpointer import RepoSaver, RepoStore, StateManager
from tests.cli import stories
from tests.openai_agents import desk
from tests.support import ROOT, Order, config, edit_snapshot, git, line_graph, log_path, put, snapshot_path

PROGRAM = "repo-checkpointer"
STEPS = """
from repo_checkpointer import Migrations

migrations = Migrations()
notes = Migrations()
migrations.up(2)(lambda state: state)
notes.up(2)(lambda state: state)
"""


def console_script():
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    return EntryPoint(PROGRAM, scripts[PROGRAM], "console_scripts").load()


class Terminal:
    """Runs commands on one store, and keeps their JSON in `printed`, by command."""

    def __init__(self, store, printed):
        self.store = store
        self.printed = printed

    def run(self, command, *args, status=0):
        words = [*command.split(), *map(str, args)]
        result = CliRunner().invoke(console_script(), ["--store", str(self.store), *words], catch_exceptions=False)
        assert result.exit_code == status, f"{' '.join(words)} exited with {result.exit_code}:\n{result.output}"
        return result.stdout

    def json(self, command, *args, status=0, of=""):
        """`of` keeps apart what a command prints for another kind of thing than a thread."""
        document = json.loads(self.run(command, *args, "--json", status=status))
        self.printed[f"{PROGRAM} {command} {of}".strip()].append(document)
        return document


def tool_reply(saver):
    put(saver, {"messages": [ToolMessage("sent", id="m1", name="email", tool_call_id="c1")]}, "tool-reply")


def fan_out(saver):
    """In a subgraph and at the root: one Send has paid and written, and the other asks."""

    @saver.ledger.once(name="pay")
    def pay(amount):
        return f"paid {amount}"

    def work(amount):
        return {"paid": [pay(amount) if amount == 1 else interrupt("Pay?")]}

    builder = StateGraph(Order).add_node("work", work)
    builder.add_conditional_edges(START, lambda state: [Send("work", 1), Send("work", 2)])
    builder.compile(checkpointer=saver).invoke({"amount": 3}, config("sends"))
    line_graph(Order, saver, ("inner", builder.compile())).invoke({"amount": 3}, config("inner-sends"))


def functional(saver):
    @task
    def double(n):
        return 2 * n

    @entrypoint(checkpointer=saver)
    def workflow(n):
        return [double(n).result(), interrupt("Go on?")]

    workflow.invoke(2, config("functional"))


def delta(saver):
    class State(TypedDict):
        notes: Annotated[list, DeltaChannel(lambda old, new: sum(new, old), snapshot_frequency=3)]

    nodes = [("reset", lambda state: {"notes": Overwrite([0])})]
    nodes += [(name, lambda state: {"notes": [1]}) for name in ("a", "b")]
    line_graph(State, saver, *nodes).invoke({"notes": [0]}, config("delta"))


def keyed_calls(saver):
    """A call in no thread, which a person has settled."""

    @saver.ledger.once(name="charge", key=lambda order: order)
    def charge(order):
        raise TimeoutError("no answer")

    with suppress(TimeoutError):
        charge("order-1")
    saver.ledger.resolve(saver.ledger.calls()[-1].id, happened=True, result="receipt", by="Ada")


def inspecting(terminal):
    store = terminal.store
    with RepoSaver(store, private=["secret"]) as saver:
        put(saver, {"secret": 1}, "private")
    shutil.rmtree(store / ".local")  # As in another clone, which lacks the private value.
    with RepoSaver(store) as saver:
        for story in (stories.tell_all, tool_reply, fan_out, functional, delta, keyed_calls):
            story(saver)
        for thread_id in ("edited", "being-edited", "badly-edited"):
            stories.interrupted(saver, thread_id, note="a note")
    terminal.run("edit", "edited", "--set", "amount=5", "--unset", "note")
    edit_snapshot(store, "being-edited", amount="five", extra=1)
    snapshot_path(store, "badly-edited").write_text("{")
    with saver, saver.lease("paused"):
        for row in terminal.json("threads"):
            for command in ("show", "log", "diff"):
                terminal.json(command, row["thread_id"])
        terminal.json("report")
    terminal.json("show", "order", "-1")
    terminal.json("diff", "chat", "-1", "4")
    terminal.json("diff", "edited", "0", "-1")
    terminal.json("diff", "fork", "0")
    terminal.json("calls")


def operating(terminal):
    with RepoSaver(terminal.store) as saver:
        for story in (stories.finished, stories.interrupted, stories.in_doubt):
            story(saver)
        with suppress(TimeoutError):
            _graph_to_recover(saver, TimeoutError()).invoke({}, config("late", user_id="ann") | {"run_id": uuid4()})
    terminal.json("threads", "--where", "user_id=ann")
    with patch.object(sys.modules[__name__], "graph", _graph_to_recover(saver), create=True):
        terminal.json("recover", "--graph", f"{__name__}:graph", "late", "refund")
    terminal.json("stats", "--check", status=1)
    terminal.json("cancel", "order", "--reason", "A test")
    for thread_id in ("order", "late"):
        terminal.json("show", thread_id)
        terminal.json("log", thread_id)
    terminal.json("threads")


def replaying(terminal):
    with RepoSaver(terminal.store) as saver:
        for thread_id in ("order", "pruned"):
            _graph_to_recover(saver).invoke({}, config(thread_id))
        saver.prune(["pruned"])
        with suppress(TimeoutError):
            _graph_to_recover(saver, TimeoutError()).invoke({}, config("late"))

    def deliver(state):
        pass

    with patch.object(sys.modules[__name__], "graph", line_graph(Order, saver, deliver), create=True):
        terminal.json("replay", "--all", "--graph", f"{__name__}:graph", status=1)
        terminal.json("check", "--graph", f"{__name__}:graph", status=1)


def _graph_to_recover(saver, error=None):
    def ship(state):
        if error:
            raise error

    return line_graph(Order, saver, ship)


def copying(terminal):
    official, copy = terminal.store.with_name("official.db"), terminal.store.with_name("copy")
    with RepoSaver(terminal.store) as saver:
        for story in (stories.finished, stories.in_doubt, fan_out):
            story(saver)
    terminal.json("export", official, status=1)  # The thread with a call in doubt is refused.
    terminal.json("move", copy)
    other = Terminal(terminal.store.with_name("imported"), terminal.printed)
    with RepoSaver(other.store) as saver:
        stories.finished(saver)
    other.json("import", official, status=1)  # So is the thread that has another history here.


def removing_and_mending(terminal):
    store, archive = terminal.store, terminal.store.with_name("archive.zip")
    with RepoSaver(store) as saver:
        for thread_id in ("chat", "torn", "damaged"):
            stories.finished(saver, thread_id)
        stories.interrupted(saver)
    terminal.json("verify")
    terminal.json("prune", "--keep", 1, "--archive", archive)
    terminal.json("delete", "order", status=1)  # It waits for an answer, and is spared.
    terminal.json("restore", archive)

    log_path(store, "torn").write_bytes(log_path(store, "torn").read_bytes() + b'{"kind": "che')
    log_path(store, "damaged").write_bytes(
        log_path(store, "damaged").read_bytes().replace(b"question 1", b"question 2")
    )
    snapshot_path(store, "damaged").unlink()
    shutil.rmtree(store / ".local")  # No cache may hide the damage.
    snapshot_path(store, "order").write_text("{")
    for command in ("threads", "report", "verify"):
        terminal.json(command, status=1)
    terminal.json("restore", archive, "--dry-run", status=1)
    terminal.json("prune", "--keep", 1, "--dry-run", status=1)
    terminal.json("delete", "--older-than", "0s", "--dry-run", status=1)
    terminal.json("repair", "--dry-run", status=1)
    terminal.json("repair", status=1)
    terminal.json("delete", "chat", "--archive", archive.with_name("deleted.zip"))


def merging(terminal):
    repo = terminal.store.parent

    def commit_a_turn(amount):
        with RepoSaver(terminal.store) as saver:
            pay = saver.ledger.once(lambda amount: "paid", name="pay")
            graph = line_graph(Order, saver, ("pay", lambda state: {"paid": [pay(state["amount"])]}))
            graph.invoke({"amount": amount}, config())
        git(repo, "add", ".")
        git(repo, "commit", "-m", "A turn")

    git(repo, "init")
    commit_a_turn(1)
    git(repo, "switch", "-c", "other")
    commit_a_turn(2)
    git(repo, "switch", "main")
    commit_a_turn(2)
    git(repo, "merge", "other", check=False)
    terminal.json("verify", status=1)
    terminal.json("merge", "t", "--keep", "theirs")
    terminal.json("merge", "--keys")
    terminal.json("log", "t")
    terminal.json("report")


def documents(terminal):
    project = terminal.store.parent
    terminal.run("init")
    state = StateManager(project / "agent_state.json", "agent_state")
    state.update({"next_action": "Review", "touched_files": ["app.py"]}, reason="Built")
    StateManager("notes.json", {"type": "object"}, store=terminal.store).update({"text": "a"})
    with RepoSaver(terminal.store) as saver:
        stories.interrupted(saver)
    terminal.json("memory list")
    terminal.json("memory show", "agent_state.json")
    terminal.json("memory log", "agent_state.json")
    (project / "state_migrations.py").write_text(STEPS)
    terminal.json("migrate")


def facts(terminal):
    with RepoStore(terminal.store) as store:
        store.put(("users", "ann"), "drink", {"text": "tea"})
    terminal.json("facts set", "users.ann", "drink", '{"text": "green tea"}')
    terminal.json("facts list")
    terminal.json("facts show", "users.ann", "drink")
    terminal.json("facts search", "tea")
    terminal.json("facts forget", "users.ann", "drink")
    terminal.json("facts prune")


def erasing(terminal):
    with RepoSaver(terminal.store) as saver, RepoStore(terminal.store) as store:
        pay = saver.ledger.once(lambda order: "paid", name="pay", key=lambda order: f"order-{order}")

        def work(state):
            for namespace in (("users", "ann"), ("team",)):
                store.put(namespace, "drink", {"text": "tea"})
            return {"paid": [pay(state["amount"])]}

        for number, user in enumerate(("ann", "ann", "bob", "bob")):
            line_graph(Order, saver, work).invoke({"amount": number}, config(f"t{number}", user_id=user))
        put(saver, {}, "nobodys")
        saver.close()
        log_path(terminal.store, "t3").write_text("damaged\n")
        with saver.lease("t1"):
            terminal.json("erase", "--where", "user_id=ann", "--namespace", "users.ann", "--dry-run", status=1)
    terminal.json("erase", "t0", "t1", "t3", "--namespace", "team", "--namespace", "users")
    terminal.json("calls")


def sessions(terminal):
    store = terminal.store
    desk.refund(store, "done", metadata={"user_id": "ann"})
    desk.ask_for_refund(store, "waiting")
    desk.refund_in_doubt(store, "doubted")
    for row in terminal.json("sessions"):
        for command in ("show", "log"):
            terminal.json(command, row["session_id"], of="of a session")
    terminal.json("threads", of="with a session")
    desk.ask_for_refund(store, "approved")
    desk.decide(store, "approved", "approve")
    terminal.json("show", "approved", of="of a session")
    terminal.json("report", of="with a session")
    desk.sqlite_session(store.with_name("old.db"), "old", "Hello.")
    terminal.json("import", store.with_name("old.db"), of="of a session")
    terminal.json("delete", "old", of="of a session")
    terminal.json("erase", "done", of="of a session")
    desk.damage(store, "waiting", desk.ITEMS, 2)
    terminal.json("sessions", status=1)


def json_outputs(folder):
    """Plays each scene in a project of its own. Returns all that each command printed."""
    printed = defaultdict(list)
    scenes = (inspecting, operating, replaying, copying, removing_and_mending, merging, documents, facts, erasing)
    for scene in (*scenes, sessions):
        project = folder / scene.__name__
        project.mkdir()
        scene(Terminal(project / ".checkpoints", printed))
    return printed
