"""Eight workers on PostgreSQL with real syncs, killed at random, with one crash of the server.

python -m benchmarks.race --kills 300
"""

import argparse
import sys
import tempfile
import time

from tests.backends.race import WORKERS, race
from tests.postgres import Server


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--unguarded", action="store_true", help="the control: without the ledger, effects repeat")
    options = parser.parse_args()
    print(f"Racing {WORKERS} workers until {options.kills} were killed ...", file=sys.stderr)
    start = time.monotonic()
    with Server(fsync=True) as server, tempfile.TemporaryDirectory() as folder:
        found = race(server, folder, kills=options.kills, seed=options.seed, guarded=not options.unguarded)
    print(
        f"{found.kills} kills and 1 server crash in {time.monotonic() - start:.0f} s: {found.effects} effects, "
        f"{found.checkpoints} acknowledged checkpoints, {found.doubts} calls in doubt"
    )
    for kind, faults in found.faults.items():
        print(f"{kind}: {len(faults)}", *faults[:3])
    return int(any(found.faults.values()))


if __name__ == "__main__":
    sys.exit(main())
