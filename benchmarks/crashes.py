"""The long crash campaign: python -m benchmarks.crashes [--seed N] [--images N] [SCENARIO...]

`tests/crashes/harness.py` has the method. It takes some minutes, and less with `TMPDIR` on a RAM disk.
"""

import argparse
import sys
from collections import Counter

from tests.crashes.disk import FAULTS
from tests.crashes.harness import Broken, Campaign
from tests.crashes.scenarios import SCENARIOS

COLUMNS = ("power loss", *FAULTS, "failures")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"By default all: {', '.join(SCENARIOS)}.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--images", type=int, default=12, help="Disk images to draw at each operation.")
    parser.add_argument("--after-fault", type=int, default=2, help="Power losses to follow each fault.")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - SCENARIOS.keys():
        parser.error(f"no such scenario: {', '.join(sorted(unknown))}")
    total: Counter[str] = Counter()
    print(f"{'':22}", *(f"{column:>10}" for column in COLUMNS))
    for name in options.scenarios or SCENARIOS:
        campaign = Campaign(name, seed=options.seed)
        for fault in (None, *FAULTS):
            try:
                campaign.faults(fault, options.after_fault) if fault else campaign.power_losses(options.images)
            except Broken as failure:
                campaign.counts["failures"] += 1
                print(f"FAILED {failure}")
        total += campaign.counts
        _row(name, campaign.counts)
    _row("total", total)
    return 1 if total["failures"] else 0


def _row(name: str, counts: Counter[str]) -> None:
    print(f"{name:22}", *(f"{counts[column]:10,}" for column in COLUMNS), flush=True)


if __name__ == "__main__":
    sys.exit(main())
