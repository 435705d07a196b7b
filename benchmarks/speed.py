"""Whole graphs beside the official savers. Prints the tables behind docs/reference/performance.md.

python -m benchmarks.speed [--runs N] [--only graphs,reads,history,threads,postgres,store] [--plot FILE]
"""

import argparse
import asyncio
import multiprocessing
import os
import shutil
import tempfile
import time
from functools import partial
from itertools import groupby
from pathlib import Path
from statistics import median

from benchmarks import facts, scale, workloads
from tests.postgres import Server
from tests.support import config

GRAPHS = {
    "1,000 tiny steps": (workloads.tiny_steps, "sync", "async"),
    "500-turn chat": (workloads.chat, "sync", "async"),
    "200-way fan-out, 5 runs": (workloads.fan_out, "sync", "async"),
    "100 threads at once, 5 turns": (workloads.many_threads, "async"),
    "Deep agent, 50 turns": (workloads.deep_agent, "sync", "async"),
    "10 MB value, 5 steps": (workloads.large_value, "sync", "async"),
}

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["benchmarks.scale", "deepagents", "tests.postgres"])


def fresh(function, *args):
    """Call it in a new process, so that no run warms or burdens another."""
    with _processes.Pool(1) as pool:
        return pool.apply(function, args)


def options_of(work, thread_id):
    return {"config": config(thread_id) | {"recursion_limit": 10_000}, "durability": work.durability}


def time_graph(workload, mode, kind, place):
    """From the first invoke until the saver is closed."""
    if mode == "async":
        return asyncio.run(time_async_graph(workload, kind, place))
    with workloads.open_saver(kind, place) as saver:
        work, start = workload(saver), time.perf_counter()
        for given, thread_id in work.calls:
            work.graph.invoke(given, **options_of(work, thread_id))
    return time.perf_counter() - start


async def time_async_graph(workload, kind, place):
    async def converse(calls):
        for given, thread_id in calls:
            await work.graph.ainvoke(given, **options_of(work, thread_id))

    async with workloads.open_async_saver(kind, place) as saver:
        work, start = workload(saver), time.perf_counter()
        groups = [list(calls) for _, calls in groupby(work.calls, lambda call: call[1])]
        await asyncio.gather(*map(converse, groups if work.together else [work.calls]))
    return time.perf_counter() - start


def in_turn(runs, measure, variants):
    """The median for each variant, and the paired ratios of the second to the first."""
    results = {variant: [] for variant in variants}
    for run in range(runs):
        for variant in variants[:: -1 if run % 2 else 1]:
            results[variant].append(measure(variant))
    ratios = [b / a for a, b in zip(results[variants[0]], results[variants[1]], strict=True)]
    return [median(results[variant]) for variant in variants], ratios


def spread(ratios):
    return f"{median(ratios):.2f} ({min(ratios):.1f} to {max(ratios):.1f})"


