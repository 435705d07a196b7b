"""A seeded minute of the oracle. `python -m benchmarks.oracle` is the full campaign."""

import pytest

from repo_checkpointer import ConflictError

from .oracle.grammar import generate
from .oracle.guards import ArgumentsGuard, NoGuard, PerfectGuard
from .oracle.judge import judge
from .oracle.shrink import shrink

PAY = {"call": "function"}


@pytest.mark.parametrize(
    "calls",
    [
        pytest.param(
            [{"call": "method", "drift": "count", "trouble": "refused_once"}], id="counting client tried again"
        ),
        pytest.param([{"call": "method", "drift": "created"}, {"call": "method"}], id="client with one more field"),
    ],
)
def test_a_client_that_drifts_is_given_its_own_call(calls):
    finding = judge({"program": {"graph": [{"node": [*calls, {"ask": True}]}]}})

    assert finding.kind is None


def test_a_call_that_outlives_its_task_is_still_that_tasks():
    # In the second lap a doubt blocks the first call, and the other is tried again after the `@task` has failed.
    together = {"together": [PAY, {"call": "method", "trouble": "refused_once"}]}
    steps = [{"run": {"agent": [[{"errand": [{"tasks": [[together]]}]}]]}}, PAY | {"trouble": "timeout"}]

    assert judge({"program": {"graph": [{"node": steps, "shape": "loop"}]}, "async": True}).kind is None


ON_FRESH_THREADS = {"graph": [{"node": [{"run": {"entrypoint": [PAY]}, "thread": "fresh"}, PAY]}]}
ASKING_TOOLS = [{"call": "asking_tool"}, {"errand": [{"call": "asker"}] * 2}]
CACHED = {"run": {"graph": [{"node": [PAY | {"n": 2}], "cached": True}]}}


@pytest.mark.parametrize(
    ("node", "disturbances"),
    [
        pytest.param(
            {"node": [{"run": ON_FRESH_THREADS, "retry": True}]},
            {"faults": [{"fault": "error", "when": "before", "at": 1}]},
            id="with_retry around a subagent on a new thread",
        ),
        pytest.param(
            {"subgraph": {"graph": [{"node": [CACHED, {"run": {"graph": [{"node": [PAY]}]}}]}]}, "retry": True},
            {"faults": [{"fault": "error", "when": "before", "at": 1}]},
            id="a cached node with the name of another graph's",
        ),
        pytest.param(
            {"subgraph": {"agent": [ASKING_TOOLS], "approval": True, "retry": True}},
            {"faults": [{"fault": "error", "when": "acted", "at": 2}], "stops": [[], [], ["prune"], ["note"]]},
            id="a replayed answer is not taken for that of another question",
        ),
    ],
)
def test_these_finish_with_no_stop(node, disturbances):
    assert judge({"program": {"graph": [node]}, **disturbances}).kind is None


@pytest.mark.parametrize("seed", range(6))
def test_disturbed_programs_have_each_effect_once(seed):
    examples = generate(seed, 40)
    findings = [judge(example) for example in examples]

    for example, finding in zip(examples, findings, strict=True):
        if finding.is_failure:
            small = shrink(example, finding.kind, seconds=10)
            pytest.fail(f'{finding.kind}: {finding.details}\npython -m benchmarks.oracle --replay "{small}"')
    # Else the oracle would pass by looking away.
    assert sum(finding.is_discarded for finding in findings) < len(findings) / 10
    assert sum(finding.world.was_hit_after_effect for finding in findings) > len(findings) / 2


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


def test_a_stop_is_settled_where_a_node_skips_what_is_done():
    example = {"program": {"graph": [{"unsent": PAY}]}, "faults": [{"fault": "error", "when": "after", "at": 1}]}

    finding = judge(example)

    assert finding.kind is None
    assert finding.world.fired["verdict on a stop: did not happen"] == 1


def test_a_stop_anywhere_else_is_a_failure():
    class Stopping(PerfectGuard):
        """It stops the first call, and would let it run after a verdict."""

        def key_of(self, function, args, kwargs):
            if not self.world.stopped:
                error = ConflictError("Nothing tells.", where="pay", fix="Settle it.")
                error.call_id = "stopped"
                raise error
            return super().key_of(function, args, kwargs)

    finding = judge({"program": {"graph": [{"node": [PAY]}]}}, Stopping)

    assert (finding.kind, finding.is_failure) == ("stopped by ConflictError", True)


def test_a_failing_example_shrinks_to_what_matters():
    node = {"node": [{"call": "method", "n": 2}, {"ask": True}, PAY], "shape": "loop"}
    example = {"program": {"graph": [node]}, "turns": 2, "stops": [["prune"]]}

    small = shrink(example, "repeat", seconds=60, guard=NoGuard)

    assert small == {"program": {"graph": [{"node": [{"call": "method"}, {"ask": True}]}]}}
