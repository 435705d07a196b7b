"""Makes a small store with every kind of line and value: `python -m tests.formats.sample FOLDER`.

A release that changes the format commits a new folder beside the old ones, which never change.
"""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, TypedDict

from langgraph.channels.transcript import TranscriptChannel
from langgraph.types import Command, interrupt

from repo_checkpointer import RepoSaver, SchemaError, StateManager
from tests.codec.test_round_trip import VALUES
from tests.saver.test_graphs import delta_graph, with_sends, with_subgraph
from tests.support import Order, approval_graph, chat_graph, cli, config, edit_snapshot, git, line_graph, put

SAMPLE_VALUES = {
    name: value for name, value in VALUES.items() if name not in ("secrets", "arrays", "huge integers")
} | {
    "bytes": [b"\x00\xff", bytes(range(256)) * 50],
    "arrays": VALUES["arrays"][:2],
    "huge integers": [3**90, 2**2100],
    "messages": [m.model_copy(update={"id": f"id-{n}"}) for n, m in enumerate(VALUES["messages"])],
    "long text": "long " * 4000,
}
SCHEMA = {"properties": {"amount": {"type": "number"}}}


class Talk(TypedDict):
    messages: Annotated[list, TranscriptChannel(list)]


def transcript_graph(saver):
    return line_graph(Talk, saver, ("model", lambda state: {"messages": [("ai", "hello")]}))


def paying_graph(saver, effects):
    @saver.ledger.once(name="email")
    def email(to):
        effects.append("email")
        return ("sent", to)

    @saver.ledger.once(name="refund", key=lambda order: order)
    def refund(order):
        effects.append("refund")
        raise TimeoutError("no answer")

    return line_graph(Order, saver, ("act", lambda state: {"note": email("a@example.com"), "paid": [refund(17)]}))


def approving_graph(saver, effects, *, is_failing=False):
    @saver.ledger.once(name="pay")
    def pay(amount):
        effects.append(amount)
        return amount

    def settle(state):
        paid = [pay(40)] if interrupt("Pay 40?") == "yes" else []
        if is_failing:
            raise TimeoutError("after the payment")
        return {"paid": paid}

    return line_graph(Order, saver, settle)


def make(folder):
    saver = RepoSaver(folder)
    put(saver, SAMPLE_VALUES, "Values / all")
    approval_graph(saver).invoke({"amount": 100}, config("edited"))
    edit_snapshot(folder, "edited", amount=5)
    saver.copy_thread("edited", "copied")
    for shape in (with_subgraph, with_sends):
        graph, start, _ = shape(saver)
        graph.invoke(start, config(shape.__name__))
    for word in "ab":
        delta_graph(saver, 3).invoke({"notes": [word]}, config("delta"))
        transcript_graph(saver).invoke({"messages": [("user", word)]}, config("transcript"))
    with suppress(TimeoutError):
        paying_graph(saver, []).invoke({}, config("paying"))
    approving = approving_graph(saver, [], is_failing=True)
    approving.invoke({}, config("approved"))
    with suppress(TimeoutError):
        approving.invoke(Command(resume="yes"), config("approved", approved_by="maria"))
    with suppress(SchemaError):
        refusing = RepoSaver(folder, state_schema=SCHEMA)
        line_graph(Order, refusing, ("price", lambda state: {"amount": "?"})).invoke({}, config("refused"))
    StateManager("agent_state.json", "agent_state", store=folder).update({"next_action": "Review"})

    def turn(word, *steps):
        chat_graph(saver).invoke({"messages": [("user", word)]}, config("merged"))
        saver.close()
        for step in (["add", "."], ["commit", "-m", word], *steps):
            git(folder, *step, check=False)

    git(folder, "init")
    turn("both", ["switch", "-c", "other"])
    turn("theirs", ["switch", "main"])
    turn("ours", ["merge", "other"])
    assert cli(folder, "merge", "merged", "--keep", "theirs").exit_code == 0
    for name in (".git", ".local"):
        shutil.rmtree(folder / name)


if __name__ == "__main__":
    os.environ["LOGNAME"] = "sample"
    make(Path(sys.argv[1]).absolute())
