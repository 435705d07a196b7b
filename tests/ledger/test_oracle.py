"""A seeded minute of the oracle. `python -m benchmarks.oracle` is the full campaign."""

import pytest

from .oracle.grammar import generate
from .oracle.guards import ArgumentsGuard, NoGuard, PerfectGuard
from .oracle.judge import judge
from .oracle.shrink import shrink

PAY = {"call": "function"}


@pytest.mark.parametrize("seed", range(6))
def test_disturbed_programs_have_each_effect_once(seed):
    examples = generate(seed, 80)
    findings = [judge(example) for example in examples]

    for example, finding in zip(examples, findings, strict=True):
        if finding.is_failure:
            small = shrink(example, finding.kind, seconds=10)
            pytest.fail(f'{finding.kind}: {finding.details}\npython -m benchmarks.oracle --replay "{small}"')
    # Else the oracle would pass by looking away.
    assert sum(finding.is_discarded for finding in findings) < 8
    assert sum(finding.world.was_hit_after_effect for finding in findings) > 40


@pytest.mark.parametrize(("guard", "kind"), [(NoGuard, "repeat"), (ArgumentsGuard, "skip")])
def test_the_oracle_finds_out_a_poor_guard(guard, kind):
    findings = (judge(example, guard) for example in generate(0, 30))

    assert any(finding.is_failure and finding.kind == kind for finding in findings)


def test_calls_made_one_after_the_other_may_not_swap_their_results():
    class Swapping(PerfectGuard):
        """After a restart, it hands each call the result of the other."""

        def restart(self):
            keys = list(self._results)
            self._results = dict(zip(keys, reversed(self._results.values()), strict=True))

    example = {"program": {"graph": [{"node": [PAY, PAY, {"ask": True}]}]}, "stops": [["restart"]]}

    finding = judge(example, Swapping)

    assert (finding.kind, finding.is_failure) == ("wrong result", True)


def test_a_failing_example_shrinks_to_what_matters():
    node = {"node": [{"call": "method", "n": 2}, {"ask": True}, PAY], "shape": "loop"}
    example = {"program": {"graph": [node]}, "turns": 2, "stops": [["prune"]]}

    small = shrink(example, "repeat", seconds=60, guard=NoGuard)

    assert small == {"program": {"graph": [{"node": [{"call": "method"}, {"ask": True}]}]}}
