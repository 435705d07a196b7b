"""Makes a failing example small.

Hypothesis's own shrinker stops a run at the first failure, and gives up on one that depends on timing. This one works
on the data, and only takes things away, so what is left still keeps to the grammar.
"""

import time

from .guards import LedgerGuard
from .judge import judge

FLOWS = ("graph", "entrypoint", "agent", "tool_loop")


def shrink(example, kind, seconds, guard=LedgerGuard):
    """The smallest example found in that time which fails in the same way."""
    deadline = time.monotonic() + seconds
    tried = set()
    while True:
        for candidate in sorted(smaller_examples(example), key=size):
            if time.monotonic() > deadline:
                return example
            if repr(candidate) in tried:
                continue
            tried.add(repr(candidate))
            finding = judge(candidate, guard)
            if finding.is_failure and finding.kind == kind:
                example = candidate
                break
        else:
            return example


def size(example):
    return len(repr(example))


def smaller_examples(example):
    yield from smaller(example)
    for flow in inner_flows(list(example["program"].values())):
        yield example | {"program": {key: value for key, value in flow.items() if key != "checkpointer"}}


def inner_flows(thing):
    if isinstance(thing, dict):
        if next(iter(thing)) in FLOWS:
            yield thing
        thing = list(thing.values())
    if isinstance(thing, list):
        for item in thing:
            yield from inner_flows(item)


def smaller(thing, may_be_empty=False):
    """Each copy of a thing that lacks one item or option somewhere."""
    if isinstance(thing, list):
        for number, item in enumerate(thing):
            before, after = thing[:number], thing[number + 1 :]
            if before or after or may_be_empty:
                yield before + after
            for other in smaller(item, may_be_empty):
                yield [*before, other, *after]
    elif isinstance(thing, dict):
        for number, (key, value) in enumerate(thing.items()):
            # Without its own thread, a subagent might stand where the grammar allows no subgraph. Without `verdict`,
            # nothing would handle a lost reply.
            if number > 0 and key not in ("when", "thread", "verdict"):
                yield {other: kept for other, kept in thing.items() if other != key}
            for other in smaller(value, may_be_empty=key == "stops"):
                yield thing | {key: other}
        if thing.keys() & {"errand", "run", "tasks", "together", "subagents"}:
            yield {"call": "tool_above"}