def table(*heads):
    print()
    row(*heads)
    row(*["---"] * len(heads))


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def room(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def graphs(root, runs):
    table("Work", "Mode", "RepoSaver", "SqliteSaver", "InMemorySaver", "Times as fast", "Times less room")
    ratios = {}
    for name, (workload, *modes) in GRAPHS.items():
        for mode in modes:
            rooms = {}

            def measure(kind, workload=workload, mode=mode, rooms=rooms):
                with tempfile.TemporaryDirectory(dir=root) as place:
                    seconds = fresh(time_graph, workload, mode, kind, place)
                    rooms[kind] = room(place)
                    return seconds

            times, ratios[name, mode] = in_turn(runs, measure, ["repo", "sqlite", "memory"])
            less_room = rooms["sqlite"] / rooms["repo"]
            row(name, mode, *(f"{t:.2f} s" for t in times), spread(ratios[name, mode]), f"{less_room:.1f}")
    return ratios


def postgres(root, runs):
    table("Work", "Mode", "RepoSaver on PostgreSQL", "PostgresSaver", "Times as fast")
    with Server(fsync=True) as server:
        for name, (workload, *modes) in GRAPHS.items():
            for mode in modes:

                def measure(kind, workload=workload, mode=mode):
                    return fresh(time_graph, workload, mode, kind, server.new_database())

                times, ratio = in_turn(runs, measure, ["repo", "postgres"])
                row(name, mode, *(f"{t:.2f} s" for t in times), spread(ratio))


def chat_and_die(kind, place):
    """The saver is never closed, so it leaves only what it writes as it goes."""
    with workloads.open_saver(kind, place) as saver:
        work = workloads.chat(saver)
        for given, thread_id in work.calls:
            work.graph.invoke(given, **options_of(work, thread_id))
        os._exit(0)


def reads(root, runs):
    places = {kind: tempfile.mkdtemp(dir=root) for kind in ("repo", "sqlite")}
    for kind, place in places.items():
        writer = _processes.Process(target=chat_and_die, args=(kind, place))
        writer.start()
        writer.join()
    times, ratio = in_turn(5 * runs, lambda kind: fresh(scale.first_read, kind, places[kind]), list(places))
    table("Work", "RepoSaver", "SqliteSaver", "Times as fast")
    row(
        "First read of the 500-turn chat in a new process, its writer never closed",
        *(f"{t * 1000:.1f} ms" for t in times),
        spread(ratio),
    )
    row("Its room", *(f"{room(place) / 1e6:.1f} MB" for place in places.values()), "")


def history(root, runs):
    places = [f"{root}/history-{steps}" for steps in (1000, 10_000)]
    for place, steps in zip(places, (1000, 10_000), strict=True):
        fresh(scale.make_history, place, steps)
    costs = []

    def guarded(place):
        call, appends = fresh(scale.guarded_call, place)
        costs.append(call / appends)
        return call

    table("Work", "1,000 steps", "10,000 steps", "Growth")
    for name, measure, unit, factor in (
        ("First read in a new process", lambda place: fresh(scale.first_read, "repo", place), "ms", 1e3),
        ("Its peak memory", lambda place: fresh(scale.first_read_memory, place), "kB", 1e-3),
        ("`list(limit=10)`", lambda place: fresh(scale.list_ten, place), "ms", 1e3),
        ("A new subgraph namespace", lambda place: fresh(scale.new_namespace, place), "ms", 1e3),
        ("A guarded call", guarded, "ms", 1e3),
    ):
        results, growth = in_turn(2 * runs, measure, places)
        row(name, *(f"{result * factor:.3g} {unit}" for result in results), spread(growth))
    print(f"\nA guarded call costs {spread(costs)} times as much as two synced appends.")


def threads(root, runs):
    places = [f"{root}/threads-{count}" for count in (1000, 10_000)]
    held = [fresh(scale.make_threads, place, count) for place, count in zip(places, (1000, 10_000), strict=True)]
    table("Work", "1,000 threads", "10,000 threads", "Growth")
    row("Memory of the saver that wrote them", *(f"{size / 1e6:.1f} MB" for size in held), f"{held[1] / held[0]:.2f}")

    def without_index(place):
        shutil.rmtree(f"{place}/.local/index")
        return scale.run_command(place, "threads", "--status", "failed")

    for name, measure, count in (
        ("`threads --status failed`", lambda place: scale.run_command(place, "threads", "--status", "failed"), runs),
        ("`threads`", lambda place: scale.run_command(place, "threads"), runs),
        ("`threads --status failed` with no index, as in a new clone", without_index, 1),
        ("`verify`", lambda place: scale.run_command(place, "verify"), 1),
    ):
        times, growth = in_turn(count, measure, places)
        row(name, *(f"{t:.2f} s" for t in times), spread(growth))
    start_up = median(scale.run_command(places[0], "show", "thread-1") for _ in range(3 * runs))
    print(f"\n`show` of a small thread takes {start_up:.2f} s from start to exit.")


def store(root, runs):
    def measure(function, kind):
        with tempfile.TemporaryDirectory(dir=root) as place:
            return fresh(function, kind, place, 10_000)

    def ms(seconds):
        return f"{float(f'{seconds * 1000:.3g}'):,g} ms"

    table("Work at 10,000 facts", "RepoStore", "Official store", "Times as fast")
    times, ratio = in_turn(runs, partial(measure, facts.search), ["repo", "memory", "numpy"])
    row(f"Search (a bare numpy product: {ms(times[2])})", ms(times[0]), f"InMemoryStore {ms(times[1])}", spread(ratio))
    pairs = [[measure(facts.everyday, kind) for kind in ("repo", "sqlite")] for _ in range(runs)]
    for name in pairs[0][0]:
        ours, theirs = (median(pair[side][name] for pair in pairs) for side in (0, 1))
        row(name, ms(ours), f"SqliteStore {ms(theirs)}", spread([b[name] / a[name] for a, b in pairs]))

    table("In one namespace", "10,000 facts", "100,000 facts")
    results = []
    for items in (10_000, 100_000):
        place = tempfile.mkdtemp(dir=root)
        fresh(facts.make_namespace, place, items)
        results.append(fresh(facts.one_namespace, place, items))
    for name in results[0][0]:
        row(name, *(ms(found[name]) for found, _ in results))
    row("Peak memory", *(f"{size / 1e6:.0f} MB" for _, size in results))

    table("With five facts each", "1,000 namespaces", "10,000 namespaces")
    results = []
    for namespaces in (1000, 10_000):
        place = tempfile.mkdtemp(dir=root)
        made = {"Making one": fresh(facts.make_namespaces, place, namespaces)}
        results.append(made | fresh(facts.many_namespaces, place, namespaces))
    for name in results[0]:
        row(name, *(ms(found[name]) for found in results))


def plot(ratios, path):
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(8, 4.2), layout="constrained")
    for mode, shift, colour in (("sync", -0.2, "#2f6fb3"), ("async", 0.2, "#e08a2e")):
        found = {i + shift: median(ratios[name, mode]) for i, name in enumerate(GRAPHS) if (name, mode) in ratios}
        bars = axes.barh(list(found), list(found.values()), 0.38, color=colour, label=mode)
        axes.bar_label(bars, fmt="%.2f", padding=-30, color="white")
    axes.axvline(1, color="#444", linewidth=1, linestyle="--", zorder=0)
    axes.set_yticks(range(len(GRAPHS)), list(GRAPHS))
    axes.invert_yaxis()
    axes.set_xlabel("RepoSaver's speed on files, where SqliteSaver's is 1")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parts = {part.__name__: part for part in (graphs, reads, history, threads, postgres, store)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--only", type=lambda text: [parts[name] for name in text.split(",")], default=parts.values())
    parser.add_argument("--plot", metavar="FILE")
    args = parser.parse_args()
    # Beside the project, since the temp folder may be in memory, where a sync costs nothing.
    root = tempfile.mkdtemp(prefix=".bench-", dir=Path.cwd())
    try:
        for part in args.only:
            if (ratios := part(root, args.runs)) and args.plot:
                plot(ratios, args.plot)
    finally:
        shutil.rmtree(root)


if __name__ == "__main__":
    main()
