"""Each job at one size and at ten times that: `python -m benchmarks.growth [sqlite] [NAME...]`.

A job builds its store, and returns the work to measure. That runs twice, each time in a forked process on a copy of
the store: once for CPU time and bytes, and once under `tracemalloc` for its peak memory.
"""

import contextlib
import multiprocessing
import operator
import os
import random
import shutil
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from repo_checkpointer import InDoubtError, Ledger, RepoSaver
from tests.internals import main
from tests.support import config, line_graph, put

SHAPES = {
    "text": lambda text: text,
    "text in a message": lambda text: {"draft": AIMessage(text, id="1")},
    "bytes": str.encode,
    "list": lambda text: [(line,) for line in text.split("\n")],
}


def lines(count, seed=0):
    numbers = random.Random(seed)
    return [numbers.randbytes(25).hex() for _ in range(count)]


def save_each(location, versions):
    with RepoSaver(location) as saver:
        saved = None
        for step, value in enumerate(versions):
            saved = put(saver, {"v": value}, parent=saved, metadata={"source": "loop", "step": step})


def growing(steps, shape="text", start=20_000, added=1):
    """1 MB of text, and then a line a step."""
    text = "\n".join(lines(start))
    for step in range(steps):
        text += "\n" + "\n".join(lines(added, step + 1))
        yield SHAPES[shape](text)


def edited(count, shape):
    """Five edits a step, for 20 steps. Each puts one or two new lines in the place of one."""
    numbers, document = random.Random(1), lines(count)
    for step in range(20):
        for edit in range(5):
            index = numbers.randrange(count)
            document[index : index + 1] = lines(1 + edit % 2, f"{step} {edit}")
        yield shape(document)


def command(location, *words):
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        main(["--store", location, *words], standalone_mode=False)


def list_all(location, wanted=None, **options):
    for _ in RepoSaver(location).list(wanted, **options):
        pass


def saving(versions):
    return lambda location, size: lambda: save_each(location, versions(size))


def after_saving(versions, work):
    def job(location, size):
        save_each(location, versions(size))
        return partial(work, location)

    return job


def side_by_side(location, threads, **options):
    with RepoSaver(location) as saver:
        save_each(location, range(20))
        for number in range(1, threads):
            saver.copy_thread("t", f"t{number}")
    return partial(list_all, location, **options)


class Count(TypedDict):
    n: int


def doubt_among(location, count, *, key=None):
    """A thread with one call for each number. The last is in doubt."""

    def act(n):
        return n if n < count - 1 else 1 / 0

    with RepoSaver(location) as saver:
        guarded = saver.ledger.once(act, key=key)
        graph = line_graph(Count, saver, ("node", lambda state: {"n": guarded(state["n"])}))
        for n in range(count):
            with contextlib.suppress(ZeroDivisionError, InDoubtError):
                graph.invoke({"n": n}, config(f"t{n}"))
        call_id = saver.ledger.calls(f"t{count - 1}")[0].id
    return lambda: Ledger(location).resolve(call_id, happened=True)


class Question(TypedDict):
    doc: str
    answers: Annotated[list, operator.add]


def fan_out(location, sends):
    def run():
        builder = StateGraph(Question).add_node("ask", lambda state: None)
        builder.add_conditional_edges(START, lambda state: [Send("ask", {**state, "q": n}) for n in range(sends)])
        with RepoSaver(location) as saver:
            builder.compile(checkpointer=saver, interrupt_before=["ask"]).invoke({"doc": "word " * 200_000}, config())
        RepoSaver(location).get_tuple(config())

    return run


JOBS = {
    **{
        f"Saving 1 MB of growing {shape}": (25, "steps", saving(partial(growing, shape=shape)))
        for shape in ("text", "text in a message", "bytes")
    },
    "Saving a growing list of 500 tuples": (25, "steps", saving(partial(growing, shape="list", start=500))),
    "`list` of a 1 MB text that grows": (100, "steps", after_saving(growing, partial(list_all, wanted=config()))),
    **{
        f"`{' '.join(words)}` of it": (100, "steps", after_saving(growing, lambda at, w=words: command(at, *w)))
        for words in (["verify"], ["log", "t"], ["diff", "t"], ["report", "-o", "-"])
    },
    "`log t` of a text that grows by 1 kB a step": (
        200,
        "steps",
        after_saving(partial(growing, start=1, added=20), lambda at: command(at, "log", "t")),
    ),
    "`list(None)`, 20 steps a thread": (100, "threads", side_by_side),
    "`list(None, limit=10)`": (100, "threads", partial(side_by_side, limit=10)),
    "`resolve` with a business key": (100, "threads", partial(doubt_among, key=lambda n: n)),
    "`resolve` without one": (100, "threads", doubt_among),
    "Saving 100 edits of a text": (2000, "lines", saving(partial(edited, shape="\n".join))),
    "The same without newlines": (2000, "lines", saving(partial(edited, shape="".join))),
    "The same as a list": (2000, "lines", saving(partial(edited, shape=list))),
    "Saving and reading 1 MB in each `Send`": (100, "Sends", fan_out),
}


def in_child(function):
    """What a function returns in a forked process, so that nothing it loads or changes stays in this one."""
    results = multiprocessing.SimpleQueue()
    child = multiprocessing.get_context("fork").Process(target=lambda: results.put(function()))
    child.start()
    child.join()
    if child.exitcode:
        raise RuntimeError(f"The measured process ended with {child.exitcode}.")
    return results.get()


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def time_and_bytes(work, folder):
    stored, read, start = bytes_in(folder), bytes_read(), time.process_time()
    work()
    return time.process_time() - start, bytes_read() - read, bytes_in(folder) - stored


def peak_memory(work):
    tracemalloc.start()
    work()
    return tracemalloc.get_traced_memory()[1]


def measure(job, size, back_end):
    """CPU seconds, and the bytes that were read, stored and held at the peak."""
    with tempfile.TemporaryDirectory() as temporary:
        folder, spare = Path(temporary, "used"), Path(temporary, "spare")
        folder.mkdir()
        work = job(f"sqlite:///{folder}/store.db" if back_end == "sqlite" else str(folder / "store"), size)
        shutil.copytree(folder, spare)
        figures = in_child(partial(time_and_bytes, work, folder))
        shutil.rmtree(folder)
        spare.rename(folder)
        return *figures, in_child(partial(peak_memory, work))


def report(words):
    back_end = "sqlite" if "sqlite" in words else "files"
    names = [word for word in words if word != "sqlite"]
    print("| Job | Size | CPU, s | Read, MB | Stored, MB | Peak memory, MB |\n|---|---|---|---|---|---|")
    for title, (size, unit, job) in JOBS.items():
        if not names or any(name in title for name in names):
            (seconds, *sizes) = zip(measure(job, size, back_end), measure(job, 10 * size, back_end), strict=True)
            cells = [f"{size:,} → {10 * size:,} {unit}", "{:.2f} → {:.2f}".format(*seconds)]
            cells += [f"{small / 1e6:.1f} → {large / 1e6:.1f}" for small, large in sizes]
            print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    report(sys.argv[1:])
