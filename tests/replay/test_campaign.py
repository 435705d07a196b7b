"""A small version of `benchmarks/replay.py`."""

from tests.replay.campaign import CHANGES, CHANGES_IN_REQUESTS, record, replay_all


def test_unchanged_agents_show_no_difference_and_each_change_is_caught(saver):
    record(saver, 4, callbacks=[saver.threads.recorder()])

    report = replay_all(saver, 4, CHANGES | CHANGES_IN_REQUESTS, stop_when_caught=True)

    assert (report.false_differences, report.real_calls) == ([], 0)
    assert [name for name, caught in report.caught.items() if not caught] == []
