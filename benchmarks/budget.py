"""What a budget adds to one model call, and how long counting a long thread takes.

python -m benchmarks.budget
"""

import asyncio
import statistics
import tempfile
import time

from repo_checkpointer import RepoSaver
from tests import postgres
from tests.support import Order, line_graph
from tests.usage.support import PRICES, Model, chat, under

CALLS = 300
TURNS = 500


def median_call(saver, thread, budgets, *, is_async):
    """The milliseconds of a call to a model that answers at once, from a node."""
    model, times = Model(), []

    def node(state):
        for _ in range(CALLS):
            start = time.perf_counter()
            model.invoke("Go.")
            times.append(time.perf_counter() - start)

    async def async_node(state):
        for _ in range(CALLS):
            start = time.perf_counter()
            await model.ainvoke("Go.")
            times.append(time.perf_counter() - start)

    graph, config = line_graph(Order, saver, async_node if is_async else node), under(*budgets, thread=thread)
    if is_async:
        asyncio.run(graph.ainvoke({}, config))
    else:
        graph.invoke({}, config)
    return statistics.median(times) * 1000


def main():
    with tempfile.TemporaryDirectory() as folder, postgres.Server() as server:
        stores = {"files": f"{folder}/files", "SQLite": f"sqlite:///{folder}/one.db", "PostgreSQL": server.new_store()}
        for name, location in stores.items():
            with RepoSaver(location) as saver:
                budget = saver.budget(calls=10**6, cost=10**6, prices=PRICES)
                for mode in ("sync", "async"):
                    bare = median_call(saver, f"bare-{mode}", [], is_async=mode == "async")
                    metered = median_call(saver, f"metered-{mode}", [budget], is_async=mode == "async")
                    print(f"{name}, {mode}: a budget adds {metered - bare:.2f} ms to a call")
        with RepoSaver(stores["files"]) as saver:
            chat(saver, turns=TURNS)
        with RepoSaver(stores["files"]) as saver:
            start = time.perf_counter()
            usage = saver.threads.usage("t", prices=PRICES)
            print(f"Reading and counting {usage.calls} turns: {(time.perf_counter() - start) * 1000:.0f} ms")


if __name__ == "__main__":
    main()
