"""The long fuzzing campaign: python -m benchmarks.fuzz [--cases N] [--first-seed N] [TARGET...]

It spoils one file of a sound store at a time, in its raw bytes or in records with valid checksums. Then it reads,
saves, prunes, verifies, repairs and runs the commands. Each must succeed or raise a `RepoCheckpointerError`, within a
limit of CPU time.
"""

import argparse
import sys
import tempfile
import traceback
from pathlib import Path

from tests.crashes.fuzzer import TARGETS, Fuzzer


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"By default all: {', '.join(TARGETS)}.")
    parser.add_argument("--cases", type=int, default=200, help="How many for each target.")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.targets) - TARGETS.keys():
        parser.error(f"no such target: {', '.join(sorted(unknown))}")
    places = set()
    with tempfile.TemporaryDirectory() as base:
        fuzzer = Fuzzer(Path(base) / ".checkpoints")
        for target in options.targets or TARGETS:
            for seed in range(options.first_seed, options.first_seed + options.cases):
                try:
                    fuzzer.case(target, seed)
                except AssertionError as failure:
                    fuzzer.counts["failures"] += 1
                    if (place := _place(failure.__cause__)) not in places:
                        places.add(place)
                        print(f"FAILED {failure}\n       at {place}", flush=True)
            print(f"{target}: done", flush=True)
    print(", ".join(f"{fuzzer.counts[name]:,} {name}" for name in ("cases", "clean", "refused", "failures")))
    return 1 if places else 0


def _place(error: BaseException | None) -> str:
    """The last lines of our own code that it passed, so that one fault is printed once."""
    frames = traceback.extract_tb(error and error.__traceback__)
    ours = [
        f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames if "/repo_checkpointer/" in frame.filename
    ]
    return " > ".join(list(dict.fromkeys(ours))[-3:])


if __name__ == "__main__":
    sys.exit(main())
