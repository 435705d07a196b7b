"""How long erasing one user takes among many: `python -m benchmarks.erase [LOCATION...]`. A location must be new."""

import sys
import tempfile
import time

from langgraph.graph import MessagesState

from repo_checkpointer import RepoSaver, RepoStore
from tests.support import config, line_graph

THREADS, USERS, TURNS = 1000, 100, 3


def fill(location):
    """Each thread has a business key and a fact."""
    with RepoSaver(location) as saver, RepoStore(location) as store:
        refund = saver.ledger.once(lambda order: "paid", name="refund", key=lambda order: order)

        def reply(state, config):
            thread_id, user = (config["configurable"][key] for key in ("thread_id", "user_id"))
            store.put(("users", user), thread_id, {"text": "Prefers tea."})
            return {"messages": [("ai", f"It is {refund(thread_id)}. " * 20)]}

        graph = line_graph(MessagesState, saver, reply)
        for number in range(THREADS):
            for _ in range(TURNS):
                graph.invoke({"messages": "Refund me."}, config(f"t-{number}", user_id=f"u-{number % USERS}"))


def measure(location):
    fill(location)
    for name, options in (("dry run", {"dry_run": True}), ("erase", {})):
        with RepoSaver(location) as saver:
            start = time.perf_counter()
            result = saver.retention.erase(where={"user_id": "u-7"}, namespaces=[("users", "u-7")], **options)
            seconds = time.perf_counter() - start
        assert result.complete and len(result.threads) == result.business_keys == THREADS // USERS
        print(f"{saver!r}: {name} of {len(result.threads)} among {THREADS:,} threads: {seconds:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for place in sys.argv[1:] or (f"{folder}/files", f"sqlite:///{folder}/store.db"):
            measure(place)
