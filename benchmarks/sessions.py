"""Time `RepoSession` beside the Agents SDK's `SQLiteSession`. Both sync each write.

python -m benchmarks.sessions [--runs 7]

Each figure is the median of the runs, in milliseconds by the clock, on a conversation of 1,000 items.
"""

import argparse
import asyncio
import statistics
import tempfile
import time

from agents import SQLiteSession

from repo_checkpointer.openai_agents import RepoSession

TURNS = 500
MAKERS = {
    "SQLiteSession": lambda folder: SQLiteSession("s", f"{folder}/official.db"),
    "files": lambda folder: RepoSession("s", f"{folder}/store"),
    "sqlite": lambda folder: RepoSession("s", f"sqlite:///{folder}/ours.db"),
}


def turn(number):
    text = {"type": "output_text", "text": f"Order {number} left our warehouse on Monday. " * 5, "annotations": []}
    reply = {"id": f"msg_{number}", "type": "message", "role": "assistant", "status": "completed", "content": [text]}
    return [{"role": "user", "content": f"Where is order {number}?"}, reply]


async def mean_ms(work, times):
    start = time.perf_counter()
    for number in range(times):
        await work(number)
    return (time.perf_counter() - start) / times * 1000


async def measure(make):
    with tempfile.TemporaryDirectory() as folder:
        session = make(folder)

        async def request(number):
            """As a web server does it: a new object reads the conversation, and adds to it."""
            fresh = make(folder)
            await fresh.get_items()
            await fresh.add_items(turn(number))
            fresh.close()

        figures = {
            "add 2": await mean_ms(lambda number: session.add_items(turn(number)), TURNS),
            "read all": await mean_ms(lambda _: session.get_items(), 20),
            "read 20": await mean_ms(lambda _: session.get_items(20), 100),
        }
        session.close()
        return figures | {"new object: read all, add 2": await mean_ms(request, 10)}


async def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=7)
    count = parser.parse_args().runs
    runs = [{name: await measure(make) for name, make in MAKERS.items()} for _ in range(count)]
    print(f"{'':<30}" + "".join(f"{name:>15}" for name in MAKERS))
    for job in runs[0]["files"]:
        print(f"{job:<30}" + "".join(f"{statistics.median(run[name][job] for run in runs):>15.2f}" for name in MAKERS))


if __name__ == "__main__":
    asyncio.run(main())
