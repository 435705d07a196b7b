"""Records runs of agents and deep agents, and replays them on unchanged code and on each of a set of changes.

python -m benchmarks.replay --runs 100
"""

import argparse
import sys
import tempfile
import time

from repo_checkpointer import RepoSaver
from tests.replay.campaign import CHANGES, CHANGES_IN_REQUESTS, record, replay_all
from tests.replay.kit import REAL


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--changed-runs", type=int, default=20, help="how many of them each change is tried on")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, RepoSaver(folder) as saver:
        print(f"Recording {options.runs} runs ...", file=sys.stderr)
        record(saver, options.runs, options.seed, [saver.threads.recorder()])
        print(f"Recorded {REAL.count('model')} model calls and {len(REAL) - REAL.count('model')} of tools.")
        start = time.monotonic()
        same = replay_all(saver, options.runs, {})
        print(
            f"Unchanged: {len(same.false_differences)} of {options.runs} runs differ, with {same.real_calls} real "
            f"calls, in {same.steps} steps and {time.monotonic() - start:.0f} s.",
            *same.false_differences[:3],
            sep="\n",
        )
        tried = min(options.runs, options.changed_runs)
        changed = replay_all(saver, tried, CHANGES | CHANGES_IN_REQUESTS)
    for name, caught in changed.caught.items():
        print(f"{name}: caught in {caught} of {tried} runs")
    print(f"Changed: {changed.real_calls} real calls.")
    is_sound = not (same.false_differences or same.real_calls or changed.real_calls)
    return int(not (is_sound and all(changed.caught.values())))


if __name__ == "__main__":
    sys.exit(main())
