"""What must not get slower as a store grows. Each function runs in a process of its own."""

import gc
import os
import statistics
import subprocess
import sys
import time
import tracemalloc
from itertools import count

from benchmarks.workloads import Counter, open_saver, tiny_steps
from repo_checkpointer import RepoSaver
from tests.internals import Disk
from tests.support import config, line_graph, put


def median_time(action, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def first_read(kind, place):
    """Opening the store counts too."""
    start = time.perf_counter()
    with open_saver(kind, place) as saver:
        assert saver.get_tuple(config()).checkpoint["channel_values"]
        return time.perf_counter() - start


def first_read_memory(place):
    tracemalloc.start()
    first_read("repo", place)
    return tracemalloc.get_traced_memory()[1]


def make_history(place, steps):
    """One thread with `steps` steps, and a subgraph namespace and a guarded call for each tenth of them."""
    with RepoSaver(place) as saver:
        act = saver.ledger.once(lambda n: n, name="act")
        inner = line_graph(Counter, None, ("act", lambda state: {"n": act(state["n"])}))
        outer = line_graph(Counter, saver, ("inner", inner))
        for n in range(steps // 10):
            outer.invoke({"n": n}, config())
        tiny_steps(saver, steps).graph.invoke({"n": 0}, config() | {"recursion_limit": 2 * steps})


def list_ten(place):
    saver = RepoSaver(place)
    return median_time(lambda: list(saver.list(config(), limit=10)), 50)


def new_namespace(place):
    saver, numbers = RepoSaver(place), count()

    def open_one():
        ns = f"new:{os.getpid()}-{next(numbers)}"
        assert saver.get_tuple(config(checkpoint_ns=ns)) is None
        put(saver, {"n": 0}, ns=ns)

    with saver:
        return median_time(open_one, 50)


def guarded_call(place):
    """The median of 200 calls inside a node, and that of two synced appends taken in turn with them."""
    saver, disk, calls, appends = RepoSaver(place), Disk(), [], []
    act = saver.ledger.once(lambda n: n, name="act")

    def append_twice():
        for _ in range(2):
            fd = os.open(f"{place}.appends", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
            os.write(fd, b"x" * 450)
            disk.sync(fd)
            os.close(fd)

    def node(state):
        for n in range(200):
            calls.append(median_time(lambda n=n: act(n), 1))
            appends.append(median_time(append_twice, 1))

    with saver:
        line_graph(Counter, saver, node).invoke({"n": 0}, config(), durability="sync")
    return statistics.median(calls), statistics.median(appends)


def make_threads(place, threads):
    """Returns the memory that the saver holds once it has written them all."""
    tracemalloc.start()
    with RepoSaver(place) as saver:
        for n in range(threads):
            put(saver, {"n": n}, f"thread-{n}")
        gc.collect()
        return tracemalloc.get_traced_memory()[0]


def run_command(place, *words):
    command = [sys.executable, "-m", "repo_checkpointer", "--store", place, *words]
    return median_time(lambda: subprocess.run(command, check=True, capture_output=True), 1)
