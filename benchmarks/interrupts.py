"""Ctrl-C at random points, on each back end: at counted points, and then by real signals.

python -m benchmarks.interrupts [--rounds 300] [--seed 0] [BACK_END ...]
"""

import argparse
import random
import tempfile
import time
from contextlib import ExitStack

from tests import postgres
from tests.crashes.interrupts import Campaign, interrupt_at_points, real_signal


def interrupt_by_signals(location, rounds, seed):
    """Returns how many interrupts came."""
    rng, campaign, came = random.Random(seed), Campaign(location), 0
    for number, action in enumerate(campaign.actions, 1):
        start = time.monotonic()
        action(-number)
        seconds = time.monotonic() - start
        for _ in range(rounds):
            came += campaign.interrupt(action, real_signal(rng.uniform(1e-5, seconds)))
    campaign.finish()
    return came


def new_location(back_end, stack):
    if back_end == "postgres":
        return stack.enter_context(postgres.Server()).new_store()
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    return folder if back_end == "files" else f"sqlite:///{folder}/store.db"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("back_ends", nargs="*", default=["files", "sqlite", "postgres"])
    parser.add_argument("--rounds", type=int, default=300, help="for each action")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for back_end in options.back_ends:
        for campaign in (interrupt_at_points, interrupt_by_signals):
            with ExitStack() as stack:
                came = campaign(new_location(back_end, stack), options.rounds, options.seed)
            print(f"{back_end}, {campaign.__name__}: {came} interrupts, no fault", flush=True)


if __name__ == "__main__":
    main()
