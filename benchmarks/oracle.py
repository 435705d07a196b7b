"""Run generated programs under generated disturbances, and count the effects that the ledger repeats or skips.

python -m benchmarks.oracle --examples 10000
python -m benchmarks.oracle --replay "{'program': ...}"

Each example is judged against the same program run once, undisturbed and unguarded: see tests/ledger/oracle. One that
also goes wrong under a perfect guard is LangGraph's fault, and is discarded. The seed fixes the examples. What a kill
loses, and the order of calls that run side by side, also depend on the scheduler.
"""

import argparse
import ast
import gc
import multiprocessing
import sys
import time
from collections import Counter, defaultdict

from tests.ledger.oracle.grammar import constructs, generate
from tests.ledger.oracle.judge import judge
from tests.ledger.oracle.shrink import shrink, size

BATCH = 100
"""Examples that a worker takes at a time. No two of a batch have the same program."""
TABLES = ("examples", "constructs", "disturbances", "stops", "discards", "failures")


def run_batch(batch):
    """The counts of one batch by table, and its failures as (kind, details, example)."""
    counts, failures = defaultdict(Counter), []
    for example in generate(*batch):
        finding = judge(example)
        world = finding.world
        counts["examples"]["run"] += 1
        counts["examples"]["with a fault after an effect"] += world.was_hit_after_effect
        counts["examples"]["effects"] += len(world.effects)
        counts["constructs"].update(constructs(example))
        counts["disturbances"].update(world.fired)
        counts["stops"].update(world.stops)
        if finding.is_discarded:
            counts["examples"]["discarded"] += 1
            counts["discards"][finding.kind] += 1
        elif finding.is_failure:
            counts["examples"]["failed"] += 1
            counts["failures"][finding.kind] += 1
            failures.append((finding.kind, finding.details, example))
    return counts, failures


def campaign(pool, total, seed):
    """The counts by table, and by kind the failures as (details, example)."""
    batches = [(f"{seed}.{start}", min(BATCH, total - start)) for start in range(0, total, BATCH)]
    counts, failures = defaultdict(Counter), defaultdict(list)
    counts["examples"].update(failed=0, discarded=0)
    for batch_counts, batch_failures in pool.imap_unordered(run_batch, batches):
        for table, rows in batch_counts.items():
            counts[table].update(rows)
        for kind, details, example in batch_failures:
            failures[kind].append((details, example))
        if sys.stderr.isatty():
            print(f"{counts['examples']['run']} of {total} examples", end="\r", file=sys.stderr)
    return counts, failures


def report_failure(job):
    kind, first_details, example, seconds = job
    example = shrink(example, kind, seconds)
    finding = judge(example)
    details = finding.details if finding.is_failure else f"(not on every run) {first_details}"
    return f'\n{kind}: {details.strip()}\n  --replay "{example}"'


def replay(example, times):
    """Run one example several times, since its failure may depend on timing."""
    findings = [judge(example) for _ in range(times)]
    shown = next((finding for finding in findings if finding.is_failure), findings[0])
    print("disturbances:", dict(shown.world.fired))
    print("stops:", dict(shown.world.stops))
    for receipt, effect in shown.world.effects.items():
        print(f"{receipt}: {effect.deed} at {effect.path}")
    if shown.kind:
        print(f"{'discarded, ' if shown.is_discarded else ''}{shown.kind}: {shown.details}")
    failed = sum(finding.is_failure for finding in findings)
    print(f"{failed} of {times} runs failed")
    return int(failed > 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--examples", type=int, default=10000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--show", type=int, default=2, help="examples to shrink and print for each kind of failure")
    parser.add_argument("--shrink-seconds", type=float, default=10, help="for each of them")
    parser.add_argument("--replay", type=ast.literal_eval, metavar="EXAMPLE", help="run one printed example")
    parser.add_argument("--times", type=int, default=5, help="for --replay")
    options = parser.parse_args()
    if options.replay:
        return replay(options.replay, options.times)

    started = time.monotonic()
    gc.freeze()  # Else each worker's collector walks all that was imported, again and again.
    gc.set_threshold(50_000)  # Building graphs makes so many objects that collecting would take a tenth of the time.
    with multiprocessing.get_context("fork").Pool(options.jobs) as pool:
        counts, failures = campaign(pool, options.examples, options.seed)
        counts["examples"]["seconds"] = round(time.monotonic() - started)
        for table in TABLES:
            print(table)
            for name, count in sorted(counts[table].items()):
                print(f"  {name:<34}{count:>7}", flush=True)
        jobs = [
            (kind, details, example, options.shrink_seconds)
            for kind, found in sorted(failures.items())
            for details, example in sorted(found, key=lambda failure: size(failure[1]))[: options.show]
        ]
        for report in pool.imap(report_failure, jobs):
            print(report, flush=True)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
