"""Compares a disturbed run with the same program run once, undisturbed and unguarded.

The disturbed run must end, with the same effects, each once, and each caller must get its own call's result. Only
calls that do the same deed, side by side inside one top-level task, may swap their results.
"""

import functools
import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass

from .driver import run
from .grammar import constructs
from .guards import LedgerGuard, NoGuard, PerfectGuard
from .world import World

LONG_GRACE = 1.0


@dataclass(frozen=True)
class Finding:
    """What came of one example. `kind` is `None` if all was well."""

    world: World
    kind: str | None = None
    details: str = ""
    is_discarded: bool = False
    """Whether LangGraph is to blame: the example goes wrong under a perfect guard too."""

    @property
    def is_failure(self):
        return self.kind is not None and not self.is_discarded


def judge(example, guard=LedgerGuard):
    """Run an example under a guard, and say what went wrong, if anything."""
    reference = run(example, NoGuard)
    expected = list(reference.effects.values())
    assert not reference.problems, f"The undisturbed run failed: {reference.problems}\n{example}"
    assert len(set(expected)) == len(expected), f"Two calls have one path: {example}"
    paths = sorted(effect.path for effect in expected)

    def trial(guard, **changes):
        world = run(example | changes, guard, paths)
        return world, next(problems(world, expected), None)

    world, problem = trial(guard)
    if problem and problem[0] == "stopped by ConflictError" and guard is LedgerGuard:
        # On a busy machine a sibling may miss the short grace, which looks like a retry that has diverged.
        world, problem = trial(functools.partial(LedgerGuard, grace=LONG_GRACE))
    if problem is None:
        return Finding(world)
    if problem[0] == "route changed":
        return Finding(world, *problem, is_discarded=True)
    # On a resume, LangGraph takes the last run of a `checkpointer=True` subgraph for this one, if this one had not
    # begun. The guard then never sees its calls. Whether it had begun depends on timing.
    kinds = {kind for kind, _ in problems(world, expected)}
    if kinds == {"call never made"} and "checkpointer=True" in constructs(example):
        return Finding(world, *problem, is_discarded=True)
    # What a kill loses depends on how far the saves have come, so the perfect guard is tried under both timings.
    # It is spared what LangGraph gets wrong and our saver mends.
    spared = {"shows_progress": False, "signs_answers": False, "answers_by_id": True}
    perfect = (trial(PerfectGuard, durability=durability, **spared)[1] for durability in ("sync", "async"))
    # An update that did harm only in the perfect run says nothing about this one.
    is_discarded = any(other and other[0] != "route changed" for other in perfect)
    return Finding(world, *problem, is_discarded=is_discarded)


def problems(world, expected):
    """The kind and the details of each thing that is wrong with a run, the gravest first."""
    group_of = grouping(expected)
    wanted = Counter(map(group_of, expected))
    happened = Counter(map(group_of, world.effects.values()))
    if not any(kind == "route changed" for kind, _ in world.problems):
        for group in happened - wanted:
            kind = "repeat" if wanted[group] else "unexpected effect"
            yield kind, f"{describe(group)} happened {happened[group]} times, not {wanted[group]}"
    yield from world.problems

    called = Counter(map(group_of, world.callers))
    for group in wanted - happened:
        kind = "skip" if called[group] > happened[group] else "call never made"
        yield kind, f"{describe(group)} happened {happened[group]} times, not {wanted[group]}"

    for caller, receipt in world.results:
        effect = world.effects.get(receipt)
        if effect is None or group_of(effect) != group_of(caller):
            yield "wrong result", f"{describe(caller)} got the result of {describe(effect) if effect else receipt}"
    for receipt, callers in Counter(world.last_receipts.values()).items():
        if callers > 1:
            yield "wrong result", f"{callers} callers ended with {receipt}"

    alone = {effect.path for effect in expected if group_of(effect) == effect}
    for path, keys in world.keys.items():
        if path in alone and len(keys) > 1:
            yield "changed key", f"the attempts at {path} gave {len(keys)} keys"


def grouping(expected):
    """A function that gives calls which may swap their results one name, and leaves any other call as it is."""

    def fork_of(effect):
        return effect._replace(path=effect.path.partition("~")[0] + "~")

    alike = defaultdict(list)
    for effect in expected:
        alike[fork_of(effect)].append(effect)
    groups = {}
    for fork, effects in alike.items():
        for one, other in itertools.combinations(effects, 2):
            if are_side_by_side(one.path, other.path):
                groups[one] = groups[other] = fork
    return lambda effect: groups.get(effect, effect)


def are_side_by_side(one, other):
    for part, other_part in zip(one.split("/"), other.split("/"), strict=False):
        if part != other_part:
            return part.startswith("~")
    return False


def describe(effect):
    tool, n, to = effect.deed
    return f"{tool}({n}){f' to {to}' if to else ''} at {effect.path}"
